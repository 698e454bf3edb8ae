/* Any pass of any problem, seen as a batch of matrix products:
 *
 *     out[row, column] = sum over terms of a[row + term, column] * b[term, column]
 *
 *                rows                  terms                 columns
 *     fwd        n, output pixels      taps, c               k
 *     dgrad      n, input pixels       taps, k               c
 *     wgrad      taps, c               n, output pixels      k
 *
 * Rows and terms each have a position in `a`, and their sum may fall on padding. A strided data
 * gradient has one such view for each phase of the stride. */
#pragma once

#include "core/algorithm.h"

/* Offsets into `a` are unsigned, since those of distant padding may wrap around. */
typedef struct ct_safe_axis {
    int64_t size;
    uint64_t a_stride;
    int64_t stride;           /* in `out` for rows, in `b` for terms */
    int64_t step[CT_SPATIAL]; /* of the position */
} ct_safe_axis;

/* Rows or terms: nested loops, innermost first. */
typedef struct ct_safe_nest {
    ct_safe_axis axes[1 + CT_SPATIAL];
    int axis_count;
    int64_t size;
    uint64_t a_offset; /* these three describe the first */
    int64_t offset, position[CT_SPATIAL];
    /* Place i has channel or sample i / repeats % period, which picks a prologue's values. */
    int64_t repeats, period;
    int64_t vector_stride[2]; /* in the vectors of a and of b */
} ct_safe_nest;

/* Columns or the batch: one of them is the groups, and the other a group's channels. */
typedef struct ct_safe_channels {
    int64_t size, a_stride, b_stride, out_stride, bias_stride;
    int64_t vector_stride[2], sums_stride; /* in the vectors of a fusion */
} ct_safe_channels;

typedef struct ct_safe_view {
    ct_safe_nest rows, terms;
    ct_safe_channels columns, batch;
} ct_safe_view;

int64_t ct_safe_phases(const ct_problem *problem);

/* Phase 0 has the most rows. */
void ct_safe_view_of(const ct_problem *problem, int64_t phase, ct_safe_view *view);
