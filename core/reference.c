/* The naive f64 reference: one output element at a time, straight from the definition. */
#include "core/reference.h"

#include <math.h>

/* The input position that a filter tap reads for an output position; it may fall on padding. */
static int64_t input_position(const ct_problem *problem, int d, int64_t output, int64_t tap)
{
    return output * problem->stride[d] + tap * problem->dilation[d] - problem->pad_low[d];
}

static bool is_inside(const ct_tensor *tensor, int axis, int64_t position)
{
    return position >= 0 && position < tensor->size[axis];
}

/* Steps the spatial part of `index`; false once it has been through all of `tensor`. */
static bool next_pixel(const ct_tensor *tensor, int64_t index[CT_AXES])
{
    for (int axis = CT_WIDTH; axis >= CT_DEPTH; axis--) {
        if (++index[axis] < tensor->size[axis])
            return true;
        index[axis] = 0;
    }
    return false;
}

/* Reads elements at a fixed step. */
typedef struct line {
    convtune_dtype dtype;
    const void *data;
    int64_t at, step;
    int64_t period; /* `at` wraps around here */
} line;

/* Most runs have a few terms, so starting one must cost little. Every kernel test waits for it. */
#define ALWAYS_INLINE static inline __attribute__((always_inline))

ALWAYS_INLINE line line_from(const ct_tensor *tensor, ct_host_input operand, int64_t offset,
                             int64_t step)
{
    const int64_t period = operand.period;
    if (!period)
        return (line){tensor->dtype, operand.data, offset, step, INT64_MAX};
    return (line){tensor->dtype, operand.data, (offset + ct_tensor_origin(tensor)) % period,
                  step - ct_floor_div(step, period) * period, period};
}

static inline double next(line *reader)
{
    const double value = ct_load(reader->dtype, reader->data, reader->at);
    reader->at += reader->step;
    reader->at -= reader->at >= reader->period ? reader->period : 0;
    return value;
}

double ct_host_input_at(const ct_tensor *tensor, ct_host_input operand, int64_t offset)
{
    line reader = line_from(tensor, operand, offset, 0);
    return next(&reader);
}

ct_host_inputs ct_host_inputs_of(const ct_call *call, const void *old_out)
{
    ct_host_inputs inputs = {.slope = call->slope};
    for (ct_role role = 0; role < CT_ROLES; role++)
        inputs.at[role].data = ct_roles[role].is_written ? NULL : call->operands[role];
    inputs.at[CT_OUT].data = call->beta != 0 ? old_out : NULL;
    return inputs;
}

/* The terms of one output so far. */
typedef struct tally {
    const ct_problem *problem;
    const ct_host_inputs *inputs;
    const ct_tensor *tensors[2]; /* a and b */
    ct_terms terms;
    bool has_prologue;         /* on either */
    ct_prologue_rule rules[2]; /* set only for an input that has one */
    double drift[2];           /* what rounding all of a, or all of b, would add to the sum */
    double drift_sizes;        /* the sum of the sizes of their parts, */
    double drift_squares;      /* and of their squares */
} tally;

ALWAYS_INLINE void start_tally(tally *all, const ct_problem *problem, const ct_host_inputs *inputs)
{
    all->problem = problem;
    all->inputs = inputs;
    all->tensors[CT_A] = ct_problem_a(problem);
    all->tensors[CT_B] = ct_problem_b(problem);
    all->terms = (ct_terms){0};
    all->has_prologue = false;
    all->drift[CT_A] = all->drift[CT_B] = all->drift_sizes = all->drift_squares = 0;
    for (ct_role input = CT_A; input <= CT_B; input++)
        if (ct_has_prologue(&problem->fusion.prologue[input])) {
            all->has_prologue = true;
            all->rules[input] = ct_prologue_rule_of(problem, inputs, input);
        }
}

/* A kernel may round all of a prologue's results, none, or only those on some of its paths. The
 * last is a random walk, since allowing for the worst would hide whole rows of a long sum. */
static ct_terms finish_tally(tally *all)
{
    if (!all->has_prologue)
        return all->terms;
    const double deviations = 6;
    const double likely =
        fabs(all->drift[CT_A]) + fabs(all->drift[CT_B]) + deviations * sqrt(all->drift_squares);
    all->terms.slack += fmin(likely, all->drift_sizes);
    return all->terms;
}

/* Elements of a or b, from `start` on, whose index along `axis` rises by `step`. */
typedef struct run {
    ct_role input;
    const int64_t *start;
    int axis;
    int64_t step;
    int64_t skipped; /* is added to the start along that axis */
} run;

