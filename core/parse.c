/* Reads a problem line's fields into a description, and validates that. */
#include "core/description.h"
#include "core/fields.h"
#include "core/fusion.h"
#include "core/names.h"
#include "core/notation.h"
#include "core/validate.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#define SHARED_KEYS "dtype math count bias act align bias_dtype bias_strides"
#define FUSION_KEYS "a_norm a_act a_addend gate_norm gate_act stats residual"
static const char conv_keys[] =
    "n c in k filter stride pad dilation groups layout pass " SHARED_KEYS
    " x_dtype w_dtype y_dtype x_strides w_strides y_strides " FUSION_KEYS
    " b_norm b_act b_addend bias_grad";
static const char gemm_keys[] =
    "m n k batch trans pass " SHARED_KEYS
    " a_dtype b_dtype c_dtype a_strides b_strides c_strides " FUSION_KEYS;

/* Values joined by "x", each of which may be low:high. */
typedef struct number_list {
    int count; /* 0 if the key is absent */
    int64_t low[CT_MAX_DIMENSIONS], high[CT_MAX_DIMENSIONS];
} number_list;

enum { OPTIONAL = 0, REQUIRED = 1, POSITIVE = 2, PAIRS = 4 };

static convtune_status check_keys(const ct_fields *fields, const char *known, ct_error *error)
{
    for (int i = 0; i < fields->count; i++) {
        const size_t length = strlen(fields->keys[i]);
        const char *word = known;
        while (*word &&
               (strcspn(word, " ") != length || memcmp(word, fields->keys[i], length) != 0)) {
            word += strcspn(word, " ");
            word += *word == ' ';
        }
        if (!*word)
            return ct_fail(error, CONVTUNE_INVALID, "unknown key '%.60s'; %s takes %s",
                           fields->keys[i], fields->operation, known);
    }
    return CONVTUNE_OK;
}

/* Gives 0, EINVAL or ERANGE. */
static int read_integer(const char **text, int64_t *value)
{
    char *end = NULL;
    errno = 0;
    *value = strtoll(*text, &end, 10);
    if (end == *text)
        return EINVAL;
    *text = end;
    return errno;
}

static convtune_status read_list(const ct_fields *fields, const char *key, unsigned rules,
                                 number_list *list, ct_error *error)
{
    const char *value = ct_field(fields, key);
    list->count = 0;
    if (!value && (rules & REQUIRED))
        return ct_fail(error, CONVTUNE_INVALID, "%s is missing", key);
    for (const char *at = value; at; at = *at ? at + 1 : NULL) {
        int64_t low = 0;
        int failure = read_integer(&at, &low);
        int64_t high = low;
        if (!failure && *at == ':' && (rules & PAIRS)) {
            at++;
            failure = read_integer(&at, &high);
        }
        if (failure == ERANGE)
            return ct_fail(error, CONVTUNE_INVALID, "%s=%.60s is too large: it overflows 64 bits",
                           key, value);
        if (failure || (*at && *at != 'x'))
            return ct_fail(error, CONVTUNE_INVALID, "%s must be made of whole numbers, not '%.60s'",
                           key, value);
        if (low < 1 && (rules & POSITIVE))
            return ct_fail(error, CONVTUNE_INVALID, "%s is %.60s, but must be at least 1", key,
                           value);
        if (list->count < CT_MAX_DIMENSIONS) {
            list->low[list->count] = low;
            list->high[list->count] = high;
        }
        list->count++;
    }
    return CONVTUNE_OK;
}

/* This and the readers below leave their result as it is if the key is absent. */
static convtune_status read_number(const ct_fields *fields, const char *key, unsigned rules,
                                   int64_t *value, ct_error *error)
{
    number_list list;
    CT_TRY(read_list(fields, key, rules, &list, error));
    if (list.count > 1)
        return ct_fail(error, CONVTUNE_INVALID, "%s must be one number, not '%.60s'", key,
                       ct_field(fields, key));
    if (list.count)
        *value = list.low[0];
    return CONVTUNE_OK;
}

