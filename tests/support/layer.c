/* Plans, runs and judges one problem. */
#include "tests/support/layer.h"

#include "autotune/patterns.h"
#include "autotune/verify/fused_data.h"
#include "tests/support/format_line.h"

#include <fnmatch.h>
#include <math.h>
#include <stdlib.h>

static const int64_t ample_workspace = INT64_C(1) << 40;

layer layer_outline(convtune_context *context, const char *format, ...)
{
    char line[CT_LINE_BYTES];
    FORMAT_LINE(line, format);
    return (layer){context, test_problem("%s", line), .alpha = 1, .slope = CT_DEFAULT_SLOPE,
                   .effort = 0x1p23};
}

layer layer_create(convtune_context *context, const char *format, ...)
{
    char line[CT_LINE_BYTES];
    FORMAT_LINE(line, format);
    layer made = layer_outline(context, "%s", line);
    layer_allocate(&made, TEST_FENCED_AFTER);
    return made;
}

void layer_allocate(layer *self, test_fence fence)
{
    self->tensors = test_tensors_create_fenced(self->context, self->problem, fence);
    const test_tensor *at = self->tensors->at;
    for (ct_role role = 0; role < CT_ROLES; role++)
        self->host[role] = at[role].info ? at[role].host + at[role].info->origin : NULL;
    ct_fill(at[CT_OUT].shape, self->host[CT_OUT], CT_DATA_RANDOM, 0);
    self->downloaded = at[CT_OUT].downloaded;
    self->result = self->downloaded + at[CT_OUT].info->origin;
}

void layer_fill(layer *self, ct_data data, uint64_t seed)
{
    const bool is_uneven = ct_data_is_uneven(data);
    self->data = is_uneven ? CT_DATA_RANDOM : data; /* as the oracle counts it */
    if (is_uneven)
        ct_fill_uneven(&self->problem->problem, self->host[CT_A], self->host[CT_B], data, seed);
    for (ct_role role = 0; role < CT_ROLES; role++) {
        const bool is_read = role == CT_OUT || !ct_roles[role].is_written;
        if (layer_tensor(self, role) && is_read && !(is_uneven && ct_roles[role].is_factor))
            ct_fill_operand(&self->problem->problem, role, self->host[role], data, seed);
    }
}

void layer_destroy(layer *self)
{
    ct_oracle_destroy(&self->oracle);
    convtune_plan_destroy(self->plan);
    if (self->tensors)
        test_tensors_destroy(self->tensors);
    convtune_problem_destroy(self->problem);
}

/* ---- Planning -------------------------------------------------------------------------------- */

static convtune_status replan(layer *self, convtune_plan_options options)
{
    convtune_plan_destroy(self->plan);
    self->plan = NULL;
    options.size = sizeof options;
    options.keep_candidates = true;
    return convtune_plan_create(self->context, self->problem, &options, &self->plan);
}

const convtune_plan_info *layer_plan(layer *self, convtune_plan_options options)
{
    assert_ok(replan(self, options));
    return convtune_plan_describe(self->plan);
}

convtune_status layer_try(layer *self, const char *candidate)
{
    return replan(self, (convtune_plan_options){.algorithm = candidate,
                                                .workspace_limit = CONVTUNE_SET(ample_workspace)});
}

static const ct_executable *executable_of(const layer *self)
{
    return self->plan->plan.rungs[0].executable;
}

const ct_kernel *layer_force(layer *self, const char *candidate)
{
    if (layer_try(self, candidate) != CONVTUNE_OK)
        fail_msg("%s: %s", layer_line(self), convtune_last_error());
    assert_string_equal(convtune_plan_describe(self->plan)->algorithm, candidate);
    return layer_kernel(self);
}

const convtune_candidate *layer_candidate(const layer *self, const char *pattern)
{
    const convtune_candidate *candidate = NULL;
    for (int64_t i = 0; (candidate = convtune_plan_candidate(self->plan, i)); i++)
        if (fnmatch(pattern, candidate->algorithm, 0) == 0)
            break;
    return candidate;
}

