/* cpu.safe, the known-good algorithm: every problem, with no workspace and no allocation. */
#include "kernels/cpu/cost.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/safe/statistics.h"
#include "kernels/cpu/safe/tile.h"

#include <pthread.h>
#include <stdatomic.h>

typedef struct safe_state {
    ct_safe_view view; /* of phase 0 */
    ct_safe_tile_fn *compute_tile;
    int64_t tile_rows, tile_columns;
    int64_t column_tiles, phases, row_tiles, items; /* items run through these in this order */
    int64_t samples, batches;                       /* that have a gate's sums of their own */
    int workers;
} safe_state;

static int64_t most_rows(const ct_problem *problem)
{
    return ct_problem_terms(problem) > CT_SAFE_SHORT_TERMS ? CT_SAFE_ROWS / 2 : CT_SAFE_ROWS;
}

/* With no workspace, one item must hold all the rows that add to a gate's sums. Threads share the
 * columns instead, which has no effect on those sums, as a tile's height would. */
static void choose_gate_items(const ct_problem *problem, safe_state *state)
{
    enum { FEWEST_COLUMNS = 16 };
    const ct_safe_view *view = &state->view;
    state->samples = problem->fusion.sums.size[CT_OUTER];
    state->batches = view->batch.sums_stride ? view->batch.size : 1;
    const int64_t others = state->samples * state->batches;
    const int64_t share = ct_ceil_div(view->columns.size, ct_ceil_div(state->workers, others));
    state->tile_columns = ct_min(state->tile_columns, ct_round_up(share, FEWEST_COLUMNS));
    state->column_tiles = ct_ceil_div(view->columns.size, state->tile_columns);
    state->tile_rows = most_rows(problem);
    state->items = state->column_tiles * others;
}

/* A tile's height has no effect on its sums, so it may depend on the threads. */
static void choose_tiles(const ct_kernel *kernel, safe_state *state)
{
    const ct_safe_view *view = &state->view;
    const int64_t rows = ct_max(view->rows.size, 1); /* a bias gradient needs a tile without any */
    state->column_tiles = ct_ceil_div(view->columns.size, state->tile_columns);
    const int64_t other_tiles = state->column_tiles * state->phases * view->batch.size;
    const int64_t row_tiles = ct_max(ct_ceil_div(rows, most_rows(kernel->problem)),
                                     ct_ceil_div(state->workers, other_tiles));
    state->tile_rows = ct_round_up(ct_ceil_div(rows, row_tiles), CT_SAFE_STRIP_ROWS);
    state->row_tiles = ct_ceil_div(rows, state->tile_rows);
    state->items = other_tiles * state->row_tiles;
}

