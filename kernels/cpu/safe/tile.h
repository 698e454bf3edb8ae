/* One tile of cpu.safe's output. */
#pragma once

#include "kernels/cpu/safe/scalars.h"
#include "kernels/cpu/safe/view.h"
#include "kernels/cpu/vector/dispatch.h"

enum {
    CT_SAFE_ROWS = 96,
    CT_SAFE_ROW_BYTES = 256,
    CT_SAFE_STRIP_ROWS = 6,
    /* A longer sum keeps its totals in the second half of the rows. */
    CT_SAFE_SHORT_TERMS = 8192,
};

_Static_assert(CT_SAFE_ROW_BYTES / sizeof(float) <= CT_SAFE_RUN, "a tile's row is one run");

typedef struct ct_safe_tile {
    const ct_problem *problem;
    const ct_call *call;
    const ct_safe_view *view;
    int64_t batch, first_row, first_column;
    int rows, columns;
    /* With a gate's norm or a bias gradient: where the first column is in the vectors, and the
     * sums that this tile adds to. NULL if it leaves them to another. */
    int64_t sums_offset;
    ct_safe_totals *totals;
} ct_safe_tile;

/* Named for the type of their sums. */
typedef void ct_safe_tile_fn(const ct_safe_tile *tile);
CT_ISA_DECLARE(ct_safe_tile_fn, ct_safe_tile_f32);
CT_ISA_DECLARE(ct_safe_tile_fn, ct_safe_tile_f64);

/* Stores one row of a problem with a residual or a gate. The offsets are of its first column. */
void ct_safe_finish_row(const ct_safe_tile *tile, int64_t out_offset, int64_t bias_offset,
                        double values[CT_SAFE_RUN]);
