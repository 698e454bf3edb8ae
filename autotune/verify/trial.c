/* The tensors on which candidates for one problem are verified and timed. */
#include "autotune/verify/trial.h"

#include "autotune/verify/causal.h"
#include "autotune/verify/fused_data.h"
#include "autotune/verify/sums.h"
#include "core/aliasing.h"

#include <math.h>
#include <stdlib.h>

/* Multiplications that the reference may spend on one set of inputs. On uneven data it knows where
 * to look. */
static const double tuning_effort = 0x1p20, checking_effort = 0x1p28, uneven_effort = 0x1p25;

/* NULL if the problem has none in that role. */
static const ct_tensor *tensor_of(const ct_trial *trial, ct_role role)
{
    return ct_problem_operand(trial->setup.problem, role);
}

static int64_t span_bytes(const ct_tensor *tensor)
{
    return ct_tensor_span(tensor) * ct_dtype_bytes(tensor->dtype);
}

static int64_t origin_bytes(const ct_tensor *tensor)
{
    return ct_tensor_origin(tensor) * ct_dtype_bytes(tensor->dtype);
}

static void *on_device(const ct_trial *trial, ct_role role)
{
    char *lowest = trial->tensors[role].data;
    return lowest ? lowest + origin_bytes(tensor_of(trial, role)) : NULL;
}

static void *on_host(const ct_trial *trial, ct_role role)
{
    char *lowest = trial->tensors[role].mirror;
    return lowest ? lowest + origin_bytes(tensor_of(trial, role)) : NULL;
}

static bool is_input(const ct_trial *trial, ct_role role)
{
    return !ct_roles[role].is_written && tensor_of(trial, role);
}

static bool has_mirror(const ct_trial *trial, ct_role role)
{
    return !trial->is_probed || ct_roles[role].is_vector ||
           (trial->is_lent && !ct_roles[role].is_written);
}

static bool is_written_vector(const ct_trial *trial, ct_role role)
{
    return ct_roles[role].is_written && ct_roles[role].is_vector && tensor_of(trial, role);
}

static int64_t promised_alignment(const ct_trial *trial, ct_role role)
{
    const int64_t of_tensors = ct_roles[role].is_vector ? 1 : trial->setup.problem->alignment;
    return ct_max(of_tensors, ct_dtype_bytes(tensor_of(trial, role)->dtype));
}

static convtune_status allocate_tensor(ct_trial *trial, ct_role role, ct_error *error)
{
    const ct_tensor *tensor = tensor_of(trial, role);
    const int64_t promised = promised_alignment(trial, role);
    const int64_t misalignment =
        trial->setup.thorough || promised < CT_MAX_ALIGNMENT ? promised : 0;
    const ct_buffer_request request = {.bytes = span_bytes(tensor),
                                       .skew = (misalignment - origin_bytes(tensor)) &
                                               (CT_WORKSPACE_ALIGNMENT - 1),
                                       .guarded = ct_roles[role].is_written,
                                       .mirrored = has_mirror(trial, role)};
    return ct_buffer_create(&trial->scratch, request, &trial->tensors[role], error);
}

/* Without a prober the tensors are copied, which is only slower. */
static bool create_prober(ct_trial *trial)
{
    ct_prober_request request = {.out = tensor_of(trial, CT_OUT),
                                 .samples = ct_count_samples(trial->setup.problem, tuning_effort),
                                 .has_slots = ct_has_sums_of_out(trial->setup.problem)};
    for (ct_role role = 0; role < CT_ROLES && !trial->is_lent; role++)
        request.inputs[role] =
            is_input(trial, role) && !ct_roles[role].is_vector ? tensor_of(trial, role) : NULL;
    ct_error why;
    if (ct_prober_create(&trial->scratch, &request, &trial->prober, &why) == CONVTUNE_OK)
        return true;
    ct_inform(trial->setup.device->host, "verifying on the host: %s", why.message);
    return false;
}

