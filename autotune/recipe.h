/* What a candidate is made from: an algorithm, a variant, whether it is kept from a fusion,
 * and how the problem is cut into slices. Its name is printed and parsed here alone. */
#pragma once

#include "core/algorithm.h"

enum { CT_NAME_BYTES = 160 };

/* How a problem is cut up. All zeros stands for the whole. */
typedef struct ct_slicing {
    /* A slice's images, groups, and pixels of y along each axis; 0 where there is no cut. */
    int64_t extent[CT_AXES];
    bool is_gemm;   /* so the extent along the width is of rows */
    bool is_copied; /* slices that have gaps or are misaligned pass through the workspace */
} ct_slicing;

typedef struct ct_recipe {
    const ct_algorithm *algorithm;
    char variant[CT_VARIANT_BYTES];
    int variant_index;
    bool is_unfused; /* plain passes do all of the fusion, not just what the kernel lacks */
    ct_slicing slicing;
} ct_recipe;

void ct_recipe_name(const ct_recipe *recipe, char name[CT_NAME_BYTES]);

/* False if no algorithm of that kind of device has the name. `algorithms` ends in NULL. */
bool ct_recipe_parse(const char *name, const ct_algorithm *const *algorithms,
                     const char *device_kind, ct_recipe *recipe);

/* Whether a name, or a list of patterns for names, spells out slices. */
bool ct_mentions_slices(const char *text);

bool ct_recipe_is_sliced(const ct_recipe *recipe);

/* The name of the same variant, run on the whole problem at once. */
void ct_recipe_unsliced_name(const ct_recipe *recipe, char name[CT_NAME_BYTES]);

/* The name of the variant alone. */
void ct_recipe_variant_name(const ct_recipe *recipe, char name[CT_NAME_BYTES]);

/* Whether both are the same variant, fused alike, however they are sliced. */
bool ct_same_variant(const ct_recipe *one, const ct_recipe *other);
