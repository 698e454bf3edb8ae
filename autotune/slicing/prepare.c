/* Prepares the kernels of a recipe with slices or passes, and adds up what they need. */
#include "autotune/slicing/sliced.h"

#include "core/transfer.h"

#include <stdlib.h>

static convtune_status add_transfer(ct_kernel_list *list, const ct_problem *transfer,
                                    const ct_kernel **kernel, ct_error *error)
{
    const ct_recipe recipe = {.algorithm = list->device->ops->transfer};
    return ct_kernel_list_add(list, &recipe, transfer, kernel, error);
}

static convtune_status add_input_pass(const ct_slice_layout *layout, const ct_problem *in_place,
                                      int image, ct_kernel_list *list, ct_slice_kernels *kernels,
                                      ct_error *error)
{
    const ct_role input = ct_role_of_image(in_place, image);
    const unsigned features = layout->passes.before[input];
    if (!features && !layout->is_copied[image])
        return CONVTUNE_OK;
    const ct_problem pass =
        ct_input_pass(in_place, input, features, ct_image(kernels->compute->problem, image));
    return add_transfer(list, &pass, &kernels->before[image], error);
}

static convtune_status add_output_passes(const ct_slice_layout *layout, const ct_problem *in_place,
                                         int image, ct_kernel_list *list, ct_slice_kernels *kernels,
                                         ct_error *error)
{
    const ct_passes *passes = &layout->passes;
    const ct_tensor *inside = ct_image(kernels->compute->problem, image);
    /* It brings what the kernel adds to: the residual, or for a beta the old output. */
    if (passes->route == CT_OVER_RESIDUAL ||
        (passes->route == CT_DIRECT && layout->is_copied[image])) {
        const ct_problem copy = ct_transfer_problem(ct_image(in_place, image), inside);
        CT_TRY(add_transfer(list, &copy, &kernels->before[image], error));
    }
    if (!passes->after && !layout->is_copied[image])
        return CONVTUNE_OK;
    const ct_problem pass = ct_output_pass(in_place, passes->after, inside);
    return add_transfer(list, &pass, &kernels->after, error);
}

/* A slice's part of all the vectors that are added up, which lie along the width. */
static ct_tensor summed_vectors(const ct_problem *whole, const ct_problem *slice,
                                convtune_dtype dtype)
{
    ct_tensor vectors = slice->fusion.sums;
    vectors.dtype = dtype;
    vectors.size[CT_WIDTH] = ct_sum_roles_of(whole).count;
    vectors.stride[CT_WIDTH] =
        vectors.size[CT_WIDTH] > 1 ? ct_tensor_elements(&whole->fusion.sums) : 0;
    return vectors;
}

static convtune_status add_passes(const ct_slice_layout *layout, const int64_t index[CT_AXES],
                                  ct_kernel_list *list, ct_slice_kernels *kernels, ct_error *error)
{
    const ct_problem *whole = &layout->whole;
    const ct_problem in_place = ct_slice_problem(whole, &layout->cuts, index);
    for (int image = 0; image < CT_IMAGES; image++)
        CT_TRY(image == ct_written_image(whole)
                   ? add_output_passes(layout, &in_place, image, list, kernels, error)
                   : add_input_pass(layout, &in_place, image, list, kernels, error));
    if (!layout->passes.adds_up_sums)
        return CONVTUNE_OK;
    const ct_tensor part = summed_vectors(whole, &in_place, whole->fusion.sums.dtype);
    const ct_tensor total = summed_vectors(whole, &in_place, CONVTUNE_F64);
    const ct_problem add = ct_transfer_problem(&part, &total);
    return add_transfer(list, &add, &kernels->add_sums, error);
}

/* Nothing else differs between slices. */
static bool have_one_shape(const ct_problem *one, const ct_problem *other)
{
    return memcmp(one->x.size, other->x.size, sizeof one->x.size) == 0 &&
           memcmp(one->y.size, other->y.size, sizeof one->y.size) == 0 &&
           memcmp(one->pad_low, other->pad_low, sizeof one->pad_low) == 0;
}

