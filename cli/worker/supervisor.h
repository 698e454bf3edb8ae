/* Plans rows in worker processes, and outlives the candidates that crash or hang in them. It makes
 * no context itself, so it holds nothing on a GPU. */
#pragma once

#include "cli/rows.h"
#include "cli/worker/link.h"

typedef struct ct_row_visitor {
    void *user;
    bool want_candidates;
    /* Once the device is open. */
    void (*begin)(void *user, const convtune_context_info *context);
    /* For each row that got a plan. False, for failed output, ends the run. */
    bool (*visit)(void *user, const ct_row *row, const ct_answer *answer);
} ct_row_visitor;

/* Returns the exit status, having said what went wrong. A row that cannot be planned at all makes
 * that CT_EXIT_FAILED, and the other rows are still planned. */
int ct_supervise(const ct_invocation *invocation, const ct_rows *rows,
                 const ct_row_visitor *visitor);
