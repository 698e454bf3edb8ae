/* Plain passes around a kernel: which candidates there are, and that they are right. */
#include "tests/autotune/planted.h"
#include "tests/support/slices.h"
#include "tests/support/tester.h"

#define FORWARD " a_norm=channel a_act=relu stats=channel"

static const convtune_context_options fresh = {0};

static void every_algorithm_is_right_with_plain_passes(void **state)
{
    (void)state;
    static const char *const lines[] = {
        "conv n=2 c=16 in=8x9 k=16 filter=3 pad=1",
        "conv n=3 c=5 in=7x6 k=6 filter=3x2 stride=2 pad=1 layout=nchw dtype=bf16",
        "conv n=2 c=8 in=6x6 k=8 groups=8 filter=3 pad=1 dtype=f16",
        "conv n=2 c=4 in=9 k=6 groups=2 filter=3 dtype=f64", "gemm batch=3 m=9 n=20 k=7"};
    convtune_context *context =
        test_context((convtune_context_options){.threads = 1, .use_openblas = true});
    tester_fused(context, "*@unfused,!*@unfused@*", TRY_CHECK | TRY_ANY, lines, CT_WITH_FUSION, 1);
    convtune_context_destroy(context);
}

static void fusions_are_right_on_random_slices(void **state)
{
    (void)state;
    const int count = tester_sweep_length(120);
    convtune_context *context =
        test_context((convtune_context_options){.threads = 2, .use_openblas = true});
    uint64_t seed = 3;
    int ran = 0;
    for (int i = 0; i < count; i++)
        ran += test_check_random_slices(context, NULL, test_random_fused_line(&seed), &seed);
    assert_true(ran > count / 2);
    convtune_context_destroy(context);
}

/* As a vendor's library, a tensor-core kernel, and one that fuses only on its way in. */
static void kernels_are_right_with_any_share_of_the_work(void **state)
{
    (void)state;
    static const char *const lines[] = {"conv n=2 c=3 in=5x4 k=4 filter=3 pad=1 dtype={f32|bf16}"};
    planted algorithms[] = {
        {"cpu.vendor", 1, .lacks = CT_WITH_SCALING | CT_WITH_ACTIVATION, .library_version = 1},
        {"cpu.sums", 1, .fuses = CT_WITH_STATISTICS | CT_WITH_GATE | CT_WITH_BIAS_GRADIENT},
        {"cpu.loads", 1, .lacks = CT_WITH_BIAS, .fuses = CT_WITH_PROLOGUES | CT_WITH_RESIDUAL}};
    convtune_context *context = planted_context(algorithms, 3, fresh);
    static const char whole[] = "*,*@unfused,!cpu.safe,!*@?=*";
    assert_true(tester_fused(context, whole, TRY_CHECK, lines, CT_WITH_FUSION, 1) >= 3);
    assert_true(tester_require(context, whole, TRY_CONTRACT,
                               "conv n=2 c=3 in=9 k=4 filter=3 pass=fwd dtype={f16|bf16} "
                               "{stats=channel act=gelu|a_act=relu bias=1 act=hardswish}") >= 3);
    convtune_context_destroy(context);
}

/* With 16 bits between them, 257 - 256 would be 0. */
static void an_addend_that_cancels_the_sum_leaves_the_difference(void **state)
{
    (void)state;
    static const unsigned lacks[] = {0, CT_WITH_BETA, CT_WITH_BIAS};
    for (int i = 0; i < CT_COUNT(lacks); i++) {
        planted plain = {"cpu.plain", 1, .lacks = lacks[i]};
        convtune_context *context = planted_context(&plain, 1, fresh);
        layer product = layer_create(context, "gemm m=1 n=1 k=2 dtype=bf16 bias=1 residual=1");
        for (int term = 0; term < 2; term++) {
            ct_store(CONVTUNE_BF16, product.host[CT_A], term, 1);
            ct_store(CONVTUNE_BF16, product.host[CT_B], term, term ? 256 : 1);
        }
        ct_store(CONVTUNE_BF16, product.host[CT_BIAS], 0, -128);
        ct_store(CONVTUNE_BF16, product.host[CT_RESIDUAL], 0, -128);
        layer_force(&product, "cpu.plain@unfused");
        layer_launch(&product);
        assert_true(ct_load(CONVTUNE_BF16, product.result, 0) == 1);
        layer_destroy(&product);
        convtune_context_destroy(context);
    }
}

