/* The fusions that cpu.igemm and cpu.reduce do themselves, on each instruction set that runs here.
 */
#include "tests/kernels/cpu/dense/shrunk.h"
#include "tests/support/tester.h"

#include "kernels/cpu/cost.h"

#define FUSING "cpu.igemm,cpu.reduce,!*-bf16,!*.bypass"

static void every_form_takes_every_fusion(void **state)
{
    static const char *const lines[] = {
        "conv n=3 c=16 in=12x12 k=48 filter=1",               /* even tiles */
        "conv n=2 c=44 in=15x14 k=24 filter=1",               /* a twin, and strided tiles */
        "conv n=3 c=150 in=7x7 k=70 filter=1 layout=nchw",    /* the inputs' roles swap */
        "conv n=2 c=140 in=9x8 k=66 filter=3 stride=2 pad=1", /* several chunks */
        "conv n=2 c=3 in=31x29 k=20 filter=5 stride=2 pad=2", /* a padded copy of the source */
        "conv n=5 c=20 in=9x9 k=12 filter=1 groups=2",        /* places run over the groups */
        "conv n=2 c=3 in=9x16 k=18 filter=2x4 stride=2x4 layout=nchw", /* folded patches */
        "conv n=2 c=18 in=9x9 k=18 filter=1 stride=3 pad=1",           /* pixels that meet no tap */
        "conv n=3 c=1 in=3x5x7 k=1 filter=3 pad=1", /* samples are neighbouring places */
        "conv n=2 c=17 in=6x7 k=35 filter=3 pad=1 layout=nchw", /* transposed on the way */
        "conv n=2 c=19 in=11x10 k=33 filter=[1|2] dtype=f16",
        "conv n=2 c=9 in=11x10 k=21 filter=[2|1] dtype=f64 layout=[nhwc|nchw]",
        "gemm m=130 n=37 k=50 batch=3 trans=[nt|tn]",
    };
    tester_set_threads(*state, 3);
    tester_fused(shrunk(*state, 32 << 10), FUSING, TRY_ANY, lines, CT_WITH_FUSION, 3);
}

/* A last batch that is short, several panels, a ragged vector, and a box for each sample. */
static void staged_batches_are_right(void **state)
{
    tester_require(shrunk(*state, 512 << 10), "cpu.igemm.private", TRY_ANY,
                   "conv n=2 {c=100 k=72|c=52 k=8 dtype=f32|c=20 k=9 dtype=f64} "
                   "in=[15x15|16x18|13x17] filter=1 pass=fwd "
                   "{a_norm=channel a_act=relu6 stats=channel|a_norm=sample a_addend=1 "
                   "residual=1|a_act=silu}");
}

static void long_sums_take_their_fusions(void **state)
{
    tester_set_threads(shrunk(*state, 32 << 10), 2);
    /* Only the last round finishes the output. */
    tester_require(*state, FUSING, TRY_ALPHA | TRY_BETA | TRY_THREADS,
                   "gemm m=700 n=20 k=300 a_norm=channel a_act=relu "
                   "{stats=channel bias=1|gate_norm=channel gate_act=relu residual=1}");
    tester_require(*state, "cpu.reduce,!*-bf16", TRY_ANY,
                   "gemm m=9 n=20 k=300 batch=2 trans=tn a_norm={channel|sample} a_act=relu");
    /* The pixels are split, and several blocks of sums read the same block of b. */
    tester_require(*state, "cpu.reduce,!*-bf16", TRY_THREADS,
                   "conv n=3 in=28x28 {c=70 k=8|c=8 k=70} filter=1 pass=wgrad bias_grad=1 "
                   "{a_act=relu|b_norm=sample b_addend=1}");
}

/* The tiles for pairs may round the output themselves, but not before a residual or a gate. */
static void bf16_outputs_are_rounded_once(void **state)
{
    tester_require(*state, "cpu.igemm,!*.stack-swap-bf16,!*.bypass", TRY_RUN | TRY_OFFSET,
                   "conv n=2 c=20 in=[5x5|14x14] k=24 filter=1 dtype=bf16 pass=fwd "
                   "{stats=sample|stats=channel bias=1 act=relu|residual=1 bias=1 act=relu|"
                   "gate_norm=channel gate_act=relu}");
}

static void random_fusions_are_right(void **state)
{
    assert_true(tester_sweep(shrunk(*state, 16 << 10), FUSING, TRY_ANY, 40, test_random_fused_line,
                             200 + tester_isa(*state)) > 0.2);
}

int main(void)
{
    const struct CMUnitTest on_each_isa[] = {
        cmocka_unit_test(every_form_takes_every_fusion),
        cmocka_unit_test(staged_batches_are_right),
        cmocka_unit_test(long_sums_take_their_fusions),
        cmocka_unit_test(bf16_outputs_are_rounded_once),
        cmocka_unit_test(random_fusions_are_right),
    };
    return tester_run_tests(on_each_isa, CT_COUNT(on_each_isa), NULL, 0);
}
