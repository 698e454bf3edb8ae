/* cpu.igemm, cpu.reduce, cpu.small and cpu.col2im, on each instruction set that runs here. */
#include "tests/kernels/cpu/dense/shrunk.h"
#include "tests/support/tester.h"

#include "core/activation.h"
#include "core/names.h"
#include "kernels/cpu/cost.h"

#include <stdio.h>
#include <sys/mman.h>

#define DENSE "cpu.igemm,cpu.reduce,cpu.small,cpu.col2im"

static void tile_edges_are_right(void **state)
{
    tester_require(*state, DENSE, TRY_SIGNS,
                   "gemm m={1|2|3|4|5|6|7|8|9|10|11|12|13} "
                   "n={1|3|4|5|8|9|15|16|17|32|33|47|48|63|64|65|130} dtype={f32|bf16|f64} "
                   "k=[1|2|3|4|5|6|7|8|9|10|11|12|13|14|15|16|17|18|19] "
                   "trans=[nn|nn|nt|nt|tn|tn|tt|tt]");
}

static void random_problems_are_right(void **state)
{
    for (int doublings = 0; doublings <= 5; doublings++)
        assert_true(tester_sweep(shrunk(*state, 8192 << doublings), DENSE, TRY_ANY, 42,
                                 test_random_line,
                                 100 + 10 * tester_isa(*state) + doublings) > 0.25);
}

static void special_shapes_are_right(void **state)
{
    static const char *const shapes[] = {
        "conv n=3 c=3 in=31x29 k=20 filter=7x7 stride=2 pad=3",           /* a first layer */
        "conv n=1 c=5 in=3x120x70 k=6 filter=2x3x2 pad=1 dilation=1x2x3", /* several boxes of
                                                                             patches */
        "conv n=1 c=2 in=9000 k=4 filter=5 stride=2 pad=1:4",    /* a row wider than a box */
        "conv n=3 c=150 in=7x7 k=70 filter=1x1",                 /* the inputs' roles swap */
        "conv n=2 c=17 in=5x6 k=200 filter=1x1 bias=1 act=relu", /* few rows */
        "conv n=2 c=140 in=9x8 k=66 filter=3x3 stride=2 pad=1",  /* more than the stack holds */
        "conv n=2 c=18 in=9x9 k=18 filter=1x1 stride=3 pad=1",   /* pixels that meet no tap */
        "conv n=2 c=16 in=6x6 k=16 filter=3x3 pad=9 dilation=9", /* taps that meet no pixel */
        "conv n=1 c=4 in=330 k=16 filter=300 pad=20",            /* more taps than segments */
        "conv n=5 c=20 in=24x24 k=12 filter=1x1 groups=2",       /* the pixels are split */
    };
    shrunk(*state, 64 << 10);
    tester_table(*state, DENSE, TRY_ANY, shapes, "layout={nhwc|nchw}");
    tester_table(*state, DENSE, TRY_ANY, shapes, "layout={nhwc|nchw} dtype=[bf16|bf16|f16]");
    tester_table(*state, DENSE, TRY_ANY, shapes, "layout=[nhwc|nchw] dtype=f64");
    /* Channels-first patches, whose rows stand in for the channels. */
    tester_require(
        *state, DENSE, TRY_ANY,
        "conv n=2 {c=3 in=9x17 filter=2x4 stride=3x4 pad=1x0|c=2 in=40 filter=5 stride=6} "
        "k=18 bias=1 dtype={f32|bf16} layout=nchw pass=fwd,wgrad");
    /* With one channel they are pointwise, but each image is a matrix of its own. */
    tester_require(*state, DENSE, TRY_SIGNS,
                   "conv n=2 c=1 in=8x64 k=4 filter=1x4 stride=1x4 layout=nchw pass=fwd,wgrad");
    /* In three dimensions, the filter's rows are the runs of terms, or the colours are paired. */
    tester_require(*state, "cpu.igemm", TRY_ANY,
                   "conv n=2 c={2|3} in=4x7x13 k=18 filter=2x3x4 stride=2x3x4 pad={0|1} "
                   "dtype={f32|bf16} layout=nchw pass=fwd");
    /* Each number of planes that are interleaved, in rows that end in each way. */
    tester_require(*state, "cpu.igemm", TRY_SIGNS,
                   "conv n=2 c={2|3|4|6|8} in={4x16|5x13} k=16 filter=2x3 pad=[0|0|1] "
                   "dtype={f32|f64} layout=nchw pass=fwd");
    /* An inverse STFT and large patches, whose filters are taken in chunks of channels. */
    tester_require(*state, "cpu.col2im", TRY_SIGNS,
                   "conv n=1 {c=1 in=9000 k=100 filter=1100 stride=700 pad=300|"
                   "c=3 in=20x40 k=99 filter=20 stride=20} layout=nchw pass=dgrad");
}

