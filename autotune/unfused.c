/* Offers a few variants unfused too, so that fusing is never a loss and tuning stays short. */
#include "autotune/unfused.h"

#include "autotune/patterns.h"
#include "autotune/slicing/passes.h"

ct_recipe ct_mark_if_unfused(const ct_problem *problem, ct_recipe recipe)
{
    if (ct_fusion_features(&problem->fusion) &&
        !ct_keeps_any_fusion(problem, recipe.algorithm->features))
        recipe.is_unfused = true;
    return recipe;
}

/* Not one that stands for all of an algorithm's variants, which has been asked both ways. */
static bool is_fusing_variant(const ct_candidate *candidate)
{
    const ct_recipe *recipe = &candidate->recipe;
    return !recipe->is_unfused && !ct_recipe_is_sliced(recipe) && !candidate->is_algorithm;
}

static bool could_run(const ct_candidate *candidate)
{
    return candidate->fate <= CONVTUNE_OVER_BUDGET;
}

static bool has_best_estimate(const ct_candidates *set, const ct_candidate *candidate)
{
    for (const ct_candidate *each = set->at; each < set->at + set->count; each++)
        if (each->recipe.algorithm == candidate->recipe.algorithm && is_fusing_variant(each) &&
            could_run(each) &&
            (each->estimated_seconds != candidate->estimated_seconds
                 ? each->estimated_seconds < candidate->estimated_seconds
                 : each->order < candidate->order))
            return false;
    return true;
}

/* A kernel's own sums may depend on the threads, where those of a pass do not. */
static bool lacks_determinism(const ct_candidates *set, const ct_candidate *candidate)
{
    return set->request->deterministic && candidate->fate == CONVTUNE_EXCLUDED &&
           candidate->executable && !(candidate->executable->traits & CT_DETERMINISTIC) &&
           (candidate->recipe.algorithm->traits & CT_DETERMINISTIC);
}

static bool wants_unfused(const ct_candidates *set, const ct_candidate *candidate)
{
    if (!is_fusing_variant(candidate))
        return false;
    if (!ct_is_selected(set->request->only, &candidate->recipe) ||
        lacks_determinism(set, candidate))
        return true;
    if (could_run(candidate))
        return !ct_is_known_good(candidate) && has_best_estimate(set, candidate);
    return candidate->fate == CONVTUNE_NOT_APPLICABLE && !candidate->is_too_large;
}

convtune_status ct_offer_unfused(ct_candidates *set, ct_error *error)
{
    for (int i = 0, count = set->count; i < count; i++) {
        ct_recipe recipe = set->at[i].recipe;
        char name[CT_NAME_BYTES];
        recipe.is_unfused = true;
        ct_recipe_name(&recipe, name);
        if (wants_unfused(set, &set->at[i]) && ct_is_selected(set->request->only, &recipe) &&
            !ct_candidates_find(set, name) &&
            !ct_candidates_append(set, &recipe, set->at[i].library_version))
            return ct_fail_host_memory(error);
    }
    return CONVTUNE_OK;
}

void ct_drop_unfused_misfits(ct_candidates *set, int first)
{
    int kept = first;
    for (ct_candidate *each = set->at + first; each < set->at + set->count; each++) {
        if (each->fate == CONVTUNE_NOT_APPLICABLE && !each->is_too_large) {
            ct_executable_destroy(each->executable);
            continue;
        }
        each->order = kept;
        set->at[kept++] = *each;
    }
    set->count = kept;
}

convtune_status ct_offer_unfused_leader(ct_candidates *set, ct_error *error)
{
    if (!ct_fusion_features(&set->problem->fusion))
        return CONVTUNE_OK;
    ct_candidates_sort(set);
    for (int i = 0; i < set->count && set->at[i].fate == CONVTUNE_SLOWER; i++) {
        if (!is_fusing_variant(&set->at[i]) || ct_is_known_good(&set->at[i]))
            continue;
        ct_recipe recipe = set->at[i].recipe;
        recipe.is_unfused = true;
        return ct_candidates_add(set, recipe, error);
    }
    return CONVTUNE_OK;
}
