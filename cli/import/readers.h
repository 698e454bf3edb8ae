/* One reader for each tool. Each is shown every line, and skips those that are not its own. */
#pragma once

#include "cli/import/logged_conv.h"

/* XLA: `names` maps the instructions of the present computation to their definitions. */
typedef struct ct_hlo_scope {
    void *names;
} ct_hlo_scope;

/* Notes the instruction that `line` defines, if any. The line must outlast the scope. Without
 * `replace`, an earlier definition of that name stays. */
void ct_hlo_define(ct_hlo_scope *scope, const char *line, bool replace);
bool ct_hlo_ends_scope(const char *line);
void ct_hlo_forget(ct_hlo_scope *scope);
void ct_read_xla(ct_log_place place, const ct_hlo_scope *scope, const char *line);

/* benchdnn: the options in force, which in a batch file carry over from line to line. */
enum { CT_BENCHDNN_OPTIONS = 12 };
typedef struct ct_benchdnn_state {
    enum { CT_DRIVER_UNNAMED, CT_DRIVER_CONV, CT_DRIVER_DECONV, CT_DRIVER_OTHER } driver;
    char values[CT_BENCHDNN_OPTIONS][128];
    char obstacle[128]; /* an option that changes the problem in a way that we cannot follow */
} ct_benchdnn_state;

void ct_read_benchdnn(ct_log_place place, ct_benchdnn_state *batch, const char *line);

/* The library's name for a post-op of oneDNN's, or NULL. */
const char *ct_onednn_activation(const char *post_op);

void ct_read_miopen(ct_log_place place, const char *line);

void ct_read_onednn_verbose(ct_log_place place, const char *line);

typedef struct ct_log_line {
    const char *text;
    int64_t number;
} ct_log_line;

/* Reads the dumps that start in the first of these lines. */
void ct_read_pytorch_dump(ct_log_place place, const ct_log_line *lines, size_t count);
