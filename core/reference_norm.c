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

static ct_prologue_rule rule_for(const ct_problem *problem, const ct_host_inputs *inputs,
                                 convtune_scope norm, convtune_activation activation)
{
    const bool is_f64 = ct_problem_needs_f64(problem);
    return (ct_prologue_rule){activation,
                              inputs->slope,
                              ct_steepest_slope(activation, inputs->slope),
                              .norm_rounds = norm && !inputs->norms_are_exact,
                              .rounding = is_f64 ? DBL_EPSILON / 2 : FLT_EPSILON / 2,
                              .flushed = is_f64 ? DBL_MIN : FLT_MIN};
}

ct_prologue_rule ct_prologue_rule_of(const ct_problem *problem, const ct_host_inputs *inputs,
                                     ct_role input)
{
    const ct_prologue *prologue = &problem->fusion.prologue[input];
    const convtune_dtype dtype = ct_problem_operand(problem, input)->dtype;
    ct_prologue_rule rule = rule_for(problem, inputs, prologue->norm, prologue->activation);
    if (ldexp(1, -ct_dtypes[dtype].precision) > rule.rounding)
        rule.narrower = dtype;
    return rule;
}

static ct_factor normalize(const ct_prologue_rule *rule, const ct_norm_values *of)
{
    const double scaled = of->scale * (of->input - of->center),
                 added = of->addend_scale * of->addend;
    const double parts = fabs(scaled) + fabs(of->shift) + fabs(added);
    ct_factor normed = {.value = scaled + of->shift + added};
    if (rule->norm_rounds && parts != 0)
        normed.slack =
            NORM_ROUNDINGS * rule->rounding * parts + (1 + fabs(of->scale)) * rule->flushed;
    return normed;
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

static ct_factor activate(const ct_prologue_rule *rule, double argument, double slack)
{
    const double value = ct_activate(rule->activation, rule->slope, argument);
    if (!isfinite(argument))
        return (ct_factor){.value = value};
    if (ct_only_clamps(rule->activation)) {
        const bool is_flat = fabs(value - argument) > slack;
        return (ct_factor){value, .slack = is_flat ? 0 : slack};
    }
    const double size =
        fabs(value) + (fabs(argument) < end_of_curve ? fabs(argument) : end_of_curve);
    return (ct_factor){value, .slack = rule->steepest * slack +
                                       CT_ACTIVATION_ROUNDINGS * rule->rounding * size +
                                       (size > 0 ? rule->flushed : 0)};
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

ct_factor ct_apply_prologue(const ct_prologue_rule *rule, const ct_norm_values *values)
{
    const ct_factor normed = normalize(rule, values);
    const ct_factor factor = activate(rule, normed.value, normed.slack);
    return rule->narrower ? with_drift(factor, rule->narrower) : factor;
}

ct_gate_point ct_reference_gate(const ct_problem *problem, const ct_host_inputs *inputs,
                                const int64_t index[CT_AXES])
{
    const ct_fusion *fusion = &problem->fusion;
    ct_norm_values values = {element(ct_problem_out(problem), inputs->at[CT_GATE_INPUT], index),
                             .scale = 1};
    if (fusion->gate_norm) {
        values.center = element(&fusion->sums, inputs->at[CT_GATE_CENTER], index);
        values.scale = element(&fusion->sums, inputs->at[CT_GATE_SCALE], index);
        values.shift = element(&fusion->sums, inputs->at[CT_GATE_SHIFT], index);
    }
    const ct_prologue_rule rule =
        rule_for(problem, inputs, fusion->gate_norm, fusion->gate_activation);
    const ct_factor normed = normalize(&rule, &values);
    return (ct_gate_point){values.input - values.center, values.scale, normed.value, normed.slack};
}
