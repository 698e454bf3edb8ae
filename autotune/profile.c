/* One turn at measuring: waits for other processes, finds memory, measures and stores. */
#include "autotune/profile.h"

#include "autotune/cache/claim.h"
#include "autotune/measure.h"

#include <math.h>
#include <unistd.h>

typedef struct turn {
    ct_stop stop;
    ct_claim problem_claim, device_claim;
    bool holds_gate;
    double callers_deadline;
} turn;

double ct_budget_left(const ct_tuner *tuner)
{
    return tuner->budget_seconds - 1e-9 * (double)atomic_load(&tuner->spent_nanoseconds);
}

static void renew_claims(void *arg)
{
    const turn *self = arg;
    ct_claim_renew(&self->problem_claim);
    ct_claim_renew(&self->device_claim);
}

/* Keeps this context's threads apart even where no claim can be written. */
static bool pass_gate(ct_tuner *tuner, ct_stop *stop)
{
    enum { PAUSE_MICROSECONDS = 2000 };
    const int self = (int)getpid();
    while (atomic_exchange(&tuner->measuring_process, self) == self) {
        if (ct_stop_poll(stop))
            return false;
        usleep(PAUSE_MICROSECONDS);
    }
    return true;
}

static convtune_status reread_cache(ct_candidates *set, const ct_key *key, ct_error *error)
{
    ct_record known;
    ct_cache_read(&set->tuner->cache, key, &known);
    const convtune_status status = ct_candidates_update(set, &known, error);
    ct_record_clear(&known);
    return status;
}

static ct_trial_setup setup_for(const ct_candidates *set, const ct_problem *problem, ct_stop *stop)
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

/* Measures the trial's problem, which is a smaller batch of the set's. */
static convtune_status measure_smaller(const ct_candidates *set, ct_trial *trial,
                                       ct_profile *profile, ct_error *error)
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
    if (status == CONVTUNE_OK && ct_candidates_count(&smaller, CONVTUNE_NOT_TIMED))
        status = measure_and_store(&smaller, &key, trial, error);
    ct_candidates_destroy(&smaller);
    ct_cache_read(&set->tuner->cache, &key, &profile->smaller);
    profile->smaller_batch = trial->setup.problem->x.size[CT_OUTER];
    return status;
}

/* On our own tensors if they fit, else on the caller's, else on a smaller batch. */
static convtune_status measure_in_what_fits(ct_candidates *set, const ct_key *key, ct_stop *stop,
                                            ct_profile *profile, ct_error *error)
{
    ct_trial trial;
    ct_trial_setup setup = setup_for(set, set->problem, stop);
    convtune_status status = ct_trial_create(&setup, &trial, error);
    if (status == CONVTUNE_OUT_OF_MEMORY)
        ct_note_shortage(set, error);
    if (status == CONVTUNE_OUT_OF_MEMORY && set->request->lent) {
        status = ct_trial_borrow(&setup, set->request->lent, &trial, error);
        profile->on_lent_tensors = status == CONVTUNE_OK;
    }
    if (status == CONVTUNE_OK) {
        status = measure_and_store(set, key, &trial, error);
        ct_trial_destroy(&trial);
        return status;
    }
    ct_problem smaller = *set->problem;
    setup.problem = &smaller;
    while (status == CONVTUNE_OUT_OF_MEMORY || status == CONVTUNE_UNSUPPORTED) {
        if (smaller.x.size[CT_OUTER] <= 1)
            return CONVTUNE_OK;
        smaller = ct_problem_with_batch(&smaller, smaller.x.size[CT_OUTER] / 2);
        status = ct_trial_create(&setup, &trial, error);
    }
    CT_TRY(status);
    status = measure_smaller(set, &trial, profile, error);
    ct_trial_destroy(&trial);
    return status;
}

static convtune_status take_turn(ct_candidates *set, const ct_key *key, turn *self,
                                 ct_profile *profile, ct_error *error)
{
    ct_tuner *tuner = set->tuner;
    const char *root = tuner->cache.roots[0].text;
    ct_claim_take(&self->problem_claim, root, key->hash, &self->stop);
    CT_TRY(reread_cache(set, key, error));
    if (!ct_candidates_count(set, CONVTUNE_NOT_TIMED))
        return CONVTUNE_OK;
    self->holds_gate = pass_gate(tuner, &self->stop);
    ct_claim_take(&self->device_claim, root, ct_claim_subject_of_device(tuner->device),
                  &self->stop);
    CT_TRY(ct_stop_check(&self->stop, error));

    /* Waiting counts against a limit that the caller gave, but not against the others. */
    const double start = ct_now();
    const double limit = set->request->time_limit < 0 ? CT_DEFAULT_TIME_LIMIT : INFINITY;
    self->stop.deadline = fmin(self->callers_deadline, start + fmin(limit, ct_budget_left(tuner)));
    const convtune_status status = measure_in_what_fits(set, key, &self->stop, profile, error);
    atomic_fetch_add(&tuner->spent_nanoseconds, (long long)((ct_now() - start) * 1e9));
    return status;
}

convtune_status ct_profile_candidates(ct_candidates *set, const ct_key *key, ct_profile *profile,
                                      ct_error *error)
{
    const double limit = set->request->time_limit;
    const double deadline = limit < 0 ? INFINITY : ct_now() + limit;
    turn self = {.callers_deadline = deadline,
                 .stop = {.host = &set->tuner->host,
                          .deadline = fmin(deadline, ct_now() + ct_budget_left(set->tuner)),
                          .heartbeat = renew_claims,
                          .heartbeat_arg = &self},
                 .problem_claim.descriptor = -1,
                 .device_claim.descriptor = -1};
    const convtune_status status = take_turn(set, key, &self, profile, error);
    ct_claim_release(&self.device_claim);
    if (self.holds_gate)
        atomic_store(&set->tuner->measuring_process, 0);
    ct_claim_release(&self.problem_claim);

    for (int i = 0; i < set->count; i++)
        profile->measured = profile->measured || set->at[i].has_news || set->at[i].awaits_timing;
    if (self.stop.cancelled)
        return ct_fail(error, CONVTUNE_CANCELLED, "cancelled");
    profile->out_of_time = status == CONVTUNE_CANCELLED;
    if (status == CONVTUNE_OK || status == CONVTUNE_CANCELLED || status == CONVTUNE_DEVICE_LOST)
        return profile->out_of_time ? CONVTUNE_OK : status;
    /* Whatever else kept us from profiling, the known-good algorithm can still run. */
    error->status = CONVTUNE_OUT_OF_MEMORY;
    ct_note_shortage(set, error);
    return CONVTUNE_OK;
}
