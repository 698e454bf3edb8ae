/* A matrix product whose rows and terms each run over four axes, done in register tiles. */
#pragma once

#include "kernels/cpu/dense/stage.h"

/* Strides in bytes: in a, and in c for an axis of rows or in b for one of terms. */
typedef struct ct_product_axis {
    int64_t count, a, other;
} ct_product_axis;

/* c = alpha * a b + beta * c. An axis of terms may be empty. */
typedef struct ct_dense_product {
    const ct_tiling *tiling;
    const char *a, *b;
    char *c;
    ct_product_axis rows[4], terms[4]; /* outermost first */
    int64_t columns, b_panel;
    bool ends_in_twin;
    /* Optional, for a b of words that is not packed, and need not be readable beyond its columns.
     * The first tiles copy it here, as panels like those of tiling->vectors, for the others to
     * read. */
    char *copy;
    double alpha, beta;
    /* Optional, if the tiling streams: as in ct_stream. It then takes no `copy`. */
    const ct_epilogue *epilogue;
    int64_t bias;
    bool bypasses;
    ct_prefetcher *prefetcher; /* moved on after each tile */
    /* If not 0, streaming tiles work through the whole queue, at so many lines for each
     * multiply-add of a vector. A fusion queues more than their turns alone could fetch. */
    float fetched_lines;
    /* If the tiling stages batches: each passes through this prologue from its rows of `unstaged`
     * to the start of `a`. The rows are one run. */
    const ct_input_fusion *prologue;
    const ct_sheet *unstaged;
} ct_dense_product;

void ct_multiply(const ct_dense_product *product);
