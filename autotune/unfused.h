/* Decides which candidates of a fused problem leave all of the fusion to plain passes. Pointers
 * into the set survive none of the offers. */
#pragma once

#include "autotune/candidates.h"

/* Marks a recipe whose kernel could keep none of the problem's fusion, so that it has one name. */
ct_recipe ct_mark_if_unfused(const ct_problem *problem, ct_recipe recipe);

/* For algorithms that fuse: each one's best variant by estimate, and those that have declined the
 * fusion or that `only` selects just without it. They are left unprepared. */
convtune_status ct_offer_unfused(ct_candidates *set, ct_error *error);

/* Takes back the unfused candidates from index `first` on that do not apply either. */
void ct_drop_unfused_misfits(ct_candidates *set, int first);

/* Once the candidates are timed: the fastest variant that fuses, which estimates may have missed.
 */
convtune_status ct_offer_unfused_leader(ct_candidates *set, ct_error *error);
