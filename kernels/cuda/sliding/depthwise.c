/* cuda.depthwise and cuda.planar: tiny groups without tensor cores, channels last and first. */
#include "kernels/cuda/sliding/family.h"

extern const ct_cuda_module ct_cuda_module_depthwise;

enum {
    PIXEL_BYTES = 16 * CT_LINE_CHUNKS,
    WHOLE_FILTER_BYTES = 40 << 10, /* a larger filter is staged in bands */
    BAND_BYTES = 16 << 10,
    PLANAR_FUSION = CT_WITH_A_PROLOGUE | CT_WITH_STATISTICS | CT_WITH_BIAS_GRADIENT,
    DEPTHWISE_FUSION = PLANAR_FUSION | CT_WITH_RESIDUAL | CT_WITH_GATE,
    /* About what a warp takes to find a staged pixel again, to read it and to write it. */
    REVISING_INSTRUCTIONS = 24,
};

typedef struct strip_shape {
    int strip, threads, blocks_per_sm, wgrad_blocks_per_sm;
} strip_shape;

#define SHAPE(...) {__VA_ARGS__},
static const strip_shape depthwise_shapes[] = {CT_DEPTHWISE_SHAPES(SHAPE)};
static const strip_shape planar_shapes[] = {CT_PLANAR_SHAPES(SHAPE)};

#define NAMES(strip, ...) CT_TILE_SIZES("strip" #strip "-")
static const char *const depthwise_variants[] = {CT_DEPTHWISE_SHAPES(NAMES) NULL};
static const char *const planar_variants[] = {CT_PLANAR_SHAPES(NAMES) NULL};

static bool strips_apply(ct_device *device, const ct_problem *problem, int widest_group,
                         ct_error *why)
{
    if (!ct_sliding_applies(problem, why))
        return false;
    const int64_t channels = problem->w.size[CT_CHANNEL];
    if (problem->w.size[CT_GROUP] == 1 || channels != problem->w.size[CT_OUTER] ||
        widest_group % channels)
        return ct_decline(why, "needs groups of one channel in and out, or if f32 or "
                               "channels-first of 2, 4, 8, 16 or 32");
    return ct_cuda_module_applies(ct_cuda(device), &ct_cuda_module_depthwise, why);
}

static bool depthwise_applies(ct_device *device, const ct_problem *problem, ct_error *why)
{
    const int widest_group = ct_problem_a(problem)->dtype == CONVTUNE_F32 ? 32 : 1;
    if (!strips_apply(device, problem, widest_group, why))
        return false;
    return (ct_has_words(ct_problem_a(problem)) &&
            (problem->pass != CONVTUNE_WGRAD || ct_has_words(&problem->y))) ||
           ct_decline(why, "its images must be channels-last, with pixels of 16, 20, 24... bytes");
}

static bool planar_applies(ct_device *device, const ct_problem *problem, ct_error *why)
{
    if (!strips_apply(device, problem, 32, why))
        return false;
    return (ct_has_planes(ct_problem_a(problem)) &&
            (problem->pass != CONVTUNE_WGRAD || ct_has_planes(&problem->y))) ||
           ct_decline(why, "its images must be channels-first, with at least 4 channels");
}

/* A lane's channels. */
static int per_word(const ct_sliding_params *params)
{
    const bool is_widened = params->source.pixel_bytes == CT_PLANAR_PIXEL_BYTES;
    return !is_widened && ct_cuda_is_half(params->filter.dtype) ? 2 : 1;
}

static int64_t item_bytes(const ct_sliding_params *params)
{
    return (int64_t)params->depthwise.item_words * 4 * per_word(params);
}

/* Taps times a group's channels. */
static double terms(const ct_sliding_params *params)
{
    int taps = 0;
    for (int i = 0; i < params->run_count; i++)
        taps += params->runs[i].length;
    return taps << params->depthwise.group_shift;
}

/* A planar tile that is narrower than the image wastes about a sector on each row. */
static double tile_bytes(const ct_sliding_state *state, double results)
{
    const ct_sliding_params *const params = &state->params;
    const double pixels = ct_fetched_pixels(params) + results;
    if (!state->is_planar)
        return PIXEL_BYTES * pixels;
    const double sector = params->tiles_along[2].divisor > 1 ? 32.0 / params->tile_columns : 0;
    return 32 * pixels * ((double)ct_dtype_bytes(params->filter.dtype) + sector);
}