static void skinny_products_are_right(void **state)
{
    static const char *const shapes[] = {
        "gemm m=1 n=1030 k=150",
        "gemm m=1 n=1100 k=5 batch=2 bias=1 act=relu",
        "gemm m=1027 n=1 k=9 trans=tn",
        "gemm m=17 n=600 k=140 bias=1",
        "gemm m=7 n=261 k=4200 trans=nt",
        "gemm m=3 n=5 k=200 batch=70 act=relu",
        "gemm m=300 n=1 k=33",
        "gemm m=5 n=9 k=50 trans=nt dtype=f16",
    };
    shrunk(*state, 256 << 10);
    assert_true(tester_table(*state, DENSE, TRY_SIGNS | TRY_THREADS, shapes, "") >= 4);
    tester_table(*state, DENSE, TRY_ALPHA | TRY_BETA, shapes, "");
}

/* Every width of streaming tile, with and without a twin, on batches that end in each way. */
static void streamed_rows_are_right(void **state)
{
    tester_require(*state, "cpu.igemm", TRY_ANY,
                   "gemm n={3|8|16|19|24|29|40|48|56|61|64|72} dtype={f32|bf16} k=[1|12|27|30|68] "
                   "m=[96|97|101|119|121|192|221] trans=nt");
    /* Even tiles, which scaling would rule out: one turn or more, and a last batch of each kind. */
    tester_require(*state, "cpu.igemm", TRY_SIGNS,
                   "gemm n={8|16|24|32|48|80} k={4|8} m=[120|192|221] trans=nt dtype=[f32|f32|f64] "
                   "[batch=2|bias=1|bias=1 act=relu]");
    tester_require(*state, "cpu.reduce", TRY_ANY,
                   "conv n=2 c={5|8|17} k={3|8|16} in=[3x3|24x25] filter=1 pass=wgrad");
    /* Its last chunk is a single pixel. */
    tester_require(*state, "cpu.reduce.stack", TRY_SIGNS,
                   "conv n=1 c=2 k=3 in=4097 filter=1 pass=wgrad");
    tester_require(*state, "cpu.igemm", TRY_SIGNS,
                   "gemm m=99 n={20|40|64} k=28 trans=nt dtype={f32|bf16|f64} batch=[1|2] "
                   "[bias=1|bias=1 act=relu|act=relu|bias=1 act=silu]");
    tester_require(shrunk(*state, 16 << 10), "cpu.igemm", TRY_ANY,
                   "conv n=1 {c=3 k=24 stride=2|c=1 k=8 dilation=2|c=6 k=20 bias=1} in=3x101 "
                   "filter=1x3 pad=0x1 pass={fwd|dgrad} layout=[nhwc|nhwc|nchw] dtype=[f32|bf16]");
    tester_require(*state, "cpu.igemm", TRY_SIGNS,
                   "conv n=1 c=3 in=97x99 k=20 filter=3 stride=2 pad=1 pass=fwd dtype={f32|bf16}");
    tester_require(*state, "cpu.igemm", TRY_BETA,
                   "conv n=1 c=8 in=20x20 k=24 filter=1 stride=2 pad=1 pass={fwd|dgrad}");
}

/* Every strided tile, with rows that end in each way and take one batch or more. */
static void strided_tiles_are_right(void **state)
{
    tester_require(*state, "cpu.reduce", TRY_ANY,
                   "conv n=1 c={22|24|47} k={7|20|24|33|40|48} in=[1x1|5x7|3x23] filter=1 "
                   "dtype=[f32|f32|f64] pass=wgrad");
    tester_require(*state, "cpu.reduce", TRY_ANY,
                   "conv n=2 {c=3 filter=3|c=3 filter=2x4|c=1 filter=5x9|c=6 filter=4x5} pad={0|1} "
                   "k=[5|16|16|24] in=9x11 stride=[1|2] dilation=[1|1|2x1] pass=wgrad");
    tester_require(*state, "cpu.small.tile", TRY_ANY,
                   "gemm m={8|15|16|45|48} n=[49|64|80|96|113|200] k=[129|256|257] trans=[nn|tn] "
                   "dtype=[f32|f32|f64]");
}

