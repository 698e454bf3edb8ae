/* cpu.safe: every problem, on each instruction set that runs here. */
#include "tests/kernels/cpu/runs.h"

#include "core/integer.h"

#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

static void random_problems_are_right(void **state)
{
    uint64_t seed = 1;
    for (convtune_context **context = *state; *context; context++) {
        for (int i = 0; i < 150; i++) {
            const char *line = test_random_line(&seed);
            assert_int_equal(test_check(*context, "cpu.safe", "%s", line), 1);
            assert_true(i % 2 ? test_scaled_run(*context, "cpu.safe", line)
                              : test_run_between_guard_pages(*context, "cpu.safe", line));
        }
    }
}

static void tile_edges_are_right(void **state)
{
    static const int sizes[][3] = {{1, 1, 1},    {5, 15, 31},  {6, 16, 32}, {7, 17, 33},
                                   {95, 63, 64}, {96, 64, 65}, {97, 65, 3}, {193, 129, 2},
                                   {2, 3, 8192}, {49, 2, 8193}};
    for (convtune_context **context = *state; *context; context++)
        for (int i = 0; i < CT_COUNT(sizes); i++)
            for (int is_f64 = 0; is_f64 < 2; is_f64++)
                assert_int_equal(test_check(*context, "cpu.safe",
                                            "gemm m=%d n=%d k=%d trans=%s dtype=%s", sizes[i][0],
                                            sizes[i][1], sizes[i][2], i % 2 ? "nn" : "tt",
                                            is_f64 ? "f64" : "f32"),
                                 1);
}

static void awkward_problems_are_right(void **state)
{
    static const char *const lines[] = {
        "conv n=0 c=3 in=5 k=4 filter=3 bias=1",
        "conv n=2 c=0 in=5 k=4 filter=3 bias=1 act=silu",
        "conv n=2 c=3 in=5 k=0 filter=3",
        "conv n=1 c=2 in=1x1 k=3 filter=2x2 pad=9",
        "conv n=1 c=2 in=7x9 k=3 filter=2x3 stride=11x6 dilation=3x4 pad=1",
        "conv n=1 c=2 in=3 k=2 filter=3 dilation=2000000000 pad=2000000000",
        "conv n=2 c=2 in=3 k=2 filter=2 stride=2000000000 pad=2000000000",
        "conv n=2 c=130 in=6x5 k=130 filter=3 pad=1 groups=130 bias=1",
        "conv n=2 c=80 in=6x5 k=120 filter=3 stride=2 pad=1 groups=40 dtype=bf16",
        "conv n=2 c=70 in=6x5 k=70 filter=3 pad=1 groups=70 layout=nchw dtype=f64",
    };
    for (convtune_context **context = *state; *context; context++)
        for (int i = 0; i < CT_COUNT(lines); i++)
            assert_int_equal(test_check(*context, "cpu.safe", "%s", lines[i]), 3);
}

/* Equal terms round the same way each time, which is the worst case for a running sum. */
static void long_sums_stay_accurate(void **state)
{
    convtune_context **contexts = *state;
    const float a = 0.1F, b = 0.7F;
    float sum = 0;
    test_run_on(contexts[0], "cpu.safe", "gemm m=1 n=1 k=8000000 a_strides=0x0x0 b_strides=0x0x0",
                &a, &b, &sum);
    assert_true(fabs(sum / (8e6 * a * b) - 1) < 5e-6);
}

static void an_infinite_total_stays_infinite(void **state)
{
    convtune_context **contexts = *state;
    const float a = 1e30F, b = 1e5F;
    float sum = 0;
    test_run_on(contexts[0], "cpu.safe", "gemm m=1 n=1 k=20000 a_strides=0x0x0 b_strides=0x0x0", &a,
                &b, &sum);
    assert_true(sum == INFINITY);
}

