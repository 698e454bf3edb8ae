/* Runs a kernel: repacks operands, launches the product for each batch of pieces, and adds splits.
 */
#include "kernels/cuda/tensor/family.h"

enum {
    BAND_ROWS = 2048, /* with as many columns, about what the blocks that run at once cover */
    SPLITS_EACH = 4,  /* that a thread of the reducer adds, each of which is two loads */
};

convtune_status ct_tensor_core_load(ct_kernel *kernel, ct_error *error)
{
    ct_tensor_core_state *state = kernel->state;
    ct_cuda_device *device = ct_cuda(kernel->device);
    CT_TRY(ct_cuda_load(device, &state->repack_a, error));
    CT_TRY(ct_cuda_load(device, &state->repack_b, error));
    CT_TRY(ct_cuda_load(device, &state->reduce, error));
    CT_TRY(ct_cuda_load(device, &state->tallies.merge, error));
    return ct_cuda_load(device, &state->tile.function, error);
}

static void describe_prologue(const ct_kernel *kernel, const ct_product_operand *operand,
                              const ct_call *call, ct_repack_params *params)
{
    const ct_tensor_core_state *state = kernel->state;
    const ct_problem *problem = kernel->problem;
    const unsigned features = ct_repack_features(&state->product, operand);
    const ct_role input = features & CT_WITH_A_PROLOGUE ? CT_A : CT_B;
    const ct_tensor *vector = &problem->fusion.prologue[input].vector;
    params->dtype = operand->source.dtype;
    params->prologue = ct_cuda_make_prologue(problem, call, input);
    params->sample_places = (int)vector->stride[CT_OUTER];
    params->group_places = (int)vector->stride[CT_GROUP];
    params->places = (int)state->tallies.places;
    if (features & ct_problem_features(problem) & CT_WITH_BIAS_GRADIENT)
        params->tallies = ct_cuda_make_fusion(problem, call, &state->tallies).tallies;
}

static convtune_status repack(const ct_kernel *kernel, const ct_product_operand *operand,
                              const ct_call *call, const void *source, void *target,
                              ct_error *error)
{
    const ct_tensor_core_state *state = kernel->state;
    const ct_tensor *tensor = &operand->source;
    const ct_span span = ct_pixel_span(tensor);
    const ct_repack_shape shape = ct_repack_shape_of(&state->product, operand);
    ct_repack_params params = {
        .source = source,
        .target = target,
        .threads = ct_make_radix(
            (const int64_t[]){shape.together, shape.run, shape.units / shape.together}),
        .pixel = ct_make_radix(span.size),
        .units_per_group = ct_make_divisor(shape.units / tensor->size[CT_GROUP]),
        .group_stride = tensor->stride[CT_GROUP],
        .channel_stride = tensor->stride[CT_CHANNEL],
        .pixels = (int)shape.pixels,
        .units = (int)shape.units,
        .channels = (int)tensor->size[CT_CHANNEL],
    };
    memcpy(params.pixel_stride, span.stride, sizeof params.pixel_stride);
    if (shape.turns > 1)
        describe_prologue(kernel, operand, call, &params);
    const int64_t runs = ct_ceil_div(shape.pixels, shape.run * shape.turns);
    const ct_cuda_grid grid = {.x = ct_ceil_div(runs * shape.run * shape.units, CT_REPACK_THREADS)};
    const ct_cuda_function *function =
        operand == &state->product.a ? &state->repack_a : &state->repack_b;
    return ct_cuda_launch(ct_cuda(kernel->device), function, grid, &params, call->stream, error);
}

convtune_status ct_tensor_core_pack_b(const ct_kernel *kernel, const ct_call *call, void *packed_b,
                                      ct_error *error)
{
    const ct_tensor_core_state *state = kernel->state;
    return repack(kernel, &state->product.b, call, call->b, packed_b, error);
}

