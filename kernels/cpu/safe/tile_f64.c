/* cpu.safe's tile with f64 sums, for tensors of any type. */
#include "core/activation.h"

typedef double real;
#define REAL_DTYPE CONVTUNE_F64

#include "kernels/cpu/safe/tile_body.h"

static inline void gather(real *to, convtune_dtype dtype, const void *data, int64_t base,
                          const int64_t *offsets, int count)
{
    for (int i = 0; i < count; i++)
        to[i] = ct_load(dtype, data, base + offsets[i]);
}

CT_OUT_OF_LINE real_vec load_slowly(convtune_dtype dtype, const void *data, int64_t offset,
                                    int count)
{
    real lanes[LANES] = {0};
    for (int lane = 0; lane < count; lane++)
        lanes[lane] = ct_load(dtype, data, offset + lane);
    return *(const real_vec *)lanes;
}

CT_INLINE real_vec load_neighbours(convtune_dtype dtype, const void *data, int64_t offset,
                                   int count)
{
    if (dtype == CONVTUNE_F64 && count == LANES)
        return *(const real_vec *)((const double *)data + offset);
    return load_slowly(dtype, data, offset, count);
}

CT_INLINE real_vec multiply_add(real_vec a, real_vec b, real_vec c) { return a * b + c; }

CT_INLINE real_vec activate(convtune_activation activation, real slope, real_vec value)
{
    for (int lane = 0; activation && lane < LANES; lane++)
        value[lane] = ct_activate(activation, slope, value[lane]);
    return value;
}

static bool transpose_into_panel(tile_state *state)
{
    (void)state;
    return false;
}

static void store_rows(const tile_state *state, const place_list *rows, int first)
{
    const ct_problem *problem = state->tile->problem;
    const ct_call *call = state->tile->call;
    const ct_safe_channels *columns = &state->tile->view->columns;
    const convtune_dtype dtype = ct_problem_out(problem)->dtype;
    for (int row = 0; row < rows->count; row++) {
        for (int column = 0; column < state->tile->columns; column++) {
            const int64_t offset =
                state->out_base + rows->offset[row] + column * columns->out_stride;
            double value = call->alpha * state->sums[first + row][column];
            if (call->beta != 0)
                value += call->beta * ct_load(dtype, call->out, offset);
            if (problem->has_bias)
                value += ct_load(problem->bias.dtype, call->bias,
                                 state->bias_base + column * columns->bias_stride);
            ct_store(dtype, call->out, offset,
                     ct_activate(problem->activation, call->slope, value));
        }
    }
}

void CT_ISA_NAME(ct_safe_tile_f64)(const ct_safe_tile *tile) { compute_tile(tile); }
