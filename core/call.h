/* One run's arguments, and the epilogue that they and the problem ask for. */
#pragma once

#include "core/epilogue.h"
#include "core/operands.h"
#include "core/stop.h"

typedef struct ct_norm_vectors {
    const void *center, *scale, *shift;
} ct_norm_vectors;

typedef struct ct_prologue_operands {
    ct_norm_vectors norm;
    const void *addend, *addend_scale;
} ct_prologue_operands;

typedef struct ct_call {
    /* Pointers to element 0, by name or by role. */
    union {
        struct {
            const void *a, *b, *bias;
            void *out; /* never read when beta is 0 */
            const void *residual;
            ct_prologue_operands prologue[2]; /* of a and of b */
            const void *gate_input;
            ct_norm_vectors gate_norm;
            void *scale_gradient, *shift_gradient, *mean, *variance, *bias_gradient;
        };
        const void *operands[CT_ROLES];
    };
    double alpha, beta, slope;
    void *workspace;      /* aligned to CT_WORKSPACE_ALIGNMENT; holds garbage */
    const void *packed_b; /* what pack() wrote, or NULL; aligned like the workspace */
    void *stream;
    ct_stop *stop; /* NULL outside tuning; a long run polls it, and may return CONVTUNE_CANCELLED */
} ct_call;

_Static_assert(offsetof(ct_call, bias_gradient) == offsetof(ct_call, operands[CT_ROLES - 1]),
               "each role has a member, in the same order");

static inline unsigned ct_activation_feature(convtune_activation activation)
{
    _Static_assert(CT_WITH_RELU << (CONVTUNE_HARDSWISH - CONVTUNE_RELU) == CT_WITH_HARDSWISH,
                   "the activations' features are in the order of their values");
    return activation ? (unsigned)CT_WITH_RELU << (activation - CONVTUNE_RELU) : 0;
}

static inline unsigned ct_problem_features(const ct_problem *problem)
{
    return (problem->has_bias ? CT_WITH_BIAS : 0) | ct_activation_feature(problem->activation) |
           ct_fusion_features(&problem->fusion);
}

static inline unsigned ct_call_features(const ct_call *call)
{
    return (call->alpha != 1 ? CT_WITH_ALPHA : 0) | (call->beta != 0 ? CT_WITH_BETA : 0);
}

/* Whether `features` has none but the `allowed`. A fast path names what it can do, and so stays
 * right when a feature is added. */
static inline bool ct_only_with(unsigned features, unsigned allowed)
{
    return !(features & ~allowed);
}

static inline ct_epilogue ct_epilogue_of(const ct_problem *problem, const ct_call *call)
{
    return (ct_epilogue){
        .alpha = call->alpha,
        .beta = call->beta,
        .slope = call->slope,
        .activation = problem->activation,
        .dtype = ct_problem_out(problem)->dtype,
        .bias_dtype = problem->bias.dtype,
        .features = (ct_problem_features(problem) & CT_BASIC_EPILOGUE) | ct_call_features(call),
        .bias = problem->has_bias ? call->bias : NULL,
    };
}

static inline bool ct_is_plain(const ct_epilogue *epilogue) { return !epilogue->features; }
