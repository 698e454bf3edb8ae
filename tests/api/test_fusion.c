/* Fused problems as a caller meets them: their lines, their operands, their calls, and examples
 * worked out by arithmetic. */
#include "tests/support/tester.h"

#include "core/names.h"
#include "core/text.h"

#include <math.h>
#include <stdio.h>

#define CONV "conv n=2 c=4 in=8x8 k=6 filter=3 groups=2 "

static void the_keys_print_in_one_order(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"gemm stats=SAMPLE residual=yes a_act=silu a_addend=1 a_norm=channel m=2 n=3 k=4",
         "gemm m=2 n=3 k=4 dtype=f32 a_norm=channel a_act=silu a_addend=1 residual=1 stats=sample"},
        {"gemm m=2 n=3 k=4 a_norm=none a_act=none a_addend=0 gate_norm=none stats=none residual=0",
         "gemm m=2 n=3 k=4 dtype=f32"}};
    for (int i = 0; i < CT_COUNT(cases); i++) {
        convtune_problem *problem = test_problem("%s", cases[i][0]);
        const convtune_problem_info *info = convtune_problem_describe(problem);
        assert_string_equal(info->line, cases[i][1]);
        assert_int_equal(info->gemm->fusion != NULL, i == 0);
        convtune_problem_destroy(problem);
    }
}

static void every_fusion_parses_back_from_its_line_and_its_struct(void **state)
{
    (void)state;
    uint64_t seed = 5;
    for (int i = 0; i < 1000; i++) {
        const char *line = test_random_fused_line(&seed);
        convtune_problem *first = test_problem("%s", line);
        const convtune_problem_info *info = convtune_problem_describe(first);
        static const char *const keys[] = {
            "_norm=", "_addend=", "_act=", "stats=", "residual=", "bias_grad="};
        for (int key = 0; key < CT_COUNT(keys); key++)
            assert_int_equal(!strstr(line, keys[key]), !strstr(info->line, keys[key]));
        convtune_problem *again[] = {test_problem("%s", info->line), NULL};
        assert_ok(info->conv ? convtune_problem_from_conv(info->conv, &again[1])
                             : convtune_problem_from_gemm(info->gemm, &again[1]));
        for (int j = 0; j < CT_COUNT(again); j++) {
            assert_string_equal(again[j]->line, info->line);
            for (ct_role role = 0; role < CT_ROLES; role++)
                assert_int_equal(!ct_problem_operand(&first->problem, role),
                                 !ct_problem_operand(&again[j]->problem, role));
            convtune_problem_destroy(again[j]);
        }
        convtune_problem_destroy(first);
    }
}

