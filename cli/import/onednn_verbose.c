/* Reads oneDNN's verbose log. Its fields vary by version, so they are found by what they hold:
 *
 *     ...,exec,cpu,convolution,IMPLEMENTATION,DIRECTION,TENSORS,ATTRIBUTES,alg:...,SHAPE,TIME */
#include "cli/import/benchdnn_shape.h"
#include "cli/import/readers.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { FIELD_BYTES = 1024, BIAS = CT_SEEN_TENSORS, TENSORS };

typedef struct field {
    char text[FIELD_BYTES];
} field;

/* The text up to one of `ends`. Advances `*at` past both. */
static field next_field(const char **at, const char *ends)
{
    field next;
    const size_t length = strcspn(*at, ends);
    snprintf(next.text, sizeof next.text, "%.*s", (int)strnlen(*at, length), *at);
    *at += length + ((*at)[length] != '\0');
    return next;
}

/* Advances to the implementation. False if the line is of another primitive, or only a remark. */
static bool read_head(const char **at, bool *ran, bool *transposed)
{
    /* A version, a timestamp, "primitive", the operation and the engine may come first. */
    enum { MOST_FIELDS = 6 };
    bool made = false;
    for (int i = 0; i < MOST_FIELDS; i++) {
        const field next = next_field(at, ",");
        *transposed = strcmp(next.text, "deconvolution") == 0;
        if (*transposed || strcmp(next.text, "convolution") == 0)
            return *ran || made;
        *ran |= strcmp(next.text, "exec") == 0;
        made |= strcmp(next.text, "create") == 0 || strstr(next.text, "create:cache_") == next.text;
    }
    return false;
}

static bool read_direction(const ct_log_place *place, const char *at, ct_logged_conv *seen)
{
    if (ct_skip(&at, "forward"))
        seen->passes = 1U << CONVTUNE_FWD;
    else if (ct_skip(&at, "backward_data"))
        seen->passes = 1U << CONVTUNE_DGRAD;
    else if (ct_skip(&at, "backward_weights"))
        seen->passes = 1U << CONVTUNE_WGRAD;
    else
        return ct_refuse(place, "'%.30s' is no direction; was the line wrapped or cut?", at);
    return true;
}

/* A blocked tag such as aBcd16b is what oneDNN makes of a channels-first tensor. Where it chose
 * channels last by itself, the job's own layout is unknown. */
static void read_layout(const char *tag, bool is_own_choice, ct_logged_conv *seen)
{
    const bool first = strncasecmp(tag, "abc", 3) == 0 || strncasecmp(tag, "nc", 2) == 0;
    const bool last = strncmp(tag, "acb", 3) == 0 || strncmp(tag, "acd", 3) == 0 ||
                      (tag[0] == 'n' && strchr("dhw", tag[1]) && tag[1]);
    if (seen->tensors[CT_SEEN_X].ordered || !(first || (last && !is_own_choice)))
        return;
    for (int role = 0; role < CT_SEEN_TENSORS; role++)
        ct_set_layout(&seen->tensors[role], seen->rank, first ? CONVTUNE_NCHW : CONVTUNE_NHWC);
}

/* As in src:f32:a:blocked:acdb::f0 or diff_src_f32::blocked:abcd:f0, and before 1.0 fsrc:nchw. */
static bool read_tensor(const ct_log_place *place, const char *at, ct_logged_conv *seen)
{
    static const char *const names[TENSORS] = {"src", "wei", "dst", "bia"};
    const bool has_type = !ct_skip(&at, "f");
    ct_skip(&at, "diff_");
    int role = 0;
    while (role < TENSORS && !ct_skip(&at, names[role]))
        role++;
    if (role == TENSORS || !(ct_skip(&at, ":") || ct_skip(&at, "_")) || ct_skip(&at, "fused") ||
        ct_skip(&at, "undef"))
        return true;
    const char *dtype = NULL;
    bool is_own_choice = false;
    if (has_type) {
        const field type = next_field(&at, ":");
        if (!(dtype = ct_known_dtype(type.text, strlen(type.text))))
            return ct_refuse(place, "the type %.20s is not supported", type.text);
        is_own_choice = *at == 'a';
        next_field(&at, ":");
        next_field(&at, ":");
    }
    if (role == BIAS) {
        seen->bias = seen->passes == 1U << CONVTUNE_FWD;
        seen->bias_dtype = dtype;
        return true;
    }
    seen->tensors[role].dtype = dtype;
    if (role != CT_SEEN_W)
        read_layout(at, is_own_choice, seen);
    return true;
}

