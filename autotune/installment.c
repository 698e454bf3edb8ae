/* One installment of measuring. The cache carries what is known from each to the next. */
#include "autotune/installment.h"

#include "autotune/rival.h"
#include "autotune/turn.h"

#include <math.h>
#include <stdlib.h>
#include <sys/resource.h>

static const ct_effort brief_timing = {2, 2e-3};

/* A candidate expected to take this many times the best is not worth a job's time. The known-good
 * algorithm is not built for speed, and its estimate can be far too low. */
static const double most_hopeful = 3, most_hopeful_known_good = 1;

/* A challenger this far behind the leader was not merely timed in a worse moment. */
static const double clearly_slower = 1.5;

/* The promise is a tenth of the job's peak; the rest is for the reference and the allocator. Below
 * the floor, a small program could tune nothing. */
static const double memory_share = 0.06;
enum { LEAST_SCRATCH_BYTES = 16 << 20, GUARDS_BYTES = 1 << 17, MOST_STEPS = 6 };

/* The workspace of the plan in use is part of the job's memory already. */
static int64_t scratch_limit_of(const ct_candidates *set)
{
    const ct_request *request = set->request;
    if (request->scratch_limit >= 0)
        return request->scratch_limit;
    int64_t peak = request->peak_memory;
    struct rusage usage;
    if (!peak && set->tuner->device->uses_host_memory && getrusage(RUSAGE_SELF, &usage) == 0)
        peak = usage.ru_maxrss * 1024;
    if (!peak)
        return INT64_MAX;
    const int64_t for_prober = set->tuner->device->ops->probe ? CT_PROBER_BYTES : 0;
    return ct_max(ct_max((int64_t)(memory_share * (double)peak), LEAST_SCRATCH_BYTES),
                  set->at[0].workspace_bytes + GUARDS_BYTES + for_prober);
}

static bool is_worth_trying(const ct_candidates *set, const ct_candidate *candidate, int64_t limit)
{
    if (!ct_is_untried(candidate) || candidate->workspace_bytes + GUARDS_BYTES > limit)
        return false;
    const double calibration = ct_candidates_calibration(set);
    double best = set->at[0].seconds >= 0 ? ct_expected_seconds(set->at) : INFINITY;
    if (set->rival.seconds >= 0)
        best = fmin(best, set->rival.seconds);
    if (ct_is_known_good(candidate))
        return (isfinite(best) || !set->rival.given) &&
               calibration * candidate->estimated_seconds < most_hopeful_known_good * best;
    return calibration * candidate->estimated_seconds < most_hopeful * best;
}

static ct_candidate *next_untried(const ct_candidates *set, int64_t limit)
{
    for (ct_candidate *each = set->at; each < set->at + set->count; each++)
        if (is_worth_trying(set, each, limit))
            return each;
    return NULL;
}

/* A first run on a GPU may be all loading, so only a far slower one spares the timing. */
static ct_candidate *next_rough(const ct_candidates *set, bool in_this_installment)
{
    for (ct_candidate *each = set->at; each < set->at + set->count; each++) {
        const bool is_new = each->is_rough && each->has_fresh_outcome && !each->was_attempted &&
                            each->seconds < most_hopeful * ct_expected_seconds(set->at);
        if ((is_new || ct_is_contender(set, each)) && !(in_this_installment && each->was_attempted))
            return each;
    }
    return NULL;
}

bool ct_has_more_to_tune(ct_candidates *set, const ct_account *account)
{
    ct_candidates_sort(set);
    set->rival.was_attempted = false; /* the next installment is another turn */
    return !ct_account_is_exhausted(account) && set->count &&
           (next_rough(set, false) || ct_rival_needs_timing(set) ||
            next_untried(set, scratch_limit_of(set)));
}

static ct_candidate *timed_leader(const ct_candidates *set)
{
    for (ct_candidate *each = set->at; each < set->at + set->count; each++)
        if (each->fate == CONVTUNE_SLOWER && !each->is_rough)
            return each;
    return NULL;
}

/* The leader was timed in another moment, so unless the matter is clear it runs again in this one.
 * A challenger that beats it now, but not at its best, waits for a better moment. */
static convtune_status challenge(ct_candidates *set, ct_candidate *challenger, ct_trial *trial,
                                 ct_error *error)
{
    ct_candidate *leader = timed_leader(set);
    ct_series series, control;
    CT_TRY(ct_attempt_time(set, challenger, trial, brief_timing, &series, error));
    if (!leader || !series.is_clean || challenger->fate != CONVTUNE_SLOWER ||
        series.seconds > clearly_slower * leader->seconds)
        return CONVTUNE_OK;
    CT_TRY(ct_attempt_time(set, leader, trial, brief_timing, &control, error));
    const double noise = 1.05;
    if (noise * series.seconds < control.seconds && series.seconds > leader->seconds &&
        leader->fate == CONVTUNE_SLOWER) {
        challenger->is_rough = true;
        challenger->outcome = CT_VERIFIED;
    }
    return CONVTUNE_OK;
}

