/* Facts about a problem and its tensors. */
#include "core/problem.h"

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

void ct_tensor_pack(ct_tensor *tensor, convtune_layout layout, bool is_filter)
{
    static const int innermost_first[2][2][CT_AXES] = {
        [CONVTUNE_NHWC] = {{CT_CHANNEL, CT_GROUP, CT_WIDTH, CT_HEIGHT, CT_DEPTH, CT_OUTER},
                           {CT_CHANNEL, CT_WIDTH, CT_HEIGHT, CT_DEPTH, CT_OUTER, CT_GROUP}},
        [CONVTUNE_NCHW] = {{CT_WIDTH, CT_HEIGHT, CT_DEPTH, CT_CHANNEL, CT_GROUP, CT_OUTER},
                           {CT_WIDTH, CT_HEIGHT, CT_DEPTH, CT_CHANNEL, CT_OUTER, CT_GROUP}},
    };
    int64_t stride = ct_tensor_elements(tensor) ? 1 : 0;
    for (int i = 0; i < CT_AXES; i++) {
        const int axis = innermost_first[layout][is_filter][i];
        tensor->stride[axis] = tensor->size[axis] > 1 ? stride : 0;
        stride *= tensor->size[axis];
    }
}

bool ct_tensor_is_packed(const ct_tensor *tensor, convtune_layout layout, bool is_filter)
{
    ct_tensor packed = *tensor;
    ct_tensor_pack(&packed, layout, is_filter);
    return memcmp(packed.stride, tensor->stride, sizeof packed.stride) == 0;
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
    return problem->x.dtype == CONVTUNE_F64 || problem->w.dtype == CONVTUNE_F64 ||
           problem->y.dtype == CONVTUNE_F64 ||
           (problem->has_bias && problem->bias.dtype == CONVTUNE_F64);
}
