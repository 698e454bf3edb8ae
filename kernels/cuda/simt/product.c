/* Works out the axes of m and k for a pass, and the cheapest way to walk each tensor. */
#include "kernels/cuda/simt/product.h"

#include "core/geometry.h"
#include "core/loops.h"
#include "core/operands.h"

/* The strides of an axis: in A, in the other tensor that it moves in, and in A's position along
 * dimension tag - 1. Without a tag it moves no position that has to be tested. */
enum { IN_A, IN_OTHER, IN_POSITION };

/* Axes 0 to 2 start out as the spatial ones. */
enum { FREE_AXIS = CT_SPATIAL };

typedef struct product {
    ct_loop m[CT_SIMT_AXES], k[CT_SIMT_AXES];
    int64_t n, b_column, out_column, bias_column;
    int64_t a_origin, b_origin, out_origin;
    int64_t position_origin[CT_SPATIAL], position_limit[CT_SPATIAL];
} product;

/* Sets the pixels and taps of one phase along dimension d. */
static void set_dimension(const ct_problem *problem, int d, ct_phase phase, product *p)
{
    const bool is_wgrad = problem->pass == CONVTUNE_WGRAD;
    const int at = CT_DEPTH + d;
    const int64_t a = ct_problem_a(problem)->stride[at], size = ct_problem_a(problem)->size[at];
    const int64_t pixel = (is_wgrad ? &problem->y : ct_problem_out(problem))->stride[at];
    const int64_t tap = problem->w.stride[at];
    const ct_taps taps = phase.taps;
    const int64_t lowest = ct_taps_ascending(taps).source;
    const int64_t highest = lowest + (taps.count - 1) * ct_abs(taps.source_step) +
                            (phase.count - 1) * phase.source_step;
    const int tag = lowest < 0 || highest >= size ? d + 1 : 0;
    const int64_t tested = tag != 0;
    (is_wgrad ? p->k : p->m)[d] = (ct_loop){
        phase.count, {phase.source_step * a, phase.step * pixel, phase.source_step * tested}, tag};
    (is_wgrad ? p->m : p->k)[d] = (ct_loop){
        taps.count, {taps.source_step * a, taps.step * tap, taps.source_step * tested}, tag};
    p->position_origin[d] = taps.source * tested;
    p->position_limit[d] = size;
    p->a_origin += taps.source * a;
    /* Both are 0 but in a data gradient. */
    p->b_origin += taps.first * tap;
    p->out_origin += phase.first * pixel;
}

static product describe(const ct_problem *problem, int64_t number)
{
    const ct_tensor *const a = ct_problem_a(problem), *const b = ct_problem_b(problem);
    const ct_tensor *const out = ct_problem_out(problem);
    /* The axes of the tensors that m's free axis, k's free axis and n run along. */
    const bool is_wgrad = problem->pass == CONVTUNE_WGRAD;
    const int m_axis = is_wgrad ? CT_CHANNEL : CT_OUTER, a_sum = is_wgrad ? CT_OUTER : CT_CHANNEL;
    const int b_sum = problem->pass == CONVTUNE_FWD ? CT_CHANNEL : CT_OUTER;
    const int b_n = problem->pass == CONVTUNE_FWD ? CT_OUTER : CT_CHANNEL;
    const int out_n = is_wgrad ? CT_OUTER : CT_CHANNEL;

    product p = {.n = out->size[out_n],
                 .b_column = b->stride[b_n],
                 .out_column = out->stride[out_n],
                 .bias_column = problem->has_bias ? problem->bias.stride[out_n] : 0};
    p.m[FREE_AXIS] =
        (ct_loop){.count = a->size[m_axis], .stride = {a->stride[m_axis], out->stride[m_axis]}};
    p.k[FREE_AXIS] =
        (ct_loop){.count = a->size[a_sum], .stride = {a->stride[a_sum], b->stride[b_sum]}};
    for (int d = 0; d < CT_SPATIAL; d++) {
        set_dimension(problem, d, ct_phase_of(problem, d, number % ct_phases_along(problem, d)),
                      &p);
        number /= ct_phases_along(problem, d);
    }
    return p;
}

/* Puts the axes in the order of A's memory, and joins those that are one run in both tensors. */
static void simplify(ct_loop *axes)
{
    ct_loops loops = {0};
    for (int i = 0; i < CT_SIMT_AXES; i++)
        ct_loops_insert(&loops, axes[i]);
    ct_loops_merge(&loops);
    ct_loops_fill(&loops, CT_SIMT_AXES);
    memcpy(axes, loops.at, CT_SIMT_AXES * sizeof *axes);
}

/* One tensor's view of m, n or k. */
typedef struct side {
    int64_t size, stride;  /* of the fastest axis */
    bool is_tested;        /* that axis moves the position */
    int64_t other_strides; /* of the other axes, ORed together */
} side;

static side view(const ct_loop *axes, int tensor)
{
    side seen = {axes->count, axes->stride[tensor], tensor == IN_A && axes->tag, 0};
    for (int i = 1; i < CT_SIMT_AXES; i++)
        seen.other_strides |= axes[i].stride[tensor];
    return seen;
}

