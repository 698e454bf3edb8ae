/* One tile of cpu.safe, for a source that first defines `real` and REAL_DTYPE, for its sums.
 *
 *                          panel of b: 32 terms x 256 bytes
 *     strip of a:          sums: 96 rows x 256 bytes
 *     6 rows x 32 terms
 *
 * All three are on the stack, about 40 KiB together. Elements of any type and stride are gathered
 * into the strip and the panel, whose product is summed in registers and then added to the sums. */
#pragma once

#include "kernels/cpu/safe/places.h"
#include "kernels/cpu/safe/tile.h"
#include "kernels/cpu/vector/vector.h"

#include <math.h>

typedef real real_vec __attribute__((vector_size(sizeof(ct_vec)), aligned(sizeof(real))));

enum {
    LANES = sizeof(real_vec) / sizeof(real),
    COLUMNS = CT_SAFE_ROW_BYTES / sizeof(real),
    STRIP_ROWS = CT_SAFE_STRIP_ROWS,
    STRIP_PITCH = (STRIP_ROWS + LANES - 1) / LANES * LANES,
    WIDE_VECTORS = CT_REGISTERS / 8,
    ROW_LISTS = CT_SAFE_ROWS / PLACES,
    TERMS_BETWEEN_CARRIES = 64 * PLACES,
};

/* The source defines these. `gather` may also zero the rest of its last vector. */
static inline void gather(real *to, convtune_dtype dtype, const void *data, int64_t base,
                          const int64_t *offsets, int count);
CT_INLINE real_vec load_neighbours(convtune_dtype dtype, const void *data, int64_t offset,
                                   int count);
CT_INLINE real_vec multiply_add(real_vec a, real_vec b, real_vec c);
CT_INLINE real_vec activate(convtune_activation activation, real slope, real_vec value);

CT_INLINE real_vec *vectors_at(real *data) { return (real_vec *)data; }

#include "kernels/cpu/safe/prologue_body.h"

typedef struct tile_state {
    _Alignas(64) real sums[CT_SAFE_ROWS][COLUMNS];
    real panel[PLACES][COLUMNS];
    real strip[STRIP_PITCH * PLACES]; /* by row and term, or if flipped by term and row */
    place_list rows[ROW_LISTS], terms;
    int64_t a_columns[COLUMNS], b_columns[COLUMNS]; /* offsets */
    const ct_safe_tile *tile;
    const ct_tensor *a;
    int64_t a_base, b_base, out_base, bias_base;
    int vectors; /* that the columns fill */

    /* For the prologues of a and of b. Each row, term and column adds to an offset in their
     * vectors. */
    bool has_prologue[2];
    int64_t first_term, vector_base[2];
    int64_t row_places[CT_SAFE_ROWS];            /* of a */
    vector_places term_places, column_places[2]; /* the first of a */
} tile_state;

/* The source defines these too. */
static bool transpose_into_panel(tile_state *state); /* false if it leaves that to the caller */
static void store_rows(const tile_state *state, const place_list *rows, int first);

CT_INLINE void copy_neighbours(real *to, convtune_dtype dtype, const void *data, int64_t offset,
                               int count)
{
    int done = 0;
    for (; done + LANES <= count; done += LANES)
        *vectors_at(to + done) = load_neighbours(dtype, data, offset + done, LANES);
    if (done < count)
        *vectors_at(to + done) = load_neighbours(dtype, data, offset + done, count - done);
}

/* Reads the tile's columns of `a` or `b`. Lanes beyond them are zero. */
CT_INLINE void read_columns(const tile_state *state, real *to, convtune_dtype dtype,
                            const void *data, int64_t base, const int64_t *offsets)
{
    const int count = state->tile->columns;
    if (count == 1 || offsets[1] == 1) {
        copy_neighbours(to, dtype, data, base, count);
    } else {
        vectors_at(to)[state->vectors - 1] = (real_vec){0};
        gather(to, dtype, data, base, offsets, count);
    }
}

