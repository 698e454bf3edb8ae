/* A recipe's kernels for each kind of slice, and the run that goes through all slices. A whole
 * problem with plain passes is one slice. */
#pragma once

#include "autotune/kernel_list.h"
#include "autotune/slicing/layout.h"

typedef struct ct_slice_kernels {
    const ct_kernel *compute;
    const ct_kernel *before[CT_IMAGES], *after; /* the copies and passes; NULL without one */
    const ct_kernel *add_sums;                  /* as layout.passes.adds_up_sums says */
} ct_slice_kernels;

typedef struct ct_sliced {
    ct_slice_layout layout;
    ct_kernel total;                    /* what prepare() would set, for a run of all slices */
    const ct_kernel *add_part, *finish; /* as layout.summing needs them */
    const ct_kernel *finish_sums;       /* rounds a vector that was added up, or takes statistics */
    struct {
        int64_t image[CT_IMAGES], total, part, sums_total, sums_part, kernel;
    } offset; /* in the workspace */
    ct_slice_kernels kinds[];
} ct_sliced;

/* The kernels join `list`. The caller frees `*sliced`, also after a failure. */
convtune_status ct_sliced_create(const ct_recipe *recipe, unsigned allowed,
                                 const ct_problem *problem, ct_kernel_list *list,
                                 ct_sliced **sliced, ct_error *error);

/* Slices run in a fixed order, so the result is as deterministic as the kernel's. */
convtune_status ct_sliced_run(const ct_sliced *sliced, const ct_call *call, ct_error *error);
