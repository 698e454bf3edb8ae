/* Every algorithm and variant of the registry, against the reference: on problems that each was
 * written for, on seeded random ones, and on those that broke other libraries. The tester's counts
 * leave out the known-good algorithm, so it satisfies none of these tests by itself. */
#include "tests/support/tester.h"

#ifdef HAS_GPU
#include "tests/kernels/cuda/gpu.h"
#endif

/* Between them, these suit every variant. A new one that declines them all needs a line here. */
static const char *const cpu_lines[] = {
    "conv n=2 c=32 in=9x9 k=32 filter=3 pad=1 dtype={f32|bf16}",
    "conv n=2 c=32 in=9x9 k=32 filter=3 groups={8|32} layout={nhwc|nchw}",
    "conv n=2 c=3 in=9x9 k=32 filter=3",
    "conv n=1 c=1 in=40x3 k=2 filter=3x1 pad=0x1",
    "conv n=2 {c=48 k=6|c=6 k=48} in=24x24 filter=1 layout={nhwc|nchw} dtype={f32|bf16}",
    "conv n=4 {c=16 k=6|c=6 k=16} in=64x64 filter=1 dtype={f32|bf16} pass=wgrad",
    "conv n=1 c=8 in=96x96 k=8 filter=5 groups={2|8} pass=wgrad",
    "gemm m=3 n=34 k=200 trans={nn|nt}",
};

static convtune_context *cpu_context(int threads)
{
    return test_context((convtune_context_options){.threads = threads, .use_openblas = true});
}

static void every_cpu_variant_takes_what_it_was_written_for(void **state)
{
    convtune_context *context = cpu_context(1);
    tester_table(context, NULL, TRY_RUN, cpu_lines, "");
    tester_require(context, "cpu.igemm.bypass", TRY_RUN, "gemm m=16384 n=64 k=1");
    convtune_context_destroy(context);
    every_variant_ran(state);
}

static void every_gpu_variant_takes_what_it_was_written_for(void **state)
{
#ifdef HAS_GPU
    static const char *const lines[] = {
        "conv n=1 c=8 in=37x45 k=8 filter=1x2 groups=8 dtype=bf16",
        "conv n=1 c=4 in=37x45 k=4 filter=1x2 groups=4 dtype=f16 layout=nchw",
        "conv n=1 c=64 in=35x37 k=64 filter=1x2 groups=16 dtype=f16",
        "conv n=1 c=16 in=7x7 k=16 filter=7 groups=16 dtype=bf16",
        "conv n=1 c=1 in=63x65 k=16 filter=1x2 dtype=bf16",
    };
    convtune_context *context = gpu_start_model(90, 1);
    tester_table(context, "cuda.*,!cuda.simt,!cuda.*mma", TRY_RUN, lines, "pass=fwd");
    gpu_finish(context);
    /* Sums are split only where the device has room. */
    context = gpu_start_model(90, 132);
    tester_require(context, "cuda.*", TRY_RUN, "gemm m=33 n=70 k=523 dtype=f16");
    gpu_finish(context);
    every_variant_ran(state);
#else
    (void)state;
    skip();
#endif
}

static bool declines(ct_device *device, const ct_problem *problem, ct_error *why)
{
    (void)device, (void)problem;
    return ct_decline(why, "it is planted to");
}

static const ct_algorithm *known_good;

static convtune_status prepare_first_variant(ct_kernel *kernel, ct_error *error)
{
    return kernel->variant_index == 0 ? known_good->prepare(kernel, error)
                                      : ct_fail(error, CONVTUNE_UNSUPPORTED, "it is planted to");
}

