/* Compares a result with the f64 reference under the accuracy bound of docs/algorithms.md. */
#include "autotune/verify/oracle.h"

#include "autotune/verify/data.h"
#include "core/activation.h"
#include "core/reference.h"

#include <float.h>
#include <inttypes.h>
#include <stdlib.h>

enum { FEWEST_SAMPLES = 64, MOST_SAMPLES = 1 << 23 };

static const double tf32_tolerance = 2e-3;
static const double transform_slack = 0.25;

static const struct {
    double tolerance, smallest, overflow;
} limits[] = {
    [CONVTUNE_F32] = {5e-5, 0x1p-149, 0x1.ffffffp127},
    [CONVTUNE_F16] = {2e-3, 0x1p-24, 65520},
    [CONVTUNE_BF16] = {1e-2, 0x1p-133, 0x1.ffp127},
    [CONVTUNE_F64] = {1e-12, 0x1p-1074, DBL_MAX},
};

static void next_index(const ct_tensor *tensor, int64_t index[CT_AXES])
{
    for (int axis = CT_AXES - 1; axis >= 0 && ++index[axis] == tensor->size[axis]; axis--)
        index[axis] = 0;
}

/* The first and last elements, then random ones that favour each axis's ends, where tiles and
 * padding go wrong. */
static void sample_index(const ct_tensor *tensor, int64_t sample, uint64_t *seed,
                         int64_t index[CT_AXES])
{
    for (int axis = 0; axis < CT_AXES; axis++) {
        const uint64_t random = ct_next_random(seed);
        const uint64_t end = sample < 2 ? (uint64_t)sample : random % 6;
        const int64_t anywhere = (int64_t)((random >> 8) % (uint64_t)tensor->size[axis]);
        index[axis] = end == 0 ? 0 : end == 1 ? tensor->size[axis] - 1 : anywhere;
    }
}

static ct_sample take_sample(const ct_problem *problem, const ct_oracle_inputs *inputs,
                             const int64_t index[CT_AXES])
{
    const ct_tensor *out = ct_problem_out(problem);
    ct_sample sample = {.offset = ct_tensor_offset(out, index),
                        .sum = ct_reference_sum(problem, inputs->a, inputs->b, index)};
    if (problem->has_bias)
        sample.bias =
            ct_load(problem->bias.dtype, inputs->bias, ct_tensor_offset(&problem->bias, index));
    if (inputs->old_out)
        sample.old_out = ct_load(out->dtype, inputs->old_out, sample.offset);
    return sample;
}

static void raise_to(double *biggest, double value)
{
    if (!(fabs(value) <= *biggest))
        *biggest = isnan(value) ? INFINITY : fabs(value);
}

convtune_status ct_oracle_create(const ct_problem *problem, const ct_oracle_inputs *inputs,
                                 ct_stop *stop, ct_oracle *oracle, ct_error *error)
{
    enum { SAMPLE_OVERHEAD = 32, TERMS_BETWEEN_POLLS = 1 << 16 };
    const ct_tensor *out = ct_problem_out(problem);
    const int64_t terms = ct_problem_terms(problem), elements = ct_tensor_elements(out);
    const double affordable = inputs->effort / (double)(terms + SAMPLE_OVERHEAD);
    const int64_t count =
        ct_min(elements, (int64_t)fmin(fmax(affordable, FEWEST_SAMPLES), MOST_SAMPLES));
    *oracle = (ct_oracle){.problem = problem, .whole_numbers = inputs->whole_numbers};
    oracle->samples = malloc(ct_max(count, 1) * sizeof *oracle->samples);
    if (!oracle->samples)
        return ct_fail_host_memory(error);

    uint64_t seed = inputs->seed;
    int64_t index[CT_AXES] = {0};
    const int64_t poll_every = TERMS_BETWEEN_POLLS / (terms + SAMPLE_OVERHEAD) + 1;
    for (; oracle->count < count; oracle->count++) {
        if (oracle->count % poll_every == 0 && ct_stop_check(stop, error) != CONVTUNE_OK) {
            ct_oracle_destroy(oracle);
            return CONVTUNE_CANCELLED;
        }
        if (count < elements)
            sample_index(out, oracle->count, &seed, index);
        const ct_sample sample = oracle->samples[oracle->count] =
            take_sample(problem, inputs, index);
        raise_to(&oracle->biggest_sum, sample.sum);
        raise_to(&oracle->biggest_bias, sample.bias);
        raise_to(&oracle->biggest_old_out, sample.old_out);
        next_index(out, index);
    }
    double typical = sqrt((double)terms);
    if (!inputs->whole_numbers)
        typical *= ct_root_mean_square(ct_problem_a(problem), inputs->a) *
                   ct_root_mean_square(ct_problem_b(problem), inputs->b);
    oracle->product_scale = oracle->biggest_sum;
    raise_to(&oracle->product_scale, typical);
    return CONVTUNE_OK;
}

