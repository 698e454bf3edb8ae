/* A convolution as a log describes it, and the way from there to a problem line. */
#pragma once

#include "cli/import/import.h"
#include "cli/output.h"

enum { CT_MAX_DIMENSIONS = CONVTUNE_MAX_RANK + 2 };
/* Sums of a few products of such numbers cannot overflow. */
enum { CT_LARGEST_NUMBER = 1000000000 };
enum { CT_SEEN_X, CT_SEEN_W, CT_SEEN_Y, CT_SEEN_TENSORS };

/* Where in the log a reader is. */
typedef struct ct_log_place {
    const ct_import_sink *sink;
    int64_t line_number;
    const char *tool;
} ct_log_place;

typedef struct ct_seen_tensor {
    const char *dtype; /* NULL if the log does not say */
    bool ordered;      /* likewise false */
    /* Logical dimensions (n, c, spatial; or k, c, spatial), outermost in memory first. */
    int order[CT_MAX_DIMENSIONS];
    unsigned mirrored; /* bit i if logical dimension i is read backwards */
} ct_seen_tensor;

typedef struct ct_seen_axis {
    int64_t in, out, filter, stride, dilation, pad_low, pad_high;
} ct_seen_axis;

/* Always in terms of the forward convolution. Numbers come from ct_scan_number(). */
typedef struct ct_logged_conv {
    int rank;
    int64_t n, c, k, groups;
    ct_seen_axis axes[CONVTUNE_MAX_RANK];
    unsigned passes; /* bit 1 << pass for each; 0 if the log does not say */
    ct_seen_tensor tensors[CT_SEEN_TENSORS];
    bool bias; /* this and the activation belong to `fused_pass` alone */
    const char *bias_dtype, *activation, *math;
    convtune_pass fused_pass;
    char name[128];
    bool is_mention; /* see ct_import_sink */
} ct_logged_conv;

/* Tells the sink, and returns false. */
CT_FORMAT(2) bool ct_refuse(const ct_log_place *place, const char *format, ...);

/* Hands the sink its problem lines, or refuses it if the library does. */
void ct_report_conv(const ct_log_place *place, const ct_logged_conv *seen);

/* A decimal within CT_LARGEST_NUMBER either way. Advances `*at` past it. */
bool ct_scan_number(const char **at, int64_t *number);

/* Advances `*at` past `prefix`, if it starts with that. */
bool ct_skip(const char **at, const char *prefix);

/* The library's name for a type that is called so, or NULL. */
const char *ct_known_dtype(const char *name, size_t length);

/* Sets a tensor's order to channels last or channels first. */
void ct_set_layout(ct_seen_tensor *tensor, int rank, convtune_layout layout);

/* The input positions that one output covers. */
static inline int64_t ct_axis_window(const ct_seen_axis *axis)
{
    return (axis->filter - 1) * axis->dilation + 1;
}

/* The output size that the other fields give; 0 if the filter does not fit. */
int64_t ct_axis_output(const ct_seen_axis *axis);

/* Turns a transposed convolution's passes and channels into those of the convolution whose data
 * gradient it is. Its axes must be that convolution's already. */
void ct_untranspose(ct_logged_conv *seen);
