/* The counterpart of ct_vec_max(). */
#pragma once

#include "kernels/cpu/vector/vector.h"

/* b where either is NaN. Compilers make three instructions of the portable form. */
CT_INLINE ct_vec ct_vec_min(ct_vec a, ct_vec b)
{
#if defined(CT_TARGET_AVX512) && !defined(CT_F64)
    return _mm512_min_ps(a, b);
#elif defined(CT_TARGET_AVX2) && !defined(CT_F64)
    return _mm256_min_ps(a, b);
#else
    return ct_vec_select(a < b, a, b);
#endif
}
