/* Uneven data. Most kinds start from random values and paint a few boxes over them, so that a large
 * problem stays on a guarded kernel's fast path, and the oracle knows where to look. */
#include "autotune/verify/uneven.h"

#include "autotune/verify/ranges.h"

#include <math.h>

enum { A, B };

typedef struct canvas {
    const ct_problem *problem;
    const ct_tensor *tensors[2];
    void *data[2];
    uint64_t random;
    ct_landmarks landmarks;
} canvas;

static const ct_brush eraser = {.is_constant = true};

static int64_t between(canvas *on, int64_t low, int64_t high)
{
    return ct_random_between(&on->random, low, high);
}

static bool one_in(canvas *on, int count) { return between(on, 1, count) == 1; }

static ct_brush random_up_to(int64_t exponent)
{
    return (ct_brush){.kind = CT_DATA_RANDOM, .scale = ldexp(1, (int)exponent)};
}

static ct_limits limits(const canvas *on, int which)
{
    return ct_limits_of(on->tensors[which]->dtype);
}

static bool is_filter(const canvas *on, int which) { return on->tensors[which] == &on->problem->w; }

/* The axis of the filter along which outputs differ, or the channels of any other tensor. */
static int kept_axis(const canvas *on, int which)
{
    return is_filter(on, which) && on->problem->pass == CONVTUNE_FWD ? CT_OUTER : CT_CHANNEL;
}

/* A sum has at most 2 to this power of terms. */
static int term_bits(const canvas *on) { return ilogb((double)ct_problem_terms(on->problem)) + 1; }

/* ---- Boxes ----------------------------------------------------------------------------------- */

static ct_box all_of(const canvas *on, int which) { return ct_whole_box(on->tensors[which]); }

/* Cuts a whole axis down to `length`, often at an end, where padding and partial tiles are. */
static void narrow(canvas *on, ct_box *box, int axis, int64_t length)
{
    const int64_t room = ct_max(box->end[axis] - length, 0), where = between(on, 0, 5);
    box->first[axis] = where == 0 ? 0 : where == 1 ? room : between(on, 0, room);
    box->end[axis] += box->first[axis] - room;
}

static ct_box an_element(canvas *on, int which)
{
    ct_box box = all_of(on, which);
    for (int axis = 0; axis < CT_AXES; axis++)
        narrow(on, &box, axis, 1);
    return box;
}

static ct_box a_corner(canvas *on, int which)
{
    ct_box box = an_element(on, which);
    for (int axis = CT_DEPTH; axis < CT_AXES; axis++) {
        box.first[axis] = one_in(on, 2) ? 0 : on->tensors[which]->size[axis] - 1;
        box.end[axis] = box.first[axis] + 1;
    }
    return box;
}

static ct_box a_channel(canvas *on, int which)
{
    ct_box box = all_of(on, which);
    narrow(on, &box, CT_GROUP, 1);
    narrow(on, &box, kept_axis(on, which), 1);
    return box;
}

/* All channels of a part of one image, a little larger than the filter's reach; of a filter, one
 * channel. */
static ct_box a_patch(canvas *on, int which)
{
    if (is_filter(on, which))
        return a_channel(on, which);
    ct_box box = all_of(on, which);
    narrow(on, &box, CT_OUTER, 1);
    for (int d = 0, axis = CT_DEPTH; d < CT_SPATIAL; d++, axis++) {
        const int64_t reach = (on->problem->w.size[axis] - 1) * on->problem->dilation[d] + 1;
        narrow(on, &box, axis, ct_min(reach + between(on, 0, 4), box.end[axis] * 2 / 3 + 1));
    }
    return box;
}

/* One along which the tensor has more than one element, if there is any. */
static int a_spatial_axis(canvas *on, int which)
{
    const int start = (int)between(on, 0, CT_SPATIAL - 1);
    for (int i = 0; i < CT_SPATIAL; i++)
        if (on->tensors[which]->size[CT_DEPTH + (start + i) % CT_SPATIAL] > 1)
            return CT_DEPTH + (start + i) % CT_SPATIAL;
    return CT_WIDTH;
}

static void paint(canvas *on, int which, ct_box box, ct_brush brush)
{
    void *data = on->data[which];
    const ct_tensor view = ct_box_view(on->tensors[which], &box, &data);
    /* An even seed for one input and an odd one for the other keep their periods apart. */
    ct_paint(&view, data, brush, 2 * ct_next_random(&on->random) + (uint64_t)which);
}

