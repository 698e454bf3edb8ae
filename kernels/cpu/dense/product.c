/* The loops around the register tile. */
#include "kernels/cpu/dense/product.h"

enum { BATCH_ROWS = 16 * CT_TILE_ROWS, MOST_ROWS = BATCH_ROWS + 2 * CT_TILE_ROWS };

/* Drops axes of one and joins those that follow on. The innermost comes first in `merged`. */
static void merge_axes(const ct_product_axis axes[4], ct_product_axis merged[4])
{
    int count = 0;
    for (int i = 3; i >= 0; i--) {
        ct_product_axis *last = &merged[ct_max(count - 1, 0)];
        if (axes[i].count == 1)
            continue;
        if (count > 0 && axes[i].a == last->count * last->a &&
            axes[i].other == last->count * last->other)
            last->count *= axes[i].count;
        else
            merged[count++] = axes[i];
    }
    while (count < 4)
        merged[count++] = (ct_product_axis){.count = 1};
}

static int list_segments(const ct_product_axis terms[4], ct_segment *segments)
{
    int count = 0;
    for (int64_t i = 0; i < terms[3].count; i++)
        for (int64_t j = 0; j < terms[2].count; j++)
            for (int64_t k = 0; k < terms[1].count; k++)
                segments[count++] = (ct_segment){
                    i * terms[3].a + j * terms[2].a + k * terms[1].a,
                    i * terms[3].other + j * terms[2].other + k * terms[1].other, terms[0].count};
    return count;
}

typedef struct row_walk {
    ct_product_axis axes[4];
    int64_t index[4], a_offset, c_offset;
    const char *a[MOST_ROWS];
    float *c[MOST_ROWS];
} row_walk;

static void take_rows(const ct_product *product, row_walk *walk, int count)
{
    const ct_product_axis inner = walk->axes[0];
    for (int row = 0; row < count;) {
        const int run = (int)ct_min(count - row, inner.count - walk->index[0]);
        const char *a = product->a + walk->a_offset + walk->index[0] * inner.a;
        char *c = product->c + walk->c_offset + walk->index[0] * inner.other;
        for (int i = 0; i < run; i++) {
            walk->a[row + i] = a + i * inner.a;
            walk->c[row + i] = (float *)(c + i * inner.other);
        }
        row += run;
        walk->index[0] = walk->index[0] + run < inner.count ? walk->index[0] + run : 0;
        for (int level = 1; level < 4 && walk->index[level - 1] == 0; level++) {
            const ct_product_axis *axis = &walk->axes[level];
            const int64_t move = walk->index[level] + 1 < axis->count ? 1 : 1 - axis->count;
            walk->index[level] += move;
            walk->a_offset += move * axis->a, walk->c_offset += move * axis->other;
        }
    }
}

/* The last two tiles share their rows evenly, since a very short tile waits on its own sums. */
static int next_tile_rows(int left)
{
    return left >= 2 * CT_TILE_ROWS ? CT_TILE_ROWS : left > CT_TILE_ROWS ? (left + 1) / 2 : left;
}

static void run_tiles(const ct_product *product, ct_tile *tile, const row_walk *walk, int count,
                      int64_t first_panel, int64_t end_panel)
{
    const ct_tiling *tiling = product->tiling;
    const ct_dense_routines *routines = tiling->routines;
    const ct_tile_set *tiles =
        tiling->view.paired_axis >= 0 ? routines->pair_tiles : routines->f32_tiles;
    const int64_t steps = tile->segment_count ? tile->segment_count * tile->segments->length : 0;
    const int lane_bits = __builtin_ctz((unsigned)routines->lanes);
    for (int row = 0, rows = 0; row < count; row += rows) {
        rows = next_tile_rows(count - row);
        tile->a = &walk->a[row];
        tile->c = &walk->c[row];
        for (int64_t panel = first_panel; panel < end_panel; panel++) {
            tile->b = product->b + panel * product->b_panel;
            tile->c_offset = panel * (tiling->sums.panel >> 2);
            tile->columns = (int)ct_min(tiling->width, product->columns - panel * tiling->width);
            ct_fetch_some(product->fetcher, tile, steps);
            tiles->of[rows - 1][(tile->columns - 1) >> lane_bits](tile);
        }
    }
}

void ct_multiply(const ct_product *product)
{
    ct_product_axis terms[4];
    ct_segment segments[CT_MAX_SEGMENTS];
    merge_axes(product->terms, terms);
    ct_tile tile = {
        .a_step = terms[0].a,
        .b_step = terms[0].other,
        .segments = segments,
        .segment_count = list_segments(terms, segments),
        .alpha = product->alpha,
        .beta = product->beta,
        .prefetch = (uintptr_t)segments,
    };
    row_walk walk; /* no initializer, which would clear the row lists */
    merge_axes(product->rows, walk.axes);
    memset(walk.index, 0, sizeof walk.index);
    walk.a_offset = walk.c_offset = 0;

    const int64_t panels = ct_ceil_div(product->columns, product->tiling->width);
    const int64_t panels_at_once = product->tiling->keeps_panel ? 1 : panels;
    int64_t left =
        walk.axes[0].count * walk.axes[1].count * walk.axes[2].count * walk.axes[3].count;
    while (left > 0) {
        const int count = left <= MOST_ROWS ? (int)left : BATCH_ROWS;
        take_rows(product, &walk, count);
        for (int64_t panel = 0; panel < panels; panel += panels_at_once)
            run_tiles(product, &tile, &walk, count, panel, panel + panels_at_once);
        left -= count;
    }
}
