/* The sums that a fusion gives: statistics, a gate's two gradients, or a bias gradient.
 *
 * Each work item adds to a *part* of its own in the workspace, which covers a window of samples and
 * channels in f64. The parts are merged in their order at the end of a run, so the bits depend on
 * how the items were cut, but not on which worker took them. */
#pragma once

#include "core/algorithm.h"

/* Each is also the number of arrays in a part. */
typedef enum ct_sum_kind {
    CT_NO_SUMS,
    CT_TOTALS,    /* a bias gradient */
    CT_GATE_SUMS, /* the shift's gradient, and the scale's */
    CT_MOMENTS,   /* the mean, the sum of squares around it, and the count */
} ct_sum_kind;

/* A *place* is an index into a fusion's vectors: sample * channels + channel, where the sample is 0
 * unless the scope is per sample. */
typedef struct ct_part {
    ct_sum_kind kind;
    int64_t first;             /* the window's lowest place */
    int64_t samples, channels; /* in the window */
    int64_t all_channels;
    _Alignas(CT_CACHE_LINE) double values[]; /* by array, sample and channel */
} ct_part;

static inline int64_t ct_part_length(const ct_part *part) { return part->samples * part->channels; }

/* How far apart in an array two places of the window lie, if they are `step` apart. */
static inline int64_t ct_part_step(const ct_part *part, int64_t step)
{
    if (step < part->all_channels)
        return step;
    /* A bias gradient takes all samples together, even if the prologue before it does not. */
    const int64_t samples = part->kind == CT_TOTALS ? 0 : step / part->all_channels;
    return samples * part->channels + step % part->all_channels;
}

typedef struct ct_partial_sums {
    ct_sum_kind kind;
    int64_t parts, part_bytes;
    int64_t samples, channels; /* of the whole */
    int64_t bytes;             /* of workspace, in whole cache lines; 0 without sums */
} ct_partial_sums;

ct_sum_kind ct_sum_kind_of(const ct_problem *problem);

/* The channels of each sample in the places of out, or of b for a bias gradient. */
int64_t ct_place_channels(const ct_problem *problem);

/* For so many parts, whose windows have at most so many samples and channels. */
ct_partial_sums ct_plan_sums(const ct_problem *problem, int64_t parts, int64_t samples,
                             int64_t channels);

/* Clears a part in `memory`, for the window from place `first` to place `last`. A run must open
 * each of its parts once. NULL if the problem has no sums. */
ct_part *ct_open_part(const ct_partial_sums *sums, void *memory, int64_t index, int64_t first,
                      int64_t last);

/* Merges the parts, and writes the call's vectors. It does nothing if the problem has no sums. */
convtune_status ct_merge_sums(const ct_partial_sums *sums, void *memory, const ct_kernel *kernel,
                              const ct_call *call, ct_error *error);

/* What that adds to an estimate. */
void ct_charge_merging(ct_kernel *kernel, const ct_partial_sums *sums);
