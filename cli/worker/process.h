/* A worker process as its supervisor sees it: starting, listening with a timeout, and ending. */
#pragma once

#include "cli/worker/messages.h"

#include <sys/types.h>

typedef struct ct_process {
    pid_t pid; /* 0 if there is none */
    int socket;
    bool stopped;    /* by Ctrl-Z or a scheduler */
    bool ended;      /* and reaped; `wait_status` then says how */
    int wait_status; /* as waitpid() gives it */
} ct_process;

typedef enum ct_heard { CT_HEARD_REPLY, CT_HEARD_NOTHING, CT_HEARD_END } ct_heard;

/* Runs this executable afresh, since OpenMP and CUDA do not survive a bare fork. The worker is
 * killed if the caller dies. Returns false with errno set. */
bool ct_process_start(ct_process *process, char **arguments);

/* A worker that has died is found out by listening. */
void ct_process_send(ct_process *process, const ct_worker_request *request);

/* Waits a tenth of a second at most. Adds the wait to `running_seconds`, unless either process
 * spent it stopped. */
ct_heard ct_process_listen(ct_process *process, ct_reply *reply, double *running_seconds);

/* Lets the worker finish for up to `grace_seconds`, then kills it. Sets `wait_status`. */
void ct_process_end(ct_process *process, double grace_seconds);
