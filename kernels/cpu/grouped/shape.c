/* A grouped convolution's channels as vectors, and its dimensions as sliding windows. */
#include "kernels/cpu/grouped/plan.h"

/* Keeps products with a tensor's strides within 64 bits. */
enum { MAX_STEP = 1 << 13 };

static void choose_lanes(ct_grouped_shape *shape, const ct_strip_kernels *kernels)
{
    const int64_t lanes = kernels->lanes;
    const int64_t widest = ct_max(shape->group_sources, shape->group_targets);
    shape->lanes = lanes;
    shape->reads_halves = kernels->reads_halves;
    shape->unit_groups = ct_max(lanes / widest, 1);
    shape->units = ct_ceil_div(shape->source->size[CT_GROUP], shape->unit_groups);
    shape->unit_floats = ct_round_up(shape->unit_groups * shape->group_targets, lanes);
    if (shape->unit_groups > 1)
        shape->mode = widest == 1 ? CT_LANES_DIRECT : CT_LANES_PERMUTED;
    else if (shape->group_targets % (2 * lanes) == 0 && kernels->modes[CT_LANES_PAIRED].pixels > 0)
        shape->mode = CT_LANES_PAIRED;
    else
        shape->mode = CT_LANES_BROADCAST;
    shape->kernel = &kernels->modes[shape->mode];
}

/* Packed rows follow the tensor's own order, so that packing them is one transposition. */
static bool lay_out_filter(ct_grouped_shape *shape, ct_error *why)
{
    const ct_tensor *w = &shape->problem->w;
    shape->taps = 1;
    shape->tap_stride = 1;
    for (int axis = CT_WIDTH; axis >= CT_DEPTH; axis--) {
        if (w->size[axis] > 1 && shape->taps == 1)
            shape->tap_stride = w->stride[axis];
        else if (w->size[axis] > 1 && w->stride[axis] != shape->taps * shape->tap_stride)
            return ct_decline(why, "the filter's taps are not evenly spaced in memory");
        shape->taps *= w->size[axis];
    }
    const bool taps_are_inner = shape->tap_stride == 1 || shape->problem->pass == CONVTUNE_DGRAD;
    shape->tap_pitch = shape->unit_floats * (taps_are_inner ? 1 : shape->group_sources);
    shape->channel_pitch = shape->unit_floats * (taps_are_inner ? shape->taps : 1);
    shape->unit_pitch = shape->unit_floats * shape->taps * shape->group_sources;
    return true;
}

static ct_phase_taps reversed(ct_phase_taps taps)
{
    const int64_t last = ct_max(taps.count - 1, 0);
    return (ct_phase_taps){taps.count, taps.first + last * taps.step, -taps.step,
                           taps.source + last * taps.source_step, -taps.source_step};
}

static bool describe_window(ct_grouped_shape *shape, int d, ct_error *why)
{
    const ct_problem *problem = shape->problem;
    const int64_t stride = problem->stride[d], dilation = problem->dilation[d];
    const int64_t taps = problem->w.size[CT_DEPTH + d], pad = problem->pad_low[d];
    const bool is_dgrad = problem->pass == CONVTUNE_DGRAD;
    const int64_t most = is_dgrad ? CT_MAX_PHASES : MAX_STEP;
    if (stride > most || dilation > MAX_STEP)
        return ct_decline(why, "needs a stride of at most %d and a dilation of at most %d",
                          (int)most, MAX_STEP);
    ct_window *window = &shape->windows[d];
    window->source_size = shape->source->size[CT_DEPTH + d];
    window->target_size = shape->target->size[CT_DEPTH + d];
    window->source_step = is_dgrad ? 1 : stride;
    window->target_step = is_dgrad ? stride : 1;
    window->reach = (taps - 1) * dilation;
    window->before = is_dgrad ? window->reach - pad : pad;
    window->phase_count = (int)window->target_step;
    for (int phase = 0; phase < window->phase_count; phase++)
        window->phases[phase] = is_dgrad ? reversed(ct_phase_taps_of(problem, d, phase))
                                         : (ct_phase_taps){taps, 0, 1, -pad, dilation};
    return true;
}

ct_range ct_source_range(const ct_window *window, ct_range target)
{
    const int64_t low = target.first * window->source_step - window->before;
    const int64_t high = low + (target.count - 1) * window->source_step + window->reach;
    const int64_t first = ct_max(ct_ceil_div(low, window->target_step), 0);
    const int64_t end = ct_min(ct_floor_div(high, window->target_step) + 1, window->source_size);
    return first < end ? (ct_range){first, end - first} : (ct_range){0, 0};
}

/* There are kernels for 1, 2, 3, 5 and 7 taps. One tap shares no load, so it is avoided. */
int ct_segment_taps(const ct_grouped_shape *shape, int64_t remaining)
{
    const int most = shape->kernel->taps;
    if (remaining == 4 || (remaining == 6 && most > 3))
        return (int)remaining / 2;
    return remaining == 8 && most > 5 ? 5 : (int)ct_min(remaining, most);
}

/* A dilation slides only over pixels equally far apart. If too few are, each tap goes alone. */
static bool choose_periods(ct_grouped_shape *shape, ct_error *why)
{
    const ct_window *window = &shape->windows[CT_SPATIAL - 1];
    int64_t taps = 0, tap_step = 1;
    for (int phase = 0; phase < window->phase_count; phase++) {
        taps = ct_max(taps, window->phases[phase].count);
        tap_step = ct_max(tap_step, window->phases[phase].source_step);
    }
    const int64_t common = ct_common_divisor(window->source_step, tap_step);
    const int64_t pixels = window->target_size / window->target_step;
    shape->pixel_period = tap_step / common;
    shape->tap_period = ct_min(window->source_step / common, taps);
    if (shape->pixel_period > 1 &&
        (shape->tap_period == taps || pixels < 7 * shape->pixel_period)) {
        shape->pixel_period = 1;
        shape->tap_period = taps;
    }
    const int64_t segments =
        shape->tap_period * ct_ceil_div(ct_ceil_div(taps, shape->tap_period), shape->kernel->taps);
    /* A remainder of 4 or 6 taps takes one more segment. */
    const int64_t extra = shape->mode == CT_LANES_DIRECT && taps > shape->tap_period;
    if ((segments + extra * shape->tap_period) * shape->problem->w.size[CT_DEPTH] > CT_MAX_SEGMENTS)
        return ct_decline(why, "the filter is too wide or too deep");
    return true;
}

bool ct_grouped_shape_of(const ct_problem *problem, ct_isa isa, ct_grouped_shape *shape,
                         ct_error *why)
{
    const bool is_dgrad = problem->pass == CONVTUNE_DGRAD;
    shape->problem = problem;
    shape->source = is_dgrad ? &problem->y : &problem->x;
    shape->target = is_dgrad ? &problem->x : &problem->y;
    shape->group_sources = shape->source->size[CT_CHANNEL];
    shape->group_targets = shape->target->size[CT_CHANNEL];
    shape->copies = CT_ISA_SELECT(ct_lane_ops, isa);
    choose_lanes(shape, CT_ISA_SELECT(ct_strip_kernels, isa));
    for (int d = 0; d < CT_SPATIAL; d++)
        if (!describe_window(shape, d, why))
            return false;
    return lay_out_filter(shape, why) && choose_periods(shape, why);
}
