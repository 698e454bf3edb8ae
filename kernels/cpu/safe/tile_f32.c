/* cpu.safe's tile with f32 sums, for tensors of f32, f16 and bf16.
 *
 * Of the staging layer it takes only the epilogue. Its rows are lists of offsets, not boxes, and it
 * is what runs when a kernel that stages has been found wrong. */
#include "kernels/cpu/staging/epilogue.h"

typedef float real;
#define REAL_DTYPE CONVTUNE_F32

#include "kernels/cpu/safe/tile_body.h"

static void gather_halves(real *to, convtune_dtype dtype, const uint16_t *from,
                          const int64_t *offsets, int count)
{
    uint16_t halves[COLUMNS];
    for (int i = 0; i < count; i++)
        halves[i] = from[offsets[i]];
    for (int i = 0; i < count; i += CT_LANES)
        ct_vec_store(to + i, ct_vec_load_as(dtype, halves, i, ct_vec_count(count - i)));
}

static inline void gather(real *to, convtune_dtype dtype, const void *data, int64_t base,
                          const int64_t *offsets, int count)
{
    if (dtype != CONVTUNE_F32) {
        gather_halves(to, dtype, (const uint16_t *)data + base, offsets, count);
        return;
    }
    const float *from = (const float *)data + base;
#pragma GCC unroll 8
    for (int i = 0; i < count; i++)
        to[i] = from[offsets[i]];
}

CT_INLINE real_vec load_neighbours(convtune_dtype dtype, const void *data, int64_t offset,
                                   int count)
{
    return ct_vec_load_as(dtype, data, offset, count);
}

CT_INLINE real_vec multiply_add(real_vec a, real_vec b, real_vec c) { return ct_vec_fma(a, b, c); }

CT_INLINE real_vec activate(convtune_activation activation, real slope, real_vec value)
{
    return ct_vec_activate(activation, slope, value);
}

static bool transpose_into_panel(tile_state *state)
{
    if (!state->terms.is_contiguous || state->terms.count < PLACES ||
        state->tile->columns % CT_LANES != 0 ||
        ct_problem_b(state->tile->problem)->dtype != CONVTUNE_F32)
        return false;
    const float *b = state->tile->call->b;
    const int64_t base = state->b_base + state->terms.offset[0];
    for (int column = 0; column < state->tile->columns; column += CT_LANES) {
        for (int term = 0; term < PLACES; term += CT_LANES) {
            ct_vec square[CT_LANES];
            CT_UNROLL
            for (int i = 0; i < CT_LANES; i++)
                square[i] = ct_vec_load(b + base + state->b_columns[column + i] + term);
            ct_vec_transpose(square);
            CT_UNROLL
            for (int i = 0; i < CT_LANES; i++)
                ct_vec_store(&state->panel[term + i][column], square[i]);
        }
    }
    return true;
}

static void store_rows(const tile_state *state, const place_list *rows, int first)
{
    const ct_safe_tile *tile = state->tile;
    const ct_safe_channels *columns = &tile->view->columns;
    const ct_epilogue epilogue = ct_epilogue_of(tile->problem, tile->call);
    const int64_t stride = columns->out_stride;
    for (int column = 0; column < tile->columns; column += CT_LANES) {
        const int count = ct_vec_count(tile->columns - column);
        const ct_vec bias =
            ct_epilogue_bias(&epilogue, state->bias_base + column * columns->bias_stride,
                             columns->bias_stride, count);
        for (int row = 0; row < rows->count; row++) {
            const int64_t offset = state->out_base + rows->offset[row] + column * stride;
            const real *sums = &state->sums[first + row][column];
            if (stride != 1 && ct_is_plain(&epilogue) && epilogue.dtype == CONVTUNE_F32)
                for (int lane = 0; lane < count; lane++)
                    ((float *)tile->call->out)[offset + lane * stride] = sums[lane];
            else
                ct_epilogue_finish(&epilogue, tile->call->out, offset, stride, ct_vec_load(sums),
                                   bias, count);
        }
    }
}

void CT_ISA_NAME(ct_safe_tile_f32)(const ct_safe_tile *tile) { compute_tile(tile); }
