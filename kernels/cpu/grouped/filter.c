/* Moves a grouped filter between its tensor and the packed form that the strips use. */
#include "kernels/cpu/grouped/plan.h"

typedef struct filter_move {
    const ct_grouped_shape *shape;
    const ct_call *call;
    bool is_write;
} filter_move;

/* Completes `copy` with the rows of a unit: one run if they are evenly spaced, or else one for
 * each turn of the outer loop over taps and source channels. */
static void move_rows(const filter_move *move, ct_lane_copy copy)
{
    const ct_grouped_shape *shape = move->shape;
    const ct_problem *problem = shape->problem;
    const int64_t source_stride =
        problem->w.stride[problem->pass == CONVTUNE_DGRAD ? CT_OUTER : CT_CHANNEL];
    const bool taps_are_inner = shape->tap_pitch == shape->unit_floats;
    const int64_t outer_stride = taps_are_inner ? source_stride : shape->tap_stride;
    int64_t runs = taps_are_inner ? shape->group_sources : shape->taps;
    copy.rows = taps_are_inner ? shape->taps : shape->group_sources;
    copy.row_stride = taps_are_inner ? shape->tap_stride : source_stride;
    if (outer_stride == copy.rows * copy.row_stride) {
        copy.rows *= runs;
        runs = 1;
    }
    for (int64_t run = 0; run < runs; run++) {
        if (move->is_write)
            shape->copies->write(&copy, problem, move->call);
        else
            shape->copies->read(&copy, move->call->b);
        copy.buffer += copy.rows * copy.pitch;
        copy.offset += outer_stride;
    }
}

static void move_unit(const filter_move *move, int64_t unit, float *packed)
{
    const ct_grouped_shape *shape = move->shape;
    const ct_tensor *w = &shape->problem->w, *bias = &shape->problem->bias;
    const int lane_axis = shape->problem->pass == CONVTUNE_DGRAD ? CT_CHANNEL : CT_OUTER;
    const int64_t first = unit * shape->unit_groups;
    const int64_t groups = ct_min(shape->unit_groups, w->size[CT_GROUP] - first);
    /* In a data gradient, the lanes of neighbouring groups do not continue each other. */
    const int64_t together = lane_axis == CT_OUTER || shape->group_targets == 1 ? groups : 1;
    if (together < groups && groups * shape->group_targets < shape->unit_floats)
        memset(packed, 0, (size_t)shape->unit_pitch * sizeof *packed);
    for (int64_t group = 0; group < groups; group += together)
        move_rows(move, (ct_lane_copy){
                            .channels = together * shape->group_targets,
                            .buffer = packed + group * shape->group_targets,
                            .pitch = shape->unit_floats,
                            .is_exact = together < groups,
                            .dtype = w->dtype,
                            .offset = (first + group) * w->stride[CT_GROUP],
                            .channel_stride = ct_channel_stride(w, lane_axis),
                            .bias_offset = (first + group) * bias->stride[CT_GROUP],
                            .bias_stride = ct_channel_stride(bias, CT_OUTER),
                        });
}

static void move_units(filter_move move, ct_range units, float *packed)
{
    for (int64_t i = 0; i < units.count; i++)
        move_unit(&move, units.first + i, packed + i * move.shape->unit_pitch);
}

void ct_grouped_pack_filter(const ct_grouped_shape *shape, const ct_call *call, ct_range units,
                            float *packed)
{
    move_units((filter_move){shape, call, false}, units, packed);
}

void ct_grouped_write_filter(const ct_grouped_shape *shape, const ct_call *call, ct_range units,
                             float *packed)
{
    move_units((filter_move){shape, call, true}, units, packed);
}
