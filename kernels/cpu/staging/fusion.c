/* Gathers what a call's fusion needs, and prices it. */
#include "kernels/cpu/staging/sheets.h"

convtune_dtype ct_fusion_word(const ct_problem *problem)
{
    const ct_fusion *fusion = &problem->fusion;
    /* A transfer has the vectors of the problem that it is a pass of. */
    const bool is_wide = ct_problem_needs_f64(problem) || fusion->sums.dtype == CONVTUNE_F64 ||
                         fusion->prologue[CT_A].vector.dtype == CONVTUNE_F64;
    return is_wide ? CONVTUNE_F64 : CONVTUNE_F32;
}

static const ct_sheet_kernels *kernels_of(const ct_kernel *kernel)
{
    return CT_ISA_SELECT_FOR(ct_sheet_kernels, ct_cpu(kernel->device)->isa,
                             ct_fusion_word(kernel->problem));
}

ct_input_fusion ct_input_fusion_of(const ct_kernel *kernel, const ct_call *call, ct_role input)
{
    const ct_prologue *prologue = &kernel->problem->fusion.prologue[input];
    const ct_sheet_kernels *kernels = kernels_of(kernel);
    ct_input_fusion fusion = {kernels, kernels->staging->word, prologue->activation,
                              .slope = call->slope};
    if (prologue->has_addend)
        fusion.operands = call->prologue[input];
    else if (prologue->norm)
        fusion.operands.norm = call->prologue[input].norm;
    return fusion;
}

ct_output_fusion ct_output_fusion_of(const ct_kernel *kernel, const ct_call *call)
{
    const ct_problem *problem = kernel->problem;
    const ct_fusion *fusion = &problem->fusion;
    const ct_sheet_kernels *kernels = kernels_of(kernel);
    const bool has_one_channel = ct_problem_out(problem)->size[CT_CHANNEL] == 1;
    return (ct_output_fusion){
        .kernels = kernels,
        .scratch_dtype = kernels->staging->word,
        .epilogue = ct_epilogue_of(problem, call),
        .channels = ct_place_channels(problem),
        .bias_step = problem->bias.stride[has_one_channel ? CT_GROUP : CT_CHANNEL],
        .residual = fusion->has_residual ? call->residual : NULL,
        .gate_input = ct_has_gate(fusion) ? call->gate_input : NULL,
        .gate_norm = fusion->gate_norm ? call->gate_norm : (ct_norm_vectors){0},
        .gate_activation = fusion->gate_activation,
    };
}

void ct_output_places(const ct_problem *problem, int64_t stride[CT_AXES])
{
    const ct_tensor *out = ct_problem_out(problem);
    memcpy(stride, problem->fusion.sums.stride, CT_AXES * sizeof *stride);
    if (ct_sum_kind_of(problem) || !problem->has_bias)
        return;
    stride[CT_CHANNEL] = out->size[CT_CHANNEL] > 1;
    stride[CT_GROUP] = problem->bias.stride[CT_GROUP] != 0 ? out->size[CT_CHANNEL] : 0;
}

/* GELU and SiLU take a series and a division, and in f64 a call of libm for each lane. */
static double activation_copies(const ct_problem *problem, convtune_activation activation)
{
    if (activation == CONVTUNE_GELU || activation == CONVTUNE_SILU)
        return ct_fusion_word(problem) == CONVTUNE_F64 ? 100 : activation == CONVTUNE_GELU ? 9 : 6;
    return activation == CONVTUNE_HARDSWISH ? 1 : 0;
}

/* A tensor that does not hold words passes through a buffer. */
static double tensor_copies(const ct_problem *problem, const ct_tensor *tensor)
{
    return tensor->dtype == ct_fusion_word(problem) ? 0.5 : 3;
}

double ct_prologue_copies(const ct_problem *problem, ct_role input)
{
    const ct_prologue *prologue = &problem->fusion.prologue[input];
    if (!ct_has_prologue(prologue))
        return 0;
    return 1 + activation_copies(problem, prologue->activation) +
           (1 + prologue->has_addend) * tensor_copies(problem, ct_problem_operand(problem, input));
}

double ct_finishing_copies(const ct_problem *problem)
{
    const ct_fusion *fusion = &problem->fusion;
    if (!(ct_fusion_features(fusion) & CT_FUSED_OUTPUT))
        return 0;
    const double tensor = tensor_copies(problem, ct_problem_out(problem));
    double copies = fusion->statistics ? 1 + tensor : 0;
    if (ct_has_gate(fusion))
        copies += 1.5 + 2 * tensor + activation_copies(problem, fusion->gate_activation);
    else if (fusion->has_residual || problem->has_bias || problem->activation)
        copies += 1 + tensor + activation_copies(problem, problem->activation);
    return copies + fusion->has_residual * tensor;
}

double ct_fusion_bytes(const ct_problem *problem)
{
    static const ct_role images[] = {CT_A_ADDEND, CT_B_ADDEND, CT_RESIDUAL, CT_GATE_INPUT};
    double bytes = 0;
    for (int i = 0; i < CT_COUNT(images); i++) {
        const ct_tensor *image = ct_problem_operand(problem, images[i]);
        bytes += image ? (double)ct_tensor_bytes(image) : 0;
    }
    return bytes;
}
