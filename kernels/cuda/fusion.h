/* The host's side of fusion.cuh and tally.cuh: parameters, the tallies' workspace and the merge. */
#pragma once

#include "kernels/cuda/device.h"
#include "kernels/cuda/fusion_params.h"

ct_cuda_prologue ct_cuda_make_prologue(const ct_problem *problem, const ct_call *call,
                                       ct_role input);
ct_tally_kind ct_cuda_tally_kind(const ct_problem *problem);
ct_tally_results ct_cuda_tally_results(const ct_problem *problem, const ct_call *call);

/* A kernel writes one tally for each place in each part, even one of nothing. */
typedef struct ct_cuda_tallies {
    ct_cuda_function merge; /* for load(); zeros if the problem has no sums */
    int64_t parts, places;
    int64_t offset; /* in the workspace */
} ct_cuda_tallies;

/* Adds them to the end of the kernel's workspace, and the merge to its estimate. */
ct_cuda_tallies ct_cuda_plan_tallies(ct_kernel *kernel, int64_t parts);

/* `tallies` may be NULL. */
ct_cuda_fusion ct_cuda_make_fusion(const ct_problem *problem, const ct_call *call,
                                   const ct_cuda_tallies *tallies);

/* Follows the launches that wrote the tallies. It does nothing if the problem has no sums. */
convtune_status ct_cuda_merge_tallies(const ct_kernel *kernel, const ct_cuda_tallies *tallies,
                                      const ct_call *call, ct_error *error);

/* Adds to an estimate the arithmetic of these of the problem's features, and the bytes of the
 * tensors that they read beside a, b and out. */
void ct_cuda_charge_fusion(ct_kernel *kernel, unsigned features);

/* Passes on the status of a launch that follows one which wrote the output. */
static inline convtune_status ct_cuda_after_output(convtune_status status, ct_error *error)
{
    if (status != CONVTUNE_OK)
        error->output_intact = false;
    return status;
}
