/* The vector routines under the Winograd loops, compiled once for each instruction set. */
#pragma once

#include "core/algorithm.h"
#include "kernels/cpu/vector/dispatch.h"
#include "kernels/cpu/winograd/points.h"

enum {
    CT_WINOGRAD_LANES = 16, /* channels are padded to this many floats, a cache line */
    CT_WINOGRAD_LINE_BYTES = 64,
    CT_WINOGRAD_PANEL = 64,  /* columns of one product */
    CT_WINOGRAD_CELLS = 512, /* the most cells in a box */
};

/* ---- lines.c: one-dimensional transforms ----------------------------------------------------- */

typedef struct ct_winograd_strides {
    int64_t point, line, sheet;
} ct_winograd_strides;

/* Transforms sheets x lines x floats lines of values, which may lie where their results go. */
typedef struct ct_winograd_lines {
    const ct_winograd_points *points;
    int length; /* values on the side that is not at the points: n itself for spread() */
    const float *from;
    float *to;
    ct_winograd_strides from_stride, to_stride;
    int64_t sheets, lines, floats;
} ct_winograd_lines;

typedef void ct_winograd_lines_fn(const ct_winograd_lines *lines);
CT_ISA_DECLARE(ct_winograd_lines_fn, ct_winograd_to_points);
CT_ISA_DECLARE(ct_winograd_lines_fn, ct_winograd_from_points);

/* ---- copy.c: between a tensor and cells of f32 lanes ----------------------------------------- */

enum { CT_WINOGRAD_BOX_AXES = 4 };

/* Up to a vector of elements that are neighbours in the tensor, and their cells. */
typedef struct ct_winograd_span {
    int64_t offset;
    int32_t length;
    uint32_t used;                       /* a bit for each element that belongs to the box */
    int32_t cell[2 * CT_WINOGRAD_LANES]; /* with room to write a whole vector at any element */
} ct_winograd_span;

/* Elements of a tensor, each the first of several lanes that go side by side into one cell. */
typedef struct ct_winograd_box {
    int64_t count[CT_WINOGRAD_BOX_AXES], stride[CT_WINOGRAD_BOX_AXES];
    int64_t cell_stride[CT_WINOGRAD_BOX_AXES];
    int64_t lane_stride;
    /* Where lanes are not neighbours, the first copy lists the box here for the later ones. */
    ct_winograd_span *spans;
    int span_count;
} ct_winograd_box;

/* One copy of a box. A gather fills whole multiples of CT_WINOGRAD_LANES, with zeros at the end. */
typedef struct ct_winograd_copy {
    void *tensor;
    convtune_dtype dtype;
    int64_t offset, lanes;
    float *cells;
    /* A scatter applies this call's epilogue, if there is one. */
    const ct_problem *problem;
    const ct_call *call;
    int64_t bias_offset, bias_stride;
} ct_winograd_copy;

typedef void ct_winograd_copy_fn(ct_winograd_box *box, const ct_winograd_copy *copy);
CT_ISA_DECLARE(ct_winograd_copy_fn, ct_winograd_gather);
CT_ISA_DECLARE(ct_winograd_copy_fn, ct_winograd_scatter);

/* ---- multiply.c: the products at all points -------------------------------------------------- */

/* The longest running sum in registers. Longer ones would rule out the largest tiles. */
enum { CT_WINOGRAD_TERMS = 64 };

/* The register tile's, for host code that cannot include it. */
enum { CT_WINOGRAD_TILE_ROWS = 6 };

typedef struct ct_winograd_queue ct_winograd_queue;

/* sums[point][rows][columns] = a[point][rows][depth] b[point][depth][columns] */
typedef struct ct_winograd_product {
    const float *a, *b;
    float *sums;
    int64_t rows, columns, depth;
    int64_t a_row_stride, a_depth_stride; /* the rows of b and sums are packed */
    int64_t a_point_stride, b_point_stride, sums_point_stride;
    /* On each axis. At the points beyond those needed, b is zero. */
    int points[CT_SPATIAL], needed[CT_SPATIAL];
    bool accumulate;
    bool b_is_far;            /* rather than just written by this thread */
    ct_winograd_queue *queue; /* to prefetch meanwhile */
} ct_winograd_product;

typedef void ct_winograd_multiply_fn(const ct_winograd_product *product);
CT_ISA_DECLARE(ct_winograd_multiply_fn, ct_winograd_multiply);

/* Adds `count` arrays, `stride` apart, into the first, in a tree. */
typedef void ct_winograd_add_fn(float *arrays, int64_t floats, int64_t count, int64_t stride);
CT_ISA_DECLARE(ct_winograd_add_fn, ct_winograd_add);
