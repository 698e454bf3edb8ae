/* Chooses a plan's algorithm: look up, measure what is missing, and else borrow, estimate or fall
 * back. It knows no algorithm by name and no device by kind. */
#include "autotune/borrow.h"
#include "autotune/installment.h"
#include "autotune/measure.h"
#include "autotune/plan.h"
#include "autotune/proof.h"
#include "autotune/unfused.h"
#include "core/text.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static const char budget_is_spent[] = "the tuning budget is spent";
static const char out_of_time[] = "the time limit was reached";

typedef struct choice {
    convtune_source source;
    ct_text reason;
    bool is_being_tuned; /* in the auto mode, with more to measure */
} choice;

static ct_text *next_reason(choice *made)
{
    if (made->reason.length)
        ct_append(&made->reason, "; ");
    return &made->reason;
}

static void borrow_or_estimate(ct_candidates *set, const ct_key *key, choice *made)
{
    ct_cache *cache = &set->tuner->cache;
    ct_error difference;
    if (ct_cache_find_near_miss(cache, set->problem, key, &difference))
        ct_append(next_reason(made), "%s", difference.message);
    ct_record nearest = {0};
    if (ct_cache_read_nearest(cache, key, ct_is_worth_borrowing, set, &nearest)) {
        ct_borrow(set, &nearest);
        made->source = CONVTUNE_NEARBY;
        ct_append(next_reason(made), "borrowed from %s", nearest.problem);
    } else {
        made->source = CONVTUNE_ESTIMATED;
        ct_append(next_reason(made), "chosen by the cost model");
    }
    ct_record_clear(&nearest);
    ct_rank_unproven_last(set, true);
}

/* Why nothing may be measured now, or NULL. */
static const char *bar_to_measuring(const ct_candidates *set)
{
    if (set->request->mode == CONVTUNE_MODE_CACHED)
        return "the mode is cached";
    if (set->is_capturing)
        return "the stream is capturing";
    if (ct_budget_left(set->tuner) <= 0)
        return budget_is_spent;
    return set->request->time_limit == 0 ? out_of_time : NULL;
}

/* A timing of the known-good algorithm alone says nothing against an untimed candidate that is
 * expected to be faster. */
static bool has_useful_timing(const ct_candidates *set)
{
    double known_good = INFINITY, best_untimed = INFINITY;
    for (const ct_candidate *each = set->at; each < set->at + set->count; each++) {
        if (each->fate == CONVTUNE_SLOWER && !ct_is_known_good(each))
            return true;
        if (each->fate == CONVTUNE_SLOWER)
            known_good = each->estimated_seconds;
        else if (each->fate == CONVTUNE_NOT_TIMED)
            best_untimed = fmin(best_untimed, each->estimated_seconds);
    }
    return known_good < best_untimed;
}

static void forget_timings(ct_candidates *set)
{
    for (int i = 0; i < set->count; i++)
        if (set->at[i].fate == CONVTUNE_SLOWER) {
            set->at[i].fate = CONVTUNE_NOT_TIMED;
            set->at[i].rank = set->at[i].estimated_seconds;
            set->at[i].seconds = -1;
            set->at[i].is_rough = false;
        }
}

/* With memory short, only what was verified on a smaller batch may join the known-good one. */
static void rule_out_unverified(ct_candidates *set, const ct_record *smaller)
{
    for (ct_candidate *each = set->at; each < set->at + set->count; each++)
        if (ct_is_usable(each) && !ct_is_known_good(each) && !ct_was_timed(each, smaller))
            ct_rule_out(each, CONVTUNE_EXCLUDED, "could not be verified: %s",
                        set->shortage.message);
}

static bool leader_is_rough(ct_candidates *set)
{
    ct_candidates_sort(set);
    return set->at[0].is_rough;
}

static void conclude(ct_candidates *set, const ct_key *key, const ct_profile *profile,
                     const char *bar, choice *made)
{
    const int untimed = ct_candidates_count(set, CONVTUNE_NOT_TIMED);
    if (!bar && (profile->out_of_time || (untimed && !ct_is_starved(set))))
        bar = set->request->time_limit < 0 && ct_budget_left(set->tuner) < CT_DEFAULT_TIME_LIMIT
                  ? budget_is_spent
                  : out_of_time;
    if (has_useful_timing(set)) {
        made->source = profile->measured ? CONVTUNE_MEASURED : CONVTUNE_CACHED;
        if (untimed && bar)
            ct_append(next_reason(made), "%d %s not measured, as %s", untimed,
                      untimed == 1 ? "candidate is" : "candidates are", bar);
        else if (profile->out_of_time && profile->measured)
            ct_append(next_reason(made), "timing was cut short, as %s", bar);
        else if (leader_is_rough(set))
            ct_append(next_reason(made), "timed on a busy machine, so the cost model decides");
        if (profile->on_lent_tensors)
            ct_append(next_reason(made), "measured on the caller's tensors");
    } else if (bar && untimed && !profile->smaller_batch) {
        forget_timings(set);
        ct_append(next_reason(made), "not measured, as %s", bar);
        borrow_or_estimate(set, key, made);
    } else {
        rule_out_unverified(set, &profile->smaller);
        made->source = CONVTUNE_FALLBACK;
        if (ct_is_worth_borrowing(set, &profile->smaller)) {
            forget_timings(set);
            ct_borrow(set, &profile->smaller);
            made->source = CONVTUNE_NEARBY;
            ct_append(next_reason(made), "measured with a batch of %" PRId64,
                      profile->smaller_batch);
        }
    }
}

