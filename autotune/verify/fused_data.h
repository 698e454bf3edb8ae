/* Fills an operand in any role, so that a fusion's suit the data of the factors. */
#pragma once

#include "autotune/verify/data.h"
#include "core/operands.h"

static inline uint64_t ct_operand_seed(uint64_t seed, ct_role role)
{
    return seed * CT_ROLES + role;
}

/* What an even kind of data paints a tensor with that is no vector. */
ct_brush ct_even_brush(const ct_problem *problem, ct_role role, ct_data kind);

/* All operands of a run get the same seed. Uneven data for `a` and `b` is ct_fill_uneven()'s. */
void ct_fill_operand(const ct_problem *problem, ct_role role, void *data, ct_data kind,
                     uint64_t seed);
