/* Plans cpu.reduce: where its operands lie, its block sizes and how its sums are split. */
#include "kernels/cpu/dense/reduce.h"

#include "kernels/cpu/cost.h"
#include "kernels/cpu/dense/fusing.h"
#include "kernels/cpu/dense/levelling.h"
#include "kernels/cpu/dense/streams.h"
#include "kernels/cpu/dense/variants.h"

#include <math.h>

typedef enum split_rule {
    SPLIT_FIXED,   /* by the problem alone */
    SPLIT_THREADS, /* by the number of threads, which then decides the last bits */
    SPLIT_NEVER,   /* and in blocks small enough to need no workspace */
} split_rule;

/* The most that a block may take. */
typedef struct block_limits {
    int64_t pixels, sums_bytes, input_bytes;
} block_limits;

/* Steps this far apart fall in so few of L1's sets that they are always read from L2. */
static bool crowds_cache(const ct_view_operand *operand, int64_t most_bytes)
{
    const int64_t step = ct_abs(operand->stride[CT_VIEW_WIDTH]);
    return step > most_bytes && step % 256 == 0;
}

static bool has_few_channels(const ct_view *view)
{
    return view->size[CT_VIEW_CHANNEL] < 2 * CT_TILE_ROWS;
}

/* Whether the pixels that meet the padding are best multiplied by themselves. That takes many short
 * products, so they must be few, and a padded copy must be dear: a stride makes it so. */
static bool suits_cut_borders(const ct_view *view)
{
    double inner_share = 1, source_pixels = 1;
    for (int d = 1; d < CT_DIMS; d++) {
        inner_share *=
            (double)ct_inner_pixels(view, d).count / (double)view->size[CT_VIEW_PIXEL + d];
        source_pixels *= (double)view->window[d].stride;
    }
    return inner_share >= 0.96 && source_pixels >= 4 && ct_operand_is_words(view, &view->source);
}

/* Returns whether an input that crowds the cache is read where it lies. */
static bool choose_places(ct_tiling *tiling, bool avoids_crowding)
{
    const ct_view *view = &tiling->view;
    const int64_t rows = ct_volume(view->size, CT_VIEW_WEIGHT), lanes = tiling->microkernels->lanes;
    tiling->buffers_sums = true;
    /* With few channels a tile's rows come from several taps, which must share their pixels. */
    const bool shares_pixels = has_few_channels(view) && tiling->density < 1;
    const bool fuses_source = ct_is_fused(&view->source),
               fuses_vectors = ct_is_fused(&view->result);
    tiling->cuts_borders = shares_pixels && suits_cut_borders(view) && !fuses_source;
    tiling->pads_source = shares_pixels && !tiling->cuts_borders;
    tiling->stages_source = tiling->pads_source || fuses_source;
    if ((has_few_channels(view) || ct_view_is_pointwise(view)) && ct_tiling_try_strided(tiling)) {
        tiling->tiles_pack = !fuses_vectors;
        tiling->packs_vectors = fuses_vectors;
        return false;
    }
    /* Staging pays sooner with taps, and with many panels to share it. */
    const bool hides_l2 = ct_tile_hides_l2(tiling);
    const bool has_many_panels = view->size[CT_VIEW_COLUMN] >= 6 * tiling->width;
    const int64_t word = ct_word_bytes(view);
    const int64_t far_bytes = hides_l2 ? 128 * lanes : 128;
    const int64_t far_source_bytes = rows > view->size[CT_VIEW_CHANNEL] ? 512
                                     : has_many_panels && !hides_l2     ? 256
                                                                        : 128 * lanes;
    const bool source_crowds = crowds_cache(&view->source, far_source_bytes);
    tiling->stages_source |=
        !ct_operand_is_words(view, &view->source) || (avoids_crowding && source_crowds);
    /* A prologue is quickest where it need not transpose. */
    if ((view->size[CT_VIEW_CHANNEL] >= lanes && !fuses_source) ||
        view->source.stride[CT_VIEW_CHANNEL] > word)
        tiling->source_axis = CT_VIEW_WIDTH;
    tiling->tiles_pack = ct_operand_is_vectors(view, &view->result) && !fuses_vectors;
    tiling->keeps_panel = tiling->tiles_pack && rows <= 16 * CT_TILE_ROWS &&
                          view->size[CT_VIEW_COLUMN] > tiling->width && ct_view_is_pointwise(view);
    const bool vectors_crowd = crowds_cache(&view->result, tiling->keeps_panel ? 256 : far_bytes);
    tiling->packs_vectors = !tiling->tiles_pack || view->size[CT_VIEW_COLUMN] % lanes != 0 ||
                            (avoids_crowding && vectors_crowd);
    return (source_crowds && !tiling->stages_source) || (vectors_crowd && !tiling->packs_vectors);
}

