/* cuda.grouped and cuda.stem: small groups, and layers with few input channels, on tensor cores. */
#include "kernels/cuda/sliding/family.h"

#include <math.h>

extern const ct_cuda_module ct_cuda_module_bundled;

enum {
    WIDEST_BUNDLE = 128, /* wider groups fill the tiles of cuda.mma */
    STEP_BYTES = 32,
    STEM_CHANNELS = 4,
    MOST_STEM_FILTERS = 1 << 16, /* more would not fit shared memory, and their bytes no int */
    MOST_FOLDED = 16,            /* phases along one axis */
    FRAGMENT_BYTES = 512,
};

typedef struct job_shape {
    int fragments, steps, threads, blocks_per_sm, wgrad_threads, wgrad_blocks_per_sm;
} job_shape;

#define SHAPE(...) {__VA_ARGS__},
static const job_shape shapes[] = {CT_BUNDLED_SHAPES(SHAPE)};

static const char *const variants[] = {CT_TILE_SIZES("") NULL};

static bool tensor_cores_apply(ct_device *device, const ct_problem *problem, ct_error *why)
{
    return ct_sliding_suits_tensor_cores(problem, why) &&
           ct_cuda_module_applies(ct_cuda(device), &ct_cuda_module_bundled, why);
}

static bool grouped_applies(ct_device *device, const ct_problem *problem, ct_error *why)
{
    if (!ct_sliding_applies(problem, why))
        return false;
    const ct_tensor *const w = &problem->w, *const source = ct_problem_a(problem);
    const int64_t widest = ct_max(w->size[CT_CHANNEL], w->size[CT_OUTER]);
    if (w->size[CT_GROUP] == 1 || widest > WIDEST_BUNDLE)
        return ct_decline(why, "needs several groups of up to %d channels", WIDEST_BUNDLE);
    if (widest == 1 && (ct_has_words(source) || ct_has_planes(source)))
        return ct_decline(why, "leaves this layer to cuda.depthwise or cuda.planar");
    return tensor_cores_apply(device, problem, why);
}

static bool stem_applies(ct_device *device, const ct_problem *problem, ct_error *why)
{
    if (!ct_sliding_applies(problem, why))
        return false;
    const ct_tensor *const w = &problem->w;
    if (w->size[CT_GROUP] > 1 || w->size[CT_CHANNEL] > STEM_CHANNELS)
        return ct_decline(why, "needs one group of up to %d input channels", STEM_CHANNELS);
    if (problem->pass != CONVTUNE_DGRAD &&
        w->size[CT_CHANNEL] * w->size[CT_WIDTH] > CT_MAX_UNFOLDED)
        return ct_decline(why, "a filter row may have %d elements at most", CT_MAX_UNFOLDED);
    if (problem->pass == CONVTUNE_DGRAD && w->size[CT_OUTER] > MOST_STEM_FILTERS)
        return ct_decline(why, "a data gradient may have %d filters at most", MOST_STEM_FILTERS);
    return tensor_cores_apply(device, problem, why);
}

static int element_bytes(const ct_sliding_params *params)
{
    return (int)ct_dtype_bytes(params->filter.dtype);
}

/* The staged channels in a step. */
static int step_channels(const ct_sliding_state *state)
{
    return state->is_wgrad ? 16 : STEP_BYTES / element_bytes(&state->params);
}

/* Passes through the L1 cache to gather one channel of 32 pixels: one for each line they touch. */
static double gathering_passes(const ct_sliding_params *params, const ct_staged_box *box,
                               const ct_slab *slab)
{
    const double apart = (double)box->stride[2] * box->step[2] * element_bytes(params);
    const double lines = fmin(32 * apart / CT_BANKS_BYTES, 32) / (1 << slab->sharers_shift);
    return fmax(32.0 / params->tile_columns, 1) + lines;
}

static void count_staging(const ct_sliding_params *params, const ct_staged_box *box,
                          const ct_slab *slab, ct_work *work)
{
    const double pixels = ct_staged_pixels(box);
    const double halves = pixels * slab->staged * element_bytes(params) / 2;
    work->count[CT_BUNDLED_ELEMENT] += halves;
    if (!slab->is_chunked)
        work->count[CT_BUNDLED_PASS] +=
            pixels / 32 * slab->channels * gathering_passes(params, box, slab);
    else if (element_bytes(params) == 4) /* read and written again, to be rounded */
        work->count[CT_BUNDLED_PASS] += 2 * (2 * halves) / CT_BANKS_BYTES;
}

