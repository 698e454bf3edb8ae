/* Judges outputs by the overall bound and by rules 1 to 4 of docs/accuracy.md. */
#include "autotune/verify/oracle.h"

#include "autotune/verify/ranges.h"
#include "autotune/verify/sums.h"
#include "core/activation.h"
#include "core/overlap.h"

#include <inttypes.h>
#include <math.h>

static const double tf32_tolerance = 2e-3;

/* Half of the smallest term of CT_DATA_SIGNS. */
static const double signs_slack = 0.125;

/* What one result is held to. */
typedef struct standard {
    const ct_oracle *oracle;
    double alpha, beta;
    unsigned traits;
    convtune_activation activation, gate;
    double slope, steepest; /* a leaky ReLU's, and the activation's */
    convtune_dtype dtype;
    ct_limits out, sums;
    double terms;
    double tolerance, sum_tolerance;
    double overall; /* the bound that all outputs share */
    double flushed; /* values under this may count as zero; 0 if underflow is gradual */
    bool owes_contract;
    bool has_gate;
    bool stores_twice; /* the sum may be rounded to the output's type before a residual or a gate */
    bool is_plain;     /* no activation and no scaling rounds anything */
    bool owes_whole;   /* rule 4 applies */
    bool has_small_parts; /* on CT_DATA_SIGNS, no partial sum comes near 2^16 */
} standard;

static bool thread_flushes_subnormals(void)
{
    volatile float smallest_normal = FLT_MIN;
    volatile float half = smallest_normal / 2;
    return half * 2 != FLT_MIN;
}

/* Products in bf16 and TF32 flush, and so do atomic additions, which no deterministic kernel uses.
 * A caller may have told any of its threads to. */
static bool may_flush(const ct_oracle *oracle, unsigned traits)
{
    return ct_problem_a(oracle->problem)->dtype == CONVTUNE_BF16 || (traits & CT_TF32) ||
           !(traits & CT_DETERMINISTIC) || oracle->is_lent || thread_flushes_subnormals();
}

static bool is_wide(const ct_tensor *tensor) { return ct_dtype_bytes(tensor->dtype) >= 4; }

/* Independent terms of either sign keep 2^26 of them under 2^16, by 15 standard deviations. A
 * prologue makes them up to 8 times as large, and two give them a mean. */
static bool has_small_parts(const ct_problem *problem)
{
    const unsigned prologues = ct_fusion_features(&problem->fusion) & CT_WITH_PROLOGUES;
    return prologues != CT_WITH_PROLOGUES &&
           ct_problem_terms(problem) <= 1 << (prologues ? 20 : 26) &&
           ct_tensor_overlap(ct_problem_a(problem)) == CT_DISJOINT &&
           ct_tensor_overlap(ct_problem_b(problem)) == CT_DISJOINT;
}

static standard standard_for(const ct_oracle *oracle, const ct_result *result)
{
    const ct_problem *problem = oracle->problem;
    const ct_fusion *fusion = &problem->fusion;
    const double by_tf32 = result->traits & CT_TF32 ? tf32_tolerance : 0;
    standard by = {.oracle = oracle,
                   .alpha = result->alpha,
                   .beta = result->beta,
                   .traits = result->traits,
                   .activation = problem->activation,
                   .gate = fusion->gate_activation,
                   .slope = oracle->operands.slope,
                   .steepest = ct_steepest_slope(problem->activation, oracle->operands.slope),
                   .has_gate = ct_has_gate(fusion),
                   .stores_twice = ct_has_gate(fusion) || fusion->has_residual,
                   .dtype = ct_problem_out(problem)->dtype,
                   .out = ct_limits_of(ct_problem_out(problem)->dtype),
                   .sums = ct_limits_of_sums(problem),
                   .terms = (double)ct_problem_terms(problem),
                   .owes_contract = oracle->holds_all || ct_owes_contract(problem, result->traits)};
    by.tolerance = fmax(by.out.tolerance, by_tf32);
    by.sum_tolerance = fmax(by.sums.tolerance, by_tf32);
    by.overall = by.tolerance *
                 (fabs(by.alpha) * oracle->product_scale + fabs(by.beta) * oracle->biggest_old_out +
                  oracle->biggest_bias + oracle->biggest_residual);
    if (by.activation == CONVTUNE_LEAKY_RELU)
        by.overall *= by.steepest;
    if (may_flush(oracle, by.traits))
        by.flushed = ct_problem_has_dtype(problem, CONVTUNE_F64) ? DBL_MIN : FLT_MIN;
    by.is_plain = by.alpha == 1 && by.beta == 0 && ct_only_clamps(by.activation) &&
                  ct_only_clamps(by.gate) && ct_only_clamps(fusion->prologue[CT_A].activation) &&
                  ct_only_clamps(fusion->prologue[CT_B].activation);
    by.owes_whole = by.owes_contract && by.is_plain && !by_tf32 && !fusion->gate_norm &&
                    oracle->a.is_whole && oracle->b.is_whole && is_wide(&problem->x) &&
                    is_wide(&problem->w) && is_wide(&problem->y);
    by.has_small_parts = oracle->data == CT_DATA_SIGNS && has_small_parts(problem);
    return by;
}

