/* cpu.safe's epilogue where there is a residual or a gate, in f64 whatever the types. */
#include "core/activation.h"
#include "kernels/cpu/safe/tile.h"

/* Of a tensor that is laid out like the output. */
static void load_like_out(const ct_safe_tile *tile, double *to, const void *data, int64_t offset)
{
    ct_safe_load_run(to, ct_problem_out(tile->problem)->dtype, data, offset,
                     tile->view->columns.out_stride, tile->columns);
}

static void add_like_out(const ct_safe_tile *tile, double *values, double factor, const void *data,
                         int64_t offset)
{
    double addends[CT_SAFE_RUN];
    load_like_out(tile, addends, data, offset);
    for (int i = 0; i < tile->columns; i++)
        values[i] += factor * addends[i];
}

static void load_vector(const ct_safe_tile *tile, double *to, const void *data)
{
    ct_safe_load_run(to, tile->problem->fusion.sums.dtype, data, tile->sums_offset,
                     tile->view->columns.sums_stride, tile->columns);
}

static void gate(const ct_safe_tile *tile, double *values, int64_t out_offset)
{
    const ct_call *call = tile->call;
    const convtune_activation activation = tile->problem->fusion.gate_activation;
    double inputs[CT_SAFE_RUN], center[CT_SAFE_RUN], scale[CT_SAFE_RUN], shift[CT_SAFE_RUN];
    load_like_out(tile, inputs, call->gate_input, out_offset);
    if (!tile->problem->fusion.gate_norm) {
        for (int i = 0; i < tile->columns; i++)
            values[i] = ct_gate(activation, call->slope, inputs[i], values[i]);
        return;
    }
    load_vector(tile, center, call->gate_norm.center);
    load_vector(tile, scale, call->gate_norm.scale);
    load_vector(tile, shift, call->gate_norm.shift);
    for (int i = 0; i < tile->columns; i++) {
        const double centered = inputs[i] - center[i];
        const double gated =
            ct_gate(activation, call->slope, scale[i] * centered + shift[i], values[i]);
        tile->totals->recent[0][i] += gated;
        tile->totals->recent[1][i] += gated * centered;
        values[i] = gated * scale[i];
    }
}

void ct_safe_finish_row(const ct_safe_tile *tile, int64_t out_offset, int64_t bias_offset,
                        double values[CT_SAFE_RUN])
{
    const ct_problem *problem = tile->problem;
    const ct_call *call = tile->call;
    const ct_safe_channels *columns = &tile->view->columns;
    for (int i = 0; i < tile->columns; i++)
        values[i] *= call->alpha;
    if (call->beta != 0)
        add_like_out(tile, values, call->beta, call->out, out_offset);
    for (int i = 0; problem->has_bias && i < tile->columns; i++)
        values[i] +=
            ct_load(problem->bias.dtype, call->bias, bias_offset + i * columns->bias_stride);
    if (problem->fusion.has_residual)
        add_like_out(tile, values, 1, call->residual, out_offset);
    if (ct_has_gate(&problem->fusion))
        gate(tile, values, out_offset);
    for (int i = 0; problem->activation && i < tile->columns; i++)
        values[i] = ct_activate(problem->activation, call->slope, values[i]);
    ct_safe_store_run(ct_problem_out(problem)->dtype, call->out, out_offset, columns->out_stride,
                      values, tile->columns);
}
