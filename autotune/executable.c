/* Prepares and runs a recipe, whole, in slices or with plain passes. */
#include "autotune/executable.h"

#include "autotune/slicing/sliced.h"

#include <stdlib.h>

ct_problem ct_problem_with_batch(const ct_problem *problem, int64_t batch)
{
    ct_problem part = *problem;
    ct_narrow(&part, CT_OUTER, batch, batch);
    return part;
}

static int64_t padded_for_alignment(int64_t bytes)
{
    return bytes ? bytes + CT_WORKSPACE_ALIGNMENT : 0;
}

static void *aligned(const void *memory)
{
    return memory ? (char *)memory + (-(uintptr_t)memory & (CT_WORKSPACE_ALIGNMENT - 1)) : NULL;
}

/* The kernel has at most the `allowed` of its algorithm's features. */
static convtune_status add_kernels(ct_executable *executable, const ct_problem *problem,
                                   unsigned allowed, ct_error *error)
{
    const ct_recipe *recipe = &executable->recipe;
    if (ct_needs_passes(recipe, allowed, problem) || ct_recipe_is_sliced(recipe))
        return ct_sliced_create(recipe, allowed, problem, &executable->kernels, &executable->sliced,
                                error);
    return ct_kernel_list_add(&executable->kernels, recipe, problem, &executable->whole, error);
}

/* What a variant lacks of its algorithm's features shows only when it is prepared. Passes then do
 * those too, unless that leaves it none: such a candidate has a name of its own. */
static convtune_status add_kernels_that_serve(ct_executable *executable, const ct_problem *problem,
                                              ct_error *error)
{
    const ct_recipe *recipe = &executable->recipe;
    const unsigned declared = recipe->algorithm->features;
    const convtune_status status = add_kernels(executable, problem, declared, error);
    const unsigned dropped = executable->kernels.dropped;
    const bool may_pass_on =
        recipe->is_unfused || ct_keeps_any_fusion(problem, declared & ~dropped);
    if (status != CONVTUNE_UNSUPPORTED || !may_pass_on ||
        !(dropped & (ct_problem_features(problem) | CT_WITH_BETA)))
        return status;
    ct_kernel_list_destroy(&executable->kernels);
    free(executable->sliced);
    executable->sliced = NULL;
    executable->whole = NULL;
    return add_kernels(executable, problem, declared & ~dropped, error);
}

static const ct_kernel *first_kernel(const ct_executable *executable)
{
    return executable->sliced ? executable->sliced->kinds[0].compute : executable->whole;
}

static convtune_status prepare(ct_executable *executable, const ct_problem *problem,
                               ct_error *error)
{
    const ct_recipe *recipe = &executable->recipe;
    if (recipe->is_unfused && !ct_fusion_features(&problem->fusion))
        return ct_fail(error, CONVTUNE_UNSUPPORTED, "the problem has no fusion");
    CT_TRY(add_kernels_that_serve(executable, problem, error));
    executable->fused = ct_fusion_features(&first_kernel(executable)->problem->fusion);
    const ct_kernel *needs = executable->sliced ? &executable->sliced->total : executable->whole;
    executable->traits = needs->traits;
    executable->features = needs->features;
    executable->alignment = needs->alignment;
    executable->workspace_bytes = padded_for_alignment(needs->workspace_bytes);
    executable->packed_b_bytes =
        recipe->algorithm->pack ? padded_for_alignment(needs->packed_b_bytes) : 0;
    executable->estimated_seconds = needs->estimated_seconds;
    executable->work = &needs->work;
    executable->waste = needs->waste;
    return CONVTUNE_OK;
}

convtune_status ct_executable_create(const ct_recipe *recipe, ct_device *device,
                                     const ct_problem *problem, int threads,
                                     ct_executable **executable, ct_error *error)
{
    ct_executable *made = calloc(1, sizeof *made);
    if (!made)
        return ct_fail_host_memory(error);
    made->recipe = *recipe;
    made->kernels = (ct_kernel_list){.device = device, .threads = threads};
    ct_recipe_name(recipe, made->name);
    const convtune_status status = prepare(made, problem, error);
    if (status == CONVTUNE_OK)
        *executable = made;
    else
        ct_executable_destroy(made);
    return status;
}

convtune_status ct_executable_load(ct_executable *executable, ct_error *error)
{
    CT_TRY(ct_kernel_list_load(&executable->kernels, error));
    executable->loaded = true;
    return CONVTUNE_OK;
}

convtune_status ct_executable_run(const ct_executable *executable, const ct_call *call,
                                  ct_error *error)
{
    ct_call ready = *call;
    ready.workspace = executable->workspace_bytes ? aligned(call->workspace) : NULL;
    ready.packed_b = executable->packed_b_bytes ? aligned(call->packed_b) : NULL;
    if (executable->sliced)
        return ct_sliced_run(executable->sliced, &ready, error);
    return executable->recipe.algorithm->run(executable->whole, &ready, error);
}

convtune_status ct_executable_pack(const ct_executable *executable, const ct_call *call,
                                   void *packed_b, ct_error *error)
{
    if (!executable->packed_b_bytes)
        return CONVTUNE_OK;
    return executable->recipe.algorithm->pack(first_kernel(executable), call, aligned(packed_b),
                                              error);
}

void ct_executable_destroy(ct_executable *executable)
{
    if (!executable)
        return;
    ct_kernel_list_destroy(&executable->kernels);
    free(executable->sliced);
    free(executable);
}
