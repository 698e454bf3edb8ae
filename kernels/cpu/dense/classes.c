/* Finds the classes one dimension at a time. */
#include "kernels/cpu/dense/classes.h"

typedef struct class_search {
    ct_product product;
    const ct_block *block;
    const char *source;
    const ct_layout *vectors;
} class_search;

/* Bytes from the source's data, and from the block's b and c. */
typedef struct class_offsets {
    int64_t a, b, c;
    bool has_terms;
} class_offsets;

/* Pixels that lie `spread` apart, and the taps that can meet them. Pixel i and tap j of the phase
 * meet source pixel start + i * stride + j * reach, if there is one. */
typedef struct phase {
    int64_t first_pixel, pixels; /* the first counts from the block's */
    int64_t first_tap, taps, tap_step;
    int64_t start, reach;
} phase;

static phase phase_of(const ct_window *window, const ct_block *block, int d, int64_t first_pixel)
{
    const int pixel = CT_VIEW_PIXEL + d, tap = CT_VIEW_TAP + d;
    const int64_t spread = window->spread, taps = block->count[tap];
    const int64_t start = (block->first[pixel] + first_pixel) * window->stride +
                          block->first[tap] * window->dilation - window->pad;
    if (spread == 1)
        return (phase){0, block->count[pixel], 0, taps, 1, start, window->dilation};
    int64_t first_tap = 0;
    while (first_tap < taps && (start + first_tap * window->dilation) % spread != 0)
        first_tap++;
    const int64_t divisor = ct_gcd(window->dilation, spread);
    return (phase){
        .first_pixel = first_pixel,
        .pixels = ct_ceil_div(block->count[pixel] - first_pixel, spread),
        .first_tap = first_tap,
        .taps = ct_ceil_div(taps - first_tap, spread / divisor),
        .tap_step = spread / divisor,
        .start = (start + first_tap * window->dilation) / spread,
        .reach = window->dilation / divisor,
    };
}

/* The phase's pixels from `first` up to `end` all meet its taps from `low` up to `high`. */
typedef struct span {
    int64_t first, end, low, high;
} span;

static span span_from(const ct_window *window, const phase *of, int64_t first)
{
    const int64_t at = of->start + first * window->stride, room = window->input - at;
    span found = {first, of->pixels, 0, of->taps};
    if (at < 0)
        found.low = ct_min(ct_ceil_div(-at, of->reach), of->taps);
    if (room <= (of->taps - 1) * of->reach)
        found.high = ct_max(ct_ceil_div(room, of->reach), 0);
    int64_t distance = (of->pixels - first) * window->stride; /* to where either bound moves */
    if (found.low > 0)
        distance = ct_min(distance, -at - (found.low - 1) * of->reach);
    if (found.high > 0)
        distance = ct_min(distance, room - (found.high - 1) * of->reach);
    found.end = first + (window->stride == 1 ? distance : ct_ceil_div(distance, window->stride));
    return found;
}

static void multiply_class(const class_search *search, class_offsets offsets)
{
    ct_product product = search->product;
    if (!offsets.has_terms && product.beta == 1)
        return;
    product.c += offsets.c;
    product.a = search->source + (offsets.has_terms ? offsets.a : 0);
    if (offsets.has_terms)
        product.b += offsets.b;
    else
        memset(product.terms, 0, sizeof product.terms);
    ct_multiply(&product);
}

static void search_dimension(class_search *search, int d, class_offsets outer)
{
    if (d == CT_DIMS) {
        multiply_class(search, outer);
        return;
    }
    const ct_tiling *tiling = search->product.tiling;
    const ct_window *window = &tiling->view.window[d];
    const int64_t a = tiling->source.stride[CT_VIEW_PIXEL + d];
    const int64_t b = search->vectors->stride[CT_VIEW_TAP + d];
    const int64_t c = tiling->sums.stride[CT_VIEW_PIXEL + d];
    const int64_t phases = ct_min(window->spread, search->block->count[CT_VIEW_PIXEL + d]);
    for (int64_t first_pixel = 0; first_pixel < phases; first_pixel++) {
        const phase of = phase_of(window, search->block, d, first_pixel);
        for (span part = {0}; part.end < of.pixels;) {
            part = span_from(window, &of, part.end);
            const int64_t taps = ct_max(part.high - part.low, 0);
            search->product.rows[d] =
                (ct_product_axis){part.end - part.first, window->stride * a, window->spread * c};
            if (d > 0)
                search->product.terms[d - 1] =
                    (ct_product_axis){taps, of.reach * a, taps > 1 ? of.tap_step * b : 0};
            class_offsets inner = outer;
            inner.c += (of.first_pixel + part.first * window->spread) * c;
            inner.has_terms &= taps > 0;
            if (inner.has_terms) {
                inner.a += (of.start + part.first * window->stride + part.low * of.reach) * a;
                inner.b += (of.first_tap + part.low * of.tap_step) * b;
            }
            search_dimension(search, d + 1, inner);
        }
    }
}

void ct_multiply_classes(const ct_product *whole, const ct_block *block, ct_source source,
                         const ct_layout *vectors)
{
    class_search search = {*whole, block, source.data, vectors};
    search.product.terms[3] = (ct_product_axis){block->count[CT_VIEW_CHANNEL],
                                                whole->tiling->source.stride[CT_VIEW_CHANNEL],
                                                vectors->stride[CT_VIEW_CHANNEL]};
    search_dimension(&search, 0, (class_offsets){.a = source.offset, .has_terms = true});
}
