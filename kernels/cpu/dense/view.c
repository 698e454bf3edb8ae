/* Rewrites a problem as a view, in as few dimensions as its strides allow. */
#include "kernels/cpu/dense/view.h"

#include "kernels/cpu/staging/fusion.h"

static const ct_window plain_window = {.input = 1, .stride = 1, .dilation = 1, .spread = 1};

/* x, y, or the bias of either; `channel` is the view's axis for its channels. */
static ct_view_operand image_operand(const ct_tensor *tensor, int channel, int64_t unit)
{
    ct_view_operand operand = {.dtype = tensor->dtype};
    operand.stride[CT_VIEW_GROUP] = tensor->stride[CT_GROUP] * unit;
    operand.stride[CT_VIEW_PIXEL] = tensor->stride[CT_OUTER] * unit;
    operand.stride[channel] = tensor->stride[CT_CHANNEL] * unit;
    for (int d = 0; d < CT_SPATIAL; d++)
        operand.stride[CT_VIEW_PIXEL + 1 + d] = tensor->stride[CT_DEPTH + d] * unit;
    return operand;
}

static ct_view_operand filter_operand(const ct_tensor *tensor, bool is_flipped, int64_t unit)
{
    ct_view_operand operand = {.dtype = tensor->dtype};
    operand.stride[CT_VIEW_GROUP] = tensor->stride[CT_GROUP] * unit;
    operand.stride[CT_VIEW_CHANNEL] = tensor->stride[is_flipped ? CT_OUTER : CT_CHANNEL] * unit;
    operand.stride[CT_VIEW_COLUMN] = tensor->stride[is_flipped ? CT_CHANNEL : CT_OUTER] * unit;
    for (int d = 0; d < CT_SPATIAL; d++) {
        const int64_t stride = tensor->stride[CT_DEPTH + d] * unit;
        operand.stride[CT_VIEW_TAP + 1 + d] = is_flipped ? -stride : stride;
        operand.origin += is_flipped ? (tensor->size[CT_DEPTH + d] - 1) * stride : 0;
    }
    return operand;
}

static void set_places(ct_view_operand *operand, int channel, const int64_t stride[CT_AXES])
{
    operand->places[CT_VIEW_GROUP] = stride[CT_GROUP];
    operand->places[CT_VIEW_PIXEL] = stride[CT_OUTER];
    operand->places[channel] = stride[CT_CHANNEL];
}

static void add_prologue(const ct_problem *problem, ct_role input, int channel,
                         ct_view_operand *operand)
{
    const ct_prologue *prologue = &problem->fusion.prologue[input];
    set_places(operand, channel, prologue->vector.stride);
    operand->fusion_copies = (float)ct_prologue_copies(problem, input);
    operand->companions = prologue->has_addend;
}

static void add_fusion(const ct_problem *problem, ct_view *view)
{
    const ct_fusion *fusion = &problem->fusion;
    add_prologue(problem, CT_A, CT_VIEW_CHANNEL, &view->source);
    if (view->solves_filter) {
        add_prologue(problem, CT_B, CT_VIEW_COLUMN, &view->result);
        if (!fusion->prologue[CT_B].norm)
            set_places(&view->result, CT_VIEW_COLUMN, fusion->sums.stride);
    } else if (ct_fusion_features(fusion) & CT_FUSED_OUTPUT) {
        int64_t places[CT_AXES];
        ct_output_places(problem, places);
        set_places(&view->result, CT_VIEW_COLUMN, places);
        view->result.fusion_copies = (float)ct_finishing_copies(problem);
        view->result.companions = fusion->has_residual + ct_has_gate(fusion);
    }
}

static ct_window window_of(const ct_problem *problem, int d)
{
    const ct_window window = ct_window_of(problem, d);
    return window.dilation < 0 ? ct_window_flipped(window, problem->w.size[CT_DEPTH + d]) : window;
}

static bool is_plain(const ct_view *view, int d)
{
    const ct_window *window = &view->window[d];
    return view->size[CT_VIEW_TAP + d] == 1 && window->stride == 1 && window->spread == 1 &&
           window->pad == 0 && window->input == view->size[CT_VIEW_PIXEL + d];
}

static bool is_trivial(const ct_view *view, int d)
{
    return is_plain(view, d) && view->size[CT_VIEW_PIXEL + d] == 1;
}

/* With one tap, the pixels that a stride or a crop skips may as well not be there. Neighbours in
 * memory stay, since they are copied faster together. */
