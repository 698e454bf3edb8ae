/* cuda.toeplitz: depthwise layers with a stride of 1, on tensor cores. */
#include "kernels/cuda/sliding/family.h"

#include <math.h>

extern const ct_cuda_module ct_cuda_module_toeplitz;

enum {
    /* With fewer taps, the other kernels take hardly more instructions than moving cells does.
     * Only cuda.depthwise has its input copied for it. */
    FEWEST_TAPS = 9,
    FEWEST_CHUNKED_TAPS = 15,
    WIDEST_SPAN = 1024,
    MOST_GRADIENT_CELLS = 256,
    /* A filter gradient's tensor cores add one tile, so f32 may add this many within any bound. */
    MOST_GRADIENT_TILES = 8192,
    /* A block's tables take a tenth to a fifth of the time of a tile. */
    MOST_SLIDING_TILES = 8,
};

/* One deck or two. A channels-last pixel needs two to use a whole sector of 32 bytes. */
static const char *const variants[] = {"narrow", "wide", NULL};

static const int cell_side[2] = {CT_CELL_ROWS, CT_CELL_COLUMNS};

static int64_t span_of(const ct_problem *problem, int d)
{
    return (problem->w.size[CT_DEPTH + d] - 1) * problem->dilation[d] + 1;
}

/* Whether nothing happens along a spatial dimension. */
static bool is_flat(const ct_problem *problem, int d)
{
    return problem->x.size[CT_DEPTH + d] == 1 && problem->w.size[CT_DEPTH + d] == 1 &&
           !problem->pad_low[d] && !problem->pad_high[d];
}

static bool toeplitz_applies(ct_device *device, const ct_problem *problem, ct_error *why)
{
    if (!ct_sliding_applies(problem, why))
        return false;
    const ct_tensor *const w = &problem->w;
    if (w->size[CT_GROUP] == 1 || w->size[CT_CHANNEL] > 1 || w->size[CT_OUTER] > 1)
        return ct_decline(why, "needs groups of one channel in and out");
    if (!is_flat(problem, 0) || problem->stride[0] * problem->stride[1] * problem->stride[2] > 1)
        return ct_decline(why, "needs a 1-D or 2-D layer with a stride of 1");
    const int fewest = ct_has_chunks(ct_problem_a(problem)) ? FEWEST_CHUNKED_TAPS : FEWEST_TAPS;
    if (w->size[CT_HEIGHT] * w->size[CT_WIDTH] < fewest)
        return ct_decline(why, "needs at least %d taps in this layout", fewest);
    if (span_of(problem, 1) >= CT_CELL_ROWS * CT_MOST_ROW_STEPS ||
        span_of(problem, 2) > WIDEST_SPAN)
        return ct_decline(why, "the filter may span %d rows and %d columns at most",
                          CT_CELL_ROWS * CT_MOST_ROW_STEPS - 1, WIDEST_SPAN);
    return ct_sliding_suits_tensor_cores(problem, why) &&
           ct_cuda_module_applies(ct_cuda(device), &ct_cuda_module_toeplitz, why);
}

/* ---- Cells ----------------------------------------------------------------------------------- */

/* A cell has two rows and a signal only one, so the signals of a batch become one image's rows. */
static void stack_signals(ct_sliding_state *state)
{
    ct_sliding_params *const params = &state->params;
    params->source.size[1] = params->second.size[1] = state->axes[1].positions = params->images;
    params->source.stride[1] = params->source.image_stride;
    params->second.stride[1] = params->second.image_stride;
    params->images = 1;
    if (state->is_wgrad)
        return;
    params->target.stride[CT_HEIGHT] = params->target.stride[CT_OUTER];
    params->target.bias_stride[CT_HEIGHT] = params->target.bias_stride[CT_OUTER];
}

/* Lays the source's cells along the height (0) or width (1), `lead` pixels before the first tap. */
static void place_cells(ct_sliding_state *state, int a, int lead)
{
    ct_toeplitz_params *const own = &state->params.toeplitz;
    const ct_axis *const axis = &state->axes[1 + a];
    const int side = cell_side[a];
    own->origin[a] = axis->origin - lead;
    own->first[a] = (int)ct_max(ct_floor_div(-own->origin[a], side), 0);
    own->end[a] = (int)ct_ceil_div(state->params.source.size[1 + a] - own->origin[a], side);
    own->steps[a] = (int)ct_ceil_div(lead + axis->span + side - 1, side);
    if (a == 0)
        return;
    own->lead = lead;
    own->column_jobs = ct_make_divisor(ct_ceil_div(lead + axis->span, side));
}

