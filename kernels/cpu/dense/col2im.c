/* cpu.col2im: for outputs with too few channels to fill a vector, such as a first layer's data
 * gradient or an inverse STFT.
 *
 * Vectors run along the filter's height, width and columns together. So the tile gives each source
 * pixel's whole patch of the output, and the patches are then added up where they overlap. A work
 * item is a box within one plane of the output. */
#include "kernels/cpu/cost.h"
#include "kernels/cpu/dense/product.h"
#include "kernels/cpu/dense/variants.h"
#include "kernels/cpu/parallel.h"

enum { DEPTH = 1, HEIGHT = 2, WIDTH = 3 }; /* the view's dimensions */
enum { MOST_COLUMNS = 12, BOX_BYTES = 96 << 10, PATCHES_BYTES = 24 << 10 };

/* These keep a strip's patches, and its staged source, to a few megabytes. */
enum { MOST_PATCH = 16 << 10, MOST_CHANNELS = 16 << 10 };

/* A larger filter would leave L2 while a strip's tiles pass. It is taken in chunks, each fetched
 * during the last, of so few channels that a panel stays in L1. */
enum { LARGE_FILTER_BYTES = 192 << 10, CHUNK_CHANNELS = 96 };

typedef struct col2im_state {
    ct_tiling boxes;     /* of the output; its sums have a margin on both sides of each row */
    ct_tiling strips;    /* of the source, as a plain product whose columns are a patch */
    int64_t margin;      /* bytes */
    int64_t patch_row;   /* words for one row of the filter */
    int64_t patch_pitch; /* words from a patch to the next, and likewise in the packed filter */
    int64_t chunk;       /* channels that are packed, and multiplied, together */
    int64_t filter_bytes, patches_bytes, worker_bytes;
    int workers;
} col2im_state;

typedef struct col2im_run {
    const col2im_state *state;
    const ct_call *call;
    ct_epilogue epilogue;
} col2im_run;

typedef struct box_job {
    const col2im_run *run;
    ct_block box;
    const char *filter; /* for the present depth tap */
    char *sums, *staged, *patches;
} box_job;

/* ---- Running --------------------------------------------------------------------------------- */

/* The packed filter is in the order group, depth tap, channel, patch. An item is one chunk of
 * channels. A patch has the taps in reverse, which is the order of the pixels that they reach. */
static void pack_item(void *arg, int64_t item, int worker)
{
    (void)worker;
    const col2im_run *run = arg;
    const ct_tiling *boxes = &run->state->boxes;
    const ct_view_operand *filter = &boxes->view.filter;
    const int64_t *size = boxes->view.size, *stride = filter->stride;
    const int64_t pitch = run->state->patch_pitch, depths = size[CT_VIEW_TAP + DEPTH];
    const int64_t row = run->state->patch_row, columns = size[CT_VIEW_COLUMN];
    const int height = CT_VIEW_TAP + HEIGHT, width = CT_VIEW_TAP + WIDTH;
    const int64_t word = ct_word_bytes(&boxes->view), chunk = run->state->chunk;
    const int64_t chunks = ct_ceil_div(size[CT_VIEW_CHANNEL], chunk), plane = item / chunks;
    const int64_t first = item % chunks * chunk;
    const int64_t channels = ct_min(chunk, size[CT_VIEW_CHANNEL] - first);
    char *packed =
        (char *)run->call->workspace + (plane * size[CT_VIEW_CHANNEL] + first) * pitch * word;
    memset(packed, 0, (size_t)(channels * pitch * word));
    boxes->microkernels->staging->load(&(ct_copy){
        .tensor = (void *)ct_input(run->call, filter),
        .dtype = filter->dtype,
        .scratch = packed + (size[height] * row - columns) * word,
        .offset = ct_in_elements(filter, filter->origin + plane / depths * stride[CT_VIEW_GROUP] +
                                             plane % depths * stride[CT_VIEW_TAP + DEPTH] +
                                             first * stride[CT_VIEW_CHANNEL]),
        .lanes = {columns, ct_in_elements(filter, stride[CT_VIEW_COLUMN]), 1, 0},
        .rank = 3,
        .rows = {{size[width], ct_in_elements(filter, stride[width]), -columns, 0},
                 {size[height], ct_in_elements(filter, stride[height]), -row, 0},
                 {channels, ct_in_elements(filter, stride[CT_VIEW_CHANNEL]), pitch, 0}},
    });
}

