/* The stand-ins of counting.h. CMakeLists.txt lists the symbols that they replace. */
#include "tests/kernels/cpu/many_cores/counting.h"

#include "kernels/cpu/cost.h"
#include "kernels/cpu/dense/microkernels.h"
#include "kernels/cpu/grouped/band.h"
#include "kernels/cpu/grouped/planar_strip.h"
#include "kernels/cpu/grouped/strip.h"
#include "kernels/cpu/signal/strip.h"
#include "kernels/cpu/staging/sheets.h"
#include "kernels/cpu/winograd/guard/channels.h"
#include "kernels/cpu/winograd/guard/pixels.h"

counted_work counted;
static int64_t lanes;

#define RATE(kind, rate, unit) [CT_CPU_##kind] = (rate),
static const double rates[] = {CT_CPU_RATES(RATE)};

static double price(int kind, int64_t count) { return rates[kind] * (double)count; }
static int64_t vectors_in(int64_t words) { return ct_ceil_div(words, lanes); }

/* ---- Staging --------------------------------------------------------------------------------- */

static void load(const ct_copy *copy)
{
    int64_t rows = 1;
    for (int i = 0; i < copy->rank; i++)
        rows *= copy->rows[i].count;
    const bool is_straight = copy->lanes.tensor == 1 || copy->lanes.count == 1;
    counted.moving +=
        price(is_straight ? CT_CPU_COPY : CT_CPU_TRANSPOSE, vectors_in(rows * copy->lanes.count));
}

static void store(const ct_copy *copy, const ct_epilogue *epilogue)
{
    (void)epilogue;
    load(copy);
}

/* cpu.col2im adds patches with this, which is part of its product. */
static void add(void *to, int64_t to_step, const void *from, int64_t from_step, int64_t rows,
                int64_t count)
{
    (void)to, (void)to_step, (void)from, (void)from_step;
    counted.multiplying += price(CT_CPU_PATCH_ADD, rows * vectors_in(count));
}

static void add_parts(void *first, int64_t words, int64_t parts, int64_t pitch, int64_t fan_in)
{
    (void)first, (void)pitch, (void)fan_in;
    counted.joining += price(CT_CPU_COPY, (parts - 1) * vectors_in(words));
}

static bool has_nan(const void *vectors, int64_t words)
{
    (void)vectors;
    counted.moving += price(CT_CPU_STORE, vectors_in(words));
    return false;
}

static void replace_staging(ct_staging *staging)
{
    staging->load = load, staging->store = store;
    staging->add = add, staging->add_parts = add_parts, staging->has_nan = has_nan;
}

static void pass_over(const ct_sheet *sheet)
{
    counted.moving += price(CT_CPU_COPY, 2 * sheet->rows * vectors_in(sheet->lanes));
}

static void load_sheet(const ct_input_fusion *fusion, const ct_sheet *sheet)
{
    (void)fusion;
    pass_over(sheet);
}

static void finish_sheet(const ct_output_fusion *fusion, const ct_sheet *sheet)
{
    (void)fusion;
    pass_over(sheet);
}

static void merge(ct_sum_kind kind, double *to, int64_t to_length, const double *from,
                  int64_t from_length, int64_t count)
{
    (void)to, (void)to_length, (void)from, (void)from_length;
    counted.joining += price(CT_CPU_COPY, kind * vectors_in(2 * count));
}

static void replace_sheets(ct_sheet_kernels *kernels, const ct_staging *staging)
{
    kernels->staging = staging;
    kernels->load = load_sheet, kernels->finish = finish_sheet;
    kernels->sum = pass_over, kernels->merge = merge;
}

/* ---- The dense family ------------------------------------------------------------------------ */

static void count_tile(const ct_tile *tile, int64_t rows)
{
    int64_t steps = 0;
    for (int i = 0; i < tile->segment_count; i++)
        steps += tile->segments[i].length;
    const int64_t sums = rows * vectors_in(tile->columns);
    counted.multiplying += price(CT_CPU_MULTIPLY_ADD, steps * ct_max(sums, CT_CPU_SUMS_IN_FLIGHT)) +
                           price(CT_CPU_STORE, sums) + price(CT_CPU_TILE, 1);
}

