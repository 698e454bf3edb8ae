/* Plans: made, described and run. */
#include "api/api.h"

#include "core/overlap.h"

#include <inttypes.h>
#include <stdlib.h>

static convtune_status read_rival(const convtune_rival *given, convtune_rival *rival,
                                  ct_error *error)
{
    CT_TRY(ct_read_sized(rival, sizeof *rival, given, "rival", error));
    if (!rival->run)
        return ct_fail(error, CONVTUNE_INVALID, "rival.run is NULL");
    const char *name = rival->name ? rival->name : "";
    const size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789_");
    if (!length || name[length] || length >= CT_RIVAL_NAME_BYTES)
        return ct_fail(error, CONVTUNE_INVALID,
                       "rival.name is '%.60s', but must be 1 to %d of a-z, 0-9 and _", name,
                       CT_RIVAL_NAME_BYTES - 1);
    /* The cache reads numbers of up to 18 digits. */
    if (rival->version < 0 || rival->version >= INT64_C(1000000000000000000))
        return ct_fail(error, CONVTUNE_INVALID,
                       "rival.version is %" PRId64 ", but must be from 0 to under 10^18",
                       rival->version);
    return CONVTUNE_OK;
}

static convtune_status choose(convtune_context *context, const convtune_problem *problem,
                              const convtune_plan_options *given, ct_plan *plan, ct_error *error)
{
    convtune_plan_options options;
    convtune_run_args lent;
    ct_request request;
    CT_TRY(ct_read_sized(&options, sizeof options, given, "options", error));
    CT_TRY(ct_read_sized(&lent, sizeof lent, options.lent, "lent", error));
    CT_TRY(ct_read_request(context, &options, &request, error));
    request.lent = options.lent ? &lent : NULL;
    convtune_rival rival;
    if (options.rival) {
        CT_TRY(read_rival(options.rival, &rival, error));
        request.rival = &rival;
    }
    if (lent.stream && request.stream && lent.stream != request.stream)
        return ct_fail(error, CONVTUNE_INVALID, "options.stream and lent.stream differ");
    request.stream = request.stream ? request.stream : lent.stream;
    CT_TRY(ct_device_enter(context->tuner.device, error));
    const ct_problem asked = ct_problem_in_context(context, problem);
    const convtune_status status = ct_plan_choose(plan, &context->tuner, &asked, &request, error);
    ct_device_leave(context->tuner.device);
    return status;
}

convtune_status convtune_plan_create(convtune_context *context, const convtune_problem *problem,
                                     const convtune_plan_options *options, convtune_plan **plan)
{
    CT_HOLD_TRAPS;
    CT_REQUIRE(plan);
    *plan = NULL;
    CT_REQUIRE(context);
    CT_REQUIRE(problem);
    ct_error error;
    convtune_plan *made = calloc(1, sizeof *made);
    if (!made)
        return ct_publish(ct_fail_host_memory(&error), &error);
    made->context = context;
    atomic_fetch_add(&context->references, 1);
    const convtune_status status = choose(context, problem, options, &made->plan, &error);
    if (status == CONVTUNE_OK)
        *plan = made;
    else
        convtune_plan_destroy(made);
    return ct_publish(status, &error);
}

const convtune_plan_info *convtune_plan_describe(const convtune_plan *plan)
{
    return plan ? ct_plan_info(&plan->plan) : NULL;
}

const convtune_candidate *convtune_plan_candidate(const convtune_plan *plan, int64_t index)
{
    return plan && index >= 0 && index < plan->plan.kept.count ? &plan->plan.fates[index] : NULL;
}

bool convtune_plan_is_due(const convtune_plan *plan, void *stream)
{
    return plan && ct_plan_is_due(&plan->plan, stream);
}

void convtune_plan_count_rival_call(convtune_plan *plan)
{
    if (plan)
        ct_plan_count_call(&plan->plan, -1);
}

void convtune_plan_destroy(convtune_plan *plan)
{
    if (!plan)
        return;
    ct_device *device = plan->context->tuner.device;
    ct_error ignored;
    const bool entered = ct_device_enter(device, &ignored) == CONVTUNE_OK;
    ct_plan_destroy(&plan->plan);
    if (entered)
        ct_device_leave(device);
    convtune_context_destroy(plan->context);
    free(plan);
}