static double with_addends(const standard *by, const ct_sample *sample, double sum)
{
    return by->alpha * sum + by->beta * sample->old_out + sample->bias + sample->residual;
}

static double size_of_addends(const standard *by, const ct_sample *sample)
{
    return fabs(by->beta * sample->old_out) + fabs(sample->bias) + fabs(sample->residual);
}

static double finish(const standard *by, const ct_sample *sample, double sum)
{
    const double value = with_addends(by, sample, sum);
    if (by->has_gate)
        return ct_gate(by->gate, by->slope, sample->gate.argument, value) * sample->gate.scale;
    return ct_activate(by->activation, by->slope, value);
}

/* Whether `got` is what the epilogue makes of a sum that is Inf or NaN. */
static bool comes_from(const standard *by, const ct_sample *sample, double sum, double got)
{
    const double result = finish(by, sample, sum);
    /* GELU, SiLU and hardswish of -Inf are NaN by their formulas, and 0 in the limit. */
    if (isnan(result))
        return isnan(got) ||
               (got == 0 && !ct_only_clamps(by->activation) && isinf(sum) && by->alpha * sum < 0);
    return got == result;
}

/* Whether the output's type can overflow on the way through a residual or a gate, and leave `got`.
 */
static bool overflows_between(const standard *by, const ct_sample *sample, double got)
{
    const double most = fabs(by->alpha * sample->sum) + size_of_addends(by, sample) + by->overall;
    return by->stores_twice && most * ct_steepest_slope(by->gate, by->slope) >= by->out.overflow &&
           comes_from(by, sample, copysign(INFINITY, sample->sum), got);
}

/* Whether partial sums, taken in some order, can overflow and leave `got`. */
static bool comes_from_overflow(const standard *by, const ct_sample *sample, double got)
{
    const double limit = by->sums.overflow * (1 - by->sum_tolerance);
    const bool up = sample->magnitude / 2 + sample->sum / 2 >= limit;
    const bool down = sample->magnitude / 2 - sample->sum / 2 >= limit;
    return (up && comes_from(by, sample, INFINITY, got)) ||
           (down && comes_from(by, sample, -INFINITY, got)) || (up && down && isnan(got));
}

/* |a| * |b|. Where squares leave f64's range the magnitude stands in, which is never larger. */
static double norms(const ct_sample *sample)
{
    const bool fit = isfinite(sample->a_norm) && isfinite(sample->b_norm);
    return fit ? fmax(sample->a_norm * sample->b_norm, sample->magnitude) : sample->magnitude;
}

/* Each term and the output may underflow, and each flushed input loses its whole term. */
static double underflow(const standard *by, const ct_sample *sample)
{
    double lost = by->terms * fmax(by->sums.smallest, by->flushed);
    if (by->flushed > 0)
        lost += by->flushed * sqrt(by->terms) * fmin(sample->a_norm + sample->b_norm, DBL_MAX);
    return fabs(by->alpha) * lost + by->out.smallest;
}

/* What an error of the gate's operand comes to, with that of its derivative, before its scale. No
 * derivative changes faster than its argument, except at a corner. */
static double through_derivative(const standard *by, const ct_sample *sample, double error)
{
    const double derivative = fabs(ct_gate(by->gate, by->slope, sample->gate.argument, 1));
    if (ct_only_clamps(by->gate))
        return derivative > 0 ? error : 0;
    const double miss = CT_ACTIVATION_ROUNDINGS * by->sums.rounding + sample->gate.slack;
    return (derivative + miss) * error + miss * fabs(with_addends(by, sample, sample->sum)) +
           fmax(by->out.smallest, by->flushed);
}

static double through_gate(const standard *by, const ct_sample *sample, double error)
{
    if (!by->has_gate)
        return error;
    const double scaled = fabs(sample->gate.scale) * through_derivative(by, sample, error);
    return scaled > 0 ? scaled + fmax(by->out.smallest, by->flushed) : 0;
}

