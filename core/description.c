/* Maps the public header's logical dimensions to a ct_problem's axes, and back. */
#include "core/description.h"

#include "core/fusion.h"

typedef struct dimensions {
    int count;
    int axis[CT_MAX_DIMENSIONS];
    int grouped; /* the dimension that runs over CT_GROUP too, or -1 */
} dimensions;

const char *ct_tensor_name(bool is_gemm, ct_tensor_id id)
{
    static const char *const names[2][CT_TENSORS] = {{"x", "w", "y", "bias"},
                                                     {"a", "b", "c", "bias"}};
    return names[is_gemm][id];
}

ct_tensor_id ct_tensor_in_role(const ct_problem *problem, ct_role role)
{
    static const ct_tensor_id ids[][CT_ROLES] = {
        [CONVTUNE_FWD] = {CT_TENSOR_X, CT_TENSOR_W, CT_TENSOR_BIAS, CT_TENSOR_Y},
        [CONVTUNE_DGRAD] = {CT_TENSOR_Y, CT_TENSOR_W, CT_TENSOR_BIAS, CT_TENSOR_X},
        [CONVTUNE_WGRAD] = {CT_TENSOR_X, CT_TENSOR_Y, CT_TENSOR_BIAS, CT_TENSOR_W}};
    return ids[problem->pass][role];
}

int ct_tensor_dimensions(bool is_gemm, int rank, ct_tensor_id id)
{
    return id == CT_TENSOR_BIAS ? 1 : is_gemm ? 3 : rank + 2;
}

static ct_tensor *tensor_of(const ct_problem *problem, ct_tensor_id id)
{
    const ct_tensor *tensors[] = {&problem->x, &problem->w, &problem->y, &problem->bias};
    return (ct_tensor *)tensors[id];
}

static dimensions dimensions_of(const ct_problem *problem, ct_tensor_id id)
{
    static const dimensions gemm[CT_TENSORS] = {{3, {CT_GROUP, CT_WIDTH, CT_CHANNEL}, -1},
                                                {3, {CT_GROUP, CT_CHANNEL, CT_OUTER}, -1},
                                                {3, {CT_GROUP, CT_WIDTH, CT_CHANNEL}, -1},
                                                {1, {CT_CHANNEL}, -1}};
    if (problem->is_gemm)
        return gemm[id];
    if (id == CT_TENSOR_BIAS)
        return (dimensions){1, {problem->pass == CONVTUNE_WGRAD ? CT_OUTER : CT_CHANNEL}, 0};
    dimensions conv = {problem->rank + 2, {CT_OUTER, CT_CHANNEL}, id == CT_TENSOR_W ? 0 : 1};
    for (int d = 0; d < problem->rank; d++)
        conv.axis[2 + d] = CT_AXES - problem->rank + d;
    return conv;
}

static int64_t logical_size(const ct_tensor *tensor, const dimensions *map, int d)
{
    return tensor->size[map->axis[d]] * (d == map->grouped ? tensor->size[CT_GROUP] : 1);
}

static void packed_strides(const ct_problem *problem, ct_tensor_id id, int64_t *strides)
{
    const dimensions map = dimensions_of(problem, id);
    /* Logical order is memory order, except that dimension 1 may have moved innermost. */
    bool moved = problem->layout == CONVTUNE_NHWC;
    if (problem->is_gemm)
        moved =
            id == CT_TENSOR_X ? problem->transpose_a : id == CT_TENSOR_W && problem->transpose_b;
    moved = moved && map.count > 1;
    int64_t stride = 1;
    if (moved) {
        strides[1] = 1;
        stride = logical_size(tensor_of(problem, id), &map, 1);
    }
    for (int d = map.count - 1; d >= 0; d--) {
        if (moved && d == 1)
            continue;
        strides[d] = stride;
        stride *= logical_size(tensor_of(problem, id), &map, d);
    }
}

static ct_tensor with_strides(const ct_problem *problem, ct_tensor_id id, const int64_t *strides)
{
    int64_t packed[CT_MAX_DIMENSIONS] = {0};
    if (!strides) {
        packed_strides(problem, id, packed);
        strides = packed;
    }
    const dimensions map = dimensions_of(problem, id);
    ct_tensor tensor = *tensor_of(problem, id);
    memset(tensor.stride, 0, sizeof tensor.stride);
    if (ct_tensor_elements(&tensor) == 0)
        return tensor;
    for (int d = 0; d < map.count; d++) {
        const int axis = map.axis[d];
        if (tensor.size[axis] > 1)
            tensor.stride[axis] = strides[d];
        if (d == map.grouped && tensor.size[CT_GROUP] > 1)
            tensor.stride[CT_GROUP] = strides[d] * tensor.size[axis];
    }
    return tensor;
}

