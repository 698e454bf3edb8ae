/* Parts of kernel parameters that many kernels share. Both C and CUDA C++ include this. */
#pragma once

#include "core/epilogue.h"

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

/* See epilogue.cuh. */
typedef struct ct_cuda_epilogue {
    void *out;
    ct_epilogue formula;
    /* The formula's, since most GPUs are slow to convert an f64. */
    float alpha_f32, beta_f32, slope_f32;
} ct_cuda_epilogue;

enum {
    /* What takes so few instructions that the kernels' fast stores include it. */
    CT_LIGHT_EPILOGUE = CT_WITH_ALPHA | CT_WITH_BIAS | CT_WITH_RELU,
    CT_REDUCE_THREADS = 256,
    CT_REDUCE_SHARED_BYTES = CT_REDUCE_THREADS * 8 * 4, /* for outputs of up to 8 floats */
    CT_REDUCE_MOST_SHARES = 32,                         /* so that 8 threads read side by side */
};

/* The parts of split sums, in the workspace: see reduce.cuh. */
typedef struct ct_split_sums {
    float *partials;
    int64_t split_floats;
    int splits, outputs;
    ct_divisor block_outputs; /* a block's threads beyond these share the same outputs' splits */
} ct_split_sums;
