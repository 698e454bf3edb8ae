/* 3x3 depthwise convolution, on a band of rows that is cut into blocks of a few columns.
 *
 *                block 0               block 1
 *              +---------------------+----------
 *     row 0    | |    |    |    |    | |    |         | is one vector of channels, for which
 *     ...      | v    v    v    v    | v    v         band_block.h moves down the block
 *              +---------------------+----------
 *
 * Each row is thus read or written from end to end, as by a copy. Memory is the limit of these
 * layers, and serves that up to twice as fast as strips, which take one line from each pixel.
 *
 * The last vector of channels overlaps the one before it, since masked stores are slow. */
#include "kernels/cpu/grouped/band_cell.h"

/* Vectors of channels that follow each other, in each of some blocks that are alike. The cursors
 * are at the first block's channel 0. */
typedef struct stretch {
    const ct_band *band;
    cursor source, target;
    int64_t steps;
    unsigned extras;
    ct_real *filter;
    ct_range channels;
    int64_t blocks;
} stretch;

/* Where a stretch has got to. The offsets are in bytes. */
typedef struct progress {
    ct_real *filter;
    int64_t channel, source, target;
} progress;

CT_OUT_OF_LINE ct_vec load_bias(const ct_band *band, int64_t channel)
{
    return ct_epilogue_bias(&band->epilogue, band->bias_offset + channel * band->bias_stride,
                            band->bias_stride, CT_LANES);
}

CT_INLINE void load_taps(block *at, const ct_real *filter, bool flips)
{
    CT_OPAQUE(filter); /* or both orders would share their loads, and then move them */
    CT_UNROLL
    for (int tap = 0; tap < ALL_TAPS; tap++)
        at->taps[tap / TAPS][tap % TAPS] =
            ct_vec_load(filter + (flips ? ALL_TAPS - 1 - tap : tap) * CT_LANES);
}

CT_INLINE void add_taps(const block *at, ct_real *filter)
{
    CT_UNROLL
    for (int tap = 0; tap < ALL_TAPS; tap++, filter += CT_LANES)
        ct_vec_store(filter, ct_vec_load(filter) + at->taps[tap / TAPS][tap % TAPS]);
}

CT_INLINE void run_vector(form is, const stretch *along, const progress *now)
{
    block at = {along->source, along->target, .extras = along->extras};
    at.source.address += (uintptr_t)(now->source + now->channel * ct_dtype_bytes(is.dtype));
    at.target.address += (uintptr_t)(now->target + now->channel * ct_dtype_bytes(is.dtype));
    if (!is.is_gradient) {
        if (__builtin_expect(along->band->epilogue.bias != NULL, 0))
            at.bias = load_bias(along->band, now->channel);
        if (is.spread > 1 || (is.stride == 1 && along->band->flips_filter))
            load_taps(&at, now->filter, true);
        else
            load_taps(&at, now->filter, false);
    }
    if (is.on_source)
        at.on_source = start_fusing(&along->band->source_fusion, now->channel);
    if (is.on_target)
        at.on_target = start_fusing(&along->band->target_fusion, now->channel);
    move_down(is, &at, along->steps);
    if (is.on_target == GATES)
        keep_gate_sums(along->band, &at.on_target, now->channel);
    if (is.is_gradient)
        add_taps(&at, now->filter);
}

CT_INLINE void run_vectors(form is, const stretch *along)
{
    progress kept = {along->filter, along->channels.first, 0, 0}, *now = &kept;
    for (int64_t blocks = along->blocks;;) {
        /* Reading these anew is faster than spilling what a compiler would hoist. */
        __asm__ volatile("" : "+r"(along), "+r"(now) : : "memory");
        run_vector(is, along, now);
        now->filter += ALL_TAPS * CT_LANES, now->channel += CT_LANES;
        if (now->channel < along->channels.first + along->channels.count)
            continue;
        if (--blocks == 0)
            return;
        now->filter = along->filter, now->channel = along->channels.first;
        now->source += source_period(is) * along->source.column_pitch;
        now->target += COLUMNS * along->target.column_pitch;
    }
}

CT_INLINE void run_cell_vectors(form is, block *at, const stretch *along, bool is_whole)
{
    const ct_real *filter = along->filter;
    const int64_t end = along->channels.first + along->channels.count;
    for (int64_t channel = along->channels.first; channel < end; channel += CT_LANES) {
        load_taps(at, filter, true);
        run_cell(is, at, channel, is_whole);
        filter += ALL_TAPS * CT_LANES;
    }
}

