/* The bounded table of plans that PyTorch's and XLA's calls share. Nothing here needs the GIL. */
#ifndef CT_PYTHON_SITES_H
#define CT_PYTHON_SITES_H

#include "python/native/request.h"

#include <stdatomic.h>

/* A device is this, or a GPU's index. */
enum { CT_HOST_DEVICE = -1 };

typedef struct ct_site_key {
    int device;
    const char *request; /* as ct_site_request_pack() made it */
    size_t length;
} ct_site_key;

/* What the framework behind one call offers. */
typedef struct ct_caller {
    void *(*allocate)(struct ct_caller *self, int64_t bytes); /* NULL if out of memory */
    void (*release)(struct ct_caller *self, void *memory);
    bool (*is_interrupted)(struct ct_caller *self);
    bool waits_when_full;                      /* for seconds, so that each refusal is dear */
    bool (*run_rival)(struct ct_caller *self); /* optional; false if it failed */
    int64_t peak_bytes;                        /* of the job on a GPU; 0 if unknown */
} ct_caller;

/* One request's plan. Planning again makes a new site, so that calls under way keep the old. */
typedef struct ct_site {
    convtune_plan *plan;
    bool was_measured;             /* by this process, in this site or one that it replaced */
    _Atomic int64_t calls;         /* carried over from the sites that this one replaced */
    _Atomic int64_t rival_back_at; /* the value of `calls` at which a rival that failed may run */
    _Atomic int64_t workspace_cap; /* what the allocator could last spare */
    _Atomic int64_t uncap_at;      /* the value of `calls` at which to ask for all of it again */
    atomic_int references;
    struct ct_site *next_in_bucket, *newer, *older;
    uint64_t hash;
    ct_site_key key;
    char request[];
} ct_site;

typedef struct ct_totals {
    _Atomic int64_t calls, fallbacks, measured, plans, tuning_nanoseconds;
} ct_totals;

extern ct_totals ct_python_totals;

/* A site without a plan yet. NULL if out of memory. */
ct_site *ct_site_create(ct_site_key key);
void ct_site_release(ct_site *site);
const char *ct_site_line(const ct_site *site);

/* Whether the framework's own kernel should take a call. The last of these does both others. */
bool ct_site_prefers_rival(const ct_site *site);
void ct_site_count_rival_call(ct_site *site);
bool ct_site_yields_to_rival(ct_site *site);

/* The rival failed in that call, so the plan takes it and the next few. */
void ct_site_note_rival_failure(ct_site *site);

/* Fills in the workspace: as much of what the plan asks for as the caller can spare. */
void ct_site_get_workspace(ct_site *site, ct_caller *caller, convtune_run_args *args);
convtune_status ct_site_run(ct_site *site, const convtune_run_args *args);

/* A new reference, or NULL. */
ct_site *ct_sites_find(ct_site_key key);

/* Takes the place of the site with the same key, or when full, of the least recently used. */
void ct_sites_insert(ct_site *site);

/* New references in a new array that ends with NULL, oldest first. NULL if out of memory. */
ct_site **ct_sites_list(void);
void ct_sites_clear(void);

/* Call once. False if out of memory. */
bool ct_sites_watch_forks(void);

#endif
