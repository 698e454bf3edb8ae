/* The blocked loops of schedule.h, which are the same for all three passes. */
#include "kernels/cpu/winograd/run.h"

#include "kernels/cpu/parallel.h"

/* Items of a shared block that one thread transforms at a time. */
enum { PIECE_ITEMS = 16 };

typedef struct run_job {
    const ct_winograd_transforms *transforms;
    const ct_winograd_tiling *tiling;
    const ct_winograd_schedule *schedule;
    ct_winograd_multiply_fn *multiply;
    ct_winograd_add_fn *add;
    bool is_wgrad;
    bool prefetches;
    ct_winograd_operand a, b, out;
    char *workspace;
    int64_t worker_bytes;
    float *shared_a, *shared_b; /* NULL for an operand that tasks transform themselves */
    float *slices;              /* NULL with one slice */
    ct_tensor slice;
    int64_t first_band, tasks; /* of this round */
} run_job;

static ct_winograd_operand operand_of(const ct_problem *problem, ct_winograd_role role,
                                      const void *data)
{
    return (ct_winograd_operand){role, ct_winograd_tensor(problem, role), (void *)data,
                                 ct_winograd_lane_axis(problem, role), NULL};
}

static run_job job_of(const ct_kernel *kernel, const ct_call *call)
{
    const ct_winograd_plan *plan = kernel->state;
    const ct_problem *problem = kernel->problem;
    const ct_cpu_device *cpu = ct_cpu(kernel->device);
    const ct_winograd_roles roles = ct_winograd_roles_of(problem);
    const bool is_wgrad = problem->pass == CONVTUNE_WGRAD;
    run_job job = {
        .transforms = &plan->transforms,
        .tiling = &plan->transforms.tiling,
        .schedule = &plan->schedule,
        .multiply = CT_ISA_SELECT(ct_winograd_multiply, cpu->isa),
        .add = CT_ISA_SELECT(ct_winograd_add, cpu->isa),
        .is_wgrad = is_wgrad,
        .prefetches = plan->prefetches,
        .a = operand_of(problem, roles.a, is_wgrad ? call->b : call->a),
        .b = operand_of(problem, roles.b, is_wgrad ? call->a : call->b),
        .out = operand_of(problem, roles.out, call->out),
        .workspace = call->workspace,
        .worker_bytes = plan->schedule.worker_bytes,
    };
    if (call->alpha != 1 || call->beta != 0 || problem->has_bias ||
        problem->activation != CONVTUNE_IDENTITY)
        job.out.call = call;
    return job;
}

static float *floats_at(const run_job *job, int worker, int64_t offset)
{
    return (float *)(job->workspace + worker * job->worker_bytes + offset);
}

static ct_winograd_strip *strip_of(const run_job *job, int worker)
{
    return (ct_winograd_strip *)floats_at(job, worker, 0);
}

/* ---- Blocks ---------------------------------------------------------------------------------- */

typedef struct range {
    int64_t first, count;
} range;

static range range_at(int64_t index, int64_t each, int64_t total)
{
    return (range){index * each, ct_min(each, total - index * each)};
}

typedef struct row_band {
    int64_t index, batch, slice;
    range rows, chunks;
} row_band;

static row_band band_at(const run_job *job, int64_t index)
{
    const ct_winograd_schedule *s = job->schedule;
    const int64_t slice = index / s->row_bands % s->blocking.slices;
    return (row_band){
        .index = index,
        .batch = index / s->row_bands / s->blocking.slices,
        .slice = slice,
        .rows = range_at(index % s->row_bands, s->blocking.band_rows, job->tiling->rows),
        .chunks = range_at(slice, s->slice_chunks, s->chunks),
    };
}

static ct_winograd_part part_at(const run_job *job, int64_t batch, int64_t chunk, int64_t panel)
{
    const ct_winograd_schedule *s = job->schedule;
    return ct_winograd_part_at(job->tiling, batch, chunk / s->part_chunks + panel / s->part_panels);
}

static range depth_of(const run_job *job, int64_t chunk)
{
    const ct_winograd_schedule *s = job->schedule;
    return range_at(chunk % s->part_chunks, s->blocking.chunk_depth, job->tiling->depth);
}

