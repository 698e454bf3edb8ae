/* Plans the use of streaming tiles. */
#include "kernels/cpu/dense/streams.h"

/* Their terms must be neighbours. Their prefetches cannot keep up with gaps between pixels. */
static bool has_solid_source(const ct_tiling *tiling)
{
    const ct_view *view = &tiling->view;
    const int64_t channels = view->size[CT_VIEW_CHANNEL], word = ct_word_bytes(view);
    if (tiling->stages_source)
        return tiling->source_axis == CT_VIEW_CHANNEL;
    return view->source.stride[CT_VIEW_WIDTH] == channels * word &&
           (channels == 1 || view->source.stride[CT_VIEW_CHANNEL] == word);
}

/* Each class ends in a tile with rows to spare, and padding gives small images many classes. A few
 * rows or layers will do if they are large. */
static bool has_small_classes(const ct_tiling *tiling)
{
    const ct_view *view = &tiling->view;
    const int64_t side = 2 * CT_STREAM_UNIT;
    int64_t pixels = 1;
    for (int d = CT_DIMS - 1; d > 0 && tiling->density < 1; d--) {
        const int64_t size = view->size[CT_VIEW_PIXEL + d];
        pixels = ct_saturating_mul(pixels, size);
        if (view->size[CT_VIEW_TAP + d] > 1 && size < side * view->window[d].spread &&
            pixels < side * side)
            return true;
    }
    return false;
}

bool ct_suits_streams(const ct_tiling *tiling)
{
    const ct_view *view = &tiling->view;
    const int64_t *size = view->size, columns = size[CT_VIEW_COLUMN];
    if (has_small_classes(tiling))
        return false;
    /* The other tiles can pack such a filter as they go, which only many rows make up for. */
    const bool could_pack =
        ct_view_is_pointwise(view) && ct_operand_is_vectors(view, &view->filter);
    const int64_t least_rows =
        could_pack ? ct_max(16 * CT_STREAM_UNIT, columns) : 4 * CT_STREAM_UNIT;
    /* With long sums and many columns, starting a tile and fetching its rows hardly show. */
    const int64_t terms = ct_volume(size, CT_VIEW_WEIGHT);
    const bool is_thin = terms <= 256 || (ct_view_is_pointwise(view) && terms <= CT_MAX_CHAIN &&
                                          terms * columns <= 80 << 10);
    return is_thin && ct_volume(size, CT_VIEW_PIXEL) >= least_rows && has_solid_source(tiling);
}

bool ct_suits_triples(const ct_tiling *tiling, int64_t rows)
{
    const ct_dense_microkernels *microkernels = tiling->microkernels;
    const int64_t height = microkernels->stream_tiles->strided_rows[0];
    /* Loading b and moving on take each tile about as long as two more rows. */
    return microkernels->stream_tiles->triples && tiling->width == microkernels->lanes &&
           ct_ceil_div(rows, CT_TRIPLES_ROWS) * (CT_TRIPLES_ROWS + 2) <
               ct_ceil_div(rows, height) * (height + 2);
}

static int64_t strided_width(const ct_tiling *tiling)
{
    const ct_stream_tiles *tiles = tiling->microkernels->stream_tiles;
    const int64_t lanes = tiling->microkernels->lanes, columns = tiling->view.size[CT_VIEW_COLUMN];
    const int64_t vectors = ct_ceil_div(columns, lanes);
    const bool ends_ragged = vectors % 3 == 0 && columns % lanes != 0;
    const bool takes_three = tiles->widest > (ends_ragged ? 3 : 2) && vectors != 4;
    return lanes * ct_min(vectors, takes_three ? 3 : 2);
}

bool ct_tiling_try_strided(ct_tiling *tiling)
{
    const ct_view *view = &tiling->view;
    const int64_t word = ct_word_bytes(view), lanes = tiling->microkernels->lanes;
    const int64_t a_step = view->source.stride[CT_VIEW_WIDTH];
    const int64_t columns = view->size[CT_VIEW_COLUMN], width = strided_width(tiling);
    const int64_t rows = ct_volume(view->size, CT_VIEW_WEIGHT);
    /* Wider pixels fall in too few of the cache's sets, and are worth packing. */
    const bool is_thin = a_step > 0 && a_step <= 4 * CT_CACHE_LINE &&
                         view->source.stride[CT_VIEW_CHANNEL] == word &&
                         columns * word <= 3 * CT_CACHE_LINE;
    /* The other tiles come in every height, and do as well on pairs of whole vectors. Packing b
     * for them pays once it is read a dozen times. */
    const int64_t height = tiling->microkernels->stream_tiles->strided_rows[width / lanes - 1];
    const bool is_pairs = width == 2 * lanes && columns % width == 0;
    const bool fills_tiles = width == lanes || (!is_pairs && rows <= 12 * height &&
                                                10 * ct_round_up(rows, height) <= 11 * rows);
    if (!is_thin || !fills_tiles || view->paired_axis >= 0 ||
        !ct_operand_is_words(view, &view->source) || !ct_operand_is_vectors(view, &view->result))
        return false;
    tiling->width = width;
    tiling->streams = tiling->tiles_pack = true;
    return true;
}

