/* Halves the slices until a kernel accepts them and its workspace fits. */
#include "autotune/slicing/fit.h"

#include "autotune/slicing/halving.h"
#include "autotune/slicing/layout.h"

#include <stdio.h>

/* Copying more at once gains no speed, so it is not done even where the budget has no limit. */
enum { MOST_COPIED_BYTES = 512 << 20 };

/* Halvings that may bring nothing before the search gives up. */
enum { MOST_STALLS = 2 };

/* From the most promising to the least. */
typedef enum verdict { FITS, NEEDS_MORE_WORKSPACE, TOO_LARGE, DECLINED, HOPELESS } verdict;

/* The best that came of one slicing. */
typedef struct attempt {
    verdict verdict;
    int64_t workspace_bytes; /* the least that a variant needed */
} attempt;

void ct_candidates_drop_last(ct_candidates *set)
{
    ct_executable_destroy(set->at[--set->count].executable);
}

/* Whether the variant fits as it is, or is excluded, has failed or has been wrong. */
static bool is_settled_whole(const ct_candidates *set, const ct_fit *fit, const ct_recipe *recipe)
{
    char name[CT_NAME_BYTES];
    ct_recipe_unsliced_name(recipe, name);
    const ct_candidate *whole = ct_candidates_find(set, name);
    return whole && (whole->fate >= CONVTUNE_EXCLUDED ||
                     (ct_is_usable(whole) && whole->workspace_bytes <= fit->limit));
}

static verdict judge(const ct_fit *fit, const ct_candidate *candidate)
{
    if (candidate->fate == CONVTUNE_NOT_APPLICABLE)
        return candidate->is_too_large ? TOO_LARGE : DECLINED;
    if (candidate->fate > CONVTUNE_OVER_BUDGET ||
        candidate->estimated_seconds > fit->longest_estimate)
        return HOPELESS;
    return ct_is_usable(candidate) && candidate->workspace_bytes <= fit->limit
               ? FITS
               : NEEDS_MORE_WORKSPACE;
}

/* Leaves the candidate in the set only if it fits or was there before. */
static convtune_status try_recipe(ct_candidates *set, const ct_fit *fit, const ct_recipe *recipe,
                                  attempt *best, ct_error *error)
{
    char name[CT_NAME_BYTES];
    const int count = set->count;
    ct_recipe_name(recipe, name);
    CT_TRY(ct_candidates_add(set, *recipe, error));
    const ct_candidate *candidate = ct_candidates_find(set, name);
    const attempt made = {judge(fit, candidate), candidate->workspace_bytes};
    if (made.verdict < best->verdict ||
        (made.verdict == best->verdict && made.workspace_bytes < best->workspace_bytes))
        *best = made;
    if (made.verdict != FITS && set->count > count)
        ct_candidates_drop_last(set);
    return CONVTUNE_OK;
}

void ct_candidates_keep_best_since(ct_candidates *set, int first)
{
    while (set->count > first + 1) {
        ct_candidate *last = &set->at[set->count - 1];
        if (last->estimated_seconds < set->at[first].estimated_seconds) {
            const ct_candidate beaten = set->at[first];
            set->at[first] = *last;
            set->at[first].order = beaten.order;
            *last = beaten;
        }
        ct_candidates_drop_last(set);
    }
}

convtune_status ct_list_variants(const ct_candidates *set, const ct_recipe *recipe,
                                 ct_variant_name *names, int *count, ct_error *why)
{
    const ct_algorithm *algorithm = recipe->algorithm;
    ct_slice_layout layout;
    CT_TRY(ct_lay_out_slices(recipe, ~0U, ct_candidates_device(set), set->problem, &layout, why));
    if (algorithm->list_variants) {
        const ct_problem slice = ct_typical_problem(&layout);
        return algorithm->list_variants(ct_candidates_device(set), &slice, names, count, why);
    }
    names[0].text[0] = '\0';
    for (*count = !algorithm->variants; algorithm->variants && algorithm->variants[*count];
         ++*count)
        snprintf(names[*count].text, sizeof names->text, "%s", algorithm->variants[*count]);
    return CONVTUNE_OK;
}

