/* Chooses a grouped convolution's chunks, tiles and slices.
 *
 * Tiles and slices set the order of a filter gradient's sums, so there they depend on the threads
 * only in the variant of that name. A tile's width never does, since it decides which padding is
 * multiplied as zeros. Chunks have no effect on any sum. */
#include "kernels/cpu/grouped/state.h"
#include "kernels/cpu/parallel.h"

enum {
    /* The most strips whose sums a filter gradient adds up in a row, and the most slices. */
    LONGEST_SUM = 512,
    /* Strips may have to stand in for a band, four for each block, and may then stage it. Longer
     * rows would not be read any faster. */
    MOST_BLOCKS = LONGEST_SUM / 4,
    BAND_ROW_BYTES = 64 << 10,
};

static bool is_wgrad(const ct_grouped_state *state)
{
    return state->shape.problem->pass == CONVTUNE_WGRAD;
}

int64_t ct_grouped_box_pixels(const ct_grouped_state *state, bool is_source)
{
    int64_t pixels = 1;
    for (int d = 0; d < CT_SPATIAL; d++) {
        const ct_strip_window *window = &state->shape.windows[d];
        const int64_t span = (state->tile[d] - 1) * window->source_step + window->reach;
        const int64_t sources = ct_min(span / window->target_step + 1, window->source_size);
        pixels *= is_source ? sources : state->tile[d];
    }
    return pixels;
}

static int64_t box_words(const ct_grouped_state *state, bool is_source)
{
    const ct_grouped_shape *shape = &state->shape;
    const int64_t per_group = is_source ? shape->group_sources : shape->group_targets;
    const int64_t channels = ct_channels_touched(shape, state->chunk_units, per_group);
    return ct_stage_pitch(shape, channels) * ct_grouped_box_pixels(state, is_source);
}

static bool has_idle_lanes(const ct_grouped_shape *shape, bool is_source)
{
    const int64_t per_group = is_source ? shape->group_sources : shape->group_targets;
    return ct_channels_touched(shape, shape->units, per_group) >
           per_group * shape->source->size[CT_GROUP];
}

/* Works out all that follows from chunk_units and tile. */
static void count_pieces(ct_grouped_state *state)
{
    const ct_grouped_shape *shape = &state->shape;
    state->chunks = ct_ceil_div(shape->units, state->chunk_units);
    state->chunk_units = ct_ceil_div(shape->units, state->chunks);
    state->tiles = shape->target->size[CT_OUTER];
    for (int d = 0; d < CT_SPATIAL; d++) {
        state->tiles_along[d] = ct_ceil_div(shape->windows[d].target_size, state->tile[d]);
        state->tiles *= state->tiles_along[d];
    }
    /* A filter gradient on the stack keeps its totals beside the slice's sums. */
    state->filter_words =
        state->chunk_units * shape->unit_pitch * (state->uses_stack && is_wgrad(state) ? 2 : 1);
    if (shape->band && shape->is_fused) /* a gate's sums follow the filter */
        state->filter_words += state->chunk_units * 2 * shape->lanes;
    state->source_words =
        state->stages_source || has_idle_lanes(shape, true) ? box_words(state, true) : 0;
    state->target_words = state->stages_target || (is_wgrad(state) && has_idle_lanes(shape, false))
                              ? box_words(state, false)
                              : 0;
}

/* The columns that one round of whole strips covers. */
static int64_t strip_span(const ct_grouped_shape *shape)
{
    return shape->kernel->pixels * ct_pixel_step(&shape->windows[WIDTH]);
}

static int64_t tile_strips(const ct_grouped_state *state)
{
    if (state->shape.band)
        return ct_ceil_div(state->tile[WIDTH], state->shape.band->columns);
    return state->tile[DEPTH] * state->tile[HEIGHT] * state->shape.windows[WIDTH].pixel_period *
           ct_ceil_div(state->tile[WIDTH], strip_span(&state->shape));
}

