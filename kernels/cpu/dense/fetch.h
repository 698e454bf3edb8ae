/* Brings the inputs of the next block into L2, a few lines for each tile of the present one. */
#pragma once

#include "kernels/cpu/dense/tiling.h"

/* Runs of memory, over an operand's five axes and its pairs. */
typedef struct ct_region {
    uintptr_t run;       /* where the present one starts */
    int64_t run_bytes;   /* of each */
    int64_t turned_step; /* if not 0, a run is instead one line for each step, this far apart */
    int rank;
    int64_t count[6], stride[6], index[6];
} ct_region;

typedef struct ct_fetcher {
    ct_region regions[3];
    int region_count;    /* the last one is being fetched */
    uintptr_t next, end; /* what is left of its present run */
    int64_t bytes, bytes_per_step;
} ct_fetcher;

static inline void ct_fetch_nothing(ct_fetcher *fetcher)
{
    fetcher->region_count = 0;
    fetcher->next = fetcher->end = 0;
    fetcher->bytes = fetcher->bytes_per_step = 0;
}

/* Adds an operand's block, if its elements lie close enough for that to pay. */
void ct_fetch_block(ct_fetcher *fetcher, const void *data, const ct_operand *operand,
                    const ct_block *block);

void ct_fetch_bytes(ct_fetcher *fetcher, const void *data, int64_t bytes);

/* Spreads what was added over the tiles of the block that is about to be multiplied. */
void ct_fetch_during(ct_fetcher *fetcher, const ct_tiling *tiling, const ct_block *block);

void ct_fetch_rest_of_run(ct_fetcher *fetcher, ct_tile *tile, int64_t steps);

/* Gives a tile of this many steps its share. Only tiles fetch: a burst between them would stall. */
static inline void ct_fetch_some(ct_fetcher *fetcher, ct_tile *tile, int64_t steps)
{
    const uintptr_t bytes = (uintptr_t)(fetcher->bytes_per_step * steps);
    if (fetcher->region_count == 0 || steps == 0) {
        tile->prefetch_step = 0;
    } else if (bytes < fetcher->end - fetcher->next) {
        tile->prefetch = fetcher->next;
        tile->prefetch_step = (uintptr_t)fetcher->bytes_per_step;
        fetcher->next += bytes;
    } else {
        ct_fetch_rest_of_run(fetcher, tile, steps);
    }
}