/* A strided layer with few channels and thin borders: before, after, and on both sides. */
static void cut_borders_are_right(void **state)
{
    tester_require(shrunk(*state, 64 << 10), "cpu.reduce", TRY_SIGNS | TRY_THREADS,
                   "conv n=1 c=3 k=5 in=110x112 filter=3 stride=2 pad={1|0:1} pass=wgrad "
                   "layout={nhwc|nchw}");
    tester_require(*state, "cpu.reduce", TRY_SIGNS | TRY_THREADS,
                   "conv n=2 c=2 k=3 in=[801|5000] filter=13 stride=4 pad=6 pass=wgrad "
                   "dtype={f32|f64|bf16}");
}

static void large_outputs_bypass_the_caches(void **state)
{
    tester_require(*state, "cpu.igemm.bypass", TRY_SIGNS,
                   "gemm m=13111 n=80 k=2 {bias=1|a_act=relu}");
}

/* Many boxes in few bands, and several chunks: only the first round may apply beta, and only the
 * last the activation. */
static void rounds_are_right(void **state)
{
    assert_true(tester_require(shrunk(*state, 32 << 10), DENSE, TRY_ALPHA | TRY_BETA | TRY_THREADS,
                               "gemm m=1300 n=20 k=450 {bias=1 act=relu|trans=tn}") >= 3);
}

/* Many threads get narrower panels, smaller boxes of patches, and pieces of the parts to add. */
static void cuts_for_many_threads_keep_the_bits(void **state)
{
    static const char *const shapes[] = {
        "conv n=1 c=2 in=1500 k=5 filter=9 stride=2 pad=3 pass=dgrad",
        "conv n=1 c=3 in=9x300 k=4 filter=3x4 dilation=1x2 pad=1 pass=fwd",
        "conv n=1 c=20 in=4x4x4 k=150 filter=3 pad=1 pass=fwd",
        "conv n=4 c=5 in=30x31 k=70 filter=3 pad=1 layout=[nhwc|nchw] pass=wgrad",
    };
    tester_table(shrunk(*state, 256 << 10), DENSE, TRY_THREADS, shapes, "");
}

/* A running f32 sum would miss the bound here. */
static void long_sums_are_right(void **state)
{
    static const char *const lines[] = {"conv n=1 c=1 in=1100x1000 k=2 filter=1x1 pass=wgrad",
                                        "gemm m=2 n=1 k=600000 trans=nt"};
    assert_true(tester_table(*state, DENSE, TRY_POSITIVE | TRY_THREADS, lines, "") >= 3);
}

static layer_names candidates_for(convtune_context *context, const char *line)
{
    layer outline = layer_outline(context, "%s", line);
    const layer_names names = layer_list(&outline, DENSE);
    layer_destroy(&outline);
    assert_true(names.count > 0);
    return names;
}

/* With one term and b = 1, the output is the activation of a, rounded to the output's type. */
static void check_special_values(convtune_context *context, convtune_activation activation,
                                 convtune_dtype type)
{
    static const float values[] = {NAN,         INFINITY,    -INFINITY, 0,     65519,
                                   65520,       -1e30F,      3e38F,     1e-7F, -3.5F,
                                   1.00390625F, 1.01171875F, 0.75F,     -100};
    enum { COUNT = CT_COUNT(values) };
    char line[128];
    snprintf(line, sizeof line, "gemm m=1 n=%d k=1 act=%s c_dtype=%s", COUNT,
             ct_activation_names[activation], ct_dtypes[type].name);
    const layer_names names = candidates_for(context, line);
    for (int c = 0; c < names.count; c++) {
        double out[COUNT], rounded[1]; /* room for any type */
        test_run_on(context, names.at[c], line, &(float){1}, values, out);
        for (int i = 0; i < COUNT; i++) {
            ct_store(type, rounded, 0, ct_activate(activation, CT_DEFAULT_SLOPE, values[i]));
            const double want = ct_load(type, rounded, 0), got = ct_load(type, out, i);
            const double slack = activation > CONVTUNE_RELU && isfinite(want)
                                     ? (type == CONVTUNE_F32 ? 1e-6 : 1e-2) * fabsf(values[i])
                                     : 0;
            if (isnan(want) ? !isnan(got) : got != want && !(fabs(got - want) <= slack))
                fail_msg("%s, %s: %g gives %g, not %g", names.at[c], line, values[i], got, want);
        }
    }
}

static void special_values_pass_through_the_epilogue(void **state)
{
    for (convtune_dtype type = CONVTUNE_F32; type <= CONVTUNE_BF16; type++)
        for (int activation = CONVTUNE_IDENTITY; activation < CT_ACTIVATIONS; activation++)
            check_special_values(*state, activation, type);
}