/* Halves the tile where that adds least to its halo, unless it would then be thinner than
 * `thinnest` halos. Only staging pays for a halo, and long rows suit both the prefetchers and the
 * transpositions. */
static bool halve_tile(ct_grouped_state *state, double thinnest, int last_dimension)
{
    const int64_t span = strip_span(&state->shape);
    int best = -1;
    double best_halos = 2 * thinnest;
    for (int d = 0; d <= last_dimension; d++) {
        const ct_strip_window *window = &state->shape.windows[d];
        const double halo =
            state->stages_source ? (double)window->reach / (double)window->source_step : 0;
        const double halos = (double)state->tile[d] / (halo + (d == WIDTH ? 8.0 * span : 0.01));
        if (state->tile[d] > (d == WIDTH ? span : 1) && halos >= best_halos) {
            best = d;
            best_halos = halos;
        }
    }
    if (best < 0)
        return false;
    state->tile[best] = ct_round_up(ct_ceil_div(state->tile[best], 2), best == WIDTH ? span : 1);
    count_pieces(state);
    return true;
}

/* A band's last vector overlaps the one before it, so the last chunk needs both. */
static int64_t least_chunk(const ct_grouped_shape *shape)
{
    return shape->band && has_idle_lanes(shape, true) ? 2 : 1;
}

static bool halve_chunk(ct_grouped_state *state)
{
    if (state->chunk_units <= least_chunk(&state->shape))
        return false;
    state->chunk_units = ct_ceil_div(state->chunk_units, 2);
    count_pieces(state);
    return true;
}

static int64_t tile_bytes(const ct_grouped_state *state)
{
    return (box_words(state, true) + box_words(state, false)) * state->shape.word_bytes;
}

static bool overflows_stack(const ct_grouped_state *state)
{
    return state->uses_stack && state->filter_words + state->source_words + state->target_words >
                                    CT_GROUPED_STACK_BYTES / state->shape.word_bytes;
}

/* A band needs no room in L2, as it uses each part of its rows at once. */
static void cut_bands(ct_grouped_state *state, const ct_grouped_variant *variant)
{
    const ct_grouped_shape *shape = &state->shape;
    const int64_t phases = shape->windows[HEIGHT].target_step;
    /* Each of the source's rows is a stream, and too many evict what was prefetched for the others.
     */
    const int64_t rows =
        variant->band_rows / (variant->prefetches ? shape->windows[HEIGHT].source_step : 1);
    const int64_t bands = ct_ceil_div(state->tile[HEIGHT], rows);
    state->tile[HEIGHT] = ct_round_up(ct_ceil_div(state->tile[HEIGHT], bands), phases);
    const int64_t columns = shape->band->columns, blocks = ct_ceil_div(state->tile[WIDTH], columns);
    const int64_t block_bytes = columns * shape->windows[WIDTH].source_step *
                                ct_min(state->chunk_units, shape->units) * shape->lanes *
                                shape->word_bytes;
    const int64_t most = ct_min(ct_max(BAND_ROW_BYTES / block_bytes, 4), MOST_BLOCKS);
    if (blocks > most)
        state->tile[WIDTH] = ct_ceil_div(blocks, ct_ceil_div(blocks, most)) * columns;
    count_pieces(state);
}

/* A band that is staged does need that room. A tile about twice as wide as it is tall has little
 * halo to stage twice, and still long rows. */
static void fit_bands(ct_grouped_state *state, const ct_grouped_variant *variant)
{
    while (tile_bytes(state) > variant->tile_bytes) {
        const int64_t columns = state->shape.band->columns;
        if (state->tile[WIDTH] > ct_max(2 * state->tile[HEIGHT], 4 * columns)) {
            state->tile[WIDTH] = ct_round_up(ct_ceil_div(state->tile[WIDTH], 2), columns);
            count_pieces(state);
        } else if (!halve_chunk(state)) {
            return;
        }
    }
}

