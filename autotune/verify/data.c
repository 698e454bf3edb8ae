/* Fills and scans whole tensors in host memory, in the longest runs that their strides allow. */
#include "autotune/verify/data.h"

#include "core/overlap.h"

#include <math.h>

/* Visits `length` elements at a time, `stride` apart and starting at `offset`. Axes of stride 0
 * are visited once. */
typedef struct walk {
    int64_t offset, length, stride;
    int outer_count;
    int64_t outer_size[CT_AXES], outer_stride[CT_AXES], outer_index[CT_AXES];
    bool more;
} walk;

static walk start_walk(const ct_tensor *tensor)
{
    walk at = {.offset = -ct_tensor_origin(tensor), .length = 1, .stride = 1};
    at.more = ct_tensor_elements(tensor) > 0;
    int axes[CT_AXES];
    const int count = ct_tensor_sort_axes(tensor, axes);
    for (int i = 0; i < count; i++) {
        const int64_t size = tensor->size[axes[i]], stride = ct_abs(tensor->stride[axes[i]]);
        if (stride == 0)
            continue;
        if (at.length == 1)
            at.stride = stride;
        if (stride == at.length * at.stride) {
            at.length *= size;
        } else {
            at.outer_size[at.outer_count] = size;
            at.outer_stride[at.outer_count++] = stride;
        }
    }
    return at;
}

static void step(walk *at)
{
    for (int i = 0; i < at->outer_count; i++) {
        at->offset += at->outer_stride[i];
        if (++at->outer_index[i] < at->outer_size[i])
            return;
        at->offset -= at->outer_size[i] * at->outer_stride[i];
        at->outer_index[i] = 0;
    }
    at->more = false;
}

static double draw(ct_data kind, uint64_t *state)
{
    const double unit = (double)(int64_t)(ct_next_random(state) >> 11) * 0x1p-53;
    if (kind == CT_DATA_SIGNS)
        return 2.0 * (unit < 0.5) - 1;
    return kind == CT_DATA_POSITIVE ? unit : 2 * unit - 1;
}

void ct_fill(const ct_tensor *tensor, void *data, ct_data kind, uint64_t seed)
{
    /* A long run repeats with a prime period, at which no index error is likely to hide. Periods
     * differ with the seed, so that two tensors' products do not repeat too. */
    static const int64_t periods[] = {65521, 65519, 65497, 65479};
    const int64_t period = periods[seed % CT_COUNT(periods)];
    const int64_t bytes = ct_dtype_bytes(tensor->dtype);
    walk at = start_walk(tensor);
    if (at.more && at.length != ct_tensor_span(tensor))
        memset((char *)data + at.offset * bytes, CT_POISON, ct_tensor_span(tensor) * bytes);
    for (; at.more; step(&at)) {
        const int64_t drawn = at.stride == 1 ? ct_min(at.length, period) : at.length;
        for (int64_t i = 0; i < drawn; i++)
            ct_store(tensor->dtype, data, at.offset + i * at.stride, draw(kind, &seed));
        char *run = (char *)data + at.offset * bytes;
        for (int64_t done = drawn; done < at.length; done += period)
            memcpy(run + done * bytes, run, ct_min(period, at.length - done) * bytes);
    }
}

double ct_root_mean_square(const ct_tensor *tensor, const void *data)
{
    double squares = 0;
    int64_t count = 0;
    for (walk at = start_walk(tensor); at.more; step(&at), count += at.length)
        for (int64_t i = 0; i < at.length; i++) {
            const double value = ct_load(tensor->dtype, data, at.offset + i * at.stride);
            squares += value * value;
        }
    return count ? sqrt(squares / (double)count) : 0;
}

/* On the bits, which compilers vectorize: every candidate's whole output passes through here. */
static inline int64_t count_nans_in_run(convtune_dtype dtype, const void *run, int64_t length,
                                        int64_t stride)
{
    const uint16_t infinity = dtype == CONVTUNE_F16 ? 0x7c00 : 0x7f80;
    int64_t count = 0;
    if (dtype == CONVTUNE_F64)
        for (int64_t i = 0; i < length; i++)
            count += isnan(((const double *)run)[i * stride]) != 0;
    else if (dtype == CONVTUNE_F32)
        for (int64_t i = 0; i < length; i++)
            count += (ct_float_bits(((const float *)run)[i * stride]) & 0x7fffffffU) > 0x7f800000U;
    else
        for (int64_t i = 0; i < length; i++)
            count += (((const uint16_t *)run)[i * stride] & 0x7fff) > infinity;
    return count;
}

int64_t ct_count_nans(const ct_tensor *tensor, const void *data)
{
    int64_t count = 0;
    for (walk at = start_walk(tensor); at.more; step(&at)) {
        const char *run = (const char *)data + at.offset * ct_dtype_bytes(tensor->dtype);
        count += at.stride == 1 ? count_nans_in_run(tensor->dtype, run, at.length, 1)
                                : count_nans_in_run(tensor->dtype, run, at.length, at.stride);
    }
    return count;
}

bool ct_gaps_are_poison(const ct_tensor *tensor, const void *data)
{
    const int64_t bytes = ct_dtype_bytes(tensor->dtype), span = ct_tensor_span(tensor);
    int64_t gaps = span - ct_tensor_elements(tensor);
    if (gaps == 0)
        return true;
    unsigned char poison[sizeof(double)];
    memset(poison, CT_POISON, sizeof poison);
    const char *lowest = (const char *)data - ct_tensor_origin(tensor) * bytes;
    for (int64_t i = 0; i < span; i++)
        gaps -= memcmp(lowest + i * bytes, poison, bytes) == 0;
    return gaps == 0;
}

uint64_t ct_checksum(const void *memory, int64_t bytes)
{
    enum { WORD = sizeof(uint64_t) };
    uint64_t sum = 0, weighted = 0;
    for (int64_t i = 0; i < bytes / WORD; i++) {
        uint64_t word = 0;
        memcpy(&word, (const char *)memory + i * WORD, WORD);
        sum += word;
        weighted += sum;
    }
    for (int64_t i = bytes - bytes % WORD; i < bytes; i++)
        sum = sum * 257 + ((const unsigned char *)memory)[i];
    return sum ^ (weighted << 1);
}