static void start(const ct_trial_setup *setup, bool is_lent, ct_trial *trial)
{
    *trial = (ct_trial){.setup = *setup, .is_lent = is_lent};
    trial->scratch = ct_scratch_open(setup->device, setup->scratch_limit, setup->stream);
    trial->is_probed =
        !setup->thorough && ct_probing_pays(setup->device, setup->problem) && create_prober(trial);
}

convtune_status ct_trial_create(const ct_trial_setup *setup, ct_trial *trial, ct_error *error)
{
    start(setup, false, trial);
    convtune_status status = CONVTUNE_OK;
    for (ct_role role = 0; role < CT_ROLES && status == CONVTUNE_OK; role++)
        if (tensor_of(trial, role))
            status = allocate_tensor(trial, role, error);
    if (status != CONVTUNE_OK)
        ct_trial_destroy(trial);
    return status;
}

void ct_trial_destroy(ct_trial *trial)
{
    ct_oracle_destroy(&trial->oracle);
    ct_prober_destroy(&trial->scratch, &trial->prober);
    ct_buffer_destroy(&trial->scratch, &trial->workspace);
    for (ct_role role = 0; role < CT_ROLES; role++)
        ct_buffer_destroy(&trial->scratch, &trial->tensors[role]);
}

static bool uses_old_out(const ct_trial *trial)
{
    if (ct_data_is_uneven(trial->data))
        return ct_data_takes_scaling(trial->data, trial->setup.seed);
    return trial->setup.thorough && trial->data == CT_DATA_RANDOM;
}

static void fill(ct_trial *trial, ct_role role)
{
    ct_fill_operand(trial->setup.problem, role, on_host(trial, role), trial->data,
                    trial->setup.seed);
}

/* The default would hide what is wrong on the negative side. Above 1, a maximum gets it wrong. */
static double choose_slope(const ct_trial *trial)
{
    return trial->setup.thorough && trial->data == CT_DATA_RANDOM ? 1.5 : 0.25;
}

static double effort(const ct_trial *trial)
{
    if (!trial->setup.thorough)
        return tuning_effort;
    return ct_data_is_uneven(trial->data) ? uneven_effort : checking_effort;
}

/* Fetching the inputs from a GPU after every run would take most of the time of tuning. */
static bool watches_inputs(const ct_trial *trial)
{
    return trial->setup.thorough || trial->setup.device->uses_host_memory;
}

static uint64_t checksum_inputs(const ct_trial *trial)
{
    uint64_t checksum = 0;
    for (ct_role role = 0; role < CT_ROLES && watches_inputs(trial); role++)
        if (is_input(trial, role))
            checksum += ct_checksum(trial->tensors[role].mirror, trial->tensors[role].bytes);
    return checksum;
}

/* Where the data repeats, the reference reads only its first period, which stays in the caches. */
static ct_host_input operand_of(const ct_trial *trial, ct_role role)
{
    const ct_tensor *tensor = tensor_of(trial, role);
    const int64_t period = ct_period(ct_operand_seed(trial->setup.seed, role));
    if (!has_mirror(trial, role))
        return (ct_host_input){trial->prober.patterns[role].mirror, period};
    const bool repeats =
        !trial->is_lent && !ct_data_is_uneven(trial->data) && !ct_roles[role].is_vector &&
        ct_walk_start(tensor).length == ct_tensor_span(tensor) && ct_tensor_span(tensor) > period;
    return repeats ? (ct_host_input){trial->tensors[role].mirror, period}
                   : (ct_host_input){.data = on_host(trial, role)};
}

static convtune_status consult_reference(ct_trial *trial, ct_error *error)
{
    if (uses_old_out(trial))
        fill(trial, CT_OUT);
    ct_oracle_inputs inputs = {.operands.slope = choose_slope(trial),
                               .data = trial->data,
                               .landmarks = &trial->landmarks,
                               .is_lent = trial->is_lent,
                               .holds_all = trial->setup.holds_all,
                               .effort = effort(trial),
                               .seed = trial->setup.seed};
    for (ct_role role = 0; role < CT_ROLES; role++)
        if (is_input(trial, role) || (role == CT_OUT && uses_old_out(trial)))
            inputs.operands.at[role] = operand_of(trial, role);
    trial->inputs_checksum = checksum_inputs(trial);
    ct_oracle_destroy(&trial->oracle);
    CT_TRY(
        ct_oracle_create(trial->setup.problem, &inputs, trial->setup.stop, &trial->oracle, error));
    return trial->is_probed ? ct_probe_aim(&trial->scratch, &trial->prober, &trial->oracle, error)
                            : CONVTUNE_OK;
}

