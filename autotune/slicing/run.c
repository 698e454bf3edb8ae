/* Runs a kernel and its passes on one slice after another. */
#include "autotune/slicing/sliced.h"

typedef struct sliced_run {
    const ct_sliced *sliced;
    const ct_call *call;
    bool has_written; /* to the caller's output */
    ct_error *error;
} sliced_run;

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
    /* A kernel sees only the operands of its own problem. */
    for (ct_role role = CT_BIAS, end = ct_end_of_roles(&run->sliced->layout.whole); role < end;
         role++)
        if (!ct_problem_operand(kernel->problem, role))
            call.operands[role] = NULL;
    call.slope = run->call->slope;
    call.stream = run->call->stream;
    call.stop = run->call->stop;
    call.workspace = kernel->workspace_bytes ? in_workspace(run, run->sliced->offset.kernel) : NULL;
    const convtune_status status = kernel->algorithm->run(kernel, &call, run->error);
    if (status != CONVTUNE_OK)
        run->error->output_intact = !run->has_written && (!writes_out || run->error->output_intact);
    run->has_written = run->has_written || writes_out;
    return status;
}

/* Whichever of a, b and out has the axes of the operand in a role. */
static ct_role tensor_behind(ct_role role)
{
    if (role == CT_A || (role >= CT_A_CENTER && role < CT_B_CENTER))
        return CT_A;
    const bool is_of_b = role >= CT_B_CENTER && role < CT_GATE_INPUT;
    return role == CT_B || is_of_b || role == CT_BIAS_GRADIENT ? CT_B : CT_OUT;
}

/* Moves a call's operands to where a slice starts in them. Gives its offset in the sums too. */
static int64_t move_to_slice(const ct_slice_layout *layout, const int64_t index[CT_AXES],
                             ct_call *call)
{
    const ct_problem *whole = &layout->whole;
    int64_t starts[CT_OUT + 1][CT_AXES] = {{0}};
    for (int axis = 0; axis < CT_AXES; axis++) {
        const ct_stretch stretch = ct_stretch_of(whole, &layout->cuts, axis, index[axis]);
        if (axis == CT_GROUP) /* the filter's only cut */
            starts[CT_B][axis] = starts[CT_OUT][axis] = stretch.y_first;
        starts[ct_role_of_image(whole, CT_IMAGE_X)][axis] = stretch.x_first;
        starts[ct_role_of_image(whole, CT_IMAGE_Y)][axis] = stretch.y_first;
    }
    for (ct_role role = 0, end = ct_end_of_roles(whole); role < end; role++) {
        const ct_tensor *tensor = ct_problem_operand(whole, role);
        if (tensor && call->operands[role])
            call->operands[role] = advance(call->operands[role], tensor,
                                           ct_tensor_offset(tensor, starts[tensor_behind(role)]));
    }
    return ct_tensor_offset(&whole->fusion.sums,
                            starts[tensor_behind(ct_sum_roles_of(whole).first)]);
}

/* Runs what comes before the kernel for one image, and points the kernel's call at the result. */
static convtune_status bring_image(sliced_run *run, const ct_kernel *pass, int image,
                                   ct_call *inside)
{
    const ct_slice_layout *layout = &run->sliced->layout;
    const ct_role role = ct_role_of_image(&layout->whole, image);
    ct_call call = {.a = inside->operands[role]};
    if (layout->is_copied[image])
        inside->operands[role] = in_workspace(run, run->sliced->offset.image[image]);
    call.operands[CT_OUT] = inside->operands[role];
    if (role != CT_OUT) {
        call.prologue[CT_A] = inside->prologue[role];
        call.bias_gradient = inside->bias_gradient;
        return pass ? run_kernel(run, pass, call, false) : CONVTUNE_OK;
    }
    switch (layout->passes.route) {
    case CT_WIDENED: inside->beta = 0; break;
    case CT_OVER_RESIDUAL:
        call.a = inside->residual;
        call.beta = inside->beta;
        inside->beta = 1;
        return run_kernel(run, pass, call, true);
    case CT_DIRECT:
        if (pass && inside->beta != 0)
            return run_kernel(run, pass, call, false);
    }
    return CONVTUNE_OK;
}