/* Where a source pixel's patch starts along `d`, counted from the box's first pixel. */
static int64_t patch_start(const box_job *job, int d, int64_t source_pixel)
{
    const ct_view *view = &job->run->state->boxes.view;
    const ct_window *window = &view->window[d];
    return source_pixel * window->spread + window->pad -
           (view->size[CT_VIEW_TAP + d] - 1) * window->dilation - job->box.first[CT_VIEW_PIXEL + d];
}

/* Adds one row of each of `count` neighbouring patches. It takes those that do not overlap
 * together, because a load that partly overlaps a recent store must wait for it. A patch's
 * turn follows from its place in the image, so that the order of a sum is the same in any box. */
static void add_patch_rows(const col2im_state *state, char *to, const char *from, ct_range patches)
{
    const ct_tiling *boxes = &state->boxes;
    const ct_window *window = &boxes->view.window[WIDTH];
    const int64_t columns = boxes->view.size[CT_VIEW_COLUMN], step = window->spread * columns;
    const int64_t run = window->dilation == 1 ? state->patch_row : columns,
                  word = ct_word_bytes(&boxes->view);
    const int64_t turns = ct_min(state->strips.block[CT_VIEW_WIDTH],
                                 ct_ceil_div(ct_round_up(run, boxes->microkernels->lanes), step));
    const int64_t earliest = turns - patches.first % turns;
    for (int64_t done = 0; done < state->patch_row; done += run)
        for (int64_t turn = 0; turn < turns; turn++) {
            const int64_t first = earliest + turn - (earliest + turn < turns ? 0 : turns);
            if (first < patches.count)
                boxes->microkernels->staging->add(
                    to + (done * window->dilation + first * step) * word, turns * step,
                    from + (done + first * state->patch_pitch) * word, turns * state->patch_pitch,
                    ct_ceil_div(patches.count - first, turns), run);
        }
}

/* Multiplies a large filter a chunk at a time. */
static void multiply_chunks(const col2im_state *state, ct_dense_product product)
{
    const ct_product_axis channels = product.terms[3];
    const int64_t chunk = state->chunk;
    const int64_t tiles = ct_ceil_div(product.rows[2].count * product.rows[3].count, CT_TILE_ROWS) *
                          ct_ceil_div(product.columns, state->strips.width);
    for (int64_t left = channels.count; left > 0; left -= chunk) {
        ct_runs queue;
        ct_prefetcher prefetcher = ct_prefetcher_in(&queue, 1);
        if (left > chunk) {
            const ct_copy next = {
                .tensor = (void *)(product.b + chunk * channels.other),
                .dtype = state->strips.view.word,
                .lanes = {product.columns, .tensor = 1},
                .rank = 1,
                .rows = {{ct_min(left - chunk, chunk), .tensor = state->patch_pitch}}};
            ct_prefetch_box(&prefetcher, &next, 0);
            ct_pace_for_tiles(&prefetcher, (float)tiles, (float)chunk);
        }
        product.terms[3].count = ct_min(left, chunk);
        product.prefetcher = &prefetcher;
        ct_multiply(&product);
        product.a += product.terms[3].count * channels.a;
        product.b += product.terms[3].count * channels.other;
        product.beta = 1;
    }
}