CT_INLINE void run_cells(form is, const stretch *along)
{
    for (int64_t index = 0; index < along->blocks; index++) {
        block at = {along->source, .target = along->target};
        at.source.address += (uintptr_t)(index * source_period(is) * at.source.column_pitch);
        at.target.address += (uintptr_t)(index * COLUMNS * at.target.column_pitch);
        for (int64_t step = 0; step < along->steps; step++) {
            if (has_whole_cell(&at.source, source_columns(is)) &&
                has_whole_cell(&at.target, COLUMNS))
                run_cell_vectors(is, &at, along, true);
            else
                run_cell_vectors(is, &at, along, false);
            pass_rows(&at.source, 1), pass_rows(&at.target, CELL_ROWS);
        }
    }
}

CT_INLINE void run_stretch(form is, const stretch *along)
{
    if (is.in_cells) {
        run_cells(is, along);
    } else if (!READS_HALVES || is.on_source || ct_is_real(along->band->dtype)) {
        is.dtype = CT_REAL;
        run_vectors(is, along);
    } else {
        is.dtype = CONVTUNE_BF16;
        run_vectors(is, along);
    }
}

/* ---- The overlapping vector ------------------------------------------------------------------ */

/* The packed filter of the channels after the last whole vector. */
static ct_real *rest_of_filter(const ct_band *band)
{
    return (ct_real *)band->filter + band->channels / CT_LANES * CT_LANES * ALL_TAPS;
}

/* A vector of `low` and then `high`, from lane `first` on. */
CT_INLINE ct_vec join(ct_vec low, ct_vec high, int64_t first)
{
    const ct_vec both[] = {low, high};
    return ct_vec_load((const ct_real *)both + first);
}

static void shift_taps(const ct_band *band, ct_vec *shifted)
{
    const ct_real *rest = rest_of_filter(band);
    for (int tap = 0; tap < ALL_TAPS; tap++, rest += CT_LANES)
        shifted[tap] = join(ct_vec_load(rest - ALL_TAPS * CT_LANES), ct_vec_load(rest),
                            band->channels % CT_LANES);
}

static void add_shifted_sums(const ct_band *band, const ct_vec *shifted)
{
    ct_real *rest = rest_of_filter(band);
    const int64_t repeated = CT_LANES - band->channels % CT_LANES;
    for (int tap = 0; tap < ALL_TAPS; tap++, rest += CT_LANES)
        ct_vec_store(rest, ct_vec_load(rest) + join(shifted[tap], ct_vec_zero(), repeated));
}

/* ---- Walking the blocks ---------------------------------------------------------------------- */

typedef void stretch_fn(const stretch *along);

static unsigned extras_of(const ct_band *band)
{
    const int64_t steps = band->rows.target_pitch | band->columns.target_pitch |
                          band->channels * CT_REAL_BYTES | (intptr_t)band->target;
    const bool is_real = ct_is_real(band->dtype);
    const bool bypasses_cache =
        CAN_BYPASS_CACHE && band->bypasses_cache && is_real && steps % CT_VECTOR_BYTES == 0;
    const bool rounds_in_software = CAN_ROUND_IN_HARDWARE && !is_real && !band->rounds_in_hardware;
    return (band->epilogue.features & CT_WITH_RELU ? RECTIFIES : 0) |
           (bypasses_cache ? BYPASSES_CACHE : 0) | (rounds_in_software ? ROUNDS_IN_SOFTWARE : 0);
}

/* A doubled axis starts with a target that meets the middle tap, if need be one before the band. */
static int64_t first_target(form is, const ct_band_axis *axis)
{
    return is.spread > 1 ? -((1 - axis->before) & 1) : 0;
}

static int64_t first_source(form is, const ct_band_axis *axis)
{
    const int64_t target = first_target(is, axis);
    return is.spread > 1 ? (target + 1 - axis->before) / 2 : target * is.stride - axis->before;
}

static int64_t targets_along(form is, const ct_band_axis *axis)
{
    return axis->target_size - first_target(is, axis);
}

/* A bit for each of `count` indices from `first` on, if it lies in `range`. */
static uint32_t bits_within(ct_range range, int64_t first, int64_t count)
{
    const int64_t low = ct_max(range.first - first, 0);
    const int64_t high = ct_min(range.first + range.count - first, count);
    return low < high ? (uint32_t)((UINT64_C(1) << high) - (UINT64_C(1) << low)) : 0;
}

