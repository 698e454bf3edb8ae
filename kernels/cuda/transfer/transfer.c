/* The GPU's transfer: describes the walk, in the widest words that a call's pointers allow. */
#include "core/transfer.h"

#include "kernels/cuda/device.h"
#include "kernels/cuda/transfer/fused.h"
#include "kernels/cuda/transfer/params.h"

extern const ct_cuda_module ct_cuda_module_transfer;

enum { BLOCK_WORDS = CT_TRANSFER_THREADS * CT_TRANSFER_LOADS, WIDEST_WORD = 8 };

typedef struct transfer_state {
    ct_cuda_function function;
    ct_transfer_walk walk;
    ct_cuda_fused_transfer fused; /* in their place, if there is a fusion */
} transfer_state;

static bool is_fused(const ct_kernel *kernel)
{
    return ct_fusion_features(&kernel->problem->fusion);
}

static convtune_status prepare(ct_kernel *kernel, ct_error *error)
{
    const ct_cuda_device *device = ct_cuda(kernel->device);
    transfer_state *state = kernel->state;
    if (is_fused(kernel))
        return ct_cuda_prepare_fused_transfer(kernel, &state->fused, error);
    if (ct_tensor_elements(&kernel->problem->y) > INT32_MAX - BLOCK_WORDS)
        return ct_fail_too_large(error, "a slice of 2^31 elements cannot be copied");
    if (!ct_cuda_module_applies(device, &ct_cuda_module_transfer, error))
        return CONVTUNE_UNSUPPORTED;
    state->function =
        ct_cuda_function_of(&ct_cuda_module_transfer, CT_TRANSFER_THREADS, 0, "ct_transfer");
    state->walk = ct_transfer_walk_of(kernel->problem);
    const double bytes = ct_problem_bytes(kernel->problem) / device->sm_count;
    ct_charge(kernel, &(ct_work){{[CT_CUDA_LAUNCH] = 1, [CT_CUDA_MEMORY_BYTE] = bytes}});
    return CONVTUNE_OK;
}

static convtune_status load(ct_kernel *kernel, ct_error *error)
{
    transfer_state *state = kernel->state;
    CT_TRY(ct_cuda_load(ct_cuda(kernel->device), &state->fused.function, error));
    CT_TRY(ct_cuda_load(ct_cuda(kernel->device), &state->fused.tallies.merge, error));
    return ct_cuda_load(ct_cuda(kernel->device), &state->function, error);
}

/* Joins neighbours into words of twice the size, if every such word is whole and aligned. */
static bool pair_words(ct_transfer_walk *walk, const ct_call *call, int word_bytes)
{
    int64_t odd =
        walk->axes[0].size | (int64_t)(((uintptr_t)call->a | (uintptr_t)call->out) / word_bytes);
    for (int i = 1; i < walk->rank; i++)
        odd |= walk->axes[i].from | walk->axes[i].to;
    if ((odd & 1) || walk->axes[0].from != 1 || walk->axes[0].to != 1)
        return false;
    walk->axes[0].size /= 2;
    for (int i = 1; i < walk->rank; i++) {
        walk->axes[i].from /= 2;
        walk->axes[i].to /= 2;
    }
    return true;
}

static convtune_status run(const ct_kernel *kernel, const ct_call *call, ct_error *error)
{
    const transfer_state *state = kernel->state;
    const ct_problem *problem = kernel->problem;
    if (is_fused(kernel))
        return ct_cuda_run_fused_transfer(kernel, &state->fused, call, error);
    ct_transfer_walk walk = state->walk;
    ct_transfer_params params = {.from = call->a,
                                 .from_dtype = problem->x.dtype,
                                 .epilogue = ct_cuda_make_epilogue(problem, call),
                                 .count = 1,
                                 .rank = walk.rank};
    params.epilogue.formula.alpha = 1;
    if (ct_transfer_is_copy(problem, call)) {
        params.word_bytes = (int)ct_dtype_bytes(problem->x.dtype);
        while (params.word_bytes < WIDEST_WORD && pair_words(&walk, call, params.word_bytes))
            params.word_bytes *= 2;
    }
    for (int i = 0; i < walk.rank; i++) {
        params.axes[i].size = ct_make_divisor(walk.axes[i].size);
        params.axes[i].from = walk.axes[i].from;
        params.axes[i].to = walk.axes[i].to;
        params.axes[i].bias = walk.axes[i].bias;
        params.count *= (int)walk.axes[i].size;
    }
    const ct_cuda_grid grid = {.x = ct_ceil_div(params.count, BLOCK_WORDS)};
    return ct_cuda_launch(ct_cuda(kernel->device), &state->function, grid, &params, call->stream,
                          error);
}

const ct_algorithm ct_cuda_transfer = {
    .name = "cuda.transfer",
    .device_kind = "cuda",
    .features =
        CT_WITH_BETA | CT_WITH_BIAS | CT_WITH_ACTIVATION | (CT_WITH_FUSION & ~CT_WITH_B_PROLOGUE),
    .traits = CT_DETERMINISTIC,
    .state_bytes = sizeof(transfer_state),
    .prepare = prepare,
    .load = load,
    .run = run,
};