static void multiply_strip(const box_job *job, const ct_block *strip, int64_t first_row,
                           int64_t rows, ct_prefetcher *prefetcher)
{
    const col2im_state *state = job->run->state;
    const ct_tiling *strips = &state->strips;
    const int64_t word = ct_word_bytes(&strips->view);
    const int64_t *a = strips->source.stride, pitch = state->patch_pitch * word;
    const int64_t width = strip->count[CT_VIEW_WIDTH];
    ct_source source = ct_place_source(strips, job->run->call, NULL, strip, job->staged);
    for (int axis = CT_VIEW_PIXEL; axis < CT_VIEW_TAP; axis++)
        source.offset += strip->first[axis] * a[axis];
    const ct_dense_product product = {
        .tiling = strips,
        .a = source.data + source.offset,
        .b = job->filter + first_row * state->patch_row * word,
        .c = job->patches,
        .rows = {{.count = 1},
                 {.count = 1},
                 {strip->count[CT_VIEW_PIXEL + HEIGHT], a[CT_VIEW_PIXEL + HEIGHT], width * pitch},
                 {width, a[CT_VIEW_WIDTH], pitch}},
        .terms = {{.count = 1},
                  {.count = 1},
                  {.count = 1},
                  {strip->count[CT_VIEW_CHANNEL], a[CT_VIEW_CHANNEL], pitch}},
        .columns = rows * state->patch_row,
        .b_panel = ct_panel_row_bytes(strips),
        .alpha = 1,
        .prefetcher = prefetcher,
    };
    if (strip->count[CT_VIEW_CHANNEL] > state->chunk)
        multiply_chunks(state, product);
    else
        ct_multiply(&product);
}

static void add_strip(const box_job *job, const ct_block *strip, ct_prefetcher *prefetcher)
{
    const col2im_state *state = job->run->state;
    const ct_tiling *boxes = &state->boxes;
    const ct_window *window = &boxes->view.window[HEIGHT];
    const int64_t lines = strip->count[CT_VIEW_PIXEL + HEIGHT], width = strip->count[CT_VIEW_WIDTH];
    const int64_t box_rows = job->box.count[CT_VIEW_PIXEL + HEIGHT];
    const int64_t top = patch_start(job, HEIGHT, strip->first[CT_VIEW_PIXEL + HEIGHT]);
    const int64_t left = patch_start(job, WIDTH, strip->first[CT_VIEW_WIDTH]);

    /* Only the rows of a patch that can fall in the box are worked out. */
    const int64_t last_top = top + (lines - 1) * window->spread;
    const int64_t first = ct_max(0, ct_ceil_div(-last_top, window->dilation));
    const int64_t end = ct_min(boxes->view.size[CT_VIEW_TAP + HEIGHT],
                               ct_ceil_div(box_rows - top, window->dilation));
    if (first >= end)
        return;
    multiply_strip(job, strip, first, end - first, prefetcher);
    for (int64_t line = 0; line < lines; line++)
        for (int64_t row = first; row < end; row++) {
            const int64_t y = top + line * window->spread + row * window->dilation;
            if (y < 0 || y >= box_rows)
                continue;
            char *to = job->sums + y * boxes->sums.stride[CT_VIEW_PIXEL + HEIGHT] +
                       left * boxes->sums.stride[CT_VIEW_WIDTH];
            const int64_t from =
                line * width * state->patch_pitch + (row - first) * state->patch_row;
            add_patch_rows(state, to, job->patches + from * ct_word_bytes(&boxes->view),
                           (ct_range){strip->first[CT_VIEW_WIDTH], width});
        }
}

/* Moves `strip` on through `plane`; false at its end. Rows are cut at the same places in any box.
 */
static bool next_strip(const ct_tiling *strips, const ct_block *plane, ct_block *strip)
{
    for (int axis = CT_VIEW_WIDTH; axis >= CT_VIEW_PIXEL + HEIGHT; axis--) {
        const int64_t end = plane->first[axis] + plane->count[axis];
        const bool wraps = strip->first[axis] + strip->count[axis] == end;
        strip->first[axis] = wraps ? plane->first[axis] : strip->first[axis] + strip->count[axis];
        const int64_t done = axis == CT_VIEW_WIDTH ? strip->first[axis] % strips->block[axis] : 0;
        strip->count[axis] = ct_min(strips->block[axis] - done, end - strip->first[axis]);
        if (!wraps)
            return true;
    }
    return false;
}

static void add_plane(const box_job *job, const ct_block *plane)
{
    const ct_tiling *strips = &job->run->state->strips;
    const ct_view_operand *source = &strips->view.source;
    ct_block next = *plane;
    next_strip(strips, plane, &next); /* from the whole plane it wraps to the first strip */
    for (bool goes_on = true; goes_on;) {
        const ct_block strip = next;
        ct_runs queue;
        ct_prefetcher prefetcher = ct_prefetcher_in(&queue, 1);
        goes_on = next_strip(strips, plane, &next);
        if (goes_on)
            ct_prefetch_block(&prefetcher, ct_input(job->run->call, source), source, &next);
        ct_prefetch_during(&prefetcher, strips, &strip);
        add_strip(job, &strip, &prefetcher);
    }
}

