/* cpu.depthwise and cpu.grouped: vectors across channels, for groups too small for a GEMM. */
#include "kernels/cpu/cost.h"
#include "kernels/cpu/grouped/box.h"
#include "kernels/cpu/parallel.h"

#include <math.h>

/* Beyond this, a group is a fair matrix product, and a running sum could lose accuracy. */
enum { MAX_GROUP_CHANNELS = 64, MAX_TERMS = 1024 };

/* Parts are added so many at a time, so that the error stays small however many there are. */
enum { FAN_IN = 256 };

/* A tall band loads its taps less often, and a short one reads fewer streams at once. */
enum { TALL_BAND = 14, SHORT_BAND = 8 };

static const char *const variant_names[] = {"cached", "streamed", "stack", "threads", NULL};

static ct_grouped_variant variant_of(const ct_kernel *kernel)
{
    const ct_cpu_device *cpu = ct_cpu(kernel->device);
    const int64_t third = cpu->l2_bytes / 3;
    /* A result that the last cache cannot keep for its reader may as well go straight to memory. */
    const ct_tensor *out = ct_problem_out(kernel->problem);
    const int64_t out_bytes = ct_tensor_elements(out) * ct_dtype_bytes(out->dtype);
    const ct_grouped_variant variants[] = {
        {.filter_bytes = third, .tile_bytes = 2 * third, .band_rows = TALL_BAND},
        {.filter_bytes = third,
         .tile_bytes = third,
         .band_rows = SHORT_BAND,
         .prefetches = true,
         .bypasses_cache = 2 * out_bytes > cpu->l3_bytes},
        {.filter_bytes = CT_GROUPED_STACK_BYTES,
         .tile_bytes = third,
         .band_rows = SHORT_BAND,
         .uses_stack = true},
        {.filter_bytes = third,
         .tile_bytes = third,
         .band_rows = SHORT_BAND,
         .prefetches = true,
         .follows_threads = true},
    };
    return variants[kernel->variant_index];
}

static bool has_one_channel_a_group(const ct_problem *problem)
{
    return problem->x.size[CT_CHANNEL] == 1;
}

static bool suits_lanes(const ct_problem *problem, ct_error *why)
{
    if (problem->is_gemm)
        return ct_decline(why, "is for convolutions");
    if (problem->x.size[CT_GROUP] == 1)
        return ct_decline(why, "needs more than one group");
    if (ct_max(problem->x.size[CT_CHANNEL], problem->y.size[CT_CHANNEL]) > MAX_GROUP_CHANNELS)
        return ct_decline(why, "needs at most %d channels in a group", MAX_GROUP_CHANNELS);
    if (problem->pass != CONVTUNE_WGRAD && ct_problem_terms(problem) > MAX_TERMS)
        return ct_decline(why, "sums at most %d terms", MAX_TERMS);
    return true;
}

static bool depthwise_applies(ct_device *device, const ct_problem *problem, ct_error *why)
{
    (void)device;
    return suits_lanes(problem, why) && (has_one_channel_a_group(problem) ||
                                         ct_decline(why, "needs one input channel in each group"));
}

static bool grouped_applies(ct_device *device, const ct_problem *problem, ct_error *why)
{
    (void)device;
    return suits_lanes(problem, why) &&
           (!has_one_channel_a_group(problem) || ct_decline(why, "cpu.depthwise covers this"));
}

/* The workspace holds each worker's scratch, each slice's part of a filter gradient, and the parts
 * of a fusion's sums. */
static int64_t scratch_words(const ct_grouped_state *state)
{
    return ct_round_up(state->filter_words + state->source_words + state->target_words, 64);
}

static int64_t part_words(const ct_grouped_state *state)
{
    const bool has_parts = state->shape.problem->pass == CONVTUNE_WGRAD && state->slices > 1;
    return has_parts && !state->uses_stack ? state->shape.units * state->shape.unit_pitch : 0;
}

static int64_t bytes_before_sums(const ct_grouped_state *state)
{
    const int64_t bytes = state->shape.word_bytes;
    return ct_saturating_mul(scratch_words(state), state->workers * bytes) +
           ct_saturating_mul(ct_round_up(part_words(state) * bytes, CT_CACHE_LINE), state->slices);
}

static void plan_sums(ct_grouped_state *state)
{
    const ct_grouped_shape *shape = &state->shape;
    const int64_t image_tiles = state->tiles / shape->target->size[CT_OUTER];
    const int64_t images = ct_ceil_div(ct_ceil_div(state->tiles, state->slices), image_tiles) + 1;
    state->sums = ct_plan_sums(shape->problem, state->chunks * state->slices, images,
                               state->chunk_units * shape->unit_groups * shape->group_targets);
}

