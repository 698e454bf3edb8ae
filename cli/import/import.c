/* Splits a log into lines and shows each to every tool's reader. */
#include "cli/import/readers.h"

#include <stdlib.h>
#include <string.h>

typedef struct log_lines {
    char *storage;
    ct_log_line *at;
    size_t count;
} log_lines;

/* The length of a terminal's colour code at `text`, or 0. */
static size_t colour_code_length(const char *text, size_t length)
{
    if (length < 3 || text[0] != '\033' || text[1] != '[')
        return 0;
    size_t end = 2;
    while (end < length - 1 && (text[end] == ';' || (text[end] >= '0' && text[end] <= '9')))
        end++;
    return text[end] == 'm' ? end + 1 : 0;
}

/* A carriage return alone ends a line too, as after a progress bar. */
static bool ends_line(const char *text, size_t length)
{
    return text[0] == '\n' || (text[0] == '\r' && length > 1 && text[1] != '\n' && text[1] != '\r');
}

/* Drops what a paste picks up: colours and carriage returns. Other control
 * characters and no-break spaces become spaces, and a backslash at a line's end joins the next. */
static log_lines split(const char *text, size_t length)
{
    size_t breaks = 0;
    for (size_t i = 0; i < length; i++)
        breaks += ends_line(text + i, length - i);
    /* Lines are numbered by their line feeds, as grep does, unless there are none. */
    const char counted = memchr(text, '\n', length) ? '\n' : '\r';
    log_lines lines = {.storage = ct_resize(NULL, length + 1, 1),
                       .at = ct_resize(NULL, breaks + 1, sizeof(ct_log_line))};
    char *out = lines.storage;
    int64_t number = 1;
    lines.at[lines.count++] = (ct_log_line){out, number};
    for (size_t i = 0; i < length; i++) {
        const size_t colour = colour_code_length(text + i, length - i);
        const bool is_end = ends_line(text + i, length - i);
        number += text[i] == counted;
        if (colour) {
            i += colour - 1;
        } else if (is_end && out > lines.storage && out[-1] == '\\') {
            out[-1] = ' ';
        } else if (is_end) {
            *out++ = '\0';
            lines.at[lines.count++] = (ct_log_line){out, number};
        } else if (text[i] == '\xc2' && i + 1 < length && text[i + 1] == '\xa0') {
            *out++ = ' ';
            i++;
        } else if (text[i] != '\r') {
            *out++ = (unsigned char)text[i] < ' ' ? ' ' : text[i];
        }
    }
    *out = '\0';
    return lines;
}

/* True if the line holds a convolution in StableHLO, which no reader knows. */
static bool refuse_stablehlo(ct_log_place place, const char *line)
{
    place.tool = "StableHLO";
    return strstr(line, "hlo.convolution") && strstr(line, "tensor<") &&
           !ct_refuse(&place, "this format is not read, here or below; dump HLO text instead");
}

void ct_import_text(const char *text, size_t length, const ct_import_sink *sink)
{
    const log_lines lines = split(text, length);
    ct_hlo_scope scope = {0};
    ct_benchdnn_state batch = {0};
    bool met_stablehlo = false;
    for (size_t i = 0, scope_end = 0; i < lines.count; i++) {
        /* An operand is its latest definition above, or failing that its first below. */
        if (i == scope_end) {
            ct_hlo_forget(&scope);
            do
                ct_hlo_define(&scope, lines.at[scope_end].text, false);
            while (!ct_hlo_ends_scope(lines.at[scope_end++].text) && scope_end < lines.count);
        }
        const char *line = lines.at[i].text;
        const ct_log_place place = {.sink = sink, .line_number = lines.at[i].number};
        ct_read_xla(place, &scope, line);
        ct_hlo_define(&scope, line, true);
        ct_read_benchdnn(place, &batch, line);
        ct_read_miopen(place, line);
        ct_read_onednn_verbose(place, line);
        ct_read_pytorch_dump(place, &lines.at[i], lines.count - i);
        met_stablehlo = met_stablehlo || refuse_stablehlo(place, line);
    }
    ct_hlo_forget(&scope);
    free(lines.at);
    free(lines.storage);
}
