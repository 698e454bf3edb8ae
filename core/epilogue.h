/* What happens to a finished sum: out = activation(alpha * sum + beta * out + bias), and the
 * features by which a problem can differ from a plain product.
 * core/call.h derives it for a call. Both C and CUDA C++ include this. */
#pragma once

#include "convtune.h"

enum { CT_ACTIVATIONS = CONVTUNE_HARDSWISH + 1 };

/* The ways in which a call can differ from out = sum. A mask of 0 is *plain*. */
enum {
    /* These come with each call. */
    CT_WITH_ALPHA = 1 << 0, /* not 1 */
    CT_WITH_BETA = 1 << 1,  /* not 0 */
    CT_CALL_FEATURES = CT_WITH_ALPHA | CT_WITH_BETA,
    /* These belong to the problem. */
    CT_WITH_BIAS = 1 << 2,
    CT_WITH_RELU = 1 << 3,
    CT_WITH_GELU = 1 << 4,
    CT_WITH_SILU = 1 << 5,
    CT_WITH_RELU6 = 1 << 6,
    CT_WITH_LEAKY_RELU = 1 << 7,
    CT_WITH_HARDSWISH = 1 << 8,
    /* These are the parts of a convtune_fusion. Each stands for every scope and activation. */
    CT_WITH_A_PROLOGUE = 1 << 9,
    CT_WITH_B_PROLOGUE = 1 << 10,
    CT_WITH_RESIDUAL = 1 << 11,
    CT_WITH_GATE = 1 << 12,
    CT_WITH_STATISTICS = 1 << 13,
    CT_WITH_BIAS_GRADIENT = 1 << 14,

    /* Algorithms declare these sets, so a new feature joins none: it would be claimed unwritten. */
    CT_WITH_SCALING = CT_WITH_ALPHA | CT_WITH_BETA,
    CT_WITH_ACTIVATION = CT_WITH_RELU | CT_WITH_GELU | CT_WITH_SILU | CT_WITH_RELU6 |
                         CT_WITH_LEAKY_RELU | CT_WITH_HARDSWISH,
    CT_BASIC_EPILOGUE = CT_WITH_SCALING | CT_WITH_BIAS | CT_WITH_ACTIVATION,
    CT_WITH_PROLOGUES = CT_WITH_A_PROLOGUE | CT_WITH_B_PROLOGUE,
    CT_WITH_FUSION = CT_WITH_PROLOGUES | CT_WITH_RESIDUAL | CT_WITH_GATE | CT_WITH_STATISTICS |
                     CT_WITH_BIAS_GRADIENT,
};

typedef struct ct_epilogue {
    double alpha, beta;
    double slope; /* of a leaky ReLU */
    convtune_activation activation;
    convtune_dtype dtype; /* of out */
    convtune_dtype bias_dtype;
    unsigned features; /* those in use, of CT_BASIC_EPILOGUE */
    const void *bias;  /* NULL without one */
} ct_epilogue;
