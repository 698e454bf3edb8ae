/* The parameters of the kernels that slide a filter over a tile in shared memory. Both C and CUDA
 * C++ include this. Spatial arrays go depth, height, width, and strides count elements.
 *
 * The source is x, or dy in a data gradient. A tile of it is staged once, with its halo, and split
 * into one plane for each remainder of the stride. Neighbouring positions then read neighbouring
 * staged pixels, whatever the stride, and a tap is just an offset. A strided data gradient has one
 * phase for each remainder instead: a dense convolution with some of the taps. */
#pragma once

#include "kernels/cuda/fusion_params.h"

/* Positions in a strip; most threads in a block; blocks of that size on an SM, for sliding and
 * for the filter gradient. */
#define CT_DEPTHWISE_SHAPES(X) X(8, 256, 4, 4) X(14, 256, 2, 3)
#define CT_PLANAR_SHAPES(X) X(8, 256, 3, 3) X(14, 256, 2, 3)

/* Fragments of 16 columns in a job; a filter gradient's steps in a job; then threads and blocks as
 * above, for sliding and for the filter gradient. */
#define CT_BUNDLED_SHAPES(X) X(1, 9, 320, 2, 256, 2) X(2, 5, 256, 2, 256, 2) X(3, 3, 128, 3, 256, 2)

enum {
    CT_MAX_RUNS = 192,
    CT_MAX_PHASES = 36,
    CT_MAX_UNFOLDED = 64,
    CT_LONGEST_RUN = 7,
    CT_LINE_CHUNKS = 8, /* chunks of 16 bytes that span the banks of shared memory */
    CT_BANKS_BYTES = 16 * CT_LINE_CHUNKS,
    CT_ZEROS_BYTES = 2 * CT_BANKS_BYTES, /* reads begin at any bank, and go on for up to a line */
    CT_SLOT_WORDS = 33, /* a tap's weights for 32 lanes, padded to spread taps over the banks */
    CT_PLANAR_PIXEL_BYTES = 33 * 4,
    CT_FUSING_STRIP = 14, /* kernels with shorter strips have no registers left for a fusion */
    CT_JOB_PIXELS = 64,
    CT_PART_RUN = 8, /* parts of a filter gradient that are added in f32 */
};

/* For cuda.toeplitz: see cells.cuh. */
enum {
    CT_CELL_ROWS = 2,
    CT_CELL_COLUMNS = 8,
    CT_CELL_BYTES = CT_CELL_ROWS * CT_BANKS_BYTES + 16,
    CT_JOB_CELLS = 64,
    CT_MOST_ROW_STEPS = 31, /* each is a bit: see bits_below() */
    CT_LONG_ROUND = 8,      /* rows of a filter gradient whose sums fit a warp's registers */
    CT_TOEPLITZ_THREADS = 256,
    CT_TOEPLITZ_BLOCKS = 2,
};

/* A *piece* is the 1, 2 or 4 neighbours in a row that one aligned access moves, or else this: the
 * tensor is channels-last, and moves in chunks of channels. */
enum { CT_CHUNKED = 0 };

/* Taps of one filter row that read neighbouring staged pixels. */
typedef struct ct_run {
    uint16_t pixel, length;
    int16_t tap[3]; /* the first */
} ct_run;

typedef struct ct_sliding_phase {
    uint8_t first_run, end_run;
    uint8_t offset[3];
    int positions[3]; /* that lie inside the target */
} ct_sliding_phase;

/* What a block stages of a tensor. Pixel i of plane p comes from (position + i) * step + p + origin
 * along each axis, and is zero outside the tensor or beyond `extent`. */
typedef struct ct_staged_box {
    const void *data;
    int image_stride, channel_stride, channels;
    int size[3], stride[3], step[3], origin[3], extent[3], planes[3];
    ct_divisor pitch; /* pixels in a staged row */
    int plane_pixels, pixel_bytes, shared_offset;
} ct_staged_box;

/* Where results go: position * step + a phase's offset. */
typedef struct ct_target {
    ct_cuda_epilogue epilogue;
    int size[3], step[3];
    int stride[6], bias_stride[6]; /* by the problem's axes */
    int row_stride, column_stride; /* from one position to the next */
    int channel_stride;
    ct_divisor channels, group_channels;
    bool is_direct; /* it suits the fast stores, and its epilogue is light, with a channel's bias */
    int piece;      /* what they write at once: see CT_CHUNKED */
} ct_target;

