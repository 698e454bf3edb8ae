/* Verifies and times the candidates that the cache knows nothing of. */
#pragma once

#include "autotune/candidates.h"
#include "autotune/verify/trial.h"

/* Verdicts reached before a failure or a stop stay in the set. Those that memory or time did not
 * allow stay CONVTUNE_NOT_TIMED. */
convtune_status ct_measure(ct_candidates *set, ct_trial *trial, ct_error *error);
