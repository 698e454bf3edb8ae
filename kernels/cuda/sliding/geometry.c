/* Turns a pass of a convolution into a sliding kernel's boxes, runs and target. */
#include "kernels/cuda/sliding/geometry.h"

#include "kernels/cuda/device.h"

enum { LARGEST_GEOMETRY = 2048, MOST_BYTES = 1 << 20 };

bool ct_sliding_applies(const ct_problem *problem, ct_error *why)
{
    if (problem->is_gemm)
        return ct_decline(why, "it is for convolutions");
    if (!ct_cuda_sums_in_f32(problem, why))
        return false;
    for (int d = 0; d < CT_SPATIAL; d++) {
        const int64_t step = ct_max(problem->stride[d], problem->dilation[d]);
        const int64_t pad = ct_max(ct_abs(problem->pad_low[d]), ct_abs(problem->pad_high[d]));
        if (ct_max(problem->w.size[CT_DEPTH + d], ct_max(step, pad)) > LARGEST_GEOMETRY)
            return ct_decline(why, "filter, stride, dilation and padding may be %d at most",
                              LARGEST_GEOMETRY);
    }
    return ct_cuda_fits_32_bits(problem, why);
}

static bool has_pixels_of(const ct_tensor *tensor, int64_t bytes)
{
    const int64_t unit = bytes / ct_dtype_bytes(tensor->dtype);
    bool fits =
        ct_tensor_is_contiguous(tensor, CT_CHANNEL) &&
        (tensor->size[CT_GROUP] == 1 || tensor->stride[CT_GROUP] == tensor->size[CT_CHANNEL]) &&
        ct_all_channels(tensor) % unit == 0 && tensor->stride[CT_OUTER] % unit == 0;
    for (int axis = CT_DEPTH; axis < CT_AXES; axis++)
        fits &= tensor->stride[axis] % unit == 0;
    return fits;
}

bool ct_has_chunks(const ct_tensor *tensor) { return has_pixels_of(tensor, 16); }

bool ct_has_words(const ct_tensor *tensor)
{
    return has_pixels_of(tensor, 4) &&
           ct_all_channels(tensor) * ct_dtype_bytes(tensor->dtype) >= 16;
}

static int64_t channel_stride(const ct_tensor *tensor)
{
    return tensor->stride[tensor->size[CT_CHANNEL] > 1 ? CT_CHANNEL : CT_GROUP];
}

bool ct_has_even_channels(const ct_tensor *tensor)
{
    return tensor->size[CT_GROUP] == 1 ||
           tensor->stride[CT_GROUP] == tensor->size[CT_CHANNEL] * channel_stride(tensor);
}

bool ct_has_planes(const ct_tensor *tensor)
{
    return ct_tensor_is_contiguous(tensor, CT_WIDTH) && ct_all_channels(tensor) >= 4 &&
           ct_has_even_channels(tensor);
}

int ct_row_piece(const ct_tensor *tensor, int64_t alignment)
{
    int64_t steps = tensor->size[CT_WIDTH] | ct_max(alignment / ct_dtype_bytes(tensor->dtype), 1);
    for (int axis = 0; axis < CT_WIDTH; axis++)
        steps |= tensor->size[axis] > 1 ? tensor->stride[axis] : 0;
    return tensor->stride[CT_WIDTH] == 1 ? (int)ct_gcd(steps & -steps, 4) : 1;
}

static bool is_backward(const ct_axis *axis) { return axis->kind >= CT_AXIS_BACKWARD; }

