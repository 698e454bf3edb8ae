/* Prints and parses a candidate's name: "algorithm.variant@unfused@n=1@h=56@copied". */
#include "autotune/recipe.h"

#include "core/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static const char copied[] = "@copied", unfused[] = "@unfused";

/* Channels are never cut. */
static char letter_of(int axis, bool is_gemm) { return (is_gemm ? "ng dhm" : "ng dhw")[axis]; }

bool ct_recipe_is_sliced(const ct_recipe *recipe)
{
    for (int axis = 0; axis < CT_AXES; axis++)
        if (recipe->slicing.extent[axis])
            return true;
    return false;
}

bool ct_same_variant(const ct_recipe *one, const ct_recipe *other)
{
    return one->algorithm == other->algorithm && one->is_unfused == other->is_unfused &&
           strcmp(one->variant, other->variant) == 0;
}

void ct_recipe_variant_name(const ct_recipe *recipe, char name[CT_NAME_BYTES])
{
    snprintf(name, CT_NAME_BYTES, "%s%s%s", recipe->algorithm->name, recipe->variant[0] ? "." : "",
             recipe->variant);
}

void ct_recipe_unsliced_name(const ct_recipe *recipe, char name[CT_NAME_BYTES])
{
    ct_recipe_variant_name(recipe, name);
    if (recipe->is_unfused)
        ct_append(&(ct_text){name, CT_NAME_BYTES, strlen(name)}, "%s", unfused);
}

void ct_recipe_name(const ct_recipe *recipe, char name[CT_NAME_BYTES])
{
    ct_recipe_unsliced_name(recipe, name);
    ct_text text = {name, CT_NAME_BYTES, strlen(name)};
    const ct_slicing *slicing = &recipe->slicing;
    for (int axis = 0; axis < CT_AXES; axis++)
        if (slicing->extent[axis])
            ct_append(&text, "@%c=%" PRId64, letter_of(axis, slicing->is_gemm),
                      slicing->extent[axis]);
    if (slicing->is_copied && ct_recipe_is_sliced(recipe))
        ct_append(&text, "%s", copied);
}

bool ct_mentions_slices(const char *text)
{
    for (const char *at = strchr(text, '@'); at; at = strchr(at + 1, '@'))
        if (strncmp(at, unfused, strlen(unfused)) != 0)
            return true;
    return false;
}

/* Reads what it can. The caller rejects whatever would not be printed the same way. */
static ct_slicing parse_slicing(const char *text)
{
    ct_slicing slicing = {.is_gemm = strstr(text, "@m=") != NULL,
                          .is_copied = strstr(text, copied) != NULL};
    for (int axis = 0; axis < CT_AXES; axis++) {
        const char key[] = {'@', letter_of(axis, slicing.is_gemm), '=', '\0'};
        const char *found = axis == CT_CHANNEL ? NULL : strstr(text, key);
        slicing.extent[axis] = found ? ct_max(strtoll(found + strlen(key), NULL, 10), 0) : 0;
    }
    return slicing;
}

/* Whether `variant` can be one of the algorithm's; sets its index in a fixed list. */
static bool has_variant(const ct_algorithm *algorithm, const char *variant, int *index)
{
    *index = 0;
    if (!algorithm->variants)
        return (variant[0] != '\0') == (algorithm->list_variants != NULL);
    while (algorithm->variants[*index] && strcmp(algorithm->variants[*index], variant) != 0)
        ++*index;
    return algorithm->variants[*index] != NULL;
}

bool ct_recipe_parse(const char *name, const ct_algorithm *const *algorithms,
                     const char *device_kind, ct_recipe *recipe)
{
    const size_t length = strcspn(name, "@");
    size_t longest = 0;
    for (const ct_algorithm *const *each = algorithms; *each; each++) {
        const size_t family = strlen((*each)->name);
        if (strcmp((*each)->device_kind, device_kind) != 0 || family <= longest ||
            strncmp(name, (*each)->name, family) != 0 || (family < length && name[family] != '.'))
            continue;
        ct_recipe found = {.algorithm = *each,
                           .is_unfused = strstr(name, unfused) != NULL,
                           .slicing = parse_slicing(name + length)};
        if (family < length)
            snprintf(found.variant, sizeof found.variant, "%.*s", (int)(length - family - 1),
                     name + family + 1);
        char canonical[CT_NAME_BYTES];
        ct_recipe_name(&found, canonical);
        if (strcmp(canonical, name) == 0 &&
            has_variant(*each, found.variant, &found.variant_index)) {
            *recipe = found;
            longest = family;
        }
    }
    return longest > 0;
}
