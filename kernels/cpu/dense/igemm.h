/* cpu.igemm: forward pass, data gradient and GEMM as an implicit matrix product.
 *
 * A work item is a band of boxes of output pixels, by a block of columns. For each chunk of taps
 * and channels, the filter's panels stay in cache while the boxes pass by, and each box's tiles
 * fetch the next box. A channels-last source and output of words are used where they lie. Any other
 * goes through scratch memory, a box at a time.
 *
 * Where bands would be too few to keep the threads level, each chunk is a round of its own: all
 * threads add it to the output, a box at a time, before any starts on the next. */
#pragma once

#include "kernels/cpu/dense/cost.h"
#include "kernels/cpu/staging/partial_sums.h"

typedef enum ct_filter_use {
    CT_FILTER_PRIVATE, /* each item packs the blocks that it needs */
    CT_FILTER_SHARED,  /* all is packed first, or once for many runs */
    CT_FILTER_STACK,   /* as private, but small enough to need no workspace */
} ct_filter_use;

typedef struct ct_igemm_state {
    ct_tiling tiling;
    ct_tiling narrowing; /* for the calls whose tiles write bf16 themselves, if any can */
    ct_dense_schedule schedule;
    ct_filter_use use;
    bool bypasses;           /* where a call allows, the output goes straight to memory */
    int64_t round_chunks;    /* one, or all */
    int64_t panels;          /* of all columns */
    int64_t sums_step;       /* bytes between the buffered sums of a band's boxes */
    int64_t sums_bytes;      /* of them all */
    int64_t shared_bytes;    /* at the workspace's start */
    int64_t worker_bytes;    /* of the workspace; 0 if the stack will do */
    ct_partial_sums partial; /* a part for each item, at the workspace's end */
} ct_igemm_state;

convtune_status ct_igemm_pack(const ct_kernel *kernel, const ct_call *call, void *packed_b,
                              ct_error *error);
convtune_status ct_igemm_run(const ct_kernel *kernel, const ct_call *call, ct_error *error);