/* Uneven data for `a` and `b` is in their mirrors already. */
static convtune_status load_input(ct_trial *trial, ct_role role, ct_error *error)
{
    if (!has_mirror(trial, role))
        return ct_probe_fill(&trial->scratch, &trial->prober.patterns[role], tensor_of(trial, role),
                             &trial->tensors[role],
                             ct_even_brush(trial->setup.problem, role, trial->data),
                             ct_operand_seed(trial->setup.seed, role), error);
    if (!ct_roles[role].is_factor || !ct_data_is_uneven(trial->data))
        fill(trial, role);
    return ct_buffer_upload(&trial->scratch, &trial->tensors[role], error);
}

convtune_status ct_trial_load(ct_trial *trial, ct_data data, bool with_reference, ct_error *error)
{
    if (trial->is_lent)
        return CONVTUNE_OK;
    trial->data = data;
    trial->landmarks.count = 0;
    if (ct_data_is_uneven(data))
        trial->landmarks = ct_fill_uneven(trial->setup.problem, on_host(trial, CT_A),
                                          on_host(trial, CT_B), data, trial->setup.seed);
    for (ct_role role = 0; role < CT_ROLES; role++) {
        if (!is_input(trial, role))
            continue;
        CT_TRY(ct_stop_check(trial->setup.stop, error));
        CT_TRY(load_input(trial, role, error));
    }
    return with_reference ? consult_reference(trial, error) : CONVTUNE_OK;
}

static convtune_status borrow_tensor(ct_trial *trial, ct_role role, const void *data,
                                     ct_error *error)
{
    const ct_tensor *tensor = tensor_of(trial, role);
    const int64_t promised = promised_alignment(trial, role);
    if (!data || (uintptr_t)data % promised)
        return ct_fail(error, CONVTUNE_UNSUPPORTED, "a lent tensor is missing or misaligned");
    const ct_buffer_request request = {span_bytes(tensor), .mirrored = has_mirror(trial, role)};
    return ct_buffer_borrow(&trial->scratch, (const char *)data - origin_bytes(tensor), request,
                            &trial->tensors[role], error);
}

static convtune_status borrow_all(ct_trial *trial, const convtune_run_args *lent, ct_error *error)
{
    const ct_call call = ct_call_of(lent);
    for (ct_role role = 0; role < CT_ROLES; role++) {
        if (is_written_vector(trial, role))
            CT_TRY(allocate_tensor(trial, role, error));
        if (!is_input(trial, role))
            continue;
        CT_TRY(borrow_tensor(trial, role, call.operands[role], error));
        CT_TRY(ct_buffer_download(&trial->scratch, &trial->tensors[role], error));
    }
    if (allocate_tensor(trial, CT_OUT, error) != CONVTUNE_OK) {
        /* What lies between the elements of a lent output is not ours to poison. */
        const ct_tensor *out = tensor_of(trial, CT_OUT);
        ct_error ignored;
        if (lent->beta != 0 || ct_tensor_span(out) != ct_tensor_elements(out) ||
            ct_check_aliasing(trial->setup.problem, &call, 0, 0, &ignored) != CONVTUNE_OK)
            return error->status;
        CT_TRY(borrow_tensor(trial, CT_OUT, lent->out, error));
    }
    CT_TRY(consult_reference(trial, error));
    const ct_oracle *oracle = &trial->oracle;
    if (oracle->expects_nans || !ct_oracle_is_telling(oracle))
        return ct_fail(error, CONVTUNE_UNSUPPORTED, "the lent inputs are zero or not finite");
    return CONVTUNE_OK;
}

