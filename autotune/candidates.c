/* Lists a problem's candidates, prepares them, and applies the request and the cache to them. */
#include "autotune/candidates.h"

#include "autotune/patterns.h"
#include "autotune/proof.h"
#include "autotune/rival.h"
#include "autotune/slicing/fit.h"
#include "autotune/slicing/layout.h"
#include "autotune/slicing/offers.h"
#include "autotune/unfused.h"
#include "io/size.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

void ct_rule_out(ct_candidate *candidate, convtune_fate fate, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(candidate->reason, sizeof candidate->reason, format, arguments);
    va_end(arguments);
    candidate->fate = fate;
    candidate->is_rough = candidate->has_lapsed = false;
}

void ct_note_shortage(ct_candidates *set, const ct_error *error)
{
    if (error->status == CONVTUNE_OUT_OF_MEMORY && !ct_is_starved(set))
        set->shortage = *error;
}

ct_candidate *ct_candidates_find(const ct_candidates *set, const char *name)
{
    for (int i = 0; i < set->count; i++)
        if (strcmp(set->at[i].name, name) == 0)
            return &set->at[i];
    return NULL;
}

ct_candidate *ct_candidates_append(ct_candidates *set, const ct_recipe *recipe,
                                   int64_t library_version)
{
    if (set->count == set->capacity) {
        const int capacity = set->capacity ? 2 * set->capacity : 32;
        ct_candidate *grown = realloc(set->at, capacity * sizeof *grown);
        if (!grown)
            return NULL;
        set->at = grown;
        set->capacity = capacity;
    }
    ct_candidate *candidate = &set->at[set->count];
    *candidate = (ct_candidate){.recipe = *recipe,
                                .library_version = library_version,
                                .order = set->count++,
                                .fate = CONVTUNE_NOT_TIMED,
                                .seconds = -1,
                                .estimated_seconds = -1,
                                .workspace_bytes = -1};
    ct_recipe_name(recipe, candidate->name);
    if (!ct_is_selected(set->request->only, recipe))
        ct_rule_out(candidate, CONVTUNE_EXCLUDED, "not selected by `only`");
    return candidate;
}

/* One candidate stands for all of an algorithm's variants. */
static convtune_status rule_out_algorithm(ct_candidates *set, const ct_recipe *family,
                                          convtune_fate fate, const char *reason, ct_error *error)
{
    ct_candidate *candidate = ct_candidates_append(set, family, 0);
    if (!candidate)
        return ct_fail_host_memory(error);
    candidate->is_algorithm = true;
    ct_rule_out(candidate, fate, "%s", reason);
    return CONVTUNE_OK;
}

static convtune_status rule_out_for_error(ct_candidates *set, const ct_recipe *family,
                                          const ct_error *why, ct_error *error)
{
    if (why->status == CONVTUNE_DEVICE_LOST)
        return ct_fail(error, CONVTUNE_DEVICE_LOST, "%s", why->message);
    ct_note_shortage(set, why);
    const bool declined = why->status == CONVTUNE_UNSUPPORTED;
    CT_TRY(rule_out_algorithm(set, family, declined ? CONVTUNE_NOT_APPLICABLE : CONVTUNE_FAILED,
                              why->message, error));
    set->at[set->count - 1].is_too_large = declined && why->too_large;
    return CONVTUNE_OK;
}

const char *ct_exclusion_of_algorithm(const ct_candidates *set, const ct_algorithm *algorithm)
{
    if (algorithm->traits & CT_KNOWN_GOOD)
        return NULL;
    if (!ct_may_select(set->request->only, algorithm))
        return "not selected by `only`";
    if (set->request->deterministic && algorithm->library_version &&
        !(algorithm->traits & CT_DETERMINISTIC))
        return "not known to be deterministic";
    if (set->is_capturing && !set->tuner->device->loads_while_capturing &&
        (algorithm->library_version || algorithm->load))
        return "this driver cannot load it while the stream is capturing";
    return ct_math_exclusion(set->problem->math, algorithm->traits);
}

