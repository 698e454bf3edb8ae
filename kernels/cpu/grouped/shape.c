/* A grouped convolution's channels as vectors, and the layout of its packed filter. */
#include "kernels/cpu/grouped/state.h"

static void choose_lanes(ct_grouped_shape *shape, const ct_strip_kernels *kernels)
{
    const int64_t lanes = kernels->lanes;
    const int64_t widest = ct_max(shape->group_sources, shape->group_targets);
    shape->lanes = lanes;
    shape->reads_halves = kernels->reads_halves;
    shape->unit_groups = ct_max(lanes / widest, 1);
    shape->units = ct_ceil_div(shape->source->size[CT_GROUP], shape->unit_groups);
    shape->unit_words = ct_round_up(shape->unit_groups * shape->group_targets, lanes);
    if (shape->unit_groups > 1)
        shape->mode = widest == 1 ? CT_LANES_DIRECT : CT_LANES_PERMUTED;
    else if (shape->group_targets % (2 * lanes) == 0 && kernels->modes[CT_LANES_PAIRED].pixels > 0)
        shape->mode = CT_LANES_PAIRED;
    else
        shape->mode = CT_LANES_BROADCAST;
    shape->kernel = &kernels->modes[shape->mode];
}

/* The bf16 instruction takes two channels at each step. A filter gradient would have to pair
 * pixels instead, which are not neighbours in memory. */
static void choose_pairs(ct_grouped_shape *shape, const ct_strip_kernels *kernels)
{
    const ct_problem *problem = shape->problem;
    const ct_lane_mode mode = shape->mode == CT_LANES_PAIRED ? CT_LANES_BROADCAST : shape->mode;
    const bool pairs = shape->uses_bf16_instructions && kernels->bf16_modes[mode].pixels > 0 &&
                       !shape->is_fused && problem->pass != CONVTUNE_WGRAD &&
                       shape->group_sources % 2 == 0 && shape->source->dtype == CONVTUNE_BF16 &&
                       problem->w.dtype == CONVTUNE_BF16;
    shape->word_sources = pairs ? 2 : 1;
    if (pairs)
        shape->mode = mode, shape->kernel = &kernels->bf16_modes[mode];
}

bool ct_tap_stride(const ct_tensor *w, int64_t *stride, ct_error *why)
{
    int64_t taps = 1;
    *stride = 1;
    for (int axis = CT_WIDTH; axis >= CT_DEPTH; axis--) {
        if (w->size[axis] > 1 && taps == 1)
            *stride = w->stride[axis];
        else if (w->size[axis] > 1 && w->stride[axis] != taps * *stride)
            return ct_decline(why, "the filter's taps are not evenly spaced in memory");
        taps *= w->size[axis];
    }
    return true;
}

/* Packed rows follow the tensor's own order, so that packing them is one transposition. */
static bool lay_out_filter(ct_grouped_shape *shape, ct_error *why)
{
    if (!ct_tap_stride(&shape->problem->w, &shape->tap_stride, why))
        return false;
    shape->taps = ct_tensor_pixels(&shape->problem->w);
    const bool taps_are_inner = shape->tap_stride == 1 || shape->problem->pass == CONVTUNE_DGRAD;
    const int64_t words = shape->group_sources / shape->word_sources;
    shape->tap_pitch = shape->unit_words * (taps_are_inner ? 1 : words);
    shape->channel_pitch = shape->unit_words * (taps_are_inner ? shape->taps : 1);
    shape->unit_pitch = shape->unit_words * shape->taps * words;
    return true;
}

static bool suits_bands(const ct_grouped_shape *shape, const ct_band_kernels *kernels)
{
    const ct_problem *problem = shape->problem;
    const ct_tensor *source = shape->source, *target = shape->target;
    for (int d = HEIGHT; d <= WIDTH; d++)
        if (shape->windows[d].taps != CT_BAND_TAPS || problem->dilation[d] != 1 ||
            problem->stride[d] > 2 || problem->stride[d] != problem->stride[WIDTH])
            return false;
    const bool is_flat = source->size[CT_DEPTH] == 1 && target->size[CT_DEPTH] == 1 &&
                         shape->windows[DEPTH].taps == 1 && problem->pad_low[DEPTH] == 0;
    const bool knows_type =
        source->dtype == CONVTUNE_F32 || (source->dtype == CONVTUNE_BF16 && kernels->reads_bf16);
    const bool knows_epilogue = problem->pass == CONVTUNE_WGRAD ||
                                ct_only_with(ct_problem_features(problem), CT_BAND_FEATURES);
    const bool suits_tensors = knows_type && target->dtype == source->dtype && knows_epilogue &&
                               ct_is_channels_last(source) && ct_is_channels_last(target);
    return shape->mode == CT_LANES_DIRECT && source->size[CT_GROUP] >= shape->lanes && is_flat &&
           (shape->is_fused ? shape->staging->word == CONVTUNE_F32 : suits_tensors);
}

