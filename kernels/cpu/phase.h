/* The taps that reach one phase of a strided data gradient. */
#pragma once

#include "core/problem.h"

/* Along one dimension, dx[phase + i * stride] sums, for each j below `count`,
 * w[first + j * step] * dy[i + source + j * source_step], where that lies inside dy. */
typedef struct ct_phase_taps {
    int64_t count, first, step, source, source_step;
} ct_phase_taps;

static inline int64_t ct_common_divisor(int64_t a, int64_t b)
{
    while (b != 0) {
        const int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

static inline ct_phase_taps ct_phase_taps_of(const ct_problem *problem, int d, int64_t phase)
{
    const int64_t stride = problem->stride[d], dilation = problem->dilation[d];
    const int64_t filter = problem->w.size[CT_DEPTH + d];
    const int64_t common = ct_common_divisor(stride, dilation), step = stride / common;
    for (int64_t tap = 0; tap < ct_min(filter, step); tap++) {
        const int64_t padded = phase + problem->pad_low[d] - tap * dilation;
        if (padded % stride == 0)
            return (ct_phase_taps){ct_ceil_div(filter - tap, step), tap, step, padded / stride,
                                   -dilation / common};
    }
    return (ct_phase_taps){.step = 1, .source_step = -1};
}
