/* Finds the convolutions in another tool's log. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct ct_import_sink {
    void *user;
    /* A problem line that the library accepts. `name` is what the log calls it, or "". A mention
     * tells that the job has the problem, and not that it ran once more. */
    void (*found)(void *user, int64_t line_number, const char *problem, const char *name,
                  bool is_mention);
    /* A convolution, or a part of one, that no problem line can represent. */
    void (*refused)(void *user, int64_t line_number, const char *cause);
} ct_import_sink;

/* `text` may hold any bytes, and needs no terminator. Reports in the order of the text. */
void ct_import_text(const char *text, size_t length, const ct_import_sink *sink);
