/* The streaming tiles, one for each width. */
#include "kernels/cpu/dense/stream_tiles.h"

#include "kernels/cpu/staging/prefetch.h"
#include "kernels/cpu/staging/walk.h"
#include "kernels/cpu/vector/streaming.h"

#include <math.h>

enum { MOST_ROWS = 8, MOST_VECTORS = 4, HALF = CT_LANES / 2 };

/* One vector needs eight rows to keep the multiply-add units busy, and three with 16 registers
 * leave room for four. */
#define ROWS_OF(vectors)                                                                           \
    ((vectors) == 1 ? MOST_ROWS : (vectors) > CT_TILE_VECTORS ? 4 : CT_TILE_ROWS)

#define STRIDED_ROWS_OF(vectors) (CT_REGISTERS == 32 ? MOST_ROWS : ROWS_OF(vectors))

#ifdef CT_HAS_WORD_OPERANDS
enum { TALLEST = CT_TRIPLES_ROWS };
#else
enum { TALLEST = MOST_ROWS };
#endif

typedef ct_vec tile_sums[TALLEST][MOST_VECTORS];

/* Constant in each function. */
typedef struct tile_shape {
    bool pairs, twins, is_strided;
    int rows, vectors;
    int results; /* vectors in a row of c */
    bool has_triples;
} tile_shape;

/* ---- Twins ----------------------------------------------------------------------------------- */

#ifdef CT_HAS_PAIRS
static void make_twin(char *panel, int64_t row_bytes, int64_t rows, int columns)
{
    const ct_vec_int zip = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
    for (int64_t row = 0; row < rows; row += 2) {
        float *even = (float *)(panel + row * row_bytes), *odd = even + row_bytes / 4;
        const ct_vec first = ct_vec_load(even), second = ct_vec_load(odd);
        if (columns > CT_LANES)
            ct_vec_store(even + 2 * CT_LANES, ct_vec_pick(ct_vec_load(even + CT_LANES),
                                                          ct_vec_load(odd + CT_LANES), zip));
        if (columns > HALF)
            ct_vec_store(even + CT_LANES, ct_vec_pick(first, second, zip + HALF));
        ct_vec_store(even, ct_vec_pick(first, second, zip));
    }
}

CT_INLINE void add_twins(tile_sums sums, tile_shape shape)
{
    const ct_vec_int evens = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
    CT_UNROLL
    for (int i = 0; i < shape.rows * shape.results; i++) {
        const int row = i / shape.results, v = i % shape.results;
        const ct_vec low = sums[row][2 * v], high = sums[row][ct_min(2 * v + 1, shape.vectors - 1)];
        sums[row][v] = ct_vec_pick(low, high, evens) + ct_vec_pick(low, high, evens + 1);
    }
}
#endif

/* ---- Summing --------------------------------------------------------------------------------- */

CT_INLINE ct_vec spread_terms(const char *a, tile_shape shape)
{
#ifdef CT_HAS_PAIRS
    if (shape.twins)
        return ct_vec_splat_two(a);
#endif
    (void)shape;
    ct_real word;
    memcpy(&word, a, sizeof word);
    return ct_vec_splat(word);
}

CT_INLINE void add_step(tile_sums sums, const char *const *a, int64_t offset, const char *b,
                        int count, tile_shape shape)
{
    /* A third vector of 16 registers would leave the compiler none to spare. */
    const int held = shape.vectors < CT_TILE_VECTORS ? shape.vectors : CT_TILE_VECTORS;
    ct_vec b_row[CT_TILE_VECTORS];
    CT_UNROLL
    for (int v = 0; v < held; v++)
        b_row[v] = shape.is_strided && v == shape.vectors - 1
                       ? ct_vec_load_first((const ct_real *)b + v * CT_LANES, count)
                       : ct_vec_load((const ct_real *)b + v * CT_LANES);
    CT_UNROLL
    for (int row = 0; row < shape.rows; row++) {
        ct_vec *sum = sums[row];
#ifdef CT_HAS_WORD_OPERANDS
        if (shape.vectors == 1 && !shape.twins) {
            const int word = shape.has_triples ? row % 3 : 0;
            *sum = ct_multiply_add_word_at(a[row - word] + offset + word * CT_REAL_BYTES, b_row[0],
                                           *sum, shape.pairs);
            continue;
        }
#endif
        const ct_vec spread = spread_terms(a[row] + offset, shape);
        CT_UNROLL
        for (int v = 0; v < held; v++)
            sum[v] = ct_multiply_add_in_order(spread, b_row[v], sum[v], shape.pairs);
        if (held < shape.vectors)
            sum[held] = ct_multiply_add_vector_at(spread, b + held * CT_VECTOR_BYTES, sum[held]);
    }
}

