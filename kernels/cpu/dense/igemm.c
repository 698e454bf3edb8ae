/* Plans cpu.igemm: where its operands lie, its block sizes and its work items. */
#include "kernels/cpu/dense/igemm.h"

#include "kernels/cpu/cost.h"
#include "kernels/cpu/dense/fusing.h"
#include "kernels/cpu/dense/streams.h"
#include "kernels/cpu/dense/variants.h"

enum { MOST_COLUMNS = 2048 };

/* The most that a block may take. */
typedef struct block_limits {
    int64_t terms, filter_bytes;
    int64_t box_bytes; /* of source and sums, wherever they lie */
    int64_t scratch_bytes;
} block_limits;

static block_limits limits_of(const ct_igemm_state *state, const ct_cpu_device *cpu)
{
    const ct_tiling *tiling = &state->tiling;
    const bool converts =
        ct_view_is_pointwise(&tiling->view) && !ct_source_suits_rows(&tiling->view);
    const int64_t l2 = cpu->l2_bytes, box_bytes = l2 / 4, word = ct_word_bytes(&tiling->view);
    if (state->use == CT_FILTER_STACK) {
        const int64_t filter =
            CT_STACK_SCRATCH_BYTES / (1 + tiling->stages_source + tiling->buffers_sums);
        /* Without taps, only wide blocks make up for staging the source, so they are shallow. */
        const bool is_wide =
            tiling->stages_source && !tiling->buffers_sums && ct_view_is_pointwise(&tiling->view);
        const int64_t terms = is_wide ? 64 : 256;
        return (block_limits){ct_min(filter / word / tiling->width, terms), filter, box_bytes,
                              CT_STACK_SCRATCH_BYTES};
    }
    /* Wide blocks pay where the source must be staged for each, and where the pixels are so few
     * that most time goes on reading the filter's rows. A narrow filter allows more terms. */
    const ct_view *view = &tiling->view;
    const bool reads_rows =
        ct_volume(view->size, CT_VIEW_PIXEL) <= 256 &&
        view->filter.stride[CT_VIEW_COLUMN] == ct_dtype_bytes(view->filter.dtype);
    const bool is_wide = reads_rows || converts;
    /* Buffered sums grow with the width too. */
    const bool is_widest = is_wide && !reads_rows && !tiling->buffers_sums;
    const int64_t filter_bytes = is_wide && !is_widest ? l2 * 3 / 8 : l2 / 2;
    const int64_t panels = is_widest ? 12 : is_wide ? 6 : 4;
    const int64_t columns =
        ct_min(view->size[CT_VIEW_COLUMN], panels * tiling->microkernels->tile_columns);
    const int64_t terms = ct_min(filter_bytes / word / columns, CT_MAX_CHAIN);
    /* With a single chunk, items can be as small as a box, which keeps the threads level. */
    const int64_t all_terms = ct_volume(view->size, CT_VIEW_WEIGHT);
    const bool takes_all = !is_wide && all_terms <= ct_min(2 * terms, CT_MAX_CHAIN);
    return (block_limits){takes_all ? all_terms : terms, filter_bytes, box_bytes, l2};
}

static int64_t box_bytes(const ct_tiling *tiling)
{
    int64_t source = tiling->block[CT_VIEW_CHANNEL];
    for (int d = 0; d < CT_DIMS; d++)
        source = ct_saturating_mul(source, ct_source_extent(tiling, d));
    const ct_view *view = &tiling->view;
    const int64_t sums = ct_volume(tiling->block, CT_VIEW_PIXEL) * tiling->block[CT_VIEW_COLUMN];
    return ct_word_bytes(view) *
           (source * (1 + ct_is_fused(&view->source) + view->source.companions) +
            sums * (1 + view->result.companions));
}

/* Takes the most pixels that fit. False if those are too few to be worth a box. */
static bool fit_pixels(ct_tiling *tiling, block_limits limits)
{
    const int64_t taps = ct_volume(tiling->block, CT_VIEW_TAP);
    /* A box splits into classes, each of which should still fill some tiles. */
    const int64_t enough = tiling->density < 1 ? 200 : 48;
    for (int64_t pixels = ct_max(
             ct_in_words(&tiling->view, limits.box_bytes) / tiling->block[CT_VIEW_COLUMN], enough);
         ; pixels = pixels * 7 / 8) {
        ct_tiling_cut_box(tiling, CT_VIEW_PIXEL, pixels);
        ct_tiling_update(tiling);
        if (tiling->scratch_bytes <= limits.scratch_bytes &&
            (box_bytes(tiling) <= limits.box_bytes || pixels <= enough))
            return true;
        pixels = ct_volume(tiling->block, CT_VIEW_PIXEL);
        if (pixels <= (taps > 1 ? 4 * CT_TILE_ROWS : 1) &&
            tiling->scratch_bytes > limits.scratch_bytes)
            return false;
    }
}