/* Memory is best read in long runs: of channels if they come last, and else of pixels. */
static void fit_tiles(ct_grouped_state *state, const ct_grouped_variant *variant)
{
    state->tile[HEIGHT] =
        ct_ceil_div(state->tile[HEIGHT], ct_ceil_div(state->tile[HEIGHT], CT_MAX_TILE_ROWS));
    count_pieces(state);
    /* Listing a strip's segments takes as long as running it, so a lone row needs several units to
     * share the list. */
    const int64_t few_units = state->tile[DEPTH] * state->tile[HEIGHT] == 1 ? 4 : 1;
    if (!ct_is_channels_last(state->shape.source))
        while (tile_bytes(state) > variant->tile_bytes && state->chunk_units > few_units &&
               halve_chunk(state)) {
        }
    while (tile_bytes(state) > variant->tile_bytes && halve_tile(state, 2, WIDTH)) {
    }
    while (state->stages_source && tile_bytes(state) > variant->tile_bytes && halve_chunk(state)) {
    }
}

static void fit_caches(ct_grouped_state *state, const ct_grouped_variant *variant)
{
    const ct_grouped_shape *shape = &state->shape;
    const int64_t filter_words = variant->filter_bytes / shape->word_bytes;
    state->chunk_units = ct_max(filter_words / shape->unit_pitch, least_chunk(shape));
    for (int d = 0; d < CT_SPATIAL; d++)
        state->tile[d] = shape->windows[d].target_size;
    if (shape->band)
        cut_bands(state, variant);
    else
        fit_tiles(state, variant);
    if (shape->band && shape->is_fused &&
        (ct_usually_stages(state, true) || ct_usually_stages(state, false)))
        fit_bands(state, variant);
    while (overflows_stack(state) && (halve_chunk(state) || halve_tile(state, 0, WIDTH))) {
    }
    while (tile_strips(state) > LONGEST_SUM / 2 && halve_tile(state, 0, WIDTH)) {
    }
}

/* Each slice costs a pass over the packed filter, so a larger filter gets longer slices. */
static void slice_filter_gradient(ct_grouped_state *state)
{
    const ct_grouped_shape *shape = &state->shape;
    int64_t strips = ct_min(ct_max(2 * shape->taps * shape->group_sources, 128), LONGEST_SUM);
    /* Threads that share a band by its channels fetch each other's lines. A block is the work of
     * about four strips, so a quarter as many are worth a slice, and fewer with a stride. */
    if (shape->band)
        strips = ct_min(ct_max(state->tiles * tile_strips(state) / 16,
                               strips / (4 * shape->windows[WIDTH].source_step)),
                        strips);
    state->slices = ct_ceil_div(state->tiles, ct_max(strips / tile_strips(state), 1));
    if (state->slices > 2)
        state->slices = ct_min(ct_round_up(state->slices, 4), state->tiles);
}

/* Whether the last round of items would leave workers idle for over a tenth of the time. */
static bool is_unbalanced(const ct_grouped_state *state, int64_t slices)
{
    const int64_t units = state->shape.units * slices;
    const int64_t rounds = ct_ceil_div(state->chunks * slices, state->workers);
    return 0.9 * (double)(rounds * state->chunk_units) * state->workers > (double)units;
}

/* With a few items each, a worker on a slower core leaves its last ones to the others. A chunk
 * keeps two cache lines of each pixel, or four if it shares its outer ones with its neighbours. */
static bool wants_more_chunks(const ct_grouped_state *state, int64_t slices)
{
    const ct_grouped_shape *shape = &state->shape;
    const int64_t bytes = ct_dtype_bytes(shape->source->dtype);
    const bool is_aligned = shape->source->stride[CT_WIDTH] * bytes % CT_CACHE_LINE == 0;
    const int64_t half =
        ct_ceil_div(state->chunk_units, 2) * shape->unit_groups * shape->group_sources * bytes;
    return state->workers > 1 && state->chunks * slices < 4 * state->workers &&
           half >= (is_aligned ? 2 : 4) * CT_CACHE_LINE;
}

