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

void ct_grouped_run_bands(const ct_grouped_slice *slice)
{
    const ct_grouped_state *state = slice->run->state;
    const ct_grouped_shape *shape = &state->shape;
    const ct_problem *problem = shape->problem;
    const bool is_wgrad = problem->pass == CONVTUNE_WGRAD;
    ct_image_box source = ct_box_of(shape, slice->units, true);
    ct_image_box target = ct_box_of(shape, slice->units, false);
    const int64_t bias_stride = ct_channel_stride(&problem->bias, CT_CHANNEL);
    const bool prefetches = state->prefetches && !(state->stages_source && state->stages_target);
    ct_band band = {
        .filter = slice->filter,
        .dtype = shape->is_fused ? shape->staging->word : shape->source->dtype,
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
        const void *sources = ct_read_box(slice, CT_A, &source, false);
        const void *targets =
            is_wgrad ? ct_read_box(slice, CT_B, &target, false) : ct_open_box(slice, &target);
        band.source = corner_of(&source, sources, bytes);
        band.target = corner_of(&target, targets, bytes);
        band.rows = band_axis(&shape->windows[HEIGHT], &source, &target, HEIGHT, bytes);
        band.columns = band_axis(&shape->windows[WIDTH], &source, &target, WIDTH, bytes);
        if (is_wgrad) {
            shape->band->correlate(&band);
        } else {
            shape->band->convolve(&band);
            ct_close_box(slice, &target);
        }
    }
}