/* Fetches as many bytes as it reads of `a`. Returns where `b` goes on. */
CT_INLINE const char *add_turn(tile_sums sums, const char *const *a, int64_t offset, const char *b,
                               int64_t b_step, uintptr_t fetched, tile_shape shape)
{
    const int64_t a_step = CT_REAL_BYTES << shape.twins, turn = CT_STREAM_TURN * a_step;
    CT_UNROLL
    for (int line = 0; line < shape.rows * turn; line += CT_CACHE_LINE)
        ct_prefetch_near(fetched + (uintptr_t)line);
    CT_UNROLL
    for (int step = 0; step < CT_STREAM_TURN; step++, b += b_step) {
        CT_OPAQUE(b);
        add_step(sums, a, offset + step * a_step, b, CT_LANES, shape);
    }
    return b;
}

/* Returns where fetching goes on. */
CT_INLINE uintptr_t add_segment(tile_sums sums, const char *const *a, const ct_tile *tile,
                                const ct_segment *segment, uintptr_t fetched, tile_shape shape)
{
    const int64_t a_step = CT_REAL_BYTES << shape.twins, b_step = tile->b_step << shape.twins;
    const int64_t turn = CT_STREAM_TURN * a_step;
    const char *b = tile->b + segment->b;
    int64_t offset = segment->a;
    const int64_t end = offset + segment->length * CT_REAL_BYTES;
    for (offset += turn; offset <= end; offset += turn, fetched += tile->prefetch_step) {
        CT_OPAQUE(offset);
        b = add_turn(sums, a, offset - turn, b, b_step, fetched, shape);
    }
    for (offset -= turn; offset < end; offset += a_step, b += b_step) {
        CT_OPAQUE(offset);
        add_step(sums, a, offset, b, CT_LANES, shape);
    }
    return fetched;
}

CT_INLINE void fetch_b_row(const char *b, uintptr_t ahead, tile_shape shape)
{
    if (shape.vectors == 1) {
        ct_prefetch_near((uintptr_t)b + CT_STREAM_DISTANCE);
        return;
    }
    CT_UNROLL
    for (int line = 0; line < shape.vectors * CT_VECTOR_BYTES; line += CT_CACHE_LINE)
        ct_prefetch((uintptr_t)b + ahead + (uintptr_t)line);
}

CT_INLINE void add_strided_segment(tile_sums sums, const char *const *a, const ct_stream *stream,
                                   const ct_segment *segment, tile_shape shape)
{
    const ct_tile *tile = &stream->tile;
    const int64_t a_step = tile->a_step, b_step = tile->b_step;
    const uintptr_t b_ahead = stream->b_ahead;
    const uintptr_t fetched =
        (uintptr_t)a[0] + (shape.has_triples ? CT_STREAM_DISTANCE : stream->a_ahead);
    const int last = tile->columns - (shape.vectors - 1) * CT_LANES;
    const char *b = tile->b + segment->b;
    int64_t offset = segment->a;
    for (int64_t left = segment->length; left != 0; left--, offset += a_step, b += b_step) {
        CT_OPAQUE(offset);
        CT_OPAQUE(b);
        ct_prefetch_near(fetched + (uintptr_t)offset);
        if (shape.has_triples) /* a stride passes over every other row of the image */
            ct_prefetch_near((uintptr_t)(a[CT_TRIPLES_ROWS / 3] + offset) + CT_STREAM_DISTANCE);
        fetch_b_row(b, b_ahead, shape);
        add_step(sums, a, offset, b, last, shape);
    }
}

/* ---- Storing --------------------------------------------------------------------------------- */

typedef enum store_kind { WHOLE, RAGGED, BYPASSING, NARROW } store_kind;

