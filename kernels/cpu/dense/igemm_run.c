/* Runs cpu.igemm. */
#include "kernels/cpu/dense/classes.h"
#include "kernels/cpu/dense/igemm.h"
#include "kernels/cpu/dense/streams.h"
#include "kernels/cpu/parallel.h"

enum { NO_STRIP = -1 };

typedef struct igemm_run {
    const ct_igemm_state *state;
    const ct_tiling *tiling; /* one of the state's two */
    const ct_call *call;
    char *shared;
    ct_epilogue epilogue;
    double alpha, beta; /* what the tiles apply in the epilogue's place */
    bool tiles_finish;  /* they apply the rest of it too */
    bool bypasses;
    int64_t first_chunk;           /* of this round */
    const ct_dense_fusion *fusion; /* NULL without one */
    void *parts;
} igemm_run;

/* The shared filter is in the order group, chunk, panel. */
static char *shared_panels(const igemm_run *run, const ct_block *block, int64_t chunk)
{
    const ct_tiling *tiling = run->tiling;
    const int64_t row = block->first[CT_VIEW_GROUP] * ct_tiling_chunks(tiling) + chunk;
    const int64_t panel = row * run->state->panels + block->first[CT_VIEW_COLUMN] / tiling->width;
    return run->shared + panel * tiling->vectors.panel;
}

/* The columns that an item packs. */
static int64_t packed_columns(const ct_igemm_state *state)
{
    const ct_tiling *tiling = &state->tiling;
    const int64_t strips = tiling->blocks[CT_VIEW_GROUP] * ct_tiling_chunks(tiling);
    return ct_item_size(strips * tiling->view.size[CT_VIEW_COLUMN], tiling->block[CT_VIEW_COLUMN],
                        tiling->width, state->schedule.workers);
}

static void pack_item(void *arg, int64_t item, int worker)
{
    (void)worker;
    const igemm_run *run = arg;
    const ct_tiling *tiling = run->tiling;
    const int64_t chunks = ct_tiling_chunks(tiling), all = tiling->view.size[CT_VIEW_COLUMN];
    const int64_t columns = packed_columns(run->state), pieces = ct_ceil_div(all, columns);
    ct_block block;
    ct_select_output(tiling, 0, &block);
    ct_select_chunk(tiling, item % chunks, &block);
    block.first[CT_VIEW_GROUP] = item / chunks / pieces;
    block.first[CT_VIEW_COLUMN] = item / chunks % pieces * columns;
    block.count[CT_VIEW_COLUMN] = ct_min(columns, all - block.first[CT_VIEW_COLUMN]);
    ct_pack_vectors(tiling, run->call, NULL, &block, shared_panels(run, &block, item % chunks));
}

