/* Counts the work of a dense tiling, and cuts it up for threads. */
#include "kernels/cpu/cost.h"
#include "kernels/cpu/dense/cost.h"
#include "kernels/cpu/dense/levelling.h"
#include "kernels/cpu/dense/streams.h"
#include "kernels/cpu/staging/fusion.h"

#include <math.h>

static double padded_volume(const ct_tiling *tiling, int first)
{
    return (double)ct_volume(tiling->block, first) * (double)ct_volume(tiling->blocks, first);
}

static double column_vectors(const ct_tiling *tiling)
{
    return (double)ct_ceil_div(tiling->view.size[CT_VIEW_COLUMN], tiling->microkernels->lanes);
}

/* Moving an operand's vectors to or from scratch memory, where `inner` is innermost. */
static void count_moves(const ct_tiling *tiling, const ct_view_operand *operand, int inner,
                        double vectors, double *steps)
{
    const int64_t unit = operand->partner == 2 ? 4 : ct_dtype_bytes(operand->dtype);
    const double lanes = tiling->microkernels->lanes;
    if (operand->stride[inner] == unit || tiling->view.size[inner] == 1) {
        steps[CT_CPU_COPY] += vectors;
        return;
    }
    for (int axis = CT_VIEW_PIXEL; axis < CT_VIEW_AXES; axis++)
        if (ct_abs(operand->stride[axis]) == unit) {
            /* A short run leaves part of each square empty, but also needs fewer shuffles. */
            steps[CT_CPU_TRANSPOSE] +=
                vectors * sqrt(lanes / fmin((double)tiling->block[axis], lanes));
            return;
        }
    steps[CT_CPU_GATHER] += vectors * lanes;
}

/* What an operand's fusion adds to moving its vectors. */
static void count_fusion(const ct_tiling *tiling, const ct_view_operand *operand, int inner,
                         double vectors, double *steps)
{
    const double starting = 30; /* copies, for a piece of a plane and its first misses */
    if (!ct_is_fused(operand))
        return;
    const bool is_input = operand != ct_output_operand(&tiling->view);
    steps[CT_CPU_COPY] +=
        vectors * (operand->fusion_copies - is_input); /* one is counted already */
    if (is_input && operand->stride[inner] != ct_dtype_bytes(operand->dtype))
        count_moves(tiling, operand, inner, vectors * operand->companions, steps);
    const int channel = operand == &tiling->view.source ? CT_VIEW_CHANNEL : CT_VIEW_COLUMN;
    const int along =
        operand->stride[channel] == ct_dtype_bytes(operand->dtype) ? channel : CT_VIEW_WIDTH;
    const double runs = vectors * tiling->microkernels->lanes / (double)tiling->block[along];
    if (operand->places[along] == 0 && tiling->block[along] < tiling->view.size[along])
        steps[CT_CPU_COPY] += starting * runs;
}

/* Source pixels that one block reads. */
static double footprint_pixels(const ct_tiling *tiling)
{
    double pixels = 1;
    for (int d = 0; d < CT_DIMS; d++)
        pixels *= (double)ct_source_extent(tiling, d);
    return pixels;
}

/* The last chunk may be short, as when three taps are cut in two. A filter gradient's chunks may
 * go to different threads, which then wait for the longest. */
static double mean_chunk_terms(const ct_tiling *tiling)
{
    if (tiling->view.solves_filter)
        return (double)ct_volume(tiling->block, tiling->term_axis);
    return (double)ct_volume(tiling->view.size, tiling->term_axis) /
           (double)ct_tiling_chunks(tiling);
}

