/* Algorithms planted for the tuner to deal with, on a CPU whose clock they set, so that no test
 * depends on real time. Each computes through the known-good algorithm and then misbehaves. */
#pragma once

#include "api/api.h"
#include "tests/support/support.h"

typedef enum flaw {
    FLAWLESS,
    DROPS_A_TERM,
    SKIPS_AN_OUTPUT,
    OVERRUNS_WORKSPACE,
    OVERRUNS_OUTPUT,
    WRITES_AN_INPUT,
} flaw;

typedef struct planted {
    const char *name;
    double microseconds;           /* for each image, by the clock */
    double estimated_microseconds; /* default: the same */
    int64_t workspace;             /* bytes for each image */
    int64_t workspace_per_thread;
    int64_t alignment;
    unsigned traits;
    unsigned lacks, kernel_lacks; /* features that it does not declare, and that prepare() drops */
    unsigned fuses;               /* the parts of a fusion that it declares */
    bool applies_unfused, prepares_unfused; /* that function declines any fusion */
    double fusing_microseconds; /* more for each image if its first variant fuses, but not by
                                   estimate */
    int version;
    int64_t library_version; /* not 0: it lists its one variant, as a vendor's library does */
    flaw flaw;
    void (*spoil)(const ct_problem *problem, const ct_call *call); /* changes the right result */
    convtune_status failure; /* what a run returns, after scribbling unless `fails_cleanly` */
    bool fails_cleanly;
    int failing_runs; /* not 0: only this many of its first runs fail */
    /* Its next runs take longer, as other processes hold it up or for no reason that shows. */
    int slow_runs;
    double delay_microseconds;
    bool is_held_up;
    int sleep_milliseconds; /* of real time */
    bool never_ends;
    atomic_int runs, listings, preparations;
    atomic_uint given; /* the features of all its runs */
} planted;

/* The known-good algorithm takes this long for each image. */
enum { SAFE_MICROSECONDS = 1000 };

/* A context with these algorithms, which the caller may go on changing, and cpu.safe. It replaces
 * the algorithms of earlier planted contexts. */
convtune_context *planted_context(planted *algorithms, int count, convtune_context_options options);

/* A rival called "stock" that takes this long by the clock, or fails if that is negative. */
convtune_rival planted_rival(double *microseconds);

/* Plans a line; `size` need not be set. */
convtune_plan *plan_line(convtune_context *context, const char *line,
                         convtune_plan_options options);

/* Plans a line and asserts what was chosen. `reason` is part of the reason, or NULL for none. */
#define assert_plans(context, line, options, name, from, reason)                                   \
    planted_assert_plans(context, line, options, name, from, reason, __FILE__, __LINE__)
void planted_assert_plans(convtune_context *context, const char *line,
                          convtune_plan_options options, const char *name, convtune_source source,
                          const char *reason, const char *file, int line_number);

/* Runs a plan of that line on fresh tensors, and asserts that the result is right. */
void assert_runs_right(convtune_context *context, const char *line, convtune_plan *plan);

const convtune_candidate *find_candidate(const convtune_plan *plan, const char *name);

/* As if the job had run for an hour more, so that the auto mode may measure. */
void let_an_hour_pass(convtune_context *context);

/* Uses a plan of the auto mode as a job would, until it is final. Gives the installments. */
int run_until_tuned(convtune_context *context, const char *line, convtune_plan_options options);

#define DEFAULTS ((convtune_plan_options){0})
#define WITH(...) ((convtune_plan_options){__VA_ARGS__})
#define LAYER "conv n=8 c=4 in=6x6 k=4 filter=3x3 pad=1"