/* The steps that are not all padding for a tile of `cells` along an axis, on average. */
static double steps_taken(const ct_sliding_state *state, int a, int64_t cells)
{
    const ct_toeplitz_params *const own = &state->params.toeplitz;
    const int64_t tiles = ct_ceil_div(state->axes[1 + a].positions, cells * cell_side[a]);
    int64_t skipped = 0;
    for (int64_t i = 0; i < ct_min(tiles, own->steps[a]); i++)
        skipped += ct_max(own->first[a] - (i + 1) * cells + 1, 0) +
                   ct_max(own->steps[a] - own->end[a] + (tiles - 1 - i) * cells, 0);
    return fmax(own->steps[a] - (double)skipped / (double)tiles, 0);
}

/* Of the leads that align the source's pieces: the one with the fewest steps, then cells. */
static void choose_lead(ct_sliding_state *state)
{
    const ct_toeplitz_params *const own = &state->params.toeplitz;
    const int64_t cells = ct_ceil_div(state->axes[2].positions, CT_CELL_COLUMNS);
    int best = 0;
    double least = INFINITY;
    for (int lead = 0; lead < CT_CELL_COLUMNS; lead++) {
        place_cells(state, 1, lead);
        const double steps =
            state->is_wgrad ? own->column_jobs.divisor : steps_taken(state, 1, cells);
        const double cost = 2 * steps + (own->end[1] - own->first[1]);
        if (own->origin[1] % ct_max(own->source.piece, 1) == 0 && cost < least) {
            least = cost;
            best = lead;
        }
    }
    place_cells(state, 1, best);
}

/* The least pitch from `chunks` on that leaves this remainder of a line. */
static int pitch_like(int64_t chunks, int64_t remainder)
{
    return 16 * (int)(chunks + ((remainder - chunks) & (CT_LINE_CHUNKS - 1)));
}

/* A cell is one chunk more than whole lines. Rows and images are padded so that the tile's cell
 * number i is at bank i too, under every step: any eight in a row then span the banks. Decks are
 * as far apart as the chunks that a warp moves of each. Gives the bytes of all decks. */
static int lay_out_cells(const ct_sliding_params *params, int rows, int columns, int cells,
                         ct_cell_box *box)
{
    const ct_toeplitz_params *const own = &params->toeplitz;
    const int tile_columns = params->tile_columns / CT_CELL_COLUMNS;
    const int tile_cells = params->tile_rows / CT_CELL_ROWS * tile_columns;
    const int padding = cells - own->tile_images * rows * columns;
    box->rows = ct_make_divisor(rows);
    box->columns = ct_make_divisor(columns);
    box->cells = cells;
    box->row_bytes = pitch_like(columns * CT_CELL_BYTES / 16, tile_columns);
    box->image_bytes = pitch_like(rows * box->row_bytes / 16, tile_cells);
    box->deck_bytes =
        pitch_like((own->tile_images * box->image_bytes + padding * CT_CELL_BYTES) / 16,
                   CT_LINE_CHUNKS / ct_dtype_bytes(params->filter.dtype));
    return box->deck_bytes << own->deck_shift;
}

/* Results replace the source's cells, so a window is never smaller than its tile. */
static int window_cells(const ct_toeplitz_params *own, int a, int cells)
{
    return (int)ct_max(ct_min(cells + own->steps[a] - 1, own->end[a] - own->first[a]), cells);
}

static int block_channels(const ct_sliding_params *params)
{
    return 16 / (int)ct_dtype_bytes(params->filter.dtype) << params->toeplitz.deck_shift;
}

static int64_t lay_out_tile(ct_sliding_state *state, int rows, int columns)
{
    ct_sliding_params *const params = &state->params;
    ct_toeplitz_params *const own = &params->toeplitz;
    const int staged_rows = window_cells(own, 0, rows),
              staged_columns = window_cells(own, 1, columns);
    const int cells = own->tile_images * rows * columns;
    own->source.shared_offset = CT_ZEROS_BYTES;
    params->free_shared =
        CT_ZEROS_BYTES + lay_out_cells(params, staged_rows, staged_columns,
                                       own->tile_images * staged_rows * staged_columns,
                                       &own->source);
    if (state->is_wgrad) {
        own->second.shared_offset = params->free_shared;
        params->free_shared +=
            lay_out_cells(params, rows, columns, (int)ct_round_up(cells, 16), &own->second);
        return params->free_shared +
               4 * (int64_t)block_channels(params) * own->column_jobs.divisor * own->job_words;
    }
    const int piece = own->second.piece;
    own->second = own->source;
    own->second.piece = piece;
    own->second.rows = ct_make_divisor(rows);
    own->second.columns = ct_make_divisor(columns);
    own->second.cells = cells;
    return params->free_shared + 4 * (int64_t)block_channels(params) * own->table_words;
}

