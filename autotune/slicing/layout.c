/* Decides what is copied and how slices are summed, and describes a slice to its kernel. */
#include "autotune/slicing/layout.h"

#include "core/description.h"
#include "core/overlap.h"

/* Each addition in f32 may lose 2^-24 of the sum. Kernels use up nearly all of f32's accuracy bound
 * themselves, while that of a 16-bit result has room to spare. Longer totals are kept in f64, where
 * the most slices take under half of f64's bound. */
enum { MOST_ADDENDS_FOR_F32 = 4, MOST_ADDENDS_FOR_16_BITS = 256, MOST_ADDENDS = 4096 };

enum { HEAD, BODY, TAIL, PLACES };

static int kinds_along(const ct_cut *cut) { return (int)ct_min(cut->slices, PLACES); }

int ct_count_kinds(const ct_cuts *cuts)
{
    int count = 1;
    for (int axis = 0; axis < CT_AXES; axis++)
        count *= kinds_along(&cuts->along[axis]);
    return count;
}

int ct_kind_of(const ct_cuts *cuts, const int64_t index[CT_AXES])
{
    int kind = 0;
    for (int axis = CT_AXES - 1; axis >= 0; axis--) {
        const ct_cut *cut = &cuts->along[axis];
        const int place = index[axis] == cut->slices - 1 ? kinds_along(cut) - 1 : index[axis] > 0;
        kind = kind * kinds_along(cut) + place;
    }
    return kind;
}

int64_t ct_first_of_kind(const ct_cuts *cuts, int kind, int64_t index[CT_AXES])
{
    int64_t count = 1;
    for (int axis = 0; axis < CT_AXES; axis++) {
        const ct_cut *cut = &cuts->along[axis];
        const int place = kind % kinds_along(cut);
        const bool is_last = place == kinds_along(cut) - 1;
        index[axis] = is_last ? cut->slices - 1 : place;
        count *= place == BODY && !is_last ? cut->slices - 2 : 1;
        kind /= kinds_along(cut);
    }
    return count;
}

static void find_typical(const ct_cuts *cuts, int64_t index[CT_AXES])
{
    for (int axis = 0; axis < CT_AXES; axis++)
        index[axis] = cuts->along[axis].slices >= PLACES ? BODY : HEAD;
}

static convtune_dtype type_of_sums(const ct_problem *problem)
{
    return ct_problem_needs_f64(problem) ? CONVTUNE_F64 : CONVTUNE_F32;
}

/* With no gaps, and the axes in the same order. */
static ct_tensor packed(const ct_tensor *tensor, convtune_dtype dtype)
{
    ct_tensor result = *tensor;
    int axes[CT_AXES];
    const int count = ct_tensor_sort_axes(tensor, axes);
    result.dtype = dtype;
    for (int64_t i = 0, stride = 1; i < count; stride *= tensor->size[axes[i++]])
        result.stride[axes[i]] = stride;
    return result;
}

/* The alignment that is left once slices start `pixels` further along an axis. */
static int64_t align_to(int64_t alignment, const ct_tensor *tensor, int axis, int64_t pixels)
{
    const int64_t bits = alignment | pixels * tensor->stride[axis] * ct_dtype_bytes(tensor->dtype);
    return bits & -bits;
}

/* For a tensor that is shaped like that image. The first three slices show every offset, since all
 * later ones follow at the same distance. */
static int64_t alignment_of_slices(const ct_problem *problem, const ct_cuts *cuts, int image,
                                   const ct_tensor *tensor)
{
    int64_t alignment = problem->alignment;
    for (int axis = 0; axis < CT_AXES; axis++) {
        for (int index = 0; index < kinds_along(&cuts->along[axis]); index++) {
            const ct_stretch stretch = ct_stretch_of(problem, cuts, axis, index);
            alignment = align_to(alignment, tensor, axis,
                                 image == CT_IMAGE_X ? stretch.x_first : stretch.y_first);
        }
    }
    return alignment;
}

