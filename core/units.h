/* Sizes and durations as people write them, whatever the host's locale. */
#pragma once

#include "core/error.h"

convtune_status ct_parse_size(const char *text, int64_t *bytes, ct_error *error);
convtune_status ct_parse_duration(const char *text, double *seconds, ct_error *error);

typedef struct ct_size_text {
    char text[24];
} ct_size_text;

/* Such as "512 B" or "6.1 MiB". */
ct_size_text ct_format_size(int64_t bytes);
