/* Reads oneDNN's benchdnn: command lines, reproducer lines and batch files. */
#include "cli/import/benchdnn_shape.h"
#include "cli/import/readers.h"

#include <stdio.h>
#include <string.h>

enum { DIR, DT, STAG, WTAG, DTAG, MB, POST_OPS, FPMATH, BIAS_DT, OPTIONS };
_Static_assert((int)OPTIONS <= (int)CT_BENCHDNN_OPTIONS, "the state has room for every option");

enum { MAX_COMBINATIONS = 256 };

static const char *const option_names[OPTIONS] = {
    "--dir=",           "--dt=",          "--stag=",  "--wtag=", "--dtag=", "--mb=",
    "--attr-post-ops=", "--attr-fpmath=", "--bia-dt="};

/* One value from each option's list; "" where the option is not given. */
typedef struct choice {
    char values[OPTIONS][sizeof((ct_benchdnn_state){0}).values[0]];
} choice;

/* `words` has a space before and after each word. */
static bool is_one_of(const char *word, const char *words)
{
    char spaced[64];
    const int length = snprintf(spaced, sizeof spaced, " %s ", word);
    return length < (int)sizeof spaced && strstr(words, spaced);
}

static bool read_direction(const ct_log_place *place, const char *value, ct_logged_conv *seen)
{
    if (is_one_of(value, " FWD_B FWD_D FWD_I "))
        seen->passes = 1U << CONVTUNE_FWD;
    else if (is_one_of(value, " BWD_D "))
        seen->passes = 1U << CONVTUNE_DGRAD;
    else if (is_one_of(value, " BWD_W BWD_WB "))
        seen->passes = 1U << CONVTUNE_WGRAD;
    else if (*value)
        return ct_refuse(place, "--dir=%s is not a convolution's", value);
    seen->bias = strcmp(value, "FWD_B") == 0;
    if (strcmp(value, "BWD_WB") == 0)
        ct_refuse(place, "the bias gradient of --dir=BWD_WB is left out");
    return true;
}

/* One type, or three: source:weights:destination, which the older --cfg runs together. */
static bool read_types(const ct_log_place *place, const char *value, ct_logged_conv *seen)
{
    const char *at = value, *types[CT_SEEN_TENSORS] = {NULL};
    int count = 0;
    for (; *at && count < CT_SEEN_TENSORS; count++) {
        types[count] = ct_known_dtype(at, strnlen(at, *at == 'b' ? 4 : 3));
        if (!types[count])
            break;
        at += strlen(types[count]);
        ct_skip(&at, ":");
    }
    if (*at || count == 2)
        return ct_refuse(place, "the types %s are not supported", value);
    for (int role = 0; role < CT_SEEN_TENSORS; role++)
        seen->tensors[role].dtype = types[count == 1 ? 0 : role];
    return true;
}

static bool read_tag(const ct_log_place *place, const char *value, int role, ct_logged_conv *seen)
{
    ct_seen_tensor *tensor = &seen->tensors[role];
    /* The letters of grouped weights count the groups as a dimension. */
    const bool plain = role != CT_SEEN_W || seen->groups == 1;
    if (is_one_of(value, " abx abc abcd abcde abcdef ncw nchw ncdhw oiw oihw oidhw goiw goihw "
                         "goidhw ")) {
        ct_set_layout(tensor, seen->rank, CONVTUNE_NCHW);
    } else if ((plain && is_one_of(value, " axb acb acdb acdeb nwc nhwc ndhwc owi ohwi odhwi ")) ||
               is_one_of(value, " gowi gohwi godhwi ")) {
        ct_set_layout(tensor, seen->rank, CONVTUNE_NHWC);
    } else if (role == CT_SEEN_W && plain &&
               is_one_of(value, " xba cba cdba cdeba wio hwio dhwio ")) {
        tensor->ordered = true;
        for (int i = 0; i < seen->rank + 2; i++)
            tensor->order[i] = i < seen->rank ? i + 2 : seen->rank + 1 - i;
    } else if (*value && strcmp(value, "any") != 0) {
        return ct_refuse(place, "the layout %s%s cannot be represented", option_names[STAG + role],
                         value);
    }
    return true;
}

const char *ct_onednn_activation(const char *post_op)
{
    ct_skip(&post_op, "eltwise_");
    return is_one_of(post_op, " relu relu:0 relu:0:0 relu:0:0:1 ") ? "relu"
           : is_one_of(post_op, " gelu_erf ")                      ? "gelu"
           : is_one_of(post_op, " swish:1 swish:1.0 ")             ? "silu"
                                                                   : NULL;
}

static bool read_attributes(const ct_log_place *place, const choice *chosen, ct_logged_conv *seen)
{
    const char *post_op = chosen->values[POST_OPS], *math = chosen->values[FPMATH];
    const char *bias = chosen->values[BIAS_DT];
    if (*post_op && !(seen->activation = ct_onednn_activation(post_op)))
        return ct_refuse(place, "--attr-post-ops=%s cannot be represented", post_op);
    if (strcmp(math, "tf32") == 0)
        seen->math = "tf32";
    else if (*math && strcmp(math, "strict") != 0)
        return ct_refuse(place, "--attr-fpmath=%s cannot be represented", math);
    if (!*bias || strcmp(bias, "undef") == 0)
        return true;
    seen->bias = true;
    seen->bias_dtype = ct_known_dtype(bias, strlen(bias));
    return seen->bias_dtype || ct_refuse(place, "--bia-dt=%s is not supported", bias);
}

