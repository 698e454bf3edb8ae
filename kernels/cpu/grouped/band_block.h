/* Moves down one block of a band, which is a few columns wide. Each box is a vector of channels:
 *
 *     one row of the source       three rows of the target, in registers like the nine taps
 *                                 [ ][ ][ ][ ]   meets the last row of taps, and is stored
 *     [ ][ ][ ][ ][ ][ ]  ----->  [ ][ ][ ][ ]   meets the middle one
 *     loaded once each            [ ][ ][ ][ ]   meets the first, and is new
 *
 * The filter gradient loads the target's rows and sums into the taps. Padding and the image's edge
 * are skipped by branches, which repeat for each vector of channels and so are predicted. A short
 * block is filled up with zeros, which a filter gradient treats as slide.h says of short strips. */
#pragma once

#include "kernels/cpu/grouped/band_fusion.h"
#include "kernels/cpu/grouped/lanes.h"
#include "kernels/cpu/staging/walk.h"

enum { TAPS = CT_BAND_TAPS, ALL_TAPS = TAPS * TAPS };

/* Of the target. With sixteen registers, three rows of two leave one for the source. */
enum { COLUMNS = CT_REGISTERS == 32 ? 4 : 2 };

/* The constants that one kernel is compiled for. */
typedef struct form {
    int stride, spread; /* as in ct_window */
    bool is_gradient;
    convtune_dtype dtype;
    bool in_cells; /* of band_cell.h */
    fused_step on_source, on_target;
} form;

/* The source's column that a tap of the target's `column` reads, or -1 if it falls between two. */
CT_INLINE int column_read(form is, int column, int tap)
{
    if (is.spread == 1)
        return column * is.stride + tap;
    return (column + tap) % 2 == 1 ? (column + tap) / 2 : -1;
}

CT_INLINE int source_columns(form is) { return column_read(is, COLUMNS - 1, TAPS - 1) + 1; }

/* From one block's first column of the source to the next one's. */
CT_INLINE int source_period(form is) { return COLUMNS * is.stride / is.spread; }

/* Moves down one image. Addresses are numbers, since those of padding lie outside the tensor. */
typedef struct cursor {
    uintptr_t address;
    int64_t row_pitch, column_pitch;
    int64_t ahead;          /* from the address to what is prefetched, or 0 */
    uint32_t rows, columns; /* a bit for each that exists; the rows count from the present one */
} cursor;

CT_INLINE bool has_bit(uint32_t bits, int bit)
{
    return __builtin_expect((bits & 1U << bit) != 0, 1);
}

CT_INLINE void *address_of(uintptr_t address, const cursor *at, int column)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    return (void *)(address + (uintptr_t)(column * at->column_pitch));
}

/* Prefetches for the columns from `first` up to `end`, and goes on to the next row. */
CT_INLINE void leave_row(cursor *at, int first, int end, const fusing *fused)
{
    if (at->ahead) {
        uintptr_t later = at->address + (uintptr_t)at->ahead;
        CT_OPAQUE(later);
        CT_UNROLL
        for (int column = first; column < end; column++)
            __builtin_prefetch(address_of(later, at, column));
        if (fused && fused->has_partner) {
            CT_UNROLL
            for (int column = first; column < end; column++)
                __builtin_prefetch(address_of(later + (uintptr_t)fused->partner, at, column));
        }
    }
    at->address += (uintptr_t)at->row_pitch;
    at->rows >>= 1;
    /* Otherwise compilers work out every address and condition ahead of the loops, and spill. */
    __asm__("" : "+r"(at->address), "+r"(at->rows), "+r"(at->columns));
}

/* How storing a sum differs from the shortest way. */
enum { RECTIFIES = 1, BYPASSES_CACHE = 2, ROUNDS_IN_SOFTWARE = 4 };

typedef struct block {
    cursor source, target;
    ct_vec taps[TAPS][TAPS], bias;
    unsigned extras;
    fusing on_source, on_target;
} block;

CT_INLINE const fusing *if_partnered(fused_step step, const fusing *fused)
{
    return step == ADDS || step == GATES ? fused : NULL;
}

CT_INLINE void store_with_extras(form is, unsigned extras, void *to, ct_vec sum)
{
    if (extras & RECTIFIES)
        sum = ct_vec_relu(sum);
    if (CAN_BYPASS_CACHE && ct_is_real(is.dtype) && extras & BYPASSES_CACHE)
        store_past_cache(to, sum);
    else
        store_sum(is.dtype, to, sum, false);
}

/* A row of the target, before it meets its first taps and after its last. */
CT_INLINE void open_row(form is, block *at, ct_vec *row)
{
    CT_UNROLL
    for (int column = 0; column < COLUMNS; column++) {
        const void *from = address_of(at->target.address, &at->target, column);
        row[column] = is.is_gradient && has_bit(at->target.columns, column)
                          ? load_element(is.on_target, &at->on_target, is.dtype, from)
                          : at->bias;
    }
    if (is.is_gradient)
        leave_row(&at->target, 0, COLUMNS, if_partnered(is.on_target, &at->on_target));
}