static double rounded(convtune_dtype dtype, double value)
{
    switch (dtype) {
    case CONVTUNE_F64: return value;
    case CONVTUNE_F16: return ct_f16_to_float(ct_float_to_f16((float)value));
    case CONVTUNE_BF16: return ct_bf16_to_float(ct_float_to_bf16((float)value));
    default: return (float)value;
    }
}

static double fraction_of_bound(convtune_dtype dtype, double got, double exact, double bound)
{
    if (isinf(got)) {
        const bool may_overflow = fabs(exact) + bound >= limits[dtype].overflow;
        return may_overflow && (got > 0) == (exact > 0) ? 0 : INFINITY;
    }
    const double fraction = fabs(got - exact) / bound;
    return isnan(fraction) ? INFINITY : fraction;
}

double ct_oracle_judge(const ct_oracle *oracle, const void *out, double alpha, double beta,
                       unsigned traits, ct_error *why)
{
    const ct_problem *problem = oracle->problem;
    const ct_tensor *tensor = ct_problem_out(problem);
    const convtune_dtype dtype = tensor->dtype;
    const int64_t nans = ct_count_nans(tensor, out);
    if (nans) {
        ct_error_set(why, CONVTUNE_EXECUTION_FAILED,
                     "%" PRId64 " of %" PRId64 " outputs are NaN or were never written", nans,
                     ct_tensor_elements(tensor));
        return INFINITY;
    }
    const double scale = fabs(alpha) * oracle->product_scale +
                         fabs(beta) * oracle->biggest_old_out + oracle->biggest_bias;
    const double tolerance = fmax(limits[dtype].tolerance, traits & CT_TF32 ? tf32_tolerance : 0);
    const double bound = tolerance * scale + limits[dtype].smallest;
    const bool is_exact =
        oracle->whole_numbers && alpha == 1 && beta == 0 && problem->activation <= CONVTUNE_RELU;
    const double slack = traits & CT_TRANSFORM ? transform_slack : 0;

    double worst = 0;
    for (const ct_sample *sample = oracle->samples; sample < oracle->samples + oracle->count;
         sample++) {
        const double got = ct_load(dtype, out, sample->offset);
        const double exact = ct_activate(
            problem->activation, alpha * sample->sum + beta * sample->old_out + sample->bias);
        double fraction = fraction_of_bound(dtype, got, exact, bound);
        if (is_exact && fraction <= 1 && got != exact &&
            (got < rounded(dtype, exact - slack) || got > rounded(dtype, exact + slack)))
            fraction = INFINITY;
        if (fraction > worst && fraction > 1)
            ct_error_set(why, CONVTUNE_EXECUTION_FAILED,
                         "the output at offset %" PRId64 " is %.9g and should be %.9g",
                         sample->offset, got, exact);
        worst = fraction > worst ? fraction : worst;
    }
    return worst;
}

void ct_oracle_destroy(ct_oracle *oracle)
{
    free(oracle->samples);
    *oracle = (ct_oracle){0};
}