ct_axis ct_make_axis(const ct_problem *problem, int dimension, ct_axis_kind kind)
{
    const int along = CT_DEPTH + dimension;
    ct_axis axis = {
        .kind = kind,
        .window = ct_window_of(problem, dimension),
        .stride = (int)problem->stride[dimension],
        .dilation = (int)problem->dilation[dimension],
        .pad = (int)problem->pad_low[dimension],
        .taps = kind == CT_AXIS_UNFOLDED ? 1 : (int)problem->w.size[along],
        .phases = 1,
    };
    /* A position stands for one target of each phase. */
    const ct_range read =
        ct_sources_of(&axis.window, (ct_range){0, axis.window.spread}, (ct_range){0, axis.taps});
    axis.positions = (int)ct_phase_of(problem, dimension, 0).count;
    axis.step = (int)axis.window.stride;
    axis.origin = (int)read.first;
    axis.span = (int)read.count;
    if (kind == CT_AXIS_FOLDED)
        axis.taps = axis.span;
    else
        axis.phases = (int)ct_phases_along(problem, dimension);
    /* A tile is one position deep, so each slice under it is a plane. */
    axis.planes = dimension == 0 ? axis.span : (int)ct_min(axis.step, axis.span);
    axis.reach = (axis.span - 1) / axis.planes;
    return axis;
}

static ct_staged_box describe_box(const ct_tensor *tensor)
{
    ct_staged_box box = {.image_stride = (int)tensor->stride[CT_OUTER],
                         .channel_stride = (int)channel_stride(tensor),
                         .channels = (int)ct_all_channels(tensor)};
    for (int d = 0; d < CT_SPATIAL; d++) {
        box.size[d] = (int)tensor->size[CT_DEPTH + d];
        box.stride[d] = (int)tensor->stride[CT_DEPTH + d];
        box.step[d] = box.extent[d] = box.planes[d] = 1;
    }
    return box;
}

static ct_target describe_target(const ct_problem *problem, const ct_axis *axes)
{
    const ct_tensor *const out = ct_problem_out(problem), *const summed = ct_summed_tensor(problem);
    ct_target target = {
        .channel_stride = (int)channel_stride(summed),
        .channels = ct_make_divisor(ct_all_channels(summed)),
        .group_channels = ct_make_divisor(summed->size[CT_CHANNEL]),
        .is_direct = out->dtype == ct_problem_a(problem)->dtype && ct_has_even_channels(summed) &&
                     ct_only_with(ct_problem_features(problem), CT_LIGHT_EPILOGUE | CT_WITH_FUSION),
    };
    for (int axis = 0; axis < CT_AXES; axis++) {
        target.stride[axis] = (int)out->stride[axis];
        target.bias_stride[axis] = problem->has_bias ? (int)problem->bias.stride[axis] : 0;
        target.is_direct &= axis == CT_GROUP || axis == CT_CHANNEL || !target.bias_stride[axis];
    }
    for (int d = 0; d < CT_SPATIAL; d++) {
        target.size[d] = (int)out->size[CT_DEPTH + d];
        target.step[d] = is_backward(&axes[d]) ? axes[d].stride : 1;
    }
    target.row_stride = (int)(target.step[1] * out->stride[CT_HEIGHT]);
    target.column_stride = (int)(target.step[2] * out->stride[CT_WIDTH]);
    return target;
}

static ct_filter describe_filter(const ct_problem *problem, const ct_axis *width)
{
    const ct_tensor *const w = &problem->w;
    const int source = is_backward(width) ? CT_OUTER : CT_CHANNEL;
    const int run_step = width->stride % width->dilation ? 0 : width->stride / width->dilation;
    ct_filter filter = {
        .dtype = ct_problem_a(problem)->dtype,
        .group_stride = (int)w->stride[CT_GROUP],
        .source_stride = (int)w->stride[source],
        .target_stride = (int)w->stride[CT_OUTER + CT_CHANNEL - source],
        .run_step = is_backward(width) ? -run_step : run_step,
        .source_channels = ct_make_divisor(w->size[source]),
        .height = ct_make_divisor(w->size[CT_HEIGHT]),
        .width = ct_make_divisor(w->size[CT_WIDTH]),
    };
    for (int d = 0; d < CT_SPATIAL; d++) {
        filter.size[d] = (int)w->size[CT_DEPTH + d];
        filter.stride[d] = (int)w->stride[CT_DEPTH + d];
    }
    return filter;
}

