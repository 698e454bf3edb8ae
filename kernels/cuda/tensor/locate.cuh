/* Finds where a product's rows and columns lie in the output, and stores them an element at a time.
 */
#pragma once

#include "kernels/cuda/epilogue.cuh"
#include "kernels/cuda/tensor/digits.cuh"

namespace ct {

using Unit = float[CT_UNIT];

/* The offset of a row or a unit that does not exist. */
constexpr uint32_t nowhere = ~0U;

struct UnitPlace {
    uint32_t offset;
    int count; /* of its columns that exist */
};

CT_DEVICE uint32_t offset_along(const ct_output_axis &axis, const Digits &at)
{
    return axis.origin + at[0] * axis.stride[0] + at[1] * axis.stride[1] + at[2] * axis.stride[2] +
           at[3] * axis.stride[3];
}

CT_BULKY uint32_t locate_row(const ct_output &output, int piece, int row)
{
    int image = row;
    const int pixel = split_off(image, output.padded_plane);
    const Digits at = to_digits(image * output.plane + pixel, output.rows.radix);
    const int *limit = output.piece[piece].limit;
    /* NOLINTBEGIN(clang-diagnostic-bitwise-instead-of-logical): && would branch */
    const bool exists = (row < output.rows.size) & (pixel < output.plane) & (at[0] < limit[0]) &
                        (at[1] < limit[1]) & (at[2] < limit[2]);
    /* NOLINTEND(clang-diagnostic-bitwise-instead-of-logical) */
    return exists ? offset_along(output.rows, at) : nowhere;
}

CT_BULKY UnitPlace locate_unit(const ct_output &output, int column)
{
    const Digits at = to_digits(column, output.columns.radix);
    const int count = column < output.columns.size ? output.channels - at[0] : 0;
    return count > 0 ? UnitPlace{offset_along(output.columns, at), min(count, int{CT_UNIT})}
                     : UnitPlace{nowhere, 0};
}

/* What the offsets of a tile's rows and columns count from. */
CT_DEVICE char *locate_tile(const ct_output &output, const Tile &tile)
{
    const int64_t offset = tile.group * output.group_stride + tile.split * output.split_stride +
                           output.piece[tile.piece].offset;
    return static_cast<char *>(output.epilogue.out) + offset * output.element_bytes;
}

/* The same as `tile`, in a tensor that is laid out like the output. */
CT_DEVICE const char *like_tile(const ct_output &output, const char *tile, const void *tensor)
{
    return static_cast<const char *>(tensor) + (tile - static_cast<char *>(output.epilogue.out));
}

/* Gives 0 for one that does not exist. Unlike load_element(), it knows no f64. */
CT_DEVICE float load_float(convtune_dtype dtype, const void *data, int64_t offset, bool exists)
{
    if (dtype == CONVTUNE_F32)
        return exists ? load_global(static_cast<const float *>(data) + offset) : 0.0F;
    return half_to_float(dtype, exists ? load_global(static_cast<const uint16_t *>(data) + offset)
                                       : uint16_t{0});
}

CT_DEVICE float load_column_bias(const ct_output &output, int group, int column, bool exists)
{
    const ct_epilogue &formula = output.epilogue.formula;
    return load_float(formula.bias_dtype, formula.bias,
                      group * output.bias_group_stride + column * output.bias_stride,
                      exists && formula.bias);
}

/* The type is tested once, so that all the loads are in flight together. */
CT_BULKY void load_unit(Unit &unit, const ct_output &output, const char *out, UnitPlace place)
{
    const convtune_dtype dtype = output.epilogue.formula.dtype;
    const uint32_t stride = output.columns.stride[0];
    if (dtype == CONVTUNE_F32) {
        CT_UNROLL
        for (int i = 0; i < CT_UNIT; i++)
            unit[i] = load_float(CONVTUNE_F32, out, place.offset + i * stride, i < place.count);
        return;
    }
    const auto *halves = reinterpret_cast<const uint16_t *>(out);
    CT_UNROLL
    for (int i = 0; i < CT_UNIT; i++)
        unit[i] =
            half_to_float(dtype, i < place.count ? load_global(halves + (place.offset + i * stride))
                                                 : uint16_t{0});
}

template <class Bits>
CT_DEVICE void scatter(const Vector<Bits, 16 / sizeof(Bits)> *chunks, char *out, UnitPlace place,
                       uint32_t stride)
{
    constexpr int per_chunk = 16 / sizeof(Bits);
    CT_UNROLL
    for (int i = 0; i < CT_UNIT; i++) {
        Bits *target = reinterpret_cast<Bits *>(out) + (place.offset + i * stride);
        if (i < place.count)
            store_global(target, chunks[i / per_chunk][i % per_chunk]);
    }
}

CT_BULKY void store_unit(const Unit &unit, const ct_output &output, char *out, UnitPlace place)
{
    using Halves = Vector<uint16_t, CT_UNIT>;
    const convtune_dtype dtype = output.epilogue.formula.dtype;
    if (dtype == CONVTUNE_F32) {
        const Quad quads[] = {narrow<float, 4>(unit), narrow<float, 4>(unit + 4)};
        return scatter<float>(quads, out, place, output.columns.stride[0]);
    }
    const Halves halves = dtype == CONVTUNE_F16 ? bit_cast<Halves>(narrow<f16, CT_UNIT>(unit))
                                                : bit_cast<Halves>(narrow<bf16, CT_UNIT>(unit));
    scatter<uint16_t>(&halves, out, place, output.columns.stride[0]);
}

template <class T>
CT_DEVICE void store_whole_unit(const Unit &unit, T *target)
{
    constexpr int width = 16 / sizeof(T);
    CT_UNROLL
    for (int i = 0; i < CT_UNIT; i += width)
        store_global(as_vector<width>(target + i), narrow<T, width>(unit + i));
}

} // namespace ct