/* Counts the instructions of warps. The numbers are those of the kernels' loops and branches. */
static ct_tile_cost fit(ct_sliding_state *state, int warps)
{
    ct_sliding_params *const params = &state->params;
    ct_depthwise_params *const own = &params->depthwise;
    const int strip = state->column_unit, channels = per_word(params);
    own->row_strips = ct_make_divisor(params->tile_columns / strip);
    own->strips = params->tile_rows * (params->tile_columns / strip);
    ct_tile_cost cost = {
        .shared_bytes = ct_lay_out_boxes(state->axes, state->is_wgrad, 1, params),
        .portions = 1,
        .products = 32.0 * channels * own->strips * strip * terms(params),
    };
    const double read = channels == 2 ? 3 : 2, outputs = strip * params->phase_count;
    double for_strip = (strip * channels + read + 1) * terms(params) +
                       ((strip - 1) * read + (state->is_wgrad ? 20 : 26)) * own->items;
    double staged = ct_staged_pixels(&params->source), turns = 0;
    if (state->is_wgrad) {
        cost.portions = (int)ct_ceil_div(own->items, state->most_warps);
        const int items = (int)ct_ceil_div(own->items, cost.portions);
        own->block_items = ct_make_divisor(items);
        own->shares = (int)ct_min(ct_ceil_div(warps, items), state->most_warps / items);
        cost.warps = items * own->shares;
        cost.block_parts = own->shares * state->set_images;
        /* A term is added within its warp's share of a tile, and then once for each tile. */
        cost.most_tiles = (int)(state->longest_sum - CT_PART_ADDITIONS -
                                ct_ceil_div(own->strips, own->shares) * strip);
        turns = (double)ct_round_up(own->strips, own->shares);
        for_strip = (for_strip + strip * read * own->items) / cost.portions;
        staged += ct_staged_pixels(&params->second);
    } else {
        cost.shared_bytes += ct_min(own->items, 1 << own->band_shift) * item_bytes(params);
        if (state->is_planar) {
            cost.shared_bytes += ct_lay_out_results(params);
            staged += own->strips * outputs;
        }
        cost.warps = ct_balance_warps(own->strips, warps);
        cost.most_tiles = 4;
        turns = (double)ct_round_up(own->strips, cost.warps);
        for_strip +=
            130 * params->phase_count + outputs * channels * (params->target.is_direct ? 2 : 120);
    }
    if (params->fusion.output.kind) {
        params->fusion.shared_offset = (int)ct_min(ct_round_up(cost.shared_bytes, 16), INT32_MAX);
        cost.shared_bytes = ct_round_up(cost.shared_bytes, 16) + (int64_t)cost.warps * 32 *
                                                                     channels * CT_TALLY_WORDS *
                                                                     (int)sizeof(float);
    }
    if (own->is_by_words) /* four loads and a store for each copy */
        staged *= 2;
    cost.work = (ct_work){{[CT_DEPTHWISE_INSTRUCTION] = turns * for_strip,
                           [CT_DEPTHWISE_PIXEL] = staged,
                           [CT_DEPTHWISE_WARP] = cost.warps}};
    cost.bytes = tile_bytes(state, own->strips * outputs);
    return cost;
}

static void describe_sets(ct_sliding_state *state)
{
    ct_sliding_params *const params = &state->params;
    ct_depthwise_params *const own = &params->depthwise;
    const int64_t staged_bytes = state->is_planar ? 4 : ct_dtype_bytes(params->filter.dtype);
    const int64_t chunks = ct_ceil_div(params->source.channels * staged_bytes, 16);
    while (state->set_images * chunks % CT_LINE_CHUNKS)
        state->set_images *= 2;
    own->set_images = state->set_images;
    own->image_chunks = ct_make_divisor(chunks);
    params->sets = ct_make_divisor(state->set_images * chunks / CT_LINE_CHUNKS);
    params->source.pixel_bytes = params->second.pixel_bytes =
        state->is_planar ? CT_PLANAR_PIXEL_BYTES : PIXEL_BYTES;
}

static void describe_items(ct_sliding_params *params)
{
    ct_depthwise_params *const own = &params->depthwise;
    int64_t longest = 1;
    for (int i = 0; i < params->run_count; i++)
        longest = ct_max(longest, params->runs[i].length);
    own->longest_run = ct_make_divisor(longest);
    own->group_shift = (int)params->filter.source_channels.shift;
    own->items = params->run_count << own->group_shift;
    own->item_words = (int)longest * CT_SLOT_WORDS;
    own->is_banded = own->items * item_bytes(params) > WHOLE_FILTER_BYTES;
    while (own->is_banded ? item_bytes(params) << (own->band_shift + 1) <= BAND_BYTES
                          : 1 << own->band_shift < own->items)
        own->band_shift++;
}

/* The most additions between a term and its output, when the kernel slides. */
static int64_t additions(const ct_sliding_params *params)
{
    const bool apart = params->depthwise.adds_runs_apart;
    int64_t most = 0;
    for (const ct_sliding_phase *phase = params->phases;
         phase < params->phases + params->phase_count; phase++) {
        int64_t count = 0;
        for (int i = phase->first_run; i < phase->end_run; i++)
            count += apart && params->runs[i].length == CT_LONGEST_RUN ? 1 : params->runs[i].length;
        most = ct_max(most, count << params->depthwise.group_shift);
    }
    return most + (apart ? CT_LONGEST_RUN : 0);
}

/* Only the kernels whose word is one channel have the registers to add runs apart. */
static bool keep_sums_short(ct_sliding_state *state, ct_error *why)
{
    ct_sliding_params *const params = &state->params;
    params->depthwise.adds_runs_apart =
        per_word(params) == 1 && additions(params) > state->longest_sum;
    return additions(params) <= state->longest_sum ||
           ct_decline(why, "its sums may have %d additions in a row at most",
                      (int)state->longest_sum);
}

