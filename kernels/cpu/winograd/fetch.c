/* Turns a box into runs of cache lines. */
#include "kernels/cpu/winograd/fetch.h"

enum { AXES = CT_WINOGRAD_BOX_AXES + 1 };

typedef struct byte_axis {
    int64_t count, stride;
} byte_axis;

/* Takes out the axes that leave no whole line untouched, and gives the bytes that they cover. */
static int64_t merge_dense_axes(byte_axis *axes, int64_t bytes)
{
    for (int i = 0; i < AXES; i++)
        if (axes[i].count > 1 && axes[i].stride < bytes + CT_WINOGRAD_LINE_BYTES) {
            bytes += (axes[i].count - 1) * axes[i].stride;
            axes[i].count = 1;
            i = -1;
        }
    return bytes;
}

static byte_axis take_longest_axis(byte_axis *axes)
{
    byte_axis *longest = axes;
    for (int i = 1; i < AXES; i++)
        if (axes[i].count > longest->count)
            longest = &axes[i];
    const byte_axis taken = *longest;
    longest->count = 1;
    return taken;
}

void ct_winograd_queue_add(ct_winograd_queue *queue, const ct_winograd_box *box,
                           const ct_winograd_copy *copy)
{
    const int64_t element = ct_dtype_bytes(copy->dtype);
    uintptr_t address = (uintptr_t)copy->tensor + copy->offset * element;
    byte_axis axes[AXES];
    for (int i = 0; i < AXES; i++) {
        const int64_t count = i == 0 ? copy->lanes : box->count[i - 1];
        const int64_t stride = element * (i == 0 ? box->lane_stride : box->stride[i - 1]);
        address += ct_min(0, (count - 1) * stride);
        axes[i] = (byte_axis){count, ct_abs(stride)};
    }
    const int64_t bytes = merge_dense_axes(axes, element);
    const byte_axis runs = take_longest_axis(axes);
    for (int64_t index[AXES] = {0}; queue->end < CT_WINOGRAD_FETCHES;) {
        const int64_t lines = ct_ceil_div((int64_t)(address % CT_WINOGRAD_LINE_BYTES) + bytes,
                                          CT_WINOGRAD_LINE_BYTES);
        queue->fetches[queue->end++] = (ct_winograd_fetch){address, lines, runs.count, runs.stride};
        queue->lines += lines * runs.count;
        int i = AXES - 1;
        for (; i >= 0 && ++index[i] == axes[i].count; i--) {
            address -= (axes[i].count - 1) * axes[i].stride;
            index[i] = 0;
        }
        if (i < 0)
            return;
        address += axes[i].stride;
    }
}
