/* Warnings on their way to Python, from threads that do not hold the GIL. */
#ifndef CT_PYTHON_MESSAGES_H
#define CT_PYTHON_MESSAGES_H

__attribute__((format(printf, 1, 2))) void ct_queue_warning(const char *format, ...);

/* Needs the GIL. Returns -1 with an exception set if a filter turns a warning into an error. */
int ct_issue_warnings(void);

/* Has Python's main thread issue them soon. */
void ct_issue_warnings_later(void);

#endif