/* Whatever an installment meets, the plan is at least as good as the cached mode's. */
static convtune_status tune_as_it_recurs(ct_candidates *set, const ct_key *key, double start,
                                         choice *made, ct_error *error)
{
    ct_tuner *tuner = set->tuner;
    ct_account *account = ct_ledger_account(&tuner->ledger, key->hash, start);
    ct_profile profile = {0};
    if (!has_useful_timing(set)) {
        forget_timings(set);
        borrow_or_estimate(set, key, made);
    }
    if (!bar_to_measuring(set) && ct_has_more_to_tune(set, account) &&
        ct_ledger_grants(&tuner->ledger, account, ct_tuning_seconds(tuner), ct_now()))
        CT_TRY(ct_pay_installment(set, key, account, start, &profile, error));
    const bool has_more = ct_has_more_to_tune(set, account), has_budget = ct_budget_left(tuner) > 0;
    made->is_being_tuned = has_more && has_budget;
    if (!made->is_being_tuned)
        ct_ledger_settle(&tuner->ledger, account);
    if (ct_candidates_count(set, CONVTUNE_SLOWER)) {
        made->source = profile.measured ? CONVTUNE_MEASURED : CONVTUNE_CACHED;
        made->reason = ct_text_in(made->reason.data, made->reason.capacity);
    }
    if (has_more)
        ct_append(next_reason(made), "%s",
                  has_budget ? "it is being tuned as it recurs" : budget_is_spent);
    return CONVTUNE_OK;
}

static convtune_status choose_by_timings(ct_candidates *set, const ct_key *key, choice *made,
                                         ct_error *error)
{
    const double start = ct_now();
    ct_record known;
    ct_cache_read(&set->tuner->cache, key, &known);
    convtune_status status = ct_candidates_gather(set, &known, error);
    ct_record_clear(&known);
    CT_TRY(status);
    if (set->request->mode == CONVTUNE_MODE_AUTO)
        return tune_as_it_recurs(set, key, start, made, error);

    ct_profile profile = {0};
    const char *bar = bar_to_measuring(set);
    if (!bar && ct_needs_measuring(set)) {
        ct_error difference;
        if (set->tuner->host.log_level >= CONVTUNE_LOG_INFO &&
            ct_cache_find_near_miss(&set->tuner->cache, set->problem, key, &difference))
            ct_inform(&set->tuner->host, "measuring %s: %s", key->line, difference.message);
        status = ct_profile_candidates(set, key, &profile, error);
    }
    if (status == CONVTUNE_OK)
        conclude(set, key, &profile, bar, made);
    ct_record_clear(&profile.smaller);
    return status;
}

static convtune_status choose_by_name(ct_candidates *set, choice *made, ct_error *error)
{
    const char *name = set->request->algorithm;
    ct_recipe recipe;
    if (!ct_tuner_find_recipe(set->tuner, name, &recipe))
        return ct_fail(error, CONVTUNE_INVALID, "algorithm is '%s', but %s has none of that name",
                       name, set->tuner->device->name);
    recipe = ct_mark_if_unfused(set->problem, recipe);
    const char *exclusion = ct_exclusion_of_algorithm(set, recipe.algorithm);
    if (exclusion)
        return ct_fail(error, CONVTUNE_UNSUPPORTED, "%s cannot run: %s", name, exclusion);
    if (!ct_recipe_is_sliced(&recipe) && !ct_applies(set, &recipe, error))
        return ct_fail(error, error->status, "%s cannot run: %s", name, error->message);
    CT_TRY(ct_candidates_add(set, recipe, error));
    if (!ct_is_usable(&set->at[0]))
        return ct_fail(error, ct_is_starved(set) ? CONVTUNE_OUT_OF_MEMORY : CONVTUNE_UNSUPPORTED,
                       "%s cannot run: %s", name, set->at[0].reason);
    made->source = CONVTUNE_ESTIMATED;
    ct_append(next_reason(made), "chosen by name");
    return CONVTUNE_OK;
}

