/* A problem's tensors as a caller would hold them, through the public API. */
#include "tests/support/support.h"

#include "api/api.h"
#include "autotune/verify/data.h"

#include <stdlib.h>

enum { A, B, BIAS, OUT, TENSORS };

typedef struct held {
    const convtune_tensor_info *info; /* NULL without a bias */
    const ct_tensor *shape;
    char *host; /* what was uploaded */
    void *device;
} held;

struct test_tensors {
    convtune_context *context;
    const convtune_problem *problem;
    held tensors[TENSORS];
    void *workspace;
    convtune_run_args args;
};

static void *element_zero(const held *tensor, void *lowest)
{
    return tensor->info ? (char *)lowest + tensor->info->origin : NULL;
}

static void fill(test_tensors *all, int which, bool with_nan)
{
    const held *tensor = &all->tensors[which];
    if (with_nan)
        memset(tensor->host, CT_POISON, tensor->info->bytes);
    else
        ct_fill(tensor->shape, element_zero(tensor, tensor->host), CT_DATA_RANDOM, 100 + which);
    assert_ok(
        convtune_upload(all->context, tensor->device, tensor->host, tensor->info->bytes, NULL));
}

test_tensors *test_tensors_create(convtune_context *context, const convtune_problem *problem)
{
    const convtune_problem_info *info = convtune_problem_describe(problem);
    const ct_problem *shapes = &problem->problem;
    test_tensors *all = malloc(sizeof *all);
    if (!all)
        abort();
    *all = (test_tensors){.context = context,
                          .problem = problem,
                          .tensors = {{.info = info->a, .shape = ct_problem_a(shapes)},
                                      {.info = info->b, .shape = ct_problem_b(shapes)},
                                      {.info = info->bias, .shape = &shapes->bias},
                                      {.info = info->out, .shape = ct_problem_out(shapes)}}};
    for (int which = 0; which < TENSORS; which++) {
        held *tensor = &all->tensors[which];
        if (!tensor->info)
            continue;
        tensor->host = malloc(tensor->info->bytes + 1);
        assert_ok(convtune_allocate(context, tensor->info->bytes, &tensor->device));
        fill(all, which, which == OUT);
    }
    return all;
}

convtune_run_args *test_tensors_args(test_tensors *tensors, int64_t workspace_bytes)
{
    const held *each = tensors->tensors;
    convtune_release(tensors->context, tensors->workspace);
    tensors->workspace = NULL;
    if (workspace_bytes)
        assert_ok(convtune_allocate(tensors->context, workspace_bytes, &tensors->workspace));
    tensors->args = (convtune_run_args){.size = sizeof tensors->args,
                                        .a = element_zero(&each[A], each[A].device),
                                        .b = element_zero(&each[B], each[B].device),
                                        .bias = element_zero(&each[BIAS], each[BIAS].device),
                                        .out = element_zero(&each[OUT], each[OUT].device),
                                        .workspace = tensors->workspace,
                                        .workspace_bytes = workspace_bytes};
    return &tensors->args;
}

void test_tensors_fill_out(test_tensors *tensors) { fill(tensors, OUT, false); }

static char *download(test_tensors *all, int which)
{
    const held *tensor = &all->tensors[which];
    char *copy = malloc(tensor->info->bytes + 1);
    assert_ok(convtune_download(all->context, copy, tensor->device, tensor->info->bytes, NULL));
    return copy;
}

void test_tensors_assert_inputs_intact(test_tensors *tensors)
{
    for (int which = 0; which < OUT && tensors->tensors[which].info; which++) {
        char *now = download(tensors, which);
        assert_memory_equal(now, tensors->tensors[which].host, tensors->tensors[which].info->bytes);
        free(now);
    }
}

void test_tensors_assert_right(test_tensors *tensors)
{
    const held *each = tensors->tensors;
    char *out = download(tensors, OUT);
    const convtune_run_args on_host = {.size = sizeof on_host,
                                       .a = element_zero(&each[A], each[A].host),
                                       .b = element_zero(&each[B], each[B].host),
                                       .bias = element_zero(&each[BIAS], each[BIAS].host),
                                       .out = element_zero(&each[OUT], out),
                                       .alpha = tensors->args.alpha,
                                       .beta = tensors->args.beta};
    double error = 0;
    assert_ok(convtune_compare(tensors->problem, &on_host, element_zero(&each[OUT], each[OUT].host),
                               &error));
    free(out);
    if (!(error <= 1))
        fail_msg("%s is off by %g times the bound", tensors->problem->line, error);
    test_tensors_assert_inputs_intact(tensors);
}

void test_tensors_destroy(test_tensors *tensors)
{
    for (int which = 0; which < TENSORS; which++) {
        free(tensors->tensors[which].host);
        convtune_release(tensors->context, tensors->tensors[which].device);
    }
    convtune_release(tensors->context, tensors->workspace);
    free(tensors);
}
