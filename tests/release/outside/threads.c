/* Many threads on one context and one plan, for ThreadSanitizer. The library's loops run on threads
 * of ours, since the sanitizer cannot see into OpenMP's. */
#include <convtune.h>

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { CALLERS = 6, WORKERS = 3, ROUNDS = 4 };

static const char *const lines[] = {
    "conv n=2 c=32 in=20x20 k=32 filter=3 pad=1",
    "conv n=2 c=32 in=20x20 k=32 filter=3 stride=2 pass=dgrad layout=nchw",
    "conv n=4 c=32 in=20x20 k=32 filter=3 pass=wgrad",
    "conv n=4 c=32 in=40x40 k=32 filter=3 groups=32 pass=wgrad",
    "gemm m=100 n=100 k=100",
};
enum { LINES = sizeof lines / sizeof lines[0] };

static convtune_context *context;
static convtune_problem *problems[LINES];
static convtune_plan *shared_plan;

static void require(bool holds)
{
    if (holds)
        return;
    fprintf(stderr, "failed: %s\n", convtune_last_error());
    abort();
}

typedef struct task_call {
    void (*task)(void *argument, int index);
    void *argument;
    int index;
    pthread_t thread;
} task_call;

static void *call_task(void *argument)
{
    const task_call *call = argument;
    call->task(call->argument, call->index);
    return NULL;
}

static void on_new_threads(void *user, int count, void (*task)(void *, int), void *argument)
{
    (void)user;
    task_call calls[CALLERS];
    require(count <= CALLERS);
    for (int i = 0; i < count; i++) {
        calls[i] = (task_call){.task = task, .argument = argument, .index = i};
        require(pthread_create(&calls[i].thread, NULL, call_task, &calls[i]) == 0);
    }
    for (int i = 0; i < count; i++)
        pthread_join(calls[i].thread, NULL);
}

static float *filled(int64_t bytes, int salt)
{
    float *values = malloc(bytes + 1);
    require(values);
    for (int64_t i = 0; i < bytes / (int64_t)sizeof *values; i++)
        values[i] = (float)((i * 7 + salt) % 13 - 6);
    return values;
}

static void run_and_compare(convtune_plan *plan, const convtune_problem *problem, int salt)
{
    const convtune_problem_info *info = convtune_problem_describe(problem);
    const int64_t workspace_bytes = convtune_plan_describe(plan)->workspace_bytes;
    float *a = filled(info->a->bytes, salt), *b = filled(info->b->bytes, 0);
    const convtune_run_args args = {.size = sizeof args,
                                    .a = a,
                                    .b = b,
                                    .out = filled(info->out->bytes, 0),
                                    .workspace = filled(workspace_bytes, 0),
                                    .workspace_bytes = workspace_bytes};
    double error = 2;
    require(convtune_run(plan, &args) == CONVTUNE_OK);
    require(convtune_compare(problem, &args, NULL, &error) == CONVTUNE_OK && error <= 1);
    free(a);
    free(b);
    free(args.out);
    free(args.workspace);
}

static void plan_and_run(void *unused, int caller)
{
    (void)unused;
    for (int round = 0; round < ROUNDS; round++) {
        const convtune_problem *problem = problems[(caller + round / 2) % LINES];
        convtune_plan *own = NULL;
        require(convtune_plan_create(context, problem, NULL, &own) == CONVTUNE_OK);
        if (round % 2)
            run_and_compare(own, problem, caller);
        else
            run_and_compare(shared_plan, problems[0], caller);
        convtune_plan_destroy(own);
    }
}

int main(void)
{
    const convtune_callbacks callbacks = {.size = sizeof callbacks, .parallel_for = on_new_threads};
    const convtune_context_options options = {
        .size = sizeof options, .threads = WORKERS, .callbacks = &callbacks};
    require(convtune_context_create(&options, &context) == CONVTUNE_OK);
    for (int i = 0; i < LINES; i++)
        require(convtune_problem_from_line(lines[i], &problems[i]) == CONVTUNE_OK);
    require(convtune_plan_create(context, problems[0], NULL, &shared_plan) == CONVTUNE_OK);
    on_new_threads(NULL, CALLERS, plan_and_run, NULL);
    convtune_plan_destroy(shared_plan);
    for (int i = 0; i < LINES; i++)
        convtune_problem_destroy(problems[i]);
    convtune_context_destroy(context);
    puts("right");
    return 0;
}