static convtune_status rank_candidates(ct_candidates *set, const ct_key *key, choice *made,
                                       ct_error *error)
{
    const ct_request *request = set->request;
    if (request->algorithm)
        return choose_by_name(set, made, error);
    if (!request->deterministic && request->mode != CONVTUNE_MODE_ESTIMATE)
        return choose_by_timings(set, key, made, error);
    made->source = CONVTUNE_ESTIMATED;
    ct_append(next_reason(made), request->deterministic
                                     ? "deterministic: chosen by a fixed rule"
                                     : "the mode is estimate: chosen by the cost model");
    CT_TRY(ct_candidates_gather(set, &(ct_record){0}, error));
    ct_rank_unproven_last(set, false);
    /* Going on without a candidate would let free memory decide. */
    if (request->deterministic && ct_is_starved(set))
        return ct_fail(error, CONVTUNE_OUT_OF_MEMORY, "%s", set->shortage.message);
    return CONVTUNE_OK;
}

/* Says why the known-good algorithm runs, by the candidate that came closest. */
static void explain_no_candidate(const ct_candidates *set, choice *made)
{
    const ct_candidate *closest = NULL;
    for (int i = 0; i < set->count && !closest; i++)
        if (set->at[i].fate != CONVTUNE_EXCLUDED && set->at[i].reason[0])
            closest = &set->at[i];
    if (set->request->only)
        ct_append(next_reason(made), "nothing that matches '%s' can run", set->request->only);
    if (closest)
        ct_append(next_reason(made), "%s: %s", closest->name, closest->reason);
    if (!made->reason.length)
        ct_append(&made->reason, "no other algorithm can run");
}

static void report_rival(ct_plan *plan, const ct_candidates *set, choice *made)
{
    const ct_rival_state *rival = &set->rival;
    const bool is_borrowed =
        made->source == CONVTUNE_NEARBY && rival->borrowed_ratio > 0 && !rival->given->is_incumbent;
    if (!is_borrowed && (rival->seconds < 0 || set->at[0].seconds < 0)) {
        made->source = rival->has_fresh_outcome ? CONVTUNE_MEASURED
                       : rival->seconds >= 0    ? CONVTUNE_CACHED
                                                : CONVTUNE_ESTIMATED;
        made->reason = ct_text_in(made->reason.data, made->reason.capacity);
        ct_append(&made->reason, "no other candidate is known to be faster");
    }
    if (ct_is_starved(set))
        ct_append(next_reason(made), "%s", set->shortage.message);
    ct_plan_report_set(&plan->planned, plan->rungs[0].executable, made->source);
    snprintf(plan->rival_name, sizeof plan->rival_name, "%s", rival->given->name);
    plan->planned.info.algorithm = plan->rival_name;
    plan->planned.info.seconds = rival->seconds;
    plan->planned.info.rival_wins = true;
}

static void report_choice(ct_plan *plan, const ct_candidates *set, choice *made)
{
    const ct_executable *chosen = plan->rungs[0].executable;
    const bool was_candidate = set->at[0].fate == CONVTUNE_CHOSEN;
    if (!was_candidate ||
        (plan->was_cut_short && !plan->is_named && (chosen->traits & CT_KNOWN_GOOD)))
        made->source = CONVTUNE_FALLBACK;
    if (made->source == CONVTUNE_FALLBACK)
        made->reason = ct_text_in(made->reason.data, made->reason.capacity);
    if (ct_is_starved(set))
        ct_append(next_reason(made), "%s", set->shortage.message);
    else if (set->is_capturing && !plan->is_named)
        ct_append(next_reason(made), "planned while the stream was capturing");
    else if (made->source == CONVTUNE_FALLBACK)
        explain_no_candidate(set, made);
    else if (!ct_has_tuned_candidate(set) && set->at[set->count - 1].fate >= CONVTUNE_WRONG)
        ct_append(next_reason(made), "no tuned algorithm is left; %s: %s",
                  set->at[set->count - 1].name, set->at[set->count - 1].reason);
    ct_plan_report_set(&plan->planned, chosen, made->source);
    plan->planned.info.seconds = was_candidate ? set->at[0].seconds : -1;
}

/* Writes the terms of a candidate's estimate into zeros, and gives the place after their end. */
static convtune_work *list_work(const ct_plan *plan, const ct_candidate *candidate,
                                convtune_work *term)
{
    const ct_executable *executable = candidate->executable;
    for (int i = 0; i < plan->rung_count && !executable; i++)
        if (strcmp(plan->rungs[i].executable->name, candidate->name) == 0)
            executable = plan->rungs[i].executable;
    const ct_rates *rates = &plan->tuner->device->rates;
    for (int kind = 0; kind < rates->kinds && executable; kind++) {
        const double count = executable->work->count[kind];
        if (count > 0)
            *term++ = (convtune_work){rates->table[kind].kind, count, rates->table[kind].rate,
                                      count * rates->seconds[kind]};
    }
    return term + 1;
}

