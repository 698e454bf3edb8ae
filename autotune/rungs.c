/* Builds a plan's ladder: the best candidate, then each next best that can take a call which those
 * above cannot, for want of workspace, alignment or scaling. */
#include "autotune/plan.h"
#include "autotune/slicing/offers.h"

/* Whether a rung takes every call that a kernel with these needs would. */
static bool is_covered(const ct_plan *plan, int64_t workspace_bytes, int64_t alignment,
                       unsigned features)
{
    for (int i = 0; i < plan->rung_count; i++) {
        const ct_executable *above = plan->rungs[i].executable;
        if ((above->workspace_bytes <= workspace_bytes || plan->is_deterministic) &&
            above->alignment <= alignment &&
            ct_only_with(features & CT_CALL_FEATURES, above->features))
            return true;
    }
    return false;
}

/* Decides without preparing the candidate, which is slow for a vendor's. */
static bool may_help(const ct_plan *plan, const ct_candidate *candidate)
{
    const ct_algorithm *algorithm = candidate->recipe.algorithm;
    if (algorithm->list_variants && algorithm->library_version)
        return !is_covered(plan, candidate->workspace_bytes, CT_MAX_ALIGNMENT, 0);
    return !is_covered(plan, candidate->workspace_bytes, 1, algorithm->features);
}

/* The rule chose for one thread. The same kernel now gets as many as the budget allows. */
static convtune_status widen(const ct_candidates *set, ct_candidate *candidate, ct_error *error)
{
    ct_device *device = ct_candidates_device(set);
    for (int threads = device->threads; threads > set->threads; threads /= 2) {
        ct_executable *wider = NULL;
        const convtune_status status =
            ct_executable_create(&candidate->recipe, device, set->problem, threads, &wider, error);
        if (status == CONVTUNE_OK && wider->workspace_bytes <= set->request->workspace_limit &&
            (wider->traits & CT_DETERMINISTIC) && wider->fused == candidate->executable->fused) {
            ct_executable_destroy(candidate->executable);
            candidate->executable = wider;
            candidate->workspace_bytes = wider->workspace_bytes;
            break;
        }
        ct_executable_destroy(wider);
        if (status != CONVTUNE_UNSUPPORTED)
            CT_TRY(status);
    }
    return CONVTUNE_OK;
}

static convtune_status try_rung(ct_plan *plan, ct_candidates *set, ct_candidate *candidate,
                                ct_error *error)
{
    CT_TRY(ct_candidate_prepare(set, candidate, error));
    if (!ct_is_usable(candidate) ||
        is_covered(plan, candidate->workspace_bytes, candidate->executable->alignment,
                   candidate->executable->features))
        return CONVTUNE_OK;
    CT_TRY(widen(set, candidate, error));
    const convtune_status status = ct_executable_load(candidate->executable, error);
    /* A refusal is the same in every process, so the fixed rule may pass over it. */
    if (status == CONVTUNE_DEVICE_LOST || plan->is_named ||
        (plan->is_deterministic && status != CONVTUNE_UNSUPPORTED))
        CT_TRY(status);
    if (status != CONVTUNE_OK) {
        ct_note_shortage(set, error);
        ct_rule_out(candidate, CONVTUNE_FAILED, "%s", error->message);
        return CONVTUNE_OK;
    }
    if (plan->rung_count == 0)
        candidate->fate = CONVTUNE_CHOSEN;
    plan->rungs[plan->rung_count++] = (ct_rung){candidate->executable, candidate->library_version};
    candidate->executable = NULL;
    return CONVTUNE_OK;
}

static bool ends_in_known_good(const ct_plan *plan)
{
    return plan->rung_count &&
           (plan->rungs[plan->rung_count - 1].executable->traits & CT_KNOWN_GOOD);
}

convtune_status ct_plan_build_rungs(ct_plan *plan, ct_candidates *set, ct_error *error)
{
    CT_TRY(ct_offer_lean_slices(set, error));
    ct_candidates_sort(set);
    for (int i = 0;
         i < set->count && plan->rung_count < CT_MAX_RUNGS - 1 && !ends_in_known_good(plan); i++) {
        ct_candidate *candidate = &set->at[i];
        /* Where verified candidates are at hand, no unverified variant runs. */
        const bool is_unverified = candidate->seconds < 0 && candidate->fate != CONVTUNE_SLOWER &&
                                   plan->rung_count && set->at[0].seconds >= 0;
        if (ct_is_usable(candidate) && !is_unverified && may_help(plan, candidate))
            CT_TRY(try_rung(plan, set, candidate, error));
    }
    if (plan->is_named || ends_in_known_good(plan))
        return CONVTUNE_OK;
    ct_device *device = ct_candidates_device(set);
    ct_rung *last = &plan->rungs[plan->rung_count];
    CT_TRY(ct_executable_create(&(ct_recipe){.algorithm = set->tuner->known_good}, device,
                                set->problem, device->threads, &last->executable, error));
    plan->rung_count++;
    return ct_executable_load(last->executable, error);
}
