/* Finds where a problem is cut, and each slice's sizes and padding. */
#include "autotune/slicing/cuts.h"

#include "core/geometry.h"

#include <inttypes.h>

/* One axis. Window i of y starts at pixel i * stride - pad of x; the batch and the groups are
 * axes whose window is one pixel. */
typedef struct axis_view {
    bool cuts_x;
    int64_t cut_size, other_size;
    int64_t reach;
    ct_window window;
    ct_range taps;
} axis_view;

int64_t ct_reach_along(const ct_problem *problem, int axis)
{
    return axis < CT_DEPTH ? 0 : (problem->w.size[axis] - 1) * problem->dilation[axis - CT_DEPTH];
}

static axis_view view_of(const ct_problem *problem, int axis)
{
    const bool cuts_x = problem->pass == CONVTUNE_DGRAD, is_spatial = axis >= CT_DEPTH;
    return (axis_view){.cuts_x = cuts_x,
                       .cut_size = (cuts_x ? &problem->x : &problem->y)->size[axis],
                       .other_size = (cuts_x ? &problem->y : &problem->x)->size[axis],
                       .reach = ct_reach_along(problem, axis),
                       .window = is_spatial ? ct_window_of(problem, axis - CT_DEPTH)
                                            : (ct_window){.stride = 1, .spread = 1},
                       .taps = {0, is_spatial ? problem->w.size[axis] : 1}};
}

/* The first pixel of the other image that a slice from `cut` on touches. It may be outside. */
static int64_t other_begin(const axis_view *view, int64_t cut)
{
    return ct_sources_of(&view->window, (ct_range){cut, 1}, view->taps).first;
}

/* One past the last that a slice up to `cut` touches. */
static int64_t other_end(const axis_view *view, int64_t cut)
{
    const ct_range read = ct_sources_of(&view->window, (ct_range){cut - 1, 1}, view->taps);
    return read.first + read.count;
}

/* A cut is too early or too late if a window beside it would cross the edge, or if the slice beside
 * it would touch nothing. */
static bool is_late_enough(const axis_view *view, int64_t cut)
{
    return other_begin(view, cut) >= 0 && other_end(view, cut) > 0;
}

static bool is_too_late(const axis_view *view, int64_t cut)
{
    const int64_t end = ct_min(view->other_size, other_end(view, view->cut_size));
    return other_begin(view, cut) >= end || other_end(view, cut) > view->other_size;
}