/* A source that is copied for only a few panels is best taken in chunks that keep those in L1. With
 * any other that costs more than it gains, and this is 0. */
static int64_t pixels_in_l1(const ct_tiling *tiling, const ct_cpu_device *cpu)
{
    const ct_view *view = &tiling->view;
    const int64_t least = 96; /* that make up for a pass over the sums */
    const int64_t word = ct_word_bytes(view);
    const int64_t columns = ct_round_up(view->size[CT_VIEW_COLUMN], tiling->microkernels->lanes);
    const int64_t pixels = cpu->l1_bytes * 2 / 3 / word / columns;
    const bool suits = tiling->stages_source && tiling->tiles_pack && ct_view_is_pointwise(view) &&
                       view->source.stride[CT_VIEW_CHANNEL] == word;
    return suits && pixels >= least ? pixels : 0;
}

static int64_t most_pixels(const ct_tiling *tiling, const ct_cpu_device *cpu)
{
    const ct_view *view = &tiling->view;
    if (tiling->keeps_panel)
        return ct_min(cpu->l1_bytes * 2 / 3 / ct_panel_row_bytes(tiling), 256);
    const int64_t in_l2 = view->word == CONVTUNE_F64 ? 256 : 384;
    /* A sum that is a little longer than usual is better left whole. */
    const int64_t usual = ct_volume(view->size, CT_VIEW_PIXEL) <= 512 ? 512 : in_l2;
    if (view->paired_axis >= 0 || !(has_few_channels(view) || ct_view_is_pointwise(view)))
        return usual;
    const int64_t in_l1 = pixels_in_l1(tiling, cpu);
    if (in_l1 > 0 && in_l1 < usual)
        return in_l1;
    /* Narrow pixels are soon multiplied, so it takes more to make up for starting a chunk. */
    const int64_t words = ct_volume(view->size, CT_VIEW_WEIGHT) + view->size[CT_VIEW_COLUMN];
    return ct_min(ct_max(ct_in_words(view, cpu->l2_bytes / 4) / words, usual), CT_MAX_CHAIN);
}

/* An input with a prologue is in L2 twice, beside its addend and the next chunk of both. */
static int64_t most_fused_pixels(const ct_tiling *tiling, const ct_cpu_device *cpu)
{
    const ct_view *view = &tiling->view;
    if (!ct_is_fused(&view->source) && !ct_is_fused(&view->result))
        return INT64_MAX;
    if (view->source.stride[CT_VIEW_WIDTH] == ct_dtype_bytes(view->source.dtype))
        return INT64_MAX;       /* channels-first planes come from memory only in long runs */
    const int64_t least = 96;   /* that make up for a pass over the sums */
    const int64_t widest = 256; /* about as many as a block of sums has along each side */
    const int64_t words = ct_min(view->size[CT_VIEW_CHANNEL], widest) *
                              (1 + ct_is_fused(&view->source) + view->source.companions) +
                          ct_min(view->size[CT_VIEW_COLUMN], widest) *
                              (1 + ct_is_fused(&view->result) + view->result.companions);
    return ct_max(ct_in_words(view, cpu->l2_bytes / 4) / words, least);
}

static void cut_sums(ct_tiling *tiling, int64_t bytes)
{
    const int64_t words = ct_in_words(&tiling->view, bytes);
    const int64_t rows = ct_volume(tiling->view.size, CT_VIEW_WEIGHT);
    const int64_t columns = ct_max((int64_t)sqrt((double)words / 2), words / rows);
    ct_tiling_cut(tiling, CT_VIEW_COLUMN, ct_max(columns, tiling->width), tiling->width);
    ct_tiling_cut_weights(tiling, words / ct_round_up(tiling->block[CT_VIEW_COLUMN], tiling->width),
                          48);
}

/* Takes the most pixels that fit. False if those are too few to be worth a block. */
static bool fit_pixels(ct_tiling *tiling, block_limits limits)
{
    for (int64_t pixels = limits.pixels;; pixels = pixels * 7 / 8) {
        ct_tiling_cut_box(tiling, CT_VIEW_PIXEL, pixels);
        ct_tiling_update(tiling);
        pixels = ct_volume(tiling->block, CT_VIEW_PIXEL);
        if (tiling->source.bytes + tiling->vectors.bytes <= limits.input_bytes &&
            pixels / tiling->block[CT_VIEW_WIDTH] <= CT_MAX_SEGMENTS)
            return true;
        if (pixels <= (ct_volume(tiling->block, CT_VIEW_TAP) > 1 ? 16 : 1))
            return false;
    }
}

