/* Validates a fusion, shapes its vectors, and finds its operands. */
#include "core/fusion.h"

#include "core/names.h"
#include "core/sized.h"

static const ct_tensor *prologue_operand(const ct_problem *problem, ct_role input, ct_role as_of_a)
{
    const ct_prologue *prologue = &problem->fusion.prologue[input];
    if (as_of_a >= CT_A_ADDEND ? !prologue->has_addend : !prologue->norm)
        return NULL;
    if (as_of_a != CT_A_ADDEND)
        return &prologue->vector;
    return input == CT_A ? ct_problem_a(problem) : ct_problem_b(problem);
}

const ct_tensor *ct_fusion_operand(const ct_problem *problem, ct_role role)
{
    const ct_fusion *fusion = &problem->fusion;
    if (role == CT_RESIDUAL)
        return fusion->has_residual ? ct_problem_out(problem) : NULL;
    if (role < CT_B_CENTER)
        return prologue_operand(problem, CT_A, role);
    if (role < CT_GATE_INPUT)
        return prologue_operand(problem, CT_B, role - CT_B_CENTER + CT_A_CENTER);
    if (role == CT_GATE_INPUT)
        return ct_has_gate(fusion) ? ct_problem_out(problem) : NULL;
    if (role < CT_MEAN)
        return fusion->gate_norm ? &fusion->sums : NULL;
    if (role < CT_BIAS_GRADIENT)
        return fusion->statistics ? &fusion->sums : NULL;
    return fusion->has_bias_gradient ? &fusion->sums : NULL;
}

static int sample_axis(const ct_problem *problem) { return problem->is_gemm ? CT_GROUP : CT_OUTER; }

static ct_tensor vector_of(const ct_problem *problem, const ct_tensor *tensor, convtune_scope scope)
{
    if (!scope)
        return (ct_tensor){0};
    ct_tensor vector = {.dtype = ct_problem_needs_f64(problem) ? CONVTUNE_F64 : CONVTUNE_F32,
                        .size = {1, 1, 1, 1, 1, 1}};
    for (int axis = CT_OUTER; axis <= CT_CHANNEL; axis++)
        if (axis != sample_axis(problem) || scope == CONVTUNE_PER_SAMPLE)
            vector.size[axis] = tensor->size[axis];
    int64_t stride = ct_tensor_elements(&vector) > 0;
    for (int axis = CT_CHANNEL; axis >= CT_OUTER; stride *= vector.size[axis--])
        vector.stride[axis] = vector.size[axis] > 1 ? stride : 0;
    return vector;
}

static convtune_status check_values(const convtune_fusion *fusion, ct_error *error)
{
    const struct {
        const char *name;
        unsigned value, last;
    } values[] = {{"a_norm", fusion->a_norm, CONVTUNE_PER_SAMPLE},
                  {"b_norm", fusion->b_norm, CONVTUNE_PER_SAMPLE},
                  {"gate_norm", fusion->gate_norm, CONVTUNE_PER_SAMPLE},
                  {"statistics", fusion->statistics, CONVTUNE_PER_SAMPLE},
                  {"a_activation", fusion->a_activation, CT_ACTIVATIONS - 1},
                  {"b_activation", fusion->b_activation, CT_ACTIVATIONS - 1},
                  {"gate_activation", fusion->gate_activation, CT_ACTIVATIONS - 1}};
    for (int i = 0; i < CT_COUNT(values); i++)
        if (values[i].value > values[i].last)
            return ct_fail(error, CONVTUNE_INVALID, "fusion.%s is %d, but must be from 0 to %u",
                           values[i].name, (int)values[i].value, values[i].last);
    return CONVTUNE_OK;
}

const char *ct_conflict_with_pass(const convtune_fusion *fusion, convtune_pass pass)
{
    if (pass == CONVTUNE_WGRAD)
        return fusion->residual || fusion->gate_norm || fusion->gate_activation ||
                       fusion->statistics
                   ? "a residual, a gate and statistics need pass=fwd or pass=dgrad, which write "
                     "images"
                   : NULL;
    if (fusion->b_norm || fusion->b_activation)
        return "a prologue on b needs pass=wgrad, where b is an image";
    return fusion->bias_gradient ? "a bias gradient needs pass=wgrad" : NULL;
}