static void padding_does_not_turn_inf_into_nan(void **state)
{
    const float ones[] = {1, 1, 1}, first_is_inf[] = {INFINITY, 2, 3};
    const float skips_first[] = {5, INFINITY, INFINITY}, skips_last[] = {INFINITY, INFINITY, 5};
    for (convtune_context **context = *state; *context; context++) {
        float out[3];
        test_run_on(*context, "cpu.safe", "conv n=1 c=1 in=3 k=1 filter=3 pad=1", ones,
                    first_is_inf, out);
        assert_memory_equal(out, skips_first, sizeof out);
        test_run_on(*context, "cpu.safe", "conv n=1 c=1 in=3 k=1 filter=3 pad=1 pass=dgrad", ones,
                    first_is_inf, out);
        assert_memory_equal(out, skips_last, sizeof out);
        test_run_on(*context, "cpu.safe", "conv n=1 c=1 in=3 k=1 filter=3 pad=1 pass=wgrad", ones,
                    first_is_inf, out);
        assert_memory_equal(out, skips_first, sizeof out);
    }
}

static void offsets_beyond_32_bits_work(void **state)
{
    convtune_context **contexts = *state;
    const size_t far = UINT64_C(5) << 30, page = sysconf(_SC_PAGESIZE);
    float *a = mmap(NULL, far * sizeof *a + page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (a == MAP_FAILED)
        skip();
    assert_int_equal(mprotect(a, page, PROT_READ | PROT_WRITE), 0);
    assert_int_equal(mprotect(a + far, page, PROT_READ | PROT_WRITE), 0);
    a[0] = 2;
    a[far] = 3;
    const float b[] = {10, 100};
    float sum = 0;
    char line[96];
    snprintf(line, sizeof line, "gemm m=1 n=1 k=2 a_strides=0x0x%zu", far);
    test_run_on(contexts[0], "cpu.safe", line, a, b, &sum);
    assert_true(sum == 320);
    munmap(a, far * sizeof *a + page);
}

static void threads_do_not_change_the_bits(void **state)
{
    (void)state;
    test_same_bits_on_any_threads("cpu.safe", "conv n=2 c=24 in=15x15 k=70 filter=3 pad=1");
    test_same_bits_on_any_threads("cpu.safe",
                                  "conv n=2 c=24 in=25x25 k=40 filter=3 stride=2 pad=1 pass=dgrad");
    test_same_bits_on_any_threads("cpu.safe",
                                  "conv n=3 c=5 in=60x60 k=9 filter=3 pad=1 pass=wgrad");
}

typedef struct thread_run {
    convtune_plan *plan;
    const convtune_run_args *args;
    convtune_status status;
} thread_run;

static void *run_in_thread(void *argument)
{
    thread_run *run = argument;
    run->status = convtune_run(run->plan, run->args);
    return NULL;
}

static void a_small_stack_is_enough(void **state)
{
    convtune_context **contexts = *state;
    convtune_problem *problem = test_problem("conv n=1 c=40 in=12x12 k=70 filter=3 pad=1");
    test_tensors *tensors = test_tensors_create(contexts[0], problem);
    thread_run run = {test_plan_named(contexts[0], problem, "cpu.safe"),
                      test_tensors_args(tensors, 0), CONVTUNE_INVALID};
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    assert_int_equal(pthread_attr_setstacksize(&attributes, ct_max(64 << 10, PTHREAD_STACK_MIN)),
                     0);
    assert_int_equal(pthread_create(&thread, &attributes, run_in_thread, &run), 0);
    pthread_join(thread, NULL);
    pthread_attr_destroy(&attributes);
    assert_ok(run.status);
    test_tensors_assert_right(tensors);
    test_tensors_destroy(tensors);
    convtune_plan_destroy(run.plan);
    convtune_problem_destroy(problem);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_problems_are_right),
        cmocka_unit_test(tile_edges_are_right),
        cmocka_unit_test(awkward_problems_are_right),
        cmocka_unit_test(long_sums_stay_accurate),
        cmocka_unit_test(an_infinite_total_stays_infinite),
        cmocka_unit_test(padding_does_not_turn_inf_into_nan),
        cmocka_unit_test(offsets_beyond_32_bits_work),
        cmocka_unit_test(threads_do_not_change_the_bits),
        cmocka_unit_test(a_small_stack_is_enough),
    };
    return cmocka_run_group_tests(tests, test_open_each_isa, test_close_each_isa);
}
