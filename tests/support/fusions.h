/* The fusions that kernels are tested on. */
#pragma once

#include "convtune.h"

/* Keys to add to a line of this pass that has no `bias` and no `act`. */
typedef struct test_fusion {
    convtune_pass pass;
    const char *keys;
} test_fusion;

/* Each part alone and in the company that it keeps in a network, with every scope and activation.
 * The last row has no keys. */
extern const test_fusion test_fusions[];

/* Those of CT_WITH_FUSION. */
unsigned test_fusion_features(const test_fusion *fusion);

/* The keys of any valid fusion, each after a space. The string lasts for one call. */
const char *test_random_fusion(uint64_t *seed, convtune_pass pass, bool has_activation);
