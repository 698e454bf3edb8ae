/* The GPU's transfer with a fusion. A thread takes *runs* of neighbours in the target, and stays at
 * its places while it goes down the pixels, so that their vectors and tallies are in registers.
 * Neighbouring threads take neighbouring runs:
 *
 *        channels-last: runs along places           NCHW: runs along pixels
 *                  places ->                               places ->
 *      pixels  | t0 t0 t0 t0 | t1 t1 t1 t1 |       pixels  | t0 | t2 |
 *         |    | t2 t2 t2 t2 | t3 t3 t3 t3 |          |    | t0 | t2 |  (four of each)
 *         v    | t0 t0 t0 t0 | t1 t1 t1 t1 |          v    | t1 | t3 |
 *
 * Whether a run is one access or several changes no bit of the sums. */
#include "kernels/cuda/fusion.cuh"
#include "kernels/cuda/transfer/fused_params.h"

namespace ct {
namespace {

constexpr int at_once = CT_FUSED_RUNS_AT_ONCE;

/* Where a run lies in the source or the target, and in the tensors that are laid out like it. */
struct Run {
    int64_t offset, step;
    int count; /* of the elements that exist */
    convtune_dtype dtype;
    bool is_vector;
};

/* A run as it was loaded. Halves are widened later, so that no load waits for the one before. */
template <class Real, int width>
struct Loaded {
    Vector<Real, width> words = {};

    CT_DEVICE void load(const void *data, const Run &run)
    {
        if (!data || run.count == 0)
            return;
        if constexpr (width == 4) {
            if (run.is_vector && run.dtype == CONVTUNE_F32) {
                words = load_global(as_vector<4>(static_cast<const float *>(data) + run.offset));
                return;
            }
            if (run.is_vector) {
                const auto *halves = static_cast<const uint16_t *>(data) + run.offset;
                const auto pairs = load_global(reinterpret_cast<const Vector<float, 2> *>(halves));
                words[0] = pairs[0], words[1] = pairs[1];
                return;
            }
        }
        CT_UNROLL
        for (int i = 0; i < width; i++)
            if (i < run.count)
                words[i] = load_element<Real>(run.dtype, data, run.offset + i * run.step);
    }

    CT_DEVICE void widen(Real *values, const Run &run) const
    {
        CT_UNROLL
        for (int i = 0; i < width; i++)
            values[i] = words[i];
        if constexpr (width == 4) {
            if (!run.is_vector || run.dtype == CONVTUNE_F32)
                return;
            const auto halves = bit_cast<Vector<uint16_t, 8>>(words);
            CT_UNROLL
            for (int i = 0; i < width; i++)
                values[i] = half_to_float(run.dtype, halves[i]);
        }
    }
};

template <class Real, int width>
CT_DEVICE void store_run(void *data, const Run &run, const Real (&values)[width])
{
    if constexpr (width == 4) {
        if (run.is_vector)
            return with_type(run.dtype, [&](auto zero) {
                using T = decltype(zero);
                store_global(as_vector<4>(static_cast<T *>(data) + run.offset),
                             narrow<T, 4>(values));
            });
    }
    CT_UNROLL
    for (int i = 0; i < width; i++)
        if (i < run.count)
            store_element(run.dtype, data, run.offset + i * run.step, values[i]);
}

/* One thread's places. */
template <class Real, int width>
class Column {
public:
    Tally<Real> tallies[width];
    ct_fused_steps at = {};
    int count; /* of the places that exist; all of a run along pixels is at the same one */

    CT_DEVICE Column(const ct_fused_params &params, int place) : p(params)
    {
        count = place < p.places ? width : 0;
        CT_UNROLL
        for (int i = 0; i < CT_FUSED_PLACE_AXES; i++) {
            const ct_fused_steps &steps = p.place_axes[i].steps;
            const int index = split_off(place, p.place_axes[i].size);
            if (i == 0 && p.runs_along_places)
                count = min(count, p.run_axis_size - index * width);
            at.from += index * steps.from, at.to += index * steps.to;
            at.bias += index * steps.bias, at.prologue += index * steps.prologue;
            at.gate += index * steps.gate, at.tally += index * steps.tally;
        }
        CT_UNROLL
        for (int i = 0; i < width; i++) {
            if (i >= count)
                continue;
            biases[i] = load_bias<Real>(p.epilogue, at.bias + i * p.within_run.bias);
            norms[i] = load_norm<Real>(p.prologue, at.prologue + i * p.within_run.prologue);
            gates[i] = load_norm<Real>(p.fusion.gate_norm, at.gate + i * p.within_run.gate);
        }
    }

    /* What one run needs from memory. */
    struct Fetched {
        Run from, to;
        Loaded<Real, width> value, addend, residual, gate_input;
    };

