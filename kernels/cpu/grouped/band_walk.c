/* Runs the tiles of a slice as bands. */
#include "kernels/cpu/grouped/box.h"

/* How far a band prefetches, in vectors of channels times a block's columns. That much work takes
 * about as long as a load from memory, and more would push what is in use out of L1. */
enum { BAND_LEAD = 10 };

/* To a band, each box is a whole image, so that it reads nothing outside a stage. */
static ct_band_axis band_axis(const ct_strip_window *window, const ct_image_box *source,
                              const ct_image_box *target, int d, int64_t bytes)
{
    const int64_t moved = source->ranges[d].first * window->target_step -
                          target->ranges[d].first * window->source_step;
    return (ct_band_axis){target->ranges[d].count, source->ranges[d].count, window->before + moved,
                          source->pitch[d] * bytes, target->pitch[d] * bytes};
}

static char *corner_of(const ct_image_box *box, const void *data, int64_t bytes)
{
    return (char *)data + bytes * (box->origin + box->ranges[HEIGHT].first * box->pitch[HEIGHT] +
                                   box->ranges[WIDTH].first * box->pitch[WIDTH]);
}

static ct_band_fusion norm_at(const ct_norm_vectors *norm, const ct_tensor *vector,
                              const ct_image_box *box)
{
    if (!norm->scale)
        return (ct_band_fusion){0};
    const int64_t place = ct_first_place(box, vector);
    return (ct_band_fusion){(const float *)norm->center + place, (const float *)norm->scale + place,
                            .shift = (const float *)norm->shift + place};
}

static void set_partner(ct_band_fusion *fusion, const void *image, const void *partner)
{
    fusion->has_partner = partner != NULL;
    fusion->partner = (int64_t)((uintptr_t)partner - (uintptr_t)image);
}

/* Gives the band an input's box, and its prologue if the band applies that. */
static const void *read_input(const ct_grouped_slice *slice, ct_role input, ct_image_box *box,
                              ct_band_fusion *fusion)
{
    const ct_grouped_run *run = slice->run;
    const ct_grouped_shape *shape = &run->state->shape;
    if (!(input == CT_A ? shape->band_fuses_source : shape->band_fuses_target))
        return ct_read_box(slice, input, box, false);
    const ct_prologue *prologue = &shape->problem->fusion.prologue[input];
    const ct_prologue_operands *operands = &run->inputs[input].operands;
    *fusion = norm_at(&operands->norm, &prologue->vector, box);
    fusion->activation = prologue->activation;
    set_partner(fusion, run->call->operands[input], operands->addend);
    if (operands->addend)
        fusion->addend_scale =
            (const float *)operands->addend_scale + ct_first_place(box, &prologue->vector);
    ct_use_in_place(box);
    return run->call->operands[input];
}

static void set_gate(const ct_grouped_slice *slice, const ct_image_box *box, ct_band *band)
{
    const ct_output_fusion *output = &slice->run->output;
    const ct_tensor *vector = &slice->run->state->shape.problem->fusion.sums;
    band->target_fusion = norm_at(&output->gate_norm, vector, box);
    band->target_fusion.activation = output->gate_activation;
    set_partner(&band->target_fusion, slice->run->call->out, output->gate_input);
    ct_part *part = slice->part;
    if (!part)
        return;
    band->gate_sums[0] =
        part->values + ct_part_step(part, ct_first_place(box, vector) - part->first);
    band->gate_sums[1] = band->gate_sums[0] + ct_part_length(part);
}

void ct_grouped_run_bands(const ct_grouped_slice *slice)
{
    const ct_grouped_state *state = slice->run->state;
    const ct_grouped_shape *shape = &state->shape;
    const ct_problem *problem = shape->problem;
    const bool is_wgrad = problem->pass == CONVTUNE_WGRAD;
    ct_image_box source = ct_box_of(shape, slice->units, true);
    ct_image_box target = ct_box_of(shape, slice->units, false);
    const int64_t bias_stride = ct_channel_stride(&problem->bias, CT_CHANNEL);
    const bool prefetches =
        state->prefetches && !(ct_usually_stages(state, true) && ct_usually_stages(state, false));
    ct_band band = {
        .filter = slice->filter,
        .dtype = shape->is_fused ? shape->staging->word : shape->source->dtype,
        .gate_scratch =
            ct_words_after(shape->staging, slice->filter, slice->units.count * shape->unit_pitch),
        .flips_filter = problem->pass == CONVTUNE_DGRAD,
        .channels = target.channels.count,
        .epilogue = slice->run->early,
        .bias_offset = target.channels.first * bias_stride,
        .bias_stride = bias_stride,
        .rounds_in_hardware = shape->uses_bf16_instructions,
        .prefetch_vectors = prefetches ? BAND_LEAD / shape->band->columns : 0,
        .bypasses_cache = state->bypasses_cache,
    };
    const int64_t bytes = ct_dtype_bytes(band.dtype);
    const ct_range tiles = ct_tiles_of(state, slice->number);
    for (int64_t tile = tiles.first; tile < tiles.first + tiles.count; tile++) {
        ct_locate_tile(state, tile, &source, &target);
        const void *sources = read_input(slice, CT_A, &source, &band.source_fusion);
        const void *targets = is_wgrad ? read_input(slice, CT_B, &target, &band.target_fusion)
                                       : ct_open_box(slice, &target);
        band.source = corner_of(&source, sources, bytes);
        band.target = corner_of(&target, targets, bytes);
        band.rows = band_axis(&shape->windows[HEIGHT], &source, &target, HEIGHT, bytes);
        band.columns = band_axis(&shape->windows[WIDTH], &source, &target, WIDTH, bytes);
        if (is_wgrad) {
            shape->band->correlate(&band);
        } else if (shape->band_fuses_target) {
            set_gate(slice, &target, &band);
            shape->band->convolve(&band);
        } else {
            shape->band->convolve(&band);
            ct_close_box(slice, &target);
        }
    }
}
