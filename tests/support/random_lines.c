/* Random problem lines. Most features are rare, so that the narrow algorithms often apply too. */
#include "tests/support/support.h"

#include "core/names.h"
#include "core/notation.h"
#include "core/text.h"
#include "tests/support/fusions.h"

#include <inttypes.h>

enum { MOST_DIMENSIONS = CONVTUNE_MAX_RANK + 2 };

static bool one_in(uint64_t *seed, int count) { return test_random(seed, 1, count) == 1; }

static void add_list(ct_text *text, const char *key, const int64_t *values, int count)
{
    ct_append(text, " %s=", key);
    for (int i = 0; i < count; i++)
        ct_append(text, "%s%" PRId64, i ? "x" : "", values[i]);
}

static void add_conv(ct_text *text, uint64_t *seed)
{
    const int rank = one_in(seed, 2) ? 2 : (int)test_random(seed, 1, 3);
    const int64_t groups = one_in(seed, 3) ? test_random(seed, 2, 18) : 1;
    const bool is_depthwise = groups > 1 && one_in(seed, 2), is_three = one_in(seed, 3);
    const int64_t most_channels = is_depthwise ? 1 : groups > 1 ? 8 : 40;
    const int64_t unit = groups == 1 && one_in(seed, 3) ? 8 : 1;
    const int64_t c = groups * ct_round_up(test_random(seed, 1, most_channels), unit);
    const int64_t k = groups * ct_round_up(test_random(seed, 1, most_channels), unit);
    int64_t in[3], filter[3], stride[3], dilation[3];
    ct_append(text, "conv n=%" PRId64 " c=%" PRId64 " k=%" PRId64 " groups=%" PRId64,
              one_in(seed, 40) ? 0 : test_random(seed, 1, 3), c, k, groups);
    for (int d = 0; d < rank; d++) {
        filter[d] = is_three ? 3 : test_random(seed, 1, rank == 3 ? 3 : 5);
        stride[d] = !is_three && one_in(seed, 2) ? test_random(seed, 2, 3) : 1;
        dilation[d] = one_in(seed, 6) ? test_random(seed, 2, 3) : 1;
        const int64_t low = test_random(seed, one_in(seed, 5) ? -2 : 0, 3);
        const int64_t high = one_in(seed, 2) ? low : test_random(seed, -1, 3);
        const int64_t least = ct_max((filter[d] - 1) * dilation[d] + 1 - low - high, 1);
        in[d] = least + test_random(seed, 0, rank == 1 ? 40 : rank == 2 ? 10 : 3);
        ct_append(text, "%s%" PRId64 ":%" PRId64, d ? "x" : " pad=", low, high);
    }
    add_list(text, "in", in, rank);
    add_list(text, "filter", filter, rank);
    add_list(text, "stride", stride, rank);
    add_list(text, "dilation", dilation, rank);
    ct_append(text, " layout=%s", ct_layout_names[one_in(seed, 3)]);
    ct_append(text, " pass=%s", ct_pass_names[test_random(seed, 0, 2)]);
}

static void add_gemm(ct_text *text, uint64_t *seed)
{
    static const char *const keys[] = {"m", "n", "k"};
    ct_append(text, "gemm");
    for (int i = 0; i < CT_COUNT(keys); i++)
        ct_append(text, " %s=%" PRId64, keys[i], one_in(seed, 40) ? 0 : test_random(seed, 1, 70));
    ct_append(text, " batch=%" PRId64, one_in(seed, 3) ? test_random(seed, 2, 4) : 1);
    ct_append(text, " trans=%s", ct_transpose_names[test_random(seed, 0, 3)]);
}

/* The packed order or any other, with gaps, reversed axes and, in an input, repeated ones. */
static void add_strides(ct_text *text, uint64_t *seed, const char *name,
                        const convtune_tensor_info *tensor, bool is_output)
{
    const bool shuffles = one_in(seed, 2);
    int64_t strides[MOST_DIMENSIONS] = {0}, next = one_in(seed, 5) ? 2 : 1;
    bool placed[MOST_DIMENSIONS] = {false};
    for (int i = 0; i < tensor->rank; i++) {
        int d = -1;
        for (int other = 0; other < tensor->rank; other++)
            if (!placed[other] &&
                (d < 0 ||
                 (shuffles ? one_in(seed, 2) : tensor->strides[other] < tensor->strides[d])))
                d = other;
        placed[d] = true;
        strides[d] = !is_output && one_in(seed, 10) ? 0 : one_in(seed, 8) ? -next : next;
        next = next * ct_max(tensor->sizes[d], 1) + (one_in(seed, 3) ? test_random(seed, 1, 8) : 0);
    }
    char key[16];
    ct_text key_text = ct_text_in(key, sizeof key);
    ct_append(&key_text, "%s_strides", name);
    add_list(text, key, strides, tensor->rank);
}

static const char *random_dtype(uint64_t *seed)
{
    return ct_dtype_names[test_random(seed, CONVTUNE_F32, CONVTUNE_F64)];
}

const char *test_random_line(uint64_t *seed)
{
    static const char *const conv_names[3][4] = {
        {"x", "w", "y", "bias"}, {"y", "w", "x", "bias"}, {"x", "y", "w", "bias"}};
    static const char *const gemm_names[] = {"a", "b", "c", "bias"};
    static char line[CT_LINE_BYTES];
    ct_text text = ct_text_in(line, sizeof line);
    if (one_in(seed, 5))
        add_gemm(&text, seed);
    else
        add_conv(&text, seed);
    ct_append(&text, " dtype=%s", one_in(seed, 3) ? "f32" : random_dtype(seed));
    if (one_in(seed, 3))
        ct_append(&text, " bias=1");
    if (one_in(seed, 3))
        ct_append(&text, " act=%s", ct_activation_names[test_random(seed, 1, 3)]);
    if (one_in(seed, 4))
        ct_append(&text, " align=%d", 1 << test_random(seed, 1, 3));
    if (one_in(seed, 8))
        ct_append(&text, " math=%s", ct_math_names[test_random(seed, 1, 2)]);

    convtune_problem *packed = test_problem("%s", line);
    const convtune_problem_info *info = convtune_problem_describe(packed);
    const convtune_tensor_info *tensors[] = {info->a, info->b, info->out, info->bias};
    const bool has_strides = one_in(seed, 3), mixes_types = one_in(seed, 8);
    for (int i = 0; i < CT_COUNT(tensors) && tensors[i]; i++) {
        const char *name = info->gemm ? gemm_names[i] : conv_names[info->pass][i];
        if (has_strides && one_in(seed, 2))
            add_strides(&text, seed, name, tensors[i], tensors[i] == info->out);
        if (mixes_types && one_in(seed, 2))
            ct_append(&text, " %s_dtype=%s", name, random_dtype(seed));
    }
    convtune_problem_destroy(packed);
    return line;
}

const char *test_random_fused_line(uint64_t *seed)
{
    static char line[CT_LINE_BYTES];
    ct_text text = ct_text_in(line, sizeof line);
    ct_append(&text, "%s", test_random_line(seed));
    convtune_problem *plain = test_problem("%s", line);
    const convtune_pass pass = convtune_problem_describe(plain)->pass;
    convtune_problem_destroy(plain);
    ct_append(&text, "%s", test_random_fusion(seed, pass, strstr(line, " act=") != NULL));
    return line;
}
