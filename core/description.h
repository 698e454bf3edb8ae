/* A problem in the public header's terms, and the way between that and a ct_problem. */
#pragma once

#include "core/operands.h"

/* A tensor as a line names it, whatever the pass. x, w and y stand for a GEMM's A, B and C too. */
typedef enum ct_tensor_id {
    CT_TENSOR_X,
    CT_TENSOR_W,
    CT_TENSOR_Y,
    CT_TENSOR_BIAS,
    CT_TENSORS
} ct_tensor_id;

enum { CT_MAX_DIMENSIONS = CONVTUNE_MAX_RANK + 2 };

/* A public struct with all that it points to, so it must not be copied. */
typedef struct ct_description {
    bool is_gemm;
    convtune_conv conv;
    convtune_gemm gemm;
    convtune_fusion fusion;
    int64_t pad_high[CONVTUNE_MAX_RANK];
    convtune_tensor tensors[CT_TENSORS];
    int64_t strides[CT_TENSORS][CT_MAX_DIMENSIONS];
} ct_description;

/* A tensor's name in lines and messages. */
const char *ct_tensor_name(bool is_gemm, ct_tensor_id id);

/* The tensor that plays a role in the problem's pass. */
ct_tensor_id ct_tensor_in_role(const ct_problem *problem, ct_role role);

/* The number of strides that describe a tensor. */
int ct_tensor_dimensions(bool is_gemm, int rank, ct_tensor_id id);

/* A tensor's sizes and strides in the order of convtune_tensor.strides. */
convtune_tensor_info ct_tensor_info(const ct_problem *problem, ct_tensor_id id);

/* Sets a tensor's strides from that order; NULL gives those of the problem's packed layout. */
void ct_set_strides(ct_problem *problem, ct_tensor_id id, const int64_t *strides);
bool ct_has_packed_strides(const ct_problem *problem, ct_tensor_id id);

/* Sets the pointers inside `description`, leaving every stride packed. */
void ct_description_link(ct_description *description, bool has_bias);

/* The inverse of validation. Strides are given only where they are not packed. */
void ct_describe(const ct_problem *problem, ct_description *description);
