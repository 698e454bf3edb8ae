/* Depthwise convolution in all passes, and f32 or planar groups of up to 32 channels.
 *
 *     a staged pixel, 128 bytes:   | chunk 0 | chunk 1 | ... | chunk 7 |     lane i reads word i
 *     a warp's strip:              o o o o o o o o                           sums in registers
 *     its window for a run:        x x x x x x x x x x                       read once
 *
 * A lane owns one word, which is two channels or one, so a warp always reads one whole pixel and
 * cannot have a bank conflict. The chunks of several images are counted through, and a block's set
 * is any eight in a row: no lane idles when the channels do not fill 128 bytes. A block keeps its
 * set for all of its tiles, and with it its weights or its sums. Loading overlaps with arithmetic
 * because an SM holds several blocks. */
#include "kernels/cuda/sliding/fusion.cuh"

namespace ct::sliding {

template <class T, int count>
CT_DEVICE void read_words(Floats<T> (&values)[count], const char *first)
{
    CT_UNROLL
    for (int i = 0; i < count; i++)
        values[i] = widen_word<T>(
            load_shared(reinterpret_cast<const uint32_t *>(first + i * pixel_bytes<T>)));
}

/* Calls body() with a run's length as a constant. The host makes runs of these lengths only. */
template <class Body>
CT_DEVICE void with_length(int length, const Body &body)
{
    if (length == 3)
        body(std::integral_constant<int, 3>{});
    else if (length == CT_LONGEST_RUN)
        body(std::integral_constant<int, CT_LONGEST_RUN>{});
    else if (length == 2)
        body(std::integral_constant<int, 2>{});
    else if (length == 1)
        body(std::integral_constant<int, 1>{});
    else
        body(std::integral_constant<int, 5>{});
}

/* Only where a word is one channel can a group have several. */
template <class T>
CT_DEVICE int group_shift(const Params &params)
{
    return sizeof(T) == 4 ? params.depthwise.group_shift : 0;
}

/* The word that this lane reads of an item's first pixel. */
template <class T>
CT_DEVICE int item_byte(const Params &params, int item)
{
    const int shift = group_shift<T>(params), mask = (1 << shift) - 1;
    return params.runs[item >> shift].pixel * pixel_bytes<T> +
           4 * ((lane_index() & ~mask) + (item & mask));
}

template <class T>
CT_DEVICE float load_weight(const ct_filter &filter, int offset)
{
    if constexpr (is_planar<T>)
        return load_element<float>(filter.dtype, filter.data, offset);
    else
        return to_float(load_input(static_cast<const T *>(filter.data) + offset));
}

/* Lanes go along the taps here, as the filter does in memory. */
template <class T>
CT_DEVICE void stage_weights(const Params &params, int band)
{
    const ct_depthwise_params &own = params.depthwise;
    const ct_filter &filter = params.filter;
    const int first = band << own.band_shift, shift = group_shift<T>(params);
    const int slots = min(own.items - first, 1 << own.band_shift) * size_of(own.longest_run);
    auto *const weights = reinterpret_cast<Floats<T> *>(shared_memory() + params.free_shared);
    CT_NO_UNROLL
    for (int slot = lane_index(); slot < slots; slot += 32) {
        int item = slot;
        const int along = split_off(item, own.longest_run);
        item += first;
        const ct_run &run = params.runs[item >> shift];
        /* A short run's spare slots repeat its last tap, and are never read. */
        const int column = run.tap[2] + min(along, run.length - 1) * filter.run_step;
        const int tap = run.tap[0] * filter.stride[0] + run.tap[1] * filter.stride[1] +
                        column * filter.stride[2] +
                        (item & ((1 << shift) - 1)) * filter.source_stride;
        for (int word = threadIdx.x / 32; word < 32; word += warp_count()) {
            const int channel = owner_of_word<T>(params, blockIdx.x, word).channel;
            const int offset = (channel >> shift) * filter.group_stride +
                               (channel & ((1 << shift) - 1)) * filter.target_stride;
            Floats<T> values;
            CT_UNROLL
            for (int i = 0; i < per_word<T>; i++)
                values[i] = load_weight<T>(filter, tap + offset + i * filter.group_stride);
            store_shared(weights + slot * CT_SLOT_WORDS + word, values);
        }
    }
}

template <class T, int strip, int length>
CT_DEVICE void slide_run(float (&sums)[strip * per_word<T>], const char *pixels,
                         const Floats<T> *weights)
{
    Floats<T> window[strip + length - 1];
    read_words<T>(window, pixels);
    CT_UNROLL
    for (int tap = 0; tap < length; tap++) {
        const Floats<T> weight = load_shared(weights + tap * CT_SLOT_WORDS);
        CT_UNROLL
        for (int i = 0; i < strip * per_word<T>; i++)
            sums[i] += window[i / per_word<T> + tap][i % per_word<T>] * weight[i % per_word<T>];
    }
}

template <class T, int strip, int length>
CT_DEVICE void add_run(const Params &params, float (&sums)[strip * per_word<T>], const char *pixels,
                       const Floats<T> *weights)
{
    if constexpr (per_word<T> == 1 && length == CT_LONGEST_RUN) {
        if (params.depthwise.adds_runs_apart) {
            float apart[strip] = {};
            slide_run<T, strip, length>(apart, pixels, weights);
            CT_UNROLL
            for (int i = 0; i < strip; i++)
                sums[i] += apart[i];
            return;
        }
    }
    slide_run<T, strip, length>(sums, pixels, weights);
}

/* Stores the first `count` positions of a strip. */
template <class T, int strip>
CT_DEVICE void store_strip(T *out, int stride, int count, const float (&sums)[strip * per_word<T>])
{
    const auto store = [&](int i) {
        store_global(as_vector<per_word<T>>(out + int64_t{stride} * i),
                     narrow<T, per_word<T>>(&sums[i * per_word<T>]));
    };
    if (count >= strip) {
        CT_UNROLL
        for (int i = 0; i < strip; i++)
            store(i);
    } else {
        CT_UNROLL
        for (int i = 0; i < strip - 1; i++) {
            if (i < count)
                store(i);
        }
    }
}

/* Leaves a planar strip in the second box, among those of the other phases. */
template <int strip>
CT_DEVICE void park_strip(const Params &params, const ct_sliding_phase &phase, int row, int column,
                          const float (&sums)[strip])
{
    const ct_staged_box &box = params.second;
    const Place at = place_in_target(params.target, {0, 0, row, column}, phase);
    const int pixel = at.depth * box.plane_pixels + at.row * size_of(box.pitch) + at.column;
    char *const first = shared_memory() + box.shared_offset + pixel * pixel_bytes<planar>;
    CT_UNROLL
    for (int i = 0; i < strip; i++) {
        char *const next = first + i * params.target.step[2] * pixel_bytes<planar>;
        store_shared(reinterpret_cast<float *>(next) + lane_index(), sums[i]);
    }
}

/* Sums a strip in one phase. A filter too large for shared memory comes in bands, so all warps call
 * this together, even those with no strip. */
template <class T, int strip>
CT_DEVICE void sum_strip(const Params &params, int item, int end, const char *pixels,
                         bool has_strip, int &band, float (&sums)[strip * per_word<T>])
{
    const ct_depthwise_params &own = params.depthwise;
    const auto *const weights =
        reinterpret_cast<const Floats<T> *>(shared_memory() + params.free_shared) + lane_index();
    while (item < end) {
        int band_end = end;
        if (own.is_banded) {
            if (item >> own.band_shift != band) {
                band = item >> own.band_shift;
                __syncthreads();
                stage_weights<T>(params, band);
                __syncthreads();
            }
            band_end = min(end, (band + 1) << own.band_shift);
        }
        const Floats<T> *next = weights + (item - (band << own.band_shift)) * own.item_words;
        CT_NO_UNROLL
        for (; has_strip && item < band_end; item++, next += own.item_words) {
            const char *const first = pixels + item_byte<T>(params, item);
            with_length(params.runs[item >> group_shift<T>(params)].length, [&](auto length) {
                add_run<T, strip, decltype(length)::value>(params, sums, first, next);
            });
        }
        item = band_end;
    }
}

/* One phase of a staged tile. A strip is few instructions, so the rest is worked out first. */
template <class T, int strip>
CT_DEVICE void slide_phase(const Params &params, const ct_sliding_phase &phase, const Place &tile,
                           int channel, const float (&bias)[per_word<T>], int &band)
{
    const ct_depthwise_params &own = params.depthwise;
    constexpr bool fuses = strip == CT_FUSING_STRIP;
    const ct_target &target = params.target;
    const Place corner = place_in_target(target, tile, phase);
    const Room room = room_in_tile(params, tile, phase);
    const int first_item = phase.first_run << group_shift<T>(params);
    const int end_item = phase.end_run << group_shift<T>(params);
    const int warp = static_cast<int>(warp_index());
    for (int first = 0; first < own.strips; first += warp_count()) {
        int row = first + warp;
        const int column = split_off(row, own.row_strips) * strip;
        const char *const pixels =
            shared_memory() + (row * size_of(params.source.pitch) + column) * pixel_bytes<T>;
        const bool has_strip = row < room.rows && column < room.columns;
        float sums[strip * per_word<T>] = {};
        sum_strip<T, strip>(params, first_item, end_item, pixels, has_strip, band, sums);
        if (!has_strip || tile.image >= params.images)
            continue;
        if (target.is_direct) {
            const auto offset = [&] {
                return pixel_offset(target.stride, corner) + channel + row * target.row_stride +
                       column * target.column_stride;
            };
            if (fuses && (target.epilogue.formula.features & CT_OUTPUT_FUSION))
                finish_strip<T, strip>(params, sums, bias, tile.image, channel, offset(),
                                       room.columns - column);
            else if (target.epilogue.formula.features)
                apply_light_epilogue(target.epilogue, sums, bias);
            if constexpr (is_planar<T>)
                park_strip(params, phase, row, column, sums);
            else
                store_strip<T, strip>(static_cast<T *>(target.epilogue.out) + offset(),
                                      target.column_stride, room.columns - column, sums);
            continue;
        }
        drain(sums, [&](int i, float sum) {
            const int along = column + i / per_word<T>;
            if (along >= room.columns)
                return;
            const Place at = moved(target, corner, row, along);
            if constexpr (fuses)
                finish_fused_anywhere(params, at, channel, i % per_word<T>, sum);
            else
                finish_anywhere(target, at, channel + i % per_word<T>, sum);
        });
    }
}

/* The forward pass and the data gradient. */
template <class T, int strip>
CT_DEVICE void slide_strips(const Params &params)
{
    constexpr bool fuses = strip == CT_FUSING_STRIP;
    Owner owner = owner_of_word<T>(params, blockIdx.x, lane_index());
    /* Two direct stores of a channel agree, but beta must not be applied twice. */
    if (owner.is_repeat && !params.target.is_direct)
        owner.image = params.images;
    float bias[per_word<T>];
    CT_UNROLL
    for (int i = 0; i < per_word<T>; i++)
        bias[i] = channel_bias(params.target, owner.channel + i);

    if constexpr (fuses)
        clear_tallies<T>(params);
    int band = -1;
    for (int index = blockIdx.y; index < params.tiles; index += gridDim.y) {
        const Place tile = place_of_tile(params, index);
        stage_set<T>(params, params.source, blockIdx.x, tile);
        if (band < 0) {
            band = 0;
            stage_weights<T>(params, band);
        }
        await_staging();
        if constexpr (fuses)
            revise_source<T>(params, blockIdx.x, tile);
        Place own = tile;
        own.image = tile.image * params.depthwise.set_images + owner.image;
        CT_NO_UNROLL
        for (int phase = 0; phase < params.phase_count; phase++)
            slide_phase<T, strip>(params, params.phases[phase], own, owner.channel, bias, band);
        __syncthreads();
        if (fuses && params.fusion.output.kind) {
            const int image_tiles = size_of(params.tiles_along[0]) *
                                    size_of(params.tiles_along[1]) * size_of(params.tiles_along[2]);
            const int part = (index - tile.image * image_tiles) * params.images + own.image;
            write_tallies<T>(params, owner.channel, own.image < params.images ? part : -1);
        }
        if constexpr (is_planar<T>) {
            if (params.target.is_direct)
                store_set(params, blockIdx.x, tile);
        }
    }
}

template <class T>
using TapSums = Floats<T>[CT_LONGEST_RUN];

/* Whole strips, with the zeros that dy is staged with beyond its edges. */
template <class T, int strip, int length>
CT_DEVICE void correlate_run(const Params &params, int first_byte, int share, TapSums<T> &sums)
{
    const ct_depthwise_params &own = params.depthwise;
    const char *const gradients = shared_memory() + params.second.shared_offset + 4 * lane_index();
    CT_NO_UNROLL
    for (int index = share; index < own.strips; index += own.shares) {
        int row = index;
        const int column = split_off(row, own.row_strips) * strip;
        const int pixel = row * size_of(params.source.pitch) + column;
        Floats<T> window[strip + length - 1], gradient[strip];
        read_words<T>(window, shared_memory() + first_byte + pixel * pixel_bytes<T>);
        read_words<T>(gradient, gradients + index * strip * pixel_bytes<T>);
        CT_UNROLL
        for (int i = 0; i < strip; i++) {
            CT_UNROLL
            for (int j = 0; j < length * per_word<T>; j++) {
                const int tap = j / per_word<T>, half = j % per_word<T>;
                sums[tap][half] += window[i + tap][half] * gradient[i][half];
            }
        }
    }
}

/* The same sums for one tap, from only the pixels of dy that exist. */
template <class T, int strip>
CT_DEVICE Floats<T> correlate_within(const Params &params, int first_byte, int share,
                                     const Room &room)
{
    const ct_depthwise_params &own = params.depthwise;
    const char *const gradients = shared_memory() + params.second.shared_offset + 4 * lane_index();
    Floats<T> sums = {};
    CT_NO_UNROLL
    for (int index = share; index < own.strips; index += own.shares) {
        int row = index;
        const int column = split_off(row, own.row_strips) * strip;
        const int pixel = row * size_of(params.source.pitch) + column;
        const int count = row < room.rows ? min(room.columns - column, strip) : 0;
        CT_NO_UNROLL
        for (int i = 0; i < count; i++) {
            Floats<T> value[1], gradient[1];
            read_words<T>(value, shared_memory() + first_byte + (pixel + i) * pixel_bytes<T>);
            read_words<T>(gradient, gradients + (index * strip + i) * pixel_bytes<T>);
            CT_UNROLL
            for (int half = 0; half < per_word<T>; half++)
                sums[half] += value[0][half] * gradient[0][half];
        }
    }
    return sums;
}

/* A tile's products are summed apart from the totals, which keeps rounding errors small. A NaN in a
 * tile at an edge may be an added zero's doing, so such a tile is summed again without them. */
template <class T, int strip>
CT_DEVICE void correlate_tile(const Params &params, const Place &tile, int item, int share,
                              TapSums<T> &totals)
{
    const int length = params.runs[item >> group_shift<T>(params)].length;
    const int first_byte = item_byte<T>(params, item);
    TapSums<T> sums = {};
    with_length(length, [&](auto taps) {
        correlate_run<T, strip, decltype(taps)::value>(params, first_byte, share, sums);
    });
    bool has_nan = false;
    CT_UNROLL
    for (int j = 0; j < CT_LONGEST_RUN * per_word<T>; j++)
        has_nan |= is_nan(sums[j / per_word<T>][j % per_word<T>]);
    const Room room = room_in_gradient(params, tile);
    if (has_nan && (room.rows < params.tile_rows || room.columns < params.tile_columns)) {
        CT_NO_UNROLL
        for (int tap = 0; tap < length; tap++) {
            const Floats<T> again =
                correlate_within<T, strip>(params, first_byte + tap * pixel_bytes<T>, share, room);
            CT_UNROLL
            for (int i = 0; i < CT_LONGEST_RUN; i++)
                sums[i] = i == tap ? again : sums[i];
        }
    }
    CT_UNROLL
    for (int j = 0; j < CT_LONGEST_RUN * per_word<T>; j++)
        totals[j / per_word<T>][j % per_word<T>] += sums[j / per_word<T>][j % per_word<T>];
}

/* The filter gradient. A warp keeps the sums of one item, over its share of every tile's strips. */
template <class T, int strip>
CT_DEVICE void correlate_strips(const Params &params)
{
    const ct_depthwise_params &own = params.depthwise;
    int portion = blockIdx.x, share = static_cast<int>(warp_index());
    const int set = split_off(portion, params.sets);
    const int item = portion * size_of(own.block_items) + split_off(share, own.block_items);
    const bool has_item = item < own.items;
    const int shift = group_shift<T>(params);
    const ct_run &run = params.runs[has_item ? item >> shift : 0];

    constexpr bool fuses = strip == CT_FUSING_STRIP;
    const bool sums_bias = fuses && params.fusion.output.kind && portion == 0;
    if (sums_bias)
        clear_tallies<T>(params);
    TapSums<T> totals = {};
    for (int index = blockIdx.y; index < params.tiles; index += gridDim.y) {
        const Place tile = place_of_tile(params, index);
        stage_set<T>(params, params.source, set, tile);
        stage_set<T>(params, params.second, set, tile);
        await_staging();
        if constexpr (fuses)
            revise_source<T>(params, set, tile);
        if (sums_bias)
            tally_gradients<T>(params);
        if (has_item)
            correlate_tile<T, strip>(params, tile, item, share, totals);
        __syncthreads();
    }

    const Owner owner = owner_of_word<T>(params, set, lane_index());
    if (sums_bias)
        write_tallies<T>(params, owner.channel, blockIdx.y * own.set_images + owner.image);
    const int part = (blockIdx.y * own.shares + share) * own.set_images + owner.image;
    float *const partials =
        params.split.partials + int64_t{part} * params.split.outputs + owner.channel;
    CT_UNROLL
    for (int i = 0; i < CT_LONGEST_RUN; i++) {
        if (!has_item || i >= run.length)
            continue;
        const int tap = tap_index(params.filter, run) + i * params.filter.run_step;
        const int row = (tap << shift) + (item & ((1 << shift) - 1));
        store_global(as_vector<per_word<T>>(partials + row * params.second.channels), totals[i]);
    }
}

} // namespace ct::sliding

#define CT_TYPED(name, T, strip, threads, blocks, wgrad_blocks)                                    \
    CT_KERNEL(ct_depthwise_slide_##name##_##strip, ct_sliding_params, threads, blocks,             \
              ct::sliding::slide_strips<T, strip>)                                                 \
    CT_KERNEL(ct_depthwise_wgrad_##name##_##strip, ct_sliding_params, threads, wgrad_blocks,       \
              ct::sliding::correlate_strips<T, strip>)
#define CT_SHAPE(...)                                                                              \
    CT_TYPED(f16, ct::f16, __VA_ARGS__)                                                            \
    CT_TYPED(bf16, ct::bf16, __VA_ARGS__) CT_TYPED(f32, float, __VA_ARGS__)
CT_DEPTHWISE_SHAPES(CT_SHAPE)
#define CT_PLANAR_SHAPE(...) CT_TYPED(planar, ct::sliding::planar, __VA_ARGS__)
CT_PLANAR_SHAPES(CT_PLANAR_SHAPE)