static bool fit_blocks(ct_tiling *tiling, block_limits limits, ct_error *why)
{
    for (int64_t bytes = limits.sums_bytes; bytes >= ct_panel_row_bytes(tiling); bytes /= 2) {
        cut_sums(tiling, bytes);
        if (fit_pixels(tiling, limits))
            return true;
    }
    return ct_decline(why, "no block fits its scratch memory");
}

/* A very long sum needs room for a second block of sums. */
static bool fit_on_stack(ct_tiling *tiling, ct_error *why)
{
    /* Few pixels in a block cost more than few sums, so copied inputs get the larger share. */
    const bool copies = tiling->stages_source || tiling->packs_vectors;
    const int64_t inputs = copies ? CT_STACK_SCRATCH_BYTES * 5 / 8 : 0;
    const int64_t sums = CT_STACK_SCRATCH_BYTES - inputs;
    const int64_t prompt = 4 * CT_ITEM_PRODUCTS / ct_volume(tiling->view.size, CT_VIEW_PIXEL);
    const int64_t most = ct_max(prompt, CT_TILE_ROWS * ct_panel_row_bytes(tiling));
    if (!fit_blocks(tiling, (block_limits){256, ct_min(sums - 64, most), inputs}, why))
        return false;
    return ct_tiling_chunks(tiling) <= CT_MAX_CHAIN ||
           fit_blocks(tiling, (block_limits){256, ct_min(sums / 2, most), inputs}, why);
}

/* Each split costs a pass over the sums, which this many pixels make up for. */
enum { LEAST_SPLIT_PIXELS = 128 };

/* That keep an item short enough for cancelling to be prompt. */
static int64_t fewest_splits(const ct_tiling *tiling)
{
    const int64_t products = ct_saturating_mul(ct_in_words(&tiling->view, tiling->sums.bytes),
                                               ct_volume(tiling->view.size, CT_VIEW_PIXEL));
    return ct_min(products / CT_ITEM_PRODUCTS, CT_MAX_CHAIN);
}

static int64_t count_splits(const ct_tiling *tiling, split_rule rule, int threads)
{
    const int64_t outputs = ct_tiling_outputs(tiling), chunks = ct_tiling_chunks(tiling);
    const int64_t pixels = ct_volume(tiling->view.size, CT_VIEW_PIXEL);
    if (rule == SPLIT_NEVER)
        return 1;
    int64_t splits = 1;
    if (rule == SPLIT_THREADS) {
        splits = outputs >= threads
                     ? 1
                     : ct_min(ct_ceil_div(threads, outputs), pixels / LEAST_SPLIT_PIXELS);
    } else {
        const int64_t items = 16, most_bytes = 4 << 20;
        splits = ct_min(ct_min(ct_ceil_div(items, outputs), pixels / 1024),
                        most_bytes / ct_saturating_mul(outputs, tiling->sums.bytes));
        splits = splits > 1 ? INT64_C(1) << (63 - __builtin_clzll((uint64_t)splits)) : 1;
    }
    splits = ct_max(splits, fewest_splits(tiling));
    return ct_max(1, ct_min(splits, ct_min(chunks, CT_MAX_CHAIN)));
}

static ct_work schedule_splits(ct_reduce_state *state, const ct_kernel *kernel, int64_t splits)
{
    state->schedule = (ct_dense_schedule){.splits = splits};
    return ct_schedule_tiling(&state->tiling, kernel, &state->schedule);
}

/* Many threads take only a few chunks each, so those are cut to share out evenly. Fewer splits,
 * with the outputs cut further instead, leave less to add up. */
