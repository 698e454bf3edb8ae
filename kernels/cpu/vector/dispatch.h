/* Names a symbol that is compiled once for each instruction set, and picks one at run time.
 *
 *     in a header:     typedef void ct_scale_fn(float *data);
 *                      CT_ISA_DECLARE(ct_scale_fn, ct_scale);
 *     in the kernel:   void CT_ISA_NAME(ct_scale)(float *data) { ... }
 *     anywhere else:   ct_scale_fn *scale = CT_ISA_SELECT(ct_scale, cpu->isa);
 *
 * The type may as well be a const struct of functions and tile sizes. */
#pragma once

#include "kernels/cpu/isa.h"

#define CT_ISA_PASTE(name, suffix) name##_##suffix
#define CT_ISA_JOIN(name, suffix) CT_ISA_PASTE(name, suffix)

/* For sources given to convtune_add_isa_objects(). */
#define CT_ISA_NAME(name) CT_ISA_JOIN(name, CT_TARGET)

#define CT_ISA_DECLARE(type, name)                                                                 \
    extern type name##_generic, name##_generic_wide, name##_avx2, name##_avx512, name##_neon

#ifdef CT_HAS_GENERIC_WIDE
#define CT_ISA_PORTABLE(name, isa)                                                                 \
    ((isa) == CT_ISA_GENERIC_WIDE ? &name##_generic_wide : &name##_generic)
#else
#define CT_ISA_PORTABLE(name, isa) ((void)(isa), &name##_generic)
#endif

/* The address of `name` as compiled for `isa`. */
#if defined(__x86_64__)
#define CT_ISA_SELECT(name, isa)                                                                   \
    ((isa) == CT_ISA_AVX512 ? &name##_avx512                                                       \
     : (isa) == CT_ISA_AVX2 ? &name##_avx2                                                         \
                            : CT_ISA_PORTABLE(name, isa))
#elif defined(__aarch64__)
#define CT_ISA_SELECT(name, isa) ((isa) == CT_ISA_NEON ? &name##_neon : CT_ISA_PORTABLE(name, isa))
#else
#define CT_ISA_SELECT(name, isa) CT_ISA_PORTABLE(name, isa)
#endif
