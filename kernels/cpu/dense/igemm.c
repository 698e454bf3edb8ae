/* cpu.igemm: forward pass, data gradient and GEMM as an implicit matrix product.
 *
 * A work item is a band of boxes of output pixels, by a block of columns. For each chunk of taps
 * and channels, the filter's panels stay in cache while the boxes pass by, and each box's tiles
 * fetch the next box. A channels-last f32 source and output are used where they lie. Any other goes
 * through scratch memory, a box at a time. */
#include "kernels/cpu/dense/classes.h"
#include "kernels/cpu/dense/cost.h"
#include "kernels/cpu/dense/variants.h"
#include "kernels/cpu/parallel.h"

enum { NO_STRIP = -1, MOST_COLUMNS = 2048 };

typedef enum filter_use {
    FILTER_PRIVATE, /* each item packs the blocks that it needs */
    FILTER_SHARED,  /* all is packed first, or once for many runs */
    FILTER_STACK,   /* as private, but small enough to need no workspace */
} filter_use;

typedef struct igemm_plan {
    ct_tiling tiling;
    ct_schedule schedule;
    filter_use use;
    int64_t panels;       /* of all columns */
    int64_t sums_step;    /* bytes between the buffered sums of a band's boxes */
    int64_t sums_bytes;   /* of them all */
    int64_t shared_bytes; /* at the workspace's start */
    int64_t worker_bytes; /* of the workspace; 0 if the stack will do */
} igemm_plan;

typedef struct igemm_run {
    const igemm_plan *plan;
    const ct_call *call;
    char *shared;
    ct_epilogue epilogue;
    float alpha, beta; /* what the tiles apply in the epilogue's place */
} igemm_run;

/* ---- Running --------------------------------------------------------------------------------- */

/* The shared filter is in the order group, chunk, panel. */
static char *shared_panels(const igemm_run *run, const ct_block *block, int64_t chunk)
{
    const ct_tiling *tiling = &run->plan->tiling;
    const int64_t row = block->first[CT_VIEW_GROUP] * ct_tiling_chunks(tiling) + chunk;
    const int64_t panel = row * run->plan->panels + block->first[CT_VIEW_COLUMN] / tiling->width;
    return run->shared + panel * tiling->vectors.panel;
}

static void pack_item(void *arg, int64_t item, int worker)
{
    (void)worker;
    const igemm_run *run = arg;
    const ct_tiling *tiling = &run->plan->tiling;
    const int64_t chunks = ct_tiling_chunks(tiling), column_blocks = tiling->blocks[CT_VIEW_COLUMN];
    ct_block block;
    ct_select_output(tiling, item / chunks % column_blocks, &block);
    ct_select_chunk(tiling, item % chunks, &block);
    block.first[CT_VIEW_GROUP] = item / chunks / column_blocks;
    ct_pack_vectors(tiling, run->call, &block, shared_panels(run, &block, item % chunks));
}

static void fetch_shared(const igemm_run *run, const ct_block *block, int64_t chunk,
                         ct_fetcher *fetcher)
{
    const ct_tiling *tiling = &run->plan->tiling;
    const int64_t panels = ct_ceil_div(block->count[CT_VIEW_COLUMN], tiling->width);
    ct_fetch_bytes(fetcher, shared_panels(run, block, chunk), panels * tiling->vectors.panel);
}

/* One box's product with one chunk of the filter. */
typedef struct step {
    int64_t item, chunk;
    int64_t strip;        /* numbers the group and the columns */
    int64_t box, boxes;   /* within the item's band */
    int64_t first_output; /* the band's */
    ct_block block;
} step;

static void select_block(const ct_tiling *tiling, step *at)
{
    ct_select_output(tiling, at->first_output + at->box * tiling->blocks[CT_VIEW_COLUMN],
                     &at->block);
    if (at->box == 0)
        ct_select_chunk(tiling, at->chunk, &at->block);
}

static void start_item(const igemm_plan *plan, int64_t item, step *at)
{
    const ct_tiling *tiling = &plan->tiling;
    const int64_t bands = ct_schedule_bands(tiling, &plan->schedule);
    const int64_t boxes = ct_volume(tiling->blocks, CT_VIEW_PIXEL);
    const int64_t column_blocks = tiling->blocks[CT_VIEW_COLUMN];
    const int64_t band = item % bands, strip = item / bands, group = strip / column_blocks;
    const int64_t first_box = group * boxes + ct_share_start(boxes, bands, band);
    at->item = item;
    at->strip = strip;
    at->chunk = at->box = 0;
    at->boxes = ct_share_start(boxes, bands, band + 1) - ct_share_start(boxes, bands, band);
    at->first_output = first_box * column_blocks + strip % column_blocks;
    select_block(tiling, at);
}