static ct_work search_splits(ct_reduce_state *state, const ct_kernel *kernel)
{
    const ct_reduce_state uncut = *state;
    const int64_t fewest = ct_max(fewest_splits(&uncut.tiling), 2);
    const int64_t most =
        ct_min(ct_volume(uncut.tiling.view.size, CT_VIEW_PIXEL) / LEAST_SPLIT_PIXELS,
               2 * kernel->threads / ct_tiling_outputs(&uncut.tiling));
    ct_work best = {0};
    double least_seconds = INFINITY;
    for (int64_t share = 1; isinf(least_seconds) || kernel->threads / share >= fewest; share *= 2) {
        const int64_t splits = ct_max(kernel->threads / share, fewest);
        if (splits > ct_max(most, fewest))
            continue;
        ct_reduce_state tried = uncut;
        ct_tiling_cut_into(&tried.tiling, CT_VIEW_PIXEL, CT_VIEW_PIXEL,
                           ct_round_up(ct_tiling_chunks(&tried.tiling), splits));
        const ct_work work =
            schedule_splits(&tried, kernel, ct_min(splits, ct_tiling_chunks(&tried.tiling)));
        const double seconds = ct_work_seconds(&kernel->device->rates, &work);
        if (seconds < least_seconds)
            *state = tried, best = work, least_seconds = seconds;
    }
    return best;
}

/* Each panel's parts are added in pieces, so that all workers help. A piece lies together. */
static void cut_joining(ct_reduce_state *state)
{
    const ct_tiling *tiling = &state->tiling;
    const int64_t panels =
        ct_tiling_outputs(tiling) * ct_ceil_div(tiling->block[CT_VIEW_COLUMN], tiling->width);
    const int workers = state->schedule.workers;
    const int64_t wanted = workers > CT_FEW_THREADS ? ct_ceil_div(2 * workers, panels) : 1;
    const int64_t bytes = ct_ceil_div(tiling->sums.panel, wanted);
    for (int i = 0; i < 4; i++) {
        const int axis = CT_VIEW_WEIGHT + i;
        state->piece[i] = ct_min(ct_max(bytes / tiling->sums.stride[axis], 1), tiling->block[axis]);
    }
}

/* Storing the sums shows beside a sum of few chunks. In a longer one, panels are read faster. */
static void sum_in_place_if_short(ct_reduce_state *state)
{
    ct_tiling *tiling = &state->tiling;
    const ct_view *view = &tiling->view;
    tiling->buffers_sums = state->schedule.splits > 1 || ct_tiling_chunks(tiling) > 8 ||
                           !ct_view_is_pointwise(view) ||
                           !ct_operand_is_vectors(view, &view->filter);
    ct_tiling_update(tiling);
}

/* How often a chunk may add to one sum. */
static int64_t chunk_additions(const ct_tiling *tiling)
{
    int64_t parts = 1;
    for (int d = 1; d < CT_DIMS && tiling->cuts_borders; d++)
        if (ct_inner_pixels(&tiling->view, d).count < tiling->view.size[CT_VIEW_PIXEL + d])
            parts *= 3;
    return parts;
}

static void size_memory(ct_reduce_state *state, ct_kernel *kernel)
{
    const ct_tiling *tiling = &state->tiling;
    const int64_t splits = state->schedule.splits;
    const int64_t chunks = ct_ceil_div(ct_tiling_chunks(tiling), splits);
    const int64_t additions = chunk_additions(tiling);
    state->round_chunks = ct_max(CT_MAX_CHAIN / additions, (int64_t)sqrt((double)chunks));
    const int64_t own_sums = (splits == 1) + (chunks > state->round_chunks);
    const int64_t own_bytes = tiling->scratch_bytes + (own_sums - 1) * tiling->sums.bytes;
    if (splits > 1)
        state->parts_bytes =
            ct_saturating_mul(ct_tiling_outputs(tiling) * splits, tiling->sums.bytes);
    if (own_bytes > CT_STACK_SCRATCH_BYTES)
        state->worker_bytes = own_bytes;
    kernel->workspace_bytes = state->parts_bytes + state->schedule.workers * state->worker_bytes;
}

static void plan_bias_gradient(ct_reduce_state *state, ct_kernel *kernel)
{
    const ct_tiling *tiling = &state->tiling;
    const int channel = tiling->view.source.is_b ? CT_VIEW_CHANNEL : CT_VIEW_COLUMN;
    state->partial = ct_plan_sums(kernel->problem, ct_schedule_items(tiling, &state->schedule), 1,
                                  tiling->block[channel]);
    kernel->workspace_bytes += state->partial.bytes;
    const double vectors =
        (double)ct_tensor_elements(&kernel->problem->y) / tiling->microkernels->lanes;
    ct_charge(kernel, &(ct_work){.count[CT_CPU_COPY] = vectors / state->schedule.workers});
    ct_charge_merging(kernel, &state->partial);
}

#define VARIANTS(ROW)                                                                              \
    CT_EVERY_FORM(ROW, "fixed", SPLIT_FIXED)                                                       \
    CT_EVERY_FORM(ROW, "threads", SPLIT_THREADS)                                                   \
    CT_EVERY_FORM(ROW, "stack", SPLIT_NEVER)