static ct_winograd_block a_block(const run_job *job, const row_band *band, int64_t chunk,
                                 const ct_winograd_part *part, int worker)
{
    const ct_winograd_schedule *s = job->schedule;
    const range depth = depth_of(job, chunk);
    const range items = job->is_wgrad ? depth : band->rows;
    const range lanes = job->is_wgrad ? band->rows : depth;
    const int64_t index =
        (band->index - job->first_band) * s->slice_chunks + chunk - band->chunks.first;
    float *data = job->shared_a ? job->shared_a + index * job->tiling->points * s->a_floats
                                : floats_at(job, worker, s->a_offset);
    return (ct_winograd_block){*part,       items.first, items.count, lanes.first,
                               lanes.count, data,        s->a_floats, s->a_item_stride};
}

static ct_winograd_block b_block(const run_job *job, int64_t batch, int64_t chunk, int64_t panel,
                                 const ct_winograd_part *part, int worker)
{
    const ct_winograd_schedule *s = job->schedule;
    const range depth = depth_of(job, chunk);
    const range lanes = range_at(panel % s->part_panels, s->panel_columns, job->tiling->columns);
    const int64_t index = (batch * s->chunks + chunk) * s->panels + panel;
    float *data = job->shared_b ? job->shared_b + index * job->tiling->points * s->b_floats
                                : floats_at(job, worker, s->b_offset);
    return (ct_winograd_block){
        *part,       depth.first, depth.count, lanes.first,
        lanes.count, data,        s->b_floats, ct_round_up(lanes.count, CT_WINOGRAD_LANES)};
}

/* ---- Shared operands ------------------------------------------------------------------------- */

static int64_t a_pieces(const run_job *job)
{
    const ct_winograd_blocking *blocking = &job->schedule->blocking;
    return ct_ceil_div(job->is_wgrad ? blocking->chunk_depth : blocking->band_rows, PIECE_ITEMS);
}

static int64_t b_pieces(const run_job *job)
{
    return ct_ceil_div(job->schedule->blocking.chunk_depth, PIECE_ITEMS);
}

static void load_piece(const run_job *job, const ct_winograd_operand *operand,
                       ct_winograd_block block, int64_t piece, int worker)
{
    const range items = range_at(piece, PIECE_ITEMS, block.items);
    if (items.count <= 0 || ct_winograd_part_is_empty(&block.part))
        return;
    block.first_item += items.first;
    block.items = items.count;
    block.data += items.first * block.item_stride;
    ct_winograd_load(job->transforms, operand, &block, strip_of(job, worker));
}

static void share_a(void *arg, int64_t item, int worker)
{
    const run_job *job = arg;
    const int64_t block = item / a_pieces(job), chunks = job->schedule->slice_chunks;
    const row_band band = band_at(job, job->first_band + block / chunks);
    if (block % chunks >= band.chunks.count)
        return;
    const int64_t chunk = band.chunks.first + block % chunks;
    const ct_winograd_part part = part_at(job, band.batch, chunk, 0);
    load_piece(job, &job->a, a_block(job, &band, chunk, &part, worker), item % a_pieces(job),
               worker);
}

static void share_b(void *arg, int64_t item, int worker)
{
    const run_job *job = arg;
    const ct_winograd_schedule *s = job->schedule;
    const int64_t block = item / b_pieces(job), panel = block % s->panels;
    const int64_t chunk = block / s->panels % s->chunks, batch = block / s->panels / s->chunks;
    const ct_winograd_part part = part_at(job, batch, chunk, panel);
    load_piece(job, &job->b, b_block(job, batch, chunk, panel, &part, worker), item % b_pieces(job),
               worker);
}

static convtune_status transform_b(const ct_kernel *kernel, const ct_call *call, run_job *job,
                                   ct_error *error)
{
    const ct_winograd_schedule *s = job->schedule;
    const int64_t items = job->tiling->batches * s->chunks * s->panels * b_pieces(job);
    return ct_parallel_for_workers(kernel, call, s->workers, items, share_b, job, error);
}

/* ---- Tasks ----------------------------------------------------------------------------------- */

/* One chunk of one panel. A task takes its panels in turn, for each chunk. */
typedef struct task_step {
    ct_winograd_block a, b, sums;
    ct_winograd_operand out;
    bool loads_a, loads_b, multiplies, accumulates, stores;
    bool ends_task;
} task_step;

