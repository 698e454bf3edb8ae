/* Where a problem is cut, and the smaller problem that each slice is.
 *
 * Cuts divide the image that the pass writes, or y for a filter gradient. Each slice then takes the
 * part of the other image that its windows touch, so neighbours share a halo, and the padding that
 * makes up the difference. No cut lies where a window crosses the image's edge, so along each axis
 * there is a head, any number of equal bodies, and a tail:
 *
 *     y     |  head   | body | body | tail |
 *     x   ..[----------]   [--------]            .. is padding
 *                   [--------]   [---------]..
 */
#pragma once

#include "autotune/recipe.h"

typedef struct ct_cut {
    int64_t slices;      /* 1 if the axis is whole */
    int64_t first, step; /* the first cut, and the distance to each next one */
} ct_cut;

typedef struct ct_cuts {
    ct_cut along[CT_AXES];
} ct_cuts;

/* Fails if the slicing names an axis that cannot be cut like that. */
convtune_status ct_find_cuts(const ct_problem *problem, const ct_slicing *slicing, ct_cuts *cuts,
                             ct_error *error);

/* A slice's part of one axis. */
typedef struct ct_stretch {
    int64_t x_first, x_count, y_first, y_count;
} ct_stretch;

ct_stretch ct_stretch_of(const ct_problem *problem, const ct_cuts *cuts, int axis, int64_t index);

/* The slice with these indices along the axes. Its tensors keep their strides. */
ct_problem ct_slice_problem(const ct_problem *problem, const ct_cuts *cuts,
                            const int64_t index[CT_AXES]);

/* Shortens one axis of x and y, and of the filter, the bias and the vectors where they share it. */
void ct_narrow(ct_problem *problem, int axis, int64_t x_count, int64_t y_count);

/* How many slices there are, and how many of them add to each element of a filter gradient. */
int64_t ct_count_slices(const ct_cuts *cuts);
int64_t ct_count_addends(const ct_problem *problem, const ct_cuts *cuts);

/* From a window's first tap to its last, in pixels of x; 0 for the batch and the groups. */
int64_t ct_reach_along(const ct_problem *problem, int axis);
