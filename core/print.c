/* Writes a problem's canonical line. Type, layout and pass are always given, so that no option
 * changes what the line means; other keys appear only where they are not the default. */
#include "core/description.h"
#include "core/names.h"
#include "core/notation.h"
#include "core/text.h"

#include <inttypes.h>

static bool all_equal(const int64_t *values, int count)
{
    for (int i = 1; i < count; i++)
        if (values[i] != values[0])
            return false;
    return true;
}

static void print_list(ct_text *text, const int64_t *values, int count)
{
    for (int i = 0; i < count; i++)
        ct_append(text, "%s%" PRId64, i ? "x" : "", values[i]);
}

static void print_step(ct_text *text, const char *key, const int64_t *values, int rank)
{
    const bool uniform = all_equal(values, rank);
    if (uniform && values[0] == 1)
        return;
    ct_append(text, " %s=", key);
    print_list(text, values, uniform ? 1 : rank);
}

static void print_padding(ct_text *text, const convtune_conv *conv)
{
    const bool uniform = all_equal(conv->pad, conv->rank) && all_equal(conv->pad_high, conv->rank);
    if (uniform && conv->pad[0] == 0 && conv->pad_high[0] == 0)
        return;
    for (int d = 0; d < (uniform ? 1 : conv->rank); d++) {
        ct_append(text, "%s%" PRId64, d ? "x" : " pad=", conv->pad[d]);
        if (conv->pad_high[d] != conv->pad[d])
            ct_append(text, ":%" PRId64, conv->pad_high[d]);
    }
}

static void print_conv(ct_text *text, const convtune_conv *conv, bool with_shape)
{
    if (with_shape) {
        ct_append(text, "conv n=%" PRId64 " c=%" PRId64 " in=", conv->n, conv->c);
        print_list(text, conv->in, conv->rank);
    } else {
        ct_append(text, "conv c=%" PRId64, conv->c);
    }
    ct_append(text, " k=%" PRId64 " filter=", conv->k);
    print_list(text, conv->filter, conv->rank);
    print_step(text, "stride", conv->stride, conv->rank);
    if (with_shape)
        print_padding(text, conv);
    print_step(text, "dilation", conv->dilation, conv->rank);
    print_step(text, "groups", &conv->groups, 1);
    ct_append(text, " dtype=%s layout=%s pass=%s", ct_dtype_names[conv->dtype],
              ct_layout_names[conv->layout], ct_pass_names[conv->pass]);
}

static void print_gemm(ct_text *text, const convtune_gemm *gemm, bool with_shape)
{
    ct_append(text, "gemm");
    if (with_shape) {
        ct_append(text, " m=%" PRId64 " n=%" PRId64 " k=%" PRId64, gemm->m, gemm->n, gemm->k);
        print_step(text, "batch", &gemm->batch.value, 1);
    }
    if (gemm->transpose_a || gemm->transpose_b)
        ct_append(text, " trans=%s", ct_transpose_names[2 * gemm->transpose_a + gemm->transpose_b]);
    ct_append(text, " dtype=%s", ct_dtype_names[gemm->dtype]);
}

static void print_norm(ct_text *text, const char *name, convtune_scope norm,
                       convtune_activation activation, bool has_addend)
{
    if (norm)
        ct_append(text, " %s_norm=%s", name, ct_scope_names[norm]);
    if (activation)
        ct_append(text, " %s_act=%s", name, ct_activation_names[activation]);
    if (has_addend)
        ct_append(text, " %s_addend=1", name);
}

static void print_fusion(ct_text *text, const convtune_fusion *fusion)
{
    print_norm(text, "a", fusion->a_norm, fusion->a_activation, fusion->a_addend);
    print_norm(text, "b", fusion->b_norm, fusion->b_activation, fusion->b_addend);
    if (fusion->residual)
        ct_append(text, " residual=1");
    print_norm(text, "gate", fusion->gate_norm, fusion->gate_activation, false);
    if (fusion->statistics)
        ct_append(text, " stats=%s", ct_scope_names[fusion->statistics]);
    if (fusion->bias_gradient)
        ct_append(text, " bias_grad=1");
}

static ct_text print(const ct_problem *problem, bool with_shape, char line[CT_LINE_BYTES])
{
    ct_description description;
    ct_describe(problem, &description);
    ct_text text = ct_text_in(line, CT_LINE_BYTES);
    if (problem->is_gemm)
        print_gemm(&text, &description.gemm, with_shape);
    else
        print_conv(&text, &description.conv, with_shape);
    if (problem->math != CONVTUNE_MATH_DEFAULT)
        ct_append(&text, " math=%s", ct_math_names[problem->math]);
    if (problem->has_bias)
        ct_append(&text, " bias=1");
    if (problem->activation != CONVTUNE_IDENTITY)
        ct_append(&text, " act=%s", ct_activation_names[problem->activation]);
    print_fusion(&text, &description.fusion);
    for (ct_tensor_id id = 0; id < CT_TENSORS; id++) {
        const convtune_tensor *tensor = &description.tensors[id];
        const char *name = ct_tensor_name(problem->is_gemm, id);
        if (tensor->dtype && tensor->dtype != problem->x.dtype)
            ct_append(&text, " %s_dtype=%s", name, ct_dtype_names[tensor->dtype]);
        if (tensor->strides && !with_shape) {
            ct_append(&text, " %s", name);
        } else if (tensor->strides) {
            ct_append(&text, " %s_strides=", name);
            print_list(&text, tensor->strides,
                       ct_tensor_dimensions(problem->is_gemm, problem->rank, id));
        }
    }
    if (problem->alignment != CT_MAX_ALIGNMENT)
        ct_append(&text, " align=%" PRId64, problem->alignment);
    return text;
}

void ct_print_problem(const ct_problem *problem, char line[CT_LINE_BYTES])
{
    print(problem, true, line);
}

uint64_t ct_family_hash(const ct_problem *problem)
{
    char line[CT_LINE_BYTES];
    ct_text text = print(problem, false, line);
    ct_append(&text, " "); /* in cache format 1 a space follows every field */
    return ct_hash(line, text.length);
}