static void drop_unread_pixels(ct_view *view, int d)
{
    ct_window *window = &view->window[d];
    int64_t *stride = &view->source.stride[CT_VIEW_PIXEL + d];
    if (view->size[CT_VIEW_TAP + d] > 1 || window->spread > 1 || window->pad > 0 ||
        window->input + window->pad <= 0)
        return;
    if (*stride == ct_dtype_bytes(view->source.dtype) && window->stride > 1 && window->stride <= 4)
        return;
    const int64_t readable = ct_ceil_div(window->input + window->pad, window->stride);
    view->source.origin -= window->pad * *stride;
    *stride *= window->stride;
    *window = plain_window;
    window->input = ct_min(readable, view->size[CT_VIEW_PIXEL + d]);
}

static bool follows_on(const ct_view *view, const ct_view_operand *operand, int inner)
{
    const int64_t stride = operand->stride[inner], outer = operand->stride[inner - 1];
    return outer % view->size[inner] == 0 && outer / view->size[inner] == stride &&
           operand->places[inner - 1] == 0; /* each sample has its own vectors */
}

static bool can_merge(const ct_view *view, int d)
{
    const int inner = CT_VIEW_PIXEL + d;
    return is_plain(view, d) && is_plain(view, d - 1) && follows_on(view, &view->source, inner) &&
           follows_on(view, &view->result, inner) && follows_on(view, &view->bias, inner);
}

static void move_axis(ct_view *view, int to, int from)
{
    ct_view_operand *operands[] = {&view->source, &view->filter, &view->result, &view->bias};
    for (int i = 0; i < CT_COUNT(operands); i++) {
        operands[i]->stride[to] = operands[i]->stride[from];
        operands[i]->places[to] = operands[i]->places[from];
        operands[i]->stride[from] = operands[i]->places[from] = 0;
    }
    view->size[to] = view->size[from];
    view->size[from] = 1;
}

/* The dimensions outside `d` move in by one. */
static void remove_dimension(ct_view *view, int d)
{
    view->size[CT_VIEW_PIXEL + d] = 1;
    for (; d > 0; d--) {
        move_axis(view, CT_VIEW_PIXEL + d, CT_VIEW_PIXEL + d - 1);
        move_axis(view, CT_VIEW_TAP + d, CT_VIEW_TAP + d - 1);
        view->window[d] = view->window[d - 1];
    }
    view->window[0] = plain_window;
}

static void simplify(ct_view *view)
{
    for (int d = 0; d < CT_DIMS; d++) {
        drop_unread_pixels(view, d);
        if (is_trivial(view, d)) {
            remove_dimension(view, d);
        } else if (d > 0 && !is_trivial(view, d - 1) && can_merge(view, d)) {
            view->window[d].input *= view->size[CT_VIEW_PIXEL + d - 1];
            view->size[CT_VIEW_PIXEL + d] = view->window[d].input;
            remove_dimension(view, d - 1);
        }
    }
}

/* Offsets are also worked out for places in the padding, and must not overflow there. */
static bool is_within_reach(const ct_view *view, int d)
{
    const ct_window *window = &view->window[d];
    const int64_t reach = ct_saturating_mul(view->size[CT_VIEW_PIXEL + d], window->stride) +
                          ct_saturating_mul(view->size[CT_VIEW_TAP + d], window->dilation) +
                          ct_abs(window->pad) + window->spread;
    const int axis = CT_VIEW_PIXEL + d;
    const int64_t stride = ct_abs(view->source.stride[axis]) + ct_abs(view->result.stride[axis]);
    return ct_saturating_mul(reach, ct_max(stride, 1 << 20)) < INT64_C(1) << 58;
}

