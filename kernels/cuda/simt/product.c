/* Works out the axes of m and k for a pass, and the cheapest way to walk each tensor. */
#include "kernels/cuda/simt/product.h"

typedef struct axis {
    int64_t size, a, other;
    int64_t position[CT_SPATIAL];
} axis;

/* Axes 0 to 2 start out as the spatial ones. */
enum { FREE_AXIS = CT_SPATIAL };

typedef struct product {
    axis m[CT_SIMT_AXES], k[CT_SIMT_AXES];
    int64_t n, b_column, out_column, bias_column;
    int64_t a_origin, b_origin, out_origin;
    int64_t position_origin[CT_SPATIAL], position_limit[CT_SPATIAL];
} product;

/* Sets dimension d of a data gradient for the input indices phase, phase + stride, ... */
static void set_phase(const ct_problem *problem, int d, int64_t phase, product *p)
{
    const int at = CT_DEPTH + d;
    const int64_t stride = problem->stride[d], dilation = problem->dilation[d];
    const int64_t shifted = phase + problem->pad_low[d], filter = problem->w.size[at];
    const int64_t common = ct_gcd(stride, dilation), tap_step = stride / common;
    int64_t tap = 0;
    while (tap < filter && (shifted - tap * dilation) % stride != 0)
        tap++;
    p->m[d].size = ct_ceil_div(problem->x.size[at] - phase, stride);
    p->m[d].other = stride * problem->x.stride[at];
    p->m[d].position[d] = 1;
    p->k[d].size = ct_ceil_div(filter - tap, tap_step);
    p->k[d].other = tap_step * problem->w.stride[at];
    p->k[d].position[d] = -dilation / common;
    p->position_origin[d] = (shifted - tap * dilation) / stride;
    p->out_origin += phase * problem->x.stride[at];
    p->b_origin += tap * problem->w.stride[at];
}

static void set_window(const ct_problem *problem, int d, product *p)
{
    const int at = CT_DEPTH + d;
    axis *const pixel = problem->pass == CONVTUNE_FWD ? &p->m[d] : &p->k[d];
    axis *const tap = problem->pass == CONVTUNE_FWD ? &p->k[d] : &p->m[d];
    pixel->size = problem->y.size[at];
    pixel->other = problem->y.stride[at];
    pixel->position[d] = problem->stride[d];
    tap->size = problem->w.size[at];
    tap->other = problem->w.stride[at];
    tap->position[d] = problem->dilation[d];
    p->position_origin[d] = -problem->pad_low[d];
}

/* Turns positions into offsets, and stops testing a dimension that never leaves the tensor. */
static void bind_dimension(const ct_tensor *a, int d, product *p)
{
    const int64_t stride = a->stride[CT_DEPTH + d], origin = p->position_origin[d];
    axis *const m = &p->m[d], *const k = &p->k[d];
    m->a = m->position[d] * stride;
    k->a = k->position[d] * stride;
    p->a_origin += origin * stride;
    p->position_limit[d] = a->size[CT_DEPTH + d];
    const int64_t k_reach = (k->size - 1) * k->position[d];
    const int64_t highest = origin + (m->size - 1) * m->position[d] + ct_max(k_reach, 0);
    if (origin + ct_min(k_reach, 0) >= 0 && highest < p->position_limit[d])
        p->position_origin[d] = m->position[d] = k->position[d] = 0;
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
    p.m[FREE_AXIS] = (axis){a->size[m_axis], a->stride[m_axis], out->stride[m_axis], {0}};
    p.k[FREE_AXIS] = (axis){a->size[a_sum], a->stride[a_sum], b->stride[b_sum], {0}};
    for (int d = 0; d < CT_SPATIAL; d++) {
        if (problem->pass == CONVTUNE_DGRAD)
            set_phase(problem, d, number % ct_phases_along(problem, d), &p);
        else
            set_window(problem, d, &p);
        number /= ct_phases_along(problem, d);
        bind_dimension(a, d, &p);
    }
    return p;
}

static bool moves_position(const axis *along)
{
    return along->position[0] || along->position[1] || along->position[2];
}

static int64_t sort_key(const axis *along)
{
    return along->size <= 1 ? INT64_MAX : ct_abs(along->a);
}

/* Puts the axes in the order of A's memory, and joins those that are one run in both tensors. */
static void simplify(axis *axes)
{
    for (int i = 1; i < CT_SIMT_AXES; i++) {
        const axis moved = axes[i];
        int j = i;
        for (; j > 0 && sort_key(&axes[j - 1]) > sort_key(&moved); j--)
            axes[j] = axes[j - 1];
        axes[j] = moved;
    }
    for (int i = CT_SIMT_AXES - 1; i > 0; i--) {
        axis *const fast = &axes[i - 1], *const slow = &axes[i];
        if (slow->size > 1 && !moves_position(fast) && !moves_position(slow) &&
            slow->a == fast->size * fast->a && slow->other == fast->size * fast->other) {
            fast->size *= slow->size;
            memmove(slow, slow + 1, (size_t)(CT_SIMT_AXES - 1 - i) * sizeof *slow);
            axes[CT_SIMT_AXES - 1] = (axis){.size = 1};
        }
    }
}

/* One tensor's view of m, n or k. */
typedef struct side {
    int64_t size, stride;  /* of the fastest axis */
    bool is_tested;        /* that axis moves the position */
    int64_t other_strides; /* of the other axes, ORed together */
} side;

static side view(const axis *axes, bool in_a)
{
    side seen = {axes->size, in_a ? axes->a : axes->other, in_a && moves_position(axes), 0};
    for (int i = 1; i < CT_SIMT_AXES; i++)
        seen.other_strides |= axes[i].size <= 1 ? 0 : in_a ? axes[i].a : axes[i].other;
    return seen;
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

static ct_simt_index narrow(const axis *axes)
{
    ct_simt_index index = {.count = 1};
    for (int i = 0; i < CT_SIMT_AXES; i++) {
        index.count *= (int)axes[i].size;
        index.axes[i].size = ct_make_divisor(ct_max(axes[i].size, 1));
        index.axes[i].a = (uint32_t)axes[i].a;
        index.axes[i].other = (uint32_t)axes[i].other;
        for (int d = 0; d < CT_SPATIAL; d++)
            index.axes[i].position[d] = (uint32_t)axes[i].position[d];
    }
    return index;
}

ct_simt_params ct_simt_product(const ct_problem *problem, int64_t number)
{
    product p = describe(problem, number);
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
    const side b_columns = {p.n, p.b_column, false, 0}, out_columns = {p.n, p.out_column, false, 0};
    params.a_walk = choose_walk(view(p.m, true), view(p.k, true), p.a_origin | params.a_group);
    params.b_walk = choose_walk(b_columns, view(p.k, false), p.b_origin | params.b_group);
    params.out_walk = choose_walk(view(p.m, false), out_columns, p.out_origin | params.out_group);
    params.out_walk.is_vector &= out->dtype == ct_problem_a(problem)->dtype;
    return params;
}