static void run_panel_prologue(tile_state *state)
{
    const ct_safe_tile *tile = state->tile;
    const void *addend = tile->call->prologue[CT_B].addend;
    _Alignas(64) real addends[COLUMNS];
    for (int term = 0; term < state->terms.count; term++) {
        if (tile->problem->fusion.prologue[CT_B].has_addend)
            read_columns(state, addends, ct_problem_b(tile->problem)->dtype, addend,
                         state->b_base + state->terms.offset[term], state->b_columns);
        const int64_t offset = vector_offset(&tile->view->terms, CT_B, state->first_term + term);
        apply_prologue(tile, CT_B, state->panel[term], addends, state->vector_base[CT_B] + offset,
                       &state->column_places[CT_B]);
    }
}

static void add_to_bias_gradient(const tile_state *state)
{
    const ct_safe_tile *tile = state->tile;
    for (int term = 0; term < state->terms.count; term++)
        for (int column = 0; column < tile->columns; column++)
            tile->totals->recent[0][column] += state->panel[term][column];
    if (state->first_term % TERMS_BETWEEN_CARRIES == 0)
        ct_safe_carry(tile->totals, tile->columns);
}

static void fill_panel(tile_state *state)
{
    const convtune_dtype dtype = ct_problem_b(state->tile->problem)->dtype;
    const void *b = state->tile->call->b;
    if (transpose_into_panel(state))
        return;
    for (int term = 0; term < state->terms.count; term++)
        read_columns(state, state->panel[term], dtype, b, state->b_base + state->terms.offset[term],
                     state->b_columns);
}

static bool panel_is_finite(tile_state *state)
{
    real_vec zeros[COLUMNS / LANES] = {{0}}; /* but NaN where Inf or NaN was seen */
    for (int term = 0; term < state->terms.count; term++)
        for (int v = 0; v < state->vectors; v++)
            zeros[v] += vectors_at(state->panel[term])[v] * 0;
    for (int v = 1; v < state->vectors; v++)
        zeros[0] += zeros[v];
    real total = 0;
    for (int lane = 0; lane < LANES; lane++)
        total += zeros[0][lane];
    return total == 0;
}

CT_INLINE uint64_t row_offset(const tile_state *state, int row)
{
    return (uint64_t)state->a_base + state->rows[row / PLACES].a_offset[row % PLACES];
}

CT_INLINE uint32_t terms_of_row(const tile_state *state, int row)
{
    return terms_inside(state->a, &state->rows[row / PLACES], row % PLACES, &state->terms);
}

/* Terms on padding read element 0 instead. */
static void read_padded_row(const tile_state *state, real *to, const void *data, uint64_t base,
                            uint32_t inside)
{
    const place_list *terms = &state->terms;
    int64_t offsets[PLACES];
    for (int64_t term = 0; term < PLACES; term++)
        offsets[term] = (int64_t)((base + terms->a_offset[term]) & -((uint64_t)inside >> term & 1));
    gather(to, state->a->dtype, data, 0, offsets, terms->count);
}

/* Reads a row's terms of `a` or its addend. `offsets` are the terms', less the first one's. */
CT_INLINE void read_row(const tile_state *state, real *to, const void *data, int row,
                        uint32_t inside, const int64_t *offsets)
{
    const place_list *terms = &state->terms;
    const convtune_dtype dtype = state->a->dtype;
    const uint64_t base = row_offset(state, row);
    if (inside != all_terms(terms))
        read_padded_row(state, to, data, base, inside);
    else if (terms->a_is_contiguous)
        copy_neighbours(to, dtype, data, (int64_t)(base + terms->a_offset[0]), terms->count);
    else
        gather(to, dtype, data, (int64_t)(base + terms->a_offset[0]), offsets, terms->count);
}

static __attribute__((noinline)) void run_row_prologue(const tile_state *state, real *values,
                                                       int row, uint32_t inside,
                                                       const int64_t *offsets)
{
    const ct_safe_tile *tile = state->tile;
    _Alignas(64) real addends[PLACES] = {0};
    if (tile->problem->fusion.prologue[CT_A].has_addend)
        read_row(state, addends, tile->call->prologue[CT_A].addend, row, inside, offsets);
    apply_prologue(tile, CT_A, values, addends, state->vector_base[CT_A] + state->row_places[row],
                   &state->term_places);
}