ALWAYS_INLINE int64_t start_in(const ct_tensor *tensor, run along)
{
    return ct_tensor_offset(tensor, along.start) + along.skipped * tensor->stride[along.axis];
}

/* Of the run's input, or of an operand that is laid out like it. */
ALWAYS_INLINE line line_of(const tally *all, run along, ct_role role)
{
    const ct_tensor *tensor = all->tensors[along.input];
    return line_from(tensor, all->inputs->at[role], start_in(tensor, along),
                     along.step * tensor->stride[along.axis]);
}

/* Reads a run through its prologue, if it has one: from a table, or else from its operands. */
typedef struct factors {
    const ct_prologue *prologue;
    const ct_prologue_rule *rule;
    const ct_factor *table;
    const ct_host_input *vectors; /* from the center on */
    int64_t at, step;             /* in the table, or in the vectors */
    line raw, addend;
} factors;

static void start_factors(factors *made, const tally *all, run along)
{
    const ct_role center = along.input == CT_A ? CT_A_CENTER : CT_B_CENTER;
    const ct_prologue *prologue = made->prologue = &all->problem->fusion.prologue[along.input];
    made->rule = &all->rules[along.input];
    made->table = all->inputs->tables[along.input];
    made->vectors = &all->inputs->at[center];
    made->at = made->step = 0;
    made->raw = made->addend = line_of(all, along, along.input);
    if (made->table) {
        const int64_t *size = all->tensors[along.input]->size;
        for (int axis = 0; axis < CT_AXES; axis++) {
            made->at = made->at * size[axis] + along.start[axis] +
                       (axis == along.axis ? along.skipped : 0);
            made->step = axis == along.axis ? along.step : made->step * size[axis];
        }
    } else if (prologue->norm) {
        made->at = start_in(&prologue->vector, along);
        made->step = along.step * prologue->vector.stride[along.axis];
        if (prologue->has_addend)
            made->addend = line_of(all, along, center + CT_A_ADDEND - CT_A_CENTER);
    }
}

/* `role` is that of the same vector of a. */
static inline double vector_value(const factors *from, ct_role role)
{
    return ct_load(from->prologue->vector.dtype, from->vectors[role - CT_A_CENTER].data, from->at);
}

static ct_factor work_out_factor(factors *from)
{
    ct_norm_values values = {next(&from->raw), .scale = 1};
    if (from->prologue->norm) {
        values.center = vector_value(from, CT_A_CENTER);
        values.scale = vector_value(from, CT_A_SCALE);
        values.shift = vector_value(from, CT_A_SHIFT);
    }
    if (from->prologue->has_addend) {
        values.addend = next(&from->addend);
        values.addend_scale = vector_value(from, CT_A_ADDEND_SCALE);
    }
    return ct_apply_prologue(from->rule, &values);
}

static inline ct_factor next_factor(factors *from)
{
    if (!ct_has_prologue(from->prologue))
        return (ct_factor){.value = next(&from->raw)};
    const ct_factor factor = from->table ? from->table[from->at] : work_out_factor(from);
    from->at += from->step;
    return factor;
}

void ct_reference_tabulate(const ct_problem *problem, const ct_host_inputs *inputs, ct_role input,
                           ct_factor *table)
{
    const ct_tensor *tensor = ct_problem_operand(problem, input);
    const int64_t width = tensor->size[CT_WIDTH];
    tally all;
    start_tally(&all, problem, inputs);
    for (int64_t first = 0; first < ct_tensor_elements(tensor); first += width) {
        int64_t index[CT_AXES], rest = first;
        for (int axis = CT_WIDTH; axis >= 0; rest /= tensor->size[axis--])
            index[axis] = rest % tensor->size[axis];
        factors row;
        start_factors(&row, &all, (run){input, index, CT_WIDTH, .step = 1});
        for (int64_t i = 0; i < width; i++)
            table[first + i] = next_factor(&row);
    }
}

static inline void add_product(ct_terms *terms, double a, double b)
{
    terms->sum += a * b;
    terms->magnitude += fabs(a * b);
    terms->a_squares += a * a;
    terms->b_squares += b * b;
}

static inline void add_errors(tally *all, ct_factor a, ct_factor b)
{
    const double by_a = a.drift * b.value, by_b = a.value * b.drift;
    all->terms.slack += a.slack * fabs(b.value) + fabs(a.value) * b.slack +
                        (a.slack + fabs(a.drift)) * (b.slack + fabs(b.drift));
    all->drift[CT_A] += by_a;
    all->drift[CT_B] += by_b;
    all->drift_sizes += fabs(by_a) + fabs(by_b);
    all->drift_squares += by_a * by_a + by_b * by_b;
}