void ct_describe_tensors(const ct_problem *problem, const ct_axis *axes, ct_sliding_params *params)
{
    params->images = (int)problem->x.size[CT_OUTER];
    params->source = describe_box(ct_problem_a(problem));
    params->second = describe_box(ct_summed_tensor(problem));
    params->target = describe_target(problem, axes);
    params->filter = describe_filter(problem, &axes[2]);
    params->split.outputs = (int)ct_tensor_elements(&problem->w);
    for (int d = 0; d < CT_SPATIAL; d++) {
        params->source.step[d] = axes[d].step;
        params->source.origin[d] = axes[d].origin;
        params->source.planes[d] = axes[d].planes;
    }
}

int64_t ct_lay_out_boxes(const ct_axis *axes, bool is_wgrad, int granule, ct_sliding_params *params)
{
    ct_staged_box *const source = &params->source, *const second = &params->second;
    const int64_t rows = params->tile_rows, columns = params->tile_columns;
    const int64_t pitch = columns + axes[2].reach, halo = axes[1].reach * pitch + axes[2].reach;
    const int64_t pixels = ct_round_up((rows - 1) * pitch + columns, granule);
    const int64_t planes = (int64_t)axes[0].planes * axes[1].planes * axes[2].planes;
    int64_t bytes =
        ct_saturating_mul(ct_saturating_mul(pixels + halo, planes), source->pixel_bytes);
    if (bytes > MOST_BYTES)
        return bytes;
    source->pitch = ct_make_divisor(pitch);
    source->plane_pixels = (int)(pixels + halo);
    source->extent[1] = (int)(rows - 1) * axes[1].step + axes[1].span;
    source->extent[2] = (int)(columns - 1) * axes[2].step + axes[2].span;
    if (is_wgrad) {
        second->shared_offset = (int)bytes;
        second->pitch = ct_make_divisor(granule > 1 ? pitch : columns);
        second->plane_pixels = (int)(granule > 1 ? pixels : rows * columns);
        second->extent[1] = (int)rows;
        second->extent[2] = (int)columns;
        bytes += (int64_t)second->plane_pixels * second->pixel_bytes;
    }
    params->free_shared = (int)bytes;
    return bytes;
}

int64_t ct_lay_out_results(ct_sliding_params *params)
{
    ct_staged_box *const box = &params->second;
    const int64_t rows = (int64_t)params->tile_rows * params->target.step[1];
    const int64_t columns = (int64_t)params->tile_columns * params->target.step[2];
    const int64_t bytes =
        ct_saturating_mul(rows * columns, params->target.step[0] * box->pixel_bytes);
    if (bytes > MOST_BYTES || params->free_shared > MOST_BYTES)
        return bytes;
    box->shared_offset = params->free_shared;
    box->pitch = ct_make_divisor(columns);
    box->plane_pixels = (int)(rows * columns);
    box->planes[0] = params->target.step[0];
    box->extent[1] = (int)rows;
    box->extent[2] = (int)columns;
    params->free_shared += (int)bytes;
    return bytes;
}

/* Where one of an axis's taps reads, and which of the filter's it is. */
typedef struct axis_tap {
    int plane, shift, tap;
} axis_tap;

/* Their sources count from the axis's origin. A folded axis has one tap for each pixel under a
 * position, and each of its phases adds its own offset to the tap's number. */
static ct_taps taps_of_phase(const ct_axis *axis, int phase)
{
    if (axis->kind == CT_AXIS_FOLDED)
        return (ct_taps){axis->span, axis->pad - axis->origin * axis->stride, -axis->stride, 0, 1};
    ct_taps taps = ct_taps_at(&axis->window, (ct_range){0, axis->taps}, phase);
    taps.source -= axis->origin;
    return taps;
}

