/* Parts of kernel parameters that many kernels share. Both C and CUDA C++ include this. */
#pragma once

#include "convtune.h"

/* Division by multiplication, for dividends below 2^31. */
typedef struct ct_divisor {
    uint32_t divisor, multiplier, shift;
} ct_divisor;

/* `divisor` is from 1 to 2^31. */
static inline ct_divisor ct_make_divisor(int64_t divisor)
{
    uint32_t shift = 0;
    while ((INT64_C(1) << shift) < divisor)
        shift++;
    const uint64_t excess = (uint64_t)((INT64_C(1) << shift) - divisor);
    const ct_divisor result = {(uint32_t)divisor,
                               (uint32_t)((excess << 32) / (uint64_t)divisor + 1), shift};
    return result;
}

/* out = activation(alpha * sum + beta * out + bias) */
typedef struct ct_cuda_epilogue {
    void *out;
    const void *bias; /* NULL without one */
    float alpha, beta;
    convtune_dtype out_dtype, bias_dtype;
    convtune_activation activation;
    bool is_plain; /* out = sum */
} ct_cuda_epilogue;