static convtune_status read_per_dimension(const ct_fields *fields, const char *key, unsigned rules,
                                          int rank, int64_t *low, int64_t *high, ct_error *error)
{
    number_list list;
    CT_TRY(read_list(fields, key, rules, &list, error));
    if (list.count > 1 && list.count != rank)
        return ct_fail(error, CONVTUNE_INVALID, "%s has %d values, but in has %d", key, list.count,
                       rank);
    for (int d = 0; d < rank && list.count; d++) {
        low[d] = list.low[d % list.count];
        if (high)
            high[d] = list.high[d % list.count];
    }
    return CONVTUNE_OK;
}

static convtune_status read_choice(const ct_fields *fields, const char *key,
                                   const char *const *names, int *value, ct_error *error)
{
    const char *word = ct_field(fields, key);
    return word ? ct_choose(names, key, word, value, error) : CONVTUNE_OK;
}

static convtune_status read_flag(const ct_fields *fields, const char *key, bool *value,
                                 ct_error *error)
{
    const char *word = ct_field(fields, key);
    return word ? ct_choose_flag(key, word, value, error) : CONVTUNE_OK;
}

convtune_status ct_parse_passes(const char *text, unsigned *passes, ct_error *error)
{
    *passes = 0;
    for (const char *at = text; at; at = *at ? at + 1 : NULL) {
        char word[64];
        int pass = 0;
        at += strspn(at, " ");
        snprintf(word, sizeof word, "%.*s", (int)strcspn(at, ","), at);
        CT_TRY(ct_choose(ct_pass_names, "pass", word, &pass, error));
        *passes |= 1U << pass;
        at += strcspn(at, ",");
    }
    return CONVTUNE_OK;
}

static convtune_status read_conv(const ct_fields *fields, const ct_line_defaults *defaults,
                                 ct_description *description, ct_error *error)
{
    convtune_conv *conv = &description->conv;
    number_list in;
    CT_TRY(read_number(fields, "n", REQUIRED, &conv->n, error));
    CT_TRY(read_number(fields, "c", REQUIRED, &conv->c, error));
    CT_TRY(read_list(fields, "in", REQUIRED, &in, error));
    CT_TRY(read_number(fields, "k", REQUIRED, &conv->k, error));
    if (in.count > CONVTUNE_MAX_RANK)
        return ct_fail(error, CONVTUNE_INVALID, "in has %d sizes, but the limit is %d dimensions",
                       in.count, CONVTUNE_MAX_RANK);
    const int rank = conv->rank = in.count;
    memcpy(conv->in, in.low, rank * sizeof in.low[0]);
    CT_TRY(read_per_dimension(fields, "filter", REQUIRED, rank, conv->filter, NULL, error));
    CT_TRY(read_per_dimension(fields, "stride", POSITIVE, rank, conv->stride, NULL, error));
    CT_TRY(read_per_dimension(fields, "dilation", POSITIVE, rank, conv->dilation, NULL, error));
    CT_TRY(read_per_dimension(fields, "pad", PAIRS, rank, conv->pad, description->pad_high, error));
    CT_TRY(read_number(fields, "groups", POSITIVE, &conv->groups, error));
    int layout = defaults->layout;
    CT_TRY(read_choice(fields, "layout", ct_layout_names, &layout, error));
    conv->layout = layout;

    return CONVTUNE_OK;
}

static convtune_status read_gemm(const ct_fields *fields, convtune_gemm *gemm, ct_error *error)
{
    int transposes = 0;
    gemm->batch = convtune_int(1);
    CT_TRY(read_number(fields, "m", REQUIRED, &gemm->m, error));
    CT_TRY(read_number(fields, "n", REQUIRED, &gemm->n, error));
    CT_TRY(read_number(fields, "k", REQUIRED, &gemm->k, error));
    CT_TRY(read_number(fields, "batch", OPTIONAL, &gemm->batch.value, error));
    CT_TRY(read_choice(fields, "trans", ct_transpose_names, &transposes, error));
    gemm->transpose_a = transposes & 2;
    gemm->transpose_b = transposes & 1;
    return CONVTUNE_OK;
}

