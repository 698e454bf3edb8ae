/* The public handles, and what the exported functions share. */
#pragma once

#include "autotune/plan.h"
#include "core/description.h"
#include "core/sized.h"

#include <fenv.h>

struct convtune_problem {
    ct_problem problem;
    convtune_problem_info info;
    ct_description description;
    convtune_tensor_info tensors[CT_TENSORS];
    convtune_tensor_info vectors[3]; /* of a's prologue, of b's, and of the sums */
    char line[];                     /* and after it, the list of operands */
};

struct convtune_context {
    ct_tuner tuner;
    atomic_int references;
    ct_request defaults; /* from the environment */
    char *only;
    convtune_math math;
    convtune_context_info info;
    ct_error device_reason;
};

struct convtune_plan {
    ct_plan plan;
    convtune_context *context;
};

/* Makes the error this thread's last one, unless `status` is CONVTUNE_OK, and returns `status`. */
convtune_status ct_publish(convtune_status status, const ct_error *error);

/* Publishes that an argument is NULL. */
convtune_status ct_reject_null(const char *name);

#define CT_REQUIRE(pointer)                                                                        \
    do {                                                                                           \
        if (!(pointer))                                                                            \
            return ct_reject_null(#pointer);                                                       \
    } while (0)

/* Until its block ends, no floating-point exception traps, and then the host's environment returns.
 * Verifying makes NaN and Inf on purpose, and idle lanes and vendors' code may do so by the way. */
#define CT_HOLD_TRAPS                                                                              \
    fenv_t hosts_environment __attribute__((cleanup(fesetenv)));                                   \
    feholdexcept(&hosts_environment)

convtune_status ct_problem_wrap(const ct_problem *problem, convtune_problem **handle,
                                ct_error *error);

/* convtune_context_create() with another list of algorithms, which tests plant theirs in. */
convtune_status ct_context_create(const convtune_context_options *options,
                                  const ct_algorithm *const *algorithms,
                                  convtune_context **context);

/* Fills a zeroed context's settings from its options and the environment. */
convtune_status ct_read_context_settings(const convtune_context_options *options,
                                         convtune_context *context, ct_error *error);

/* The problem with the context's math mode, if it leaves its own at the default. */
ct_problem ct_problem_in_context(const convtune_context *context, const convtune_problem *problem);

/* The options over the context's defaults. */
convtune_status ct_read_request(const convtune_context *context,
                                const convtune_plan_options *options, ct_request *request,
                                ct_error *error);

/* Checks the pointers, and gives the alignment that they all share. */
convtune_status ct_read_call(const ct_problem *problem, const convtune_run_args *args,
                             ct_call *call, int64_t *alignment, ct_error *error);