static const char *const variant_names[] = {VARIANTS(CT_VARIANT_NAME) NULL};
static const ct_dense_variant variants[] = {VARIANTS(CT_VARIANT_PARAMETERS)};

static convtune_status prepare(ct_kernel *kernel, ct_error *error)
{
    ct_reduce_state *state = kernel->state;
    ct_tiling *tiling = &state->tiling;
    const ct_dense_variant variant = variants[kernel->variant_index];
    const split_rule rule = variant.kind;
    const ct_cpu_device *cpu = ct_cpu(kernel->device);
    ct_view view;
    if (rule == SPLIT_NEVER && ct_sum_kind_of(kernel->problem))
        return ct_fail(error, CONVTUNE_UNSUPPORTED, "a fusion's sums need a workspace");
    if (!ct_view_of(kernel->problem, &view, error) || !ct_view_as_reduction(&view, error) ||
        !ct_variant_start(kernel, variant, view, tiling, error) ||
        !ct_keeps_fusion(kernel, &tiling->view, error))
        return CONVTUNE_UNSUPPORTED;
    /* The stack has too little room to make a copy pay that only avoids crowding. */
    const bool is_crowded = choose_places(tiling, rule != SPLIT_NEVER);
    /* A block has as many sums in either type, so that it uses each input as often. */
    const int64_t sums_bytes = cpu->l2_bytes / 16 * ct_word_bytes(&view);
    const block_limits limits = {ct_min(most_pixels(tiling, cpu), most_fused_pixels(tiling, cpu)),
                                 sums_bytes, cpu->l2_bytes};
    if (!(rule == SPLIT_NEVER ? fit_on_stack(tiling, error) : fit_blocks(tiling, limits, error)))
        return CONVTUNE_UNSUPPORTED;
    const int64_t splits = count_splits(tiling, rule, kernel->threads);
    const bool searches = rule == SPLIT_THREADS && kernel->threads > CT_FEW_THREADS && splits > 1;
    if (rule == SPLIT_THREADS && !searches && splits == count_splits(tiling, SPLIT_FIXED, 1))
        return ct_fail(error, CONVTUNE_UNSUPPORTED, "it would split as the fixed rule does");
    /* Splits take whole chunks, and one more among a few would show. */
    if (!searches && ct_tiling_chunks(tiling) < 8 * splits && splits > 1)
        ct_tiling_cut_into(tiling, CT_VIEW_PIXEL, CT_VIEW_PIXEL,
                           ct_round_up(ct_tiling_chunks(tiling), splits));
    ct_work work = searches ? search_splits(state, kernel) : schedule_splits(state, kernel, splits);
    /* Crowding slows every kind of work, by 5% to 45%. */
    ct_work_scale(&work, is_crowded ? 1.25 : rule == SPLIT_NEVER ? CT_STACK_SLOWNESS : 1);
    ct_charge(kernel, &work);
    ct_cpu_charge_group_runs(kernel, state->schedule.workers);

    cut_joining(state);
    sum_in_place_if_short(state);
    size_memory(state, kernel);
    if (kernel->problem->fusion.has_bias_gradient)
        plan_bias_gradient(state, kernel);
    kernel->waste = ct_tiling_waste(tiling);
    if (rule == SPLIT_THREADS)
        kernel->traits &= ~(unsigned)CT_DETERMINISTIC;
    return CONVTUNE_OK;
}

static bool applies(ct_device *device, const ct_problem *problem, ct_error *why)
{
    (void)device;
    const int64_t long_sum = ct_tensor_is_contiguous(&problem->x, CT_CHANNEL) ? 4096 : 256;
    if (problem->pass != CONVTUNE_WGRAD &&
        !(problem->is_gemm && ct_problem_terms(problem) >= long_sum))
        return ct_decline(why, "it is for filter gradients, and for GEMMs with a long sum");
    return ct_is_dense(problem, why);
}

const ct_algorithm ct_cpu_reduce = {
    .name = "cpu.reduce",
    .version = 5,
    .device_kind = "cpu",
    .features = CT_BASIC_EPILOGUE | CT_WITH_PROLOGUES | CT_WITH_BIAS_GRADIENT,
    .traits = CT_DETERMINISTIC,
    .state_bytes = sizeof(ct_reduce_state),
    .applies = applies,
    .variants = variant_names,
    .prepare = prepare,
    .run = ct_reduce_run,
};
