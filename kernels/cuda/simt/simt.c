/* cuda.simt: chooses the kernel and the split of the sum for a tile, and launches them. */
#include "kernels/cuda/fusion.h"
#include "kernels/cuda/simt/product.h"

extern const ct_cuda_module ct_cuda_module_simt;

enum {
    MAX_PRODUCTS = 64,
    LEAST_SPLIT_TERMS = 128,
    PROLOGUE_PARTS = 3, /* its arithmetic, finding its place, and loading its vectors */
};

typedef struct simt_tile {
    int rows, columns, thread_rows, thread_columns, blocks_per_sm, two_level_blocks_per_sm;
} simt_tile;

#define TILE(...) {__VA_ARGS__},
static const simt_tile tiles[] = {CT_SIMT_TILES(TILE)};

/* Each tile as it is, and with its sums split further to fill the device. */
#define NAMES(rows, columns, ...) #rows "x" #columns, #rows "x" #columns "-split",
static const char *const variants[] = {CT_SIMT_TILES(NAMES) NULL};

typedef struct simt_state {
    const simt_tile *tile;
    bool fills_device;
    ct_cuda_function multiply, reduce;
} simt_state;

static bool applies(ct_device *device, const ct_problem *problem, ct_error *why)
{
    if (!ct_cuda_sums_in_f32(problem, why))
        return false;
    if (ct_problem_phases(problem) > MAX_PRODUCTS)
        return ct_decline(why, "the strides of a data gradient may multiply to %d at most",
                          MAX_PRODUCTS);
    return ct_cuda_fits_32_bits(problem, why) &&
           ct_cuda_module_applies(ct_cuda(device), &ct_cuda_module_simt, why);
}

static int64_t tile_count(const ct_simt_params *params)
{
    return (int64_t)params->m_tiles.divisor * params->n_tiles.divisor * params->groups;
}

static int64_t output_count(const ct_simt_params *params)
{
    return (int64_t)params->groups * params->m.count * params->n.divisor;
}

/* Only f32 inputs have kernels with two-level sums. In those, a term passes through the additions
 * of its own run, and then through one for each run. */
static int64_t least_splits(const ct_problem *problem, int64_t terms)
{
    int64_t longest = ct_cuda_longest_sum(problem);
    if (ct_problem_a(problem)->dtype == CONVTUNE_F32)
        longest = (longest - CT_SIMT_RUN_TERMS) * CT_SIMT_RUN_TERMS;
    return ct_max(ct_ceil_div(terms, longest), 1);
}

static ct_simt_params tiled_product(const ct_kernel *kernel, int64_t number)
{
    const simt_state *const state = kernel->state;
    ct_simt_params params = ct_simt_product(kernel->problem, number);
    params.m_tiles = ct_make_divisor(ct_ceil_div(params.m.count, state->tile->rows));
    params.n_tiles = ct_make_divisor(ct_ceil_div(params.n.divisor, state->tile->columns));

    const int64_t terms = ct_max(params.k.count, 1);
    int64_t splits = least_splits(kernel->problem, terms);
    if (state->fills_device) {
        const int64_t room = 2 * ct_cuda(kernel->device)->sm_count * state->tile->blocks_per_sm;
        splits = ct_max(splits, ct_min(room / tile_count(&params), terms / LEAST_SPLIT_TERMS));
    }
    params.split_terms = (int)ct_round_up(ct_ceil_div(terms, splits), CT_SIMT_STEP);
    splits = ct_ceil_div(terms, params.split_terms);
    const int64_t floats = ct_round_up(params.n.divisor, 4) * params.groups * params.m.count;
    /* Shares would be added in f32, so one thread adds all of an output's splits. */
    params.split = ct_cuda_split_sums(splits, floats, output_count(&params), splits);
    return params;
}

static int64_t partial_bytes(const ct_split_sums *split)
{
    return split->splits > 1 ? split->splits * split->split_floats * (int64_t)sizeof(float) : 0;
}

