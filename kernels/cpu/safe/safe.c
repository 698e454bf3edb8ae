/* cpu.safe, the known-good algorithm: every problem, with no workspace and no allocation. */
#include "kernels/cpu/cost.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/safe/tile.h"

typedef struct safe_state {
    ct_safe_view view; /* of phase 0 */
    ct_safe_tile_fn *compute_tile;
    int64_t tile_rows, tile_columns;
    int64_t column_tiles, phases, row_tiles, items; /* items run through these in this order */
    int workers;
} safe_state;

/* A tile's height has no effect on its sums, so it may depend on the threads. */
static void choose_tiles(const ct_kernel *kernel, safe_state *state)
{
    const ct_safe_view *view = &state->view;
    const bool is_long = ct_problem_terms(kernel->problem) > CT_SAFE_SHORT_TERMS;
    state->column_tiles = ct_ceil_div(view->columns.size, state->tile_columns);
    const int64_t other_tiles = state->column_tiles * state->phases * view->batch.size;
    const int64_t row_tiles =
        ct_max(ct_ceil_div(view->rows.size, is_long ? CT_SAFE_ROWS / 2 : CT_SAFE_ROWS),
               ct_ceil_div(state->workers, other_tiles));
    state->tile_rows = ct_round_up(ct_ceil_div(view->rows.size, row_tiles), CT_SAFE_STRIP_ROWS);
    state->row_tiles = ct_ceil_div(view->rows.size, state->tile_rows);
    state->items = other_tiles * state->row_tiles;
}

static ct_cpu_loop count_work(const ct_kernel *kernel, const safe_state *state, int64_t tile_rows)
{
    const ct_problem *problem = kernel->problem;
    const ct_safe_view *view = &state->view;
    const double columns = (double)view->columns.size;
    const double idle = (double)ct_round_up(view->columns.size, 16) / columns;
    /* A gathered element serves a tile's rows or columns, or with a stride just one product. */
    double gathers = 1 / (double)ct_min(ct_min(view->rows.size, tile_rows), CT_SAFE_ROWS / 2);
    const double contiguous = 0.2; /* of a gather, since that is a plain copy */
    if (view->columns.a_stride == 0)
        gathers += 1 / (double)ct_min(view->columns.size, state->tile_columns);
    else
        gathers += view->columns.a_stride == 1 ? contiguous : 1;
    const double steps = ct_cpu_steps(kernel->device, ct_problem_flops(problem)) *
                         (ct_problem_needs_f64(problem) ? 2 : 1);
    /* Columns that lie apart are stored one by one, and rounding to 16 bits triples that. */
    const ct_tensor *out = ct_problem_out(problem);
    const double scattered = view->columns.out_stride == 1 ? 0 : (double)ct_tensor_elements(out);
    return (ct_cpu_loop){
        .steps = {[CT_CPU_SAFE_STEP] = steps * idle,
                  [CT_CPU_SAFE_GATHER] = steps * gathers,
                  [CT_CPU_GATHER] = scattered * (ct_dtype_bytes(out->dtype) == 2 ? 3 : 1)},
        .bytes = ct_problem_bytes(problem),
        .copy_bytes = ct_problem_bytes(problem)};
}

static convtune_status prepare(ct_kernel *kernel, ct_error *error)
{
    (void)error;
    const ct_problem *problem = kernel->problem;
    const ct_isa isa = ct_cpu(kernel->device)->isa;
    const bool is_f64 = ct_problem_needs_f64(problem);
    safe_state *state = kernel->state;
    if (ct_tensor_elements(ct_problem_out(problem)) == 0) {
        ct_cpu_charge(kernel, 1, &(ct_cpu_loop){0});
        return CONVTUNE_OK;
    }

    ct_safe_view_of(problem, 0, &state->view);
    state->compute_tile =
        is_f64 ? CT_ISA_SELECT(ct_safe_tile_f64, isa) : CT_ISA_SELECT(ct_safe_tile_f32, isa);
    state->tile_columns = CT_SAFE_ROW_BYTES / (is_f64 ? sizeof(double) : sizeof(float));
    state->phases = ct_safe_phases(problem);
    ct_cpu_loop loop = count_work(kernel, state, CT_SAFE_ROWS);
    state->workers = ct_cpu_useful_threads(kernel, &loop);
    choose_tiles(kernel, state);
    loop = count_work(kernel, state, state->tile_rows);
    loop.items = state->items;
    ct_cpu_charge(kernel, state->workers, &loop);
    ct_cpu_charge_group_runs(kernel, state->workers);
    return CONVTUNE_OK;
}

typedef struct safe_job {
    const ct_kernel *kernel;
    const ct_call *call;
} safe_job;

static void run_item(void *arg, int64_t item, int worker)
{
    (void)worker;
    const safe_job *job = arg;
    const safe_state *state = job->kernel->state;
    ct_safe_tile tile = {.problem = job->kernel->problem, .call = job->call, .view = &state->view};
    tile.first_column = item % state->column_tiles * state->tile_columns;
    item /= state->column_tiles;
    const int64_t phase = item % state->phases;
    item /= state->phases;
    tile.first_row = item % state->row_tiles * state->tile_rows;
    tile.batch = item / state->row_tiles;

    ct_safe_view view;
    if (phase > 0) {
        ct_safe_view_of(tile.problem, phase, &view);
        tile.view = &view;
    }
    tile.rows = (int)ct_min(state->tile_rows, tile.view->rows.size - tile.first_row);
    tile.columns = (int)ct_min(state->tile_columns, tile.view->columns.size - tile.first_column);
    if (tile.rows > 0)
        state->compute_tile(&tile);
}

static convtune_status run(const ct_kernel *kernel, const ct_call *call, ct_error *error)
{
    const safe_state *state = kernel->state;
    safe_job job = {kernel, call};
    return ct_parallel_for_workers(kernel, call, state->workers, state->items, run_item, &job,
                                   error);
}

const ct_algorithm ct_cpu_safe = {
    .name = "cpu.safe",
    .version = 1,
    .device_kind = "cpu",
    .features = CT_BASIC_EPILOGUE,
    .traits = CT_KNOWN_GOOD | CT_DETERMINISTIC,
    .state_bytes = sizeof(safe_state),
    .prepare = prepare,
    .run = run,
};
