/* The sums of a fusion, from one thread's share to the finished vectors. Every merge has an order
 * that follows from the sizes alone, so the bits repeat.
 *
 * Statistics are kept as distances from a pivot near the mean, so a large mean cancels nothing. The
 * sums of a gate and of a bias gradient are the same four words, with a count of 0 and no pivot. */
#pragma once

#include "kernels/cuda/fusion_params.h"
#include "kernels/cuda/prelude.cuh"

namespace ct {

template <class Real>
struct Tally {
    Real count = 0, pivot = 0;
    Real first = 0, second = 0; /* the sums of the distances and of their squares */

    /* The first value is the pivot. If it is an outlier, that costs log2(count) bits, so a tally
     * takes a few hundred values at most before it is merged. */
    CT_DEVICE void add_value(Real value)
    {
        if (count == 0 && is_finite(value))
            pivot = value;
        add_later_value(value);
    }

    CT_DEVICE void add_later_value(Real value)
    {
        count += 1;
        first += value - pivot;
        second += (value - pivot) * (value - pivot);
    }

    CT_DEVICE void add_terms(Real to_first, Real to_second)
    {
        first += to_first;
        second += to_second;
    }

    /* The new pivot need only be near the mean, so a rough quotient serves. */
    CT_DEVICE void merge(Tally other)
    {
        const Real all = count + other.count;
        if (all > 0) {
            const Real base = count > 0 ? pivot : other.pivot;
            const Real excess = first + other.first + other.count * (other.pivot - base);
            const Real mean = base + excess * __fdividef(1, static_cast<float>(all));
            move_pivot(is_finite(mean) ? mean : base);
            other.move_pivot(pivot);
        }
        count = all;
        add_terms(other.first, other.second);
    }

private:
    static CT_DEVICE bool is_finite(Real value) { return fabs(value) < INFINITY; }

    CT_DEVICE void move_pivot(Real to)
    {
        const Real step = pivot - to;
        second += step * (2 * first + count * step);
        first += count * step;
        pivot = to;
    }
};

CT_DEVICE Tally<float> as_tally(const Quad &words)
{
    return {words[0], words[1], words[2], words[3]};
}

/* A tally in global memory, as accesses of 16 bytes. */
template <class Real>
using TallyWords = Vector<Vector<Real, 16 / sizeof(Real)>, CT_TALLY_WORDS * sizeof(Real) / 16>;

template <class Real>
CT_DEVICE void store_tally(void *tallies, int64_t index, const Tally<Real> &tally)
{
    auto *const to = static_cast<TallyWords<Real> *>(tallies)[index].elements;
    const auto words = bit_cast<TallyWords<Real>>(tally);
    CT_UNROLL
    for (unsigned i = 0; i < sizeof words / 16; i++)
        store_global(to + i, words[i]);
}

template <class Real>
CT_DEVICE Tally<double> load_tally(const void *tallies, int64_t index)
{
    const auto *const from = static_cast<const TallyWords<Real> *>(tallies)[index].elements;
    TallyWords<Real> words;
    CT_UNROLL
    for (unsigned i = 0; i < sizeof words / 16; i++)
        words[i] = load_input(from + i);
    const auto flat = bit_cast<Vector<Real, CT_TALLY_WORDS>>(words);
    return {flat[0], flat[1], flat[2], flat[3]};
}

/* The whole block calls this. Teams of `members` threads, which lie `step` apart, each merge their
 * tallies into that of member 0. It takes a tally of shared memory for each thread. */
template <class Real>
CT_DEVICE void merge_in_block(Tally<Real> &tally, int member, int members, int step)
{
    Real *const own = reinterpret_cast<Real *>(shared_memory()) + threadIdx.x;
    const int word = static_cast<int>(blockDim.x);
    int half = 1;
    while (2 * half < members)
        half *= 2;
    CT_NO_UNROLL
    for (int left = members; left > 1; left = half, half /= 2) {
        if (member >= half && member < left) {
            store_shared(own, tally.count);
            store_shared(own + word, tally.pivot);
            store_shared(own + 2 * word, tally.first);
            store_shared(own + 3 * word, tally.second);
        }
        __syncthreads();
        if (member + half < left) {
            const Real *const other = own + half * step;
            tally.merge({load_shared(other), load_shared(other + word),
                         load_shared(other + 2 * word), load_shared(other + 3 * word)});
        }
    }
    __syncthreads();
}

/* With no values, the mean and the variance are NaN. */
CT_DEVICE void write_results(const ct_tally_results &results, int64_t place,
                             const Tally<double> &tally)
{
    double first = tally.first, second = tally.second;
    if (results.kind == CT_TALLY_STATISTICS) {
        const double miss = first / tally.count, variance = second / tally.count - miss * miss;
        first = tally.pivot + miss;
        second = variance < 0 ? 0 : variance;
    }
    store_element(results.dtype, results.first, place, first);
    if (results.second)
        store_element(results.dtype, results.second, place, second);
}

} // namespace ct
