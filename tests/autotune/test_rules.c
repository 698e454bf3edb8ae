/* The checker catches an algorithm that breaks any one rule of docs/accuracy.md, though it is right
 * on even data. */
#include "tests/autotune/planted.h"

#include "autotune/verify/kinds.h"

#include <math.h>
#include <stdio.h>

/* The planted algorithms take f32 in packed tensors. */

static int64_t outputs(const ct_problem *problem)
{
    return ct_tensor_elements(ct_problem_out(problem));
}

static int64_t to_neighbour(const ct_problem *problem)
{
    return ct_problem_out(problem)->stride[CT_WIDTH];
}

/* As a transform does within a tile. */
static void take_noise_from_neighbour(const ct_problem *problem, const ct_call *call)
{
    float *out = call->out;
    for (int64_t i = 0, other = to_neighbour(problem); other < outputs(problem); i++, other++)
        if (out[i] != 0 && out[other] != 0 && isfinite(out[i] + out[other])) {
            const float noise = 1e-6F * (out[i] + out[other]);
            out[i] += noise;
            out[other] -= noise;
        }
}

static void blur_zeros(const ct_problem *problem, const ct_call *call)
{
    float *out = call->out;
    for (int64_t i = 0; i < outputs(problem); i++)
        out[i] = out[i] == 0 ? 1e-30F : out[i];
}

static void multiply_neighbour_by_zero(const ct_problem *problem, const ct_call *call)
{
    float *out = call->out;
    for (int64_t i = 0, other = to_neighbour(problem); other < outputs(problem); i++, other++)
        out[i] += 0 * out[other];
}

static void hide_nonfinite(const ct_problem *problem, const ct_call *call)
{
    float *out = call->out;
    for (int64_t i = 0; i < outputs(problem); i++)
        out[i] = isfinite(out[i]) ? out[i] : 0;
}

/* As a transform's larger intermediate values do. */
static void overflow_early(const ct_problem *problem, const ct_call *call)
{
    float *out = call->out;
    for (int64_t i = 0; i < outputs(problem); i++)
        out[i] = out[i] * 1024 / 1024;
}

static void miss_by_one_bit(const ct_problem *problem, const ct_call *call)
{
    float *out = call->out;
    for (int64_t i = 0; i < outputs(problem); i++)
        out[i] = isfinite(out[i]) ? nextafterf(out[i], 0) : out[i];
}

static void round_by_the_future(const ct_problem *problem, const ct_call *call)
{
    float *out = call->out;
    const float last = ((const float *)call->a)[ct_tensor_elements(ct_problem_a(problem)) - 1];
    for (int64_t i = 0; i < outputs(problem) && last < 0; i++)
        out[i] = out[i] == rintf(out[i]) ? out[i] : nextafterf(out[i], 0);
}

typedef void (*spoiler)(const ct_problem *problem, const ct_call *call);

static void keep_detail(void *detail, const convtune_check_result *result)
{
    snprintf(detail, CT_LINE_BYTES, "%s", result->ok ? "right" : result->detail);
}

/* What `check` says of the spoiled algorithm. The string lasts for one call. */
static const char *verdict_on(spoiler spoil, const char *layer, const char *keys, const char *data)
{
    static char detail[CT_LINE_BYTES];
    detail[0] = '\0';
    planted spoiled = {"cpu.spoiled", 1, .traits = CT_TRANSFORM | CT_DETERMINISTIC, .spoil = spoil};
    convtune_context *context = planted_context(&spoiled, 1, (convtune_context_options){0});
    convtune_problem *problem = test_problem("%s %s", layer, keys);
    const convtune_check_options options = {
        .size = sizeof options, .only = spoiled.name, .data = data};
    assert_ok(convtune_check(context, problem, &options, keep_detail, detail));
    convtune_problem_destroy(problem);
    convtune_context_destroy(context);
    return detail;
}

#define CENTRED "conv n=2 c=8 in=12x12 k=8 filter=3 pad=1"
#define EVEN_DATA "random,positive,signs"

static const char *const passes[] = {"pass=fwd", "pass=dgrad", "pass=wgrad"};

