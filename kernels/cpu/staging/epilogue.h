/* out = activation(alpha * sum + beta * out + bias), a vector at a time. NaN stays NaN. */
#pragma once

#include "core/algorithm.h"
#include "kernels/cpu/staging/activation.h"

/* `count` elements of the bias, `stride` apart, which may be 0; zeros if there is no bias. */
CT_INLINE ct_vec ct_epilogue_bias(const ct_epilogue *epilogue, int64_t offset, int64_t stride,
                                  int count)
{
    if (!epilogue->bias)
        return ct_vec_zero();
    if (stride == 1 && epilogue->bias_dtype == CT_REAL)
        return ct_vec_load_as(CT_REAL, epilogue->bias, offset, count);
    if (stride == 1 && epilogue->bias_dtype == epilogue->dtype)
        return ct_vec_load_as(epilogue->dtype, epilogue->bias, offset, count);
    if (stride == 0)
        return ct_vec_splat(ct_vec_gather(epilogue->bias_dtype, epilogue->bias, offset, 0, 1)[0]);
    return ct_vec_gather(epilogue->bias_dtype, epilogue->bias, offset, stride, count);
}

/* The one epilogue that most calls need, and that a kernel can apply straight from registers. */
CT_INLINE bool ct_only_adds_bias(const ct_epilogue *epilogue)
{
    return ct_only_with(epilogue->features, CT_WITH_BIAS);
}

/* Finishes `count` elements of `out`, which is slow unless they are neighbours. It is long, unless
 * the epilogue is a constant: call it in a loop, not an unrolled tile. */
CT_INLINE void ct_epilogue_finish(const ct_epilogue *epilogue, void *out, int64_t offset,
                                  int64_t stride, ct_vec sum, ct_vec bias, int count)
{
    const convtune_dtype dtype = epilogue->dtype;
    if (!ct_is_plain(epilogue)) {
        sum = ct_vec_fma(ct_vec_splat((ct_real)epilogue->alpha), sum, bias);
        if (epilogue->beta != 0)
            sum = ct_vec_fma(ct_vec_splat((ct_real)epilogue->beta),
                             stride == 1 ? ct_vec_load_as(dtype, out, offset, count)
                                         : ct_vec_gather(dtype, out, offset, stride, count),
                             sum);
        sum = ct_vec_activate(epilogue->activation, (ct_real)epilogue->slope, sum);
    }
    if (stride == 1)
        ct_vec_store_as(dtype, out, offset, sum, count);
    else
        ct_vec_scatter(dtype, out, offset, stride, sum, count);
}

CT_INLINE void ct_epilogue_store(const ct_epilogue *epilogue, void *out, int64_t offset, ct_vec sum,
                                 ct_vec bias, int count)
{
    ct_epilogue_finish(epilogue, out, offset, 1, sum, bias, count);
}