/* For 64 pixels by 16 columns: the lines that the stores touch, or the time of the slow way. */
static double storing_passes(const ct_target *target)
{
    if (!target->is_direct)
        return 500;
    if (target->piece == CT_CHUNKED)
        return 64;
    return target->channel_stride == 1 ? 256 : 128.0 / target->piece;
}

static void fit_wgrad(ct_sliding_state *state, int64_t pixels, ct_tile_cost *cost)
{
    const job_shape *const shape = state->shape;
    ct_sliding_params *const params = &state->params;
    const ct_bundled_params *const own = &params->bundled;
    const int64_t jobs = own->slab_jobs.divisor * ct_ceil_div(own->steps, shape->steps);
    const double turns = (double)(jobs * ct_ceil_div(pixels, 16));
    cost->portions = (int)ct_ceil_div(jobs, state->most_warps);
    cost->warps = ct_balance_warps(jobs, state->most_warps);
    cost->most_tiles = (int)(state->longest_sum / ct_round_up(pixels, 16));
    /* The zeros follow the boxes. */
    params->free_shared = (int)ct_round_up(params->free_shared, CT_BANKS_BYTES);
    cost->shared_bytes = ct_round_up(cost->shared_bytes, CT_BANKS_BYTES) + CT_ZEROS_BYTES;
    count_staging(params, &params->second, &own->gradient, &cost->work);
    cost->work.count[CT_BUNDLED_PASS] +=
        turns * 2 * element_bytes(params) * (shape->fragments + shape->steps) / cost->portions;
    cost->products = turns * shape->fragments * shape->steps * 16 * 16 * 16;
}

/* Passes for one step of a job: four for each fragment of pixels or of weights. */
static int step_passes(const job_shape *shape)
{
    return 4 * (CT_JOB_PIXELS / 16 + shape->fragments);
}

static void fit_sliding(ct_sliding_state *state, int warps, ct_tile_cost *cost)
{
    const job_shape *const shape = state->shape;
    ct_sliding_params *const params = &state->params;
    ct_bundled_params *const own = &params->bundled;
    own->pixel_jobs = ct_make_divisor(ct_ceil_div(own->pixels, CT_JOB_PIXELS));
    const int64_t phase_jobs = (int64_t)own->slab_jobs.divisor * own->pixel_jobs.divisor;
    const int64_t jobs = phase_jobs * params->phase_count;
    const double turns = (double)phase_jobs * own->steps;
    const double stores = (double)jobs * shape->fragments * storing_passes(&params->target);
    cost->warps = ct_balance_warps(jobs, warps);
    cost->work.count[CT_BUNDLED_PASS] += (turns * step_passes(shape) + stores) *
                                         (double)ct_round_up(jobs, cost->warps) / (double)jobs;
    cost->products = turns * shape->fragments * CT_JOB_PIXELS * 16 * step_channels(state);
}

/* Counts passes through shared memory and the L1 cache, and the tensor cores' products. */
static ct_tile_cost fit(ct_sliding_state *state, int warps)
{
    ct_sliding_params *const params = &state->params;
    ct_bundled_params *const own = &params->bundled;
    const int granule = state->is_wgrad ? STEP_BYTES / element_bytes(params) : 1;
    const int64_t pitch = params->tile_columns + state->axes[2].reach;
    const int64_t pixels = (params->tile_rows - 1) * pitch + params->tile_columns;
    ct_tile_cost cost = {
        .shared_bytes = ct_lay_out_boxes(state->axes, state->is_wgrad, granule, params),
        .portions = 1,
        .block_parts = 1,
        .most_tiles = 1,
    };
    own->pixels = (int)ct_min(pixels, INT32_MAX);
    count_staging(params, &params->source, &own->source, &cost.work);
    const int fetched =
        own->is_unfolded ? params->source.channels * state->axes[2].stride : own->source.channels;
    const double results = (double)params->tile_rows * params->tile_columns * params->phase_count *
                           own->gradient.channels;
    cost.bytes = element_bytes(params) * (ct_fetched_pixels(params) * fetched + results);
    if (state->is_wgrad)
        fit_wgrad(state, pixels, &cost);
    else
        fit_sliding(state, warps, &cost);
    return cost;
}

