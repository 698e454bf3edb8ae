/* A one-line progress bar on standard error, drawn only if that is a terminal. */
#include "cli/progress.h"

#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

enum { BAR_CELLS = 20 };

static bool visible;

double ct_wall_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* 0 for a file, a dumb terminal, or a background job, whose bar would overwrite the prompt. */
static int terminal_columns(void)
{
    const char *kind = getenv("TERM");
    struct winsize window;
    if ((kind && strcmp(kind, "dumb") == 0) || ioctl(STDERR_FILENO, TIOCGWINSZ, &window) != 0)
        return 0;
    const pid_t foreground = tcgetpgrp(STDERR_FILENO);
    if (foreground > 0 && foreground != getpgrp())
        return 0;
    return window.ws_col ? window.ws_col : 80;
}

void ct_progress_show(int64_t done, int64_t total, const char *activity)
{
    static double started, drawn;
    const double now = ct_wall_seconds();
    if (started == 0)
        started = now;
    if (visible && now - drawn < 0.1)
        return;
    const int columns = terminal_columns();
    if (columns == 0 || total == 0)
        return;

    char bar[BAR_CELLS + 1] = "", line[512];
    for (int cell = 0; cell < BAR_CELLS; cell++)
        bar[cell] = cell < done * BAR_CELLS / total ? '#' : '.';
    const int elapsed = (int)(now - started);
    snprintf(line, sizeof line, "[%s] %" PRId64 "/%" PRId64 "  %d:%02d  %s", bar, done, total,
             elapsed / 60, elapsed % 60, activity);
    /* A line that wrapped could not be erased, so leave room for the echo of "^C" too. */
    fprintf(stderr, "\r%.*s\033[K", columns > 3 ? columns - 3 : 0, line);
    visible = true;
    drawn = now;
}

void ct_progress_hide(void)
{
    if (visible)
        fputs("\r\033[K", stderr);
    visible = false;
}