static convtune_status check_pointer(const char *prefix, ct_role role, const void *data,
                                     const ct_tensor *tensor, uintptr_t *address_bits,
                                     ct_error *error)
{
    const int64_t element_bytes = ct_dtype_bytes(tensor->dtype);
    if (data && !((uintptr_t)data & (element_bytes - 1))) {
        *address_bits |= ct_roles[role].is_vector ? 0 : (uintptr_t)data;
        return CONVTUNE_OK;
    }
    if (ct_tensor_elements(tensor) == 0)
        return CONVTUNE_OK;
    if (!data)
        return ct_fail(error, CONVTUNE_INVALID, "%s%s is NULL", prefix, ct_roles[role].name);
    return ct_fail(error, CONVTUNE_INVALID,
                   "%s%s is %p, which is not aligned to its %d-byte elements", prefix,
                   ct_roles[role].name, data, (int)element_bytes);
}

convtune_status ct_read_call(const ct_problem *problem, const convtune_run_args *args,
                             ct_call *call, int64_t *alignment, ct_error *error)
{
    *call = ct_call_of(args);
    uintptr_t address_bits = CT_MAX_ALIGNMENT;
    const ct_role end = ct_end_of_roles(problem);
    for (ct_role role = 0; role < CT_ROLES; role++) {
        const ct_tensor *tensor = role < end ? ct_problem_operand(problem, role) : NULL;
        if (tensor)
            CT_TRY(
                check_pointer("args.", role, call->operands[role], tensor, &address_bits, error));
        else if (call->operands[role])
            return ct_fail(error, CONVTUNE_INVALID, "args.%s is set, but the problem has no %s",
                           ct_roles[role].name, ct_roles[role].name);
    }
    if (args->workspace_bytes < 0)
        return ct_fail(error, CONVTUNE_INVALID, "args.workspace_bytes is %" PRId64,
                       args->workspace_bytes);
    *alignment = (int64_t)(address_bits & -address_bits);
    return CONVTUNE_OK;
}

/* The sums of an empty tensor are still written. */
static bool writes_nothing(const ct_problem *problem)
{
    return !ct_tensor_elements(ct_problem_out(problem)) &&
           !ct_tensor_elements(&problem->fusion.sums);
}

static convtune_status run(ct_plan *plan, const convtune_run_args *given, ct_error *error)
{
    convtune_run_args args;
    ct_call call;
    int64_t alignment = 0;
    CT_TRY(ct_read_sized(&args, sizeof args, given, "args", error));
    CT_TRY(ct_read_call(&plan->problem, &args, &call, &alignment, error));
    if (writes_nothing(&plan->problem))
        return CONVTUNE_OK;
    CT_TRY(ct_device_enter(plan->tuner->device, error));
    const convtune_status status =
        ct_plan_run(plan, &call, args.workspace ? args.workspace_bytes : 0, alignment, error);
    ct_device_leave(plan->tuner->device);
    return status;
}

static convtune_status run_without_traps(ct_plan *plan, const convtune_run_args *given,
                                         ct_error *error)
{
    CT_HOLD_TRAPS;
    return run(plan, given, error);
}

convtune_status convtune_run(convtune_plan *plan, const convtune_run_args *args)
{
    CT_REQUIRE(plan);
    CT_REQUIRE(args);
    ct_error error;
    /* Holding takes longer than a tiny run, so only a host that traps pays for it. */
    if (fegetexcept() <= 0)
        return ct_publish(run(&plan->plan, args, &error), &error);
    return ct_publish(run_without_traps(&plan->plan, args, &error), &error);
}

static convtune_status pack(ct_plan *plan, const ct_call *call, void *packed_b, ct_error *error)
{
    const ct_executable *chosen = plan->rungs[0].executable;
    uintptr_t address_bits = 0;
    CT_TRY(check_pointer("", CT_B, call->b, ct_problem_b(&plan->problem), &address_bits, error));
    if (address_bits & (chosen->alignment - 1))
        return ct_fail(error, CONVTUNE_INVALID, "b is less aligned than the problem says");
    const ct_region source = ct_region_of_tensor(call->b, ct_problem_b(&plan->problem));
    const ct_region target = ct_region_of_bytes(packed_b, chosen->packed_b_bytes);
    if (ct_regions_overlap(&source, &target))
        return ct_fail(error, CONVTUNE_INVALID, "packed_b overlaps b: nothing is packed in place");
    CT_TRY(ct_device_enter(plan->tuner->device, error));
    const convtune_status status = ct_plan_pack(plan, call, packed_b, error);
    ct_device_leave(plan->tuner->device);
    return status;
}

convtune_status convtune_pack(convtune_plan *plan, const void *b, void *packed_b, void *stream)
{
    CT_HOLD_TRAPS;
    CT_REQUIRE(plan);
    if (ct_plan_info(&plan->plan)->packed_b_bytes == 0)
        return CONVTUNE_OK;
    CT_REQUIRE(packed_b);
    const ct_call call = {.b = b, .alpha = 1, .stream = stream};
    ct_error error;
    return ct_publish(pack(&plan->plan, &call, packed_b, &error), &error);
}
