/* The activations and their derivatives in full precision. NaN stays NaN. */
#pragma once

#include "convtune.h"

#include <math.h>

#define CT_DEFAULT_SLOPE 0.01 /* as in PyTorch and JAX */

/* Whether it gives its argument or a constant, and its derivative is 0 or 1: nothing rounds. */
static inline bool ct_only_clamps(convtune_activation activation)
{
    return activation <= CONVTUNE_RELU || activation == CONVTUNE_RELU6;
}

/* `slope` is a leaky ReLU's. */
static inline double ct_activate(convtune_activation activation, double slope, double value)
{
    switch (activation) {
    case CONVTUNE_RELU: return value < 0 ? 0 : value;
    case CONVTUNE_GELU: return 0.5 * value * erfc(-value * M_SQRT1_2);
    case CONVTUNE_SILU: return value / (1 + exp(-value));
    case CONVTUNE_RELU6: return value < 0 ? 0 : value > 6 ? 6 : value;
    case CONVTUNE_LEAKY_RELU: return value < 0 ? slope * value : value;
    case CONVTUNE_HARDSWISH: return value >= 3 ? value : value * (value < -3 ? 0 : value + 3) / 6;
    case CONVTUNE_IDENTITY: break;
    }
    return value;
}

/* `gradient` times the derivative at `value`. As in PyTorch, a corner belongs to the flatter side
 * (but hardswish's at 3 to the right), and where the activation is flat even a NaN gives 0. */
static inline double ct_gate(convtune_activation activation, double slope, double value,
                             double gradient)
{
    switch (activation) {
    case CONVTUNE_RELU: return value <= 0 ? 0 : gradient;
    case CONVTUNE_GELU: {
        const double density = 0.5 * M_2_SQRTPI * M_SQRT1_2 * exp(-0.5 * value * value);
        return gradient * (0.5 * erfc(-value * M_SQRT1_2) + value * density);
    }
    case CONVTUNE_SILU: {
        const double sigmoid = 1 / (1 + exp(-value));
        return gradient * sigmoid * (1 + value * (1 - sigmoid));
    }
    case CONVTUNE_RELU6: return value <= 0 || value >= 6 ? 0 : gradient;
    case CONVTUNE_LEAKY_RELU: return value > 0 ? gradient : slope * gradient;
    case CONVTUNE_HARDSWISH:
        return value <= -3 ? 0 : value < 3 ? gradient * (value / 3 + 0.5) : gradient;
    case CONVTUNE_IDENTITY: break;
    }
    return gradient;
}
