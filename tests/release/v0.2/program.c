/* A program written against release 0.2, compiled against that release's header and linked with
 * today's library. It sets or reads the last field of each struct that 0.2 added or extended. */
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

static void count_messages(void *user, const convtune_message *message)
{
    *(int *)user += message->text[0] != '\0';
}

static void count_right(void *user, const convtune_check_result *result)
{
    *(int *)user += result->ok;
}

static convtune_status count_call(void *user)
{
    ++*(int *)user;
    return CONVTUNE_OK;
}

static convtune_problem *describe_filter_gradient(void)
{
    const convtune_fusion fusion = {.size = sizeof fusion,
                                    .a_activation = CONVTUNE_LEAKY_RELU,
                                    .b_norm = CONVTUNE_PER_CHANNEL,
                                    .b_addend = true,
                                    .bias_gradient = true};
    const convtune_conv conv = {.size = sizeof conv,
                                .pass = CONVTUNE_WGRAD,
                                .rank = 1,
                                .n = 1,
                                .c = 1,
                                .k = 1,
                                .in = {2},
                                .filter = {1},
                                .fusion = &fusion};
    convtune_problem *problem = NULL;
    EXPECT(convtune_problem_from_conv(&conv, &problem) == CONVTUNE_OK);
    const convtune_operand *last = convtune_problem_describe(problem)->operands;
    while (last[1].name)
        last++;
    EXPECT(!strcmp(last->name, "bias_gradient") && last->tensor->bytes == 4 &&
           last->offset == offsetof(convtune_run_args, bias_gradient));
    return problem;
}

/* x is read as {-1, 3}, and dy as {12, 24}. */
static void plan_and_run(convtune_context *context, const convtune_problem *problem)
{
    const float x[] = {-2, 3}, y[] = {1, 2}, addend[] = {1, 2}, one = 1, two = 2, ten = 10;
    float dw = 0, dbias = 0;
    const convtune_run_args args = {.size = sizeof args,
                                    .a = x,
                                    .b = y,
                                    .out = &dw,
                                    .slope = CONVTUNE_SET(0.5),
                                    .b_center = &one,
                                    .b_scale = &two,
                                    .b_shift = &two,
                                    .b_addend = addend,
                                    .b_addend_scale = &ten,
                                    .bias_gradient = &dbias};
    int rival_calls = 0;
    const convtune_rival rival = {.size = sizeof rival,
                                  .name = "mine",
                                  .run = count_call,
                                  .user = &rival_calls,
                                  .is_incumbent = true,
                                  .is_deterministic = true};
    const convtune_plan_options options = {.size = sizeof options,
                                           .mode = CONVTUNE_MODE_AUTO,
                                           .deterministic = true,
                                           .keep_candidates = true,
                                           .rival = &rival,
                                           .peak_memory = 1 << 30};
    convtune_plan *plan = NULL;
    EXPECT(convtune_plan_create(context, problem, &options, &plan) == CONVTUNE_OK);
    EXPECT(convtune_plan_describe(plan)->rival_wins && !convtune_plan_is_due(plan, NULL));
    convtune_plan_count_rival_call(plan);
    convtune_plan_destroy(plan);

    const convtune_plan_options named = {
        .size = sizeof named, .algorithm = "cpu.safe", .keep_candidates = true};
    EXPECT(convtune_plan_create(context, problem, &named, &plan) == CONVTUNE_OK);
    EXPECT(convtune_plan_candidate(plan, 0)->work->seconds > 0);
    EXPECT(convtune_run(plan, &args) == CONVTUNE_OK && dw == 60 && dbias == 36);
    convtune_plan_destroy(plan);
}

static void describe_gemm(void)
{
    const convtune_fusion fusion = {.size = sizeof fusion, .statistics = CONVTUNE_PER_SAMPLE};
    const convtune_gemm gemm = {.size = sizeof gemm,
                                .m = 1,
                                .n = 2,
                                .k = 3,
                                .math = CONVTUNE_MATH_FAST,
                                .activation = CONVTUNE_HARDSWISH,
                                .fusion = &fusion};
    convtune_problem *problem = NULL;
    EXPECT(convtune_problem_from_gemm(&gemm, &problem) == CONVTUNE_OK);
    EXPECT(!strcmp(convtune_problem_describe(problem)->line,
                   "gemm m=1 n=2 k=3 dtype=f32 math=fast act=hardswish stats=sample"));
    convtune_problem_destroy(problem);
}

int main(int count, char **arguments)
{
    int messages = 0, right = 0;
    EXPECT(count == 2);
    const convtune_callbacks callbacks = {
        .size = sizeof callbacks, .user = &messages, .message = count_messages};
    const convtune_context_options options = {.size = sizeof options,
                                              .device = "cpu",
                                              .cache_dir = arguments[1],
                                              .tuning_budget = CONVTUNE_SET(7),
                                              .log_level = CONVTUNE_LOG_DEBUG,
                                              .callbacks = &callbacks,
                                              .math = "strict",
                                              .cache_limit = CONVTUNE_SET(1 << 20)};
    convtune_context *context = NULL;
    EXPECT(convtune_context_create(&options, &context) == CONVTUNE_OK);
    EXPECT(convtune_context_describe(context)->tuning_budget == 7);

    convtune_problem *problem = describe_filter_gradient();
    plan_and_run(context, problem);
    convtune_check_options check = {.size = sizeof check, .only = "cpu.safe", .data = "signs"};
    EXPECT(convtune_check(context, problem, &check, count_right, &right) == CONVTUNE_OK);
    check.data = "no such kind";
    EXPECT(convtune_check(context, problem, &check, count_right, &right) == CONVTUNE_INVALID);
    EXPECT(convtune_cache_forget_failures(context, NULL) == CONVTUNE_OK);
    EXPECT(messages > 0 && right == 1 && convtune_tuning_seconds(context) == 0);
    convtune_problem_destroy(problem);
    convtune_context_destroy(context);
    describe_gemm();
    return EXIT_SUCCESS;
}
