/* A host that traps floating-point exceptions survives every call, and keeps its environment. */
#include "tests/support/tester.h"

#include "api/api.h"
#ifdef HAS_GPU
#include "tests/kernels/cuda/gpu.h"
#endif

#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { SERIOUS = FE_DIVBYZERO | FE_INVALID | FE_OVERFLOW };

static void start_trapping(void)
{
    feclearexcept(FE_ALL_EXCEPT);
    if (feenableexcept(SERIOUS) < 0)
        skip(); /* most Arm processors cannot */
}

static void stop_trapping(void)
{
    const int raised = fetestexcept(SERIOUS);
    assert_int_equal(fedisableexcept(SERIOUS), SERIOUS);
    assert_int_equal(raised, 0);
}

#define assert_ok_with_traps(call)                                                                 \
    do {                                                                                           \
        start_trapping();                                                                          \
        assert_ok(call);                                                                           \
        stop_trapping();                                                                           \
    } while (0)

typedef struct task_list {
    void (*task)(void *argument, int index);
    void *argument;
    int count;
} task_list;

static void *run_tasks(void *argument)
{
    const task_list *list = argument;
    fesetenv(FE_DFL_ENV);
    feenableexcept(SERIOUS);
    const int traps = fegetexcept();
    for (int index = 0; index < list->count; index++)
        list->task(list->argument, index);
    return fegetexcept() == traps && fegetround() == FE_TONEAREST ? argument : NULL;
}

/* A pool whose thread traps and rounds to nearest, whatever its caller does. `user` counts uses. */
static void run_on_trapping_thread(void *user, int count, void (*task)(void *, int), void *argument)
{
    task_list list = {task, argument, count};
    pthread_t thread;
    void *kept_its_mode = NULL;
    assert_int_equal(pthread_create(&thread, NULL, run_tasks, &list), 0);
    pthread_join(thread, &kept_its_mode);
    assert_non_null(kept_its_mode);
    ++*(int *)user;
}

/* ---- What the exported functions hold ---------------------------------------------------------
 */

static void assert_right(void *user, const convtune_check_result *result)
{
    (void)user;
    assert_true(result->ok);
}

static void plan_and_run(convtune_context *context, const convtune_problem *problem,
                         convtune_plan_options options)
{
    options.size = sizeof options;
    convtune_plan *plan = NULL;
    assert_ok_with_traps(convtune_plan_create(context, problem, &options, &plan));
    test_tensors *tensors = test_tensors_create(context, problem);
    const convtune_run_args *args =
        test_tensors_args(tensors, convtune_plan_describe(plan)->workspace_bytes);
    start_trapping();
    for (int call = 0; call < 5 && !convtune_plan_is_due(plan, NULL); call++)
        assert_ok(convtune_run(plan, args));
    assert_ok(convtune_run(plan, args));
    stop_trapping();
    test_tensors_assert_right(tensors);
    test_tensors_destroy(tensors);
    convtune_plan_destroy(plan);
}

static void every_mode_plans_and_runs(void **state)
{
    (void)state;
    static const convtune_plan_options modes[] = {
        {.mode = CONVTUNE_MODE_ESTIMATE}, {.deterministic = true},
        {.mode = CONVTUNE_MODE_AUTO},     {.mode = CONVTUNE_MODE_CACHED},
        {.mode = CONVTUNE_MODE_MEASURE},  {.mode = CONVTUNE_MODE_CACHED},
    };
    start_trapping();
    convtune_context *context = test_context((convtune_context_options){.device = "cpu"});
    stop_trapping();
    uint64_t seed = 13;
    for (int i = 0; i < tester_sweep_length(40); i++) {
        convtune_problem *problem = test_problem("%s", test_random_line(&seed));
        for (int mode = 0; mode < CT_COUNT(modes); mode++)
            plan_and_run(context, problem, modes[mode]);
        if (i % 4 == 0)
            assert_ok_with_traps(convtune_check(context, problem, NULL, assert_right, NULL));
        convtune_problem_destroy(problem);
    }
    convtune_context_destroy(context);
}

