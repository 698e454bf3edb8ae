/* The table of plans, and what a call does when memory is short. */
#include "python/native/sites.h"

#include "python/native/messages.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_SITES = 4096, BUCKETS = 2 * MOST_SITES, LONGEST_BACKOFF = 64, LEAST_WORKSPACE = 4096 };

ct_totals ct_python_totals;

/* Never held while calling the library or Python. */
static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;
static ct_site *buckets[BUCKETS], *newest, *oldest;

static void lock_table(void) { pthread_mutex_lock(&table_lock); }
static void unlock_table(void) { pthread_mutex_unlock(&table_lock); }

bool ct_sites_watch_forks(void)
{
    return pthread_atfork(lock_table, unlock_table, unlock_table) == 0;
}

/* FNV-1a on whole words, as every call pays for it. Each step folds the high bits down. */
static uint64_t hash_of(ct_site_key key)
{
    uint64_t hash = 0xcbf29ce484222325U + key.device;
    for (size_t i = 0; i < key.length; i += sizeof hash) {
        uint64_t word = 0;
        if (key.length - i >= sizeof word)
            memcpy(&word, key.request + i, sizeof word);
        else
            memcpy(&word, key.request + i, key.length - i);
        hash = (hash ^ word) * 0x100000001b3U;
        hash ^= hash >> 32;
    }
    return hash;
}

ct_site *ct_site_create(ct_site_key key)
{
    ct_site *site = calloc(1, sizeof *site + key.length + 1);
    if (!site)
        return NULL;
    memcpy(site->request, key.request, key.length);
    site->key = (ct_site_key){key.device, site->request, key.length};
    site->hash = hash_of(key);
    atomic_init(&site->references, 1);
    return site;
}

void ct_site_release(ct_site *site)
{
    if (site && atomic_fetch_sub(&site->references, 1) == 1) {
        convtune_plan_destroy(site->plan);
        free(site);
    }
}

const char *ct_site_line(const ct_site *site) { return site->request + sizeof(ct_site_settings); }

bool ct_site_prefers_rival(const ct_site *site)
{
    return convtune_plan_describe(site->plan)->rival_wins && site->calls >= site->rival_back_at;
}

void ct_site_count_rival_call(ct_site *site)
{
    convtune_plan_count_rival_call(site->plan);
    site->calls++;
    ct_python_totals.calls++;
}

bool ct_site_yields_to_rival(ct_site *site)
{
    const bool yields = ct_site_prefers_rival(site);
    if (yields)
        ct_site_count_rival_call(site);
    return yields;
}

void ct_site_note_rival_failure(ct_site *site)
{
    ct_python_totals.calls--;
    site->rival_back_at = --site->calls + LONGEST_BACKOFF;
}

void ct_site_get_workspace(ct_site *site, ct_caller *caller, convtune_run_args *args)
{
    /* A failed allocation makes a GPU's allocator synchronize, so not every call may try one. */
    const bool is_capped = site->calls < site->uncap_at;
    const int64_t first =
        is_capped ? site->workspace_cap : convtune_plan_describe(site->plan)->workspace_bytes;
    int64_t bytes = first;
    while (bytes > 0 && !(args->workspace = caller->allocate(caller, bytes)))
        bytes = bytes > LEAST_WORKSPACE && !caller->waits_when_full ? bytes / 2 : 0;
    args->workspace_bytes = bytes;
    if (bytes < first && !caller->is_interrupted(caller)) {
        site->workspace_cap = bytes;
        site->uncap_at = site->calls + LONGEST_BACKOFF;
    }
}

convtune_status ct_site_run(ct_site *site, const convtune_run_args *args)
{
    const convtune_status status = convtune_run(site->plan, args);
    const convtune_plan_info *info = convtune_plan_describe(site->plan);
    const bool is_starved = args->workspace_bytes < info->workspace_bytes;
    if (is_starved && status == CONVTUNE_INVALID) {
        /* A deterministic plan has nothing else to run, so its next call must ask again. */
        site->uncap_at = 0;
        return CONVTUNE_OUT_OF_MEMORY;
    }
    if (status != CONVTUNE_OK)
        return status;
    site->calls++;
    ct_python_totals.calls++;
    if (is_starved || info->source == CONVTUNE_FALLBACK || info->rival_wins)
        ct_python_totals.fallbacks++;
    if (is_starved)
        ct_queue_warning(CONVTUNE_FALLBACK_MEMORY, "workspace",
                         "%s: no memory for a workspace of %" PRId64
                         " bytes; using the best algorithm that fits",
                         ct_site_line(site), info->workspace_bytes);
    return CONVTUNE_OK;
}

static ct_site **slot_of(ct_site_key key, uint64_t hash)
{
    ct_site **slot = &buckets[hash % BUCKETS];
    while (*slot && !((*slot)->key.device == key.device && (*slot)->key.length == key.length &&
                      memcmp((*slot)->request, key.request, key.length) == 0))
        slot = &(*slot)->next_in_bucket;
    return slot;
}

static void leave_order(ct_site *site)
{
    *(site->newer ? &site->newer->older : &newest) = site->older;
    *(site->older ? &site->older->newer : &oldest) = site->newer;
}

static void become_newest(ct_site *site)
{
    site->newer = NULL;
    site->older = newest;
    *(newest ? &newest->newer : &oldest) = site;
    newest = site;
}

static void take_out(ct_site *site)
{
    *slot_of(site->key, site->hash) = site->next_in_bucket;
    leave_order(site);
    ct_python_totals.plans--;
}

ct_site *ct_sites_find(ct_site_key key)
{
    const uint64_t hash = hash_of(key);
    lock_table();
    ct_site *site = *slot_of(key, hash);
    if (site) {
        site->references++;
        leave_order(site);
        become_newest(site);
    }
    unlock_table();
    return site;
}

static void succeed(ct_site *site, const ct_site *former)
{
    site->was_measured = former->was_measured;
    site->calls = former->calls;
    site->rival_back_at = former->rival_back_at;
}

void ct_sites_insert(ct_site *site)
{
    lock_table();
    ct_site *leaving = *slot_of(site->key, site->hash);
    if (leaving)
        succeed(site, leaving);
    else if (ct_python_totals.plans == MOST_SITES)
        leaving = oldest;
    if (!site->was_measured && convtune_plan_describe(site->plan)->source == CONVTUNE_MEASURED) {
        site->was_measured = true;
        ct_python_totals.measured++;
    }
    if (leaving)
        take_out(leaving);
    *slot_of(site->key, site->hash) = site;
    become_newest(site);
    site->references++;
    ct_python_totals.plans++;
    unlock_table();
    ct_site_release(leaving);
}

ct_site **ct_sites_list(void)
{
    ct_site **list = calloc(MOST_SITES + 1, sizeof(ct_site *));
    if (!list)
        return NULL;
    lock_table();
    int count = 0;
    for (ct_site *site = oldest; site; site = site->newer) {
        site->references++;
        list[count++] = site;
    }
    unlock_table();
    return list;
}

void ct_sites_clear(void)
{
    for (bool any = true; any;) {
        lock_table();
        ct_site *site = oldest;
        any = site != NULL;
        if (any)
            take_out(site);
        unlock_table();
        ct_site_release(site);
    }
    ct_python_totals.calls = 0;
    ct_python_totals.fallbacks = 0;
    ct_python_totals.measured = 0;
    ct_python_totals.tuning_nanoseconds = 0;
}
