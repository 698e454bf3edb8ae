/* Restates a problem as the matrix products that the SIMT kernels compute. */
#pragma once

#include "core/problem.h"
#include "kernels/cuda/simt/params.h"

/* All but the pointers, the tiles and the splits. The walks assume aligned pointers. */
ct_simt_params ct_simt_product(const ct_problem *problem, int64_t number);