static convtune_status try_variants(ct_candidates *set, const ct_fit *fit, ct_recipe recipe,
                                    attempt *best, ct_error *error)
{
    ct_variant_name names[CT_MAX_VARIANTS];
    int count = 0;
    const convtune_status listed = ct_list_variants(set, &recipe, names, &count, error);
    if (listed == CONVTUNE_DEVICE_LOST)
        return listed;
    if (listed != CONVTUNE_OK) {
        ct_note_shortage(set, error);
        best->verdict = error->too_large ? TOO_LARGE : DECLINED;
        return CONVTUNE_OK;
    }
    const int first = set->count;
    for (int i = 0; i < count; i++) {
        memcpy(recipe.variant, names[i].text, sizeof recipe.variant);
        recipe.variant_index = recipe.algorithm->variants ? i : 0;
        if (!is_settled_whole(set, fit, &recipe))
            CT_TRY(try_recipe(set, fit, &recipe, best, error));
    }
    if (fit->scope == CT_FIT_BEST_VARIANT)
        ct_candidates_keep_best_since(set, first);
    return CONVTUNE_OK;
}

static convtune_status try_slicing(ct_candidates *set, const ct_fit *fit, const ct_slicing *slicing,
                                   attempt *best, ct_error *error)
{
    ct_recipe recipe = fit->start;
    recipe.slicing = *slicing;
    *best = (attempt){.verdict = HOPELESS};
    return fit->scope == CT_FIT_VARIANT ? try_recipe(set, fit, &recipe, best, error)
                                        : try_variants(set, fit, recipe, best, error);
}

/* Slices stay where they are, unless the algorithm is slow on gaps or they span too much, as one
 * of a channels-first image spans nearly all of it. */
static convtune_status try_in_place_or_copied(ct_candidates *set, const ct_fit *fit,
                                              ct_slicing slicing, attempt *best, ct_error *error)
{
    ct_cuts cuts;
    CT_TRY(ct_find_cuts(set->problem, &slicing, &cuts, error));
    const int64_t copied_bytes = ct_bytes_to_copy(set->problem, &cuts);
    *best = (attempt){.verdict = TOO_LARGE};
    if (!copied_bytes || !(fit->start.algorithm->traits & CT_WANTS_PACKED))
        CT_TRY(try_slicing(set, fit, &slicing, best, error));
    if (best->verdict != TOO_LARGE || !copied_bytes || copied_bytes > MOST_COPIED_BYTES)
        return CONVTUNE_OK;
    slicing.is_copied = true;
    return try_slicing(set, fit, &slicing, best, error);
}

static bool cuts_only_the_batch(const ct_slicing *slicing)
{
    for (int axis = CT_GROUP; axis < CT_AXES; axis++)
        if (slicing->extent[axis])
            return false;
    return true;
}

convtune_status ct_fit_slices(ct_candidates *set, const ct_fit *fit, bool *found, ct_error *error)
{
    ct_slicing slicing = fit->start.slicing;
    slicing.is_copied = false;
    int64_t last_bytes = fit->start_bytes, hoped_bytes = fit->start_bytes;
    *found = false;
    for (int stalls = 0; stalls < MOST_STALLS && ct_halve_slices(set->problem, &slicing);) {
        /* Preparing a vendor's kernel is slow, so slices that cannot fit yet are passed over. */
        hoped_bytes /= 2;
        if (hoped_bytes > fit->limit)
            continue;
        attempt made;
        CT_TRY(try_in_place_or_copied(set, fit, slicing, &made, error));
        *found = made.verdict == FITS;
        if (made.verdict == FITS || made.verdict == HOPELESS)
            break;
        bool has_stalled = made.verdict == DECLINED;
        if (made.verdict == NEEDS_MORE_WORKSPACE) {
            has_stalled = last_bytes >= 0 && made.workspace_bytes > last_bytes - last_bytes / 8;
            last_bytes = hoped_bytes = made.workspace_bytes;
        }
        stalls += has_stalled && !(fit->tries_every_batch && cuts_only_the_batch(&slicing));
    }
    return CONVTUNE_OK;
}
