/* The strides of packed tensors, worked out apart from the library's own. */
#pragma once

#include "core/problem.h"

static inline void pack_tensor(ct_tensor *tensor, convtune_layout layout, bool is_filter)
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

static inline bool is_packed(const ct_tensor *tensor, convtune_layout layout, bool is_filter)
{
    ct_tensor packed = *tensor;
    pack_tensor(&packed, layout, is_filter);
    return memcmp(packed.stride, tensor->stride, sizeof packed.stride) == 0;
}