/* A narrow tile loads more for each multiply-add, and one of a single vector waits for that. */
static double panel_slots(const ct_tiling *tiling, int64_t vectors)
{
    static const double of_32_registers[] = {0, 1.25, 2.1, 3.03, 4}, of_16[] = {0, 1.4, 2, 3.02};
    return (tiling->microkernels->stream_tiles->widest == 4 ? of_32_registers : of_16)[vectors];
}

static int64_t last_columns(const ct_tiling *tiling)
{
    return (tiling->view.size[CT_VIEW_COLUMN] - 1) % tiling->width + 1;
}

double ct_stream_slots(const ct_tiling *tiling)
{
    const int64_t lanes = tiling->microkernels->lanes, last = last_columns(tiling);
    const int64_t whole = (tiling->view.size[CT_VIEW_COLUMN] - last) / tiling->width;
    return (double)whole * panel_slots(tiling, tiling->width / lanes) +
           (tiling->has_twin ? panel_slots(tiling, ct_ceil_div(2 * last, lanes)) / 2
                             : panel_slots(tiling, ct_ceil_div(last, lanes)));
}

static void set_width(ct_tiling *tiling, int64_t width)
{
    /* In a shorter sum, adding up a twin's lanes takes as long as it has saved. */
    const int64_t least_terms = 12, *size = tiling->view.size;
    tiling->width = width;
    const int64_t halves = ct_ceil_div(2 * last_columns(tiling), tiling->microkernels->lanes);
    const bool gains = halves == 1 || halves == 3 || (halves == 2 && size[CT_VIEW_COLUMN] <= width);
    tiling->has_twin = gains && tiling->microkernels->stream_tiles->make_twin &&
                       size[CT_VIEW_CHANNEL] % 2 == 0 &&
                       ct_volume(size, CT_VIEW_WEIGHT) >= least_terms;
}

void ct_tiling_stream(ct_tiling *tiling, bool in_lines)
{
    const int64_t lanes = tiling->microkernels->lanes;
    const int64_t widest = tiling->microkernels->stream_tiles->widest * lanes;
    const int64_t unit = in_lines ? ct_in_words(&tiling->view, CT_CACHE_LINE) : lanes;
    tiling->streams = true;
    set_width(tiling, ct_min(ct_round_up(tiling->view.size[CT_VIEW_COLUMN], lanes),
                             widest < unit ? widest : widest / unit * unit));
    ct_tiling tried = *tiling;
    for (int64_t width = tiling->width - unit; width > lanes; width -= unit) {
        set_width(&tried, width);
        if (ct_stream_slots(&tried) < ct_stream_slots(tiling))
            *tiling = tried;
    }
}

bool ct_output_is_lines(const ct_view *view)
{
    int64_t bytes = view->size[CT_VIEW_COLUMN] * ct_word_bytes(view) | view->result.origin;
    for (int axis = CT_VIEW_GROUP; axis < CT_VIEW_TAP; axis++)
        bytes |= view->size[axis] > 1 ? view->result.stride[axis] : 0;
    return ct_operand_is_vectors(view, &view->result) && bytes % CT_CACHE_LINE == 0;
}

bool ct_streams_can_finish(const ct_tiling *tiling, const ct_epilogue *epilogue)
{
    const ct_view *view = &tiling->view;
    bool is_one_row = view->bias.stride[CT_VIEW_COLUMN] == 1;
    for (int axis = CT_VIEW_PIXEL; axis < CT_VIEW_TAP; axis++)
        is_one_row &= view->size[axis] == 1 || view->bias.stride[axis] == 0;
    return tiling->streams && ct_tiling_chunks(tiling) == 1 && (is_one_row || !epilogue->bias) &&
           ct_only_with(epilogue->features, CT_WITH_ALPHA | CT_WITH_BIAS | CT_WITH_RELU);
}

bool ct_streams_fetch_sums(const ct_tiling *tiling)
{
    const ct_view *view = &tiling->view;
    const int64_t row_bytes = tiling->block[CT_VIEW_COLUMN] * ct_dtype_bytes(view->result.dtype);
    return tiling->streams && !view->solves_filter && !tiling->buffers_sums &&
           view->window[CT_DIMS - 1].spread == 1 &&
           view->result.stride[CT_VIEW_WIDTH] == row_bytes && ct_tiling_chunks(tiling) == 1;
}

bool ct_streams_fetch_source(const ct_tiling *tiling)
{
    return ct_streams_fetch_sums(tiling) && (!tiling->stages_source || tiling->stages_batches) &&
           ct_view_is_pointwise(&tiling->view);
}

bool ct_suits_staged_batches(const ct_tiling *tiling)
{
    const ct_view *view = &tiling->view;
    const int64_t channels = view->size[CT_VIEW_CHANNEL], word = ct_word_bytes(view);
    const bool is_solid = view->source.dtype == view->word &&
                          view->source.stride[CT_VIEW_CHANNEL] == word &&
                          view->source.stride[CT_VIEW_WIDTH] == channels * word;
    const bool is_one_run =
        ct_volume(tiling->block, CT_VIEW_PIXEL) == tiling->block[CT_VIEW_WIDTH] &&
        view->source.places[CT_VIEW_WIDTH] == 0;
    /* The turns then fetch the source, and so must not be needed for a wider gate's input. */
    const bool has_turns = channels >= view->size[CT_VIEW_COLUMN] * view->result.companions;
    return ct_is_fused(&view->source) && is_solid && is_one_run && has_turns &&
           ct_view_is_pointwise(view) && ct_streams_fetch_sums(tiling);
}
