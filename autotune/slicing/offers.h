/* Decides which sliced candidates join a problem's set. Pointers into the set survive none of
 * these. */
#pragma once

#include "autotune/candidates.h"

/* Those that `only` names. Nothing else would make them, since the whole is not selected. */
convtune_status ct_offer_named_slices(ct_candidates *set, ct_error *error);

/* Those that the cache knows, and likewise its unfused candidates. They are left unprepared, for
 * the caller to apply their entries. */
convtune_status ct_offer_cached_slices(ct_candidates *set, const ct_record *known, ct_error *error);

/* Slices of the candidates that are over the budget or too large whole. */
convtune_status ct_offer_fitting_slices(ct_candidates *set, ct_error *error);

/* Lean slices of a ranked set's leader, so that a call with less workspace than the plan asked for
 * keeps most of the speed. Those of a timed variant join the timed candidates, with no time. */
convtune_status ct_offer_lean_slices(ct_candidates *set, ct_error *error);

/* Two ways to slice each algorithm's best variant, which between them use all that slices need. */
convtune_status ct_offer_slices_to_check(ct_candidates *set, ct_error *error);

/* Once the whole candidates are timed: a few slices of the leaders, for smaller budgets. */
convtune_status ct_offer_slices_to_measure(ct_candidates *set, ct_error *error);