static convtune_status read_tensor(const ct_fields *fields, ct_tensor_id id,
                                   ct_description *description, ct_error *error)
{
    const char *name = ct_tensor_name(description->is_gemm, id);
    const int dimensions = ct_tensor_dimensions(description->is_gemm, description->conv.rank, id);
    char key[16];
    int dtype = CONVTUNE_DTYPE_DEFAULT;
    number_list strides;
    snprintf(key, sizeof key, "%s_dtype", name);
    CT_TRY(read_choice(fields, key, ct_dtype_names, &dtype, error));
    snprintf(key, sizeof key, "%s_strides", name);
    CT_TRY(read_list(fields, key, OPTIONAL, &strides, error));
    if (strides.count && strides.count != dimensions)
        return ct_fail(error, CONVTUNE_INVALID, "%s has %d values, but needs %d", key,
                       strides.count, dimensions);
    if (id == CT_TENSOR_BIAS && !description->conv.bias && (dtype || strides.count))
        return ct_fail(error, CONVTUNE_INVALID, "bias_dtype and bias_strides need bias=1");
    memcpy(description->strides[id], strides.low, strides.count * sizeof strides.low[0]);
    description->tensors[id].dtype = dtype;
    description->tensors[id].strides = strides.count ? description->strides[id] : NULL;
    return CONVTUNE_OK;
}

/* Reads NAME_norm and NAME_act. */
static convtune_status read_norm(const ct_fields *fields, const char *name, convtune_scope *norm,
                                 convtune_activation *activation, ct_error *error)
{
    char key[16];
    int scope = CONVTUNE_NO_SCOPE, function = CONVTUNE_IDENTITY;
    snprintf(key, sizeof key, "%s_norm", name);
    CT_TRY(read_choice(fields, key, ct_scope_names, &scope, error));
    snprintf(key, sizeof key, "%s_act", name);
    CT_TRY(read_choice(fields, key, ct_activation_names, &function, error));
    *norm = scope;
    *activation = function;
    return CONVTUNE_OK;
}

static convtune_status read_fusion(const ct_fields *fields, convtune_fusion *fusion,
                                   ct_error *error)
{
    int statistics = CONVTUNE_NO_SCOPE;
    CT_TRY(read_norm(fields, "a", &fusion->a_norm, &fusion->a_activation, error));
    CT_TRY(read_norm(fields, "b", &fusion->b_norm, &fusion->b_activation, error));
    CT_TRY(read_norm(fields, "gate", &fusion->gate_norm, &fusion->gate_activation, error));
    CT_TRY(read_choice(fields, "stats", ct_scope_names, &statistics, error));
    fusion->statistics = statistics;
    CT_TRY(read_flag(fields, "a_addend", &fusion->a_addend, error));
    CT_TRY(read_flag(fields, "b_addend", &fusion->b_addend, error));
    CT_TRY(read_flag(fields, "residual", &fusion->residual, error));
    return read_flag(fields, "bias_grad", &fusion->bias_gradient, error);
}

static convtune_status read_shared_keys(const ct_fields *fields, const ct_line_defaults *defaults,
                                        ct_description *description, ct_error *error)
{
    int dtype = defaults->dtype, math = defaults->math, activation = CONVTUNE_IDENTITY;
    int64_t alignment = 0;
    bool has_bias = false;
    CT_TRY(read_choice(fields, "dtype", ct_dtype_names, &dtype, error));
    CT_TRY(read_choice(fields, "math", ct_math_names, &math, error));
    CT_TRY(read_choice(fields, "act", ct_activation_names, &activation, error));
    CT_TRY(read_number(fields, "align", POSITIVE, &alignment, error));
    CT_TRY(read_flag(fields, "bias", &has_bias, error));
    CT_TRY(read_fusion(fields, &description->fusion, error));
    description->conv.dtype = description->gemm.dtype = dtype;
    description->conv.math = description->gemm.math = math;
    description->conv.activation = description->gemm.activation = activation;
    description->conv.alignment = description->gemm.alignment = alignment;
    ct_description_link(description, has_bias);
    for (ct_tensor_id id = 0; id < CT_TENSORS; id++)
        CT_TRY(read_tensor(fields, id, description, error));
    return CONVTUNE_OK;
}

