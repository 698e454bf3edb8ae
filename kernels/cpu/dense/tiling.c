/* Block sizes, and the scratch layouts that follow from them. */
#include "kernels/cpu/dense/tiling.h"

enum { LINE_WORDS = 16 }; /* so many of either type fill whole cache lines */

void ct_tiling_start(ct_tiling *tiling, const ct_view *view, const ct_cpu_device *cpu)
{
    const ct_dense_microkernels *microkernels =
        CT_ISA_SELECT_FOR(ct_dense_microkernels, cpu->isa, view->word);
    const int64_t columns = view->size[CT_VIEW_COLUMN];
    const int64_t panels = ct_ceil_div(columns, microkernels->tile_columns);
    *tiling = (ct_tiling){
        .view = *view,
        .microkernels = microkernels,
        .row_axis = view->solves_filter ? CT_VIEW_WEIGHT : CT_VIEW_PIXEL,
        .term_axis = view->solves_filter ? CT_VIEW_PIXEL : CT_VIEW_WEIGHT,
        .density = (float)ct_view_density(view),
        .source_axis = CT_VIEW_CHANNEL,
        .width = ct_round_up(ct_ceil_div(columns, panels), microkernels->lanes),
    };
    memcpy(tiling->block, view->size, sizeof tiling->block);
    tiling->block[CT_VIEW_GROUP] = 1;
}

void ct_tiling_cut(ct_tiling *tiling, int axis, int64_t most, int64_t unit)
{
    const int64_t size = tiling->view.size[axis];
    if (most >= size) {
        tiling->block[axis] = size;
        return;
    }
    unit = most < unit ? 1 : unit;
    const int64_t blocks = ct_ceil_div(size, ct_max(1, most / unit * unit));
    tiling->block[axis] = ct_round_up(ct_ceil_div(size, blocks), unit);
}

static void cut_inner_first(ct_tiling *tiling, int first, int last, int64_t most, int64_t unit)
{
    for (int axis = last; axis >= first; axis--, unit = 1) {
        ct_tiling_cut(tiling, axis, most, unit);
        most /= tiling->block[axis];
    }
}

void ct_tiling_cut_box(ct_tiling *tiling, int first, int64_t most)
{
    const int64_t whole_tiles_and_vectors = CT_TILE_ROWS * LINE_WORDS / 2;
    const int64_t unit = first != tiling->row_axis         ? LINE_WORDS
                         : most >= whole_tiles_and_vectors ? whole_tiles_and_vectors
                                                           : CT_TILE_ROWS;
    cut_inner_first(tiling, first, first + 3, most, unit);
}

void ct_tiling_cut_weights(ct_tiling *tiling, int64_t most, int64_t least_channels)
{
    const int64_t taps = ct_volume(tiling->view.size, CT_VIEW_TAP);
    const int64_t channels = ct_min(most, ct_max(most / taps, least_channels));
    ct_tiling_cut(tiling, CT_VIEW_CHANNEL, channels, LINE_WORDS);
    cut_inner_first(tiling, CT_VIEW_WEIGHT, CT_VIEW_CHANNEL - 1,
                    ct_min(most / tiling->block[CT_VIEW_CHANNEL], CT_MAX_SEGMENTS), 1);
}

int64_t ct_source_extent(const ct_tiling *tiling, int d)
{
    const ct_window *window = &tiling->view.window[d];
    const int64_t reach = (tiling->block[CT_VIEW_PIXEL + d] - 1) * window->stride +
                          (tiling->block[CT_VIEW_TAP + d] - 1) * window->dilation;
    const int64_t extent = reach / window->spread + 1;
    return tiling->pads_source ? extent : ct_min(extent, window->input);
}

static ct_layout layout_in_place(const ct_tiling *tiling, const ct_view_operand *operand)
{
    ct_layout layout = {.panel = ct_panel_row_bytes(tiling)};
    memcpy(layout.stride, operand->stride, sizeof layout.stride);
    layout.stride[CT_VIEW_COLUMN] = ct_word_bytes(&tiling->view);
    return layout;
}

/* An odd number of cache lines from one run to the next spreads them over the cache's sets. */
static int64_t spread_out(int64_t bytes)
{
    const int64_t line = CT_CACHE_LINE, lines = ct_ceil_div(bytes, line);
    return bytes < line ? bytes : (lines > 4 ? lines | 1 : lines) * line;
}

static ct_layout staged_layout(const ct_tiling *tiling)
{
    const int64_t channels = tiling->block[CT_VIEW_CHANNEL], word = ct_word_bytes(&tiling->view);
    const bool is_channels_last = tiling->source_axis == CT_VIEW_CHANNEL;
    ct_layout layout = {.stride[CT_VIEW_CHANNEL] = word,
                        .bytes = is_channels_last ? spread_out(channels * word) : word};
    for (int d = CT_DIMS - 1; d >= 0; d--) {
        layout.stride[CT_VIEW_PIXEL + d] = layout.bytes;
        layout.bytes = ct_saturating_mul(layout.bytes, ct_source_extent(tiling, d));
    }
    if (!is_channels_last) {
        layout.stride[CT_VIEW_CHANNEL] = spread_out(layout.bytes);
        layout.bytes = ct_saturating_mul(layout.stride[CT_VIEW_CHANNEL], channels);
    }
    layout.bytes = ct_round_up(layout.bytes, CT_CACHE_LINE);
    return layout;
}

