/* Runs cpu.reduce. */
#include "kernels/cpu/dense/product.h"
#include "kernels/cpu/dense/reduce.h"
#include "kernels/cpu/parallel.h"

typedef struct reduce_run {
    const ct_reduce_state *state;
    const ct_call *call;
    ct_epilogue epilogue;
    double alpha, beta;            /* what the tiles apply in the epilogue's place */
    const ct_dense_fusion *fusion; /* NULL without one */
    void *bias_parts;
} reduce_run;

static const ct_layout *vector_layout(const ct_tiling *tiling)
{
    return tiling->tiles_pack ? &tiling->unpacked : &tiling->vectors;
}

/* Multiplies for the taps of `taps`, over those of the block's pixels that meet the first. */
static void multiply_taps(const ct_dense_product *whole, const ct_block *block,
                          const ct_block *taps, ct_source source)
{
    ct_dense_product product = *whole;
    const ct_tiling *tiling = product.tiling;
    for (int d = 0; d < CT_DIMS; d++) {
        const ct_window *window = &tiling->view.window[d];
        const int pixel = CT_VIEW_PIXEL + d, tap = CT_VIEW_TAP + d;
        const int64_t a = tiling->source.stride[pixel], b = vector_layout(tiling)->stride[pixel];
        const int64_t start = block->first[pixel] * window->stride +
                              taps->first[tap] * window->dilation - window->pad;
        const ct_range met =
            tiling->pads_source
                ? (ct_range){0, block->count[pixel]}
                : ct_part_inside(start, window->stride, block->count[pixel], window->input);
        if (met.count == 0)
            return;
        product.terms[d] = (ct_product_axis){met.count, window->stride * a, b};
        source.offset += (start + met.first * window->stride) * a;
        product.b += met.first * b;
        product.c += (taps->first[tap] - block->first[tap]) * tiling->sums.stride[tap];
        if (d > 0)
            product.rows[d - 1] =
                (ct_product_axis){taps->count[tap], window->dilation * a, tiling->sums.stride[tap]};
    }
    product.rows[3] =
        (ct_product_axis){block->count[CT_VIEW_CHANNEL], tiling->source.stride[CT_VIEW_CHANNEL],
                          tiling->sums.stride[CT_VIEW_CHANNEL]};
    product.a = source.data + source.offset;
    ct_multiply(&product);
}

static bool meets_padding(const ct_tiling *tiling, const ct_block *block, int d)
{
    const ct_window *window = &tiling->view.window[d];
    const int pixel = CT_VIEW_PIXEL + d, tap = CT_VIEW_TAP + d;
    const int64_t low =
        block->first[pixel] * window->stride + block->first[tap] * window->dilation - window->pad;
    const int64_t high = low + (block->count[pixel] - 1) * window->stride +
                         (block->count[tap] - 1) * window->dilation;
    return !tiling->pads_source && (low < 0 || high >= window->input);
}

/* Taps go together along a dimension unless padding gives them different pixels. */
static void multiply_from(const ct_dense_product *product, const ct_block *block, ct_block *taps,
                          ct_source source, int d)
{
    while (d < CT_DIMS && !meets_padding(product->tiling, block, d))
        d++;
    if (d == CT_DIMS) {
        multiply_taps(product, block, taps, source);
        return;
    }
    const int tap = CT_VIEW_TAP + d;
    taps->count[tap] = 1;
    for (int64_t i = 0; i < block->count[tap]; i++) {
        taps->first[tap] = block->first[tap] + i;
        multiply_from(product, block, taps, source, d + 1);
    }
}

/* Cuts the block into its inner pixels and those on either side, so that the former keep all their
 * taps together. The cuts follow the whole filter, since its blocks depend on the threads. */
static void multiply_parts(ct_dense_product *product, ct_block *block, ct_source source, int d)
{
    const ct_tiling *tiling = product->tiling;
    if (d == CT_DIMS || !tiling->cuts_borders) {
        ct_block taps = *block;
        multiply_from(product, block, &taps, source, 0);
        return;
    }
    const int pixel = CT_VIEW_PIXEL + d;
    const ct_range inner = ct_inner_pixels(&tiling->view, d);
    const int64_t first = block->first[pixel], end = first + block->count[pixel];
    const int64_t cuts[] = {first, ct_min(ct_max(inner.first, first), end),
                            ct_min(ct_max(inner.first + inner.count, first), end), end};
    const char *b = product->b;
    for (int i = 0; i < 3; i++) {
        if (cuts[i] == cuts[i + 1])
            continue;
        block->first[pixel] = cuts[i], block->count[pixel] = cuts[i + 1] - cuts[i];
        product->b = b + (cuts[i] - first) * vector_layout(tiling)->stride[pixel];
        multiply_parts(product, block, source, d + 1);
    }
    block->first[pixel] = first, block->count[pixel] = end - first;
    product->b = b;
}

