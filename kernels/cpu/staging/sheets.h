/* The fusion layer's arithmetic, on *sheets*: rows of neighbouring words.
 *
 *     lanes are channels            lanes are pixels          A sheet is walked in *runs* along
 *      |   |   |   |                 -------------->          which the channel stays the same, so
 *      v   v   v   v                 -------------->          its vectors and sums are in
 * registers.
 *
 * A prologue on wide rows of channels goes row by row instead.
 *
 * fusion.h cuts any box into sheets. A family whose words already lie so may call these itself. */
#pragma once

#include "kernels/cpu/staging/fusion.h"

/* The most vectors in a run. Longer sums in f32 would lose digits. */
enum { CT_LONGEST_RUN = 128 };

typedef struct ct_rows {
    void *data;    /* NULL for an operand that is not in use */
    int64_t pitch; /* words from row to row */
    int64_t ahead; /* words to its part of the sheet that is fetched; 0 for none */
} ct_rows;

typedef struct ct_sheet {
    int64_t lanes, rows;
    int64_t place; /* of the first word */
    /* Either each lane has the next place and all rows the same, or each row has one place. */
    bool lanes_are_channels;
    int64_t row_places; /* from row to row, in the second case */
    ct_rows from, to;   /* which may be the same; `to` holds the old output for a beta */
    ct_rows added;      /* the addend or the residual */
    ct_rows gate_input;
    ct_part *part;
    bool fetches; /* a later sheet */
} ct_sheet;

typedef struct ct_sheet_kernels {
    const ct_staging *staging;
    int lanes;
    void (*load)(const ct_input_fusion *fusion, const ct_sheet *sheet);
    /* Adds a gate's sums to the part, but no others. */
    void (*finish)(const ct_output_fusion *fusion, const ct_sheet *sheet);
    /* Adds `to` to the part's statistics or bias gradient. */
    void (*sum)(const ct_sheet *sheet);
    /* Merges `count` places of one part's arrays, which lie `*_length` apart, into another's. */
    void (*merge)(ct_sum_kind kind, double *to, int64_t to_length, const double *from,
                  int64_t from_length, int64_t count);
} ct_sheet_kernels;

CT_ISA_DECLARE(const ct_sheet_kernels, ct_sheet_kernels);

/* Whether finishing does more than copy the sums. */
static inline bool ct_changes_sums(const ct_output_fusion *fusion)
{
    return !ct_is_plain(&fusion->epilogue) || fusion->residual || fusion->gate_input;
}