/* Only A is tested for padding, so in the output a plane's rows may join where in A they cannot. */
static side view_output(const ct_loop *axes)
{
    ct_loops loops = {.count = CT_SIMT_AXES};
    for (int i = 0; i < CT_SIMT_AXES; i++)
        loops.at[i] = (ct_loop){axes[i].count, {[IN_OTHER] = axes[i].stride[IN_OTHER]}, 0};
    ct_loops_merge(&loops);
    ct_loops_fill(&loops, CT_SIMT_AXES);
    return view(loops.at, IN_OTHER);
}

/* About the elements that a walk passes over for each one that it wants. */
static double spread(side along)
{
    return along.size <= 1 ? 1e30 : (double)ct_abs(along.stride) * 8 / ct_min(along.size, 8);
}

static ct_simt_walk choose_walk(side first, side second, int64_t starts)
{
    const bool along_first = spread(first) < spread(second);
    const side along = along_first ? first : second, across = along_first ? second : first;
    const int64_t steps = starts | along.size | along.other_strides | across.other_strides |
                          (across.size > 1 ? across.stride : 0);
    return (ct_simt_walk){along_first, along.stride == 1 && !along.is_tested && steps % 4 == 0};
}

static ct_simt_index narrow(const ct_loop *axes)
{
    ct_simt_index index = {.count = 1};
    for (int i = 0; i < CT_SIMT_AXES; i++) {
        index.count *= (int)axes[i].count;
        index.axes[i].size = ct_make_divisor(ct_max(axes[i].count, 1));
        index.axes[i].a = (uint32_t)axes[i].stride[IN_A];
        index.axes[i].other = (uint32_t)axes[i].stride[IN_OTHER];
        if (axes[i].tag)
            index.axes[i].position[axes[i].tag - 1] = (uint32_t)axes[i].stride[IN_POSITION];
    }
    return index;
}

/* The free axis's index, within axes that simplify() has yet to sort. */
static ct_simt_digit free_digit(const ct_loop *axes, int64_t stride)
{
    int64_t below = 1;
    for (int i = 0; i < FREE_AXIS; i++)
        if (ct_abs(axes[i].stride[IN_A]) <= ct_abs(axes[FREE_AXIS].stride[IN_A]))
            below *= ct_max(axes[i].count, 1);
    return (ct_simt_digit){ct_make_divisor(below), ct_make_divisor(axes[FREE_AXIS].count),
                           (int)stride};
}

static ct_simt_prologue describe_prologue(const ct_problem *problem, const product *p,
                                          ct_role input)
{
    const int64_t *const stride = problem->fusion.prologue[input].vector.stride;
    const bool is_wgrad = problem->pass == CONVTUNE_WGRAD;
    const ct_simt_digit of_n = {ct_make_divisor(1), ct_make_divisor(p->n), (int)stride[CT_CHANNEL]};
    return (ct_simt_prologue){
        .across = input == CT_A ? free_digit(p->m, stride[is_wgrad ? CT_CHANNEL : CT_OUTER]) : of_n,
        .term = free_digit(p->k, stride[is_wgrad ? CT_OUTER : CT_CHANNEL]),
        .group_places = (int)stride[CT_GROUP]};
}

ct_simt_params ct_simt_product(const ct_problem *problem, int64_t number)
{
    product p = describe(problem, number);
    const product unsorted = p;
    simplify(p.m);
    simplify(p.k);
    const ct_tensor *const out = ct_problem_out(problem);
    ct_simt_params params = {
        .m = narrow(p.m),
        .k = narrow(p.k),
        .n = ct_make_divisor(p.n),
        .groups = (int)out->size[CT_GROUP],
        .a_origin = (uint32_t)p.a_origin,
        .b_origin = (uint32_t)p.b_origin,
        .out_origin = (uint32_t)p.out_origin,
        .a_group = (int)ct_problem_a(problem)->stride[CT_GROUP],
        .b_group = (int)ct_problem_b(problem)->stride[CT_GROUP],
        .out_group = (int)out->stride[CT_GROUP],
        .bias_group = problem->has_bias ? (int)problem->bias.stride[CT_GROUP] : 0,
        .b_column = (int)p.b_column,
        .out_column = (int)p.out_column,
        .bias_column = (int)p.bias_column,
    };
    for (int d = 0; d < CT_SPATIAL; d++) {
        params.position_origin[d] = (uint32_t)p.position_origin[d];
        params.position_limit[d] = (uint32_t)p.position_limit[d];
    }
    for (ct_role input = CT_A; input <= CT_B; input++)
        if (ct_has_prologue(&problem->fusion.prologue[input]))
            params.prologue[input] = describe_prologue(problem, &unsorted, input);
    const side b_columns = {p.n, p.b_column, false, 0}, out_columns = {p.n, p.out_column, false, 0};
    params.a_walk = choose_walk(view(p.m, IN_A), view(p.k, IN_A), p.a_origin | params.a_group);
    params.b_walk = choose_walk(b_columns, view(p.k, IN_OTHER), p.b_origin | params.b_group);
    params.out_walk = choose_walk(view_output(p.m), out_columns, p.out_origin | params.out_group);
    params.out_walk.is_vector &= out->dtype == ct_problem_a(problem)->dtype;
    return params;
}