static convtune_status add_kind(ct_sliced *sliced, const ct_recipe *recipe, int kind,
                                const int64_t index[CT_AXES], ct_kernel_list *list, ct_error *error)
{
    const ct_problem slice = ct_kernel_problem(&sliced->layout, index);
    ct_slice_kernels *kernels = &sliced->kinds[kind];
    for (const ct_slice_kernels *earlier = sliced->kinds; earlier < kernels; earlier++) {
        if (have_one_shape(earlier->compute->problem, &slice)) {
            *kernels = *earlier;
            return CONVTUNE_OK;
        }
    }
    CT_TRY(ct_kernel_list_add(list, recipe, &slice, &kernels->compute, error));
    const bool kernel_adds = sliced->layout.summing != CT_SUMS_BY_PARTS &&
                             ct_count_addends(&slice, &sliced->layout.cuts) > 1;
    if (kernel_adds && !(kernels->compute->features & CT_WITH_BETA))
        return ct_fail(error, CONVTUNE_UNSUPPORTED, "cannot add one slice's result to another's");
    if (sliced->layout.passes.route == CT_OVER_RESIDUAL &&
        !(kernels->compute->features & CT_WITH_BETA))
        return ct_fail(error, CONVTUNE_UNSUPPORTED, "cannot add its result to a residual");
    return add_passes(&sliced->layout, index, list, kernels, error);
}

/* Kernels run one after another, so they share their part of the workspace. */
static void add_needs(ct_kernel *total, int64_t repeats, const ct_kernel *part)
{
    if (!part)
        return;
    if (!(part->traits & CT_DETERMINISTIC))
        total->traits &= ~(unsigned)CT_DETERMINISTIC;
    total->workspace_bytes = ct_max(total->workspace_bytes, part->workspace_bytes);
    total->estimated_seconds += (double)repeats * part->estimated_seconds;
    ct_work_add(&total->work, (double)repeats, &part->work);
}

static convtune_status add_summing(ct_sliced *sliced, ct_kernel_list *list, ct_error *error)
{
    const ct_slice_layout *layout = &sliced->layout;
    if (layout->summing == CT_SUMS_IN_PLACE)
        return CONVTUNE_OK;
    const ct_problem finish = ct_output_pass(&layout->whole, CT_BASIC_EPILOGUE, &layout->total);
    CT_TRY(add_transfer(list, &finish, &sliced->finish, error));
    add_needs(&sliced->total, 1, sliced->finish);
    if (layout->summing == CT_SUMS_ASIDE)
        return CONVTUNE_OK;
    const ct_problem add = ct_transfer_problem(&layout->part, &layout->total);
    CT_TRY(add_transfer(list, &add, &sliced->add_part, error));
    add_needs(&sliced->total, ct_count_addends(&layout->whole, &layout->cuts), sliced->add_part);
    return CONVTUNE_OK;
}

static convtune_status add_finishing_of_sums(ct_sliced *sliced, ct_kernel_list *list,
                                             ct_error *error)
{
    const ct_problem *whole = &sliced->layout.whole;
    const ct_passes *passes = &sliced->layout.passes;
    if (!passes->ends_with_statistics && !passes->adds_up_sums)
        return CONVTUNE_OK;
    ct_tensor total = whole->fusion.sums;
    total.dtype = CONVTUNE_F64;
    const ct_problem finish =
        passes->adds_up_sums ? ct_transfer_problem(&total, &whole->fusion.sums)
                             : ct_output_pass(whole, CT_WITH_STATISTICS, ct_problem_out(whole));
    CT_TRY(add_transfer(list, &finish, &sliced->finish_sums, error));
    add_needs(&sliced->total, ct_sum_roles_of(whole).count, sliced->finish_sums);
    return CONVTUNE_OK;
}

