/* Plans and runs one convolution: a 3x3 box filter over a 4x4 image of ones. */
#include <convtune.h>

#include <stdio.h>
#include <stdlib.h>

static void require(convtune_status status)
{
    if (status == CONVTUNE_OK)
        return;
    fprintf(stderr, "%s\n", convtune_last_error());
    exit(EXIT_FAILURE);
}

int main(void)
{
    float x[4 * 4], w[3 * 3], y[4 * 4];
    for (int i = 0; i < 4 * 4; i++)
        x[i] = w[i % (3 * 3)] = 1;

    /* clang-format off */
    const convtune_conv conv = {.size = sizeof conv, .rank = 2, .n = 1, .c = 1, .k = 1,
                                .in = {4, 4}, .filter = {3, 3}, .pad = {1, 1}};
    convtune_context *context = NULL;
    convtune_problem *problem = NULL;
    convtune_plan *plan = NULL;
    require(convtune_context_create(NULL, &context));
    require(convtune_problem_from_conv(&conv, &problem));
    require(convtune_plan_create(context, problem, NULL, &plan));

    const convtune_plan_info *info = convtune_plan_describe(plan);
    const convtune_run_args args = {.size = sizeof args, .a = x, .b = w, .out = y,
                                    .workspace = malloc(info->workspace_bytes + 1),
                                    .workspace_bytes = info->workspace_bytes};
    require(convtune_run(plan, &args));
    /* clang-format on */

    printf("%s (%s)\n", info->algorithm, info->source_name);
    for (int i = 0; i < 4 * 4; i++)
        printf("%g%c", y[i], i % 4 == 3 ? '\n' : ' ');
    free(args.workspace);
    convtune_plan_destroy(plan);
    convtune_problem_destroy(problem);
    convtune_context_destroy(context);
    return EXIT_SUCCESS;
}