static void bad_fusions_name_their_cause(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {CONV "a_norm=1", "a_norm must be none, channel or sample, not '1'"},
        {CONV "stats=group", "stats must be none, channel or sample"},
        {CONV "gate_act=tanh", "leaky_relu or hardswish, not 'tanh'"},
        {CONV "residual=2", "residual"},
        {CONV "a_key_that_is_longer_than_any_message_would_quote_in_full_or_even_in_part=1",
         "b_addend bias_grad"},
        {"gemm m=1 n=1 k=1 b_norm=channel", "unknown key 'b_norm'"},
        {CONV "a_addend=1 a_act=relu", "a_addend needs a_norm"},
        {CONV "pass=wgrad b_addend=1 a_norm=channel", "b_addend needs b_norm"},
        {CONV "b_norm=channel", "a prologue on b needs pass=wgrad"},
        {CONV "pass=dgrad b_act=relu", "a prologue on b needs pass=wgrad"},
        {CONV "bias_grad=1", "a bias gradient needs pass=wgrad"},
        {CONV "pass=wgrad residual=1", "need pass=fwd or pass=dgrad"},
        {CONV "pass=wgrad gate_act=relu", "need pass=fwd or pass=dgrad"},
        {CONV "pass=wgrad stats=channel", "need pass=fwd or pass=dgrad"},
        {CONV "gate_norm=channel stats=channel", "a gate takes the place"},
        {CONV "gate_act=relu act=relu", "a gate takes the place"},
    };
    convtune_problem *problem = NULL;
    for (int i = 0; i < CT_COUNT(cases); i++) {
        assert_int_equal(convtune_problem_from_line(cases[i][0], &problem), CONVTUNE_INVALID);
        assert_contains(convtune_last_error(), cases[i][1]);
    }
    static const struct {
        convtune_fusion fusion;
        const char *cause;
    } structs[] = {{{.statistics = CONVTUNE_PER_CHANNEL}, "fusion.size is 0"},
                   {{sizeof(convtune_fusion), .statistics = 3}, "fusion.statistics is 3"},
                   {{sizeof(convtune_fusion), .a_activation = 99}, "fusion.a_activation is 99"},
                   {{sizeof(convtune_fusion), .bias_gradient = true}, "needs pass=wgrad"}};
    for (int i = 0; i < CT_COUNT(structs); i++) {
        const convtune_gemm gemm = {
            .size = sizeof gemm, .m = 1, .n = 1, .k = 1, .fusion = &structs[i].fusion};
        assert_int_equal(convtune_problem_from_gemm(&gemm, &problem), CONVTUNE_INVALID);
        assert_contains(convtune_last_error(), structs[i].cause);
    }
    assert_null(problem);
}

static void a_line_without_a_pass_has_those_that_its_fusion_allows(void **state)
{
    (void)state;
    enum { FWD = 1, DGRAD = 2, WGRAD = 4, ALL = CT_ALL_PASSES };
    static const struct {
        const char *keys;
        unsigned defaults, passes; /* none if it is refused */
    } cases[] = {{"a_norm=channel", ALL, ALL},
                 {"stats=channel", ALL, FWD | DGRAD},
                 {"gate_act=relu residual=1", DGRAD | WGRAD, DGRAD},
                 {"bias_grad=1 x_strides=256x64x8x1", ALL, WGRAD},
                 {"b_act=relu", FWD | WGRAD, WGRAD},
                 {"stats=channel", WGRAD, 0},
                 {"stats=channel bias_grad=1", ALL, 0},
                 {"stats=channel pass=fwd,wgrad", ALL, 0}};
    for (int i = 0; i < CT_COUNT(cases); i++) {
        char text[CT_LINE_BYTES];
        snprintf(text, sizeof text, CONV "%s", cases[i].keys);
        const ct_line_defaults defaults = {.passes = cases[i].defaults, .batch = CONVTUNE_SET(5)};
        ct_line line;
        ct_error error;
        unsigned passes = 0;
        if (ct_parse_line(text, strlen(text), &defaults, &line, &error) != CONVTUNE_OK)
            assert_contains(error.message, " pass=");
        else
            for (int j = 0; j < line.problem_count; j++)
                passes |= 1U << line.problems[j].pass;
        assert_int_equal(passes, cases[i].passes);
    }
}

/* Each as its name, a * if it is written, its bytes for each element, and its sizes. */
static void assert_operands(const char *line, const char *expected)
{
    convtune_problem *problem = test_problem("%s", line);
    char list[CT_LINE_BYTES];
    ct_text text = ct_text_in(list, sizeof list);
    for (const convtune_operand *each = problem->info.operands; each->name; each++) {
        const convtune_tensor_info *tensor = each->tensor;
        int64_t bytes = tensor->element_bytes;
        ct_append(&text, " %s%s:%d", each->name, each->is_written ? "*" : "", (int)bytes);
        for (int d = 0; d < tensor->rank; bytes *= tensor->sizes[d++])
            ct_append(&text, "%s%d", d ? "x" : ":", (int)tensor->sizes[d]);
        assert_int_equal(tensor->bytes, bytes);
    }
    assert_string_equal(list + 1, expected);
    convtune_problem_destroy(problem);
}