/* About the cycles that a step takes over all of these columns. An SM of sm_80 multiplies 64 pixels
 * by a fragment in 16. */
static int64_t step_cycles(const job_shape *shape, int64_t columns)
{
    return ct_ceil_div(columns, 16 * shape->fragments) *
           (step_passes(shape) + 16 * shape->fragments);
}

static const job_shape *shape_for(int64_t columns)
{
    const job_shape *best = shapes;
    for (const job_shape *next = shapes; next < shapes + CT_COUNT(shapes); next++) {
        if (step_cycles(next, columns) < step_cycles(best, columns))
            best = next;
    }
    return best;
}

static convtune_status prepare_packing(ct_kernel *kernel, ct_error *error)
{
    ct_sliding_state *const state = kernel->state;
    const ct_bundled_params *const own = &state->params.bundled;
    const int fragments = ((const job_shape *)state->shape)->fragments;
    state->pack = ct_cuda_function_of(&ct_cuda_module_bundled, fragments * FRAGMENT_BYTES / 4, 0,
                                      "ct_bundled_pack_bits%d", 8 * element_bytes(&state->params));
    state->pack_grid = (ct_cuda_grid){.x = ct_ceil_div(own->columns, own->bundle_columns) *
                                           own->bundle_jobs.divisor,
                                      .y = own->steps};
    kernel->workspace_bytes = kernel->packed_b_bytes =
        (state->pack_grid.x * own->steps + 1) * fragments * FRAGMENT_BYTES;
    if (kernel->packed_b_bytes > INT32_MAX)
        return ct_fail(error, CONVTUNE_UNSUPPORTED, "the packed filter would exceed 2 GiB");
    return CONVTUNE_OK;
}

/* Bundles lie side by side, as in the tensor. Only the last is filled up, to whole `unit`s. */
static ct_slab describe_slab(ct_kernel *kernel, const ct_tensor *tensor, int64_t bundles,
                             int64_t channels, int unit, ct_staged_box *box)
{
    const int64_t bytes = ct_dtype_bytes(ct_problem_a(kernel->problem)->dtype);
    ct_slab slab = {
        .step = (int)(bundles * channels),
        .channels = (int)(bundles * channels),
        .staged = (int)((bundles - 1) * channels + ct_round_up(channels, unit)),
    };
    slab.is_chunked = slab.step * bytes % 16 == 0 && ct_sliding_piece(kernel, tensor) == CT_CHUNKED;
    /* Neighbouring threads read neighbouring memory. */
    while (box->channel_stride == 1 && STEP_BYTES << slab.sharers_shift < slab.staged * bytes &&
           1 << slab.sharers_shift < CT_LINE_CHUNKS)
        slab.sharers_shift++;
    box->pixel_bytes = (int)(slab.staged * bytes) | 16;
    return slab;
}

/* A job's pieces must not straddle rows, so the staged rows grow to whole pieces. */
static void choose_stores(ct_kernel *kernel)
{
    ct_sliding_state *const state = kernel->state;
    ct_target *const target = &state->params.target;
    const ct_bundled_params *const own = &state->params.bundled;
    target->is_direct &= own->columns == (int)target->channels.divisor;
    target->piece =
        target->is_direct ? ct_sliding_piece(kernel, ct_problem_out(kernel->problem)) : 1;
    const bool splits_chunks = own->bundle_columns * element_bytes(&state->params) % 16;
    if (target->piece == CT_CHUNKED ? splits_chunks : target->column_stride != 1)
        target->piece = 1;
    state->column_unit = (int)ct_max(target->piece, 1);
    state->axes[2].reach = (int)ct_round_up(state->axes[2].reach, state->column_unit);
}

