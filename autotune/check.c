/* Runs every applicable candidate against the reference, on three kinds of data. */
#include "autotune/check.h"

#include "autotune/candidates.h"
#include "autotune/verify/trial.h"

#include <math.h>

static const double most_waste = 16;

/* While checking, a candidate's `rank` is its largest error so far. */
static convtune_status check_candidate(ct_candidates *set, ct_candidate *candidate, ct_trial *trial,
                                       ct_error *error)
{
    static const char *const data_names[] = {"random", "positive", "+-1"};
    ct_verdict verdict = {.error = INFINITY};
    ct_tuner_announce(set->tuner, candidate->name);
    convtune_status status = ct_trial_verify(trial, candidate->executable, &verdict, error);
    const bool packs = status == CONVTUNE_OK && verdict.error <= 1 &&
                       trial->data == CT_DATA_SIGNS && candidate->executable->packed_b_bytes;
    if (packs)
        status = ct_trial_verify_packed(trial, candidate->executable, &verdict, error);
    ct_tuner_announce(set->tuner, NULL);
    if (status == CONVTUNE_CANCELLED)
        return status;
    if (status == CONVTUNE_OUT_OF_MEMORY || status == CONVTUNE_DEVICE_LOST)
        return ct_fail(error, status, "checking %s: %s", candidate->name, error->message);
    if (status == CONVTUNE_UNSUPPORTED) {
        ct_rule_out(candidate, CONVTUNE_NOT_APPLICABLE, "%s", error->message);
        return CONVTUNE_OK;
    }
    candidate->rank = fmax(candidate->rank, status == CONVTUNE_OK ? verdict.error : INFINITY);
    if (candidate->rank > 1)
        ct_rule_out(candidate, CONVTUNE_WRONG, "on %s data%s: %s", data_names[trial->data],
                    packs ? ", packed" : "", error->message);
    return CONVTUNE_OK;
}

static convtune_status check_all(ct_candidates *set, ct_trial *trial, ct_error *error)
{
    for (ct_data data = CT_DATA_RANDOM; data <= CT_DATA_SIGNS; data++) {
        CT_TRY(ct_trial_load(trial, data, true, error));
        for (int i = 0; i < set->count; i++)
            if (ct_is_usable(&set->at[i]))
                CT_TRY(check_candidate(set, &set->at[i], trial, error));
    }
    return CONVTUNE_OK;
}

static convtune_status check_in_trial(ct_candidates *set, const ct_check_job *job, ct_error *error)
{
    ct_stop stop = {.host = &set->tuner->host, .deadline = INFINITY};
    const ct_trial_setup setup = {.device = set->tuner->device,
                                  .problem = job->problem,
                                  .scratch_limit = job->request->scratch_limit,
                                  .stream = job->request->stream,
                                  .stop = &stop,
                                  .seed = job->seed,
                                  .thorough = true};
    ct_trial trial;
    CT_TRY(ct_trial_create(&setup, &trial, error));
    const convtune_status status = check_all(set, &trial, error);
    ct_trial_destroy(&trial);
    return status;
}

static convtune_status check_set(ct_candidates *set, const ct_check_job *job, ct_error *error)
{
    CT_TRY(ct_candidates_gather(set, &(ct_record){0}, error));
    if (ct_is_starved(set))
        return ct_fail(error, CONVTUNE_OUT_OF_MEMORY, "%s", set->shortage.message);
    for (ct_candidate *each = set->at; each < set->at + set->count; each++) {
        each->rank = each->fate == CONVTUNE_FAILED ? INFINITY : 0;
        if (ct_is_usable(each) && !job->all && !ct_is_known_good(each) &&
            each->executable->waste > most_waste)
            ct_rule_out(each, CONVTUNE_EXCLUDED, "wasteful");
    }
    if (ct_candidates_count(set, CONVTUNE_NOT_TIMED))
        CT_TRY(check_in_trial(set, job, error));
    for (const ct_candidate *each = set->at; each < set->at + set->count; each++) {
        const bool ok = ct_is_usable(each);
        const convtune_check_result result = {each->name, ok, each->rank, ok ? NULL : each->reason};
        if (ok || each->fate >= CONVTUNE_WRONG)
            job->report(job->user, &result);
    }
    return CONVTUNE_OK;
}

convtune_status ct_check(ct_tuner *tuner, const ct_check_job *job, ct_error *error)
{
    ct_candidates set = {.tuner = tuner,
                         .request = job->request,
                         .problem = job->problem,
                         .threads = tuner->device->threads};
    const convtune_status status = check_set(&set, job, error);
    ct_candidates_destroy(&set);
    return status;
}