static void count_tiles(const ct_tiling *tiling, double *steps)
{
    const int64_t *block = tiling->block, block_rows = ct_volume(block, tiling->row_axis);
    const double rows = (double)block_rows / (double)ct_ceil_div(block_rows, CT_TILE_ROWS);
    const double panels = (double)ct_ceil_div(tiling->view.size[CT_VIEW_COLUMN], tiling->width);
    const double vectors = column_vectors(tiling) / panels;
    /* A small tile waits for its loads, or for its last step's sums. */
    const double step = tiling->streams
                            ? CT_TILE_ROWS * ct_stream_slots(tiling) / panels
                            : fmax(rows * vectors, fmax(rows + vectors + 2, CT_CPU_SUMS_IN_FLIGHT));
    const double density = tiling->pads_source ? 1 : tiling->density;
    const double terms = mean_chunk_terms(tiling) * density;
    const double run = (double)block[tiling->term_axis + 3];
    const double tiles =
        padded_volume(tiling, tiling->row_axis) / rows * panels * (double)ct_tiling_chunks(tiling);
    steps[CT_CPU_MULTIPLY_ADD] += tiles * terms * step;
    steps[CT_CPU_SEGMENT] += tiles * terms / fmax(run, 8); /* shorter runs are mostly joined */
    steps[CT_CPU_TILE] += tiling->streams ? tiles / 2 : tiles;
    steps[CT_CPU_STORE] += tiles * rows * vectors;
}

/* Of the operand and of the tensors that a fusion reads beside it. */
static double element_bytes(const ct_view_operand *operand)
{
    return (double)(ct_dtype_bytes(operand->dtype) * (1 + operand->companions));
}

static ct_cpu_loop main_loop(const ct_tiling *tiling, const ct_dense_schedule *schedule,
                             int threads)
{
    const ct_view *view = &tiling->view;
    const ct_view_operand *vectors = ct_vector_operand(view), *output = ct_output_operand(view);
    const double lanes = tiling->microkernels->lanes, groups = (double)view->size[CT_VIEW_GROUP];
    const double row_blocks = (double)ct_volume(tiling->blocks, tiling->row_axis);
    const double strips = groups * (double)tiling->blocks[CT_VIEW_COLUMN];
    const double readings = fmin((double)ct_schedule_bands(tiling, schedule),
                                 schedule->keeps_vectors ? 1 + (threads - 1) / strips : INFINITY);
    const double blocks =
        row_blocks * (double)ct_tiling_chunks(tiling) * (double)tiling->blocks[CT_VIEW_COLUMN];

    /* In vectors, for one group. */
    const double source_reads =
        blocks * footprint_pixels(tiling) * (double)tiling->block[CT_VIEW_CHANNEL] / lanes;
    const double input = (double)ct_volume(view->size, tiling->term_axis) * column_vectors(tiling);
    const double sums = (double)ct_volume(view->size, tiling->row_axis) * column_vectors(tiling);

    const double partial_sums = schedule->splits > 1 ? 2.0 * (double)schedule->splits * sums : 0;
    ct_cpu_loop loop = {.steps = {[CT_CPU_BLOCK] = blocks, [CT_CPU_COPY] = partial_sums},
                        .items = ct_schedule_items(tiling, schedule)};
    count_tiles(tiling, loop.steps);
    if (tiling->stages_source)
        count_moves(tiling, &view->source, tiling->source_axis, source_reads, loop.steps);
    const bool packs = tiling->packs_vectors && !schedule->shares_vectors;
    /* Tiles that pack hide the loads, unless they have too few rows to multiply meanwhile. */
    if (packs && tiling->tiles_pack && ct_volume(view->size, tiling->row_axis) >= CT_TILE_ROWS)
        loop.steps[CT_CPU_STORE] += input * readings;
    else if (packs)
        count_moves(tiling, vectors, CT_VIEW_COLUMN, input * readings, loop.steps);
    if (tiling->buffers_sums)
        count_moves(tiling, output, CT_VIEW_COLUMN, sums, loop.steps);
    count_fusion(tiling, &view->source, tiling->source_axis, source_reads, loop.steps);
    count_fusion(tiling, vectors, CT_VIEW_COLUMN, input * readings, loop.steps);
    count_fusion(tiling, output, CT_VIEW_COLUMN, sums, loop.steps);
    ct_work_scale(&loop.computing, groups);
    const double word_share = view->paired_axis >= 0 ? 2 : 1;
    const double bytes =
        (source_reads * element_bytes(&view->source) + input * readings * element_bytes(vectors)) *
            word_share +
        sums * element_bytes(output) + partial_sums * (double)ct_word_bytes(view);
    loop.bytes = groups * bytes * lanes;
    return loop;
}

