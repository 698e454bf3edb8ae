/* Runs a plan: picks the rung that suits the call, and fails over if it fails. */
#include "autotune/plan.h"

#include "core/aliasing.h"
#include "core/nvtx.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

void ct_plan_report_set(ct_plan_report *report, const ct_executable *executable,
                        convtune_source source)
{
    static const char *const names[] = {"measured", "cached", "nearby", "estimated", "fallback"};
    report->info = (convtune_plan_info){.algorithm = executable->name,
                                        .source = source,
                                        .source_name = names[source],
                                        .reason = report->reason[0] ? report->reason : NULL,
                                        .seconds = -1,
                                        .workspace_bytes = executable->workspace_bytes,
                                        .packed_b_bytes = executable->packed_b_bytes};
}

const convtune_plan_info *ct_plan_info(const ct_plan *plan)
{
    return atomic_load(&plan->has_failed_over) ? &plan->failed_over.info : &plan->planned.info;
}

static const ct_rung *last_rung(const ct_plan *plan) { return &plan->rungs[plan->rung_count - 1]; }

static bool takes_operands(const ct_executable *executable, const ct_call *call, int64_t alignment)
{
    return executable->alignment <= alignment &&
           ct_only_with(ct_call_features(call), executable->features);
}

static bool has_packed(const ct_plan *plan, const void *packed_b)
{
    for (int i = 0; i < CT_MAX_PACKED; i++)
        if (atomic_load_explicit(&plan->packed[i], memory_order_relaxed) == packed_b)
            return true;
    return false;
}

/* Later calls go straight to the known-good algorithm. `is_its_own` says that the failure is not
 * the call's or the moment's, so that other processes should hear of it. */
static void mark_failure(ct_plan *plan, const ct_rung *rung, const ct_error *error, bool is_its_own)
{
    if (atomic_exchange(&plan->is_failing_over, true))
        return;
    const ct_executable *failed = rung->executable;
    ct_plan_report *report = &plan->failed_over;
    snprintf(report->reason, sizeof report->reason, "%s failed at run time: %s", failed->name,
             error->message);
    ct_plan_report_set(report, last_rung(plan)->executable, CONVTUNE_FALLBACK);
    report->info.provisional = true;
    if (is_its_own) {
        ct_entry *entry = &plan->failure->entry;
        *entry = (ct_entry){.outcome = CT_FAILED,
                            .version = failed->recipe.algorithm->version,
                            .library_version = rung->library_version};
        memcpy(entry->name, failed->name, sizeof entry->name);
        snprintf(entry->reason, sizeof entry->reason, "at run time: %s", error->message);
        plan->failure->problem = plan->problem;
        ct_tuner_defer_failure(plan->tuner, plan->failure);
        plan->failure = NULL;
    }
    atomic_store(&plan->has_failed_over, true);
    ct_warn(&plan->tuner->host, CONVTUNE_RUN_FAILED, failed->name, "%s; using %s", report->reason,
            report->info.algorithm);
}

static convtune_status run_rung(const ct_plan *plan, const ct_rung *rung, const ct_call *call,
                                ct_error *error)
{
    const bool is_in_range = ct_nvtx_open(&plan->problem, rung->executable->name);
    const convtune_status status = ct_executable_run(rung->executable, call, error);
    if (is_in_range)
        ct_nvtx_close();
    return status;
}

static convtune_status recover(ct_plan *plan, const ct_rung *rung, const ct_call *call,
                               ct_error *error)
{
    const ct_error failure = *error;
    const char *name = rung->executable->name;
    if (failure.status == CONVTUNE_DEVICE_LOST || plan->is_deterministic || rung == last_rung(plan))
        return ct_fail(error, failure.status, "%s failed: %s", name, failure.message);
    if (call->beta != 0 && !failure.output_intact) {
        mark_failure(plan, rung, &failure, false);
        return ct_fail(error, CONVTUNE_EXECUTION_FAILED,
                       "%s failed, and with a beta the output cannot be rebuilt; restore it and "
                       "run again: %s",
                       name, failure.message);
    }
    /* If this fails too, the call is at fault, as with a wrong stream. */
    CT_TRY(run_rung(plan, last_rung(plan), call, error));
    mark_failure(plan, rung, &failure, failure.status == CONVTUNE_EXECUTION_FAILED);
    return CONVTUNE_OK;
}

convtune_status ct_plan_pack(ct_plan *plan, const ct_call *call, void *packed_b, ct_error *error)
{
    CT_TRY(ct_executable_pack(plan->rungs[0].executable, call, packed_b, error));
    if (!has_packed(plan, packed_b))
        atomic_store(&plan->packed[atomic_fetch_add(&plan->packed_count, 1) % CT_MAX_PACKED],
                     packed_b);
    return CONVTUNE_OK;
}