/* After an output's last chunk, a worker most often starts on the following output. */
static void fetch_next(const reduce_run *run, int64_t output, int64_t chunk, const ct_block *block,
                       ct_prefetcher *prefetcher)
{
    const ct_tiling *tiling = &run->state->tiling;
    const ct_view *view = &tiling->view;
    const bool is_last = chunk + 1 == ct_tiling_chunks(tiling);
    if (is_last && (output + 1 == ct_tiling_outputs(tiling) || run->state->schedule.splits > 1))
        return;
    ct_block next = *block;
    if (is_last)
        ct_select_output(tiling, output + 1, &next);
    ct_select_chunk(tiling, is_last ? 0 : chunk + 1, &next);
    const ct_block footprint = ct_footprint(view, &next, true);
    ct_prefetch_input(prefetcher, run->call, run->fusion, &view->source, &footprint);
    ct_prefetch_input(prefetcher, run->call, run->fusion, &view->result, &next);
    ct_prefetch_during(prefetcher, tiling, block);
}

/* Of the outputs that read the same block of b, the first sums it. Each item has a part. */
static ct_part *open_part(const reduce_run *run, int64_t item, ct_block block)
{
    const ct_view *view = &run->state->tiling.view;
    const ct_view_operand *b = ct_summed_input(view);
    bool is_first = block.first[view->source.is_b ? CT_VIEW_COLUMN : CT_VIEW_CHANNEL] == 0;
    for (int d = 0; d < CT_DIMS; d++) {
        is_first &= block.first[CT_VIEW_TAP + d] == 0;
        block.count[CT_VIEW_PIXEL + d] = 1;
    }
    const int64_t first = ct_first_place(b, &block);
    ct_part *part = ct_open_part(&run->state->partial, run->bias_parts, item, first,
                                 is_first ? ct_last_place(b, &block) : first);
    return is_first ? part : NULL;
}

static void sum_chunks(const reduce_run *run, const ct_dense_fusion *fusion, int64_t output,
                       ct_block *block, int64_t first, int64_t end, char *sums, char *scratch)
{
    const ct_tiling *tiling = &run->state->tiling;
    const ct_view_operand *vectors = &tiling->view.result;
    char *panels = scratch + tiling->source.bytes;
    ct_runs queue[4];
    ct_prefetcher prefetcher;
    ct_dense_product product = {
        .tiling = tiling,
        .b = panels,
        .c = sums,
        .columns = block->count[CT_VIEW_COLUMN],
        .b_panel = vector_layout(tiling)->panel,
        .copy = tiling->packs_vectors && tiling->tiles_pack ? panels : NULL,
        .alpha = run->alpha,
        .beta = tiling->buffers_sums ? 1 : run->beta,
        .prefetcher = &prefetcher,
    };
    if (tiling->buffers_sums)
        memset(sums, 0, (size_t)tiling->sums.bytes);
    for (int64_t chunk = first; chunk < end; chunk++, product.beta = 1) {
        ct_select_chunk(tiling, chunk, block);
        if (!tiling->tiles_pack)
            ct_pack_vectors(tiling, run->call, fusion, block, panels);
        else
            product.b = ct_input(run->call, vectors) + ct_block_offset(block, vectors);
        const ct_source source = ct_place_source(tiling, run->call, fusion, block, scratch);
        prefetcher = ct_prefetcher_in(queue, CT_COUNT(queue));
        if (!tiling->streams)
            fetch_next(run, output, chunk, block, &prefetcher);
        multiply_parts(&product, block, source, 1);
        if (fusion && fusion->part && !ct_is_fused(ct_summed_input(&tiling->view)))
            ct_sum_input(tiling, run->call, fusion, ct_summed_input(&tiling->view), block);
    }
}

/* Items that share their pixels come together. Each output's parts lie together. */
static void run_item_in(const reduce_run *run, int64_t item, char *scratch)
{
    const ct_reduce_state *state = run->state;
    const ct_tiling *tiling = &state->tiling;
    const int64_t splits = state->schedule.splits, chunks = ct_tiling_chunks(tiling);
    const int64_t outputs = ct_tiling_outputs(tiling), bytes = tiling->sums.bytes;
    const int64_t output = item % outputs, split = item / outputs;
    const int64_t first = ct_share_start(chunks, splits, split);
    const int64_t end = ct_share_start(chunks, splits, split + 1);
    char *spare = scratch + tiling->source.bytes + tiling->vectors.bytes, *sums = spare;
    if (splits > 1)
        sums = (char *)run->call->workspace + (output * splits + split) * bytes;
    else
        spare += bytes;
    ct_block block = {{0}, {0}};
    ct_select_output(tiling, output, &block);
    if (!tiling->buffers_sums)
        sums = (char *)run->call->out + ct_block_offset(&block, &tiling->view.filter);
    ct_dense_fusion own, *fusion = run->fusion ? &own : NULL;
    if (fusion)
        own = *run->fusion, own.part = open_part(run, item, block);
    for (int64_t chunk = first; chunk < end; chunk += state->round_chunks) {
        sum_chunks(run, fusion, output, &block, chunk, ct_min(chunk + state->round_chunks, end),
                   chunk == first ? sums : spare, scratch);
        if (chunk > first)
            tiling->microkernels->staging->add(sums, 0, spare, 0, 1,
                                               ct_in_words(&tiling->view, bytes));
    }
    if (splits == 1 && (tiling->buffers_sums || !ct_is_plain(&run->epilogue)))
        ct_store_sums(tiling, run->call, &run->epilogue, &block, sums);
}

