/* Fills tensors in host memory. */
#include "autotune/verify/data.h"

#include "autotune/verify/walk.h"

#include <math.h>

const char *const ct_data_names[] = {"random", "positive", "signs",  "spikes", "masked",
                                     "sparse", "decay",    "pruned", "whole",  "nonfinite",
                                     "huge",   "tiny",     "causal", "offset", NULL};
_Static_assert(CT_COUNT(ct_data_names) == CT_DATA_KINDS + 1, "every kind has a name");

/* A prime, at which no index error is likely to hide. It differs between neighbouring seeds, so
 * that two tensors' products do not repeat too. */
int64_t ct_period(uint64_t seed)
{
    static const int64_t periods[] = {CT_LONGEST_PERIOD, 65519, 65497, 65479};
    return periods[seed % CT_COUNT(periods)];
}

ct_tensor ct_first_period(const ct_tensor *tensor, int64_t period)
{
    const int64_t length = ct_min(ct_tensor_span(tensor), period);
    return (ct_tensor){tensor->dtype, {1, 1, 1, 1, 1, length}, {[CT_WIDTH] = length > 1}};
}

static double to_unit(uint64_t bits) { return (double)(int64_t)(bits >> 11) * 0x1p-53; }

static double draw(const ct_brush *brush, uint64_t seed, int64_t place)
{
    uint64_t state = seed + (uint64_t)place * CT_RANDOM_STEP;
    uint64_t bits = ct_next_random(&state);
    const double unit = to_unit(bits);
    if (brush->zeros > 0 && to_unit(ct_next_random(&bits)) < brush->zeros)
        return 0;
    if (brush->is_constant)
        return brush->scale;
    switch (brush->kind) {
    case CT_DATA_POSITIVE: return brush->scale * unit;
    case CT_DATA_SIGNS: {
        const int sixteenths = (int)(unit * 16);
        return brush->scale * (sixteenths - 15 * (sixteenths < 8)) / 16;
    }
    case CT_DATA_WHOLE: return rint(brush->scale * (2 * unit - 1));
    default: return brush->offset + brush->scale * (2 * unit - 1);
    }
}

void ct_paint(const ct_tensor *tensor, void *data, ct_brush brush, uint64_t seed)
{
    const int64_t period = ct_period(seed), origin = ct_tensor_origin(tensor);
    const int64_t bytes = ct_dtype_bytes(tensor->dtype);
    for (ct_walk at = ct_walk_start(tensor); at.more; ct_walk_step(&at)) {
        const int64_t drawn = at.stride == 1 ? ct_min(at.length, period) : at.length;
        const int64_t step = at.stride % period;
        int64_t place = (origin + at.offset) % period;
        for (int64_t i = 0; i < drawn; i++) {
            ct_store(tensor->dtype, data, at.offset + i * at.stride, draw(&brush, seed, place));
            place += place + step < period ? step : step - period;
        }
        char *run = (char *)data + at.offset * bytes;
        for (int64_t done = drawn; done < at.length; done += period)
            memcpy(run + done * bytes, run, ct_min(period, at.length - done) * bytes);
    }
}

void ct_poison_gaps(const ct_tensor *tensor, void *data)
{
    const ct_walk at = ct_walk_start(tensor);
    const int64_t bytes = ct_dtype_bytes(tensor->dtype);
    if (at.more && at.length != ct_tensor_span(tensor))
        memset((char *)data + at.offset * bytes, CT_POISON, ct_tensor_span(tensor) * bytes);
}

void ct_fill(const ct_tensor *tensor, void *data, ct_data kind, uint64_t seed)
{
    ct_poison_gaps(tensor, data);
    ct_paint(tensor, data, (ct_brush){.kind = kind, .scale = 1}, seed);
}

ct_box ct_whole_box(const ct_tensor *tensor)
{
    ct_box box = {0};
    memcpy(box.end, tensor->size, sizeof box.end);
    return box;
}

ct_tensor ct_box_view(const ct_tensor *tensor, const ct_box *box, void **data)
{
    ct_tensor view = *tensor;
    for (int axis = 0; axis < CT_AXES; axis++)
        view.size[axis] = box->end[axis] - box->first[axis];
    if (ct_tensor_elements(&view))
        *data = (char *)*data + ct_tensor_offset(tensor, box->first) * ct_dtype_bytes(view.dtype);
    return view;
}
