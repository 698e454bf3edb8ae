/* The arithmetic of a ct_band_fusion, on one vector of channels.
 *
 * A band waits for memory, so it has time to redo a prologue for each block that reads an element.
 * Staging the tile instead takes about twice as long, as nothing then hides its reads. */
#pragma once

#include "kernels/cpu/grouped/band.h"
#include "kernels/cpu/grouped/lanes.h"

#include <math.h>

typedef enum fused_step { AS_IT_IS, CLAMPS, ADDS, GATES } fused_step;

typedef struct fusing {
    ct_vec center, scale, shift, addend_scale;
    ct_vec low, high; /* beyond which the activation is flat; NaN where it never is */
    ct_vec sums[2];   /* of a gate */
    int64_t partner;
    bool has_partner;
} fusing;

CT_INLINE ct_vec values_at(const float *vector, int64_t channel, float absent)
{
    return vector ? ct_vec_load(vector + channel) : ct_vec_splat(absent);
}

CT_INLINE fusing start_fusing(const ct_band_fusion *fusion, int64_t channel)
{
    return (fusing){values_at(fusion->center, channel, 0),
                    values_at(fusion->scale, channel, 1),
                    values_at(fusion->shift, channel, 0),
                    values_at(fusion->addend_scale, channel, 1),
                    ct_vec_splat(fusion->activation ? 0 : NAN),
                    ct_vec_splat(fusion->activation == CONVTUNE_RELU6 ? 6 : NAN),
                    .partner = fusion->partner,
                    .has_partner = fusion->has_partner};
}

CT_INLINE ct_vec load_partner(const fusing *with, const void *element)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    return ct_vec_load((const float *)((uintptr_t)element + (uintptr_t)with->partner));
}

CT_INLINE ct_vec load_element(fused_step step, const fusing *with, convtune_dtype dtype,
                              const void *element)
{
    const ct_vec value = ct_vec_load_as(dtype, element, 0, CT_LANES);
    if (step == AS_IT_IS)
        return value;
    const ct_vec normed = ct_vec_fma(with->scale, value - with->center, with->shift);
    if (step == CLAMPS)
        return ct_vec_min(with->high, ct_vec_max(with->low, normed));
    return __builtin_expect(with->has_partner, 1)
               ? ct_vec_fma(with->addend_scale, load_partner(with, element), normed)
               : normed;
}

/* What is stored in `element`. */
CT_INLINE ct_vec pass_gate(fusing *with, const void *element, ct_vec sum)
{
    if (__builtin_expect(!with->has_partner, 0))
        return sum;
    const ct_vec centered = load_partner(with, element) - with->center;
    const ct_vec normed = ct_vec_fma(with->scale, centered, with->shift);
    const ct_vec passed =
        ct_vec_select((normed <= with->low) | (normed >= with->high), ct_vec_zero(), sum);
    with->sums[0] += passed;
    with->sums[1] = ct_vec_fma(passed, centered, with->sums[1]);
    return passed * with->scale;
}

/* The vector that overlaps the one before it has a place of its own, after the whole ones. */
CT_INLINE float *gate_scratch_at(const ct_band *band, int64_t channel)
{
    return band->gate_scratch +
           (int64_t)((uint64_t)(channel + CT_LANES - 1) / CT_LANES) * 2 * CT_LANES;
}

CT_INLINE void keep_gate_sums(const ct_band *band, const fusing *with, int64_t channel)
{
    float *kept = gate_scratch_at(band, channel);
    CT_UNROLL
    for (int i = 0; i < 2; i++, kept += CT_LANES)
        ct_vec_store(kept, ct_vec_load(kept) + with->sums[i]);
}

CT_INLINE void clear_gate_sums(const ct_band *band)
{
    memset(band->gate_scratch, 0,
           (size_t)(gate_scratch_at(band, band->channels) - band->gate_scratch) * sizeof(float));
}

CT_INLINE void hand_in_gate_sums(const ct_band *band)
{
    for (int64_t channel = 0; channel < band->channels; channel += CT_LANES) {
        const int64_t first = ct_min(channel, band->channels - CT_LANES);
        const float *kept = gate_scratch_at(band, first);
        for (int i = 0; i < 2; i++, kept += CT_LANES)
            for (int64_t lane = channel - first; lane < CT_LANES; lane++)
                band->gate_sums[i][first + lane] += kept[lane];
    }
}
