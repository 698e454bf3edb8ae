/* One operand's way from global memory, through a stage of shared memory, into mma fragments.
 *
 * A stage is made of rows of 128 bytes, whose 16-byte chunks are swizzled by the row's number.
 * Normally a row is one step of depth for one row of a, or column of b. In a transposed operand it
 * is 128 bytes across at one depth, and a step of such rows is a slab. */
#pragma once

#include "kernels/cuda/ptx.cuh"
#include "kernels/cuda/tensor/digits.cuh"

namespace ct {

enum class Indexing {
    linear,  /* both indices have one digit */
    mapped,  /* the depth has four */
    gathered /* both have four, and may fall on padding */
};

/* TF32 cannot be transposed by ldmatrix; its plain loads cover four rows of two chunks. */
template <class T, bool transposed>
CT_DEVICE uint32_t stage_offset(uint32_t row, uint32_t chunk)
{
    const uint32_t swizzle = transposed && sizeof(T) == 4 ? row % 4 * 2 : row % 8;
    return row * CT_STEP_BYTES + (chunk ^ swizzle) * 16;
}

template <bool one_digit>
CT_BULKY ct_place move(ct_place place, int index, const ct_radix &radix,
                       const ct_place (&step)[CT_DIGITS])
{
    const Digits at = one_digit ? Digits{{index}} : to_digits(index, radix);
    CT_UNROLL
    for (int i = 0; i < CT_DIGITS; i++) {
        place.offset += at[i] * step[i].offset;
        place.position += at[i] * step[i].position;
    }
    return place;
}

/* Copies stages. Eight threads fill a row, and a thread keeps its places across for the whole tile,
 * so each copy costs only a sum of two places and one test. */
template <class T, int extent, int threads, bool transposed, Indexing indexing>
class Loader {
public:
    CT_BULKY Loader(const ct_mma_operand &source, const ct_mma_piece &piece, const Tile &tile,
                    int first)
        : operand(source), radix{{source.depth_base, piece.depth_base[0], piece.depth_base[1]}},
          data(opaque(static_cast<const char *>(source.data) + tile.group * source.group_bytes))
    {
        const int row = threadIdx.x / 8, chunk = threadIdx.x % 8;
        const int end = min(piece.depth, (tile.first_step + tile.steps) * step);
        target = shared_address(shared_memory()) + stage_offset<T, transposed>(row, chunk);
        next = transposed ? tile.first_step * step + row : tile.first_step * 8 + chunk;
        limit = transposed ? end : end / per_chunk;
        const int index = transposed ? first / per_chunk + chunk : first + row;
        room = source.last - index;
        /* Beyond the edge, a gather repeats its last row. Those results are never stored. */
        CT_UNROLL
        for (int i = 0; i < (gathers ? across_count : 1); i++)
            across[i] =
                move<!gathers>(source.origin[tile.piece], min(index + spacing * i, source.last),
                               source.across_radix, source.across_step);
    }

    /* Starts to copy the next step, which is zeros past the end, to this offset. */
    CT_BULKY void copy(uint32_t stage)
    {
        CT_UNROLL
        for (int j = 0; j < depth_count; j++) {
            const int index = next + pass * j;
            const ct_place deep =
                move<indexing == Indexing::linear>({}, index, radix, operand.depth_step);
            CT_UNROLL
            for (int i = 0; i < across_count; i++) {
                const bool inside = is_inside(i, deep, index < limit);
                const uint32_t offset = inside ? deep.offset + across_offset(i) : 0;
                const int row = transposed ? step * i + pass * j : pass * i;
                cp_async(target + stage + row * CT_STEP_BYTES, data + uint64_t{offset} * 16,
                         !inside);
            }
        }
        next += transposed ? step : 8;
    }

private:
    static constexpr bool gathers = indexing == Indexing::gathered;
    static constexpr int per_chunk = 16 / sizeof(T), step = CT_STEP_BYTES / sizeof(T);
    static constexpr int pass = threads / 8;              /* rows that the block copies at once */
    static constexpr int spacing = transposed ? 8 : pass; /* of a thread's indices across */
    static constexpr int across_count = extent / (transposed ? step : pass);
    static constexpr int depth_count = transposed ? step / pass : 1;
    static_assert(across_count > 0 && depth_count > 0);

    CT_DEVICE uint32_t across_offset(int i) const
    {
        return gathers ? across[i].offset
                       : across[0].offset + i * spacing * operand.across_step[0].offset;
    }

    CT_DEVICE bool is_inside(int i, const ct_place &deep, bool before_end) const
    {
        if constexpr (!gathers)
            return i * spacing <= (before_end ? room : -1);
        /* Every guard bit must be set, and be cleared by subtracting the size. */
        const uint32_t position =
            across[i].position + (before_end ? deep.position + (1U << 31) : 0);
        return ((~position | (position - operand.sizes)) & operand.guards) == 0;
    }

    const ct_mma_operand &operand;
    const ct_radix radix; /* of the depth */
    const char *data;
    ct_place across[across_count];
    uint32_t target;
    int next, limit; /* indices of depth */
    int room;        /* from this thread's first index across to the last there is */
};

/* Reads a warp's fragments, 16 wide and 32 bytes deep, from a stage. Moving to another fragment or
 * slice changes an address by a constant, added or XORed. */
template <class T, int count, bool transposed, bool is_b>
class FragmentReader {
public:
    /* `first` is a multiple of the warp's width. */
    CT_DEVICE explicit FragmentReader(uint32_t first)
    {
        const uint32_t lane = threadIdx.x % 32;
        const uint32_t row = is_b == transposed ? lane % 16 : lane % 8 + lane / 16 * 8;
        const uint32_t chunk = is_b == transposed ? lane / 16 : lane / 8 % 2;
        if constexpr (!transposed)
            origin = stage_offset<T, false>(first + row, chunk);
        else if constexpr (sizeof(T) == 2)
            origin = stage_offset<T, true>(first / 64 * 64 + row, first % 64 / 8 + chunk);
        else
            origin = stage_offset<T, true>(first + lane % 4, lane / 16) + lane / 4 % 4 * 4;
    }

    /* `slice` is a quarter of the step. */
    CT_BULKY void read(uint32_t (&fragments)[count][4], uint32_t stage, int slice) const
    {
        if constexpr (transposed && sizeof(T) == 4) {
            read_words(fragments, stage + origin, slice);
        } else {
            const uint32_t base = shared_address(shared_memory()) + stage + origin;
            uint32_t rows[count];
            CT_UNROLL
            for (int i = 0; i < count; i++)
                rows[i] = (base ^ (transposed ? i : slice) * 32) +
                          (transposed ? slice : i) * 16 * CT_STEP_BYTES;
            ldmatrix<transposed>(fragments, rows);
        }
    }

private:
    CT_DEVICE static void read_words(uint32_t (&fragments)[count][4], uint32_t base, int slice)
    {
        CT_UNROLL
        for (int i = 0; i < 4 * count; i++) {
            const int r = i % 4, across = i / 4 * 16 + 8 * (is_b ? r / 2 : r % 2);
            const int row = across / 32 * 32 + 8 * slice + 4 * (is_b ? r % 2 : r / 2);
            const char *word = shared_memory() + (base ^ across % 32 * 4) + row * CT_STEP_BYTES;
            fragments[i / 4][r] = load_shared(reinterpret_cast<const uint32_t *>(word));
        }
    }

    uint32_t origin;
};

} // namespace ct
