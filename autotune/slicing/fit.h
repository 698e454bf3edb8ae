/* Finds the largest slices that an algorithm takes within a workspace. */
#pragma once

#include "autotune/candidates.h"

typedef enum ct_fit_scope {
    CT_FIT_VARIANT,      /* the recipe's own variant */
    CT_FIT_ALL_VARIANTS, /* those that its algorithm has for the slices */
    CT_FIT_BEST_VARIANT, /* of those, the best by estimate */
} ct_fit_scope;

typedef struct ct_fit {
    ct_recipe start; /* whole, or in slices that are too large */
    ct_fit_scope scope;
    int64_t start_bytes; /* its workspace; negative if unknown */
    int64_t limit;
    double longest_estimate; /* slower slices are not worth having */
    bool tries_every_batch;  /* though halving it has brought nothing so far */
} ct_fit;

/* Adds what fits to the set, and sets `found` if there is any, new or not. */
convtune_status ct_fit_slices(ct_candidates *set, const ct_fit *fit, bool *found, ct_error *error);

/* The variants that an algorithm has for a recipe's slices, and what its passes leave of them. */
convtune_status ct_list_variants(const ct_candidates *set, const ct_recipe *recipe,
                                 ct_variant_name *names, int *count, ct_error *why);

/* Takes back the set's latest candidate. */
void ct_candidates_drop_last(ct_candidates *set);

/* Takes back all from index `first` on, but for the best by estimate. */
void ct_candidates_keep_best_since(ct_candidates *set, int first);
