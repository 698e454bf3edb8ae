/* The CPU's transfer of a problem with a fusion, on the fusion layer. */
#pragma once

#include "kernels/cpu/staging/partial_sums.h"

/* The axes are in the order of y's memory. An item is a block of them. */
typedef struct ct_fused_transfer {
    int rank;
    struct ct_fused_axis {
        int64_t size, from, to;
        int64_t input_places, output_places; /* steps through the prologue's and y's vectors */
        int64_t block;                       /* of an item */
        int64_t box;                         /* of a piece of it that fits a buffer */
    } axes[CT_AXES];
    int64_t items;
    int workers;
    bool fetches;
    ct_partial_sums sums;
} ct_fused_transfer;

void ct_prepare_fused_transfer(ct_kernel *kernel, ct_fused_transfer *transfer);
convtune_status ct_run_fused_transfer(const ct_kernel *kernel, const ct_fused_transfer *transfer,
                                      const ct_call *call, ct_error *error);
