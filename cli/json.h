/* JSON Lines on standard output: ct_json_begin(), some fields, then ct_json_end(). */
#pragma once

#include <stdbool.h>
#include <stdint.h>

void ct_json_begin(void);

/* NULL gives null, and a byte that is not UTF-8 gives U+FFFD. */
void ct_json_string(const char *key, const char *value);
void ct_json_int(const char *key, int64_t value);
void ct_json_bool(const char *key, bool value);

/* Inf and NaN give null. */
void ct_json_real(const char *key, double value);

/* The library marks an unknown time or size as negative; these then give null. */
void ct_json_seconds(const char *key, double seconds);
void ct_json_bytes(const char *key, int64_t bytes);

/* Flushes the row. False if standard output has failed. */
bool ct_json_end(void);
