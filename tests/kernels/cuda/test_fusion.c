/* Fused problems on the emulated GPU: cuda.safe, plain passes, and what each family does itself. */
#include "tests/kernels/cuda/gpu.h"

#define PASSES "cuda.simt.32x32@unfused"

static const char *const layers[] = {
    "conv n=2 c=8 in=6x6 k=12 filter=3 pad=1 layout=nhwc dtype=[f32|bf16|f16]",
    "conv n=3 c=6 in=7x5 k=10 filter=2x3 stride=2x1 pad=1 groups=2 layout=nchw dtype=[f16|f32]",
    "conv n=2 c=4 in=4x8 k=3 filter=1 layout=nchw dtype=[bf16|f32]",
    "conv n=3 c=5 in=37 k=7 filter=2 layout=nhwc",
    "gemm m=19 n=8 k=5 batch=3 trans=[nn|tt]",
};

static void the_known_good_algorithm_takes_every_fusion(void **state)
{
    (void)state;
    static const char *const unusual[] = {
        "conv n=2 c=3 in=5x4 k=2 filter=2 dtype=f64",
        "conv n=0 c=3 in=5 k=2 filter=2",
        "conv n=2 c=0 in=5 k=2 filter=2",
        "conv n=2 c=3 in=5 k=0 filter=2",
        "conv n=2 c=1100 in=2 k=2 filter=1", /* a warp for each element, and then for each tap */
        "conv n=2 c=2 in=600 k=2 filter=1",
    };
    convtune_context *const context = gpu_start("");
    tester_fused(context, "cuda.safe", TRY_CHECK, layers, CT_WITH_FUSION, 2);
    tester_fused(context, "cuda.safe", TRY_ANY, unusual, CT_WITH_FUSION, CT_COUNT(unusual));
    gpu_assert_launched("ct_safe_fused_f64");
    gpu_assert_launched("ct_safe_sums_f64");
    assert_int_equal(emulator_calls("ct_transfer*"), 0);
    gpu_finish(context);
}

static void plain_passes_do_every_fusion(void **state)
{
    (void)state;
    convtune_context *const context = gpu_start("");
    tester_fused(context, PASSES, TRY_CHECK, layers, CT_WITH_FUSION, 3);
    gpu_assert_launched("ct_transfer_fused_f32");
    gpu_assert_launched("ct_merge_tallies");
    static const char *const in_f64[] = {
        "conv n=2 c=3 in=5x4 k=2 filter=2 dtype=f64 layout=[nhwc|nchw]"};
    tester_fused(context, "cuda.safe@unfused", TRY_CHECK, in_f64, CT_WITH_FUSION, 1);
    gpu_assert_launched("ct_transfer_fused_f64");
    gpu_finish(context);
}

/* Many parts for each place, and places beyond one block's. */
static void sums_over_many_blocks(void **state)
{
    (void)state;
    convtune_context *const context = gpu_start("");
    tester_require(context, "cuda.safe," PASSES, TRY_RUN | TRY_OFFSET,
                   "conv n=3 c=1 {in=12000 k=2|in=6 k=300} filter=1 pass=fwd layout={nhwc|nchw} "
                   "{stats=channel|gate_norm=sample gate_act=silu}");
    gpu_finish(context);
}

static emulator_counters trace(convtune_context *context, const char *candidate, const char *layout,
                               const char *keys)
{
    layer conv = layer_create(
        context, "conv n=2 c=64 in=32x32 k=64 filter=1 dtype=bf16 layout=%s %s", layout, keys);
    layer_force(&conv, candidate);
    emulator_trace(true);
    layer_run(&conv);
    const emulator_counters counters = emulator_read_counters();
    emulator_trace(false);
    layer_destroy(&conv);
    return counters;
}

/* One pass reads and writes the input, and another reads the output. The rest is their vectors and
 * tallies, which weigh most on a tensor this small. */
static void passes_move_vectors_and_a_fused_epilogue_moves_no_tensor(void **state)
{
    (void)state;
    enum { ELEMENTS = 2 * 64 * 32 * 32, BYTES = 2 * ELEMENTS };
    convtune_context *const context = gpu_start_model(80, 2);
    for (int i = 0; i < 2; i++) {
        const char *const layout = i ? "nchw" : "nhwc";
        const emulator_counters plain = trace(context, "cuda.mma.128x64", layout, "pass=fwd");
        const emulator_counters passes =
            trace(context, "cuda.mma.128x64@unfused", layout, "pass=fwd a_act=relu stats=channel");
        const emulator_counters fused =
            trace(context, "cuda.mma.128x64", layout, "pass=fwd stats=channel");
        assert_in_range(passes.global_sector_bytes - plain.global_sector_bytes, 3 * BYTES,
                        4 * BYTES);
        assert_in_range(passes.global_stores - plain.global_stores, ELEMENTS / 4, ELEMENTS / 3);
        assert_in_range(fused.global_sector_bytes - plain.global_sector_bytes, 1, BYTES / 4);
    }
    gpu_finish(context);
}