static convtune_status list_whole(const ct_candidates *set, const ct_recipe *family,
                                  ct_variant_name *names, int *count, ct_error *why)
{
    if (ct_needs_passes(family, ~0U, set->problem))
        return ct_list_variants(set, family, names, count, why);
    return family->algorithm->list_variants(ct_candidates_device(set), set->problem, names, count,
                                            why);
}

/* Listing can be slow, so the names come from the cache if they can. */
static convtune_status add_listed(ct_candidates *set, const ct_recipe *family,
                                  const ct_record *known, ct_error *error)
{
    const ct_algorithm *algorithm = family->algorithm;
    const int64_t library_version = ct_library_version(set->tuner, algorithm);
    const ct_candidate whole = {.recipe.algorithm = algorithm, .library_version = library_version};
    if (ct_candidate_entry(&whole, algorithm->name, known)) {
        for (const ct_entry *entry = known->entries; entry < known->entries + known->count;
             entry++) {
            ct_recipe recipe;
            if (ct_candidate_entry(&whole, entry->name, known) == entry &&
                ct_tuner_find_recipe(set->tuner, entry->name, &recipe) &&
                recipe.algorithm == algorithm && !ct_recipe_is_sliced(&recipe) &&
                !ct_candidates_append(set, &recipe, library_version))
                return ct_fail_host_memory(error);
        }
        return CONVTUNE_OK;
    }
    ct_variant_name names[CT_MAX_VARIANTS];
    int count = 0;
    ct_error why = {.status = CONVTUNE_UNSUPPORTED, .message = "offers nothing for this problem"};
    if (list_whole(set, family, names, &count, &why) != CONVTUNE_OK || !count)
        return rule_out_for_error(set, family, &why, error);
    for (int i = 0; i < count; i++) {
        ct_recipe recipe = *family;
        memcpy(recipe.variant, names[i].text, sizeof recipe.variant);
        ct_candidate *candidate = ct_candidates_append(set, &recipe, library_version);
        if (!candidate)
            return ct_fail_host_memory(error);
        candidate->newly_listed = true;
    }
    return CONVTUNE_OK;
}

bool ct_applies(const ct_candidates *set, const ct_recipe *recipe, ct_error *why)
{
    ct_device *device = ct_candidates_device(set);
    if (ct_problem_is_empty(set->problem) && !(recipe->algorithm->traits & CT_KNOWN_GOOD))
        return ct_decline(why, "a tensor is empty");
    if (!ct_needs_passes(recipe, ~0U, set->problem))
        return ct_algorithm_applies(recipe->algorithm, device, set->problem, why);
    ct_slice_layout layout;
    return ct_lay_out_slices(recipe, ~0U, device, set->problem, &layout, why) == CONVTUNE_OK;
}

static convtune_status add_algorithm(ct_candidates *set, const ct_algorithm *algorithm,
                                     const ct_record *known, ct_error *error)
{
    ct_recipe family = {.algorithm = algorithm};
    const char *exclusion = ct_exclusion_of_algorithm(set, algorithm);
    if (exclusion)
        return rule_out_algorithm(set, &family, CONVTUNE_EXCLUDED, exclusion, error);
    family = ct_mark_if_unfused(set->problem, family);
    ct_error why, ignored;
    if (!ct_applies(set, &family, &why)) {
        /* It may have declined only the fusion. */
        const ct_recipe unfused = {.algorithm = algorithm, .is_unfused = true};
        const bool was_fused = ct_fusion_features(&set->problem->fusion) && !family.is_unfused;
        if (!was_fused || !ct_applies(set, &unfused, &ignored))
            return rule_out_for_error(set, &family, &why, error);
        family = unfused;
    }
    if (algorithm->list_variants)
        return add_listed(set, &family, known, error);

    static const char *const nameless[] = {"", NULL};
    const char *const *variants = algorithm->variants ? algorithm->variants : nameless;
    const int64_t library_version = ct_library_version(set->tuner, algorithm);
    for (int i = 0; variants[i]; i++) {
        ct_recipe recipe = {
            .algorithm = algorithm, .variant_index = i, .is_unfused = family.is_unfused};
        snprintf(recipe.variant, sizeof recipe.variant, "%s", variants[i]);
        if (!ct_candidates_append(set, &recipe, library_version))
            return ct_fail_host_memory(error);
    }
    return CONVTUNE_OK;
}

