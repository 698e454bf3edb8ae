/* Two elements overlap if index differences, not all zero, times the strides add up to zero. The
 * search goes from the largest stride down, and ends at once for nested strides. */
#include "core/overlap.h"

typedef struct overlap_search {
    int64_t stride[CT_AXES], last[CT_AXES];
    int64_t reach_below[CT_AXES]; /* the most that the smaller strides can make up for */
    int64_t steps_left;
} overlap_search;

int ct_tensor_sort_axes(const ct_tensor *tensor, int axes[CT_AXES])
{
    int count = 0;
    for (int axis = 0; axis < CT_AXES; axis++) {
        if (tensor->size[axis] <= 1)
            continue;
        int at = count++;
        for (; at > 0 && ct_abs(tensor->stride[axes[at - 1]]) > ct_abs(tensor->stride[axis]); at--)
            axes[at] = axes[at - 1];
        axes[at] = axis;
    }
    return count;
}

static bool can_cancel(overlap_search *search, int level, int64_t distance, bool moved)
{
    if (level < 0)
        return moved && distance == 0;
    const int64_t stride = search->stride[level], reach = search->reach_below[level];
    if (stride == 0)
        return true;
    const int64_t low =
        ct_max(moved ? -search->last[level] : 0, ct_ceil_div(-reach - distance, stride));
    const int64_t high = ct_min(search->last[level], ct_floor_div(reach - distance, stride));
    for (int64_t step = low; step <= high && search->steps_left-- > 0; step++)
        if (can_cancel(search, level - 1, distance + step * stride, moved || step != 0))
            return true;
    return false;
}

ct_overlap ct_tensor_overlap(const ct_tensor *tensor)
{
    if (ct_tensor_elements(tensor) == 0)
        return CT_DISJOINT;
    int axes[CT_AXES];
    const int count = ct_tensor_sort_axes(tensor, axes);
    overlap_search search = {.steps_left = 1 << 22};
    int64_t reach = 0;
    for (int i = 0; i < count; i++) {
        search.stride[i] = ct_abs(tensor->stride[axes[i]]);
        search.last[i] = tensor->size[axes[i]] - 1;
        search.reach_below[i] = reach;
        reach += search.stride[i] * search.last[i];
    }
    if (can_cancel(&search, count - 1, 0, false))
        return CT_OVERLAPS;
    return search.steps_left > 0 ? CT_DISJOINT : CT_OVERLAP_UNKNOWN;
}