/* One image's side of the blocks. */
typedef struct image_walk {
    ct_range columns;     /* that exist */
    int64_t first, count; /* the present block's columns */
    int64_t period;       /* to the next block's */
    int64_t band_pitch;   /* bytes to the band below */
    bool prefetches;
} image_walk;

static cursor start_cursor(const void *data, ct_range rows, int64_t top, int64_t row_pitch,
                           int64_t left, int64_t column_pitch)
{
    return (cursor){(uintptr_t)data + (uintptr_t)(top * row_pitch + left * column_pitch), row_pitch,
                    column_pitch, .rows = bits_within(rows, top, 32)};
}

static void enter_block(cursor *at, const image_walk *image)
{
    at->columns = bits_within(image->columns, image->first, image->count);
}

/* The blocks from the present one on in which all columns exist, or else just that one. */
static int64_t full_blocks(const image_walk *image)
{
    const int64_t spare = image->columns.first + image->columns.count - image->first - image->count;
    return image->first < image->columns.first || spare < 0 ? 1 : 1 + spare / image->period;
}

static void pass_blocks(cursor *at, image_walk *image, int64_t blocks)
{
    image->first += blocks * image->period;
    at->address += (uintptr_t)(blocks * image->period * at->column_pitch);
}

/* How far on the walk will be when what is prefetched now is needed. */
typedef struct lead {
    int64_t bands, blocks, bytes;
} lead;

static void aim(cursor *at, const image_walk *image, lead by)
{
    if (image->prefetches)
        at->ahead =
            by.bands * image->band_pitch + by.blocks * image->period * at->column_pitch + by.bytes;
}

typedef struct band_walk {
    stretch along;
    image_walk source, target;
    int64_t block, blocks;
} band_walk;

/* After the last block comes the band below. */
static void look_ahead(band_walk *walk, int64_t blocks, int64_t channels)
{
    const bool wraps = walk->block + blocks >= walk->blocks;
    const lead by = {wraps, blocks - (wraps ? walk->blocks : 0),
                     channels * ct_dtype_bytes(walk->along.band->dtype)};
    aim(&walk->along.source, &walk->source, by);
    aim(&walk->along.target, &walk->target, by);
}

/* How many blocks from the present one on have its columns, and prefetch in the same band. */
static int64_t blocks_alike(const band_walk *walk, int64_t lead_blocks)
{
    const int64_t left = walk->blocks - walk->block;
    return ct_min(ct_min(full_blocks(&walk->source), full_blocks(&walk->target)),
                  left > lead_blocks ? left - lead_blocks : left);
}

static band_walk start_walk(const ct_band *band, form is)
{
    const ct_band_axis *rows = &band->rows, *columns = &band->columns;
    const int64_t steps = ct_ceil_div(targets_along(is, rows), is.spread);
    const unsigned extras = is.is_gradient ? 0 : extras_of(band);
    const bool prefetches = band->prefetch_vectors > 0;
    return (band_walk){
        .along = {band,
                  start_cursor(band->source, (ct_range){0, rows->source_size},
                               first_source(is, rows), rows->source_pitch,
                               first_source(is, columns), columns->source_pitch),
                  start_cursor(band->target, (ct_range){0, rows->target_size},
                               first_target(is, rows), rows->target_pitch,
                               first_target(is, columns), columns->target_pitch),
                  steps, .extras = extras},
        .source = {{0, columns->source_size},
                   first_source(is, columns),
                   source_columns(is),
                   source_period(is),
                   steps * is.stride * rows->source_pitch,
                   prefetches},
        .target = {{0, columns->target_size},
                   first_target(is, columns),
                   COLUMNS,
                   COLUMNS,
                   steps * is.spread * rows->target_pitch,
                   prefetches && !(extras & BYPASSES_CACHE)},
        .blocks = ct_ceil_div(targets_along(is, columns), COLUMNS),
    };
}

static void run_channels(stretch *along, ct_range channels, ct_real *filter, stretch_fn *run)
{
    along->channels = channels, along->filter = filter;
    if (channels.count > 0)
        run(along);
}

