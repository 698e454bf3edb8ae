/* Algorithms planted for the tuner to deal with. */
#include "tests/autotune/planted.h"

#include "kernels/registry.h"

#include <glob.h>
#include <stdio.h>
#include <unistd.h>

enum { MOST_PLANTED = 8 };

static planted *behaviours;
static ct_algorithm algorithms[MOST_PLANTED];
static const ct_algorithm *list[MOST_PLANTED + 2];
static const ct_algorithm *real_safe;
static ct_algorithm clocked_safe;
static ct_device_ops clocked_ops;
static _Thread_local double clock_seconds;

static planted *behaviour_of(const ct_algorithm *algorithm)
{
    return &behaviours[algorithm - algorithms];
}
static int64_t images(const ct_kernel *kernel) { return kernel->problem->x.size[CT_OUTER]; }

static convtune_status read_clock(ct_device *device, void *stream, ct_timed_job work, void *arg,
                                  double *seconds, ct_error *error)
{
    (void)device, (void)stream;
    clock_seconds = 0;
    const convtune_status status = work(arg, error);
    *seconds = clock_seconds;
    return status;
}

static convtune_status prepare_safe(ct_kernel *kernel, ct_error *error)
{
    CT_TRY(real_safe->prepare(kernel, error));
    kernel->estimated_seconds = 1e-6 * SAFE_MICROSECONDS * (double)images(kernel);
    return CONVTUNE_OK;
}

/* What the real machine does to a run is no part of a test. */
static convtune_status run_undisturbed(const ct_kernel *kernel, const ct_call *call,
                                       ct_error *error)
{
    const convtune_status status = real_safe->run(kernel, call, error);
    if (call->stop)
        call->stop->held_up_seconds = 0;
    return status;
}

static convtune_status run_safe(const ct_kernel *kernel, const ct_call *call, ct_error *error)
{
    clock_seconds += 1e-6 * SAFE_MICROSECONDS * (double)images(kernel);
    if (call->stream)
        return ct_fail(error, CONVTUNE_EXECUTION_FAILED, "no such stream");
    return run_undisturbed(kernel, call, error);
}

static bool is_unfused(ct_device *device, const ct_problem *problem, ct_error *why)
{
    (void)device;
    return !ct_fusion_features(&problem->fusion) || ct_decline(why, "not with this fusion");
}

static convtune_status prepare_planted(ct_kernel *kernel, ct_error *error)
{
    planted *self = behaviour_of(kernel->algorithm);
    self->preparations++;
    if (self->prepares_unfused && !is_unfused(kernel->device, kernel->problem, error))
        return CONVTUNE_UNSUPPORTED;
    const double estimate =
        self->estimated_microseconds ? self->estimated_microseconds : self->microseconds;
    CT_TRY(real_safe->prepare(kernel, error));
    kernel->workspace_bytes =
        self->workspace * images(kernel) + self->workspace_per_thread * kernel->threads;
    kernel->estimated_seconds = 1e-6 * estimate * (double)images(kernel);
    kernel->features &= ~self->kernel_lacks;
    kernel->alignment = ct_max(self->alignment, 1);
    return CONVTUNE_OK;
}

/* For f32 with packed tensors. */
static void misbehave(flaw kind, const ct_kernel *kernel, const ct_call *call, float old_middle)
{
    float *out = call->out;
    const int64_t elements = ct_tensor_elements(ct_problem_out(kernel->problem));
    switch (kind) {
    case DROPS_A_TERM: out[elements - 1] -= 1; break;
    case SKIPS_AN_OUTPUT: out[elements / 2] = old_middle; break;
    case OVERRUNS_WORKSPACE: ((char *)call->workspace)[kernel->workspace_bytes] = 0; break;
    case OVERRUNS_OUTPUT: out[elements] += 1; break;
    case WRITES_AN_INPUT: *(float *)call->a *= 2; break;
    default: break;
    }
}

