/* Which parts of a fusion a kernel keeps, and the plain passes that do the others:
 *
 *     a --[prologue]--> workspace --+
 *                                   +--[kernel]--> out --[residual, activation, gate, statistics]
 *     b --[prologue]--> workspace --+                                   in place
 *          bias gradient
 *
 * Each pass is a transfer. Where a slice is copied anyway, the copy is the pass. */
#pragma once

#include "autotune/slicing/cuts.h"

/* How the sums of the products reach an image that is written. */
typedef enum ct_route {
    CT_DIRECT,        /* the kernel writes the output's type, and takes the call's beta */
    CT_OVER_RESIDUAL, /* the residual is copied to the output first, and the kernel adds to it */
    CT_WIDENED, /* the kernel writes f32 or f64 to the workspace, and a pass rounds that once */
} ct_route;

typedef struct ct_passes {
    unsigned kept;      /* of the problem's features, the kernel's */
    unsigned before[2]; /* those of the passes over a and b */
    unsigned after;     /* those of the pass over each slice of the output */
    ct_route route;
    bool ends_with_statistics; /* slices share them, so one pass takes them from the whole */
    bool adds_up_sums;         /* slices share a gate's sums or a bias gradient */
} ct_passes;

/* Shares out the features of a problem, of which the kernel may have the `allowed`. `is_copied`
 * says which of a, b and out pass through the workspace anyway. */
ct_passes ct_choose_passes(const ct_problem *problem, const ct_cuts *cuts, unsigned allowed,
                           const bool is_copied[CT_OUT + 1]);

/* Whether the kernel of an algorithm with these features keeps any of a whole problem's fusion. */
bool ct_keeps_any_fusion(const ct_problem *problem, unsigned features);

/* Whether a recipe needs any, if its kernel has at most the `allowed` of its algorithm's features.
 */
static inline bool ct_needs_passes(const ct_recipe *recipe, unsigned allowed,
                                   const ct_problem *problem)
{
    const unsigned features = ct_problem_features(problem);
    return (features & CT_WITH_FUSION) &&
           (recipe->is_unfused || (features & ~(recipe->algorithm->features & allowed)));
}

/* Takes all other features from a problem. */
void ct_keep_features(ct_problem *problem, unsigned features);

/* The transfers that do these of a problem's features, on the way from one of its inputs to `to`,
 * and from `from` to its output. */
ct_problem ct_input_pass(const ct_problem *problem, ct_role input, unsigned features,
                         const ct_tensor *to);
ct_problem ct_output_pass(const ct_problem *problem, unsigned features, const ct_tensor *from);

/* Whether the output has fewer bits than the sums. */
static inline bool ct_rounds_its_sums(const ct_problem *problem)
{
    return ct_dtype_bytes(ct_problem_out(problem)->dtype) < (ct_problem_needs_f64(problem) ? 8 : 4);
}