static ct_cpu_loop count_work(const ct_kernel *kernel, const safe_state *state, int64_t tile_rows)
{
    const ct_problem *problem = kernel->problem;
    const ct_safe_view *view = &state->view;
    const double columns = (double)view->columns.size;
    const double idle = (double)ct_round_up(view->columns.size, 16) / columns;
    /* A gathered element serves a tile's rows or columns, or with a stride just one product. */
    double gathers =
        1 / (double)ct_min(ct_min(ct_max(view->rows.size, 1), tile_rows), CT_SAFE_ROWS / 2);
    const double contiguous = 0.2; /* of a gather, since that is a plain copy */
    if (view->columns.a_stride == 0)
        gathers += 1 / (double)ct_min(view->columns.size, state->tile_columns);
    else
        gathers += view->columns.a_stride == 1 ? contiguous : 1;
    /* A prologue loads three vectors for each one that is gathered. */
    const unsigned fused = ct_fusion_features(&problem->fusion);
    gathers *= fused & CT_WITH_PROLOGUES ? 2 : 1;
    const double steps = ct_cpu_steps(kernel->device, ct_problem_flops(problem)) *
                         (ct_problem_needs_f64(problem) ? 2 : 1);
    /* Columns that lie apart are stored one by one, and rounding to 16 bits triples that. */
    const ct_tensor *out = ct_problem_out(problem);
    const double scattered = view->columns.out_stride == 1 ? 0 : (double)ct_tensor_elements(out);
    /* The other parts of a fusion go through f64 one by one. */
    const int scalar_parts =
        __builtin_popcount(fused & (CT_WITH_RESIDUAL | CT_WITH_GATE | CT_WITH_STATISTICS));
    return (ct_cpu_loop){
        .steps = {[CT_CPU_SAFE_STEP] = steps * idle,
                  [CT_CPU_SAFE_GATHER] = steps * gathers,
                  [CT_CPU_GATHER] = scattered * (ct_dtype_bytes(out->dtype) == 2 ? 3 : 1) +
                                    2 * scalar_parts * (double)ct_tensor_elements(out)},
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
    const bool sums_b = problem->fusion.has_bias_gradient && ct_tensor_elements(&problem->y);
    if (ct_tensor_elements(ct_problem_out(problem)) == 0 && !sums_b) {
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
    if (problem->fusion.gate_norm)
        choose_gate_items(problem, state);
    else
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
    pthread_t caller;
    atomic_bool is_stopped;
} safe_job;

/* For a gate's items, which are too long to poll only between them. */
static bool must_stop(safe_job *job)
{
    if (pthread_equal(pthread_self(), job->caller) && ct_stop_poll(job->call->stop))
        atomic_store(&job->is_stopped, true);
    return atomic_load(&job->is_stopped);
}

static void store_totals(const ct_safe_tile *tile, int sum, void *vector)
{
    for (int column = 0; column < tile->columns; column++)
        ct_store(tile->problem->fusion.sums.dtype, vector,
                 tile->sums_offset + column * tile->view->columns.sums_stride,
                 ct_safe_total(tile->totals, sum, column));
}

static int64_t sums_offset_of(const ct_safe_tile *tile)
{
    return tile->batch * tile->view->batch.sums_stride +
           tile->first_column * tile->view->columns.sums_stride;
}

static __attribute__((noinline)) void compute_with_bias_gradient(const safe_state *state,
                                                                 ct_safe_tile tile)
{
    ct_safe_totals totals = {0};
    tile.totals = &totals;
    tile.sums_offset = sums_offset_of(&tile);
    state->compute_tile(&tile);
    store_totals(&tile, 0, tile.call->bias_gradient);
}

/* The tiles of one phase and batch: those of a sample, if it has sums of its own. */
static void compute_gated_rows(safe_job *job, ct_safe_tile *tile, int64_t sample)
{
    const safe_state *state = job->kernel->state;
    const int64_t rows = tile->view->rows.size / state->samples, end = (sample + 1) * rows;
    for (tile->first_row = end - rows; tile->first_row < end && !must_stop(job);
         tile->first_row += state->tile_rows) {
        tile->rows = (int)ct_min(state->tile_rows, end - tile->first_row);
        state->compute_tile(tile);
        ct_safe_carry(tile->totals, tile->columns);
    }
}

static void run_gate_item(void *arg, int64_t item, int worker)
{
    (void)worker;
    safe_job *job = arg;
    const safe_state *state = job->kernel->state;
    ct_safe_totals totals = {0};
    ct_safe_view view = state->view;
    ct_safe_tile tile = {
        .problem = job->kernel->problem, .call = job->call, .view = &view, .totals = &totals};
    tile.first_column = item % state->column_tiles * state->tile_columns;
    tile.columns = (int)ct_min(state->tile_columns, view.columns.size - tile.first_column);
    item /= state->column_tiles;
    const int64_t first_batch = tile.batch = item % state->batches, sample = item / state->batches;
    tile.sums_offset = sums_offset_of(&tile) + sample * tile.problem->fusion.sums.stride[CT_OUTER];
    for (int64_t phase = 0; phase < state->phases; phase++) {
        ct_safe_view_of(tile.problem, phase, &view);
        for (tile.batch = first_batch; tile.batch < view.batch.size; tile.batch += state->batches)
            compute_gated_rows(job, &tile, sample);
    }
    store_totals(&tile, 0, job->call->shift_gradient);
    store_totals(&tile, 1, job->call->scale_gradient);
}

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
    if (tile.problem->fusion.has_bias_gradient && tile.first_row == 0)
        compute_with_bias_gradient(state, tile);
    else if (tile.rows > 0)
        state->compute_tile(&tile);
}

static void write_sums_of_nothing(const ct_problem *problem, const ct_call *call)
{
    const ct_sum_roles roles = ct_sum_roles_of(problem);
    const ct_tensor *vector = &problem->fusion.sums;
    for (ct_role role = roles.first; role < roles.first + roles.count; role++)
        for (int64_t i = 0; i < ct_tensor_elements(vector); i++)
            ct_store(vector->dtype, (void *)call->operands[role], i,
                     problem->fusion.statistics ? NAN : 0);
}

static convtune_status run(const ct_kernel *kernel, const ct_call *call, ct_error *error)
{
    const safe_state *state = kernel->state;
    safe_job job = {kernel, call, pthread_self(), false};
    const ct_fusion *fusion = &kernel->problem->fusion;
    if (!state->items) {
        write_sums_of_nothing(kernel->problem, call);
        return CONVTUNE_OK;
    }
    CT_TRY(ct_parallel_for_workers(kernel, call, state->workers, state->items,
                                   fusion->gate_norm ? run_gate_item : run_item, &job, error));
    if (atomic_load(&job.is_stopped))
        return ct_stop_check(call->stop, error);
    return fusion->statistics ? ct_safe_take_statistics(kernel, call, state->workers, error)
                              : CONVTUNE_OK;
}

const ct_algorithm ct_cpu_safe = {
    .name = "cpu.safe",
    .version = 1,
    .device_kind = "cpu",
    .features = CT_BASIC_EPILOGUE | CT_WITH_FUSION,
    .traits = CT_KNOWN_GOOD | CT_DETERMINISTIC,
    .state_bytes = sizeof(safe_state),
    .prepare = prepare,
    .run = run,
};
