/* Reads MIOpenDriver command lines, as MIOPEN_ENABLE_LOGGING_CMD=1 prints them, with or without
 * the program's name. */
#include "cli/import/readers.h"

#include <stdio.h>
#include <string.h>

/* Flags of depth, height and width follow each other. */
enum {
    BATCH,
    IN_CHANNELS,
    OUT_CHANNELS,
    GROUPS,
    PASSES,
    BIAS,
    RANK,
    IN,
    FILTER = IN + 3,
    PAD = FILTER + 3,
    STRIDE = PAD + 3,
    DILATION = STRIDE + 3,
    OUTPUT_PAD = DILATION + 3,
    NUMBERS = OUTPUT_PAD + 3,
    LAYOUT = NUMBERS, /* of x, w and y */
    MODE = LAYOUT + 3,
    PAD_MODE,
    FLAGS,
};

enum { NEEDED = -1 };

static const struct {
    char letter;
    const char *name;
    int fallback;
} flags[FLAGS] = {
    {'n', "batchsize", NEEDED},
    {'c', "in_channels", NEEDED},
    {'k', "out_channels", NEEDED},
    {'g', "group_count", 1},
    {'F', "forw", 0},
    {'b', "bias", 0},
    {'_', "spatial_dim", 2},
    {'!', "in_d", NEEDED},
    {'H', "in_h", NEEDED},
    {'W', "in_w", NEEDED},
    {'@', "fil_d", NEEDED},
    {'y', "fil_h", NEEDED},
    {'x', "fil_w", NEEDED},
    {'$', "pad_d", 0},
    {'p', "pad_h", 0},
    {'q', "pad_w", 0},
    {'#', "conv_stride_d", 1},
    {'u', "conv_stride_h", 1},
    {'v', "conv_stride_w", 1},
    {'^', "dilation_d", 1},
    {'l', "dilation_h", 1},
    {'j', "dilation_w", 1},
    {'%', "trans_output_pad_d", 0},
    {'Y', "trans_output_pad_h", 0},
    {'X', "trans_output_pad_w", 0},
    {'I', "in_layout", 0},
    {'f', "fil_layout", 0},
    {'O', "out_layout", 0},
    {'m', "mode", 0},
    {'z', "pad_mode", 0},
};

/* Those that only say how the driver times, searches and verifies. */
static const char harmless_letters[] = "tViwsSPoC";
static const char harmless_names[] =
    " time verify iter wall search solution printconv dump_output verification_cache gpualloc ";

typedef struct driver_call {
    const ct_log_place *place;
    char values[FLAGS][24]; /* "" if not given */
} driver_call;

static const char *next_word(const char **at, size_t *length)
{
    const char *word = *at + strspn(*at, " ");
    *length = strcspn(word, " ");
    *at = word + *length;
    /* The command may stand in quotes, or end a sentence. */
    while (*length > 2 - (*word != '-') && strchr("\"'`,;.)", word[*length - 1]))
        --*length;
    return word;
}

/* FLAGS for a harmless one, and -1 for an unknown one. */
static int find_flag(const char *word, size_t length)
{
    char name[40];
    snprintf(name, sizeof name, " %.*s ", (int)(length < 34 ? length - 2 : 32), word + 2);
    for (int i = 0; i < FLAGS; i++)
        if (word[1] == '-' ? strlen(flags[i].name) == length - 2 &&
                                 memcmp(flags[i].name, word + 2, length - 2) == 0
                           : length == 2 && word[1] == flags[i].letter)
            return i;
    const bool harmless = word[1] == '-' ? strstr(harmless_names, name) != NULL
                                         : length == 2 && strchr(harmless_letters, word[1]);
    return harmless ? FLAGS : -1;
}

static bool read_flags(driver_call *call, const char *at)
{
    for (;;) {
        size_t length = 0, value_length = 0;
        const char *word = next_word(&at, &length);
        if (length < 2 || *word != '-')
            return true;
        const char *value = next_word(&at, &value_length);
        const int flag = find_flag(word, length);
        if (flag < 0)
            return ct_refuse(call->place, "the flag %.*s is not supported", (int)length, word);
        if (flag == FLAGS)
            continue;
        if (value_length == 0 || value_length >= sizeof call->values[flag])
            return ct_refuse(call->place, "%.*s has no usable value", (int)length, word);
        snprintf(call->values[flag], sizeof call->values[flag], "%.*s", (int)value_length, value);
    }
}

static bool get(const driver_call *call, int flag, int64_t *number)
{
    const char *text = call->values[flag];
    *number = flags[flag].fallback;
    if (!*text && *number == NEEDED)
        return ct_refuse(call->place, "-%c (--%s) is missing; was the line wrapped or cut?",
                         flags[flag].letter, flags[flag].name);
    if (*text && (!ct_scan_number(&text, number) || *text))
        return ct_refuse(call->place, "cannot read -%c %s", flags[flag].letter, call->values[flag]);
    return true;
}