int layer_count_usable(const layer *self, const char *pattern)
{
    int count = 0;
    const convtune_candidate *candidate = NULL;
    for (int64_t i = 0; (candidate = convtune_plan_candidate(self->plan, i)); i++)
        count +=
            candidate->fate <= CONVTUNE_NOT_TIMED && fnmatch(pattern, candidate->algorithm, 0) == 0;
    return count;
}

static const ct_candidates *estimate(layer *self, const char *only)
{
    layer_plan(self, (convtune_plan_options){.mode = CONVTUNE_MODE_ESTIMATE,
                                             .only = only,
                                             .workspace_limit = CONVTUNE_SET(ample_workspace)});
    return &self->plan->plan.kept;
}

layer_names layer_list(layer *self, const char *only)
{
    layer_names names = {.count = 0};
    const ct_candidates *set = estimate(self, only);
    const bool takes_unfused = only && strstr(only, "@unfused");
    for (const ct_candidate *each = set->at; each < set->at + set->count; each++) {
        if (!ct_is_usable(each) || ct_recipe_is_sliced(&each->recipe) ||
            (each->recipe.is_unfused && !takes_unfused) || !ct_is_selected(only, &each->recipe))
            continue;
        assert_true(names.count < CT_COUNT(names.at));
        memcpy(names.at[names.count++], each->name, CT_NAME_BYTES);
    }
    return names;
}

void assert_applies(convtune_context *context, const char *only, const char *line)
{
    layer outline = layer_outline(context, "%s", line);
    if (!layer_list(&outline, only).count)
        fail_msg("all of %s decline %s", only, line);
    layer_destroy(&outline);
}

void assert_declined(convtune_context *context, const char *name, const char *line,
                     const char *reason)
{
    layer declined = layer_outline(context, "%s", line);
    const ct_algorithm *const *family = context->tuner.algorithms;
    while (*family && strcmp((*family)->name, name) != 0)
        family++;
    if (*family && ((*family)->variants || (*family)->list_variants)) {
        const ct_candidates *set = estimate(&declined, NULL);
        const ct_candidate *best = set->at;
        while (best->recipe.algorithm != *family || ct_recipe_is_sliced(&best->recipe))
            assert_true(++best < set->at + set->count);
        assert_in_range(best->fate, CONVTUNE_NOT_APPLICABLE, CONVTUNE_EXCLUDED);
        assert_contains(best->reason, reason);
    } else {
        assert_int_equal(layer_try(&declined, name), CONVTUNE_UNSUPPORTED);
        assert_contains(convtune_last_error(), reason);
    }
    layer_destroy(&declined);
}

/* ---- Running --------------------------------------------------------------------------------- */

convtune_run_args *layer_args(layer *self)
{
    convtune_run_args *args =
        test_tensors_args(self->tensors, convtune_plan_describe(self->plan)->workspace_bytes);
    args->alpha = convtune_real(self->alpha);
    args->beta = self->beta;
    args->slope = convtune_real(self->slope);
    return args;
}

static void upload(const layer *self, ct_role role, bool is_poisoned)
{
    const test_tensor *tensor = &self->tensors->at[role];
    const int64_t bytes = tensor->info->bytes;
    char *poison = is_poisoned ? malloc(bytes + 1) : NULL;
    const void *values = poison ? memset(poison, CT_POISON, bytes) : tensor->host;
    assert_ok(convtune_upload(self->context, tensor->device.start, values, bytes, NULL));
    free(poison);
}

static void run_packed(const layer *self, convtune_run_args *args, int64_t bytes)
{
    test_tensors *tensors = self->tensors;
    void *packed = test_renew_scratch(self->context, &tensors->packed_b, bytes,
                                      tensors->fence != TEST_UNFENCED);
    assert_ok(convtune_pack(self->plan, args->b, packed, NULL));
    args->packed_b = packed;
    const bool is_guarded =
        (executable_of(self)->traits & (CT_TRANSFORM | CT_LOOSE)) == CT_TRANSFORM;
    upload(self, CT_B, !is_guarded);
    assert_ok(convtune_run(self->plan, args));
    upload(self, CT_B, false);
}

