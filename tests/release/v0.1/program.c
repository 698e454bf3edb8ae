/* A program written against release 0.1, compiled against that release's header and linked with
 * today's library. It sets or reads the last field of each struct, so that a shift shows. */
#include "convtune.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition) expect(condition, #condition)

static void expect(bool holds, const char *condition)
{
    if (holds)
        return;
    fprintf(stderr, "false: %s\n%s\n", condition, convtune_last_error());
    exit(EXIT_FAILURE);
}

static void count_tried(void *user, const char *algorithm) { *(int *)user += algorithm != NULL; }

static void count_right(void *user, const convtune_check_result *result)
{
    *(int *)user += result->ok && result->error <= 1 && !result->detail;
}

static void count_entries(void *user, const convtune_cache_entry *entry)
{
    *(int *)user += entry->timed > 0 && entry->written > 0 && !entry->read_only;
}

static void count_healthy(void *user, const convtune_finding *finding)
{
    *(int *)user +=
        !strcmp(finding->topic, "cpu") && finding->health == CONVTUNE_HEALTHY && !finding->remedy;
}

static convtune_problem *describe_convolution(void)
{
    const convtune_tensor reversed = {.size = sizeof reversed, .strides = (int64_t[]){0, 0, -1}};
    const convtune_tensor bias = {.size = sizeof bias, .dtype = CONVTUNE_F64};
    const convtune_conv conv = {.size = sizeof conv,
                                .rank = 1,
                                .n = 1,
                                .c = 1,
                                .k = 1,
                                .in = {4},
                                .filter = {2},
                                .stride = {2},
                                .pad = {1},
                                .pad_high = (int64_t[]){2},
                                .layout = CONVTUNE_NCHW,
                                .math = CONVTUNE_MATH_STRICT,
                                .activation = CONVTUNE_RELU,
                                .w = &reversed,
                                .bias = &bias,
                                .alignment = 4};
    convtune_problem *problem = NULL;
    EXPECT(convtune_problem_from_conv(&conv, &problem) == CONVTUNE_OK);
    const convtune_problem_info *info = convtune_problem_describe(problem);
    EXPECT(!strcmp(info->line,
                   "conv n=1 c=1 in=4 k=1 filter=2 stride=2 pad=1:2 dtype=f32 layout=nchw pass=fwd "
                   "math=strict bias=1 act=relu w_strides=0x0x-1 bias_dtype=f64 align=4"));
    EXPECT(info->b->origin == 4 && info->bias->element_bytes == 8 && info->out->sizes[2] == 3);
    return problem;
}

static void plan_and_run(convtune_context *context, const convtune_problem *problem)
{
    const float x[] = {1, 2, 3, 4}, w[] = {1, 10};
    const double bias = -5;
    float y[] = {1, 1, 1};
    const convtune_run_args args = {.size = sizeof args,
                                    .a = x,
                                    .b = w + 1,
                                    .out = y,
                                    .bias = &bias,
                                    .alpha = CONVTUNE_SET(2),
                                    .beta = 1};
    const convtune_plan_options options = {.size = sizeof options,
                                           .workspace_limit = CONVTUNE_SET(0),
                                           .mode = CONVTUNE_MODE_MEASURE,
                                           .keep_candidates = true,
                                           .only = "cpu.safe",
                                           .lent = &args};
    convtune_plan *plan = NULL;
    EXPECT(convtune_plan_create(context, problem, &options, &plan) == CONVTUNE_OK);
    const convtune_plan_info *info = convtune_plan_describe(plan);
    EXPECT(!strcmp(info->algorithm, "cpu.safe") && info->source == CONVTUNE_MEASURED &&
           !info->provisional);
    EXPECT(convtune_plan_candidate(plan, 0)->fate == CONVTUNE_CHOSEN);
    EXPECT(convtune_plan_candidate(plan, 0)->workspace_bytes == 0);
    EXPECT(convtune_run(plan, &args) == CONVTUNE_OK && y[0] == 0 && y[1] == 42 && y[2] == 76);
    convtune_plan_destroy(plan);
}

static void read_workload_and_gemm(void)
{
    const convtune_workload_options options = {
        .size = sizeof options, .pass = "wgrad", .batches = (int64_t[]){1, 2}, .batch_count = 2};
    convtune_workload *workload = NULL;
    EXPECT(convtune_workload_create(&options, &workload) == CONVTUNE_OK);
    EXPECT(convtune_workload_add(workload, "resnet50") == CONVTUNE_OK);
    EXPECT(convtune_workload_length(workload) == 46 &&
           convtune_workload_at(workload, 0)->line_number == 2);
    convtune_workload_destroy(workload);

    const convtune_gemm gemm = {.size = sizeof gemm,
                                .m = 1,
                                .n = 2,
                                .k = 3,
                                .batch = CONVTUNE_SET(4),
                                .transpose_b = true,
                                .dtype = CONVTUNE_BF16,
                                .alignment = 2};
    convtune_problem *problem = NULL;
    EXPECT(convtune_problem_from_gemm(&gemm, &problem) == CONVTUNE_OK);
    EXPECT(!strcmp(convtune_problem_describe(problem)->line,
                   "gemm m=1 n=2 k=3 batch=4 trans=nt dtype=bf16 align=2"));
    convtune_problem_destroy(problem);
    EXPECT(convtune_problem_from_line("gemm", &problem) == CONVTUNE_INVALID);
}

int main(int count, char **arguments)
{
    int tried = 0, right = 0, entries = 0, healthy = 0;
    EXPECT(count == 2);
    const convtune_callbacks callbacks = {
        .size = sizeof callbacks, .user = &tried, .trying = count_tried};
    const convtune_context_options options = {.size = sizeof options,
                                              .device = "cpu",
                                              .threads = 3,
                                              .cache_dir = arguments[1],
                                              .tuning_budget = CONVTUNE_SET(INFINITY),
                                              .callbacks = &callbacks};
    convtune_context *context = NULL;
    EXPECT(convtune_context_create(&options, &context) == CONVTUNE_OK);
    EXPECT(convtune_context_describe(context)->threads == 3);
    EXPECT(convtune_cache_clear(context, NULL) == CONVTUNE_OK);

    convtune_problem *problem = describe_convolution();
    plan_and_run(context, problem);
    const convtune_check_options check = {.size = sizeof check, .only = "cpu.safe", .seed = 1};
    convtune_cache_counts counts = {.size = sizeof counts};
    EXPECT(convtune_check(context, problem, &check, count_right, &right) == CONVTUNE_OK);
    EXPECT(convtune_cache_list(context, count_entries, &entries) == CONVTUNE_OK);
    EXPECT(convtune_cache_clear(context, &counts) == CONVTUNE_OK && counts.done == 1);
    EXPECT(convtune_diagnose(&options, count_healthy, &healthy) == CONVTUNE_OK);
    EXPECT(tried > 0 && right == 1 && entries == 1 && healthy == 1);
    convtune_problem_destroy(problem);
    convtune_context_destroy(context);
    read_workload_and_gemm();
    return EXIT_SUCCESS;
}
