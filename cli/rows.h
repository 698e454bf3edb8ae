/* The rows that one command works on: the workloads' lines and passes, or a shard of them. */
#pragma once

#include "cli/commands.h"

typedef struct ct_row {
    const convtune_problem *problem;
    const convtune_problem_info *info;
    int64_t count;
    const char *source;
    int64_t line_number;
    char *label; /* for tables: the line without its pass, and without ct_rows.shared */
} ct_row;

typedef struct ct_rows {
    convtune_workload *workload;
    ct_row *at; /* in input order */
    int64_t length;
    char shared[128]; /* words such as " dtype=f32" that every line has */
    int label_width;
} ct_rows;

/* Reads the operands. Says what is wrong and returns false on bad input. */
bool ct_rows_load(ct_rows *rows, const ct_invocation *invocation);
void ct_rows_destroy(ct_rows *rows);

/* The line above a table: the device, and what the labels leave out. */
void ct_rows_print_heading(const ct_rows *rows, const convtune_context_info *context);

/* Says "FILE:LINE: problem: message". */
void ct_row_complain(const ct_row *row, const char *message);