CT_OUT_OF_LINE void run_band(const ct_band *band, form is, stretch_fn *run)
{
    band_walk walk = start_walk(band, is);
    stretch *along = &walk.along;
    const int64_t channels = band->channels, whole = channels / CT_LANES * CT_LANES;
    ct_real *filter = band->filter;
    ct_vec shifted[ALL_TAPS] = {{0}};
    if (whole < channels && !is.is_gradient)
        shift_taps(band, shifted);
    if (is.on_target == GATES)
        clear_gate_sums(band);
    /* With few channels the lead is whole blocks. Otherwise it turns to the next block at some
     * channel. */
    const int64_t far = band->prefetch_vectors * CT_LANES;
    const int64_t turn = !is.in_cells && far > 0 && far < whole ? whole - far : 0;
    const int64_t far_blocks = turn > 0 ? 1 : ct_min(ct_ceil_div(far, channels), walk.blocks);
    /* Blocks that are one stretch each can share a call, which a few channels would notice. */
    const bool shares_calls = turn == 0 && whole == channels;
    for (; walk.block < walk.blocks; walk.block += along->blocks) {
        enter_block(&along->source, &walk.source), enter_block(&along->target, &walk.target);
        along->blocks = shares_calls ? blocks_alike(&walk, far_blocks) : 1;
        if (turn > 0)
            look_ahead(&walk, 0, far);
        run_channels(along, (ct_range){0, turn}, filter, run);
        look_ahead(&walk, far_blocks, -turn);
        run_channels(along, (ct_range){turn, whole - turn}, filter + turn * ALL_TAPS, run);
        run_channels(along, (ct_range){channels - CT_LANES, channels - whole}, (ct_real *)shifted,
                     run);
        pass_blocks(&along->source, &walk.source, along->blocks);
        pass_blocks(&along->target, &walk.target, along->blocks);
    }
    if (whole < channels && is.is_gradient)
        add_shifted_sums(band, shifted);
    if (band->gate_sums[0])
        hand_in_gate_sums(band);
    if (along->extras & BYPASSES_CACHE)
        finish_stores_past_cache();
}

#define KERNEL(name, ...)                                                                          \
    static void name##_stretch(const stretch *along) { run_stretch((form){__VA_ARGS__}, along); }  \
    static void name(const ct_band *band) { run_band(band, (form){__VA_ARGS__}, name##_stretch); }

KERNEL(convolve_same, .stride = 1, .spread = 1)
KERNEL(convolve_halved, .stride = 2, .spread = 1)
KERNEL(double_in_blocks, .stride = 1, .spread = 2)
KERNEL(double_in_cells, .stride = 1, .spread = 2, .in_cells = true)
KERNEL(correlate_same, .stride = 1, .spread = 1, .is_gradient = true)
KERNEL(correlate_halved, .stride = 2, .spread = 1, .is_gradient = true)
KERNEL(clamp_same, .stride = 1, .spread = 1, .on_source = CLAMPS)
KERNEL(clamp_halved, .stride = 2, .spread = 1, .on_source = CLAMPS)
KERNEL(gate_same, .stride = 1, .spread = 1, .on_source = ADDS, .on_target = GATES)
KERNEL(gate_doubled, .stride = 1, .spread = 2, .on_source = ADDS, .on_target = GATES)
KERNEL(correlate_fused_same, .stride = 1, .spread = 1, .is_gradient = true, .on_source = CLAMPS,
       .on_target = ADDS)
KERNEL(correlate_fused_halved, .stride = 2, .spread = 1, .is_gradient = true, .on_source = CLAMPS,
       .on_target = ADDS)

static void convolve_fused_same(const ct_band *band)
{
    (band->flips_filter ? gate_same : clamp_same)(band);
}

static void convolve_doubled(const ct_band *band)
{
    const int64_t least_vectors = 8; /* that make up for starting each cell */
    if (COLUMNS == 2 && band->channels >= least_vectors * CT_LANES && ct_is_real(band->dtype) &&
        !band->epilogue.bias && extras_of(band) == 0)
        double_in_cells(band);
    else
        double_in_blocks(band);
}

const ct_band_kernels CT_ISA_NAME(ct_band_kernels) = {
    .reads_bf16 = READS_HALVES,
    .scales =
        {
            [CT_BAND_SAME] = {COLUMNS, convolve_same, correlate_same},
            [CT_BAND_HALVED] = {COLUMNS, convolve_halved, correlate_halved},
            [CT_BAND_DOUBLED] = {COLUMNS, convolve_doubled, NULL},
        },
    .fused =
        {
            [CT_BAND_SAME] = {COLUMNS, convolve_fused_same, correlate_fused_same},
            [CT_BAND_HALVED] = {COLUMNS, clamp_halved, correlate_fused_halved},
            [CT_BAND_DOUBLED] = {COLUMNS, gate_doubled, NULL},
        },
};