static void check_budget(const ct_candidates *set, ct_candidate *candidate)
{
    if (candidate->workspace_bytes > set->request->workspace_limit)
        ct_rule_out(candidate, CONVTUNE_OVER_BUDGET, "needs %s of workspace, and the limit is %s",
                    ct_format_size(candidate->workspace_bytes).text,
                    ct_format_size(set->request->workspace_limit).text);
}

static const char *exclusion_of_executable(const ct_candidates *set, const ct_candidate *candidate)
{
    const unsigned traits = candidate->executable->traits;
    const bool verified_here = candidate->seconds >= 0;
    if (set->request->deterministic &&
        (traits & (CT_DETERMINISTIC | CT_EXPERIMENTAL)) != CT_DETERMINISTIC)
        return "not known to be deterministic";
    if ((traits & CT_EXPERIMENTAL) && !set->tuner->allow_experimental && !verified_here &&
        !set->request->algorithm)
        return "experimental: `convtune tune` must verify it on this device first";
    const bool may_time =
        set->request->mode == CONVTUNE_MODE_MEASURE && !set->request->deterministic;
    if ((traits & CT_RUNNER_UP) && !may_time && !verified_here && !set->request->algorithm)
        return "the cost model's runner-up, which only mode=measure tries";
    return ct_math_exclusion(set->problem->math, traits);
}

convtune_status ct_candidate_prepare(ct_candidates *set, ct_candidate *candidate, ct_error *error)
{
    if (candidate->executable)
        return CONVTUNE_OK;
    ct_error why;
    const convtune_status status =
        ct_executable_create(&candidate->recipe, ct_candidates_device(set), set->problem,
                             set->threads, &candidate->executable, &why);
    if (status == CONVTUNE_DEVICE_LOST)
        return ct_fail(error, CONVTUNE_DEVICE_LOST, "%s", why.message);
    if (!candidate->executable) {
        ct_note_shortage(set, &why);
        ct_rule_out(candidate,
                    status == CONVTUNE_UNSUPPORTED ? CONVTUNE_NOT_APPLICABLE : CONVTUNE_FAILED,
                    "%s", why.message);
        candidate->is_too_large = status == CONVTUNE_UNSUPPORTED && why.too_large;
        return CONVTUNE_OK;
    }
    candidate->workspace_bytes = candidate->executable->workspace_bytes;
    candidate->rank = candidate->estimated_seconds = candidate->executable->estimated_seconds;
    const char *exclusion = exclusion_of_executable(set, candidate);
    if (exclusion)
        ct_rule_out(candidate, CONVTUNE_EXCLUDED, "%s", exclusion);
    else
        check_budget(set, candidate);
    return CONVTUNE_OK;
}

convtune_status ct_candidates_add(ct_candidates *set, ct_recipe recipe, ct_error *error)
{
    char name[CT_NAME_BYTES];
    recipe = ct_mark_if_unfused(set->problem, recipe);
    ct_recipe_name(&recipe, name);
    if (ct_candidates_find(set, name))
        return CONVTUNE_OK;
    ct_candidate *candidate =
        ct_candidates_append(set, &recipe, ct_library_version(set->tuner, recipe.algorithm));
    if (!candidate)
        return ct_fail_host_memory(error);
    return ct_is_usable(candidate) ? ct_candidate_prepare(set, candidate, error) : CONVTUNE_OK;
}

