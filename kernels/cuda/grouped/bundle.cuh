/* What a column of a bundled product stands for, which packing and multiplying must agree on. */
#pragma once

#include "kernels/cuda/grouped/tile.cuh"

namespace ct::sliding {

/* The filter's columns are shuffled so that a lane's sums are this many neighbouring channels. */
CT_DEVICE constexpr int piece_columns(int fragments) { return fragments == 2 ? 8 : 4; }

/* The column, within its job, of sum `index` of those that lane t of a quad has for a pixel. */
CT_DEVICE int column_of_sum(int fragments, int t, int index)
{
    return fragments == 2 ? 8 * t + index : index / 4 * 16 + 4 * t + index % 4;
}

struct Column {
    int channel, row_phase, column_phase;
};

CT_DEVICE Column unfold_column(const Params &params, int column)
{
    const int channel = split_off(column, params.target.channels);
    const int column_phase = split_off(column, params.bundled.folded_width);
    return {channel, column, column_phase};
}

/* Where a target channel's group begins among its bundle's staged channels. */
CT_DEVICE int first_of_group(const Params &params, int channel, const ct_divisor &group_channels)
{
    int group = divide(channel, group_channels);
    return split_off(group, params.bundled.bundle_groups) * params.bundled.row_channels;
}

} // namespace ct::sliding