static void share_out(ct_grouped_state *state)
{
    if (is_wgrad(state)) {
        slice_filter_gradient(state);
        const int64_t slices = state->uses_stack ? 1 : state->slices;
        while (wants_more_chunks(state, slices) && halve_chunk(state)) {
        }
        while (state->chunk_units > least_chunk(&state->shape) && is_unbalanced(state, slices)) {
            state->chunk_units--;
            count_pieces(state);
        }
        return;
    }
    while (is_unbalanced(state, state->tiles) &&
           (halve_tile(state, 1, HEIGHT) || halve_chunk(state))) {
    }
    /* On the stack, each item packs its filter anew. With sums, each leaves a part to merge. */
    const bool items_cost = state->uses_stack || ct_sum_kind_of(state->shape.problem);
    const int64_t few = state->workers * ct_ceil_div(4, state->chunks);
    state->slices =
        items_cost ? ct_min(state->tiles, ct_max(few, state->tiles / 64)) : state->tiles;
}

/* Where the narrowest chunks still leave many workers idle. False if it changes nothing. */
static bool slice_for_workers(ct_grouped_state *state)
{
    const int64_t usual = state->slices;
    if (!is_wgrad(state) || state->workers <= CT_FEW_THREADS)
        return false;
    while (is_unbalanced(state, state->slices) &&
           (state->slices < state->tiles || halve_tile(state, 1, HEIGHT)))
        state->slices = ct_min(2 * state->slices, state->tiles);
    return state->slices > usual;
}

static void choose_stages(ct_grouped_state *state)
{
    const ct_grouped_shape *shape = &state->shape;
    const unsigned fusion = ct_fusion_features(&shape->problem->fusion);
    const bool reads_halves = shape->reads_halves && !fusion;
    state->stages_source = !ct_is_channels_last(shape->source) || (fusion & CT_WITH_A_PROLOGUE) ||
                           (!reads_halves && shape->source->dtype != shape->staging->word);
    const bool takes_halves = is_wgrad(state) ? reads_halves : !fusion;
    state->stages_target = !ct_is_channels_last(shape->target) ||
                           (fusion & (CT_WITH_B_PROLOGUE | CT_WITH_BIAS_GRADIENT)) ||
                           (!takes_halves && shape->target->dtype != shape->staging->word);
}

/* With a stride, a gate reads as many rows as it writes, and bypassing takes a third longer. */
static bool may_bypass_cache(const ct_grouped_state *state)
{
    const ct_grouped_shape *shape = &state->shape;
    return !state->stages_target && !ct_revisits_output(shape) &&
           !(shape->band_fuses_target && shape->windows[WIDTH].target_step > 1);
}

bool ct_grouped_choose_tiles(ct_grouped_state *state, const ct_grouped_variant *variant,
                             ct_error *why)
{
    state->uses_stack = variant->uses_stack;
    state->prefetches = variant->prefetches;
    choose_stages(state);
    state->bypasses_cache = variant->bypasses_cache && may_bypass_cache(state);
    fit_caches(state, variant);
    if (overflows_stack(state))
        return ct_decline(why, "one tile and its filter do not fit on the stack");
    share_out(state);
    if (variant->follows_threads && !slice_for_workers(state))
        return ct_decline(why, "it is for filter gradients that leave many threads idle");
    if (is_wgrad(state) && tile_strips(state) > LONGEST_SUM)
        return ct_decline(why, "the dilation is too large to keep the sums accurate");
    if (is_wgrad(state) && state->uses_stack && state->slices > LONGEST_SUM)
        return ct_decline(why, "sums this long need a workspace to stay accurate");
    return true;
}