static const char *conflict_in(const convtune_fusion *fusion, const ct_problem *problem)
{
    if (fusion->a_addend && !fusion->a_norm)
        return "a_addend needs a_norm";
    if (fusion->b_addend && !fusion->b_norm)
        return "b_addend needs b_norm";
    if (ct_has_gate(&problem->fusion) && (fusion->statistics || problem->activation))
        return "a gate takes the place of the output's activation and statistics";
    return ct_conflict_with_pass(fusion, problem->pass);
}

convtune_status ct_read_fusion(const convtune_fusion *given, ct_problem *problem, ct_error *error)
{
    convtune_fusion read;
    CT_TRY(ct_read_sized(&read, sizeof read, given, "fusion", error));
    CT_TRY(check_values(&read, error));
    const convtune_scope of_out = read.gate_norm ? read.gate_norm : read.statistics;
    problem->fusion = (ct_fusion){
        .prologue = {{read.a_norm, read.a_activation, read.a_addend,
                      vector_of(problem, ct_problem_a(problem), read.a_norm)},
                     {read.b_norm, read.b_activation, read.b_addend,
                      vector_of(problem, ct_problem_b(problem), read.b_norm)}},
        .gate_norm = read.gate_norm,
        .statistics = read.statistics,
        .gate_activation = read.gate_activation,
        .has_residual = read.residual,
        .has_bias_gradient = read.bias_gradient,
        .sums = read.bias_gradient ? vector_of(problem, &problem->y, CONVTUNE_PER_CHANNEL)
                                   : vector_of(problem, ct_problem_out(problem), of_out)};
    const char *conflict = conflict_in(&read, problem);
    return conflict ? ct_fail(error, CONVTUNE_INVALID, "%s", conflict) : CONVTUNE_OK;
}

convtune_fusion ct_describe_fusion(const ct_fusion *fusion)
{
    const ct_prologue *a = &fusion->prologue[CT_A], *b = &fusion->prologue[CT_B];
    return (convtune_fusion){.size = sizeof(convtune_fusion),
                             .a_norm = a->norm,
                             .a_activation = a->activation,
                             .a_addend = a->has_addend,
                             .b_norm = b->norm,
                             .b_activation = b->activation,
                             .b_addend = b->has_addend,
                             .gate_norm = fusion->gate_norm,
                             .gate_activation = fusion->gate_activation,
                             .statistics = fusion->statistics,
                             .residual = fusion->has_residual,
                             .bias_gradient = fusion->has_bias_gradient};
}

static convtune_scope scope_of(const ct_fusion *fusion, ct_role role)
{
    if (role < CT_GATE_INPUT)
        return fusion->prologue[role < CT_B_CENTER ? CT_A : CT_B].norm;
    if (role == CT_BIAS_GRADIENT)
        return CONVTUNE_PER_CHANNEL;
    return role < CT_MEAN ? fusion->gate_norm : fusion->statistics;
}

convtune_tensor_info ct_vector_info(const ct_problem *problem, ct_role role)
{
    const ct_tensor *vector = ct_fusion_operand(problem, role);
    const int64_t groups = problem->is_gemm ? 1 : vector->size[CT_GROUP];
    const int64_t channels = groups * vector->size[CT_CHANNEL];
    convtune_tensor_info info = {.dtype = vector->dtype,
                                 .rank = 1,
                                 .element_bytes = ct_dtype_bytes(vector->dtype),
                                 .bytes = ct_tensor_bytes(vector)};
    if (scope_of(&problem->fusion, role) == CONVTUNE_PER_SAMPLE) {
        info.rank = 2;
        info.sizes[0] = vector->size[sample_axis(problem)];
        info.strides[0] = channels;
    }
    info.sizes[info.rank - 1] = channels;
    info.strides[info.rank - 1] = 1;
    return info;
}
