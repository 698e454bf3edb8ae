/* Describes the blocks of a view's operands to the staging layer. */
#include "kernels/cpu/dense/stage.h"

/* An operand's block, with `lane_axis` along the lanes. */
static void describe(ct_copy *copy, const ct_view *view, const ct_view_operand *operand,
                     const ct_block *block, const ct_layout *layout, int lane_axis)
{
    static const int64_t no_bias[CT_VIEW_AXES];
    const int64_t *bias = ct_is_fused(operand)                 ? operand->places
                          : operand == ct_output_operand(view) ? view->bias.stride
                                                               : no_bias;
    if (ct_is_fused(operand))
        copy->bias = ct_first_place(operand, block);
    copy->dtype = operand->dtype;
    copy->offset = ct_in_elements(operand, ct_block_offset(block, operand));
    for (int axis = CT_VIEW_PIXEL; axis < CT_VIEW_AXES; axis++) {
        if (layout->stride[axis] == 0 || (axis != lane_axis && block->count[axis] == 1))
            continue;
        *(axis == lane_axis ? &copy->lanes : &copy->rows[copy->rank++]) =
            (ct_copy_axis){block->count[axis], ct_in_elements(operand, operand->stride[axis]),
                           ct_in_words(view, layout->stride[axis]), bias[axis]};
    }
}

/* What moves a box: at most one of these, or else a plain load. */
typedef struct mover {
    const ct_epilogue *epilogue;
    const ct_input_fusion *input;
    const ct_output_fusion *output;
    ct_part *part;
} mover;

static void move(const ct_tiling *tiling, const mover *by, const ct_copy *copy)
{
    if (by->epilogue)
        tiling->microkernels->staging->store(copy, by->epilogue);
    else if (by->input)
        ct_load_fused(by->input, copy, by->part);
    else if (by->output)
        ct_finish_fused(by->output, copy, by->part);
    else
        tiling->microkernels->staging->load(copy);
}

/* Cuts the lanes into panels. */
static void copy_panels(const ct_tiling *tiling, const ct_layout *layout, ct_copy *copy,
                        const mover *by)
{
    const int64_t width = tiling->width;
    if (by->input && layout->panel == ct_panel_row_bytes(tiling)) { /* they lie side by side */
        copy->zeros = -copy->lanes.count & (tiling->microkernels->lanes - 1);
        move(tiling, by, copy);
        return;
    }
    const int64_t whole = copy->lanes.count / width, rest = copy->lanes.count % width;
    ct_copy_axis *panels = &copy->rows[copy->rank++];
    *panels = (ct_copy_axis){whole, width * copy->lanes.tensor,
                             ct_in_words(&tiling->view, layout->panel), width * copy->lanes.bias};
    copy->lanes.count = width;
    if (whole > 0)
        move(tiling, by, copy);
    if (rest == 0)
        return;
    copy->offset += whole * panels->tensor;
    copy->scratch = (char *)copy->scratch + whole * layout->panel;
    copy->bias += whole * panels->bias;
    copy->lanes.count = rest, panels->count = 1;
    copy->zeros = -rest & (tiling->microkernels->lanes - 1);
    move(tiling, by, copy);
}

static void load_as(const ct_tiling *tiling, const ct_call *call, const ct_view_operand *operand,
                    const ct_block *block, char *scratch, const mover *by, ct_pairing pairing)
{
    ct_copy copy = {.tensor = (void *)ct_input(call, operand),
                    .scratch = scratch,
                    .pairing = pairing,
                    .partner = operand->partner / 2};
    if (operand == &tiling->view.source) {
        describe(&copy, &tiling->view, operand, block, &tiling->source, tiling->source_axis);
        move(tiling, by, &copy);
    } else {
        describe(&copy, &tiling->view, operand, block, &tiling->vectors, CT_VIEW_COLUMN);
        copy_panels(tiling, &tiling->vectors, &copy, by);
    }
}

/* An image's three colours become two words. To the staging layer these would be two boxes of a
 * single lane, which take longer than the multiplications. */
