/* Offers the slices that a request names, that the cache knows, or that `check` should cover. */
#include "autotune/slicing/offers.h"

#include "autotune/patterns.h"
#include "autotune/slicing/cuts.h"
#include "autotune/slicing/fit.h"

convtune_status ct_offer_named_slices(ct_candidates *set, ct_error *error)
{
    const char *patterns = set->request->only;
    for (ct_pattern each; patterns && ct_next_pattern(&patterns, &each);) {
        ct_recipe recipe;
        if (!each.excludes && ct_tuner_find_recipe(set->tuner, each.glob, &recipe) &&
            ct_recipe_is_sliced(&recipe) && !ct_exclusion_of_algorithm(set, recipe.algorithm))
            CT_TRY(ct_candidates_add(set, recipe, error));
    }
    return CONVTUNE_OK;
}

/* Slices may be of a variant that is not listed for the whole, and then its algorithm decides. */
static bool may_be_sliced(const ct_candidates *set, const ct_recipe *recipe, const ct_record *known)
{
    bool is_open = false;
    for (const ct_candidate *each = set->at; each < set->at + set->count; each++) {
        if (each->recipe.algorithm != recipe->algorithm || ct_recipe_is_sliced(&each->recipe))
            continue;
        const bool could_run = each->fate <= CONVTUNE_OVER_BUDGET || each->is_too_large;
        if (ct_same_variant(&each->recipe, recipe)) {
            const ct_entry *entry = ct_candidate_entry(each, each->name, known);
            return could_run && !(entry && entry->outcome > CT_TIMED);
        }
        is_open = is_open || could_run;
    }
    return is_open;
}

convtune_status ct_offer_cached_slices(ct_candidates *set, const ct_record *known, ct_error *error)
{
    for (const ct_entry *entry = known->entries; entry < known->entries + known->count; entry++) {
        ct_recipe recipe;
        if (ct_candidates_find(set, entry->name) ||
            !ct_tuner_find_recipe(set->tuner, entry->name, &recipe) ||
            !(ct_recipe_is_sliced(&recipe) || recipe.is_unfused) ||
            !may_be_sliced(set, &recipe, known))
            continue;
        const int64_t library_version = ct_library_version(set->tuner, recipe.algorithm);
        const ct_candidate *sliced = ct_candidates_append(set, &recipe, library_version);
        if (!sliced)
            return ct_fail_host_memory(error);
        if (ct_candidate_entry(sliced, entry->name, known) != entry)
            ct_candidates_drop_last(set);
    }
    return CONVTUNE_OK;
}

/* Also cuts `axis`, into about that many slices, if it can be. */
static bool add_cut(const ct_problem *problem, int axis, int64_t slices, ct_slicing *slicing)
{
    ct_slicing more = *slicing;
    ct_cuts cuts;
    ct_error ignored;
    more.extent[axis] = ct_ceil_div(problem->y.size[axis], slices);
    if (ct_find_cuts(problem, &more, &cuts, &ignored) != CONVTUNE_OK)
        return false;
    *slicing = more;
    return true;
}

/* In place, the batch and the outermost spatial axis; copied, the groups and the innermost. Three
 * slices make a head, a body and a tail. */
static ct_slicing slicing_to_check(const ct_problem *problem, bool is_copied)
{
    ct_slicing slicing = {.is_gemm = problem->is_gemm, .is_copied = is_copied};
    add_cut(problem, is_copied ? CT_GROUP : CT_OUTER, 2, &slicing);
    for (int d = 0; d < CT_SPATIAL; d++)
        if (add_cut(problem, is_copied ? CT_WIDTH - d : CT_DEPTH + d, 3, &slicing))
            break;
    return slicing;
}

/* Keeps the best by estimate of the variants that `only` selects in these slices. */
static convtune_status offer_best_variant(ct_candidates *set, int wholes,
                                          const ct_algorithm *algorithm, ct_slicing slicing,
                                          ct_error *error)
{
    const int first = set->count;
    for (int i = 0; i < wholes; i++) {
        ct_recipe recipe = set->at[i].recipe;
        const bool could_run = ct_is_usable(&set->at[i]) || set->at[i].fate == CONVTUNE_EXCLUDED;
        if (recipe.algorithm != algorithm || !could_run || ct_recipe_is_sliced(&recipe))
            continue;
        const int count = set->count;
        recipe.slicing = slicing;
        CT_TRY(ct_candidates_add(set, recipe, error));
        if (set->count > count && !ct_is_usable(&set->at[count]))
            ct_candidates_drop_last(set);
    }
    ct_candidates_keep_best_since(set, first);
    return CONVTUNE_OK;
}

convtune_status ct_offer_slices_to_check(ct_candidates *set, ct_error *error)
{
    const int wholes = set->count;
    for (int is_copied = 0; is_copied < 2; is_copied++) {
        const ct_recipe cut = {.slicing = slicing_to_check(set->problem, is_copied)};
        for (const ct_algorithm *const *each = set->tuner->algorithms; *each; each++)
            if (ct_recipe_is_sliced(&cut) && !ct_exclusion_of_algorithm(set, *each))
                CT_TRY(offer_best_variant(set, wholes, *each, cut.slicing, error));
    }
    return CONVTUNE_OK;
}