static void count_in(ct_sliced *sliced, const ct_slice_kernels *kernels, int64_t repeats)
{
    ct_kernel *total = &sliced->total;
    const ct_kernel *compute = kernels->compute;
    /* Slices may need a workspace, so they are no last resort. */
    total->traits |= compute->traits & ~(unsigned)(CT_DETERMINISTIC | CT_KNOWN_GOOD);
    total->features &= compute->features;
    total->alignment = ct_max(total->alignment, compute->alignment);
    total->waste = compute->waste > total->waste ? compute->waste : total->waste;
    add_needs(total, repeats, compute);
    /* Estimates are for a beta of 0, for which no old output is copied. */
    for (int image = 0; image < CT_IMAGES; image++)
        if (image != ct_written_image(compute->problem) ||
            sliced->layout.passes.route == CT_OVER_RESIDUAL)
            add_needs(total, repeats, kernels->before[image]);
    add_needs(total, repeats, kernels->after);
    add_needs(total, repeats, kernels->add_sums);
}

static void settle_features(ct_sliced *sliced)
{
    const ct_slice_layout *layout = &sliced->layout;
    ct_kernel *total = &sliced->total;
    total->features |= ct_problem_features(&layout->whole);
    if (layout->passes.route == CT_WIDENED)
        total->features |= CT_WITH_BETA;
    /* Kernels for different slices may pack differently, and passes read a filter gradient's b. */
    if (ct_count_slices(&layout->cuts) == 1 && layout->whole.pass != CONVTUNE_WGRAD)
        total->packed_b_bytes = sliced->kinds[0].compute->packed_b_bytes;
}

static int64_t reserve(int64_t *end, int64_t bytes)
{
    const int64_t offset = *end;
    *end += ct_round_up(bytes, CT_WORKSPACE_ALIGNMENT);
    return offset;
}

/* The kernel's own part comes last, where a guard zone catches it overrunning. */
static void share_out_workspace(ct_sliced *sliced)
{
    const ct_slice_layout *layout = &sliced->layout;
    int64_t end = 0;
    for (int image = 0; image < CT_IMAGES; image++) {
        int64_t most = 0;
        for (int kind = 0; kind < ct_count_kinds(&layout->cuts) && layout->is_copied[image]; kind++)
            most = ct_max(most,
                          ct_tensor_bytes(ct_image(sliced->kinds[kind].compute->problem, image)));
        sliced->offset.image[image] = reserve(&end, most);
    }
    sliced->offset.total = reserve(&end, sliced->finish ? ct_tensor_bytes(&layout->total) : 0);
    sliced->offset.part =
        sliced->add_part ? reserve(&end, ct_tensor_bytes(&layout->part)) : sliced->offset.total;
    const int64_t sums = layout->passes.adds_up_sums ? ct_sum_roles_of(&layout->whole).count : 0;
    const ct_tensor *vector = &layout->whole.fusion.sums;
    sliced->offset.sums_total =
        reserve(&end, sums * ct_tensor_elements(vector) * (int64_t)sizeof(double));
    sliced->offset.sums_part = reserve(&end, sums * ct_tensor_bytes(vector));
    sliced->offset.kernel = end;
    sliced->total.workspace_bytes += end;
}

convtune_status ct_sliced_create(const ct_recipe *recipe, unsigned allowed,
                                 const ct_problem *problem, ct_kernel_list *list,
                                 ct_sliced **sliced, ct_error *error)
{
    ct_slice_layout layout;
    CT_TRY(ct_lay_out_slices(recipe, allowed, list->device, problem, &layout, error));
    const int kinds = ct_count_kinds(&layout.cuts);
    ct_sliced *made = *sliced = calloc(1, sizeof *made + kinds * sizeof made->kinds[0]);
    if (!made)
        return ct_fail_host_memory(error);
    made->layout = layout;
    made->total.traits = CT_DETERMINISTIC;
    made->total.features = recipe->algorithm->features;
    for (int kind = 0; kind < kinds; kind++) {
        int64_t index[CT_AXES];
        const int64_t repeats = ct_first_of_kind(&layout.cuts, kind, index);
        CT_TRY(add_kind(made, recipe, kind, index, list, error));
        count_in(made, &made->kinds[kind], repeats);
    }
    CT_TRY(add_summing(made, list, error));
    CT_TRY(add_finishing_of_sums(made, list, error));
    share_out_workspace(made);
    settle_features(made);
    return CONVTUNE_OK;
}
