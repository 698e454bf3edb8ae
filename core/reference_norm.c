/* The reference's prologues and gates, and what a right kernel's rounding may change in them. */
#include "core/reference.h"

#include "core/activation.h"

#include <float.h>

/* A difference, two products and two sums, of which no part goes through more than four. */
enum { NORM_ROUNDINGS = 4 };

/* Beyond this, GELU and SiLU are within an f32 rounding of 0 or of their argument. */
static const double end_of_curve = 20;

double ct_steepest_slope(convtune_activation activation, double slope)
{
    switch (activation) {
    case CONVTUNE_GELU: return 1.13;
    case CONVTUNE_SILU: return 1.1;
    case CONVTUNE_HARDSWISH: return 1.5;
    case CONVTUNE_LEAKY_RELU: return fmax(fabs(slope), 1);
    case CONVTUNE_IDENTITY:
    case CONVTUNE_RELU:
    case CONVTUNE_RELU6: break;
    }
    return 1;
}

static double element(const ct_tensor *tensor, ct_host_input operand, const int64_t *index)
{
    return ct_host_input_at(tensor, operand, ct_tensor_offset(tensor, index));
}

/* Of the type that a prologue or a gate computes in. */
typedef struct precision {
    double rounding, flushed;
} precision;

static precision precision_of(const ct_problem *problem)
{
    return ct_problem_needs_f64(problem) ? (precision){DBL_EPSILON / 2, DBL_MIN}
                                         : (precision){FLT_EPSILON / 2, FLT_MIN};
}

typedef struct normed {
    double centered, scale, value;
    double parts; /* the sum of the sizes of what is added */
} normed;

/* `vectors` are the center, the scale and the shift. */
static normed normalize(const ct_tensor *vector, const ct_host_input *vectors, const int64_t *index,
                        double input)
{
    const int64_t at = ct_tensor_offset(vector, index);
    const double centered = input - ct_load(vector->dtype, vectors[0].data, at);
    const double scale = ct_load(vector->dtype, vectors[1].data, at);
    const double shift = ct_load(vector->dtype, vectors[2].data, at);
    return (normed){centered, scale, scale * centered + shift,
                    fabs(scale * centered) + fabs(shift)};
}

static double slack_of(const normed *norm, const ct_host_inputs *inputs, precision in)
{
    if (norm->parts == 0 || inputs->norms_are_exact)
        return 0;
    return NORM_ROUNDINGS * in.rounding * norm->parts + (1 + fabs(norm->scale)) * in.flushed;
}

static double rounded(convtune_dtype dtype, double value)
{
    union {
        uint16_t half;
        float single;
        double wide;
    } stored;
    ct_store(dtype, &stored, 0, value);
    return ct_load(dtype, &stored, 0);
}

static ct_factor activate(convtune_activation activation, double slope, double argument,
                          double slack, precision in)
{
    const double value = ct_activate(activation, slope, argument);
    if (!isfinite(argument))
        return (ct_factor){.value = value};
    if (ct_only_clamps(activation)) {
        const bool is_flat = ct_activate(activation, slope, argument - slack) ==
                             ct_activate(activation, slope, argument + slack);
        return (ct_factor){value, .slack = is_flat && value != argument ? 0 : slack};
    }
    const double size = fabs(value) + fmin(fabs(argument), end_of_curve);
    return (ct_factor){value, .slack = ct_steepest_slope(activation, slope) * slack +
                                       CT_ACTIVATION_ROUNDINGS * in.rounding * size +
                                       (size > 0 ? in.flushed : 0)};
}

/* Near a tie, a kernel's value may round the other way. */
static ct_factor with_drift(ct_factor factor, convtune_dtype dtype)
{
    const double low = rounded(dtype, factor.value - factor.slack);
    const double high = rounded(dtype, factor.value + factor.slack);
    if (!isfinite(factor.value))
        return factor;
    if (low == high)
        factor.drift = low - factor.value;
    else
        factor.slack = fmax(factor.slack, fmax(high - factor.value, factor.value - low));
    return factor;
}

ct_factor ct_reference_factor(const ct_problem *problem, const ct_host_inputs *inputs,
                              ct_role input, const int64_t index[CT_AXES])
{
    const ct_tensor *tensor = ct_problem_operand(problem, input);
    const ct_prologue *prologue = &problem->fusion.prologue[input];
    const ct_host_input *operands = &inputs->at[input == CT_A ? CT_A_CENTER : CT_B_CENTER];
    normed norm = {.value = element(tensor, inputs->at[input], index)};
    if (!ct_has_prologue(prologue))
        return (ct_factor){.value = norm.value};
    if (prologue->norm)
        norm = normalize(&prologue->vector, operands, index, norm.value);
    if (prologue->has_addend) {
        const double addend =
            element(tensor, operands[CT_A_ADDEND - CT_A_CENTER], index) *
            element(&prologue->vector, operands[CT_A_ADDEND_SCALE - CT_A_CENTER], index);
        norm.value += addend;
        norm.parts += fabs(addend);
    }
    const precision in = precision_of(problem);
    const ct_factor factor =
        activate(prologue->activation, inputs->slope, norm.value, slack_of(&norm, inputs, in), in);
    const bool is_narrower = ct_dtype_bytes(tensor->dtype) < (in.flushed == DBL_MIN ? 8 : 4);
    return is_narrower ? with_drift(factor, tensor->dtype) : factor;
}

ct_gate_point ct_reference_gate(const ct_problem *problem, const ct_host_inputs *inputs,
                                const int64_t index[CT_AXES])
{
    const double input = element(ct_problem_out(problem), inputs->at[CT_GATE_INPUT], index);
    if (!problem->fusion.gate_norm)
        return (ct_gate_point){.centered = input, .scale = 1, .argument = input};
    const normed norm = normalize(&problem->fusion.sums, &inputs->at[CT_GATE_CENTER], index, input);
    return (ct_gate_point){norm.centered, norm.scale, norm.value,
                           slack_of(&norm, inputs, precision_of(problem))};
}
