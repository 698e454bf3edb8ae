/* cuda.safe: each output element is summed by one thread, or by one warp when the sums are long
 * and few. No atomics or stack; 64-bit indices; any strides and types. A fusion's sums for one
 * place are all taken by one block, in 4 KiB of shared memory, which any launch can have.
 * This module is loaded as a device opens, so it also holds the timer's kernel. */
#include "kernels/cuda/fusion.cuh"
#include "kernels/cuda/hold.cuh"
#include "kernels/cuda/safe/params.h"

namespace ct {
namespace {

/* Stands for operands whose types are read from the parameter. They are summed in f64. */
struct Any;

/* The same, but they pass through their prologues, and are summed in `Sum`. */
template <class Sum>
struct Fused;

template <class T>
constexpr bool is_fused = std::is_same_v<T, Fused<float>> || std::is_same_v<T, Fused<double>>;

template <class T>
using Real =
    std::conditional_t<std::is_same_v<T, Any> || std::is_same_v<T, Fused<double>>, double, float>;

/* Of a if `input` is 0, and of b if it is 1. */
template <class T, int input>
CT_DEVICE Real<T> load_operand(const ct_safe_params &p, int64_t offset, int64_t place)
{
    const convtune_dtype dtype = input ? p.b_dtype : p.a_dtype;
    const void *const data = input ? p.b : p.a;
    if constexpr (is_fused<T>)
        return load_through<Real<T>>(p.prologue[input], dtype, data, offset, place);
    else if constexpr (std::is_same_v<T, Any>)
        return load_element<double>(dtype, data, offset);
    else
        return to_float(load_input(static_cast<const T *>(data) + offset));
}

/* Short runs go into an f64 total, since one long f32 sum would miss the accuracy bound. */
template <class T>
struct Sum {
    static constexpr int run_terms = 256;
    double total = 0;
    Real<T> run = 0;
    int terms = 0;

