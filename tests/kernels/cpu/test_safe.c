/* cpu.safe: every problem, on each instruction set that runs here. */
#include "tests/support/tester.h"

#include "core/integer.h"
#include "core/names.h"

#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

static void random_problems_are_right(void **state)
{
    const double taken = tester_sweep(*state, "cpu.safe", TRY_CHECK | TRY_ANY, 150,
                                      test_random_line, 1 + tester_isa(*state));
    assert_true(taken == 1);
}

static void tile_edges_are_right(void **state)
{
    static const char *const lines[] = {
        "gemm {m=1 n=1 k=1|m=6 n=16 k=32|m=95 n=63 k=64|m=97 n=65 k=3|m=2 n=3 k=8192} trans=tt",
        "gemm {m=5 n=15 k=31|m=7 n=17 k=33|m=96 n=64 k=65|m=193 n=129 k=2|m=49 n=2 k=8193}",
    };
    tester_table(*state, "cpu.safe", TRY_CHECK, lines, "dtype={f32|f64}");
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
    tester_table(*state, "cpu.safe", TRY_CHECK, lines, "");
}

static void fusions_are_right_across_tiles(void **state)
{
    static const char *const lines[] = {
        "conv n=2 c=35 in=8x7 k=67 filter=2x1 stride=2x1 pad=1",
        "conv n=3 c=70 in=4x5 k=70 filter=3 pad=1 groups=70 dtype=bf16",
        "conv n=2 c=6 in=9x13 k=10 filter=2 pad=1 groups=2 layout=nchw dtype=f64",
        "gemm batch=9 m=5 n=1 k=3 a_strides=0x3x1"};
    tester_fused(*state, "cpu.safe", TRY_ANY, lines, CT_WITH_FUSION, 1);
}

static void fusions_of_empty_tensors_are_right(void **state)
{
    tester_require(*state, "cpu.safe", TRY_RUN,
                   "conv {n=0 c=3 k=4|n=2 c=0 k=4|n=2 c=3 k=0} in=5 filter=3 "
                   "{pass=fwd a_norm=sample bias=1 stats=channel|pass=dgrad gate_norm=channel|"
                   "pass=wgrad b_norm=channel bias_grad=1}");
}

/* The outputs are `mean` - 1 and `mean` + 1 in turn, after one pair that lies far out. */
static void statistics_survive_a_huge_mean(void **state)
{
    enum { ROWS = 4096, OUTLIER = 500 };
    static const struct {
        convtune_dtype dtype;
        double mean, tolerance;
    } cases[] = {{CONVTUNE_F32, 1e7, 1e-7}, {CONVTUNE_F64, 1e15, 1e-15}};
    for (int i = 0; i < CT_COUNT(cases); i++) {
        const convtune_dtype dtype = cases[i].dtype;
        layer product = layer_create(*state, "gemm m=%d n=1 k=1 stats=channel dtype=%s", ROWS,
                                     ct_dtype_names[dtype]);
        ct_store(dtype, product.host[CT_B], 0, 1);
        for (int row = 0; row < ROWS; row++)
            ct_store(dtype, product.host[CT_A], row,
                     cases[i].mean + (row % 2 ? 1 : -1) * (row < 2 ? OUTLIER : 1));
        layer_force(&product, "cpu.safe");
        layer_launch(&product);
        const double variance = (ROWS - 2 + 2.0 * OUTLIER * OUTLIER) / ROWS;
        assert_true(ct_load(dtype, layer_written(&product, CT_MEAN), 0) == cases[i].mean);
        assert_true(fabs(ct_load(dtype, layer_written(&product, CT_VARIANCE), 0) / variance - 1) <
                    cases[i].tolerance);
        layer_destroy(&product);
    }
}

/* 3 * (256 + 1) is 771, and nearest to 772 in bf16. Rounding before the gate would give 768. */
static void a_gated_output_is_rounded_once(void **state)
{
    layer product =
        layer_create(*state, "gemm m=1 n=1 k=1 dtype=bf16 residual=1 gate_norm=channel");
    static const double values[CT_ROLES] = {
        [CT_A] = 1, [CT_B] = 256, [CT_RESIDUAL] = 1, [CT_GATE_SCALE] = 3};
    for (ct_role role = 0; role < CT_ROLES; role++)
        if (values[role])
            ct_store(layer_tensor(&product, role)->dtype, product.host[role], 0, values[role]);
    layer_force(&product, "cpu.safe");
    layer_launch(&product);
    assert_true(ct_load(CONVTUNE_BF16, product.result, 0) == 772);
    assert_true(*(float *)layer_written(&product, CT_SHIFT_GRADIENT) == 257);
    layer_destroy(&product);
}

static bool cancel(void *polls) { return ++*(int *)polls > 0; }

/* With so few channels the whole call is one item. */
static void a_gates_long_item_can_be_cancelled(void **state)
{
    layer product = layer_create(*state, "gemm m=500 n=4 k=4 gate_norm=channel");
    const ct_kernel *kernel = layer_force(&product, "cpu.safe");
    int polls = 0;
    const ct_host host = {.callbacks = {.cancel = cancel, .user = &polls}};
    ct_call call = ct_call_of(layer_args(&product));
    call.stop = &(ct_stop){.host = &host, .deadline = INFINITY};
    ct_error error;
    assert_int_equal(kernel->algorithm->run(kernel, &call, &error), CONVTUNE_CANCELLED);
    assert_int_equal(polls, 1);
    layer_destroy(&product);
}