bool ct_view_of(const ct_problem *problem, ct_view *view, ct_error *why)
{
    convtune_dtype word;
    if (!ct_word_of(problem, &word, why))
        return false;
    const bool is_flipped = problem->pass == CONVTUNE_DGRAD;
    const ct_tensor *source = is_flipped ? &problem->y : &problem->x;
    const ct_tensor *result = is_flipped ? &problem->x : &problem->y;
    *view = (ct_view){
        .solves_filter = problem->pass == CONVTUNE_WGRAD,
        .word = word,
        .source = image_operand(source, CT_VIEW_CHANNEL, ct_dtype_bytes(source->dtype)),
        .filter = filter_operand(&problem->w, is_flipped, ct_dtype_bytes(problem->w.dtype)),
        .result = image_operand(result, CT_VIEW_COLUMN, ct_dtype_bytes(result->dtype)),
        .paired_axis = -1,
    };
    view->filter.is_b = view->result.is_b = true;
    if (problem->has_bias)
        view->bias = view->solves_filter ? filter_operand(&problem->bias, false, 1)
                                         : image_operand(&problem->bias, CT_VIEW_COLUMN, 1);
    if (ct_fusion_features(&problem->fusion))
        add_fusion(problem, view);
    view->size[CT_VIEW_GROUP] = source->size[CT_GROUP];
    view->size[CT_VIEW_CHANNEL] = source->size[CT_CHANNEL];
    view->size[CT_VIEW_COLUMN] = result->size[CT_CHANNEL];
    view->size[CT_VIEW_TAP] = 1;
    view->window[0] = plain_window;
    view->window[0].input = view->size[CT_VIEW_PIXEL] = source->size[CT_OUTER];
    for (int d = 1; d < CT_DIMS; d++) {
        view->size[CT_VIEW_PIXEL + d] = result->size[CT_DEPTH + d - 1];
        view->size[CT_VIEW_TAP + d] = problem->w.size[CT_DEPTH + d - 1];
        view->window[d] = window_of(problem, d - 1);
        if (!is_within_reach(view, d))
            return ct_decline(why, "a stride, dilation or padding is too large");
    }
    simplify(view);
    return true;
}

static void exchange_strides(ct_view_operand *operand, int a, int b)
{
    const int64_t stride = operand->stride[a], places = operand->places[a];
    operand->stride[a] = operand->stride[b], operand->places[a] = operand->places[b];
    operand->stride[b] = stride, operand->places[b] = places;
}

/* Renames each of two axes as the other, and each of the two operands that have only one. */
static void exchange(ct_view *view, int a, int b, ct_view_operand *with_a, ct_view_operand *with_b)
{
    const ct_view_operand operand = *with_a;
    *with_a = *with_b;
    *with_b = operand;
    ct_view_operand *operands[] = {&view->source, &view->filter, &view->result, &view->bias};
    for (int i = 0; i < CT_COUNT(operands); i++)
        exchange_strides(operands[i], a, b);
    const int64_t size = view->size[a];
    view->size[a] = view->size[b];
    view->size[b] = size;
    view->window[CT_DIMS - 1].input = view->size[CT_VIEW_WIDTH];
}

void ct_view_fold_patches(ct_view *view)
{
    const int depth = 1, width = CT_DIMS - 1;
    const ct_window window = view->window[width];
    const int64_t taps = view->size[CT_VIEW_TAP + width], channels = view->size[CT_VIEW_CHANNEL];
    const int64_t pixels = view->size[CT_VIEW_WIDTH], element = ct_dtype_bytes(view->source.dtype);
    int64_t *stride = view->source.stride;
    const bool has_patches = window.stride >= taps && window.dilation == 1 && window.pad == 0 &&
                             (pixels - 1) * window.stride + taps <= window.input;
    /* The channels need a dimension, which the depth frees by moving to the batch's. */
    if (!has_patches || taps <= channels || stride[CT_VIEW_WIDTH] != element ||
        !is_trivial(view, 0) || !is_plain(view, depth))
        return;
    move_axis(view, CT_VIEW_PIXEL, CT_VIEW_PIXEL + depth);
    view->window[0] = view->window[depth];
    view->window[depth].input = channels;
    stride[CT_VIEW_PIXEL + depth] = stride[CT_VIEW_CHANNEL];
    view->source.places[CT_VIEW_PIXEL + depth] = view->source.places[CT_VIEW_CHANNEL];
    stride[CT_VIEW_CHANNEL] = view->source.places[CT_VIEW_CHANNEL] = 0;
    move_axis(view, CT_VIEW_TAP + depth, CT_VIEW_CHANNEL);
    move_axis(view, CT_VIEW_CHANNEL, CT_VIEW_TAP + width);
    stride[CT_VIEW_CHANNEL] = element;
    stride[CT_VIEW_WIDTH] *= window.stride;
    view->window[width] = plain_window;
    view->window[width].input = pixels;
}

void ct_view_turn(ct_view *view)
{
    const int height = CT_DIMS - 2, width = CT_DIMS - 1, spare = CT_VIEW_TAP; /* the batch's tap */
    for (int first = CT_VIEW_PIXEL; first <= CT_VIEW_TAP; first += CT_DIMS) {
        move_axis(view, spare, first + height);
        move_axis(view, first + height, first + width);
        move_axis(view, first + width, spare);
    }
    const ct_window window = view->window[height];
    view->window[height] = view->window[width];
    view->window[width] = window;
}

bool ct_view_is_pointwise(const ct_view *view)
{
    return is_plain(view, 0) && is_plain(view, 1) && is_plain(view, 2) && is_plain(view, 3);
}

