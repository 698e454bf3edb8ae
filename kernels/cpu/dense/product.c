/* The loops around the register tile. */
#include "kernels/cpu/dense/product.h"

#include "kernels/cpu/dense/streams.h"

enum {
    BATCH_ROWS = 16 * CT_TILE_ROWS,
    MOST_ROWS = BATCH_ROWS + 2 * CT_TILE_ROWS,
    LISTED_AT_ONCE = 4,
    LONGEST_BURST = 32, /* lines that Zen 5 fetches from memory without dropping any */
};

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

static int64_t count_of(const ct_product_axis axes[4])
{
    return axes[0].count * axes[1].count * axes[2].count * axes[3].count;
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
    const char *a[MOST_ROWS + LISTED_AT_ONCE];
    void *c[MOST_ROWS + LISTED_AT_ONCE];
} row_walk;

/* It may write a few more than `count`. Beside a short sum, one at a time would be noticed. */
static void list_pointers(char *list, const char *first, int64_t step, int count)
{
    typedef uintptr_t two __attribute__((vector_size(2 * sizeof(uintptr_t))));
    const uintptr_t bytes = (uintptr_t)step;
    two low = {(uintptr_t)first, (uintptr_t)first + bytes}, high = low + 2 * bytes;
    for (int i = 0; i < count; i += LISTED_AT_ONCE, list += 2 * sizeof low) {
        memcpy(list, &low, sizeof low);
        memcpy(list + sizeof low, &high, sizeof high);
        low += LISTED_AT_ONCE * bytes, high += LISTED_AT_ONCE * bytes;
    }
}

