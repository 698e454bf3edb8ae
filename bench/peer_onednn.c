/* oneDNN as a peer.
 *
 * It computes from and to the caller's layouts, as convtune does, but may work in any layout in
 * between: the reorders are then part of the timed call. There are three such routes, and the
 * fastest on each problem stands for oneDNN. */
#include "peer.h"

#include <dnnl.h>
#include <dnnl_debug.h>
#include <math.h>
#include <omp.h>
#include <stdlib.h>
#include <string.h>

enum { A, B, OUT, OPERANDS };
enum { FREE_FILTER, FREE_ALL, FREE_NONE, ROUTES }; /* whose layouts oneDNN may choose */

static dnnl_engine_t engine;
static dnnl_stream_t stream;

typedef struct operand {
    int argument; /* oneDNN's name for it */
    dnnl_memory_t given;
    dnnl_memory_t inner; /* these two are NULL if oneDNN works in the given layout */
    dnnl_primitive_t reorder;
} operand;

typedef struct route {
    operand operands[OPERANDS];
    dnnl_primitive_t primitive;
    peer_note name;
} route;

static const char *start(int threads)
{
    static peer_note version;
    omp_set_num_threads(threads);
    if (dnnl_engine_create(&engine, dnnl_cpu, 0) == dnnl_success)
        dnnl_stream_create(&stream, engine, dnnl_stream_default_flags);
    const dnnl_version_t *number = dnnl_version();
    snprintf(version.text, sizeof version.text, "oneDNN %d.%d.%d %s", number->major, number->minor,
             number->patch, dnnl_cpu_isa2str(dnnl_get_effective_cpu_isa()));
    return version.text;
}

/* ---- Describing the problem ------------------------------------------------------------------ */

static int filter_operand(const convtune_problem_info *problem)
{
    return problem->pass == CONVTUNE_WGRAD ? OUT : B;
}

/* oneDNN recognizes a layout by all its strides, so a dimension of size 1 gets the stride that it
 * would have when packed. `innermost` is the dimension that the layout moves to the end. */
static void fill_unit_strides(int rank, const dnnl_dims_t sizes, dnnl_dims_t strides, int innermost)
{
    dnnl_dim_t extent = 1;
    for (int position = rank - 1; position >= 0; position--) {
        const int d = position == rank - 1 ? innermost : position + (position >= innermost);
        if (sizes[d] == 1)
            strides[d] = extent;
        extent = strides[d] * sizes[d];
    }
}

/* NULL if oneDNN cannot describe it. */
static dnnl_memory_desc_t describe(const convtune_problem_info *problem, int which, bool any_layout)
{
    static const dnnl_data_type_t types[] = {[CONVTUNE_F32] = dnnl_f32,
                                             [CONVTUNE_F16] = dnnl_f16,
                                             [CONVTUNE_BF16] = dnnl_bf16,
                                             [CONVTUNE_F64] = dnnl_f64};
    const convtune_tensor_info *tensor = which == A   ? problem->a
                                         : which == B ? problem->b
                                                      : problem->out;
    const convtune_conv *conv = problem->conv;
    const int grouped = conv && conv->groups > 1 && which == filter_operand(problem);
    const int rank = tensor->rank + grouped;
    dnnl_dims_t sizes = {0}, strides = {0};
    for (int d = 0; d < tensor->rank; d++) {
        if (tensor->sizes[d] > 1 && tensor->strides[d] <= 0)
            return NULL;
        sizes[d + grouped] = tensor->sizes[d];
        strides[d + grouped] = tensor->strides[d];
    }
    if (grouped) {
        sizes[0] = conv->groups;
        sizes[1] /= conv->groups;
        strides[0] = strides[1] * sizes[1];
    }
    const bool moved = conv ? conv->layout == CONVTUNE_NHWC
                            : (which == A && problem->gemm->transpose_a) ||
                                  (which == B && problem->gemm->transpose_b);
    fill_unit_strides(rank, sizes, strides, moved ? 1 + grouped : rank - 1);

    dnnl_memory_desc_t result = NULL;
    if (any_layout)
        dnnl_memory_desc_create_with_tag(&result, rank, sizes, types[tensor->dtype],
                                         dnnl_format_tag_any);
    else
        dnnl_memory_desc_create_with_strides(&result, rank, sizes, types[tensor->dtype], strides);
    return result;
}