CT_INLINE void scale_and_add_old(tile_sums sums, const ct_tile *tile, void *const *c, int last,
                                 tile_shape shape)
{
    const ct_vec alpha = ct_vec_splat((ct_real)tile->alpha);
    const ct_vec beta = ct_vec_splat((ct_real)tile->beta);
    CT_UNROLL
    for (int i = 0; i < shape.rows * shape.results; i++)
        sums[i / shape.results][i % shape.results] *= alpha;
    if (tile->beta == 0)
        return;
    CT_UNROLL
    for (int i = 0; i < shape.rows * shape.results; i++) {
        const int row = i / shape.results, v = i % shape.results;
        const ct_real *old = (ct_real *)c[row] + tile->c_offset + v * CT_LANES;
        const bool is_last = v == shape.results - 1;
        sums[row][v] = ct_vec_fma(beta, is_last ? ct_vec_load_first(old, last) : ct_vec_load(old),
                                  sums[row][v]);
    }
}

/* What is added to each vector of a row, and the least that it may then be. */
typedef struct row_ending {
    ct_vec bias[MOST_VECTORS], floor;
} row_ending;

CT_INLINE void end_rows(tile_sums sums, const row_ending *ending, tile_shape shape)
{
    CT_UNROLL
    for (int i = 0; i < shape.rows * shape.results; i++) {
        ct_vec *sum = &sums[i / shape.results][i % shape.results];
        *sum = ct_vec_max(ending->floor, *sum + ending->bias[i % shape.results]);
    }
}

CT_INLINE void store_sums(tile_sums sums, void *const *c, int64_t offset, int last, store_kind kind,
                          tile_shape shape)
{
    CT_UNROLL
    for (int row = 0; row < shape.rows; row++) {
        ct_real *to = (ct_real *)c[row] + offset;
        CT_UNROLL
        for (int v = 0; v < shape.results; v++) {
            const bool is_last = v == shape.results - 1;
#ifdef CT_HAS_PAIRS
            if (kind == NARROW) {
                ct_vec_store_flushed_bf16((uint16_t *)to + v * CT_LANES, sums[row][v],
                                          is_last ? last : CT_LANES);
                continue;
            }
#endif
            if (kind == BYPASSING)
                ct_vec_store_bypassing(to + v * CT_LANES, sums[row][v]);
            else if (kind == RAGGED && is_last)
                ct_vec_store_ragged(to + v * CT_LANES, sums[row][v], last);
            else
                ct_vec_store(to + v * CT_LANES, sums[row][v]);
        }
    }
}

CT_INLINE void leave_tile(tile_sums sums, const ct_stream *stream, void *const *c,
                          const row_ending *ending, tile_shape shape)
{
#ifdef CT_HAS_PAIRS
    if (shape.twins)
        add_twins(sums, shape);
#endif
    const int last = stream->tile.columns - (shape.results - 1) * CT_LANES;
    const int64_t offset = stream->tile.c_offset;
    if (stream->scales) /* all of c is read before any is written, since rows may repeat */
        scale_and_add_old(sums, &stream->tile, c, last, shape);
    if (!shape.is_strided && stream->epilogue)
        end_rows(sums, ending, shape);
    if (shape.pairs && stream->tile.narrows)
        store_sums(sums, c, offset, last, NARROW, shape);
    else if (last < CT_LANES || (shape.twins && shape.vectors % 2 == 1))
        store_sums(sums, c, offset, last, RAGGED, shape);
    else if (!shape.pairs && !shape.is_strided && stream->bypasses)
        store_sums(sums, c, offset, last, BYPASSING, shape);
    else
        store_sums(sums, c, offset, last, WHOLE, shape);
}

/* ---- The tiles ------------------------------------------------------------------------------- */

CT_OUT_OF_LINE void load_ending(const ct_stream *stream, row_ending *ending)
{
    const int columns = stream->tile.columns;
    for (int v = 0; v * CT_LANES < columns; v++)
        ending->bias[v] = ct_epilogue_bias(stream->epilogue, stream->bias + v * CT_LANES, 1,
                                           ct_vec_count(columns - v * CT_LANES));
    ending->floor = ct_vec_splat(stream->epilogue->activation == CONVTUNE_RELU ? 0 : -INFINITY);
}

/* As ct_prefetch_lines(), but into L1. While memory is busy, Zen 5 drops many of a burst of fetches
 * into L2, and far fewer of these. */
