/* A plan: the chosen algorithm, and below it those that need less, down to the known-good one. */
#pragma once

#include "autotune/rival.h"

enum { CT_MAX_RUNGS = 16, CT_MAX_PACKED = 64 };

typedef struct ct_rung {
    ct_executable *executable;
    int64_t library_version;
} ct_rung;

typedef struct ct_plan_report {
    convtune_plan_info info;
    char reason[2 * CT_MESSAGE_BYTES];
} ct_plan_report;

typedef struct ct_plan {
    ct_tuner *tuner;
    ct_problem problem;
    ct_rung rungs[CT_MAX_RUNGS];
    int rung_count;
    bool is_named;         /* it has one rung, which need not be the known-good algorithm */
    bool is_deterministic; /* neither memory nor a failure may change what runs */
    bool was_cut_short;    /* by a lack of memory or a capture */
    atomic_bool was_captured;
    uint64_t key_hash;
    ct_call_counter recorded_calls;
    char rival_name[CT_RIVAL_NAME_BYTES];

    ct_plan_report planned, failed_over;
    atomic_bool is_failing_over, has_failed_over;
    ct_pending_failure *failure; /* made in advance, since a run does not allocate */

    /* What the first rung has packed. A copy, or another plan's, would be read wrongly. */
    _Atomic(void *) packed[CT_MAX_PACKED];
    atomic_uint packed_count;

    ct_candidates kept; /* with keep_candidates, and then `fates` mirrors it */
    convtune_candidate *fates;
    convtune_work *work; /* that the fates point into */
} ct_plan;

/* Fills a plan of zeros, which is destroyed whether or not this succeeds. */
convtune_status ct_plan_choose(ct_plan *plan, ct_tuner *tuner, const ct_problem *problem,
                               const ct_request *request, ct_error *error);

/* Takes executables from a set whose usable candidates are ranked, and marks the one chosen. */
convtune_status ct_plan_build_rungs(ct_plan *plan, ct_candidates *set, ct_error *error);

void ct_plan_report_set(ct_plan_report *report, const ct_executable *executable,
                        convtune_source source);
const convtune_plan_info *ct_plan_info(const ct_plan *plan);

/* `alignment` is what all of the call's tensors share. */
convtune_status ct_plan_run(ct_plan *plan, const ct_call *call, int64_t workspace_bytes,
                            int64_t alignment, ct_error *error);

/* Notes a call, which took `seconds` unless that is negative. */
void ct_plan_count_call(ct_plan *plan, double seconds);
bool ct_plan_is_due(const ct_plan *plan, void *stream);

convtune_status ct_plan_pack(ct_plan *plan, const ct_call *call, void *packed_b, ct_error *error);
void ct_plan_destroy(ct_plan *plan);
