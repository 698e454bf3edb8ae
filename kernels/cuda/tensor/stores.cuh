/* The ways in which a warp finishes its share of a stack of patches, and stores it.
 *
 * They scale and add as epilogue.cuh does, but fuse ReLU with the rounding. No row or column is
 * located here: output.cuh has put them in tables. */
#pragma once

#include "kernels/cuda/ptx.cuh"
#include "kernels/cuda/tensor/locate.cuh"
#include "kernels/cuda/tensor/patch.cuh"

namespace ct {

struct Scale {
    float alpha;
    bool adds_bias;

    CT_DEVICE float operator()(float sum, float bias) const
    {
        return alpha * sum + (adds_bias ? bias : 0);
    }
};

/* A tile's part of the output. */
struct Target {
    const ct_output &output;
    char *out;
    float floor; /* 0 for ReLU, and otherwise -Inf */

    CT_DEVICE const char *old() const { return like_tile(output, out, output.old); }
    CT_DEVICE bool has_relu() const { return output.epilogue.formula.activation == CONVTUNE_RELU; }
    CT_DEVICE bool is_f16() const { return output.epilogue.formula.dtype == CONVTUNE_F16; }

    /* Whether tally_patch() comes first: see heavy.cuh. */
    CT_DEVICE bool only_tallies() const
    {
        return (output.epilogue.formula.features & ~CT_LIGHT_EPILOGUE) == CT_WITH_STATISTICS;
    }

    /* Whether finish_in_place() does. */
    CT_DEVICE bool is_heavy() const
    {
        return (output.epilogue.formula.features & ~CT_LIGHT_EPILOGUE & ~CT_WITH_BETA) &&
               !only_tallies();
    }

    /* What is left for the store. */
    CT_DEVICE Scale scale() const
    {
        return {is_heavy() ? 1 : output.epilogue.alpha_f32, !is_heavy()};
    }
    CT_DEVICE float beta() const { return is_heavy() ? 0 : output.epilogue.beta_f32; }
};

/* The tables lie in shared memory, and start at the stack's first row and column. */
struct Stack {
    uint32_t offset; /* in shared memory */
    uint32_t level;  /* of this warp's patch */
    uint32_t lane;
    int column; /* the first, in the product */
    const uint32_t *row_offsets, *unit_offsets;
    const uint8_t *unit_counts;
    const float *bias;
};

template <int count, class T>
CT_DEVICE void load_table(T *values, const T *table)
{
    constexpr int width = count < 4 ? count : 4; /* NOLINT(bugprone-branch-clone): if count is 4 */
    CT_UNROLL
    for (int i = 0; i < count; i += width) {
        const auto entries = load_shared(as_vector<width>(table + i));
        CT_UNROLL
        for (int j = 0; j < width; j++)
            values[i + j] = entries[j];
    }
}

/* The later units of each 64 columns swap their halves, or two lanes' reads would share a bank. */
CT_DEVICE uint32_t bias_index(uint32_t column) { return column ^ column / 32 % 2 * 4; }

template <int count>
CT_DEVICE void load_biases(float (&bias)[count], const Stack &stack, uint32_t column)
{
    CT_UNROLL
    for (int i = 0; i < count; i += 4)
        load_table<4>(bias + i, stack.bias + (bias_index(column) ^ i));
}

/* A lane's sums as vectors of `width` elements, each at `first` plus its own offset. */
template <int width>
struct Vectors {
    static constexpr int count = lane_sums / width;

    float values[lane_sums];
    uint32_t first, offsets[count];
    uint32_t within; /* to add to `first`, unless that is nowhere */

    /* Columns are contiguous, as in channels-last. Either kind of offset may be nowhere. */
    CT_DEVICE void read(const RowVectors<width> &mine, const Stack &stack, Scale scale)
    {
        float bias[width];
        first = load_shared(stack.unit_offsets + mine.column / CT_UNIT);
        within = mine.column % CT_UNIT;
        load_table<count / 2>(offsets, stack.row_offsets + mine.row);
        load_table<count / 2>(offsets + count / 2, stack.row_offsets + mine.row + 8);
        load_biases(bias, stack, mine.column);
        mine.read(values);
        CT_UNROLL
        for (int i = 0; i < lane_sums; i++)
            values[i] = scale(values[i], bias[i % width]);
    }

    /* Rows are contiguous, as in NCHW. This leaves the offsets out. */
    template <int height>
    CT_DEVICE void read(const ColumnVectors<width, height> &mine, const Stack &stack, Scale scale)
    {
        float bias[count];
        /* Rows 32 apart share a bank, so the later vectors are found from their second row. */
        const uint32_t skew = mine.row / 32;
        first = load_shared(stack.row_offsets + mine.row + skew);
        within = -skew;
        load_biases(bias, stack, mine.column);
        mine.read(values);
        CT_UNROLL
        for (int i = 0; i < lane_sums; i++)
            values[i] = scale(values[i], bias[i / width]);
    }

    template <class T, bool has_relu>
    CT_DEVICE void round_to(Vector<uint32_t, sizeof(T) * width / 4> (&bits)[count]) const
    {
        CT_UNROLL
        for (int i = 0; i < count; i++) {
            const float *own = values + i * width;
            if constexpr (has_relu) {
                CT_UNROLL
                for (int j = 0; j < width / 2; j++)
                    bits[i][j] = relu_pair<T>(own[2 * j], own[2 * j + 1]);
            } else {
                bits[i] = bit_cast<std::decay_t<decltype(bits[i])>>(narrow<T, width>(own));
            }
        }
    }

