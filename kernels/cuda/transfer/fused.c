/* Cuts a fused transfer into blocks, whose sizes follow from the problem alone, and launches it. */
#include "kernels/cuda/transfer/fused.h"

extern const ct_cuda_module ct_cuda_module_fused_transfer;

enum {
    THREAD_SHIFT = 8,
    WARP_SHIFT = 5,
    /* A thread's pixels: few enough for its sums in f32, and enough to repay loading its vectors.
     */
    MOST_TURNS = 32,
    FEWEST_TURNS = 4,
    USUAL_BLOCKS = 1024, /* several for each SM of the largest GPUs */
};
_Static_assert(1 << THREAD_SHIFT == CT_FUSED_THREADS, "");

typedef struct axis {
    int64_t size;
    ct_fused_steps steps;
} axis;

static bool is_place(const axis *along)
{
    return along->steps.bias || along->steps.prologue || along->steps.gate;
}

static ct_fused_steps times(ct_fused_steps steps, int64_t factor)
{
    return (ct_fused_steps){steps.from * factor,     steps.to * factor,   steps.bias * factor,
                            steps.prologue * factor, steps.gate * factor, steps.tally * factor};
}

/* Lists the axes in the order of the target's memory, merged where all strides allow. Where only a
 * prologue or a bias changes, each step has tallies of its own; `sets` counts those. */
static int order_axes(const ct_problem *problem, axis axes[CT_AXES], int64_t *sets)
{
    const ct_tensor *sums = &problem->fusion.sums;
    int count = 0;
    *sets = 1;
    for (int i = CT_AXES - 1; i >= 0; i--) {
        axis next = {problem->y.size[i],
                     {problem->x.stride[i], problem->y.stride[i],
                      problem->has_bias ? problem->bias.stride[i] : 0,
                      problem->fusion.prologue[CT_A].vector.stride[i], sums->stride[i],
                      sums->stride[i]}};
        if (next.size == 1)
            continue;
        if (is_place(&next) && !next.steps.tally) {
            next.steps.tally = *sets * ct_tensor_elements(sums);
            *sets *= next.size;
        }
        int at = count++;
        for (; at > 0 && ct_abs(axes[at - 1].steps.to) > ct_abs(next.steps.to); at--)
            axes[at] = axes[at - 1];
        axes[at] = next;
    }
    int rank = 1;
    for (int i = 1; i < count; i++) {
        axis *last = &axes[rank - 1];
        const ct_fused_steps beyond = times(last->steps, last->size);
        if (memcmp(&beyond, &axes[i].steps, sizeof beyond) == 0 &&
            last->size * axes[i].size <= INT32_MAX / 2)
            last->size *= axes[i].size;
        else
            axes[rank++] = axes[i];
    }
    if (count == 0)
        axes[0] = (axis){.size = 1};
    return rank;
}

static int width_of(const ct_problem *problem)
{
    return ct_problem_needs_f64(problem) ? CT_FUSED_WIDTH_F64 : CT_FUSED_WIDTH_F32;
}

static bool describe_axes(axis *axes, int rank, int width, ct_fused_params *params)
{
    if (axes[0].size > INT32_MAX / 2)
        return false;
    params->run_axis_size = (int)axes[0].size;
    params->within_run = axes[0].steps;
    params->runs_along_places = is_place(&axes[0]);
    params->is_vector_from = axes[0].size % width == 0 && axes[0].steps.from == 1;
    params->is_vector_to = axes[0].size % width == 0 && axes[0].steps.to == 1;
    axes[0] = (axis){ct_ceil_div(axes[0].size, width), times(axes[0].steps, width)};

    int64_t places = 1, pixels = 1;
    int place_rank = 0;
    for (const axis *along = axes; along < axes + rank; along++) {
        *(is_place(along) ? &places : &pixels) *= along->size;
        if (ct_max(places, pixels) > INT32_MAX / 2)
            return false;
        params->is_vector_from &= along->steps.from % width == 0;
        params->is_vector_to &= along->steps.to % width == 0;
        *(is_place(along) ? &params->place_axes[place_rank++]
                          : &params->pixel_axes[params->pixel_rank++]) =
            (ct_fused_axis){ct_make_divisor(along->size), along->steps};
    }
    while (place_rank < CT_FUSED_PLACE_AXES)
        params->place_axes[place_rank++].size = ct_make_divisor(1);
    params->places = (int)places;
    params->pixels = (int)pixels;
    return true;
}

static int shift_to_cover(int64_t count, int most)
{
    int shift = 0;
    while (shift < most && INT64_C(1) << shift < count)
        shift++;
    return shift;
}

/* Gives the parts that the pixels fall into. Along the target's memory lies up to a warp, or more
 * where the other direction has no use for the threads. */
