/* The instruction sets that CPU kernels are compiled for. */
#pragma once

typedef enum ct_isa {
    CT_ISA_GENERIC,
    /* The widest tiles built for a generic target, so that their logic is tested on any machine.
     * Only the cap "generic-wide" chooses it. */
    CT_ISA_GENERIC_WIDE,
    CT_ISA_AVX2,   /* with FMA and F16C */
    CT_ISA_AVX512, /* F, VL, BW and DQ */
    CT_ISA_NEON,
    CT_ISA_COUNT
} ct_isa;

static inline const char *ct_isa_name(ct_isa isa)
{
    static const char *const names[] = {"generic", "generic-wide", "avx2", "avx512", "neon"};
    return names[isa];
}