static void run_item(void *arg, int64_t item, int worker)
{
    const col2im_run *run = arg;
    const col2im_state *state = run->state;
    const ct_tiling *boxes = &state->boxes;
    char *scratch =
        (char *)run->call->workspace + state->filter_bytes + worker * state->worker_bytes;
    box_job job = {
        .run = run,
        .sums = scratch + state->margin,
        .patches = scratch + boxes->sums.bytes,
        .staged = scratch + boxes->sums.bytes + state->patches_bytes,
    };
    memset(scratch, 0, (size_t)boxes->sums.bytes);
    ct_select_output(boxes, item, &job.box);
    const int64_t depths = boxes->view.size[CT_VIEW_TAP + DEPTH];
    for (int64_t depth = 0; depth < depths; depth++) {
        ct_select_chunk(boxes, depth, &job.box);
        job.filter = (const char *)run->call->workspace +
                     (job.box.first[CT_VIEW_GROUP] * depths + depth) *
                         job.box.count[CT_VIEW_CHANNEL] * state->patch_pitch *
                         ct_word_bytes(&boxes->view);
        ct_block plane = ct_footprint(&boxes->view, &job.box, true);
        for (int tap = CT_VIEW_TAP; tap < CT_VIEW_CHANNEL; tap++)
            plane.first[tap] = 0, plane.count[tap] = 1;
        plane.count[CT_VIEW_COLUMN] = state->strips.view.size[CT_VIEW_COLUMN];
        if (ct_volume(plane.count, CT_VIEW_PIXEL) > 0)
            add_plane(&job, &plane);
    }
    ct_store_sums(boxes, run->call, &run->epilogue, &job.box, job.sums);
}

static convtune_status run(const ct_kernel *kernel, const ct_call *call, ct_error *error)
{
    const col2im_state *state = kernel->state;
    const int64_t *size = state->boxes.view.size;
    col2im_run run = {state, call, ct_epilogue_of(kernel->problem, call)};
    const int64_t chunks = size[CT_VIEW_GROUP] * size[CT_VIEW_TAP + DEPTH] *
                           ct_ceil_div(size[CT_VIEW_CHANNEL], state->chunk);
    CT_TRY(ct_parallel_for_workers(kernel, call, state->workers, chunks, pack_item, &run, error));
    return ct_parallel_for_workers(kernel, call, state->workers, ct_tiling_outputs(&state->boxes),
                                   run_item, &run, error);
}

/* ---- Planning -------------------------------------------------------------------------------- */

static bool suits(const ct_view *view, ct_error *why)
{
    const int64_t *size = view->size;
    const int64_t taps = size[CT_VIEW_TAP + HEIGHT] * size[CT_VIEW_TAP + WIDTH];
    if (view->solves_filter || size[CT_VIEW_COLUMN] > MOST_COLUMNS || taps == 1)
        return ct_decline(why, "it is for outputs of up to %d channels, and several taps",
                          MOST_COLUMNS);
    if (view->window[HEIGHT].stride > 1 || view->window[WIDTH].stride > 1)
        return ct_decline(why, "in a forward pass it needs a stride of 1");
    const int64_t reach = (size[CT_VIEW_TAP + WIDTH] - 1) * view->window[WIDTH].dilation;
    int64_t overlaps = 1; /* the patches that one output sums */
    for (int d = DEPTH; d <= WIDTH; d++) {
        const ct_window *window = &view->window[d];
        overlaps *= ct_ceil_div(size[CT_VIEW_TAP + d],
                                window->spread / ct_gcd(window->spread, window->dilation));
    }
    if (ct_max(taps, reach) * size[CT_VIEW_COLUMN] > MOST_PATCH ||
        size[CT_VIEW_CHANNEL] > MOST_CHANNELS || overlaps > CT_MAX_CHAIN)
        return ct_decline(why, "the filter is too large");
    return true;
}

