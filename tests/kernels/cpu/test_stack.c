/* Planning, measuring, checking and running keep to the stack that the docs state. */
#include "tests/support/support.h"

#include "core/integer.h"
#include "core/names.h"

#include <pthread.h>
#include <string.h>

enum { RUN_KIB = 64, PLAN_KIB = 76, SMALL_THREAD_KIB = 96, HOST_KIB = 12 };

/* Between them, these reach each algorithm's largest frames. */
static const char *const layers[] = {
    "conv n=2 c=16 in=10x9 k=24 filter=3 pad=1 act=gelu bias=1",
    "conv n=1 c=16 in=3x5x6 k=8 filter=3 pad=1 stride=1x1x2 layout=nchw dtype=bf16",
    "conv n=2 c=24 in=9x9 k=3 filter=3 pad=1 layout=nchw",
    "conv n=2 c=40 in=5x5 k=70 filter=1",
    "conv n=2 c=8 in=9x9 k=8 groups=8 filter=3 pad=1 layout=nchw act=silu",
    "conv n=2 c=12 in=9x9 k=12 groups=3 filter=3 pad=1 dtype=f16",
    "conv n=1 c=3 in=6x6 k=4 filter=3 dtype=f64 act=gelu",
};
static const char *const single_passes[] = {
    "gemm m=1 n=1030 k=9", "gemm m=9 n=70 k=140 trans=nt",
    "conv n=2 c=16 in=6x5 k=24 filter=3 pad=1 pass=fwd a_norm=sample a_act=gelu stats=channel",
    "conv n=2 c=16 in=6x5 k=8 filter=3 pass=dgrad a_norm=channel a_addend=1 gate_norm=sample",
    "conv n=2 c=8 in=6x5 k=8 filter=3 pass=wgrad a_act=silu b_norm=channel b_addend=1 bias_grad=1"};

typedef struct job {
    convtune_context *context;
    convtune_problem *problem;
    convtune_plan_options options;
    convtune_plan *plan;
    const convtune_run_args *args;
    convtune_status (*step)(struct job *self);
    convtune_status status;
} job;

static convtune_status plan(job *self)
{
    return convtune_plan_create(self->context, self->problem, &self->options, &self->plan);
}

static convtune_status run(job *self) { return convtune_run(self->plan, self->args); }

static void note_result(void *user, const convtune_check_result *result)
{
    *(bool *)user &= result->ok;
}

static convtune_status check(job *self)
{
    const convtune_check_options options = {.size = sizeof options, .only = "cpu.igemm.stack"};
    bool ok = true;
    CT_TRY(convtune_check(self->context, self->problem, &options, note_result, &ok));
    return ok ? CONVTUNE_OK : CONVTUNE_EXECUTION_FAILED;
}

static void *run_on_thread(pthread_attr_t *attributes, void *(*work)(void *), job *self)
{
    pthread_t thread;
    void *result = NULL;
    assert_int_equal(pthread_create(&thread, attributes, work, self), 0);
    pthread_join(thread, &result);
    pthread_attr_destroy(attributes);
    assert_int_equal(self->status, CONVTUNE_OK);
    return result;
}

/* Returns where the library's frames start. */
static void *take_step(void *argument)
{
    job *self = argument;
    self->status = self->step(self);
    return __builtin_frame_address(0);
}

/* The step runs on a painted stack, far larger than it needs. */
static void assert_need(job *self, convtune_status (*step)(job *), int most_kib)
{
    enum { BYTES = 1 << 20, PAINT = 0xa5 };
    static _Alignas(4096) unsigned char stack[BYTES];
    memset(stack, PAINT, sizeof stack);
    pthread_attr_t attributes;
    self->step = step;
    pthread_attr_init(&attributes);
    assert_int_equal(pthread_attr_setstack(&attributes, stack, sizeof stack), 0);
    const unsigned char *top = run_on_thread(&attributes, take_step, self);
    const unsigned char *lowest = stack;
    while (*lowest == PAINT)
        lowest++;
    const long need = top - lowest;
    if (need > most_kib << 10)
        fail_msg("%s on %s: %ld bytes of stack, where %d KiB are promised",
                 convtune_problem_describe(self->problem)->line,
                 step == run ? convtune_plan_describe(self->plan)->algorithm : "planning", need,
                 most_kib);
}