/* Every candidate that `only` selects does the whole fusion in its own launches. */
static void assert_does_it_all(convtune_context *context, const char *only, unsigned ways,
                               const char *const *lines, int count, unsigned features)
{
    const int64_t passes = emulator_calls("ct_transfer*");
    tester_require_fused(context, only, ways, lines, count, features, count);
    assert_int_equal(emulator_calls("ct_transfer*"), passes);
}

static void simt_applies_prologues_as_it_loads(void **state)
{
    (void)state;
    static const char *const lines[] = {
        "conv n=3 c=12 in=8x6 k=8 filter=[1|3 pad=1] layout=[nhwc|nchw|nchw]",
        "conv n=2 c=6 in=9x8 k=134 filter=2x3 stride=2x1 pad=1 groups=2 layout=[nchw|nhwc]",
        "gemm m=132 n=8 k=20 batch=2 trans={nn|tt}",
    };
    convtune_context *const context = gpu_start("");
    assert_does_it_all(context, "cuda.simt.128x64*", TRY_ANY, lines, CT_COUNT(lines),
                       CT_WITH_PROLOGUES);
    tester_require(context, "cuda.simt.128x64*", TRY_CHECK,
                   "conv n=3 c=8 in=12x12 k=8 filter=1 layout={nhwc|nchw} "
                   "pass={fwd|wgrad b_norm=sample b_addend=1 b_act=relu} a_norm=sample a_act=silu");
    gpu_assert_launched("ct_simt_fused");
    gpu_finish(context);
}

#define UNSPLIT_TILES "cuda.mma.*,cuda.wgmma.*,!*-split*,!*-narrow*"

/* Several tiles in each direction, each kind of store, and a data gradient of nine pieces. */
static void tensor_cores_finish_every_tile_with_a_fusion(void **state)
{
    (void)state;
    static const char *const lines[] = {
        "conv n=2 c=8 in=13x11 k=264 filter=1 pass=fwd dtype=f16",
        "conv n=3 c=8 in=8x12 k=77 filter=1 pass=fwd layout=nchw math=tf32",
        "conv n=2 c=22 in=10x11 k=16 filter=3 stride=3 groups=2 pass=dgrad dtype=bf16",
        "gemm m=70 n=72 k=8 batch=2 dtype=f16",
    };
    convtune_context *const context = gpu_start_model(90, 2);
    tester_table(
        context, UNSPLIT_TILES, TRY_ANY, lines,
        "{stats=channel bias=1|residual=1 act=relu stats=channel|gate_norm=channel gate_act=silu}");
    tester_table(context, "cuda.*mma.128x64", TRY_CHECK, lines, "residual=1 bias=1 act=relu");
    tester_require(context, UNSPLIT_TILES, TRY_RUN | TRY_OFFSET,
                   "{conv n=2 c=16 in=16x32 k=16 filter=1 groups=2 pass=fwd layout=nchw|"
                   "gemm m=70 n=9 k=8 batch=2} math=tf32 "
                   "{stats=sample|gate_norm=sample gate_act=leaky_relu}");
    assert_int_equal(emulator_calls("ct_transfer*"), 0);
    gpu_finish(context);
}

static void a_split_sum_gets_its_residual_from_the_reducer(void **state)
{
    (void)state;
    convtune_context *const context = gpu_start_model(90, 132);
    tester_require(context, "cuda.*mma.128x64-split*", TRY_ANY,
                   "gemm m=20 n={16|21} k=1024 dtype=bf16 residual=1 act=relu");
    assert_int_equal(emulator_calls("ct_transfer*"), 0);
    gpu_finish(context);
}

static void repacks_apply_prologues_and_sum_bias_gradients(void **state)
{
    (void)state;
    static const char *const lines[] = {
        "conv n=3 c=20 in=9x11 k=24 filter=3 pad=1 groups=[1|2] layout=nchw dtype=[f16|bf16|f32] "
        "math=tf32",
        "conv n=2 c=11 in=5x7 k=13 filter=2 stride=2 layout=nhwc dtype=[bf16|f16]",
    };
    convtune_context *const context = gpu_start_model(90, 2);
    assert_does_it_all(context, "cuda.mma.128x128,cuda.wgmma.128x64", TRY_ANY, lines,
                       CT_COUNT(lines), CT_WITH_PROLOGUES | CT_WITH_BIAS_GRADIENT);
    gpu_assert_launched("ct_tensor_repack_fused");
    gpu_finish(context);
}

