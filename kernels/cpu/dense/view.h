/* Every pass of a convolution, and every GEMM, as one sum over three tensors:
 *
 *     result[pixel, column] = sum of source[at(pixel, tap), channel] * filter[tap, channel, column]
 *
 * A data gradient has this form once its filter is flipped and its source spread out. A filter
 * gradient has the same three tensors, and solves for the filter. */
#pragma once

#include "core/geometry.h"

enum { CT_DIMS = 4 }; /* batch, depth, height and width; the batch has one tap */

enum {
    CT_VIEW_GROUP,
    CT_VIEW_PIXEL,
    CT_VIEW_TAP = CT_VIEW_PIXEL + CT_DIMS,
    CT_VIEW_CHANNEL = CT_VIEW_TAP + CT_DIMS,
    CT_VIEW_COLUMN,
    CT_VIEW_AXES,
    CT_VIEW_WIDTH = CT_VIEW_TAP - 1,
};

typedef struct ct_view_operand {
    convtune_dtype dtype;
    int64_t origin;               /* bytes from the caller's pointer */
    int64_t stride[CT_VIEW_AXES]; /* bytes; 0 along the axes that it lacks */
    int64_t partner;              /* in a paired view: bytes from a word's low bf16 to its high */
    bool is_b;                    /* of the two inputs, this one is ct_call.b */
    /* With a fusion. */
    int64_t places[CT_VIEW_AXES]; /* steps through its vectors */
    float fusion_copies;          /* what its prologue or finishing costs; 0 without either */
    int companions;               /* an input's addend, or the output's residual and gate's input */
} ct_view_operand;

typedef struct ct_view {
    bool solves_filter;
    convtune_dtype word; /* of the sums and of scratch memory */
    int64_t size[CT_VIEW_AXES];
    ct_window window[CT_DIMS]; /* give at(); no dilation is negative */
    ct_view_operand source, filter, result;
    ct_view_operand bias; /* shaped like the output; its strides count elements */
    int paired_axis;      /* each step along it covers two bf16; negative if there is none */
    bool has_odd_end;     /* the last step along it covers only one */
} ct_view;

/* These return false, and say why, for a problem or a view that cannot take the form. */
bool ct_view_of(const ct_problem *problem, ct_view *view, ct_error *why);

/* For a plain matrix product: makes the other input the one that vectors run along. */
bool ct_view_swap(ct_view *view, ct_error *why);

/* Where windows lie side by side in rows of neighbours, as a channels-first image's patches do,
 * takes a window's row for the channels and the channels for taps. Other views stay as they are. */
void ct_view_fold_patches(ct_view *view);

/* Exchanges the height and the width. */
void ct_view_turn(ct_view *view);

/* For a plain matrix product, in any pass: solves for the result, and its one pixel axis is the
 * width. */
bool ct_view_as_matrices(ct_view *view, ct_error *why);

/* For a plain matrix product: makes it a filter gradient whose pixels are the terms. */
bool ct_view_as_reduction(ct_view *view, ct_error *why);

/* Takes the terms of the sum two at a time, as the bf16 instruction does. It comes last. */
bool ct_view_pair(ct_view *view, ct_error *why);

/* Whether each pixel meets one tap, and the source pixel of the same number. */
bool ct_view_is_pointwise(const ct_view *view);

/* The share of all (pixel, tap) combinations that meet the source. */
double ct_view_density(const ct_view *view);

/* The product of the four sizes from `first`, which is CT_VIEW_PIXEL or CT_VIEW_TAP. */
static inline int64_t ct_volume(const int64_t size[CT_VIEW_AXES], int first)
{
    return ct_saturating_mul(ct_saturating_mul(size[first], size[first + 1]),
                             ct_saturating_mul(size[first + 2], size[first + 3]));
}

/* A stride or an offset of the operand's, which a shift divides without a remainder. */
static inline int64_t ct_in_elements(const ct_view_operand *operand, int64_t bytes)
{
    return bytes >> __builtin_ctzll((uint64_t)ct_dtype_bytes(operand->dtype));
}

static inline int64_t ct_word_bytes(const ct_view *view) { return ct_dtype_bytes(view->word); }

static inline int64_t ct_in_words(const ct_view *view, int64_t bytes)
{
    return view->word == CONVTUNE_F64 ? bytes / 8 : bytes / 4;
}

/* Whether an input has a prologue, or the output more than an epilogue. */
static inline bool ct_is_fused(const ct_view_operand *operand)
{
    return operand->fusion_copies > 0;
}

/* Whether the operand's words lie ready for the register tile, with no conversion. */
static inline bool ct_operand_is_words(const ct_view *view, const ct_view_operand *operand)
{
    if (view->paired_axis < 0)
        return operand->dtype == view->word;
    return operand->partner == 2 && !view->has_odd_end;
}

/* Whether it holds words that are neighbours along the columns. */
static inline bool ct_operand_is_vectors(const ct_view *view, const ct_view_operand *operand)
{
    return operand->dtype == view->word && (view->size[CT_VIEW_COLUMN] == 1 ||
                                            operand->stride[CT_VIEW_COLUMN] == ct_word_bytes(view));
}

/* Whether a tile can take pixels as its rows straight from the source: a row's channels must lie
 * together, unless they are so few that each can be a stream of its own. */
static inline bool ct_source_suits_rows(const ct_view *view)
{
    return ct_operand_is_words(view, &view->source) &&
           (view->size[CT_VIEW_CHANNEL] <= 4 ||
            view->source.stride[CT_VIEW_CHANNEL] == ct_word_bytes(view));
}
