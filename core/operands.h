/* The operands of a problem by the role that each plays in a call. Generic layers loop over the
 * roles, so a new input or output is one row here and one member of ct_call. */
#pragma once

#include "core/epilogue.h"
#include "core/problem.h"

/* See convtune_pass for what a, b and out are, and convtune_fusion for the roles after them. */
typedef enum ct_role {
    CT_A,
    CT_B,
    CT_BIAS,
    CT_OUT,
    CT_RESIDUAL,
    CT_A_CENTER,
    CT_A_SCALE,
    CT_A_SHIFT,
    CT_A_ADDEND,
    CT_A_ADDEND_SCALE,
    CT_B_CENTER,
    CT_B_SCALE,
    CT_B_SHIFT,
    CT_B_ADDEND,
    CT_B_ADDEND_SCALE,
    CT_GATE_INPUT,
    CT_GATE_CENTER,
    CT_GATE_SCALE,
    CT_GATE_SHIFT,
    CT_SCALE_GRADIENT,
    CT_SHIFT_GRADIENT,
    CT_MEAN,
    CT_VARIANCE,
    CT_BIAS_GRADIENT,
    CT_ROLES
} ct_role;

typedef struct ct_role_facts {
    const char *name; /* of its member in convtune_run_args */
    size_t offset;    /* of that member */
    bool is_written;
    bool is_factor; /* of the products, so that an empty sum reads none of it */
    bool is_vector; /* of a fusion: no kernel may need more than its element's alignment */
} ct_role_facts;

#define CT_MEMBER(member) .name = #member, .offset = offsetof(convtune_run_args, member)
static const ct_role_facts ct_roles[CT_ROLES] = {
    [CT_A] = {CT_MEMBER(a), .is_factor = true},
    [CT_B] = {CT_MEMBER(b), .is_factor = true},
    [CT_BIAS] = {CT_MEMBER(bias)},
    [CT_OUT] = {CT_MEMBER(out), .is_written = true},
    [CT_RESIDUAL] = {CT_MEMBER(residual)},
    [CT_A_CENTER] = {CT_MEMBER(a_center), .is_vector = true},
    [CT_A_SCALE] = {CT_MEMBER(a_scale), .is_vector = true},
    [CT_A_SHIFT] = {CT_MEMBER(a_shift), .is_vector = true},
    [CT_A_ADDEND] = {CT_MEMBER(a_addend)},
    [CT_A_ADDEND_SCALE] = {CT_MEMBER(a_addend_scale), .is_vector = true},
    [CT_B_CENTER] = {CT_MEMBER(b_center), .is_vector = true},
    [CT_B_SCALE] = {CT_MEMBER(b_scale), .is_vector = true},
    [CT_B_SHIFT] = {CT_MEMBER(b_shift), .is_vector = true},
    [CT_B_ADDEND] = {CT_MEMBER(b_addend)},
    [CT_B_ADDEND_SCALE] = {CT_MEMBER(b_addend_scale), .is_vector = true},
    [CT_GATE_INPUT] = {CT_MEMBER(gate_input)},
    [CT_GATE_CENTER] = {CT_MEMBER(gate_center), .is_vector = true},
    [CT_GATE_SCALE] = {CT_MEMBER(gate_scale), .is_vector = true},
    [CT_GATE_SHIFT] = {CT_MEMBER(gate_shift), .is_vector = true},
    [CT_SCALE_GRADIENT] = {CT_MEMBER(scale_gradient), .is_written = true, .is_vector = true},
    [CT_SHIFT_GRADIENT] = {CT_MEMBER(shift_gradient), .is_written = true, .is_vector = true},
    [CT_MEAN] = {CT_MEMBER(mean), .is_written = true, .is_vector = true},
    [CT_VARIANCE] = {CT_MEMBER(variance), .is_written = true, .is_vector = true},
    [CT_BIAS_GRADIENT] = {CT_MEMBER(bias_gradient), .is_written = true, .is_vector = true},
};
#undef CT_MEMBER

static inline unsigned ct_fusion_features(const ct_fusion *fusion)
{
    return (ct_has_prologue(&fusion->prologue[CT_A]) ? CT_WITH_A_PROLOGUE : 0) |
           (ct_has_prologue(&fusion->prologue[CT_B]) ? CT_WITH_B_PROLOGUE : 0) |
           (fusion->has_residual ? CT_WITH_RESIDUAL : 0) |
           (ct_has_gate(fusion) ? CT_WITH_GATE : 0) |
           (fusion->statistics ? CT_WITH_STATISTICS : 0) |
           (fusion->has_bias_gradient ? CT_WITH_BIAS_GRADIENT : 0);
}

/* The problem has nothing in the roles from this one on, which spares a tiny call most of them. */
static inline ct_role ct_end_of_roles(const ct_problem *problem)
{
    return ct_fusion_features(&problem->fusion) ? CT_ROLES : CT_RESIDUAL;
}

/* The vectors that a problem writes, which are in neighbouring roles. */
typedef struct ct_sum_roles {
    ct_role first;
    int count; /* 0 if it writes none */
} ct_sum_roles;

static inline ct_sum_roles ct_sum_roles_of(const ct_problem *problem)
{
    const ct_fusion *fusion = &problem->fusion;
    if (fusion->has_bias_gradient)
        return (ct_sum_roles){CT_BIAS_GRADIENT, 1};
    return fusion->statistics ? (ct_sum_roles){CT_MEAN, 2}
                              : (ct_sum_roles){CT_SCALE_GRADIENT, fusion->gate_norm ? 2 : 0};
}

const ct_tensor *ct_fusion_operand(const ct_problem *problem, ct_role role);

/* NULL if the problem has nothing in that role. */
static inline const ct_tensor *ct_problem_operand(const ct_problem *problem, ct_role role)
{
    switch (role) {
    case CT_A: return ct_problem_a(problem);
    case CT_B: return ct_problem_b(problem);
    case CT_BIAS: return problem->has_bias ? &problem->bias : NULL;
    case CT_OUT: return ct_problem_out(problem);
    default: return ct_fusion_operand(problem, role);
    }
}
