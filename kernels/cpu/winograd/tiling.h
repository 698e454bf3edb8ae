/* How a convolution falls into Winograd tiles, and into one matrix product for each point.
 *
 * Each axis has its own F(m, r); F(1, 1) leaves it untransformed. Whatever a filter has beyond r
 * neighbouring taps makes further *parts*: one for each phase of a stride, and one for each piece
 * of r taps. A dilated axis is several dense ones, interleaved, so only its tiles lie differently.
 *
 *                a            b          out        rows     columns            depth
 *     forward    x patches    filter     y tiles    tiles    k                  parts x c
 *     dgrad      dy patches   filter     dx tiles   tiles    c                  parts x k
 *     wgrad      dy tiles     x patches  filter     k        parts x c          tiles
 *
 * Groups are independent *batches*. So are the phases of a data gradient, which are not parts. */
#pragma once

#include "core/problem.h"

typedef struct ct_winograd_shape {
    int outputs[CT_SPATIAL], taps[CT_SPATIAL]; /* m and r */
} ct_winograd_shape;

typedef struct ct_winograd_axis {
    int outputs, taps, points;
    int64_t pieces;
    int64_t part_phases, batch_phases; /* one is the stride, and the other 1 */
    int64_t residues, tiles;           /* interleaved dense axes, and the tiles of each */
} ct_winograd_axis;

typedef struct ct_winograd_tiling {
    const ct_problem *problem;
    ct_winograd_axis axis[CT_SPATIAL];
    int64_t points, batches, parts;
    int64_t rows, columns, depth; /* those of one part */
    int64_t column_parts, depth_parts;
    /* In all batches and parts. A part that is short of taps on an axis needs none at that axis's
     * point at infinity. */
    double products;
} ct_winograd_tiling;

/* No axis has both a stride and a dilation, and none a stride longer than its filter. */
ct_winograd_tiling ct_winograd_tile(const ct_problem *problem, const ct_winograd_shape *shape);

/* One part of one batch: on each axis, `taps` taps, a stride apart. It may have none. */
typedef struct ct_winograd_part {
    int64_t group;
    int64_t first_tap[CT_SPATIAL];
    int taps[CT_SPATIAL];
} ct_winograd_part;

ct_winograd_part ct_winograd_part_at(const ct_winograd_tiling *tiling, int64_t batch,
                                     int64_t index);

static inline bool ct_winograd_part_is_empty(const ct_winograd_part *part)
{
    return part->taps[0] == 0 || part->taps[1] == 0 || part->taps[2] == 0;
}

typedef enum ct_winograd_role {
    CT_WINOGRAD_PATCH, /* n inputs an axis */
    CT_WINOGRAD_TILE,  /* m outputs */
    CT_WINOGRAD_FILTER /* r taps */
} ct_winograd_role;

typedef struct ct_winograd_roles {
    ct_winograd_role a, b, out;
} ct_winograd_roles;

static inline ct_winograd_roles ct_winograd_roles_of(const ct_problem *problem)
{
    if (problem->pass == CONVTUNE_WGRAD)
        return (ct_winograd_roles){CT_WINOGRAD_TILE, CT_WINOGRAD_PATCH, CT_WINOGRAD_FILTER};
    return (ct_winograd_roles){CT_WINOGRAD_PATCH, CT_WINOGRAD_FILTER, CT_WINOGRAD_TILE};
}

static inline const ct_tensor *ct_winograd_tensor(const ct_problem *problem, ct_winograd_role role)
{
    if (role == CT_WINOGRAD_FILTER)
        return &problem->w;
    const bool is_dgrad = problem->pass == CONVTUNE_DGRAD;
    return (role == CT_WINOGRAD_PATCH) == is_dgrad ? &problem->y : &problem->x;
}

/* The axis of that tensor whose channels lie side by side in a vector. */
static inline int ct_winograd_lane_axis(const ct_problem *problem, ct_winograd_role role)
{
    return role == CT_WINOGRAD_FILTER && problem->pass == CONVTUNE_FWD ? CT_OUTER : CT_CHANNEL;
}

/* Indices start, start + step, ... on one axis of a tensor. Those outside 0 to limit - 1, and those
 * after the first `count`, stand for zeros. */
typedef struct ct_winograd_window {
    int64_t start, step, limit, count;
} ct_winograd_window;

/* The window of `run` consecutive tiles of one residue, from `tile` on. */
ct_winograd_window ct_winograd_window_at(const ct_winograd_tiling *tiling, ct_winograd_role role,
                                         const ct_winograd_part *part, int d, int64_t tile,
                                         int64_t run);

static inline int ct_winograd_length(const ct_winograd_axis *axis, ct_winograd_role role)
{
    if (role == CT_WINOGRAD_PATCH)
        return axis->points;
    return role == CT_WINOGRAD_TILE ? axis->outputs : axis->taps;
}