/* This and the next leave out the gate. */
static double overall_error(const standard *by, const ct_sample *sample)
{
    const ct_oracle *oracle = by->oracle;
    double bound =
        by->overall + underflow(by, sample) + by->steepest * fabs(by->alpha) * sample->slack;
    /* The sample may have missed the biggest sums of a caller's data. An output's own terms bound
     * its noise all the same, and the biggest values bound what a transform brings to it. */
    if (oracle->is_lent) {
        const double brought = oracle->a.biggest * oracle->b.biggest * sqrt(by->terms);
        const bool mixes = !by->owes_contract && (by->traits & (CT_TRANSFORM | CT_LOOSE));
        bound += by->sum_tolerance * fmax(norms(sample), mixes ? brought : 0);
    }
    return bound;
}

/* Rule 1, or rule 2 if all terms are zero. It leaves room for the epilogue's own rounding. */
static double local_error(const standard *by, const ct_sample *sample)
{
    const double addends = size_of_addends(by, sample);
    const bool is_zero = sample->magnitude == 0 && sample->slack == 0;
    if (is_zero && addends == 0)
        return 0;
    const double sum_error =
        is_zero ? 0 : fabs(by->alpha) * (by->tolerance * norms(sample) + sample->slack);
    return by->steepest * (sum_error + by->tolerance * addends + underflow(by, sample));
}

static double overall_bound(const standard *by, const ct_sample *sample)
{
    return through_gate(by, sample, overall_error(by, sample));
}

static double local_bound(const standard *by, const ct_sample *sample, double exact)
{
    return through_gate(by, sample, local_error(by, sample)) + by->out.rounding * fabs(exact);
}

static double fraction_of(const standard *by, double bound, double got, double exact)
{
    if (isinf(got)) {
        const bool may_overflow = fabs(exact) + bound >= by->out.overflow;
        return may_overflow && (got > 0) == (exact > 0) ? 0 : INFINITY;
    }
    if (got == exact)
        return 0;
    return bound > 0 && !isnan(got) ? fabs(got - exact) / bound : INFINITY;
}

static double rounded(convtune_dtype dtype, double value)
{
    switch (dtype) {
    case CONVTUNE_F64: return value;
    case CONVTUNE_F16: return ct_f16_to_float(ct_float_to_f16((float)value));
    case CONVTUNE_BF16: return ct_bf16_to_float(ct_float_to_bf16((float)value));
    case CONVTUNE_DTYPE_DEFAULT:
    case CONVTUNE_F32: break;
    }
    return (float)value;
}

/* Terms of CT_DATA_SIGNS are multiples of 2^-8, so f32 adds them exactly below 2^16. A loose
 * kernel may round its parts to 16 bits. */
static bool lacks_a_term(const standard *by, const ct_sample *sample, double got, double exact)
{
    if (by->oracle->data != CT_DATA_SIGNS || !by->is_plain || (by->traits & CT_LOOSE) ||
        got == exact || (!by->has_small_parts && sample->magnitude + 1 >= 0x1p16))
        return false;
    double slack = by->traits & CT_TRANSFORM ? signs_slack : 0;
    if (by->stores_twice && by->out.rounding > by->sums.rounding)
        slack += by->out.rounding * (fabs(sample->sum) + size_of_addends(by, sample) + slack);
    slack *= fabs(sample->gate.scale);
    return got < rounded(by->dtype, exact - slack) || got > rounded(by->dtype, exact + slack);
}

static bool is_inexact(const standard *by, const ct_sample *sample, double got, double exact)
{
    return by->owes_whole && got != exact && sample->bias == rint(sample->bias) &&
           sample->residual == rint(sample->residual) &&
           sample->magnitude + size_of_addends(by, sample) < 0x1p24;
}

typedef struct finding {
    double fraction;
    const char *breach; /* what is wrong, if the fraction is above 1 */
} finding;

