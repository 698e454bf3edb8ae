/* Turns the public description of a convolution or GEMM into a ct_problem, or says why not. */
#include "core/validate.h"

#include "core/description.h"
#include "core/fusion.h"
#include "core/overlap.h"
#include "core/sized.h"

#include <inttypes.h>

static convtune_status check_range(const char *name, int64_t value, int64_t low, int64_t high,
                                   ct_error *error)
{
    if (value < low)
        return ct_fail(error, CONVTUNE_INVALID, "%s is %" PRId64 ", but must be at least %" PRId64,
                       name, value, low);
    if (value > high)
        return ct_fail(error, CONVTUNE_INVALID,
                       "%s is %" PRId64 ", which is too large: the limit is %" PRId64, name, value,
                       high);
    return CONVTUNE_OK;
}

static convtune_status check_size(const char *name, int64_t value, ct_error *error)
{
    return check_range(name, value, 0, CT_MAX_EXTENT, error);
}

static convtune_status check_elements(const ct_tensor *tensor, const char *name, ct_error *error)
{
    int64_t elements = 1;
    for (int axis = 0; axis < CT_AXES; axis++)
        elements = ct_saturating_mul(elements, ct_max(tensor->size[axis], 1));
    if (elements > CT_MAX_EXTENT)
        return ct_fail(error, CONVTUNE_INVALID,
                       "sizes overflow: %s is too large, with more than 2^48 elements", name);
    return CONVTUNE_OK;
}

static convtune_status check_span(const ct_problem *problem, ct_tensor_id id,
                                  const int64_t *strides, ct_error *error)
{
    const convtune_tensor_info info = ct_tensor_info(problem, id);
    int64_t span = 0;
    for (int d = 0; d < info.rank; d++) {
        if (info.sizes[d] <= 1)
            continue;
        const bool in_range = strides[d] >= -CT_MAX_EXTENT && strides[d] <= CT_MAX_EXTENT;
        span += in_range ? ct_saturating_mul(info.sizes[d] - 1, ct_abs(strides[d])) : CT_MAX_EXTENT;
        if (span >= CT_MAX_EXTENT)
            return ct_fail(error, CONVTUNE_INVALID,
                           "strides overflow: with stride %" PRId64 ", %s spans over 2^48 elements",
                           strides[d], ct_tensor_name(problem->is_gemm, id));
    }
    return CONVTUNE_OK;
}

/* Gives a tensor, whose sizes are set, its type and strides. */
static convtune_status read_tensor(ct_problem *problem, ct_tensor_id id,
                                   const convtune_tensor *given, convtune_dtype dtype,
                                   ct_error *error)
{
    ct_tensor *const tensors[] = {&problem->x, &problem->w, &problem->y, &problem->bias};
    const char *name = ct_tensor_name(problem->is_gemm, id);
    convtune_tensor tensor;
    CT_TRY(ct_read_sized(&tensor, sizeof tensor, given, name, error));
    if ((unsigned)tensor.dtype >= CT_DTYPES)
        return ct_fail(error, CONVTUNE_INVALID, "%s.dtype is %d, which is no type", name,
                       (int)tensor.dtype);
    tensors[id]->dtype = tensor.dtype ? tensor.dtype : dtype;
    CT_TRY(check_elements(tensors[id], name, error));
    if (tensor.strides)
        CT_TRY(check_span(problem, id, tensor.strides, error));
    ct_set_strides(problem, id, tensor.strides);
    return CONVTUNE_OK;
}

static convtune_status check_out_is_disjoint(const ct_problem *problem, ct_error *error)
{
    const char *name = ct_tensor_name(problem->is_gemm, ct_tensor_in_role(problem, CT_OUT));
    switch (ct_tensor_overlap(ct_problem_out(problem))) {
    case CT_OVERLAPS:
        return ct_fail(error, CONVTUNE_INVALID,
                       "the strides of %s make its elements overlap, and this pass writes it",
                       name);
    case CT_OVERLAP_UNKNOWN:
        return ct_fail(error, CONVTUNE_UNSUPPORTED,
                       "the strides of %s are too entangled to rule out an overlap", name);
    default: return CONVTUNE_OK;
    }
}

