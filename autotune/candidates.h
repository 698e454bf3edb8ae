/* Every way to run one problem, and what has become of each. */
#pragma once

#include "autotune/tuner.h"

typedef struct ct_candidate {
    ct_recipe recipe;
    char name[CT_NAME_BYTES];
    int64_t library_version;
    int order; /* of listing, which breaks ties */

    /* CONVTUNE_NOT_TIMED and CONVTUNE_SLOWER are the usable ones, until one is chosen. */
    convtune_fate fate;
    char reason[CT_REASON_BYTES];
    double seconds, estimated_seconds; /* negative if unknown */
    int64_t workspace_bytes;           /* likewise */
    double rank;                       /* stands in for `seconds` in sorting */
    ct_executable *executable;         /* NULL until prepared */

    bool is_algorithm; /* it stands for all variants of an algorithm that is ruled out */
    bool is_too_large; /* it declined the problem for its size alone, so slices may serve */
    bool is_rough; /* verified, but `seconds` is only an upper bound: a first or disturbed run's */
    bool is_warm;  /* it has run since it was prepared, so what loads lazily has loaded */
    bool was_attempted;     /* in this turn at measuring */
    bool outcome_changed;   /* this turn did more than time it once again */
    bool has_lapsed;        /* its failure is old enough for another try */
    bool newly_listed;      /* by list_variants(), not by the cache */
    bool has_fresh_outcome; /* `outcome` is from this set, so the cache should hear of it */
    ct_outcome outcome;
} ct_candidate;

/* What is known of the caller's own kernel. */
typedef struct ct_rival_state {
    const convtune_rival *given; /* NULL if there is none, or the request rules it out */
    double seconds;              /* negative if never timed */
    double borrowed_ratio;       /* its time over our best on a similar shape; 0 if there is none */
    bool is_rough, was_attempted, has_fresh_outcome;
} ct_rival_state;

typedef struct ct_candidates {
    ct_tuner *tuner;
    const ct_request *request;
    const ct_problem *problem;
    int threads;
    bool is_capturing;
    ct_candidate *at;
    int count, capacity;
    ct_rival_state rival;
    ct_error shortage; /* the first lack of memory, if its status says so */
} ct_candidates;

/* Lists and prepares the candidates of a set whose first five fields are filled. `known`, which may
 * be empty, gives the cache's verdicts and spares preparing what it has timed. */
convtune_status ct_candidates_gather(ct_candidates *set, const ct_record *known, ct_error *error);

/* Why the request rules out all of an algorithm's variants, or NULL. */
const char *ct_exclusion_of_algorithm(const ct_candidates *set, const ct_algorithm *algorithm);

/* Whether an unsliced recipe's algorithm applies to what the passes leave of the problem. */
bool ct_applies(const ct_candidates *set, const ct_recipe *recipe, ct_error *why);

/* Takes in what the cache has learnt since. */
convtune_status ct_candidates_update(ct_candidates *set, const ct_record *known, ct_error *error);

/* NULL if none has that name. */
ct_candidate *ct_candidates_find(const ct_candidates *set, const char *name);

/* Adds an unprepared candidate, or gives NULL if out of memory. Other pointers into the set do not
 * survive it. */
ct_candidate *ct_candidates_append(ct_candidates *set, const ct_recipe *recipe,
                                   int64_t library_version);

/* Adds a prepared candidate, unless one has its name. Pointers into the set do not survive it. */
convtune_status ct_candidates_add(ct_candidates *set, ct_recipe recipe, ct_error *error);

/* Gives the candidate an executable or a fate that rules it out. Fails only on a lost device. */
convtune_status ct_candidate_prepare(ct_candidates *set, ct_candidate *candidate, ct_error *error);

/* The cache's entry under `name` for this candidate's versions, or NULL. */
const ct_entry *ct_candidate_entry(const ct_candidate *candidate, const char *name,
                                   const ct_record *known);

CT_PRINTF(3) void ct_rule_out(ct_candidate *candidate, convtune_fate fate, const char *format, ...);
void ct_note_shortage(ct_candidates *set, const ct_error *error);

/* The device as algorithms are to see it. */
static inline ct_device *ct_candidates_device(const ct_candidates *set)
{
    ct_device *device = set->tuner->device;
    return set->request->deterministic && device->nominal ? device->nominal : device;
}

static inline bool ct_is_usable(const ct_candidate *candidate)
{
    return candidate->fate <= CONVTUNE_NOT_TIMED;
}

static inline bool ct_is_known_good(const ct_candidate *candidate)
{
    return candidate->recipe.algorithm->traits & CT_KNOWN_GOOD;
}

/* What a candidate is ranked by, once its set is sorted. */
static inline double ct_expected_seconds(const ct_candidate *candidate)
{
    return candidate->seconds >= 0 && !candidate->is_rough ? candidate->seconds : candidate->rank;
}

static inline bool ct_is_starved(const ct_candidates *set)
{
    return set->shortage.status == CONVTUNE_OUT_OF_MEMORY;
}

/* Whether any but the known-good algorithm is usable. */
bool ct_has_tuned_candidate(const ct_candidates *set);
int ct_candidates_count(const ct_candidates *set, convtune_fate fate);

/* Measured over estimated time, as far as the set tells; else 1. */
double ct_candidates_calibration(const ct_candidates *set);

/* By fate, then time. Where a time is rough, the calibrated estimate counts if it is lower. */
void ct_candidates_sort(ct_candidates *set);

/* Writes what is new to the cache. */
void ct_candidates_store(ct_candidates *set, const ct_key *key);
void ct_candidates_destroy(ct_candidates *set);