static void take_rows(const ct_dense_product *product, row_walk *walk, int count)
{
    const ct_product_axis inner = walk->axes[0];
    for (int row = 0; row < count;) {
        const int run = (int)ct_min(count - row, inner.count - walk->index[0]);
        const char *a = product->a + walk->a_offset + walk->index[0] * inner.a;
        const char *c = product->c + walk->c_offset + walk->index[0] * inner.other;
        list_pointers((void *)&walk->a[row], a, inner.a, run);
        list_pointers((void *)&walk->c[row], c, inner.other, run);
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

/* One of the two forms that b is read in: as it is given, and as its copy. */
typedef struct b_form {
    const char *data;
    int64_t panel;
    const ct_tile_set *tiles;
    ct_product_axis terms[4]; /* innermost first */
} b_form;

typedef struct product_run {
    const ct_dense_product *product;
    ct_tile tile;
    int64_t steps;
    const b_form *first, *later; /* for the first rows, and for the rest */
    const b_form *listed;        /* whose segments these are: two lists would take much stack */
    ct_segment segments[CT_MAX_SEGMENTS];
    row_walk walk;
} product_run;

static void use_form(product_run *run, const b_form *form)
{
    run->listed = form;
    run->tile.b_step = form->terms[0].other;
    run->tile.segment_count = list_segments(form->terms, run->segments);
}

static void run_tiles(product_run *run, const b_form *form, int count, int64_t first_panel,
                      int64_t end_panel)
{
    const ct_dense_product *product = run->product;
    const int64_t width = product->tiling->width;
    const int64_t c_panel = ct_in_words(&product->tiling->view, product->tiling->sums.panel);
    const int lane_bits = __builtin_ctz((unsigned)product->tiling->microkernels->lanes);
    ct_tile *tile = &run->tile;
    for (int row = 0, rows = 0; row < count; row += rows, form = run->later) {
        rows = ct_next_tile_rows(count - row);
        tile->a = &run->walk.a[row];
        tile->c = &run->walk.c[row];
        if (form != run->listed)
            use_form(run, form);
        for (int64_t panel = first_panel; panel < end_panel; panel++) {
            tile->b = form->data + panel * form->panel;
            tile->copy = (char *)run->later->data + panel * run->later->panel;
            tile->c_offset = panel * c_panel;
            tile->columns = (int)ct_min(width, product->columns - panel * width);
            ct_prefetch_in_tile(product->prefetcher, tile, run->steps);
            form->tiles->of[rows - 1][(tile->columns - 1) >> lane_bits](tile);
        }
    }
}

static void run_rows(product_run *run)
{
    const ct_dense_product *product = run->product;
    const int64_t panels = ct_ceil_div(product->columns, product->tiling->width);
    const int64_t panels_at_once = product->tiling->keeps_panel ? 1 : panels;
    int64_t left = count_of(run->walk.axes);
    for (const b_form *form = run->first; left > 0; form = run->later) {
        const int count = left <= MOST_ROWS ? (int)left : BATCH_ROWS;
        take_rows(product, &run->walk, count);
        for (int64_t panel = 0; panel < panels; panel += panels_at_once)
            run_tiles(run, form, count, panel, panel + panels_at_once);
        left -= count;
    }
}

/* ---- Streaming ------------------------------------------------------------------------------- */

/* How a batch's tiles fetch the rows of the next. */
typedef struct batch_fetching {
    uintptr_t a;       /* where the next panel's tiles start; 0 leaves it to the prefetcher */
    uintptr_t a_pace;  /* bytes for each row and each turn: the panels share the work */
    uintptr_t c_bytes; /* of an element; 0 leaves it to the prefetcher */
} batch_fetching;

/* Fetches are best spread out. So the turns take all that they can of a
 * call's share, unless they are busy with `a`, and each tile starts with its part of the rest. */
static void share_queue(const product_run *run, ct_stream *stream, int rows, int vectors,
                        bool twins, bool has_turns)
{
    ct_prefetcher *prefetcher = stream->prefetcher;
    const int64_t tiles = ct_ceil_div(stream->rows, rows), steps = run->steps >> twins;
    const int64_t turns = tiles * (steps / CT_STREAM_TURN);
    int64_t lines =
        (int64_t)(run->product->fetched_lines * (float)(stream->rows * vectors * steps));
    if (has_turns && turns > 0 && prefetcher->first < prefetcher->end) {
        const int64_t turn_bytes =
            rows * CT_STREAM_TURN * ct_word_bytes(&run->product->tiling->view) << twins;
        const int64_t left = (int64_t)(prefetcher->stop - prefetcher->next) / CT_CACHE_LINE;
        const int64_t taken =
            ct_min(ct_min(lines, left), turns * ct_ceil_div(turn_bytes, CT_CACHE_LINE));
        stream->tile.prefetch = prefetcher->next;
        stream->tile.prefetch_step = (uintptr_t)ct_ceil_div(taken * CT_CACHE_LINE, turns);
        prefetcher->next += (uintptr_t)(taken * CT_CACHE_LINE);
        if (taken == left)
            ct_next_run(prefetcher);
        lines -= taken;
    }
    stream->tile_lines = ct_min(ct_ceil_div(lines, tiles), LONGEST_BURST);
}

static void stream_panel(product_run *run, ct_stream *stream, batch_fetching *fetching, bool twins)
{
    const ct_tiling *tiling = run->product->tiling;
    const ct_stream_tiles *tiles = tiling->microkernels->stream_tiles;
    ct_tile *tile = &stream->tile;
    const int lane_bits = __builtin_ctz((unsigned)tiling->microkernels->lanes);
    const int size = ((tile->columns << twins) - 1) >> lane_bits, rows = tiles->rows[size];
    stream->c_fetch_step = (uintptr_t)(rows * tile->columns) * fetching->c_bytes;
    if (fetching->a) {
        tile->prefetch = fetching->a;
        tile->prefetch_step = (uintptr_t)(rows << twins) * fetching->a_pace;
        fetching->a += (uintptr_t)(stream->rows * run->steps) * fetching->a_pace / CT_STREAM_TURN;
    } else if (!stream->prefetcher) {
        ct_prefetch_in_tile(run->product->prefetcher, tile,
                            (int)stream->rows / rows * (run->steps >> twins) / CT_STREAM_TURN);
    }
    if (stream->prefetcher)
        share_queue(run, stream, rows, size + 1, twins, fetching->a == 0);
    const bool is_whole =
        tile->columns == (size + 1) << lane_bits && stream->rows % CT_STREAM_UNIT == 0;
    if (stream->a_pitch != 0 && is_whole && !twins && tiles->even[size])
        tiles->even[size](stream);
    else
        tiles->of[tiling->view.paired_axis >= 0][twins][size](stream);
}

static void stream_batch(product_run *run, ct_stream *stream, batch_fetching *fetching)
{
    const ct_dense_product *product = run->product;
    const int64_t width = product->tiling->width;
    const int64_t c_panel = ct_in_words(&product->tiling->view, product->tiling->sums.panel);
    ct_tile *tile = &stream->tile;
    tile->b = product->b;
    for (int64_t column = 0; column < product->columns; column += width) {
        const int64_t left = product->columns - column;
        tile->columns = (int)ct_min(width, left);
        stream->bias = product->bias + column;
        stream_panel(run, stream, fetching, product->ends_in_twin && left <= width);
        tile->b += product->b_panel, tile->c_offset += c_panel;
    }
}

static void list_batch(const ct_dense_product *product, row_walk *walk, int rows)
{
    take_rows(product, walk, rows);
    for (int row = rows; row % CT_STREAM_UNIT != 0; row++)
        walk->a[row] = walk->a[row - 1], walk->c[row] = walk->c[row - 1];
}

/* Where to fetch while a row is multiplied: at least `rows` further on. */
static uintptr_t ahead_of(const void *first, int64_t row_bytes, int64_t row, int64_t rows)
{
    return (uintptr_t)first +
           (uintptr_t)(row * row_bytes + ct_max(CT_STREAM_DISTANCE, rows * row_bytes));
}

static void stage_batch(const ct_dense_product *product, int64_t first, int64_t rows)
{
    const int64_t word = ct_word_bytes(&product->tiling->view);
    ct_sheet sheet = *product->unstaged;
    const int64_t bytes = first * sheet.from.pitch * word;
    sheet.rows = rows;
    sheet.from.data = (char *)sheet.from.data + bytes;
    sheet.added.data = sheet.added.data ? (char *)sheet.added.data + bytes : NULL;
    product->prologue->kernels->load(product->prologue, &sheet);
}

static void stream_rows(product_run *run)
{
    const ct_dense_product *product = run->product;
    const ct_tiling *tiling = product->tiling;
    const int64_t word = ct_word_bytes(&tiling->view);
    const int64_t panels = ct_ceil_div(product->columns, tiling->width);
    /* A batch of a stays in L1 for all panels. */
    const int64_t batch = tiling->stages_batches ? 2 * CT_STREAM_UNIT
                          : panels == 1          ? BATCH_ROWS
                                        : CT_STREAM_UNIT * (run->steps * word <= 256 ? 2 : 1);
    const int64_t rows_ahead = panels > 1 || tiling->stages_batches ? batch : 0;
    const bool has_own_queue = product->fetched_lines > 0;
    const bool fetches_a = ct_streams_fetch_source(tiling);
    const bool fetches_c = ct_streams_fetch_sums(tiling) && !product->bypasses;
    batch_fetching fetching = {.a_pace = (uintptr_t)ct_ceil_div(CT_STREAM_TURN * word, panels),
                               .c_bytes = !fetches_c        ? 0
                                          : tiling->narrows ? 2
                                                            : (uintptr_t)word};
    row_walk *walk = &run->walk;
    run->segments[0] = (ct_segment){0};
    use_form(run, run->first);
    ct_stream stream = {
        .tile = run->tile,
        .segments_end = run->segments + run->tile.segment_count,
        .prefetcher = has_own_queue ? product->prefetcher : NULL,
        .epilogue = product->epilogue,
        .scales = product->alpha != 1 || product->beta != 0,
        .bypasses = product->bypasses,
    };
    stream.tile.a = walk->a, stream.tile.c = walk->c;
    const ct_product_axis inner = walk->axes[0];
    const int64_t rows = count_of(walk->axes);
    /* Whole batches of one run of rows share a list, and differ only in their offsets. */
    const bool is_one_run = rows == inner.count && run->tile.segment_count == 1;
    if (is_one_run && run->steps > 0 && run->steps % CT_STREAM_TURN == 0 && !stream.scales &&
        !stream.bypasses && tiling->view.paired_axis < 0)
        stream.a_pitch = inner.a, stream.c_pitch = inner.other;
    for (int64_t first = 0; first < rows; first += batch) {
        stream.rows = ct_min(rows - first, batch);
        const int64_t shift = is_one_run && stream.rows == batch ? first : 0;
        if (is_one_run)
            walk->index[0] = first, run->segments[0].a = shift * inner.a;
        if (shift == 0)
            list_batch(product, walk, (int)stream.rows);
        stream.tile.c_offset = ct_in_words(&tiling->view, shift * inner.other);
        if (tiling->stages_batches) {
            const ct_rows *from = &product->unstaged->from;
            stage_batch(product, first, stream.rows);
            run->segments[0].a -= first * inner.a;
            fetching.a = ahead_of(from->data, from->pitch * word, first, rows_ahead);
        } else if (fetches_a) {
            fetching.a = ahead_of(walk->a[0], inner.a, shift, rows_ahead);
        }
        stream.c_fetch = ahead_of(walk->c[0], inner.other, shift, rows_ahead);
        stream_batch(run, &stream, &fetching);
    }
    if (product->bypasses)
        tiling->microkernels->stream_tiles->finish_bypassing();
}

/* ---- Strided tiles --------------------------------------------------------------------------- */

static void stride_rows(product_run *run)
{
    const ct_dense_product *product = run->product;
    const ct_tiling *tiling = product->tiling;
    const ct_stream_tiles *tiles = tiling->microkernels->stream_tiles;
    const int64_t lanes = tiling->microkernels->lanes, width = tiling->width;
    const int64_t word = ct_word_bytes(&tiling->view);
    row_walk *walk = &run->walk;
    const int64_t rows = count_of(walk->axes);
    const bool in_triples =
        walk->axes[0].a == word && walk->axes[0].count % 3 == 0 && ct_suits_triples(tiling, rows);
    const int64_t batch = in_triples ? 3 * CT_TRIPLES_ROWS : BATCH_ROWS;
    const int64_t unit = in_triples ? CT_TRIPLES_ROWS : CT_STREAM_UNIT,
                  repeated = in_triples ? 3 : 1;
    use_form(run, run->first);
    ct_stream stream = {.tile = run->tile,
                        .segments_end = run->segments + run->tile.segment_count,
                        .a_ahead =
                            (uintptr_t)ct_round_up(CT_STREAM_DISTANCE, ct_max(run->tile.a_step, 1)),
                        .b_ahead = CT_STREAM_DISTANCE,
                        .scales = true};
    stream.tile.a = walk->a, stream.tile.c = walk->c;
    for (int64_t first = 0; first < rows; first += batch) {
        stream.rows = ct_min(rows - first, batch);
        take_rows(product, walk, (int)stream.rows);
        for (int64_t row = stream.rows; row < ct_round_up(stream.rows, unit); row++)
            walk->a[row] = walk->a[row - repeated], walk->c[row] = walk->c[row - repeated];
        for (int64_t panel = 0; panel * width < product->columns; panel++) {
            stream.tile.b = product->b + panel * product->b_panel;
            stream.tile.c_offset = panel * ct_in_words(&tiling->view, tiling->sums.panel);
            stream.tile.columns = (int)ct_min(width, product->columns - panel * width);
            if (in_triples)
                tiles->triples(&stream);
            else
                tiles->strided[(stream.tile.columns - 1) / lanes](&stream);
        }
    }
}

/* ---- The whole product ----------------------------------------------------------------------- */

static void describe_copy(const ct_dense_product *product, b_form *given, b_form *copy)
{
    const ct_tiling *tiling = product->tiling;
    copy->data = product->copy;
    /* Where each panel is finished with before the next, they can all use the same place in L1. */
    const bool reuses = tiling->keeps_panel && count_of(product->rows) <= MOST_ROWS;
    copy->panel = reuses ? 0 : tiling->vectors.panel;
    copy->tiles = given->tiles;
    given->tiles = tiling->microkernels->copying_tiles;
    int64_t step = ct_panel_row_bytes(tiling);
    for (int i = 0; i < 4; step *= given->terms[i++].count)
        copy->terms[i] = (ct_product_axis){given->terms[i].count, given->terms[i].a, step};
}

void ct_multiply(const ct_dense_product *product)
{
    const ct_tiling *tiling = product->tiling;
    /* No initializers, which would clear the long lists. */
    b_form given, copy;
    product_run run;
    merge_axes(product->terms, given.terms);
    if (tiling->streams && !tiling->view.solves_filter &&
        given.terms[0].a != ct_word_bytes(&tiling->view)) {
        /* With one channel, the innermost terms are taps. Each is then a segment of its own. */
        memmove(&given.terms[1], &given.terms[0], 3 * sizeof *given.terms);
        given.terms[0] = (ct_product_axis){.count = 1};
    }
    given.data = product->b, given.panel = product->b_panel;
    given.tiles = tiling->view.paired_axis >= 0 ? tiling->microkernels->pair_tiles
                                                : tiling->microkernels->plain_tiles;
    if (product->copy)
        describe_copy(product, &given, &copy);
    run.product = product;
    run.steps = count_of(given.terms);
    run.listed = NULL;
    run.first = &given, run.later = product->copy ? &copy : &given;
    run.tile = (ct_tile){
        .a_step = given.terms[0].a,
        .segments = run.segments,
        .alpha = product->alpha,
        .beta = product->beta,
        .prefetch = (uintptr_t)&run,
        .narrows = tiling->narrows,
        .copy_step = ct_panel_row_bytes(tiling),
    };
    merge_axes(product->rows, run.walk.axes);
    memset(run.walk.index, 0, sizeof run.walk.index);
    run.walk.a_offset = run.walk.c_offset = 0;
    if (tiling->streams && tiling->view.solves_filter)
        stride_rows(&run);
    else if (tiling->streams)
        stream_rows(&run);
    else
        run_rows(&run);
}