static void numbers_out_of_range_are_errors(void **state)
{
    (void)state;
    char huge[400] = {0};
    memset(huge, '9', sizeof huge - 1);
    convtune_context *context = test_context((convtune_context_options){.device = "cpu"});
    start_trapping();
    assert_int_equal(convtune_parse_size(huge, &(int64_t){0}), CONVTUNE_INVALID);
    assert_int_equal(convtune_parse_duration(huge, &(double){0}), CONVTUNE_INVALID);
    assert_int_equal(convtune_cache_prune(context, NAN, NULL), CONVTUNE_INVALID);
    stop_trapping();
    convtune_context_destroy(context);
}

enum { SIDE = 192, ELEMENTS = SIDE * SIDE };

static void square(convtune_context *context, const float *a, float *out)
{
    convtune_problem *problem = test_problem("gemm m=%d n=%d k=%d align=4", SIDE, SIDE, SIDE);
    const convtune_plan_options options = {.size = sizeof options, .algorithm = "cpu.safe"};
    const convtune_run_args args = {.size = sizeof args, .a = a, .b = a, .out = out};
    convtune_plan *plan = NULL;
    assert_ok(convtune_plan_create(context, problem, &options, &plan));
    assert_ok_with_traps(convtune_run(plan, &args));
    convtune_plan_destroy(plan);
    convtune_problem_destroy(problem);
}

static void workers_take_the_callers_mode(void **state)
{
    (void)state;
    static float a[ELEMENTS], nearest[ELEMENTS], alone[ELEMENTS], shared[ELEMENTS];
    for (int i = 0; i < ELEMENTS; i++)
        a[i] = i == 0 ? 1e30F : 1 / (float)i;
    int loops = 0;
    const convtune_callbacks pool = {
        .size = sizeof pool, .user = &loops, .parallel_for = run_on_trapping_thread};
    convtune_context *one = test_context((convtune_context_options){.device = "cpu", .threads = 1});
    convtune_context *many =
        test_context((convtune_context_options){.device = "cpu", .threads = 4, .callbacks = &pool});
    square(many, a, nearest);
    assert_true(isinf(nearest[0]));
    fesetround(FE_UPWARD);
    square(one, a, alone);
    square(many, a, shared);
    fesetround(FE_TONEAREST);
    assert_int_equal(loops, 2);
    assert_memory_equal(alone, shared, sizeof alone);
    assert_memory_not_equal(alone, nearest, sizeof alone);
    convtune_context_destroy(one);
    convtune_context_destroy(many);
}

/* ---- What they need not hold ------------------------------------------------------------------
 */

/* Below the exported functions, since a NaN among the estimates would also spoil the choice. */
static void assert_estimates_raise_nothing(convtune_context *context, uint64_t seed, int problems)
{
    static const char *const corners[] = {
        "conv n=0 c=4 k=4 in=5x5 filter=3",
        "conv n=1 c=0 k=4 in=5x5 filter=3",
        "gemm m=4 n=4 k=0",
        "conv n=1 c=16 k=16 in=1x1 filter=1 stride=3 pad=1",
        "conv n=1 c=16 k=16 in=2x2 filter=3 dilation=9 pad=9 pass=wgrad",
        "conv n=4096 c=2048 k=2048 in=1024x1024 filter=3 pad=1 dtype=bf16 math=fast",
    };
    for (int i = 0; i < problems; i++) {
        convtune_problem *problem = i < CT_COUNT(corners)
                                        ? test_problem("%s", corners[i])
                                        : test_problem("%s", test_random_line(&seed));
        const convtune_plan_options options = {
            .mode = i % 2 ? CONVTUNE_MODE_ESTIMATE : CONVTUNE_MODE_CACHED,
            .deterministic = i % 3 == 0,
            .workspace_limit = convtune_int(i % 5 ? 1 << 30 : 4 << 10)};
        problem->problem.math = i % 7 < 3 ? CONVTUNE_MATH_FAST : problem->problem.math;
        ct_request request;
        ct_error error;
        ct_plan *plan = calloc(1, sizeof *plan);
        ct_device *device = context->tuner.device;
        assert_ok(ct_read_request(context, &options, &request, &error));
        assert_ok(ct_device_enter(device, &error));
        feclearexcept(SERIOUS);
        assert_ok(ct_plan_choose(plan, &context->tuner, &problem->problem, &request, &error));
        if (fetestexcept(SERIOUS))
            fail_msg("planning raises exceptions %#x on %s", fetestexcept(SERIOUS), problem->line);
        ct_plan_destroy(plan);
        ct_device_leave(device);
        free(plan);
        convtune_problem_destroy(problem);
    }
}