CT_OUT_OF_LINE void fetch_queued(const ct_stream *stream)
{
    ct_prefetcher *prefetcher = stream->prefetcher;
    for (int64_t left = stream->tile_lines; left > 0 && prefetcher->first < prefetcher->end;) {
        uintptr_t line = prefetcher->next;
        for (const uintptr_t stop = prefetcher->stop; left > 0 && line < stop;
             left--, line += CT_CACHE_LINE)
            ct_prefetch_near(line);
        prefetcher->next = line;
        if (line >= prefetcher->stop)
            ct_next_run(prefetcher);
    }
}

CT_INLINE void fetch_c(ct_stream *stream, tile_shape shape)
{
    if (!shape.is_strided && __builtin_expect(stream->prefetcher != NULL, false))
        fetch_queued(stream);
    if (!shape.is_strided && stream->c_fetch_step) {
        const int bytes = shape.rows * shape.results * CT_VECTOR_BYTES >> shape.pairs;
        CT_UNROLL
        for (int line = 0; line < bytes; line += CT_CACHE_LINE)
            ct_prefetch_near(stream->c_fetch + (uintptr_t)line);
        stream->c_fetch += stream->c_fetch_step;
    }
}

CT_TILE_BODY void run_stream(ct_stream *stream, tile_shape shape)
{
    row_ending ending;
    if (!shape.is_strided && stream->epilogue)
        load_ending(stream, &ending);
    uintptr_t fetched = stream->tile.prefetch;
    for (int64_t first = 0; first < stream->rows; first += shape.rows) {
        /* What a tile reads once is cheaper to read again than to keep in a spilled register. */
        CT_OPAQUE(stream);
        CT_OPAQUE(first);
        const ct_tile *tile = &stream->tile;
        fetch_c(stream, shape);
        tile_sums sums;
        const char *a[TALLEST];
        CT_UNROLL
        for (int row = 0; row < shape.rows; row++) {
            a[row] = tile->a[first + row];
            CT_UNROLL
            for (int v = 0; v < shape.vectors; v++)
                sums[row][v] = ct_vec_zero();
        }
        const ct_segment *segment = tile->segments;
        do {
            if (shape.is_strided)
                add_strided_segment(sums, a, stream, segment, shape);
            else
                fetched = add_segment(sums, a, tile, segment, fetched, shape);
        } while (++segment < stream->segments_end);
        CT_OPAQUE(stream);
        CT_OPAQUE(first);
        leave_tile(sums, stream, stream->tile.c + first, &ending, shape);
    }
}

/* Returns where fetching goes on. */
CT_INLINE uintptr_t add_even_turns(tile_sums sums, const char *first, const ct_stream *stream,
                                   uintptr_t fetched, tile_shape shape)
{
    const ct_tile *tile = &stream->tile;
    const int64_t turn = CT_STREAM_TURN * CT_REAL_BYTES, pitch = stream->a_pitch;
    const int64_t b_step = tile->b_step;
    const char *b = tile->b, *end = first + tile->segments->length * CT_REAL_BYTES;
    do {
        const char *a[MOST_ROWS];
        CT_OPAQUE(first);
        CT_UNROLL
        for (int row = 0; row < shape.rows; row++)
            a[row] = first + row * pitch;
        b = add_turn(sums, a, 0, b, b_step, fetched, shape);
        first += turn, fetched += tile->prefetch_step;
    } while (first != end);
    return fetched;
}

/* With no lists to read and little to decide, a sum of a dozen terms is about a tenth faster. */
CT_TILE_BODY void run_evenly(ct_stream *stream, tile_shape shape)
{
    row_ending ending;
    if (stream->epilogue)
        load_ending(stream, &ending);
    const char *a = stream->tile.a[0] + stream->tile.segments->a;
    char *c = (char *)stream->tile.c[0] + stream->tile.c_offset * CT_REAL_BYTES;
    uintptr_t fetched = stream->tile.prefetch;
    for (int64_t left = stream->rows; left != 0; left -= shape.rows) {
        CT_OPAQUE(stream);
        fetch_c(stream, shape);
        tile_sums sums;
        CT_UNROLL
        for (int i = 0; i < shape.rows * shape.vectors; i++)
            sums[i / shape.vectors][i % shape.vectors] = ct_vec_zero();
        fetched = add_even_turns(sums, a, stream, fetched, shape);
        a += shape.rows * stream->a_pitch;
        if (stream->epilogue)
            end_rows(sums, &ending, shape);
        const int64_t c_pitch = stream->c_pitch;
        CT_UNROLL
        for (int row = 0; row < shape.rows; row++, c += c_pitch) {
            CT_OPAQUE(c);
            CT_UNROLL
            for (int v = 0; v < shape.vectors; v++)
                ct_vec_store((ct_real *)c + v * CT_LANES, sums[row][v]);
        }
    }
}

