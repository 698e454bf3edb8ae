/* cpu.igemm: forward pass, data gradient and GEMM as an implicit matrix product.
 *
 * A work item is a box of output pixels by a block of columns. For each chunk of taps and channels,
 * the filter's panels stay in cache while the pixels pass by, a tile's rows at a time. A
 * channels-last f32 source and output are used where they lie. Any other goes through scratch
 * memory, a block at a time. */
#include "kernels/cpu/dense/classes.h"
#include "kernels/cpu/dense/cost.h"
#include "kernels/cpu/dense/variants.h"
#include "kernels/cpu/parallel.h"

typedef enum filter_use {
    FILTER_PRIVATE,  /* each item packs the blocks that it needs */
    FILTER_SHARED,   /* all is packed first, or once for many runs */
    FILTER_STACK,    /* as private, but small enough to need no workspace */
    FILTER_STREAMED, /* read where it lies, for so few pixels that packing would not pay */
} filter_use;

typedef struct igemm_plan {
    ct_tiling tiling;
    ct_schedule schedule;
    filter_use use;
    ct_layout filter_in_place;
    int64_t panels;       /* of all columns */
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
    const int64_t strip = block->first[CT_VIEW_GROUP] * ct_tiling_chunks(tiling) + chunk;
    const int64_t panel = strip * run->plan->panels + block->first[CT_VIEW_COLUMN] / tiling->width;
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

/* A worker's next item is most often the one that follows. */
static void fetch_next(const igemm_run *run, int64_t item, int64_t chunk, const ct_block *block,
                       ct_fetcher *fetcher)
{
    const ct_tiling *tiling = &run->plan->tiling;
    const ct_view *view = &tiling->view;
    const int64_t chunks = ct_tiling_chunks(tiling);
    ct_block next = *block;
    ct_fetch_nothing(fetcher);
    if (++chunk == chunks) {
        if (item + 1 == ct_tiling_outputs(tiling))
            return;
        ct_select_output(tiling, item + 1, &next);
        chunk = 0;
    }
    ct_select_chunk(tiling, chunk, &next);
    const bool same_filter =
        chunks == 1 && tiling->blocks[CT_VIEW_COLUMN] == 1 && view->size[CT_VIEW_GROUP] == 1;
    if (!same_filter && 1) {
        if (run->plan->use == FILTER_SHARED)
            fetch_shared(run, &next, chunk, fetcher);
        else
            ct_fetch_block(fetcher, ct_input(run->call, &view->filter), &view->filter, &next);
    }
    if (1 && (tiling->stages_source || 0)) {
        const ct_block footprint = ct_footprint(view, &next, true);
        ct_fetch_block(fetcher, ct_input(run->call, &view->source), &view->source, &footprint);
    }
    ct_fetch_over(fetcher, ct_block_tiles(tiling, block));
}

static const ct_layout *place_filter(const igemm_run *run, const ct_block *block, int64_t chunk,
                                     char *scratch, ct_product *product)
{
    const igemm_plan *plan = run->plan;
    const ct_tiling *tiling = &plan->tiling;
    const ct_operand *filter = &tiling->view.filter;
    if (plan->use == FILTER_STREAMED && product->columns % tiling->routines->lanes == 0) {
        product->b = ct_input(run->call, filter) + ct_block_offset(block, filter);
        return &plan->filter_in_place;
    }
    if (plan->use == FILTER_SHARED) {
        product->b = shared_panels(run, block, chunk);
    } else {
        ct_pack_vectors(tiling, run->call, block, scratch);
        product->b = scratch;
    }
    return &tiling->vectors;
}

static void run_item_in(const igemm_run *run, int64_t item, char *scratch)
{
    const ct_tiling *tiling = &run->plan->tiling;
    char *staged = scratch + tiling->sums.bytes, *panels = staged + tiling->source.bytes;
    ct_block block = {{0}, {0}};
    ct_select_output(tiling, item, &block);
    ct_fetcher fetcher;
    ct_product product = {
        .tiling = tiling,
        .c = tiling->buffers_sums
                 ? scratch
                 : (char *)run->call->out + ct_block_offset(&block, &tiling->view.result),
        .columns = block.count[CT_VIEW_COLUMN],
        .alpha = run->alpha,
        .beta = run->beta,
        .fetcher = &fetcher,
    };
    const int64_t chunks = ct_tiling_chunks(tiling);
    for (int64_t chunk = 0; chunk < chunks; chunk++, product.beta = 1) {
        ct_select_chunk(tiling, chunk, &block);
        const ct_layout *vectors = place_filter(run, &block, chunk, panels, &product);
        product.b_panel = vectors->panel;
        const ct_source source = ct_place_source(tiling, run->call, &block, staged);
        fetch_next(run, item, chunk, &block, &fetcher);
        ct_multiply_classes(&product, &block, source, vectors);
    }
    if (tiling->buffers_sums || !run->epilogue.is_plain)
        ct_store_sums(tiling, run->call, &run->epilogue, &block, product.c);
}

static void run_item(void *arg, int64_t item, int worker)
{
    const igemm_run *run = arg;
    const igemm_plan *plan = run->plan;
    run_item_in(run, item,
                (char *)run->call->workspace + plan->shared_bytes + worker * plan->worker_bytes);
}

static void run_item_on_stack(void *arg, int64_t item, int worker)
{
    (void)worker;
    _Alignas(64) char scratch[CT_STACK_SCRATCH_BYTES];
    run_item_in(arg, item, scratch);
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
    igemm_run run = {plan, call, call->workspace, ct_epilogue_of(kernel->problem, call), 1, 0};
    if (!plan->tiling.buffers_sums) {
        ct_epilogue *rest = &run.epilogue;
        run.alpha = rest->alpha, run.beta = rest->beta;
        rest->alpha = 1, rest->beta = 0;
        rest->is_plain = !rest->bias && rest->activation == CONVTUNE_IDENTITY;
    }
    if (call->packed_b && kernel->packed_b_bytes > 0)
        run.shared = (char *)call->packed_b;
    else if (plan->use == FILTER_SHARED)
        CT_TRY(pack(kernel, call, run.shared, error));
    return ct_parallel_for_workers(kernel, call, plan->schedule.workers,
                                   ct_tiling_outputs(&plan->tiling),
                                   plan->worker_bytes ? run_item : run_item_on_stack, &run, error);
}

/* ---- Planning -------------------------------------------------------------------------------- */

/* The most that a block may take. */
typedef struct block_limits {
    int64_t terms, filter_bytes, sums_bytes, scratch_bytes;
} block_limits;

static block_limits limits_of(const igemm_plan *plan, const ct_cpu_device *cpu)
{
    const ct_tiling *tiling = &plan->tiling;
    const int64_t l2 = cpu->l2_bytes, panel_row = tiling->width * 4;
    switch (plan->use) {
    case FILTER_STACK: {
        const int64_t in_scratch = 1 + tiling->stages_source + tiling->buffers_sums;
        const int64_t filter = CT_STACK_SCRATCH_BYTES / (in_scratch > 1 ? 3 : 1);
        return (block_limits){ct_min(filter / panel_row, 256), filter, l2 / 2,
                              CT_STACK_SCRATCH_BYTES};
    }
    case FILTER_STREAMED: return (block_limits){32, 128 << 10, l2 / 4, l2};
    default: return (block_limits){512, (l2 / 4096) << 10, (l2 / 1024) << 10, (l2 / 1024) << 10};
    }
}

static int64_t private_bytes(const igemm_plan *plan)
{
    const ct_tiling *tiling = &plan->tiling;
    return tiling->scratch_bytes - (plan->use == FILTER_SHARED ? tiling->vectors.bytes : 0);
}

/* Takes the most pixels that fit. False if those are too few to be worth a block. */
static bool fit_pixels(igemm_plan *plan, block_limits limits)
{
    ct_tiling *tiling = &plan->tiling;
    const int64_t columns = ct_round_up(tiling->block[CT_VIEW_COLUMN], tiling->width);
    const int64_t terms = ct_volume(tiling->view.size, CT_VIEW_WEIGHT);
    const int64_t products_per_item = INT64_C(1) << 33; /* so that cancelling is prompt */
    int64_t pixels = ct_min(limits.sums_bytes / 4, products_per_item / terms) / columns;
    for (pixels = ct_max(pixels, CT_TILE_ROWS);; pixels = pixels * 7 / 8) {
        ct_tiling_cut_box(tiling, CT_VIEW_PIXEL, pixels);
        ct_tiling_update(tiling);
        if (tiling->scratch_bytes <= limits.scratch_bytes)
            return true;
        pixels = ct_volume(tiling->block, CT_VIEW_PIXEL);
        if (pixels <= (ct_volume(tiling->block, CT_VIEW_TAP) > 1 ? 4 * CT_TILE_ROWS : 1))
            return false;
    }
}

static bool fit_blocks(igemm_plan *plan, const ct_cpu_device *cpu, ct_error *why)
{
    ct_tiling *tiling = &plan->tiling;
    const block_limits limits = limits_of(plan, cpu);
    /* A staged source serves all of a chunk's taps. One in place is best read in long runs. */
    const int64_t least_channels = tiling->stages_source ? 32 : 128;
    for (int64_t terms = limits.terms; terms > 0; terms /= 2) {
        ct_tiling_cut_weights(tiling, terms, least_channels);
        const int64_t columns = limits.filter_bytes / 4 / ct_volume(tiling->block, CT_VIEW_WEIGHT);
        const int64_t most = ct_min(columns, limits.sums_bytes / 4 / (8 * CT_TILE_ROWS));
        const int64_t buffered = tiling->buffers_sums ? limits.scratch_bytes / 4 / 256 : most;
        ct_tiling_cut(tiling, CT_VIEW_COLUMN, ct_max(ct_min(most, buffered), tiling->width),
                      tiling->width);
        if (!fit_pixels(plan, limits))
            continue;
        if (ct_tiling_chunks(tiling) > CT_MAX_CHAIN)
            return ct_decline(why, "its sums would be too long to be accurate");
        return true;
    }
    return ct_decline(why, "no block fits its scratch memory");
}

static bool choose_places(igemm_plan *plan, ct_error *why)
{
    ct_tiling *tiling = &plan->tiling;
    const ct_view *view = &tiling->view;
    const int64_t pixels = ct_volume(view->size, CT_VIEW_PIXEL);
    tiling->stages_source = !ct_source_suits_rows(view);
    tiling->buffers_sums = !ct_operand_is_vectors(view, &view->result);
    tiling->packs_vectors = true;
    tiling->keeps_panel = plan->use == FILTER_STREAMED;
    if (plan->use == FILTER_STREAMED &&
        !(ct_operand_is_vectors(view, &view->filter) && pixels <= 64))
        return ct_decline(why, "it is for few rows, and an f32 filter with neighbouring columns");
    if (plan->use == FILTER_SHARED && !view->filter.is_b)
        return ct_decline(why, "only b is packed ahead");
    return true;
}

static const char *const variants[] = {CT_DENSE_VARIANTS("private"), CT_DENSE_VARIANTS("shared"),
                                       CT_DENSE_VARIANTS("stack"), CT_DENSE_VARIANTS("stream"),
                                       NULL};

static convtune_status prepare(ct_kernel *kernel, ct_error *error)
{
    igemm_plan *plan = kernel->state;
    ct_tiling *tiling = &plan->tiling;
    const ct_cpu_device *cpu = ct_cpu(kernel->device);
    ct_view view;
    plan->use = (filter_use)ct_variant_kind(kernel);
    if (!ct_view_of(kernel->problem, &view, error) ||
        !ct_variant_start(kernel, view, tiling, error) || !choose_places(plan, error) ||
        !fit_blocks(plan, cpu, error))
        return CONVTUNE_UNSUPPORTED;
    plan->schedule = (ct_schedule){.splits = 1, .shares_vectors = plan->use == FILTER_SHARED};
    tiling->packs_vectors = plan->use != FILTER_STREAMED;
    ct_schedule_tiling(tiling, kernel, &plan->schedule);
    tiling->packs_vectors =
        tiling->packs_vectors || tiling->view.size[CT_VIEW_COLUMN] % tiling->routines->lanes != 0;
    ct_tiling_update(tiling);

    plan->filter_in_place = ct_layout_in_place(tiling, &tiling->view.filter);
    plan->panels = ct_ceil_div(tiling->view.size[CT_VIEW_COLUMN], tiling->width);
    if (plan->use == FILTER_SHARED) {
        const int64_t strips = tiling->view.size[CT_VIEW_GROUP] * ct_tiling_chunks(tiling);
        kernel->packed_b_bytes = ct_saturating_mul(strips, plan->panels * tiling->vectors.panel);
        plan->shared_bytes = ct_round_up(kernel->packed_b_bytes, CT_WORKSPACE_ALIGNMENT);
    }
    if (private_bytes(plan) > CT_STACK_SCRATCH_BYTES)
        plan->worker_bytes = ct_round_up(private_bytes(plan), CT_WORKSPACE_ALIGNMENT);
    kernel->workspace_bytes = plan->shared_bytes + plan->schedule.workers * plan->worker_bytes;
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