static bool holds_triples(const ct_tiling *tiling, const ct_block *block)
{
    const ct_view *view = &tiling->view;
    const int64_t pixel = view->source.stride[CT_VIEW_WIDTH];
    return view->paired_axis == CT_VIEW_CHANNEL && view->size[CT_VIEW_CHANNEL] == 2 &&
           block->count[CT_VIEW_CHANNEL] == 2 && view->has_odd_end &&
           (pixel == 2 || (pixel == 6 && view->source.partner == 2)) &&
           tiling->source.stride[CT_VIEW_WIDTH] == 8;
}

/* The colours lie `plane` bytes apart. Compilers vectorize this. */
static void load_row_of_planes(const char *from, int64_t plane, char *restrict to, int64_t pixels)
{
    const uint16_t *red = (const uint16_t *)from, *green = (const uint16_t *)(from + plane),
                   *blue = (const uint16_t *)(from + 2 * plane);
    for (int64_t pixel = 0; pixel < pixels; pixel++) {
        const uint32_t first = red[pixel] | (uint32_t)green[pixel] << 16, second = blue[pixel];
        memcpy(to + 8 * pixel, &first, 4);
        memcpy(to + 8 * pixel + 4, &second, 4);
    }
}

static void load_row_of_triples(const char *from, char *to, int64_t pixels)
{
    uint64_t words = 0;
    /* The last pixel has no neighbour to read into. */
    memcpy(&words, from + 6 * (pixels - 1), 6);
    memcpy(to + 8 * (pixels - 1), &words, 8);
#pragma GCC unroll 4
    for (int64_t pixel = 0; pixel < pixels - 1; pixel++) {
        memcpy(&words, from + 6 * pixel, 8);
        words &= UINT64_MAX >> 16;
        memcpy(to + 8 * pixel, &words, 8);
    }
}

static void load_triples(const ct_tiling *tiling, const ct_call *call, const ct_block *block,
                         char *scratch)
{
    const ct_view_operand *source = &tiling->view.source;
    const char *first = ct_input(call, source) + ct_block_offset(block, source);
    const int64_t *count = &block->count[CT_VIEW_PIXEL], *from = &source->stride[CT_VIEW_PIXEL];
    const int64_t *to = &tiling->source.stride[CT_VIEW_PIXEL];
    for (int64_t n = 0; n < count[0]; n++)
        for (int64_t d = 0; d < count[1]; d++)
            for (int64_t h = 0; h < count[2]; h++) {
                const char *row = first + n * from[0] + d * from[1] + h * from[2];
                char *words = scratch + n * to[0] + d * to[1] + h * to[2];
                if (from[3] == 2)
                    load_row_of_planes(row, source->partner, words, count[3]);
                else
                    load_row_of_triples(row, words, count[3]);
            }
}

static void load(const ct_tiling *tiling, const ct_call *call, const ct_dense_fusion *fusion,
                 const ct_view_operand *operand, ct_block block, char *scratch)
{
    const ct_view *view = &tiling->view;
    mover by = {0};
    if (ct_is_fused(operand))
        by = (mover){.input = &fusion->inputs[operand->is_b],
                     .part = operand->is_b ? fusion->part : NULL};
    const int axis = view->paired_axis;
    const bool has_lone =
        view->has_odd_end && block.first[axis] + block.count[axis] == view->size[axis];
    if (!has_lone) {
        load_as(tiling, call, operand, &block, scratch, &by, axis < 0 ? CT_UNPAIRED : CT_PAIRED);
        return;
    }
    if (operand == &view->source && holds_triples(tiling, &block)) {
        load_triples(tiling, call, &block, scratch);
        return;
    }
    const ct_layout *layout = operand == &view->source ? &tiling->source : &tiling->vectors;
    const int64_t pairs = --block.count[axis];
    load_as(tiling, call, operand, &block, scratch, &by, CT_PAIRED);
    block.first[axis] += pairs, block.count[axis] = 1;
    load_as(tiling, call, operand, &block, scratch + pairs * layout->stride[axis], &by, CT_LONE);
}