/* Neither an f32 nor the f32 activations' series could carry these. */
static void f64_keeps_its_digits_through_the_epilogue(void **state)
{
    static const char *const lines[] = {
        "gemm m=7 n=21 k=9 act=gelu",
        "gemm m=1 n=1100 k=5 act=silu",
        "gemm m=5 n=9 k=150 trans=nt bias_dtype=bf16",
        "conv n=2 c=9 in=9x8 k=10 filter=3 pad=1 pass=fwd act=silu layout=nchw",
        "conv n=2 c=9 in=9x8 k=10 filter=3 pad=1 pass=wgrad",
    };
    for (int i = 0; i < CT_COUNT(lines); i++) {
        layer product = layer_create(*state, "%s dtype=f64 bias=1", lines[i]);
        product.alpha = 1.0 / 3, product.beta = M_PI;
        const layer_names names = layer_list(&product, DENSE);
        assert_true(names.count > 0);
        for (int c = 0; c < names.count; c++) {
            layer_force(&product, names.at[c]);
            layer_run(&product);
        }
        layer_destroy(&product);
    }
    assert_declined(*state, "cpu.igemm.private", "gemm m=9 n=9 k=9 c_dtype=f64", "f64");
}

/* Two images that lie over 2^31 elements apart, in memory that is touched nowhere else. */
static void far_images_are_right(void **state)
{
    convtune_context *context = *state;
    enum { IMAGE = 4 * 4 * 3, FILTER = 3 * 3 * 3 * 3 };
    const int64_t gap = (INT64_C(1) << 31) + 64;
    const size_t bytes = (size_t)(gap + 2 * IMAGE) * sizeof(float);
    float *far = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    assert_ptr_not_equal(far, MAP_FAILED);
    for (int pass = 0; pass < 3; pass++) {
        char line[200];
        snprintf(line, sizeof line,
                 "conv n=2 c=3 in=4x4 k=3 filter=3x3 pad=1 pass=%s x_strides=%lldx1x12x3 "
                 "y_strides=%lldx1x12x3",
                 ct_pass_names[pass], (long long)gap, (long long)gap);
        const layer_names names = candidates_for(context, line);
        for (int c = 0; c < names.count; c++) {
            float filter[FILTER], *other = far + IMAGE;
            for (int i = 0; i < 2 * IMAGE; i++)
                far[i] = 1, far[gap + i] = 2;
            for (int i = 0; i < FILTER; i++)
                filter[i] = 1;
            const bool is_wgrad = pass == CONVTUNE_WGRAD;
            test_run_on(context, names.at[c], line, far, is_wgrad ? other : filter,
                        is_wgrad ? filter : other);
            /* A corner has four taps of three channels; the first tap meets nine pixels. */
            if (is_wgrad)
                assert_true(filter[0] == 9 * (1 + 2 * 2));
            else
                assert_true(other[0] == 12 && other[gap] == 24);
        }
    }
    munmap(far, bytes);
}

/* These 1536 terms take a chunk of two taps and a chunk of one. */
static void a_short_last_chunk_is_not_counted_as_whole(void **state)
{
    layer conv = layer_outline(*state, "conv n=2 c=512 in=4800 k=256 filter=3 stride=2 pass=fwd");
    const ct_kernel *kernel = layer_force(&conv, "cpu.igemm.private");
    const double needed = ct_cpu_steps(kernel->device, ct_problem_flops(kernel->problem));
    assert_in_range(100 * kernel->work.count[CT_CPU_MULTIPLY_ADD] / needed, 99, 115);
    layer_destroy(&conv);
}

int main(void)
{
    const struct CMUnitTest on_each_isa[] = {
        cmocka_unit_test(tile_edges_are_right),
        cmocka_unit_test(random_problems_are_right),
        cmocka_unit_test(special_shapes_are_right),
        cmocka_unit_test(skinny_products_are_right),
        cmocka_unit_test(streamed_rows_are_right),
        cmocka_unit_test(strided_tiles_are_right),
        cmocka_unit_test(cut_borders_are_right),
        cmocka_unit_test(large_outputs_bypass_the_caches),
        cmocka_unit_test(rounds_are_right),
        cmocka_unit_test(cuts_for_many_threads_keep_the_bits),
        cmocka_unit_test(long_sums_are_right),
        cmocka_unit_test(special_values_pass_through_the_epilogue),
        cmocka_unit_test(f64_keeps_its_digits_through_the_epilogue),
        cmocka_unit_test(far_images_are_right),
        cmocka_unit_test(a_short_last_chunk_is_not_counted_as_whole),
    };
    return tester_run_tests(on_each_isa, CT_COUNT(on_each_isa), NULL, 0);
}