void layer_launch(layer *self)
{
    for (ct_role role = 0; role < CT_ROLES; role++)
        if (self->host[role])
            upload(self, role, role == CT_OUT && self->beta == 0);
    convtune_run_args *args = layer_args(self);
    const convtune_plan_info *info = convtune_plan_describe(self->plan);
    if (self->packs && info->packed_b_bytes)
        run_packed(self, args, info->packed_b_bytes);
    else
        assert_ok(convtune_run(self->plan, args));
    const test_tensor *out = &self->tensors->at[CT_OUT];
    test_tensors_download(self->tensors);
    if (!ct_gaps_are_poison(out->shape, self->result))
        fail_msg("%s wrote between the elements of %s", info->algorithm, layer_line(self));
    test_tensors_assert_inputs_intact(self->tensors);
}

double layer_judge(layer *self, ct_error *why)
{
    ct_call call = {.alpha = self->alpha, .beta = self->beta, .slope = self->slope};
    uint64_t key = 1 + 2 * self->holds_all + ct_checksum(&call.slope, sizeof call.slope);
    for (ct_role role = 0; role < CT_ROLES; role++) {
        const test_tensor *tensor = &self->tensors->at[role];
        call.operands[role] = tensor->downloaded ? layer_written(self, role) : self->host[role];
        if (tensor->info && (role != CT_OUT || self->beta != 0))
            key = ct_next_random(&key) + ct_checksum(tensor->host, tensor->info->bytes);
    }
    if (key != self->oracle_key) {
        const ct_oracle_inputs inputs = {ct_host_inputs_of(&call, self->host[CT_OUT]),
                                         .data = self->data, .holds_all = self->holds_all,
                                         .effort = self->holds_all ? 0x1p28 : self->effort};
        ct_oracle_destroy(&self->oracle);
        assert_int_equal(
            ct_oracle_create(&self->problem->problem, &inputs, NULL, &self->oracle, why),
            CONVTUNE_OK);
        self->oracle_key = key;
    }
    return ct_oracle_judge(&self->oracle, &call, executable_of(self)->traits, why);
}

const convtune_plan_info *layer_run(layer *self)
{
    layer_launch(self);
    const convtune_plan_info *info = convtune_plan_describe(self->plan);
    const ct_device *device = self->context->tuner.device;
    ct_error why;
    if (!(layer_judge(self, &why) <= 1))
        fail_msg("%s is wrong on %s, with alpha %g, beta %g and %d threads: %s", info->algorithm,
                 layer_line(self), self->alpha, self->beta, device->threads, why.message);
    return info;
}

double layer_output(const layer *self, int64_t number, double *exact)
{
    const ct_tensor *out = layer_tensor(self, CT_OUT);
    int64_t index[CT_AXES];
    for (int axis = 0; axis < CT_AXES; number /= out->size[axis++])
        index[axis] = number % out->size[axis];
    *exact = ct_reference_sum(&self->problem->problem, self->host[CT_A], self->host[CT_B], index);
    return ct_load(out->dtype, self->result, ct_tensor_offset(out, index));
}

int64_t layer_run_exactly(layer *self)
{
    layer_launch(self);
    const ct_tensor *out = layer_tensor(self, CT_OUT);
    int64_t spoiled = 0;
    for (int64_t i = 0; i < ct_tensor_elements(out); i++) {
        double exact = 0, rounded = 0;
        const double got = layer_output(self, i, &exact);
        ct_store(out->dtype, &rounded, 0, exact);
        if (isnan(exact) ? !isnan(got) : got != ct_load(out->dtype, &rounded, 0))
            fail_msg("%s gives %g for %g on %s", executable_of(self)->name, got, exact,
                     layer_line(self));
        spoiled += !isfinite(exact);
    }
    return spoiled;
}

void test_run_on(convtune_context *context, const char *candidate, const char *line, const void *a,
                 const void *b, void *out)
{
    layer outline = layer_outline(context, "%s", line);
    layer_force(&outline, candidate);
    const int64_t bytes = convtune_plan_describe(outline.plan)->workspace_bytes;
    test_memory workspace = {0};
    const convtune_run_args args = {.size = sizeof args,
                                    .a = a,
                                    .b = b,
                                    .out = out,
                                    .workspace =
                                        test_renew_scratch(context, &workspace, bytes, true),
                                    .workspace_bytes = bytes};
    assert_ok(convtune_run(outline.plan, &args));
    test_renew_scratch(context, &workspace, 0, true);
    layer_destroy(&outline);
}
