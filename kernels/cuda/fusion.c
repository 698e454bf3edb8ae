/* Describes a fusion to the kernels, and merges the tallies that they leave. */
#include "kernels/cuda/fusion.h"

extern const ct_cuda_module ct_cuda_module_merge;

enum {
    PARTS_EACH = 8,         /* that a thread of the merge waits for in turn, where it can be */
    MOST_PLACE_SHIFT = 8,   /* a place for each thread */
    FEWEST_PLACE_SHIFT = 1, /* two tallies fill a sector */
};
_Static_assert(1 << MOST_PLACE_SHIFT == CT_MERGE_THREADS, "");

static ct_cuda_norm norm_of(convtune_scope scope, const ct_norm_vectors *vectors)
{
    return scope ? (ct_cuda_norm){vectors->center, vectors->scale, vectors->shift}
                 : (ct_cuda_norm){0};
}

ct_cuda_prologue ct_cuda_make_prologue(const ct_problem *problem, const ct_call *call,
                                       ct_role input)
{
    const ct_prologue *prologue = &problem->fusion.prologue[input];
    const ct_prologue_operands *operands = &call->prologue[input];
    return (ct_cuda_prologue){.norm = norm_of(prologue->norm, &operands->norm),
                              .addend = prologue->has_addend ? operands->addend : NULL,
                              .addend_scale = prologue->has_addend ? operands->addend_scale : NULL,
                              .activation = prologue->activation,
                              .slope_f32 = (float)call->slope,
                              .slope = call->slope};
}

ct_tally_kind ct_cuda_tally_kind(const ct_problem *problem)
{
    if (problem->fusion.statistics)
        return CT_TALLY_STATISTICS;
    if (problem->fusion.gate_norm)
        return CT_TALLY_GATE;
    return problem->fusion.has_bias_gradient ? CT_TALLY_BIAS_GRADIENT : CT_NO_TALLY;
}

ct_tally_results ct_cuda_tally_results(const ct_problem *problem, const ct_call *call)
{
    const ct_tally_kind kind = ct_cuda_tally_kind(problem);
    const convtune_dtype dtype = problem->fusion.sums.dtype;
    if (kind == CT_TALLY_STATISTICS)
        return (ct_tally_results){kind, dtype, call->mean, call->variance};
    if (kind == CT_TALLY_GATE)
        return (ct_tally_results){kind, dtype, call->shift_gradient, call->scale_gradient};
    return (ct_tally_results){kind, dtype, call->bias_gradient, NULL};
}

ct_cuda_fusion ct_cuda_make_fusion(const ct_problem *problem, const ct_call *call,
                                   const ct_cuda_tallies *tallies)
{
    const ct_fusion *fusion = &problem->fusion;
    const bool has_tallies = tallies && tallies->parts > 0 && tallies->places > 0;
    return (ct_cuda_fusion){.residual = fusion->has_residual ? call->residual : NULL,
                            .gate_input = ct_has_gate(fusion) ? call->gate_input : NULL,
                            .gate_norm = norm_of(fusion->gate_norm, &call->gate_norm),
                            .gate_activation = fusion->gate_activation,
                            .kind = ct_cuda_tally_kind(problem),
                            .tallies =
                                has_tallies ? (char *)call->workspace + tallies->offset : NULL};
}

ct_cuda_tallies ct_cuda_plan_tallies(ct_kernel *kernel, int64_t parts)
{
    const ct_tensor *sums = &kernel->problem->fusion.sums;
    if (!ct_cuda_tally_kind(kernel->problem))
        return (ct_cuda_tallies){0};
    const int shared_bytes = CT_MERGE_THREADS * CT_TALLY_WORDS * sizeof(double);
    const ct_cuda_tallies tallies = {ct_cuda_function_of(&ct_cuda_module_merge, CT_MERGE_THREADS,
                                                         shared_bytes, "ct_merge_tallies"),
                                     parts, ct_tensor_elements(sums),
                                     ct_round_up(kernel->workspace_bytes, CT_WORKSPACE_ALIGNMENT)};
    const int64_t bytes = parts * CT_TALLY_WORDS * ct_tensor_bytes(sums);
    kernel->workspace_bytes = tallies.offset + bytes;
    const double moved = 2 * (double)bytes / ct_cuda(kernel->device)->sm_count;
    ct_charge(kernel, &(ct_work){{[CT_CUDA_LAUNCH] = 1, [CT_CUDA_L2_BYTE] = moved}});
    return tallies;
}

convtune_status ct_cuda_merge_tallies(const ct_kernel *kernel, const ct_cuda_tallies *tallies,
                                      const ct_call *call, ct_error *error)
{
    if (tallies->places == 0)
        return CONVTUNE_OK;
    ct_merge_params params = {ct_cuda_make_fusion(kernel->problem, call, tallies).tallies,
                              ct_cuda_tally_results(kernel->problem, call), tallies->parts,
                              tallies->places, MOST_PLACE_SHIFT};
    while (params.place_shift > FEWEST_PLACE_SHIFT &&
           tallies->parts > (int64_t)(CT_MERGE_THREADS >> params.place_shift) * PARTS_EACH)
        params.place_shift--;
    const ct_cuda_grid grid = {.x = ct_ceil_div(tallies->places, 1 << params.place_shift)};
    return ct_cuda_after_output(ct_cuda_launch(ct_cuda(kernel->device), &tallies->merge, grid,
                                               &params, call->stream, error),
                                error);
}

void ct_cuda_charge_fusion(ct_kernel *kernel, unsigned features)
{
    const ct_problem *problem = kernel->problem;
    const ct_tensor *a = ct_problem_a(problem), *b = ct_problem_b(problem);
    const ct_tensor *out = ct_problem_out(problem);
    const struct {
        const ct_tensor *over;
        unsigned feature;
        bool reads_another;
    } parts[] = {{a, CT_WITH_A_PROLOGUE, problem->fusion.prologue[CT_A].has_addend},
                 {b, CT_WITH_B_PROLOGUE, problem->fusion.prologue[CT_B].has_addend},
                 {out, CT_WITH_RESIDUAL, true},
                 {out, CT_WITH_GATE, true},
                 {out, CT_WITH_STATISTICS, false},
                 {&problem->y, CT_WITH_BIAS_GRADIENT, false}};
    const double sms = ct_cuda(kernel->device)->sm_count;
    ct_work work = {{0}};
    for (int i = 0; i < CT_COUNT(parts); i++) {
        if (!(parts[i].feature & features & ct_fusion_features(&problem->fusion)))
            continue;
        work.count[CT_CUDA_FUSED_ELEMENT] += (double)ct_tensor_elements(parts[i].over) / sms;
        if (parts[i].reads_another)
            work.count[CT_CUDA_MEMORY_BYTE] += (double)ct_tensor_bytes(parts[i].over) / sms;
    }
    ct_charge(kernel, &work);
}