    CT_DEVICE void add(Real<T> a, Real<T> b)
    {
        run += a * b;
        if (++terms == run_terms) {
            total += run;
            run = 0;
            terms = 0;
        }
    }
};

struct Element {
    int64_t a, b, out, bias;
    int64_t position[3], places[2];
};

CT_DEVICE Element locate(const ct_safe_params &p, uint64_t number)
{
    Element element = {0, 0, 0, 0, {p.windows[0].origin, p.windows[1].origin, p.windows[2].origin},
                       {}};
    CT_UNROLL
    for (const ct_safe_out_axis &axis : p.out) {
        if (axis.size == 1)
            continue;
        const auto index = static_cast<int64_t>(number % axis.size);
        number /= axis.size;
        element.a += index * axis.a;
        element.b += index * axis.b;
        element.out += index * axis.out;
        element.bias += index * axis.bias;
        element.places[0] += index * axis.places[0];
        element.places[1] += index * axis.places[1];
        CT_UNROLL
        for (int d = 0; d < 3; d++)
            element.position[d] += index * axis.position[d];
    }
    return element;
}

/* Adds the terms along axis `axis` of the sum and all later ones. */
template <class T, int axis>
CT_DEVICE void add_terms(const ct_safe_params &p, const Element &element, int lane, int64_t a,
                         int64_t b, Sum<T> &sum)
{
    const bool is_shared_out = p.team_axis == axis;
    const int first = is_shared_out ? lane : 0, step = is_shared_out ? 1 << p.team_shift : 1;
    if constexpr (axis == CT_SAFE_SUM_AXES - 1) {
        for (int64_t i = first; i < p.inner_size; i += step)
            sum.add(
                load_operand<T, 0>(p, a + i * p.inner_a, element.places[0] + i * p.inner_places[0]),
                load_operand<T, 1>(p, b + i * p.inner_b,
                                   element.places[1] + i * p.inner_places[1]));
    } else {
        const ct_safe_window &window = p.windows[axis];
        CT_NO_UNROLL
        for (int64_t i = first; i < window.size; i += step) {
            int64_t index = element.position[axis] + i * window.step;
            if (index < 0)
                continue;
            if (window.divisor != 1) {
                const int64_t position = index;
                index = static_cast<int64_t>(static_cast<uint64_t>(position) / window.divisor);
                if (index * window.divisor != position)
                    continue;
            }
            if (index < window.a_size)
                add_terms<T, axis + 1>(p, element, lane, a + index * window.a_stride,
                                       b + i * window.b, sum);
        }
    }
}

/* The whole team calls this. */
template <class T>
CT_DEVICE Real<T> sum_of(const ct_safe_params &p, const Element &element, int lane)
{
    Sum<T> sum;
    add_terms<T, 0>(p, element, lane, element.a, element.b, sum);
    double total = sum.total + sum.run;
    for (int distance = (1 << p.team_shift) / 2; distance > 0; distance /= 2)
        total += __shfl_xor_sync(~0U, total, distance);
    return static_cast<Real<T>>(total);
}

template <class T>
CT_DEVICE void convolve(const ct_safe_params &p)
{
    const int lane = static_cast<int>(threadIdx.x) & ((1 << p.team_shift) - 1);
    const int64_t teams = int64_t{gridDim.x} * CT_SAFE_THREADS >> p.team_shift;
    const int64_t team = (int64_t{blockIdx.x} * CT_SAFE_THREADS + threadIdx.x) >> p.team_shift;
    for (int64_t number = team; number < p.elements; number += teams) {
        const Element element = locate(p, number);
        const Real<T> sum = sum_of<T>(p, element, lane);
        if (lane == 0)
            finish(p.epilogue, sum, element.out, element.bias);
    }
}

/* Has add(element, chunk, tally) called by one team for each element, and writes any sums. */
template <class Add>
CT_DEVICE void walk_chunks(const ct_safe_params &p, const Add &add)
{
    constexpr int run_elements = 256;
    const int teams = CT_SAFE_THREADS >> p.team_shift;
    for (int64_t chunk = blockIdx.x; chunk < p.chunks; chunk += gridDim.x) {
        const int64_t end = min((chunk + 1) * p.chunk_elements, p.elements);
        int64_t number = chunk * p.chunk_elements + (threadIdx.x >> p.team_shift);
        Tally<double> total;
        while (number < end) {
            Tally<double> run;
            CT_NO_UNROLL
            for (int i = 0; i < run_elements && number < end; i++, number += teams)
                add(locate(p, number), chunk, run);
            total.merge(run);
        }
        if (!p.results.kind)
            continue;
        merge_in_block(total, threadIdx.x, CT_SAFE_THREADS, 1);
        if (threadIdx.x == 0)
            write_results(p.results, chunk, total);
    }
}

template <class Sum>
CT_DEVICE void convolve_fused(const ct_safe_params &p)
{
    const int lane = static_cast<int>(threadIdx.x) & ((1 << p.team_shift) - 1);
    walk_chunks(p, [&](const Element &element, int64_t place, Tally<double> &tally) {
        const Sum sum = sum_of<Fused<Sum>>(p, element, lane);
        if (lane == 0)
            finish_fused(p.epilogue, p.fusion, sum, element.out,
                         load_bias<Sum>(p.epilogue, element.bias),
                         load_norm<Sum>(p.fusion.gate_norm, place), tally);
    });
}

/* Statistics or a bias gradient, of a tensor that stands in the place of a. */
template <class Sum>
CT_DEVICE void sum_places(const ct_safe_params &p)
{
    walk_chunks(p, [&](const Element &element, int64_t, Tally<double> &tally) {
        const Sum value = load_operand<Fused<Sum>, 0>(p, element.a, element.places[0]);
        p.results.kind == CT_TALLY_STATISTICS ? tally.add_value(value) : tally.add_terms(value, 0);
    });
}

} // namespace
} // namespace ct

CT_KERNEL(ct_safe_f32, ct_safe_params, CT_SAFE_THREADS, 4, ct::convolve<float>)
CT_KERNEL(ct_safe_f16, ct_safe_params, CT_SAFE_THREADS, 4, ct::convolve<ct::f16>)
CT_KERNEL(ct_safe_bf16, ct_safe_params, CT_SAFE_THREADS, 4, ct::convolve<ct::bf16>)
CT_KERNEL(ct_safe_any, ct_safe_params, CT_SAFE_THREADS, 4, ct::convolve<ct::Any>)
CT_KERNEL(ct_safe_fused_f32, ct_safe_params, CT_SAFE_THREADS, 2, ct::convolve_fused<float>)
CT_KERNEL(ct_safe_fused_f64, ct_safe_params, CT_SAFE_THREADS, 2, ct::convolve_fused<double>)
CT_KERNEL(ct_safe_sums_f32, ct_safe_params, CT_SAFE_THREADS, 4, ct::sum_places<float>)
CT_KERNEL(ct_safe_sums_f64, ct_safe_params, CT_SAFE_THREADS, 4, ct::sum_places<double>)
