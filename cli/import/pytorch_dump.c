/* Reads the ConvolutionParams and descriptors that PyTorch prints after an error from cuDNN. They
 * are read as one run of text, so prefixes such as "[rank0]:" and lost line breaks do no harm. */
#include "cli/import/readers.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* A dump has up to 31 lines, and some pastes have an empty one after each. */
enum { MOST_LINES = 64 };

static const char mark[] = "ConvolutionParams";
static const char *const headings[] = {"input: TensorDescriptor", "weight: FilterDescriptor",
                                       "output: TensorDescriptor"};

typedef struct list {
    int count;
    int64_t at[CT_MAX_DIMENSIONS + 1];
} list;

/* What follows "key =", before the next descriptor; "" if there is none. */
static const char *value_of(const char *section, const char *key)
{
    const char *end = strstr(section, "Descriptor");
    for (const char *at = strstr(section, key); at && (!end || at < end); at = strstr(at, key)) {
        at += strlen(key);
        at += strspn(at, " ");
        if (ct_skip(&at, "="))
            return at + strspn(at, " [");
    }
    return "";
}

/* A list ends with its line. The strides of a tensor that cuDNN fails on are often past 2^31. */
static list list_of(const char *section, const char *key)
{
    list numbers = {0};
    const char *at = value_of(section, key);
    while (numbers.count < CT_LENGTH(numbers.at) && *at >= '0' && *at <= '9') {
        char *end = NULL;
        numbers.at[numbers.count++] = strtoll(at, &end, 10);
        at = end + strspn(end, " ");
        if (!ct_skip(&at, ","))
            break;
        at += strspn(at, " ");
    }
    return numbers;
}

static bool read_list(const ct_log_place *place, const char *section, const char *key, int count,
                      list *numbers)
{
    *numbers = list_of(section, key);
    if (numbers->count < count)
        return ct_refuse(place, "%s is missing or incomplete; was the paste cut?", key);
    for (int i = 0; i < count; i++)
        if (numbers->at[i] > CT_LARGEST_NUMBER)
            return ct_refuse(place, "%s holds %" PRId64 ", which is too large", key,
                             numbers->at[i]);
    return true;
}

static bool read_type(const ct_log_place *place, const char *text, ct_logged_conv *seen)
{
    /* Some releases have no name for bf16. */
    static const char *const types[][2] = {{"CUDNN_DATA_FLOAT", "f32"},
                                           {"CUDNN_DATA_HALF", "f16"},
                                           {"CUDNN_DATA_BFLOAT16", "bf16"},
                                           {"(unknown data-type 9)", "bf16"},
                                           {"CUDNN_DATA_DOUBLE", "f64"}};
    const char *value = value_of(text, "data_type");
    int type = 0;
    while (type < CT_LENGTH(types) && !ct_skip(&value, types[type][0]))
        type++;
    if (type == CT_LENGTH(types))
        return ct_refuse(place, "the type %.*s is not supported", (int)strcspn(value, " \n"),
                         value);
    for (int role = 0; role < CT_SEEN_TENSORS; role++)
        seen->tensors[role].dtype = ct_known_dtype(types[type][1], strlen(types[type][1]));
    if (type == 0 && strncmp(value_of(text, "allow_tf32"), "true", 4) == 0)
        seen->math = "tf32";
    return true;
}

static bool is_packed(const ct_seen_tensor *tensor, const list *sizes, const list *strides)
{
    uint64_t stride = 1;
    for (int i = sizes->count - 1; i >= 0; i--) {
        const int dimension = tensor->order[i];
        if (sizes->at[dimension] > 1 && (uint64_t)strides->at[dimension] != stride)
            return false;
        stride *= (uint64_t)sizes->at[dimension];
    }
    return true;
}

/* Strides that fit both layouts take the filter's. */
static bool read_layouts(const ct_log_place *place, const char *const *sections, const list *sizes,
                         ct_logged_conv *seen)
{
    const char *format = value_of(sections[CT_SEEN_W], "tensor_format");
    const bool last = ct_skip(&format, "CUDNN_TENSOR_NHWC");
    for (int role = 0; role < CT_SEEN_TENSORS; role++) {
        ct_seen_tensor *tensor = &seen->tensors[role];
        const list strides = list_of(sections[role], "strideA");
        ct_set_layout(tensor, seen->rank, last ? CONVTUNE_NHWC : CONVTUNE_NCHW);
        if (role == CT_SEEN_W || is_packed(tensor, &sizes[role], &strides))
            continue;
        ct_set_layout(tensor, seen->rank, last ? CONVTUNE_NCHW : CONVTUNE_NHWC);
        if (!is_packed(tensor, &sizes[role], &strides))
            return ct_refuse(place, "strideA after '%s' is neither NCHW nor NHWC", headings[role]);
    }
    return true;
}

