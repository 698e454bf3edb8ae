/* The boxes of the two images that one tile uses, and their way into and out of the stages. */
#pragma once

#include "kernels/cpu/grouped/state.h"

/* The part of an image that a tile uses, and where the kernels find it. */
typedef struct ct_image_box {
    const ct_tensor *tensor;
    int64_t image;
    ct_range ranges[CT_SPATIAL], channels;
    int64_t touched;  /* channels, with the idle lanes */
    void *stage;      /* NULL if the tensor is used in place */
    bool holds_pairs; /* a stage then keeps bf16 as it is, and its offsets count those */
    int64_t origin;   /* where index 0 of every dimension would lie */
    int64_t pitch[CT_SPATIAL];
} ct_image_box;

/* Where the box's first channel is in one of a fusion's vectors. */
static inline int64_t ct_first_place(const ct_image_box *box, const ct_tensor *vector)
{
    return box->image * vector->stride[CT_OUTER] + box->channels.first;
}

ct_image_box ct_box_of(const ct_grouped_shape *shape, ct_range units, bool is_source);
ct_range ct_tiles_of(const ct_grouped_state *state, int64_t slice);
void ct_locate_tile(const ct_grouped_state *state, int64_t tile, ct_image_box *source,
                    ct_image_box *target);
ct_copy ct_box_copy(const ct_image_box *box, const void *data);
void ct_use_in_place(ct_image_box *box);

/* Gives the memory that the box of CT_A, or of a filter gradient's CT_B, is to be read from. Strips
 * read idle lanes too, and bands do not. */
const void *ct_read_box(const ct_grouped_slice *slice, ct_role input, ct_image_box *box,
                        bool reads_idle_lanes);

/* Gives the memory that the kernels write the box of the output to, and then finishes it. */
void *ct_open_box(const ct_grouped_slice *slice, ct_image_box *box);
void ct_close_box(const ct_grouped_slice *slice, const ct_image_box *box);