convtune_status ct_trial_borrow(const ct_trial_setup *setup, const convtune_run_args *lent,
                                ct_trial *trial, ct_error *error)
{
    start(setup, true, trial);
    const convtune_status status = borrow_all(trial, lent, error);
    if (status != CONVTUNE_OK)
        ct_trial_destroy(trial);
    return status;
}

/* Makes the workspace exactly what the kernel asked for, so that the guard zone follows at once. */
static convtune_status size_workspace(ct_trial *trial, const ct_executable *executable,
                                      ct_error *error)
{
    const int64_t bytes = ct_max(executable->workspace_bytes - CT_WORKSPACE_ALIGNMENT, 0);
    if (bytes > trial->workspace_capacity) {
        const ct_buffer_request request = {.bytes = bytes, .guarded = true};
        ct_buffer_destroy(&trial->scratch, &trial->workspace);
        trial->workspace_capacity = 0;
        CT_TRY(ct_buffer_create(&trial->scratch, request, &trial->workspace, error));
        trial->workspace_capacity = bytes;
    }
    trial->workspace.bytes = bytes;
    return CONVTUNE_OK;
}

typedef struct timed_run {
    const ct_executable *executable;
    ct_call call;
    bool has_started;
} timed_run;

static convtune_status run_work(void *arg, ct_error *error)
{
    timed_run *run = arg;
    run->has_started = true;
    return ct_executable_run(run->executable, &run->call, error);
}

static convtune_status run_once(ct_trial *trial, const ct_executable *executable, double alpha,
                                double beta, double *seconds, ct_error *error)
{
    ct_device *device = trial->setup.device;
    timed_run run = {.executable = executable,
                     .call = {.alpha = alpha,
                              .beta = beta,
                              .slope = choose_slope(trial),
                              .workspace = trial->workspace.data,
                              .packed_b = trial->packed_b.data,
                              .stream = trial->setup.stream,
                              .stop = trial->setup.stop}};
    for (ct_role role = 0; role < CT_ROLES; role++)
        run.call.operands[role] = on_device(trial, role);
    CT_TRY(ct_stop_check(trial->setup.stop, error));
    const convtune_status status =
        device->ops->time(device, trial->setup.stream, run_work, &run, seconds, error);
    /* As the cache will hold it, so that a tie falls the same way there. */
    *seconds = fmax(round(*seconds * 1e9), 1) / 1e9;
    trial->candidate_failed = run.has_started && status != CONVTUNE_OK;
    return status;
}

convtune_status ct_trial_time(ct_trial *trial, const ct_executable *executable, double *seconds,
                              ct_error *error)
{
    trial->candidate_failed = false;
    CT_TRY(size_workspace(trial, executable, error));
    return run_once(trial, executable, 1, 0, seconds, error);
}

static convtune_status reset_outputs(ct_trial *trial, bool with_old_out, ct_error *error)
{
    const ct_buffer *out = &trial->tensors[CT_OUT];
    if (with_old_out)
        fill(trial, CT_OUT);
    CT_TRY(with_old_out ? ct_buffer_upload(&trial->scratch, out, error)
                        : ct_buffer_poison(&trial->scratch, out, error));
    CT_TRY(ct_buffer_set_guards(&trial->scratch, out, error));
    for (ct_role role = 0; role < CT_ROLES; role++) {
        if (!is_written_vector(trial, role))
            continue;
        CT_TRY(ct_buffer_poison(&trial->scratch, &trial->tensors[role], error));
        CT_TRY(ct_buffer_set_guards(&trial->scratch, &trial->tensors[role], error));
    }
    CT_TRY(ct_buffer_poison(&trial->scratch, &trial->workspace, error));
    return ct_buffer_set_guards(&trial->scratch, &trial->workspace, error);
}

static convtune_status check_guards(ct_trial *trial, const ct_buffer *buffer, bool *intact,
                                    ct_error *error)
{
    if (trial->is_probed)
        return ct_probe_guards(&trial->scratch, &trial->prober, buffer, intact, error);
    return ct_buffer_check_guards(&trial->scratch, buffer, intact, error);
}

