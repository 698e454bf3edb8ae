/* Brings tiles of A and B from global memory, by way of registers, into shared memory.
 *
 * Taking m or k apart into its axes costs three divisions, so each value is decoded once a block,
 * into a table in shared memory. A load then costs two look-ups and a test of the position. */
#pragma once

#include "kernels/cuda/fusion.cuh"
#include "kernels/cuda/ptx.cuh"
#include "kernels/cuda/simt/params.h"

namespace ct::simt {

/* A value of m or k, as A sees it. */
struct alignas(16) Place {
    uint32_t offset, position[3];
};

struct Decoded {
    Place place;
    uint32_t other; /* its offset in out or B */
};

/* Outside every tensor, whatever valid position is added to it. */
constexpr uint32_t far_away = 1U << 31;

CT_DEVICE Decoded decode(const ct_simt_index &index, int value)
{
    Decoded decoded = {};
    CT_UNROLL
    for (int i = 0; i < CT_SIMT_AXES; i++) {
        const ct_simt_axis &axis = index.axes[i];
        const uint32_t steps = i + 1 < CT_SIMT_AXES ? split_off(value, axis.size) : value;
        decoded.place.offset += steps * axis.a;
        decoded.other += steps * axis.other;
        CT_UNROLL
        for (int d = 0; d < 3; d++)
            decoded.place.position[d] += steps * axis.position[d];
    }
    return decoded;
}

/* The block's part of the product. */
struct Share {
    int group, first_row, first_column, first_term, terms;
};

/* The tile's rows, and a ring of two batches of terms. */
template <int rows>
struct Tables {
    static constexpr int ring = 2 * CT_SIMT_TERM_BATCH;
    Place row_places[rows], term_places[ring];
    int out_offsets[rows], b_offsets[ring];

    CT_DEVICE void set_row(const ct_simt_params &p, const Share &share, int row)
    {
        Decoded decoded = decode(p.m, share.first_row + row);
        decoded.place.offset += p.a_origin + share.group * p.a_group;
        CT_UNROLL
        for (int d = 0; d < 3; d++)
            decoded.place.position[d] += p.position_origin[d];
        if (share.first_row + row >= p.m.count)
            decoded.place.position[0] = far_away;
        store_shared(&row_places[row], decoded.place);
        store_shared(&out_offsets[row], static_cast<int>(decoded.other + p.out_origin));
    }

    /* `term` counts from the share's first. */
    CT_DEVICE void set_term(const ct_simt_params &p, const Share &share, int term)
    {
        Decoded decoded = decode(p.k, share.first_term + term);
        if (term >= share.terms)
            decoded.place = {0, {0, far_away, 0}};
        store_shared(&term_places[term & (ring - 1)], decoded.place);
        store_shared(&b_offsets[term & (ring - 1)], static_cast<int>(decoded.other + p.b_origin));
    }
};

/* Each source says whether element (x, term + i) exists, and gives its offset. `term` is a multiple
 * of 4, and i is below 4. */
template <int rows>
struct SourceA {
    const ct_simt_params &p;
    const Tables<rows> *tables;

    CT_DEVICE bool find(int row, int term, int i, int &offset) const
    {
        const Place m = load_shared(&tables->row_places[row]);
        const Place k = load_shared(&tables->term_places[term & (Tables<rows>::ring - 1)] + i);
        offset = static_cast<int>(m.offset + k.offset);
        return (m.position[0] + k.position[0] < p.position_limit[0]) &
               (m.position[1] + k.position[1] < p.position_limit[1]) &
               (m.position[2] + k.position[2] < p.position_limit[2]);
    }
};

template <int rows>
struct SourceB {
    const ct_simt_params &p;
    const Tables<rows> *tables;
    const Share &share;

    CT_DEVICE bool find(int column, int term, int i, int &offset) const
    {
        const uint32_t n = share.first_column + column;
        const uint32_t base = load_shared(&tables->b_offsets[term & (Tables<rows>::ring - 1)] + i);
        offset = static_cast<int>(base + n * p.b_column + share.group * p.b_group);
        return (n < p.n.divisor) & (term + i < share.terms);
    }
};

/* One operand's tile of `width` by CT_SIMT_STEP, kept in shared memory as floats at [term][x].
 * Each thread carries four elements at a time. */
template <class T, int width, int threads>
class Loader {
public:
    /* Neighbouring threads read neighbouring memory, in single elements or in vectors. */
    CT_DEVICE explicit Loader(ct_simt_walk how) : walk(how)
    {
        const unsigned id = threadIdx.x;
        if (walk.along_first && walk.is_vector)
            x = id % (band / 4) * 4, term = id / (band / 4);
        else if (walk.along_first)
            x = id % band, term = id / band * 4;
        else
            x = id / 2, term = id % 2 * 4;
    }

