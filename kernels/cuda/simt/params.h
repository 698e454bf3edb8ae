/* The parameter of the SIMT kernels: every pass as one product, out[m, n] = sum over k of A B.
 *
 *                 m                    n         k                    A    B
 *     forward     images, pixels       filters   channels, taps       x    w
 *     dgrad       a phase's pixels     channels  filters, its taps    dy   w
 *     wgrad       channels, taps       filters   images, pixels       x    dy
 *
 * m and k each stand for four axes. An element of A has a position, the sum of m's and k's, and is
 * zero where that lies outside the tensor. */
#pragma once

#include "kernels/cuda/fusion_params.h"

enum {
    CT_SIMT_AXES = 4,
    CT_SIMT_STEP = 8,        /* values of k in shared memory at once */
    CT_SIMT_TERM_BATCH = 64, /* values of k that are decoded at once */
    CT_SIMT_RUN_TERMS = 512, /* in each run of a two-level sum */
};

/* The tile's rows and columns, a thread's, and the blocks that an SM should hold with one-level
 * and with two-level sums. */
#define CT_SIMT_TILES(X)                                                                           \
    X(128, 128, 8, 8, 2, 1)                                                                        \
    X(128, 64, 8, 8, 3, 2)                                                                         \
    X(64, 64, 8, 4, 4, 3)                                                                          \
    X(32, 32, 4, 4, 8, 8)

/* The one tile whose loaders apply prologues, in f32 and with two-level sums. Each such kernel is
 * another main loop to compile. */
enum { CT_SIMT_FUSING_ROWS = 128, CT_SIMT_FUSING_COLUMNS = 64 };

/* Two stages of both operands, which the epilogue reuses; then the tables of m and of k. */
#define CT_SIMT_STAGE_FLOATS(rows, columns) (CT_SIMT_STEP * ((rows) + (columns) + 8))
#define CT_SIMT_STAGING_FLOATS(rows, columns) (2 * CT_SIMT_STAGE_FLOATS(rows, columns) + 128)
#define CT_SIMT_SHARED_BYTES(rows, columns)                                                        \
    (4 * CT_SIMT_STAGING_FLOATS(rows, columns) + 20 * ((rows) + 2 * CT_SIMT_TERM_BATCH))

/* What one step along an axis adds. Offsets may wrap around where the position is outside. */
typedef struct ct_simt_axis {
    ct_divisor size;
    uint32_t a;
    uint32_t other; /* to the offset in out for an axis of m, and in B for one of k */
    uint32_t position[3];
} ct_simt_axis;

typedef struct ct_simt_index {
    ct_simt_axis axes[CT_SIMT_AXES]; /* fastest first */
    int count;
} ct_simt_index;

/* How threads walk a tile of A, B or out, in fours. */
typedef struct ct_simt_walk {
    bool along_first; /* neighbours in memory differ in m (A, out) or in n (B) */
    bool is_vector;   /* and four of them are one aligned access */
} ct_simt_walk;

/* What a value of m, n or k adds to a place in a prologue's vectors: value / below % size * stride.
 */
typedef struct ct_simt_digit {
    ct_divisor below, size;
    int stride;
} ct_simt_digit;

typedef struct ct_simt_prologue {
    ct_cuda_prologue formula;
    ct_simt_digit across, term; /* the first is of m for A, and of n for B */
    int group_places;
} ct_simt_prologue;

typedef struct ct_simt_params {
    const void *a, *b;
    ct_cuda_epilogue epilogue;
    ct_split_sums split; /* [split][group][m][n rounded up to 4]; no partials for one split */

    ct_simt_index m, k;
    ct_divisor n, m_tiles, n_tiles;
    int groups, bias_column, split_terms;
    uint32_t a_origin, b_origin, out_origin;
    uint32_t position_origin[3], position_limit[3];
    int a_group, b_group, out_group, bias_group; /* strides */
    int b_column, out_column;
    ct_simt_walk a_walk, b_walk, out_walk;
    ct_simt_prologue prologue[2];
} ct_simt_params;
