/* The words for the enumerations. */
#include "core/names.h"

#include "core/dtype.h"
#include "core/text.h"

#include <strings.h>

#define DTYPE_NAME(dtype, name, ...) [dtype] = (name),
const char *const ct_dtype_names[CT_DTYPES + 1] = {"", CT_FOR_EACH_DTYPE(DTYPE_NAME)};
const char *const ct_pass_names[] = {"fwd", "dgrad", "wgrad", NULL};
const char *const ct_layout_names[] = {"nhwc", "nchw", NULL};
const char *const ct_math_names[] = {"default", "tf32", "strict", "fast", NULL};
const char *const ct_activation_names[] = {"none",  "relu",       "gelu",      "silu",
                                           "relu6", "leaky_relu", "hardswish", NULL};
const char *const ct_scope_names[] = {"none", "channel", "sample", NULL};
const char *const ct_transpose_names[] = {"nn", "nt", "tn", "tt", NULL};

convtune_status ct_choose(const char *const *names, const char *what, const char *word, int *value,
                          ct_error *error)
{
    for (int i = 0; names[i]; i++)
        if (names[i][0] && strcasecmp(names[i], word) == 0) {
            *value = i;
            return CONVTUNE_OK;
        }
    char buffer[CT_MESSAGE_BYTES];
    ct_text choices = ct_text_in(buffer, sizeof buffer);
    for (int i = 0; names[i]; i++)
        ct_append(&choices, "%s%s", !choices.length ? "" : names[i + 1] ? ", " : " or ", names[i]);
    return ct_fail(error, CONVTUNE_INVALID, "%s must be %s, not '%.60s'", what, buffer, word);
}

convtune_status ct_choose_flag(const char *what, const char *word, bool *value, ct_error *error)
{
    static const char *const flags[] = {"0", "1", "no", "yes", "false", "true", "off", "on", NULL};
    int index = 0;
    CT_TRY(ct_choose(flags, what, word, &index, error));
    *value = index % 2;
    return CONVTUNE_OK;
}
