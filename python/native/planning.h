/* Contexts and planning. Call these without the GIL. */
#ifndef CT_PYTHON_PLANNING_H
#define CT_PYTHON_PLANNING_H

#include "python/native/sites.h"

/* Gives a new reference to the request's site, and plans it first if it is missing or due.
 * `tensors`, which may be NULL, are those of the call that waits for it. */
convtune_status ct_plan_site(ct_site_key key, ct_caller *caller, const convtune_run_args *tensors,
                             ct_site **site);

/* Says whether the device can be used. */
convtune_status ct_open_device(int device, ct_caller *caller);

/* Drops every plan and context, so that the environment is read again. */
convtune_status ct_forget_plans(ct_caller *caller);

/* Why the latest call of this thread to the extension or the library returned `status`. */
const char *ct_failure_message(convtune_status status);

/* Call once. False if out of memory. */
bool ct_planning_watch_forks(void);

#endif
