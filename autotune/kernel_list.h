/* The prepared kernels that one executable owns, each with its own copy of its problem. */
#pragma once

#include "autotune/recipe.h"

typedef struct ct_kernel_list {
    ct_device *device;
    int threads;
    unsigned dropped; /* features that a prepare() has taken from its algorithm's, even in vain */
    struct ct_listed_kernel *first;
} ct_kernel_list;

/* Prepares the recipe's variant for `problem`, and ignores its slicing. */
convtune_status ct_kernel_list_add(ct_kernel_list *list, const ct_recipe *recipe,
                                   const ct_problem *problem, const ct_kernel **kernel,
                                   ct_error *error);
convtune_status ct_kernel_list_load(ct_kernel_list *list, ct_error *error);
void ct_kernel_list_destroy(ct_kernel_list *list);