static bool read_window(const ct_log_place *place, const char *text, const list *sizes,
                        ct_logged_conv *seen)
{
    list pad, stride, dilation, groups;
    if (!read_list(place, text, "padding", seen->rank, &pad) ||
        !read_list(place, text, "stride", seen->rank, &stride) ||
        !read_list(place, text, "dilation", seen->rank, &dilation) ||
        !read_list(place, text, "groups", 1, &groups))
        return false;
    const int64_t *x = sizes[CT_SEEN_X].at, *w = sizes[CT_SEEN_W].at, *y = sizes[CT_SEEN_Y].at;
    seen->n = x[0];
    seen->c = x[1];
    seen->k = y[1];
    seen->groups = groups.at[0];
    if (y[0] != seen->n || w[0] != seen->k || w[1] * seen->groups != seen->c)
        return ct_refuse(place, "the descriptors and groups disagree on the batch or the channels");
    for (int d = 0; d < seen->rank; d++)
        seen->axes[d] = (ct_seen_axis){.in = x[d + 2],
                                       .out = y[d + 2],
                                       .filter = w[d + 2],
                                       .stride = stride.at[d],
                                       .dilation = dilation.at[d],
                                       .pad_low = pad.at[d],
                                       .pad_high = pad.at[d]};
    return true;
}

/* The very last line names the pass, and many pastes end before it. */
static unsigned passes_of(const char *text)
{
    return strstr(text, "Forward algorithm:")           ? 1U << CONVTUNE_FWD
           : strstr(text, "Backward data algorithm:")   ? 1U << CONVTUNE_DGRAD
           : strstr(text, "Backward filter algorithm:") ? 1U << CONVTUNE_WGRAD
                                                        : 0;
}

static bool read_dump(const ct_log_place *place, const char *text)
{
    const char *sections[CT_SEEN_TENSORS];
    for (int role = 0; role < CT_SEEN_TENSORS; role++) {
        sections[role] = strstr(text, headings[role]);
        if (!sections[role])
            return ct_refuse(place, "'%s' is missing; was the paste cut?", headings[role]);
        sections[role] += strlen(headings[role]);
    }
    /* Every rank of a job prints the same error. */
    ct_logged_conv seen = {.passes = passes_of(text), .is_mention = true};
    seen.rank = list_of(sections[CT_SEEN_X], "dimA").count - 2;
    if (seen.rank < 1 || seen.rank > CONVTUNE_MAX_RANK)
        return ct_refuse(place, "the input's dimA must have 3 to 5 sizes");
    list sizes[CT_SEEN_TENSORS];
    for (int role = 0; role < CT_SEEN_TENSORS; role++) {
        if (!read_list(place, sections[role], "dimA", seen.rank + 2, &sizes[role]))
            return false;
        sizes[role].count = seen.rank + 2;
    }
    if (!read_type(place, text, &seen) || !read_window(place, text, sizes, &seen) ||
        !read_layouts(place, sections, sizes, &seen))
        return false;
    ct_report_conv(place, &seen);
    return true;
}

/* From `start`, which lies in the first line, to the next dump. */
static char *join(const char *start, const ct_log_line *lines, size_t count)
{
    char *text = NULL;
    size_t used = 0;
    for (size_t i = 0; i < count && i < MOST_LINES; i++) {
        const char *line = i ? lines[i].text : start, *next = strstr(line, mark);
        const size_t length = next ? (size_t)(next - line) : strlen(line);
        text = ct_resize(text, used + length + 2, 1);
        *(char *)mempcpy(text + used, line, length) = '\n';
        used += length + 1;
        text[used] = '\0';
        if (next)
            break;
    }
    return text;
}

void ct_read_pytorch_dump(ct_log_place place, const ct_log_line *lines, size_t count)
{
    place.tool = "PyTorch";
    for (const char *at = strstr(lines[0].text, mark); at; at = strstr(at, mark)) {
        at += strlen(mark);
        char *text = join(at, lines, count);
        if (text && *value_of(text, "data_type")) /* else it is prose or source code */
            read_dump(&place, text);
        free(text);
    }
}
