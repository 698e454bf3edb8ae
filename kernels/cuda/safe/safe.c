/* cuda.safe, the known-good algorithm: every problem, with no workspace and no allocation. */
#include "core/geometry.h"
#include "core/loops.h"
#include "kernels/cuda/fusion.h"
#include "kernels/cuda/safe/params.h"

extern const ct_cuda_module ct_cuda_module_safe;

enum { WARP_SHIFT = 5 };

/* ANY sums in f64, and takes inputs of any types. FUSED and SUMS are followed by their f64 twins.
 */
enum { F32, F16, BF16, ANY, FUSED, SUMS = FUSED + 2 };
static const char *const kernel_names[CT_CUDA_SAFE_KERNELS] = {
    "f32", "f16", "bf16", "any", "fused_f32", "fused_f64", "sums_f32", "sums_f64"};

typedef struct safe_launch {
    ct_cuda_function function;
    ct_safe_params params;
    int64_t blocks;
} safe_launch;

typedef struct safe_state {
    safe_launch product, sums; /* the second takes statistics or a bias gradient */
} safe_state;

ct_cuda_function ct_cuda_safe_function(int index)
{
    const int shared = index >= FUSED ? CT_SAFE_THREADS * CT_TALLY_WORDS * sizeof(double) : 0;
    return ct_cuda_function_of(&ct_cuda_module_safe, CT_SAFE_THREADS, shared, "ct_safe_%s",
                               kernel_names[index]);
}

static ct_cuda_function loaded_function(const ct_cuda_device *device, int index)
{
    ct_cuda_function function = ct_cuda_safe_function(index);
    function.handle = device->known_good[index];
    return function;
}

static int choose_kernel(const ct_problem *problem)
{
    const convtune_dtype dtype = ct_problem_a(problem)->dtype;
    if (!ct_only_with(ct_fusion_features(&problem->fusion),
                      CT_WITH_STATISTICS | CT_WITH_BIAS_GRADIENT))
        return FUSED + ct_problem_needs_f64(problem);
    if (ct_problem_needs_f64(problem) || dtype != ct_problem_b(problem)->dtype)
        return ANY;
    return dtype == CONVTUNE_F32 ? F32 : dtype == CONVTUNE_F16 ? F16 : BF16;
}

/* The axes of a and b that the output's OUTER and CHANNEL run along, or -1, and those summed. */
static const struct roles {
    int outer_a, outer_b, channel_a, channel_b, inner_a, inner_b;
} roles_by_pass[] = {
    [CONVTUNE_FWD] = {CT_OUTER, -1, -1, CT_OUTER, CT_CHANNEL, CT_CHANNEL},
    [CONVTUNE_DGRAD] = {CT_OUTER, -1, -1, CT_CHANNEL, CT_CHANNEL, CT_OUTER},
    [CONVTUNE_WGRAD] = {-1, CT_CHANNEL, CT_CHANNEL, -1, CT_OUTER, CT_OUTER},
};

static int64_t stride_along(const ct_tensor *tensor, int axis)
{
    return axis < 0 ? 0 : tensor->stride[axis];
}

static void describe_sum(const ct_problem *problem, ct_safe_params *params)
{
    const ct_tensor *const a = ct_problem_a(problem), *const b = ct_problem_b(problem);
    const struct roles *const roles = &roles_by_pass[problem->pass];
    params->inner_size = a->size[roles->inner_a];
    params->inner_a = a->stride[roles->inner_a];
    params->inner_b = b->stride[roles->inner_b];
    params->inner_places[CT_A] = problem->fusion.prologue[CT_A].vector.stride[roles->inner_a];
    params->inner_places[CT_B] = problem->fusion.prologue[CT_B].vector.stride[roles->inner_b];
    for (int d = 0; d < CT_SPATIAL; d++) {
        const int axis = CT_DEPTH + d;
        const ct_window window = ct_window_of(problem, d);
        /* A filter gradient's outputs are the taps, and it sums over the pixels. */
        const bool is_wgrad = problem->pass == CONVTUNE_WGRAD;
        params->windows[d] = (ct_safe_window){.size = b->size[axis],
                                              .b = b->stride[axis],
                                              .origin = -window.pad,
                                              .step = is_wgrad ? window.stride : window.dilation,
                                              .divisor = window.spread,
                                              .a_size = a->size[axis],
                                              .a_stride = a->stride[axis]};
        params->out[axis].position[d] = is_wgrad ? window.dilation : window.stride;
    }
}