/* The first multiple of `step` inside the axis from which on `holds`, as a count of steps. */
static int64_t first_step_where(const axis_view *view, int64_t step,
                                bool (*holds)(const axis_view *, int64_t))
{
    int64_t low = 1, high = ct_ceil_div(view->cut_size, step);
    while (low < high) {
        const int64_t middle = low + (high - low) / 2;
        if (holds(view, middle * step))
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static ct_cut cut_axis(const ct_problem *problem, int axis, int64_t extent)
{
    const axis_view view = view_of(problem, axis);
    /* A data gradient's padding grows to the reach at a cut, and must stay within its limit. */
    if (extent < 1 || extent >= problem->y.size[axis] || view.reach > INT32_MAX / 2)
        return (ct_cut){.slices = 1};
    /* In whole strides, so that every body of x meets the windows in the same phase. */
    const int64_t step = extent * view.window.spread;
    const int64_t first = first_step_where(&view, step, is_late_enough);
    const int64_t end = first_step_where(&view, step, is_too_late);
    return (ct_cut){.slices = 1 + ct_max(end - first, 0), .first = first * step, .step = step};
}

/* Kernels take a fusion's vectors to be packed. */
static bool leaves_gaps_in_vectors(const ct_problem *problem, const ct_cuts *cuts)
{
    if (cuts->along[CT_GROUP].slices == 1 || cuts->along[CT_OUTER].step == 1)
        return false;
    const ct_fusion *fusion = &problem->fusion;
    return fusion->prologue[CT_A].vector.size[CT_OUTER] > 1 ||
           fusion->prologue[CT_B].vector.size[CT_OUTER] > 1 || fusion->sums.size[CT_OUTER] > 1;
}

convtune_status ct_find_cuts(const ct_problem *problem, const ct_slicing *slicing, ct_cuts *cuts,
                             ct_error *error)
{
    if (ct_problem_is_empty(problem))
        return ct_fail(error, CONVTUNE_UNSUPPORTED, "an empty tensor has no slices");
    if (slicing->extent[CT_WIDTH] && slicing->is_gemm != problem->is_gemm)
        return ct_fail(error, CONVTUNE_UNSUPPORTED, "m slices a GEMM, and w a convolution");
    for (int axis = 0; axis < CT_AXES; axis++) {
        cuts->along[axis] = cut_axis(problem, axis, slicing->extent[axis]);
        if (slicing->extent[axis] && cuts->along[axis].slices == 1)
            return ct_fail(error, CONVTUNE_UNSUPPORTED, "cannot run in slices of %" PRId64,
                           slicing->extent[axis]);
    }
    if (leaves_gaps_in_vectors(problem, cuts))
        return ct_fail(error, CONVTUNE_UNSUPPORTED,
                       "with vectors per sample, slices of the groups must have one image");
    return CONVTUNE_OK;
}

ct_stretch ct_stretch_of(const ct_problem *problem, const ct_cuts *cuts, int axis, int64_t index)
{
    const ct_cut *cut = &cuts->along[axis];
    if (cut->slices == 1)
        return (ct_stretch){.x_count = problem->x.size[axis], .y_count = problem->y.size[axis]};
    const axis_view view = view_of(problem, axis);
    const int64_t begin = index == 0 ? 0 : cut->first + (index - 1) * cut->step;
    const int64_t end = index == cut->slices - 1 ? view.cut_size : cut->first + index * cut->step;
    const int64_t first = ct_max(other_begin(&view, begin), 0);
    const int64_t count = ct_min(other_end(&view, end), view.other_size) - first;
    return view.cuts_x ? (ct_stretch){begin, end - begin, first, count}
                       : (ct_stretch){first, count, begin, end - begin};
}

static void set_size(ct_tensor *tensor, int axis, int64_t size)
{
    tensor->size[axis] = size;
    if (size == 1)
        tensor->stride[axis] = 0;
}

void ct_narrow(ct_problem *problem, int axis, int64_t x_count, int64_t y_count)
{
    set_size(&problem->x, axis, x_count);
    set_size(&problem->y, axis, y_count);
    if (axis == CT_GROUP)
        set_size(&problem->w, axis, y_count);
    if (problem->has_bias)
        set_size(&problem->bias, axis, ct_problem_out(problem)->size[axis]);
    ct_fusion *fusion = &problem->fusion;
    ct_tensor *vectors[] = {&fusion->prologue[CT_A].vector, &fusion->prologue[CT_B].vector,
                            &fusion->sums};
    for (int i = 0; i < CT_COUNT(vectors); i++)
        if (vectors[i]->size[axis] > 1)
            set_size(vectors[i], axis, y_count);
}

static void set_padding(ct_problem *slice, int axis, const ct_stretch *stretch)
{
    const int d = axis - CT_DEPTH;
    const int64_t stride = slice->stride[d];
    const int64_t low = slice->pad_low[d] + stretch->x_first - stretch->y_first * stride;
    const int64_t least_high =
        (stretch->y_count - 1) * stride + ct_reach_along(slice, axis) + 1 - stretch->x_count - low;
    slice->pad_low[d] = low;
    /* Extra padding below a stride changes nothing, and vendors' engines prefer it even. */
    slice->pad_high[d] = ct_max(least_high, ct_min(ct_max(low, 0), least_high + stride - 1));
}

ct_problem ct_slice_problem(const ct_problem *problem, const ct_cuts *cuts,
                            const int64_t index[CT_AXES])
{
    ct_problem slice = *problem;
    slice.is_slice = true;
    slice.whole.out_dtype = ct_problem_out(problem)->dtype;
    for (int d = 0; d < CT_SPATIAL; d++)
        slice.whole.may_be_time[d] = ct_axis_may_be_time(problem, d);
    for (int axis = 0; axis < CT_AXES; axis++) {
        if (cuts->along[axis].slices == 1)
            continue;
        const ct_stretch stretch = ct_stretch_of(problem, cuts, axis, index[axis]);
        ct_narrow(&slice, axis, stretch.x_count, stretch.y_count);
        if (axis >= CT_DEPTH)
            set_padding(&slice, axis, &stretch);
    }
    return slice;
}

int64_t ct_count_slices(const ct_cuts *cuts)
{
    int64_t count = 1;
    for (int axis = 0; axis < CT_AXES; axis++)
        count *= cuts->along[axis].slices;
    return count;
}

int64_t ct_count_addends(const ct_problem *problem, const ct_cuts *cuts)
{
    return problem->pass == CONVTUNE_WGRAD ? ct_count_slices(cuts) / cuts->along[CT_GROUP].slices
                                           : 1;
}