/* Goes on into the following item, which is most often the worker's next. False after the last. */
static bool advance(const igemm_plan *plan, step *at)
{
    if (++at->box == at->boxes)
        at->box = 0, at->chunk++;
    if (at->chunk < ct_tiling_chunks(&plan->tiling))
        select_block(&plan->tiling, at);
    else if (at->item + 1 < ct_schedule_items(&plan->tiling, &plan->schedule))
        start_item(plan, at->item + 1, at);
    else
        return false;
    return true;
}

static void fetch_step(const igemm_run *run, const step *at, bool needs_filter, ct_fetcher *fetcher)
{
    const ct_tiling *tiling = &run->plan->tiling;
    const ct_view *view = &tiling->view;
    const int64_t chunks = ct_tiling_chunks(tiling);
    if (!tiling->buffers_sums || at->chunk + 1 == chunks)
        ct_fetch_block(fetcher, run->call->out, &view->result, &at->block);
    const ct_block footprint = ct_footprint(view, &at->block, true);
    ct_fetch_block(fetcher, ct_input(run->call, &view->source), &view->source, &footprint);
    if (!needs_filter)
        return;
    if (run->plan->use == FILTER_SHARED)
        fetch_shared(run, &at->block, at->chunk, fetcher);
    else
        ct_fetch_block(fetcher, ct_input(run->call, &view->filter), &view->filter, &at->block);
}

/* Sets the product's b, and returns its layout. */
static const ct_layout *place_filter(const igemm_run *run, const step *at, bool is_packed,
                                     char *panels, ct_product *product)
{
    const ct_tiling *tiling = &run->plan->tiling;
    const ct_operand *filter = &tiling->view.filter;
    product->copy = NULL;
    if (tiling->tiles_pack && !is_packed) {
        product->b = ct_input(run->call, filter) + ct_block_offset(&at->block, filter);
        product->copy = panels;
        return &tiling->unpacked;
    }
    if (run->plan->use == FILTER_SHARED)
        panels = shared_panels(run, &at->block, at->chunk);
    else if (!is_packed)
        ct_pack_vectors(tiling, run->call, &at->block, panels);
    product->b = panels;
    return &tiling->vectors;
}

/* The scratch memory already holds the panels of `kept_strip`. Returns the item's own strip. */
static int64_t run_item_in(const igemm_run *run, int64_t item, char *scratch, int64_t kept_strip)
{
    const igemm_plan *plan = run->plan;
    const ct_tiling *tiling = &plan->tiling;
    char *staged = scratch + plan->sums_bytes, *panels = staged + tiling->source.bytes;
    const bool stores = tiling->buffers_sums || !run->epilogue.is_plain;
    ct_fetcher fetcher;
    ct_product product = {.tiling = tiling, .alpha = run->alpha, .fetcher = &fetcher};
    step next;
    start_item(plan, item, &next);
    const int64_t strip = next.strip;
    for (bool has_next = true; has_next && next.item == item;) {
        const step at = next;
        const ct_block *block = &at.block;
        has_next = advance(plan, &next);
        product.columns = block->count[CT_VIEW_COLUMN];
        const ct_layout *vectors =
            place_filter(run, &at, at.box > 0 || at.strip == kept_strip, panels, &product);
        product.b_panel = vectors->panel;
        product.beta = at.chunk == 0 ? run->beta : 1;
        product.c = tiling->buffers_sums
                        ? scratch + at.box * plan->sums_step
                        : (char *)run->call->out + ct_block_offset(block, &tiling->view.result);
        const ct_source source = ct_place_source(tiling, run->call, block, staged);
        ct_fetch_nothing(&fetcher);
        if (has_next)
            fetch_step(run, &next, next.strip != at.strip || next.chunk != at.chunk, &fetcher);
        ct_fetch_during(&fetcher, tiling, block);
        ct_multiply_classes(&product, block, source, vectors);
        if (stores && at.chunk + 1 == ct_tiling_chunks(tiling))
            ct_store_sums(tiling, run->call, &run->epilogue, block, product.c);
    }
    return strip;
}