static void a_problem_lists_its_operands(void **state)
{
    (void)state;
    assert_operands("gemm m=2 n=3 k=4 bias=1", "a:4:1x2x4 b:4:1x4x3 bias:4:3 out*:4:1x2x3");
    assert_operands("gemm m=2 n=3 k=4 batch=5 a_norm=channel stats=sample c_dtype=f64",
                    "a:4:5x2x4 b:4:5x4x3 out*:8:5x2x3 a_center:8:4 a_scale:8:4 a_shift:8:4 "
                    "mean*:8:5x3 variance*:8:5x3");
    assert_operands(CONV "dtype=bf16 pass=dgrad residual=1 gate_norm=sample",
                    "a:2:2x6x6x6 b:2:6x2x3x3 out*:2:2x4x8x8 residual:2:2x4x8x8 "
                    "gate_input:2:2x4x8x8 gate_center:4:2x4 gate_scale:4:2x4 gate_shift:4:2x4 "
                    "scale_gradient*:4:2x4 shift_gradient*:4:2x4");
    assert_operands(CONV "pass=wgrad a_act=relu b_norm=sample b_addend=1 bias_grad=1",
                    "a:4:2x4x8x8 b:4:2x6x6x6 out*:4:6x2x3x3 b_center:4:2x6 b_scale:4:2x6 "
                    "b_shift:4:2x6 b_addend:4:2x6x6x6 b_addend_scale:4:2x6 bias_gradient*:4:6");
}

/* ---- Calls -------------------------------------------------------------------------------------
 */

static void *member(convtune_run_args *args, ct_role role)
{
    return (char *)args + ct_roles[role].offset;
}

static void assert_refused(const layer *subject, convtune_run_args args, ct_role role,
                           const void *data, const char *cause)
{
    memcpy(member(&args, role), (const void *)&data, sizeof data);
    assert_int_equal(convtune_run(subject->plan, &args), CONVTUNE_INVALID);
    assert_contains(convtune_last_error(), ct_roles[role].name);
    assert_contains(convtune_last_error(), cause);
}

static const char *pointer_in(convtune_run_args *args, ct_role role)
{
    const char *data = NULL;
    memcpy((void *)&data, member(args, role), sizeof data);
    return data;
}

static void missing_surplus_and_overlapping_operands_are_refused(void **state)
{
    convtune_context *context = *state;
    for (const test_fusion *row = test_fusions; row->keys; row++) {
        layer subject =
            layer_create(context, CONV "pass=%s %s", ct_pass_names[row->pass], row->keys);
        layer_force(&subject, "cpu.safe");
        convtune_run_args *args = layer_args(&subject);
        for (ct_role role = CT_RESIDUAL; role < CT_ROLES; role++) {
            const char *data = pointer_in(args, role);
            if (!data) {
                assert_refused(&subject, *args, role, args->a, "the problem has no");
                continue;
            }
            assert_refused(&subject, *args, role, NULL, "is NULL");
            assert_refused(&subject, *args, role, data + 1, "not aligned");
            assert_refused(&subject, *args, role, args->out, "overlaps");
            for (ct_role other = 0; other < CT_ROLES && ct_roles[role].is_written; other++)
                if (other != role && pointer_in(args, other))
                    assert_refused(&subject, *args, role, pointer_in(args, other), "overlaps");
        }
        layer_run(&subject);
        layer_destroy(&subject);
    }
}

/* With no input channels there are no products, but b is still read. */
static void a_bias_gradient_may_not_overlap_the_b_of_an_empty_filter(void **state)
{
    layer subject = layer_create(*state, "conv n=2 c=0 in=5 k=4 filter=3 pass=wgrad bias_grad=1");
    layer_force(&subject, "cpu.safe");
    const convtune_run_args *args = layer_args(&subject);
    assert_refused(&subject, *args, CT_BIAS_GRADIENT, args->b, "overlaps args.b");
    layer_destroy(&subject);
}

