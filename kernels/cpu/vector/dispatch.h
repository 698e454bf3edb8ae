/* Names a symbol that is compiled once for each instruction set, and picks one at run time.
 *
 *     in a header:     typedef void ct_scale_fn(float *data);
 *                      CT_ISA_DECLARE(ct_scale_fn, ct_scale);
 *     in the kernel:   void CT_ISA_NAME(ct_scale)(float *data) { ... }
 *     anywhere else:   ct_scale_fn *scale = CT_ISA_SELECT(ct_scale, cpu->isa);
 *
 * The type may as well be a const struct of functions and tile sizes. For a source that is also
 * compiled for f64, CT_ISA_SELECT_FOR() takes the type of the sums too. */
#pragma once

#include "kernels/cpu/isa.h"

#define CT_ISA_PASTE(name, suffix) name##_##suffix
#define CT_ISA_JOIN(name, suffix) CT_ISA_PASTE(name, suffix)

/* For sources given to convtune_add_isa_objects(). */
#define CT_ISA_NAME(name) CT_ISA_JOIN(name, CT_TARGET)

#define CT_ISA_DECLARE(type, name)                                                                 \
    extern type name##_generic, name##_generic_wide, name##_avx2, name##_avx512, name##_neon,      \
        name##_generic_f64, name##_avx2_f64, name##_avx512_f64, name##_neon_f64

#ifdef CT_HAS_GENERIC_WIDE
#define CT_ISA_PORTABLE(name, isa)                                                                 \
    ((isa) == CT_ISA_GENERIC_WIDE ? &name##_generic_wide : &name##_generic)
#else
#define CT_ISA_PORTABLE(name, isa) ((void)(isa), &name##_generic)
#endif

/* The address of `name` as compiled for `isa`. The second is for f64, which has no generic-wide. */
#if defined(__x86_64__)
#ifdef CT_WITHOUT_AVX2
#define CT_IF_AVX2(isa, then, otherwise) (otherwise)
#else
#define CT_IF_AVX2(isa, then, otherwise) ((isa) == CT_ISA_AVX2 ? (then) : (otherwise))
#endif
#ifdef CT_WITHOUT_AVX512
#define CT_IF_AVX512(isa, then, otherwise) (otherwise)
#else
#define CT_IF_AVX512(isa, then, otherwise) ((isa) == CT_ISA_AVX512 ? (then) : (otherwise))
#endif
#define CT_ISA_SELECT(name, isa)                                                                   \
    CT_IF_AVX512(isa, &name##_avx512, CT_IF_AVX2(isa, &name##_avx2, CT_ISA_PORTABLE(name, isa)))
#define CT_ISA_SELECT_F64(name, isa)                                                               \
    CT_IF_AVX512(isa, &name##_avx512_f64, CT_IF_AVX2(isa, &name##_avx2_f64, &name##_generic_f64))
#elif defined(__aarch64__)
#define CT_ISA_SELECT(name, isa) ((isa) == CT_ISA_NEON ? &name##_neon : CT_ISA_PORTABLE(name, isa))
#define CT_ISA_SELECT_F64(name, isa) ((isa) == CT_ISA_NEON ? &name##_neon_f64 : &name##_generic_f64)
#else
#define CT_ISA_SELECT(name, isa) CT_ISA_PORTABLE(name, isa)
#define CT_ISA_SELECT_F64(name, isa) ((void)(isa), &name##_generic_f64)
#endif

#define CT_ISA_SELECT_FOR(name, isa, dtype)                                                        \
    ((dtype) == CONVTUNE_F64 ? CT_ISA_SELECT_F64(name, isa) : CT_ISA_SELECT(name, isa))
