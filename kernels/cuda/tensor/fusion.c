/* Decides which parts of a fusion a variant does itself, and lays out their tallies.
 *
 * No operand passes through registers on its way to the tensor cores, so prologues and the bias
 * gradient are done only where a repack copies that operand anyway. */
#include "kernels/cuda/tensor/family.h"

enum {
    /* About what a warp adds for a patch of 16 by 64 outputs: see heavy.cuh. */
    RESIDUAL_PATCH_INSTRUCTIONS = 200,
    TALLY_PATCH_INSTRUCTIONS = 450,
    HEAVY_PATCH_INSTRUCTIONS = 900,
    PATCH_ELEMENTS = 16 * 64,
};

unsigned ct_repack_features(const ct_product *product, const ct_product_operand *operand)
{
    if (!operand->is_repacked)
        return 0;
    if (operand == ct_product_image(product))
        return CT_WITH_A_PROLOGUE;
    return product->sums_pixels ? CT_WITH_B_PROLOGUE | CT_WITH_BIAS_GRADIENT : 0;
}

ct_repack_shape ct_repack_shape_of(const ct_product *product, const ct_product_operand *operand)
{
    const ct_tensor *tensor = &operand->source;
    const bool is_fused =
        ct_repack_features(product, operand) & ct_problem_features(product->problem);
    ct_repack_shape shape = {.units = operand->tensor.size[CT_CHANNEL] / CT_UNIT *
                                      tensor->size[CT_GROUP],
                             .pixels = tensor->size[CT_OUTER] * ct_tensor_pixels(tensor),
                             .together = 1,
                             .run = 1,
                             .turns = is_fused ? CT_REPACK_TURNS : 1};
    if (!ct_tensor_is_contiguous(tensor, CT_CHANNEL)) {
        shape.together = shape.units % 2 == 0 ? 2 : 1;
        shape.run = is_fused ? 32 / shape.together : ct_min(shape.pixels, 32);
    }
    return shape;
}

/* Gives the parts, or 0 if a tile would hold two samples that have sums of their own. */
static int64_t lay_out_sums(ct_tensor_core_state *state)
{
    const ct_product *product = &state->product;
    const ct_tensor *sums = &product->problem->fusion.sums;
    const int64_t samples = sums->size[CT_OUTER], sample_rows = product->rows / samples;
    if (samples > 1 && sample_rows % state->tile.rows)
        return 0;
    const int64_t sample_parts = ct_round_up(sample_rows, state->tile.rows) / state->tile.part_rows;
    const int64_t piece_parts = sample_parts * product->groups / sums->size[CT_GROUP];
    const int64_t parts = ct_saturating_mul(piece_parts, product->pieces);
    if (ct_max(parts, ct_tensor_elements(sums)) > CT_MAX_INDEX)
        return 0;
    state->sums = (ct_output_sums){.sample_parts = ct_make_divisor(sample_parts),
                                   .piece_parts = (int)piece_parts,
                                   .group_parts = sums->size[CT_GROUP] > 1 ? 0 : (int)sample_parts,
                                   .places = (int)ct_tensor_elements(sums),
                                   .sample_places = (int)sums->stride[CT_OUTER],
                                   .group_places = (int)sums->stride[CT_GROUP]};
    return parts;
}

static unsigned input_features(const ct_product *product)
{
    const ct_fusion *fusion = &product->problem->fusion;
    const ct_tensor *vectors[] = {&fusion->prologue[CT_A].vector, &fusion->prologue[CT_B].vector};
    if (ct_max(ct_tensor_elements(vectors[CT_A]), ct_tensor_elements(vectors[CT_B])) > CT_MAX_INDEX)
        return 0;
    return ct_repack_features(product, &product->a) | ct_repack_features(product, &product->b);
}

/* Whether the epilogue is light but for this feature. */
static bool is_light_but_for(const ct_problem *problem, unsigned feature)
{
    return ct_only_with(ct_problem_features(problem),
                        CT_LIGHT_EPILOGUE | CT_WITH_PROLOGUES | feature);
}

static int patch_instructions(const ct_problem *problem)
{
    if (is_light_but_for(problem, CT_WITH_RESIDUAL))
        return RESIDUAL_PATCH_INSTRUCTIONS;
    return is_light_but_for(problem, CT_WITH_STATISTICS) ? TALLY_PATCH_INSTRUCTIONS
                                                         : HEAVY_PATCH_INSTRUCTIONS;
}

void ct_tensor_core_plan_fusion(ct_kernel *kernel)
{
    const ct_problem *problem = kernel->problem;
    ct_tensor_core_state *state = kernel->state;
    const ct_product *product = &state->product;
    const unsigned wanted = ct_fusion_features(&problem->fusion);
    if (!wanted)
        return;
    unsigned able = input_features(product) | CT_WITH_RESIDUAL;
    int64_t parts = 0;
    if (problem->fusion.has_bias_gradient) {
        const ct_repack_shape shape = ct_repack_shape_of(product, &product->a);
        parts = ct_ceil_div(shape.pixels, shape.run * shape.turns);
    } else if (state->splits == 1) {
        parts = ct_cuda_tally_kind(problem) ? lay_out_sums(state) : 1;
        if (parts > 0)
            able |= CT_WITH_STATISTICS | (problem->fusion.has_residual ? 0 : CT_WITH_GATE);
    }
    kernel->features &= ~(CT_WITH_FUSION & ~able);
    if (wanted & ~able)
        return; /* it is prepared again, without them */

    state->tallies = ct_cuda_plan_tallies(kernel, parts);
    ct_cuda_charge_fusion(kernel, wanted);
    if ((wanted & CT_OUTPUT_FUSION) && state->splits == 1) {
        const double patches = (double)ct_tensor_elements(ct_problem_out(problem)) / PATCH_ELEMENTS;
        ct_charge(kernel, &(ct_work){{[CT_TENSOR_STORE_INSTRUCTION] =
                                          patch_instructions(problem) * patches /
                                          ct_cuda(kernel->device)->sm_count}});
    }
}

void ct_fuse_into_output(const ct_tensor_core_state *state, const ct_call *call,
                         int64_t first_piece, ct_output *output)
{
    const ct_problem *problem = state->product.problem;
    ct_cuda_epilogue *epilogue = &output->epilogue;
    /* The stores that add beta times the output can add a residual instead, as vectors. */
    if (problem->fusion.has_residual && is_light_but_for(problem, CT_WITH_RESIDUAL) &&
        call->beta == 0 && state->splits == 1) {
        output->old = call->residual;
        epilogue->formula.beta = epilogue->beta_f32 = 1;
        epilogue->formula.features |= CT_WITH_BETA;
        return;
    }
    epilogue->formula.features |= ct_problem_features(problem) & CT_OUTPUT_FUSION;
    output->fusion = ct_cuda_make_fusion(problem, call, &state->tallies);
    output->sums = state->sums;
    output->sums.first_part = (int)first_piece * state->sums.piece_parts;
}
