/* Cuts a view into blocks, and says where each block's three operands lie while it is multiplied.
 *
 * The source gives the tile's rows. Of the filter and the result, the input gives the vectors and
 * the output takes the sums. Each is used where it lies if it can be, or else in scratch memory:
 * the source channels-last, the other two as panels that are one tile wide. */
#pragma once

#include "kernels/cpu/dense/microkernels.h"
#include "kernels/cpu/dense/view.h"
#include "kernels/cpu/device.h"

enum {
    CT_VIEW_WEIGHT = CT_VIEW_TAP + 1,  /* first of the four axes that cover the taps and channels */
    CT_MAX_SEGMENTS = 256,             /* bounds the product of a block's three outer term axes */
    CT_MAX_CHAIN = 1024,               /* the most terms that one running sum may take */
    CT_STACK_SCRATCH_BYTES = 40 << 10, /* with all other frames, a run stays under 64 KiB */
};

/* A work item aims to stay under this many multiplications, so that cancelling is prompt. */
#define CT_ITEM_PRODUCTS (INT64_C(1) << 33)

typedef struct ct_block {
    int64_t first[CT_VIEW_AXES], count[CT_VIEW_AXES];
} ct_block;

typedef struct ct_layout {
    int64_t stride[CT_VIEW_AXES], panel; /* bytes */
    int64_t bytes;                       /* of scratch memory; 0 for an operand in place */
} ct_layout;

typedef struct ct_tiling {
    ct_view view;
    const ct_dense_microkernels *microkernels;
    int row_axis, term_axis; /* each the first of four: CT_VIEW_PIXEL and CT_VIEW_WEIGHT */
    float density;           /* as from ct_view_density() */
    int64_t width;           /* columns in a panel */

    /* The algorithm's choices. */
    int64_t block[CT_VIEW_AXES];
    bool stages_source, pads_source, packs_vectors, buffers_sums;
    bool tiles_pack;     /* the first tiles pack the vectors as they go */
    bool cuts_borders;   /* pixels that meet the padding are multiplied apart from the others */
    bool narrows;        /* the tiles write the output themselves, as bf16 */
    int source_axis;     /* the innermost of a staged source: its channels, or its width */
    bool keeps_panel;    /* a panel stays in L1 while rows pass, and not the other way round */
    bool streams;        /* with the tiles of stream_tiles.h */
    bool stages_batches; /* of their rows, and not the whole block of the source */
    bool has_twin;       /* the view's last panel is one */

    /* What ct_tiling_update() derives from them. */
    int64_t blocks[CT_VIEW_AXES];
    ct_layout source, vectors, sums;
    ct_layout unpacked; /* the vectors where they lie */
    int64_t scratch_bytes;
} ct_tiling;

/* Starts with one block for each group. */
void ct_tiling_start(ct_tiling *tiling, const ct_view *view, const ct_cpu_device *cpu);

/* Cuts one axis into even blocks of at most `most`, in multiples of `unit` where that allows. */
void ct_tiling_cut(ct_tiling *tiling, int axis, int64_t most, int64_t unit);

/* Cuts four axes into blocks of at most `most` in all, keeping inner axes whole where it can. */
void ct_tiling_cut_box(ct_tiling *tiling, int first, int64_t most);

/* Cuts the taps and channels likewise, but the taps only to keep `least_channels` together. */
void ct_tiling_cut_weights(ct_tiling *tiling, int64_t most, int64_t least_channels);

void ct_tiling_update(ct_tiling *tiling);

/* Whether the tiles can write a bf16 output themselves, in a run whose epilogue they can apply.
 * The second function makes them. */
bool ct_tiling_can_narrow(const ct_tiling *tiling);
void ct_tiling_narrow(ct_tiling *tiling);

/* The most source pixels that a block spans along dimension `d`. */
int64_t ct_source_extent(const ct_tiling *tiling, int d);

/* Blocks of the output, and the blocks of terms that each sums. */
int64_t ct_tiling_outputs(const ct_tiling *tiling);
static inline int64_t ct_tiling_chunks(const ct_tiling *tiling)
{
    return ct_volume(tiling->blocks, tiling->term_axis);
}

/* Sets `block` to the output of that number, and then to one of its chunks. */
void ct_select_output(const ct_tiling *tiling, int64_t output, ct_block *block);
void ct_select_chunk(const ct_tiling *tiling, int64_t chunk, ct_block *block);

static inline int64_t ct_panel_row_bytes(const ct_tiling *tiling)
{
    return tiling->width * ct_word_bytes(&tiling->view);
}

/* Whether a tile takes long enough over a step to wait for a line from L2. */
static inline bool ct_tile_hides_l2(const ct_tiling *tiling)
{
    return tiling->microkernels->tile_columns == ct_in_words(&tiling->view, CT_WIDEST_TILE_BYTES);
}

static inline bool ct_ends_in_twin(const ct_tiling *tiling, const ct_block *block)
{
    return tiling->has_twin && block->first[CT_VIEW_COLUMN] + block->count[CT_VIEW_COLUMN] ==
                                   tiling->view.size[CT_VIEW_COLUMN];
}

/* Where one of `shares` even shares of `total` starts. */
static inline int64_t ct_share_start(int64_t total, int64_t shares, int64_t share)
{
    return total / shares * share + (int64_t)((__int128)(total % shares) * share / shares);
}

/* The caller's pointer for one of a view's inputs. */
static inline const char *ct_input(const ct_call *call, const ct_view_operand *operand)
{
    return operand->is_b ? call->b : call->a;
}

/* The input and the output among the filter and the result. */
static inline const ct_view_operand *ct_vector_operand(const ct_view *view)
{
    return view->solves_filter ? &view->result : &view->filter;
}

static inline const ct_view_operand *ct_output_operand(const ct_view *view)
{
    return view->solves_filter ? &view->filter : &view->result;
}

static inline int64_t ct_block_offset(const ct_block *block, const ct_view_operand *operand)
{
    int64_t offset = operand->origin;
    for (int axis = 0; axis < CT_VIEW_AXES; axis++)
        offset += block->first[axis] * operand->stride[axis];
    return offset;
}