static void note(canvas *on, int which, ct_box box)
{
    if (on->landmarks.count < CT_MOST_FEATURES)
        on->landmarks.at[on->landmarks.count++] = (struct ct_feature){which == B, box};
}

static void add_feature(canvas *on, int which, ct_box box, ct_brush brush)
{
    paint(on, which, box, brush);
    note(on, which, box);
}

static void paint_both(canvas *on, ct_brush for_a, ct_brush for_b)
{
    paint(on, A, all_of(on, A), for_a);
    paint(on, B, all_of(on, B), for_b);
}

/* ---- The kinds ------------------------------------------------------------------------------- */

static ct_brush constant_near(canvas *on, int which, int64_t exponent)
{
    const double fraction = (double)between(on, 600, 999) / 1000;
    const double size = ldexp(fraction, (int)ct_min(exponent, limits(on, which).highest));
    return (ct_brush){.is_constant = true, .scale = one_in(on, 2) ? size : -size};
}

/* From just above where a guard would notice, to the no-data fills of -9999 and 1e20. */
static void add_spikes(canvas *on)
{
    add_feature(on, A, an_element(on, A), constant_near(on, A, between(on, 5, 12)));
    add_feature(on, A, an_element(on, A), constant_near(on, A, between(on, 13, 40)));
    const int64_t fill_bits = one_in(on, 2) ? 0 : one_in(on, 2) ? 14 : 66;
    if (fill_bits)
        add_feature(on, A, a_patch(on, A), constant_near(on, A, fill_bits));
    if (one_in(on, 2))
        add_feature(on, B, an_element(on, B), constant_near(on, B, between(on, 5, 30)));
    /* What lies inside an image is among the terms of every tap, and so excuses their errors. */
    if (on->problem->pass == CONVTUNE_WGRAD)
        add_feature(on, A, a_corner(on, A), constant_near(on, A, fill_bits + between(on, 16, 24)));
}

/* For a filter gradient: channels that are live only on opposite sides of a line, so that they meet
 * under some taps or none. */
static void keep_apart(canvas *on)
{
    const int axis = a_spatial_axis(on, B), d = axis - CT_DEPTH;
    ct_box of_x = all_of(on, A), of_y = all_of(on, B);
    narrow(on, &of_x, CT_CHANNEL, between(on, 1, of_x.end[CT_CHANNEL] / 2 + 1));
    narrow(on, &of_y, CT_CHANNEL, between(on, 1, of_y.end[CT_CHANNEL] / 2 + 1));
    of_y.end[axis] = (of_y.end[axis] + 1) / 2;
    const int64_t line = of_y.end[axis] * on->problem->stride[d] - on->problem->pad_low[d];
    of_x.first[axis] = ct_max(ct_min(line + between(on, 0, 1), of_x.end[axis] - 1), 0);
    add_feature(on, A, of_x, eraser);
    add_feature(on, B, of_y, eraser);
}

/* Holes in random values, or islands of them among zeros. */
static void add_masks(canvas *on)
{
    const bool has_islands = one_in(on, 3);
    if (has_islands)
        paint(on, A, all_of(on, A), eraser);
    for (int i = 0; i < 2; i++)
        add_feature(on, A, a_patch(on, A), has_islands ? random_up_to(0) : eraser);
    if (on->problem->pass == CONVTUNE_WGRAD)
        keep_apart(on);
}

/* So thin that about a third of the outputs have no term but zeros. */
static void fill_sparse(canvas *on)
{
    const double terms = fmax((double)ct_problem_terms(on->problem), 2);
    const double a_share = pow(terms, one_in(on, 2) ? -1 : -0.5);
    ct_brush for_a = random_up_to(0), for_b = for_a;
    for_a.zeros = 1 - a_share;
    for_b.zeros = 1 - 1 / (terms * a_share);
    paint_both(on, for_a, for_b);
}

static void add_slope(canvas *on, int which, int axis, int64_t bits_a_step)
{
    /* Far from underflow, even where the slopes of both inputs meet. */
    const int64_t depth = ct_min(-limits(on, which).lowest, 48);
    ct_box box = all_of(on, which);
    narrow(on, &box, axis, ct_min(depth / bits_a_step + 1, 16));
    note(on, which, box);
    const bool rises = one_in(on, 2);
    const int64_t first = box.first[axis], end = box.end[axis];
    for (int64_t at = first; at < end; at++) {
        box.first[axis] = at;
        box.end[axis] = at + 1;
        paint(on, which, box, random_up_to(-bits_a_step * (rises ? end - 1 - at : at - first)));
    }
}

