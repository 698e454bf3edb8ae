/* Formats a finding for `convtune doctor`. */
#include "core/device.h"

#include <stdarg.h>
#include <stdio.h>

void ct_report_finding(const ct_findings *findings, const char *topic, convtune_health health,
                       const char *remedy, const char *format, ...)
{
    static const char *const health_names[] = {"ok", "absent", "broken"};
    char summary[2 * CT_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(summary, sizeof summary, format, arguments);
    va_end(arguments);
    const convtune_finding finding = {topic, health, health_names[health], summary, remedy};
    findings->report(findings->user, &finding);
}
