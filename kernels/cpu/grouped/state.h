/* How a grouped convolution is cut up.
 *
 * Channels are cut into chunks and each image into tiles, so that a chunk's packed filter and a
 * tile share the second-level cache. An item of work is one chunk in one slice, which is a run of
 * tiles. A channels-last image is used where it lies; any other is staged as such, tile by tile.
 * So is an input that has a prologue. A fusion finishes each tile of the output while it is in L2.
 */
#pragma once

#include "kernels/cpu/device.h"
#include "kernels/cpu/grouped/band.h"
#include "kernels/cpu/grouped/strip.h"
#include "kernels/cpu/staging/fusion.h"

enum { CT_GROUPED_STACK_BYTES = 32 << 10 };

typedef struct ct_grouped_shape {
    const ct_problem *problem;
    const ct_tensor *source, *target;
    const ct_staging *staging;
    const ct_strip_kernel *kernel;
    ct_lane_mode mode;
    int64_t lanes, word_bytes;
    bool reads_halves;
    bool is_fused; /* the kernels then see only words, and the fusion layer does the rest */

    int64_t group_sources, group_targets; /* channels */
    int64_t unit_groups, units;
    int64_t word_sources; /* channels in a word of the packed filter: 2 for the bf16 instruction */

    /* A unit's packed filter has a row of `unit_words` for each tap and word of source channels. */
    int64_t taps, tap_stride; /* in w */
    int64_t unit_words, unit_pitch, tap_pitch, channel_pitch;

    ct_strip_window windows[CT_SPATIAL]; /* strips lie along the last */

    /* If not NULL, this runs each tile as a band, unless the call's epilogue needs strips. */
    const ct_band_kernel *band;
    bool band_fuses_source, band_fuses_target; /* in registers, so that only strips stage them */
    bool uses_bf16_instructions;               /* which take subnormals for zero */
} ct_grouped_shape;

typedef struct ct_grouped_state {
    ct_grouped_shape shape;
    int64_t tile[CT_SPATIAL], tiles_along[CT_SPATIAL], tiles;
    int64_t chunk_units, chunks, slices;
    int workers;

    /* Each worker's scratch memory holds these, in this order. A stage may be absent. */
    int64_t filter_words, source_words, target_words;
    bool stages_source, stages_target; /* in every tile, and not only at the tensor's end */
    bool uses_stack, prefetches, bypasses_cache;
    ct_partial_sums sums; /* with a part for each item */
} ct_grouped_state;

typedef struct ct_grouped_variant {
    int64_t filter_bytes, tile_bytes; /* to aim at */
    int64_t band_rows;                /* at most */
    bool uses_stack, prefetches, bypasses_cache;
    bool follows_threads; /* in a filter gradient's slices, and so in its last bits */
} ct_grouped_variant;

/* shape.c */
bool ct_grouped_shape_of(const ct_problem *problem, const ct_cpu_device *cpu,
                         ct_grouped_shape *shape, ct_error *why);
/* How far apart a filter's taps lie, if evenly. */
bool ct_tap_stride(const ct_tensor *w, int64_t *stride, ct_error *why);

/* Between neighbours among all groups' channels, where `axis` counts those of one group. */
static inline int64_t ct_channel_stride(const ct_tensor *tensor, int axis)
{
    return tensor->size[axis] > 1 ? tensor->stride[axis] : tensor->stride[CT_GROUP];
}

static inline bool ct_is_channels_last(const ct_tensor *tensor)
{
    return ct_channel_stride(tensor, CT_CHANNEL) == 1;
}

/* The channels that whole vectors cover in `units`, with `per_group` in each group. */
static inline int64_t ct_channels_touched(const ct_grouped_shape *shape, int64_t units,
                                          int64_t per_group)
{
    const int64_t per_unit = per_group * shape->unit_groups;
    return (units - 1) * per_unit + ct_round_up(per_unit, shape->lanes);
}

/* Between a stage's pixels: an odd number of vectors, which spreads them over the cache's sets. */
static inline int64_t ct_stage_pitch(const ct_grouped_shape *shape, int64_t channels)
{
    return (ct_ceil_div(channels, shape->lanes) | 1) * shape->lanes;
}

/* Whether the usual way through a tile, which is as a band if it can be, stages that image. */
static inline bool ct_usually_stages(const ct_grouped_state *state, bool is_source)
{
    return is_source ? state->stages_source && !state->shape.band_fuses_source
                     : state->stages_target && !state->shape.band_fuses_target;
}

/* Whether the fusion layer reads each tile of the output again. */
static inline bool ct_revisits_output(const ct_grouped_shape *shape)
{
    const ct_problem *problem = shape->problem;
    return shape->is_fused && problem->pass != CONVTUNE_WGRAD && !shape->band_fuses_target &&
           (ct_problem_features(problem) & (CT_FUSED_OUTPUT | CT_WITH_ACTIVATION));
}

/* tiling.c: fills in the state around its shape. */
bool ct_grouped_choose_tiles(ct_grouped_state *state, const ct_grouped_variant *variant,
                             ct_error *why);

int64_t ct_grouped_box_pixels(const ct_grouped_state *state, bool is_source); /* at most */

/* cost.c. The first is what waiting for memory adds to copy_bytes, where nothing is prefetched. */
double ct_unprefetched_bytes(const ct_cpu_device *cpu, double bytes);
struct ct_cpu_loop ct_grouped_loop(const ct_grouped_state *state, const ct_cpu_device *cpu);

/* filter.c: `units` of the filter, between the tensor and their packed form. */
void ct_grouped_pack_filter(const ct_grouped_shape *shape, const ct_call *call, ct_range units,
                            void *packed);
void ct_grouped_write_filter(const ct_grouped_shape *shape, const ct_call *call, ct_range units,
                             void *packed);

/* What all slices of one call share. */
typedef struct ct_grouped_run {
    const ct_grouped_state *state;
    const ct_call *call;
    ct_input_fusion inputs[2];
    ct_epilogue early;       /* the part of the epilogue that the kernels apply from registers */
    ct_output_fusion output; /* and the rest, which comes after each tile */
} ct_grouped_run;

typedef struct ct_grouped_slice {
    const ct_grouped_run *run;
    int64_t number;
    ct_range units;
    void *filter;        /* packed, of those units */
    void *stages;        /* with room for the source's and the target's */
    ct_part *part;       /* of a fusion's sums, or NULL */
    bool separates_taps; /* of short strips: see slide.h */
} ct_grouped_slice;

void ct_grouped_run_strips(const ct_grouped_slice *slice); /* tile.c */
void ct_grouped_run_bands(const ct_grouped_slice *slice);  /* band_walk.c */
