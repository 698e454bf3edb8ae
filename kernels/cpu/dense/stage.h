/* Moves a block's operands between the caller's tensors and scratch memory. */
#pragma once

#include "kernels/cpu/dense/fusing.h"
#include "kernels/cpu/staging/sheets.h"

/* `block`, but with the source pixels that it reads in place of its own. They may be none. Padding
 * is left out if `clips`. */
ct_block ct_footprint(const ct_view *view, const ct_block *block, bool clips);

/* Where a block's source lies. Pixel 0 would be at data + offset, which need not be readable. */
typedef struct ct_source {
    const char *data;
    int64_t offset;
} ct_source;

/* Stages the source in `scratch` first, if the tiling says so. Here and below, `fusion` is NULL if
 * the problem has none. */
ct_source ct_place_source(const ct_tiling *tiling, const ct_call *call,
                          const ct_dense_fusion *fusion, const ct_block *block, char *scratch);

/* For a tiling that stages batches instead: the block's source, on its way to `scratch`. */
ct_sheet ct_unstaged_source(const ct_tiling *tiling, const ct_call *call,
                            const ct_dense_fusion *fusion, const ct_block *block, char *scratch);

/* Writes the block's vectors as panels, with the layout tiling->vectors. */
void ct_pack_vectors(const ct_tiling *tiling, const ct_call *call, const ct_dense_fusion *fusion,
                     const ct_block *block, char *panels);

/* Writes the block's output from sums that have the layout tiling->sums. */
void ct_store_sums(const ct_tiling *tiling, const ct_call *call, const ct_epilogue *epilogue,
                   const ct_block *block, char *sums);

/* The same through the fusion. `sums` is not used if they are in the output already. */
void ct_finish_sums(const ct_tiling *tiling, const ct_call *call, const ct_dense_fusion *fusion,
                    const ct_block *block, char *sums);

/* Adds a block of an input that has no prologue to the fusion's part. */
void ct_sum_input(const ct_tiling *tiling, const ct_call *call, const ct_dense_fusion *fusion,
                  const ct_view_operand *input, const ct_block *block);

/* Queues an operand's block, if its elements lie close enough for that to pay. */
void ct_prefetch_block(ct_prefetcher *prefetcher, const void *data, const ct_view_operand *operand,
                       const ct_block *block);

/* Spreads the queue over the tiles of the block that is about to be multiplied. */
void ct_prefetch_during(ct_prefetcher *prefetcher, const ct_tiling *tiling, const ct_block *block);