/* A worker's memory starts with a cache line that tells which strip its panels hold. */
static int64_t *worker_memory(const igemm_run *run, int worker)
{
    const igemm_plan *plan = run->plan;
    return (int64_t *)((char *)run->call->workspace + plan->shared_bytes +
                       worker * plan->worker_bytes);
}

static void run_item(void *arg, int64_t item, int worker)
{
    const igemm_run *run = arg;
    int64_t *kept_strip = worker_memory(run, worker);
    const int64_t strip = run_item_in(run, item, (char *)kept_strip + CT_CACHE_LINE, *kept_strip);
    *kept_strip = run->plan->schedule.keeps_vectors ? strip : NO_STRIP;
}

static void run_item_on_stack(void *arg, int64_t item, int worker)
{
    (void)worker;
    _Alignas(64) char scratch[CT_STACK_SCRATCH_BYTES];
    run_item_in(arg, item, scratch, NO_STRIP);
}

static convtune_status pack(const ct_kernel *kernel, const ct_call *call, void *packed_b,
                            ct_error *error)
{
    const igemm_plan *plan = kernel->state;
    const ct_tiling *tiling = &plan->tiling;
    const int64_t items =
        tiling->blocks[CT_VIEW_GROUP] * tiling->blocks[CT_VIEW_COLUMN] * ct_tiling_chunks(tiling);
    igemm_run run = {.plan = plan, .call = call, .shared = packed_b};
    return ct_parallel_for_workers(kernel, call, plan->schedule.workers, items, pack_item, &run,
                                   error);
}

static convtune_status run(const ct_kernel *kernel, const ct_call *call, ct_error *error)
{
    const igemm_plan *plan = kernel->state;
    const ct_epilogue epilogue = ct_epilogue_of(kernel->problem, call);
    igemm_plan narrowing;
    if (epilogue.beta == 0 && !epilogue.bias && epilogue.activation == CONVTUNE_IDENTITY &&
        ct_tiling_can_narrow(&plan->tiling)) {
        narrowing = *plan;
        ct_tiling_narrow(&narrowing.tiling);
        plan = &narrowing;
    }
    igemm_run run = {plan, call, call->workspace, epilogue, 1, 0};
    if (!plan->tiling.buffers_sums)
        ct_leave_scaling_to_tiles(&run.epilogue, &run.alpha, &run.beta);
    for (int worker = 0; worker < plan->schedule.workers && plan->worker_bytes > 0; worker++)
        *worker_memory(&run, worker) = NO_STRIP;
    if (call->packed_b && kernel->packed_b_bytes > 0)
        run.shared = (char *)call->packed_b;
    else if (plan->use == FILTER_SHARED)
        CT_TRY(pack(kernel, call, run.shared, error));
    return ct_parallel_for_workers(kernel, call, plan->schedule.workers,
                                   ct_schedule_items(&plan->tiling, &plan->schedule),
                                   plan->worker_bytes ? run_item : run_item_on_stack, &run, error);
}

/* ---- Planning -------------------------------------------------------------------------------- */

/* The most that a block may take. */
typedef struct block_limits {
    int64_t terms, filter_bytes;
    int64_t box_bytes; /* of source and sums, wherever they lie */
    int64_t scratch_bytes;
} block_limits;

static block_limits limits_of(const igemm_plan *plan, const ct_cpu_device *cpu)
{
    const ct_tiling *tiling = &plan->tiling;
    const int64_t l2 = cpu->l2_bytes, box_bytes = l2 / 4;
    if (plan->use == FILTER_STACK) {
        const int64_t filter =
            CT_STACK_SCRATCH_BYTES / (1 + tiling->stages_source + tiling->buffers_sums);
        return (block_limits){ct_min(filter / 4 / tiling->width, 256), filter, box_bytes,
                              CT_STACK_SCRATCH_BYTES};
    }
    /* Wide blocks pay where the source must be staged for each, and where the pixels are so few
     * that most time goes on reading the filter's rows. A narrow filter allows more terms. */
    const ct_view *view = &tiling->view;
    const bool reads_rows =
        ct_volume(view->size, CT_VIEW_PIXEL) <= 256 &&
        view->filter.stride[CT_VIEW_COLUMN] == ct_dtype_bytes(view->filter.dtype);
    const bool is_wide = reads_rows || (tiling->stages_source && ct_view_is_pointwise(view));
    const int64_t filter_bytes = is_wide ? l2 * 3 / 8 : l2 / 2;
    const int64_t columns =
        ct_min(view->size[CT_VIEW_COLUMN], (is_wide ? 6 : 4) * tiling->routines->tile_columns);
    const int64_t terms = ct_min(filter_bytes / 4 / columns, CT_MAX_CHAIN);
    /* With a single chunk, items can be as small as a box, which keeps the threads level. */
    const int64_t all_terms = ct_volume(view->size, CT_VIEW_WEIGHT);
    const bool takes_all = !is_wide && all_terms <= ct_min(2 * terms, CT_MAX_CHAIN);
    return (block_limits){takes_all ? all_terms : terms, filter_bytes, box_bytes, l2};
}