static bool read_tensors(const ct_log_place *place, const char *at, ct_logged_conv *seen)
{
    while (*at) {
        const field tensor = next_field(&at, " ");
        if (!read_tensor(place, tensor.text, seen))
            return false;
    }
    const ct_seen_tensor *tensors = seen->tensors;
    return (!tensors[CT_SEEN_X].dtype == !tensors[CT_SEEN_W].dtype &&
            !tensors[CT_SEEN_X].dtype == !tensors[CT_SEEN_Y].dtype) ||
           ct_refuse(place, "the type of a tensor is missing");
}

/* The job ran the convolution, so what cannot be represented beside it is only left out. */
static void read_attributes(const ct_log_place *place, const char *attributes, ct_logged_conv *seen)
{
    const char *at = strstr(attributes, "post-ops:");
    at = at ? at : strstr(attributes, "post_ops:");
    if (at) {
        at += strlen("post-ops:");
        const bool is_quoted = ct_skip(&at, "'");
        field post_ops = next_field(&at, " '");
        const size_t length = strlen(post_ops.text);
        if (is_quoted && length > 0 && post_ops.text[length - 1] == ';')
            post_ops.text[length - 1] = '\0';
        if (!(seen->activation = ct_onednn_activation(post_ops.text)))
            ct_refuse(place, "the post-op %.60s is left out", post_ops.text);
    }
    if (strstr(attributes, "fpmath:tf32"))
        seen->math = "tf32";
    else if (strstr(attributes, "fpmath:") && !strstr(attributes, "fpmath:strict"))
        ct_refuse(place, "attr-fpmath is left out");
}

/* The log spells out every key and ends with pw, so a shape without that was cut. */
static bool read_shape(const ct_log_place *place, const char *at, bool transposed,
                       ct_logged_conv *seen)
{
    while (*at && !ct_skip(&at, "alg:"))
        next_field(&at, ",");
    next_field(&at, ",");
    const field shape = next_field(&at, ", \"'`");
    ct_descriptor descriptor;
    if (!strstr(shape.text, "pw") || !ct_descriptor_scan(shape.text, &descriptor))
        return ct_refuse(place, "the shape is missing or incomplete; was the line wrapped or cut?");
    return ct_descriptor_resolve(place, &descriptor, transposed, seen);
}

static void read_entry(const ct_log_place *place, const char *at)
{
    bool ran = false, transposed = false;
    if (!read_head(&at, &ran, &transposed))
        return;
    next_field(&at, ",");
    const field direction = next_field(&at, ","), tensors = next_field(&at, ",");
    ct_logged_conv seen = {.is_mention = !ran};
    if (!read_direction(place, direction.text, &seen) ||
        !read_shape(place, at, transposed, &seen) || !read_tensors(place, tensors.text, &seen))
        return;
    const field attributes = next_field(&at, ",");
    read_attributes(place, attributes.text, &seen);
    if (transposed)
        ct_untranspose(&seen);
    ct_report_conv(place, &seen);
}

void ct_read_onednn_verbose(ct_log_place place, const char *line)
{
    static const char mark[] = "_verbose,";
    place.tool = "oneDNN";
    for (const char *at = strstr(line, mark), *next = NULL; at; at = next) {
        at += strlen(mark);
        next = strstr(at, mark);
        char *entry = ct_new_string("%.*s", (int)(next ? (size_t)(next - at) : strlen(at)), at);
        read_entry(&place, entry);
        free(entry);
    }
}
