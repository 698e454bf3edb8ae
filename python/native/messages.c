/* A bounded queue of warnings. It has no lock, so a fork cannot leave one held. */
#include <Python.h>

#include "python/native/messages.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>

enum { MOST_WARNINGS = 64, MESSAGE_BYTES = 2048 };

static _Atomic(char *) queue[MOST_WARNINGS];
static atomic_bool has_warnings;

void ct_queue_warning(const char *format, ...)
{
    char *message = malloc(MESSAGE_BYTES);
    if (!message)
        return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, MESSAGE_BYTES, format, arguments);
    va_end(arguments);
    for (int i = 0; i < MOST_WARNINGS && message; i++)
        message = atomic_exchange(&queue[i], message);
    free(message);
    has_warnings = true;
}

static int issue(const char *message)
{
    PyObject *module = PyImport_ImportModule("convtune._warnings");
    PyObject *text = module ? PyUnicode_DecodeFSDefault(message) : NULL;
    PyObject *result = text ? PyObject_CallMethod(module, "warn_once", "O", text) : NULL;
    const bool failed = !result;
    Py_XDECREF(result);
    Py_XDECREF(text);
    Py_XDECREF(module);
    return failed ? -1 : 0;
}

int ct_issue_warnings(void)
{
    if (!has_warnings)
        return 0;
    has_warnings = false;
    int status = 0;
    for (int i = MOST_WARNINGS - 1; i >= 0 && status == 0; i--) {
        char *message = atomic_exchange(&queue[i], NULL);
        status = message ? issue(message) : 0;
        free(message);
    }
    if (status != 0)
        has_warnings = true;
    return status;
}

static int issue_pending(void *unused)
{
    (void)unused;
    return ct_issue_warnings();
}

void ct_issue_warnings_later(void)
{
    if (has_warnings && Py_IsInitialized())
        Py_AddPendingCall(issue_pending, NULL);
}