static bool read_axis(const driver_call *call, int index, bool transposed, ct_seen_axis *axis)
{
    int64_t output_pad = 0;
    if (!get(call, IN + index, &axis->in) || !get(call, FILTER + index, &axis->filter) ||
        !get(call, PAD + index, &axis->pad_low) || !get(call, STRIDE + index, &axis->stride) ||
        !get(call, DILATION + index, &axis->dilation) ||
        !get(call, OUTPUT_PAD + index, &output_pad))
        return false;
    axis->pad_high = axis->pad_low;
    axis->out = transposed ? axis->in : ct_axis_output(axis);
    if (transposed)
        axis->in =
            (axis->out - 1) * axis->stride + ct_axis_window(axis) - 2 * axis->pad_low + output_pad;
    if (transposed && output_pad >= axis->stride)
        axis->pad_high -= output_pad;
    return true;
}

static bool read_layout(const driver_call *call, int role, ct_logged_conv *seen)
{
    const char *name = call->values[LAYOUT + role];
    const bool last = strcmp(name, seen->rank == 3 ? "NDHWC" : "NHWC") == 0;
    if (*name && !last && strcmp(name, seen->rank == 3 ? "NCDHW" : "NCHW") != 0)
        return ct_refuse(call->place, "the layout %s cannot be represented", name);
    ct_set_layout(&seen->tensors[role], seen->rank, last ? CONVTUNE_NHWC : CONVTUNE_NCHW);
    return true;
}

static bool read_call(const driver_call *call, const char *dtype)
{
    const char *mode = call->values[MODE], *pad_mode = call->values[PAD_MODE];
    const bool transposed = strcmp(mode, "trans") == 0;
    if (*mode && !transposed && strcmp(mode, "conv") != 0)
        return ct_refuse(call->place, "the mode %s is not supported", mode);
    if (*pad_mode && strcmp(pad_mode, "default") != 0)
        return ct_refuse(call->place, "--pad_mode %s is not supported", pad_mode);
    ct_logged_conv seen = {0};
    int64_t rank = 0, passes = 0, bias = 0;
    if (!get(call, BATCH, &seen.n) || !get(call, IN_CHANNELS, &seen.c) ||
        !get(call, OUT_CHANNELS, &seen.k) || !get(call, GROUPS, &seen.groups) ||
        !get(call, RANK, &rank) || !get(call, PASSES, &passes) || !get(call, BIAS, &bias))
        return false;
    if (rank != 2 && rank != 3)
        return ct_refuse(call->place, "--spatial_dim must be 2 or 3");
    if (passes < 0 || passes > 7)
        return ct_refuse(call->place, "-F must be from 0 to 7");
    seen.rank = (int)rank;
    seen.passes = passes ? (unsigned)passes : 7;
    seen.bias = bias != 0;
    for (int d = 0; d < seen.rank; d++)
        if (!read_axis(call, CONVTUNE_MAX_RANK - seen.rank + d, transposed, &seen.axes[d]))
            return false;
    for (int role = 0; role < CT_SEEN_TENSORS; role++) {
        seen.tensors[role].dtype = dtype;
        if (!read_layout(call, role, &seen))
            return false;
    }
    if (transposed)
        ct_untranspose(&seen);
    ct_report_conv(call->place, &seen);
    return true;
}

static bool ends_with(const char *start, const char *end, const char *suffix)
{
    const size_t length = strlen(suffix);
    return (size_t)(end - start) >= length && memcmp(end - length, suffix, length) == 0;
}

/* Whether `word`, which starts with "conv", starts a command. Prose may name the driver too, but no
 * flag follows there. Without the program's name, it takes the driver's -H to tell. */
static bool starts_command(const char *line, const char *word)
{
    const char *flags_start = word + strcspn(word, " "), *before = word;
    if (flags_start[strspn(flags_start, " ")] != '-')
        return false;
    while (before > line && before[-1] == ' ')
        before--;
    if (ends_with(line, before, "MIOpenDriver") || ends_with(line, before, "MIOpenDriver.exe"))
        return true;
    const bool starts_word = word == line || strchr(" \"'`(:=|", word[-1]);
    const bool is_mode = ends_with(line, before, " -m") || ends_with(line, before, " --mode");
    const char *suffix = word + strlen("conv");
    const bool names_type = suffix == flags_start || ct_skip(&suffix, "fp") ||
                            ct_skip(&suffix, "bfp") || ct_skip(&suffix, "int");
    return starts_word && !is_mode && names_type &&
           (strstr(flags_start, " -H ") || strstr(flags_start, " --in_h "));
}

void ct_read_miopen(ct_log_place place, const char *line)
{
    static const char *const types[][2] = {
        {" ", "f32"}, {"fp16 ", "f16"}, {"bfp16 ", "bf16"}, {"fp64 ", "f64"}};
    place.tool = "MIOpenDriver";
    for (const char *at = strstr(line, "conv"); at; at = strstr(at, "conv")) {
        const bool is_command = starts_command(line, at);
        at += strlen("conv");
        if (!is_command)
            continue;
        int type = 0;
        while (type < CT_LENGTH(types) && !ct_skip(&at, types[type][0]))
            type++;
        driver_call call = {.place = &place};
        if (type == CT_LENGTH(types))
            ct_refuse(&place, "the type of conv%.*s is not supported", (int)strcspn(at, " "), at);
        else if (read_flags(&call, at))
            read_call(&call, ct_known_dtype(types[type][1], strlen(types[type][1])));
    }
}
