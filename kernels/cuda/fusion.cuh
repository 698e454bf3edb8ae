/* The arithmetic of prologues and gates, in f32 or f64. As with the epilogue, a family decides
 * which values a thread holds, and how it loads and stores them. */
#pragma once

#include "kernels/cuda/epilogue.cuh"
#include "kernels/cuda/tally.cuh"

namespace ct {

/* The vectors' values at one place. Without a norm, they change nothing. */
template <class Real>
struct Norm {
    Real center = 0, scale = 1, shift = 0, addend_scale = 0;
};

template <class Real>
CT_DEVICE Norm<Real> load_norm(const ct_cuda_norm &vectors, int64_t place)
{
    if (!vectors.scale)
        return {};
    return {load_input(static_cast<const Real *>(vectors.center) + place),
            load_input(static_cast<const Real *>(vectors.scale) + place),
            load_input(static_cast<const Real *>(vectors.shift) + place)};
}

template <class Real>
CT_DEVICE Norm<Real> load_norm(const ct_cuda_prologue &prologue, int64_t place)
{
    Norm<Real> norm = load_norm<Real>(prologue.norm, place);
    if (prologue.addend)
        norm.addend_scale = load_input(static_cast<const Real *>(prologue.addend_scale) + place);
    return norm;
}

/* norms[i % period] belongs to values[i]. The addends are 0 where there are none. */
template <class Real, int count, int period>
CT_DEVICE void apply_prologue(const ct_cuda_prologue &prologue, Real (&values)[count],
                              const Real (&addends)[count], const Norm<Real> (&norms)[period])
{
    CT_UNROLL
    for (int i = 0; i < count; i++) {
        const Norm<Real> &norm = norms[i % period];
        values[i] = norm.scale * (values[i] - norm.center) + norm.shift;
        values[i] += norm.addend_scale * addends[i];
    }
    activate(prologue.activation, sizeof(Real) == 8 ? Real(prologue.slope) : prologue.slope_f32,
             values);
}

/* One element of any type, after its prologue. */
template <class Real>
CT_DEVICE Real load_through(const ct_cuda_prologue &prologue, convtune_dtype dtype,
                            const void *data, int64_t offset, int64_t place)
{
    Real value[] = {load_element<Real>(dtype, data, offset)};
    const Real addend[] = {prologue.addend ? load_element<Real>(dtype, prologue.addend, offset)
                                           : 0};
    const Norm<Real> norm[] = {load_norm<Real>(prologue, place)};
    apply_prologue(prologue, value, addend, norm);
    return value[0];
}

CT_DEVICE float gelu_derivative(float x)
{
    return 0.5F * (1 + erff(x * 0.70710678F)) + x * 0.39894228F * expf(-0.5F * x * x);
}

CT_DEVICE double gelu_derivative(double x)
{
    return 0.5 * (1 + erf(x * 0.70710678118654752)) + x * 0.39894228040143268 * exp(-0.5 * x * x);
}

CT_DEVICE float sigmoid(float x) { return __fdividef(1, 1 + expf(-x)); }
CT_DEVICE double sigmoid(double x) { return 1 / (1 + exp(-x)); }

/* ct_gate() of core/activation.h, on each of the gradients. */
template <class Real, int count>
CT_DEVICE void multiply_by_derivative(convtune_activation activation, Real slope,
                                      const Real (&at)[count], Real (&gradients)[count])
{
    const auto each = [&](auto gate) {
        CT_UNROLL
        for (int i = 0; i < count; i++)
            gradients[i] = gate(at[i], gradients[i]);
    };
    if (activation == CONVTUNE_RELU)
        each([](Real x, Real g) { return x <= 0 ? 0 : g; });
    else if (activation == CONVTUNE_RELU6)
        each([](Real x, Real g) { return x <= 0 || x >= 6 ? 0 : g; });
    else if (activation == CONVTUNE_LEAKY_RELU)
        each([&](Real x, Real g) { return x > 0 ? g : slope * g; });
    else if (activation == CONVTUNE_HARDSWISH)
        each([](Real x, Real g) {
            return x <= -3 ? 0 : x < 3 ? g * (x * Real(1.0 / 3) + Real(0.5)) : g;
        });
    else if (activation == CONVTUNE_GELU)
        each([](Real x, Real g) { return g * gelu_derivative(x); });
    else if (activation == CONVTUNE_SILU)
        each([](Real x, Real g) { return g * sigmoid(x) * (1 + x * (1 - sigmoid(x))); });
}

/* Gates finished values, and calls add(i, first, second) with each one's terms of the two sums. */
template <class Real, int count, int period, class Add>
CT_DEVICE void apply_gate(const ct_cuda_epilogue &epilogue, const ct_cuda_fusion &fusion,
                          Real (&values)[count], const Real (&inputs)[count],
                          const Norm<Real> (&norms)[period], const Add &add)
{
    Real at[count];
    CT_UNROLL
    for (int i = 0; i < count; i++) {
        const Norm<Real> &norm = norms[i % period];
        at[i] = norm.scale * (inputs[i] - norm.center) + norm.shift;
    }
    multiply_by_derivative(fusion.gate_activation, slope_of<Real>(epilogue), at, values);
    CT_UNROLL
    for (int i = 0; i < count; i++) {
        add(i, values[i], values[i] * (inputs[i] - norms[i % period].center));
        values[i] *= norms[i % period].scale;
    }
}

/* What store_element() leaves in memory. */
template <class Real>
CT_DEVICE Real as_stored(convtune_dtype dtype, Real value)
{
    if (dtype == CONVTUNE_F64)
        return value;
    with_type(dtype, [&](auto zero) {
        value = to_float(from_float<decltype(zero)>(static_cast<float>(value)));
    });
    return value;
}

/* finish() with a fusion. The element joins `tally`, and `norm` is the gate's at its place. */
template <class Real, class Sum>
CT_DEVICE void finish_fused(const ct_cuda_epilogue &epilogue, const ct_cuda_fusion &fusion,
                            Real sum, int64_t offset, Real bias, const Norm<Real> &norm,
                            Tally<Sum> &tally)
{
    const convtune_dtype dtype = epilogue.formula.dtype;
    const auto load = [&](const void *data) { return load_element<Real>(dtype, data, offset); };
    Real value[] = {sum}, addend[] = {fusion.residual ? bias + load(fusion.residual) : bias};
    apply_epilogue(epilogue, value, addend, [&](Real *old) { *old = load(epilogue.out); });
    if (fusion.gate_input) {
        const Real input[] = {load(fusion.gate_input)};
        const Norm<Real> norms[] = {norm};
        apply_gate(epilogue, fusion, value, input, norms,
                   [&](int, Real first, Real second) { tally.add_terms(first, second); });
    }
    store_element(dtype, epilogue.out, offset, value[0]);
    if (fusion.kind == CT_TALLY_STATISTICS)
        tally.add_value(as_stored(dtype, value[0]));
}

} // namespace ct