static const struct {
    spoiler spoil;
    const char *breach;
} breakers[] = {
    {take_noise_from_neighbour, "against the Local rule"},
    {blur_zeros, "against the Zero rule"},
    {multiply_neighbour_by_zero, "against the Finite rule"},
    {hide_nonfinite, "against the Finite rule"},
    {overflow_early, "against the Finite rule"},
    {miss_by_one_bit, "against the Whole rule"},
};

static void each_broken_rule_is_named_in_every_pass(void **state)
{
    (void)state;
    for (int pass = 0; pass < CT_COUNT(passes); pass++) {
        assert_string_equal(verdict_on(NULL, CENTRED, passes[pass], NULL), "right");
        for (int i = 0; i < CT_COUNT(breakers); i++) {
            const spoiler spoil = breakers[i].spoil;
            assert_string_equal(verdict_on(spoil, CENTRED, passes[pass], EVEN_DATA), "right");
            assert_contains(verdict_on(spoil, CENTRED, passes[pass], NULL), breakers[i].breach);
        }
    }
}

static void the_future_may_not_change_a_bit_of_the_past(void **state)
{
    (void)state;
    static const char *const causal[] = {"conv n=2 c=8 in=40 k=8 filter=3 pad=2:0",
                                         "conv n=1 c=8 in=16x6 k=8 filter=3 pad=2:0x1",
                                         "conv n=1 c=8 in=6x16 k=8 filter=3 pad=1x0",
                                         "conv n=1 c=4 in=12x4x4 k=4 filter=3 pad=2:0x1x1"};
    for (int i = 0; i < CT_COUNT(causal); i++)
        for (int pass = 0; pass < 2; pass++) {
            assert_string_equal(verdict_on(NULL, causal[i], passes[pass], "causal"), "right");
            assert_contains(verdict_on(round_by_the_future, causal[i], passes[pass], NULL),
                            "against the Causal rule");
        }
    assert_string_equal(verdict_on(round_by_the_future, CENTRED, "", NULL), "right");
}

/* Under a quarter of these outputs are compared, and one value spoils few of them. */
static void a_sample_finds_what_one_value_spoils(void **state)
{
    (void)state;
    const char *large = "conv n=1 c=64 in=64x64 k=64 filter=3 pad=1";
    assert_contains(verdict_on(take_noise_from_neighbour, large, "", "spikes"), "Local rule");
    assert_contains(verdict_on(multiply_neighbour_by_zero, large, "", "nonfinite"), "Finite rule");
}

static void fast_math_owes_only_the_overall_bound(void **state)
{
    (void)state;
    for (int i = 0; i < CT_COUNT(breakers); i++)
        assert_string_equal(verdict_on(breakers[i].spoil, CENTRED, "math=fast", NULL), "right");
}

/* The property tests rely on this. */
static void the_rotation_reaches_every_kind(void **state)
{
    (void)state;
    convtune_problem *problem = test_problem("conv n=1 c=200 in=9 k=4 filter=3 a_norm=channel");
    ct_kinds kinds;
    ct_error error;
    assert_int_equal(ct_read_kinds("rotate", &kinds, &error), CONVTUNE_OK);
    unsigned reached = 0;
    for (uint64_t seed = 0; seed < 100; seed++) {
        const unsigned chosen = ct_kinds_for(kinds, &problem->problem, true, seed);
        assert_true(chosen >> CT_DATA_SPIKES);
        reached |= chosen;
    }
    assert_int_equal(reached, (1U << CT_DATA_KINDS) - 1);
    convtune_problem_destroy(problem);

    assert_int_equal(ct_read_kinds("spikes,lumpy", &kinds, &error), CONVTUNE_INVALID);
    assert_contains(error.message, "lumpy");
}

static void an_empty_problem_is_checked_whatever_the_data(void **state)
{
    (void)state;
    convtune_context *context = test_context((convtune_context_options){0});
    assert_int_equal(test_contract(context, NULL, "spikes", 1, "gemm m=2 n=2 k=0"), 1);
    convtune_context_destroy(context);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_broken_rule_is_named_in_every_pass),
        cmocka_unit_test(the_future_may_not_change_a_bit_of_the_past),
        cmocka_unit_test(a_sample_finds_what_one_value_spoils),
        cmocka_unit_test(fast_math_owes_only_the_overall_bound),
        cmocka_unit_test(the_rotation_reaches_every_kind),
        cmocka_unit_test(an_empty_problem_is_checked_whatever_the_data),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
