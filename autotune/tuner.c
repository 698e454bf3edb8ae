/* Finds algorithms by name, and carries run-time failures to the cache. */
#include "autotune/tuner.h"

#include <stdio.h>
#include <stdlib.h>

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

bool ct_tuner_find_recipe(const ct_tuner *tuner, const char *name, ct_recipe *recipe)
{
    const char *slice = strstr(name, "@n=");
    const size_t length = slice ? (size_t)(slice - name) : strlen(name);
    size_t longest = 0;
    for (const ct_algorithm *const *each = tuner->algorithms; *each; each++) {
        const size_t family = strlen((*each)->name);
        if (strcmp((*each)->device_kind, tuner->device->kind) != 0 || family <= longest ||
            strncmp(name, (*each)->name, family) != 0 || (family < length && name[family] != '.'))
            continue;
        ct_recipe found = {.algorithm = *each, .slice = slice ? strtoll(slice + 3, NULL, 10) : 0};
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

int64_t ct_library_version(const ct_tuner *tuner, const ct_algorithm *algorithm)
{
    return algorithm->library_version ? algorithm->library_version(tuner->device) : 0;
}

void ct_tuner_announce(const ct_tuner *tuner, const char *name)
{
    if (tuner->host.callbacks.trying)
        tuner->host.callbacks.trying(tuner->host.callbacks.user, name);
}

void ct_tuner_defer_failure(ct_tuner *tuner, ct_pending_failure *failure)
{
    failure->next = atomic_load(&tuner->failures);
    while (!atomic_compare_exchange_weak(&tuner->failures, &failure->next, failure)) {
    }
}

void ct_tuner_store_failure(ct_tuner *tuner, const ct_problem *problem, ct_entry *entry)
{
    ct_key key;
    ct_record record = {.entries = entry, .count = 1};
    ct_key_of(problem, tuner->device->fingerprint, &key);
    ct_cache_write(&tuner->cache, &key, &record);
}

void ct_tuner_store_deferred_failures(ct_tuner *tuner)
{
    for (ct_pending_failure *failure = atomic_exchange(&tuner->failures, NULL); failure;) {
        ct_pending_failure *next = failure->next;
        ct_tuner_store_failure(tuner, &failure->problem, &failure->entry);
        free(failure);
        failure = next;
    }
}
