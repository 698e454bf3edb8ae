/* The parameter of cuda.safe's kernels. Every pass is the same walk, with other numbers. */
#pragma once

#include "kernels/cuda/fusion_params.h"

enum { CT_SAFE_THREADS = 128, CT_SAFE_OUT_AXES = 6, CT_SAFE_SUM_AXES = 4 };

/* An axis of the output, with what one step along it adds to each offset and position. */
typedef struct ct_safe_out_axis {
    int64_t size, a, b, out, bias;
    int64_t places[2]; /* in the vectors of a's and b's prologues */
    int64_t position[3];
} ct_safe_out_axis;

/* A spatial axis of the sum. A term counts if its position is `divisor` times an index of `a`. */
typedef struct ct_safe_window {
    int64_t size, b;
    int64_t origin, step, divisor; /* position = origin + step * index + the output's part */
    int64_t a_size, a_stride;
} ct_safe_window;

typedef struct ct_safe_params {
    const void *a, *b;
    convtune_dtype a_dtype, b_dtype;
    ct_cuda_epilogue epilogue;
    int64_t elements;
    ct_safe_out_axis out[CT_SAFE_OUT_AXES]; /* fastest first */
    ct_safe_window windows[3];
    int64_t inner_size, inner_a, inner_b; /* the sum's last axis: channels, or wgrad's images */
    int team_shift;                       /* 0: a thread for each element; 5: a warp */
    int team_axis;                        /* the axis of the sum that a warp's lanes share out */

    /* A block takes a chunk of the elements at a time. Where there are sums, chunk i is all the
     * elements of place i, which is why they need no workspace. */
    int64_t chunks, chunk_elements;
    ct_cuda_prologue prologue[2];
    int64_t inner_places[2];
    ct_cuda_fusion fusion;
    ct_tally_results results;
} ct_safe_params;
