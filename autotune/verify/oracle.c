/* Asks the f64 reference for every output of a small problem, or for a sample of a large one. */
#include "autotune/verify/oracle.h"

#include "autotune/verify/ranges.h"
#include "autotune/verify/sampling.h"
#include "autotune/verify/sums.h"

#include <math.h>
#include <stdlib.h>

enum { FEWEST_SAMPLES = 64, MOST_SAMPLES = 1 << 22 };

/* What a sample costs beside its terms, in multiplications. */
enum { SAMPLE_OVERHEAD = 32 };

/* What a prologue costs for each element, and a table of its results for each term. */
enum { PROLOGUE_COST = 8, TABLE_COST = 1, LARGEST_TABLE = 1 << 21 };

static void next_index(const ct_tensor *tensor, int64_t index[CT_AXES])
{
    for (int axis = CT_AXES - 1; axis >= 0 && ++index[axis] == tensor->size[axis]; axis--)
        index[axis] = 0;
}

static ct_sample take_sample(const ct_problem *problem, const ct_host_inputs *inputs,
                             const int64_t index[CT_AXES])
{
    const ct_tensor *out = ct_problem_out(problem);
    const ct_terms terms = ct_reference_terms(problem, inputs, index);
    ct_sample sample = {.offset = ct_tensor_offset(out, index),
                        .sum = terms.sum,
                        .magnitude = terms.magnitude,
                        .slack = terms.slack,
                        .a_norm = sqrt(terms.a_squares),
                        .b_norm = sqrt(terms.b_squares + terms.padded_squares),
                        .gate.scale = 1,
                        .padding_meets_nonfinite = terms.padding_meets_nonfinite};
    if (problem->has_bias)
        sample.bias = ct_host_input_at(&problem->bias, inputs->at[CT_BIAS],
                                       ct_tensor_offset(&problem->bias, index));
    if (inputs->at[CT_OUT].data)
        sample.old_out = ct_host_input_at(out, inputs->at[CT_OUT], sample.offset);
    if (problem->fusion.has_residual)
        sample.residual = ct_host_input_at(out, inputs->at[CT_RESIDUAL], sample.offset);
    if (ct_has_gate(&problem->fusion))
        sample.gate = ct_reference_gate(problem, inputs, index);
    return sample;
}

static void raise_to(double *biggest, double value)
{
    if (isfinite(value) && fabs(value) > *biggest)
        *biggest = fabs(value);
}

static bool has_prologue(const ct_problem *problem, ct_role input)
{
    return ct_has_prologue(&problem->fusion.prologue[input]);
}

static bool affords_table(const ct_problem *problem, ct_role input, double effort)
{
    const int64_t elements = ct_tensor_elements(ct_problem_operand(problem, input));
    return has_prologue(problem, input) && elements > 0 && elements <= LARGEST_TABLE &&
           (double)elements * PROLOGUE_COST <= effort;
}

int64_t ct_count_samples(const ct_problem *problem, double effort)
{
    double term_cost = 1;
    for (ct_role input = CT_A; input <= CT_B; input++)
        if (has_prologue(problem, input))
            term_cost += affords_table(problem, input, effort) ? TABLE_COST : PROLOGUE_COST;
    const double cost = term_cost * (double)ct_problem_terms(problem) + SAMPLE_OVERHEAD;
    /* So that a long sum through a prologue takes not much longer than a plain one. */
    const double fewest = term_cost > PROLOGUE_COST ? FEWEST_SAMPLES / 4 : FEWEST_SAMPLES;
    return ct_min(ct_tensor_elements(ct_problem_out(problem)),
                  (int64_t)fmax(fmin(effort / cost, MOST_SAMPLES), fewest));
}

/* NULL if there is no memory for it, which only costs time. */
static ct_factor *make_table(const ct_oracle *oracle, ct_role input)
{
    const ct_tensor *tensor = ct_problem_operand(oracle->problem, input);
    ct_factor *table = malloc(ct_tensor_elements(tensor) * sizeof *table);
    if (table)
        ct_reference_tabulate(oracle->problem, &oracle->operands, input, table);
    return table;
}

/* The tuner's data is known without reading it. */
static ct_survey survey(const ct_tensor *tensor, ct_host_input operand, ct_data kind)
{
    const double signs_root_mean_square = sqrt(137.5) / 16; /* 137.5 is the mean of 8^2 to 15^2 */
    if (kind == CT_DATA_SIGNS)
        return (ct_survey){signs_root_mean_square, .biggest = 1, .is_finite = true};
    const ct_tensor held = operand.period ? ct_first_period(tensor, operand.period) : *tensor;
    return ct_survey_of(&held, operand.data);
}

/* After a prologue, only a bound is known of the biggest value. It may overflow the input's type.
 */
static ct_survey survey_prologue(const ct_oracle *oracle, ct_role input, const double *biggest,
                                 bool *may_overflow)
{
    const ct_prologue *prologue = &oracle->problem->fusion.prologue[input];
    const int from_a = input == CT_A ? 0 : CT_B_CENTER - CT_A_CENTER;
    double most = biggest[input];
    if (prologue->norm)
        most = biggest[CT_A_SCALE + from_a] * (most + biggest[CT_A_CENTER + from_a]) +
               biggest[CT_A_SHIFT + from_a] +
               biggest[CT_A_ADDEND_SCALE + from_a] * biggest[CT_A_ADDEND + from_a];
    if (prologue->activation == CONVTUNE_LEAKY_RELU)
        most *= ct_steepest_slope(prologue->activation, oracle->operands.slope);
    const convtune_dtype dtype = ct_problem_operand(oracle->problem, input)->dtype;
    *may_overflow = *may_overflow || most >= ct_limits_of(dtype).overflow;
    return (ct_survey){.biggest = most};
}