static bool read_choice(const ct_log_place *place, const choice *chosen, bool transposed,
                        ct_logged_conv seen)
{
    const char *batch = chosen->values[MB];
    int64_t n = 0;
    if (*batch && (!ct_scan_number(&batch, &n) || *batch))
        return ct_refuse(place, "cannot read --mb=%s", chosen->values[MB]);
    seen.n = n ? n : seen.n;
    if (!read_types(place, chosen->values[DT], &seen) ||
        !read_direction(place, chosen->values[DIR], &seen) ||
        !read_attributes(place, chosen, &seen))
        return false;
    for (int role = 0; role < CT_SEEN_TENSORS; role++)
        if (!read_tag(place, chosen->values[STAG + role], role, &seen))
            return false;
    if (transposed && seen.tensors[CT_SEEN_W].ordered)
        return ct_refuse(place, "a deconvolution's --wtag cannot be represented");
    if (transposed)
        ct_untranspose(&seen);
    ct_report_conv(place, &seen);
    return true;
}

/* Options take lists, and benchdnn runs every combination. False past the last. */
static bool choose(const ct_benchdnn_state *state, int index, choice *chosen)
{
    for (int option = 0; option < OPTIONS; option++) {
        const char *value = state->values[option];
        int count = 1;
        for (const char *at = value; *at; at++)
            count += *at == ',';
        for (int skipped = 0; skipped < index % count; skipped++)
            value += strcspn(value, ",") + 1;
        index /= count;
        snprintf(chosen->values[option], sizeof chosen->values[option], "%.*s",
                 (int)strcspn(value, ","), value);
    }
    return index == 0;
}

static void read_problem(const ct_log_place *place, const ct_benchdnn_state *state,
                         const ct_descriptor *descriptor)
{
    const bool transposed = state->driver == CT_DRIVER_DECONV;
    ct_logged_conv seen = {0};
    choice chosen;
    if (state->driver == CT_DRIVER_OTHER ||
        (state->driver == CT_DRIVER_UNNAMED && !ct_descriptor_has_filter(descriptor)))
        return;
    if (*state->obstacle)
        ct_refuse(place, "%s cannot be represented", state->obstacle);
    else if (choose(state, MAX_COMBINATIONS, &chosen))
        ct_refuse(place, "the options make more than %d combinations", MAX_COMBINATIONS);
    else if (ct_descriptor_resolve(place, descriptor, transposed, &seen))
        for (int index = 0; choose(state, index, &chosen); index++)
            read_choice(place, &chosen, transposed, seen);
}

/* True if the option names a driver, which starts afresh. */
static bool read_driver(ct_benchdnn_state *state, const char *word)
{
    if (strcmp(word, "--conv") == 0)
        *state = (ct_benchdnn_state){.driver = CT_DRIVER_CONV};
    else if (strcmp(word, "--deconv") == 0)
        *state = (ct_benchdnn_state){.driver = CT_DRIVER_DECONV};
    else if (is_one_of(word, " --ip --pool --matmul --bnorm --lrn --resampling --rnn --gnorm "))
        *state = (ct_benchdnn_state){.driver = CT_DRIVER_OTHER};
    else
        return false;
    return true;
}

static void read_option(const ct_log_place *place, ct_benchdnn_state *state, const char *word)
{
    const char *value = word;
    int option = ct_skip(&value, "--cfg=") ? DT : 0;
    while (value == word && option < OPTIONS && !ct_skip(&value, option_names[option]))
        option++;
    if (option < OPTIONS && strlen(value) < sizeof state->values[option]) {
        snprintf(state->values[option], sizeof state->values[option], "%s", value);
    } else if (option < OPTIONS ||
               ((ct_skip(&value, "--attr-scales=") || ct_skip(&value, "--attr-oscale=") ||
                 ct_skip(&value, "--attr-zero-points=") || ct_skip(&value, "--strides=")) &&
                *value)) {
        snprintf(state->obstacle, sizeof state->obstacle, "%s", word);
    } else if (strcmp(word, "--reset") == 0) {
        *state = (ct_benchdnn_state){.driver = state->driver};
    } else if (ct_skip(&value, "--batch=") &&
               (state->driver == CT_DRIVER_CONV || state->driver == CT_DRIVER_DECONV)) {
        ct_refuse(place, "%s names another file, which is not read", word);
    }
}

void ct_read_benchdnn(ct_log_place place, ct_benchdnn_state *batch, const char *line)
{
    if (!strstr(line, "--") && !strstr(line, "ic"))
        return;
    place.tool = "benchdnn";
    ct_benchdnn_state state = *batch;
    bool named_driver = false, had_problem = false, only_arguments = true;
    const char *const separators = " `'";
    for (const char *at = line + strspn(line, separators); *at; at += strspn(at, separators)) {
        /* A '#' starts a comment, unless it is the prompt before a command. */
        if (*at == '#' && (named_driver || !strstr(at, "benchdnn ")))
            break;
        char word[512];
        const size_t length = strcspn(at, separators);
        snprintf(word, sizeof word, "%.*s", (int)(length < sizeof word ? length : sizeof word), at);
        at += length;
        ct_descriptor descriptor;
        if (read_driver(&state, word)) {
            named_driver = true;
        } else if (strncmp(word, "--", 2) == 0) {
            read_option(&place, &state, word);
        } else if (ct_descriptor_scan(word, &descriptor)) {
            had_problem = true;
            read_problem(&place, &state, &descriptor);
        } else {
            only_arguments = false;
        }
    }
    /* A whole command, or options amid prose, say nothing about the lines below. */
    if (only_arguments && !(named_driver && had_problem))
        *batch = state;
}
