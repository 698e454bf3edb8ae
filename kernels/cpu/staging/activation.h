/* The activations and their derivatives of core/activation.h, a vector at a time. */
#pragma once

#include "core/activation.h"
#include "kernels/cpu/vector/vector.h"

CT_INLINE ct_vec ct_vec_abs(ct_vec x) { return (ct_vec)((ct_vec_bits)x & (~(ct_real_bits)0 >> 1)); }

CT_INLINE ct_vec ct_vec_relu(ct_vec x) { return ct_vec_max(ct_vec_zero(), x); }

CT_INLINE ct_vec ct_vec_relu6(ct_vec x) { return ct_vec_min(ct_vec_splat(6), ct_vec_relu(x)); }

#ifdef CT_F64

/* Series as short as f32's would lose half of the digits, so these are libm's. */
CT_INLINE ct_vec ct_vec_activate_smoothly(convtune_activation activation, ct_vec x)
{
    for (int lane = 0; lane < CT_LANES; lane++)
        x[lane] = ct_activate(activation, 0, x[lane]);
    return x;
}

CT_INLINE ct_vec ct_vec_smooth_derivative(convtune_activation activation, ct_vec x)
{
    for (int lane = 0; lane < CT_LANES; lane++)
        x[lane] = ct_gate(activation, 0, x[lane], 1);
    return x;
}

#else

/* e^-x for x >= 0, as 2^n e^r with |r| at most ln(2) / 2. What would be subnormal gives 0. */
CT_INLINE ct_vec ct_vec_exp_minus(ct_vec x)
{
    const float rounder = 0x1.8p23F + 127; /* leaves n, biased, in the sum's low bits */
    const ct_vec shifted = x * -1.44269504F + rounder;
    const ct_vec n = shifted - rounder;
    const ct_vec r = (n * -0.693359375F - x) + n * 2.12194440e-4F;
    const ct_vec tail = 1.0F / 24 + r * (1.0F / 120 + r * (1.0F / 720));
    const ct_vec series = 1 + r * (1 + r * (0.5F + r * (1.0F / 6 + r * tail)));
    return ct_vec_select(x > 86.0F, ct_vec_zero(), series * (ct_vec)((ct_vec_bits)shifted << 23));
}

/* The normal distribution up to x, given e^(-x^2 / 2). erfc follows Abramowitz and Stegun's 7.1.26,
 * whose error is under 1.5e-7. */
CT_INLINE ct_vec ct_vec_normal_share(ct_vec x, ct_vec bell)
{
    const ct_vec t = 1 / (1 + 0.3275911F * (ct_vec_abs(x) * 0.707106781F));
    const ct_vec high = 1.421413741F + t * (-1.453152027F + t * 1.061405429F);
    const ct_vec series = t * (0.254829592F + t * (-0.284496736F + t * high));
    const ct_vec tail = 0.5F * series * bell;
    return ct_vec_select(x < 0.0F, tail, 1 - tail);
}

CT_INLINE ct_vec ct_vec_bell(ct_vec x)
{
    const ct_vec z = x * 0.707106781F;
    return ct_vec_exp_minus(z * z);
}

/* GELU or SiLU. */
CT_INLINE ct_vec ct_vec_activate_smoothly(convtune_activation activation, ct_vec x)
{
    if (activation == CONVTUNE_GELU)
        return x * ct_vec_normal_share(x, ct_vec_bell(x));
    const ct_vec decay = ct_vec_exp_minus(ct_vec_abs(x));
    return x * ct_vec_select(x < 0.0F, decay, ct_vec_splat(1)) / (1 + decay);
}

CT_INLINE ct_vec ct_vec_smooth_derivative(convtune_activation activation, ct_vec x)
{
    if (activation == CONVTUNE_GELU) {
        const ct_vec bell = ct_vec_bell(x);
        return ct_vec_normal_share(x, bell) + x * (0.398942280F * bell); /* 1 / sqrt(2 pi) */
    }
    const ct_vec decay = ct_vec_exp_minus(ct_vec_abs(x));
    const ct_vec high = 1 / (1 + decay), low = decay * high; /* the sigmoids of |x| and -|x| */
    return ct_vec_select(x < 0.0F, low, high) + x * (low * high);
}

#endif

/* All of the code is copied into the caller, so `activation` should be a constant. */
CT_INLINE ct_vec ct_vec_activate_inline(convtune_activation activation, ct_real slope, ct_vec x)
{
    switch (activation) {
    case CONVTUNE_RELU: return ct_vec_relu(x);
    case CONVTUNE_RELU6: return ct_vec_relu6(x);
    case CONVTUNE_LEAKY_RELU: return ct_vec_select(x < 0, slope * x, x);
    case CONVTUNE_HARDSWISH:
        return ct_vec_select(x >= 3, x, x * (ct_vec_relu(x + 3) * (ct_real)(1.0 / 6)));
    case CONVTUNE_GELU:
    case CONVTUNE_SILU: return ct_vec_activate_smoothly(activation, x);
    case CONVTUNE_IDENTITY: break;
    }
    return x;
}

CT_OUT_OF_LINE ct_vec ct_vec_activate_any(convtune_activation activation, ct_real slope, ct_vec x)
{
    return ct_vec_activate_inline(activation, slope, x);
}

CT_INLINE ct_vec ct_vec_activate(convtune_activation activation, ct_real slope, ct_vec x)
{
    if (activation == CONVTUNE_IDENTITY)
        return x;
    return activation == CONVTUNE_RELU ? ct_vec_relu(x) : ct_vec_activate_any(activation, slope, x);
}

/* As ct_gate(). Here too `activation` should be a constant. */
CT_INLINE ct_vec ct_vec_gate_inline(convtune_activation activation, ct_real slope, ct_vec x,
                                    ct_vec gradient)
{
    switch (activation) {
    case CONVTUNE_RELU: return ct_vec_select(x <= 0, ct_vec_zero(), gradient);
    case CONVTUNE_RELU6: return ct_vec_select((x <= 0) | (x >= 6), ct_vec_zero(), gradient);
    case CONVTUNE_LEAKY_RELU: return ct_vec_select(x > 0, gradient, slope * gradient);
    case CONVTUNE_HARDSWISH: {
        const ct_vec curved = gradient * (x * (ct_real)(1.0 / 3) + (ct_real)0.5);
        return ct_vec_select(x <= -3, ct_vec_zero(), ct_vec_select(x < 3, curved, gradient));
    }
    case CONVTUNE_GELU:
    case CONVTUNE_SILU: return gradient * ct_vec_smooth_derivative(activation, x);
    case CONVTUNE_IDENTITY: break;
    }
    return gradient;
}