static convtune_status run_planted(const ct_kernel *kernel, const ct_call *call, ct_error *error)
{
    planted *self = behaviour_of(kernel->algorithm);
    self->runs++;
    self->given |= ct_problem_features(kernel->problem) | ct_call_features(call);
    if (ct_fusion_features(&kernel->problem->fusion) && kernel->variant_index == 0)
        clock_seconds += 1e-6 * self->fusing_microseconds * (double)images(kernel);
    /* A little for each call, so that slices are slower than the whole. */
    clock_seconds += 1e-6 * (self->microseconds * (double)images(kernel) + 0.1);
    if (self->sleep_milliseconds)
        usleep(1000 * self->sleep_milliseconds);
    while (self->never_ends)
        CT_TRY(ct_stop_check(call->stop, error));
    if (self->failure && (!self->failing_runs || self->runs <= self->failing_runs)) {
        if (!self->fails_cleanly)
            *(float *)call->out = 1e30F;
        ct_error_set(error, self->failure, "planted failure");
        error->output_intact = self->fails_cleanly;
        return self->failure;
    }
    if (kernel->workspace_bytes)
        memset(call->workspace, 1, kernel->workspace_bytes);
    const int64_t middle = ct_tensor_elements(ct_problem_out(kernel->problem)) / 2;
    const float old_middle = self->flaw ? ((float *)call->out)[middle] : 0;
    CT_TRY(run_undisturbed(kernel, call, error));
    if (self->slow_runs > 0) {
        const double delay = 1e-6 * self->delay_microseconds;
        self->slow_runs--;
        clock_seconds += delay;
        if (call->stop && self->is_held_up)
            call->stop->held_up_seconds = delay;
    }
    misbehave(self->flaw, kernel, call, old_middle);
    if (self->spoil)
        self->spoil(kernel->problem, call);
    return CONVTUNE_OK;
}

/* The first planted algorithm alone may be a vendor's. */
static int64_t library_version(ct_device *device)
{
    (void)device;
    return behaviours[0].library_version;
}

static convtune_status list_engines(ct_device *device, const ct_problem *problem,
                                    ct_variant_name *names, int *count, ct_error *error)
{
    (void)device, (void)problem, (void)error;
    behaviours[0].listings++;
    snprintf(names[0].text, sizeof names[0].text, "engine7");
    *count = 1;
    return CONVTUNE_OK;
}

convtune_context *planted_context(planted *planted_algorithms, int count,
                                  convtune_context_options options)
{
    for (const ct_algorithm *const *each = ct_algorithms; *each; each++)
        if (strcmp((*each)->name, "cpu.safe") == 0)
            real_safe = *each;
    clocked_safe = *real_safe;
    clocked_safe.prepare = prepare_safe;
    clocked_safe.run = run_safe;
    behaviours = planted_algorithms;
    for (int i = 0; i < count; i++) {
        const bool is_vendors = behaviours[i].library_version != 0;
        algorithms[i] = (ct_algorithm){.name = behaviours[i].name,
                                       .version = behaviours[i].version,
                                       .device_kind = "cpu",
                                       .features = (CT_BASIC_EPILOGUE | behaviours[i].fuses) &
                                                   ~behaviours[i].lacks,
                                       .traits = behaviours[i].traits,
                                       .state_bytes = real_safe->state_bytes,
                                       .applies = behaviours[i].applies_unfused ? is_unfused : NULL,
                                       .list_variants = is_vendors ? list_engines : NULL,
                                       .prepare = prepare_planted,
                                       .run = run_planted,
                                       .library_version = is_vendors ? library_version : NULL};
        list[i] = &algorithms[i];
    }
    list[count] = &clocked_safe;
    list[count + 1] = NULL;

    options.size = sizeof options;
    options.threads = options.threads ? options.threads : 1;
    options.cache_dir = options.cache_dir ? options.cache_dir : test_folder();
    options.log_level = options.log_level ? options.log_level : CONVTUNE_LOG_OFF;
    convtune_context *context = NULL;
    assert_ok(ct_context_create(&options, list, &context));
    clocked_ops = *context->tuner.device->ops;
    clocked_ops.time = read_clock;
    context->tuner.device->ops = &clocked_ops;
    return context;
}