static dnnl_primitive_desc_t describe_convolution(const convtune_conv *conv,
                                                  dnnl_memory_desc_t const tensors[OPERANDS])
{
    dnnl_memory_desc_t x = tensors[conv->pass == CONVTUNE_DGRAD ? OUT : A];
    dnnl_memory_desc_t w = tensors[conv->pass == CONVTUNE_WGRAD ? OUT : B];
    dnnl_memory_desc_t y = tensors[conv->pass == CONVTUNE_FWD     ? OUT
                                   : conv->pass == CONVTUNE_DGRAD ? A
                                                                  : B];
    dnnl_dims_t stride = {0}, gaps = {0}, low = {0}, high = {0};
    for (int d = 0; d < conv->rank; d++) {
        stride[d] = conv->stride[d];
        gaps[d] = conv->dilation[d] - 1;
        low[d] = conv->pad[d];
        high[d] = conv->pad_high[d];
    }
    const dnnl_alg_kind_t any = dnnl_convolution_auto;
    dnnl_primitive_desc_t forward = NULL, backward = NULL;
    dnnl_convolution_forward_primitive_desc_create(&forward, engine, dnnl_forward_training, any, x,
                                                   w, NULL, y, stride, gaps, low, high, NULL);
    if (conv->pass == CONVTUNE_FWD)
        return forward;
    if (conv->pass == CONVTUNE_DGRAD)
        dnnl_convolution_backward_data_primitive_desc_create(
            &backward, engine, any, x, w, y, stride, gaps, low, high, forward, NULL);
    else
        dnnl_convolution_backward_weights_primitive_desc_create(
            &backward, engine, any, x, w, NULL, y, stride, gaps, low, high, forward, NULL);
    dnnl_primitive_desc_destroy(forward);
    return backward;
}

static dnnl_primitive_desc_t describe_operation(const convtune_problem_info *problem, int freedom)
{
    dnnl_memory_desc_t tensors[OPERANDS];
    for (int which = 0; which < OPERANDS; which++)
        tensors[which] = describe(problem, which,
                                  freedom == FREE_ALL ||
                                      (freedom == FREE_FILTER && which == filter_operand(problem)));
    dnnl_primitive_desc_t operation = NULL;
    if (tensors[A] && tensors[B] && tensors[OUT]) {
        if (problem->conv)
            operation = describe_convolution(problem->conv, tensors);
        else
            dnnl_matmul_primitive_desc_create(&operation, engine, tensors[A], tensors[B], NULL,
                                              tensors[OUT], NULL);
    }
    for (int which = 0; which < OPERANDS; which++)
        dnnl_memory_desc_destroy(tensors[which]);
    return operation;
}

/* ---- Routes ---------------------------------------------------------------------------------- */

static void release(void *prepared)
{
    route *r = prepared;
    if (!r)
        return;
    for (int which = 0; which < OPERANDS; which++) {
        dnnl_primitive_destroy(r->operands[which].reorder);
        dnnl_memory_destroy(r->operands[which].inner);
        dnnl_memory_destroy(r->operands[which].given);
    }
    dnnl_primitive_destroy(r->primitive);
    free(r);
}

static bool add_reorder(operand *o, const_dnnl_memory_desc_t given, const_dnnl_memory_desc_t inner,
                        bool is_output)
{
    dnnl_primitive_desc_t reorder = NULL;
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): oneDNN's own constant */
    const bool ok = !dnnl_memory_create(&o->inner, inner, engine, DNNL_MEMORY_ALLOCATE) &&
                    !dnnl_reorder_primitive_desc_create(&reorder, is_output ? inner : given, engine,
                                                        is_output ? given : inner, engine, NULL) &&
                    !dnnl_primitive_create(&o->reorder, reorder);
    dnnl_primitive_desc_destroy(reorder);
    return ok;
}

static bool bind_operand(route *r, const convtune_problem_info *problem, int which,
                         const_dnnl_primitive_desc_t operation, const void *data)
{
    static const int arguments[][OPERANDS] = {
        [CONVTUNE_FWD] = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST},
        [CONVTUNE_DGRAD] = {DNNL_ARG_DIFF_DST, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_SRC},
        [CONVTUNE_WGRAD] = {DNNL_ARG_SRC, DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_WEIGHTS}};
    operand *o = &r->operands[which];
    o->argument = arguments[problem->pass][which];
    const_dnnl_memory_desc_t inner =
        dnnl_primitive_desc_query_md(operation, dnnl_query_exec_arg_md, o->argument);
    dnnl_memory_desc_t given = describe(problem, which, false);
    const bool ok =
        !dnnl_memory_create(&o->given, given, engine, (void *)data) &&
        (dnnl_memory_desc_equal(given, inner) || add_reorder(o, given, inner, which == OUT));
    dnnl_memory_desc_destroy(given);
    return ok;
}