/* Channels that fill no whole set or chunk, several tiles in an image, and several phases. */
static void depthwise_kernels_fuse(void **state)
{
    (void)state;
    convtune_context *const context = gpu_start_model(80, 2);
    const char *const only = "cuda.depthwise.strip14-small,cuda.planar.strip14-small";
    static const char *const lines[] = {
        "conv n=3 c=22 k=22 groups=22 in=23x30 filter=3 pad=1 dtype=[f16|f32|bf16]",
        "conv n=2 c=8 k=8 groups=4 in=9x11 filter=3 pad=1 stride=2",
    };
    tester_table(context, only, TRY_ANY, lines,
                 "layout={nhwc|nchw} {pass=fwd a_norm=sample a_act=silu bias=1 stats=sample|"
                 "pass=dgrad a_act=relu6 stats=channel|"
                 "pass=wgrad a_norm=sample a_act=relu bias_grad=1}");
    tester_table(context, only, TRY_CHECK, lines,
                 "{pass=fwd residual=1 bias=1 act=relu stats=channel|"
                 "pass=dgrad residual=1 gate_norm=sample gate_act=hardswish|"
                 "pass=dgrad gate_norm=channel gate_act=silu}");
    assert_int_equal(emulator_calls("ct_transfer*"), 0);
    gpu_finish(context);
}

/* Whatever a variant drops, passes do. */
static void every_family_takes_every_fusion(void **state)
{
    (void)state;
    static const char *const lines[] = {
        "conv n=2 c=16 in=5x6 k=16 filter=3 pad=1 dtype=f16 layout=[nhwc|nchw]",
        "conv n=2 c=16 in=5x6 k=16 filter=3 pad=1 groups=16 dtype=bf16 layout=[nchw|nhwc]",
    };
    convtune_context *const context = gpu_start_model(90, 2);
    tester_fused(context,
                 "cuda.*mma.128x128*,cuda.*.strip*-small*,cuda.*mma.128x128@unfused,cuda.*.strip8-"
                 "small@unfused",
                 TRY_ANY, lines, CT_WITH_FUSION, 2);
    gpu_finish(context);
}

static void every_activation_in_every_family(void **state)
{
    (void)state;
    convtune_context *const context = gpu_start_model(90, 2);
    tester_require(context, "cuda.*", TRY_ANY,
                   "conv n=1 {c=16 k=16|c=16 k=16 groups=16|c=16 k=16 groups=4} in=8x8 filter=3 "
                   "pad=1 dtype=f16 layout={nhwc|nchw} pass=fwd bias=1 "
                   "act={relu6|leaky_relu|hardswish}");
    static const char *const families[] = {"safe",      "simt",    "mma",     "wgmma",
                                           "depthwise", "bundled", "toeplitz"};
    for (int i = 0; i < CT_COUNT(families); i++)
        gpu_assert_launched("ct_%s*", families[i]);
    gpu_finish(context);
}

static void random_problems(void **state)
{
    (void)state;
    convtune_context *const context = gpu_start_model(90, 2);
    assert_true(tester_sweep(context, "cuda.safe,cuda.*.128x64,cuda.*.strip14-small," PASSES,
                             TRY_CHECK, 40, test_random_fused_line, 11) > 0.25);
    gpu_finish(context);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_known_good_algorithm_takes_every_fusion),
        cmocka_unit_test(plain_passes_do_every_fusion),
        cmocka_unit_test(sums_over_many_blocks),
        cmocka_unit_test(passes_move_vectors_and_a_fused_epilogue_moves_no_tensor),
        cmocka_unit_test(simt_applies_prologues_as_it_loads),
        cmocka_unit_test(tensor_cores_finish_every_tile_with_a_fusion),
        cmocka_unit_test(a_split_sum_gets_its_residual_from_the_reducer),
        cmocka_unit_test(repacks_apply_prologues_and_sum_bias_gradients),
        cmocka_unit_test(depthwise_kernels_fuse),
        cmocka_unit_test(every_family_takes_every_fusion),
        cmocka_unit_test(every_activation_in_every_family),
        cmocka_unit_test(random_problems),
    };
    gpu_sample_if_sanitized();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