static int64_t box_bytes(const ct_tiling *tiling)
{
    int64_t source = tiling->block[CT_VIEW_CHANNEL];
    for (int d = 0; d < CT_DIMS; d++)
        source = ct_saturating_mul(source, ct_source_extent(tiling, d));
    return 4 * (source + ct_volume(tiling->block, CT_VIEW_PIXEL) * tiling->block[CT_VIEW_COLUMN]);
}

/* Takes the most pixels that fit. False if those are too few to be worth a box. */
static bool fit_pixels(ct_tiling *tiling, block_limits limits)
{
    const int64_t taps = ct_volume(tiling->block, CT_VIEW_TAP);
    /* A box splits into classes, each of which should still fill some tiles. */
    const int64_t enough = tiling->density < 1 ? 200 : 48;
    for (int64_t pixels = ct_max(limits.box_bytes / 4 / tiling->block[CT_VIEW_COLUMN], enough);;
         pixels = pixels * 7 / 8) {
        ct_tiling_cut_box(tiling, CT_VIEW_PIXEL, pixels);
        ct_tiling_update(tiling);
        if (tiling->scratch_bytes <= limits.scratch_bytes &&
            (box_bytes(tiling) <= limits.box_bytes || pixels <= enough))
            return true;
        pixels = ct_volume(tiling->block, CT_VIEW_PIXEL);
        if (pixels <= (taps > 1 ? 4 * CT_TILE_ROWS : 1) &&
            tiling->scratch_bytes > limits.scratch_bytes)
            return false;
    }
}

static bool fit_blocks(ct_tiling *tiling, block_limits limits, ct_error *why)
{
    /* A staged source serves all of a chunk's taps. One in place is best read in long runs. */
    const int64_t least_channels = tiling->stages_source ? 32 : 512;
    for (int64_t terms = limits.terms; terms > 0; terms /= 2) {
        ct_tiling_cut_weights(tiling, terms, least_channels);
        int64_t columns = limits.filter_bytes / 4 / ct_volume(tiling->block, CT_VIEW_WEIGHT);
        if (tiling->buffers_sums) /* leave room for a band of some hundred pixels */
            columns = ct_min(columns, limits.scratch_bytes / 4 / 256);
        columns = ct_min(columns, MOST_COLUMNS);
        ct_tiling_cut(tiling, CT_VIEW_COLUMN, ct_max(columns, tiling->width), tiling->width);
        if (!fit_pixels(tiling, limits))
            continue;
        if (ct_tiling_chunks(tiling) > CT_MAX_CHAIN)
            return ct_decline(why, "its sums would be too long to be accurate");
        return true;
    }
    return ct_decline(why, "no block fits its scratch memory");
}

/* The fewest bands whose sums fit, and which are short enough that cancelling is prompt. */
static int64_t count_bands(const ct_tiling *tiling, block_limits limits)
{
    const int64_t outputs = ct_volume(tiling->block, CT_VIEW_PIXEL) * tiling->block[CT_VIEW_COLUMN];
    int64_t boxes = CT_ITEM_PRODUCTS / outputs / ct_volume(tiling->view.size, CT_VIEW_WEIGHT);
    if (ct_tiling_chunks(tiling) > 1 && tiling->buffers_sums)
        boxes =
            ct_min(boxes, 1 + (limits.scratch_bytes - tiling->scratch_bytes) / tiling->sums.bytes);
    else if (ct_tiling_chunks(tiling) > 1)
        boxes = ct_min(boxes, limits.box_bytes / outputs); /* sums that fill L2 */
    return ct_ceil_div(ct_volume(tiling->blocks, CT_VIEW_PIXEL), ct_max(boxes, 1));
}