static convtune_status read_alignment(ct_problem *problem, int64_t alignment, ct_error *error)
{
    if (alignment < 0 || (alignment & (alignment - 1)) != 0)
        return ct_fail(error, CONVTUNE_INVALID,
                       "alignment is %" PRId64 ", but must be a power of two", alignment);
    int64_t smallest = CT_MAX_ALIGNMENT;
    for (ct_role role = 0; role <= CT_OUT; role++)
        if (ct_problem_operand(problem, role))
            smallest = ct_min(smallest, ct_dtype_bytes(ct_problem_operand(problem, role)->dtype));
    problem->alignment =
        alignment ? ct_max(ct_min(alignment, CT_MAX_ALIGNMENT), smallest) : CT_MAX_ALIGNMENT;
    return CONVTUNE_OK;
}

/* The part that convolution and GEMM share, once the sizes are set. */
static convtune_status read_tensors(ct_problem *problem, const convtune_tensor *const *given,
                                    convtune_dtype dtype, int64_t alignment, ct_error *error)
{
    CT_TRY(check_range("dtype", (int)dtype, 0, CT_DTYPES - 1, error));
    CT_TRY(check_range("math", (int)problem->math, 0, CONVTUNE_MATH_FAST, error));
    CT_TRY(check_range("activation", (int)problem->activation, 0, CT_ACTIVATIONS - 1, error));
    problem->has_bias = given[CT_TENSOR_BIAS] != NULL;
    if (problem->has_bias)
        problem->bias = *ct_problem_out(problem);
    for (ct_tensor_id id = 0; id < (problem->has_bias ? CT_TENSORS : CT_TENSOR_BIAS); id++)
        CT_TRY(read_tensor(problem, id, given[id], dtype ? dtype : CONVTUNE_F32, error));
    CT_TRY(check_out_is_disjoint(problem, error));
    return read_alignment(problem, alignment, error);
}

static int count_packed(const ct_problem *problem)
{
    return ct_has_packed_strides(problem, CT_TENSOR_X) +
           ct_has_packed_strides(problem, CT_TENSOR_W) +
           ct_has_packed_strides(problem, CT_TENSOR_Y);
}

/* Explicit strides that amount to another layout are written as that layout, so that a framework
 * and a workload file agree on the cache key. */
static void prefer_if_more_packed(ct_problem *problem, const ct_problem *alternative)
{
    if (count_packed(alternative) > count_packed(problem))
        *problem = *alternative;
}

static ct_problem unit_problem(void)
{
    const ct_tensor unit = {.size = {1, 1, 1, 1, 1, 1}};
    return (ct_problem){
        .x = unit, .w = unit, .y = unit, .stride = {1, 1, 1}, .dilation = {1, 1, 1}, .rank = 1};
}

static convtune_status read_spatial(const convtune_conv *conv, int d, ct_problem *problem,
                                    ct_error *error)
{
    const int64_t stride = conv->stride[d] ? conv->stride[d] : 1;
    const int64_t dilation = conv->dilation[d] ? conv->dilation[d] : 1;
    const int64_t pad_high = conv->pad_high ? conv->pad_high[d] : conv->pad[d];
    CT_TRY(check_size("in", conv->in[d], error));
    CT_TRY(check_range("filter", conv->filter[d], 1, CT_MAX_EXTENT, error));
    CT_TRY(check_range("stride", stride, 1, INT32_MAX, error));
    CT_TRY(check_range("dilation", dilation, 1, INT32_MAX, error));
    CT_TRY(check_range("pad", conv->pad[d], -INT32_MAX, INT32_MAX, error));
    CT_TRY(check_range("pad", pad_high, -INT32_MAX, INT32_MAX, error));
    const int64_t padded = conv->in[d] + conv->pad[d] + pad_high;
    const int64_t window = ct_saturating_mul(conv->filter[d] - 1, dilation) + 1;
    if (window > padded)
        return ct_fail(error, CONVTUNE_INVALID,
                       "the filter (%" PRId64 "%s) is larger than the padded input (%" PRId64
                       ") in spatial dimension %d",
                       window, dilation > 1 ? " with dilation" : "", padded, d + 1);
    const int to = CT_SPATIAL - conv->rank + d;
    problem->x.size[CT_DEPTH + to] = conv->in[d];
    problem->w.size[CT_DEPTH + to] = conv->filter[d];
    problem->y.size[CT_DEPTH + to] = (padded - window) / stride + 1;
    problem->stride[to] = stride;
    problem->dilation[to] = dilation;
    problem->pad_low[to] = conv->pad[d];
    problem->pad_high[to] = pad_high;
    return CONVTUNE_OK;
}

