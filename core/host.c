/* The log and the clock. */
#include "core/host.h"

#include <stdarg.h>
#include <stdio.h>
#include <time.h>

void ct_log(const ct_host *host, convtune_log_level level, const char *format, ...)
{
    if (level > host->log_level)
        return;
    char message[4 * CT_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    if (host->callbacks.log)
        host->callbacks.log(host->callbacks.user, level, message);
    else
        fprintf(stderr, "convtune: %s%s\n", level == CONVTUNE_LOG_WARNING ? "warning: " : "",
                message);
}

double ct_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}
