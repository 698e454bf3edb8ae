/* The CPU's transfer: threads share out stretches of the target, and copy whole runs where they
 * can. Without a fusion it computes in f64, and so does not use the staging layer. */
#include "core/transfer.h"

#include "core/activation.h"
#include "kernels/cpu/cost.h"
#include "kernels/cpu/fused_transfer.h"
#include "kernels/cpu/parallel.h"

/* Enough to hide the cost of handing an item out, and few enough to level the threads. */
enum { ITEM_ELEMENTS = 1 << 14 };

typedef struct transfer_state {
    ct_transfer_walk walk;
    int64_t elements;
    int workers;
    ct_fused_transfer fused;
} transfer_state;

typedef struct transfer_job {
    const ct_kernel *kernel;
    const ct_call *call;
} transfer_job;

static convtune_status prepare(ct_kernel *kernel, ct_error *error)
{
    (void)error;
    const ct_problem *problem = kernel->problem;
    transfer_state *state = kernel->state;
    if (ct_fusion_features(&problem->fusion)) {
        ct_prepare_fused_transfer(kernel, &state->fused);
        return CONVTUNE_OK;
    }
    state->walk = ct_transfer_walk_of(problem);
    state->elements = ct_tensor_elements(&problem->y);
    const ct_cpu_loop loop = {.copy_bytes = ct_problem_bytes(problem),
                              .items = ct_ceil_div(state->elements, ITEM_ELEMENTS)};
    state->workers = ct_cpu_useful_threads(kernel, &loop);
    ct_cpu_charge(kernel, state->workers, &loop);
    return CONVTUNE_OK;
}

/* Moves `run.size` elements along the fastest axis, from the offsets in the rest of `run`. */
static void move_run(const transfer_job *job, const struct ct_transfer_axis *step,
                     struct ct_transfer_axis run)
{
    const ct_problem *problem = job->kernel->problem;
    const ct_call *call = job->call;
    if (step->from == 1 && step->to == 1 && ct_transfer_is_copy(problem, call)) {
        const int64_t bytes = ct_dtype_bytes(problem->y.dtype);
        memcpy((char *)call->out + run.to * bytes, (const char *)call->a + run.from * bytes,
               run.size * bytes);
        return;
    }
    for (int64_t i = 0; i < run.size; i++) {
        const int64_t to = run.to + i * step->to;
        double value = ct_load(problem->x.dtype, call->a, run.from + i * step->from);
        if (call->beta != 0)
            value += call->beta * ct_load(problem->y.dtype, call->out, to);
        if (problem->has_bias)
            value += ct_load(problem->bias.dtype, call->bias, run.bias + i * step->bias);
        ct_store(problem->y.dtype, call->out, to,
                 ct_activate(problem->activation, call->slope, value));
    }
}

static void move_item(void *arg, int64_t item, int worker)
{
    (void)worker;
    const transfer_job *job = arg;
    const transfer_state *state = job->kernel->state;
    const struct ct_transfer_axis *axes = state->walk.axes;
    const int64_t end = ct_min((item + 1) * ITEM_ELEMENTS, state->elements);
    for (int64_t first = item * ITEM_ELEMENTS; first < end;) {
        struct ct_transfer_axis run = {
            .size = ct_min(end - first, axes[0].size - first % axes[0].size)};
        for (int64_t i = 0, rest = first; i < state->walk.rank; rest /= axes[i++].size) {
            run.from += rest % axes[i].size * axes[i].from;
            run.to += rest % axes[i].size * axes[i].to;
            run.bias += rest % axes[i].size * axes[i].bias;
        }
        move_run(job, &axes[0], run);
        first += run.size;
    }
}

static convtune_status run(const ct_kernel *kernel, const ct_call *call, ct_error *error)
{
    const transfer_state *state = kernel->state;
    if (ct_fusion_features(&kernel->problem->fusion))
        return ct_run_fused_transfer(kernel, &state->fused, call, error);
    transfer_job job = {kernel, call};
    return ct_parallel_for_workers(kernel, call, state->workers,
                                   ct_ceil_div(state->elements, ITEM_ELEMENTS), move_item, &job,
                                   error);
}

const ct_algorithm ct_cpu_transfer = {
    .name = "cpu.transfer",
    .device_kind = "cpu",
    .features =
        CT_WITH_BETA | CT_WITH_BIAS | CT_WITH_ACTIVATION | (CT_WITH_FUSION & ~CT_WITH_B_PROLOGUE),
    .traits = CT_DETERMINISTIC,
    .state_bytes = sizeof(transfer_state),
    .prepare = prepare,
    .run = run,
};