static ct_cpu_loop packing_loop(const ct_tiling *tiling)
{
    const ct_view *view = &tiling->view;
    const double vectors = (double)view->size[CT_VIEW_GROUP] * column_vectors(tiling) *
                           (double)ct_volume(view->size, tiling->term_axis);
    ct_cpu_loop loop = {.bytes = vectors * tiling->microkernels->lanes * 2 *
                                 (double)ct_word_bytes(view)};
    count_moves(tiling, ct_vector_operand(view), CT_VIEW_COLUMN, vectors, loop.steps);
    return loop;
}

typedef struct option {
    ct_tiling tiling;
    ct_dense_schedule schedule;
    ct_work work;
    double seconds; /* to rank it by */
} option;

static void estimate(const ct_kernel *kernel, option *tried)
{
    /* What is read again comes from a cache, which is faster than where it first came from. */
    const double reread = 0.15;
    /* Threads never run quite level: the last ends this share of an item after the others. */
    const double straggling = 0.2;
    const ct_tiling *tiling = &tried->tiling;
    ct_dense_schedule *schedule = &tried->schedule;
    ct_cpu_loop loop = main_loop(tiling, schedule, kernel->threads);
    const double once =
        fmin(loop.bytes, ct_problem_bytes(kernel->problem) + ct_fusion_bytes(kernel->problem));
    loop.copy_bytes = reread * (loop.bytes - once);
    loop.bytes = once;
    if (kernel->threads > CT_FEW_THREADS)
        loop.unevenness = ct_item_unevenness(tiling, schedule);
    schedule->workers = (int)ct_min(ct_cpu_useful_threads(kernel, &loop), loop.items);
    tried->work = ct_cpu_loop_work(kernel->device, schedule->workers, &loop);
    const double share = ct_busiest_share(kernel->threads, loop.items, loop.unevenness);
    const double row_blocks = (double)ct_volume(tiling->blocks, tiling->row_axis);
    const double band_blocks = row_blocks / (double)ct_schedule_bands(tiling, schedule);
    if (kernel->threads <= CT_FEW_THREADS && loop.items < 2 * schedule->workers)
        ct_work_scale(&tried->work, ceil(band_blocks) / band_blocks);
    if (schedule->workers > 1)
        ct_work_scale(&tried->work, 1 + straggling * schedule->workers / (double)loop.items);
    if (schedule->splits > 1) { /* another loop adds up what other cores have written */
        const double bytes = (double)tiling->sums.bytes * (double)loop.items;
        tried->work.count[CT_CPU_SHARED_BYTE] += 4 * bytes / schedule->workers;
        ct_cpu_count_starts(&tried->work, 1, schedule->workers);
    }
    if (schedule->shares_vectors) {
        loop = packing_loop(tiling);
        const ct_work packing = ct_cpu_loop_work(kernel->device, schedule->workers, &loop);
        ct_work_add(&tried->work, 1, &packing);
    }
    tried->seconds = ct_work_seconds(&kernel->device->rates, &tried->work);
    if (schedule->workers > 1)
        tried->seconds *= ct_idling_handicap(kernel->threads, share);
}

