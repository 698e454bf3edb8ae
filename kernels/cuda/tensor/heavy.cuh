/* Epilogues that are too long to repeat in each store, applied to a patch in shared memory.
 *
 * A lane takes two neighbouring columns, all the way down its warp's patches, so it keeps their
 * tallies in registers until the tile's last row. */
#pragma once

#include "kernels/cuda/fusion.cuh"
#include "kernels/cuda/tensor/stores.cuh"

namespace ct {

using PairTallies = Tally<float>[2];

/* Of a tile's rows, and of the product's column 0. */
struct SumsPlace {
    int part, place;
};

CT_DEVICE SumsPlace locate_sums(const ct_output &output, const Tile &tile, int part_rows)
{
    const ct_output_sums &sums = output.sums;
    int sample = tile.row / part_rows;
    const int part = split_off(sample, sums.sample_parts);
    return {sums.first_part + tile.piece * sums.piece_parts + tile.group * sums.group_parts + part,
            sample * sums.sample_places + tile.group * sums.group_places};
}

/* Eight neighbouring lanes take two units whose swizzles put them in different banks. */
CT_DEVICE uint32_t pair_of_lane(uint32_t lane)
{
    return (lane / 4 % 2 * 2 + lane / 8 % 2 + lane / 16 * 4) * CT_UNIT + lane % 4 * 2;
}

/* Where a lane's two columns lie in the output, and in the tensors that are laid out like it. */
struct ColumnPair {
    const Target &target;
    const uint32_t *row_offsets; /* of this warp's patch */
    uint32_t offset;
    int count; /* of those that exist */

    /* Of the square that starts at row `top`. A sum at nowhere does not exist. */
    CT_DEVICE uint32_t locate(uint32_t top, int i) const
    {
        const uint32_t row = load_shared(row_offsets + top + i / 2 * 8);
        return row != nowhere && i % 2 < count
                   ? row + offset + i % 2 * target.output.columns.stride[0]
                   : nowhere;
    }

