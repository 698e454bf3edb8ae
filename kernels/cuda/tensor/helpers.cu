/* The kernels around a product: one repacks an operand before it, one adds its splits after it. */
#include "kernels/cuda/tensor/epilogue.cuh"

namespace ct {

/* A thread gathers one unit of channels. From a channels-first tensor, a warp takes two units of 16
 * pixels, so that it both reads and writes whole sectors without shared memory. */
template <class Bits>
CT_DEVICE void repack(const ct_repack_params &params)
{
    const Digits at = to_digits(blockIdx.x * CT_HELPER_THREADS + threadIdx.x, params.threads);
    const int unit = at[2] * static_cast<int>(params.threads.base[0].divisor) + at[0];
    const int pixel = at[3] * static_cast<int>(params.threads.base[1].divisor) + at[1];
    if (unit >= params.units || pixel >= params.pixels)
        return;
    int group = unit;
    const int channel = split_off(group, params.units_per_group) * CT_UNIT;
    const Digits place = to_digits(pixel, params.pixel);
    const int count = params.channels - channel;
    const Bits *source = static_cast<const Bits *>(params.source) +
                         offset_of(place, params.pixel_stride) + group * params.group_stride +
                         channel * params.channel_stride;

    constexpr int per_chunk = 16 / sizeof(Bits), chunks = CT_UNIT / per_chunk;
    Vector<Bits, per_chunk> values[chunks];
    CT_UNROLL
    for (int i = 0; i < CT_UNIT; i++)
        values[i / per_chunk][i % per_chunk] =
            i < count ? load_input(source + i * params.channel_stride) : Bits{0};
    Bits *target =
        static_cast<Bits *>(params.target) + (int64_t{pixel} * params.units + unit) * CT_UNIT;
    CT_UNROLL
    for (int i = 0; i < chunks; i++)
        store_global(as_vector<per_chunk>(target) + i, values[i]);
}

CT_DEVICE void add_quads(Unit &unit, const Quad &low, const Quad &high)
{
    CT_UNROLL
    for (int i = 0; i < 4; i++) {
        unit[i] += low[i];
        unit[4 + i] += high[i];
    }
}

/* A small output may have hundreds of splits, so several threads each add some of a unit's, and the
 * first of them adds their sums. The order depends on the sizes alone. */
CT_DEVICE void reduce(const ct_reduce_params &params)
{
    const int block_units = static_cast<int>(params.block_units.divisor);
    const int shares = divide(CT_HELPER_THREADS, params.block_units);
    int share = threadIdx.x;
    const int index = blockIdx.x * block_units + split_off(share, params.block_units);
    const Digits at = to_digits(index, params.radix);
    const int splits = index < params.units ? params.splits : 0;

    Unit unit = {};
    for (int split = share; split < splits; split += shares) {
        const Quad *quads =
            as_vector<4>(params.partials) + 2 * (int64_t{split} * params.units + index);
        add_quads(unit, load_input(quads), load_input(quads + 1));
    }
    Quad *low = reinterpret_cast<Quad *>(shared_memory()) + threadIdx.x;
    Quad *high = low + CT_HELPER_THREADS;
    store_shared(low, {{unit[0], unit[1], unit[2], unit[3]}});
    store_shared(high, {{unit[4], unit[5], unit[6], unit[7]}});
    __syncthreads();
    if (share > 0 || index >= params.units)
        return;
    for (int other = block_units; other < CT_HELPER_THREADS; other += block_units)
        add_quads(unit, load_shared(low + other), load_shared(high + other));

    const Tile tile = {0, 0, at[2], 0, at[3], 0, 0};
    finish_unit(params.output, tile, at[1], at[0] * CT_UNIT, unit);
}

} // namespace ct

CT_KERNEL(ct_tensor_repack_2, ct_repack_params, CT_HELPER_THREADS, 4, ct::repack<uint16_t>)
CT_KERNEL(ct_tensor_repack_4, ct_repack_params, CT_HELPER_THREADS, 4, ct::repack<uint32_t>)
CT_KERNEL(ct_tensor_reduce, ct_reduce_params, CT_HELPER_THREADS, 4, ct::reduce)
