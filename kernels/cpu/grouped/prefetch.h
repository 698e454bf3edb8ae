/* Fetches the next tile into the second-level cache, a few lines with each strip of this one.
 * Strips hop about, and staging reads in bursts, so the hardware alone leaves memory idle. */
#pragma once

#include "core/algorithm.h"

enum { CT_PREFETCH_LOOPS = 3 };

/* Runs of neighbouring lines, in nested loops. All zeros fetches nothing. */
typedef struct ct_look_ahead {
    uintptr_t run;
    int64_t done, run_bytes;
    int64_t lines_per_step;
    struct {
        int64_t index, size, stride;
    } loops[CT_PREFETCH_LOOPS];
} ct_look_ahead;

static inline void ct_prefetch_next_run(ct_look_ahead *walk)
{
    for (int level = 0; level < CT_PREFETCH_LOOPS; level++) {
        walk->run += (uintptr_t)walk->loops[level].stride;
        if (++walk->loops[level].index < walk->loops[level].size)
            return;
        walk->run -= (uintptr_t)(walk->loops[level].stride * walk->loops[level].size);
        walk->loops[level].index = 0;
    }
    walk->lines_per_step = 0;
}

static inline void ct_prefetch_step(ct_look_ahead *walk)
{
    int64_t done = walk->done;
    for (int64_t left = walk->lines_per_step * CT_CACHE_LINE;
         left > 0 && walk->lines_per_step > 0;) {
        const int64_t bytes = ct_min(left, walk->run_bytes - done);
        const char *line = (const char *)walk->run + done; /* NOLINT(performance-no-int-to-ptr) */
        for (int64_t at = 0; at < bytes; at += CT_CACHE_LINE)
            __builtin_prefetch(line + at, 0, 2);
        left -= bytes;
        done += bytes;
        if (done == walk->run_bytes) {
            done = 0;
            ct_prefetch_next_run(walk);
        }
    }
    walk->done = done;
}
