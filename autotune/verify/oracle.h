/* The reference's results for one set of inputs, and the accuracy bound around them. */
#pragma once

#include "core/algorithm.h"

typedef struct ct_sample {
    int64_t offset; /* in `out` */
    double sum, bias, old_out;
} ct_sample;

typedef struct ct_oracle {
    const ct_problem *problem;
    ct_sample *samples; /* every element, or a sample with many on the edges */
    int64_t count;
    bool whole_numbers;   /* the inputs are +-1 */
    double product_scale; /* the bound's scale for alpha 1, before the epilogue */
    double biggest_sum, biggest_bias, biggest_old_out;
} ct_oracle;

typedef struct ct_oracle_inputs {
    const void *a, *b, *bias; /* host memory */
    const void *old_out;      /* NULL if beta will be 0 */
    bool whole_numbers;
    double effort; /* multiplications to spend; a problem that needs more is sampled */
    uint64_t seed;
} ct_oracle_inputs;

convtune_status ct_oracle_create(const ct_problem *problem, const ct_oracle_inputs *inputs,
                                 ct_stop *stop, ct_oracle *oracle, ct_error *error);

/* The largest error in `out` as a fraction of the bound for a kernel with these traits. Above 1,
 * `why` describes it. A NaN anywhere counts, sampled or not. */
double ct_oracle_judge(const ct_oracle *oracle, const void *out, double alpha, double beta,
                       unsigned traits, ct_error *why);
void ct_oracle_destroy(ct_oracle *oracle);
