/* A recipe made ready for one problem, to run whole, in slices or with plain passes. */
#pragma once

#include "autotune/kernel_list.h"
#include "core/activation.h"

typedef struct ct_executable {
    ct_recipe recipe;
    char name[CT_NAME_BYTES];
    unsigned traits, features;
    unsigned fused; /* those of the fusion's features that the kernel does itself */
    int64_t alignment;
    int64_t workspace_bytes; /* with room to align it; likewise below */
    int64_t packed_b_bytes;
    double estimated_seconds, waste;
    const ct_work *work;

    ct_kernel_list kernels;
    const ct_kernel *whole;   /* one of these two is NULL */
    struct ct_sliced *sliced; /* with slices or passes */
    bool loaded;
} ct_executable;

/* Checks nothing. */
static inline ct_call ct_call_of(const convtune_run_args *args)
{
    ct_call call = {.a = args->a,
                    .b = args->b,
                    .bias = args->bias,
                    .out = args->out,
                    .alpha = args->alpha.set ? args->alpha.value : 1,
                    .beta = args->beta,
                    .slope = args->slope.set ? args->slope.value : CT_DEFAULT_SLOPE,
                    .workspace = args->workspace,
                    .packed_b = args->packed_b,
                    .stream = args->stream};
    enum { FUSED_BYTES = (CT_ROLES - CT_RESIDUAL) * sizeof(void *) };
    _Static_assert(offsetof(convtune_run_args, residual) + FUSED_BYTES - sizeof(void *) ==
                       offsetof(convtune_run_args, bias_gradient),
                   "a fusion's operands are in the order of their roles");
    memcpy(&call.operands[CT_RESIDUAL], (const char *)args + ct_roles[CT_RESIDUAL].offset,
           FUSED_BYTES);
    return call;
}

/* The problem for the first `batch` images of the same tensors. */
ct_problem ct_problem_with_batch(const ct_problem *problem, int64_t batch);

convtune_status ct_executable_create(const ct_recipe *recipe, ct_device *device,
                                     const ct_problem *problem, int threads,
                                     ct_executable **executable, ct_error *error);

/* Comes before the first run. */
convtune_status ct_executable_load(ct_executable *executable, ct_error *error);

/* The call's workspace and packed_b may have any alignment. */
convtune_status ct_executable_run(const ct_executable *executable, const ct_call *call,
                                  ct_error *error);
convtune_status ct_executable_pack(const ct_executable *executable, const ct_call *call,
                                   void *packed_b, ct_error *error);
void ct_executable_destroy(ct_executable *executable);
