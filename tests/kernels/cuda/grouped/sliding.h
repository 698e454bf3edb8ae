/* What the tests of the sliding kernels share. */
#pragma once

#include "tests/kernels/cuda/tensor/harness.h"

#include <string.h>

#define SLIDING_FAMILIES "cuda.depthwise.*,cuda.planar.*,cuda.grouped.*,cuda.stem.*"

static const char *const pass_names[] = {"fwd", "dgrad", "wgrad"};

/* Usable candidate number `rank` of a plan by estimate, the known-good one aside; NULL if none. */
static inline const convtune_candidate *usable_candidate(const convtune_plan *plan, int rank)
{
    const convtune_candidate *candidate = NULL;
    for (int i = 0; (candidate = convtune_plan_candidate(plan, i)); i++) {
        if (candidate->fate <= CONVTUNE_NOT_TIMED &&
            strcmp(candidate->algorithm, "cuda.safe") != 0 && rank-- == 0)
            break;
    }
    return candidate;
}