/* Equal terms round the same way each time, which is the worst case for a running sum. */
static void long_sums_stay_accurate(void **state)
{
    const float a = 0.1F, b = 0.7F;
    float sum = 0;
    test_run_on(*state, "cpu.safe", "gemm m=1 n=1 k=8000000 a_strides=0x0x0 b_strides=0x0x0", &a,
                &b, &sum);
    assert_true(fabs(sum / (8e6 * a * b) - 1) < 5e-6);
}

static void an_infinite_total_stays_infinite(void **state)
{
    const float a = 1e30F, b = 1e5F;
    float sum = 0;
    test_run_on(*state, "cpu.safe", "gemm m=1 n=1 k=20000 a_strides=0x0x0 b_strides=0x0x0", &a, &b,
                &sum);
    assert_true(sum == INFINITY);
}

static void padding_does_not_turn_inf_into_nan(void **state)
{
    const float ones[] = {1, 1, 1}, first_is_inf[] = {INFINITY, 2, 3};
    const float skips_first[] = {5, INFINITY, INFINITY}, skips_last[] = {INFINITY, INFINITY, 5};
    for (convtune_pass pass = CONVTUNE_FWD; pass <= CONVTUNE_WGRAD; pass++) {
        float out[3];
        char line[64];
        snprintf(line, sizeof line, "conv n=1 c=1 in=3 k=1 filter=3 pad=1 pass=%s",
                 ct_pass_names[pass]);
        test_run_on(*state, "cpu.safe", line, ones, first_is_inf, out);
        assert_memory_equal(out, pass == CONVTUNE_DGRAD ? skips_last : skips_first, sizeof out);
    }
}

static void offsets_beyond_32_bits_work(void **state)
{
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
    test_run_on(*state, "cpu.safe", line, a, b, &sum);
    assert_true(sum == 320);
    munmap(a, far * sizeof *a + page);
}

static void threads_do_not_change_the_bits(void **state)
{
    static const char *const lines[] = {
        "conv n=2 c=24 in=15x15 k=70 filter=3 pad=1 pass=fwd",
        "conv n=2 c=24 in=25x25 k=40 filter=3 stride=2 pad=1 pass=dgrad",
        "conv n=3 c=5 in=60x60 k=9 filter=3 pad=1 pass=wgrad",
        "conv n=2 c=8 in=15x15 k=70 filter=3 pad=1 pass=fwd a_norm=sample stats=channel",
        "conv n=2 c=70 in=15x15 k=8 filter=3 stride=2 pad=1 pass=dgrad gate_norm=channel",
        "conv n=2 c=12 in=15x15 k=9 filter=3 pad=1 pass=wgrad b_act=relu bias_grad=1",
    };
    tester_table(*state, "cpu.safe", TRY_CROWD, lines, "");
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

/* The promise is for an optimized build. A sanitizer keeps every array and puts zones around it. */
#ifdef CT_SANITIZED
enum { SMALL_STACK_BYTES = 128 << 10 };
#else
enum { SMALL_STACK_BYTES = 64 << 10 };
#endif

static void a_small_stack_is_enough(void **state)
{
    layer conv = layer_create(*state, "conv n=1 c=40 in=12x12 k=70 filter=3 pad=1");
    layer_force(&conv, "cpu.safe");
    thread_run run = {conv.plan, layer_args(&conv), CONVTUNE_INVALID};
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    assert_int_equal(
        pthread_attr_setstacksize(&attributes, ct_max(SMALL_STACK_BYTES, PTHREAD_STACK_MIN)), 0);
    assert_int_equal(pthread_create(&thread, &attributes, run_in_thread, &run), 0);
    pthread_join(thread, NULL);
    pthread_attr_destroy(&attributes);
    assert_ok(run.status);
    test_tensors_assert_right(conv.tensors);
    layer_destroy(&conv);
}

int main(void)
{
    const struct CMUnitTest on_each_isa[] = {
        cmocka_unit_test(random_problems_are_right),
        cmocka_unit_test(tile_edges_are_right),
        cmocka_unit_test(awkward_problems_are_right),
        cmocka_unit_test(fusions_are_right_across_tiles),
        cmocka_unit_test(padding_does_not_turn_inf_into_nan),
    };
    const struct CMUnitTest once[] = {
        cmocka_unit_test(fusions_of_empty_tensors_are_right),
        cmocka_unit_test(statistics_survive_a_huge_mean),
        cmocka_unit_test(a_gated_output_is_rounded_once),
        cmocka_unit_test(a_gates_long_item_can_be_cancelled),
        cmocka_unit_test(long_sums_stay_accurate),
        cmocka_unit_test(an_infinite_total_stays_infinite),
        cmocka_unit_test(offsets_beyond_32_bits_work),
        cmocka_unit_test(threads_do_not_change_the_bits),
        cmocka_unit_test(a_small_stack_is_enough),
    };
    return tester_main(on_each_isa, once);
}