static void run_item(void *arg, int64_t item, int worker)
{
    const reduce_run *run = arg;
    const ct_reduce_state *state = run->state;
    run_item_in(run, item,
                (char *)run->call->workspace + state->parts_bytes + worker * state->worker_bytes);
}

static void run_item_on_stack(void *arg, int64_t item, int worker)
{
    (void)worker;
    _Alignas(64) char scratch[CT_STACK_SCRATCH_BYTES];
    run_item_in(arg, item, scratch);
}

static int64_t block_panels(const ct_tiling *tiling)
{
    return ct_ceil_div(tiling->block[CT_VIEW_COLUMN], tiling->width);
}

static int64_t panel_pieces(const ct_reduce_state *state)
{
    int64_t pieces = 1;
    for (int i = 0; i < 4; i++)
        pieces *= ct_ceil_div(state->tiling.block[CT_VIEW_WEIGHT + i], state->piece[i]);
    return pieces;
}

/* Narrows `block` to one of its steps along an axis. False if it ends before that. */
static bool narrow(ct_block *block, int axis, int64_t step, int64_t index)
{
    block->first[axis] += index * step;
    block->count[axis] = ct_min(step, block->count[axis] - index * step);
    return block->count[axis] > 0;
}

/* An item is one piece of one panel of one output. */
static void join_parts(void *arg, int64_t item, int worker)
{
    (void)worker;
    const reduce_run *run = arg;
    const ct_reduce_state *state = run->state;
    const ct_tiling *tiling = &state->tiling;
    const int64_t splits = state->schedule.splits, bytes = tiling->sums.bytes;
    const int64_t output = item / panel_pieces(state) / block_panels(tiling);
    const int64_t panel = item / panel_pieces(state) % block_panels(tiling);
    ct_block block = {{0}, {0}};
    ct_select_output(tiling, output, &block);
    if (!narrow(&block, CT_VIEW_COLUMN, tiling->width, panel))
        return;
    char *sums =
        (char *)run->call->workspace + output * splits * bytes + panel * tiling->sums.panel;
    int64_t length = ct_panel_row_bytes(tiling);
    for (int i = 3; i >= 0; i--) {
        const int axis = CT_VIEW_WEIGHT + i;
        const int64_t along = ct_ceil_div(tiling->block[axis], state->piece[i]),
                      index = item % along;
        if (!narrow(&block, axis, state->piece[i], index))
            return;
        sums += index * state->piece[i] * tiling->sums.stride[axis];
        length += (block.count[axis] - 1) * tiling->sums.stride[axis];
        item /= along;
    }
    tiling->microkernels->staging->add_parts(sums, ct_in_words(&tiling->view, length), splits,
                                             ct_in_words(&tiling->view, bytes), CT_MAX_CHAIN);
    ct_store_sums(tiling, run->call, &run->epilogue, &block, sums);
}

convtune_status ct_reduce_run(const ct_kernel *kernel, const ct_call *call, ct_error *error)
{
    const ct_reduce_state *state = kernel->state;
    const ct_dense_schedule *schedule = &state->schedule;
    const int64_t outputs = ct_tiling_outputs(&state->tiling);
    reduce_run run = {state, call, ct_epilogue_of(kernel->problem, call), .alpha = 1};
    ct_input_fusion inputs[2];
    const ct_dense_fusion fusion = {.inputs = inputs};
    if (ct_fusion_features(&kernel->problem->fusion)) {
        inputs[CT_A] = ct_input_fusion_of(kernel, call, CT_A);
        inputs[CT_B] = ct_input_fusion_of(kernel, call, CT_B);
        run.fusion = &fusion;
    }
    if (state->partial.kind)
        run.bias_parts = (char *)call->workspace + (kernel->workspace_bytes - state->partial.bytes);
    if (!state->tiling.buffers_sums)
        ct_leave_scaling_to_tiles(&run.epilogue, &run.alpha, &run.beta);
    CT_TRY(ct_parallel_for_workers(kernel, call, schedule->workers, outputs * schedule->splits,
                                   state->worker_bytes ? run_item : run_item_on_stack, &run,
                                   error));
    CT_TRY(ct_merge_sums(&state->partial, run.bias_parts, kernel, call, error));
    if (schedule->splits == 1)
        return CONVTUNE_OK;
    return ct_parallel_for_workers(kernel, call, schedule->workers,
                                   outputs * block_panels(&state->tiling) * panel_pieces(state),
                                   join_parts, &run, error);
}
