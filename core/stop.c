/* Ends long work early, when the host cancels or time runs out. */
#include "core/stop.h"

/* The host's callback may be slow: Python's takes the interpreter lock. */
static const double poll_interval = 0.02;

bool ct_stop_poll(ct_stop *stop)
{
    if (!stop)
        return false;
    const double now = ct_now();
    stop->timed_out = now >= stop->deadline;
    if (now >= stop->next_poll && !stop->cancelled) {
        const convtune_callbacks *callbacks = &stop->host->callbacks;
        stop->next_poll = now + poll_interval;
        stop->cancelled = callbacks->cancel && callbacks->cancel(callbacks->user);
        if (stop->heartbeat)
            stop->heartbeat(stop->heartbeat_arg);
    }
    return stop->cancelled || stop->timed_out;
}

convtune_status ct_stop_check(ct_stop *stop, ct_error *error)
{
    if (!ct_stop_poll(stop))
        return CONVTUNE_OK;
    return ct_fail(error, CONVTUNE_CANCELLED, stop->cancelled ? "cancelled" : "out of time");
}