static void assert_candidate_fits(job self, const char *name, test_tensors *tensors)
{
    self.options = (convtune_plan_options){.size = sizeof self.options, .algorithm = name};
    assert_ok(plan(&self));
    self.args = test_tensors_args(tensors, convtune_plan_describe(self.plan)->workspace_bytes);
    assert_need(&self, run, RUN_KIB);
    convtune_plan_destroy(self.plan);
}

static void assert_problem_fits(convtune_context *context, convtune_problem *problem)
{
    job self = {context, problem,
                .options = {.size = sizeof self.options,
                            .mode = CONVTUNE_MODE_MEASURE,
                            .keep_candidates = true}};
    assert_need(&self, plan, PLAN_KIB);
    assert_int_equal(convtune_plan_describe(self.plan)->source, CONVTUNE_MEASURED);
    assert_need(&self, check, PLAN_KIB);
    test_tensors *tensors = test_tensors_create(context, problem);
    const convtune_candidate *each = NULL;
    for (int i = 0; (each = convtune_plan_candidate(self.plan, i)); i++)
        if (each->fate <= CONVTUNE_NOT_TIMED)
            assert_candidate_fits(self, each->algorithm, tensors);
    test_tensors_destroy(tensors);
    convtune_plan_destroy(self.plan);
    convtune_problem_destroy(problem);
}

/* The calling thread is a worker too, so no other needs more. */
static void calls_keep_to_their_stack(void **state)
{
    (void)state;
    for (ct_isa isa = 0; isa < CT_ISA_COUNT; isa++) {
        if (!test_covers_isa(isa))
            continue;
        convtune_context *context = test_context(
            (convtune_context_options){.device = "cpu", .isa = ct_isa_name(isa), .threads = 2});
        for (int i = 0; i < 3 * CT_COUNT(layers); i++)
            assert_problem_fits(context,
                                test_problem("%s pass=%s", layers[i / 3], ct_pass_names[i % 3]));
        for (int i = 0; i < CT_COUNT(single_passes); i++)
            assert_problem_fits(context, test_problem("%s", single_passes[i]));
        convtune_context_destroy(context);
    }
}

static void *work_below_the_hosts_frames(void *argument)
{
    volatile unsigned char frames[HOST_KIB << 10];
    frames[0] = 0;
    job *self = argument;
    const convtune_context_options options = {
        .size = sizeof options, .device = "cpu", .cache_dir = test_folder(), .threads = 2};
    self->status = convtune_context_create(&options, &self->context);
    convtune_status (*const steps[])(job *) = {plan, run, check};
    for (int i = frames[0]; i < CT_COUNT(steps) && self->status == CONVTUNE_OK; i++)
        self->status = steps[i](self);
    convtune_plan_destroy(self->plan);
    convtune_context_destroy(self->context);
    return NULL;
}

/* The test's environment makes OpenMP's threads as small. With no workspace, kernels take the most
 * stack, and the layer is large enough for them to share. */
static void a_small_thread_has_room_to_spare(void **state)
{
    (void)state;
    convtune_context *owner = test_context((convtune_context_options){.device = "cpu"});
    for (int pass = 0; pass < 3; pass++) {
        job self = {.problem = test_problem("conv n=2 c=32 in=20x20 k=32 filter=3 pad=1 "
                                            "layout=nchw pass=%s",
                                            ct_pass_names[pass]),
                    .options = {.size = sizeof self.options, .workspace_limit = convtune_int(0)}};
        test_tensors *tensors = test_tensors_create(owner, self.problem);
        self.args = test_tensors_args(tensors, 0);
        pthread_attr_t attributes;
        pthread_attr_init(&attributes);
        assert_int_equal(pthread_attr_setstacksize(&attributes, SMALL_THREAD_KIB << 10), 0);
        /* A kernel's frame would step over the usual single page. */
        assert_int_equal(pthread_attr_setguardsize(&attributes, 1 << 20), 0);
        run_on_thread(&attributes, work_below_the_hosts_frames, &self);
        test_tensors_assert_right(tensors);
        test_tensors_destroy(tensors);
        convtune_problem_destroy(self.problem);
    }
    convtune_context_destroy(owner);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(calls_keep_to_their_stack),
        cmocka_unit_test(a_small_thread_has_room_to_spare),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