static void describe_output(const ct_problem *problem, ct_safe_params *params)
{
    const ct_tensor *const a = ct_problem_a(problem), *const b = ct_problem_b(problem);
    const ct_tensor *const out = ct_problem_out(problem);
    const struct roles *const roles = &roles_by_pass[problem->pass];
    params->elements = ct_tensor_elements(out);
    for (int axis = 0; axis < CT_AXES; axis++) {
        params->out[axis].size = out->size[axis];
        params->out[axis].out = out->stride[axis];
        params->out[axis].bias = problem->has_bias ? problem->bias.stride[axis] : 0;
    }
    params->out[CT_OUTER].a = stride_along(a, roles->outer_a);
    params->out[CT_OUTER].b = stride_along(b, roles->outer_b);
    params->out[CT_GROUP].a = a->stride[CT_GROUP];
    params->out[CT_GROUP].b = b->stride[CT_GROUP];
    params->out[CT_CHANNEL].a = stride_along(a, roles->channel_a);
    params->out[CT_CHANNEL].b = stride_along(b, roles->channel_b);
    const int along[2][CT_CHANNEL + 1] = {{roles->outer_a, CT_GROUP, roles->channel_a},
                                          {roles->outer_b, CT_GROUP, roles->channel_b}};
    for (ct_role input = CT_A; input <= CT_B; input++)
        for (int axis = CT_OUTER; axis <= CT_CHANNEL; axis++)
            params->out[axis].places[input] =
                stride_along(&problem->fusion.prologue[input].vector, along[input][axis]);
}

/* So that neighbouring threads store neighbouring elements. The axes of any `sums` come last, in
 * the order of their memory. */
static void sort_by_output_stride(ct_safe_out_axis *axes, const ct_tensor *sums)
{
    ct_loops loops = {0};
    ct_safe_out_axis given[CT_AXES];
    memcpy(given, axes, sizeof given);
    for (int i = 0; i < CT_AXES; i++) {
        const bool is_kept = sums && sums->size[i] > 1;
        const int64_t rank = is_kept ? CT_MAX_EXTENT + CT_AXES - i : given[i].out;
        ct_loops_insert(&loops, (ct_loop){given[i].size, {rank}, .tag = i});
    }
    for (int i = 0; i < CT_AXES; i++)
        axes[i] = i < loops.count ? given[loops.at[i].tag] : (ct_safe_out_axis){.size = 1};
}

/* A warp for each element, if single threads would leave most of the device idle. */
static void choose_team(ct_safe_params *params, int64_t terms, int64_t resident_threads)
{
    int64_t longest = params->inner_size;
    params->team_axis = CT_SAFE_SUM_AXES - 1;
    for (int d = 0; d < CT_SPATIAL; d++) {
        if (params->windows[d].size > longest) {
            longest = params->windows[d].size;
            params->team_axis = d;
        }
    }
    if (terms >= 1024 && longest >= 16 && params->elements < resident_threads / 4)
        params->team_shift = WARP_SHIFT;
}

/* With `sums`, a chunk is one of their places. */
static void cut_chunks(const ct_cuda_device *device, const ct_tensor *sums, safe_launch *launch)
{
    ct_safe_params *const params = &launch->params;
    sort_by_output_stride(params->out, sums);
    if (sums) {
        params->chunks = ct_tensor_elements(sums);
        params->chunk_elements = params->elements / ct_max(params->chunks, 1);
    } else {
        params->chunk_elements = CT_SAFE_THREADS >> params->team_shift;
        params->chunks = ct_ceil_div(params->elements, params->chunk_elements);
    }
    const int64_t resident = (int64_t)device->sm_count * device->threads_per_sm;
    launch->blocks = ct_min(params->chunks, 8 * resident / CT_SAFE_THREADS);
}

/* Elements that one thread takes in turn, if the blocks are too few to hide that. */
static double turns_of(const ct_safe_params *params)
{
    return (double)ct_ceil_div(params->chunk_elements << params->team_shift, CT_SAFE_THREADS);
}

static void prepare_product(ct_kernel *kernel, safe_launch *launch)
{
    const ct_problem *const problem = kernel->problem;
    const ct_cuda_device *const device = ct_cuda(kernel->device);
    ct_safe_params *const params = &launch->params;
    launch->function = loaded_function(device, choose_kernel(problem));
    params->a_dtype = ct_problem_a(problem)->dtype;
    params->b_dtype = ct_problem_b(problem)->dtype;
    describe_sum(problem, params);
    describe_output(problem, params);
    const int64_t terms = ct_problem_terms(problem);
    choose_team(params, terms, (int64_t)device->sm_count * device->threads_per_sm);
    cut_chunks(device, problem->fusion.gate_norm ? &problem->fusion.sums : NULL, launch);

    const ct_rates *const rates = &kernel->device->rates;
    const double products = ct_problem_flops(problem) / 2 / device->sm_count;
    /* With its prologues, a term has up to ten loads in place of two. */
    const double loads = choose_kernel(problem) >= FUSED ? 3 : 1;
    const ct_work issuing = {{[CT_SAFE_PRODUCT] = loads * products}};
    const ct_work in_f64 = {{[CT_SAFE_F64_PRODUCT] = ct_problem_needs_f64(problem) ? products : 0}};
    const ct_work waiting = {
        {[CT_SAFE_WAIT] = turns_of(params) * (double)(terms >> params->team_shift)}};
    ct_work work = ct_work_overlap(rates, &issuing, &in_f64, 0);
    work = ct_work_overlap(rates, &work, &waiting, 0);
    work.count[CT_SAFE_OUTPUT] = (double)params->elements / device->sm_count;
    work.count[CT_CUDA_LAUNCH] = 1;
    ct_charge(kernel, &work);
}

