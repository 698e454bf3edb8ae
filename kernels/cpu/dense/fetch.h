/* Brings the inputs of the next block into L2, a few lines for each tile of the present one. */
#pragma once

#include "kernels/cpu/dense/tiling.h"

/* Runs of memory, over an operand's five axes and its pairs. */
typedef struct ct_region {
    uintptr_t run;     /* where the present one starts */
    int64_t run_bytes; /* of each */
    int rank;
    int64_t count[6], stride[6], index[6];
} ct_region;

typedef struct ct_fetcher {
    ct_region regions[3];
    int region_count;    /* the last one is being fetched */
    uintptr_t next, end; /* what is left of its present run */
    int64_t lines, lines_per_tile;
} ct_fetcher;

static inline void ct_fetch_nothing(ct_fetcher *fetcher)
{
    fetcher->region_count = 0;
    fetcher->lines = fetcher->lines_per_tile = 0;
}

/* Adds an operand's block, if its elements lie close enough for that to pay. */
void ct_fetch_block(ct_fetcher *fetcher, const void *data, const ct_operand *operand,
                    const ct_block *block);

void ct_fetch_bytes(ct_fetcher *fetcher, const void *data, int64_t bytes);

/* Spreads what was added over this many tiles. */
void ct_fetch_over(ct_fetcher *fetcher, int64_t tiles);

void ct_fetch_lines(ct_fetcher *fetcher, ct_tile *tile);

static inline void ct_fetch_some(ct_fetcher *fetcher, ct_tile *tile)
{
    if (fetcher->region_count > 0)
        ct_fetch_lines(fetcher, tile);
}