/* `a` falls steeply along space. `b` may too, or its channels have scales of their own. */
static void add_decay(canvas *on)
{
    add_slope(on, A, a_spatial_axis(on, A), between(on, 1, 6));
    if (one_in(on, 2))
        add_slope(on, B, one_in(on, 2) ? a_spatial_axis(on, B) : kept_axis(on, B),
                  between(on, 1, 6));
}

/* Masked taps and dead channels, and holes in `a` at whose rims only masked taps meet values. */
static void add_pruning(canvas *on)
{
    ct_box masked = one_in(on, 2) ? all_of(on, B) : a_channel(on, B);
    const int axis = a_spatial_axis(on, B);
    masked.first[axis] = (masked.end[axis] + between(on, 0, 1)) / 2;
    if (masked.first[axis] > 0 && masked.first[axis] < masked.end[axis])
        add_feature(on, B, masked, eraser);
    for (int which = A; which <= B; which++) {
        const ct_box dead = a_channel(on, which);
        const int64_t *size = on->tensors[which]->size;
        if (size[CT_GROUP] * size[kept_axis(on, which)] > 1)
            add_feature(on, which, dead, eraser);
    }
    add_feature(on, A, a_patch(on, A), eraser);
}

/* A mask that is counted, or numbers so long that the terms' magnitudes come near 2^24. */
static void fill_whole(canvas *on)
{
    const ct_brush ones = {.is_constant = true, .scale = 1};
    ct_brush mask = ones;
    mask.zeros = 0.5;
    if (one_in(on, 4)) {
        paint_both(on, mask, ones);
        return;
    }
    const bool has_f16 = on->problem->x.dtype == CONVTUNE_F16 ||
                         on->problem->w.dtype == CONVTUNE_F16 ||
                         on->problem->y.dtype == CONVTUNE_F16;
    const int64_t bits = ct_max((has_f16 ? 14 : 25) - term_bits(on), 0);
    const int64_t a_bits = between(on, 0, bits);
    paint_both(on, (ct_brush){.kind = CT_DATA_WHOLE, .scale = ldexp(1, (int)a_bits)},
               (ct_brush){.kind = CT_DATA_WHOLE, .scale = ldexp(1, (int)(bits - a_bits))});
}

/* Few in a small tensor, so that most outputs stay finite. */
static void add_nonfinite(canvas *on)
{
    enum { ROOMY = 2048 };
    static const double values[] = {NAN, INFINITY, -INFINITY};
    const int64_t first = between(on, 0, 2);
    for (int i = 0; i < 4; i++) {
        const int which = i == 1 ? B : A;
        const ct_brush brush = {.is_constant = true, .scale = values[(first + i) % 3]};
        if (i == 0 || one_in(on, 2) || (which == A && ct_tensor_elements(on->tensors[A]) > ROOMY))
            add_feature(on, which, an_element(on, which), brush);
    }
}

/* One input at the top of its range, and the other just small enough that no sum overflows. Then,
 * at times, one channel whose sums do. */
static void fill_huge(canvas *on)
{
    const int huge = one_in(on, 3) ? B : A, other = A + B - huge;
    const int out_top = ct_limits_of(ct_problem_out(on->problem)->dtype).highest;
    const int sum_top = ct_limits_of_sums(on->problem).highest;
    /* Only a narrower output may overflow; random signs make it about the root of the terms. */
    const int64_t products = ct_min(sum_top - term_bits(on), out_top - term_bits(on) / 2);
    const int64_t top = ct_min(limits(on, huge).highest, products - limits(on, other).lowest);
    const int64_t rest = ct_min(products - top, limits(on, other).highest);
    paint(on, huge, all_of(on, huge), random_up_to(top));
    paint(on, other, all_of(on, other), random_up_to(rest));
    add_feature(on, huge, a_patch(on, huge), random_up_to(top - 20));
    /* The reference's own sums must not overflow. */
    const int64_t too_much = ct_min(rest + term_bits(on) + 2, limits(on, other).highest);
    if (!ct_problem_needs_f64(on->problem) && one_in(on, 3))
        add_feature(on, other, a_patch(on, other), random_up_to(too_much));
}

/* One input so small that its squares underflow, with a spike. Only a patch of it is subnormal,
 * since some processors take a hundred times longer over those. */
