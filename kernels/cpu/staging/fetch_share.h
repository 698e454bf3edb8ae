/* Lets the passes and the tiles of a fused block each fetch a share of the next block. */
#pragma once

#include "kernels/cpu/staging/prefetch.h"

/* As ct_prefetch_lines(), but into L1, from where the lines then pass to L2. While memory is busy,
 * Zen 5 drops many of a burst of fetches into L2, and far fewer of these. */
static inline void ct_fetch_burst(ct_prefetcher *prefetcher, int64_t lines)
{
    while (prefetcher->first < prefetcher->end) {
        const uintptr_t next = prefetcher->next;
        const int64_t left = (int64_t)((prefetcher->stop - next) / CT_CACHE_LINE);
        const uintptr_t stop = next + (uintptr_t)ct_min(lines, left) * CT_CACHE_LINE;
        for (uintptr_t line = next; line != stop; line += CT_CACHE_LINE)
            __builtin_prefetch((const void *)line); /* NOLINT(performance-no-int-to-ptr) */
        prefetcher->next = stop;
        if (lines < left)
            return;
        lines -= left;
        ct_next_run(prefetcher);
    }
}

/* Register tiles stop anywhere in a line, so this comes between them and a burst. */
static inline void ct_return_to_lines(ct_prefetcher *prefetcher)
{
    prefetcher->next &= ~(uintptr_t)(CT_CACHE_LINE - 1);
}
