/* A validated problem, in the one form that every algorithm sees.
 *
 * Everything is a grouped 3-D convolution; lower ranks have leading spatial sizes of 1.
 *
 *            OUTER        GROUP    CHANNEL      DEPTH, HEIGHT, WIDTH
 *     x      n            groups   c / groups   input
 *     w      k / groups   groups   c / groups   filter
 *     y      n            groups   k / groups   output
 *
 * A GEMM is the forward pass with n = 1 and a 1x1x1 filter: its batch is GROUP, m is WIDTH, k is
 * the CHANNEL of x = op(A) and of w = op(B), and n is the CHANNEL of y = C. */
#pragma once

#include "core/dtype.h"
#include "core/error.h"
#include "core/integer.h"

enum { CT_OUTER, CT_GROUP, CT_CHANNEL, CT_DEPTH, CT_HEIGHT, CT_WIDTH, CT_AXES };
enum { CT_SPATIAL = 3 }; /* spatial dimension d is axis CT_DEPTH + d */
enum { CT_MAX_ALIGNMENT = 16 };

/* Bounds each size, stride, element count and span, so that index arithmetic cannot overflow. */
#define CT_MAX_EXTENT (INT64_C(1) << 48)

typedef struct ct_tensor {
    convtune_dtype dtype;
    int64_t size[CT_AXES];
    int64_t stride[CT_AXES]; /* in elements; 0 where the size is 1, and all 0 if it is empty */
} ct_tensor;

/* A *vector* has the axes of its tensor, with a size of 1 along those that it is spread over. So
 * ct_tensor_offset() finds the value that belongs to any index of the tensor. */
typedef struct ct_prologue {
    convtune_scope norm;
    convtune_activation activation;
    bool has_addend;
    ct_tensor vector; /* each of the center, the scale, the shift and the addend's scale */
} ct_prologue;

/* See convtune_fusion. A problem has at most one of a gate, statistics and a bias gradient. */
typedef struct ct_fusion {
    ct_prologue prologue[2]; /* of a and of b */
    convtune_scope gate_norm, statistics;
    convtune_activation gate_activation;
    bool has_residual, has_bias_gradient;
    ct_tensor sums; /* each vector of the gate, the statistics or the bias gradient */
} ct_fusion;

static inline bool ct_has_prologue(const ct_prologue *prologue)
{
    return prologue->norm || prologue->activation;
}

static inline bool ct_has_gate(const ct_fusion *fusion)
{
    return fusion->gate_norm || fusion->gate_activation;
}

typedef struct ct_problem {
    convtune_pass pass;
    ct_tensor x, w, y;
    int64_t stride[CT_SPATIAL], dilation[CT_SPATIAL];
    int64_t pad_low[CT_SPATIAL], pad_high[CT_SPATIAL];
    bool has_bias;
    ct_tensor bias; /* shaped like `out`, with stride 0 along the axes that it is spread over */
    convtune_activation activation;
    ct_fusion fusion;
    convtune_math math;
    int64_t alignment; /* bytes expected of all but a fusion's vectors: 2, 4, 8 or 16 */

    /* How the problem is written. The strides above are the truth about its memory. */
    bool is_gemm;
    int rank;
    convtune_layout layout;
    bool transpose_a, transpose_b;

    /* A slice has its own padding, and may write a wider type, so it keeps these of its whole. */
    bool is_slice;
    struct {
        bool may_be_time[CT_SPATIAL];
        convtune_dtype out_dtype;
    } whole;
} ct_problem;

static inline bool ct_math_allows_tf32(convtune_math math)
{
    return math == CONVTUNE_MATH_TF32 || math == CONVTUNE_MATH_FAST;
}

static inline const ct_tensor *ct_problem_a(const ct_problem *problem)
{
    return problem->pass == CONVTUNE_DGRAD ? &problem->y : &problem->x;
}

static inline const ct_tensor *ct_problem_b(const ct_problem *problem)
{
    return problem->pass == CONVTUNE_WGRAD ? &problem->y : &problem->w;
}

static inline const ct_tensor *ct_problem_out(const ct_problem *problem)
{
    if (problem->pass == CONVTUNE_FWD)
        return &problem->y;
    return problem->pass == CONVTUNE_DGRAD ? &problem->x : &problem->w;
}

/* The type that the sums end up in, which decides how accurate they must be. */
static inline convtune_dtype ct_problem_final_dtype(const ct_problem *problem)
{
    return problem->is_slice ? problem->whole.out_dtype : ct_problem_out(problem)->dtype;
}

/* Whether neighbours along `axis` are neighbours in memory. */
static inline bool ct_tensor_is_contiguous(const ct_tensor *tensor, int axis)
{
    return tensor->size[axis] <= 1 || tensor->stride[axis] == 1;
}

static inline int64_t ct_tensor_offset(const ct_tensor *tensor, const int64_t index[CT_AXES])
{
    int64_t offset = 0;
    for (int axis = 0; axis < CT_AXES; axis++)
        offset += index[axis] * tensor->stride[axis];
    return offset;
}

/* Depth times height times width. */
static inline int64_t ct_tensor_pixels(const ct_tensor *tensor)
{
    return tensor->size[CT_DEPTH] * tensor->size[CT_HEIGHT] * tensor->size[CT_WIDTH];
}

static inline int64_t ct_tensor_elements(const ct_tensor *tensor)
{
    return tensor->size[CT_OUTER] * tensor->size[CT_GROUP] * tensor->size[CT_CHANNEL] *
           ct_tensor_pixels(tensor);
}

static inline int64_t ct_tensor_bytes(const ct_tensor *tensor)
{
    return ct_tensor_elements(tensor) * ct_dtype_bytes(tensor->dtype);
}

/* Elements from the lowest address to the highest, and from the lowest to element 0. */
int64_t ct_tensor_span(const ct_tensor *tensor);
int64_t ct_tensor_origin(const ct_tensor *tensor);

/* The most products that one output element sums, taps on padding included. */
int64_t ct_problem_terms(const ct_problem *problem);
double ct_problem_flops(const ct_problem *problem);

/* Of x, w and y together. */
double ct_problem_bytes(const ct_problem *problem);

/* A strided data gradient falls into this many dense problems along dimension `d`, and in all. */
int64_t ct_phases_along(const ct_problem *problem, int d);
int64_t ct_problem_phases(const ct_problem *problem);

/* Whether dimension `d` may be time in a causal layer, which may have been padded beforehand. A
 * transform along it would let the future change the last bits of the past. */
bool ct_axis_may_be_time(const ct_problem *problem, int d);

/* Whether x, w or y has no elements. Only a known-good algorithm is given such a problem. */
bool ct_problem_is_empty(const ct_problem *problem);

/* Whether x, w and y all have this type. A bias may still have another. */
bool ct_problem_has_dtype(const ct_problem *problem, convtune_dtype dtype);

/* Whether any tensor is f64, so that sums must be too. */
bool ct_problem_needs_f64(const ct_problem *problem);
