/* Chooses a sliding kernel's tile and grid by an estimate, and launches it. */
#include "kernels/cuda/sliding/family.h"

#include <math.h>

extern const ct_cuda_module ct_cuda_module_sliding_reduce;

enum {
    LEAST_WARPS = 4, /* to stage a tile */
    LONGEST_SIDE = 4096,
};

static const int blocks_of_size[CT_TILE_SIZE_COUNT] = {6, 3, 2, 1};

int ct_balance_warps(int64_t jobs, int warps)
{
    return (int)ct_max(ct_ceil_div(jobs, ct_ceil_div(jobs, warps)), LEAST_WARPS);
}

double ct_staged_pixels(const ct_staged_box *box)
{
    return (double)box->plane_pixels * box->planes[0] * box->planes[1] * box->planes[2];
}

double ct_fetched_pixels(const ct_sliding_params *params)
{
    const ct_staged_box *const box = &params->source;
    const int sides[CT_SPATIAL] = {1, params->tile_rows, params->tile_columns};
    double pixels = box->planes[0];
    for (int d = 1; d < CT_SPATIAL; d++) {
        const double tiles = params->tiles_along[d].divisor;
        const double halo = fmax(box->extent[d] - (double)sides[d] * box->step[d], 0);
        pixels *= fmin(box->extent[d], (box->size[d] + (tiles - 1) * halo) / tiles);
    }
    return fmin(ct_staged_pixels(box), pixels);
}

convtune_status ct_sliding_begin(ct_kernel *kernel, const ct_axis_kind *kinds, int longest_run,
                                 ct_error *error)
{
    ct_sliding_state *const state = kernel->state;
    const ct_axis_kind plain =
        kernel->problem->pass == CONVTUNE_DGRAD ? CT_AXIS_BACKWARD : CT_AXIS_FORWARD;
    for (int d = 0; d < CT_SPATIAL; d++)
        state->axes[d] = ct_make_axis(kernel->problem, d, kinds ? kinds[d] : plain);
    state->is_wgrad = kernel->problem->pass == CONVTUNE_WGRAD;
    state->rates = &kernel->device->rates;
    state->longest_run = longest_run;
    state->row_unit = state->column_unit = state->set_images = 1;
    ct_describe_tensors(kernel->problem, state->axes, &state->params);
    if (longest_run && !ct_list_runs(state->axes, longest_run, &state->params, error))
        return CONVTUNE_UNSUPPORTED;
    return CONVTUNE_OK;
}

int ct_sliding_piece(ct_kernel *kernel, const ct_tensor *tensor)
{
    const int64_t alignment = kernel->problem->alignment;
    if (alignment >= 16 && ct_has_chunks(tensor)) {
        kernel->alignment = 16;
        return CT_CHUNKED;
    }
    const int piece = ct_row_piece(tensor, alignment);
    if (piece > 1)
        kernel->alignment = ct_max(kernel->alignment, piece * ct_dtype_bytes(tensor->dtype));
    return piece;
}

bool ct_sliding_suits_tensor_cores(const ct_problem *problem, ct_error *why)
{
    const bool is_half = ct_cuda_is_half(ct_problem_a(problem)->dtype);
    if (!is_half && !ct_math_allows_tf32(problem->math))
        return ct_decline(why, "multiplies f32 as TF32, which needs math=tf32");
    if (is_half != ct_cuda_is_half(ct_problem_final_dtype(problem)))
        return ct_decline(why, "the inputs and the result must all be 16-bit, or all f32");
    return (ct_has_even_channels(ct_problem_a(problem)) &&
            (problem->pass != CONVTUNE_WGRAD || ct_has_even_channels(&problem->y))) ||
           ct_decline(why, "the channels of all groups must be evenly spaced");
}

static int blocks_on_sm(int tile_size)
{
    return tile_size == CT_ANY_TILE_SIZE ? 1 : blocks_of_size[tile_size];
}

static int64_t shared_limit(const ct_cuda_device *device, int tile_size)
{
    return ct_min(device->shared_per_sm / blocks_on_sm(tile_size) - CT_CUDA_RESERVED_SHARED,
                  device->shared_per_block);
}

/* A tile that takes no more belongs to a smaller size. */
static int64_t shared_floor(const ct_cuda_device *device, int tile_size)
{
    return tile_size <= 0 ? 0 : shared_limit(device, tile_size - 1);
}

typedef struct tiling {
    int rows, columns;
    ct_tile_cost cost;
    int64_t tiles, splits, parts, resident; /* the last is the blocks that an SM holds */
    double seconds;
} tiling;

static tiling fit_tile(ct_sliding_state *state, int tile_size, int rows, int columns)
{
    ct_sliding_params *const params = &state->params;
    const int64_t warps =
        ct_min(ct_max(state->sm_warps / blocks_on_sm(tile_size), LEAST_WARPS), state->most_warps);
    params->tile_rows = rows;
    params->tile_columns = columns;
    tiling result = {rows, columns, .tiles = 1};
    const int extent[CT_SPATIAL] = {1, rows, columns};
    for (int d = 0; d < CT_SPATIAL; d++) {
        params->tiles_along[d] = ct_make_divisor(ct_ceil_div(state->axes[d].positions, extent[d]));
        result.tiles *= params->tiles_along[d].divisor;
    }
    result.cost = state->fit(state, (int)warps);
    result.tiles *= ct_ceil_div(params->images, state->set_images);
    return result;
}

