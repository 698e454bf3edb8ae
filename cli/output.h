/* Messages, exit statuses and the formatting of numbers, for every command. */
#pragma once

#include "convtune.h"

enum { CT_EXIT_DONE = 0, CT_EXIT_FAILED = 1, CT_EXIT_USAGE = 2, CT_EXIT_INTERRUPTED = 130 };

#define CT_FORMAT(index) __attribute__((format(printf, index, (index) + 1)))
#define CT_LENGTH(array) ((int)(sizeof(array) / sizeof((array)[0])))

/* One line on standard error, after the program's name. Control characters become '?'. */
CT_FORMAT(1) void ct_say(const char *format, ...);

/* Likewise without the name, for "FILE:LINE: cause". */
CT_FORMAT(1) void ct_say_plainly(const char *format, ...);

/* Says convtune_last_error() unless `status` is CONVTUNE_OK, and gives its exit status. */
int ct_exit_after(convtune_status status);
int ct_exit_status(convtune_status status);

/* Likewise for making a context, where `cause` need not name the device. */
int ct_exit_after_opening(const char *device, convtune_status status, const char *cause);

/* Flushes standard output. False from its first failure on, which is said unless the reader has
 * merely gone. */
bool ct_flush_output(void);

/* realloc() for arrays; new elements are not cleared. Exits if memory runs out. */
__attribute__((returns_nonnull)) void *ct_resize(void *memory, size_t count, size_t size);

/* asprintf(), likewise. */
CT_FORMAT(1) __attribute__((returns_nonnull)) char *ct_new_string(const char *format, ...);

/* Bytes in the valid UTF-8 character that `text` starts with; 0 if there is none. */
int ct_utf8_length(const char *text);

/* Short text by value, so that `ct_show_size(bytes).text` can be an argument. */
typedef struct ct_shown {
    char text[32];
} ct_shown;

/* Each gives "-" for a negative or unknown value. */
ct_shown ct_show_seconds(double seconds);
ct_shown ct_show_size(int64_t bytes);
ct_shown ct_show_gflops(double flops, double seconds);

/* "1 row", "2 rows". */
ct_shown ct_show_count(int64_t count, const char *noun);
