/* The side of `tune` and `explain` that holds the context and measures. */
#pragma once

#include "cli/options.h"
#include "cli/worker/messages.h"

/* As argv[1], makes `convtune` a worker whose supervisor is at the socket on standard input. */
#define CT_WORKER_FLAG "--worker"

typedef struct ct_worker {
    const ct_options *options;
    bool supervised; /* in a process of its own, so a crash or a hang is survived */
    void (*reply)(void *user, const ct_reply *reply);
    void *user;
    convtune_context *context;
} ct_worker;

void ct_worker_serve(ct_worker *worker, const ct_worker_request *request);
void ct_worker_close(ct_worker *worker);

/* A worker process's main(), given the arguments from CT_WORKER_FLAG on. */
int ct_worker_main(int argc, char **argv);
