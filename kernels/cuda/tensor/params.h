/* Parameters of the tensor-core kernels. Both C and CUDA C++ include this.
 *
 * Every pass is a product: out[row, column] = sum over depth of a[row, depth] * b[column, depth].
 * Each of the three indices is a number with four digits, such as (width, height, depth, image) or
 * (channel, tap across, tap down, tap in depth), so an address is a weighted sum of digits. */
#pragma once

#include "kernels/cuda/fusion_params.h"

enum {
    CT_DIGITS = 4,
    /* A strided data gradient is one product, or piece, for each offset within the stride. */
    CT_PIECES_PER_LAUNCH = 8,
    /* Channels are padded to units of this many, which move together. */
    CT_UNIT = 8,
    /* A row of shared memory, which covers each bank once. */
    CT_ROW_BYTES = 128,
    /* The depth of one pipeline stage. mma's is short, so that two blocks fit an SM of 100 KiB. */
    CT_MMA_STEP_BYTES = 64,
    CT_WGMMA_STEP_BYTES = CT_ROW_BYTES,
    CT_REPACK_THREADS = 256,
    CT_REPACK_TURNS = 8, /* repay loading a unit's vectors, and leave few tallies */
};

/* The bases of the three inner digits. The outermost digit is unbounded. */
typedef struct ct_radix {
    ct_divisor base[CT_DIGITS - 1];
} ct_radix;

/* The order of tiles: down a band of rows, then across, so that the blocks that run together
 * share their operands in L2; then bands, groups, splits of the depth, and pieces. */
typedef struct ct_tile_order {
    ct_radix radix; /* tiles in one output plane, groups, splits */
    ct_divisor band_tiles, band_rows, last_band_rows;
    int full_bands, tiles;
    int steps[CT_PIECES_PER_LAUNCH], steps_per_split[CT_PIECES_PER_LAUNCH];
} ct_tile_order;

/* Offsets along an axis count elements from its lowest address, so they fit in 32 bits. */
typedef struct ct_output_axis {
    ct_radix radix;
    uint32_t origin, stride[CT_DIGITS]; /* added modulo 2^32 */
    int size;
} ct_output_axis;

/* Where a product's columns lie among the places of a fusion's sums. The rows that one TileWriter
 * holds are a part. If samples have sums of their own, they share no part. */
typedef struct ct_output_sums {
    ct_divisor sample_parts;
    int first_part, piece_parts, group_parts; /* the last is 0 unless groups share their places */
    int places, sample_places, group_places;
} ct_output_sums;

/* Where results go: the caller's tensor, or f32 partial sums. Strides count elements. */
typedef struct ct_output {
    ct_cuda_epilogue epilogue;
    const void *old; /* what a store multiplies by beta: out, or a residual in its place */
    ct_cuda_fusion fusion;
    ct_output_sums sums;
    ct_output_axis rows, columns;
    int64_t group_stride, split_stride, bias_stride, bias_group_stride;
    int channels; /* values of the columns' innermost digit that are not padding */
    /* Rows come in runs of `padded_plane`, of which the first `plane` exist. */
    ct_divisor padded_plane;
    int plane;
    struct {
        int64_t offset;
        int limit[CT_DIGITS - 1]; /* values of the rows' inner digits that exist */
    } piece[CT_PIECES_PER_LAUNCH];
    uint32_t element_bytes;
    bool has_every_row; /* below rows.size */
    bool along_rows;    /* rows, not columns, are neighbours in memory */
    int vector_bytes;   /* 16 or 8 if that axis comes in such whole, aligned runs; otherwise 0 */
} ct_output;

/* Where a chunk lies, which is what one copy moves: 16 bytes, or fewer in a narrow kernel. Places
 * are added modulo 2^32.
 *
 * `position` packs the coordinates that can fall on padding. Each field has a guard bit on top,
 * which is set unless the coordinate is negative. The highest bit is a field of its own, for the
 * end of the depth. */
typedef struct ct_place {
    uint32_t offset; /* in chunks */
    uint32_t position;
} ct_place;

/* An index along the operand's contiguous axis counts chunks. */
typedef struct ct_mma_operand {
    const void *data;
    int64_t group_bytes;
    int last;               /* the highest index across: a row of a, or a column of b */
    uint32_t guards, sizes; /* the guard bits, and the image's sizes packed like a position */
    ct_radix across_radix;
    ct_divisor depth_base; /* of the innermost digit */
    ct_place across_step[CT_DIGITS], depth_step[CT_DIGITS];
    ct_place origin[CT_PIECES_PER_LAUNCH];
} ct_mma_operand;

/* What differs between pieces takes registers, while other parameters cost nothing. */
typedef struct ct_mma_piece {
    ct_divisor depth_base[2]; /* of the middle digits */
    int depth;
} ct_mma_piece;

typedef struct ct_mma_params {
    ct_tile_order order;
    ct_mma_operand a, b;
    ct_mma_piece piece[CT_PIECES_PER_LAUNCH];
    ct_output output;
    unsigned loop; /* one bit: see mma_tiles.h */
    bool is_bf16;
} ct_mma_params;

/* Copies any tensor to (outer, depth, height, width, group, channel), with padding of zeros. */
typedef struct ct_repack_params {
    const void *source;
    void *target;
    ct_radix threads; /* neighbouring units, neighbouring pixels, the other units */
    ct_radix pixel;   /* width, height, depth */
    ct_divisor units_per_group;
    int64_t pixel_stride[CT_DIGITS], group_stride, channel_stride;
    int pixels, units;
    int channels; /* in a group, without padding */

    /* For ct_tensor_repack_fused, in which a thread takes CT_REPACK_TURNS pixels. */
    convtune_dtype dtype;
    ct_cuda_prologue prologue;
    int sample_places, group_places; /* strides of the prologue's vectors */
    void *tallies;                   /* of a bias gradient, or NULL */
    int places;
} ct_repack_params;

/* Adds the partial sums of a split depth, in a fixed order, and finishes them. */
typedef struct ct_reduce_params {
    ct_split_sums split; /* [split][piece][group][row][unit of columns] */
    ct_radix radix;      /* units in a row, rows, groups */
    ct_output output;
} ct_reduce_params;