/* The work of the busiest unit for one block's tile. */
static ct_work count_computing(const ct_cuda_device *device, const ct_sliding_state *state,
                               const ct_tile_cost *cost)
{
    if (!state->uses_tensor_cores)
        return cost->work;
    ct_work multiplying = {0};
    /* TF32 has half the rate. */
    multiplying.count[device->architecture < 90 ? CT_MMA_PRODUCT : CT_MMA_LATE_PRODUCT] =
        cost->products / cost->portions * (double)ct_dtype_bytes(state->params.filter.dtype) / 2;
    return ct_work_overlap(&device->base.rates, &cost->work, &multiplying, 0);
}

static ct_work count_work(const ct_cuda_device *device, const ct_sliding_state *state,
                          const tiling *tile)
{
    const ct_rates *const rates = &device->base.rates;
    const ct_tile_cost *const cost = &tile->cost;
    const int64_t blocks = state->params.sets.divisor * tile->splits * cost->portions;
    const int64_t on_sm = ct_ceil_div(blocks, device->sm_count);
    /* Portions mostly find their tile in the L2 cache. */
    const ct_work moving = {{[CT_SLIDING_BYTE] = cost->bytes / sqrt(cost->portions)}};
    const ct_work computing = count_computing(device, state, cost);
    ct_work in_turn = ct_work_overlap(rates, &moving, &computing, 1);
    in_turn.count[CT_SLIDING_WAIT] = 1;
    ct_work_scale(&in_turn, 1.0 / (double)ct_min(tile->resident, on_sm));
    /* Blocks overlap only by chance, so some of the lesser time shows too. */
    const ct_work busiest = ct_work_overlap(rates, &moving, &computing, 1.0 / 4);
    ct_work work = ct_work_overlap(rates, &busiest, &in_turn, 1.0 / 8);
    ct_work_scale(&work, (double)(on_sm * ct_ceil_div(tile->tiles, tile->splits)));
    /* Each part is written and read. */
    work.count[CT_SLIDING_BYTE] +=
        2.0 * sizeof(float) * (double)tile->parts * state->params.split.outputs / device->sm_count;
    return work;
}

/* A filter gradient gets one wave of blocks at most, since each leaves a part to add. The other
 * passes get several, which the hardware balances. */
static void schedule(const ct_cuda_device *device, const ct_sliding_state *state, tiling tile,
                     tiling *best)
{
    const ct_tile_cost *const cost = &tile.cost;
    tile.resident = ct_min(device->shared_per_sm / (cost->shared_bytes + CT_CUDA_RESERVED_SHARED),
                           state->sm_warps / cost->warps);
    const int64_t across = (int64_t)state->params.sets.divisor * cost->portions;
    const int64_t most = state->is_wgrad ? tile.resident : 4 * tile.resident;
    for (int64_t on_sm = state->is_wgrad ? 1 : most; on_sm <= most; on_sm++) {
        const int64_t room = ct_max(on_sm * device->sm_count / across, 1);
        int64_t each = ct_min(ct_ceil_div(tile.tiles, room), cost->most_tiles);
        if (!state->is_wgrad)
            each = ct_max(each, ct_ceil_div(tile.tiles, CT_CUDA_MAX_GRID_YZ));
        tile.splits = ct_ceil_div(tile.tiles, each);
        tile.parts = state->is_wgrad ? tile.splits * cost->block_parts : 0;
        const ct_work work = count_work(device, state, &tile);
        tile.seconds = ct_work_seconds(&device->base.rates, &work);
        if (tile.splits <= CT_CUDA_MAX_GRID_YZ && tile.seconds < best->seconds)
            *best = tile;
    }
}

/* The next smaller side that cuts `positions` into nearly equal tiles; 0 after the last. */
static int next_side(int64_t positions, int64_t unit, int64_t side)
{
    const int64_t units = ct_ceil_div(positions, unit), limit = side / unit * 7 / 8;
    return limit ? (int)(ct_ceil_div(units, ct_ceil_div(units, limit)) * unit) : 0;
}

static int first_side(int64_t positions, int64_t unit)
{
    return positions <= LONGEST_SIDE ? (int)ct_round_up(positions, unit)
                                     : next_side(positions, unit, LONGEST_SIDE);
}