ct_block ct_footprint(const ct_view *view, const ct_block *block, bool clips)
{
    ct_block footprint = *block;
    for (int d = 0; d < CT_DIMS; d++) {
        const ct_window *window = &view->window[d];
        const int pixel = CT_VIEW_PIXEL + d, tap = CT_VIEW_TAP + d;
        int64_t low = block->first[pixel] * window->stride + block->first[tap] * window->dilation -
                      window->pad;
        int64_t high = low + (block->count[pixel] - 1) * window->stride +
                       (block->count[tap] - 1) * window->dilation;
        if (window->spread > 1)
            low = ct_ceil_div(low, window->spread), high = ct_floor_div(high, window->spread);
        if (clips)
            low = ct_max(low, 0), high = ct_min(high, window->input - 1);
        footprint.first[pixel] = low;
        footprint.count[pixel] = ct_max(0, high - low + 1);
    }
    return footprint;
}

static int64_t pixel_offset(const ct_block *block, const ct_layout *layout)
{
    int64_t offset = 0;
    for (int axis = CT_VIEW_PIXEL; axis < CT_VIEW_TAP; axis++)
        offset += block->first[axis] * layout->stride[axis];
    return offset;
}

ct_source ct_place_source(const ct_tiling *tiling, const ct_call *call,
                          const ct_dense_fusion *fusion, const ct_block *block, char *scratch)
{
    const ct_view *view = &tiling->view;
    const ct_layout *layout = &tiling->source;
    if (!tiling->stages_source)
        return (ct_source){ct_input(call, &view->source),
                           ct_block_offset(block, &view->source) - pixel_offset(block, layout)};
    const ct_block inside = ct_footprint(view, block, true);
    const ct_block staged = tiling->pads_source ? ct_footprint(view, block, false) : inside;
    const int64_t pixels = ct_volume(inside.count, CT_VIEW_PIXEL);
    if (pixels < ct_volume(staged.count, CT_VIEW_PIXEL))
        memset(scratch, 0, (size_t)layout->bytes);
    const ct_source source = {scratch, -pixel_offset(&staged, layout)};
    if (pixels > 0 && !tiling->stages_batches)
        load(tiling, call, fusion, &view->source, inside,
             scratch + (source.offset + pixel_offset(&inside, layout)));
    return source;
}

ct_sheet ct_unstaged_source(const ct_tiling *tiling, const ct_call *call,
                            const ct_dense_fusion *fusion, const ct_block *block, char *scratch)
{
    const ct_view *view = &tiling->view;
    const int64_t offset = ct_block_offset(block, &view->source);
    const int64_t pitch = ct_in_words(view, view->source.stride[CT_VIEW_WIDTH]);
    const char *addend = fusion->inputs[view->source.is_b].operands.addend;
    return (ct_sheet){
        .lanes = block->count[CT_VIEW_CHANNEL],
        .rows = block->count[CT_VIEW_WIDTH],
        .place = ct_first_place(&view->source, block),
        .lanes_are_channels = true,
        .from = {(char *)ct_input(call, &view->source) + offset, .pitch = pitch},
        .to = {scratch, .pitch = ct_in_words(view, tiling->source.stride[CT_VIEW_WIDTH])},
        .added = {addend ? (char *)addend + offset : NULL, .pitch = pitch}};
}

void ct_pack_vectors(const ct_tiling *tiling, const ct_call *call, const ct_dense_fusion *fusion,
                     const ct_block *block, char *panels)
{
    load(tiling, call, fusion, ct_vector_operand(&tiling->view), *block, panels);
    if (!ct_ends_in_twin(tiling, block))
        return;
    const int64_t last = (block->count[CT_VIEW_COLUMN] - 1) / tiling->width;
    tiling->microkernels->stream_tiles->make_twin(
        panels + last * tiling->vectors.panel, ct_panel_row_bytes(tiling),
        ct_volume(tiling->block, CT_VIEW_WEIGHT),
        (int)(block->count[CT_VIEW_COLUMN] - last * tiling->width));
}

void ct_store_sums(const ct_tiling *tiling, const ct_call *call, const ct_epilogue *epilogue,
                   const ct_block *block, char *sums)
{
    const ct_view *view = &tiling->view;
    ct_copy copy = {
        .tensor = call->out, .scratch = sums, .bias = ct_block_offset(block, &view->bias)};
    describe(&copy, view, ct_output_operand(view), block, &tiling->sums, CT_VIEW_COLUMN);
    copy_panels(tiling, &tiling->sums, &copy, &(mover){.epilogue = epilogue});
}