/* Points a filter gradient's call at where its slices add up. */
static void aim_addend(const sliced_run *run, const int64_t index[CT_AXES], bool is_first,
                       ct_call *inside)
{
    const ct_slice_layout *layout = &run->sliced->layout;
    if (layout->summing == CT_SUMS_IN_PLACE) {
        inside->beta = is_first ? inside->beta : 1;
        return;
    }
    const int64_t group =
        ct_stretch_of(&layout->whole, &layout->cuts, CT_GROUP, index[CT_GROUP]).y_first;
    inside->out = advance(in_workspace(run, run->sliced->offset.part), &layout->part,
                          group * layout->part.stride[CT_GROUP]);
    inside->beta = is_first || layout->summing == CT_SUMS_BY_PARTS ? 0 : 1;
}

/* Has a slice write its sums to the workspace, and gives the call that adds them to the totals. */
static ct_call divert_sums(const sliced_run *run, const int64_t index[CT_AXES], int64_t offset,
                           ct_call *outside)
{
    const ct_problem *whole = &run->sliced->layout.whole;
    const ct_tensor *sums = &whole->fusion.sums;
    ct_call add = {.a = advance(in_workspace(run, run->sliced->offset.sums_part), sums, offset),
                   .out = (double *)in_workspace(run, run->sliced->offset.sums_total) + offset};
    for (int i = 0; i < ct_sum_roles_of(whole).count; i++)
        outside->operands[ct_sum_roles_of(whole).first + i] =
            advance(add.a, sums, i * ct_tensor_elements(sums));
    for (int axis = 0; axis < CT_AXES; axis++)
        if (index[axis] > 0 && sums->size[axis] == 1)
            add.beta = 1;
    return add;
}

static convtune_status run_slice(sliced_run *run, const int64_t index[CT_AXES],
                                 bool is_first_addend)
{
    const ct_slice_layout *layout = &run->sliced->layout;
    const ct_slice_kernels *kernels = &run->sliced->kinds[ct_kind_of(&layout->cuts, index)];
    const int written = ct_written_image(&layout->whole);
    ct_call outside = *run->call;
    const int64_t sums_offset = move_to_slice(layout, index, &outside);
    const ct_call add_sums =
        kernels->add_sums ? divert_sums(run, index, sums_offset, &outside) : (ct_call){0};
    ct_call inside = outside;
    for (int image = 0; image < CT_IMAGES; image++)
        CT_TRY(bring_image(run, kernels->before[image], image, &inside));
    if (written == CT_IMAGES)
        aim_addend(run, index, is_first_addend, &inside);
    CT_TRY(run_kernel(run, kernels->compute, inside, inside.out == outside.out));
    outside.a = inside.out;
    outside.beta = layout->passes.route == CT_WIDENED ? outside.beta : 0;
    if (kernels->after)
        CT_TRY(run_kernel(run, kernels->after, outside, true));
    return kernels->add_sums ? run_kernel(run, kernels->add_sums, add_sums, false) : CONVTUNE_OK;
}

static convtune_status finish_sums(sliced_run *run)
{
    const ct_sliced *sliced = run->sliced;
    const ct_problem *whole = &sliced->layout.whole;
    const ct_call *call = run->call;
    if (sliced->layout.passes.ends_with_statistics) {
        const ct_call pass = {
            .a = call->out, .out = call->out, .mean = call->mean, .variance = call->variance};
        return run_kernel(run, sliced->finish_sums, pass, false);
    }
    const double *totals = in_workspace(run, sliced->offset.sums_total);
    for (int i = 0; i < ct_sum_roles_of(whole).count; i++) {
        const ct_call rounding = {.a = totals + i * ct_tensor_elements(&whole->fusion.sums),
                                  .out = (void *)call->operands[ct_sum_roles_of(whole).first + i]};
        CT_TRY(run_kernel(run, sliced->finish_sums, rounding, false));
    }
    return CONVTUNE_OK;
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
    const ct_call finish = {.a = total, .bias = call->bias, .out = call->out, .beta = call->beta};
    if (sliced->finish)
        CT_TRY(run_kernel(&run, sliced->finish, finish, true));
    return sliced->finish_sums ? finish_sums(&run) : CONVTUNE_OK;
}