static int64_t shape_blocks(ct_fused_params *params)
{
    const int64_t wanted_down = ct_ceil_div(params->pixels, FEWEST_TURNS);
    const int for_places = shift_to_cover(params->places, THREAD_SHIFT);
    const int for_pixels = shift_to_cover(wanted_down, THREAD_SHIFT);
    params->down_shift =
        params->runs_along_places
            ? (int)ct_min(for_pixels, THREAD_SHIFT - ct_min(for_places, WARP_SHIFT))
            : (int)ct_max(shift_to_cover(params->pixels, WARP_SHIFT), for_pixels);
    params->across_shift = THREAD_SHIFT - params->down_shift;
    const int64_t place_blocks = ct_ceil_div(params->places, 1 << params->across_shift);
    const int64_t all_turns = ct_ceil_div(params->pixels, 1 << params->down_shift);
    const int64_t most_turns =
        ct_min(ct_max(all_turns * place_blocks / USUAL_BLOCKS, FEWEST_TURNS), MOST_TURNS);
    params->turns = (int)ct_round_up(ct_ceil_div(all_turns, ct_ceil_div(all_turns, most_turns)),
                                     CT_FUSED_RUNS_AT_ONCE);
    params->place_blocks = ct_make_divisor(place_blocks);
    return ct_ceil_div(all_turns, params->turns);
}

/* Whether it would write nothing if it ran in place. */
static bool only_takes_sums(const ct_problem *problem)
{
    return ct_only_with(ct_problem_features(problem), CT_WITH_STATISTICS | CT_WITH_BIAS_GRADIENT) &&
           problem->x.dtype == problem->y.dtype &&
           memcmp(problem->x.stride, problem->y.stride, sizeof problem->y.stride) == 0;
}

convtune_status ct_cuda_prepare_fused_transfer(ct_kernel *kernel, ct_cuda_fused_transfer *transfer,
                                               ct_error *error)
{
    const ct_problem *problem = kernel->problem;
    const ct_cuda_device *device = ct_cuda(kernel->device);
    if (!ct_cuda_module_applies(device, &ct_cuda_module_fused_transfer, error))
        return CONVTUNE_UNSUPPORTED;
    int64_t parts = 0, sets = 0;
    if (ct_tensor_elements(&problem->y) > 0) {
        axis axes[CT_AXES];
        const int rank = order_axes(problem, axes, &sets);
        if (!describe_axes(axes, rank, width_of(problem), &transfer->params))
            return ct_fail_too_large(error, "a pass cannot cover 2^30 pixels or channels");
        parts = shape_blocks(&transfer->params);
        transfer->blocks = parts * transfer->params.place_blocks.divisor;
        if (transfer->blocks > INT32_MAX)
            return ct_fail_too_large(error, "a pass cannot have 2^31 blocks");
    }
    const ct_dtype_facts *word =
        &ct_dtypes[ct_problem_needs_f64(problem) ? CONVTUNE_F64 : CONVTUNE_F32];
    transfer->function = ct_cuda_function_of(&ct_cuda_module_fused_transfer, CT_FUSED_THREADS,
                                             CT_FUSED_THREADS * CT_TALLY_WORDS * (int)word->bytes,
                                             "ct_transfer_fused_%s", word->name);
    transfer->tallies = ct_cuda_plan_tallies(kernel, parts * sets);
    transfer->params.part_tallies = sets * transfer->tallies.places;

    const int64_t written = only_takes_sums(problem) ? 0 : ct_tensor_bytes(&problem->y);
    const double bytes = (double)(ct_tensor_bytes(&problem->x) + written) / device->sm_count;
    ct_charge(kernel, &(ct_work){{[CT_CUDA_LAUNCH] = 1, [CT_CUDA_MEMORY_BYTE] = bytes}});
    ct_cuda_charge_fusion(kernel, CT_WITH_FUSION);
    return CONVTUNE_OK;
}

static bool starts_runs(const void *data, const ct_tensor *tensor)
{
    return (uintptr_t)data % (uintptr_t)(CT_FUSED_WIDTH_F32 * ct_dtype_bytes(tensor->dtype)) == 0;
}

convtune_status ct_cuda_run_fused_transfer(const ct_kernel *kernel,
                                           const ct_cuda_fused_transfer *transfer,
                                           const ct_call *call, ct_error *error)
{
    const ct_problem *problem = kernel->problem;
    const ct_tensor *x = &problem->x, *y = &problem->y;
    ct_fused_params params = transfer->params;
    params.from = call->a;
    params.from_dtype = x->dtype;
    params.prologue = ct_cuda_make_prologue(problem, call, CT_A);
    params.epilogue = ct_cuda_make_epilogue(problem, call);
    params.epilogue.formula.alpha = params.epilogue.alpha_f32 = 1;
    params.fusion = ct_cuda_make_fusion(problem, call, &transfer->tallies);
    params.stores = call->a != call->out || call->beta != 0 || !only_takes_sums(problem);
    params.is_vector_from &= starts_runs(call->a, x) && starts_runs(params.prologue.addend, x);
    params.is_vector_to &= starts_runs(call->out, y) && starts_runs(params.fusion.residual, y) &&
                           starts_runs(params.fusion.gate_input, y);
    if (transfer->blocks > 0)
        CT_TRY(ct_cuda_launch(ct_cuda(kernel->device), &transfer->function,
                              (ct_cuda_grid){.x = transfer->blocks}, &params, call->stream, error));
    return ct_cuda_merge_tallies(kernel, &transfer->tallies, call, error);
}