static void describe_slabs(ct_kernel *kernel, int64_t channels, int64_t columns, int64_t bundles)
{
    const ct_problem *const problem = kernel->problem;
    ct_sliding_state *const state = kernel->state;
    ct_sliding_params *const params = &state->params;
    ct_bundled_params *const own = &params->bundled;
    const job_shape *const shape = state->shape = shape_for(columns);
    const int job_columns = 16 * shape->fragments;
    own->source = describe_slab(kernel, ct_problem_a(problem), bundles, channels,
                                step_channels(state), &params->source);
    own->gradient = describe_slab(kernel, ct_summed_tensor(problem), bundles, columns, job_columns,
                                  &params->second);
    own->bundle_columns = (int)columns;
    own->bundle_bytes = (int)channels * element_bytes(params);
    own->bundle_jobs = ct_make_divisor(ct_ceil_div(columns, job_columns));
    own->slab_jobs = ct_make_divisor(bundles * own->bundle_jobs.divisor);
    own->tap_steps = ct_make_divisor(ct_ceil_div(channels, step_channels(state)));
    own->steps = params->run_count * (int)own->tap_steps.divisor;
    params->sets = ct_make_divisor(ct_ceil_div(own->columns, bundles * columns));
}

/* Follows describe_slabs(). */
static convtune_status prepare_jobs(ct_kernel *kernel, ct_error *error)
{
    ct_sliding_state *const state = kernel->state;
    const job_shape *const shape = state->shape;
    state->longest_sum = ct_cuda_longest_tensor_sum(ct_cuda(kernel->device), kernel->problem);
    if (!state->is_wgrad) {
        if ((int64_t)state->params.bundled.steps * step_channels(state) > state->longest_sum)
            return ct_fail(error, CONVTUNE_UNSUPPORTED, "its sums may have %d terms at most",
                           (int)state->longest_sum);
        choose_stores(kernel);
        CT_TRY(prepare_packing(kernel, error));
    }
    state->uses_tensor_cores = true;
    state->most_warps = (state->is_wgrad ? shape->wgrad_threads : shape->threads) / 32;
    state->sm_warps =
        state->most_warps * (state->is_wgrad ? shape->wgrad_blocks_per_sm : shape->blocks_per_sm);
    state->fit = fit;
    state->function = ct_cuda_function_of(&ct_cuda_module_bundled, 0, 0, "ct_bundled_%s_bits%d_%d",
                                          state->is_wgrad ? "wgrad" : "slide",
                                          8 * element_bytes(&state->params), shape->fragments);
    return ct_sliding_choose_tile(kernel, kernel->variant_index, error);
}

/* Whether a bundle of these groups is whole chunks, in and out, so that it can be copied. */
static bool fills_chunks(const ct_problem *problem, int64_t groups)
{
    const int64_t bytes = groups * ct_dtype_bytes(ct_problem_a(problem)->dtype);
    return bytes * problem->x.size[CT_CHANNEL] % 16 == 0 &&
           bytes * problem->y.size[CT_CHANNEL] % 16 == 0;
}

/* More groups fill the fragments better, but put more zeros between their blocks. Gathering is
 * taken to double the time. */
static int64_t bundle_groups(const ct_problem *problem, const ct_sliding_state *state)
{
    const int64_t channels = ct_problem_a(problem)->size[CT_CHANNEL];
    const int64_t columns = ct_summed_tensor(problem)->size[CT_CHANNEL];
    int64_t best = 1, least = INT64_MAX;
    for (int64_t groups = 1; groups <= 16 && groups * ct_max(channels, columns) <= WIDEST_BUNDLE;
         groups *= 2) {
        const int64_t cycles = ct_ceil_div(problem->w.size[CT_GROUP], groups) *
                               ct_ceil_div(groups * channels, step_channels(state)) *
                               step_cycles(shape_for(groups * columns), groups * columns) *
                               (fills_chunks(problem, groups) ? 1 : 2);
        if (cycles <= least) {
            least = cycles;
            best = groups;
        }
    }
    return best;
}

