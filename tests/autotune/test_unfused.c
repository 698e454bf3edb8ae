/* Plain passes around a kernel: which candidates there are, and that they are right. */
#include "tests/autotune/planted.h"
#include "tests/support/slices.h"
#include "tests/support/tester.h"

static void every_algorithm_is_right_with_plain_passes(void **state)
{
    (void)state;
    static const char *const lines[] = {
        "conv n=2 c=16 in=8x9 k=16 filter=3 pad=1",
        "conv n=3 c=5 in=7x6 k=6 filter=3x2 stride=2 pad=1 layout=nchw dtype=bf16",
        "conv n=2 c=8 in=6x6 k=8 groups=8 filter=3 pad=1 dtype=f16",
        "conv n=2 c=4 in=9 k=6 groups=2 filter=3 dtype=f64",
        "gemm batch=3 m=9 n=20 k=7"};
    convtune_context *context =
        test_context((convtune_context_options){.threads = 1, .use_openblas = true});
    tester_fused(context, "*@unfused,!*@unfused@*", TRY_CHECK | TRY_ANY, lines, CT_WITH_FUSION, 2);
    convtune_context_destroy(context);
}

static void fusions_are_right_on_random_slices(void **state)
{
    (void)state;
    const int count = tester_sweep_length(250);
    convtune_context *context =
        test_context((convtune_context_options){.threads = 2, .use_openblas = true});
    uint64_t seed = 3;
    int ran = 0;
    for (int i = 0; i < count; i++)
        ran += test_check_random_slices(context, NULL, test_random_fused_line(&seed), &seed);
    assert_true(ran > count / 2);
    convtune_context_destroy(context);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_algorithm_is_right_with_plain_passes),
        cmocka_unit_test(fusions_are_right_on_random_slices),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
