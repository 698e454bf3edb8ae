/* A fusion's share of kernel parameters. Both C and CUDA C++ include this.
 * A pointer is NULL where the problem lacks that operand. */
#pragma once

#include "kernels/cuda/params.h"

typedef struct ct_cuda_norm {
    const void *center, *scale, *shift;
} ct_cuda_norm;

typedef struct ct_cuda_prologue {
    ct_cuda_norm norm;
    const void *addend, *addend_scale;
    convtune_activation activation;
    float slope_f32;
    double slope;
} ct_cuda_prologue;

/* What a tally sums: see tally.cuh. */
typedef enum ct_tally_kind {
    CT_NO_TALLY,
    CT_TALLY_STATISTICS,
    CT_TALLY_GATE,
    CT_TALLY_BIAS_GRADIENT
} ct_tally_kind;

enum { CT_OUTPUT_FUSION = CT_WITH_RESIDUAL | CT_WITH_GATE | CT_WITH_STATISTICS };

/* What those features add to the epilogue. */
typedef struct ct_cuda_fusion {
    const void *residual, *gate_input;
    ct_cuda_norm gate_norm;
    convtune_activation gate_activation;
    ct_tally_kind kind;
    void *tallies; /* in the workspace, as [part][place]; a place is an element of the vectors */
} ct_cuda_fusion;

/* The vectors that tallies end in. */
typedef struct ct_tally_results {
    ct_tally_kind kind;
    convtune_dtype dtype;
    void *first, *second; /* the mean and the variance, or the sums; a bias gradient is `first` */
} ct_tally_results;

enum { CT_TALLY_WORDS = 4, CT_MERGE_THREADS = 256 };

typedef struct ct_merge_params {
    const void *tallies;
    ct_tally_results results;
    int64_t parts, places;
    int place_shift; /* a block takes 2^place_shift places, and its other threads share the parts */
} ct_merge_params;