static void fill_strip(tile_state *state, int first, bool is_padded, const int64_t *offsets)
{
    const uint32_t all = all_terms(&state->terms);
    for (int i = 0; i < STRIP_ROWS; i++) {
        const int row = first + i;
        const uint32_t inside =
            row >= state->tile->rows ? 0 : (is_padded ? terms_of_row(state, row) : all);
        real *to = state->strip + i * PLACES;
        if (inside == 0) {
            CT_UNROLL
            for (int v = 0; v < PLACES / LANES; v++)
                vectors_at(to)[v] = (real_vec){0};
            continue;
        }
        read_row(state, to, state->tile->call->a, row, inside, offsets);
        if (state->has_prologue[CT_A])
            run_row_prologue(state, to, row, inside, offsets);
        for (uint32_t rest = ~inside & all; rest; rest &= rest - 1)
            to[__builtin_ctz(rest)] = 0;
    }
}

/* Where a strip's rows are neighbours and share their padding, each term is one load. */
static bool fill_flipped_strip(tile_state *state, int first, bool is_padded)
{
    const place_list *terms = &state->terms;
    if (terms->a_is_contiguous || state->has_prologue[CT_A] ||
        first + STRIP_ROWS > state->tile->rows)
        return false;
    const uint64_t base = row_offset(state, first);
    for (int i = 1; i < STRIP_ROWS; i++)
        if (row_offset(state, first + i) != base + i)
            return false;
    const uint32_t inside = is_padded ? terms_of_row(state, first) : all_terms(terms);
    for (int i = 1; is_padded && i < STRIP_ROWS; i++)
        if (terms_of_row(state, first + i) != inside)
            return false;
    const convtune_dtype dtype = state->a->dtype;
    const void *a = state->tile->call->a;
    for (int term = 0, count = terms->count; term < count; term++) {
        real *to = state->strip + term * STRIP_PITCH;
        if (inside >> term & 1)
            copy_neighbours(to, dtype, a, (int64_t)(base + terms->a_offset[term]), STRIP_ROWS);
        else
            memset(to, 0, STRIP_PITCH * sizeof *to);
    }
    return true;
}

CT_INLINE void multiply_strip(tile_state *state, int first_row, int first_vector, int vectors,
                              bool is_flipped)
{
    real_vec sums[STRIP_ROWS][WIDE_VECTORS] = {{{0}}};
    for (int term = 0; term < state->terms.count; term++) {
        const real_vec *b = vectors_at(state->panel[term]) + first_vector;
        CT_UNROLL
        for (int row = 0; row < STRIP_ROWS; row++) {
            const int at = is_flipped ? term * STRIP_PITCH + row : row * PLACES + term;
            const real_vec a = state->strip[at] - (real_vec){0};
            CT_UNROLL
            for (int v = 0; v < vectors; v++)
                sums[row][v] = multiply_add(a, b[v], sums[row][v]);
        }
    }
    CT_UNROLL
    for (int row = 0; row < STRIP_ROWS; row++) {
        CT_UNROLL
        for (int v = 0; v < vectors; v++)
            vectors_at(state->sums[first_row + row])[first_vector + v] += sums[row][v];
    }
}

CT_INLINE void add_strip(tile_state *state, int first_row, bool is_flipped)
{
    int v = 0;
    for (; v + WIDE_VECTORS <= state->vectors; v += WIDE_VECTORS)
        multiply_strip(state, first_row, v, WIDE_VECTORS, is_flipped);
    for (; v < state->vectors; v++)
        multiply_strip(state, first_row, v, 1, is_flipped);
}

static __attribute__((noinline)) void add_by_strips(tile_state *state, bool is_padded)
{
    int64_t offsets[PLACES];
    for (int term = 0; term < PLACES; term++)
        offsets[term] = (int64_t)(state->terms.a_offset[term] - state->terms.a_offset[0]);
    for (int row = 0; row < state->tile->rows; row += STRIP_ROWS) {
        if (fill_flipped_strip(state, row, is_padded)) {
            add_strip(state, row, true);
        } else {
            fill_strip(state, row, is_padded, offsets);
            add_strip(state, row, false);
        }
    }
}