static void tile_1(const ct_tile *tile) { count_tile(tile, 1); }
static void tile_2(const ct_tile *tile) { count_tile(tile, 2); }
static void tile_3(const ct_tile *tile) { count_tile(tile, 3); }
static void tile_4(const ct_tile *tile) { count_tile(tile, 4); }
static void tile_5(const ct_tile *tile) { count_tile(tile, 5); }
static void tile_6(const ct_tile *tile) { count_tile(tile, 6); }

#define ANY_WIDTH(tile)                                                                            \
    {                                                                                              \
        tile, tile, tile, tile                                                                     \
    }
static const ct_tile_set tiles = {{ANY_WIDTH(tile_1), ANY_WIDTH(tile_2), ANY_WIDTH(tile_3),
                                   ANY_WIDTH(tile_4), ANY_WIDTH(tile_5), ANY_WIDTH(tile_6)}};

static ct_stream_tiles stream_tiles;

static void count_stream(const ct_stream *stream, int twins)
{
    const int64_t vectors = vectors_in(stream->tile.columns << twins);
    const int64_t rows = ct_round_up(stream->rows, stream_tiles.rows[vectors - 1]);
    int64_t steps = 0;
    for (const ct_segment *segment = stream->tile.segments; segment < stream->segments_end;
         segment++)
        steps += segment->length >> twins;
    counted.multiplying += price(CT_CPU_MULTIPLY_ADD, steps * rows * vectors) +
                           price(CT_CPU_STORE, rows * vectors) + price(CT_CPU_TILE, 1);
}

static void stream_single(ct_stream *stream) { count_stream(stream, 0); }
static void stream_twin(ct_stream *stream) { count_stream(stream, 1); }

static void make_twin(char *panel, int64_t row_bytes, int64_t rows, int columns)
{
    (void)panel, (void)row_bytes;
    counted.moving += price(CT_CPU_COPY, rows * vectors_in(columns));
}

static void finish_bypassing(void) {}

static void replace_streams(ct_stream_tiles *streams)
{
    for (int size = 0; size < CT_COUNT(streams->rows); size++)
        streams->of[0][0][size] = stream_single, streams->of[0][1][size] = stream_twin;
    for (int size = 0; size < CT_COUNT(streams->strided); size++)
        streams->strided[size] = streams->even[size] = stream_single;
    streams->triples = streams->triples ? stream_single : NULL;
    streams->make_twin = streams->make_twin ? make_twin : NULL;
    streams->finish_bypassing = finish_bypassing;
}

static void dot(const ct_dots *dots)
{
    counted.multiplying +=
        price(CT_CPU_DOT_STEP, dots->rows * dots->columns * vectors_in(dots->terms));
}

static void add_row_product(const ct_dots *row)
{
    counted.multiplying += price(CT_CPU_SMALL_STEP, row->terms * vectors_in(row->columns));
}

static void replace_dense(ct_dense_microkernels *dense, const ct_staging *staging)
{
    dense->plain_tiles = dense->copying_tiles = dense->pair_tiles = &tiles;
    stream_tiles = *dense->stream_tiles;
    replace_streams(&stream_tiles);
    dense->stream_tiles = &stream_tiles;
    dense->staging = staging;
    dense->dot = dot, dense->add_row_product = add_row_product;
}

/* ---- The grouped family ---------------------------------------------------------------------- */

static int64_t products(int taps, int64_t pixels)
{
    if (taps == CT_DOUBLING_TAPS)
        return 3 * pixels / 2;
    return (taps == CT_HALVING_TAPS ? 3 : taps) * pixels;
}

static double sweeps(const ct_strip_segment *segments, int count, int64_t pixels)
{
    double steps = 0;
    for (int i = 0; i < count; i++)
        steps +=
            price(CT_CPU_MULTIPLY_ADD, products(segments[i].taps, pixels)) + price(CT_CPU_SWEEP, 1);
    return steps;
}