static void prepare_sums(ct_kernel *kernel, safe_launch *launch)
{
    const ct_problem *const problem = kernel->problem;
    const ct_cuda_device *const device = ct_cuda(kernel->device);
    const ct_tensor *const summed =
        problem->fusion.statistics ? ct_problem_out(problem) : ct_problem_b(problem);
    ct_safe_params *const params = &launch->params;
    launch->function = loaded_function(device, SUMS + ct_problem_needs_f64(problem));
    params->a_dtype = summed->dtype;
    params->elements = ct_tensor_elements(summed);
    for (int axis = 0; axis < CT_AXES; axis++)
        params->out[axis] =
            (ct_safe_out_axis){.size = summed->size[axis],
                               .a = summed->stride[axis],
                               .out = summed->stride[axis],
                               .places = {problem->fusion.prologue[CT_B].vector.stride[axis]}};
    cut_chunks(device, &problem->fusion.sums, launch);

    const ct_work issuing = {{[CT_SAFE_OUTPUT] = (double)params->elements / device->sm_count}};
    const ct_work waiting = {{[CT_SAFE_WAIT] = turns_of(params)}};
    ct_work work = ct_work_overlap(&kernel->device->rates, &issuing, &waiting, 0);
    work.count[CT_CUDA_LAUNCH] = 1;
    ct_charge(kernel, &work);
}

static convtune_status prepare(ct_kernel *kernel, ct_error *error)
{
    (void)error;
    safe_state *const state = kernel->state;
    prepare_product(kernel, &state->product);
    if (kernel->problem->fusion.statistics || kernel->problem->fusion.has_bias_gradient)
        prepare_sums(kernel, &state->sums);
    return CONVTUNE_OK;
}

static convtune_status run_product(const ct_kernel *kernel, const safe_launch *launch,
                                   const ct_call *call, ct_error *error)
{
    const ct_problem *const problem = kernel->problem;
    ct_safe_params params = launch->params;
    params.a = call->a;
    params.b = call->b;
    params.epilogue = ct_cuda_make_epilogue(problem, call);
    for (ct_role input = CT_A; input <= CT_B; input++)
        params.prologue[input] = ct_cuda_make_prologue(problem, call, input);
    params.fusion = ct_cuda_make_fusion(problem, call, NULL);
    params.fusion.kind = CT_NO_TALLY; /* a gate always adds its terms */
    if (problem->fusion.gate_norm)
        params.results = ct_cuda_tally_results(problem, call);
    return ct_cuda_launch(ct_cuda(kernel->device), &launch->function,
                          (ct_cuda_grid){.x = launch->blocks}, &params, call->stream, error);
}

static convtune_status run_sums(const ct_kernel *kernel, const safe_launch *launch,
                                const ct_call *call, ct_error *error)
{
    const ct_problem *const problem = kernel->problem;
    ct_safe_params params = launch->params;
    params.a = problem->fusion.statistics ? call->out : call->b;
    params.prologue[CT_A] = ct_cuda_make_prologue(problem, call, CT_B);
    params.results = ct_cuda_tally_results(problem, call);
    return ct_cuda_after_output(ct_cuda_launch(ct_cuda(kernel->device), &launch->function,
                                               (ct_cuda_grid){.x = launch->blocks}, &params,
                                               call->stream, error),
                                error);
}

static convtune_status run(const ct_kernel *kernel, const ct_call *call, ct_error *error)
{
    const safe_state *const state = kernel->state;
    if (state->product.blocks > 0)
        CT_TRY(run_product(kernel, &state->product, call, error));
    return state->sums.blocks > 0 ? run_sums(kernel, &state->sums, call, error) : CONVTUNE_OK;
}

const ct_algorithm ct_cuda_safe = {
    .name = "cuda.safe",
    .version = 1,
    .device_kind = "cuda",
    .features = CT_BASIC_EPILOGUE | CT_WITH_FUSION,
    .traits = CT_KNOWN_GOOD | CT_DETERMINISTIC,
    .state_bytes = sizeof(safe_state),
    .prepare = prepare,
    .run = run,
};
