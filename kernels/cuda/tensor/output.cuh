/* Turns tensor cores' sums into output.
 *
 * The warps that hold a tile first locate its rows and columns, each once, and put the offsets and
 * the bias into tables. Then they pass their sums through shared memory in rounds, a patch each.
 * Each lean store has a loop of rounds to itself, and one more loop takes everything else. Loops
 * stay rolled where they can, to keep the code small. */
#pragma once

#include "kernels/cuda/tensor/heavy.cuh"

namespace ct {

/* The same value, of which ptxas knows nothing. Otherwise it adds an address's parts anew for each
 * store, or works out the swizzles ahead of the main loop and spills them. */
template <class T>
CT_DEVICE T kept(T value)
{
    return __shfl_xor_sync(~0U, value, 0);
}

template <int rows, int columns>
struct alignas(16) OutputTables {
    uint32_t row_offsets[rows];
    float bias[columns];
    uint32_t unit_offsets[columns / CT_UNIT];
    uint8_t unit_counts[columns / CT_UNIT];
};

/* `warps` hold the sums of `rows` by `columns`. Neighbouring warps have neighbouring patches,
 * `warps_across` in a row of the tile, and that pattern repeats across and then down. */
template <int rows, int columns, int warps, int warps_across>
class TileWriter {
public:
    using Tables = OutputTables<rows, columns>;
    static constexpr int height = warps / warps_across;
    static constexpr int rounds_across = columns / (patch_columns * warps_across);
    static constexpr int rounds = rows / (patch_rows * height) * rounds_across;
    static_assert(height == 2 || height == 4);

    /* `patches` and `tables` are offsets in shared memory, and `barrier` is these warps' own. */
    CT_DEVICE TileWriter(uint32_t own_warp, uint32_t own_barrier, uint32_t patches,
                         uint32_t tables_offset)
        : warp(own_warp), barrier(own_barrier),
          stack(patches + own_warp % warps_across * height * patch_bytes),
          tables(reinterpret_cast<Tables *>(shared_memory() + tables_offset))
    {
    }

    /* It waits for the other warps before it touches shared memory. The flags say which types of
     * output get lean stores; without `has_halves` there is only f32. */
    template <bool has_halves, bool has_floats, class Sums>
    CT_DEVICE void finish(const Sums &sums, const ct_output &output, const Tile &tile) const
    {
        static_assert(sizeof sums == sizeof(float) * rounds * lane_sums);
        const ct_epilogue &formula = output.epilogue.formula;
        const Target target = {output, locate_tile(output, tile),
                               formula.activation == CONVTUNE_RELU ? 0 : -INFINITY};
        sync();
        fill_tables(output, tile); /* each store waits for that, after its own set-up */

        const bool is_whole = output.along_rows
                                  ? tile.column + columns <= output.columns.size
                                  : output.has_every_row && tile.row + rows <= output.rows.size;
        const bool is_lean =
            is_whole && output.vector_bytes && !(formula.features & ~CT_LIGHT_EPILOGUE);
        if constexpr (has_floats) {
            if (is_lean && formula.dtype == CONVTUNE_F32)
                return output.along_rows ? store<4, 4, true>(sums, target, tile)
                                         : store<4, 4, false>(sums, target, tile);
        }
        if constexpr (has_halves) {
            if (is_lean && formula.dtype != CONVTUNE_F32)
                return !output.along_rows          ? store<2, 8, false>(sums, target, tile)
                       : output.vector_bytes == 16 ? store<2, 8, true>(sums, target, tile)
                                                   : store<2, 4, true>(sums, target, tile);
        }
        store_anyhow<has_halves>(sums, target, tile);
    }

private:
    CT_DEVICE void sync() const { sync_warps<warps>(barrier); }
    CT_DEVICE int thread() const { return threadIdx.x % (32 * warps); }