static convtune_status prepare(ct_kernel *kernel, ct_error *error)
{
    const ct_problem *problem = kernel->problem;
    const ct_grouped_variant variant = variant_of(kernel);
    ct_grouped_state *state = kernel->state;
    const ct_grouped_shape *shape = &state->shape;
    if (variant.uses_stack) /* the fusion layer needs that stack, and its sums a workspace */
        kernel->features &= ~(unsigned)CT_WITH_FUSION;
    if (!ct_grouped_shape_of(problem, ct_cpu(kernel->device), &state->shape, error))
        return CONVTUNE_UNSUPPORTED;
    kernel->waste = (double)(shape->units * shape->unit_words) /
                    (double)(problem->x.size[CT_GROUP] * shape->group_targets);
    /* The tiles follow from the workers, so these go by a guess: half of the peak. */
    const double steps = ct_problem_flops(problem) * kernel->waste / (double)(2 * shape->lanes);
    ct_cpu_loop loop = {.steps[CT_CPU_MULTIPLY_ADD] = 2 * steps,
                        .bytes = ct_problem_bytes(problem)};
    state->workers = ct_cpu_useful_threads(kernel, &loop);
    if (!ct_grouped_choose_tiles(state, &variant, error))
        return CONVTUNE_UNSUPPORTED;

    plan_sums(state);
    if (!state->uses_stack)
        kernel->workspace_bytes = bytes_before_sums(state) + state->sums.bytes;
    if (variant.follows_threads || state->sums.kind)
        kernel->traits &= ~(unsigned)CT_DETERMINISTIC;
    loop = ct_grouped_loop(state, ct_cpu(kernel->device));
    ct_cpu_charge(kernel, state->workers, &loop);
    ct_charge_merging(kernel, &state->sums);
    return CONVTUNE_OK;
}

typedef struct grouped_job {
    ct_grouped_run run;
    uint32_t packed_chunk[CT_MAX_THREADS]; /* whose filter is in each worker's scratch */
} grouped_job;

/* Chunks differ by one unit at most, and the last is of the larger kind. */
static ct_range units_of(const ct_grouped_state *state, int64_t chunk)
{
    const int64_t first = chunk * state->shape.units / state->chunks;
    return (ct_range){first, (chunk + 1) * state->shape.units / state->chunks - first};
}

static void *scratch_of(const ct_grouped_state *state, const ct_call *call, int worker)
{
    return ct_words_after(state->shape.staging, call->workspace, worker * scratch_words(state));
}

static void *stages_after(const ct_grouped_state *state, void *filter)
{
    return ct_words_after(state->shape.staging, filter, state->filter_words);
}

static void *part_of(const ct_grouped_state *state, const ct_call *call, int64_t slice,
                     int64_t unit)
{
    return ct_words_after(state->shape.staging, scratch_of(state, call, state->workers),
                          slice * part_words(state) + unit * state->shape.unit_pitch);
}

static void *sums_of(const ct_grouped_run *run)
{
    return (char *)run->call->workspace + bytes_before_sums(run->state);
}

/* NULL if the problem has no sums. */
static ct_part *open_part(const ct_grouped_run *run, int64_t item)
{
    const ct_grouped_state *state = run->state;
    const ct_grouped_shape *shape = &state->shape;
    if (!state->sums.kind)
        return NULL;
    const ct_range channels =
        ct_box_of(shape, units_of(state, item / state->slices), false).channels;
    const ct_range tiles = ct_tiles_of(state, item % state->slices);
    const int64_t image_tiles = state->tiles / shape->target->size[CT_OUTER];
    const int64_t step = shape->problem->fusion.sums.stride[CT_OUTER];
    const int64_t last_image = (tiles.first + tiles.count - 1) / image_tiles;
    return ct_open_part(&state->sums, sums_of(run), item,
                        tiles.first / image_tiles * step + channels.first,
                        last_image * step + channels.first + channels.count - 1);
}

static void run_slice(const ct_grouped_slice *slice)
{
    const ct_grouped_shape *shape = &slice->run->state->shape;
    /* A filter gradient's epilogue comes later. */
    const bool suits_bands = shape->problem->pass == CONVTUNE_WGRAD
                                 ? !slice->separates_taps
                                 : ct_only_with(slice->run->early.features, CT_BAND_FEATURES);
    if (shape->band && suits_bands)
        ct_grouped_run_bands(slice);
    else
        ct_grouped_run_strips(slice);
}

