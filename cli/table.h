/* Aligned tables on standard output. */
#pragma once

#include "cli/output.h"

enum { CT_MAX_COLUMNS = 24 };

typedef struct ct_column {
    const char *title; /* a table whose first title is NULL has no heading */
    bool right;        /* aligned to the right, as numbers are */
    int width;         /* at least; it grows to fit the cells */
} ct_column;

/* Start with `ct_table table = {.columns = {{.title = "problem"}, ...}, .column_count = N}`. */
typedef struct ct_table {
    ct_column columns[CT_MAX_COLUMNS];
    int column_count;
    int indent;

    char **cells; /* not yet printed */
    size_t cell_count;
    bool started;
} ct_table;

/* Appends the next cell. Rows fill from the left, and each needs all its cells. */
CT_FORMAT(2) void ct_table_cell(ct_table *table, const char *format, ...);

/* Prints and frees the cells so far, after the heading the first time. Call it once for a snug
 * table, or after each row with widths set beforehand. False if standard output has failed. */
bool ct_table_flush(ct_table *table);
