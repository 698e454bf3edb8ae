/* Fused problems on the emulated GPU: cuda.safe, and the transfer's plain passes. */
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
    convtune_context *const context = gpu_start("");
    assert_true(tester_sweep(context, "cuda.safe," PASSES, TRY_ANY, 150, test_random_fused_line,
                             11) > 0.25);
    gpu_finish(context);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_known_good_algorithm_takes_every_fusion),
        cmocka_unit_test(plain_passes_do_every_fusion),
        cmocka_unit_test(sums_over_many_blocks),
        cmocka_unit_test(every_activation_in_every_family),
        cmocka_unit_test(random_problems),
    };
    gpu_sample_if_sanitized();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