    template <class Source>
    CT_DEVICE void fetch(const Source &source, const void *tensor, int first_term)
    {
        const auto *const data = static_cast<const T *>(tensor);
        int offset = 0;
        CT_UNROLL
        for (int quad = 0; quad < quads; quad++) {
            held[quad] = {};
            if (walk.is_vector) {
                if (source.find(x + quad * band, first_term + term, 0, offset))
                    held[quad] = load_input(as_vector<4>(data + offset));
                continue;
            }
            CT_UNROLL
            for (int i = 0; i < 4; i++) {
                if (source.find(x + quad * band, first_term + term, i, offset))
                    held[quad][i] = load_input(data + offset);
            }
        }
    }

    /* `stage` counts floats from the start of shared memory. */
    CT_DEVICE void deposit(int stage) const
    {
        /* Or the address would be worked out again in each branch below. */
        char *const own = shared_memory() + opaque(4U * (stage + term * pitch + x));
        CT_UNROLL
        for (int quad = 0; quad < quads; quad++) {
            float *const first = reinterpret_cast<float *>(own) + quad * band;
            const Vector<T, 4> &raw = held[quad];
            const Quad values = {
                {to_float(raw[0]), to_float(raw[1]), to_float(raw[2]), to_float(raw[3])}};
            if (walk.along_first && walk.is_vector) {
                store_shared(as_vector<4>(first), values);
                continue;
            }
            CT_UNROLL
            for (int i = 0; i < 4; i++)
                store_shared(first + i * pitch, values[i]);
        }
    }

protected:
    /* With 4 spare floats, the two halves of a step fall in different banks. */
    static constexpr int pitch = width + 4;
    static constexpr int quads = width * CT_SIMT_STEP / 4 / threads;
    static constexpr int band = width / quads; /* values of x that one quad a thread covers */
    static_assert(CT_SIMT_STEP == 8);

    ct_simt_walk walk;
    int x, term; /* of this thread's first element; the rest follow in x only in a vector along x */
    Vector<T, 4> held[quads];
};

CT_DEVICE int place_of(const ct_simt_digit &digit, int value)
{
    value = divide(value, digit.below);
    return split_off(value, digit.size) * digit.stride;
}

/* A Loader that applies a prologue to what it holds, and leaves zeros where nothing exists. */
template <int width, int threads>
class FusingLoader : public Loader<float, width, threads> {
    using Base = Loader<float, width, threads>;
    using Base::band, Base::held, Base::quads, Base::term, Base::walk, Base::x;

public:
    using Base::Base;

    template <class Source>
    CT_DEVICE void fetch(const Source &source, const void *tensor, const ct_simt_prologue &prologue,
                         int first_term)
    {
        const auto *const data = static_cast<const float *>(tensor);
        const auto *const addend = static_cast<const float *>(prologue.formula.addend);
        int offset = 0;
        existing = 0;
        CT_UNROLL
        for (int quad = 0; quad < quads; quad++) {
            held[quad] = addends[quad] = {};
            CT_UNROLL
            for (int i = 0; i < 4; i++) {
                if ((walk.is_vector && i > 0) ||
                    !source.find(x + quad * band, first_term + term, i, offset))
                    continue;
                existing |= (walk.is_vector ? 15U : 1U << i) << 4 * quad;
                if (walk.is_vector) {
                    held[quad] = load_input(as_vector<4>(data + offset));
                    if (addend)
                        addends[quad] = load_input(as_vector<4>(addend + offset));
                } else {
                    held[quad][i] = load_input(data + offset);
                    if (addend)
                        addends[quad][i] = load_input(addend + offset);
                }
            }
        }
    }

    /* `first_x` and `first_term` are the tile's in the whole product. */
    CT_DEVICE void revise(const ct_simt_prologue &prologue, int group, int first_x, int first_term)
    {
        if (!prologue.formula.norm.scale && !prologue.formula.activation)
            return;
        const bool along_x = walk.along_first && walk.is_vector;
        CT_UNROLL
        for (int quad = 0; quad < quads; quad++) {
            const int own_x = first_x + x + quad * band, own_term = first_term + term;
            const int shared =
                group * prologue.group_places +
                (along_x ? place_of(prologue.term, own_term) : place_of(prologue.across, own_x));
            Norm<float> norms[4];
            CT_UNROLL
            for (int i = 0; i < 4; i++) {
                const int own = along_x ? place_of(prologue.across, own_x + i)
                                        : place_of(prologue.term, own_term + i);
                /* Where nothing exists, no norm is loaded, and every activation keeps the zero. */
                if (existing >> (4 * quad + i) & 1)
                    norms[i] = load_norm<float>(prologue.formula, shared + own);
            }
            apply_prologue(prologue.formula, held[quad].elements, addends[quad].elements, norms);
        }
    }

private:
    Quad addends[quads];
    uint32_t existing; /* a bit for each element that is held */
};

} // namespace ct::simt