static convtune_status keep_fates(ct_plan *plan, ct_candidates *set, ct_error *error)
{
    static const char *const names[] = {"chosen",         "slower",   "not timed", "over budget",
                                        "not applicable", "excluded", "wrong",     "failed"};
    plan->fates = calloc(set->count, sizeof *plan->fates);
    plan->work =
        calloc((size_t)set->count * (plan->tuner->device->rates.kinds + 1), sizeof *plan->work);
    if (!plan->fates || !plan->work)
        return ct_fail_host_memory(error);
    convtune_work *next = plan->work;
    for (int i = 0; i < set->count; i++) {
        ct_candidate *each = &set->at[i];
        const convtune_work *work = next;
        next = list_work(plan, each, next);
        ct_executable_destroy(each->executable);
        each->executable = NULL;
        plan->fates[i] = (convtune_candidate){.algorithm = each->name,
                                              .fate = each->fate,
                                              .fate_name = names[each->fate],
                                              .reason = each->reason[0] ? each->reason : NULL,
                                              .seconds = each->seconds,
                                              .estimated_seconds = each->estimated_seconds,
                                              .workspace_bytes = each->workspace_bytes,
                                              .work = work};
    }
    plan->kept = (ct_candidates){.at = set->at, .count = set->count};
    *set = (ct_candidates){0};
    return CONVTUNE_OK;
}

static void log_choice(const ct_plan *plan, const ct_candidates *set, const ct_key *key)
{
    const ct_host *host = &plan->tuner->host;
    const convtune_plan_info *info = &plan->planned.info;
    const convtune_reason reason = ct_is_starved(set)  ? CONVTUNE_FALLBACK_MEMORY
                                   : set->is_capturing ? CONVTUNE_FALLBACK_CAPTURING
                                                       : CONVTUNE_FALLBACK_NONE_LEFT;
    if (info->source == CONVTUNE_FALLBACK)
        ct_warn(host, reason, NULL, "%s: %s (%s: %s)", key->line, info->algorithm,
                info->source_name, plan->planned.reason);
    else
        ct_inform(host, "%s: %s (%s%s%s)", key->line, info->algorithm, info->source_name,
                  info->reason ? ": " : "", plan->planned.reason);
}

static convtune_status choose(ct_plan *plan, ct_candidates *set, const ct_key *key, ct_error *error)
{
    choice made = {.reason = ct_text_in(plan->planned.reason, sizeof plan->planned.reason)};
    CT_TRY(rank_candidates(set, key, &made, error));
    CT_TRY(ct_plan_build_rungs(plan, set, error));
    ct_candidates_sort(set);
    plan->was_cut_short = ct_is_starved(set) || set->is_capturing;
    if (ct_rival_wins(set))
        report_rival(plan, set, &made);
    else
        report_choice(plan, set, &made);
    plan->planned.info.provisional = plan->was_cut_short || made.is_being_tuned;
    ct_account_back_off(ct_ledger_account(&plan->tuner->ledger, key->hash, ct_now()));
    log_choice(plan, set, key);
    return set->request->keep_candidates ? keep_fates(plan, set, error) : CONVTUNE_OK;
}

convtune_status ct_plan_choose(ct_plan *plan, ct_tuner *tuner, const ct_problem *problem,
                               const ct_request *request, ct_error *error)
{
    ct_device *device = tuner->device;
    plan->tuner = tuner;
    plan->problem = *problem;
    plan->is_named = request->algorithm != NULL;
    plan->is_deterministic = request->deterministic;
    plan->failure = malloc(sizeof *plan->failure);
    if (!plan->failure)
        return ct_fail_host_memory(error);
    ct_key key;
    ct_key_of(problem, device->fingerprint, &key);
    plan->key_hash = key.hash;
    plan->recorded_calls = ct_recorder_add(&tuner->recorder, key.line);
    ct_tuner_store_deferred_failures(tuner);

    const bool is_capturing =
        device->ops->is_capturing && device->ops->is_capturing(device, request->stream);
    if (is_capturing && request->deterministic && !device->loads_while_capturing)
        return ct_fail(error, CONVTUNE_UNSUPPORTED,
                       "with this driver, a deterministic plan cannot be made while the stream is "
                       "capturing: plan before the capture");
    ct_candidates set = {.tuner = tuner,
                         .request = request,
                         .problem = &plan->problem,
                         .threads = request->deterministic ? 1 : device->threads,
                         .is_capturing = is_capturing,
                         .rival = ct_rival_of(request)};
    const convtune_status status = choose(plan, &set, &key, error);
    ct_candidates_destroy(&set);
    return status;
}