CT_INLINE void close_row(form is, block *at, const ct_vec *row)
{
    if (is.is_gradient)
        return;
    const cursor *to = &at->target;
    const bool exists = is.spread == 1 || has_bit(to->rows, 0);
    if (is.on_target == GATES) {
        CT_UNROLL
        for (int column = 0; column < COLUMNS; column++) {
            void *element = address_of(to->address, to, column);
            if (exists && has_bit(to->columns, column))
                store_with_extras(is, at->extras, element,
                                  pass_gate(&at->on_target, element, row[column]));
        }
    } else if (__builtin_expect(exists && at->extras == 0 && to->columns == (1U << COLUMNS) - 1,
                                1)) {
        CT_UNROLL
        for (int column = 0; column < COLUMNS; column++)
            store_sum(is.dtype, address_of(to->address, to, column), row[column], true);
    } else if (exists) {
        CT_UNROLL
        for (int column = 0; column < COLUMNS; column++) {
            if (!has_bit(to->columns, column))
                continue;
            if (at->extras == 0)
                store_sum(is.dtype, address_of(to->address, to, column), row[column], true);
            else
                store_with_extras(is, at->extras, address_of(to->address, to, column), row[column]);
        }
    }
    leave_row(&at->target, 0, COLUMNS, if_partnered(is.on_target, &at->on_target));
}

/* One element of the source meets a row of the target, through a row of taps. */
CT_INLINE void meet(form is, ct_vec source, int source_column, ct_vec *taps, ct_vec *row)
{
    CT_UNROLL
    for (int tap = 0; tap < TAPS; tap++) {
        const int column =
            is.spread > 1 ? 2 * source_column + 1 - tap : (source_column - tap) / is.stride;
        if (column < 0 || column >= COLUMNS || column_read(is, column, tap) != source_column)
            continue;
        if (is.is_gradient)
            taps[tap] = ct_vec_fma(source, row[column], taps[tap]);
        else
            row[column] = ct_vec_fma(source, taps[tap], row[column]);
    }
}

/* Which rows of taps a row of the source meets. */
enum { FIRST = 1, MIDDLE = 2, LAST = 4 };

/* Takes the source's next row. `rows` are the target's, by the row of taps that each meets. */
CT_INLINE void take_row(form is, block *at, ct_vec rows[TAPS][COLUMNS], unsigned meets)
{
    cursor *from = &at->source;
    if (has_bit(from->rows, 0)) {
        CT_UNROLL
        for (int column = 0; column < source_columns(is); column++) {
            if (!has_bit(from->columns, column))
                continue;
            const void *element = address_of(from->address, from, column);
            const ct_vec source = load_element(is.on_source, &at->on_source, is.dtype, element);
            CT_UNROLL
            for (int row = 0; row < TAPS; row++)
                if (meets >> row & 1U)
                    meet(is, source, column, at->taps[row], rows[row]);
        }
    }
    /* The block on the left has read the other columns. */
    leave_row(from, source_columns(is) - source_period(is), source_columns(is),
              if_partnered(is.on_source, &at->on_source));
}

CT_INLINE void move_row(ct_vec rows[TAPS][COLUMNS], int from, int to)
{
    CT_UNROLL
    for (int column = 0; column < COLUMNS; column++)
        rows[to][column] = rows[from][column];
}

/* The same with a stride of 1, where each row of the target then moves on by a row of taps. */
CT_INLINE void take_and_shift(form is, block *at, ct_vec rows[TAPS][COLUMNS], unsigned meets)
{
    if (meets & FIRST)
        open_row(is, at, rows[0]);
    take_row(is, at, rows, meets);
    if (meets & LAST)
        close_row(is, at, rows[2]);
    move_row(rows, 1, 2);
    move_row(rows, 0, 1);
}

CT_INLINE void move_down_same(form is, block *at, int64_t steps)
{
    ct_vec rows[TAPS][COLUMNS] = {{{0}}};
    take_and_shift(is, at, rows, FIRST);
    if (steps == 1) {
        take_and_shift(is, at, rows, MIDDLE);
    } else {
        take_and_shift(is, at, rows, FIRST | MIDDLE);
        for (; steps > 2; steps--)
            take_and_shift(is, at, rows, FIRST | MIDDLE | LAST);
        take_and_shift(is, at, rows, MIDDLE | LAST);
    }
    take_and_shift(is, at, rows, LAST);
}

CT_INLINE void move_down_halved(form is, block *at, int64_t steps)
{
    ct_vec rows[TAPS][COLUMNS];
    open_row(is, at, rows[0]);
    take_row(is, at, rows, FIRST);
    for (;;) {
        move_row(rows, 0, 1);
        take_row(is, at, rows, MIDDLE);
        move_row(rows, 1, 2);
        if (--steps == 0)
            break;
        open_row(is, at, rows[0]);
        take_row(is, at, rows, FIRST | LAST);
        close_row(is, at, rows[2]);
    }
    take_row(is, at, rows, LAST);
    close_row(is, at, rows[2]);
}

/* A step has two rows of the target: one meets the middle taps, and the next the others. */
CT_INLINE void move_down_doubled(form is, block *at, int64_t steps)
{
    ct_vec rows[TAPS][COLUMNS];
    open_row(is, at, rows[0]), open_row(is, at, rows[1]);
    take_row(is, at, rows, FIRST | MIDDLE);
    for (;;) {
        close_row(is, at, rows[1]);
        move_row(rows, 0, 2);
        if (--steps == 0)
            break;
        open_row(is, at, rows[0]), open_row(is, at, rows[1]);
        take_row(is, at, rows, FIRST | MIDDLE | LAST);
        close_row(is, at, rows[2]);
    }
    take_row(is, at, rows, LAST);
    close_row(is, at, rows[2]);
}

CT_INLINE void move_down(form is, block *at, int64_t steps)
{
    if (is.spread > 1)
        move_down_doubled(is, at, steps);
    else if (is.stride > 1)
        move_down_halved(is, at, steps);
    else
        move_down_same(is, at, steps);
}
