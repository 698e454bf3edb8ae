/* Selects candidates by the comma-separated globs of `only`. */
#include "autotune/patterns.h"

#include <fnmatch.h>
#include <stdio.h>

bool ct_next_pattern(const char **patterns, ct_pattern *next)
{
    const char *at = *patterns + strspn(*patterns, ", ");
    const size_t length = strcspn(at, ", ");
    next->excludes = *at == '!';
    snprintf(next->glob, sizeof next->glob, "%.*s", (int)length - next->excludes,
             at + next->excludes);
    *patterns = at + length;
    return length > 0;
}

static bool matches(const ct_pattern *given, const char *name)
{
    return fnmatch(given->glob, name, FNM_CASEFOLD) == 0;
}

/* A pattern may leave out the slices, `@unfused` or the variant. */
static bool matches_recipe(const ct_pattern *given, const ct_recipe *recipe)
{
    char name[CT_NAME_BYTES], unsliced[CT_NAME_BYTES];
    ct_recipe_name(recipe, name);
    ct_recipe_unsliced_name(recipe, unsliced);
    return matches(given, name) || matches(given, unsliced) ||
           matches(given, recipe->algorithm->name);
}

bool ct_is_selected(const char *patterns, const ct_recipe *recipe)
{
    if (!patterns)
        return true;
    ct_recipe unmarked = *recipe;
    unmarked.is_unfused = false;
    bool any_includes = false, included = false;
    for (ct_pattern each; ct_next_pattern(&patterns, &each);) {
        const bool match = matches_recipe(&each, recipe) ||
                           (recipe->is_unfused && matches_recipe(&each, &unmarked));
        if (each.excludes && match)
            return false;
        any_includes = any_includes || !each.excludes;
        included = included || match;
    }
    return included || !any_includes;
}

bool ct_may_select(const char *patterns, const ct_algorithm *algorithm)
{
    bool any_includes = false, may_include = false;
    for (ct_pattern each; patterns && ct_next_pattern(&patterns, &each);) {
        if (each.excludes)
            continue;
        const size_t literal = strcspn(each.glob, "*?[\\");
        const size_t shared = ct_min((int64_t)literal, (int64_t)strlen(algorithm->name));
        any_includes = true;
        may_include = may_include || strncasecmp(each.glob, algorithm->name, shared) == 0;
    }
    return may_include || !any_includes;
}