/* An addend would be read a word at a time, with nothing to hide the wait. */
static unsigned fusion_of_variant(const ct_kernel *kernel, const strip_shape *shape)
{
    const ct_sliding_state *const state = kernel->state;
    if (shape->strip != CT_FUSING_STRIP)
        return 0;
    return CT_WITH_BIAS_GRADIENT | (state->params.target.is_direct ? CT_OUTPUT_FUSION : 0) |
           (kernel->problem->fusion.prologue[CT_A].has_addend ? 0 : CT_WITH_A_PROLOGUE);
}

/* Once the tile is chosen. */
static void plan_fusion(ct_kernel *kernel)
{
    const ct_fusion *const fusion = &kernel->problem->fusion;
    ct_sliding_state *const state = kernel->state;
    ct_sliding_params *const params = &state->params;
    params->fusion.prologue_image_places = (int)fusion->prologue[CT_A].vector.stride[CT_OUTER];
    params->fusion.gate_image_places = (int)fusion->sums.stride[CT_OUTER];
    const int64_t image_tiles = params->tiles / ct_ceil_div(params->images, state->set_images);
    const int64_t sharing_images = params->images / ct_max(fusion->sums.size[CT_OUTER], 1);
    state->tallies = ct_cuda_plan_tallies(
        kernel, state->is_wgrad ? state->grid.y * state->set_images : image_tiles * sharing_images);
    ct_cuda_charge_fusion(kernel, CT_WITH_FUSION);
    if (!ct_has_prologue(&fusion->prologue[CT_A]))
        return;
    const double revised =
        ct_staged_pixels(&params->source) * params->tiles * (double)state->grid.x;
    ct_charge(kernel, &(ct_work){{[CT_DEPTHWISE_INSTRUCTION] = REVISING_INSTRUCTIONS * revised /
                                                               ct_cuda(kernel->device)->sm_count}});
}

static convtune_status prepare(ct_kernel *kernel, const strip_shape *shapes, const char *type,
                               ct_error *error)
{
    const ct_problem *const problem = kernel->problem;
    const strip_shape *const shape = &shapes[kernel->variant_index / CT_TILE_SIZE_COUNT];
    ct_sliding_state *const state = kernel->state;
    CT_TRY(ct_sliding_begin(kernel, NULL, CT_LONGEST_RUN, error));
    const ct_tensor *const out = ct_problem_out(problem);
    state->params.target.is_direct &= state->is_planar ? ct_has_planes(out) : ct_has_words(out);
    kernel->features &= CT_BASIC_EPILOGUE | fusion_of_variant(kernel, shape);
    state->params.fusion.output.kind = ct_cuda_tally_kind(problem);
    describe_sets(state);
    describe_items(&state->params);
    state->longest_sum = ct_cuda_longest_sum(problem);
    if (!state->is_wgrad && !keep_sums_short(state, error))
        return CONVTUNE_UNSUPPORTED;
    state->column_unit = shape->strip;
    state->most_warps = shape->threads / 32;
    state->sm_warps =
        state->most_warps * (state->is_wgrad ? shape->wgrad_blocks_per_sm : shape->blocks_per_sm);
    state->fit = fit;
    state->function = ct_cuda_function_of(&ct_cuda_module_depthwise, 0, 0, "ct_depthwise_%s_%s_%d",
                                          state->is_wgrad ? "wgrad" : "slide", type, shape->strip);
    CT_TRY(ct_sliding_choose_tile(kernel, kernel->variant_index % CT_TILE_SIZE_COUNT, error));
    plan_fusion(kernel);
    return CONVTUNE_OK;
}

static convtune_status prepare_depthwise(ct_kernel *kernel, ct_error *error)
{
    const char *const type = ct_dtypes[ct_problem_a(kernel->problem)->dtype].name;
    ct_sliding_params *const params = &((ct_sliding_state *)kernel->state)->params;
    kernel->alignment = 4;
    params->depthwise.is_by_words =
        ct_sliding_piece(kernel, ct_problem_a(kernel->problem)) != CT_CHUNKED ||
        (kernel->problem->pass == CONVTUNE_WGRAD &&
         ct_sliding_piece(kernel, &kernel->problem->y) != CT_CHUNKED);
    return prepare(kernel, depthwise_shapes, type, error);
}

static convtune_status prepare_planar(ct_kernel *kernel, ct_error *error)
{
    ct_sliding_state *const state = kernel->state;
    ct_target *const target = &state->params.target;
    state->is_planar = true;
    CT_TRY(prepare(kernel, planar_shapes, "planar", error));
    /* Each row of a tile must begin at a piece too. */
    if (!state->is_wgrad && target->is_direct)
        target->piece =
            (int)ct_gcd(ct_max(ct_sliding_piece(kernel, ct_problem_out(kernel->problem)), 1),
                        state->params.second.pitch.divisor);
    return CONVTUNE_OK;
}

CT_SLIDING_ALGORITHM(depthwise, depthwise_variants, DEPTHWISE_FUSION);
CT_SLIDING_ALGORITHM(planar, planar_variants, PLANAR_FUSION);