/* Sets `trespass` to what the run wrote that it should not have, or leaves it. */
static convtune_status find_trespass(ct_trial *trial, const char **trespass, ct_error *error)
{
    bool intact = true;
    CT_TRY(check_guards(trial, &trial->tensors[CT_OUT], &intact, error));
    if (!intact)
        *trespass = "wrote outside its output";
    for (ct_role role = 0; role < CT_ROLES; role++) {
        if (!is_written_vector(trial, role))
            continue;
        CT_TRY(check_guards(trial, &trial->tensors[role], &intact, error));
        if (!intact)
            *trespass = "wrote outside a vector of its sums";
    }
    CT_TRY(check_guards(trial, &trial->workspace, &intact, error));
    if (!intact)
        *trespass = "wrote outside its workspace";
    CT_TRY(check_guards(trial, &trial->packed_b, &intact, error));
    if (!intact)
        *trespass = "wrote outside its packed filter";

    for (ct_role role = 0; role < CT_ROLES && trial->setup.thorough; role++)
        if (is_input(trial, role))
            CT_TRY(ct_buffer_download(&trial->scratch, &trial->tensors[role], error));
    if (watches_inputs(trial) && checksum_inputs(trial) != trial->inputs_checksum) {
        *trespass = "wrote to its inputs";
        return ct_trial_load(trial, trial->data, false, error);
    }
    return CONVTUNE_OK;
}

static convtune_status inspect_output(ct_trial *trial, ct_result *result, bool *gaps_are_poison,
                                      ct_error *error)
{
    const ct_tensor *out = tensor_of(trial, CT_OUT);
    const ct_buffer *buffer = &trial->tensors[CT_OUT];
    const ct_sum_roles sums = ct_sum_roles_of(trial->setup.problem);
    for (int i = 0; i < sums.count; i++) {
        CT_TRY(ct_buffer_download(&trial->scratch, &trial->tensors[sums.first + i], error));
        result->sums[i] = on_host(trial, sums.first + i);
    }
    if (trial->is_probed && ct_has_sums_of_out(trial->setup.problem))
        CT_TRY(
            ct_probe_slots(&trial->scratch, &trial->prober, &trial->oracle, buffer, result, error));
    if (trial->is_probed)
        return ct_probe_output(&trial->scratch, &trial->prober, out, buffer, result,
                               gaps_are_poison, error);
    CT_TRY(ct_buffer_download(&trial->scratch, buffer, error));
    result->values = on_host(trial, CT_OUT);
    result->nans = ct_count_nans(out, result->values);
    *gaps_are_poison = ct_gaps_are_poison(out, result->values);
    return CONVTUNE_OK;
}

/* On positive data, a power of two that keeps f16 sums finite, since Inf would verify little. */
static double choose_alpha(const ct_trial *trial)
{
    if (uses_old_out(trial))
        return -0.75;
    const double top = ldexp(1, ct_dtypes[tensor_of(trial, CT_OUT)->dtype].highest_exponent);
    double alpha = 1;
    while (trial->data == CT_DATA_POSITIVE && alpha * trial->oracle.biggest_sum > top)
        alpha /= 2;
    return alpha;
}

static convtune_status run_with_changed_times(ct_trial *trial, const ct_executable *executable,
                                              int d, ct_error *error)
{
    const double factor = -2; /* a power of two, so that it can be undone */
    const ct_buffer *a = &trial->tensors[CT_A];
    double seconds = 0;
    ct_scale_changed_times(trial->setup.problem, d, on_host(trial, CT_A), factor);
    convtune_status status = ct_buffer_upload(&trial->scratch, a, error);
    if (status == CONVTUNE_OK)
        status = reset_outputs(trial, false, error);
    if (status == CONVTUNE_OK)
        status = run_once(trial, executable, 1, 0, &seconds, error);
    ct_scale_changed_times(trial->setup.problem, d, on_host(trial, CT_A), 1 / factor);
    CT_TRY(ct_buffer_upload(&trial->scratch, a, error));
    CT_TRY(status);
    return ct_buffer_download(&trial->scratch, &trial->tensors[CT_OUT], error);
}

