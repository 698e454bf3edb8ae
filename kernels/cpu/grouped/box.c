/* Locates a tile's boxes, and moves them through the staging or the fusion layer. */
#include "kernels/cpu/grouped/box.h"

ct_image_box ct_box_of(const ct_grouped_shape *shape, ct_range units, bool is_source)
{
    const ct_tensor *tensor = is_source ? shape->source : shape->target;
    const int64_t per_group = tensor->size[CT_CHANNEL], per_unit = per_group * shape->unit_groups;
    const int64_t first = units.first * per_unit, all = per_group * tensor->size[CT_GROUP];
    return (ct_image_box){.tensor = tensor,
                          .channels = {first, ct_min(units.count * per_unit, all - first)},
                          .touched = ct_channels_touched(shape, units.count, per_group),
                          .holds_pairs = is_source && shape->word_sources == 2};
}

static int64_t tensor_origin(const ct_image_box *box)
{
    return box->image * box->tensor->stride[CT_OUTER] +
           box->channels.first * ct_channel_stride(box->tensor, CT_CHANNEL);
}

void ct_use_in_place(ct_image_box *box)
{
    box->stage = NULL;
    box->origin = tensor_origin(box);
    for (int d = 0; d < CT_SPATIAL; d++)
        box->pitch[d] = box->tensor->stride[CT_DEPTH + d];
}

static void use_stage(const ct_grouped_shape *shape, ct_image_box *box, void *stage)
{
    int64_t pitch = ct_stage_pitch(shape, box->touched);
    box->stage = stage;
    box->origin = 0;
    for (int d = WIDTH; d >= DEPTH; d--) {
        box->pitch[d] = pitch;
        box->origin -= box->ranges[d].first * pitch;
        pitch *= box->ranges[d].count;
    }
}

/* Idle lanes may read a neighbour's channels, but nothing beyond the tensor. */
static bool reads_past_end(const ct_image_box *box)
{
    if (box->touched == box->channels.count)
        return false;
    int64_t end = tensor_origin(box) + box->touched;
    for (int d = 0; d < CT_SPATIAL; d++) {
        const int64_t stride = box->tensor->stride[CT_DEPTH + d];
        end += (box->ranges[d].first + (stride > 0 ? box->ranges[d].count - 1 : 0)) * stride;
    }
    return end > ct_tensor_span(box->tensor) - ct_tensor_origin(box->tensor);
}

ct_copy ct_box_copy(const ct_image_box *box, const void *data)
{
    ct_copy copy = {
        .tensor = (void *)data,
        .dtype = box->tensor->dtype,
        .scratch = box->stage,
        .offset = tensor_origin(box),
        .lanes = {box->channels.count, ct_channel_stride(box->tensor, CT_CHANNEL), 1, 0},
        .rank = CT_SPATIAL};
    for (int d = 0; d < CT_SPATIAL; d++) {
        const int64_t stride = box->tensor->stride[CT_DEPTH + d];
        copy.rows[WIDTH - d] = (ct_copy_axis){box->ranges[d].count, stride, box->pitch[d], 0};
        copy.offset += box->ranges[d].first * stride;
    }
    return copy;
}

ct_range ct_tiles_of(const ct_grouped_state *state, int64_t slice)
{
    const int64_t each = state->tiles / state->slices, extra = state->tiles % state->slices;
    return (ct_range){slice * each + ct_min(slice, extra), each + (slice < extra)};
}

static void locate_target(const ct_grouped_state *state, int64_t tile, ct_image_box *target)
{
    for (int d = WIDTH; d >= DEPTH; d--) {
        const int64_t first = tile % state->tiles_along[d] * state->tile[d];
        const int64_t left = state->shape.windows[d].target_size - first;
        tile /= state->tiles_along[d];
        target->ranges[d] = (ct_range){first, ct_min(state->tile[d], left)};
    }
    target->image = tile;
}

void ct_locate_tile(const ct_grouped_state *state, int64_t tile, ct_image_box *source,
                    ct_image_box *target)
{
    locate_target(state, tile, target);
    for (int d = 0; d < CT_SPATIAL; d++)
        source->ranges[d] = ct_source_range(&state->shape.windows[d], target->ranges[d]);
    source->image = target->image;
}

