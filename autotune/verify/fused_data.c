/* Fills an operand in any role. A norm's vectors differ from one element to the next, so that the
 * wrong channel's shows, and its shifts are far from zero, so that a prologue on padding does. */
#include "autotune/verify/fused_data.h"

#include "autotune/verify/uneven.h"

#include <math.h>

typedef enum part { CENTER, SCALE, SHIFT, ADDEND_SCALE = CT_A_ADDEND_SCALE - CT_A_CENTER } part;

/* How many times 1 an argument must reach to pass all of the activation's corners. */
static double reach_of(convtune_activation activation)
{
    return activation == CONVTUNE_RELU6 ? 8 : activation == CONVTUNE_HARDSWISH ? 4 : 1;
}

ct_brush ct_even_brush(const ct_problem *problem, ct_role role, ct_data kind)
{
    const ct_fusion *fusion = &problem->fusion;
    ct_brush brush = {.kind = kind, .scale = 1};
    if (ct_roles[role].is_factor && !fusion->prologue[role].norm)
        brush.scale = reach_of(fusion->prologue[role].activation);
    if (role == CT_GATE_INPUT && !fusion->gate_norm)
        brush.scale = reach_of(fusion->gate_activation);
    if (role == CT_GATE_INPUT && kind == CT_DATA_POSITIVE)
        brush.kind = CT_DATA_RANDOM;
    return brush;
}

static double draw(uint64_t *random, double low, double high)
{
    return low + (high - low) * (double)(ct_next_random(random) >> 11) * 0x1p-53;
}

static double draw_sign(uint64_t *random) { return ct_next_random(random) & 1 ? 1 : -1; }

/* On CT_DATA_SIGNS, a norm gives sixteenths under 16, which even bf16 holds exactly. */
static double even_value(part which, bool is_exact, bool is_wide, uint64_t *random)
{
    const double sign = draw_sign(random), size = draw(random, 0.5, 1);
    const double grained = is_exact ? floor(16 * size) / 16 : size;
    const double factor = !is_exact ? 2 * size : size < 0.75 ? 1 : 2;
    switch (which) {
    case CENTER: return sign * (grained - 0.5);
    case SCALE: return sign * factor * (is_wide ? 2 : 1);
    case SHIFT: return sign * grained * (is_wide ? 4 : 1);
    case ADDEND_SCALE: break;
    }
    return sign * factor;
}

/* The inputs are near 1. Before statistics they stay so; otherwise the norm brings out their
 * deviation, which a center that was folded into the shift would blur. */
static double offset_value(part which, bool stays_offset, uint64_t *random)
{
    switch (which) {
    case CENTER: return draw(random, 0.999, 1.001);
    case SCALE: return draw_sign(random) * (stays_offset ? 1 : 1000) * draw(random, 0.5, 1);
    case SHIFT: return (stays_offset ? 1 : draw_sign(random)) * draw(random, 0.5, 1);
    case ADDEND_SCALE: break;
    }
    return draw(random, 0.5, 1);
}

/* Nothing overflows, and a norm that only scales keeps the data's zeros and its small values. */
static double uneven_value(part which, bool only_scales, uint64_t *random)
{
    const double value = draw_sign(random) * draw(random, 0.5, 1);
    return which != SCALE && only_scales ? 0 : value;
}

static void fill_vector(const ct_problem *problem, ct_role role, void *data, ct_data kind,
                        uint64_t seed)
{
    /* A zero scale, as a residual branch starts with, leaves a gate's sums to be found all the
     * same. It comes late enough to spare a problem with few channels. */
    enum { ZERO_PERIOD = 13, FIRST_ZERO = 5 };
    const ct_fusion *fusion = &problem->fusion;
    const ct_tensor *vector = ct_problem_operand(problem, role);
    const bool is_gate = role >= CT_GATE_CENTER, is_of_b = !is_gate && role >= CT_B_CENTER;
    const part which = (part)(role - (is_gate   ? CT_GATE_CENTER
                                      : is_of_b ? CT_B_CENTER
                                                : CT_A_CENTER));
    const bool is_wide =
        reach_of(is_gate ? fusion->gate_activation : fusion->prologue[is_of_b].activation) > 1;
    const bool only_scales = !is_gate && (kind == CT_DATA_HUGE || kind == CT_DATA_TINY ||
                                          kind == CT_DATA_SPARSE || (seed + kind) % 3 != 0);
    uint64_t random = ct_operand_seed(seed, role);
    for (int64_t i = 0; i < ct_tensor_elements(vector); i++) {
        double value = 0;
        if (kind == CT_DATA_OFFSET)
            value = offset_value(which, fusion->statistics, &random);
        else if (ct_data_is_uneven(kind))
            value = uneven_value(which, only_scales, &random);
        else if (which != SCALE || i % ZERO_PERIOD != FIRST_ZERO)
            value = even_value(which, kind == CT_DATA_SIGNS, is_wide, &random);
        ct_store(vector->dtype, data, i, value);
    }
}

void ct_fill_operand(const ct_problem *problem, ct_role role, void *data, ct_data kind,
                     uint64_t seed)
{
    const ct_tensor *tensor = ct_problem_operand(problem, role);
    const bool is_uneven = ct_data_is_uneven(kind);
    if (ct_roles[role].is_vector) {
        fill_vector(problem, role, data, kind, seed);
    } else if (is_uneven && (role != CT_GATE_INPUT || kind == CT_DATA_OFFSET)) {
        ct_fill_addend(tensor, data, kind, ct_operand_seed(seed, role));
    } else {
        ct_brush brush = ct_even_brush(problem, role, is_uneven ? CT_DATA_RANDOM : kind);
        brush.zeros = is_uneven ? 0.125 : 0; /* right on a corner */
        ct_poison_gaps(tensor, data);
        ct_paint(tensor, data, brush, ct_operand_seed(seed, role));
    }
}