static void names_say_whether_a_kernel_fuses(void **state)
{
    (void)state;
    static const struct {
        const char *fields, *asked, *given;
        convtune_status status;
    } cases[] = {{FORWARD, "cpu.fusing", "cpu.fusing", CONVTUNE_OK},
                 {FORWARD, "cpu.fusing@unfused", "cpu.fusing@unfused", CONVTUNE_OK},
                 {FORWARD, "cpu.plain", "cpu.plain@unfused", CONVTUNE_OK},
                 {FORWARD, "cpu.plain@n=2", "cpu.plain@unfused@n=2", CONVTUNE_OK},
                 {FORWARD, "cpu.plain@n=2@unfused", "none of that name", CONVTUNE_INVALID},
                 {FORWARD, "cpu.plain@unfused@unfused", "none of that name", CONVTUNE_INVALID},
                 {"", "cpu.plain@unfused", "has no fusion", CONVTUNE_UNSUPPORTED},
                 {"groups=2 stats=sample", "cpu.fusing@n=1@g=1", "cpu.fusing@n=1@g=1", CONVTUNE_OK},
                 {"groups=2 stats=sample", "cpu.fusing@g=1", "one image", CONVTUNE_UNSUPPORTED}};
    planted algorithms[] = {{"cpu.fusing", 1, .fuses = CT_WITH_STATISTICS}, {.name = "cpu.plain"}};
    convtune_context *context = planted_context(algorithms, 2, fresh);
    for (int i = 0; i < CT_COUNT(cases); i++) {
        layer conv = layer_create(context, LAYER " %s", cases[i].fields);
        assert_int_equal(layer_try(&conv, cases[i].asked), cases[i].status);
        if (conv.plan)
            assert_string_equal(layer_run(&conv)->algorithm, cases[i].given);
        else
            assert_contains(convtune_last_error(), cases[i].given);
        layer_destroy(&conv);
    }
    convtune_context_destroy(context);
}

static void patterns_select_either_way(void **state)
{
    (void)state;
    static const char *const cases[][2] = {{"cpu.fusing", "cpu.fusing"},
                                           {"cpu.pl*", "cpu.plain@unfused"},
                                           {"cpu.plain@n=4", "cpu.plain@unfused@n=4"},
                                           {"*@unfused", "cpu.fusing@unfused"},
                                           {"!cpu.fusing,!*@unfused", "cpu.safe"}};
    planted algorithms[] = {{"cpu.fusing", 10, .fuses = CT_WITH_FUSION},
                            {"cpu.plain", 20, .version = 1}};
    convtune_context *context = planted_context(algorithms, 2, fresh);
    layer conv = layer_outline(context, LAYER FORWARD);
    for (int i = 0; i < CT_COUNT(cases); i++)
        assert_string_equal(
            layer_plan(&conv, WITH(.mode = CONVTUNE_MODE_ESTIMATE, .only = cases[i][0]))->algorithm,
            cases[i][1]);
    layer_destroy(&conv);
    convtune_context_destroy(context);
}

static void passes_that_measure_faster_win_and_are_cached_and_borrowed(void **state)
{
    (void)state;
    for (int is_vendors = 0; is_vendors < 2; is_vendors++) {
        planted slow = {"cpu.slow", 10, .fuses = CT_WITH_FUSION, .fusing_microseconds = 30,
                        .library_version = is_vendors};
        const char *fused = is_vendors ? "cpu.slow.engine7" : "cpu.slow";
        const char *unfused = is_vendors ? "cpu.slow.engine7@unfused" : "cpu.slow@unfused";
        convtune_context *context = planted_context(&slow, 1, fresh);
        convtune_plan *plan =
            plan_line(context, LAYER FORWARD, WITH(.mode = CONVTUNE_MODE_ESTIMATE));
        assert_true(find_candidate(plan, unfused)->estimated_seconds >
                    find_candidate(plan, fused)->estimated_seconds);
        convtune_plan_destroy(plan);
        assert_plans(context, LAYER FORWARD, DEFAULTS, unfused, CONVTUNE_MEASURED, NULL);
        slow.runs = 0;
        assert_plans(context, LAYER FORWARD, DEFAULTS, unfused, CONVTUNE_CACHED, NULL);
        assert_plans(context, "conv n=6 c=4 in=6x6 k=4 filter=3x3 pad=1" FORWARD,
                     WITH(.mode = CONVTUNE_MODE_CACHED), unfused, CONVTUNE_NEARBY, "borrowed");
        assert_int_equal(slow.runs, 0);
        assert_true(run_until_tuned(context, LAYER " stats=sample", DEFAULTS) > 0);
        assert_plans(context, LAYER " stats=sample", WITH(.mode = CONVTUNE_MODE_AUTO), unfused,
                     CONVTUNE_CACHED, NULL);
        convtune_context_destroy(context);
    }
}

