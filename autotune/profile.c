/* Measures a problem in one go: waits for other processes, finds memory, measures and stores. */
#include "autotune/profile.h"

#include "autotune/measure.h"
#include "autotune/turn.h"

#include <math.h>
#include <stdlib.h>

static convtune_status reread_cache(ct_candidates *set, const ct_key *key, ct_error *error)
{
    ct_record known;
    ct_cache_read(&set->tuner->cache, key, &known);
    const convtune_status status = ct_candidates_update(set, &known, error);
    ct_record_clear(&known);
    return status;
}

ct_trial_setup ct_trial_setup_for(const ct_candidates *set, const ct_problem *problem,
                                  ct_stop *stop)
{
    return (ct_trial_setup){.device = set->tuner->device,
                            .problem = problem,
                            .scratch_limit = set->request->scratch_limit,
                            .stream = set->request->stream,
                            .stop = stop};
}

static convtune_status measure_and_store(ct_candidates *set, const ct_key *key, ct_trial *trial,
                                         ct_error *error)
{
    const convtune_status status = ct_measure(set, trial, error);
    /* The caller's data and an unguarded output are too weak a test to vouch for later runs. */
    if (!trial->is_lent)
        ct_candidates_store(set, key);
    return status;
}

/* Measures the trial's problem, which is a smaller batch of the set's. It has a frame of its own,
 * since other measurements do not need its key. */
static __attribute__((noinline)) convtune_status
measure_smaller(const ct_candidates *set, ct_trial *trial, ct_profile *profile, ct_error *error)
{
    ct_candidates smaller = {.tuner = set->tuner,
                             .request = set->request,
                             .problem = trial->setup.problem,
                             .threads = set->threads};
    ct_key key;
    ct_record known;
    ct_key_of(smaller.problem, set->tuner->device->fingerprint, &key);
    ct_cache_read(&set->tuner->cache, &key, &known);
    convtune_status status = ct_candidates_gather(&smaller, &known, error);
    ct_record_clear(&known);
    if (status == CONVTUNE_OK && ct_needs_measuring(&smaller))
        status = measure_and_store(&smaller, &key, trial, error);
    ct_candidates_destroy(&smaller);
    ct_cache_read(&set->tuner->cache, &key, &profile->smaller);
    profile->smaller_batch = trial->setup.problem->x.size[CT_OUTER];
    return status;
}

/* On our own tensors if they fit, else on the caller's, else on a smaller batch. */
static convtune_status measure_in_what_fits(ct_candidates *set, const ct_key *key, ct_stop *stop,
                                            ct_trial *trial, ct_profile *profile, ct_error *error)
{
    ct_trial_setup setup = ct_trial_setup_for(set, set->problem, stop);
    convtune_status status = ct_trial_create(&setup, trial, error);
    if (status == CONVTUNE_OUT_OF_MEMORY)
        ct_note_shortage(set, error);
    if (status == CONVTUNE_OUT_OF_MEMORY && set->request->lent) {
        status = ct_trial_borrow(&setup, set->request->lent, trial, error);
        profile->on_lent_tensors = status == CONVTUNE_OK;
    }
    if (status == CONVTUNE_OK) {
        status = measure_and_store(set, key, trial, error);
        ct_trial_destroy(trial);
        return status;
    }
    ct_problem smaller = *set->problem;
    setup.problem = &smaller;
    while (status == CONVTUNE_OUT_OF_MEMORY || status == CONVTUNE_UNSUPPORTED) {
        if (smaller.x.size[CT_OUTER] <= 1)
            return CONVTUNE_OK;
        smaller = ct_problem_with_batch(&smaller, smaller.x.size[CT_OUTER] / 2);
        status = ct_trial_create(&setup, trial, error);
    }
    CT_TRY(status);
    status = measure_smaller(set, trial, profile, error);
    ct_trial_destroy(trial);
    return status;
}

static convtune_status take_turn(ct_candidates *set, const ct_key *key, ct_turn *turn,
                                 ct_profile *profile, ct_error *error)
{
    ct_turn_wait_for_problem(turn, key);
    CT_TRY(reread_cache(set, key, error));
    if (!ct_needs_measuring(set))
        return CONVTUNE_OK;
    ct_turn_wait_for_device(turn);
    CT_TRY(ct_stop_check(&turn->stop, error));

    /* Waiting counts against the budget and a limit that the caller gave, but not the default. */
    if (set->request->time_limit < 0)
        turn->stop.deadline = fmin(turn->stop.deadline, ct_now() + CT_DEFAULT_TIME_LIMIT);
    ct_trial *trial = malloc(sizeof *trial); /* kernels need the stack */
    if (!trial)
        return ct_fail_host_memory(error);
    const convtune_status status =
        measure_in_what_fits(set, key, &turn->stop, trial, profile, error);
    free(trial);
    return status;
}

bool ct_has_new_verdict(const ct_candidates *set)
{
    for (int i = 0; i < set->count; i++)
        if (set->at[i].outcome_changed)
            return true;
    return false;
}

convtune_status ct_profile_candidates(ct_candidates *set, const ct_key *key, ct_profile *profile,
                                      ct_error *error)
{
    const double limit = set->request->time_limit < 0 ? INFINITY : set->request->time_limit;
    const double start = ct_now();
    ct_turn turn;
    ct_turn_open(&turn, set->tuner, start + fmin(limit, ct_budget_left(set->tuner)));
    const convtune_status status = take_turn(set, key, &turn, profile, error);
    ct_turn_close(&turn);
    ct_charge_tuning(set->tuner, ct_now() - start);

    profile->measured = ct_has_new_verdict(set);
    if (turn.stop.cancelled)
        return ct_fail(error, CONVTUNE_CANCELLED, "cancelled");
    profile->out_of_time = status == CONVTUNE_CANCELLED;
    if (status == CONVTUNE_OK || status == CONVTUNE_CANCELLED || status == CONVTUNE_DEVICE_LOST)
        return profile->out_of_time ? CONVTUNE_OK : status;
    /* Whatever else kept us from profiling, the known-good algorithm can still run. */
    error->status = CONVTUNE_OUT_OF_MEMORY;
    ct_note_shortage(set, error);
    return CONVTUNE_OK;
}