static finding judge_sample(const standard *by, const ct_sample *sample, double got)
{
    static const char *const not_finite = ", against the Finite rule";
    if (isnan(got) && sample->padding_meets_nonfinite)
        return (finding){0};
    if (!isfinite(sample->sum))
        return (finding){comes_from(by, sample, sample->sum, got) ? 0 : INFINITY, not_finite};
    if (by->oracle->expects_nans &&
        (comes_from_overflow(by, sample, got) || overflows_between(by, sample, got)))
        return (finding){0};

    const double exact = finish(by, sample, sample->sum);
    const double overall = fraction_of(by, overall_bound(by, sample), got, exact);
    if (overall > 1)
        return (finding){overall, isfinite(got) ? "" : not_finite};
    if (lacks_a_term(by, sample, got, exact))
        return (finding){INFINITY, ""};
    if (is_inexact(by, sample, got, exact))
        return (finding){INFINITY, ", against the Whole rule"};
    if (!by->owes_contract)
        return (finding){overall, ""};
    const double local = fraction_of(by, local_bound(by, sample, exact), got, exact);
    return (finding){fmax(overall, local), !isfinite(got)           ? not_finite
                                           : sample->magnitude == 0 ? ", against the Zero rule"
                                                                    : ", against the Local rule"};
}

/* Where rounding decides on which side of a corner the gate's argument falls, either is right. */
static finding judge_either_side(const standard *by, const ct_sample *sample, double got)
{
    finding best = judge_sample(by, sample, got);
    for (int side = -1; side <= 1 && best.fraction > 1 && sample->gate.slack > 0; side += 2) {
        ct_sample moved = *sample;
        moved.gate.argument += side * sample->gate.slack;
        const finding found = judge_sample(by, &moved, got);
        best = found.fraction <= 1 ? found : best;
    }
    return best;
}

double ct_oracle_gated(const ct_oracle *oracle, const ct_result *result, const ct_sample *sample,
                       double *bound)
{
    const standard by = standard_for(oracle, result);
    const ct_gate_point *at = &sample->gate;
    const double value = with_addends(&by, sample, sample->sum);
    const double across_corner = ct_gate(by.gate, by.slope, at->argument + at->slack, value) -
                                 ct_gate(by.gate, by.slope, at->argument - at->slack, value);
    *bound = through_derivative(&by, sample, overall_error(&by, sample)) + fabs(across_corner);
    return ct_gate(by.gate, by.slope, at->argument, value);
}

double ct_oracle_judge_result(const ct_oracle *oracle, const ct_result *result, ct_error *why)
{
    if (result->nans && !oracle->expects_nans) {
        ct_error_set(why, CONVTUNE_EXECUTION_FAILED,
                     "%" PRId64 " of %" PRId64 " outputs are NaN or were never written",
                     result->nans, ct_tensor_elements(ct_problem_out(oracle->problem)));
        return INFINITY;
    }
    const standard by = standard_for(oracle, result);
    double worst = 0;
    for (int64_t i = 0; i < oracle->count; i++) {
        const ct_sample *sample = &oracle->samples[i];
        const double got =
            ct_load(by.dtype, result->values, result->is_gathered ? i : sample->offset);
        const finding found = judge_either_side(&by, sample, got);
        if (found.fraction > worst && found.fraction > 1)
            ct_error_set(why, CONVTUNE_EXECUTION_FAILED,
                         "the output at offset %" PRId64 " is %.9g and should be %.9g%s",
                         sample->offset, got, finish(&by, sample, sample->sum), found.breach);
        worst = found.fraction > worst ? found.fraction : worst;
    }
    /* Most sums are of `out`, and say nothing if that is wrong. */
    return worst > 1 ? worst : fmax(worst, ct_judge_sums(oracle, result, why));
}

double ct_oracle_judge(const ct_oracle *oracle, const ct_call *call, unsigned traits, ct_error *why)
{
    ct_result result = {.values = call->out,
                        .nans = ct_count_nans(ct_problem_out(oracle->problem), call->out),
                        .alpha = call->alpha,
                        .beta = call->beta,
                        .traits = traits};
    const ct_sum_roles roles = ct_sum_roles_of(oracle->problem);
    for (int i = 0; i < roles.count; i++)
        result.sums[i] = call->operands[roles.first + i];
    return ct_oracle_judge_result(oracle, &result, why);
}

bool ct_oracle_is_telling(const ct_oracle *oracle)
{
    enum { ENOUGH = 8 };
    const standard by = standard_for(oracle, &(ct_result){.alpha = 1});
    int64_t telling = 0;
    for (int64_t i = 0; i < oracle->count && telling < ENOUGH; i++) {
        const ct_sample *sample = &oracle->samples[i];
        const double exact = finish(&by, sample, sample->sum);
        const double from_no_terms = fabs(exact - finish(&by, sample, 0));
        telling += fabs(exact) < by.out.overflow && from_no_terms > 2 * overall_bound(&by, sample);
    }
    return telling > 0 && telling >= ct_min(ENOUGH, oracle->count / 4);
}