static void a_kernel_that_declines_a_fusion_runs_without_it(void **state)
{
    (void)state;
    for (int way = 0; way < 6; way++) {
        const bool is_vendors = way >= 3;
        planted picky = {"cpu.picky",
                         10,
                         .fuses = CT_WITH_FUSION,
                         .applies_unfused = way % 3 == 0,
                         .prepares_unfused = way % 3 == 1,
                         .kernel_lacks = way % 3 == 2 ? CT_WITH_FUSION : 0,
                         .library_version = is_vendors};
        const char *name = is_vendors ? "cpu.picky.engine7@unfused" : "cpu.picky@unfused";
        convtune_context *context = planted_context(&picky, 1, fresh);
        assert_plans(context, LAYER FORWARD, DEFAULTS, name, CONVTUNE_MEASURED, NULL);
        assert_plans(context, LAYER FORWARD, DEFAULTS, name, CONVTUNE_CACHED, NULL);
        assert_false(picky.given & CT_WITH_FUSION);
        convtune_context_destroy(context);
    }
}

static void only_the_best_variants_are_offered_both_ways(void **state)
{
    (void)state;
    static const char *const variants[] = {"a", "b", "c", "d", NULL};
    planted many = {"cpu.many", 10, .fuses = CT_WITH_FUSION, .fusing_microseconds = 30};
    convtune_context *context = planted_context(&many, 1, fresh);
    ((ct_algorithm *)context->tuner.algorithms[0])->variants = variants;
    layer conv = layer_outline(context, LAYER FORWARD);
    layer_plan(&conv, WITH(.mode = CONVTUNE_MODE_ESTIMATE));
    assert_int_equal(layer_count_usable(&conv, "*@unfused"), 1);
    assert_int_equal(many.preparations, 4 + 1);
    layer_plan(&conv, WITH(.mode = CONVTUNE_MODE_ESTIMATE, .only = "cpu.many*@unfused"));
    assert_int_equal(layer_count_usable(&conv, "*@unfused"), 4);
    /* The best by estimate is not the fastest. */
    for (int is_cached = 0; is_cached < 2; is_cached++) {
        assert_int_equal(layer_plan(&conv, DEFAULTS)->source,
                         is_cached ? CONVTUNE_CACHED : CONVTUNE_MEASURED);
        assert_int_equal(layer_count_usable(&conv, "*@unfused"), 2);
        assert_true(layer_candidate(&conv, "cpu.many.b@unfused")->seconds > 0);
    }
    layer_destroy(&conv);
    convtune_context_destroy(context);
}

/* Its own sums depend on the threads, and those of a pass do not. */
static void a_deterministic_plan_has_the_variants_whose_fusion_it_rules_out(void **state)
{
    (void)state;
    convtune_context *context = test_context(fresh);
    layer conv = layer_outline(
        context, "conv n=2 c=64 in=28x28 k=64 groups=64 filter=3 pad=1 pass=fwd stats=channel");
    layer_plan(&conv, WITH(.deterministic = true));
    assert_int_equal(layer_count_usable(&conv, "cpu.depthwise.streamed@unfused"), 1);
    assert_int_equal(layer_count_usable(&conv, "cpu.depthwise.cached@unfused"), 1);
    layer_destroy(&conv);
    convtune_context_destroy(context);
}

static void a_variant_that_was_wrong_is_not_offered_unfused(void **state)
{
    (void)state;
    planted wrong = {"cpu.wrong", 1, .fuses = CT_WITH_FUSION, .flaw = DROPS_A_TERM};
    convtune_context *context = planted_context(&wrong, 1, fresh);
    layer conv = layer_outline(context, LAYER FORWARD);
    layer_plan(&conv, WITH(.only = "!*@unfused"));
    assert_string_equal(layer_plan(&conv, WITH(.mode = CONVTUNE_MODE_CACHED))->algorithm,
                        "cpu.safe");
    layer_destroy(&conv);
    convtune_context_destroy(context);
}

static void a_small_budget_still_gets_a_tuned_kernel(void **state)
{
    (void)state;
    enum { BUDGET = 40 << 10 }; /* under one image */
    static const char *const fusions[] = {
        "a_norm=channel a_act=relu stats=channel pass=fwd",
        "a_norm=sample residual=1 stats=sample pass=fwd",
        "a_norm=channel a_addend=1 gate_norm=channel gate_act=relu pass=dgrad",
        "a_norm=sample a_addend=1 gate_norm=sample gate_act=silu pass=dgrad",
        "a_norm=sample a_act=relu b_norm=channel b_addend=1 bias_grad=1 pass=wgrad"};
    planted plain = {"cpu.plain", 1, .version = 1};
    convtune_context *context = planted_context(&plain, 1, fresh);
    for (int i = 0; i < CT_COUNT(fusions); i++) {
        layer conv =
            layer_create(context, "conv n=2 c=8 in=80x24 k=8 filter=3 pad=1 %s", fusions[i]);
        layer_fill(&conv, CT_DATA_OFFSET, i);
        const convtune_plan_info *info = layer_plan(
            &conv, WITH(.mode = CONVTUNE_MODE_ESTIMATE, .workspace_limit = CONVTUNE_SET(BUDGET)));
        assert_contains(info->algorithm, "cpu.plain@unfused@n=1@h=");
        assert_true(info->workspace_bytes <= BUDGET);
        layer_run(&conv);
        layer_destroy(&conv);
    }
    convtune_context_destroy(context);
}

