/* A convolution as a log describes it, and the way from there to a problem line. */
#include "cli/import/logged_conv.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

typedef struct line_text {
    char text[1536];
} line_text;

CT_FORMAT(2) static void append(line_text *line, const char *format, ...)
{
    const size_t used = strlen(line->text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line->text + used, sizeof line->text - used, format, arguments);
    va_end(arguments);
}

bool ct_refuse(const ct_log_place *place, const char *format, ...)
{
    char cause[1024];
    const int used = snprintf(cause, sizeof cause, "%s: ", place->tool);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause + used, sizeof cause - used, format, arguments);
    va_end(arguments);
    place->sink->refused(place->sink->user, place->line_number, cause);
    return false;
}

bool ct_skip(const char **at, const char *prefix)
{
    const bool there = strncmp(*at, prefix, strlen(prefix)) == 0;
    *at += there ? strlen(prefix) : 0;
    return there;
}

bool ct_scan_number(const char **at, int64_t *number)
{
    const char *digit = *at;
    const bool negative = ct_skip(&digit, "-");
    if (!isdigit((unsigned char)*digit))
        return false;
    int64_t value = 0;
    for (; isdigit((unsigned char)*digit); digit++)
        if ((value = value * 10 + (*digit - '0')) > CT_LARGEST_NUMBER)
            return false;
    *number = negative ? -value : value;
    *at = digit;
    return true;
}

const char *ct_known_dtype(const char *name, size_t length)
{
    static const char *const names[] = {"f32", "f16", "bf16", "f64"};
    for (int i = 0; i < CT_LENGTH(names); i++)
        if (strlen(names[i]) == length && memcmp(names[i], name, length) == 0)
            return names[i];
    return NULL;
}

void ct_set_layout(ct_seen_tensor *tensor, int rank, convtune_layout layout)
{
    tensor->ordered = true;
    for (int i = 0; i < rank + 2; i++)
        tensor->order[i] = layout == CONVTUNE_NCHW || i == 0 ? i : i == rank + 1 ? 1 : i + 1;
}

int64_t ct_axis_output(const ct_seen_axis *axis)
{
    const int64_t slack = axis->in + axis->pad_low + axis->pad_high - ct_axis_window(axis);
    return slack < 0 || axis->stride < 1 ? 0 : slack / axis->stride + 1;
}

void ct_untranspose(ct_logged_conv *seen)
{
    const ct_logged_conv was = *seen;
    const unsigned fwd = 1U << CONVTUNE_FWD, dgrad = 1U << CONVTUNE_DGRAD;
    seen->c = was.k;
    seen->k = was.c;
    seen->tensors[CT_SEEN_X] = was.tensors[CT_SEEN_Y];
    seen->tensors[CT_SEEN_Y] = was.tensors[CT_SEEN_X];
    seen->passes = (was.passes & ~(fwd | dgrad)) | (was.passes & fwd ? dgrad : 0) |
                   (was.passes & dgrad ? fwd : 0);
    seen->fused_pass = CONVTUNE_DGRAD;
}

static void get_sizes(const ct_logged_conv *seen, int role, int64_t *sizes)
{
    sizes[0] = role == CT_SEEN_W ? seen->k : seen->n;
    sizes[1] = role == CT_SEEN_W ? seen->c / seen->groups : role == CT_SEEN_X ? seen->c : seen->k;
    for (int d = 0; d < seen->rank; d++) {
        const ct_seen_axis *axis = &seen->axes[d];
        sizes[d + 2] = role == CT_SEEN_W ? axis->filter : role == CT_SEEN_X ? axis->in : axis->out;
    }
}

/* They wrap round for a tensor beyond 64 bits, which the library then refuses for its size. */
static void get_strides(const ct_seen_tensor *tensor, const int64_t *sizes, int rank,
                        int64_t *strides)
{
    uint64_t stride = 1;
    for (int i = rank + 1; i >= 0; i--) {
        const bool is_mirrored = tensor->mirrored & 1U << tensor->order[i];
        strides[tensor->order[i]] = (int64_t)(is_mirrored ? -stride : stride);
        stride *= (uint64_t)sizes[tensor->order[i]];
    }
}

