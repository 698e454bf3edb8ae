/* The kernel tester: runs every candidate of a context's registry that matches `only` on tables of
 * problem lines, on the CPU or the emulated GPU, and holds each result to the reference.
 *
 * A line without `pass=` stands for all its passes. In a line, {a|b} makes a problem of each
 * choice, and the choices in [a|b] take turns. Candidates are counted for each problem, and the
 * known-good algorithm counts only where `only` selects no other. See also coverage.h.
 *
 * With CONVTUNE_TEST_SWEEP below 1, only that share of the problems runs, and those that bring up a
 * variant for the first time. The rest are planned and counted, so every count stays as it is. */
#pragma once

#include "tests/support/coverage.h"
#include "tests/support/fusions.h"
#include "tests/support/layer.h"

/* The ways to try a candidate, which may be combined. */
enum {
    TRY_CHECK = 1 << 0,    /* as test_check(): several kinds of data, guard zones and packing */
    TRY_CONTRACT = 1 << 1, /* as test_contract(), on all kinds of data */

    /* Each of the rest has it planned by name and run, on the CPU between unreadable pages. */
    TRY_RUN = 1 << 2,      /* on random data, unless one of the next two is given */
    TRY_SIGNS = 1 << 3,    /* exact sums, in which one lost term shows */
    TRY_POSITIVE = 1 << 4, /* rounding errors pile up */
    TRY_ALPHA = 1 << 5,
    TRY_BETA = 1 << 6,
    TRY_THREADS = 1 << 7, /* see tester_vary_threads() */
    TRY_CROWD = 1 << 8,   /* the same, and on 64 real threads too */
    TRY_ANY = 1 << 9,     /* signs, alpha, beta and threads are drawn for each problem */
    TRY_OFFSET = 1 << 10, /* for norms: means 1000 times the deviation. TRY_ANY draws it too. */
};

/* tester_require() on each row of test_fusions that has none but these `features`, added to
 * `rounds` of the lines, which take turns. A line that names a pass, or is a GEMM, gets only its
 * own rows. */
#define tester_fused(context, only, ways, lines, features, rounds)                                 \
    tester_require_fused(context, only, ways, lines, CT_COUNT(lines), features, rounds)
int tester_require_fused(convtune_context *context, const char *only, unsigned ways,
                         const char *const *lines, int count, unsigned features, int rounds);

/* Both give the fewest candidates that any of the problems had. The second fails on none. */
CT_PRINTF(4)
int tester_offer(convtune_context *context, const char *only, unsigned ways, const char *format,
                 ...);
CT_PRINTF(4)
int tester_require(convtune_context *context, const char *only, unsigned ways, const char *format,
                   ...);

/* tester_require() on an array of lines, each with `suffix` added. */
#define tester_table(context, only, ways, lines, suffix)                                           \
    tester_require_each(context, only, ways, lines, CT_COUNT(lines), suffix)
int tester_require_each(convtune_context *context, const char *only, unsigned ways,
                        const char *const *lines, int count, const char *suffix);

/* The length of a random sweep: `usual`, times CONVTUNE_TEST_SWEEP. */
int tester_sweep_length(int usual);

/* Offers that many lines of `draw`, but no fewer than `usual`, and gives the share that had a
 * candidate. */
double tester_sweep(convtune_context *context, const char *only, unsigned ways, int usual,
                    const char *(*draw)(uint64_t *seed), uint64_t seed);

/* Follows a run of the candidate. Asserts a right result on 3 threads and, packed, on 64 workers,
 * and the same bits if the candidate promises them. */
void tester_vary_threads(layer *subject, const char *candidate, bool with_crowd);

/* ---- CPU contexts ---------------------------------------------------------------------------- */

/* Runs each of the first tests for every instruction set that test_covers_isa(), the second ones
 * for the widest, and then every_variant_ran(). A test's state is a new context with one thread. */
#define tester_main(on_each_isa, once)                                                             \
    tester_run_tests(on_each_isa, CT_COUNT(on_each_isa), once, CT_COUNT(once))
int tester_run_tests(const struct CMUnitTest *on_each_isa, int each_count,
                     const struct CMUnitTest *once, int once_count);

ct_isa tester_isa(const convtune_context *context);

/* For later plans. */
void tester_set_threads(convtune_context *context, int threads);

/* Leaves the context with the known-good algorithm and this one, which must outlast it. */
void tester_plant(convtune_context *context, const ct_algorithm *algorithm);

/* Runs a loop's workers backwards on the calling thread, which is as valid an order as any. Far
 * more real threads than cores would spin in OpenMP's barriers. */
extern const convtune_callbacks test_serial_host;
