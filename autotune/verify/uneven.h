/* Uneven data, on which a kernel that lets one value reach an output of other terms goes wrong. */
#pragma once

#include "autotune/verify/data.h"

enum { CT_MOST_FEATURES = 8 };

/* Where the inputs are uneven. */
typedef struct ct_landmarks {
    struct ct_feature {
        bool is_in_b;
        ct_box box;
    } at[CT_MOST_FEATURES];
    int count;
} ct_landmarks;

/* Fills both inputs, in host memory, of a problem that is not empty. The seed also chooses among
 * the forms that each kind takes. */
ct_landmarks ct_fill_uneven(const ct_problem *problem, void *a, void *b, ct_data kind,
                            uint64_t seed);

/* Fills a bias, an old output or another addend for that kind of data. */
void ct_fill_addend(const ct_tensor *tensor, void *data, ct_data kind, uint64_t seed);

/* Whether to run with an alpha and a beta: for half of the seeds, where they blunt nothing. */
bool ct_data_takes_scaling(ct_data kind, uint64_t seed);
