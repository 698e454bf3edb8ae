/* The reference's results for one set of inputs, and the contract of docs/accuracy.md around them.
 */
#pragma once

#include "autotune/verify/scan.h"
#include "autotune/verify/uneven.h"
#include "core/algorithm.h"
#include "core/reference.h"

typedef struct ct_sample {
    int64_t offset; /* in `out` */
    double sum, magnitude;
    double slack;          /* what a right kernel's prologues may change in the sum */
    double a_norm, b_norm; /* over its own terms, and for b over padding too */
    double bias, old_out, residual;
    ct_gate_point gate; /* without a gate, its scale is 1 */
    bool padding_meets_nonfinite;
} ct_sample;

/* One element of the vectors that a problem writes, which stands for a channel of `out` or of b. */
typedef struct ct_slot {
    int64_t offset; /* in those vectors */
    ct_terms terms; /* of a bias gradient */
} ct_slot;

typedef struct ct_oracle_inputs {
    ct_host_inputs operands;       /* the gate's must last as long as the oracle */
    ct_data data;                  /* any other data counts as random */
    const ct_landmarks *landmarks; /* may be NULL */
    bool is_lent;   /* a caller's data, on which a right kernel must pass even if it is sampled */
    bool holds_all; /* to the whole contract, whatever their traits and the math mode */
    double effort;  /* multiplications to spend; a problem that needs more is sampled */
    uint64_t seed;
} ct_oracle_inputs;

typedef struct ct_oracle {
    const ct_problem *problem;
    ct_sample *samples; /* every element, or a sample */
    int64_t count;
    ct_slot *slots; /* likewise */
    int64_t slot_count;
    ct_host_inputs operands;
    ct_data data;
    bool is_lent, holds_all;
    ct_survey a, b;
    bool is_finite;       /* are the inputs, of the bias and the old output only the sampled */
    bool expects_nans;    /* as the inputs are not finite, or sums may overflow both ways */
    double product_scale; /* the overall bound's scale for alpha 1, before the epilogue */
    double biggest_sum, biggest_bias, biggest_old_out, biggest_residual; /* of the finite ones */
} ct_oracle;

/* How many outputs an oracle with this effort knows. */
int64_t ct_count_samples(const ct_problem *problem, double effort);

convtune_status ct_oracle_create(const ct_problem *problem, const ct_oracle_inputs *inputs,
                                 ct_stop *stop, ct_oracle *oracle, ct_error *error);
void ct_oracle_destroy(ct_oracle *oracle);

/* Whether a kernel is held to the five rules as well as to the overall bound. */
static inline bool ct_owes_contract(const ct_problem *problem, unsigned traits)
{
    return !(traits & CT_LOOSE) && problem->math != CONVTUNE_MATH_FAST;
}

/* What a run left in `out` and in the vectors that it writes. */
typedef struct ct_result {
    const void *values; /* host memory: `out` itself, or only the samples, in their order */
    bool is_gathered;
    const void *slot_values; /* if it is: each slot's elements, in the order of ct_slot_walk() */
    const void *sums[2];     /* the vectors, in the order of their roles */
    int64_t nans;            /* in all of `out` */
    double alpha, beta;
    unsigned traits; /* of the kernel */
} ct_result;

/* The largest error as a fraction of its bound. Above 1, `why` describes it. Unless the data leads
 * to NaNs, one anywhere counts, sampled or not. */
double ct_oracle_judge_result(const ct_oracle *oracle, const ct_result *result, ct_error *why);

/* The same for a call on host memory. */
double ct_oracle_judge(const ct_oracle *oracle, const ct_call *call, unsigned traits,
                       ct_error *why);

/* What a gate gives for a sample before its scale, and by how much a right kernel may miss it. */
double ct_oracle_gated(const ct_oracle *oracle, const ct_result *result, const ct_sample *sample,
                       double *bound);

/* Whether enough of the samples stand clear of zero, and short of overflow, to expose a wrong
 * kernel. */
bool ct_oracle_is_telling(const ct_oracle *oracle);
