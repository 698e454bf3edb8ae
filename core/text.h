/* Building and hashing text. */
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