static void *stage_of(const ct_grouped_slice *slice, bool is_source)
{
    const ct_grouped_state *state = slice->run->state;
    return ct_words_after(state->shape.staging, slice->stages, is_source ? 0 : state->source_words);
}

/* The fusion layer finds a box's vectors and sums by the places of its channels. */
static void set_places(ct_copy *copy, const ct_image_box *box, const ct_tensor *vector)
{
    copy->bias = ct_first_place(box, vector);
    copy->lanes.bias = 1;
}

/* For a bias gradient, whose places have no samples even where the prologue's do. */
static void sum_stage(const ct_grouped_slice *slice, const ct_image_box *box)
{
    const int64_t pixels =
        box->ranges[DEPTH].count * box->ranges[HEIGHT].count * box->ranges[WIDTH].count;
    const ct_copy stage = {.tensor = box->stage,
                           .dtype = slice->run->state->shape.staging->word,
                           .bias = box->channels.first,
                           .lanes = {box->channels.count, 1, 1, 1},
                           .rank = 1,
                           .rows = {{pixels, box->pitch[WIDTH], 0, 0}}};
    ct_sum_box(slice->run->inputs[CT_B].kernels, &stage, slice->part);
}

const void *ct_read_box(const ct_grouped_slice *slice, ct_role input, ct_image_box *box,
                        bool reads_idle_lanes)
{
    const ct_grouped_state *state = slice->run->state;
    const ct_grouped_shape *shape = &state->shape;
    const void *data = slice->run->call->operands[input];
    const bool must_stage = input == CT_A ? state->stages_source : state->stages_target;
    if (!must_stage && !(reads_idle_lanes && reads_past_end(box))) {
        ct_use_in_place(box);
        return data;
    }
    use_stage(shape, box, stage_of(slice, input == CT_A));
    ct_copy copy = ct_box_copy(box, data);
    if (box->holds_pairs) {
        copy.pairing = CT_PAIRED, copy.partner = copy.lanes.tensor;
        copy.lanes.count /= 2, copy.lanes.tensor *= 2;
        box->origin *= 2;
        for (int d = 0; d < CT_SPATIAL; d++)
            box->pitch[d] *= 2;
    }
    /* Garbage in idle lanes could raise floating-point exceptions, or be subnormal and slow. */
    const int64_t words = box->holds_pairs ? box->touched / 2 : box->touched;
    copy.zeros = ct_round_up(words, shape->lanes) - copy.lanes.count;
    const ct_prologue *prologue = &shape->problem->fusion.prologue[input];
    if (ct_has_prologue(prologue)) {
        set_places(&copy, box, &prologue->vector);
        ct_load_fused(&slice->run->inputs[input], &copy, NULL);
    } else {
        shape->staging->load(&copy);
    }
    if (input == CT_B && slice->part)
        sum_stage(slice, box);
    return box->stage;
}

void *ct_open_box(const ct_grouped_slice *slice, ct_image_box *box)
{
    const ct_grouped_state *state = slice->run->state;
    if (!state->stages_target) {
        ct_use_in_place(box);
        return slice->run->call->out;
    }
    use_stage(&state->shape, box, stage_of(slice, false));
    return box->stage;
}

void ct_close_box(const ct_grouped_slice *slice, const ct_image_box *box)
{
    const ct_grouped_run *run = slice->run;
    const ct_grouped_shape *shape = &run->state->shape;
    if (!shape->is_fused && !box->stage)
        return;
    ct_copy copy = ct_box_copy(box, run->call->out);
    if (shape->is_fused) {
        set_places(&copy, box, &shape->problem->fusion.sums);
        ct_finish_fused(&run->output, &copy, slice->part);
        return;
    }
    copy.lanes.bias = ct_channel_stride(&shape->problem->bias, CT_CHANNEL);
    copy.bias = box->channels.first * copy.lanes.bias;
    shape->staging->store(&copy, &run->output.epilogue);
}
