/* The words for the enumerations. Each list is indexed by value and ends in NULL. */
#pragma once

#include "core/error.h"

/* "" stands for a value that cannot be written. */
extern const char *const ct_dtype_names[];
extern const char *const ct_pass_names[];
extern const char *const ct_layout_names[];
extern const char *const ct_math_names[];
extern const char *const ct_activation_names[];
extern const char *const ct_scope_names[];
extern const char *const ct_transpose_names[]; /* 2 if A is transposed, plus 1 if B is */

/* Finds `word` in any case, or says that `what` must be one of `names`. */
convtune_status ct_choose(const char *const *names, const char *what, const char *word, int *value,
                          ct_error *error);

/* Reads yes, no, true, false, on, off, 1 or 0. */
convtune_status ct_choose_flag(const char *what, const char *word, bool *value, ct_error *error);