/* Explicit strides were written for the line's own n, so the images may have to move apart. */
static convtune_status replace_batch(ct_description *description, int64_t batch, ct_error *error)
{
    convtune_conv *conv = &description->conv;
    const int64_t written = conv->n;
    for (ct_tensor_id id = CT_TENSOR_X; id <= CT_TENSOR_Y && batch > written; id += CT_TENSOR_Y) {
        if (!description->tensors[id].strides)
            continue;
        ct_problem one_image;
        conv->n = 1;
        CT_TRY(ct_validate_conv(conv, &one_image, error));
        const int64_t span = ct_tensor_span(id == CT_TENSOR_X ? &one_image.x : &one_image.y);
        int64_t *stride = &description->strides[id][0];
        if (written <= 1)
            *stride = span;
        else if (*stride != 0 && *stride > -span && *stride < span)
            return ct_fail(error, CONVTUNE_INVALID,
                           "the batch cannot be enlarged, since %s_strides interleave the images",
                           ct_tensor_name(false, id));
    }
    conv->n = batch;
    return CONVTUNE_OK;
}

/* If the fusion allows none of them, they all stay, and validation says why. */
static unsigned allowed_passes(const convtune_fusion *fusion, unsigned passes)
{
    unsigned allowed = passes;
    for (convtune_pass pass = CONVTUNE_FWD; pass <= CONVTUNE_WGRAD; pass++)
        if (ct_conflict_with_pass(fusion, pass))
            allowed &= ~(1U << pass);
    return allowed ? allowed : passes;
}

convtune_status ct_parse_line(const char *text, size_t length, const ct_line_defaults *defaults,
                              ct_line *line, ct_error *error)
{
    ct_fields fields;
    line->problem_count = 0;
    line->count = 1;
    CT_TRY(ct_split_fields(text, length, &fields, error));
    if (!fields.operation)
        return CONVTUNE_OK;

    ct_description description = {.is_gemm = strcmp(fields.operation, "gemm") == 0};
    CT_TRY(check_keys(&fields, description.is_gemm ? gemm_keys : conv_keys, error));
    CT_TRY(description.is_gemm ? read_gemm(&fields, &description.gemm, error)
                               : read_conv(&fields, defaults, &description, error));
    CT_TRY(read_shared_keys(&fields, defaults, &description, error));
    CT_TRY(read_number(&fields, "count", POSITIVE, &line->count, error));
    unsigned passes = description.is_gemm ? 1U << CONVTUNE_FWD
                                          : allowed_passes(&description.fusion, defaults->passes);
    if (ct_field(&fields, "pass"))
        CT_TRY(ct_parse_passes(ct_field(&fields, "pass"), &passes, error));

    if (description.is_gemm) {
        if (passes != 1U << CONVTUNE_FWD)
            return ct_fail(error, CONVTUNE_INVALID, "a gemm has only the pass fwd");
        return ct_validate_gemm(&description.gemm, &line->problems[line->problem_count++], error);
    }
    description.conv.pass = passes ? __builtin_ctz(passes) : CONVTUNE_FWD;
    if (defaults->batch.set)
        CT_TRY(replace_batch(&description, defaults->batch.value, error));
    for (convtune_pass pass = CONVTUNE_FWD; pass <= CONVTUNE_WGRAD; pass++) {
        description.conv.pass = pass;
        if (passes & (1U << pass))
            CT_TRY(
                ct_validate_conv(&description.conv, &line->problems[line->problem_count++], error));
    }
    return CONVTUNE_OK;
}