    CT_DEVICE Fetched fetch(int pixel) const
    {
        Fetched run = {{at.from, p.within_run.from, 0, p.from_dtype, p.is_vector_from},
                       {at.to, p.within_run.to, 0, p.epilogue.formula.dtype, p.is_vector_to},
                       {},
                       {},
                       {},
                       {}};
        int existing = pixel < p.pixels ? count : 0;
        CT_NO_UNROLL
        for (int i = 0; i < p.pixel_rank; i++) {
            const int index = split_off(pixel, p.pixel_axes[i].size);
            if (i == 0 && !p.runs_along_places)
                existing = min(existing, p.run_axis_size - index * width);
            run.from.offset += index * p.pixel_axes[i].steps.from;
            run.to.offset += index * p.pixel_axes[i].steps.to;
        }
        run.from.count = run.to.count = existing;
        run.value.load(p.from, run.from);
        run.addend.load(p.prologue.addend, run.from);
        run.residual.load(p.fusion.residual, run.to);
        run.gate_input.load(p.fusion.gate_input, run.to);
        return run;
    }

    CT_DEVICE void finish(const Fetched &run)
    {
        if (run.to.count == 0)
            return;
        Real values[width], others[width];
        run.value.widen(values, run.from);
        run.addend.widen(others, run.from);
        apply_prologue(p.prologue, values, others, norms);
        run.residual.widen(others, run.to);
        CT_UNROLL
        for (int i = 0; i < width; i++)
            others[i] += biases[i];
        apply_epilogue(p.epilogue, values, others, [&](Real *old) {
            Loaded<Real, width> loaded;
            loaded.load(p.epilogue.out, run.to);
            loaded.widen(old, run.to);
        });
        if (p.fusion.gate_input) {
            run.gate_input.widen(others, run.to);
            apply_gate(p.epilogue, p.fusion, values, others, gates,
                       [&](int i, Real first, Real second) {
                           if (i < run.to.count)
                               tallies[i].add_terms(first, second);
                       });
        }
        if (p.stores)
            store_run(p.epilogue.out, run.to, values);
        if (p.fusion.kind != CT_TALLY_STATISTICS && p.fusion.kind != CT_TALLY_BIAS_GRADIENT)
            return;
        CT_UNROLL
        for (int i = 0; i < width; i++) {
            const Real stored = as_stored(run.to.dtype, values[i]);
            if (i < run.to.count)
                p.fusion.kind == CT_TALLY_STATISTICS ? tallies[i].add_value(stored)
                                                     : tallies[i].add_terms(stored, 0);
        }
    }

private:
    const ct_fused_params &p;
    Real biases[width] = {};
    Norm<Real> norms[width], gates[width];
};

template <class Real, int width>
CT_DEVICE void transfer(const ct_fused_params &p)
{
    const int thread = threadIdx.x, across = 1 << p.across_shift, down = 1 << p.down_shift;
    const int own_across = p.runs_along_places ? thread & (across - 1) : thread >> p.down_shift;
    const int own_down = p.runs_along_places ? thread >> p.across_shift : thread & (down - 1);
    int part = blockIdx.x;
    Column<Real, width> column(p, split_off(part, p.place_blocks) * across + own_across);

    /* Two runs are fetched together, and finished by one copy of the code. */
    int pixel = part * p.turns * down + own_down;
    const int end = column.count > 0 ? min(p.pixels, pixel + p.turns * down) : 0;
    CT_NO_UNROLL
    for (; pixel < end; pixel += at_once * down) {
        static_assert(at_once == 2);
        auto run = column.fetch(pixel);
        const auto next = column.fetch(pixel + down);
        CT_NO_UNROLL
        for (int i = 0; i < at_once; i++, run = next)
            column.finish(run);
    }
    if (!p.fusion.kind)
        return;

    /* Registers cannot be indexed, so the tallies move up one by one. */
    Tally<Real> total;
    CT_NO_UNROLL
    for (int i = 0; i < width; i++) {
        total.merge(column.tallies[0]);
        CT_UNROLL
        for (int j = 1; j < width; j++)
            column.tallies[j - 1] = column.tallies[j];
        if (!p.runs_along_places && i + 1 < width)
            continue;
        merge_in_block(total, own_down, down, p.runs_along_places ? across : 1);
        if (own_down == 0 && i < column.count)
            store_tally(p.fusion.tallies,
                        part * p.part_tallies + column.at.tally + i * p.within_run.tally, total);
        total = {};
    }
}

} // namespace
} // namespace ct

CT_KERNEL(ct_transfer_fused_f32, ct_fused_params, CT_FUSED_THREADS, 2,
          ct::transfer<float, CT_FUSED_WIDTH_F32>)
CT_KERNEL(ct_transfer_fused_f64, ct_fused_params, CT_FUSED_THREADS, 2,
          ct::transfer<double, CT_FUSED_WIDTH_F64>)
