/* What cpu.igemm and cpu.reduce share to do a fusion themselves.
 *
 * An input with a prologue is staged a block at a time, even if it could be read where it lies. A
 * block of the output is finished as soon as its last chunk has been multiplied, while it is in L2.
 *
 * Beside a thin product those passes take long, and its tiles alone could not fetch the next
 * block's addend, residual and gate's input too. Each pass and each tile then fetches a
 * share in proportion to its time, so that memory never idles. */
#pragma once

#include "kernels/cpu/dense/tiling.h"
#include "kernels/cpu/staging/fetch_share.h"
#include "kernels/cpu/staging/fusion.h"

typedef struct ct_dense_fusion {
    ct_input_fusion inputs[2]; /* by ct_view_operand.is_b */
    ct_output_fusion output;
    ct_part *part; /* of the item; NULL if it takes no sums */
} ct_dense_fusion;

/* Drops from the kernel what a tiling in this form cannot do. False if the problem needs that. */
bool ct_keeps_fusion(ct_kernel *kernel, const ct_view *view, ct_error *why);

ct_dense_fusion ct_dense_fusion_of(const ct_kernel *kernel, const ct_call *call);

/* The lowest and the highest place of a block in an operand's vectors. */
int64_t ct_first_place(const ct_view_operand *operand, const ct_block *block);
int64_t ct_last_place(const ct_view_operand *operand, const ct_block *block);

/* Queues a block of an input, and of its addend. `fusion` may be NULL. */
void ct_prefetch_input(ct_prefetcher *prefetcher, const ct_call *call,
                       const ct_dense_fusion *fusion, const ct_view_operand *input,
                       const ct_block *block);

/* Spreads the queue over a block that is about to be staged and multiplied. If the passes take a
 * share, it returns the lines for each multiply-add of a vector, and the caller ends the block with
 * a burst of what is left. Otherwise it returns 0. `fusion` may be NULL. */
float ct_share_fetching(ct_prefetcher *prefetcher, const ct_tiling *tiling, const ct_block *block,
                        ct_dense_fusion *fusion);
