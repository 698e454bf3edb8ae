/* Building, hashing and reading text. */
#pragma once

#include "core/error.h"

/* Text growing in a fixed buffer. What does not fit is cut. */
typedef struct ct_text {
    char *data;
    size_t capacity, length;
} ct_text;

static inline ct_text ct_text_in(char *buffer, size_t capacity)
{
    buffer[0] = '\0';
    return (ct_text){buffer, capacity, 0};
}

CT_PRINTF(2) void ct_append(ct_text *text, const char *format, ...);

/* 64-bit FNV-1a. The cache's names and checksums depend on it, so it never changes. */
uint64_t ct_hash(const char *text, size_t length);

/* Reads as much of a file as fits, and ends it with a zero. Allocates nothing. */
bool ct_read_start(const char *path, char *buffer, size_t capacity);

/* Reads all that is left of `descriptor` and ends it with a zero; free() the result. Gives 0 or
 * an errno, EFBIG if it is longer than `limit`. */
int ct_read_all(int descriptor, size_t limit, char **text, size_t *length);

/* The same for a path, where "-" is standard input. */
int ct_read_file(const char *path, size_t limit, char **text, size_t *length);

/* Gives 0 or an errno. */
int ct_write_all(int descriptor, const char *text, size_t length);
