/* Counts the work of a grouped convolution. */
#include "kernels/cpu/cost.h"
#include "kernels/cpu/grouped/state.h"

#include <math.h>

static void count_strips(const ct_grouped_state *state, double vectors, double *steps)
{
    const ct_grouped_shape *shape = &state->shape;
    const ct_strip_window *window = &shape->windows[WIDTH];
    const double strip = ct_window_mean_strip(window) * (shape->mode == CT_LANES_PAIRED ? 2 : 1);
    const double taps = ct_window_mean_taps(&shape->windows[WIDTH]);
    const double segments = fmax((double)window->tap_period, taps / shape->kernel->taps);
    const double filter_rows =
        ct_window_mean_taps(&shape->windows[DEPTH]) * ct_window_mean_taps(&shape->windows[HEIGHT]);
    const double rows = filter_rows * (double)shape->group_sources / (double)shape->word_sources;
    const double strips = vectors / strip;
    const bool permutes = shape->mode == CT_LANES_PERMUTED, copies = shape->mode != CT_LANES_DIRECT;
    /* A short strip of groups keeps two sets of sums, if it has the registers. */
    const double sets = copies && 2 * strip <= shape->kernel->pixels ? 2 : 1;
    steps[permutes ? CT_CPU_PERMUTED_STEP : CT_CPU_MULTIPLY_ADD] =
        strips * rows * taps * fmax(strip, CT_CPU_SUMS_IN_FLIGHT / sets);
    steps[permutes ? CT_CPU_PERMUTED_SWEEP : CT_CPU_SWEEP] = strips * rows * segments;
    /* A copy hides behind the sweeps over the last one, unless those are few. */
    const int copy = shape->group_sources < 4 ? CT_CPU_COPY : CT_CPU_STORE;
    if (copies)
        steps[copy] = strips * filter_rows * segments * ct_window_mean_strip(window) *
                      (double)ct_ceil_div(shape->group_sources, shape->lanes);
    /* A tile's rows and a chunk's units share each list of segments, which takes some calls. */
    const double lists = strips / (double)(state->tile[HEIGHT] * state->chunk_units);
    steps[CT_CPU_STRIP] = strips + lists * (6 + 2 * segments);
    steps[CT_CPU_STRIP_STORE] = vectors;
    steps[CT_CPU_STRIP_PREFETCH] = state->prefetches ? vectors : 0;
}

static void count_bands(const ct_grouped_state *state, double vectors, double *steps)
{
    const ct_grouped_shape *shape = &state->shape;
    const double blocks = (double)(shape->units * state->tiles) *
                          (double)ct_ceil_div(state->tile[WIDTH], shape->band->columns);
    steps[CT_CPU_MULTIPLY_ADD] = vectors * ct_window_mean_taps(&shape->windows[HEIGHT]) *
                                 ct_window_mean_taps(&shape->windows[WIDTH]);
    /* A prologue or a gate in registers takes about five instructions, and blocks overlap. */
    const double sources =
        vectors * (double)ct_tensor_pixels(shape->source) / (double)ct_tensor_pixels(shape->target);
    if (shape->band_fuses_source || shape->band_fuses_target)
        steps[CT_CPU_MULTIPLY_ADD] += 5 * (1.5 * sources + shape->band_fuses_target * vectors);
    steps[CT_CPU_STRIP] = blocks;
    steps[CT_CPU_SWEEP] = blocks * CT_BAND_TAPS;
    steps[CT_CPU_STRIP_STORE] = vectors;
    steps[CT_CPU_PLANE_PREFETCH] = state->prefetches ? vectors : 0;
}

static double staged_bytes(const ct_grouped_state *state, bool is_source)
{
    const ct_tensor *tensor = is_source ? state->shape.source : state->shape.target;
    const ct_problem *problem = state->shape.problem;
    if (is_source ? state->shape.band_fuses_source : state->shape.band_fuses_target)
        return 0;
    const double fused = is_source
                             ? ct_prologue_copies(problem, CT_A)
                             : ct_prologue_copies(problem, CT_B) + ct_finishing_copies(problem);
    const double copies = fmax(ct_usually_stages(state, is_source), fused);
    /* Idle lanes are moved too. */
    const double channels =
        (double)ct_round_up(tensor->size[CT_GROUP] * tensor->size[CT_CHANNEL], state->shape.lanes);
    const bool is_gathered =
        ct_channel_stride(tensor, CT_CHANNEL) != 1 && !ct_tensor_is_contiguous(tensor, CT_WIDTH);
    /* A stage stays in L2, which is faster than the tensor's cache. A gather has no vectors. */
    const double weight = 0.7 * copies * (is_gathered ? 4 : 1);
    return (double)state->tiles * (double)ct_grouped_box_pixels(state, is_source) * channels *
           (double)state->shape.word_bytes * weight;
}

/* The last cache is shared, so a third of it is as much as can be counted on. */
double ct_unprefetched_bytes(const ct_cpu_device *cpu, double bytes)
{
    const double waited_for = 0.4; /* the hardware's own prefetcher hides the rest */
    return 3 * bytes > (double)cpu->l3_bytes ? waited_for * bytes : 0;
}

ct_cpu_loop ct_grouped_loop(const ct_grouped_state *state, const ct_cpu_device *cpu)
{
    const ct_grouped_shape *shape = &state->shape;
    const bool is_wgrad = shape->problem->pass == CONVTUNE_WGRAD;
    const double lanes = (double)shape->target->size[CT_OUTER] *
                         (double)ct_tensor_pixels(shape->target) *
                         (double)(shape->units * shape->unit_words);
    const double bytes = ct_problem_bytes(shape->problem) + ct_fusion_bytes(shape->problem);
    const double filter_passes = is_wgrad || state->uses_stack
                                     ? (double)state->slices
                                     : ceil((double)state->workers / (double)state->chunks);
    const double filter_bytes = (double)(shape->units * shape->unit_pitch * shape->word_bytes);
    /* A band's many streams outrun the hardware's prefetcher at half the size. */
    const double unprefetched =
        shape->band ? ct_unprefetched_bytes(cpu, 2 * bytes) : ct_unprefetched_bytes(cpu, bytes);
    ct_cpu_loop loop = {
        .bytes = bytes,
        .copy_bytes = staged_bytes(state, true) + staged_bytes(state, false) +
                      filter_passes * filter_bytes + (state->prefetches ? 0 : unprefetched),
        .items = state->chunks * (is_wgrad && state->uses_stack ? 1 : state->slices),
    };
    (shape->band ? count_bands : count_strips)(state, lanes / (double)shape->lanes, loop.steps);
    return loop;
}
