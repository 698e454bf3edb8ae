/* The naive f64 reference: one output element at a time, straight from the definition. */
#include "core/reference.h"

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

typedef struct line {
    const ct_tensor *tensor;
    const void *data;
    const int64_t *start;
    int axis;
} line;

static double dot(line left, line right)
{
    const int64_t left_start = ct_tensor_offset(left.tensor, left.start);
    const int64_t right_start = ct_tensor_offset(right.tensor, right.start);
    const int64_t left_step = left.tensor->stride[left.axis];
    const int64_t right_step = right.tensor->stride[right.axis];
    double sum = 0;
    for (int64_t i = 0; i < left.tensor->size[left.axis]; i++)
        sum += ct_load(left.tensor->dtype, left.data, left_start + i * left_step) *
               ct_load(right.tensor->dtype, right.data, right_start + i * right_step);
    return sum;
}

static double forward(const ct_problem *problem, const void *x, const void *w, const int64_t *y_at)
{
    int64_t x_at[CT_AXES] = {y_at[CT_OUTER], y_at[CT_GROUP]};
    int64_t w_at[CT_AXES] = {y_at[CT_CHANNEL], y_at[CT_GROUP]};
    double sum = 0;
    do {
        bool inside = true;
        for (int d = 0, axis = CT_DEPTH; d < CT_SPATIAL; d++, axis++) {
            x_at[axis] = input_position(problem, d, y_at[axis], w_at[axis]);
            inside = inside && is_inside(&problem->x, axis, x_at[axis]);
        }
        if (inside)
            sum += dot((line){&problem->x, x, x_at, CT_CHANNEL},
                       (line){&problem->w, w, w_at, CT_CHANNEL});
    } while (next_pixel(&problem->w, w_at));
    return sum;
}

static double data_gradient(const ct_problem *problem, const void *y, const void *w,
                            const int64_t *x_at)
{
    int64_t y_at[CT_AXES] = {x_at[CT_OUTER], x_at[CT_GROUP]};
    int64_t w_at[CT_AXES] = {0, x_at[CT_GROUP], x_at[CT_CHANNEL]};
    double sum = 0;
    do {
        bool reached = true;
        for (int d = 0, axis = CT_DEPTH; d < CT_SPATIAL && reached; d++, axis++) {
            const int64_t distance = x_at[axis] - input_position(problem, d, 0, w_at[axis]);
            y_at[axis] = problem->stride[d] == 1 ? distance : distance / problem->stride[d];
            reached = y_at[axis] * problem->stride[d] == distance &&
                      is_inside(&problem->y, axis, y_at[axis]);
        }
        if (reached)
            sum += dot((line){&problem->y, y, y_at, CT_CHANNEL},
                       (line){&problem->w, w, w_at, CT_OUTER});
    } while (next_pixel(&problem->w, w_at));
    return sum;
}

/* One row of dy against the row of x that this tap reads. */
static double row_gradient(const ct_problem *problem, const void *x, const void *y,
                           const int64_t *x_at, const int64_t *y_at, int64_t tap)
{
    const int64_t x_row = ct_tensor_offset(&problem->x, x_at);
    const int64_t y_row = ct_tensor_offset(&problem->y, y_at);
    double sum = 0;
    for (int64_t output = 0; output < problem->y.size[CT_WIDTH]; output++) {
        const int64_t input = input_position(problem, 2, output, tap);
        if (is_inside(&problem->x, CT_WIDTH, input))
            sum += ct_load(problem->x.dtype, x, x_row + input * problem->x.stride[CT_WIDTH]) *
                   ct_load(problem->y.dtype, y, y_row + output * problem->y.stride[CT_WIDTH]);
    }
    return sum;
}

static double filter_gradient(const ct_problem *problem, const void *x, const void *y,
                              const int64_t *w_at)
{
    const int64_t *size = problem->y.size;
    double sum = 0;
    for (int64_t image = 0; image < size[CT_OUTER]; image++)
        for (int64_t depth = 0; depth < size[CT_DEPTH]; depth++)
            for (int64_t row = 0; row < size[CT_HEIGHT]; row++) {
                const int64_t y_at[CT_AXES] = {image, w_at[CT_GROUP], w_at[CT_OUTER], depth, row};
                const int64_t x_at[CT_AXES] = {image, w_at[CT_GROUP], w_at[CT_CHANNEL],
                                               input_position(problem, 0, depth, w_at[CT_DEPTH]),
                                               input_position(problem, 1, row, w_at[CT_HEIGHT])};
                if (is_inside(&problem->x, CT_DEPTH, x_at[CT_DEPTH]) &&
                    is_inside(&problem->x, CT_HEIGHT, x_at[CT_HEIGHT]))
                    sum += row_gradient(problem, x, y, x_at, y_at, w_at[CT_WIDTH]);
            }
    return sum;
}

double ct_reference_sum(const ct_problem *problem, const void *a, const void *b,
                        const int64_t index[CT_AXES])
{
    switch (problem->pass) {
    case CONVTUNE_DGRAD: return data_gradient(problem, a, b, index);
    case CONVTUNE_WGRAD: return filter_gradient(problem, a, b, index);
    default: return forward(problem, a, b, index);
    }
}
