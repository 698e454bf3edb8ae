/* `tune --report`: one self-contained HTML page. */
#pragma once

#include "cli/rows.h"
#include "cli/worker/link.h"

typedef struct ct_report ct_report;

/* Makes sure that `path` can be written, without touching it. Else says why and returns NULL. */
ct_report *ct_report_create(const char *path, const ct_rows *rows);
void ct_report_set_device(ct_report *report, const convtune_context_info *context);

/* Once for each of the rows at most. `answer` must hold the candidates. */
void ct_report_add(ct_report *report, const ct_row *row, const ct_answer *answer);

/* Says why, if it fails. */
bool ct_report_write(ct_report *report);
void ct_report_destroy(ct_report *report);