/* Where a dimension of size 1 lies in memory makes no difference. */
static bool has_layout(const ct_logged_conv *seen, int role, convtune_layout layout)
{
    if (!seen->tensors[role].ordered)
        return true;
    int64_t sizes[CT_MAX_DIMENSIONS] = {0}, strides[CT_MAX_DIMENSIONS] = {0},
            packed[CT_MAX_DIMENSIONS] = {0};
    ct_seen_tensor model = {0};
    ct_set_layout(&model, seen->rank, layout);
    get_sizes(seen, role, sizes);
    get_strides(&seen->tensors[role], sizes, seen->rank, strides);
    get_strides(&model, sizes, seen->rank, packed);
    for (int i = 0; i < seen->rank + 2; i++)
        if (sizes[i] > 1 && strides[i] != packed[i])
            return false;
    return true;
}

/* The layout that leaves the fewest tensors needing strides, and then the one that x names. */
static convtune_layout choose_layout(const ct_logged_conv *seen)
{
    const ct_seen_tensor *x = &seen->tensors[CT_SEEN_X];
    int lead = 0;
    for (int role = 0; role < CT_SEEN_TENSORS; role++)
        lead += has_layout(seen, role, CONVTUNE_NCHW) - has_layout(seen, role, CONVTUNE_NHWC);
    return lead > 0 || (lead == 0 && x->ordered && x->order[1] == 1) ? CONVTUNE_NCHW
                                                                     : CONVTUNE_NHWC;
}

static void append_list(line_text *line, const char *key, const int64_t *values, int count)
{
    append(line, " %s", key);
    for (int i = 0; i < count; i++)
        append(line, "%s%" PRId64, i ? "x" : "=", values[i]);
}

/* Left out if it is the default, and given once if it is the same in every dimension. */
static void append_step(line_text *line, const char *key, const int64_t *values, int rank)
{
    const bool uniform = memcmp(values, values + 1, (rank - 1) * sizeof *values) == 0;
    if (!uniform || values[0] != 1)
        append_list(line, key, values, uniform ? 1 : rank);
}

static void append_padding(line_text *line, const ct_seen_axis *axes, int rank)
{
    bool uniform = true;
    for (int d = 1; d < rank; d++)
        uniform &= axes[d].pad_low == axes[0].pad_low && axes[d].pad_high == axes[0].pad_high;
    if (uniform && axes[0].pad_low == 0 && axes[0].pad_high == 0)
        return;
    for (int d = 0; d < (uniform ? 1 : rank); d++) {
        append(line, "%s%" PRId64, d ? "x" : " pad=", axes[d].pad_low);
        if (axes[d].pad_high != axes[d].pad_low)
            append(line, ":%" PRId64, axes[d].pad_high);
    }
}

static void append_shape(line_text *line, const ct_logged_conv *seen)
{
    int64_t x[CT_MAX_DIMENSIONS] = {0}, w[CT_MAX_DIMENSIONS] = {0};
    int64_t strides[CONVTUNE_MAX_RANK] = {0}, dilations[CONVTUNE_MAX_RANK] = {0};
    get_sizes(seen, CT_SEEN_X, x);
    get_sizes(seen, CT_SEEN_W, w);
    for (int d = 0; d < seen->rank; d++) {
        strides[d] = seen->axes[d].stride;
        dilations[d] = seen->axes[d].dilation;
    }
    append(line, "conv n=%" PRId64 " c=%" PRId64, seen->n, seen->c);
    append_list(line, "in", x + 2, seen->rank);
    append(line, " k=%" PRId64, seen->k);
    append_list(line, "filter", w + 2, seen->rank);
    append_step(line, "stride", strides, seen->rank);
    append_padding(line, seen->axes, seen->rank);
    append_step(line, "dilation", dilations, seen->rank);
    append_step(line, "groups", &seen->groups, 1);
}

