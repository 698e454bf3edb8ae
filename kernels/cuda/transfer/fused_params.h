/* The parameter of the fused transfer's kernels. */
#pragma once

#include "kernels/cuda/fusion_params.h"

enum {
    CT_FUSED_THREADS = 256,
    CT_FUSED_WIDTH_F32 = 4, /* neighbours that a thread takes together */
    CT_FUSED_WIDTH_F64 = 1,
    CT_FUSED_RUNS_AT_ONCE = 2, /* whose loads are in flight together */
    CT_FUSED_PLACE_AXES = 3,
    CT_FUSED_PIXEL_AXES = 6,
};

/* What a step along an axis adds to each offset. */
typedef struct ct_fused_steps {
    int64_t from, to;
    int64_t bias, prologue, gate, tally; /* 0 along the pixels */
} ct_fused_steps;

typedef struct ct_fused_axis {
    ct_divisor size;
    ct_fused_steps steps;
} ct_fused_axis;

/* Along *places* some vector changes, and along *pixels* none does. Both are listed fastest first.
 * The axis that is fastest in the target heads one of the lists, and there counts runs. */
typedef struct ct_fused_params {
    const void *from;
    convtune_dtype from_dtype;
    ct_cuda_prologue prologue;
    ct_cuda_epilogue epilogue;
    ct_cuda_fusion fusion;

    ct_fused_axis place_axes[CT_FUSED_PLACE_AXES], pixel_axes[CT_FUSED_PIXEL_AXES];
    int pixel_rank, places, pixels;
    ct_fused_steps within_run;
    int run_axis_size; /* in elements */
    bool runs_along_places;
    bool is_vector_from, is_vector_to; /* a run is one aligned access */
    bool stores;

    /* A block's threads are `across` places by `down` pixels, and each takes `turns` pixels. */
    int across_shift, down_shift, turns;
    ct_divisor place_blocks;
    int64_t part_tallies; /* that the blocks on the same pixels write */
} ct_fused_params;