void ct_set_strides(ct_problem *problem, ct_tensor_id id, const int64_t *strides)
{
    *tensor_of(problem, id) = with_strides(problem, id, strides);
}

bool ct_has_packed_strides(const ct_problem *problem, ct_tensor_id id)
{
    const ct_tensor packed = with_strides(problem, id, NULL);
    return memcmp(packed.stride, tensor_of(problem, id)->stride, sizeof packed.stride) == 0;
}

convtune_tensor_info ct_tensor_info(const ct_problem *problem, ct_tensor_id id)
{
    const ct_tensor *tensor = tensor_of(problem, id);
    const dimensions map = dimensions_of(problem, id);
    const int64_t element_bytes = ct_dtype_bytes(tensor->dtype);
    convtune_tensor_info info = {.dtype = tensor->dtype,
                                 .rank = map.count,
                                 .element_bytes = element_bytes,
                                 .bytes = ct_tensor_span(tensor) * element_bytes,
                                 .origin = ct_tensor_origin(tensor) * element_bytes};
    for (int d = 0; d < map.count; d++) {
        const bool only_groups = d == map.grouped && tensor->size[map.axis[d]] == 1;
        info.sizes[d] = logical_size(tensor, &map, d);
        info.strides[d] = tensor->stride[only_groups ? CT_GROUP : map.axis[d]];
    }
    if (ct_has_packed_strides(problem, id))
        packed_strides(problem, id, info.strides);
    return info;
}

void ct_description_link(ct_description *description, bool has_bias)
{
    convtune_tensor *tensors = description->tensors;
    for (int id = 0; id < CT_TENSORS; id++)
        tensors[id].size = sizeof tensors[id];
    description->conv.size = sizeof description->conv;
    description->conv.pad_high = description->pad_high;
    description->gemm.size = sizeof description->gemm;
    description->fusion.size = sizeof description->fusion;
    description->conv.fusion = description->gemm.fusion = &description->fusion;
    description->conv.x = description->gemm.a = &tensors[CT_TENSOR_X];
    description->conv.w = description->gemm.b = &tensors[CT_TENSOR_W];
    description->conv.y = description->gemm.c = &tensors[CT_TENSOR_Y];
    description->conv.bias = description->gemm.bias = has_bias ? &tensors[CT_TENSOR_BIAS] : NULL;
}

static void describe_conv(const ct_problem *problem, ct_description *description)
{
    const int64_t groups = problem->x.size[CT_GROUP];
    convtune_conv *conv = &description->conv;
    *conv = (convtune_conv){.pass = problem->pass,
                            .rank = problem->rank,
                            .n = problem->x.size[CT_OUTER],
                            .c = groups * problem->x.size[CT_CHANNEL],
                            .k = groups * problem->y.size[CT_CHANNEL],
                            .groups = groups,
                            .dtype = problem->x.dtype,
                            .layout = problem->layout,
                            .math = problem->math,
                            .activation = problem->activation,
                            .alignment = problem->alignment};
    for (int d = 0, from = CT_SPATIAL - problem->rank; d < problem->rank; d++, from++) {
        conv->in[d] = problem->x.size[CT_DEPTH + from];
        conv->filter[d] = problem->w.size[CT_DEPTH + from];
        conv->stride[d] = problem->stride[from];
        conv->dilation[d] = problem->dilation[from];
        conv->pad[d] = problem->pad_low[from];
        description->pad_high[d] = problem->pad_high[from];
    }
}

void ct_describe(const ct_problem *problem, ct_description *description)
{
    *description = (ct_description){.is_gemm = problem->is_gemm,
                                    .fusion = ct_describe_fusion(&problem->fusion)};
    if (problem->is_gemm)
        description->gemm = (convtune_gemm){.m = problem->y.size[CT_WIDTH],
                                            .n = problem->y.size[CT_CHANNEL],
                                            .k = problem->x.size[CT_CHANNEL],
                                            .batch = CONVTUNE_SET(problem->y.size[CT_GROUP]),
                                            .transpose_a = problem->transpose_a,
                                            .transpose_b = problem->transpose_b,
                                            .dtype = problem->x.dtype,
                                            .math = problem->math,
                                            .activation = problem->activation,
                                            .alignment = problem->alignment};
    else
        describe_conv(problem, description);
    ct_description_link(description, problem->has_bias);
    if (!ct_fusion_features(&problem->fusion))
        description->conv.fusion = description->gemm.fusion = NULL;
    for (ct_tensor_id id = 0; id < (problem->has_bias ? CT_TENSORS : CT_TENSOR_BIAS); id++) {
        description->tensors[id].dtype = tensor_of(problem, id)->dtype;
        if (ct_has_packed_strides(problem, id))
            continue;
        const convtune_tensor_info info = ct_tensor_info(problem, id);
        memcpy(description->strides[id], info.strides, sizeof info.strides);
        description->tensors[id].strides = description->strides[id];
    }
}
