/* Runs the tiles of a slice, cut into strips. */
#include "kernels/cpu/grouped/box.h"

typedef struct tile_walk {
    const ct_grouped_shape *shape;
    ct_image_box source, target;
    bool separates_taps;
    ct_runs queues[2];
    ct_prefetcher prefetchers[2];
    ct_strips strips;
} tile_walk;

static void list_rows(tile_walk *walk)
{
    const ct_grouped_shape *shape = walk->shape;
    const ct_range rows = walk->target.ranges[HEIGHT];
    const int64_t filter_pitch = shape->problem->w.size[CT_WIDTH] * shape->tap_pitch;
    ct_strips *strips = &walk->strips;
    strips->row_count = (int)rows.count;
    for (int i = 0; i < strips->row_count; i++) {
        const ct_taps taps = ct_window_taps_inside(&shape->windows[HEIGHT], rows.first + i);
        strips->rows[i] = (ct_strip_row){.target = (rows.first + i) * walk->target.pitch[HEIGHT]};
        if (taps.count == 0)
            continue;
        strips->rows[i].source = taps.source * walk->source.pitch[HEIGHT];
        strips->rows[i].filter = taps.first * filter_pitch;
        strips->rows[i].filter_rows = taps.count;
        strips->source_row_pitch = taps.source_step * walk->source.pitch[HEIGHT];
        strips->filter_row_pitch = taps.step * filter_pitch;
    }
}

static void run_strip(tile_walk *walk, int64_t depth, ct_range strip, ct_taps taps)
{
    const ct_grouped_shape *shape = walk->shape;
    const ct_strip_window *window = &shape->windows[WIDTH];
    const ct_tensor *w = &shape->problem->w;
    const ct_taps layers = ct_window_taps_inside(&shape->windows[DEPTH], depth);

    ct_strips *strips = &walk->strips;
    strips->pixels = (int)strip.count;
    strips->tap_pitch =
        (window->fused_taps == CT_DOUBLING_TAPS ? -1 : taps.step * window->tap_period) *
        shape->tap_pitch;
    strips->target_offset = walk->target.origin + depth * walk->target.pitch[DEPTH] +
                            strip.first * walk->target.pitch[WIDTH];
    const ct_offsets offsets = {
        .source = walk->source.origin,
        .source_pitch = walk->source.pitch[WIDTH],
        .filter_pitch = shape->tap_pitch,
        .source_layer_pitch = walk->source.pitch[DEPTH],
        .filter_layer_pitch = w->size[CT_HEIGHT] * w->size[CT_WIDTH] * shape->tap_pitch,
    };
    strips->segment_count =
        ct_list_segments(window, layers, taps, strip.count, &offsets, strips->segments);
    if (shape->problem->pass == CONVTUNE_WGRAD)
        shape->kernel->correlate(strips);
    else
        shape->kernel->convolve(strips);
}

/* Depthwise strips do without: they have too little arithmetic to hide these prefetches. */
static void aim_at_next_unit(const ct_grouped_shape *shape, ct_strips *strips)
{
    const int64_t unit_bytes = strips->unit_sources * ct_dtype_bytes(strips->source_dtype);
    const int64_t lines = shape->mode == CT_LANES_DIRECT   ? 0
                          : shape->mode == CT_LANES_PAIRED ? 2
                                                           : 1;
    strips->source_ahead = ct_round_up(unit_bytes, CT_CACHE_LINE);
    strips->target_ahead = lines * CT_CACHE_LINE;
}

static void run_strips(tile_walk *walk)
{
    const ct_grouped_shape *shape = walk->shape;
    const ct_strip_window *window = &shape->windows[WIDTH];
    const ct_range planes = walk->target.ranges[DEPTH];
    walk->strips.position_pitch = ct_position_step(window) * walk->source.pitch[WIDTH];
    walk->strips.pixel_pitch = ct_pixel_step(window) * walk->target.pitch[WIDTH];
    walk->strips.source_dtype = walk->source.stage && !walk->source.holds_pairs
                                    ? shape->staging->word
                                    : shape->source->dtype;
    walk->strips.target_dtype = walk->target.stage ? shape->staging->word : shape->target->dtype;
    list_rows(walk);
    aim_at_next_unit(shape, &walk->strips);
    for (int64_t depth = planes.first; depth < planes.first + planes.count; depth++) {
        ct_strip_cutter cutter = ct_strip_cutter_of(window, walk->target.ranges[WIDTH]);
        while (ct_cut_strip(&cutter)) {
            const ct_taps taps = ct_window_taps(window, cutter.strip.first);
            if (walk->separates_taps && cutter.strip.count < window->strip_pixels)
                for (int64_t tap = 0; tap < taps.count; tap++)
                    run_strip(walk, depth, cutter.strip, ct_single_tap(taps, tap));
            else
                run_strip(walk, depth, cutter.strip, taps);
        }
    }
}

