/* What a tiling costs, and the search that cuts it up for threads. */
#pragma once

#include "kernels/cpu/dense/tiling.h"

typedef struct ct_schedule {
    int64_t splits;      /* work items for each block of the output */
    bool shares_vectors; /* they are packed once, not once for each item */
    int workers;
    double seconds;
} ct_schedule;

/* Cuts the rows and columns further for as long as that helps the kernel's threads, and sets the
 * schedule's workers and seconds. The order of each sum stays as it was. */
void ct_schedule_tiling(ct_tiling *tiling, const ct_kernel *kernel, ct_schedule *schedule);

/* Multiplications done for each one needed. */
double ct_tiling_waste(const ct_tiling *tiling);