static bool fit_blocks(ct_tiling *tiling, block_limits limits, ct_error *why)
{
    /* A staged source serves all of a chunk's taps. One in place is best read in long runs. */
    const int64_t least_channels = tiling->stages_source ? 32 : 512;
    const int64_t word = ct_word_bytes(&tiling->view);
    for (int64_t terms = limits.terms; terms > 0; terms /= 2) {
        ct_tiling_cut_weights(tiling, terms, least_channels);
        int64_t columns = limits.filter_bytes / word / ct_volume(tiling->block, CT_VIEW_WEIGHT);
        if (tiling->buffers_sums) /* leave room for a band of some hundred pixels */
            columns = ct_min(columns, limits.scratch_bytes / word / 256);
        columns = ct_min(columns, MOST_COLUMNS);
        ct_tiling_cut(tiling, CT_VIEW_COLUMN, ct_max(columns, tiling->width), tiling->width);
        if (!fit_pixels(tiling, limits))
            continue;
        if (ct_tiling_chunks(tiling) > CT_MAX_CHAIN)
            return ct_decline(why, "its sums would be too long to be accurate");
        return true;
    }
    return ct_decline(why, "no block fits its scratch memory");
}

/* The fewest bands whose sums fit, and which are short enough that cancelling is prompt. */
static int64_t count_bands(const ct_tiling *tiling, block_limits limits)
{
    const int64_t outputs = ct_volume(tiling->block, CT_VIEW_PIXEL) * tiling->block[CT_VIEW_COLUMN];
    int64_t boxes = CT_ITEM_PRODUCTS / outputs / ct_volume(tiling->view.size, CT_VIEW_WEIGHT);
    if (ct_tiling_chunks(tiling) > 1 && tiling->buffers_sums)
        boxes =
            ct_min(boxes, 1 + (limits.scratch_bytes - tiling->scratch_bytes) / tiling->sums.bytes);
    else if (ct_tiling_chunks(tiling) > 1)
        boxes = ct_min(boxes, limits.box_bytes / outputs); /* sums that fill L2 */
    return ct_ceil_div(ct_volume(tiling->blocks, CT_VIEW_PIXEL), ct_max(boxes, 1));
}

static void schedule_items(ct_igemm_state *state, ct_kernel *kernel, block_limits limits)
{
    ct_tiling *tiling = &state->tiling;
    const int64_t enough_items = INT64_C(8) * kernel->threads;
    const int64_t bands = count_bands(tiling, limits);
    const int64_t strips = tiling->blocks[CT_VIEW_GROUP] * tiling->blocks[CT_VIEW_COLUMN];
    const bool takes_rounds = kernel->threads > 1 && !tiling->buffers_sums &&
                              state->use != CT_FILTER_STACK && strips * bands < 4 * enough_items &&
                              ct_volume(tiling->blocks, CT_VIEW_PIXEL) >= enough_items;
    state->round_chunks = takes_rounds ? 1 : ct_tiling_chunks(tiling);
    const bool keeps = state->round_chunks == 1 && state->use != CT_FILTER_STACK;
    state->schedule = (ct_dense_schedule){.splits = 1,
                                          .bands = keeps ? 0 : bands,
                                          .shares_vectors = state->use == CT_FILTER_SHARED,
                                          .keeps_vectors = keeps};
    ct_work work = ct_schedule_tiling(tiling, kernel, &state->schedule);
    /* Each item leaves a part to merge, so those of one box each are joined where they are many. */
    const int64_t most_bands = ct_ceil_div(4 * enough_items, tiling->blocks[CT_VIEW_GROUP] *
                                                                 tiling->blocks[CT_VIEW_COLUMN]);
    if (ct_sum_kind_of(kernel->problem) && state->schedule.bands == 0 &&
        kernel->threads <= CT_FEW_THREADS)
        state->schedule.bands = ct_max(most_bands, count_bands(tiling, limits));
    /* Bypassing spares reading the output from memory, but not if it would have come from L3. */
    if (state->bypasses)
        ct_work_scale(&work,
                      ct_problem_bytes(kernel->problem) > (double)ct_cpu(kernel->device)->l3_bytes
                          ? 0.85
                          : 1.1);
    if (state->use == CT_FILTER_STACK)
        ct_work_scale(&work, CT_STACK_SLOWNESS);
    ct_charge(kernel, &work);
    ct_cpu_charge_group_runs(kernel, state->schedule.workers);
}