/* Stands in for sqrt(terms) * rms(a) * rms(b), which would need a prologue's every result. */
static double typical_sum(const ct_oracle *oracle, double terms)
{
    double a_norm = 0, b_norm = 0, norms = 0;
    for (const ct_sample *each = oracle->samples; each < oracle->samples + oracle->count; each++) {
        raise_to(&a_norm, each->a_norm);
        raise_to(&b_norm, each->b_norm);
        raise_to(&norms, each->magnitude);
    }
    raise_to(&norms, a_norm * b_norm);
    return norms / sqrt(fmax(terms, 1));
}

static void survey_inputs(ct_oracle *oracle)
{
    const ct_problem *problem = oracle->problem;
    double biggest[CT_ROLES] = {0};
    for (ct_role role = 0; role < CT_ROLES; role++) {
        const ct_tensor *tensor = ct_problem_operand(problem, role);
        if (!tensor || role == CT_BIAS || ct_roles[role].is_written)
            continue;
        const ct_survey found = survey(tensor, oracle->operands.at[role], oracle->data);
        biggest[role] = found.biggest;
        oracle->is_finite = oracle->is_finite && found.is_finite;
        if (ct_roles[role].is_factor)
            *(role == CT_A ? &oracle->a : &oracle->b) = found;
    }
    const double terms = (double)ct_problem_terms(problem);
    double typical = oracle->a.root_mean_square * oracle->b.root_mean_square * sqrt(terms);
    /* A sum may be stored before the residual or the gate. Those outside the sample may be larger.
     */
    bool may_overflow =
        (problem->fusion.has_residual || ct_has_gate(&problem->fusion)) &&
        oracle->biggest_sum >= ct_limits_of(ct_problem_out(problem)->dtype).overflow / 4;
    if (has_prologue(problem, CT_A))
        oracle->a = survey_prologue(oracle, CT_A, biggest, &may_overflow);
    if (has_prologue(problem, CT_B))
        oracle->b = survey_prologue(oracle, CT_B, biggest, &may_overflow);
    if (has_prologue(problem, CT_A) || has_prologue(problem, CT_B))
        typical = typical_sum(oracle, terms);
    oracle->expects_nans = !oracle->is_finite || may_overflow ||
                           (long double)oracle->a.biggest * oracle->b.biggest * terms >=
                               ct_limits_of_sums(problem).overflow;
    oracle->product_scale = fmax(oracle->biggest_sum, typical);
}

static convtune_status take_samples(ct_oracle *oracle, const ct_oracle_inputs *inputs,
                                    ct_stop *stop, ct_error *error)
{
    enum { TERMS_BETWEEN_POLLS = 1 << 16 };
    const ct_problem *problem = oracle->problem;
    const ct_tensor *out = ct_problem_out(problem);
    const int64_t count = ct_count_samples(problem, inputs->effort);
    oracle->samples = malloc(ct_max(count, 1) * sizeof *oracle->samples);
    if (!oracle->samples)
        return ct_fail_host_memory(error);

    uint64_t seed = inputs->seed;
    int64_t index[CT_AXES] = {0};
    const bool is_sampled = count < ct_tensor_elements(out);
    const int64_t poll_every =
        TERMS_BETWEEN_POLLS / (ct_problem_terms(problem) + SAMPLE_OVERHEAD) + 1;
    for (; oracle->count < count; oracle->count++) {
        if (oracle->count % poll_every == 0)
            CT_TRY(ct_stop_check(stop, error));
        if (is_sampled)
            ct_sample_index(problem, inputs->landmarks, oracle->count, &seed, index);
        const ct_sample sample = oracle->samples[oracle->count] =
            take_sample(problem, &oracle->operands, index);
        raise_to(&oracle->biggest_sum, sample.sum);
        raise_to(&oracle->biggest_bias, sample.bias);
        raise_to(&oracle->biggest_old_out, sample.old_out);
        raise_to(&oracle->biggest_residual, sample.residual);
        oracle->is_finite = oracle->is_finite && isfinite(sample.bias) && isfinite(sample.old_out);
        next_index(out, index);
    }
    return CONVTUNE_OK;
}

convtune_status ct_oracle_create(const ct_problem *problem, const ct_oracle_inputs *inputs,
                                 ct_stop *stop, ct_oracle *oracle, ct_error *error)
{
    *oracle = (ct_oracle){.problem = problem,
                          .operands = inputs->operands,
                          .data = inputs->data,
                          .is_lent = inputs->is_lent,
                          .holds_all = inputs->holds_all,
                          .is_finite = true};
    oracle->operands.norms_are_exact = inputs->data == CT_DATA_SIGNS;
    ct_factor **tables = oracle->operands.tables;
    for (ct_role input = CT_A; input <= CT_B; input++)
        tables[input] =
            affords_table(problem, input, inputs->effort) ? make_table(oracle, input) : NULL;
    convtune_status status = take_samples(oracle, inputs, stop, error);
    if (status == CONVTUNE_OK)
        status = ct_choose_slots(oracle, inputs, stop, error);
    for (ct_role input = CT_A; input <= CT_B; input++) {
        free(tables[input]);
        tables[input] = NULL;
    }
    if (status == CONVTUNE_OK)
        survey_inputs(oracle);
    else
        ct_oracle_destroy(oracle);
    return status;
}

void ct_oracle_destroy(ct_oracle *oracle)
{
    free(oracle->samples);
    free(oracle->slots);
    *oracle = (ct_oracle){0};
}