static bool suits_fused_bands(const ct_tensor *image)
{
    return image->dtype == CONVTUNE_F32 && ct_is_channels_last(image);
}

/* By the table in band.h. */
static void choose_fusing(ct_grouped_shape *shape)
{
    const convtune_pass pass = shape->problem->pass;
    const ct_fusion *fusion = &shape->problem->fusion;
    const ct_prologue *a = &fusion->prologue[CT_A], *b = &fusion->prologue[CT_B];
    shape->band_fuses_source =
        suits_fused_bands(shape->source) && ct_has_prologue(a) &&
        (pass == CONVTUNE_DGRAD ? !a->activation : !a->has_addend && ct_only_clamps(a->activation));
    const bool takes_gate = pass == CONVTUNE_DGRAD && ct_has_gate(fusion) &&
                            !fusion->has_residual && ct_only_clamps(fusion->gate_activation);
    const bool takes_b = b->norm && !b->activation && !fusion->has_bias_gradient;
    shape->band_fuses_target = suits_fused_bands(shape->target) && (takes_gate || takes_b);
}

static void choose_band(ct_grouped_shape *shape, const ct_band_kernels *kernels)
{
    shape->band = NULL;
    if (!suits_bands(shape, kernels))
        return;
    const ct_strip_window *window = &shape->windows[WIDTH];
    const ct_band_scale scale = window->source_step > 1   ? CT_BAND_HALVED
                                : window->target_step > 1 ? CT_BAND_DOUBLED
                                                          : CT_BAND_SAME;
    choose_fusing(shape);
    const bool fuses = shape->band_fuses_source || shape->band_fuses_target;
    shape->band = &(fuses ? kernels->fused : kernels->scales)[scale];
}

bool ct_grouped_shape_of(const ct_problem *problem, const ct_cpu_device *cpu,
                         ct_grouped_shape *shape, ct_error *why)
{
    const bool is_dgrad = problem->pass == CONVTUNE_DGRAD;
    const ct_isa isa = cpu->isa;
    shape->problem = problem;
    shape->is_fused = ct_fusion_features(&problem->fusion) != 0;
    shape->uses_bf16_instructions =
        (cpu->has_bf16 || isa == CT_ISA_GENERIC_WIDE) && problem->math != CONVTUNE_MATH_STRICT;
    shape->source = is_dgrad ? &problem->y : &problem->x;
    shape->target = is_dgrad ? &problem->x : &problem->y;
    shape->group_sources = shape->source->size[CT_CHANNEL];
    shape->group_targets = shape->target->size[CT_CHANNEL];
    convtune_dtype word;
    if (!ct_word_of(problem, &word, why))
        return false;
    shape->word_bytes = ct_dtype_bytes(word);
    shape->staging = CT_ISA_SELECT_FOR(ct_staging, isa, word);
    choose_lanes(shape, CT_ISA_SELECT_FOR(ct_strip_kernels, isa, word));
    choose_pairs(shape, CT_ISA_SELECT_FOR(ct_strip_kernels, isa, word));
    if (!ct_strip_windows_of(problem, shape->windows, why))
        return false;
    choose_band(shape, CT_ISA_SELECT(ct_band_kernels, isa));
    if (!ct_window_lay_strips(&shape->windows[WIDTH], shape->kernel->pixels, shape->kernel->taps,
                              problem->w.size[CT_DEPTH], why))
        return false;
    if (shape->mode != CT_LANES_DIRECT && problem->pass != CONVTUNE_WGRAD)
        ct_window_try_fusing(&shape->windows[WIDTH]);
    return lay_out_filter(shape, why);
}