/* Shrinks the boxes along an axis, down to `least`, while they would leave many threads waiting. */
static void level_boxes(ct_tiling *boxes, int axis, int64_t least, int threads)
{
    const double most_share = 1.1 / threads;
    while (threads > CT_FEW_THREADS && boxes->block[axis] > least) {
        const double unevenness =
            (double)(boxes->block[axis] * boxes->blocks[axis]) / (double)boxes->view.size[axis];
        if (ct_busiest_share(threads, ct_tiling_outputs(boxes), unevenness) <= most_share)
            return;
        ct_tiling_cut(boxes, axis, boxes->block[axis] * 7 / 8, 1);
        ct_tiling_update(boxes);
    }
}

static void plan_boxes(col2im_state *state, int threads)
{
    ct_tiling *boxes = &state->boxes;
    const int64_t *size = boxes->view.size, word = ct_word_bytes(&boxes->view);
    const int64_t pixel_bytes = size[CT_VIEW_COLUMN] * word;
    const int64_t reach = (size[CT_VIEW_TAP + WIDTH] - 1) * boxes->view.window[WIDTH].dilation;
    /* A patch that straddles two boxes is worked out for both, so a box spans several. */
    ct_tiling_cut(boxes, CT_VIEW_WIDTH, ct_max(BOX_BYTES / 4 / pixel_bytes, 6 * (reach + 1)),
                  boxes->view.window[WIDTH].spread);
    const int64_t row_bytes = (boxes->block[CT_VIEW_WIDTH] + 2 * reach) * pixel_bytes;
    ct_tiling_cut(boxes, CT_VIEW_PIXEL + HEIGHT, ct_max(BOX_BYTES / row_bytes, 1), 1);
    boxes->block[CT_VIEW_PIXEL] = boxes->block[CT_VIEW_PIXEL + DEPTH] = 1;
    boxes->block[CT_VIEW_TAP + DEPTH] = 1;
    ct_tiling_update(boxes);
    level_boxes(boxes, CT_VIEW_PIXEL + HEIGHT, 1, threads);
    level_boxes(boxes, CT_VIEW_WIDTH, 2 * reach + CT_TILE_ROWS, threads);
    boxes->width = MOST_COLUMNS;
    boxes->sums = (ct_layout){
        .stride = {[CT_VIEW_PIXEL + HEIGHT] = row_bytes,
                   [CT_VIEW_WIDTH] = pixel_bytes,
                   [CT_VIEW_COLUMN] = word},
        .bytes = ct_round_up(boxes->block[CT_VIEW_PIXEL + HEIGHT] * row_bytes, 64),
    };
    state->margin = reach * pixel_bytes;
}

static void plan_strips(col2im_state *state, const ct_cpu_device *cpu)
{
    ct_tiling *strips = &state->strips;
    ct_view view = state->boxes.view;
    const int64_t lanes = state->boxes.microkernels->lanes;
    state->patch_row = view.size[CT_VIEW_TAP + WIDTH] * view.size[CT_VIEW_COLUMN];
    view.size[CT_VIEW_COLUMN] = view.size[CT_VIEW_TAP + HEIGHT] * state->patch_row;
    state->patch_pitch = ct_round_up(view.size[CT_VIEW_COLUMN], lanes);
    for (int d = 0; d < CT_DIMS; d++) {
        view.size[CT_VIEW_PIXEL + d] = view.window[d].input;
        view.size[CT_VIEW_TAP + d] = 1;
        view.window[d] = (ct_window){view.window[d].input, .stride = 1, .dilation = 1, .spread = 1};
    }
    ct_tiling_start(strips, &view, cpu);
    strips->stages_source = !ct_source_suits_rows(&view);
    const int64_t channels = view.size[CT_VIEW_CHANNEL], line = ct_in_words(&view, CT_CACHE_LINE);
    strips->keeps_panel = channels * state->patch_pitch > ct_in_words(&view, LARGE_FILTER_BYTES);
    state->chunk = strips->keeps_panel ? CHUNK_CHANNELS : CT_MAX_CHAIN;
    if (strips->keeps_panel) /* an odd number of lines spreads a panel over the cache's sets */
        state->patch_pitch = (ct_ceil_div(state->patch_pitch, line) | 1) * line;
    const int64_t pixels =
        ct_max(ct_in_words(&view, PATCHES_BYTES) / state->patch_pitch, 8 * CT_TILE_ROWS);
    ct_tiling_cut_box(strips, CT_VIEW_PIXEL, ct_min(pixels, 32 * CT_TILE_ROWS));
    ct_tiling_update(strips);
    state->patches_bytes = ct_round_up(
        ct_volume(strips->block, CT_VIEW_PIXEL) * state->patch_pitch * ct_word_bytes(&view), 64);
}