static task_step step_at(const run_job *job, int64_t task, int64_t index, int worker)
{
    const ct_winograd_schedule *s = job->schedule;
    const row_band band = band_at(job, job->first_band + task / s->band_tasks);
    const range panels = range_at(task % s->band_tasks, s->blocking.task_panels, s->panels);
    const int64_t nth_chunk = index / panels.count, nth_panel = index % panels.count;
    const int64_t chunk = band.chunks.first + nth_chunk, panel = panels.first + nth_panel;
    const ct_winograd_part part = part_at(job, band.batch, chunk, panel);
    /* A batch's first part is never empty. In a filter gradient, a has no parts. */
    const bool has_taps = !ct_winograd_part_is_empty(&part);
    const bool is_last_chunk = nth_chunk == band.chunks.count - 1;
    task_step step = {
        .a = a_block(job, &band, chunk, &part, worker),
        .b = b_block(job, band.batch, chunk, panel, &part, worker),
        .out = job->out,
        .loads_a = !job->shared_a && nth_panel == 0 && (has_taps || job->is_wgrad),
        .loads_b = !job->shared_b && has_taps,
        .multiplies = has_taps,
        .accumulates = nth_chunk > 0,
        .stores = is_last_chunk && (has_taps || !job->is_wgrad),
        .ends_task = is_last_chunk && nth_panel == panels.count - 1,
    };
    step.sums = step.b;
    step.sums.first_item = band.rows.first;
    step.sums.items = band.rows.count;
    step.sums.point_stride = s->sums_floats;
    step.sums.data = floats_at(job, worker, s->sums_offset);
    /* With one chunk, each panel is finished at once, and leaves its place to the next. */
    if (s->slice_chunks > 1)
        step.sums.data += nth_panel * job->tiling->points * s->sums_floats;
    if (job->slices)
        step.out =
            (ct_winograd_operand){CT_WINOGRAD_FILTER, &job->slice,
                                  job->slices + band.slice * s->slice_floats, CT_CHANNEL, NULL};
    return step;
}

static void multiply(const run_job *job, const task_step *step, ct_winograd_queue *queue)
{
    const ct_winograd_block *a = &step->a, *b = &step->b;
    ct_winograd_product product = {
        .a = a->data,
        .b = b->data,
        .sums = step->sums.data,
        .rows = step->sums.items,
        .columns = b->item_stride,
        .depth = b->items,
        .a_row_stride = job->is_wgrad ? 1 : a->item_stride,
        .a_depth_stride = job->is_wgrad ? a->item_stride : 1,
        .a_point_stride = a->point_stride,
        .b_point_stride = b->point_stride,
        .sums_point_stride = step->sums.point_stride,
        .accumulate = step->accumulates,
        .b_is_far = job->shared_b,
        .queue = queue,
    };
    for (int d = 0; d < CT_SPATIAL; d++) {
        const ct_winograd_axis *axis = &job->tiling->axis[d];
        product.points[d] = axis->points;
        product.needed[d] = axis->points - (b->part.taps[d] < axis->taps);
    }
    job->multiply(&product);
}

static void announce(const run_job *job, const task_step *step, const task_step *next,
                     ct_winograd_strip *strip)
{
    if (next->loads_b)
        ct_winograd_announce(job->transforms, &job->b, &next->b, strip);
    if (next->loads_a)
        ct_winograd_announce(job->transforms, &job->a, &next->a, strip);
    if (step->stores)
        ct_winograd_announce(job->transforms, &step->out, &step->sums, strip);
}

static void run_step(const run_job *job, const task_step *step, const task_step *next,
                     ct_winograd_strip *strip)
{
    const ct_winograd_transforms *transforms = job->transforms;
    if (step->loads_a)
        ct_winograd_load(transforms, &job->a, &step->a, strip);
    if (step->loads_b)
        ct_winograd_load(transforms, &job->b, &step->b, strip);
    if (step->multiplies) {
        ct_winograd_queue_clear(&strip->queue);
        if (job->prefetches)
            announce(job, step, next, strip);
        multiply(job, step, &strip->queue);
    }
    if (step->stores)
        ct_winograd_store(transforms, &step->out, &step->sums, strip);
}

static void run_task(void *arg, int64_t task, int worker)
{
    const run_job *job = arg;
    task_step step, next = step_at(job, task, 0, worker);
    int64_t index = 0;
    do {
        step = next;
        /* A worker mostly goes on with the next task, so that is what to prefetch for. */
        if (!step.ends_task)
            next = step_at(job, task, ++index, worker);
        else if (task + 1 < job->tasks)
            next = step_at(job, task + 1, 0, worker);
        else
            next.loads_a = next.loads_b = false;
        run_step(job, &step, &next, strip_of(job, worker));
    } while (!step.ends_task);
}

/* ---- Slices ---------------------------------------------------------------------------------- */

