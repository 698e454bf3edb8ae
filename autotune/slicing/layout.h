/* How a recipe's slices meet memory: which tensors pass through the workspace, what is left of
 * a fusion for the kernel, and where a filter gradient's slices add up. */
#pragma once

#include "autotune/slicing/passes.h"

/* The two tensors that cuts run through. */
enum { CT_IMAGE_X, CT_IMAGE_Y, CT_IMAGES };

typedef enum ct_summing {
    CT_SUMS_IN_PLACE, /* each slice writes its own part of the output, or adds to it */
    CT_SUMS_ASIDE,    /* the kernel adds to `total`, from which the output is finished */
    CT_SUMS_BY_PARTS, /* the kernel writes `part`, which is then added to `total` */
} ct_summing;

typedef struct ct_slice_layout {
    ct_problem whole;
    ct_cuts cuts;
    bool is_copied[CT_IMAGES];
    ct_passes passes;
    ct_summing summing;
    ct_tensor total, part; /* packed, with the filter's sizes */
    int64_t alignment;     /* of every slice's operands, if the caller's are as promised */
} ct_slice_layout;

/* Fails unless the algorithm applies to the slices, within the accuracy bound. Its kernel has at
 * most the `allowed` of its features. A recipe without cuts has one slice. */
convtune_status ct_lay_out_slices(const ct_recipe *recipe, unsigned allowed, ct_device *device,
                                  const ct_problem *problem, ct_slice_layout *layout,
                                  ct_error *error);

/* Slices that are a head, a body or a tail along the same axes are one kind, with one kernel. */
int ct_count_kinds(const ct_cuts *cuts);
int ct_kind_of(const ct_cuts *cuts, const int64_t index[CT_AXES]);

/* Gives the first slice of a kind, and returns how many there are. */
int64_t ct_first_of_kind(const ct_cuts *cuts, int kind, int64_t index[CT_AXES]);

/* A slice as its kernel sees it. */
ct_problem ct_kernel_problem(const ct_slice_layout *layout, const int64_t index[CT_AXES]);

/* The same for a slice that stands for the rest: a body if there is one, else the head. */
ct_problem ct_typical_problem(const ct_slice_layout *layout);

/* What a typical slice would pass through the workspace if slices were copied; 0 if nothing. */
int64_t ct_bytes_to_copy(const ct_problem *problem, const ct_cuts *cuts);

static inline const ct_tensor *ct_image(const ct_problem *problem, int image)
{
    return image == CT_IMAGE_X ? &problem->x : &problem->y;
}

/* Which of a, b and out an image is. */
static inline ct_role ct_role_of_image(const ct_problem *problem, int image)
{
    if (image == (problem->pass == CONVTUNE_DGRAD ? CT_IMAGE_Y : CT_IMAGE_X))
        return CT_A;
    return problem->pass == CONVTUNE_WGRAD ? CT_B : CT_OUT;
}

/* CT_IMAGES for a filter gradient. */
static inline int ct_written_image(const ct_problem *problem)
{
    return problem->pass == CONVTUNE_FWD     ? CT_IMAGE_Y
           : problem->pass == CONVTUNE_DGRAD ? CT_IMAGE_X
                                             : CT_IMAGES;
}