static void fetch_shared(const igemm_run *run, const ct_block *block, int64_t chunk,
                         ct_prefetcher *prefetcher)
{
    const ct_tiling *tiling = run->tiling;
    const int64_t panels = ct_ceil_div(block->count[CT_VIEW_COLUMN], tiling->width);
    const ct_copy words = {shared_panels(run, block, chunk), CONVTUNE_F32,
                           .lanes = {panels * tiling->vectors.panel / 4, .tensor = 1}};
    ct_prefetch_box(prefetcher, &words, 0);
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

static void start_item(const igemm_run *run, int64_t item, step *at)
{
    const ct_igemm_state *state = run->state;
    const ct_tiling *tiling = run->tiling;
    const int64_t bands = ct_schedule_bands(tiling, &state->schedule);
    const int64_t boxes = ct_volume(tiling->blocks, CT_VIEW_PIXEL);
    const int64_t column_blocks = tiling->blocks[CT_VIEW_COLUMN];
    const int64_t band = item % bands, strip = item / bands, group = strip / column_blocks;
    const int64_t first_box = group * boxes + ct_share_start(boxes, bands, band);
    at->item = item;
    at->strip = strip;
    at->chunk = run->first_chunk;
    at->box = 0;
    at->boxes = ct_share_start(boxes, bands, band + 1) - ct_share_start(boxes, bands, band);
    at->first_output = first_box * column_blocks + strip % column_blocks;
    select_block(tiling, at);
}

/* Goes on into the following item, which is most often the worker's next. False after the last. */
static bool advance(const igemm_run *run, step *at)
{
    const ct_igemm_state *state = run->state;
    if (++at->box == at->boxes)
        at->box = 0, at->chunk++;
    if (at->chunk < run->first_chunk + state->round_chunks)
        select_block(&state->tiling, at);
    else if (at->item + 1 < ct_schedule_items(&state->tiling, &state->schedule))
        start_item(run, at->item + 1, at);
    else
        return false;
    return true;
}

static void fetch_step(const igemm_run *run, const step *at, bool needs_filter,
                       ct_prefetcher *prefetcher)
{
    const ct_tiling *tiling = run->tiling;
    const ct_view *view = &tiling->view;
    if (needs_filter && run->state->use == CT_FILTER_SHARED)
        fetch_shared(run, &at->block, at->chunk, prefetcher);
    else if (needs_filter)
        ct_prefetch_input(prefetcher, run->call, run->fusion, &view->filter, &at->block);
    const ct_block footprint = ct_footprint(view, &at->block, true);
    if (!ct_streams_fetch_source(tiling))
        ct_prefetch_input(prefetcher, run->call, run->fusion, &view->source, &footprint);
    if (tiling->buffers_sums ? at->chunk + 1 == ct_tiling_chunks(tiling)
                             : !ct_streams_fetch_sums(tiling) && !run->bypasses)
        ct_prefetch_block(prefetcher, run->call->out, &view->result, &at->block);
}

static void fetch_for_finishing(const igemm_run *run, const ct_block *block,
                                ct_prefetcher *prefetcher)
{
    const ct_output_fusion *output = run->fusion->output;
    if (output->gate_input)
        ct_prefetch_block(prefetcher, output->gate_input, &run->tiling->view.result, block);
    if (output->residual)
        ct_prefetch_block(prefetcher, output->residual, &run->tiling->view.result, block);
}

static void pace_fetching(const igemm_run *run, const ct_block *block, ct_dense_product *product)
{
    const ct_tiling *tiling = run->tiling;
    if (!run->fusion || !tiling->streams) {
        ct_prefetch_during(product->prefetcher, tiling, block);
        return;
    }
    const float products =
        (float)(ct_volume(block->count, CT_VIEW_PIXEL) * ct_volume(block->count, CT_VIEW_WEIGHT)) *
        (float)block->count[CT_VIEW_COLUMN] * tiling->density / (float)tiling->microkernels->lanes;
    product->fetched_lines = (float)product->prefetcher->lines / (products + 1);
}

/* Sets the product's b, and returns its layout. */
static const ct_layout *place_filter(const igemm_run *run, const ct_dense_fusion *fusion,
                                     const step *at, bool is_packed, char *panels,
                                     ct_dense_product *product)
{
    const ct_tiling *tiling = run->tiling;
    const ct_view_operand *filter = &tiling->view.filter;
    product->copy = NULL;
    if (tiling->tiles_pack && !is_packed) {
        product->b = ct_input(run->call, filter) + ct_block_offset(&at->block, filter);
        product->copy = panels;
        return &tiling->unpacked;
    }
    if (run->state->use == CT_FILTER_SHARED)
        panels = shared_panels(run, &at->block, at->chunk);
    else if (!is_packed)
        ct_pack_vectors(tiling, run->call, fusion, &at->block, panels);
    product->b = panels;
    return &tiling->vectors;
}

/* In the round that finishes the item's sums. */
static ct_part *open_part(const igemm_run *run, const step *first)
{
    const ct_igemm_state *state = run->state;
    const ct_tiling *tiling = run->tiling;
    if (!state->partial.kind || run->first_chunk + state->round_chunks < ct_tiling_chunks(tiling))
        return NULL;
    step last = *first;
    last.box = first->boxes - 1;
    select_block(tiling, &last);
    return ct_open_part(&state->partial, run->parts, first->item,
                        ct_first_place(&tiling->view.result, &first->block),
                        ct_last_place(&tiling->view.result, &last.block));
}

/* `scratch` is the item's, and `is_packed` tells whether it holds this step's panels. */
static void multiply_step(const igemm_run *run, const ct_dense_fusion *fusion, const step *at,
                          bool is_packed, char *scratch, ct_dense_product *product)
{
    const ct_igemm_state *state = run->state;
    const ct_tiling *tiling = run->tiling;
    const ct_block *block = &at->block;
    char *staged = scratch + state->sums_bytes, *panels = staged + tiling->source.bytes;
    product->columns = block->count[CT_VIEW_COLUMN];
    const ct_layout *vectors = place_filter(run, fusion, at, is_packed, panels, product);
    product->b_panel = vectors->panel;
    product->ends_in_twin = ct_ends_in_twin(tiling, block);
    product->bias = ct_block_offset(block, &tiling->view.bias);
    product->beta = at->chunk == 0 ? run->beta : 1;
    product->c = tiling->buffers_sums
                     ? scratch + at->box * state->sums_step
                     : (char *)run->call->out + ct_block_offset(block, &tiling->view.result);
    const ct_source source = ct_place_source(tiling, run->call, fusion, block, staged);
    ct_sheet unstaged;
    if (tiling->stages_batches) {
        unstaged = ct_unstaged_source(tiling, run->call, fusion, block, staged);
        product->prologue = &fusion->inputs[CT_A], product->unstaged = &unstaged;
    }
    ct_multiply_classes(product, block, source, vectors);
    product->unstaged = NULL;
}

/* The scratch memory already holds the panels of `kept_strip`. Returns the item's own strip. */
static int64_t run_item_in(const igemm_run *run, int64_t item, char *scratch, int64_t kept_strip)
{
    const ct_tiling *tiling = run->tiling;
    const bool has_epilogue = !ct_is_plain(&run->epilogue);
    const bool stores = tiling->buffers_sums || (has_epilogue && !run->tiles_finish);
    ct_runs queue[6];
    ct_prefetcher prefetcher;
    ct_dense_product product = {
        .tiling = tiling,
        .alpha = run->alpha,
        .epilogue = has_epilogue && !stores ? &run->epilogue : NULL,
        .bypasses = run->bypasses,
        .prefetcher = &prefetcher,
    };
    step next;
    start_item(run, item, &next);
    ct_dense_fusion own, *fusion = run->fusion ? &own : NULL;
    if (fusion)
        own = *run->fusion, own.part = open_part(run, &next);
    const int64_t strip = next.strip;
    for (bool has_next = true; has_next && next.item == item;) {
        const step at = next;
        has_next = advance(run, &next);
        prefetcher = ct_prefetcher_in(queue, CT_COUNT(queue));
        const bool is_last = at.chunk + 1 == ct_tiling_chunks(tiling);
        if (is_last && fusion)
            fetch_for_finishing(run, &at.block, &prefetcher);
        if (has_next)
            fetch_step(run, &next, next.strip != at.strip || next.chunk != at.chunk, &prefetcher);
        pace_fetching(run, &at.block, &product);
        multiply_step(run, fusion, &at, at.box > 0 || at.strip == kept_strip, scratch, &product);
        if (is_last && ct_is_fused(&tiling->view.result))
            ct_finish_sums(tiling, run->call, fusion, &at.block, product.c);
        else if (is_last && stores)
            ct_store_sums(tiling, run->call, &run->epilogue, &at.block, product.c);
    }
    return strip;
}

/* A worker's memory starts with a cache line that tells which strip its panels hold. */
static int64_t *worker_memory(const igemm_run *run, int worker)
{
    const ct_igemm_state *state = run->state;
    return (int64_t *)((char *)run->call->workspace + state->shared_bytes +
                       worker * state->worker_bytes);
}

static void run_item(void *arg, int64_t item, int worker)
{
    const igemm_run *run = arg;
    int64_t *kept_strip = worker_memory(run, worker);
    const int64_t strip = run_item_in(run, item, (char *)kept_strip + CT_CACHE_LINE, *kept_strip);
    *kept_strip = run->state->schedule.keeps_vectors ? strip : NO_STRIP;
}

static void run_item_on_stack(void *arg, int64_t item, int worker)
{
    (void)worker;
    _Alignas(64) char scratch[CT_STACK_SCRATCH_BYTES];
    run_item_in(arg, item, scratch, NO_STRIP);
}

convtune_status ct_igemm_pack(const ct_kernel *kernel, const ct_call *call, void *packed_b,
                              ct_error *error)
{
    const ct_igemm_state *state = kernel->state;
    const ct_tiling *tiling = &state->tiling;
    const int64_t items = tiling->blocks[CT_VIEW_GROUP] * ct_tiling_chunks(tiling) *
                          ct_ceil_div(tiling->view.size[CT_VIEW_COLUMN], packed_columns(state));
    igemm_run run = {.state = state, .tiling = tiling, .call = call, .shared = packed_b};
    return ct_parallel_for_workers(kernel, call, state->schedule.workers, items, pack_item, &run,
                                   error);
}

static convtune_status run_round(const ct_kernel *kernel, igemm_run *run, ct_error *error)
{
    const ct_igemm_state *state = run->state;
    for (int worker = 0; worker < state->schedule.workers && state->worker_bytes > 0; worker++)
        *worker_memory(run, worker) = NO_STRIP;
    return ct_parallel_for_workers(kernel, run->call, state->schedule.workers,
                                   ct_schedule_items(&state->tiling, &state->schedule),
                                   state->worker_bytes ? run_item : run_item_on_stack, run, error);
}

convtune_status ct_igemm_run(const ct_kernel *kernel, const ct_call *call, ct_error *error)
{
    const ct_igemm_state *state = kernel->state;
    const ct_epilogue epilogue = ct_epilogue_of(kernel->problem, call);
    /* A residual and a gate come before any rounding or activation. */
    const bool tiles_finish = state->tiling.view.result.companions == 0 &&
                              (ct_only_with(epilogue.features, CT_WITH_ALPHA) ||
                               ct_streams_can_finish(&state->tiling, &epilogue));
    const bool narrows = tiles_finish && state->narrowing.narrows;
    igemm_run run = {state,
                     narrows ? &state->narrowing : &state->tiling,
                     call,
                     call->workspace,
                     epilogue,
                     .alpha = 1,
                     .tiles_finish = tiles_finish};
    run.bypasses = state->bypasses && tiles_finish && (uintptr_t)call->out % CT_CACHE_LINE == 0;
    if (!run.tiling->buffers_sums)
        ct_leave_scaling_to_tiles(&run.epilogue, &run.alpha, &run.beta);
    ct_input_fusion input;
    ct_output_fusion output;
    const ct_dense_fusion fusion = {&input, .output = &output};
    if (ct_fusion_features(&kernel->problem->fusion)) {
        input = ct_input_fusion_of(kernel, call, CT_A);
        output = ct_output_fusion_of(kernel, call);
        const bool is_done = tiles_finish && !run.tiling->buffers_sums;
        output.epilogue = is_done ? (ct_epilogue){.alpha = 1} : run.epilogue;
        run.fusion = &fusion;
    }
    if (state->partial.kind)
        run.parts = (char *)call->workspace + (kernel->workspace_bytes - state->partial.bytes);
    if (call->packed_b && kernel->packed_b_bytes > 0)
        run.shared = (char *)call->packed_b;
    else if (state->use == CT_FILTER_SHARED)
        CT_TRY(ct_igemm_pack(kernel, call, run.shared, error));
    for (; run.first_chunk < ct_tiling_chunks(&state->tiling);
         run.first_chunk += state->round_chunks)
        CT_TRY(run_round(kernel, &run, error));
    return ct_merge_sums(&state->partial, run.parts, kernel, call, error);
}