/* What follows such a struct in the caller's memory is not part of it. */
static void the_structs_of_0_1_have_no_fusion(void **state)
{
    const convtune_fusion fusion = {sizeof fusion, .residual = true};
    const convtune_gemm gemm = {.size = offsetof(convtune_gemm, fusion),
                                .m = 1,
                                .n = 1,
                                .k = 1,
                                .activation = CONVTUNE_LEAKY_RELU,
                                .fusion = &fusion};
    const convtune_conv conv = {.size = offsetof(convtune_conv, fusion),
                                .rank = 1,
                                .n = 1,
                                .c = 1,
                                .k = 1,
                                .in = {1},
                                .filter = {1},
                                .activation = CONVTUNE_LEAKY_RELU,
                                .fusion = &fusion};
    convtune_problem *problems[2] = {NULL};
    assert_ok(convtune_problem_from_gemm(&gemm, &problems[0]));
    assert_ok(convtune_problem_from_conv(&conv, &problems[1]));
    /* The caller may copy a description into such a struct, size and all. */
    assert_int_equal(convtune_problem_describe(problems[0])->gemm->size, gemm.size);
    assert_int_equal(convtune_problem_describe(problems[1])->conv->size, conv.size);
    for (int i = 0; i < CT_COUNT(problems); i++) {
        const convtune_plan_options options = {.size = sizeof options, .algorithm = "cpu.safe"};
        convtune_plan *plan = NULL;
        assert_ok(convtune_plan_create(*state, problems[i], &options, &plan));
        float out = 0;
        const convtune_run_args args = {.size = offsetof(convtune_run_args, slope),
                                        .a = &(float){-10},
                                        .b = &(float){10},
                                        .out = &out,
                                        .slope = CONVTUNE_SET(5),
                                        .mean = &out};
        assert_ok(convtune_run(plan, &args));
        assert_true(fabsf(out + 1) < 1e-6F);
        convtune_plan_destroy(plan);
        convtune_problem_destroy(problems[i]);
    }
}