static void whatever_declines_everything_is_found(void **state)
{
    (void)state;
    convtune_context *context = cpu_context(1);
    known_good = context->tuner.known_good;
    ct_algorithm planted = *known_good;
    planted.name = "cpu.planted";
    planted.traits = CT_DETERMINISTIC;
    tester_plant(context, &planted);
    for (unsigned way = TRY_CHECK; way <= TRY_RUN; way += TRY_RUN - TRY_CHECK) {
        planted.variants = NULL;
        planted.applies = declines;
        assert_true(tester_sweep(context, NULL, way, 20, test_random_line, 1) == 0);
        assert_string_equal(coverage_take_idle(), " cpu.planted");

        planted.variants = (const char *const[]){"busy", "idle", NULL};
        planted.applies = NULL;
        planted.prepare = prepare_first_variant;
        assert_int_equal(tester_offer(context, NULL, way, "gemm m=3 n=4 k=5"), 1);
        assert_string_equal(coverage_take_idle(), " cpu.planted.idle");
    }
    convtune_context_destroy(context);
}

/* The rest are empty, or mix f64 with narrower types. */
static const double least_tuned_share = 0.6;

static void random_problems_are_right(void **state)
{
    (void)state;
    for (int threads = 1; threads <= 3; threads += 2) {
        convtune_context *context = cpu_context(threads);
        assert_true(tester_sweep(context, NULL, TRY_CHECK, 750, test_random_line,
                                 4 * test_seed() + threads) > least_tuned_share);
        convtune_context_destroy(context);
    }
}

static void random_fused_problems_are_right(void **state)
{
    (void)state;
    for (int threads = 1; threads <= 3; threads += 2) {
        convtune_context *context = cpu_context(threads);
        assert_true(
            tester_sweep(context, "cpu.safe", TRY_ANY, 30, test_random_fused_line, threads) == 1);
        tester_sweep(context, NULL, TRY_CHECK, 100, test_random_fused_line,
                     4 * test_seed() + threads);
        convtune_context_destroy(context);
    }
}

static void random_fused_problems_are_right_on_a_gpu(void **state)
{
    (void)state;
#ifdef HAS_GPU
    convtune_context *context = gpu_start_model(90, 1);
    assert_true(
        tester_sweep(context, "cuda.safe", TRY_ANY, 20, test_random_fused_line, test_seed()) == 1);
    gpu_finish(context);
#else
    skip();
#endif
}

/* A check runs each candidate on several kinds of data, which on the largest takes half a minute.
 */
static unsigned ways_for(const ct_problem *problem)
{
    const bool is_large =
        ct_tensor_elements(&problem->x) + ct_tensor_elements(&problem->y) > 1 << 19;
    return is_large && !test_is_full() ? TRY_SIGNS : TRY_CHECK;
}

static void reported_problems_are_right(void **state)
{
    (void)state;
    convtune_context *context = cpu_context(2);
    convtune_workload *workload = NULL;
    assert_ok(convtune_workload_create(NULL, &workload));
    assert_ok(convtune_workload_add(workload, CASES "/reports.txt"));
    assert_int_equal(convtune_workload_length(workload), 39);
    for (int64_t i = 0; i < convtune_workload_length(workload); i++) {
        const convtune_problem *problem = convtune_workload_at(workload, i)->problem;
        if (!tester_offer(context, NULL, ways_for(&problem->problem), "%s", problem->line) &&
            !ct_problem_is_empty(&problem->problem))
            fail_msg("only the known-good algorithm takes %s", problem->line);
    }
    convtune_workload_destroy(workload);
    convtune_context_destroy(context);
}

/* A running f32 sum misses the bound on this many positive terms. */
static void long_sums_are_right(void **state)
{
    (void)state;
    static const char *const lines[] = {"conv n=4 c=2 in=512x512 k=2 filter=3 pad=1 pass=wgrad",
                                        "gemm m=2 n=3 k=1000000"};
    convtune_context *context = cpu_context(2);
    tester_table(context, NULL, TRY_CHECK, lines, "");
    convtune_context_destroy(context);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_cpu_variant_takes_what_it_was_written_for),
        cmocka_unit_test(every_gpu_variant_takes_what_it_was_written_for),
        cmocka_unit_test(whatever_declines_everything_is_found),
        cmocka_unit_test(random_problems_are_right),
        cmocka_unit_test(random_fused_problems_are_right),
        cmocka_unit_test(random_fused_problems_are_right_on_a_gpu),
        cmocka_unit_test(reported_problems_are_right),
        cmocka_unit_test(long_sums_are_right),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