static ct_cpu_loop count_work(const col2im_state *state, const ct_problem *problem)
{
    const ct_view *view = &state->boxes.view;
    const int64_t *size = view->size, lanes = state->boxes.microkernels->lanes;
    const double patches = (double)ct_volume(state->strips.view.size, CT_VIEW_PIXEL) *
                           (double)(size[CT_VIEW_GROUP] * size[CT_VIEW_TAP + DEPTH]);
    const int64_t run = view->window[WIDTH].dilation == 1 ? state->patch_row : size[CT_VIEW_COLUMN];
    const int64_t adds = state->strips.view.size[CT_VIEW_COLUMN] / run * ct_ceil_div(run, lanes);
    /* A tile one vector wide waits for its loads. Starting and storing a sum take four stores. */
    const double sums = patches * (double)ct_max(state->patch_pitch / lanes, 2);
    const int64_t staged =
        state->strips.stages_source ? ct_ceil_div(size[CT_VIEW_CHANNEL], lanes) : 0;
    const double chunks = (double)ct_ceil_div(size[CT_VIEW_CHANNEL], state->chunk);
    return (ct_cpu_loop){.steps = {[CT_CPU_MULTIPLY_ADD] = sums * (double)size[CT_VIEW_CHANNEL],
                                   [CT_CPU_STORE] = 4 * sums * chunks,
                                   [CT_CPU_PATCH_ADD] = patches * (double)adds,
                                   [CT_CPU_TRANSPOSE] = patches * (double)staged},
                         .bytes = ct_problem_bytes(problem),
                         .items = ct_tiling_outputs(&state->boxes)};
}

static convtune_status prepare(ct_kernel *kernel, ct_error *error)
{
    col2im_state *state = kernel->state;
    const ct_cpu_device *cpu = ct_cpu(kernel->device);
    ct_view view;
    if (!ct_view_of(kernel->problem, &view, error) || !suits(&view, error))
        return CONVTUNE_UNSUPPORTED;
    ct_tiling_start(&state->boxes, &view, cpu);
    plan_boxes(state, kernel->threads);
    plan_strips(state, cpu);
    const ct_cpu_loop loop = count_work(state, kernel->problem);
    const int64_t filter_rows = ct_saturating_mul(
        view.size[CT_VIEW_GROUP], view.size[CT_VIEW_TAP + DEPTH] * view.size[CT_VIEW_CHANNEL]);
    /* A patch that starts at a later row reads up to a vector past its end. */
    state->filter_bytes = ct_round_up(
        ct_saturating_mul(filter_rows, state->patch_pitch * ct_word_bytes(&view)) + 64, 64);
    state->worker_bytes =
        state->boxes.sums.bytes + state->patches_bytes + state->strips.source.bytes;
    state->workers = (int)ct_min(ct_cpu_useful_threads(kernel, &loop), loop.items);
    kernel->workspace_bytes = state->filter_bytes + state->workers * state->worker_bytes;
    ct_cpu_charge(kernel, state->workers, &loop);
    ct_cpu_charge_group_runs(kernel, state->workers);
    kernel->waste = (double)state->patch_pitch / (double)state->strips.view.size[CT_VIEW_COLUMN];
    return CONVTUNE_OK;
}

static bool applies(ct_device *device, const ct_problem *problem, ct_error *why)
{
    (void)device;
    return ct_is_dense(problem, why);
}

const ct_algorithm ct_cpu_col2im = {
    .name = "cpu.col2im",
    .version = 2,
    .device_kind = "cpu",
    .features = CT_BASIC_EPILOGUE,
    .traits = CT_DETERMINISTIC,
    .state_bytes = sizeof(col2im_state),
    .applies = applies,
    .prepare = prepare,
    .run = run,
};
