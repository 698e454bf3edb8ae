/* An algorithm is never given a feature that it does not declare, or that its kernel drops. */
#include "kernels/registry.h"
#include "tests/autotune/planted.h"
#include "tests/support/layer.h"

static const struct use {
    unsigned feature;
    const char *fields;
    double alpha, beta;
} uses[] = {{CT_WITH_ALPHA, "", 2, 0},
            {CT_WITH_BETA, "", 1, 0.5},
            {CT_WITH_BIAS, "bias=1", 1, 0},
            {CT_WITH_RELU, "act=relu", 1, 0},
            {CT_WITH_GELU, "act=gelu", 1, 0},
            {CT_WITH_SILU, "act=silu", 1, 0},
            {CT_WITH_RELU6, "act=relu6", 1, 0},
            {CT_WITH_LEAKY_RELU, "act=leaky_relu", 1, 0},
            {CT_WITH_HARDSWISH, "act=hardswish", 1, 0}};

/* Plans and runs. A run that succeeds must be right. */
static convtune_status try_use(convtune_context *context, const struct use *use,
                               convtune_plan_options options)
{
    convtune_problem *problem = test_problem(LAYER " %s", use->fields);
    convtune_plan *plan = NULL;
    options.size = sizeof options;
    convtune_status status = convtune_plan_create(context, problem, &options, &plan);
    if (status == CONVTUNE_OK) {
        test_tensors *tensors = test_tensors_create(context, problem);
        convtune_run_args *args =
            test_tensors_args(tensors, convtune_plan_describe(plan)->workspace_bytes);
        args->alpha = convtune_real(use->alpha);
        args->beta = use->beta;
        test_tensors_fill_out(tensors);
        status = convtune_run(plan, args);
        if (status == CONVTUNE_OK)
            test_tensors_assert_right(tensors);
        test_tensors_destroy(tensors);
        convtune_plan_destroy(plan);
    }
    convtune_problem_destroy(problem);
    return status;
}

static void assert_kept_from(planted lacking, const struct use *use)
{
    planted algorithms[] = {lacking, {"cpu.able", 50, .version = 1}};
    convtune_context *context = planted_context(algorithms, 2, (convtune_context_options){0});
    assert_ok(try_use(context, use, WITH(.mode = CONVTUNE_MODE_ESTIMATE)));
    assert_true(algorithms[1].given & use->feature);
    assert_ok(try_use(context, use, WITH(.mode = CONVTUNE_MODE_MEASURE)));
    assert_ok(try_use(context, use, WITH(.mode = CONVTUNE_MODE_MEASURE))); /* from the cache */

    static const char *const names[] = {"cpu.lacking", "cpu.lacking@n=4"};
    for (int i = 0; i < CT_COUNT(names); i++) {
        assert_int_equal(try_use(context, use, WITH(.algorithm = names[i])), CONVTUNE_UNSUPPORTED);
        assert_contains(convtune_last_error(), ct_feature_name(use->feature));
    }
    /* It still takes every other feature. */
    for (const struct use *other = uses; other < uses + CT_COUNT(uses); other++)
        if (other != use)
            assert_ok(try_use(context, other, WITH(.mode = CONVTUNE_MODE_ESTIMATE)));
    assert_int_equal(algorithms[0].given, CT_BASIC_EPILOGUE & ~use->feature);
    convtune_context_destroy(context);
}

static void an_algorithm_is_never_given_a_feature_that_it_does_not_declare(void **state)
{
    (void)state;
    for (int i = 0; i < CT_COUNT(uses); i++)
        assert_kept_from((planted){"cpu.lacking", 1, .lacks = uses[i].feature}, &uses[i]);
}

static void a_kernel_is_never_given_a_feature_that_it_drops(void **state)
{
    (void)state;
    for (int i = 0; i < CT_COUNT(uses); i++)
        assert_kept_from((planted){"cpu.lacking", 1, .kernel_lacks = uses[i].feature}, &uses[i]);
}

/* Of a fused problem it is not kept from the whole, but passes do what it lacks. */
static void a_kernel_is_never_given_a_part_of_a_fusion_that_it_lacks(void **state)
{
    (void)state;
    static const char forward[] = "a_act=relu bias=1 residual=1 act=silu stats=sample",
                      backward[] = "pass=dgrad a_act=relu gate_norm=channel",
                      of_filter[] = "pass=wgrad a_act=relu b_norm=channel bias_grad=1";
    static const struct {
        const char *fields;
        unsigned lacks, also_lost; /* as the same pass must do them */
    } cases[] = {{forward, CT_WITH_A_PROLOGUE, 0},
                 {forward, CT_WITH_BIAS, CT_WITH_SILU | CT_WITH_STATISTICS},
                 {forward, CT_WITH_RESIDUAL, 0},
                 {forward, CT_WITH_SILU, CT_WITH_STATISTICS},
                 {forward, CT_WITH_STATISTICS, 0},
                 {backward, CT_WITH_GATE, 0},
                 {of_filter, CT_WITH_B_PROLOGUE, CT_WITH_BIAS_GRADIENT},
                 {of_filter, CT_WITH_BIAS_GRADIENT, CT_WITH_B_PROLOGUE}};
    for (int i = 0; i < 2 * CT_COUNT(cases); i++) {
        planted lacking = {"cpu.lacking", 1, .fuses = CT_WITH_FUSION};
        *(i % 2 ? &lacking.kernel_lacks : &lacking.lacks) = cases[i / 2].lacks;
        convtune_context *context = planted_context(&lacking, 1, (convtune_context_options){0});
        layer conv = layer_create(context, LAYER " %s", cases[i / 2].fields);
        layer_force(&conv, "cpu.lacking");
        layer_run(&conv);
        const unsigned lost = cases[i / 2].lacks | cases[i / 2].also_lost;
        assert_int_equal(lacking.given & ~CT_WITH_BETA,
                         ct_problem_features(&conv.problem->problem) & ~lost);
        layer_destroy(&conv);
        convtune_context_destroy(context);
    }
}

/* It is the last rung of every plan, and nothing checks it there. */
static void each_known_good_algorithm_has_every_feature(void **state)
{
    (void)state;
    unsigned all = CT_BASIC_EPILOGUE | CT_WITH_FUSION;
    for (const ct_algorithm *const *each = ct_algorithms; *each; each++)
        all |= (*each)->features;
    for (const ct_algorithm *const *each = ct_algorithms; *each; each++)
        if ((*each)->traits & CT_KNOWN_GOOD)
            assert_int_equal((*each)->features, all);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_algorithm_is_never_given_a_feature_that_it_does_not_declare),
        cmocka_unit_test(a_kernel_is_never_given_a_feature_that_it_drops),
        cmocka_unit_test(a_kernel_is_never_given_a_part_of_a_fusion_that_it_lacks),
        cmocka_unit_test(each_known_good_algorithm_has_every_feature),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