/* Drops the rows that the tile above has already read. */
static void leave_out_halo(ct_image_box *next, const ct_image_box *last)
{
    const int64_t last_end = last->ranges[HEIGHT].first + last->ranges[HEIGHT].count;
    ct_range *rows = &next->ranges[HEIGHT];
    if (rows->first > last->ranges[HEIGHT].first && rows->first < last_end)
        *rows = (ct_range){last_end, rows->first + rows->count - last_end};
}

/* How often a strip prefetches, at least on average. Long bursts would stall its arithmetic. */
static int64_t turns_in_strip(const ct_grouped_shape *shape)
{
    if (shape->mode == CT_LANES_DIRECT)
        return 1;
    const double rows =
        ct_window_mean_taps(&shape->windows[DEPTH]) * ct_window_mean_taps(&shape->windows[HEIGHT]);
    return ct_max((int64_t)rows, 1) * shape->windows[WIDTH].tap_period *
           ct_ceil_div(shape->group_sources, shape->lanes);
}

static void look_ahead(const ct_grouped_state *state, const ct_call *call, tile_walk *walk,
                       int64_t tile)
{
    const ct_grouped_shape *shape = &state->shape;
    walk->strips.prefetchers = state->prefetches && tile < state->tiles ? walk->prefetchers : NULL;
    if (!walk->strips.prefetchers)
        return;
    const ct_range *ranges = walk->target.ranges;
    const int64_t vectors = walk->strips.units * shape->unit_words / shape->lanes;
    const int64_t steps = ranges[DEPTH].count * ranges[HEIGHT].count *
                          ct_ceil_div(ranges[WIDTH].count, shape->kernel->pixels) * vectors /
                          (shape->mode == CT_LANES_PAIRED ? 2 : 1);
    ct_image_box source = walk->source, target = walk->target;
    ct_locate_tile(state, tile, &source, &target);
    leave_out_halo(&source, &walk->source);
    const ct_copy boxes[] = {
        ct_box_copy(&source, call->a),
        ct_box_copy(&target, shape->problem->pass == CONVTUNE_WGRAD ? call->b : call->out)};
    for (int i = 0; i < CT_COUNT(boxes); i++) {
        walk->prefetchers[i] = ct_prefetcher_in(&walk->queues[i], 1);
        ct_prefetch_box(&walk->prefetchers[i], &boxes[i], 0);
        walk->strips.prefetch_lines[i] =
            ct_lines_per_turn(&walk->prefetchers[i], steps * turns_in_strip(shape));
    }
}

static void run_tile(const ct_grouped_slice *slice, tile_walk *walk)
{
    walk->strips.source = ct_read_box(slice, CT_A, &walk->source, true);
    if (walk->shape->problem->pass == CONVTUNE_WGRAD) {
        walk->strips.target = (void *)ct_read_box(slice, CT_B, &walk->target, true);
        run_strips(walk);
        return;
    }
    walk->strips.target = ct_open_box(slice, &walk->target);
    run_strips(walk);
    ct_close_box(slice, &walk->target);
}

void ct_grouped_run_strips(const ct_grouped_slice *slice)
{
    const ct_grouped_state *state = slice->run->state;
    const ct_grouped_shape *shape = &state->shape;
    tile_walk walk; /* no initializer, which would clear the long lists */
    walk.shape = shape;
    walk.source = ct_box_of(shape, slice->units, true);
    walk.target = ct_box_of(shape, slice->units, false);
    walk.separates_taps = slice->separates_taps;

    ct_strips *strips = &walk.strips;
    strips->filter = slice->filter;
    strips->fused_taps = shape->windows[WIDTH].fused_taps;
    strips->rounds_in_hardware = shape->uses_bf16_instructions;
    strips->units = slice->units.count;
    strips->group_sources = shape->group_sources;
    strips->group_targets = shape->group_targets;
    strips->unit_sources = shape->group_sources * shape->unit_groups;
    strips->unit_targets = shape->group_targets * shape->unit_groups;
    strips->target_channels = walk.target.channels.count;
    strips->unit_pitch = shape->unit_pitch;
    strips->channel_pitch = shape->channel_pitch;
    strips->epilogue = slice->run->early;
    strips->finishes =
        !ct_is_plain(&strips->epilogue) || strips->epilogue.dtype != shape->staging->word;
    strips->bias_stride = ct_channel_stride(&shape->problem->bias, CT_CHANNEL);
    strips->bias_offset = walk.target.channels.first * strips->bias_stride;

    const ct_range tiles = ct_tiles_of(state, slice->number);
    for (int64_t tile = tiles.first; tile < tiles.first + tiles.count; tile++) {
        ct_locate_tile(state, tile, &walk.source, &walk.target);
        look_ahead(state, slice->run->call, &walk, tile + 1);
        run_tile(slice, &walk);
    }
}