static void run_strips(const ct_strips *strips)
{
    int64_t filter_rows = 0;
    for (int i = 0; i < strips->row_count; i++)
        filter_rows += strips->rows[i].filter_rows;
    counted.multiplying += (double)(strips->units * vectors_in(strips->unit_targets)) *
                           ((double)(filter_rows * strips->group_sources) *
                                sweeps(strips->segments, strips->segment_count, strips->pixels) +
                            price(CT_CPU_STRIP, strips->row_count));
}

static void count_band(const ct_band *band, int64_t pixels)
{
    counted.multiplying += price(CT_CPU_MULTIPLY_ADD,
                                 pixels * vectors_in(band->channels) * CT_BAND_TAPS * CT_BAND_TAPS);
}

static void run_band(const ct_band *band)
{
    count_band(band, band->rows.target_size * band->columns.target_size);
}

static void run_doubled_band(const ct_band *band)
{
    count_band(band, ct_ceil_div(band->rows.target_size * band->columns.target_size, 4));
}

static void replace_bands(ct_band_kernels *bands)
{
    for (int scale = 0; scale < CT_BAND_SCALES; scale++)
        bands->scales[scale].convolve = bands->scales[scale].correlate =
            scale == CT_BAND_DOUBLED ? run_doubled_band : run_band;
}

static void run_planes(const ct_planes *planes)
{
    const int64_t vectors = planes->channels.count * vectors_in(planes->columns);
    for (const ct_planar_strip *strip = planes->strips;
         strip < planes->strips + planes->strip_count; strip++)
        counted.multiplying += (double)(vectors * planes->filter_width) *
                                   sweeps(planes->segments + strip->first_segment,
                                          strip->end_segment - strip->first_segment, strip->rows) +
                               price(CT_CPU_PLANE_STRIP, vectors);
}

static void fold(void *vectors, double *totals, int64_t count)
{
    (void)vectors, (void)totals;
    counted.joining += price(CT_CPU_LANE_SUM, count);
}

static void replace_grouped(ct_strip_kernels *strips, ct_planar_kernels *planar)
{
    for (int mode = 0; mode < CT_LANE_MODES; mode++)
        strips->modes[mode].convolve = strips->modes[mode].correlate =
            strips->bf16_modes[mode].convolve = run_strips;
    for (int mode = 0; mode < CT_COLUMN_MODES; mode++)
        planar->modes[mode].convolve = planar->modes[mode].correlate = run_planes;
    planar->fold = fold;
}

/* ---- cpu.signal, whose calls are counted as if each had one output --------------------------- */

static void convolve_strips(const ct_signal_strips *strips)
{
    int64_t terms = 0;
    for (int i = 0; i < strips->sweep_count; i++)
        terms += strips->channels * strips->sweeps[i].taps * strips->sweeps[i].repeats;
    const int64_t vectors = strips->is_down
                                ? vectors_in(strips->width) * strips->vectors
                                : ct_round_up(vectors_in(strips->width), strips->vectors);
    counted.multiplying +=
        price(CT_CPU_PLANE_LOAD, terms * vectors) + price(CT_CPU_PLANE_STORE, vectors);
}

static void correlate_terms(const ct_signal_dots *dots)
{
    const int64_t rows = dots->rows[0].count * dots->rows[1].count * dots->rows[2].count;
    counted.multiplying +=
        price(CT_CPU_PLANE_LOAD, dots->term_count * rows * vectors_in(dots->width)) +
        price(CT_CPU_LANE_SUM, dots->term_count);
}

static void replace_signal(ct_signal_kernels *kernels, const ct_staging *staging)
{
    kernels->staging = staging;
    for (int i = 0; i < CT_SIGNAL_OUTPUTS; i++)
        kernels->of[i].convolve = convolve_strips, kernels->of[i].correlate = correlate_terms;
}

/* ---- Winograd, whose guards find nothing to recompute ---------------------------------------- */

static void multiply(const ct_winograd_product *product)
{
    const int64_t sums = product->needed[0] * product->needed[1] * product->needed[2] *
                         product->rows * vectors_in(product->columns);
    counted.multiplying +=
        price(CT_CPU_MULTIPLY_ADD, sums * product->depth) +
        price(CT_CPU_POINT_STORE, sums * ct_ceil_div(product->depth, CT_WINOGRAD_TERMS));
}