static axis_tap locate_tap(const ct_axis *axis, ct_taps taps, int64_t index)
{
    const int offset = (int)(taps.source + index * taps.source_step);
    return (axis_tap){offset % axis->planes, offset / axis->planes,
                      (int)(taps.first + index * taps.step)};
}

/* The kernels have code for runs of 1, 2, 3, 5 and 7 taps. */
static int run_length(int taps, int longest)
{
    const int length = (int)ct_min(taps, longest);
    return length == 4 || length == 6 ? length - 1 : length;
}

static void add_run(const axis_tap *taps, int length, ct_sliding_params *params)
{
    if (params->run_count++ >= CT_MAX_RUNS)
        return;
    const ct_staged_box *const box = &params->source;
    const int64_t plane =
        ((int64_t)taps[0].plane * box->planes[1] + taps[1].plane) * box->planes[2] + taps[2].plane;
    params->runs[params->run_count - 1] = (ct_run){
        .pixel = (uint16_t)(plane * box->plane_pixels +
                            (int64_t)taps[1].shift * box->pitch.divisor + taps[2].shift),
        .length = (uint16_t)length,
        .tap = {(int16_t)taps[0].tap, (int16_t)taps[1].tap, (int16_t)taps[2].tap},
    };
}

/* Taps that are run_step apart read neighbouring pixels. Each such chain is cut into runs. */
static void add_row(const ct_axis *width, ct_taps row, int longest, axis_tap *taps,
                    ct_sliding_params *params)
{
    const int apart = width->kind == CT_AXIS_BACKWARD ? (int)row.step : 1, count = (int)row.count;
    const int step = longest > 1 ? params->filter.run_step / apart : 0;
    for (int head = 0; head < count; head++) {
        if (step && head - step >= 0 && head - step < count)
            continue;
        int left = step ? (step > 0 ? count - 1 - head : -head) / step + 1 : 1;
        for (int tap = head; left > 0;) {
            const int length = run_length(left, longest);
            taps[2] = locate_tap(width, row, tap);
            add_run(taps, length, params);
            tap += length * step;
            left -= length;
        }
    }
}

static void add_phase(const ct_axis *axes, int number, int longest, ct_sliding_params *params)
{
    ct_sliding_phase *const phase = &params->phases[number];
    ct_taps along[CT_SPATIAL];
    for (int d = CT_SPATIAL - 1; d >= 0; number /= axes[d--].phases) {
        phase->offset[d] = (uint8_t)(number % axes[d].phases);
        along[d] = taps_of_phase(&axes[d], phase->offset[d]);
        phase->positions[d] =
            (int)ct_ceil_div(params->target.size[d] - phase->offset[d], params->target.step[d]);
    }
    phase->first_run = (uint8_t)params->run_count;
    for (int row = 0; row < along[0].count * along[1].count && params->run_count <= CT_MAX_RUNS;
         row++) {
        axis_tap taps[CT_SPATIAL] = {locate_tap(&axes[0], along[0], row / along[1].count),
                                     locate_tap(&axes[1], along[1], row % along[1].count)};
        add_row(&axes[2], along[2], longest, taps, params);
    }
    phase->end_run = (uint8_t)params->run_count;
}

bool ct_list_runs(const ct_axis *axes, int longest, ct_sliding_params *params, ct_error *why)
{
    const int64_t phases = (int64_t)axes[0].phases * axes[1].phases * axes[2].phases;
    if (phases > CT_MAX_PHASES)
        return ct_decline(why, "the strides of a data gradient may multiply to %d at most",
                          CT_MAX_PHASES);
    params->phase_count = (int)phases;
    params->run_count = 0;
    for (int phase = 0; phase < phases; phase++)
        add_phase(axes, phase, longest, params);
    if (params->run_count > CT_MAX_RUNS)
        return ct_decline(why, "the filter is more than %d runs of up to %d taps", CT_MAX_RUNS,
                          longest);
    return params->run_count > 0 || ct_decline(why, "every tap falls on padding");
}