static void size_memory(igemm_plan *plan, ct_kernel *kernel)
{
    const ct_tiling *tiling = &plan->tiling;
    const int64_t chunks = ct_tiling_chunks(tiling);
    const int64_t boxes = ct_ceil_div(ct_volume(tiling->blocks, CT_VIEW_PIXEL),
                                      ct_schedule_bands(tiling, &plan->schedule));
    plan->sums_step = chunks > 1 ? tiling->sums.bytes : 0;
    plan->sums_bytes = tiling->sums.bytes + (boxes - 1) * plan->sums_step;
    plan->panels = ct_ceil_div(tiling->view.size[CT_VIEW_COLUMN], tiling->width);
    int64_t own_bytes = plan->sums_bytes + tiling->source.bytes;
    if (plan->use == FILTER_SHARED) {
        kernel->packed_b_bytes = ct_saturating_mul(tiling->view.size[CT_VIEW_GROUP] * chunks,
                                                   plan->panels * tiling->vectors.panel);
        plan->shared_bytes = ct_round_up(kernel->packed_b_bytes, CT_WORKSPACE_ALIGNMENT);
    } else {
        own_bytes += tiling->vectors.bytes;
    }
    if (own_bytes > CT_STACK_SCRATCH_BYTES ||
        (plan->use == FILTER_PRIVATE && plan->schedule.keeps_vectors))
        plan->worker_bytes = CT_CACHE_LINE + own_bytes;
    kernel->workspace_bytes = plan->shared_bytes + plan->schedule.workers * plan->worker_bytes;
}

static void choose_places(igemm_plan *plan)
{
    ct_tiling *tiling = &plan->tiling;
    const ct_view *view = &tiling->view;
    const bool is_pointwise = ct_view_is_pointwise(view);
    tiling->stages_source = !ct_source_suits_rows(view);
    if (is_pointwise && view->source.stride[CT_VIEW_WIDTH] == ct_dtype_bytes(view->source.dtype))
        tiling->source_axis = CT_VIEW_WIDTH;
    tiling->buffers_sums = !ct_operand_is_vectors(view, &view->result);
    tiling->packs_vectors = true;
    /* The first box can pack for the others only if it meets all of the filter. */
    tiling->tiles_pack =
        plan->use != FILTER_SHARED && is_pointwise && ct_operand_is_vectors(view, &view->filter);
}

/* Only b is packed ahead, so the shared filter does not swap. */
static const char *const variants[] = {CT_DENSE_VARIANTS("private"), CT_DENSE_VARIANTS("stack"),
                                       "shared", "shared-bf16", NULL};

static filter_use use_of(const ct_kernel *kernel)
{
    return ct_variant_has(kernel, "private") ? FILTER_PRIVATE
           : ct_variant_has(kernel, "stack") ? FILTER_STACK
                                             : FILTER_SHARED;
}

static convtune_status prepare(ct_kernel *kernel, ct_error *error)
{
    igemm_plan *plan = kernel->state;
    ct_tiling *tiling = &plan->tiling;
    const ct_cpu_device *cpu = ct_cpu(kernel->device);
    ct_view view;
    plan->use = use_of(kernel);
    if (!ct_view_of(kernel->problem, &view, error) ||
        !ct_variant_start(kernel, view, tiling, error))
        return CONVTUNE_UNSUPPORTED;
    choose_places(plan);
    const block_limits limits = limits_of(plan, cpu);
    if (!fit_blocks(tiling, limits, error))
        return CONVTUNE_UNSUPPORTED;
    const bool keeps = ct_tiling_chunks(tiling) == 1 && plan->use != FILTER_STACK;
    plan->schedule = (ct_schedule){.splits = 1,
                                   .bands = keeps ? 0 : count_bands(tiling, limits),
                                   .shares_vectors = plan->use == FILTER_SHARED,
                                   .keeps_vectors = keeps};
    ct_schedule_tiling(tiling, kernel, &plan->schedule);
    size_memory(plan, kernel);
    kernel->estimated_seconds = plan->schedule.seconds;
    kernel->waste = ct_tiling_waste(tiling);
    return CONVTUNE_OK;
}

static bool applies(ct_device *device, const ct_problem *problem, ct_error *why)
{
    (void)device;
    if (problem->pass == CONVTUNE_WGRAD)
        return ct_decline(why, "it has no filter gradient");
    return ct_is_dense(problem, why);
}

const ct_algorithm ct_cpu_igemm = {
    .name = "cpu.igemm",
    .version = 1,
    .device_kind = "cpu",
    .traits = CT_DETERMINISTIC,
    .state_bytes = sizeof(igemm_plan),
    .applies = applies,
    .variants = variants,
    .prepare = prepare,
    .run = run,
    .pack = pack,
};
