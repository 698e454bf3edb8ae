/* Shares a fusion out between a kernel and plain passes, and describes those. */
#include "autotune/slicing/passes.h"

#include "core/transfer.h"

enum {
    ADDENDS = CT_WITH_BIAS | CT_WITH_RESIDUAL,
    CLAMPS = CT_WITH_RELU | CT_WITH_RELU6,
    MAPPINGS = CT_WITH_ACTIVATION | CT_WITH_GATE, /* these follow the addends */
};

/* Whether several slices add to one element of the fusion's sums. */
static bool slices_share_sums(const ct_problem *problem, const ct_cuts *cuts)
{
    for (int axis = 0; axis < CT_AXES; axis++)
        if (cuts->along[axis].slices > 1 && problem->fusion.sums.size[axis] == 1)
            return true;
    return false;
}

/* Rounding to 16 bits before a clamp changes nothing, and before a gate it adds an error in
 * proportion to the value. But an addend may cancel the value, and a curve may bring back into
 * range one that has overflowed. */
static ct_route choose_route(const ct_problem *problem, unsigned allowed, bool is_copied)
{
    const unsigned features = ct_problem_features(problem), lacking = features & ~allowed;
    const bool may_add =
        (lacking & ADDENDS) == CT_WITH_RESIDUAL && (allowed & CT_WITH_BETA) && !is_copied;
    if (!ct_rounds_its_sums(problem)) {
        /* The same traffic as a pass afterwards, so it pays where the kernel then keeps its sums.
         */
        const bool keeps_more = ct_only_with(lacking, CT_WITH_RESIDUAL | CT_WITH_PROLOGUES) &&
                                (features & (CT_WITH_GATE | CT_WITH_STATISTICS));
        return may_add && keeps_more ? CT_OVER_RESIDUAL : CT_DIRECT;
    }
    /* A gate's sums in f64 are no better than the values that they come from. */
    if (ct_problem_needs_f64(problem))
        return lacking & (ADDENDS | MAPPINGS) ? CT_WIDENED : CT_DIRECT;
    if (lacking & CT_WITH_ACTIVATION & ~CLAMPS)
        return CT_WIDENED;
    return may_add ? CT_OVER_RESIDUAL : lacking & ADDENDS ? CT_WIDENED : CT_DIRECT;
}

static void share_out_epilogue(const ct_problem *problem, unsigned allowed, bool is_copied,
                               ct_passes *passes)
{
    /* These have the output's strides, which a packed copy does not. */
    if (is_copied)
        allowed &= ~(unsigned)(CT_WITH_RESIDUAL | CT_WITH_GATE);
    passes->route = choose_route(problem, allowed, is_copied);
    unsigned features = ct_problem_features(problem) & (ADDENDS | MAPPINGS | CT_WITH_STATISTICS);
    if (passes->route == CT_OVER_RESIDUAL)
        features &= ~(unsigned)CT_WITH_RESIDUAL;
    if (passes->ends_with_statistics)
        features &= ~(unsigned)CT_WITH_STATISTICS;
    /* What follows a pass's part falls to that pass too. */
    unsigned after = features & ~allowed;
    if (passes->route == CT_WIDENED)
        after |= CT_WITH_RESIDUAL;
    if (after & ADDENDS)
        after |= MAPPINGS;
    if (after & MAPPINGS)
        after |= CT_WITH_STATISTICS;
    passes->after = features & after;
    passes->kept |= features & ~after;
}

ct_passes ct_choose_passes(const ct_problem *problem, const ct_cuts *cuts, unsigned allowed,
                           const bool is_copied[CT_OUT + 1])
{
    const unsigned features = ct_problem_features(problem);
    if (!(features & CT_WITH_FUSION))
        return (ct_passes){.kept = features};
    const bool are_shared = slices_share_sums(problem, cuts);
    ct_passes passes = {.ends_with_statistics = are_shared && problem->fusion.statistics,
                        .adds_up_sums = are_shared && !problem->fusion.statistics};
    /* A bias gradient is of b after its prologue, so the two stay together. */
    static const unsigned of_input[] = {CT_WITH_A_PROLOGUE,
                                        CT_WITH_B_PROLOGUE | CT_WITH_BIAS_GRADIENT};
    for (ct_role input = CT_A; input <= CT_B; input++) {
        const unsigned own = features & of_input[input];
        if (is_copied[input] || (own & ~allowed))
            passes.before[input] = own;
        else
            passes.kept |= own;
    }
    if (problem->pass == CONVTUNE_WGRAD)
        passes.kept |= features & CT_BASIC_EPILOGUE;
    else
        share_out_epilogue(problem, allowed, is_copied[CT_OUT], &passes);
    return passes;
}

bool ct_keeps_any_fusion(const ct_problem *problem, unsigned features)
{
    const bool none_is_copied[CT_OUT + 1] = {false};
    return ct_choose_passes(problem, &(ct_cuts){0}, features, none_is_copied).kept & CT_WITH_FUSION;
}

void ct_keep_features(ct_problem *problem, unsigned features)
{
    ct_fusion *fusion = &problem->fusion;
    if (!(features & CT_WITH_BIAS)) {
        problem->has_bias = false;
        problem->bias = (ct_tensor){0};
    }
    if (!(features & ct_activation_feature(problem->activation)))
        problem->activation = CONVTUNE_IDENTITY;
    if (!(features & CT_WITH_A_PROLOGUE))
        fusion->prologue[CT_A] = (ct_prologue){0};
    if (!(features & CT_WITH_B_PROLOGUE))
        fusion->prologue[CT_B] = (ct_prologue){0};
    if (!(features & CT_WITH_GATE)) {
        fusion->gate_norm = 0;
        fusion->gate_activation = CONVTUNE_IDENTITY;
    }
    if (!(features & CT_WITH_STATISTICS))
        fusion->statistics = 0;
    fusion->has_residual = fusion->has_residual && (features & CT_WITH_RESIDUAL);
    fusion->has_bias_gradient = fusion->has_bias_gradient && (features & CT_WITH_BIAS_GRADIENT);
    if (!fusion->gate_norm && !fusion->statistics && !fusion->has_bias_gradient)
        fusion->sums = (ct_tensor){0};
}

static ct_problem pass_of(const ct_problem *problem, unsigned features, const ct_tensor *from,
                          const ct_tensor *to)
{
    ct_problem pass = ct_transfer_problem(from, to);
    pass.is_gemm = problem->is_gemm;
    if (ct_problem_needs_f64(problem))
        pass.w.dtype = CONVTUNE_F64; /* so that it agrees with the vectors */
    pass.has_bias = problem->has_bias;
    pass.bias = problem->bias;
    pass.activation = problem->activation;
    pass.fusion = problem->fusion;
    ct_keep_features(&pass, features);
    return pass;
}

ct_problem ct_input_pass(const ct_problem *problem, ct_role input, unsigned features,
                         const ct_tensor *to)
{
    ct_problem pass =
        pass_of(problem, features & CT_WITH_BIAS_GRADIENT, ct_problem_operand(problem, input), to);
    if (features & CT_WITH_PROLOGUES)
        pass.fusion.prologue[CT_A] = problem->fusion.prologue[input];
    return pass;
}

ct_problem ct_output_pass(const ct_problem *problem, unsigned features, const ct_tensor *from)
{
    return pass_of(problem, features, from, ct_problem_out(problem));
}
