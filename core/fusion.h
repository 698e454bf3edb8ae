/* The way between the public description of a fusion and a problem's. */
#pragma once

#include "core/operands.h"

/* Gives a problem, whose tensors are set, its fusion, or says why not. `given` may be NULL. */
convtune_status ct_read_fusion(const convtune_fusion *given, ct_problem *problem, ct_error *error);
convtune_fusion ct_describe_fusion(const ct_fusion *fusion);

/* Why that pass cannot have this fusion, or NULL if it can. */
const char *ct_conflict_with_pass(const convtune_fusion *fusion, convtune_pass pass);

/* A vector in the public header's terms: channels, or samples by channels. */
convtune_tensor_info ct_vector_info(const ct_problem *problem, ct_role role);