static bool is_capturing(ct_device *device, void *stream)
{
    return device->ops->is_capturing && device->ops->is_capturing(device, stream);
}

static convtune_status run_best_rung(ct_plan *plan, const ct_call *call, int64_t workspace_bytes,
                                     int64_t alignment, ct_error *error)
{
    const bool has_failed_over = atomic_load_explicit(&plan->has_failed_over, memory_order_relaxed);
    for (const ct_rung *rung = has_failed_over ? last_rung(plan) : plan->rungs;
         rung <= last_rung(plan); rung++) {
        const ct_executable *executable = rung->executable;
        if (!takes_operands(executable, call, alignment))
            continue;
        if (executable->workspace_bytes > workspace_bytes) {
            if (!plan->is_deterministic && !plan->is_named)
                continue;
            return ct_fail(error, CONVTUNE_INVALID,
                           "workspace_bytes is %" PRId64 ", but %s needs %" PRId64
                           ", and a %s plan runs no other algorithm",
                           workspace_bytes, executable->name, executable->workspace_bytes,
                           plan->is_named ? "named" : "deterministic");
        }
        if (executable->recipe.algorithm->library_version &&
            is_capturing(plan->tuner->device, call->stream))
            plan->was_captured = true;
        ct_call own = *call;
        if (own.packed_b && (rung != plan->rungs || !has_packed(plan, own.packed_b)))
            own.packed_b = NULL;
        CT_TRY(ct_check_aliasing(&plan->problem, &own, executable->workspace_bytes,
                                 executable->packed_b_bytes, error));
        if (run_rung(plan, rung, &own, error) == CONVTUNE_OK)
            return CONVTUNE_OK;
        own.packed_b = NULL;
        return recover(plan, rung, &own, error);
    }
    const ct_executable *named = plan->rungs[0].executable;
    if (named->alignment > alignment)
        return ct_fail(error, CONVTUNE_UNSUPPORTED,
                       "%s needs pointers aligned to %" PRId64 " bytes", named->name,
                       named->alignment);
    return ct_fail(error, CONVTUNE_UNSUPPORTED, "%s does not support %s", named->name,
                   ct_feature_name(ct_call_features(call) & ~named->features));
}

convtune_status ct_plan_run(ct_plan *plan, const ct_call *call, int64_t workspace_bytes,
                            int64_t alignment, ct_error *error)
{
    if (!ct_plan_info(plan)->provisional) {
        ct_call_counter_add(plan->recorded_calls);
        return run_best_rung(plan, call, workspace_bytes, alignment, error);
    }
    const double start = ct_now();
    const convtune_status status = run_best_rung(plan, call, workspace_bytes, alignment, error);
    const bool has_waited = plan->tuner->device->uses_host_memory;
    ct_plan_count_call(plan, has_waited ? ct_now() - start : -1);
    return status;
}

void ct_plan_count_call(ct_plan *plan, double seconds)
{
    ct_call_counter_add(plan->recorded_calls);
    const convtune_plan_info *info = ct_plan_info(plan);
    if (!info->provisional)
        return;
    if (seconds < 0)
        seconds = info->seconds >= 0 ? info->seconds : plan->rungs[0].executable->estimated_seconds;
    const double now = ct_now();
    ct_account_add_call(ct_ledger_account(&plan->tuner->ledger, plan->key_hash, now), seconds, now);
}

bool ct_plan_is_due(const ct_plan *plan, void *stream)
{
    if (!ct_plan_info(plan)->provisional)
        return false;
    ct_tuner *tuner = plan->tuner;
    const double now = ct_now();
    const ct_account *account = ct_ledger_account(&tuner->ledger, plan->key_hash, now);
    const bool is_time =
        plan->was_cut_short || plan->has_failed_over
            ? ct_account_may_retry(account)
            : ct_ledger_grants(&tuner->ledger, account, ct_tuning_seconds(tuner), now);
    ct_error ignored;
    if (!is_time || ct_device_enter(tuner->device, &ignored) != CONVTUNE_OK)
        return false;
    const bool is_due = !is_capturing(tuner->device, stream);
    ct_device_leave(tuner->device);
    return is_due;
}

void ct_plan_destroy(ct_plan *plan)
{
    for (int i = 0; i < plan->rung_count; i++)
        if (plan->was_captured)
            ct_tuner_retire(plan->tuner, plan->rungs[i].executable);
        else
            ct_executable_destroy(plan->rungs[i].executable);
    ct_candidates_destroy(&plan->kept);
    free(plan->fates);
    free(plan->work);
    free(plan->failure);
    ct_call_counter_close(plan->recorded_calls);
}
