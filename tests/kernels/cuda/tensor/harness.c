/* Emulated devices, and runs of one named variant. */
#include "tests/kernels/cuda/tensor/harness.h"

#include <stdio.h>

convtune_context *tensor_context(int architecture, int sm_count)
{
    if (!gpu_is_built_for(architecture))
        skip();
    char settings[32];
    snprintf(settings, sizeof settings, "ARCH=%d SMS=%d", architecture, sm_count);
    gpu_reset(settings);
    return test_context((convtune_context_options){.device = "cuda", .allow_experimental = true});
}

convtune_status tensor_plan(convtune_context *context, const convtune_problem *problem,
                            const char *candidate, convtune_plan **plan)
{
    const convtune_plan_options options = {.size = sizeof options, .algorithm = candidate};
    return convtune_plan_create(context, problem, &options, plan);
}

void tensor_assert_right(convtune_context *context, const char *candidate, const char *line,
                         double alpha, double beta)
{
    convtune_problem *problem = test_problem("%s", line);
    convtune_plan *plan = NULL;
    assert_ok(tensor_plan(context, problem, candidate, &plan));
    test_tensors *tensors = test_tensors_create(context, problem);
    convtune_run_args *args =
        test_tensors_args(tensors, convtune_plan_describe(plan)->workspace_bytes);
    args->alpha = convtune_real(alpha);
    args->beta = beta;
    if (beta != 0)
        test_tensors_fill_out(tensors);
    const int64_t stand_ins = emulator_calls("*safe*");
    assert_ok(convtune_run(plan, args));
    assert_int_equal(emulator_calls("*safe*"), stand_ins);
    test_tensors_assert_right(tensors);
    test_tensors_destroy(tensors);
    convtune_plan_destroy(plan);
    convtune_problem_destroy(problem);
}

convtune_plan *tensor_candidates(convtune_context *context, const convtune_problem *problem,
                                 const char *only)
{
    const convtune_plan_options options = {.size = sizeof options,
                                           .workspace_limit = CONVTUNE_SET(INT64_C(1) << 40),
                                           .mode = CONVTUNE_MODE_ESTIMATE,
                                           .keep_candidates = true,
                                           .only = only};
    convtune_plan *plan = NULL;
    assert_ok(convtune_plan_create(context, problem, &options, &plan));
    return plan;
}
