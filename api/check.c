/* Checking candidates, and results from elsewhere, against the reference. */
#include "api/check.h"

#include "api/api.h"
#include "autotune/verify/oracle.h"
#include "core/aliasing.h"

#include <math.h>

convtune_status ct_check_in_context(convtune_context *context, const convtune_check_options *given,
                                    ct_check_job job, ct_error *error)
{
    convtune_check_options options;
    CT_TRY(ct_read_sized(&options, sizeof options, given, "options", error));
    const convtune_plan_options as_plan = {.workspace_limit = options.workspace_limit,
                                           .scratch_limit = options.scratch_limit,
                                           .only = options.only,
                                           .stream = options.stream};
    ct_request request;
    CT_TRY(ct_read_request(context, &as_plan, &request, error));
    /* Rules for choosing would only hide candidates here. */
    request.deterministic = false;
    request.mode = CONVTUNE_MODE_MEASURE;
    job.request = &request;
    CT_TRY(ct_read_kinds(options.data, &job.kinds, error));
    job.all = options.all;
    job.with_slices = options.all || (request.only && ct_mentions_slices(request.only));
    job.seed = options.seed;
    CT_TRY(ct_device_enter(context->tuner.device, error));
    const convtune_status status = ct_check(&context->tuner, &job, error);
    ct_device_leave(context->tuner.device);
    return status;
}

convtune_status convtune_check(convtune_context *context, const convtune_problem *problem,
                               const convtune_check_options *options,
                               void (*report)(void *user, const convtune_check_result *result),
                               void *user)
{
    CT_HOLD_TRAPS;
    CT_REQUIRE(context);
    CT_REQUIRE(problem);
    CT_REQUIRE(report);
    const ct_check_job job = {.problem = &problem->problem, .report = report, .user = user};
    ct_error error;
    return ct_publish(ct_check_in_context(context, options, job, &error), &error);
}

static convtune_status compare(const ct_problem *problem, const convtune_run_args *given,
                               const void *out_before, double *fraction, ct_error *error)
{
    const double effort = 0x1p23;
    convtune_run_args args;
    ct_call call;
    int64_t alignment = 0;
    CT_TRY(ct_read_sized(&args, sizeof args, given, "args", error));
    CT_TRY(ct_read_call(problem, &args, &call, &alignment, error));
    CT_TRY(ct_check_aliasing(problem, &call, 0, 0, error));
    if (call.beta != 0 && !out_before && ct_tensor_elements(ct_problem_out(problem)))
        return ct_fail(error, CONVTUNE_INVALID, "out_before is NULL, but beta is not 0");
    const ct_oracle_inputs inputs = {ct_host_inputs_of(&call, out_before), .effort = effort};
    const bool may_be_tf32 = ct_math_allows_tf32(problem->math) && problem->x.dtype == CONVTUNE_F32;
    ct_oracle oracle;
    CT_TRY(ct_oracle_create(problem, &inputs, NULL, &oracle, error));
    if (!oracle.is_finite || !isfinite(oracle.product_scale)) {
        ct_oracle_destroy(&oracle);
        return ct_fail(error, CONVTUNE_UNSUPPORTED, "an input is not finite, so no bound applies");
    }
    /* Another library's result may come from a transform with no guard. */
    const unsigned traits = CT_LOOSE | (may_be_tf32 ? CT_TF32 : 0);
    *fraction = ct_oracle_judge(&oracle, &call, traits, error);
    ct_oracle_destroy(&oracle);
    return CONVTUNE_OK;
}

convtune_status convtune_compare(const convtune_problem *problem, const convtune_run_args *args,
                                 const void *out_before, double *error)
{
    CT_HOLD_TRAPS;
    CT_REQUIRE(problem);
    CT_REQUIRE(args);
    CT_REQUIRE(error);
    ct_error why;
    return ct_publish(compare(&problem->problem, args, out_before, error, &why), &why);
}