    CT_DEVICE void clamp(float floor)
    {
        CT_UNROLL
        for (float &value : values)
            value = at_least(value, floor);
    }
};

/* The usual case: a light epilogue, and a tile that no edge cuts along the axis which is not
 * contiguous. One test then serves all of a lane's vectors. */
template <int bytes, int width, bool along_rows, class Mine>
CT_BULKY void store_lean(const Target &target, const Stack &stack, const Mine &mine)
{
    using Bits = Vector<uint32_t, bytes * width / 4>;
    constexpr int count = lane_sums / width;
    const ct_output &output = target.output;
    Vectors<width> vectors;
    vectors.read(mine, stack, {output.epilogue.alpha_f32, true});

    Bits bits[count];
    if constexpr (bytes == 4) {
        vectors.clamp(target.floor);
        vectors.template round_to<float, false>(bits);
    } else if (target.has_relu()) {
        target.is_f16() ? vectors.template round_to<f16, true>(bits)
                        : vectors.template round_to<bf16, true>(bits);
    } else {
        target.is_f16() ? vectors.template round_to<f16, false>(bits)
                        : vectors.template round_to<bf16, false>(bits);
    }

    const uint32_t stride = output.columns.stride[0];
    const uint32_t beside =
        vectors.within + (along_rows ? (stack.column + mine.column) * stride : 0);
    char *first = target.out + uint64_t{vectors.first + beside} * bytes;
    CT_UNROLL
    for (int i = 0; i < count; i++)
        store_global_if(vectors.first != nowhere, first, along_rows ? stride : vectors.offsets[i],
                        along_rows ? i * bytes : bytes, bits[i]);
}

template <class T>
CT_DEVICE void store_quads_as(const Target &target, Vectors<4> &quads)
{
    using Four = Vector<T, 4>;
    const float beta = target.beta();
    const auto place = [&](int i) {
        return as_vector<4>(reinterpret_cast<T *>(target.out) + (quads.first + quads.offsets[i]));
    };
    if (beta != 0) {
        const T *const olds = reinterpret_cast<const T *>(target.old());
        CT_UNROLL
        for (int i = 0; i < quads.count; i++) {
            const Four old =
                quads.offsets[i] != nowhere
                    ? load_global(as_vector<4>(olds + (quads.first + quads.offsets[i])))
                    : Four{};
            CT_UNROLL
            for (int j = 0; j < 4; j++)
                quads.values[4 * i + j] += beta * to_float(old[j]);
        }
    }
    quads.clamp(target.floor);
    CT_UNROLL
    for (int i = 0; i < quads.count; i++) {
        if (quads.offsets[i] != nowhere)
            store_global(place(i), narrow<T, 4>(quads.values + 4 * i));
    }
}

/* Vectors of four elements, at any edge and with any epilogue. */
template <int height, bool has_halves>
CT_BULKY void store_quads(const Target &target, const Stack &stack)
{
    const ct_output &output = target.output;
    Vectors<4> quads;
    if (output.along_rows) {
        const ColumnVectors<4, height> mine(stack.offset, stack.level, stack.lane);
        quads.read(mine, stack, target.scale());
        const int column = stack.column + static_cast<int>(mine.column);
        CT_UNROLL
        for (int i = 0; i < quads.count; i++)
            quads.offsets[i] = column + i < output.columns.size
                                   ? (column + i) * output.columns.stride[0]
                                   : nowhere;
    } else {
        const RowVectors<4> mine(stack.offset, stack.level, stack.lane);
        quads.read(mine, stack, target.scale());
    }
    if (quads.first == nowhere)
        return;
    quads.first += quads.within;
    if (!has_halves || output.epilogue.formula.dtype == CONVTUNE_F32)
        store_quads_as<float>(target, quads);
    else if (target.is_f16())
        store_quads_as<f16>(target, quads);
    else
        store_quads_as<bf16>(target, quads);
}

/* Any strides. A lane takes a unit of columns, and lanes run along the contiguous axis. */
template <int height>
CT_BULKY void store_elements(const Target &target, const Stack &stack)
{
    constexpr uint32_t rows = height * patch_rows, units = patch_columns / CT_UNIT;
    const ct_output &output = target.output;
    const float beta = target.beta();
    CT_NO_UNROLL
    for (uint32_t i = stack.level * 32 + stack.lane; i < rows * units; i += height * 32) {
        /* Along columns, the two rows of a square are neighbours, as they are in the banks. */
        const uint32_t row = output.along_rows ? i % rows : i / 128 * 16 + i / 16 % 8 + (i & 8);
        const uint32_t unit = output.along_rows ? i / rows : i % units;
        const StackPlace place(stack.offset, row, unit * CT_UNIT);
        Unit values, bias, old = {};
        CT_UNROLL
        for (int j = 0; j < CT_UNIT; j += 2)
            load_table<2>(values + j, place.at<float>(0, j));
        load_biases(bias, stack, unit * CT_UNIT);
        const uint32_t row_offset = load_shared(stack.row_offsets + row);
        const int count = load_shared(stack.unit_counts + unit);
        const UnitPlace where = {row_offset + load_shared(stack.unit_offsets + unit),
                                 row_offset == nowhere ? 0 : count};
        if (beta != 0)
            load_unit(old, output, target.old(), where);
        CT_UNROLL
        for (int j = 0; j < CT_UNIT; j++)
            values[j] = at_least(target.scale()(values[j], bias[j]) + beta * old[j], target.floor);
        store_unit(values, output, target.out, where);
    }
}

} // namespace ct
