/* A fusion in the depthwise kernels. Their main loops know nothing of it: the prologue revises a
 * tile where it was staged, and the rest happens to a strip's finished sums.
 *
 * A lane keeps its word's channels throughout. Its tallies wait in shared memory between strips,
 * and those of all warps are merged after each tile. So a part is one tile of one image. */
#pragma once

#include "kernels/cuda/fusion.cuh"
#include "kernels/cuda/sliding/set.cuh"

namespace ct::sliding {

template <class T>
CT_DEVICE Floats<T> widen_word(uint32_t word)
{
    if constexpr (sizeof(T) == 4)
        return {{bit_cast<float>(word)}};
    else if constexpr (std::is_same_v<T, bf16>)
        return {{bit_cast<float>(word << 16), bit_cast<float>(word & 0xffff0000U)}};
    else
        return {{f16_bits_to_float(word & 0xffff), f16_bits_to_float(word >> 16)}};
}

template <class T>
CT_DEVICE uint32_t narrow_word(const float *values)
{
    using Staged = std::conditional_t<is_planar<T>, float, T>;
    return bit_cast<uint32_t>(narrow<Staged, per_word<T>>(values));
}

/* Follows await_staging(). A warp takes a pixel at a time, and padding keeps its zeros. */
template <class T>
CT_DEVICE void revise_source(const Params &params, int set, const Place &tile)
{
    const ct_sliding_fusion &fusion = params.fusion;
    if (!fusion.prologue.norm.scale && !fusion.prologue.activation)
        return;
    const Owner owner = owner_of_word<T>(params, set, lane_index());
    const int image = tile.image * params.depthwise.set_images + owner.image;
    if (image < params.images) {
        Norm<float> norms[per_word<T>];
        CT_UNROLL
        for (int i = 0; i < per_word<T>; i++)
            norms[i] = load_norm<float>(fusion.prologue.norm,
                                        image * fusion.prologue_image_places + owner.channel + i);
        const int columns = columns_of_box(params.source, tile);
        for_each_pixel(params.source, tile, threadIdx.x / 32, warp_count(),
                       [&](int byte, uint32_t, int x, bool has_row) {
                           if (!has_row || !is_below(x, columns))
                               return;
                           auto *const word =
                               reinterpret_cast<uint32_t *>(shared_memory() + byte) + lane_index();
                           Floats<T> values = widen_word<T>(load_shared(word));
                           const float no_addends[per_word<T>] = {};
                           apply_prologue(fusion.prologue, values.elements, no_addends, norms);
                           store_shared(word, narrow_word<T>(values.elements));
                       });
    }
    __syncthreads();
}

/* A thread's tally for channel i of its word. */
CT_DEVICE Quad *waiting_tally(const Params &params, int thread, int i)
{
    return reinterpret_cast<Quad *>(shared_memory() + params.fusion.shared_offset) +
           i * blockDim.x + thread;
}

template <class T>
CT_DEVICE void clear_tallies(const Params &params)
{
    CT_UNROLL
    for (int i = 0; i < per_word<T>; i++)
        if (params.fusion.output.kind)
            store_shared(waiting_tally(params, threadIdx.x, i), Quad{});
}

template <class T>
CT_DEVICE void keep_tallies(const Params &params, const Tally<float> (&tallies)[per_word<T>])
{
    CT_UNROLL
    for (int i = 0; i < per_word<T>; i++) {
        Quad *const waiting = waiting_tally(params, threadIdx.x, i);
        Tally<float> total = as_tally(load_shared(waiting));
        total.merge(tallies[i]);
        store_shared(waiting, bit_cast<Quad>(total));
    }
}

/* Between two barriers: a warp for each channel of a word merges and clears all warps' tallies.
 * `part` is given for this lane, and is negative if it has nothing to write. */
template <class T>
CT_DEVICE void write_tallies(const Params &params, int channel, int part)
{
    CT_NO_UNROLL
    for (int i = threadIdx.x / 32; i < per_word<T>; i += warp_count()) {
        Tally<float> total;
        CT_NO_UNROLL
        for (int thread = lane_index(); thread < static_cast<int>(blockDim.x); thread += 32) {
            total.merge(as_tally(load_shared(waiting_tally(params, thread, i))));
            store_shared(waiting_tally(params, thread, i), Quad{});
        }
        if (part >= 0)
            store_tally(params.fusion.output.tallies,
                        int64_t{part} * size_of(params.target.channels) + channel + i, total);
    }
}

/* The first `count` positions of a strip, in a tensor that is laid out like the target. */
template <class T, int strip>
CT_DEVICE void load_strip(uint32_t (&words)[strip], const void *tensor, int offset, int stride,
                          int count)
{
    CT_UNROLL
    for (int i = 0; i < strip; i++)
        words[i] = i < count ? load_at<T, uint32_t>(tensor, offset + i * stride) : 0;
}

template <class T>
CT_DEVICE void load_gate_norms(const Params &params, int image, int channel,
                               Norm<float> (&norms)[per_word<T>])
{
    CT_UNROLL
    for (int i = 0; i < per_word<T>; i++)
        norms[i] = load_norm<float>(params.fusion.output.gate_norm,
                                    image * params.fusion.gate_image_places + channel + i);
}

/* Two words at a time, in a loop that stays rolled: see rotate(). */
template <class T, int strip>
CT_DEVICE void
gate_strip(const Params &params, float (&sums)[strip * per_word<T>], uint32_t (&words)[strip],
           int count, const Norm<float> (&norms)[per_word<T>], Tally<float> (&tallies)[per_word<T>])
{
    static_assert(strip % 2 == 0);
    constexpr int turn = 2 * per_word<T>, all = strip * per_word<T>;
    CT_NO_UNROLL
    for (int first = 0; first < strip; first += 2) {
        float values[turn], inputs[turn];
        CT_UNROLL
        for (int i = 0; i < turn; i++) {
            values[i] = sums[i];
            inputs[i] = widen_word<T>(words[i / per_word<T>])[i % per_word<T>];
        }
        apply_gate(params.target.epilogue, params.fusion.output, values, inputs, norms,
                   [&](int i, float gated, float weighted) {
                       if (first + i / per_word<T> < count)
                           tallies[i % per_word<T>].add_terms(gated, weighted);
                   });
        CT_UNROLL
        for (int i = 0; i < all; i++)
            sums[i] = i + turn < all ? sums[i + turn] : values[i + turn - all];
        CT_UNROLL
        for (int i = 2; i < strip; i++)
            words[i - 2] = words[i];
    }
}

template <class T, int strip>
CT_DEVICE void tally_strip(const Params &params, const float (&sums)[strip * per_word<T>],
                           int count, Tally<float> (&tallies)[per_word<T>])
{
    CT_UNROLL
    for (int i = 0; i < strip; i++) {
        Floats<T> stored = widen_word<T>(narrow_word<T>(sums + i * per_word<T>));
        if constexpr (is_planar<T>)
            stored[0] = as_stored(params.filter.dtype, stored[0]);
        CT_UNROLL
        for (int j = 0; j < per_word<T>; j++) {
            if (i == 0)
                tallies[j].add_value(stored[j]);
            else if (i < count)
                tallies[j].add_later_value(stored[j]);
        }
    }
}

/* The light epilogue with a fusion, on a strip that is stored directly, from `offset` on. A planar
 * kernel's lanes would read a residual or a gate's input from 32 planes, so it is given neither. */
template <class T, int strip>
CT_DEVICE void finish_strip(const Params &params, float (&sums)[strip * per_word<T>],
                            const float (&bias)[per_word<T>], int image, int channel, int offset,
                            int count)
{
    const ct_target &target = params.target;
    const ct_cuda_fusion &fusion = params.fusion.output;
    Tally<float> tallies[per_word<T>];
    uint32_t words[strip];
    if (is_planar<T> || !fusion.residual) {
        apply_light_epilogue(target.epilogue, sums, bias);
    } else {
        load_strip<T>(words, fusion.residual, offset, target.column_stride, count);
        float addends[strip * per_word<T>];
        CT_UNROLL
        for (int i = 0; i < strip * per_word<T>; i++)
            addends[i] =
                bias[i % per_word<T>] + widen_word<T>(words[i / per_word<T>])[i % per_word<T>];
        apply_light_epilogue(target.epilogue, sums, addends);
    }
    if (!is_planar<T> && fusion.gate_input) {
        Norm<float> norms[per_word<T>];
        load_gate_norms<T>(params, image, channel, norms);
        load_strip<T>(words, fusion.gate_input, offset, target.column_stride, count);
        gate_strip<T>(params, sums, words, count, norms, tallies);
    }
    if (fusion.kind == CT_TALLY_STATISTICS)
        tally_strip<T, strip>(params, sums, count, tallies);
    if (fusion.kind)
        keep_tallies<T>(params, tallies);
}

/* finish_anywhere() with a fusion, which a call with a beta needs. `half` is of the lane's word. */
CT_DEVICE void finish_fused_anywhere(const Params &params, const Place &at, int channel, int half,
                                     float sum)
{
    const ct_target &target = params.target;
    const ct_cuda_fusion &fusion = params.fusion.output;
    const int own = channel + half;
    Tally<float> tally;
    finish_fused(
        target.epilogue, fusion, sum,
        pixel_offset(target.stride, at) + channel_offset(target, target.stride, own),
        load_bias(target.epilogue, pixel_offset(target.bias_stride, at) +
                                       channel_offset(target, target.bias_stride, own)),
        load_norm<float>(fusion.gate_norm, at.image * params.fusion.gate_image_places + own),
        tally);
    if (!fusion.kind)
        return;
    Quad *const waiting = waiting_tally(params, threadIdx.x, half);
    tally.merge(as_tally(load_shared(waiting)));
    store_shared(waiting, bit_cast<Quad>(tally));
}

/* Adds the staged dy to a bias gradient. Beyond the tensor's edges it holds zeros. */
template <class T>
CT_DEVICE void tally_gradients(const Params &params)
{
    const char *const first = shared_memory() + params.second.shared_offset + 4 * lane_index();
    Tally<float> tallies[per_word<T>];
    CT_NO_UNROLL
    for (int pixel = threadIdx.x / 32; pixel < params.second.plane_pixels; pixel += warp_count()) {
        const Floats<T> values = widen_word<T>(
            load_shared(reinterpret_cast<const uint32_t *>(first + pixel * pixel_bytes<T>)));
        CT_UNROLL
        for (int i = 0; i < per_word<T>; i++)
            tallies[i].add_terms(values[i], 0);
    }
    keep_tallies<T>(params, tallies);
}

} // namespace ct::sliding