static void convolve_slice(const ct_grouped_run *run, ct_range units, int64_t item, void *scratch)
{
    run_slice(&(ct_grouped_slice){run, item % run->state->slices, units, scratch,
                                  stages_after(run->state, scratch), .part = open_part(run, item)});
}

static void convolve_item(void *arg, int64_t item, int worker)
{
    grouped_job *job = arg;
    const ct_grouped_state *state = job->run.state;
    const int64_t chunk = item / state->slices;
    const ct_range units = units_of(state, chunk);
    void *scratch = scratch_of(state, job->run.call, worker);
    if (job->packed_chunk[worker] != (uint32_t)chunk) {
        ct_grouped_pack_filter(&state->shape, job->run.call, units, scratch);
        job->packed_chunk[worker] = (uint32_t)chunk; /* only then: all workers read this line */
    }
    convolve_slice(&job->run, units, item, scratch);
}

static void convolve_on_stack(void *arg, int64_t item, int worker)
{
    (void)worker;
    const grouped_job *job = arg;
    const ct_grouped_state *state = job->run.state;
    const ct_range units = units_of(state, item / state->slices);
    _Alignas(64) char scratch[CT_GROUPED_STACK_BYTES];
    ct_grouped_pack_filter(&state->shape, job->run.call, units, scratch);
    convolve_slice(&job->run, units, item, scratch);
}

static void sum_slice(const ct_grouped_slice *slice)
{
    const ct_grouped_shape *shape = &slice->run->state->shape;
    memset(slice->filter, 0, (size_t)(slice->units.count * shape->unit_pitch * shape->word_bytes));
    run_slice(slice);
}

/* Idle lanes do not count: what they read depends on the chunks, and so on the threads. */
static bool unit_has_nan(const ct_grouped_shape *shape, int64_t unit, const void *sums)
{
    const int64_t groups_left = shape->target->size[CT_GROUP] - unit * shape->unit_groups;
    const int64_t lanes = ct_min(shape->unit_groups, groups_left) * shape->group_targets;
    for (int64_t row = 0; row < shape->unit_pitch; row += shape->unit_words)
        for (int64_t lane = 0; lane < lanes; lane++)
            if (isnan(ct_load(shape->staging->word, sums, row + lane)))
                return true;
    return false;
}

/* Each run of units whose sums come to NaN is summed again, as slide.h explains. */
static void correlate_slice(ct_grouped_slice slice)
{
    const ct_grouped_shape *shape = &slice.run->state->shape;
    const int64_t pitch = shape->unit_pitch;
    const ct_range units = slice.units;
    void *sums = slice.filter;
    sum_slice(&slice);
    if (!shape->staging->has_nan(sums, units.count * pitch))
        return;
    slice.separates_taps = true;
    slice.part = NULL; /* the bias gradient is whole */
    for (int64_t first = 0, end = 0; first < units.count; first = ++end) {
        while (end < units.count && unit_has_nan(shape, units.first + end,
                                                 ct_words_after(shape->staging, sums, end * pitch)))
            end++;
        if (end == first)
            continue;
        slice.units = (ct_range){units.first + first, end - first};
        slice.filter = ct_words_after(shape->staging, sums, first * pitch);
        sum_slice(&slice);
    }
}

static void correlate_item(void *arg, int64_t item, int worker)
{
    const grouped_job *job = arg;
    const ct_grouped_state *state = job->run.state;
    const ct_range units = units_of(state, item / state->slices);
    const int64_t slice = item % state->slices;
    void *scratch = scratch_of(state, job->run.call, worker);
    void *sums = state->slices > 1 ? part_of(state, job->run.call, slice, units.first) : scratch;
    correlate_slice((ct_grouped_slice){&job->run, slice, units, sums, stages_after(state, scratch),
                                       .part = open_part(&job->run, item)});
    if (state->slices == 1)
        ct_grouped_write_filter(&state->shape, job->run.call, units, sums);
}

static void add_up_unit(void *arg, int64_t unit, int worker)
{
    (void)worker;
    const grouped_job *job = arg;
    const ct_grouped_state *state = job->run.state;
    void *totals = part_of(state, job->run.call, 0, unit);
    state->shape.staging->add_parts(totals, state->shape.unit_pitch, state->slices,
                                    part_words(state), FAN_IN);
    ct_grouped_write_filter(&state->shape, job->run.call, (ct_range){unit, 1}, totals);
}