/* Each run is summed by itself, which keeps a long sum accurate. */
static void add_part(ct_terms *terms, const ct_terms *part)
{
    terms->sum += part->sum;
    terms->magnitude += part->magnitude;
    terms->a_squares += part->a_squares;
    terms->b_squares += part->b_squares;
}

static void add_fused_terms(tally *all, run of_a, run of_b, int64_t count)
{
    ct_terms part = {0};
    factors a, b;
    start_factors(&a, all, of_a);
    start_factors(&b, all, of_b);
    for (int64_t i = 0; i < count; i++) {
        const ct_factor left = next_factor(&a), right = next_factor(&b);
        add_product(&part, left.value, right.value);
        add_errors(all, left, right);
    }
    add_part(&all->terms, &part);
}

ALWAYS_INLINE void add_terms(tally *all, run of_a, run of_b, int64_t count)
{
    if (all->has_prologue) {
        add_fused_terms(all, of_a, of_b, count);
        return;
    }
    ct_terms part = {0};
    line a = line_of(all, of_a, CT_A), b = line_of(all, of_b, CT_B);
    for (int64_t i = 0; i < count; i++)
        add_product(&part, next(&a), next(&b));
    add_part(&all->terms, &part);
}

static inline void meet_padding(ct_terms *terms, double b)
{
    if (isfinite(b))
        terms->padded_squares += b * b;
    else
        terms->padding_meets_nonfinite = true;
}

static void add_fused_padding(tally *all, run of_b, int64_t count)
{
    factors b;
    start_factors(&b, all, of_b);
    for (int64_t i = 0; i < count; i++)
        meet_padding(&all->terms, next_factor(&b).value);
}

ALWAYS_INLINE void add_padding(tally *all, run of_b, int64_t count)
{
    if (ct_has_prologue(&all->problem->fusion.prologue[CT_B])) {
        add_fused_padding(all, of_b, count);
        return;
    }
    ct_terms part = {0};
    line b = line_of(all, of_b, CT_B);
    for (int64_t i = 0; i < count; i++)
        meet_padding(&part, next(&b));
    all->terms.padded_squares += part.padded_squares;
    all->terms.padding_meets_nonfinite |= part.padding_meets_nonfinite;
}

static void forward(tally *all, const int64_t *y_at)
{
    const ct_problem *problem = all->problem;
    const int64_t channels = problem->w.size[CT_CHANNEL];
    int64_t x_at[CT_AXES] = {y_at[CT_OUTER], y_at[CT_GROUP]};
    int64_t w_at[CT_AXES] = {y_at[CT_CHANNEL], y_at[CT_GROUP]};
    do {
        bool inside = true;
        for (int d = 0, axis = CT_DEPTH; d < CT_SPATIAL; d++, axis++) {
            x_at[axis] = input_position(problem, d, y_at[axis], w_at[axis]);
            inside = inside && is_inside(&problem->x, axis, x_at[axis]);
        }
        const run weights = {CT_B, w_at, CT_CHANNEL, .step = 1};
        if (inside)
            add_terms(all, (run){CT_A, x_at, CT_CHANNEL, .step = 1}, weights, channels);
        else
            add_padding(all, weights, channels);
    } while (next_pixel(&problem->w, w_at));
}

/* What lies beyond the ends of dy is its padding. The taps that a stride skips are no terms. */
static void data_gradient(tally *all, const int64_t *x_at)
{
    const ct_problem *problem = all->problem;
    const int64_t channels = problem->w.size[CT_OUTER];
    int64_t y_at[CT_AXES] = {x_at[CT_OUTER], x_at[CT_GROUP]};
    int64_t w_at[CT_AXES] = {0, x_at[CT_GROUP], x_at[CT_CHANNEL]};
    do {
        bool reached = true, inside = true;
        for (int d = 0, axis = CT_DEPTH; d < CT_SPATIAL && reached; d++, axis++) {
            const int64_t distance = x_at[axis] - input_position(problem, d, 0, w_at[axis]);
            y_at[axis] = problem->stride[d] == 1 ? distance : distance / problem->stride[d];
            reached = y_at[axis] * problem->stride[d] == distance;
            inside = inside && is_inside(&problem->y, axis, y_at[axis]);
        }
        if (!reached)
            continue;
        const run weights = {CT_B, w_at, CT_OUTER, .step = 1};
        if (inside)
            add_terms(all, (run){CT_A, y_at, CT_CHANNEL, .step = 1}, weights, channels);
        else
            add_padding(all, weights, channels);
    } while (next_pixel(&problem->w, w_at));
}

/* Outputs from `first` up to `end`. */
typedef struct stretch {
    int64_t first, end;
} stretch;