/* An image's block where it lies, with its places. */
static ct_copy box_in_place(const void *tensor, const ct_view_operand *operand, int channel,
                            const ct_block *block)
{
    ct_copy copy = {(void *)tensor, operand->dtype,
                    .offset = ct_in_elements(operand, ct_block_offset(block, operand)),
                    .bias = ct_first_place(operand, block), .lanes.count = 1};
    for (int axis = CT_VIEW_PIXEL; axis < CT_VIEW_AXES; axis++)
        if (axis < CT_VIEW_TAP || axis == channel)
            copy.rows[copy.rank++] =
                (ct_copy_axis){block->count[axis], ct_in_elements(operand, operand->stride[axis]),
                               .bias = operand->places[axis]};
    return copy;
}

void ct_finish_sums(const ct_tiling *tiling, const ct_call *call, const ct_dense_fusion *fusion,
                    const ct_block *block, char *sums)
{
    const ct_view *view = &tiling->view;
    ct_output_fusion output = *fusion->output;
    if (tiling->buffers_sums) {
        ct_copy copy = {.tensor = call->out, .scratch = sums};
        describe(&copy, view, &view->result, block, &tiling->sums, CT_VIEW_COLUMN);
        if (view->result.dtype != view->word) { /* it is rounded only once */
            copy_panels(tiling, &tiling->sums, &copy,
                        &(mover){.output = &output, .part = fusion->part});
            return;
        }
        /* Words are transposed faster, and finished in longer runs, by themselves. */
        ct_epilogue scaling = {.dtype = view->word,
                               .features = output.epilogue.features & CT_WITH_SCALING};
        ct_leave_scaling_to_tiles(&output.epilogue, &scaling.alpha, &scaling.beta);
        copy_panels(tiling, &tiling->sums, &copy, &(mover){.epilogue = &scaling});
    }
    const ct_copy box = box_in_place(call->out, &view->result, CT_VIEW_COLUMN, block);
    ct_finish_fused(&output, &box, fusion->part);
}

void ct_sum_input(const ct_tiling *tiling, const ct_call *call, const ct_dense_fusion *fusion,
                  const ct_view_operand *input, const ct_block *block)
{
    const int channel = input == &tiling->view.source ? CT_VIEW_CHANNEL : CT_VIEW_COLUMN;
    const ct_copy box = box_in_place(ct_input(call, input), input, channel, block);
    ct_sum_box(fusion->inputs[input->is_b].kernels, &box, fusion->part);
}

void ct_prefetch_block(ct_prefetcher *prefetcher, const void *data, const ct_view_operand *operand,
                       const ct_block *block)
{
    ct_copy box = {.tensor = (void *)data,
                   .dtype = operand->dtype,
                   .offset = ct_in_elements(operand, ct_block_offset(block, operand)),
                   .lanes = {.count = operand->partner ? 2 : 1, .tensor = operand->partner / 2}};
    for (int axis = CT_VIEW_PIXEL; axis < CT_VIEW_AXES; axis++)
        if (block->count[axis] != 1 && operand->stride[axis] != 0)
            box.rows[box.rank++] = (ct_copy_axis){
                block->count[axis], .tensor = ct_in_elements(operand, operand->stride[axis])};
    ct_prefetch_box(prefetcher, &box, CT_CACHE_LINE);
}

void ct_prefetch_during(ct_prefetcher *prefetcher, const ct_tiling *tiling, const ct_block *block)
{
    if (prefetcher->first == prefetcher->end)
        return;
    /* A batch of streaming tiles fetches about as often as one of the others. */
    const float rows = tiling->streams ? CT_STREAM_TURN * CT_TILE_ROWS : CT_TILE_ROWS;
    const float tiles = (float)ct_volume(block->count, tiling->row_axis) / rows *
                        (float)ct_ceil_div(block->count[CT_VIEW_COLUMN], tiling->width);
    ct_pace_for_tiles(prefetcher, tiles,
                      (float)ct_volume(block->count, tiling->term_axis) * tiling->density);
}