static ct_layout panel_layout(const ct_tiling *tiling, const int order[4])
{
    ct_layout layout = {.stride[CT_VIEW_COLUMN] = ct_word_bytes(&tiling->view),
                        .panel = ct_panel_row_bytes(tiling)};
    for (int i = 3; i >= 0; i--) {
        layout.stride[order[i]] = layout.panel;
        layout.panel = ct_saturating_mul(layout.panel, tiling->block[order[i]]);
    }
    const int64_t panels = ct_ceil_div(tiling->block[CT_VIEW_COLUMN], tiling->width);
    layout.bytes = ct_round_up(ct_saturating_mul(layout.panel, panels), CT_CACHE_LINE);
    return layout;
}

/* Panels side by side, so that a prologue can write each row as it reads it. */
static ct_layout matrix_layout(const ct_tiling *tiling)
{
    const int64_t word = ct_word_bytes(&tiling->view), lanes = tiling->microkernels->lanes;
    ct_layout layout = {.stride[CT_VIEW_COLUMN] = word,
                        .panel = ct_panel_row_bytes(tiling),
                        .bytes =
                            spread_out(ct_round_up(tiling->block[CT_VIEW_COLUMN], lanes) * word)};
    for (int axis = tiling->term_axis + 3; axis >= tiling->term_axis; axis--) {
        layout.stride[axis] = layout.bytes;
        layout.bytes = ct_saturating_mul(layout.bytes, tiling->block[axis]);
    }
    layout.bytes = ct_round_up(layout.bytes, CT_CACHE_LINE);
    return layout;
}

static ct_layout layout_of(const ct_tiling *tiling, const ct_view_operand *operand, int first,
                           bool is_in_scratch)
{
    if (!is_in_scratch)
        return layout_in_place(tiling, operand);
    if (first == tiling->term_axis && ct_is_fused(operand))
        return matrix_layout(tiling);
    /* Sums for a channels-first filter take its order, so that they leave in long runs. */
    const int last_tap = CT_VIEW_CHANNEL - 1;
    if (first == CT_VIEW_WEIGHT && tiling->view.solves_filter &&
        ct_abs(operand->stride[CT_VIEW_CHANNEL]) > ct_abs(operand->stride[last_tap]))
        return panel_layout(tiling, (int[]){CT_VIEW_CHANNEL, first, first + 1, first + 2});
    return panel_layout(tiling, (int[]){first, first + 1, first + 2, first + 3});
}

void ct_tiling_update(ct_tiling *tiling)
{
    const ct_view *view = &tiling->view;
    for (int axis = 0; axis < CT_VIEW_AXES; axis++)
        tiling->blocks[axis] = ct_ceil_div(view->size[axis], tiling->block[axis]);
    tiling->source =
        tiling->stages_source ? staged_layout(tiling) : layout_in_place(tiling, &view->source);
    tiling->vectors =
        layout_of(tiling, ct_vector_operand(view), tiling->term_axis, tiling->packs_vectors);
    tiling->sums =
        layout_of(tiling, ct_output_operand(view), tiling->row_axis, tiling->buffers_sums);
    tiling->unpacked = layout_in_place(tiling, ct_vector_operand(view));
    tiling->scratch_bytes = tiling->source.bytes + tiling->vectors.bytes + tiling->sums.bytes;
}

bool ct_tiling_can_narrow(const ct_tiling *tiling)
{
    const ct_view_operand *output = ct_output_operand(&tiling->view);
    return tiling->view.paired_axis >= 0 && output->dtype == CONVTUNE_BF16 &&
           output->stride[CT_VIEW_COLUMN] == 2 && ct_tiling_chunks(tiling) == 1;
}

void ct_tiling_narrow(ct_tiling *tiling)
{
    tiling->narrows = true;
    tiling->buffers_sums = false;
    tiling->sums = layout_in_place(tiling, ct_output_operand(&tiling->view));
    tiling->sums.panel /= 2;
}

int64_t ct_tiling_outputs(const ct_tiling *tiling)
{
    return tiling->blocks[CT_VIEW_GROUP] * ct_volume(tiling->blocks, tiling->row_axis) *
           tiling->blocks[CT_VIEW_COLUMN];
}

/* Takes this axis's digit from `index`, and returns the rest. */
static int64_t select_along(const ct_tiling *tiling, int axis, int64_t index, ct_block *block)
{
    const int64_t blocks = tiling->blocks[axis], size = tiling->block[axis];
    const int64_t rest = blocks == 1 ? index : index / blocks;
    block->first[axis] = (index - rest * blocks) * size;
    block->count[axis] = ct_min(size, tiling->view.size[axis] - block->first[axis]);
    return rest;
}

void ct_select_output(const ct_tiling *tiling, int64_t output, ct_block *block)
{
    output = select_along(tiling, CT_VIEW_COLUMN, output, block);
    for (int axis = tiling->row_axis + 3; axis >= tiling->row_axis; axis--)
        output = select_along(tiling, axis, output, block);
    select_along(tiling, CT_VIEW_GROUP, output, block);
    select_along(tiling, CT_VIEW_TAP, 0, block);
}

void ct_select_chunk(const ct_tiling *tiling, int64_t chunk, ct_block *block)
{
    for (int axis = tiling->term_axis + 3; axis >= tiling->term_axis; axis--)
        chunk = select_along(tiling, axis, chunk, block);
}