/* Follows a run whose result is still in the output's mirror. */
static convtune_status verify_causality(ct_trial *trial, const ct_executable *executable,
                                        ct_verdict *verdict, ct_error *error)
{
    const ct_problem *problem = trial->setup.problem;
    const ct_buffer *out = &trial->tensors[CT_OUT];
    char *first = malloc(out->bytes);
    if (!first)
        return ct_fail_host_memory(error);
    memcpy(first, out->mirror, out->bytes);
    convtune_status status = CONVTUNE_OK;
    for (int d = 0; d < CT_SPATIAL && status == CONVTUNE_OK && verdict->error <= 1; d++) {
        if (!ct_axis_may_be_time(problem, d))
            continue;
        status = run_with_changed_times(trial, executable, d, error);
        if (status == CONVTUNE_OK &&
            !ct_other_times_are_equal(problem, d, first + origin_bytes(ct_problem_out(problem)),
                                      on_host(trial, CT_OUT), error))
            verdict->error = INFINITY;
    }
    free(first);
    return status;
}

convtune_status ct_trial_verify(ct_trial *trial, ct_executable *executable, ct_verdict *verdict,
                                ct_error *error)
{
    const double alpha = executable->features & CT_WITH_ALPHA ? choose_alpha(trial) : 1;
    const double beta = (executable->features & CT_WITH_BETA) && uses_old_out(trial) ? 0.5 : 0;
    const convtune_status loaded = ct_executable_load(executable, error);
    trial->candidate_failed = loaded != CONVTUNE_OK;
    CT_TRY(loaded);
    CT_TRY(size_workspace(trial, executable, error));
    CT_TRY(reset_outputs(trial, beta != 0, error));
    CT_TRY(run_once(trial, executable, alpha, beta, &verdict->seconds, error));

    const char *trespass = NULL;
    CT_TRY(find_trespass(trial, &trespass, error));
    ct_result result = {.alpha = alpha, .beta = beta, .traits = executable->traits};
    bool gaps_are_poison = true;
    CT_TRY(inspect_output(trial, &result, &gaps_are_poison, error));
    verdict->error = ct_oracle_judge_result(&trial->oracle, &result, error);
    if (verdict->error <= 1 && !gaps_are_poison)
        trespass = "wrote between the elements of its output";
    if (trespass) {
        verdict->error = INFINITY;
        ct_error_set(error, CONVTUNE_EXECUTION_FAILED, "%s", trespass);
    }
    /* Other kernels' bits may change by themselves, and only a transform could mix times. */
    const bool repeats_bits = executable->traits & (CT_DETERMINISTIC | CT_TRANSFORM);
    if (trial->data == CT_DATA_CAUSAL && verdict->error <= 1 && repeats_bits)
        return verify_causality(trial, executable, verdict, error);
    return CONVTUNE_OK;
}

static convtune_status pack_b(ct_trial *trial, const ct_executable *executable, ct_error *error)
{
    const ct_buffer_request request = {.bytes = executable->packed_b_bytes - CT_WORKSPACE_ALIGNMENT,
                                       .guarded = true};
    const ct_call call = {.b = on_device(trial, CT_B), .alpha = 1, .stream = trial->setup.stream};
    CT_TRY(ct_buffer_create(&trial->scratch, request, &trial->packed_b, error));
    CT_TRY(ct_buffer_poison(&trial->scratch, &trial->packed_b, error));
    CT_TRY(ct_buffer_set_guards(&trial->scratch, &trial->packed_b, error));
    return ct_executable_pack(executable, &call, trial->packed_b.data, error);
}

convtune_status ct_trial_verify_packed(ct_trial *trial, ct_executable *executable,
                                       ct_verdict *verdict, ct_error *error)
{
    convtune_status status = pack_b(trial, executable, error);
    if (status == CONVTUNE_OK)
        status = ct_trial_verify(trial, executable, verdict, error);
    ct_buffer_destroy(&trial->scratch, &trial->packed_b);
    return status;
}
