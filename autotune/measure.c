/* Verifies every new candidate, times the right ones on random data, and then the leaders again. */
#include "autotune/measure.h"

#include "autotune/attempt.h"
#include "autotune/rival.h"
#include "autotune/slicing/offers.h"
#include "autotune/unfused.h"

#include <math.h>

static const ct_effort first_timing = {4, 0.01}, play_off_timing = {3, 0.01};

/* A leader within this ratio of the best plays off, unless a run takes over that many seconds. */
static const double close_call = 1.12, too_long_to_repeat = 0.5;

enum { PLAYOFF_ROUNDS = 2, PLAYOFF_PLACES = 4 };

static bool has_untried(const ct_candidates *set)
{
    for (int i = 0; i < set->count; i++)
        if (ct_is_untried(&set->at[i]))
            return true;
    return false;
}

bool ct_needs_measuring(ct_candidates *set)
{
    ct_candidates_sort(set);
    for (int i = 0; i < set->count; i++)
        if (ct_is_contender(set, &set->at[i]))
            return true;
    return has_untried(set) || ct_rival_needs_timing(set);
}

static convtune_status verify_all(ct_candidates *set, ct_trial *trial, ct_error *error)
{
    ct_stop *stop = trial->setup.stop;
    const double deadline = stop->deadline, half_time = (ct_now() + deadline) / 2;
    convtune_status status = ct_trial_load(trial, CT_DATA_SIGNS, true, error);
    ct_candidates_sort(set);
    for (int i = 0; i < set->count && status == CONVTUNE_OK; i++) {
        if (ct_is_untried(&set->at[i]))
            status = ct_attempt_verify(set, &set->at[i], trial, error);
        /* Once there is something to time, a slow candidate may not take the time for that. */
        if (set->at[i].is_rough)
            stop->deadline = half_time;
    }
    stop->deadline = deadline;
    return status == CONVTUNE_CANCELLED ? ct_stop_check(stop, error) : status;
}

static convtune_status measure_new(ct_candidates *set, ct_trial *trial, ct_error *error)
{
    if (has_untried(set))
        CT_TRY(verify_all(set, trial, error));
    CT_TRY(ct_trial_load(trial, CT_DATA_RANDOM, false, error));
    ct_candidates_sort(set);
    for (ct_candidate *each = set->at; each < set->at + set->count; each++) {
        ct_series series;
        const bool was_just_verified = each->is_rough && each->has_fresh_outcome;
        if (!each->was_attempted && (was_just_verified || ct_is_contender(set, each)))
            CT_TRY(ct_attempt_time(set, each, trial, first_timing, &series, error));
    }
    return CONVTUNE_OK;
}

/* The cost model's choice among those that were verified. */
static const ct_candidate *favourite_of(const ct_candidates *set)
{
    const ct_candidate *favourite = set->at;
    for (const ct_candidate *each = set->at; each < set->at + set->count; each++)
        if (each->fate == CONVTUNE_SLOWER && each->estimated_seconds < favourite->estimated_seconds)
            favourite = each;
    return favourite;
}

/* Times the leaders again, in turns, so that a noisy moment does not decide between them. A
 * favourite that lost may have met such a moment too. */
static convtune_status play_off(ct_candidates *set, ct_trial *trial, ct_error *error)
{
    ct_candidates_sort(set);
    const ct_candidate *favourite = favourite_of(set);
    const double close = fmin(close_call * ct_expected_seconds(set->at), too_long_to_repeat);
    const bool is_close = set->count > 1 && set->at[1].fate == CONVTUNE_SLOWER &&
                          ct_expected_seconds(&set->at[1]) < close;
    for (int i = set->count - 1; i >= 0; i--) {
        ct_candidate *each = &set->at[i];
        const bool leads = is_close && i < PLAYOFF_PLACES && ct_expected_seconds(each) < close;
        const bool is_in_doubt = (each == favourite && i > 0) || ct_is_contender(set, each);
        ct_series series;
        if (each->fate == CONVTUNE_SLOWER && each->has_fresh_outcome && (leads || is_in_doubt))
            CT_TRY(ct_attempt_time(set, each, trial, play_off_timing, &series, error));
    }
    return CONVTUNE_OK;
}

convtune_status ct_measure(ct_candidates *set, ct_trial *trial, ct_error *error)
{
    CT_TRY(ct_check_timer(trial, error));
    CT_TRY(measure_new(set, trial, error));
    for (int round = 0; round < PLAYOFF_ROUNDS; round++)
        CT_TRY(play_off(set, trial, error));
    ct_candidates_sort(set);
    if (ct_rival_needs_timing(set))
        CT_TRY(ct_rival_time(set, trial, first_timing, error));

    const int count = set->count;
    CT_TRY(ct_offer_unfused_leader(set, error));
    /* So that a smaller budget later needs no measuring. */
    if (!trial->is_lent)
        CT_TRY(ct_offer_slices_to_measure(set, error));
    return set->count > count ? measure_new(set, trial, error) : CONVTUNE_OK;
}
