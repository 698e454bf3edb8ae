/* The few routines of the dense algorithms that are compiled for each instruction set. */
#pragma once

#include "kernels/cpu/vector/epilogue.h"
#include "kernels/cpu/vector/tile.h"

/* How a tensor's elements become the 4-byte words that the register tile multiplies. */
typedef enum ct_word {
    CT_WORD_AS_IS, /* an f32, or two neighbouring bf16 */
    CT_WORD_FROM_F16,
    CT_WORD_FROM_BF16,
    CT_WORD_PAIR, /* two bf16 that lie apart */
    CT_WORD_LONE, /* one bf16, paired with zero */
} ct_word;

/* Strides in bytes, but the bias's in elements. */
typedef struct ct_copy_axis {
    int64_t count, tensor, scratch, bias;
} ct_copy_axis;

/* A copy between a tensor and scratch memory, in which `inner` runs along neighbouring words. It is
 * fast if the tensor's neighbours lie along `inner` too, or else along `middle`. */
typedef struct ct_copy {
    char *tensor, *scratch;
    int64_t bias;
    ct_copy_axis outer, middle, inner;
    int64_t unit; /* bytes between the tensor's neighbours */

    /* For loading. */
    ct_word word;
    int64_t partner;
    bool fills_vectors; /* follow `inner` with zeros, up to a whole vector */

    const ct_epilogue *epilogue; /* for storing */
} ct_copy;

typedef struct ct_dense_routines {
    int lanes, tile_columns;
    const ct_tile_set *f32_tiles, *copying_tiles;
    const ct_tile_set *pair_tiles; /* may be NULL */
    void (*load)(const ct_copy *copy);
    void (*store)(const ct_copy *copy);
    /* Adds `rows` runs of `count` floats, each `*_step` floats after the last. */
    void (*add)(float *to, int64_t to_step, const float *from, int64_t from_step, int64_t rows,
                int64_t count);
} ct_dense_routines;

CT_ISA_DECLARE(const ct_dense_routines, ct_dense);