static convtune_status read_channels(const convtune_conv *conv, ct_problem *problem,
                                     ct_error *error)
{
    const int64_t groups = conv->groups ? conv->groups : 1;
    CT_TRY(check_size("n", conv->n, error));
    CT_TRY(check_size("c", conv->c, error));
    CT_TRY(check_size("k", conv->k, error));
    CT_TRY(check_range("groups", groups, 1, CT_MAX_EXTENT, error));
    if (conv->c % groups || conv->k % groups)
        return ct_fail(error, CONVTUNE_INVALID, "groups=%" PRId64 " does not divide %s=%" PRId64,
                       groups, conv->c % groups ? "c" : "k", conv->c % groups ? conv->c : conv->k);
    problem->x.size[CT_OUTER] = problem->y.size[CT_OUTER] = conv->n;
    problem->x.size[CT_GROUP] = problem->w.size[CT_GROUP] = problem->y.size[CT_GROUP] = groups;
    problem->x.size[CT_CHANNEL] = problem->w.size[CT_CHANNEL] = conv->c / groups;
    problem->y.size[CT_CHANNEL] = problem->w.size[CT_OUTER] = conv->k / groups;
    return CONVTUNE_OK;
}

convtune_status ct_validate_conv(const convtune_conv *conv, ct_problem *problem, ct_error *error)
{
    CT_TRY(check_range("pass", (int)conv->pass, 0, CONVTUNE_WGRAD, error));
    CT_TRY(check_range("rank", conv->rank, 1, CONVTUNE_MAX_RANK, error));
    CT_TRY(check_range("layout", (int)conv->layout, 0, CONVTUNE_NCHW, error));
    *problem = unit_problem();
    problem->pass = conv->pass;
    problem->rank = conv->rank;
    problem->layout = conv->layout;
    problem->math = conv->math;
    problem->activation = conv->activation;
    CT_TRY(read_channels(conv, problem, error));
    for (int d = 0; d < conv->rank; d++)
        CT_TRY(read_spatial(conv, d, problem, error));
    const convtune_tensor *const tensors[] = {conv->x, conv->w, conv->y, conv->bias};
    CT_TRY(read_tensors(problem, tensors, conv->dtype, conv->alignment, error));
    CT_TRY(ct_read_fusion(conv->fusion, problem, error));

    ct_problem other_layout = *problem;
    other_layout.layout = conv->layout == CONVTUNE_NHWC ? CONVTUNE_NCHW : CONVTUNE_NHWC;
    prefer_if_more_packed(problem, &other_layout);
    return CONVTUNE_OK;
}

convtune_status ct_validate_gemm(const convtune_gemm *gemm, ct_problem *problem, ct_error *error)
{
    const int64_t batch = gemm->batch.set ? gemm->batch.value : 1;
    CT_TRY(check_size("m", gemm->m, error));
    CT_TRY(check_size("n", gemm->n, error));
    CT_TRY(check_size("k", gemm->k, error));
    CT_TRY(check_size("batch", batch, error));
    *problem = unit_problem();
    problem->is_gemm = true;
    problem->transpose_a = gemm->transpose_a;
    problem->transpose_b = gemm->transpose_b;
    problem->math = gemm->math;
    problem->activation = gemm->activation;
    problem->x.size[CT_GROUP] = problem->w.size[CT_GROUP] = problem->y.size[CT_GROUP] = batch;
    problem->x.size[CT_WIDTH] = problem->y.size[CT_WIDTH] = gemm->m;
    problem->x.size[CT_CHANNEL] = problem->w.size[CT_CHANNEL] = gemm->k;
    problem->y.size[CT_CHANNEL] = problem->w.size[CT_OUTER] = gemm->n;
    const convtune_tensor *const tensors[] = {gemm->a, gemm->b, gemm->c, gemm->bias};
    CT_TRY(read_tensors(problem, tensors, gemm->dtype, gemm->alignment, error));
    CT_TRY(ct_read_fusion(gemm->fusion, problem, error));

    ct_problem flipped = *problem;
    flipped.transpose_a = !problem->transpose_a;
    prefer_if_more_packed(problem, &flipped);
    flipped = *problem;
    flipped.transpose_b = !problem->transpose_b;
    prefer_if_more_packed(problem, &flipped);
    return CONVTUNE_OK;
}
