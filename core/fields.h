/* Splits a problem line into its keys and values, forgiving the ways that people type them. */
#pragma once

#include "core/notation.h"

enum { CT_MAX_FIELDS = 40 };

typedef struct ct_fields {
    char text[CT_MAX_INPUT_LINE + 1];
    const char *operation; /* the first word; NULL for a blank line */
    const char *keys[CT_MAX_FIELDS], *values[CT_MAX_FIELDS];
    int count;
} ct_fields;

/* Drops the comment and gives lower-case ASCII. No key comes twice, and no value is empty. */
convtune_status ct_split_fields(const char *text, size_t length, ct_fields *fields,
                                ct_error *error);

/* NULL if the line lacks the key. */
const char *ct_field(const ct_fields *fields, const char *key);
