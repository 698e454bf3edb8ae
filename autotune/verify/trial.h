/* The tensors on which candidates for one problem are verified and timed. */
#pragma once

#include "autotune/executable.h"
#include "autotune/verify/data.h"
#include "autotune/verify/oracle.h"
#include "autotune/verify/probing.h"
#include "autotune/verify/scratch.h"

typedef struct ct_trial_setup {
    ct_device *device;
    const ct_problem *problem;
    int64_t scratch_limit; /* negative: what is free */
    void *stream;
    ct_stop *stop;
    uint64_t seed;
    /* For `check`: a larger sample, pointers no more aligned than promised, and on some data an
     * alpha and a beta. */
    bool thorough;
    bool holds_all; /* to the whole contract, whatever their traits and the math mode */
} ct_trial_setup;

typedef struct ct_trial {
    ct_trial_setup setup;
    ct_scratch scratch;
    ct_buffer tensors[CT_ROLES];
    ct_buffer workspace;
    int64_t workspace_capacity;
    ct_buffer packed_b; /* only while a packed run is verified */
    ct_prober prober;
    bool is_probed; /* then only vectors and lent inputs have a mirror */
    bool is_lent;
    bool candidate_failed; /* the latest error is the candidate's, not a fill's or a copy's */
    ct_data data;
    ct_landmarks landmarks;
    uint64_t inputs_checksum;
    ct_oracle oracle;
} ct_trial;

typedef struct ct_verdict {
    double error; /* as a fraction of the accuracy bound; above 1, the ct_error says why */
    double seconds;
} ct_verdict;

convtune_status ct_trial_create(const ct_trial_setup *setup, ct_trial *trial, ct_error *error);

/* On the caller's inputs, which are then the only data. Fails if they can verify nothing. */
convtune_status ct_trial_borrow(const ct_trial_setup *setup, const convtune_run_args *lent,
                                ct_trial *trial, ct_error *error);
void ct_trial_destroy(ct_trial *trial);

/* Fills the inputs, with an even kind of data unless the trial is thorough. Verifying needs
 * `with_reference`. */
convtune_status ct_trial_load(ct_trial *trial, ct_data data, bool with_reference, ct_error *error);

/* Runs once between guard zones and judges the result. A wrong one is a verdict, not a status. */
convtune_status ct_trial_verify(ct_trial *trial, ct_executable *executable, ct_verdict *verdict,
                                ct_error *error);
/* The same with `b` packed beforehand. */
convtune_status ct_trial_verify_packed(ct_trial *trial, ct_executable *executable,
                                       ct_verdict *verdict, ct_error *error);
convtune_status ct_trial_time(ct_trial *trial, const ct_executable *executable, double *seconds,
                              ct_error *error);