static convtune_status run_rival(void *microseconds)
{
    clock_seconds += 1e-6 * *(double *)microseconds;
    return *(double *)microseconds < 0 ? CONVTUNE_EXECUTION_FAILED : CONVTUNE_OK;
}

convtune_rival planted_rival(double *microseconds)
{
    return (convtune_rival){
        .size = sizeof(convtune_rival), .name = "stock", .run = run_rival, .user = microseconds};
}

void let_an_hour_pass(convtune_context *context)
{
    ct_ledger *ledger = &context->tuner.ledger;
    ledger->start = ledger->start - 3600;
    ledger->rest_until = 0;
    ct_path pattern;
    glob_t rests;
    ct_path_set(&pattern, "%s/v1/claims/*.rest", context->info.cache_dir);
    if (glob(pattern.text, 0, NULL, &rests) == 0)
        unlink(rests.gl_pathv[0]);
    globfree(&rests);
}

int run_until_tuned(convtune_context *context, const char *line, convtune_plan_options options)
{
    enum { MOST_CALLS = 1000 };
    options.mode = CONVTUNE_MODE_AUTO;
    convtune_plan *plan = plan_line(context, line, options);
    int installments = 0;
    for (int call = 0; convtune_plan_describe(plan)->provisional; call++) {
        assert_true(call < MOST_CALLS);
        let_an_hour_pass(context);
        if (convtune_plan_is_due(plan, NULL)) {
            convtune_plan_destroy(plan);
            plan = plan_line(context, line, options);
            installments++;
        }
        if (convtune_plan_describe(plan)->rival_wins)
            convtune_plan_count_rival_call(plan);
        else
            assert_runs_right(context, line, plan);
    }
    convtune_plan_destroy(plan);
    return installments;
}

convtune_plan *plan_line(convtune_context *context, const char *line, convtune_plan_options options)
{
    convtune_problem *problem = test_problem("%s", line);
    convtune_plan *plan = NULL;
    options.size = sizeof options;
    options.keep_candidates = true;
    assert_ok(convtune_plan_create(context, problem, &options, &plan));
    convtune_problem_destroy(problem);
    return plan;
}

void assert_runs_right(convtune_context *context, const char *line, convtune_plan *plan)
{
    convtune_problem *problem = test_problem("%s", line);
    test_tensors *tensors = test_tensors_create(context, problem);
    assert_ok(convtune_run(
        plan, test_tensors_args(tensors, convtune_plan_describe(plan)->workspace_bytes)));
    test_tensors_assert_right(tensors);
    test_tensors_destroy(tensors);
    convtune_problem_destroy(problem);
}

void planted_assert_plans(convtune_context *context, const char *line,
                          convtune_plan_options options, const char *name, convtune_source source,
                          const char *reason, const char *file, int line_number)
{
    convtune_plan *plan = plan_line(context, line, options);
    const convtune_plan_info *info = convtune_plan_describe(plan);
    const bool reason_matches =
        reason ? info->reason && strstr(info->reason, reason) : !info->reason;
    if (strcmp(info->algorithm, name) != 0 || info->source != source || !reason_matches) {
        print_error("got %s (%s: %s)\n", info->algorithm, info->source_name,
                    info->reason ? info->reason : "no reason");
        _fail(file, line_number);
    }
    convtune_plan_destroy(plan);
}

const convtune_candidate *find_candidate(const convtune_plan *plan, const char *name)
{
    for (int i = 0; convtune_plan_candidate(plan, i); i++)
        if (strcmp(convtune_plan_candidate(plan, i)->algorithm, name) == 0)
            return convtune_plan_candidate(plan, i);
    fail_msg("%s is no candidate", name);
    return NULL;
}
