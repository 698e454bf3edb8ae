/* Judges the vectors that a fused problem writes: statistics, a gate's sums or a bias gradient. */
#pragma once

#include "autotune/verify/oracle.h"
#include "autotune/verify/walk.h"

static inline bool ct_has_sums_of_out(const ct_problem *problem)
{
    return problem->fusion.statistics || problem->fusion.gate_norm;
}

/* How many elements each slot stands for, and their offsets in their tensor. */
int64_t ct_slot_elements(const ct_problem *problem);
ct_walk ct_slot_walk(const ct_problem *problem, const ct_slot *slot);

/* Gives the oracle every slot, or the first, the last and as many more as the effort allows. */
convtune_status ct_choose_slots(ct_oracle *oracle, const ct_oracle_inputs *inputs, ct_stop *stop,
                                ct_error *error);

/* As ct_oracle_judge_result(). */
double ct_judge_sums(const ct_oracle *oracle, const ct_result *result, ct_error *why);
