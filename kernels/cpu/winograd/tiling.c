/* The geometry of Winograd tiles: which elements each tile, patch and part covers. */
#include "kernels/cpu/winograd/tiling.h"

static ct_winograd_axis tile_axis(const ct_problem *problem, int d, int outputs, int taps)
{
    const bool is_dgrad = problem->pass == CONVTUNE_DGRAD;
    const int64_t stride = problem->stride[d], dilation = problem->dilation[d];
    const int64_t extent = is_dgrad ? ct_ceil_div(problem->x.size[CT_DEPTH + d], stride)
                                    : problem->y.size[CT_DEPTH + d];
    /* Single outputs need no interleaving, and run on better without. */
    const int64_t residues = outputs == 1 ? 1 : ct_min(dilation, extent);
    return (ct_winograd_axis){
        .outputs = outputs,
        .taps = taps,
        .points = outputs + taps - 1,
        .pieces = ct_ceil_div(ct_ceil_div(problem->w.size[CT_DEPTH + d], stride), taps),
        .part_phases = is_dgrad ? 1 : stride,
        .batch_phases = is_dgrad ? stride : 1,
        .residues = residues,
        .tiles = ct_ceil_div(ct_ceil_div(extent, residues), outputs),
    };
}

static int taps_from(const ct_winograd_tiling *tiling, int d, int64_t first_tap)
{
    const int64_t left = tiling->problem->w.size[CT_DEPTH + d] - first_tap;
    return (int)ct_min(ct_ceil_div(ct_max(left, 0), tiling->problem->stride[d]),
                       tiling->axis[d].taps);
}

static double count_products(const ct_winograd_tiling *tiling)
{
    double products = (double)tiling->problem->x.size[CT_GROUP];
    for (int d = 0; d < CT_SPATIAL; d++) {
        const ct_winograd_axis *axis = &tiling->axis[d];
        const int64_t stride = tiling->problem->stride[d];
        int64_t points = 0;
        for (int64_t phase = 0; phase < stride; phase++) {
            const int last = taps_from(tiling, d, phase + (axis->pieces - 1) * axis->taps * stride);
            points += (axis->pieces - (last == 0)) * axis->points - (last > 0 && last < axis->taps);
        }
        products *= (double)points;
    }
    return products;
}

ct_winograd_tiling ct_winograd_tile(const ct_problem *problem, const ct_winograd_shape *shape)
{
    ct_winograd_tiling tiling = {
        .problem = problem, .points = 1, .batches = problem->x.size[CT_GROUP], .parts = 1};
    int64_t tiles = problem->x.size[CT_OUTER];
    for (int d = 0; d < CT_SPATIAL; d++) {
        const ct_winograd_axis axis = tile_axis(problem, d, shape->outputs[d], shape->taps[d]);
        tiling.axis[d] = axis;
        tiling.points *= axis.points;
        tiling.batches *= axis.batch_phases;
        tiling.parts *= axis.part_phases * axis.pieces;
        tiles *= axis.residues * axis.tiles;
    }
    const int64_t c = problem->x.size[CT_CHANNEL], k = problem->y.size[CT_CHANNEL];
    const bool is_fwd = problem->pass == CONVTUNE_FWD, is_wgrad = problem->pass == CONVTUNE_WGRAD;
    tiling.rows = is_wgrad ? k : tiles;
    tiling.columns = is_fwd ? k : c;
    tiling.depth = is_wgrad ? tiles : is_fwd ? c : k;
    tiling.column_parts = is_wgrad ? tiling.parts : 1;
    tiling.depth_parts = is_wgrad ? 1 : tiling.parts;
    tiling.products = count_products(&tiling);
    return tiling;
}

ct_winograd_part ct_winograd_part_at(const ct_winograd_tiling *tiling, int64_t batch, int64_t index)
{
    ct_winograd_part part;
    for (int d = CT_SPATIAL - 1; d >= 0; d--) {
        const ct_winograd_axis *axis = &tiling->axis[d];
        const int64_t phase = batch % axis->batch_phases + index % axis->part_phases;
        batch /= axis->batch_phases;
        index /= axis->part_phases;
        part.first_tap[d] = phase + index % axis->pieces * axis->taps * tiling->problem->stride[d];
        part.taps[d] = taps_from(tiling, d, part.first_tap[d]);
        index /= axis->pieces;
    }
    part.group = batch;
    return part;
}

/* A data gradient is a forward pass over dy, for one phase of dx, with the part's taps reversed. */
static ct_winograd_window dgrad_window(const ct_problem *problem, ct_winograd_role role,
                                       const ct_winograd_part *part, int d, int64_t output,
                                       int64_t step)
{
    const int64_t stride = problem->stride[d], pad = problem->pad_low[d];
    const int64_t size = problem->x.size[CT_DEPTH + d];
    const int64_t last_tap = part->first_tap[d] + (part->taps[d] - 1) * stride;
    if (role == CT_WINOGRAD_FILTER)
        return (ct_winograd_window){last_tap, -stride, last_tap + 1, 0};
    const int64_t reach = last_tap * problem->dilation[d] - pad;
    const int64_t lead = ct_floor_div(reach, stride);
    if (role == CT_WINOGRAD_TILE)
        return (ct_winograd_window){reach + (output - lead) * stride, step * stride, size, 0};
    const int64_t used = ct_floor_div(size - 1 + pad, stride) + 1;
    return (ct_winograd_window){output - lead, step, ct_min(problem->y.size[CT_DEPTH + d], used),
                                0};
}

static ct_winograd_window forward_window(const ct_problem *problem, ct_winograd_role role,
                                         const ct_winograd_part *part, int d, int64_t output,
                                         int64_t step)
{
    const int axis = CT_DEPTH + d;
    const int64_t stride = problem->stride[d], dilation = problem->dilation[d];
    if (role == CT_WINOGRAD_FILTER)
        return (ct_winograd_window){part->first_tap[d], stride, problem->w.size[axis], 0};
    if (role == CT_WINOGRAD_TILE)
        return (ct_winograd_window){output, step, problem->y.size[axis], 0};
    /* Inputs that no output depends on must stay out of the transform: they may hold anything. */
    const int64_t used = (problem->y.size[axis] - 1) * stride +
                         (problem->w.size[axis] - 1) * dilation - problem->pad_low[d] + 1;
    const int64_t start = output * stride + part->first_tap[d] * dilation - problem->pad_low[d];
    return (ct_winograd_window){start, step * stride, ct_min(problem->x.size[axis], used), 0};
}

ct_winograd_window ct_winograd_window_at(const ct_winograd_tiling *tiling, ct_winograd_role role,
                                         const ct_winograd_part *part, int d, int64_t tile,
                                         int64_t run)
{
    const ct_problem *problem = tiling->problem;
    const ct_winograd_axis *axis = &tiling->axis[d];
    const int64_t step = axis->outputs == 1 ? 1 : problem->dilation[d];
    const int64_t output = tile / axis->tiles + tile % axis->tiles * axis->outputs * step;
    ct_winograd_window window = problem->pass == CONVTUNE_DGRAD
                                    ? dgrad_window(problem, role, part, d, output, step)
                                    : forward_window(problem, role, part, d, output, step);
    window.count = role == CT_WINOGRAD_FILTER
                       ? part->taps[d]
                       : (run - 1) * axis->outputs + ct_winograd_length(axis, role);
    return window;
}
