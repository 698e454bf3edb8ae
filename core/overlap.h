/* Whether two elements of a tensor share an address. */
#pragma once

#include "core/problem.h"

typedef enum ct_overlap { CT_DISJOINT, CT_OVERLAPS, CT_OVERLAP_UNKNOWN } ct_overlap;

/* Exact, but it gives up on interleaved strides that would take long to decide. */
ct_overlap ct_tensor_overlap(const ct_tensor *tensor);

/* Writes the axes longer than 1, smallest stride first, and returns how many there are. */
int ct_tensor_sort_axes(const ct_tensor *tensor, int axes[CT_AXES]);