const ct_entry *ct_candidate_entry(const ct_candidate *candidate, const char *name,
                                   const ct_record *known)
{
    for (int i = 0; i < known->count; i++) {
        const ct_entry *entry = &known->entries[i];
        if (entry->version == candidate->recipe.algorithm->version &&
            entry->library_version == candidate->library_version && strcmp(entry->name, name) == 0)
            return entry;
    }
    return NULL;
}

/* What crashed is tried again only where another crash is survived. */
static convtune_status apply_failure(ct_candidates *set, ct_candidate *candidate,
                                     const ct_entry *entry, ct_error *error)
{
    static const convtune_fate fates[] = {[CT_DECLINED] = CONVTUNE_NOT_APPLICABLE,
                                          [CT_FAILED] = CONVTUNE_FAILED,
                                          [CT_CRASHED] = CONVTUNE_FAILED,
                                          [CT_WRONG] = CONVTUNE_WRONG};
    const bool has_lapsed = ct_entry_has_lapsed(entry, time(NULL)) &&
                            (entry->outcome != CT_CRASHED || set->tuner->allow_experimental);
    if (has_lapsed)
        CT_TRY(ct_candidate_prepare(set, candidate, error));
    const bool could_run = ct_is_usable(candidate) || candidate->has_lapsed;
    ct_rule_out(candidate, fates[entry->outcome], "%s", entry->reason);
    candidate->seconds = -1;
    candidate->has_lapsed = has_lapsed && could_run;
    return CONVTUNE_OK;
}

static convtune_status apply_entry(ct_candidates *set, ct_candidate *candidate,
                                   const ct_entry *entry, ct_error *error)
{
    if (ct_entry_has_time(entry)) {
        candidate->fate = CONVTUNE_SLOWER;
        candidate->reason[0] = '\0';
        candidate->has_lapsed = false;
        candidate->is_rough = entry->outcome == CT_VERIFIED;
        candidate->seconds = entry->seconds;
        candidate->estimated_seconds = entry->estimated_seconds;
        candidate->workspace_bytes = entry->workspace_bytes;
        check_budget(set, candidate);
    } else if (entry->outcome != CT_LISTED) {
        return apply_failure(set, candidate, entry, error);
    }
    return CONVTUNE_OK;
}

static convtune_status apply_and_prepare(ct_candidates *set, const ct_record *known,
                                         ct_error *error)
{
    CT_TRY(ct_offer_cached_slices(set, known, error));
    for (int i = 0; i < set->count; i++) {
        const ct_entry *entry = ct_candidate_entry(&set->at[i], set->at[i].name, known);
        if (entry && (set->at[i].fate <= CONVTUNE_OVER_BUDGET || set->at[i].has_lapsed))
            CT_TRY(apply_entry(set, &set->at[i], entry, error));
    }
    ct_rival_update(set, known);
    for (int i = 0; i < set->count; i++)
        if (set->at[i].fate == CONVTUNE_NOT_TIMED)
            CT_TRY(ct_candidate_prepare(set, &set->at[i], error));
    return CONVTUNE_OK;
}

convtune_status ct_candidates_update(ct_candidates *set, const ct_record *known, ct_error *error)
{
    CT_TRY(apply_and_prepare(set, known, error));
    const int count = set->count;
    if (ct_fusion_features(&set->problem->fusion))
        CT_TRY(ct_offer_unfused(set, error));
    if (set->count > count) {
        CT_TRY(apply_and_prepare(set, known, error));
        ct_drop_unfused_misfits(set, count);
    }
    return ct_offer_fitting_slices(set, error);
}

convtune_status ct_candidates_gather(ct_candidates *set, const ct_record *known, ct_error *error)
{
    for (const ct_algorithm *const *each = set->tuner->algorithms; *each; each++)
        if (strcmp((*each)->device_kind, set->tuner->device->kind) == 0)
            CT_TRY(add_algorithm(set, *each, known, error));
    CT_TRY(ct_offer_named_slices(set, error));
    return ct_candidates_update(set, known, error);
}

bool ct_has_tuned_candidate(const ct_candidates *set)
{
    for (int i = 0; i < set->count; i++)
        if (ct_is_usable(&set->at[i]) && !ct_is_known_good(&set->at[i]))
            return true;
    return false;
}

