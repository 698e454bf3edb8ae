/* Adds a product of 16 rows to the registers of a warp's lanes. */
#include "tests/emulator/ptx/multiply.h"

namespace ct::emu {
namespace {

using Eight = float __attribute__((vector_size(32)));
using Four = float __attribute__((vector_size(16)));

template <int j>
CT_DEVICE void add_fragment(float *sums, const Eight &upper, const Eight &lower, int fragments)
{
    if (j >= fragments)
        return;
    const Four total =
        read<Four>(sums + 4 * j) +
        __builtin_shufflevector(upper, lower, 2 * j, 2 * j + 1, 2 * j + 8, 2 * j + 9);
    memcpy(sums + 4 * j, &total, sizeof total);
}

/* Four neighbouring lanes share two rows. */
CT_DEVICE void multiply_rows(const float *upper_row, const float *lower_row,
                             const float (*right)[32], int depth, float *const *sums, int first,
                             int fragments)
{
    Eight upper[4] = {}, lower[4] = {};
    for (int k = 0; k < depth; k++) {
#pragma GCC unroll 4
        for (int t = 0; t < 4; t++) {
            const Eight &columns = reinterpret_cast<const Eight *>(right[k])[t];
            upper[t] += upper_row[k] * columns;
            lower[t] += lower_row[k] * columns;
        }
    }
#pragma GCC unroll 4
    for (int t = 0; t < 4; t++) {
        add_fragment<0>(sums[t] + first, upper[t], lower[t], fragments);
        add_fragment<1>(sums[t] + first, upper[t], lower[t], fragments);
        add_fragment<2>(sums[t] + first, upper[t], lower[t], fragments);
        add_fragment<3>(sums[t] + first, upper[t], lower[t], fragments);
    }
}

} // namespace

void multiply(const Left &left, const Right &right, int depth, int columns, float *const *sums)
{
    for (int column = 0; column < columns; column += 32) {
        for (int g = 0; g < 8; g++)
            multiply_rows(left.values[g], left.values[g + 8], right.values[column / 32], depth,
                          sums + 4 * g, column / 2, (columns - column) / 8);
    }
    nanoseconds += 20 * columns;
}

} // namespace ct::emu
