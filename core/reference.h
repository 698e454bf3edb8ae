/* The naive f64 reference that every algorithm is judged by. */
#pragma once

#include "core/problem.h"

/* The sum of products for the element of `out` at `index`. `a` and `b` are host memory. */
double ct_reference_sum(const ct_problem *problem, const void *a, const void *b,
                        const int64_t index[CT_AXES]);