typedef struct ct_filter {
    const void *data;
    void *packed;
    int size[3], stride[3];
    convtune_dtype dtype; /* of both inputs */
    int group_stride, source_stride, target_stride;
    int run_step;               /* from one tap of a run to the next */
    ct_divisor source_channels; /* in a group */
    ct_divisor height, width;
} ct_filter;

/* An item is a run with one of a group's source channels. */
typedef struct ct_depthwise_params {
    ct_divisor image_chunks, row_strips, longest_run;
    int set_images, strips, items, item_words, group_shift, band_shift;
    bool is_banded;
    bool is_by_words;     /* the pixels are not aligned chunks, which cp.async could copy */
    bool adds_runs_apart; /* the longest runs are summed by themselves, which shortens long sums */
    ct_divisor block_items; /* the rest are for the filter gradient */
    int shares;
} ct_depthwise_params;

/* The channels of a tensor that one block stages. */
typedef struct ct_slab {
    int step, channels; /* from one block to the next, and those that it needs */
    int staged;         /* with the zeros that fill its last fragment */
    bool is_chunked;    /* or else it is gathered by elements, */
    int sharers_shift;  /* and 2 to this many threads share a pixel */
} ct_slab;

/* Columns are the target's channels. A step is one fragment of staged channels under one tap: 32
 * bytes of them, or 16 channels in a filter gradient. */
typedef struct ct_bundled_params {
    ct_slab source, gradient;
    int columns, bundle_columns, bundle_bytes;
    ct_divisor slab_jobs, bundle_jobs; /* across the columns */
    ct_divisor tap_steps, bundle_groups;
    int pixels, steps;
    ct_divisor pixel_jobs;
    ct_divisor folded_width; /* a column is a channel, then a phase along the width and height */
    int row_channels;        /* staged channels that one group uses */
    bool is_unfolded;        /* a staged pixel holds the channels of a whole filter row */
    ct_divisor dilation;     /* of that row */
    uint32_t unfolded_offset[CT_MAX_UNFOLDED];
} ct_bundled_params;

/* Cells in shared memory, which are counted through columns, rows and images. */
typedef struct ct_cell_box {
    ct_divisor rows, columns;
    int cells, piece;
    int shared_offset, row_bytes, image_bytes, deck_bytes;
} ct_cell_box;

/* Pairs go height, width. A step leads from a cell of the target to one of the source. */
typedef struct ct_toeplitz_params {
    ct_cell_box source, second; /* the second has the tile's shape */
    int deck_shift, tile_images;
    int origin[2];        /* the pixel of the source's cell 0 */
    int first[2], end[2]; /* its cells that are not all padding */
    int steps[2], lead;
    ct_divisor dilation[2];
    ct_divisor table_pitch; /* for sliding */
    int table_words, first_weight;
    ct_divisor column_jobs; /* for the filter gradient */
    int round_rows, job_words;
} ct_toeplitz_params;

/* See fusion.cuh. */
typedef struct ct_sliding_fusion {
    ct_cuda_prologue prologue; /* of the source */
    ct_cuda_fusion output;
    int prologue_image_places, gate_image_places; /* strides of their vectors */
    int shared_offset;                            /* of the threads' tallies */
} ct_sliding_fusion;

typedef struct ct_sliding_params {
    ct_staged_box source, second; /* a filter gradient's dy, or a planar kernel's results */
    ct_target target;
    ct_filter filter;
    ct_sliding_fusion fusion;
    int images, tile_rows, tile_columns, tiles;
    ct_divisor tiles_along[3];
    ct_divisor sets;     /* of channels; blockIdx.x counts these, then parts of a filter gradient */
    int free_shared;     /* the first byte after the boxes */
    ct_split_sums split; /* [part][tap][channel of a group of x][channel of y] */
    int phase_count;
    union {
        ct_depthwise_params depthwise;
        ct_bundled_params bundled;
        ct_toeplitz_params toeplitz;
    };
    ct_sliding_phase phases[CT_MAX_PHASES];
    ct_run runs[CT_MAX_RUNS];
    int run_count;
} ct_sliding_params;
