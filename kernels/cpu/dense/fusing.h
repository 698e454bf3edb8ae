/* What cpu.igemm and cpu.reduce share to do a fusion themselves.
 *
 * An input with a prologue is staged a block at a time, even if it could be read where it lies. A
 * block of the output is finished as soon as its last chunk has been multiplied, while it is in L2.
 * The tiles fetch what those passes will read: the next block's input and addend, and this block's
 * residual and gate's input. */
#pragma once

#include "kernels/cpu/dense/tiling.h"
#include "kernels/cpu/staging/fusion.h"
#include "kernels/cpu/staging/prefetch.h"

typedef struct ct_dense_fusion {
    const ct_input_fusion *inputs;  /* by ct_view_operand.is_b */
    const ct_output_fusion *output; /* NULL in a reduction */
    ct_part *part;                  /* of the item; NULL if it takes no sums */
} ct_dense_fusion;

/* Drops from the kernel what a tiling in this form cannot do. False if the problem needs that. */
bool ct_keeps_fusion(ct_kernel *kernel, const ct_view *view, ct_error *why);

/* The lowest and the highest place of a block in an operand's vectors. */
int64_t ct_first_place(const ct_view_operand *operand, const ct_block *block);
int64_t ct_last_place(const ct_view_operand *operand, const ct_block *block);

/* Queues a block of an input, and of its addend. `fusion` may be NULL. */
void ct_prefetch_input(ct_prefetcher *prefetcher, const ct_call *call,
                       const ct_dense_fusion *fusion, const ct_view_operand *input,
                       const ct_block *block);
