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