/* clang-format off */
#if CT_REGISTERS == 32
#define WIDEST 4
#define EACH_WIDTH(X, pairs) X(pairs, 0, 1) X(pairs, 0, 2) X(pairs, 0, 3) X(pairs, 0, 4)
#elif defined(CT_TARGET_AVX2)
#define WIDEST 3
#define EACH_WIDTH(X, pairs) X(pairs, 0, 1) X(pairs, 0, 2) X(pairs, 0, 3)
#else
#define WIDEST 2
#define EACH_WIDTH(X, pairs) X(pairs, 0, 1) X(pairs, 0, 2)
#endif
#ifdef CT_HAS_PAIRS
#define EACH_TWIN(X, pairs) X(pairs, 1, 1) X(pairs, 1, 2) X(pairs, 1, 3)
#define EACH_TILE(X) EACH_WIDTH(X, 0) EACH_TWIN(X, 0) EACH_WIDTH(X, 1) EACH_TWIN(X, 1)
#else
#define EACH_TILE(X) EACH_WIDTH(X, 0)
#endif
#define DEFINE(pairs, twins, vectors) \
    static void stream_##pairs##twins##_##vectors(ct_stream *stream) \
    { run_stream(stream, (tile_shape){pairs, twins, false, ROWS_OF(vectors), vectors, \
                                      (twins) ? ((vectors) + 1) / 2 : (vectors), false}); }
#define LIST(pairs, twins, vectors) [pairs][twins][(vectors) - 1] = stream_##pairs##twins##_##vectors,
#define DEFINE_STRIDED(name, rows, vectors, has_triples) \
    static void name(ct_stream *stream) \
    { run_stream(stream, (tile_shape){false, false, true, rows, vectors, vectors, has_triples}); }
#define DEFINE_EVEN(vectors) \
    static void even_##vectors(ct_stream *stream) \
    { run_evenly(stream, (tile_shape){false, false, false, ROWS_OF(vectors), vectors, vectors, false}); }
/* clang-format on */

EACH_TILE(DEFINE)

DEFINE_EVEN(1)
DEFINE_EVEN(2)
DEFINE_STRIDED(strided_1, STRIDED_ROWS_OF(1), 1, false)
DEFINE_STRIDED(strided_2, STRIDED_ROWS_OF(2), 2, false)
#if WIDEST > 2
DEFINE_EVEN(3)
DEFINE_STRIDED(strided_3, STRIDED_ROWS_OF(3), 3, false)
#endif
#ifdef CT_HAS_WORD_OPERANDS
DEFINE_STRIDED(strided_triples, CT_TRIPLES_ROWS, 1, true)
#endif

static void finish_bypassing(void) { ct_finish_bypassing(); }

const ct_stream_tiles CT_ISA_NAME(ct_stream_tiles) = {
    .of = {EACH_TILE(LIST)},
#if WIDEST > 2
    .even = {even_1, even_2, even_3},
    .strided = {strided_1, strided_2, strided_3},
#else
    .even = {even_1, even_2},
    .strided = {strided_1, strided_2},
#endif
    .strided_rows = {STRIDED_ROWS_OF(1), STRIDED_ROWS_OF(2), STRIDED_ROWS_OF(3)},
#ifdef CT_HAS_WORD_OPERANDS
    .triples = strided_triples,
#endif
    .widest = WIDEST,
    .rows = {ROWS_OF(1), ROWS_OF(2), ROWS_OF(3), ROWS_OF(4)},
#ifdef CT_HAS_PAIRS
    .make_twin = make_twin,
#endif
    .finish_bypassing = finish_bypassing,
};