/* Leaves the width as the one pixel axis. Without groups, one other can become the groups. */
static bool make_matrices(ct_view *view, ct_error *why)
{
    if (!ct_view_is_pointwise(view) || !is_trivial(view, 0) || !is_trivial(view, 1) ||
        (!is_trivial(view, 2) && view->size[CT_VIEW_GROUP] > 1))
        return ct_decline(why, "it is not a plain matrix product");
    if (!is_trivial(view, 2)) {
        move_axis(view, CT_VIEW_GROUP, CT_VIEW_PIXEL + 2);
        view->window[2] = plain_window;
    }
    return true;
}

bool ct_view_swap(ct_view *view, ct_error *why)
{
    if (view->solves_filter) {
        if (!ct_view_is_pointwise(view))
            return ct_decline(why, "it is not a plain matrix product");
        exchange(view, CT_VIEW_CHANNEL, CT_VIEW_COLUMN, &view->source, &view->result);
        return true;
    }
    if (!make_matrices(view, why))
        return false;
    exchange(view, CT_VIEW_WIDTH, CT_VIEW_COLUMN, &view->source, &view->filter);
    return true;
}

bool ct_view_as_matrices(ct_view *view, ct_error *why)
{
    if (!view->solves_filter)
        return make_matrices(view, why);
    if (!ct_view_is_pointwise(view) || !is_trivial(view, 2))
        return ct_decline(why, "it is not a plain matrix product");
    exchange(view, CT_VIEW_WIDTH, CT_VIEW_CHANNEL, &view->result, &view->filter);
    view->solves_filter = false;
    return true;
}

bool ct_view_as_reduction(ct_view *view, ct_error *why)
{
    if (view->solves_filter)
        return true;
    if (!make_matrices(view, why))
        return false;
    exchange(view, CT_VIEW_WIDTH, CT_VIEW_CHANNEL, &view->result, &view->filter);
    view->solves_filter = true;
    return true;
}

/* A filter gradient pairs pixels that meet the same taps. The fewest are left over in an even or
 * a long dimension, and the innermost is the likeliest to hold neighbours. */
static int best_pixel_axis(const ct_view *view)
{
    int best = -1;
    double least_waste = 1;
    for (int d = 0; d < CT_DIMS; d++) {
        const int64_t size = view->size[CT_VIEW_PIXEL + d];
        const double waste = (double)(size % 2) / (double)size;
        if (is_plain(view, d) && size > 1 && waste <= least_waste)
            best = CT_VIEW_PIXEL + d, least_waste = waste;
    }
    return best;
}

bool ct_view_pair(ct_view *view, ct_error *why)
{
    ct_view_operand *inputs[] = {&view->source,
                                 view->solves_filter ? &view->result : &view->filter};
    if (inputs[0]->dtype != CONVTUNE_BF16 || inputs[1]->dtype != CONVTUNE_BF16)
        return ct_decline(why, "it needs bf16 inputs");
    const int axis = view->solves_filter ? best_pixel_axis(view) : CT_VIEW_CHANNEL;
    if (axis < 0 || view->size[axis] == 1)
        return ct_decline(why, "no axis of the sum has two terms to pair");
    for (int i = 0; i < CT_COUNT(inputs); i++) {
        inputs[i]->partner = inputs[i]->stride[axis];
        inputs[i]->stride[axis] *= 2;
    }
    view->paired_axis = axis;
    view->has_odd_end = view->size[axis] % 2;
    view->size[axis] = ct_ceil_div(view->size[axis], 2);
    if (view->solves_filter)
        view->window[axis - CT_VIEW_PIXEL].input = view->size[axis];
    return true;
}

static double density_along(const ct_window *window, int64_t pixels, int64_t taps)
{
    const int64_t samples = ct_min(taps, 16), last = (window->input - 1) * window->spread;
    double met = 0;
    for (int64_t sample = 0; sample < samples; sample++) {
        const int64_t shift = sample * taps / samples * window->dilation - window->pad;
        const int64_t low = ct_max(0, ct_ceil_div(-shift, window->stride));
        const int64_t high = ct_min(pixels - 1, ct_floor_div(last - shift, window->stride));
        met += (double)ct_ceil_div(ct_max(0, high - low + 1), window->spread);
    }
    return met / (double)(samples * pixels);
}

double ct_view_density(const ct_view *view)
{
    double density = 1;
    for (int d = 0; d < CT_DIMS; d++)
        density *= density_along(&view->window[d], view->size[CT_VIEW_PIXEL + d],
                                 view->size[CT_VIEW_TAP + d]);
    return density;
}