static convtune_status find_operands(const ct_kernel *kernel, const ct_call *call,
                                     ct_product_launch *launch, ct_error *error)
{
    const ct_tensor_core_state *state = kernel->state;
    const ct_product *product = &state->product;
    launch->a = product->sums_pixels ? call->b : call->a;
    launch->b = product->sums_pixels ? call->a : call->b;
    if (product->a.is_repacked) {
        CT_TRY(repack(kernel, &product->a, call, launch->a, call->workspace, error));
        launch->a = call->workspace;
    }
    if (kernel->packed_b_bytes && call->packed_b) {
        launch->b = call->packed_b;
    } else if (product->b.is_repacked) {
        void *target = (char *)call->workspace + state->b_offset;
        CT_TRY(repack(kernel, &product->b, call, launch->b, target, error));
        launch->b = target;
    }
    return CONVTUNE_OK;
}

static ct_tile_order make_order(const ct_tensor_core_state *state, const ct_product_launch *launch)
{
    const ct_product *product = &state->product;
    const int64_t down = ct_ceil_div(product->rows, state->tile.rows);
    const int64_t across = ct_ceil_div(product->columns, state->tile.columns);
    const int64_t band = ct_min(down, BAND_ROWS / state->tile.rows);
    ct_tile_order order = {
        .radix = ct_make_radix((const int64_t[]){down * across, product->groups, state->splits}),
        .band_tiles = ct_make_divisor(band * across),
        .band_rows = ct_make_divisor(band),
        .last_band_rows = ct_make_divisor(ct_max(down % band, 1)),
        .full_bands = (int)(down / band),
        .tiles = (int)(down * across * product->groups * state->splits * launch->piece_count),
    };
    for (int piece = 0; piece < launch->piece_count; piece++) {
        order.steps[piece] = (int)ct_ceil_div(launch->pieces[piece].depth, product->step);
        order.steps_per_split[piece] = (int)ct_ceil_div(order.steps[piece], state->splits);
    }
    return order;
}

static convtune_status reduce(const ct_tensor_core_state *state, const ct_product_launch *launch,
                              const ct_output *output, ct_error *error)
{
    const ct_product *product = &state->product;
    const int64_t units = ct_piece_units(product) * launch->piece_count;
    const int64_t sizes[] = {ct_ceil_div(product->columns, CT_UNIT), product->rows,
                             product->groups};
    ct_reduce_params params = {
        ct_cuda_split_sums(state->splits, units * CT_UNIT, units, SPLITS_EACH),
        ct_make_radix(sizes), *output};
    params.split.partials = launch->output.epilogue.out;
    return ct_cuda_launch(launch->device, &state->reduce, ct_cuda_reducer_grid(&params.split),
                          &params, launch->stream, error);
}

static convtune_status run_pieces(const ct_tensor_core_state *state, const ct_call *call,
                                  int64_t first, ct_product_launch *launch, ct_error *error)
{
    ct_output output = ct_final_output(&state->product, call, launch);
    if (!state->product.sums_pixels)
        ct_fuse_into_output(state, call, first, &output);
    launch->order = make_order(state, launch);
    if (state->splits == 1) {
        launch->output = output;
        return state->family->launch(state, launch, error);
    }
    void *partials = (char *)call->workspace + state->partials_offset;
    launch->output = ct_partial_output(&state->product, partials, launch->piece_count);
    CT_TRY(state->family->launch(state, launch, error));
    return reduce(state, launch, &output, error);
}

convtune_status ct_tensor_core_run(const ct_kernel *kernel, const ct_call *call, ct_error *error)
{
    const ct_tensor_core_state *state = kernel->state;
    const ct_product *product = &state->product;
    ct_product_launch launch = {.device = ct_cuda(kernel->device), .stream = call->stream};
    CT_TRY(find_operands(kernel, call, &launch, error));
    for (int64_t first = 0; first < product->pieces; first += CT_PIECES_PER_LAUNCH) {
        launch.piece_count = (int)ct_min(product->pieces - first, CT_PIECES_PER_LAUNCH);
        for (int piece = 0; piece < launch.piece_count; piece++)
            launch.pieces[piece] = ct_product_piece(product, first + piece);
        const convtune_status status = run_pieces(state, call, first, &launch, error);
        if (status != CONVTUNE_OK) {
            error->output_intact = error->output_intact && first == 0;
            return status;
        }
    }
    return ct_cuda_merge_tallies(kernel, &state->tallies, call, error);
}