/* The known-good algorithm and the reference must both give these, so they share no mistake. */
static void worked_examples_match(void **state)
{
    static const struct {
        const char *line;
        float operands[CT_ROLES][4];
    } examples[] = {
        /* x becomes 3, 0, 7, and the padding stays 0. */
        {"conv n=1 c=1 in=3 k=1 filter=2 pad=1 a_norm=channel a_act=relu stats=channel",
         {{2, -1, 4},
          {10, 1},
          [CT_A_CENTER] = {1},
          [CT_A_SCALE] = {2},
          [CT_A_SHIFT] = {1},
          [CT_OUT] = {3, 30, 7, 70},
          [CT_MEAN] = {27.5F},
          [CT_VARIANCE] = {708.25F}}},
        {"gemm m=2 n=1 k=1 batch=2 a_norm=sample a_addend=1 residual=1 act=relu6 stats=sample",
         {{1, 2, 3, 4},
          {1, -1},
          [CT_A_CENTER] = {0, 1},
          [CT_A_SCALE] = {1, 2},
          [CT_A_SHIFT] = {1, 0},
          [CT_A_ADDEND] = {1, 2, 1, 0},
          [CT_A_ADDEND_SCALE] = {2, -1},
          [CT_RESIDUAL] = {0, 1, 5, 5},
          [CT_OUT] = {4, 6, 2, 0},
          [CT_MEAN] = {5, 1},
          [CT_VARIANCE] = {1, 1}}},
        /* The products are 10, 21, 32, 3, and the gate's arguments 3, -1, 0, 1. */
        {"conv n=1 c=1 in=4 k=1 filter=2 pass=dgrad gate_norm=channel gate_act=relu",
         {{1, 2, 3},
          {10, 1},
          [CT_GATE_INPUT] = {2, 4, 3.5F, 3},
          [CT_GATE_CENTER] = {1},
          [CT_GATE_SCALE] = {-2},
          [CT_GATE_SHIFT] = {5},
          [CT_OUT] = {-20, 0, 0, -6},
          [CT_SCALE_GRADIENT] = {16},
          [CT_SHIFT_GRADIENT] = {13}}},
        /* x becomes 0, 2, and dy 3, 7 in one channel and -2, -4 in the other. */
        {"conv n=2 c=1 in=1 k=2 filter=1 pass=wgrad a_act=relu b_norm=channel bias_grad=1",
         {{-1, 2},
          {1, 2, 3, 4},
          [CT_B_CENTER] = {0, 1},
          [CT_B_SCALE] = {2, -1},
          [CT_B_SHIFT] = {1, -1},
          [CT_OUT] = {14, -8},
          [CT_BIAS_GRADIENT] = {10, -6}}},
        {"conv n=0 c=1 in=1 k=1 filter=1 stats=channel",
         {[CT_MEAN] = {NAN}, [CT_VARIANCE] = {NAN}}},
        {"conv n=0 c=1 in=1 k=1 filter=1 gate_norm=channel", {[CT_SHIFT_GRADIENT] = {0}}},
        {"conv n=2 c=0 in=1 k=1 filter=1 pass=wgrad bias_grad=1",
         {[CT_B] = {1, 2}, [CT_BIAS_GRADIENT] = {3}}},
    };
    for (int i = 0; i < CT_COUNT(examples); i++) {
        layer subject = layer_create(*state, "%s", examples[i].line);
        const test_tensor *at = subject.tensors->at;
        for (ct_role role = 0; role < CT_ROLES; role++)
            if (at[role].info && !ct_roles[role].is_written)
                memcpy(subject.host[role], examples[i].operands[role], at[role].info->bytes);
        layer_force(&subject, "cpu.safe");
        layer_run(&subject);
        for (ct_role role = 0; role < CT_ROLES; role++)
            for (int j = 0; at[role].downloaded && j < at[role].info->bytes / 4; j++) {
                const float got = ((float *)layer_written(&subject, role))[j];
                const float expected = examples[i].operands[role][j];
                if (isnan(expected) ? !isnan(got) : got != expected)
                    fail_msg("%s: %s[%d] is %g", examples[i].line, ct_roles[role].name, j, got);
            }
        layer_destroy(&subject);
    }
}

static void the_known_good_algorithm_takes_the_testers_table(void **state)
{
    static const char *const lines[] = {"conv n=2 c=6 in=5x4 k=4 filter=3 pad=1 dtype=[f32|bf16]",
                                        "conv n=2 c=14 in=7 k=14 filter=2 groups=14 pass=wgrad",
                                        "gemm m=9 n=14 k=5 batch=2 dtype=[f16|f64]"};
    assert_int_equal(
        tester_fused(*state, "cpu.safe", TRY_CHECK | TRY_ANY, lines, CT_WITH_FUSION, 2), 1);
}

static int open_context(void **state)
{
    *state = test_context((convtune_context_options){.threads = 1});
    return 0;
}

static int close_context(void **state)
{
    convtune_context_destroy(*state);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_keys_print_in_one_order),
        cmocka_unit_test(every_fusion_parses_back_from_its_line_and_its_struct),
        cmocka_unit_test(bad_fusions_name_their_cause),
        cmocka_unit_test(a_line_without_a_pass_has_those_that_its_fusion_allows),
        cmocka_unit_test(a_problem_lists_its_operands),
        cmocka_unit_test(missing_surplus_and_overlapping_operands_are_refused),
        cmocka_unit_test(a_bias_gradient_may_not_overlap_the_b_of_an_empty_filter),
        cmocka_unit_test(the_structs_of_0_1_have_no_fusion),
        cmocka_unit_test(worked_examples_match),
        cmocka_unit_test(the_known_good_algorithm_takes_the_testers_table),
    };
    return cmocka_run_group_tests(tests, open_context, close_context);
}