/* The outputs along dimension `d` for which this tap reads no padding. */
static stretch unpadded_outputs(const ct_problem *problem, int d, int64_t tap)
{
    const int64_t start = input_position(problem, d, 0, tap), size = problem->y.size[CT_DEPTH + d];
    const int64_t first = ct_min(ct_max(ct_ceil_div(-start, problem->stride[d]), 0), size);
    const int64_t end = ct_ceil_div(problem->x.size[CT_DEPTH + d] - start, problem->stride[d]);
    return (stretch){first, ct_min(ct_max(end, first), size)};
}

/* The row of dy at `y_at`, of which only the part `unpadded` meets x, from `x_at` on. */
ALWAYS_INLINE void add_row(tally *all, const int64_t *x_at, const int64_t *y_at, stretch unpadded)
{
    const int64_t count = unpadded.end - unpadded.first;
    const int64_t after = all->problem->y.size[CT_WIDTH] - unpadded.end;
    if (unpadded.first > 0)
        add_padding(all, (run){CT_B, y_at, CT_WIDTH, .step = 1}, unpadded.first);
    if (after > 0)
        add_padding(all, (run){CT_B, y_at, CT_WIDTH, 1, .skipped = unpadded.end}, after);
    if (count > 0)
        add_terms(all, (run){CT_A, x_at, CT_WIDTH, .step = count > 1 ? all->problem->stride[2] : 0},
                  (run){CT_B, y_at, CT_WIDTH, 1, .skipped = unpadded.first}, count);
}

static void filter_gradient(tally *all, const int64_t *w_at)
{
    const ct_problem *problem = all->problem;
    const int64_t *size = problem->y.size, group = w_at[CT_GROUP];
    const stretch columns = unpadded_outputs(problem, 2, w_at[CT_WIDTH]);
    const int64_t x_column = input_position(problem, 2, columns.first, w_at[CT_WIDTH]);
    for (int64_t image = 0; image < size[CT_OUTER]; image++)
        for (int64_t depth = 0; depth < size[CT_DEPTH]; depth++) {
            const int64_t x_depth = input_position(problem, 0, depth, w_at[CT_DEPTH]);
            const bool is_in_depth = is_inside(&problem->x, CT_DEPTH, x_depth);
            for (int64_t row = 0; row < size[CT_HEIGHT]; row++) {
                const int64_t x_row = input_position(problem, 1, row, w_at[CT_HEIGHT]);
                const int64_t x_at[] = {image, group, w_at[CT_CHANNEL], x_depth, x_row, x_column};
                const int64_t y_at[] = {image, group, w_at[CT_OUTER], depth, row, 0};
                const bool inside = is_in_depth && is_inside(&problem->x, CT_HEIGHT, x_row);
                add_row(all, x_at, y_at, inside ? columns : (stretch){0});
            }
        }
}

ct_terms ct_reference_terms(const ct_problem *problem, const ct_host_inputs *inputs,
                            const int64_t index[CT_AXES])
{
    tally all;
    start_tally(&all, problem, inputs);
    switch (problem->pass) {
    case CONVTUNE_DGRAD: data_gradient(&all, index); break;
    case CONVTUNE_WGRAD: filter_gradient(&all, index); break;
    default: forward(&all, index);
    }
    return finish_tally(&all);
}

ct_terms ct_reference_bias_terms(const ct_problem *problem, const ct_host_inputs *inputs,
                                 int64_t group, int64_t channel)
{
    const int64_t *size = problem->y.size, rows = size[CT_DEPTH] * size[CT_HEIGHT];
    tally all;
    start_tally(&all, problem, inputs);
    for (int64_t row = 0; row < size[CT_OUTER] * rows; row++) {
        const int64_t y_at[CT_AXES] = {row / rows, group, channel, row % rows / size[CT_HEIGHT],
                                       row % size[CT_HEIGHT]};
        factors b;
        start_factors(&b, &all, (run){CT_B, y_at, CT_WIDTH, .step = 1});
        ct_terms part = {0};
        for (int64_t i = 0; i < size[CT_WIDTH]; i++) {
            const ct_factor factor = next_factor(&b);
            add_product(&part, 1, factor.value);
            add_errors(&all, (ct_factor){.value = 1}, factor);
        }
        add_part(&all.terms, &part);
    }
    return finish_tally(&all);
}

double ct_reference_sum(const ct_problem *problem, const void *a, const void *b,
                        const int64_t index[CT_AXES])
{
    const ct_host_inputs inputs = {.at = {[CT_A].data = a, [CT_B].data = b}};
    return ct_reference_terms(problem, &inputs, index).sum;
}