    /* The type is tested once, so that all the loads are in flight together. */
    template <int count>
    CT_DEVICE void load(float (&values)[count], const void *tensor, uint32_t top) const
    {
        const ct_cuda_epilogue &epilogue = target.output.epilogue;
        const char *const data = like_tile(target.output, target.out, tensor);
        const auto load_as = [&](convtune_dtype dtype) {
            CT_UNROLL
            for (int i = 0; i < count; i++) {
                const uint32_t at = locate(top + i / 4, i % 4);
                values[i] = load_float(dtype, data, at, at != nowhere);
            }
        };
        if (epilogue.formula.dtype == CONVTUNE_F32)
            load_as(CONVTUNE_F32);
        else
            load_as(target.is_f16() ? CONVTUNE_F16 : CONVTUNE_BF16);
    }
};

/* Leaves finished values in this warp's patch. `place` is that of the stack's first column in the
 * gate's vectors. The host asks for a residual or for a gate, never for both. */
CT_BULKY void finish_in_place(const Target &target, const Stack &stack, int place,
                              PairTallies &tallies)
{
    constexpr int batch = 4; /* squares whose residuals or gate inputs are fetched together */
    const ct_cuda_epilogue &epilogue = target.output.epilogue;
    const ct_cuda_fusion &fusion = target.output.fusion;
    const uint32_t column = pair_of_lane(stack.lane), unit = column / CT_UNIT;
    const ColumnPair pair = {
        target, stack.row_offsets + stack.level * patch_rows,
        load_shared(stack.unit_offsets + unit) + column % CT_UNIT * target.output.columns.stride[0],
        load_shared(stack.unit_counts + unit) - static_cast<int>(column % CT_UNIT)};
    Norm<float> norms[2];
    CT_UNROLL
    for (int i = 0; i < 2; i++)
        if (i < pair.count)
            norms[i] = load_norm<float>(fusion.gate_norm, place + static_cast<int>(column) + i);

    float beside[4 * batch] = {};
    CT_NO_UNROLL
    for (uint32_t top = 0; top < 8; top++) {
        if (top % batch == 0 && (fusion.residual || fusion.gate_input))
            pair.load(beside, fusion.residual ? fusion.residual : fusion.gate_input, top);
        Quad *const own = reinterpret_cast<Quad *>(
            shared_memory() + stack.offset + stack_offset(stack.level * patch_rows + top, column));
        Quad square = load_shared(own);
        const Pair bias = load_shared(as_vector<2>(stack.bias + bias_index(column)));
        float addends[4], inputs[4];
        CT_UNROLL
        for (int i = 0; i < 4; i++) {
            inputs[i] = beside[i];
            addends[i] = fusion.residual ? bias[i % 2] + beside[i] : bias[i % 2];
        }
        CT_UNROLL
        for (int i = 4; i < 4 * batch; i++) /* registers cannot be indexed */
            beside[i - 4] = beside[i];

        apply_epilogue(epilogue, square.elements, addends,
                       [&](float(&old)[4]) { pair.load(old, epilogue.out, top); });
        if (fusion.gate_input)
            apply_gate(epilogue, fusion, square.elements, inputs, norms,
                       [&](int i, float first, float second) {
                           if (pair.locate(top, i) != nowhere)
                               tallies[i % 2].add_terms(first, second);
                       });
        store_shared(own, square);
        if (fusion.kind != CT_TALLY_STATISTICS)
            continue;
        CT_UNROLL
        for (int i = 0; i < 4; i++)
            if (pair.locate(top, i) != nowhere)
                tallies[i % 2].add_value(as_stored(epilogue.formula.dtype, square[i]));
    }
}

/* Statistics after a light epilogue, which the store then does again. A column that does not exist
 * has a tally too, which is never used. */
CT_BULKY void tally_patch(const Target &target, const Stack &stack, PairTallies &tallies)
{
    const uint32_t column = pair_of_lane(stack.lane), first = stack.level * patch_rows;
    const Pair bias = load_shared(as_vector<2>(stack.bias + bias_index(column)));
    const Scale scale = {target.output.epilogue.alpha_f32, true};
    with_type(target.output.epilogue.formula.dtype, [&](auto zero) {
        CT_NO_UNROLL
        for (uint32_t row = first; row < first + 8; row++) {
            Quad square = load_shared(reinterpret_cast<const Quad *>(
                shared_memory() + stack.offset + stack_offset(row, column)));
            CT_UNROLL
            for (int i = 0; i < 4; i++)
                square[i] = at_least(scale(square[i], bias[i % 2]), target.floor);
            const auto stored = narrow<decltype(zero), 4>(square.elements);
            CT_UNROLL
            for (int i = 0; i < 4; i += 2) {
                if (load_shared(stack.row_offsets + row + 4 * i) == nowhere)
                    continue;
                if (tallies[0].count == 0) {
                    tallies[0].add_value(to_float(stored[i]));
                    tallies[1].add_value(to_float(stored[i + 1]));
                } else {
                    tallies[0].add_later_value(to_float(stored[i]));
                    tallies[1].add_later_value(to_float(stored[i + 1]));
                }
            }
        }
    });
}

/* The stack's warps call this once it is free again, and `sync` makes them meet. It merges their
 * tallies into the workspace, and clears them. */
template <int height, class Sync>
CT_BULKY void merge_stack(const ct_output &output, const Stack &stack, SumsPlace at,
                          PairTallies &tallies, const Sync &sync)
{
    Quad *const slots = reinterpret_cast<Quad *>(shared_memory() + stack.offset) + stack.lane;
    CT_UNROLL
    for (int i = 0; i < 2; i++) {
        store_shared(slots + (2 * stack.level + i) * 32, bit_cast<Quad>(tallies[i]));
        tallies[i] = {};
    }
    sync();
    const int column = static_cast<int>(pair_of_lane(stack.lane) + stack.level);
    if (stack.level < 2 && stack.column + column < output.columns.size) {
        Tally<float> total;
        CT_NO_UNROLL
        for (uint32_t level = 0; level < height; level++)
            total.merge(as_tally(load_shared(slots + (2 * level + stack.level) * 32)));
        store_tally(output.fusion.tallies,
                    int64_t{at.part} * output.sums.places + (at.place + stack.column + column),
                    total);
    }
    sync();
}

} // namespace ct