static void fill_tiny(canvas *on)
{
    const int tiny = one_in(on, 3) ? B : A, other = A + B - tiny;
    const int lowest = limits(on, tiny).lowest;
    const int64_t level = one_in(on, 2) ? lowest * 7 / 8 : lowest * 5 / 8;
    const int out_lowest = ct_limits_of(ct_problem_out(on->problem)->dtype).lowest;
    const int64_t lift = level > out_lowest && one_in(on, 2) ? 0 : -level;
    paint(on, tiny, all_of(on, tiny), random_up_to(level));
    paint(on, other, all_of(on, other), random_up_to(ct_min(lift, limits(on, other).highest)));
    add_feature(on, tiny, a_patch(on, tiny), random_up_to(lowest - between(on, 1, 6)));
    add_feature(on, tiny, an_element(on, tiny), constant_near(on, tiny, level + 16));
}

/* The deviation is a thousandth of the mean. */
static const ct_brush far_from_zero = {.kind = CT_DATA_RANDOM, .scale = 1.73e-3, .offset = 1};

/* Values near 1. A filter averages the channels under one tap for each output, which is the one
 * that padding reaches last, so that the outputs are as alike as the inputs. */
static void fill_offset(canvas *on)
{
    const ct_problem *problem = on->problem;
    paint_both(on, far_from_zero, is_filter(on, B) ? eraser : far_from_zero);
    if (!is_filter(on, B))
        return;
    const bool is_forward = problem->pass == CONVTUNE_FWD;
    ct_box taps = all_of(on, B);
    for (int d = 0, axis = CT_DEPTH; d < CT_SPATIAL; d++, axis++) {
        const int64_t count = ct_min(is_forward ? 1 : problem->stride[d], taps.end[axis]);
        const int64_t unpadded = ct_ceil_div(ct_max(problem->pad_low[d], 0), problem->dilation[d]);
        taps.first[axis] = ct_min(unpadded, taps.end[axis] - count);
        taps.end[axis] = taps.first[axis] + count;
    }
    const double channels = (double)taps.end[is_forward ? CT_CHANNEL : CT_OUTER];
    paint(on, B, taps,
          (ct_brush){.kind = CT_DATA_POSITIVE,
                     .scale = 1.7 / channels,
                     .is_constant = !is_forward && ct_problem_phases(problem) > 1});
}

ct_landmarks ct_fill_uneven(const ct_problem *problem, void *a, void *b, ct_data kind,
                            uint64_t seed)
{
    static const struct {
        void (*make)(canvas *on);
        bool starts_random;
    } recipes[CT_DATA_KINDS] = {
        [CT_DATA_SPIKES] = {add_spikes, true},       [CT_DATA_MASKED] = {add_masks, true},
        [CT_DATA_SPARSE] = {fill_sparse, false},     [CT_DATA_DECAY] = {add_decay, true},
        [CT_DATA_PRUNED] = {add_pruning, true},      [CT_DATA_WHOLE] = {fill_whole, false},
        [CT_DATA_NONFINITE] = {add_nonfinite, true}, [CT_DATA_HUGE] = {fill_huge, false},
        [CT_DATA_TINY] = {fill_tiny, false},         [CT_DATA_CAUSAL] = {NULL, true},
        [CT_DATA_OFFSET] = {fill_offset, false},
    };
    canvas on = {.problem = problem,
                 .tensors = {ct_problem_a(problem), ct_problem_b(problem)},
                 .data = {a, b},
                 .random = seed * CT_DATA_KINDS + kind};
    ct_poison_gaps(on.tensors[A], a);
    ct_poison_gaps(on.tensors[B], b);
    if (recipes[kind].starts_random)
        paint_both(&on, random_up_to(0), random_up_to(0));
    if (recipes[kind].make)
        recipes[kind].make(&on);
    return on.landmarks;
}

/* Half are zero, since any other addend's rounding hides noise on a small output. */
void ct_fill_addend(const ct_tensor *tensor, void *data, ct_data kind, uint64_t seed)
{
    const ct_brush brush = {.kind = kind == CT_DATA_WHOLE ? kind : CT_DATA_RANDOM,
                            .scale = 1,
                            .zeros = kind == CT_DATA_TINY ? 1 : 0.5};
    ct_poison_gaps(tensor, data);
    ct_paint(tensor, data, kind == CT_DATA_OFFSET ? far_from_zero : brush, seed);
}

bool ct_data_takes_scaling(ct_data kind, uint64_t seed)
{
    return kind != CT_DATA_WHOLE && kind != CT_DATA_TINY && kind != CT_DATA_CAUSAL &&
           kind != CT_DATA_OFFSET && (seed + kind) % 2 == 0;
}
