/* convtune_compare() accepts right results from any source, on any finite data. */
#include "tests/support/tester.h"

#include "api/api.h"
#include "autotune/verify/uneven.h"

#include <math.h>

typedef struct result {
    convtune_problem *problem;
    test_tensors *tensors;
    convtune_run_args *args;
} result;

static result compute(convtune_context *context, const char *line, ct_data kind, uint64_t seed)
{
    convtune_problem *problem = test_problem("%s", line);
    const convtune_plan_options options = {.size = sizeof options, .mode = CONVTUNE_MODE_ESTIMATE};
    convtune_plan *plan = NULL;
    assert_ok(convtune_plan_create(context, problem, &options, &plan));
    test_tensors *tensors = test_tensors_create(context, problem);
    convtune_run_args *args =
        test_tensors_args(tensors, convtune_plan_describe(plan)->workspace_bytes);
    if (!ct_problem_is_empty(&problem->problem))
        ct_fill_uneven(&problem->problem, (void *)args->a, (void *)args->b, kind, seed);
    assert_ok(convtune_run(plan, args));
    convtune_plan_destroy(plan);
    return (result){problem, tensors, args};
}

static void discard(result *done)
{
    test_tensors_destroy(done->tensors);
    convtune_problem_destroy(done->problem);
}

static double error_of(const result *done)
{
    double error = NAN;
    assert_ok(convtune_compare(done->problem, done->args, NULL, &error));
    return error;
}

static void assert_accepts(convtune_context *context, const char *line, ct_data kind, uint64_t seed)
{
    result done = compute(context, line, kind, seed);
    const double error = error_of(&done);
    if (!(error <= 1))
        fail_msg("%s is off by %g times the bound on %s data", line, error, ct_data_names[kind]);
    test_assert_contract(done.problem, done.args, NULL);
    discard(&done);
}

static void right_results_pass_on_uneven_data(void **state)
{
    (void)state;
    convtune_context *context = test_context((convtune_context_options){.threads = 1});
    uint64_t seed = 12;
    for (ct_data kind = CT_DATA_SPIKES; kind < CT_DATA_KINDS; kind++) {
        if (kind == CT_DATA_NONFINITE)
            continue;
        for (int i = 0; i < tester_sweep_length(60); i++)
            assert_accepts(context, test_random_line(&seed), kind, (uint64_t)i);
        /* Too large to compare every output. */
        assert_accepts(context, "conv n=1 c=32 in=32x32 k=32 filter=3 pad=1", kind, 0);
    }
    convtune_context_destroy(context);
}

/* As from another library's Winograd, which breaks the five rules. */
static void noise_passes_up_to_the_overall_bound(void **state)
{
    (void)state;
    convtune_context *context = test_context((convtune_context_options){.threads = 1});
    for (ct_data kind = CT_DATA_SPIKES; kind <= CT_DATA_WHOLE; kind++) {
        result done = compute(context, "conv n=1 c=8 in=12x12 k=8 filter=3 pad=1", kind, 0);
        const int64_t count = ct_tensor_elements(&done.problem->problem.y);
        float *out = done.args->out, biggest = 0;
        for (int64_t i = 0; i < count; i++)
            biggest = fmaxf(biggest, fabsf(out[i]));
        for (int64_t i = 0; i < count; i++)
            out[i] += 1e-5F * biggest;
        assert_true(error_of(&done) > 0 && error_of(&done) <= 1);
        out[count / 2] += 1e-2F * biggest;
        assert_true(error_of(&done) > 1);
        discard(&done);
    }
    convtune_context_destroy(context);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(right_results_pass_on_uneven_data),
        cmocka_unit_test(noise_passes_up_to_the_overall_bound),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
