/* One request to a worker, watched until it is answered or the worker is lost. */
#pragma once

#include "cli/worker/process.h"
#include "cli/worker/worker.h"

typedef struct ct_answer {
    ct_opened opened;
    ct_chosen chosen;
    ct_judged *candidates; /* best first */
    int64_t candidate_count;
} ct_answer;

typedef struct ct_link {
    ct_process process;
    ct_worker local; /* used in place of a process if its `options` are set */
    ct_answer answer;

    /* Set these before a request. */
    double hang_seconds; /* the longest that one candidate may run */
    double deadline;     /* of ct_wall_seconds(), when a running candidate is given up */
    int64_t rows_done, row_count;

    /* What came of it. */
    convtune_status status;
    char message[2 * CT_SENTENCE_BYTES]; /* the library's error, or how the worker was lost */
    char running[CT_LABEL_BYTES];        /* the candidate at that moment; "" if none */
    char last_tried[CT_LABEL_BYTES];
    bool answered;

    bool any_started; /* some worker process has got as far as its main() */
    int64_t fallback_warnings;
} ct_link;

typedef enum ct_ending {
    CT_ANSWERED, /* see `status`; after any other ending the worker is gone */
    CT_CRASHED,
    CT_HUNG,
    CT_KILLED,  /* from outside, as when memory runs out: no candidate's fault */
    CT_OVERDUE, /* past the deadline */
    CT_INTERRUPTED,
} ct_ending;

ct_ending ct_link_ask(ct_link *link, const ct_worker_request *request);

/* From now on, serves requests in this process. */
void ct_link_go_local(ct_link *link, const ct_options *options);
bool ct_link_is_up(const ct_link *link);
void ct_link_close(ct_link *link);