/* ---- Cost ------------------------------------------------------------------------------------ */

/* Of one block for one tile. Instructions are those of warps, in the machine code for sm_80. */
typedef struct tally {
    double instructions, passes, products;
} tally;

/* A warp's turn moves two rows of 32 pieces for a deck. Channels-last lanes touch a line each. */
static void count_moving(const ct_sliding_params *params, const ct_cell_box *box, tally *sum)
{
    const int bytes = (int)ct_dtype_bytes(params->filter.dtype),
              accesses = CT_CELL_ROWS * 16 / bytes;
    const int piece = box->piece == CT_CHUNKED ? 4 / bytes : box->piece;
    const int decks = 1 << params->toeplitz.deck_shift;
    const double turns = ceil(box->cells * decks * CT_CELL_COLUMNS / (32.0 * piece));
    const bool is_scattered = box->piece != CT_CHUNKED && params->source.stride[2] != 1;
    const double lines = box->piece == CT_CHUNKED ? CT_CELL_ROWS * piece * 32.0 / decks
                                                  : accesses * (is_scattered ? 32.0 / decks : 4);
    sum->instructions +=
        turns * (box->piece == CT_CHUNKED ? 30 + 4 * accesses : 55 + 5.5 * accesses);
    sum->passes += turns * (lines + accesses * ceil(piece * bytes / 4.0));
}

static void count_sliding(const ct_sliding_state *state, double jobs, tally *sum)
{
    const ct_sliding_params *const params = &state->params;
    const ct_cell_box *const tile = &params->toeplitz.second;
    const double depths = (double)ct_dtype_bytes(params->filter.dtype) / 2;
    const double across = steps_taken(state, 1, tile->columns.divisor);
    const double steps = across * steps_taken(state, 0, tile->rows.divisor);
    sum->instructions +=
        jobs * (steps * (24 + 14 * depths) + across * 25 + (params->target.is_direct ? 200 : 5000));
    sum->passes += jobs * depths * (steps * 19 + 16);
    sum->products = jobs * steps * CT_JOB_CELLS * 16 * 16;
    if (params->target.is_direct)
        count_moving(params, tile, sum);
}

/* One job's rounds of `rows` rows. */
static tally count_rounds(const ct_sliding_params *params, int rows, double cells)
{
    const bool is_half = ct_cuda_is_half(params->filter.dtype);
    const double rounds = ceil(params->toeplitz.steps[0] * CT_CELL_ROWS / (double)rows);
    const double turns = rounds * cells / 16;
    return (tally){
        .instructions =
            turns * (is_half ? 22 + 6 * rows : 110 + 27 * rows) + rounds * (60 + 20 * rows),
        .passes = turns * (rows + 1) * (is_half ? 4 : 8) + rounds * 3 * rows,
        .products = turns * rows * 16 * 16 * 16,
    };
}

static ct_tile_cost fit(ct_sliding_state *state, int warps)
{
    ct_sliding_params *const params = &state->params;
    ct_toeplitz_params *const own = &params->toeplitz;
    const int rows = params->tile_rows / CT_CELL_ROWS,
              columns = params->tile_columns / CT_CELL_COLUMNS;
    if (rows * columns > (state->is_wgrad ? MOST_GRADIENT_CELLS : CT_JOB_CELLS))
        return (ct_tile_cost){.shared_bytes = INT32_MAX};
    own->tile_images = state->set_images =
        (int)ct_min(ct_max(CT_JOB_CELLS / (rows * columns), 1), params->images);
    const int64_t jobs =
        (int64_t)block_channels(params) * (state->is_wgrad ? own->column_jobs.divisor : 1);
    ct_tile_cost cost = {
        .shared_bytes = lay_out_tile(state, rows, columns),
        .warps = ct_balance_warps(jobs, warps),
        .portions = 1,
        .block_parts = 1,
        .most_tiles = state->is_wgrad ? MOST_GRADIENT_TILES : MOST_SLIDING_TILES,
    };
    tally sum = {0};
    if (state->is_wgrad) {
        const tally job = count_rounds(params, own->round_rows, own->second.cells);
        sum = (tally){(double)jobs * job.instructions, (double)jobs * job.passes,
                      (double)jobs * job.products};
        count_moving(params, &own->second, &sum);
    } else {
        count_sliding(state, (double)jobs, &sum);
    }
    count_moving(params, &own->source, &sum);
    const ct_work issuing = {
        {[CT_DEPTHWISE_INSTRUCTION] = sum.instructions, [CT_DEPTHWISE_WARP] = cost.warps}};
    const ct_work passing = {{[CT_BUNDLED_PASS] = sum.passes}};
    /* Each phase of a tile leans on one of the two, so some of the lesser time shows too. */
    cost.work = ct_work_overlap(state->rates, &issuing, &passing, 1.0 / 4);
    cost.products = sum.products;
    const double fetched =
        fmin(own->source.rows.divisor * CT_CELL_ROWS, params->source.size[1]) *
        fmin(own->source.columns.divisor * CT_CELL_COLUMNS, params->source.size[2]);
    const double results = fmin(params->tile_rows, params->second.size[1]) *
                           fmin(params->tile_columns, params->second.size[2]);
    cost.bytes = (16 << own->deck_shift) * own->tile_images * (fetched + results);
    return cost;
}

