/* One problem on any device, planned and run through the public API: the kernel tester's unit, for
 * tests that need data, options or a candidate of their own. */
#pragma once

#include "api/api.h"
#include "autotune/slicing/sliced.h"
#include "autotune/verify/oracle.h"
#include "tests/support/tensors.h"

typedef struct layer {
    convtune_context *context;
    convtune_problem *problem;
    test_tensors *tensors; /* NULL in an outline */
    convtune_plan *plan;

    /* A test may change these between runs. */
    void *host[CT_ROLES]; /* element 0 of each input, and of the old output */
    double alpha, beta, slope;
    bool packs;     /* `b` is packed first, and then hidden unless guards must read it */
    bool holds_all; /* to the whole contract in any math mode, with a larger sample */
    double effort;  /* otherwise, the multiplications that the reference may spend */

    const void *result; /* element 0 of the latest output, in host memory */

    ct_data data;
    char *downloaded; /* the lowest address of `result` */
    ct_oracle oracle; /* it serves every run until the data changes */
    uint64_t oracle_key;
} layer;

/* A line of one pass with random tensors, or for planning alone with none. */
CT_PRINTF(2) layer layer_create(convtune_context *context, const char *format, ...);
CT_PRINTF(2) layer layer_outline(convtune_context *context, const char *format, ...);
void layer_allocate(layer *self, test_fence fence);
void layer_fill(layer *self, ct_data data, uint64_t seed);
void layer_destroy(layer *self);

static inline const char *layer_line(const layer *self) { return self->problem->line; }

static inline const ct_tensor *layer_tensor(const layer *self, ct_role role)
{
    return ct_problem_operand(&self->problem->problem, role);
}

/* Element 0 of what the latest run wrote in a role, in host memory. */
static inline void *layer_written(const layer *self, ct_role role)
{
    const test_tensor *tensor = &self->tensors->at[role];
    return tensor->downloaded + tensor->info->origin;
}

/* ---- Planning. Each call replaces the earlier plan, and keeps the candidates. ---------------- */

const convtune_plan_info *layer_plan(layer *self, convtune_plan_options options);

/* By name, so that no other candidate can stand in. The first may decline. */
convtune_status layer_try(layer *self, const char *candidate);
const ct_kernel *layer_force(layer *self, const char *candidate);

/* With slices or passes, it has no algorithm or state, only what they need together. */
static inline const ct_kernel *layer_kernel(const layer *self)
{
    const ct_executable *chosen = self->plan->plan.rungs[0].executable;
    return chosen->whole ? chosen->whole : &chosen->sliced->total;
}

/* The best candidate that matches a glob; NULL if none does. */
const convtune_candidate *layer_candidate(const layer *self, const char *pattern);
int layer_count_usable(const layer *self, const char *pattern);

/* The unsliced candidates that match `only` and can run, the best by estimate first. Those that
 * are unfused count only if `only` has "@unfused". */
typedef struct layer_names {
    char at[CT_MAX_VARIANTS][CT_NAME_BYTES];
    int count;
} layer_names;
layer_names layer_list(layer *self, const char *only);

/* Asserts that a candidate that matches `only` could run a line. */
void assert_applies(convtune_context *context, const char *only, const char *line);

/* Asserts that an algorithm, or a candidate, declines a line and says why. */
void assert_declined(convtune_context *context, const char *name, const char *line,
                     const char *reason);

/* ---- Running --------------------------------------------------------------------------------- */

/* For a test that calls convtune_run() itself. */
convtune_run_args *layer_args(layer *self);

/* Uploads the tensors, runs the plan, and asserts only that it wrote to no input and no gap. */
void layer_launch(layer *self);

/* The result's largest error as a fraction of its bound. Above 1, `why` describes it. */
double layer_judge(layer *self, ct_error *why);

/* Launches, asserts a right result, and gives the plan's choice afterwards. */
const convtune_plan_info *layer_run(layer *self);

/* Output number `number` of the latest launch, and the reference's plain sum for it. */
double layer_output(const layer *self, int64_t number, double *exact);

/* Launches, and asserts that every output is its plain sum, rounded once. Returns how many are not
 * finite. */
int64_t layer_run_exactly(layer *self);

/* Runs a candidate on the caller's own memory, on the CPU. */
void test_run_on(convtune_context *context, const char *candidate, const char *line, const void *a,
                 const void *b, void *out);