static void vectors_per_sample_shrink_with_a_smaller_batch(void **state)
{
    (void)state;
    planted plain = {"cpu.plain", 1, .version = 1};
    convtune_context *context = planted_context(&plain, 1, fresh);
    assert_plans(context, "conv n=8 c=8 in=32x32 k=8 filter=1 pass=dgrad gate_norm=sample",
                 WITH(.scratch_limit = CONVTUNE_SET(400 << 10)), "cpu.plain@unfused",
                 CONVTUNE_NEARBY, "measured with a batch of 2");
    convtune_context_destroy(context);
}

/* The tester also packs the filter, and then hides it. */
static void threads_and_packing_change_no_bits(void **state)
{
    (void)state;
    static const char *const fusions[] = {"a_norm=channel a_act=relu stats=channel pass=fwd",
                                          "a_act=relu gate_norm=sample residual=1 pass=dgrad"};
    convtune_context *context = test_context((convtune_context_options){.threads = 1});
    for (int i = 0; i < CT_COUNT(fusions); i++) {
        layer conv =
            layer_create(context, "conv n=3 c=24 in=32x32 k=24 filter=3 pad=1 %s", fusions[i]);
        conv.effort = 0x1p18;
        static const char *const names[] = {"cpu.igemm.shared@unfused",
                                            "cpu.igemm.shared@unfused@n=2@h=16"};
        for (int sliced = 0; sliced < 2; sliced++) {
            const ct_kernel *needs = layer_force(&conv, names[sliced]);
            assert_true(needs->traits & CT_DETERMINISTIC);
            assert_int_equal(needs->packed_b_bytes > 0, !sliced);
            layer_run(&conv);
            tester_vary_threads(&conv, names[sliced], false);
        }
        layer_destroy(&conv);
    }
    convtune_context_destroy(context);
}

static void a_failure_between_passes_is_made_good_unless_beta_was_spent(void **state)
{
    (void)state;
    static const struct {
        const char *fields;
        double beta;
        bool is_lost;
    } cases[] = {{FORWARD, 0, false},
                 {FORWARD, 1, false},
                 {"pass=wgrad b_act=relu bias_grad=1", 1, false},
                 {"dtype=bf16 residual=1", 0, false},
                 {"dtype=bf16 residual=1", 1, true}};
    for (int i = 0; i < CT_COUNT(cases); i++) {
        planted failing = {"cpu.failing", 1, .failure = CONVTUNE_EXECUTION_FAILED,
                           .fails_cleanly = cases[i].beta != 0};
        convtune_context *context = planted_context(&failing, 1, fresh);
        layer conv = layer_create(context, LAYER " %s", cases[i].fields);
        conv.beta = cases[i].beta;
        assert_string_equal(layer_plan(&conv, WITH(.mode = CONVTUNE_MODE_ESTIMATE))->algorithm,
                            "cpu.failing@unfused");
        if (cases[i].is_lost) {
            assert_int_equal(convtune_run(conv.plan, layer_args(&conv)), CONVTUNE_EXECUTION_FAILED);
            assert_contains(convtune_last_error(), "cannot be rebuilt");
        }
        assert_string_equal(layer_run(&conv)->algorithm, "cpu.safe");
        assert_int_equal(failing.runs, 1);
        layer_destroy(&conv);
        convtune_context_destroy(context);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_algorithm_is_right_with_plain_passes),
        cmocka_unit_test(fusions_are_right_on_random_slices),
        cmocka_unit_test(kernels_are_right_with_any_share_of_the_work),
        cmocka_unit_test(an_addend_that_cancels_the_sum_leaves_the_difference),
        cmocka_unit_test(names_say_whether_a_kernel_fuses),
        cmocka_unit_test(patterns_select_either_way),
        cmocka_unit_test(passes_that_measure_faster_win_and_are_cached_and_borrowed),
        cmocka_unit_test(a_kernel_that_declines_a_fusion_runs_without_it),
        cmocka_unit_test(only_the_best_variants_are_offered_both_ways),
        cmocka_unit_test(a_deterministic_plan_has_the_variants_whose_fusion_it_rules_out),
        cmocka_unit_test(a_variant_that_was_wrong_is_not_offered_unfused),
        cmocka_unit_test(a_small_budget_still_gets_a_tuned_kernel),
        cmocka_unit_test(vectors_per_sample_shrink_with_a_smaller_batch),
        cmocka_unit_test(threads_and_packing_change_no_bits),
        cmocka_unit_test(a_failure_between_passes_is_made_good_unless_beta_was_spent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