static __attribute__((noinline)) void run_column_prologue(const tile_state *state, real *values,
                                                          int row, int term, int64_t base)
{
    const ct_safe_tile *tile = state->tile;
    _Alignas(64) real addends[COLUMNS];
    if (tile->problem->fusion.prologue[CT_A].has_addend)
        read_columns(state, addends, state->a->dtype, tile->call->prologue[CT_A].addend, base,
                     state->a_columns);
    const int64_t offset = state->row_places[row] + state->term_places.offsets[term];
    apply_prologue(tile, CT_A, values, addends, state->vector_base[CT_A] + offset,
                   &state->column_places[CT_A]);
}

/* Skips padding instead of multiplying by zero, and lets `a` differ from column to column. */
static void add_row(tile_state *state, int row)
{
    const ct_safe_tile *tile = state->tile;
    const convtune_dtype dtype = state->a->dtype;
    const bool is_whole = tile->view->columns.a_stride == 1 && tile->columns % LANES == 0 &&
                          !state->has_prologue[CT_A];
    real_vec sums[COLUMNS / LANES] = {{0}};
    _Alignas(64) real a[COLUMNS];
    for (uint32_t rest = terms_of_row(state, row); rest; rest &= rest - 1) {
        const int term = __builtin_ctz(rest);
        const int64_t base = (int64_t)(row_offset(state, row) + state->terms.a_offset[term]);
        if (!is_whole)
            read_columns(state, a, dtype, tile->call->a, base, state->a_columns);
        if (state->has_prologue[CT_A])
            run_column_prologue(state, a, row, term, base);
        CT_UNROLL
        for (int v = 0; v < COLUMNS / LANES; v++) {
            if (v >= state->vectors)
                break;
            const real_vec value =
                is_whole ? load_neighbours(dtype, tile->call->a, base + v * LANES, LANES)
                         : vectors_at(a)[v];
            sums[v] = multiply_add(value, vectors_at(state->panel[term])[v], sums[v]);
        }
    }
    CT_UNROLL
    for (int v = 0; v < COLUMNS / LANES; v++)
        vectors_at(state->sums[row])[v] += sums[v];
}

/* The first term's offset goes into the base. */
static void place_terms_in_vectors(tile_state *state)
{
    const ct_safe_tile *tile = state->tile;
    const ct_safe_view *view = tile->view;
    const int64_t first = vector_offset(&view->terms, CT_A, state->first_term);
    state->vector_base[CT_A] = vector_start(tile, CT_A) + first;
    for (int term = 0; term < state->terms.count; term++)
        state->term_places.offsets[term] =
            vector_offset(&view->terms, CT_A, state->first_term + term) - first;
    classify_places(&state->term_places, state->terms.count);
}

static void add_terms(tile_state *state)
{
    const ct_safe_channels *columns = &state->tile->view->columns;
    bool is_padded = false;
    for (int list = 0; list * PLACES < state->tile->rows; list++)
        is_padded |= !all_inside(state->a, &state->rows[list], &state->terms);
    fill_panel(state);
    if (state->has_prologue[CT_A])
        place_terms_in_vectors(state);
    if (state->has_prologue[CT_B])
        run_panel_prologue(state);
    if (state->tile->totals && state->tile->problem->fusion.has_bias_gradient)
        add_to_bias_gradient(state);
    if (columns->a_stride == 0 && columns->vector_stride[CT_A] == 0 &&
        (!is_padded || panel_is_finite(state)))
        add_by_strips(state, is_padded);
    else
        for (int row = 0; row < state->tile->rows; row++)
            add_row(state, row);
}

/* Moves the sums into the totals and leaves the rounding error behind (Knuth's two-sum), so that
 * the error does not grow with the number of terms. */
