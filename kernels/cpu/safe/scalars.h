/* Short runs of elements as f64, and long sums of them, for the results of a fusion. */
#pragma once

#include "core/dtype.h"

#include <math.h>

enum { CT_SAFE_RUN = 64 };

static inline void ct_safe_load_run(double *to, convtune_dtype dtype, const void *data,
                                    int64_t offset, int64_t stride, int count)
{
    if (dtype == CONVTUNE_F32 && stride == 1)
        for (int i = 0; i < count; i++)
            to[i] = ((const float *)data)[offset + i];
    else
        for (int i = 0; i < count; i++)
            to[i] = ct_load(dtype, data, offset + i * stride);
}

static inline void ct_safe_store_run(convtune_dtype dtype, void *data, int64_t offset,
                                     int64_t stride, const double *from, int count)
{
    if (dtype == CONVTUNE_F32 && stride == 1)
        for (int i = 0; i < count; i++)
            ((float *)data)[offset + i] = (float)from[i];
    else
        for (int i = 0; i < count; i++)
            ct_store(dtype, data, offset + i * stride, from[i]);
}

/* Two sums for each lane. Terms are added to `recent`, which is carried every so often. */
typedef struct ct_safe_totals {
    double recent[2][CT_SAFE_RUN], carried[2][CT_SAFE_RUN];
} ct_safe_totals;

/* Leaves only the rounding error in `recent` (Knuth's two-sum), so that errors do not pile up. */
static inline void ct_safe_carry(ct_safe_totals *totals, int count)
{
    for (int sum = 0; sum < 2; sum++) {
        for (int i = 0; i < count; i++) {
            const double old = totals->carried[sum][i], recent = totals->recent[sum][i];
            const double total = old + recent, moved = total - old;
            const double rest = (old - (total - moved)) + (recent - moved);
            totals->recent[sum][i] = isnan(rest) ? 0 : rest;
            totals->carried[sum][i] = total;
        }
    }
}

static inline double ct_safe_total(const ct_safe_totals *totals, int sum, int lane)
{
    return totals->carried[sum][lane] + totals->recent[sum][lane];
}