static tiling best_tiling(const ct_cuda_device *device, ct_sliding_state *state, int tile_size)
{
    const int height = state->axes[1].positions, width = state->axes[2].positions;
    tiling best = {.seconds = INFINITY};
    for (int columns = first_side(width, state->column_unit); columns;
         columns = next_side(width, state->column_unit, columns)) {
        for (int rows = first_side(height, state->row_unit); rows;
             rows = next_side(height, state->row_unit, rows)) {
            const tiling next = fit_tile(state, tile_size, rows, columns);
            if (next.cost.shared_bytes <= shared_floor(device, tile_size))
                break;
            if (next.cost.shared_bytes <= shared_limit(device, tile_size) &&
                next.cost.most_tiles > 0)
                schedule(device, state, next, &best);
        }
    }
    return best;
}

convtune_status ct_sliding_choose_tile(ct_kernel *kernel, int tile_size, ct_error *error)
{
    const ct_cuda_device *const device = ct_cuda(kernel->device);
    ct_sliding_state *const state = kernel->state;
    const tiling best = best_tiling(device, state, tile_size);
    if (!best.rows)
        return ct_fail(error, CONVTUNE_UNSUPPORTED,
                       "no tile of this problem takes %lld to %lld bytes of shared memory",
                       (long long)shared_floor(device, tile_size),
                       (long long)shared_limit(device, tile_size));
    fit_tile(state, tile_size, best.rows, best.columns);
    if (state->longest_run)
        ct_list_runs(state->axes, state->longest_run, &state->params, error);
    state->params.tiles = (int)best.tiles;
    if (state->uses_tensor_cores && state->params.filter.dtype == CONVTUNE_F32)
        kernel->traits |= CT_TF32;
    state->function.threads = 32 * best.cost.warps;
    state->function.shared_bytes = (int)best.cost.shared_bytes;
    state->grid = (ct_cuda_grid){.x = (int64_t)state->params.sets.divisor * best.cost.portions,
                                 .y = best.splits};
    if (state->is_wgrad) {
        const int64_t outputs = state->params.split.outputs;
        state->params.split = ct_cuda_split_sums(best.parts, outputs, outputs, CT_PART_RUN);
        state->reduce = ct_cuda_function_of(&ct_cuda_module_sliding_reduce, CT_REDUCE_THREADS,
                                            CT_REDUCE_SHARED_BYTES, "ct_sliding_reduce");
        kernel->workspace_bytes = best.parts * outputs * (int64_t)sizeof(float);
    }
    ct_work work = count_work(device, state, &best);
    work.count[CT_CUDA_LAUNCH] = state->pack.module || state->reduce.module ? 2 : 1;
    ct_charge(kernel, &work);
    kernel->waste = fmax(1, 2 * best.cost.products * (double)best.tiles *
                                state->params.sets.divisor / ct_problem_flops(kernel->problem));
    return CONVTUNE_OK;
}

convtune_status ct_sliding_load(ct_kernel *kernel, ct_error *error)
{
    ct_sliding_state *const state = kernel->state;
    CT_TRY(ct_cuda_load(ct_cuda(kernel->device), &state->function, error));
    CT_TRY(ct_cuda_load(ct_cuda(kernel->device), &state->pack, error));
    CT_TRY(ct_cuda_load(ct_cuda(kernel->device), &state->tallies.merge, error));
    return ct_cuda_load(ct_cuda(kernel->device), &state->reduce, error);
}

convtune_status ct_sliding_pack(const ct_kernel *kernel, const ct_call *call, void *packed,
                                ct_error *error)
{
    const ct_sliding_state *const state = kernel->state;
    ct_sliding_params params = state->params;
    params.filter.data = call->b;
    params.filter.packed = packed;
    return ct_cuda_launch(ct_cuda(kernel->device), &state->pack, state->pack_grid, &params,
                          call->stream, error);
}

convtune_status ct_sliding_run(const ct_kernel *kernel, const ct_call *call, ct_error *error)
{
    const ct_cuda_device *const device = ct_cuda(kernel->device);
    const ct_sliding_state *const state = kernel->state;
    if (kernel->packed_b_bytes && !call->packed_b)
        CT_TRY(ct_sliding_pack(kernel, call, call->workspace, error));

    ct_sliding_params params = state->params;
    params.source.data = call->a;
    params.second.data = params.filter.data = call->b;
    params.filter.packed = call->packed_b ? (void *)call->packed_b : call->workspace;
    params.split.partials = call->workspace;
    params.target.epilogue = ct_cuda_make_epilogue(kernel->problem, call);
    params.target.is_direct &=
        ct_only_with(params.target.epilogue.formula.features, CT_LIGHT_EPILOGUE);
    params.target.epilogue.formula.features |=
        ct_problem_features(kernel->problem) & CT_OUTPUT_FUSION;
    params.fusion.prologue = ct_cuda_make_prologue(kernel->problem, call, CT_A);
    params.fusion.output = ct_cuda_make_fusion(kernel->problem, call, &state->tallies);
    CT_TRY(ct_cuda_launch(device, &state->function, state->grid, &params, call->stream, error));
    if (state->is_wgrad)
        CT_TRY(ct_cuda_launch(device, &state->reduce, ct_cuda_reducer_grid(&params.split), &params,
                              call->stream, error));
    return ct_cuda_merge_tallies(kernel, &state->tallies, call, error);
}
