/* Copies an operand that the tensor-core kernels cannot read in place. */
#include "kernels/cuda/fusion.cuh"
#include "kernels/cuda/tensor/locate.cuh"

namespace ct {

/* A thread gathers one unit of channels. From a channels-first tensor, a warp takes two units of 16
 * pixels, so that it both reads and writes whole sectors without shared memory. */
template <class Bits, bool rounds = false>
CT_DEVICE void repack(const ct_repack_params &params)
{
    const Digits at = to_digits(blockIdx.x * CT_REPACK_THREADS + threadIdx.x, params.threads);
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
    for (int i = 0; i < CT_UNIT; i++) {
        Bits &value = values[i / per_chunk][i % per_chunk];
        value = i < count ? load_input(source + i * params.channel_stride) : Bits{0};
        if constexpr (rounds)
            value = round_tf32(value);
    }
    Bits *target =
        static_cast<Bits *>(params.target) + (int64_t{pixel} * params.units + unit) * CT_UNIT;
    CT_UNROLL
    for (int i = 0; i < chunks; i++)
        store_global(as_vector<per_chunk>(target) + i, values[i]);
}

template <class T>
CT_DEVICE void gather_unit(float (&values)[CT_UNIT], const void *data, int64_t offset,
                           int64_t stride, int count)
{
    CT_UNROLL
    for (int i = 0; i < CT_UNIT; i++) {
        const T *const source = static_cast<const T *>(data) + offset + i * stride;
        values[i] = to_float(data && i < count ? load_input(source) : T{});
    }
}

/* The same copy through a prologue, which may also sum a bias gradient. The threads on one unit's
 * neighbouring pixels lie in one warp, and together they are a part of that sum. */
CT_DEVICE void repack_fused(const ct_repack_params &params)
{
    const Digits at = to_digits(blockIdx.x * CT_REPACK_THREADS + threadIdx.x, params.threads);
    const int together = static_cast<int>(params.threads.base[0].divisor);
    const int run = static_cast<int>(params.threads.base[1].divisor);
    const int unit = at[2] * together + at[0];
    int group = unit;
    const int channel = split_off(group, params.units_per_group) * CT_UNIT;
    const int count = params.channels - channel;
    const int64_t first = int64_t{at[3]} * CT_REPACK_TURNS * run;
    const int end = static_cast<int>(min(first + CT_REPACK_TURNS * run, int64_t{params.pixels}));

    Norm<float> norms[CT_UNIT];
    float sums[CT_UNIT] = {};
    int loaded_place = -1;
    CT_NO_UNROLL
    for (int64_t pixel = first + at[1]; pixel < end; pixel += run) {
        const Digits where = to_digits(static_cast<int>(pixel), params.pixel);
        const int64_t offset = offset_of(where, params.pixel_stride) + group * params.group_stride +
                               channel * params.channel_stride;
        float values[CT_UNIT], addends[CT_UNIT];
        with_type(params.dtype, [&](auto zero) {
            using T = decltype(zero);
            gather_unit<T>(values, params.source, offset, params.channel_stride, count);
            gather_unit<T>(addends, params.prologue.addend, offset, params.channel_stride, count);
        });
        const int place = where[3] * params.sample_places + group * params.group_places + channel;
        if (place != loaded_place) {
            loaded_place = place;
            CT_UNROLL
            for (int i = 0; i < CT_UNIT; i++)
                if (i < count)
                    norms[i] = load_norm<float>(params.prologue, place + i);
        }
        /* Padding has no norm, and every activation leaves its zeros as they are. */
        apply_prologue(params.prologue, values, addends, norms);
        CT_UNROLL
        for (int i = 0; i < CT_UNIT; i++)
            sums[i] += values[i];
        with_type(params.dtype, [&](auto zero) {
            using T = decltype(zero);
            store_whole_unit(values, static_cast<T *>(params.target) +
                                         (pixel * params.units + unit) * CT_UNIT);
        });
    }
    if (!params.tallies)
        return;
    CT_UNROLL
    for (int i = 0; i < CT_UNIT; i++) {
        CT_NO_UNROLL
        for (int distance = together; distance < together * run; distance *= 2)
            sums[i] += __shfl_xor_sync(~0U, sums[i], distance);
        if (at[1] == 0 && i < count && first < end)
            store_tally(params.tallies,
                        int64_t{at[3]} * params.places + group * params.channels + channel + i,
                        Tally<float>{0, 0, sums[i], 0});
    }
}

} // namespace ct

CT_KERNEL(ct_tensor_repack_2, ct_repack_params, CT_REPACK_THREADS, 4, ct::repack<uint16_t>)
CT_KERNEL(ct_tensor_repack_4, ct_repack_params, CT_REPACK_THREADS, 4, ct::repack<uint32_t>)
CT_KERNEL(ct_tensor_repack_tf32, ct_repack_params, CT_REPACK_THREADS, 4, ct::repack<uint32_t, true>)
CT_KERNEL(ct_tensor_repack_fused, ct_repack_params, CT_REPACK_THREADS, 2, ct::repack_fused)
