/* The one epilogue: out = activation(alpha * sum + (beta * out + bias)), in f32 or f64.
 *
 * A family decides which sums a thread finishes together and how it stores them, since that follows
 * from its registers. All arithmetic is here. */
#pragma once

#include "kernels/cuda/prelude.cuh"

namespace ct {

/* NaN stays NaN. */
CT_DEVICE float gelu(float x) { return 0.5F * x * (1 + erff(x * 0.70710678F)); }
CT_DEVICE double gelu(double x) { return 0.5 * x * (1 + erf(x * 0.70710678118654752)); }
CT_DEVICE float silu(float x) { return __fdividef(x, 1 + expf(-x)); }
CT_DEVICE double silu(double x) { return x / (1 + exp(-x)); }

template <class Real>
CT_DEVICE Real slope_of(const ct_cuda_epilogue &epilogue)
{
    return sizeof(Real) == 8 ? Real(epilogue.formula.slope) : epilogue.slope_f32;
}

/* Any activation but ReLU, which is left as it is. */
template <class Real, int count>
CT_DEVICE void activate_beyond_relu(convtune_activation activation, Real slope,
                                    Real (&values)[count])
{
    const auto each = [&](auto function) {
        CT_UNROLL
        for (Real &value : values)
            value = function(value);
    };
    if (activation == CONVTUNE_GELU)
        each([](Real x) { return gelu(x); });
    else if (activation == CONVTUNE_SILU)
        each([](Real x) { return silu(x); });
    else if (activation == CONVTUNE_RELU6)
        each([](Real x) { return x < 0 ? 0 : x > 6 ? 6 : x; });
    else if (activation == CONVTUNE_LEAKY_RELU)
        each([&](Real x) { return x < 0 ? slope * x : x; });
    else if (activation == CONVTUNE_HARDSWISH)
        each([](Real x) { return x >= 3 ? x : x * ((x < -3 ? 0 : x + 3) * Real(1.0 / 6)); });
}

template <class Real, int count>
CT_DEVICE void activate(convtune_activation activation, Real slope, Real (&values)[count])
{
    if (activation > CONVTUNE_RELU)
        return activate_beyond_relu(activation, slope, values);
    if (activation != CONVTUNE_RELU)
        return;
    CT_UNROLL
    for (Real &value : values)
        value = value < 0 ? 0 : value;
}

/* The part that is CT_LIGHT_EPILOGUE. bias[i % period] belongs to sums[i]. */
template <class Real, int count, int period>
CT_DEVICE void apply_light_epilogue(const ct_cuda_epilogue &epilogue, Real (&sums)[count],
                                    const Real (&bias)[period])
{
    const Real alpha = sizeof(Real) == 8 ? Real(epilogue.formula.alpha) : epilogue.alpha_f32;
    CT_UNROLL
    for (int i = 0; i < count; i++)
        sums[i] = alpha * sums[i] + bias[i % period];
    if (epilogue.formula.activation != CONVTUNE_RELU)
        return;
    CT_UNROLL
    for (Real &sum : sums)
        sum = sum < 0 ? 0 : sum;
}

/* Any epilogue. load_old(values) reads the output, and is not called if beta is 0. Each sum takes
 * about 60 instructions, so call this from a loop that is not unrolled far. */
template <class Real, int count, class LoadOld>
CT_DEVICE void apply_epilogue(const ct_cuda_epilogue &epilogue, Real (&sums)[count],
                              Real (&bias)[count], const LoadOld &load_old)
{
    const Real beta = sizeof(Real) == 8 ? Real(epilogue.formula.beta) : epilogue.beta_f32;
    Real old[count] = {};
    if (beta != 0)
        load_old(old);
    CT_UNROLL
    for (int i = 0; i < count; i++)
        bias[i] += beta * old[i];
    apply_light_epilogue(epilogue, sums, bias);
    if (epilogue.formula.activation > CONVTUNE_RELU)
        activate_beyond_relu(epilogue.formula.activation, slope_of<Real>(epilogue), sums);
}

template <class Real = float>
CT_DEVICE Real load_bias(const ct_cuda_epilogue &epilogue, int64_t offset)
{
    const ct_epilogue &formula = epilogue.formula;
    return formula.bias ? load_element<Real>(formula.bias_dtype, formula.bias, offset) : 0;
}

/* Finishes and stores one element of any type. Offsets count elements. */
template <class Real>
CT_DEVICE void finish(const ct_cuda_epilogue &epilogue, Real sum, int64_t offset,
                      int64_t bias_offset)
{
    Real value[] = {sum}, bias[] = {load_bias<Real>(epilogue, bias_offset)};
    apply_epilogue(epilogue, value, bias, [&](Real *old) {
        *old = load_element<Real>(epilogue.formula.dtype, epilogue.out, offset);
    });
    store_element(epilogue.formula.dtype, epilogue.out, offset, value[0]);
}

} // namespace ct