static void cpu_estimates_raise_nothing(void **state)
{
    (void)state;
    for (ct_isa isa = 0; isa < CT_ISA_COUNT; isa++) {
        if (!test_covers_isa(isa))
            continue;
        convtune_context *context = test_context((convtune_context_options){
            .device = "cpu", .isa = ct_isa_name(isa), .threads = 1 + 5 * isa});
        assert_estimates_raise_nothing(context, isa, tester_sweep_length(1000));
        convtune_context_destroy(context);
    }
}

#ifdef HAS_GPU
static void gpu_estimates_raise_nothing(void **state)
{
    (void)state;
    static const int architectures[] = {75, 80, 90};
    for (int i = 0; i < CT_COUNT(architectures); i++) {
        if (!gpu_is_built_for(architectures[i]))
            continue;
        char settings[16];
        snprintf(settings, sizeof settings, "ARCH=%d", architectures[i]);
        convtune_context *context = gpu_start(settings);
        assert_estimates_raise_nothing(context, i, tester_sweep_length(1000));
        convtune_problem *problem = test_problem("conv n=1 c=8 k=8 in=4x4 filter=3 dtype=f16");
        plan_and_run(context, problem, (convtune_plan_options){.mode = CONVTUNE_MODE_MEASURE});
        convtune_problem_destroy(problem);
        gpu_finish(context);
    }
}
#endif

static void fill_with_signalling_nans(volatile uint32_t *words, int64_t bytes)
{
    for (int64_t i = 0; i < bytes / 4; i++)
        words[i] = 0x7fa00000;
}

static __attribute__((noinline)) void soil_the_stack(void)
{
    uint32_t words[16 << 10];
    fill_with_signalling_nans(words, sizeof words);
}

/* Any arithmetic on scratch memory that was never written shows too. */
static void assert_run_raises_nothing(convtune_context *context, const convtune_problem *problem,
                                      const char *algorithm, test_tensors *tensors)
{
    const convtune_plan_options options = {.size = sizeof options, .algorithm = algorithm};
    convtune_plan *plan = NULL;
    assert_ok(convtune_plan_create(context, problem, &options, &plan));
    const convtune_run_args *args =
        test_tensors_args(tensors, convtune_plan_describe(plan)->workspace_bytes);
    fill_with_signalling_nans(args->workspace, args->workspace_bytes);
    soil_the_stack();
    feclearexcept(SERIOUS);
    assert_ok(convtune_run(plan, args));
    if (fetestexcept(SERIOUS))
        fail_msg("%s raises exceptions %#x on %s", algorithm, fetestexcept(SERIOUS), problem->line);
    convtune_plan_destroy(plan);
}

/* A host may poll the flags, or set its traps where fegetexcept() does not see them. */
static void runs_on_ordinary_data_raise_nothing(void **state)
{
    (void)state;
    const convtune_plan_options options = {
        .size = sizeof options, .mode = CONVTUNE_MODE_ESTIMATE, .keep_candidates = true};
    convtune_context *context =
        test_context((convtune_context_options){.device = "cpu", .threads = 1});
    uint64_t seed = 17;
    for (int problems = 0; problems < tester_sweep_length(300);) {
        const char *line = test_random_line(&seed);
        if (strstr(line, "_strides"))
            continue; /* idle lanes may read the gaps, which hold anything */
        problems++;
        convtune_problem *problem = test_problem("%s", line);
        convtune_plan *plan = NULL;
        assert_ok(convtune_plan_create(context, problem, &options, &plan));
        test_tensors *tensors = test_tensors_create(context, problem);
        const convtune_candidate *each = NULL;
        for (int i = 0; (each = convtune_plan_candidate(plan, i)); i++)
            if (each->fate <= CONVTUNE_NOT_TIMED)
                assert_run_raises_nothing(context, problem, each->algorithm, tensors);
        test_tensors_destroy(tensors);
        convtune_plan_destroy(plan);
        convtune_problem_destroy(problem);
    }
    convtune_context_destroy(context);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(cpu_estimates_raise_nothing),
#ifdef HAS_GPU
        cmocka_unit_test(gpu_estimates_raise_nothing),
#endif
        cmocka_unit_test(runs_on_ordinary_data_raise_nothing),
        cmocka_unit_test(every_mode_plans_and_runs),
        cmocka_unit_test(numbers_out_of_range_are_errors),
        cmocka_unit_test(workers_take_the_callers_mode),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
