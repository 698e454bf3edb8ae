/* Streaming tiles: a batch of rows times one packed panel, for rows whose terms are neighbours.
 *
 *                            panel
 *                        +------+------+
 *     a[0] . . . . .     | tile |      |  c[0]     With a short sum or a narrow panel, the time
 *     ...                +------+------+           goes on memory and on starting each tile. So one
 *     a[47] . . . .      | tile |      |  c[47]    call runs several, which fetch the next rows
 *                        +------+------+           into L1 and apply a simple epilogue themselves.
 *
 * A *twin* panel takes two terms at each step, in alternate lanes. So 8 or 24 columns fill whole
 * vectors of 16, and 16 columns need half the loads. Neighbouring lanes are added at the end.
 *
 * A *strided* tile is for a long sum whose operands are too thin to be worth packing. Any a_step
 * will do, and b is read where it lies. It is as tall as the registers allow, so that few pass. */
#pragma once

#include "core/epilogue.h"
#include "kernels/cpu/vector/tile.h"

enum {
    CT_STREAM_UNIT = 24, /* rows that make whole tiles of any height */
    CT_STREAM_TURN = 4,  /* steps for each of ct_tile's prefetches */
    /* Far enough ahead for a line to come from memory, and near enough that it stays in L1. */
    CT_STREAM_DISTANCE = 6144,
    CT_TRIPLES_ROWS = 27, /* nine pointers are as many as fit the registers */
};

typedef struct ct_stream {
    /* Its a_step is one word, and it has at least one segment, which may be empty. Its lists go on
     * to the end of a tile by repeating their last row. It fetches into L1, as many lines at a time
     * as a turn reads of a. */
    ct_tile tile;
    const ct_segment *segments_end;
    int64_t rows;
    /* Each tile fetches as many lines from here as it writes, and moves on; unless the step is 0.
     */
    uintptr_t c_fetch, c_fetch_step;
    /* How far ahead a strided tile fetches. For a that is whole steps, since it may read only part
     * of each. Those that are short of registers keep to CT_STREAM_DISTANCE. */
    uintptr_t a_ahead, b_ahead;
    /* Optional: each tile first has this fetch so many lines. */
    struct ct_prefetcher *prefetcher;
    int64_t tile_lines;
    int64_t a_pitch, c_pitch;    /* bytes from row to row, if the even tiles may suit; or 0 */
    const ct_epilogue *epilogue; /* optional; only its bias and a ReLU are applied */
    int64_t bias;                /* the first column's, whose neighbours are the others' */
    bool scales;                 /* alpha is not 1, or beta is not 0 */
    bool bypasses;               /* c is whole cache lines of words, which go straight to memory */
} ct_stream;

typedef void ct_stream_function(ct_stream *stream);

typedef struct ct_stream_tiles {
    ct_stream_function *of[2][2][4]; /* by whether words are pairs, twin or not, and vectors - 1 */
    /* By vectors - 1. They do not read b beyond its columns, so with 16 registers the widest, which
     * has none left for a mask, needs whole vectors. */
    ct_stream_function *strided[3];
    int strided_rows[3];
    /* Strided and one vector wide, for rows that come in threes of neighbouring words, as an
     * image's colours do. Its lists go on by repeating the last three. May be NULL. */
    ct_stream_function *triples;
    /* By vectors - 1, for the commonest batch: whole tiles of evenly spaced rows, whole vectors of
     * plain words, one segment of whole turns, and no scaling or bypassing. They read only the
     * first of each list. A tile of four vectors would gain nothing. */
    ct_stream_function *even[4];
    int rows[4]; /* in a tile, by vectors - 1 */
    int widest;  /* in vectors */
    /* Makes a twin panel of a packed one, in place. NULL where vectors are too short to need it. */
    void (*make_twin)(char *panel, int64_t row_bytes, int64_t rows, int columns);
    void (*finish_bypassing)(void);
} ct_stream_tiles;

extern const ct_stream_tiles CT_ISA_NAME(ct_stream_tiles);