static route *create_route(const convtune_problem_info *problem, const convtune_run_args *tensors,
                           int freedom)
{
    dnnl_primitive_desc_t operation = describe_operation(problem, freedom);
    route *r = operation ? calloc(1, sizeof *r) : NULL;
    if (r && bind_operand(r, problem, A, operation, tensors->a) &&
        bind_operand(r, problem, B, operation, tensors->b) &&
        bind_operand(r, problem, OUT, operation, tensors->out) &&
        !dnnl_primitive_create(&r->primitive, operation)) {
        const char *kernel = "";
        dnnl_primitive_desc_query(operation, dnnl_query_impl_info_str, 0, (void *)&kernel);
        snprintf(r->name.text, sizeof r->name.text, "%s%s%s%s", kernel,
                 r->operands[A].reorder ? "+reorder_a" : "",
                 r->operands[B].reorder ? "+reorder_b" : "",
                 r->operands[OUT].reorder ? "+reorder_out" : "");
    } else {
        release(r);
        r = NULL;
    }
    dnnl_primitive_desc_destroy(operation);
    return r;
}

static bool reorder(const operand *o, dnnl_memory_t from, dnnl_memory_t to)
{
    const dnnl_exec_arg_t arguments[] = {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}};
    return !o->reorder || !dnnl_primitive_execute(o->reorder, stream, 2, arguments);
}

static bool run(void *prepared)
{
    const route *r = prepared;
    const operand *o = r->operands;
    dnnl_exec_arg_t arguments[OPERANDS];
    for (int which = 0; which < OPERANDS; which++)
        arguments[which] =
            (dnnl_exec_arg_t){o[which].argument, o[which].inner ? o[which].inner : o[which].given};
    return reorder(&o[A], o[A].given, o[A].inner) && reorder(&o[B], o[B].given, o[B].inner) &&
           !dnnl_primitive_execute(r->primitive, stream, OPERANDS, arguments) &&
           reorder(&o[OUT], o[OUT].inner, o[OUT].given) && !dnnl_stream_wait(stream);
}

/* The best of a few runs. The first also faults pages in, so it must lose by more to be last. */
static double time_route(route *r, double to_beat)
{
    double best = INFINITY;
    for (int trial = 0; trial < 4; trial++) {
        const double begin = omp_get_wtime();
        if (!run(r))
            return INFINITY;
        best = fmin(best, omp_get_wtime() - begin);
        if (best > 1e-3 && best > to_beat * (trial == 0 ? 10 : 1.5))
            break;
    }
    return best;
}

/* Drops a repeat, and oneDNN's reference loops, which can take minutes, if it has anything else. */
static void drop_needless(route *routes[ROUTES])
{
    for (int i = 0; i < ROUTES; i++)
        for (int j = 0; j < ROUTES && routes[i]; j++) {
            if (j == i || !routes[j])
                continue;
            const char *name = routes[i]->name.text, *other = routes[j]->name.text;
            if (strcmp(name, other) == 0 || strncmp(name, "ref", 3) == 0) {
                release(routes[i]);
                routes[i] = NULL;
            }
        }
}

static void *prepare(const convtune_problem_info *problem, const convtune_run_args *tensors,
                     peer_note *note)
{
    if (peer_has_epilogue(problem))
        return peer_decline(note, "the bench gives oneDNN no bias or activation");
    route *routes[ROUTES];
    for (int freedom = 0; freedom < ROUTES; freedom++)
        routes[freedom] = stream ? create_route(problem, tensors, freedom) : NULL;
    drop_needless(routes);
    const bool contested = !!routes[0] + !!routes[1] + !!routes[2] > 1;

    route *best = NULL;
    double best_seconds = INFINITY;
    for (int i = 0; i < ROUTES; i++) {
        const double seconds = !routes[i]  ? INFINITY
                               : contested ? time_route(routes[i], best_seconds)
                                           : 0;
        release(seconds < best_seconds ? best : routes[i]);
        if (seconds < best_seconds) {
            best = routes[i];
            best_seconds = seconds;
        }
    }
    if (!best)
        return peer_decline(note, "oneDNN has no kernel for this problem on this CPU");
    *note = best->name;
    return best;
}

const peer onednn_peer = {"onednn", start, prepare, run, release};
