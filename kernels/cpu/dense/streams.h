/* When a tiling runs on streaming tiles, how wide they are, and what they take over. */
#pragma once

#include "kernels/cpu/dense/tiling.h"

/* Whether they would be faster. The places of the source and the sums must have been chosen. */
bool ct_suits_streams(const ct_tiling *tiling);

/* Makes a filter gradient stream with strided tiles, if they would be faster. */
bool ct_tiling_try_strided(ct_tiling *tiling);

/* Whether so many rows of it, if they come in threes, should take the tile for those. */
bool ct_suits_triples(const ct_tiling *tiling, int64_t rows);

/* Makes the tiling stream, before any block is cut. Panels are whole cache lines if `in_lines`. */
void ct_tiling_stream(ct_tiling *tiling, bool in_lines);

/* The multiply-adds' slots that they take for one row and one term, in all panels. */
double ct_stream_slots(const ct_tiling *tiling);

/* Whether each row of the output is whole cache lines, if the first starts on one. */
bool ct_output_is_lines(const ct_view *view);

/* Whether they can apply what this epilogue does after scaling. */
bool ct_streams_can_finish(const ct_tiling *tiling, const ct_epilogue *epilogue);

/* They themselves fetch an operand whose rows follow on in memory, and are each met only once. */
bool ct_streams_fetch_sums(const ct_tiling *tiling);
bool ct_streams_fetch_source(const ct_tiling *tiling);

/* Whether a prologue is best applied to one batch of rows at a time, which then stays in L1. The
 * blocks must have been cut. */
bool ct_suits_staged_batches(const ct_tiling *tiling);