/* The favourite comes first, then the rival, then the others. Timings are on the data that
 * verifies, since other data would have to be made anew in each installment. */
static convtune_status take_steps(ct_candidates *set, ct_trial *trial, int64_t limit, double end,
                                  ct_error *error)
{
    CT_TRY(ct_check_timer(trial, error));
    CT_TRY(ct_trial_load(trial, CT_DATA_SIGNS, next_untried(set, limit) != NULL, error));
    const bool can_verify = next_untried(set, limit) != NULL;
    for (int steps = 0; steps == 0 || (steps < MOST_STEPS && ct_now() < end); steps++) {
        ct_candidates_sort(set);
        ct_candidate *rough = next_rough(set, true);
        ct_candidate *untried = can_verify ? next_untried(set, limit) : NULL;
        const bool has_verified = set->at[0].fate == CONVTUNE_SLOWER;
        /* On a machine that is never quiet, rough candidates would keep the rival waiting. */
        const bool rival_is_overdue = set->rival.seconds < 0 && rough && !rough->has_fresh_outcome;
        if (ct_rival_needs_timing(set) &&
            (rival_is_overdue || (!rough && (has_verified || !untried)))) {
            CT_TRY(ct_rival_time(set, trial, brief_timing, error));
        } else if (rough) {
            CT_TRY(challenge(set, rough, trial, error));
        } else if (untried) {
            CT_TRY(ct_attempt_verify(set, untried, trial, error));
            /* What would not load is not stored, so it would be each installment's only step. */
            steps -= !untried->has_fresh_outcome && !ct_is_untried(untried);
        } else {
            break;
        }
    }
    return CONVTUNE_OK;
}

static int64_t most_workspace(const ct_candidates *set, int64_t limit)
{
    int64_t most = 0;
    for (const ct_candidate *each = set->at; each < set->at + set->count; each++)
        if (each->fate == CONVTUNE_SLOWER ? each->seconds < most_hopeful * set->at[0].seconds
                                          : is_worth_trying(set, each, limit))
            most = ct_max(most, each->workspace_bytes);
    return most;
}

/* On our own tensors if they leave room for the workspaces, and else on the caller's. */
static convtune_status open_trial(const ct_candidates *set, ct_stop *stop, int64_t limit,
                                  ct_trial *trial, ct_error *error)
{
    ct_trial_setup setup = ct_trial_setup_for(set, set->problem, stop);
    const int64_t room = ct_max(limit - most_workspace(set, limit) - GUARDS_BYTES, 0);
    setup.scratch_limit = set->request->lent ? room : limit;
    convtune_status status = ct_trial_create(&setup, trial, error);
    if (status == CONVTUNE_OUT_OF_MEMORY && set->request->lent)
        status = ct_trial_borrow(&setup, set->request->lent, trial, error);
    if (status == CONVTUNE_OK)
        trial->scratch.limit = ct_scratch_open(setup.device, limit, setup.stream).limit;
    return status;
}

static convtune_status measure_and_store(ct_candidates *set, const ct_key *key,
                                         const ct_account *account, double start, ct_stop *stop,
                                         ct_error *error)
{
    const int64_t limit = scratch_limit_of(set);
    ct_trial *trial = malloc(sizeof *trial); /* kernels need the stack */
    if (!trial)
        return ct_fail_host_memory(error);
    convtune_status status = open_trial(set, stop, limit, trial, error);
    if (status == CONVTUNE_OK) {
        status =
            take_steps(set, trial, limit, start + ct_account_installment_limit(account), error);
        ct_trial_destroy(trial);
        ct_candidates_store(set, key);
    }
    free(trial);
    return status;
}

convtune_status ct_pay_installment(ct_candidates *set, const ct_key *key, ct_account *account,
                                   double start, ct_profile *profile, ct_error *error)
{
    ct_tuner *tuner = set->tuner;
    const double limit =
        set->request->time_limit < 0 ? CT_DEFAULT_TIME_LIMIT : set->request->time_limit;
    ct_turn turn;
    ct_turn_open(&turn, tuner, start + fmin(limit, ct_budget_left(tuner)));
    double rest = 0;
    const bool has_turn = ct_turn_try(&turn, key, &rest);
    convtune_status status = CONVTUNE_OK;
    if (has_turn)
        status = measure_and_store(set, key, account, start, &turn.stop, error);
    const double now = ct_now();
    ct_charge_tuning(tuner, now - start);
    rest = fmax(rest, ct_rest_after(now - start));
    tuner->ledger.rest_until = now + rest;
    if (has_turn) {
        ct_account_add_installment(account, now - start);
        ct_turn_rest(&turn, rest);
    }
    ct_turn_close(&turn);

    /* A lack of memory ends this installment, and leaves the plan as good as it was. */
    set->shortage.status = CONVTUNE_OK;
    profile->measured = ct_has_new_verdict(set);
    if (turn.stop.cancelled)
        return ct_fail(error, CONVTUNE_CANCELLED, "cancelled");
    return status == CONVTUNE_DEVICE_LOST ? status : CONVTUNE_OK;
}