/* A slice's filter is f32 and channels-last, with its channels padded. */
static ct_tensor slice_tensor(const ct_tensor *w)
{
    ct_tensor slice = *w;
    slice.dtype = CONVTUNE_F32;
    slice.stride[CT_CHANNEL] = 1;
    int64_t stride = ct_round_up(w->size[CT_CHANNEL], CT_WINOGRAD_LANES);
    static const int axes[] = {CT_WIDTH, CT_HEIGHT, CT_DEPTH, CT_OUTER, CT_GROUP};
    for (int i = 0; i < CT_COUNT(axes); i++) {
        slice.stride[axes[i]] = stride;
        stride *= w->size[axes[i]];
    }
    return slice;
}

/* Adds up the slices of one output channel's filter. */
static void join_slices(void *arg, int64_t item, int worker)
{
    const run_job *job = arg;
    const ct_tensor *w = job->out.tensor;
    const int64_t *stride = job->slice.stride, k = w->size[CT_OUTER];
    float *sums = job->slices + item * stride[CT_OUTER];
    job->add(sums, stride[CT_OUTER], job->schedule->blocking.slices, job->schedule->slice_floats);
    ct_winograd_box box = {
        .count = {1, w->size[CT_DEPTH], w->size[CT_HEIGHT], w->size[CT_WIDTH]},
        .stride = {0, w->stride[CT_DEPTH], w->stride[CT_HEIGHT], w->stride[CT_WIDTH]},
        .cell_stride = {0, stride[CT_DEPTH], stride[CT_HEIGHT], stride[CT_WIDTH]},
        .lane_stride = w->stride[CT_CHANNEL],
        .spans = strip_of(job, worker)->spans,
    };
    const ct_winograd_copy copy = {
        .tensor = job->out.data,
        .dtype = w->dtype,
        .offset = item / k * w->stride[CT_GROUP] + item % k * w->stride[CT_OUTER],
        .lanes = w->size[CT_CHANNEL],
        .cells = sums,
        .problem = job->tiling->problem,
        .call = job->out.call,
    };
    job->transforms->scatter(&box, &copy);
}

/* ---- Entry points ---------------------------------------------------------------------------- */

convtune_status ct_winograd_run(const ct_kernel *kernel, const ct_call *call, ct_error *error)
{
    run_job job = job_of(kernel, call);
    const ct_winograd_schedule *s = job.schedule;
    const ct_tensor *w = &kernel->problem->w;
    if (s->blocking.share_a)
        job.shared_a = floats_at(&job, 0, s->shared_a_offset);
    if (s->blocking.slices > 1) {
        job.slices = floats_at(&job, 0, s->slices_offset);
        job.slice = slice_tensor(w);
    }
    if (call->packed_b && kernel->packed_b_bytes > 0) {
        job.shared_b = (float *)call->packed_b;
    } else if (s->blocking.share_b) {
        job.shared_b = floats_at(&job, 0, s->shared_b_offset);
        CT_TRY(transform_b(kernel, call, &job, error));
    }
    for (; job.first_band < s->bands; job.first_band += s->round_bands) {
        const int64_t bands = ct_min(s->round_bands, s->bands - job.first_band);
        if (job.shared_a)
            CT_TRY(ct_parallel_for_workers(kernel, call, s->workers,
                                           bands * s->slice_chunks * a_pieces(&job), share_a, &job,
                                           error));
        job.tasks = bands * s->band_tasks;
        CT_TRY(ct_parallel_for_workers(kernel, call, s->workers, job.tasks, run_task, &job, error));
    }
    if (!job.slices)
        return CONVTUNE_OK;
    return ct_parallel_for_workers(kernel, call, s->workers, w->size[CT_GROUP] * w->size[CT_OUTER],
                                   join_slices, &job, error);
}

/* Packing is given no workspace, so its threads' scratch follows the filter. */
int64_t ct_winograd_packed_bytes(const ct_winograd_schedule *schedule)
{
    return schedule->all_b_bytes + schedule->workers * (int64_t)sizeof(ct_winograd_strip);
}

convtune_status ct_winograd_pack(const ct_kernel *kernel, const ct_call *call, void *packed_b,
                                 ct_error *error)
{
    run_job job = job_of(kernel, call);
    job.shared_b = packed_b;
    job.workspace = (char *)packed_b + job.schedule->all_b_bytes;
    job.worker_bytes = sizeof(ct_winograd_strip);
    return transform_b(kernel, call, &job, error);
}