static bool gains_by_copying(const ct_problem *problem, const ct_cuts *cuts, int image)
{
    for (int kind = 0; kind < ct_count_kinds(cuts); kind++) {
        int64_t index[CT_AXES];
        ct_first_of_kind(cuts, kind, index);
        const ct_problem slice = ct_slice_problem(problem, cuts, index);
        if (ct_tensor_span(ct_image(&slice, image)) > ct_tensor_elements(ct_image(&slice, image)))
            return true;
    }
    return alignment_of_slices(problem, cuts, image, ct_image(problem, image)) < problem->alignment;
}

int64_t ct_bytes_to_copy(const ct_problem *problem, const ct_cuts *cuts)
{
    int64_t index[CT_AXES], bytes = 0;
    find_typical(cuts, index);
    const ct_problem slice = ct_slice_problem(problem, cuts, index);
    for (int image = 0; image < CT_IMAGES; image++)
        bytes +=
            gains_by_copying(problem, cuts, image) ? ct_tensor_bytes(ct_image(&slice, image)) : 0;
    return bytes;
}

static int64_t alignment_of_operands(const ct_slice_layout *layout)
{
    const ct_problem *whole = &layout->whole;
    const ct_cuts *cuts = &layout->cuts;
    int64_t alignment = whole->alignment;
    for (int image = 0; image < CT_IMAGES; image++)
        if (!layout->is_copied[image])
            alignment =
                ct_min(alignment, alignment_of_slices(whole, cuts, image, ct_image(whole, image)));
    const bool sums_in_place = layout->summing == CT_SUMS_IN_PLACE;
    const int64_t groups = cuts->along[CT_GROUP].step;
    alignment = align_to(alignment, sums_in_place ? &whole->w : &layout->part, CT_GROUP, groups);
    if (!whole->has_bias || !sums_in_place)
        return alignment;
    if (whole->pass == CONVTUNE_WGRAD)
        return align_to(alignment, &whole->bias, CT_GROUP, groups);
    return ct_min(alignment,
                  alignment_of_slices(whole, cuts, ct_written_image(whole), &whole->bias));
}

static bool is_broadcast(const ct_tensor *tensor)
{
    for (int axis = 0; axis < CT_AXES; axis++)
        if (tensor->size[axis] > 1 && tensor->stride[axis] == 0)
            return true;
    return false;
}

static void pack_image(const ct_slice_layout *layout, int image, ct_problem *slice)
{
    ct_tensor *tensor = image == CT_IMAGE_X ? &slice->x : &slice->y;
    /* Its strides give no order, so it takes the problem's layout. */
    if (is_broadcast(tensor))
        ct_set_strides(slice, image == CT_IMAGE_X ? CT_TENSOR_X : CT_TENSOR_Y, NULL);
    const bool is_widened = layout->passes.route == CT_WIDENED && image == ct_written_image(slice);
    *tensor = packed(tensor, is_widened ? type_of_sums(&layout->whole) : tensor->dtype);
}

ct_problem ct_kernel_problem(const ct_slice_layout *layout, const int64_t index[CT_AXES])
{
    ct_problem whole = layout->whole;
    ct_keep_features(&whole, layout->passes.kept);
    if (layout->summing != CT_SUMS_IN_PLACE) {
        whole.w = layout->part;
        ct_keep_features(&whole, CT_WITH_FUSION);
    }
    ct_problem slice = ct_slice_problem(&whole, &layout->cuts, index);
    slice.whole.out_dtype = ct_problem_out(&layout->whole)->dtype;
    slice.alignment = layout->alignment;
    for (int image = 0; image < CT_IMAGES; image++)
        if (layout->is_copied[image])
            pack_image(layout, image, &slice);
    return slice;
}

ct_problem ct_typical_problem(const ct_slice_layout *layout)
{
    int64_t index[CT_AXES];
    find_typical(&layout->cuts, index);
    return ct_kernel_problem(layout, index);
}