static convtune_status prepare_grouped(ct_kernel *kernel, ct_error *error)
{
    const ct_problem *const problem = kernel->problem;
    ct_sliding_state *const state = kernel->state;
    ct_bundled_params *const own = &state->params.bundled;
    CT_TRY(ct_sliding_begin(kernel, NULL, 1, error));

    const int64_t groups = bundle_groups(problem, state);
    const int64_t channels = groups * ct_problem_a(problem)->size[CT_CHANNEL];
    const int64_t columns = groups * ct_summed_tensor(problem)->size[CT_CHANNEL];
    /* A slab is about one cache line, and ldmatrix needs each of its bundles to begin a chunk. */
    const int64_t room = CT_BANKS_BYTES / element_bytes(&state->params) / ct_max(channels, columns);
    const int64_t bundles =
        fills_chunks(problem, groups)
            ? ct_min(ct_max(room, 1), ct_ceil_div(problem->w.size[CT_GROUP], groups))
            : 1;
    own->columns = (int)ct_all_channels(ct_summed_tensor(problem));
    own->row_channels = (int)(channels / groups);
    own->bundle_groups = ct_make_divisor(groups);
    own->folded_width = ct_make_divisor(1);
    describe_slabs(kernel, channels, columns, bundles);
    return prepare_jobs(kernel, error);
}

static void describe_unfolding(const ct_problem *problem, ct_bundled_params *own)
{
    const int64_t channels = problem->x.size[CT_CHANNEL];
    own->is_unfolded = true;
    own->row_channels = (int)(channels * problem->w.size[CT_WIDTH]);
    own->dilation = ct_make_divisor(problem->dilation[2]);
    for (int i = 0; i < own->row_channels; i++) {
        const int64_t shift = i / channels * problem->dilation[2];
        own->unfolded_offset[i] = (uint32_t)(shift * problem->x.stride[CT_WIDTH] +
                                             i % channels * problem->x.stride[CT_CHANNEL]);
    }
}

/* Few channels would leave most of a fragment empty. So the taps of a row join the channels of x,
 * and the phases of a data gradient join those of dx. */
static ct_axis_kind stem_axis(const ct_problem *problem, int dimension)
{
    if (problem->pass != CONVTUNE_DGRAD)
        return dimension == 2 ? CT_AXIS_UNFOLDED : CT_AXIS_FORWARD;
    const bool folds = dimension > 0 && problem->dilation[dimension] == 1 &&
                       problem->stride[dimension] <= MOST_FOLDED;
    return folds ? CT_AXIS_FOLDED : CT_AXIS_BACKWARD;
}

static convtune_status prepare_stem(ct_kernel *kernel, ct_error *error)
{
    const ct_problem *const problem = kernel->problem;
    ct_sliding_state *const state = kernel->state;
    ct_bundled_params *const own = &state->params.bundled;
    int64_t columns = ct_all_channels(ct_summed_tensor(problem));
    const ct_axis_kind kinds[] = {stem_axis(problem, 0), stem_axis(problem, 1),
                                  stem_axis(problem, 2)};
    for (int d = 0; d < CT_SPATIAL; d++)
        columns *= kinds[d] == CT_AXIS_FOLDED ? problem->stride[d] : 1;
    CT_TRY(ct_sliding_begin(kernel, kinds, 1, error));

    own->columns = (int)columns;
    own->row_channels = (int)problem->y.size[CT_CHANNEL];
    own->bundle_groups = ct_make_divisor(1);
    own->folded_width =
        ct_make_divisor(state->axes[2].kind == CT_AXIS_FOLDED ? state->axes[2].stride : 1);
    if (problem->pass != CONVTUNE_DGRAD)
        describe_unfolding(problem, own);
    /* A filter gradient stages its columns, so it takes fewer at a time. */
    const int64_t widest =
        ct_round_up(state->is_wgrad ? 64 : 512, 16 * shape_for(columns)->fragments);
    describe_slabs(kernel, own->row_channels, ct_min(columns, widest), 1);
    /* Every block stages all of the source's channels, and an unfolded row is never a chunk. */
    own->source.step = 0;
    if (own->is_unfolded)
        own->source = (ct_slab){.channels = own->source.channels, .staged = own->source.staged};
    return prepare_jobs(kernel, error);
}

CT_SLIDING_ALGORITHM(grouped, variants, 0);
CT_SLIDING_ALGORITHM(stem, variants, 0);