static void charge_product(ct_kernel *kernel, const ct_simt_params *params)
{
    const simt_tile *const tile = ((const simt_state *)kernel->state)->tile;
    const int sm_count = ct_cuda(kernel->device)->sm_count, splits = params->split.splits;
    const int64_t blocks = ct_ceil_div(tile_count(params) * splits, sm_count);
    const double area = tile->rows * tile->columns;
    const double terms = (double)blocks * (params->split_terms + CT_SIMT_STEP);
    ct_work issuing = {{[CT_SIMT_PRODUCT] = terms * area * (1 + 1.0 / tile->thread_columns),
                        [CT_SIMT_OUTPUT] = (double)blocks * area}};
    issuing.count[params->a_walk.is_vector ? CT_SIMT_A_VECTOR : CT_SIMT_A_SINGLE] =
        terms * tile->rows;
    issuing.count[params->b_walk.is_vector ? CT_SIMT_B_VECTOR : CT_SIMT_B_SINGLE] =
        terms * tile->columns;
    const ct_prologue *const prologues = kernel->problem->fusion.prologue;
    issuing.count[CT_CUDA_FUSED_ELEMENT] = PROLOGUE_PARTS * terms *
                                           (ct_has_prologue(&prologues[CT_A]) * tile->rows +
                                            ct_has_prologue(&prologues[CT_B]) * tile->columns);
    const int64_t steps =
        ct_ceil_div(blocks, tile->blocks_per_sm) * params->split_terms / CT_SIMT_STEP;
    ct_work work = ct_work_overlap(&kernel->device->rates, &issuing,
                                   &(ct_work){{[CT_SIMT_WAIT] = (double)steps}}, 0);
    work.count[CT_CUDA_MEMORY_BYTE] =
        (2 * (double)partial_bytes(&params->split) + 4 * (double)output_count(params)) / sm_count;
    work.count[CT_CUDA_LAUNCH] = splits > 1 ? 2 : 1;
    ct_charge(kernel, &work);
}

static void name_functions(const ct_kernel *kernel, int64_t longest_sum, simt_state *state)
{
    const simt_tile *const tile = state->tile;
    const convtune_dtype dtype = ct_problem_a(kernel->problem)->dtype;
    const bool is_long =
        dtype == CONVTUNE_F32 && longest_sum > ct_cuda_longest_sum(kernel->problem);
    state->multiply = ct_cuda_function_of(
        &ct_cuda_module_simt,
        tile->rows / tile->thread_rows * (tile->columns / tile->thread_columns),
        CT_SIMT_SHARED_BYTES(tile->rows, tile->columns), "ct_simt_%s%s_%dx%d",
        ct_dtypes[dtype].name, is_long ? "_long" : "", tile->rows, tile->columns);
    if (ct_problem_features(kernel->problem) & CT_WITH_PROLOGUES)
        state->multiply = ct_cuda_function_of(&ct_cuda_module_simt, state->multiply.threads,
                                              state->multiply.shared_bytes, "ct_simt_fused");
    if (kernel->workspace_bytes)
        state->reduce = ct_cuda_function_of(&ct_cuda_module_simt, CT_REDUCE_THREADS,
                                            CT_REDUCE_SHARED_BYTES, "ct_simt_reduce");
}