int ct_candidates_count(const ct_candidates *set, convtune_fate fate)
{
    int count = 0;
    for (int i = 0; i < set->count; i++)
        count += set->at[i].fate == fate;
    return count;
}

static int compare(const void *one, const void *other)
{
    const ct_candidate *left = one, *right = other;
    if (left->fate != right->fate)
        return (int)left->fate - (int)right->fate;
    const double left_rank = ct_expected_seconds(left), right_rank = ct_expected_seconds(right);
    if (left_rank != right_rank)
        return left_rank < right_rank ? -1 : 1;
    return left->order - right->order;
}

/* By the fastest that was cleanly timed, so that a rough one passes it only with a lower estimate.
 * If all are rough, by the least disturbed, which leaves them in the cost model's order. */
double ct_candidates_calibration(const ct_candidates *set)
{
    const ct_candidate *fastest = NULL;
    double lowest = INFINITY;
    for (const ct_candidate *each = set->at; each < set->at + set->count; each++) {
        if (each->fate > CONVTUNE_SLOWER || each->seconds < 0 || each->estimated_seconds <= 0)
            continue;
        lowest = fmin(lowest, each->seconds / each->estimated_seconds);
        if (!each->is_rough && (!fastest || each->seconds < fastest->seconds))
            fastest = each;
    }
    return fastest ? fastest->seconds / fastest->estimated_seconds : isfinite(lowest) ? lowest : 1;
}

void ct_candidates_sort(ct_candidates *set)
{
    const double calibration = ct_candidates_calibration(set);
    for (ct_candidate *each = set->at; each < set->at + set->count; each++)
        if (each->is_rough)
            each->rank = fmin(each->seconds, calibration * each->estimated_seconds);
    if (set->count)
        qsort(set->at, set->count, sizeof *set->at, compare);
}

static bool add_entry(ct_record *record, const ct_candidate *candidate, const char *name,
                      ct_outcome outcome)
{
    ct_entry entry = {.outcome = outcome,
                      .version = candidate->recipe.algorithm->version,
                      .library_version = candidate->library_version,
                      .seconds = candidate->seconds,
                      .estimated_seconds = candidate->estimated_seconds,
                      .workspace_bytes = candidate->workspace_bytes};
    snprintf(entry.name, sizeof entry.name, "%s", name);
    if (outcome != CT_LISTED)
        memcpy(entry.reason, candidate->reason, sizeof entry.reason);
    return ct_record_add(record, &entry);
}

void ct_candidates_store(ct_candidates *set, const ct_key *key)
{
    ct_record record = {0};
    bool complete = true, any_fresh = false;
    for (const ct_candidate *each = set->at; each < set->at + set->count && complete; each++) {
        /* An entry under the algorithm's own name says that the record has all variants. */
        if (each->newly_listed)
            complete = add_entry(&record, each, each->recipe.algorithm->name, CT_LISTED) &&
                       add_entry(&record, each, each->name, CT_LISTED);
        /* What was cut off before any timing is left for the next full measurement to find. */
        const bool was_cut_off =
            each->is_rough && !each->was_attempted && set->request->mode != CONVTUNE_MODE_AUTO;
        if (each->has_fresh_outcome && !was_cut_off && complete)
            complete = add_entry(&record, each, each->name, each->outcome);
        any_fresh = any_fresh || each->has_fresh_outcome;
    }
    if (complete && set->rival.has_fresh_outcome)
        complete = any_fresh = ct_rival_add_entry(set, &record);
    if (complete && any_fresh)
        ct_cache_write(&set->tuner->cache, key, &record);
    ct_record_clear(&record);
    ct_proof_store(set);
}

void ct_candidates_destroy(ct_candidates *set)
{
    for (int i = 0; i < set->count; i++)
        ct_executable_destroy(set->at[i].executable);
    free(set->at);
    set->at = NULL;
    set->count = set->capacity = 0;
}