static ct_partial_sums plan_parts(const ct_igemm_state *state, const ct_problem *problem,
                                  int64_t band_boxes)
{
    const ct_tiling *tiling = &state->tiling;
    const ct_view *view = &tiling->view;
    ct_block band = {{0}, {0}}; /* around the largest */
    memcpy(band.count, tiling->block, sizeof band.count);
    for (int64_t axis = CT_VIEW_WIDTH, inner = 1; axis >= CT_VIEW_PIXEL;
         inner *= tiling->blocks[axis--])
        band.count[axis] = ct_min(view->size[axis],
                                  (ct_ceil_div(band_boxes - 1, inner) + 1) * tiling->block[axis]);
    const int64_t last = ct_last_place(&view->result, &band), channels = ct_place_channels(problem);
    return ct_plan_sums(problem, ct_schedule_items(tiling, &state->schedule), last / channels + 1,
                        last % channels + 1);
}

static void size_memory(ct_igemm_state *state, ct_kernel *kernel)
{
    const ct_tiling *tiling = &state->tiling;
    const int64_t chunks = ct_tiling_chunks(tiling);
    const int64_t boxes = ct_ceil_div(ct_volume(tiling->blocks, CT_VIEW_PIXEL),
                                      ct_schedule_bands(tiling, &state->schedule));
    state->sums_step = chunks > 1 ? tiling->sums.bytes : 0;
    state->sums_bytes = tiling->sums.bytes + (boxes - 1) * state->sums_step;
    state->panels = ct_ceil_div(tiling->view.size[CT_VIEW_COLUMN], tiling->width);
    int64_t own_bytes = state->sums_bytes + tiling->source.bytes;
    if (state->use == CT_FILTER_SHARED) {
        kernel->packed_b_bytes = ct_saturating_mul(tiling->view.size[CT_VIEW_GROUP] * chunks,
                                                   state->panels * tiling->vectors.panel);
        state->shared_bytes = ct_round_up(kernel->packed_b_bytes, CT_WORKSPACE_ALIGNMENT);
    } else {
        own_bytes += tiling->vectors.bytes;
    }
    if (own_bytes > CT_STACK_SCRATCH_BYTES ||
        (state->use == CT_FILTER_PRIVATE && state->schedule.keeps_vectors))
        state->worker_bytes = CT_CACHE_LINE + own_bytes;
    if (ct_sum_kind_of(kernel->problem))
        state->partial = plan_parts(state, kernel->problem, boxes);
    ct_charge_merging(kernel, &state->partial);
    kernel->workspace_bytes =
        state->shared_bytes + state->schedule.workers * state->worker_bytes + state->partial.bytes;
}

/* A few planes of colours give runs of terms too short for a tile. Channels-last, a row of the
 * filter is one run. That pays for the copy if each pixel meets several taps, unless the rows are
 * short and the tiles wide. With the widest vectors it also pays for short rows that meet no
 * padding, as in 3-D patches, since the tiles then stream. */
static bool gains_by_interleaving(const ct_tiling *tiling)
{
    const ct_view *view = &tiling->view;
    const int64_t *size = view->size, row = size[CT_VIEW_TAP + CT_DIMS - 1];
    int64_t strides = 1;
    for (int d = 0; d < CT_DIMS; d++)
        strides = ct_saturating_mul(strides, view->window[d].stride * view->window[d].spread);
    const bool overlaps =
        ct_volume(size, CT_VIEW_TAP) >= 2 * strides && row >= (size[CT_VIEW_COLUMN] <= 32 ? 2 : 5);
    const bool streams = tiling->microkernels->lanes == CT_WIDEST_VECTOR && tiling->density == 1 &&
                         row > 1 && row <= 4 && row >= view->window[CT_DIMS - 1].stride;
    return size[CT_VIEW_CHANNEL] > 1 &&
           view->source.stride[CT_VIEW_CHANNEL] != ct_word_bytes(view) &&
           view->window[CT_DIMS - 1].dilation == 1 && (overlaps || streams);
}

static void choose_places(ct_igemm_state *state)
{
    ct_tiling *tiling = &state->tiling;
    const ct_view *view = &tiling->view;
    const bool is_pointwise = ct_view_is_pointwise(view);
    tiling->stages_source =
        !ct_source_suits_rows(view) || gains_by_interleaving(tiling) || ct_is_fused(&view->source);
    /* Staged as it lies, it needs no transposing, but gives each step a new cache line. */
    if (is_pointwise && ct_tile_hides_l2(tiling) &&
        view->source.stride[CT_VIEW_WIDTH] == ct_dtype_bytes(view->source.dtype))
        tiling->source_axis = CT_VIEW_WIDTH;
    tiling->buffers_sums = !ct_operand_is_vectors(view, &view->result);
    tiling->packs_vectors = true;
    if (ct_suits_streams(tiling))
        ct_tiling_stream(tiling, state->bypasses);
    /* The first box can pack for the others only if it meets all of the filter. */
    tiling->tiles_pack = state->use != CT_FILTER_SHARED && is_pointwise && !tiling->streams &&
                         ct_operand_is_vectors(view, &view->filter) && !ct_is_fused(&view->filter);
}