/* A kernel never writes its part of a filter gradient in 16 bits. Where parts cancel, what their
 * rounding lost can outweigh the result, and in f16 one can overflow where the sum does not. */
static void choose_summing(ct_slice_layout *layout, const ct_algorithm *algorithm)
{
    const ct_problem *whole = &layout->whole;
    const convtune_dtype dtype = type_of_sums(whole);
    const bool is_long =
        ct_count_addends(whole, &layout->cuts) >
        (ct_dtype_bytes(whole->w.dtype) == 2 ? MOST_ADDENDS_FOR_16_BITS : MOST_ADDENDS_FOR_F32);
    layout->part = packed(&whole->w, dtype);
    layout->total =
        packed(&whole->w, is_long || dtype == CONVTUNE_F64 ? CONVTUNE_F64 : CONVTUNE_F32);
    if (dtype != layout->total.dtype || !(algorithm->features & CT_WITH_BETA))
        layout->summing = CT_SUMS_BY_PARTS;
    else if (dtype != whole->w.dtype || (ct_problem_features(whole) & CT_BASIC_EPILOGUE))
        layout->summing = CT_SUMS_ASIDE;
    else
        layout->summing = CT_SUMS_IN_PLACE;
}

static bool applies(ct_slice_layout *layout, const ct_algorithm *algorithm, ct_device *device,
                    ct_error *why)
{
    layout->alignment = alignment_of_operands(layout);
    for (int kind = 0; kind < ct_count_kinds(&layout->cuts); kind++) {
        int64_t index[CT_AXES];
        ct_first_of_kind(&layout->cuts, kind, index);
        const ct_problem slice = ct_kernel_problem(layout, index);
        if (!ct_algorithm_applies(algorithm, device, &slice, why))
            return false;
    }
    return true;
}

static bool can_sum(ct_slice_layout *layout, const ct_algorithm *algorithm, ct_device *device,
                    ct_error *why)
{
    const ct_problem *whole = &layout->whole;
    if (ct_count_addends(whole, &layout->cuts) > MOST_ADDENDS)
        return ct_decline(why, "a filter gradient may be summed from %d slices at most",
                          MOST_ADDENDS);
    choose_summing(layout, algorithm);
    return applies(layout, algorithm, device, why);
}

static void choose_copies(const ct_recipe *recipe, unsigned allowed, ct_slice_layout *layout)
{
    const ct_problem *whole = &layout->whole;
    bool is_copied[CT_OUT + 1] = {false};
    for (int image = 0; image < CT_IMAGES && recipe->slicing.is_copied; image++)
        is_copied[ct_role_of_image(whole, image)] = gains_by_copying(whole, &layout->cuts, image);
    allowed &= recipe->algorithm->features & ~(recipe->is_unfused ? (unsigned)CT_WITH_FUSION : 0);
    layout->passes = ct_choose_passes(whole, &layout->cuts, allowed, is_copied);
    for (int image = 0; image < CT_IMAGES; image++) {
        const ct_role role = ct_role_of_image(whole, image);
        layout->is_copied[image] =
            is_copied[role] || (role == CT_OUT ? layout->passes.route == CT_WIDENED
                                               : layout->passes.before[role] & CT_WITH_PROLOGUES);
    }
}

convtune_status ct_lay_out_slices(const ct_recipe *recipe, unsigned allowed, ct_device *device,
                                  const ct_problem *problem, ct_slice_layout *layout,
                                  ct_error *error)
{
    *layout = (ct_slice_layout){.whole = *problem};
    CT_TRY(ct_find_cuts(problem, &recipe->slicing, &layout->cuts, error));
    choose_copies(recipe, allowed, layout);
    const bool is_fit = ct_count_addends(problem, &layout->cuts) > 1
                            ? can_sum(layout, recipe->algorithm, device, error)
                            : applies(layout, recipe->algorithm, device, error);
    return is_fit ? CONVTUNE_OK : CONVTUNE_UNSUPPORTED;
}
