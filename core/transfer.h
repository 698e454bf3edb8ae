/* A transfer moves one tensor into another of the same sizes, whatever their types and strides:
 *
 *     y = activation or gate(prologue(x) + beta * y + bias + residual)
 *
 * Each device runs it as a kernel, ct_device_ops.transfer, on a forward problem whose `w` is
 * unused. It ignores alpha. It computes in f64, or with a fusion in the type of the vectors.
 *
 * With a fusion it is one plain pass of an unfused candidate, and may need a workspace. Statistics
 * are of y, and so is a bias gradient, which sums each channel. The sums' bits never depend on the
 * threads. It may run in place, where x and y are the same tensor and call->a is call->out, and
 * then writes nothing to y if it only takes sums. */
#pragma once

#include "core/algorithm.h"

ct_problem ct_transfer_problem(const ct_tensor *from, const ct_tensor *to);

/* The elements in the order of the target's memory, with axes merged where all strides allow. */
typedef struct ct_transfer_walk {
    int rank; /* at least 1 */
    struct ct_transfer_axis {
        int64_t size, from, to, bias;
    } axes[CT_AXES]; /* fastest first */
} ct_transfer_walk;

ct_transfer_walk ct_transfer_walk_of(const ct_problem *problem);

/* Whether the call only moves bits. */
bool ct_transfer_is_copy(const ct_problem *problem, const ct_call *call);