/* An output that some cache may keep is better left there for whatever reads it next. */
static bool may_bypass(const ct_tiling *tiling)
{
    const ct_view *view = &tiling->view;
    const int64_t least_bytes = 4 << 20;
    const int64_t row_bytes = view->size[CT_VIEW_COLUMN] * ct_word_bytes(view);
    return tiling->streams && ct_tiling_chunks(tiling) == 1 && ct_output_is_lines(view) &&
           ct_volume(view->size, CT_VIEW_PIXEL) >= ct_ceil_div(least_bytes, row_bytes) &&
           view->size[CT_VIEW_COLUMN] >= ct_volume(view->size, CT_VIEW_WEIGHT) / 2;
}

enum { BYPASS = CT_FILTER_STACK + 1 }; /* a private filter */

/* Only b is packed ahead, so the shared filter does not swap. */
#define VARIANTS(ROW)                                                                              \
    CT_EVERY_FORM(ROW, "private", CT_FILTER_PRIVATE)                                               \
    CT_EVERY_FORM(ROW, "stack", CT_FILTER_STACK)                                                   \
    ROW("shared", CT_FILTER_SHARED, false, false)                                                  \
    ROW("shared-bf16", CT_FILTER_SHARED, false, true)                                              \
    ROW("bypass", BYPASS, false, false)
static const char *const variant_names[] = {VARIANTS(CT_VARIANT_NAME) NULL};
static const ct_dense_variant variants[] = {VARIANTS(CT_VARIANT_PARAMETERS)};

static convtune_status prepare(ct_kernel *kernel, ct_error *error)
{
    ct_igemm_state *state = kernel->state;
    ct_tiling *tiling = &state->tiling;
    const ct_cpu_device *cpu = ct_cpu(kernel->device);
    ct_view view;
    const ct_dense_variant variant = variants[kernel->variant_index];
    state->bypasses = variant.kind == BYPASS;
    state->use = state->bypasses ? CT_FILTER_PRIVATE : (ct_filter_use)variant.kind;
    if (state->bypasses) /* it leaves nothing in the cache to finish */
        kernel->features &= ~(unsigned)CT_FUSED_OUTPUT;
    if (state->use == CT_FILTER_STACK && ct_sum_kind_of(kernel->problem))
        return ct_fail(error, CONVTUNE_UNSUPPORTED, "a fusion's sums need a workspace");
    if (!ct_view_of(kernel->problem, &view, error) ||
        !ct_variant_start(kernel, variant, view, tiling, error) ||
        !ct_keeps_fusion(kernel, &tiling->view, error))
        return CONVTUNE_UNSUPPORTED;
    choose_places(state);
    const block_limits limits = limits_of(state, cpu);
    if (!fit_blocks(tiling, limits, error))
        return CONVTUNE_UNSUPPORTED;
    tiling->has_twin &=
        tiling->block[CT_VIEW_CHANNEL] % 2 == 0 && !ct_is_fused(&tiling->view.filter);
    if (state->bypasses && !may_bypass(tiling))
        return ct_fail(error, CONVTUNE_UNSUPPORTED,
                       "it is for short sums into a large output of whole cache lines");
    schedule_items(state, kernel, limits);
    tiling->stages_batches = ct_suits_staged_batches(tiling);
    size_memory(state, kernel);
    if (ct_tiling_can_narrow(tiling)) {
        state->narrowing = *tiling;
        ct_tiling_narrow(&state->narrowing);
    }
    kernel->waste = ct_tiling_waste(tiling);
    return CONVTUNE_OK;
}

static bool applies(ct_device *device, const ct_problem *problem, ct_error *why)
{
    (void)device;
    if (problem->pass == CONVTUNE_WGRAD)
        return ct_decline(why, "it has no filter gradient");
    return ct_is_dense(problem, why);
}

const ct_algorithm ct_cpu_igemm = {
    .name = "cpu.igemm",
    .version = 6,
    .device_kind = "cpu",
    .features = CT_BASIC_EPILOGUE | CT_WITH_A_PROLOGUE | CT_FUSED_OUTPUT,
    .traits = CT_DETERMINISTIC,
    .state_bytes = sizeof(ct_igemm_state),
    .applies = applies,
    .variants = variant_names,
    .prepare = prepare,
    .run = ct_igemm_run,
    .pack = ct_igemm_pack,
};
