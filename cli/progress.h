/* A one-line progress bar on standard error, drawn only if that is a terminal. */
#pragma once

#include <stdint.h>

/* Seconds on a clock that never goes back. */
double ct_wall_seconds(void);

/* Draws at most ten times a second, so call it freely. `activity` is ASCII. */
void ct_progress_show(int64_t done, int64_t total, const char *activity);

/* Erases the bar. Messages, tables and JSON rows do so themselves. */
void ct_progress_hide(void);
