/* Facts about a problem and its tensors. */
#include "core/problem.h"

#include "core/operands.h"

int64_t ct_tensor_span(const ct_tensor *tensor)
{
    int64_t span = 1;
    for (int axis = 0; axis < CT_AXES; axis++)
        span += (tensor->size[axis] - 1) * ct_abs(tensor->stride[axis]);
    return ct_tensor_elements(tensor) ? span : 0;
}

int64_t ct_tensor_origin(const ct_tensor *tensor)
{
    int64_t origin = 0;
    for (int axis = 0; axis < CT_AXES; axis++)
        origin -= (tensor->size[axis] - 1) * ct_min(tensor->stride[axis], 0);
    return origin;
}

int64_t ct_problem_terms(const ct_problem *problem)
{
    if (problem->pass == CONVTUNE_WGRAD)
        return problem->y.size[CT_OUTER] * ct_tensor_pixels(&problem->y);
    const int summed = problem->pass == CONVTUNE_FWD ? CT_CHANNEL : CT_OUTER;
    return problem->w.size[summed] * ct_tensor_pixels(&problem->w);
}

double ct_problem_flops(const ct_problem *problem)
{
    return 2 * (double)ct_tensor_elements(&problem->y) *
           (double)(problem->w.size[CT_CHANNEL] * ct_tensor_pixels(&problem->w));
}

double ct_problem_bytes(const ct_problem *problem)
{
    return (double)ct_tensor_bytes(&problem->x) + (double)ct_tensor_bytes(&problem->w) +
           (double)ct_tensor_bytes(&problem->y);
}

int64_t ct_phases_along(const ct_problem *problem, int d)
{
    const bool is_dgrad = problem->pass == CONVTUNE_DGRAD;
    return is_dgrad ? ct_min(problem->stride[d], problem->x.size[CT_DEPTH + d]) : 1;
}

int64_t ct_problem_phases(const ct_problem *problem)
{
    return ct_phases_along(problem, 0) * ct_phases_along(problem, 1) * ct_phases_along(problem, 2);
}

static int64_t filter_reach(const ct_problem *problem, int d)
{
    return (problem->w.size[CT_DEPTH + d] - 1) * problem->dilation[d];
}

/* An output then sees inputs on both sides of its own. Even padding alone does not show that:
 * causal layers also pad both ends by the whole reach, and cut the output afterwards. */
static bool is_centred(const ct_problem *problem, int d)
{
    const int64_t reach = filter_reach(problem, d);
    const int64_t least = ct_min(problem->pad_low[d], problem->pad_high[d]);
    const int64_t most = ct_max(problem->pad_low[d], problem->pad_high[d]);
    return least > 0 && most < reach && most - least <= 1 &&
           ct_max(reach - 2 * least, 2 * most - reach) <= problem->stride[d];
}

bool ct_axis_may_be_time(const ct_problem *problem, int d)
{
    if (problem->is_slice)
        return problem->whole.may_be_time[d];
    const int first = CT_SPATIAL - problem->rank;
    if (d < first || filter_reach(problem, d) == 0 || is_centred(problem, d))
        return false;
    if (problem->rank != 2)
        return d == first;
    /* An image has its two axes padded alike, and never more before than after. */
    const int other = d == first ? d + 1 : first;
    return filter_reach(problem, other) == 0 || is_centred(problem, other) ||
           problem->pad_low[d] != problem->pad_low[other] ||
           problem->pad_high[d] != problem->pad_high[other] ||
           problem->pad_low[d] > problem->pad_high[d];
}

bool ct_problem_is_empty(const ct_problem *problem)
{
    return !ct_tensor_elements(&problem->x) || !ct_tensor_elements(&problem->w) ||
           !ct_tensor_elements(&problem->y);
}

bool ct_problem_has_dtype(const ct_problem *problem, convtune_dtype dtype)
{
    return problem->x.dtype == dtype && problem->w.dtype == dtype && problem->y.dtype == dtype;
}

bool ct_problem_needs_f64(const ct_problem *problem)
{
    for (ct_role role = 0; role <= CT_OUT; role++) {
        const ct_tensor *tensor = ct_problem_operand(problem, role);
        if (tensor && tensor->dtype == CONVTUNE_F64)
            return true;
    }
    return false;
}
