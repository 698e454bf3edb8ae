/* Adds a product's splits, a unit to a thread. The accuracy bound has room to do that in f32. */
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/tensor/locate.cuh"

namespace ct {

CT_DEVICE void reduce_units(const ct_reduce_params &params)
{
    const ct_output &output = params.output;
    const int index = reduced_output(params.split);
    Unit unit, bias;
    if (!add_splits<float, 1>(params.split, int64_t{index} * CT_UNIT, unit))
        return;
    const Digits at = to_digits(index, params.radix);
    const Tile tile = {at[1], at[0] * CT_UNIT, at[2], 0, at[3], 0, 0};
    const uint32_t row = locate_row(output, tile.piece, tile.row);
    UnitPlace place = locate_unit(output, tile.column);
    if (row == nowhere || place.count == 0)
        return;
    place.offset += row;
    char *out = locate_tile(output, tile);
    CT_UNROLL
    for (int i = 0; i < CT_UNIT; i++)
        bias[i] = load_column_bias(output, tile.group, tile.column + i, i < place.count);
    if (output.fusion.residual) {
        Unit residual;
        load_unit(residual, output, like_tile(output, out, output.fusion.residual), place);
        CT_UNROLL
        for (int i = 0; i < CT_UNIT; i++)
            bias[i] += residual[i];
    }
    apply_epilogue(output.epilogue, unit, bias,
                   [&](Unit &old) { load_unit(old, output, out, place); });
    if (output.along_rows || !output.vector_bytes)
        return store_unit(unit, output, out, place);
    with_type(output.epilogue.formula.dtype, [&](auto element) {
        store_whole_unit(unit, reinterpret_cast<decltype(element) *>(out) + place.offset);
    });
}

} // namespace ct

CT_KERNEL(ct_tensor_reduce, ct_reduce_params, CT_REDUCE_THREADS, 4, ct::reduce_units)
