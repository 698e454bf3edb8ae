/* The syntax of XLA's HLO text: shapes, names, operands and attributes. */
#pragma once

#include "cli/import/readers.h"

typedef struct ct_hlo_shape {
    const char *dtype;
    int rank;
    int64_t sizes[CT_MAX_DIMENSIONS];
    int minor_to_major[CT_MAX_DIMENSIONS];
} ct_hlo_shape;

typedef struct ct_hlo_name {
    const char *text; /* without the '%', and not terminated */
    int length;
} ct_hlo_name;

typedef struct ct_hlo_operand {
    ct_hlo_shape shape;
    const char *definition; /* from its shape on; NULL if the log has none */
} ct_hlo_operand;

/* The name that ends just before `end`, looking back no further than `line`. */
ct_hlo_name ct_hlo_name_before(const char *line, const char *end);

/* These advance `*at`, or refuse the instruction and return false. */
bool ct_hlo_read_shape(const ct_log_place *place, const char **at, ct_hlo_shape *shape);
bool ct_hlo_read_operand(const ct_log_place *place, const ct_hlo_scope *scope, const char **at,
                         ct_hlo_operand *operand);

/* The value of ", key=" after `at`, outside braces; NULL if there is none. */
const char *ct_hlo_attribute(const char *at, const char *key);