static void correlate_on_stack(void *arg, int64_t chunk, int worker)
{
    (void)worker;
    const grouped_job *job = arg;
    const ct_grouped_state *state = job->run.state;
    const ct_range units = units_of(state, chunk);
    const int64_t words = units.count * state->shape.unit_pitch;
    _Alignas(64) char totals[CT_GROUPED_STACK_BYTES];
    void *stages = stages_after(state, totals);
    void *sums = ct_words_after(state->shape.staging, totals, words);
    correlate_slice((ct_grouped_slice){&job->run, 0, units, totals, .stages = stages});
    for (int64_t slice = 1; slice < state->slices; slice++) {
        correlate_slice((ct_grouped_slice){&job->run, slice, units, sums, .stages = stages});
        state->shape.staging->add(totals, 0, sums, 0, 1, words);
    }
    ct_grouped_write_filter(&state->shape, job->run.call, units, totals);
}

/* Kernels that write the output itself apply its epilogue, all but an activation that must follow a
 * fusion's residual. */
static void start_run(ct_grouped_run *run, const ct_kernel *kernel, const ct_call *call)
{
    const ct_grouped_state *state = kernel->state;
    const ct_epilogue whole = ct_epilogue_of(kernel->problem, call);
    run->state = state;
    run->call = call;
    run->early = state->stages_target
                     ? (ct_epilogue){.alpha = 1, .dtype = state->shape.staging->word}
                     : whole;
    run->output.epilogue = whole;
    if (!state->shape.is_fused)
        return;
    run->output = ct_output_fusion_of(kernel, call);
    if (!kernel->problem->fusion.statistics)
        run->output.fetching = CT_FETCH_TENSORS;
    for (ct_role input = CT_A; input <= CT_B; input++) {
        run->inputs[input] = ct_input_fusion_of(kernel, call, input);
        run->inputs[input].fetching = CT_FETCH_TENSORS;
    }
    if (state->stages_target)
        return;
    run->early.activation = CONVTUNE_IDENTITY;
    run->early.features &= ~(unsigned)CT_WITH_ACTIVATION;
    run->output.epilogue = (ct_epilogue){.alpha = 1,
                                         .slope = whole.slope,
                                         .activation = whole.activation,
                                         .dtype = whole.dtype,
                                         .features = whole.features & CT_WITH_ACTIVATION};
}

static convtune_status run_items(const ct_kernel *kernel, grouped_job *job, ct_error *error)
{
    const ct_grouped_state *state = kernel->state;
    const ct_call *call = job->run.call;
    const int workers = state->workers;
    const int64_t items = state->chunks * state->slices;
    if (kernel->problem->pass != CONVTUNE_WGRAD)
        return ct_parallel_for_workers(kernel, call, workers, items,
                                       state->uses_stack ? convolve_on_stack : convolve_item, job,
                                       error);
    if (state->uses_stack)
        return ct_parallel_for_workers(kernel, call, workers, state->chunks, correlate_on_stack,
                                       job, error);
    CT_TRY(ct_parallel_for_workers(kernel, call, workers, items, correlate_item, job, error));
    if (state->slices == 1)
        return CONVTUNE_OK;
    return ct_parallel_for_workers(kernel, call, workers, state->shape.units, add_up_unit, job,
                                   error);
}

static convtune_status run(const ct_kernel *kernel, const ct_call *call, ct_error *error)
{
    const ct_grouped_state *state = kernel->state;
    grouped_job job; /* no initializer, which would clear the entries of absent workers */
    start_run(&job.run, kernel, call);
    memset(job.packed_chunk, 0xff, (size_t)state->workers * sizeof job.packed_chunk[0]);
    CT_TRY(run_items(kernel, &job, error));
    return state->sums.kind ? ct_merge_sums(&state->sums, sums_of(&job.run), kernel, call, error)
                            : CONVTUNE_OK;
}

const ct_algorithm ct_cpu_depthwise = {
    .name = "cpu.depthwise",
    .version = 7,
    .device_kind = "cpu",
    .features = CT_BASIC_EPILOGUE | CT_WITH_FUSION,
    .traits = CT_DETERMINISTIC,
    .state_bytes = sizeof(ct_grouped_state),
    .applies = depthwise_applies,
    .variants = variant_names,
    .prepare = prepare,
    .run = run,
};

const ct_algorithm ct_cpu_grouped = {
    .name = "cpu.grouped",
    .version = 6,
    .device_kind = "cpu",
    .features = CT_BASIC_EPILOGUE | CT_WITH_FUSION,
    .traits = CT_DETERMINISTIC,
    .state_bytes = sizeof(ct_grouped_state),
    .applies = grouped_applies,
    .variants = variant_names,
    .prepare = prepare,
    .run = run,
};
