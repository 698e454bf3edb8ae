/* One training step of y = conv(relu(batch_norm(x))), in three calls. The activated tensor is never
 * stored. docs/fusion.md explains the keys. */
#include <convtune.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define LAYER "conv n=1 c=1 in=4 k=1 filter=3 pad=1 "

static void require(convtune_status status)
{
    if (status == CONVTUNE_OK)
        return;
    fprintf(stderr, "%s\n", convtune_last_error());
    exit(EXIT_FAILURE);
}

/* A real program keeps its plans and its workspace from step to step. */
static void run(convtune_context *context, const char *line, convtune_run_args args)
{
    convtune_problem *problem = NULL;
    convtune_plan *plan = NULL;
    require(convtune_problem_from_line(line, &problem));
    require(convtune_plan_create(context, problem, NULL, &plan));
    args.size = sizeof args;
    args.workspace_bytes = convtune_plan_describe(plan)->workspace_bytes;
    args.workspace = malloc(args.workspace_bytes + 1);
    require(convtune_run(plan, &args));
    free(args.workspace);
    convtune_plan_destroy(plan);
    convtune_problem_destroy(problem);
}

static void print(const char *name, const float *values, int count)
{
    printf("%s:", name);
    for (int i = 0; i < count; i++)
        printf(" %.2f", values[i]);
    printf("\n");
}

int main(void)
{
    convtune_context *context = NULL;
    require(convtune_context_create(NULL, &context));

    /* The layer before gave x with its mean and variance. Each vector has a value for each channel.
     */
    const float x[4] = {1, 2, 4, 9}, x_mean = 4, x_variance = 9.5F;
    const float w[3] = {1, 2, 3}, gamma = 2, beta = 1.5F, epsilon = 1e-5F;
    const float inverse_deviation = 1 / sqrtf(x_variance + epsilon);
    const float scale = gamma * inverse_deviation;

    /* clang-format off */
    float y[4], y_mean, y_variance;
    run(context, LAYER "pass=fwd a_norm=channel a_act=relu stats=channel",
        (convtune_run_args){.a = x, .a_center = &x_mean, .a_scale = &scale, .a_shift = &beta,
                            .b = w, .out = y, .mean = &y_mean, .variance = &y_variance});

    const float dy[4] = {1, -1, 2, 1};
    float dw[3], dx[4], scale_gradient, dbeta;
    run(context, LAYER "pass=wgrad a_norm=channel a_act=relu",
        (convtune_run_args){.a = x, .a_center = &x_mean, .a_scale = &scale, .a_shift = &beta,
                            .b = dy, .out = dw});
    run(context, LAYER "pass=dgrad gate_norm=channel gate_act=relu",
        (convtune_run_args){.a = dy, .b = w, .out = dx, .gate_input = x,
                            .gate_center = &x_mean, .gate_scale = &scale, .gate_shift = &beta,
                            .scale_gradient = &scale_gradient, .shift_gradient = &dbeta});
    /* clang-format on */

    /* dx still lacks what flows through x's mean and variance. In a network, the layer before adds
     * that as its prologue, with `a_norm=channel a_addend=1` and these two vectors. */
    const float back_scale = -scale * scale_gradient / (4 * (x_variance + epsilon));
    const float back_shift = -scale * dbeta / 4;
    for (int i = 0; i < 4; i++)
        dx[i] += back_scale * (x[i] - x_mean) + back_shift;

    print("y", y, 4);
    print("mean and variance", (float[]){y_mean, y_variance}, 2);
    print("dw", dw, 3);
    print("dx", dx, 4);
    print("dgamma and dbeta", (float[]){scale_gradient * inverse_deviation, dbeta}, 2);
    convtune_context_destroy(context);
    return EXIT_SUCCESS;
}
