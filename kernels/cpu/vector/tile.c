/* The register tile, in every size up to the largest. */
#include "kernels/cpu/vector/tile.h"

typedef ct_vec tile_sums[CT_TILE_ROWS][CT_TILE_VECTORS];

CT_INLINE ct_vec multiply_add(ct_vec a, ct_vec b, ct_vec sum, bool pairs)
{
#ifdef CT_HAS_PAIRS
    if (pairs)
        return ct_vec_dot_pairs(a, b, sum);
#endif
    (void)pairs;
    return ct_vec_fma(a, b, sum);
}

CT_INLINE void add_step(tile_sums sums, const char *const *a, int64_t a_offset, const char *b,
                        int rows, int vectors, bool pairs)
{
    ct_vec b_row[CT_TILE_VECTORS];
    CT_UNROLL
    for (int v = 0; v < vectors; v++)
        b_row[v] = ct_vec_load((const float *)b + v * CT_LANES);
    CT_UNROLL
    for (int row = 0; row < rows; row++) {
        float word;
        memcpy(&word, a[row] + a_offset, sizeof word);
        const ct_vec spread = ct_vec_splat(word);
        CT_UNROLL
        for (int v = 0; v < vectors; v++)
            sums[row][v] = multiply_add(spread, b_row[v], sums[row][v], pairs);
    }
}

CT_INLINE void store_sums(const ct_tile *tile, tile_sums sums, int rows, int vectors, int last,
                          bool reads)
{
    const ct_vec alpha = ct_vec_splat(tile->alpha), beta = ct_vec_splat(tile->beta);
    float *const *c_rows = tile->c;
    const int64_t offset = tile->c_offset;
    CT_UNROLL
    for (int row = 0; row < rows; row++) {
        float *c = c_rows[row] + offset;
        CT_UNROLL
        for (int v = 0; v < vectors; v++) {
            const int count = v == vectors - 1 ? last : CT_LANES;
            ct_vec value = alpha * sums[row][v];
            if (reads)
                value =
                    ct_vec_fma(beta, ct_vec_load_as(CONVTUNE_F32, c, v * CT_LANES, count), value);
            ct_vec_store_as(CONVTUNE_F32, c, v * CT_LANES, value, count);
        }
    }
}

/* The barrier keeps these addresses from being held in registers until the sums are stored. */
CT_INLINE void fetch_c(const ct_tile *tile, int rows, int vectors)
{
    CT_UNROLL
    for (int row = 0; row < rows; row++) {
        CT_UNROLL
        for (int column = 0; column < vectors * CT_LANES; column += 16)
            __builtin_prefetch(tile->c[row] + tile->c_offset + column, 1);
    }
    __asm__ volatile("" ::: "memory");
}

CT_INLINE void run_tile(const ct_tile *tile, int rows, int vectors, bool pairs)
{
    fetch_c(tile, rows, vectors);
    tile_sums sums;
    const char *a[CT_TILE_ROWS];
    CT_UNROLL
    for (int row = 0; row < rows; row++) {
        a[row] = tile->a[row];
        CT_UNROLL
        for (int v = 0; v < vectors; v++)
            sums[row][v] = ct_vec_zero();
    }
    const int64_t a_step = tile->a_step, b_step = tile->b_step;
    const uintptr_t prefetch_step = tile->prefetch_step;
    uintptr_t prefetch = tile->prefetch;
    for (int index = 0; index < tile->segment_count; index++) {
        const ct_segment *segment = &tile->segments[index];
        int64_t a_offset = segment->a;
        const char *b = tile->b + segment->b;
        for (int64_t left = segment->length; left > 0; left--) {
            ct_prefetch(prefetch);
            add_step(sums, a, a_offset, b, rows, vectors, pairs);
            a_offset += a_step, b += b_step, prefetch += prefetch_step;
        }
    }
    const int last = tile->columns - (vectors - 1) * CT_LANES;
    if (tile->beta == 0)
        store_sums(tile, sums, rows, vectors, last, false);
    else
        store_sums(tile, sums, rows, vectors, last, true);
}

/* clang-format off */
#if CT_REGISTERS == 32
#define EACH_WIDTH(X, set, rows) X(set, rows, 1) X(set, rows, 2) X(set, rows, 3) X(set, rows, 4)
#else
#define EACH_WIDTH(X, set, rows) X(set, rows, 1) X(set, rows, 2)
#endif
#define EACH_SIZE(X, set) EACH_WIDTH(X, set, 1) EACH_WIDTH(X, set, 2) EACH_WIDTH(X, set, 3) \
                          EACH_WIDTH(X, set, 4) EACH_WIDTH(X, set, 5) EACH_WIDTH(X, set, 6)
#define DEFINE(set, rows, vectors) \
    static void set##_##rows##x##vectors(const ct_tile *tile) { run_##set(tile, rows, vectors); }
#define LIST(set, rows, vectors) [(rows) - 1][(vectors) - 1] = set##_##rows##x##vectors,
/* clang-format on */

/* Where speed is of no interest, the sizes share one body, which compiles far sooner. */
#ifdef CT_TARGET_GENERIC_WIDE
#define BODY CT_OUT_OF_LINE
#else
#define BODY CT_INLINE
#endif

BODY void run_f32(const ct_tile *tile, int rows, int vectors)
{
    run_tile(tile, rows, vectors, false);
}

EACH_SIZE(DEFINE, f32)
const ct_tile_set CT_ISA_NAME(ct_f32_tiles) = {{EACH_SIZE(LIST, f32)}};

#ifdef CT_HAS_PAIRS
BODY void run_pair(const ct_tile *tile, int rows, int vectors)
{
    run_tile(tile, rows, vectors, true);
}

EACH_SIZE(DEFINE, pair)
const ct_tile_set CT_ISA_NAME(ct_pair_tiles) = {{EACH_SIZE(LIST, pair)}};
#endif
