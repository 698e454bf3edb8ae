/* Wrong candidates never win, and the comparison that catches them is itself right. */
#include "tests/autotune/planted.h"

#include "autotune/verify/oracle.h"

#include <math.h>

static const struct {
    flaw flaw;
    const char *reason;
} flaws[] = {
    {DROPS_A_TERM, "and should be"},
    {SKIPS_AN_OUTPUT, "were never written"},
    {OVERRUNS_WORKSPACE, "wrote outside its workspace"},
    {OVERRUNS_OUTPUT, "wrote outside its output"},
    {WRITES_AN_INPUT, "wrote to its inputs"},
};

static void a_fast_but_flawed_algorithm_is_recorded_and_never_wins(void **state)
{
    (void)state;
    /* Too large for the tuner to compare every element. */
    const char *line = "conv n=2 c=16 in=32x32 k=16 filter=3x3 pad=1";
    for (int i = 0; i < CT_COUNT(flaws); i++) {
        planted algorithms[] = {{"cpu.flawed", 1, .workspace = 100, .flaw = flaws[i].flaw},
                                {"cpu.sound", 50, .version = 1}};
        convtune_context *context = planted_context(algorithms, 2, (convtune_context_options){0});
        for (convtune_source source = CONVTUNE_MEASURED; source <= CONVTUNE_CACHED; source++) {
            convtune_plan *plan = plan_line(context, line, DEFAULTS);
            assert_string_equal(convtune_plan_describe(plan)->algorithm, "cpu.sound");
            assert_int_equal(convtune_plan_describe(plan)->source, source);
            assert_int_equal(find_candidate(plan, "cpu.flawed")->fate, CONVTUNE_WRONG);
            assert_contains(find_candidate(plan, "cpu.flawed")->reason, flaws[i].reason);
            assert_runs_right(context, line, plan);
            assert_int_equal(algorithms[0].runs, 1);
            convtune_plan_destroy(plan);
        }
        convtune_context_destroy(context);
    }
}

static void keep_result(void *user, const convtune_check_result *result)
{
    bool *ok = user;
    assert_int_equal(result->ok, result->error <= 1);
    assert_int_equal(result->ok, result->detail == NULL);
    ok[strcmp(result->algorithm, "cpu.safe") == 0] = result->ok;
}

static void check_reports_each_flaw(void **state)
{
    (void)state;
    convtune_problem *problem = test_problem(LAYER);
    for (int i = 0; i < CT_COUNT(flaws); i++) {
        planted flawed = {"cpu.flawed", 1, .workspace = 100, .flaw = flaws[i].flaw};
        convtune_context *context = planted_context(&flawed, 1, (convtune_context_options){0});
        bool ok[2] = {true, false};
        assert_ok(convtune_check(context, problem, NULL, keep_result, ok));
        assert_true(!ok[0] && ok[1]);
        convtune_context_destroy(context);
    }
    convtune_problem_destroy(problem);
}

/* The error of `got` as the product of a row of `terms` ones and a column of `value`s. */
static double judge(const char *keys, int terms, double value, double got, ct_data data,
                    unsigned traits)
{
    static double a[4096], b[4096];
    double out = 0;
    convtune_problem *problem = test_problem("gemm m=1 n=1 k=%d dtype=f64 %s", terms, keys);
    for (int i = 0; i < terms; i++)
        a[i] = 1, b[i] = value;
    ct_store(problem->problem.y.dtype, &out, 0, got);
    const ct_oracle_inputs inputs = {
        .operands.at = {{.data = a}, {.data = b}}, .data = data, .effort = 1e6};
    ct_oracle oracle;
    ct_error why;
    assert_int_equal(ct_oracle_create(&problem->problem, &inputs, NULL, &oracle, &why),
                     CONVTUNE_OK);
    const double error =
        ct_oracle_judge(&oracle, &(ct_call){.out = &out, .alpha = 1}, traits, &why);
    ct_oracle_destroy(&oracle);
    convtune_problem_destroy(problem);
    return error;
}

static void the_bound_is_the_documented_one(void **state)
{
    (void)state;
    assert_true(fabs(judge("", 4, 0.25, 1 + 2e-12, CT_DATA_RANDOM, 0) - 2) < 1e-3);
    assert_true(fabs(judge("c_dtype=f32", 4, 0.25, 1 + 1e-4, CT_DATA_RANDOM, 0) - 2) < 1e-2);
    assert_true(fabs(judge("c_dtype=f32", 4, 0.25, 1 + 1e-3, CT_DATA_RANDOM, CT_TF32) - 0.5) <
                1e-3);
    assert_true(fabs(judge("c_dtype=f16", 4, 0.25, 1 + 0x1p-8, CT_DATA_RANDOM, 0) - 0x1p-8 / 2e-3) <
                1e-3);
    assert_true(
        fabs(judge("c_dtype=bf16", 4, 0.25, 1 + 0x1p-6, CT_DATA_RANDOM, 0) - 0x1p-6 / 1e-2) < 1e-3);
}

static void nan_never_passes_and_inf_only_on_overflow(void **state)
{
    (void)state;
    assert_true(isinf(judge("", 4, 1, NAN, CT_DATA_RANDOM, 0)));
    assert_true(isinf(judge("c_dtype=f16", 4, 1, INFINITY, CT_DATA_RANDOM, 0)));
    assert_true(judge("c_dtype=f16", 4, 20000, INFINITY, CT_DATA_RANDOM, 0) == 0);
    assert_true(isinf(judge("c_dtype=f16", 4, 20000, -INFINITY, CT_DATA_RANDOM, 0)));
    assert_true(judge("c_dtype=f16", 4, 20000, 65504, CT_DATA_RANDOM, 0) > 1);
}

static void signs_show_a_dropped_term_that_the_bound_hides(void **state)
{
    (void)state;
    assert_true(judge("c_dtype=f16", 2000, 0.5, 999.5, CT_DATA_RANDOM, 0) < 1);
    assert_true(isinf(judge("c_dtype=f16", 2000, 0.5, 999.5, CT_DATA_SIGNS, 0)));
    assert_true(judge("c_dtype=f16", 2049, 0.5, 1024, CT_DATA_SIGNS, 0) <
                1); /* correctly rounded */
    assert_true(isinf(judge("c_dtype=f32", 4000, 0.5, 2000.0625, CT_DATA_SIGNS, 0)));
    assert_true(judge("c_dtype=f32", 4000, 0.5, 2000.0625, CT_DATA_SIGNS, CT_TRANSFORM) < 1);
    assert_true(isinf(judge("c_dtype=f16", 2000, 0.5, 999.5, CT_DATA_SIGNS, CT_TRANSFORM)));
}

static void a_loose_kernel_may_round_its_parts(void **state)
{
    (void)state;
    assert_true(judge("c_dtype=f16", 2000, 0.5, 999.5, CT_DATA_SIGNS, CT_LOOSE) < 1);
    assert_true(judge("c_dtype=f16", 2000, 0.5, 997, CT_DATA_SIGNS, CT_LOOSE) > 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_fast_but_flawed_algorithm_is_recorded_and_never_wins),
        cmocka_unit_test(check_reports_each_flaw),
        cmocka_unit_test(the_bound_is_the_documented_one),
        cmocka_unit_test(nan_never_passes_and_inf_only_on_overflow),
        cmocka_unit_test(signs_show_a_dropped_term_that_the_bound_hides),
        cmocka_unit_test(a_loose_kernel_may_round_its_parts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
