/* The naive f64 reference that every algorithm is judged by. */
#pragma once

#include "core/activation.h"
#include "core/call.h"

/* An input in host memory. */
typedef struct ct_host_input {
    const void *data; /* element 0, unless there is a period */
    /* If not 0, the tensor's memory repeats after this many elements, and `data` holds only those,
     * from its lowest address on. */
    int64_t period;
} ct_host_input;

double ct_host_input_at(const ct_tensor *tensor, ct_host_input operand, int64_t offset);

/* An element after its prologue, and how a right kernel's may differ. */
typedef struct ct_factor {
    double value;
    double drift; /* what rounding to the input's type would add */
    double slack; /* the most that the prologue's own arithmetic costs */
} ct_factor;

/* All that a call reads. CT_OUT is the old output, or NULL if beta will be 0. */
typedef struct ct_host_inputs {
    ct_host_input at[CT_ROLES];
    double slope;
    bool norms_are_exact; /* the data is such that no type rounds a norm's result */
    /* Optional, for a and b: what ct_reference_tabulate() gives for every element. */
    ct_factor *tables[2];
} ct_host_inputs;

ct_host_inputs ct_host_inputs_of(const ct_call *call, const void *old_out);

/* What a prologue does to every element of one input. */
typedef struct ct_prologue_rule {
    convtune_activation activation;
    double slope, steepest;
    bool norm_rounds;
    double rounding, flushed; /* of the type that it computes in */
    convtune_dtype narrower;  /* the input's type, if it is narrower than that */
} ct_prologue_rule;

/* An element's operands, in the order of their roles. Those that it lacks change nothing. */
typedef struct ct_norm_values {
    double input, center, scale, shift, addend, addend_scale;
} ct_norm_values;

/* In these, `input` is CT_A or CT_B. */
ct_prologue_rule ct_prologue_rule_of(const ct_problem *problem, const ct_host_inputs *inputs,
                                     ct_role input);
ct_factor ct_apply_prologue(const ct_prologue_rule *rule, const ct_norm_values *values);
void ct_reference_tabulate(const ct_problem *problem, const ct_host_inputs *inputs, ct_role input,
                           ct_factor *table);

/* What the gate knows at an element of `out`. Without a norm, its center is 0 and its scale 1. */
typedef struct ct_gate_point {
    double centered, scale;
    double argument, slack; /* of the derivative */
} ct_gate_point;

ct_gate_point ct_reference_gate(const ct_problem *problem, const ct_host_inputs *inputs,
                                const int64_t index[CT_AXES]);

/* One output's terms: the products of a and b, after their prologues, that its definition sums. */
typedef struct ct_terms {
    double sum;
    double magnitude; /* the sum of their absolute values */
    double slack;     /* what a right kernel's prologues may change in the sum */
    double a_squares, b_squares;
    /* Of the elements of b that meet padding, which a kernel may take for terms with a zero. */
    double padded_squares;
    bool padding_meets_nonfinite;
} ct_terms;

ct_terms ct_reference_terms(const ct_problem *problem, const ct_host_inputs *inputs,
                            const int64_t index[CT_AXES]);

/* The terms of a bias gradient, for which `a` is all ones. */
ct_terms ct_reference_bias_terms(const ct_problem *problem, const ct_host_inputs *inputs,
                                 int64_t group, int64_t channel);

/* The sum of products for the element of `out` at `index`, in a problem with no prologue. `a` and
 * `b` are host memory. */
double ct_reference_sum(const ct_problem *problem, const void *a, const void *b,
                        const int64_t index[CT_AXES]);

/* The most by which an activation magnifies an error. */
double ct_steepest_slope(convtune_activation activation, double slope);

/* The most that working out an activation or its derivative may cost, in roundings. The f32 series
 * of GELU and SiLU take about five. */
enum { CT_ACTIVATION_ROUNDINGS = 16 };
