/* JSON Lines on standard output. */
#include "cli/json.h"

#include "cli/output.h"
#include "cli/progress.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

static bool first_field;

static void write_string(const char *text)
{
    putchar('"');
    while (*text) {
        const int length = ct_utf8_length(text);
        if (length == 0)
            fputs("\\ufffd", stdout);
        else if (*text == '"' || *text == '\\')
            printf("\\%c", *text);
        else if ((unsigned char)*text < ' ')
            printf("\\u%04x", *text);
        else
            fwrite(text, 1, length, stdout);
        text += length ? length : 1;
    }
    putchar('"');
}

static void write_field(const char *key, const char *literal)
{
    fputs(first_field ? "" : ", ", stdout);
    first_field = false;
    write_string(key);
    printf(": %s", literal);
}

void ct_json_begin(void)
{
    ct_progress_hide();
    putchar('{');
    first_field = true;
}

void ct_json_string(const char *key, const char *value)
{
    write_field(key, value ? "" : "null");
    if (value)
        write_string(value);
}

void ct_json_int(const char *key, int64_t value)
{
    write_field(key, "");
    printf("%" PRId64, value);
}

void ct_json_bool(const char *key, bool value) { write_field(key, value ? "true" : "false"); }

void ct_json_real(const char *key, double value)
{
    write_field(key, isfinite(value) ? "" : "null");
    if (isfinite(value))
        printf("%.9g", value);
}

void ct_json_seconds(const char *key, double seconds)
{
    ct_json_real(key, seconds < 0 ? NAN : seconds);
}

void ct_json_bytes(const char *key, int64_t bytes)
{
    if (bytes < 0)
        write_field(key, "null");
    else
        ct_json_int(key, bytes);
}

bool ct_json_end(void)
{
    puts("}");
    return ct_flush_output();
}