static void carry(real *restrict sums, real *restrict totals, int count)
{
    for (int i = 0; i < count; i++) {
        const real total = totals[i] + sums[i], moved = total - totals[i];
        const real rest = (totals[i] - (total - moved)) + (sums[i] - moved);
        sums[i] = isnan(rest) ? 0 : rest;
        totals[i] = total;
    }
}

static void start_prologue(tile_state *state, ct_role input)
{
    const ct_safe_tile *tile = state->tile;
    state->has_prologue[input] = ct_has_prologue(&tile->problem->fusion.prologue[input]);
    if (!state->has_prologue[input])
        return;
    state->vector_base[input] = vector_start(tile, input);
    for (int i = 0; i < tile->columns; i++)
        state->column_places[input].offsets[i] = i * tile->view->columns.vector_stride[input];
    classify_places(&state->column_places[input], tile->columns);
    if (input == CT_B)
        return;
    for (int row = 0; row < tile->rows; row++)
        state->row_places[row] = vector_offset(&tile->view->rows, CT_A, tile->first_row + row);
    memset(state->strip, 0, sizeof state->strip); /* the prologue takes whole vectors of it */
}

static void start_tile(tile_state *state, const ct_safe_tile *tile)
{
    const ct_safe_channels *batch = &tile->view->batch, *columns = &tile->view->columns;
    const int64_t index = tile->batch, column = tile->first_column;
    state->tile = tile;
    state->a = ct_problem_a(tile->problem);
    state->a_base = index * batch->a_stride + column * columns->a_stride;
    state->b_base = index * batch->b_stride + column * columns->b_stride;
    state->out_base = index * batch->out_stride + column * columns->out_stride;
    state->bias_base = index * batch->bias_stride + column * columns->bias_stride;
    state->vectors = (tile->columns + LANES - 1) / LANES;
    for (int i = 0; i < tile->columns; i++) {
        state->a_columns[i] = i * columns->a_stride;
        state->b_columns[i] = i * columns->b_stride;
    }
    for (int list = 0; list * PLACES < tile->rows; list++)
        list_places(&state->rows[list], &tile->view->rows, tile->first_row + list * PLACES,
                    tile->first_row + tile->rows);
    memset(state->terms.a_offset, 0, sizeof state->terms.a_offset);
    memset(state->sums, 0, ct_round_up(tile->rows, STRIP_ROWS) * sizeof state->sums[0]);
    start_prologue(state, CT_A);
    start_prologue(state, CT_B);
}

static __attribute__((noinline)) void finish_rows(const tile_state *state)
{
    const ct_safe_tile *tile = state->tile;
    for (int row = 0; row < tile->rows; row++) {
        double values[CT_SAFE_RUN];
        for (int column = 0; column < tile->columns; column++)
            values[column] = state->sums[row][column];
        ct_safe_finish_row(tile, state->out_base + state->rows[row / PLACES].offset[row % PLACES],
                           state->bias_base, values);
    }
}

static void compute_tile(const ct_safe_tile *tile)
{
    const ct_safe_nest *terms = &tile->view->terms;
    const bool is_long = terms->size > CT_SAFE_SHORT_TERMS;
    tile_state state;
    start_tile(&state, tile);
    real(*totals)[COLUMNS] = state.sums + CT_SAFE_ROWS / 2;
    if (is_long)
        memset(totals, 0, sizeof state.sums / 2);
    for (int64_t term = 0; term < terms->size; term += PLACES) {
        if (is_long && term % TERMS_BETWEEN_CARRIES == 0)
            for (int row = 0; row < tile->rows; row++)
                carry(state.sums[row], totals[row], COLUMNS);
        list_places(&state.terms, terms, term, terms->size);
        state.first_term = term;
        add_terms(&state);
    }
    for (int row = 0; is_long && row < tile->rows; row++)
        for (int column = 0; column < COLUMNS; column++)
            state.sums[row][column] += totals[row][column];
    if (ct_fusion_features(&tile->problem->fusion) & (CT_WITH_RESIDUAL | CT_WITH_GATE))
        finish_rows(&state);
    else
        for (int list = 0; list * PLACES < tile->rows; list++)
            store_rows(&state, &state.rows[list], list * PLACES);
}