static bool halve_rows(ct_tiling *tiling, ct_dense_schedule *schedule)
{
    if (schedule->bands > 0 && schedule->bands < ct_volume(tiling->blocks, tiling->row_axis)) {
        schedule->bands *= 2;
        return true;
    }
    schedule->bands = 0;
    const int64_t rows = ct_volume(tiling->block, tiling->row_axis);
    if (rows <= 2 * CT_TILE_ROWS)
        return false;
    int axis = tiling->row_axis;
    while (tiling->block[axis] == 1)
        axis++;
    if (tiling->view.solves_filter && tiling->block[CT_VIEW_CHANNEL] >= 32)
        axis = CT_VIEW_CHANNEL;
    const int64_t half = ct_ceil_div(tiling->block[axis], 2);
    const int64_t unit = axis < tiling->row_axis + 3 ? 1
                         : axis == CT_VIEW_CHANNEL   ? 16
                                                     : CT_TILE_ROWS;
    tiling->block[axis] = half > unit ? ct_round_up(half, unit) : half;
    ct_tiling_update(tiling);
    return true;
}

static bool halve_columns(ct_tiling *tiling)
{
    const int64_t panels = ct_ceil_div(tiling->block[CT_VIEW_COLUMN], tiling->width);
    if (panels == 1)
        return false;
    ct_tiling_cut(tiling, CT_VIEW_COLUMN, ct_ceil_div(panels, 2) * tiling->width, tiling->width);
    ct_tiling_update(tiling);
    return true;
}

/* Tries as many bands as fill one round of items for all threads, or a few rounds. */
static void try_rounds(const ct_kernel *kernel, const option *uncut, option *best)
{
    const ct_tiling *tiling = &uncut->tiling;
    const int64_t strips =
        ct_schedule_items(tiling, &uncut->schedule) / ct_schedule_bands(tiling, &uncut->schedule);
    for (int64_t rounds = 1; rounds <= 8; rounds += (rounds + 2) / 3) {
        for (int start = tiling->row_axis; start <= tiling->row_axis + 4; start++) {
            const bool halves = start == tiling->row_axis + 4;
            if (!halves && tiling->view.size[start] == 1)
                continue;
            option tried = *uncut;
            if (!ct_cut_bands(&tried.tiling, &tried.schedule, halves ? CT_HALVE_EACH : start,
                              rounds * kernel->threads / strips))
                continue;
            estimate(kernel, &tried);
            if (tried.seconds < best->seconds)
                *best = tried;
        }
    }
}

/* Halving seldom ends at a number of items that many threads divide. */
static void level_items(const ct_kernel *kernel, option uncut, option *best)
{
    do
        try_rounds(kernel, &uncut, best);
    while (halve_columns(&uncut.tiling) || ct_tiling_halve_panel(&uncut.tiling));
}

ct_work ct_schedule_tiling(ct_tiling *tiling, const ct_kernel *kernel, ct_dense_schedule *schedule)
{
    /* More items for each thread level them no better, and a cut this much worse never recovers. */
    const int64_t enough_items = INT64_C(8) * kernel->threads;
    const double hopeless = 1.5;
    ct_tiling_update(tiling);
    option best = {.tiling = *tiling, .schedule = *schedule};
    estimate(kernel, &best);
    option latest = best;
    while (kernel->threads > 1 &&
           ct_schedule_items(&latest.tiling, &latest.schedule) < enough_items) {
        option options[] = {latest, latest};
        const bool exists[] = {halve_rows(&options[0].tiling, &options[0].schedule),
                               halve_columns(&options[1].tiling)};
        latest.seconds = INFINITY;
        for (int i = 0; i < CT_COUNT(options); i++) {
            if (!exists[i])
                continue;
            estimate(kernel, &options[i]);
            if (options[i].seconds < latest.seconds)
                latest = options[i];
        }
        if (latest.seconds > hopeless * best.seconds)
            break;
        if (latest.seconds < best.seconds)
            best = latest;
    }
    if (kernel->threads > CT_FEW_THREADS && best.schedule.workers > 1)
        level_items(kernel, (option){.tiling = *tiling, .schedule = *schedule}, &best);
    *tiling = best.tiling, *schedule = best.schedule;
    return best.work;
}

double ct_tiling_waste(const ct_tiling *tiling)
{
    return column_vectors(tiling) * tiling->microkernels->lanes /
           (double)tiling->view.size[CT_VIEW_COLUMN];
}