/* What the log leaves open is left out, for --dtype and --layout to settle. */
static void append_tensors(line_text *line, const ct_logged_conv *seen)
{
    static const char *const stride_keys[] = {"x_strides", "w_strides", "y_strides"};
    const ct_seen_tensor *tensors = seen->tensors;
    const convtune_layout layout = choose_layout(seen);
    if (tensors[CT_SEEN_X].dtype)
        append(line, " dtype=%s", tensors[CT_SEEN_X].dtype);
    if (tensors[CT_SEEN_X].ordered || tensors[CT_SEEN_W].ordered || tensors[CT_SEEN_Y].ordered)
        append(line, " layout=%s", layout == CONVTUNE_NCHW ? "nchw" : "nhwc");
    for (int role = 0; role < CT_SEEN_TENSORS; role++) {
        if (tensors[role].dtype != tensors[CT_SEEN_X].dtype)
            append(line, " %c_dtype=%s", "xwy"[role], tensors[role].dtype);
        if (has_layout(seen, role, layout))
            continue;
        int64_t sizes[CT_MAX_DIMENSIONS] = {0}, strides[CT_MAX_DIMENSIONS] = {0};
        get_sizes(seen, role, sizes);
        get_strides(&tensors[role], sizes, seen->rank, strides);
        append_list(line, stride_keys[role], strides, seen->rank + 2);
    }
}

static line_text make_line(const ct_logged_conv *seen, unsigned passes, bool fused)
{
    static const char *const pass_names[] = {"fwd", "dgrad", "wgrad"};
    line_text line = {""};
    append_shape(&line, seen);
    append_tensors(&line, seen);
    for (int pass = 0, listed = 0; pass < CT_LENGTH(pass_names); pass++)
        if (passes & 1U << pass)
            append(&line, "%s%s", listed++ ? "," : " pass=", pass_names[pass]);
    if (seen->math)
        append(&line, " math=%s", seen->math);
    if (fused && seen->bias)
        append(&line, " bias=1");
    if (fused && seen->bias_dtype && seen->bias_dtype != seen->tensors[CT_SEEN_Y].dtype)
        append(&line, " bias_dtype=%s", seen->bias_dtype);
    if (fused && seen->activation)
        append(&line, " act=%s", seen->activation);
    return line;
}

static bool report_line(const ct_log_place *place, const line_text *line,
                        const ct_logged_conv *seen)
{
    convtune_workload *workload = NULL;
    convtune_status status = convtune_workload_create(NULL, &workload);
    if (status == CONVTUNE_OK) {
        status = convtune_workload_add_text(workload, "", line->text, strlen(line->text));
        convtune_workload_destroy(workload);
    }
    if (status != CONVTUNE_OK) {
        const char *cause = convtune_last_error();
        ct_skip(&cause, ":1: ");
        return ct_refuse(place, "%s, in: %s", cause, line->text);
    }
    place->sink->found(place->sink->user, place->line_number, line->text, seen->name,
                       seen->is_mention);
    return true;
}

static bool consistent(const ct_log_place *place, const ct_logged_conv *seen)
{
    if (seen->groups < 1)
        return ct_refuse(place, "there are %" PRId64 " groups", seen->groups);
    for (int d = 0; d < seen->rank; d++) {
        const int64_t output = ct_axis_output(&seen->axes[d]);
        if (output > 0 && output != seen->axes[d].out)
            return ct_refuse(place,
                             "the output has size %" PRId64 " in spatial dimension %d, but the "
                             "window gives %" PRId64,
                             seen->axes[d].out, d, output);
    }
    return true;
}

void ct_report_conv(const ct_log_place *place, const ct_logged_conv *seen)
{
    if (!consistent(place, seen))
        return;
    const unsigned passes = seen->passes ? seen->passes : 7;
    const unsigned fused = seen->bias || seen->activation ? passes & 1U << seen->fused_pass : 0;
    line_text line = make_line(seen, fused ? fused : seen->passes, fused);
    if (report_line(place, &line, seen) && fused && passes != fused) {
        line = make_line(seen, passes & ~fused, false);
        report_line(place, &line, seen);
    }
}