static convtune_status prepare(ct_kernel *kernel, ct_error *error)
{
    simt_state *const state = kernel->state;
    const simt_tile *const tile = state->tile = &tiles[kernel->variant_index / 2];
    state->fills_device = kernel->variant_index % 2;
    if (ct_problem_a(kernel->problem)->dtype != CONVTUNE_F32 || tile->rows != CT_SIMT_FUSING_ROWS ||
        tile->columns != CT_SIMT_FUSING_COLUMNS)
        kernel->features &= ~(unsigned)CT_WITH_PROLOGUES;
    bool splits_further = false;
    int64_t longest_sum = 0;
    double done = 0, needed = 0;
    for (int64_t number = 0; number < ct_problem_phases(kernel->problem); number++) {
        const ct_simt_params params = tiled_product(kernel, number);
        const int64_t terms = ct_max(params.k.count, 1);
        if (params.split.splits > CT_CUDA_MAX_GRID_YZ)
            return ct_fail_too_large(error, "a sum this long needs more than %d splits",
                                     CT_CUDA_MAX_GRID_YZ);
        splits_further |= params.split.splits > least_splits(kernel->problem, terms);
        longest_sum = ct_max(longest_sum, params.split_terms);
        done += (double)tile_count(&params) * tile->rows * tile->columns * params.split.splits *
                params.split_terms;
        needed += (double)output_count(&params) * (double)terms;
        kernel->workspace_bytes = ct_max(kernel->workspace_bytes, partial_bytes(&params.split));
        charge_product(kernel, &params);
    }
    if (state->fills_device && !splits_further)
        return ct_fail(error, CONVTUNE_UNSUPPORTED,
                       "its tiles fill the device already, or its sums are too short to split");
    kernel->waste = done / needed;
    name_functions(kernel, longest_sum, state);
    return CONVTUNE_OK;
}

static convtune_status load(ct_kernel *kernel, ct_error *error)
{
    simt_state *const state = kernel->state;
    CT_TRY(ct_cuda_load(ct_cuda(kernel->device), &state->multiply, error));
    return ct_cuda_load(ct_cuda(kernel->device), &state->reduce, error);
}

static convtune_status run_product(const ct_kernel *kernel, const ct_call *call, int64_t number,
                                   ct_error *error)
{
    const simt_state *const state = kernel->state;
    const ct_cuda_device *const device = ct_cuda(kernel->device);
    ct_simt_params params = tiled_product(kernel, number);
    params.a = call->a;
    params.b = call->b;
    params.epilogue = ct_cuda_make_epilogue(kernel->problem, call);
    params.split.partials = params.split.splits > 1 ? call->workspace : NULL;
    const uintptr_t vector_bytes = 4 * ct_dtype_bytes(ct_problem_a(kernel->problem)->dtype);
    for (ct_role input = CT_A; input <= CT_B; input++) {
        ct_cuda_prologue *const prologue = &params.prologue[input].formula;
        *prologue = ct_cuda_make_prologue(kernel->problem, call, input);
        (input == CT_A ? &params.a_walk : &params.b_walk)->is_vector &=
            ((uintptr_t)call->operands[input] | (uintptr_t)prologue->addend) % vector_bytes == 0;
    }
    params.out_walk.is_vector &= (uintptr_t)call->out % vector_bytes == 0;

    const ct_cuda_grid grid = {.x = tile_count(&params), .y = params.split.splits};
    CT_TRY(ct_cuda_launch(device, &state->multiply, grid, &params, call->stream, error));
    if (!params.split.partials)
        return CONVTUNE_OK;
    return ct_cuda_launch(device, &state->reduce, ct_cuda_reducer_grid(&params.split), &params,
                          call->stream, error);
}

static convtune_status run(const ct_kernel *kernel, const ct_call *call, ct_error *error)
{
    for (int64_t number = 0; number < ct_problem_phases(kernel->problem); number++) {
        const convtune_status status = run_product(kernel, call, number, error);
        if (status != CONVTUNE_OK) {
            error->output_intact &= number == 0;
            return status;
        }
    }
    return CONVTUNE_OK;
}

const ct_algorithm ct_cuda_simt = {
    .name = "cuda.simt",
    .version = 3,
    .device_kind = "cuda",
    .features = CT_BASIC_EPILOGUE | CT_WITH_PROLOGUES,
    .traits = CT_DETERMINISTIC,
    .state_bytes = sizeof(simt_state),
    .applies = applies,
    .variants = variants,
    .prepare = prepare,
    .load = load,
    .run = run,
};