/* ---- Preparing ------------------------------------------------------------------------------- */

/* A data gradient slides the filter turned around. */
static void describe_table(ct_sliding_state *state)
{
    ct_filter *const filter = &state->params.filter;
    ct_toeplitz_params *const own = &state->params.toeplitz;
    own->table_pitch = ct_make_divisor((int64_t)own->steps[1] * CT_CELL_COLUMNS);
    own->table_words =
        (CT_CELL_ROWS * own->steps[0] + 1) * (int)own->table_pitch.divisor + CT_CELL_COLUMNS;
    for (int d = 1; d < CT_SPATIAL && state->axes[d].kind == CT_AXIS_BACKWARD; d++) {
        own->first_weight += (filter->size[d] - 1) * filter->stride[d];
        filter->stride[d] = -filter->stride[d];
    }
}

static void choose_rounds(ct_sliding_params *params)
{
    ct_toeplitz_params *const own = &params->toeplitz;
    const bool is_long = count_rounds(params, CT_LONG_ROUND, CT_JOB_CELLS).instructions <
                         count_rounds(params, CT_CELL_ROWS, CT_JOB_CELLS).instructions;
    own->round_rows = is_long ? CT_LONG_ROUND : CT_CELL_ROWS;
    own->job_words = (int)ct_ceil_div((int64_t)own->steps[0] * CT_CELL_ROWS, own->round_rows) *
                     (is_long ? 2 : 1) * 32;
}

static convtune_status prepare_toeplitz(ct_kernel *kernel, ct_error *error)
{
    const ct_problem *const problem = kernel->problem;
    ct_sliding_state *const state = kernel->state;
    ct_sliding_params *const params = &state->params;
    ct_toeplitz_params *const own = &params->toeplitz;
    CT_TRY(ct_sliding_begin(kernel, NULL, 0, error));
    if (kernel->variant_index && params->source.channels <= block_channels(params))
        return ct_fail(error, CONVTUNE_UNSUPPORTED, "the narrow variant holds all of its channels");
    own->deck_shift = kernel->variant_index;
    params->sets = ct_make_divisor(ct_ceil_div(params->source.channels, block_channels(params)));
    own->source.piece = ct_sliding_piece(kernel, ct_problem_a(problem));
    if (state->is_wgrad || params->target.is_direct)
        own->second.piece = ct_sliding_piece(kernel, ct_summed_tensor(problem));
    if (is_flat(problem, 1))
        stack_signals(state);
    for (int a = 0; a < 2; a++)
        own->dilation[a] = ct_make_divisor(problem->dilation[1 + a]);
    place_cells(state, 0, 0);
    choose_lead(state);
    const int64_t longest = ct_cuda_longest_tensor_sum(ct_cuda(kernel->device), problem);
    if (state->is_wgrad)
        choose_rounds(params);
    else if (16 * (int64_t)own->steps[0] * own->steps[1] <= longest)
        describe_table(state);
    else
        return ct_fail(error, CONVTUNE_UNSUPPORTED, "its sums may have %d terms at most",
                       (int)longest);
    state->uses_tensor_cores = true;
    state->row_unit = CT_CELL_ROWS;
    state->column_unit = CT_CELL_COLUMNS;
    state->most_warps = CT_TOEPLITZ_THREADS / 32;
    state->sm_warps = state->most_warps * CT_TOEPLITZ_BLOCKS;
    state->fit = fit;
    state->function = ct_cuda_function_of(&ct_cuda_module_toeplitz, 0, 0, "ct_toeplitz_%s_bits%d",
                                          state->is_wgrad ? "wgrad" : "slide",
                                          8 * (int)ct_dtype_bytes(params->filter.dtype));
    return ct_sliding_choose_tile(kernel, CT_ANY_TILE_SIZE, error);
}

CT_SLIDING_ALGORITHM(toeplitz, variants, 0);