static void transform(const ct_winograd_lines *lines)
{
    counted.moving +=
        price(CT_CPU_TRANSFORM_PASS,
              lines->sheets * lines->lines * lines->points->count * vectors_in(lines->floats));
}

static void sum_channels(const ct_guard_survey *survey, const void *data, int64_t offset,
                         int64_t count, float *energies, float *counts)
{
    (void)data, (void)offset;
    memset(energies, 0, (size_t)count * sizeof *energies);
    memset(counts, 0, (size_t)count * sizeof *counts);
    counted.moving += price(CT_CPU_SURVEY, vectors_in(count * survey->terms));
}

static void judge_strip(const ct_guard_pixel_job *job, const ct_guard_strip *strip, void *scratch)
{
    (void)scratch;
    const ct_winograd_tiling *tiling = &job->call->transforms->tiling;
    counted.moving +=
        price(CT_CPU_JUDGE, tiling->parts * tiling->points * vectors_in(strip->tiles));
}

static bool survey_stretch(const ct_guard_stretch *stretch)
{
    counted.moving += price(CT_CPU_SURVEY, (stretch->places.end - stretch->places.first) *
                                               vectors_in(stretch->channels));
    return false;
}

static void add_cells(const float *cells, int64_t count, int64_t floats, int64_t used,
                      float *energies, float *fractions)
{
    (void)cells, (void)floats, (void)energies, (void)fractions;
    counted.moving += price(CT_CPU_STORE, count * vectors_in(used));
}

/* ---- The linker's names ---------------------------------------------------------------------- */

/* clang-format off */
#define FUNCTION(name, stand_in) \
    __typeof__(stand_in) __wrap_##name __attribute__((alias(#stand_in)));
#define TABLE(type, name) \
    extern const type __real_##name; \
    type __wrap_##name;

#define STAND_INS(isa) \
    FUNCTION(ct_winograd_multiply_##isa, multiply) \
    FUNCTION(ct_winograd_to_points_##isa, transform) \
    FUNCTION(ct_winograd_from_points_##isa, transform) \
    FUNCTION(ct_guard_sum_channels_##isa, sum_channels) \
    FUNCTION(ct_guard_judge_strip_##isa, judge_strip) \
    FUNCTION(ct_guard_survey_stretch_##isa, survey_stretch) \
    FUNCTION(ct_guard_add_cells_##isa, add_cells) \
    TABLE(ct_staging, ct_staging_##isa) \
    TABLE(ct_sheet_kernels, ct_sheet_kernels_##isa) \
    TABLE(ct_dense_microkernels, ct_dense_microkernels_##isa) \
    TABLE(ct_band_kernels, ct_band_kernels_##isa) \
    TABLE(ct_signal_kernels, ct_signal_kernels_##isa) \
    TABLE(ct_strip_kernels, ct_strip_kernels_##isa) \
    TABLE(ct_planar_kernels, ct_planar_kernels_##isa)

#define COPY_OF(name) (__wrap_##name = __real_##name, &__wrap_##name)
#define REPLACE_TABLES(isa) \
    replace_staging(COPY_OF(ct_staging_##isa)); \
    replace_sheets(COPY_OF(ct_sheet_kernels_##isa), &__wrap_ct_staging_##isa); \
    replace_dense(COPY_OF(ct_dense_microkernels_##isa), &__wrap_ct_staging_##isa); \
    replace_bands(COPY_OF(ct_band_kernels_##isa)); \
    replace_signal(COPY_OF(ct_signal_kernels_##isa), &__wrap_ct_staging_##isa); \
    replace_grouped(COPY_OF(ct_strip_kernels_##isa), COPY_OF(ct_planar_kernels_##isa))

STAND_INS(avx2)
STAND_INS(avx512)
/* clang-format on */

void counting_start(const ct_cpu_device *cpu)
{
    lanes = cpu->lanes;
    if (cpu->isa == CT_ISA_AVX512) {
        REPLACE_TABLES(avx512);
    } else {
        REPLACE_TABLES(avx2);
    }
}
