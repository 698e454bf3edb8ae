/* Runs a kernel on one slice after another. */
#include "autotune/slicing/sliced.h"

typedef struct sliced_run {
    const ct_sliced *sliced;
    const ct_call *call;
    bool has_written; /* to the caller's output */
    ct_error *error;
} sliced_run;

/* Where one slice starts in the caller's tensors, in elements. */
typedef struct slice_start {
    int64_t image[CT_IMAGES], bias, group;
} slice_start;

static void *advance(const void *data, const ct_tensor *tensor, int64_t elements)
{
    return (char *)data + elements * ct_dtype_bytes(tensor->dtype);
}

static void *in_workspace(const sliced_run *run, int64_t offset)
{
    return run->call->workspace ? (char *)run->call->workspace + offset : NULL;
}

static convtune_status run_kernel(sliced_run *run, const ct_kernel *kernel, ct_call call,
                                  bool writes_out)
{
    call.stream = run->call->stream;
    call.stop = run->call->stop;
    call.workspace = kernel->workspace_bytes ? in_workspace(run, run->sliced->offset.kernel) : NULL;
    const convtune_status status = kernel->algorithm->run(kernel, &call, run->error);
    if (status != CONVTUNE_OK)
        run->error->output_intact = !run->has_written && (!writes_out || run->error->output_intact);
    run->has_written = run->has_written || writes_out;
    return status;
}

static slice_start find_start(const ct_slice_layout *layout, const int64_t index[CT_AXES])
{
    const ct_problem *whole = &layout->whole;
    int64_t x[CT_AXES], y[CT_AXES];
    for (int axis = 0; axis < CT_AXES; axis++) {
        const ct_stretch stretch = ct_stretch_of(whole, &layout->cuts, axis, index[axis]);
        x[axis] = stretch.x_first;
        y[axis] = stretch.y_first;
    }
    const int64_t w[CT_AXES] = {[CT_GROUP] = y[CT_GROUP]};
    const int64_t *out = whole->pass == CONVTUNE_FWD ? y : whole->pass == CONVTUNE_DGRAD ? x : w;
    return (slice_start){.image = {ct_tensor_offset(&whole->x, x), ct_tensor_offset(&whole->y, y)},
                         .bias = whole->has_bias ? ct_tensor_offset(&whole->bias, out) : 0,
                         .group = y[CT_GROUP]};
}

/* The kernel's call, given where it finds the slice's images. */
static ct_call slice_call(const sliced_run *run, const slice_start *start,
                          void *const images[CT_IMAGES], bool is_first_addend)
{
    const ct_slice_layout *layout = &run->sliced->layout;
    const ct_problem *whole = &layout->whole;
    const int written = ct_written_image(whole);
    const int64_t filter = start->group * whole->w.stride[CT_GROUP];
    ct_call call = *run->call;
    call.bias = whole->has_bias ? advance(call.bias, &whole->bias, start->bias) : NULL;
    if (written != CT_IMAGES) {
        call.a = images[written == CT_IMAGE_X ? CT_IMAGE_Y : CT_IMAGE_X];
        call.b = advance(call.b, &whole->w, filter);
        call.out = images[written];
        return call;
    }
    call.a = images[CT_IMAGE_X];
    call.b = images[CT_IMAGE_Y];
    if (layout->summing == CT_SUMS_IN_PLACE) {
        call.out = advance(call.out, &whole->w, filter);
        call.beta = is_first_addend ? call.beta : 1;
        return call;
    }
    call.out = advance(in_workspace(run, run->sliced->offset.part), &layout->part,
                       start->group * layout->part.stride[CT_GROUP]);
    call.beta = is_first_addend || layout->summing == CT_SUMS_BY_PARTS ? 0 : 1;
    call.bias = NULL;
    return call;
}

static const void *callers_image(const sliced_run *run, int image)
{
    const ct_problem *whole = &run->sliced->layout.whole;
    if (image == ct_written_image(whole))
        return run->call->out;
    return whole->pass == CONVTUNE_WGRAD && image == CT_IMAGE_Y ? run->call->b : run->call->a;
}

static convtune_status run_slice(sliced_run *run, const int64_t index[CT_AXES],
                                 bool is_first_addend)
{
    const ct_slice_layout *layout = &run->sliced->layout;
    const ct_slice_kernels *kernels = &run->sliced->kinds[ct_kind_of(&layout->cuts, index)];
    const slice_start start = find_start(layout, index);
    const int written = ct_written_image(&layout->whole);
    void *images[CT_IMAGES];
    ct_call copy_out = {0};
    for (int image = 0; image < CT_IMAGES; image++) {
        void *outside =
            advance(callers_image(run, image), ct_image(&layout->whole, image), start.image[image]);
        images[image] = layout->is_copied[image]
                            ? in_workspace(run, run->sliced->offset.image[image])
                            : outside;
        if (image == written)
            copy_out = (ct_call){.a = images[image], .out = outside};
        if (layout->is_copied[image] && (image != written || run->call->beta != 0))
            CT_TRY(run_kernel(run, kernels->copy_in[image],
                              (ct_call){.a = outside, .out = images[image]}, false));
    }
    CT_TRY(run_kernel(run, kernels->compute, slice_call(run, &start, images, is_first_addend),
                      !kernels->copy_out && layout->summing == CT_SUMS_IN_PLACE));
    return kernels->copy_out ? run_kernel(run, kernels->copy_out, copy_out, true) : CONVTUNE_OK;
}

/* Steps through all axes but the groups. False after the last slice. */
static bool next_index(const ct_cuts *cuts, int64_t index[CT_AXES])
{
    for (int axis = CT_AXES - 1; axis >= 0; axis--) {
        if (axis != CT_GROUP && ++index[axis] < cuts->along[axis].slices)
            return true;
        index[axis] = 0;
    }
    return false;
}

convtune_status ct_sliced_run(const ct_sliced *sliced, const ct_call *call, ct_error *error)
{
    sliced_run run = {.sliced = sliced, .call = call, .error = error};
    const ct_cuts *cuts = &sliced->layout.cuts;
    void *total = in_workspace(&run, sliced->offset.total);
    int64_t index[CT_AXES] = {0};
    /* The groups come innermost, so that each round of them makes one whole part. */
    for (bool is_first = true; is_first || next_index(cuts, index); is_first = false) {
        for (index[CT_GROUP] = 0; index[CT_GROUP] < cuts->along[CT_GROUP].slices; index[CT_GROUP]++)
            CT_TRY(run_slice(&run, index, is_first));
        const ct_call add = {
            .a = in_workspace(&run, sliced->offset.part), .out = total, .beta = is_first ? 0 : 1};
        if (sliced->add_part)
            CT_TRY(run_kernel(&run, sliced->add_part, add, false));
    }
    const ct_call finish = {
        .a = total, .bias = call->bias, .out = call->out, .beta = call->beta, .slope = call->slope};
    return sliced->finish ? run_kernel(&run, sliced->finish, finish, true) : CONVTUNE_OK;
}
