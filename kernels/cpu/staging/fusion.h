/* The fusion layer: loads boxes through a prologue, and finishes them with a residual, a gate and
 * sums. See docs/fusion.md for the arithmetic.
 *
 *     input, addend ---- ct_load_fused() ----> scratch
 *                                                 |  a family's product
 *     out, residual, <-- ct_finish_fused() ---- sums, in scratch or already in out
 *     gate's input              |
 *                               +--> the item's part of the statistics or the gate's sums
 *
 * A box is a ct_copy, as for plain staging. But its `bias` fields count *places* in the vectors
 * (see partial_sums.h), from which the bias is found too. Its `tensor` is the call's own pointer,
 * since the offset also serves the addend, the residual and the gate's input. It has no pairs. */
#pragma once

#include "kernels/cpu/device.h"
#include "kernels/cpu/staging/partial_sums.h"
#include "kernels/cpu/staging/staging.h"

struct ct_sheet_kernels;

/* What the layer fetches ahead of its walk. Nothing suits a family that prefetches its boxes. */
typedef enum ct_fetching { CT_FETCH_NOTHING, CT_FETCH_TENSORS, CT_FETCH_ALL } ct_fetching;

/* One call's prologue on one input. */
typedef struct ct_input_fusion {
    const struct ct_sheet_kernels *kernels;
    convtune_dtype scratch_dtype; /* words, unless a transfer's target stands in for scratch */
    convtune_activation activation;
    double slope;
    ct_prologue_operands operands; /* NULL where the prologue has none */
    ct_fetching fetching;
} ct_input_fusion;

/* All that one call does to its sums. */
typedef struct ct_output_fusion {
    const struct ct_sheet_kernels *kernels;
    convtune_dtype scratch_dtype; /* likewise, for a transfer's source */
    ct_epilogue epilogue;         /* a family takes out of it what its tiles have applied */
    int64_t channels, bias_step;  /* place p has element p % channels * bias_step of the bias */
    const void *residual, *gate_input; /* NULL without one */
    ct_norm_vectors gate_norm;
    convtune_activation gate_activation;
    ct_fetching fetching;
} ct_output_fusion;

/* The type of a fusion's vectors and arithmetic. */
convtune_dtype ct_fusion_word(const ct_problem *problem);

/* `input` is CT_A or CT_B. Without a prologue, loading through this only copies. */
ct_input_fusion ct_input_fusion_of(const ct_kernel *kernel, const ct_call *call, ct_role input);
ct_output_fusion ct_output_fusion_of(const ct_kernel *kernel, const ct_call *call);

/* The steps through the places along each axis of out, or of b for a bias gradient. Those of a
 * prologue are its `vector.stride`. */
void ct_output_places(const ct_problem *problem, int64_t stride[CT_AXES]);

/* Loads the box, writes its `zeros`, and touches no other scratch memory, so padding that was
 * cleared stays zero. If there is a `part`, it sums what it has loaded, for a bias gradient. */
void ct_load_fused(const ct_input_fusion *fusion, const ct_copy *copy, ct_part *part);

/* Writes the box of out from the sums in `copy->scratch`. If that is NULL, the sums are in out
 * already, and the epilogue has no beta. `part` is NULL only if the problem has no sums. */
void ct_finish_fused(const ct_output_fusion *fusion, const ct_copy *copy, ct_part *part);

/* Adds a box of any tensor to the statistics or the bias gradient, and writes nothing else. */
void ct_sum_box(const struct ct_sheet_kernels *kernels, const ct_copy *copy, ct_part *part);

/* ---- For estimates --------------------------------------------------------------------------- */

enum { CT_FUSED_OUTPUT = CT_WITH_RESIDUAL | CT_WITH_GATE | CT_WITH_STATISTICS };

/* How many plain copies of a vector (CT_CPU_COPY) take as long as loading one through a prologue,
 * and as finishing one in place. Each is 0 if the problem has no such fusion. */
double ct_prologue_copies(const ct_problem *problem, ct_role input);
double ct_finishing_copies(const ct_problem *problem);

/* Of the addends, the residual and the gate's input together. */
double ct_fusion_bytes(const ct_problem *problem);
