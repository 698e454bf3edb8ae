/* Any pass of any problem, seen as a batch of matrix products. */
#include "kernels/cpu/safe/view.h"

#include "core/geometry.h"

/* Loops of one turn are left out, so that the innermost is long. */
static void add_axis(ct_safe_nest *nest, ct_safe_axis axis)
{
    nest->size *= axis.size;
    if (axis.size > 1)
        nest->axes[nest->axis_count++] = axis;
}

static void add_plain(ct_safe_nest *nest, int64_t size, int64_t a_stride, int64_t stride)
{
    add_axis(nest, (ct_safe_axis){.size = size, .a_stride = (uint64_t)a_stride, .stride = stride});
}

/* Evenly spaced indices along one spatial dimension of `out` or `b`, and their positions. */
typedef struct progression {
    int64_t size, index, index_step, position, position_step;
} progression;

static void add_spatial(ct_safe_nest *nest, const ct_tensor *a, const ct_tensor *other, int d,
                        progression along)
{
    const uint64_t a_stride = (uint64_t)a->stride[CT_DEPTH + d];
    const int64_t stride = other->stride[CT_DEPTH + d];
    ct_safe_axis axis = {.size = along.size,
                         .a_stride = a_stride * (uint64_t)along.position_step,
                         .stride = along.size > 1 ? stride * along.index_step : 0};
    axis.step[d] = along.position_step;
    add_axis(nest, axis);
    nest->position[d] = along.position;
    nest->a_offset += a_stride * (uint64_t)along.position;
    nest->offset += stride * along.index;
}

/* Ends the pixels with the samples, and tells both nests where they are in the vectors. */
static void add_samples(const ct_problem *problem, const ct_tensor *a, const ct_tensor *other,
                        ct_safe_nest *pixels, ct_safe_nest *taps)
{
    pixels->repeats = ct_max(pixels->size, 1);
    pixels->period = ct_max(a->size[CT_OUTER], 1);
    add_plain(pixels, a->size[CT_OUTER], a->stride[CT_OUTER], other->stride[CT_OUTER]);
    taps->repeats = 1;
    taps->period = ct_max(a->size[CT_CHANNEL], 1);
    const ct_prologue *prologues = problem->fusion.prologue;
    taps->vector_stride[CT_A] = prologues[CT_A].vector.stride[CT_CHANNEL];
    for (ct_role input = CT_A; input <= CT_B; input++)
        pixels->vector_stride[input] = prologues[input].vector.stride[CT_OUTER];
}

/* The forward pass sums over the taps, and the filter gradient over the pixels. */
static void list_pixels_and_taps(const ct_problem *problem, ct_safe_nest *pixels,
                                 ct_safe_nest *taps)
{
    const ct_tensor *x = &problem->x, *w = &problem->w, *y = &problem->y;
    add_plain(taps, x->size[CT_CHANNEL], x->stride[CT_CHANNEL], w->stride[CT_CHANNEL]);
    for (int d = CT_SPATIAL - 1; d >= 0; d--) {
        add_spatial(taps, x, w, d,
                    (progression){w->size[CT_DEPTH + d], 0, 1, 0, problem->dilation[d]});
        add_spatial(
            pixels, x, y, d,
            (progression){y->size[CT_DEPTH + d], 0, 1, -problem->pad_low[d], problem->stride[d]});
    }
    add_samples(problem, x, y, pixels, taps);
}

/* Even a dx without elements has one. */
static int64_t phases_along(const ct_problem *problem, int d)
{
    return ct_max(ct_phases_along(problem, d), 1);
}

static void list_phase(const ct_problem *problem, int64_t number, ct_safe_nest *pixels,
                       ct_safe_nest *taps)
{
    const ct_tensor *x = &problem->x, *w = &problem->w, *y = &problem->y;
    add_plain(taps, y->size[CT_CHANNEL], y->stride[CT_CHANNEL], w->stride[CT_OUTER]);
    for (int d = CT_SPATIAL - 1; d >= 0; number /= phases_along(problem, d--)) {
        const ct_phase phase = ct_phase_of(problem, d, number % phases_along(problem, d));
        const ct_taps found = phase.taps;
        add_spatial(pixels, y, x, d, (progression){phase.count, phase.first, phase.step, 0, 1});
        add_spatial(
            taps, y, w, d,
            (progression){found.count, found.first, found.step, found.source, found.source_step});
    }
    add_samples(problem, y, x, pixels, taps);
}

int64_t ct_safe_phases(const ct_problem *problem)
{
    return phases_along(problem, 0) * phases_along(problem, 1) * phases_along(problem, 2);
}

static void choose_columns(const ct_problem *problem, ct_safe_view *view)
{
    const ct_tensor *a = ct_problem_a(problem), *b = ct_problem_b(problem);
    const ct_tensor *out = ct_problem_out(problem), *bias = &problem->bias;
    const int b_axis = problem->pass == CONVTUNE_FWD ? CT_OUTER : CT_CHANNEL;
    const int out_axis = problem->pass == CONVTUNE_WGRAD ? CT_OUTER : CT_CHANNEL;
    const ct_fusion *fusion = &problem->fusion;
    const int64_t *of_a = fusion->prologue[CT_A].vector.stride;
    const int64_t *of_b = fusion->prologue[CT_B].vector.stride;
    const ct_safe_channels channels = {.size = out->size[out_axis],
                                       .b_stride = b->stride[b_axis],
                                       .out_stride = out->stride[out_axis],
                                       .bias_stride = bias->stride[out_axis],
                                       .vector_stride = {0, of_b[CT_CHANNEL]},
                                       .sums_stride = fusion->sums.stride[CT_CHANNEL]};
    const ct_safe_channels groups = {.size = out->size[CT_GROUP],
                                     .a_stride = a->stride[CT_GROUP],
                                     .b_stride = b->stride[CT_GROUP],
                                     .out_stride = out->stride[CT_GROUP],
                                     .bias_stride = bias->stride[CT_GROUP],
                                     .vector_stride = {of_a[CT_GROUP], of_b[CT_GROUP]},
                                     .sums_stride = fusion->sums.stride[CT_GROUP]};
    /* Vectors lie along the columns, and a depthwise layer's channels would not fill them. But each
     * column has a gate's sums to itself, which the matrices of a GEMM may share. */
    const bool across_groups = groups.size >= 4 * channels.size &&
                               channels.size <= (groups.a_stride == 1 ? 8 : 1) &&
                               (!fusion->gate_norm || groups.sums_stride);
    view->columns = across_groups ? groups : channels;
    view->batch = across_groups ? channels : groups;
}

void ct_safe_view_of(const ct_problem *problem, int64_t phase, ct_safe_view *view)
{
    view->rows = view->terms = (ct_safe_nest){.size = 1, .axes = {{.size = 1}}};
    if (problem->pass == CONVTUNE_DGRAD)
        list_phase(problem, phase, &view->rows, &view->terms);
    else if (problem->pass == CONVTUNE_FWD)
        list_pixels_and_taps(problem, &view->rows, &view->terms);
    else
        list_pixels_and_taps(problem, &view->terms, &view->rows);
    choose_columns(problem, view);
}