    CT_BULKY void fill_tables(const ct_output &output, const Tile &tile) const
    {
        CT_NO_UNROLL
        for (int i = thread(); i < columns; i += 32 * warps)
            store_shared(tables->bias + bias_index(i),
                         load_column_bias(output, tile.group, tile.column + i,
                                          tile.column + i < output.columns.size));
        CT_NO_UNROLL
        for (int i = thread(); i < rows; i += 32 * warps)
            store_shared(tables->row_offsets + i, locate_row(output, tile.piece, tile.row + i));
        if (thread() < columns / CT_UNIT) {
            const UnitPlace place = locate_unit(output, tile.column + thread() * CT_UNIT);
            store_shared(tables->unit_offsets + thread(), place.offset);
            store_shared(tables->unit_counts + thread(), static_cast<uint8_t>(place.count));
        }
    }

    CT_DEVICE Stack stack_of(const Tile &tile, uint32_t round, uint32_t lane) const
    {
        const uint32_t column =
            (round % rounds_across * warps_across + warp % warps_across) * patch_columns;
        return {stack,
                warp / warps_across,
                lane,
                tile.column + static_cast<int>(column),
                tables->row_offsets + round / rounds_across * height * patch_rows,
                tables->unit_offsets + column / CT_UNIT,
                tables->unit_counts + column / CT_UNIT,
                tables->bias + column};
    }

    /* Registers cannot be indexed, so this branches to the round's own writes. */
    template <int first = 0, int end = rounds, int slabs, int count>
    CT_DEVICE void write(const float (&sums)[slabs][count], uint32_t round,
                         const StackPlace &squares) const
    {
        constexpr int middle = (first + end) / 2, sum = first * lane_sums;
        if constexpr (middle == first)
            write_patch(squares, &sums[sum / count][sum % count]);
        else if (round < middle)
            write<first, middle>(sums, round, squares);
        else
            write<middle, end>(sums, round, squares);
    }

    template <int bytes, int width, bool along_rows, class Sums>
    CT_DEVICE void store(const Sums &sums, const Target &unkept, const Tile &tile) const
    {
        using Mine =
            std::conditional_t<along_rows, ColumnVectors<width, height>, RowVectors<width>>;
        Target target = unkept;
        target.out = bit_cast<char *>(kept(bit_cast<uint64_t>(target.out)));
        const uint32_t lane = kept(threadIdx.x % 32) % 32, level = warp / warps_across;
        const StackPlace squares = own_squares(stack, level, lane);
        const Mine mine(stack, level, lane);
        const auto store_round = [&](uint32_t round) {
            write(sums, round, squares);
            along_rows ? sync() : __syncwarp();
            store_lean<bytes, width, along_rows>(target, stack_of(tile, round, lane), mine);
            along_rows ? sync() : __syncwarp();
        };
        sync();
        /* Twice the stores leave no room for a loop's own instructions. */
        if constexpr (width == 4) {
            CT_UNROLL
            for (uint32_t round = 0; round < rounds; round++)
                store_round(round);
        } else {
            CT_NO_UNROLL
            for (uint32_t round = 0; round < rounds; round++)
                store_round(round);
        }
    }

    template <bool has_halves, class Sums>
    CT_DEVICE void store_anyhow(const Sums &sums, const Target &target, const Tile &tile) const
    {
        const ct_output &output = target.output;
        PairTallies tallies;
        sync();
        /* Down first, for the tallies' sake. */
        CT_NO_UNROLL
        for (uint32_t turn = 0; turn < rounds; turn++) {
            constexpr uint32_t rounds_down = rounds / rounds_across;
            const uint32_t round = turn % rounds_down * rounds_across + turn / rounds_down;
            /* Anew in each round, as there are no registers for what follows from it. */
            const uint32_t lane = kept(threadIdx.x % 32) % 32;
            const Stack own = stack_of(tile, round, lane);
            write(sums, round, own_squares(stack, warp / warps_across, lane));
            __syncwarp();
            if (target.only_tallies())
                tally_patch(target, own, tallies);
            else if (target.is_heavy())
                finish_in_place(target, own, locate_sums(output, tile, rows).place + own.column,
                                tallies);
            sync();
            if (output.vector_bytes)
                store_quads<height, has_halves>(target, own);
            else
                store_elements<height>(target, own);
            sync();
            if (output.fusion.kind && turn % rounds_down == rounds_down - 1)
                merge_stack<height>(output, own, locate_sums(output, tile, rows), tallies,
                                    [&] { sync(); });
        }
    }

    const uint32_t warp, barrier, stack;
    Tables *const tables;
};

} // namespace ct
