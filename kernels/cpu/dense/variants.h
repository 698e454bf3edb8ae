/* The forms that each kind of variant of a dense algorithm comes in. */
#pragma once

#include "kernels/cpu/dense/tiling.h"

/* As it is, with the inputs' roles swapped, on the bf16 instruction, and both. */
#define CT_DENSE_VARIANTS(kind) kind, kind "-swap", kind "-bf16", kind "-swap-bf16"

static inline bool ct_variant_has(const ct_kernel *kernel, const char *word)
{
    return strstr(kernel->variant, word) != NULL;
}

/* Puts the view in the kernel's form and starts a tiling of it. It declines a form that another
 * is sure to beat, which keeps tuning short. */
bool ct_variant_start(const ct_kernel *kernel, ct_view view, ct_tiling *tiling, ct_error *why);

/* False for convolutions whose groups are too small to fill a tile. */
bool ct_is_dense(const ct_problem *problem, ct_error *why);
