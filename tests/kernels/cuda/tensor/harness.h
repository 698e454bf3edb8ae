/* What the tensor-core tests share: emulated devices, and runs of one named variant. */
#pragma once

#include "core/integer.h"
#include "tests/kernels/cuda/gpu.h"

/* Like gpu_start(), with experimental algorithms allowed. End with gpu_finish(). */
convtune_context *tensor_context(int architecture, int sm_count);

convtune_status tensor_plan(convtune_context *context, const convtune_problem *problem,
                            const char *candidate, convtune_plan **plan);

/* Runs a candidate on random data and asserts that it is right, and that no other stood in. */
void tensor_assert_right(convtune_context *context, const char *candidate, const char *line,
                         double alpha, double beta);

/* The fate of each candidate that matches `only`, by estimate. Destroy the plan afterwards. */
convtune_plan *tensor_candidates(convtune_context *context, const convtune_problem *problem,
                                 const char *only);
