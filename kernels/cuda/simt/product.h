/* Restates a problem as the matrix products that the SIMT kernels compute. */
#pragma once

#include "core/problem.h"
#include "kernels/cuda/simt/params.h"

/* One, except that a strided data gradient is a dense product for each phase: each class of input
 * pixels that meet the same taps. */
int64_t ct_simt_product_count(const ct_problem *problem);

/* All but the pointers, the tiles and the splits. The walks assume aligned pointers. */
ct_simt_params ct_simt_product(const ct_problem *problem, int64_t number);
