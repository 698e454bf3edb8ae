/* Sets up a dense run's fusion, and shares the prefetching among its passes. */
#include "kernels/cpu/dense/fusing.h"

#include "kernels/cpu/dense/stage.h"

bool ct_keeps_fusion(ct_kernel *kernel, const ct_view *view, ct_error *why)
{
    if (view->paired_axis >= 0) /* the fusion layer knows no pairs */
        kernel->features &= ~(unsigned)(CT_WITH_PROLOGUES | CT_WITH_BIAS_GRADIENT);
    /* The parts follow the items, which are cut for the threads. */
    if (ct_sum_kind_of(kernel->problem))
        kernel->traits &= ~(unsigned)CT_DETERMINISTIC;
    const unsigned lacking = ct_fusion_features(&kernel->problem->fusion) & ~kernel->features;
    return !lacking || ct_decline(why, "does not support %s", ct_feature_name(lacking));
}

ct_dense_fusion ct_dense_fusion_of(const ct_kernel *kernel, const ct_call *call)
{
    return (ct_dense_fusion){
        {ct_input_fusion_of(kernel, call, CT_A), ct_input_fusion_of(kernel, call, CT_B)},
        .output = ct_output_fusion_of(kernel, call)};
}

int64_t ct_first_place(const ct_view_operand *operand, const ct_block *block)
{
    int64_t place = 0;
    for (int axis = 0; axis < CT_VIEW_AXES; axis++)
        place += block->first[axis] * operand->places[axis];
    return place;
}

int64_t ct_last_place(const ct_view_operand *operand, const ct_block *block)
{
    int64_t place = 0;
    for (int axis = 0; axis < CT_VIEW_AXES; axis++)
        place += (block->first[axis] + block->count[axis] - 1) * operand->places[axis];
    return place;
}

void ct_prefetch_input(ct_prefetcher *prefetcher, const ct_call *call,
                       const ct_dense_fusion *fusion, const ct_view_operand *input,
                       const ct_block *block)
{
    ct_prefetch_block(prefetcher, ct_input(call, input), input, block);
    if (input->companions > 0)
        ct_prefetch_block(prefetcher, fusion->inputs[input->is_b].operands.addend, input, block);
}

static float column_vectors(const ct_tiling *tiling, const ct_block *block)
{
    return (float)block->count[CT_VIEW_COLUMN] / (float)tiling->microkernels->lanes;
}

/* Of all tiles together, each of which takes a term for a few rows of one panel. */
static float count_steps(const ct_tiling *tiling, const ct_block *block)
{
    return (float)ct_volume(block->count, tiling->row_axis) / CT_TILE_ROWS *
           (float)ct_volume(block->count, tiling->term_axis) * tiling->density *
           (float)ct_ceil_div(block->count[CT_VIEW_COLUMN], tiling->width);
}

/* Plain copies of a vector that take as long as the block's passes. */
static float count_copies(const ct_tiling *tiling, const ct_block *block)
{
    const ct_view *view = &tiling->view;
    const ct_block footprint = ct_footprint(view, block, true);
    const int64_t source =
        ct_volume(footprint.count, CT_VIEW_PIXEL) * block->count[CT_VIEW_CHANNEL];
    return (float)source / (float)tiling->microkernels->lanes * view->source.fusion_copies +
           column_vectors(tiling, block) * ((float)ct_volume(block->count, tiling->term_axis) *
                                                ct_vector_operand(view)->fusion_copies +
                                            (float)ct_volume(block->count, tiling->row_axis) *
                                                ct_output_operand(view)->fusion_copies);
}

/* Gives each pass so many lines for each copy's worth of its work. */
static void give_shares(ct_dense_fusion *fusion, const ct_view *view, ct_prefetcher *prefetcher,
                        float lines)
{
    const ct_view_operand *inputs[] = {&view->source, ct_vector_operand(view)};
    for (int i = 0; i < CT_COUNT(inputs); i++)
        fusion->inputs[inputs[i]->is_b].share =
            (ct_fetch_share){prefetcher, lines * inputs[i]->fusion_copies};
    fusion->output.share =
        (ct_fetch_share){prefetcher, lines * ct_output_operand(view)->fusion_copies};
}

float ct_share_fetching(ct_prefetcher *prefetcher, const ct_tiling *tiling, const ct_block *block,
                        ct_dense_fusion *fusion)
{
    const float copy = 3;        /* multiply-adds, as CT_CPU_COPY */
    const float ample_steps = 4; /* for each line: memory then has time to spare during the tiles */
    const float steps = fusion ? count_steps(tiling, block) : 0;
    if (!fusion || prefetcher->lines == 0 ||
        (!tiling->streams && steps > ample_steps * (float)prefetcher->lines)) {
        if (fusion)
            give_shares(fusion, &tiling->view, NULL, 0);
        ct_prefetch_during(prefetcher, tiling, block);
        return 0;
    }
    const float panels = (float)ct_ceil_div(block->count[CT_VIEW_COLUMN], tiling->width);
    const float step = CT_TILE_ROWS * column_vectors(tiling, block) / panels;
    /* Strided tiles fetch only what they read themselves. */
    const float products = tiling->streams && tiling->view.solves_filter ? 0 : steps * step;
    const float lines =
        (float)prefetcher->lines / (copy * count_copies(tiling, block) + products + 1);
    give_shares(fusion, &tiling->view, prefetcher, lines * copy);
    prefetcher->pace =
        lines * step < 1 ? (int64_t)(lines * step * CT_CACHE_LINE) + 1 : CT_CACHE_LINE;
    return lines;
}
