/* cpu.reduce: the filter gradient, and any GEMM with a long sum, as a product that sums over
 * pixels.
 *
 * A work item keeps the sums for a block of taps, channels and columns in cache while boxes of
 * pixels pass by. Where that gives too few items the pixels are split as well, and the parts are
 * added up afterwards in a fixed order. */
#pragma once

#include "kernels/cpu/dense/cost.h"
#include "kernels/cpu/staging/partial_sums.h"

typedef struct ct_reduce_state {
    ct_tiling tiling;
    ct_dense_schedule schedule;
    int64_t round_chunks;    /* a longer sum goes in rounds, each of which starts from zero */
    int64_t piece[4];        /* the taps and channels whose parts one item adds up */
    int64_t parts_bytes;     /* at the workspace's start */
    int64_t worker_bytes;    /* of the workspace; 0 if the stack will do */
    ct_partial_sums partial; /* of a bias gradient: a part for each item, at the workspace's end */
} ct_reduce_state;

/* The pixels along a dimension at which every tap meets the source. */
static inline ct_range ct_inner_pixels(const ct_view *view, int d)
{
    const ct_window *window = &view->window[d];
    const int64_t reach = (view->size[CT_VIEW_TAP + d] - 1) * window->dilation;
    return ct_part_inside(-window->pad, window->stride, view->size[CT_VIEW_PIXEL + d],
                          ct_max(window->input - reach, 0));
}

/* A filter gradient's b, whose channels a bias gradient sums. */
static inline const ct_view_operand *ct_summed_input(const ct_view *view)
{
    return view->source.is_b ? &view->source : &view->result;
}

convtune_status ct_reduce_run(const ct_kernel *kernel, const ct_call *call, ct_error *error);
