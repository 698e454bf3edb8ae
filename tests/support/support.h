/* What most tests need: cmocka, scratch folders, contexts, problems and checks. */
#pragma once

#include "convtune.h"
#include "core/error.h"
#include "kernels/cpu/isa.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#define assert_ok(call)                                                                            \
    do {                                                                                           \
        const convtune_status status_ = (call);                                                    \
        if (status_ != CONVTUNE_OK)                                                                \
            fail_msg("%s: %s", convtune_status_name(status_), convtune_last_error());              \
    } while (0)

#define assert_contains(text, part) test_assert_contains(text, part, __FILE__, __LINE__)
void test_assert_contains(const char *text, const char *part, const char *file, int line);

/* A new empty folder. It and the string last until the program exits. */
const char *test_folder(void);

/* Writes `text` to folder/name, making the folders in `name`. The path lasts for one call. */
const char *test_write_file(const char *folder, const char *name, const char *text);

/* A context that logs nothing. Where `options` names no cache it gets an empty one, and its
 * `size` need not be set. */
convtune_context *test_context(convtune_context_options options);

/* Whether to test this instruction set: each that the machine runs, or under CONVTUNE_ISA only that
 * one and the generic one, as on the narrowest machine that has it. */
bool test_covers_isa(ct_isa isa);

/* Whether CONVTUNE_TEST_FULL=1 asks for what is otherwise too slow. */
bool test_is_full(void);

/* CONVTUNE_TEST_SEED, or 1. */
uint64_t test_seed(void);

CT_PRINTF(1) convtune_problem *test_problem(const char *format, ...);

/* Runs convtune_check() with `all` on every pass of a line, for the candidates that match `only`.
 * Fails the test on a wrong one. Returns how many ran: assert on that. The kinds of data rotate
 * with the problem, unless CONVTUNE_TEST_DATA names some. Slices run only if `only` has an @. */
CT_PRINTF(3) int test_check(convtune_context *context, const char *only, const char *format, ...);

/* The same on the kinds in `data`, such as "spikes,nonfinite" or "all", once for each of `seeds`
 * seeds. It holds the candidates to the whole contract, even loose ones under math=fast. */
CT_PRINTF(5)
int test_contract(convtune_context *context, const char *only, const char *data, int seeds,
                  const char *format, ...);

/* What both of those call. */
typedef struct test_checking {
    const char *only;
    const char *data; /* NULL as for test_check() */
    int seeds;
    void (*note)(void *user, const char *candidate); /* may be NULL */
    void *user;
} test_checking;
int test_check_line(convtune_context *context, const char *line, test_checking how);

/* Asserts that a result meets the overall bound and rules 1 to 4, on any data in host memory, Inf
 * and NaN included. `out_before` is needed only if beta is not 0. */
void test_assert_contract(const convtune_problem *problem, const convtune_run_args *args,
                          const void *out_before);

/* The next number from `low` to `high`, both included, of the sequence that `seed` holds. */
int64_t test_random(uint64_t *seed, int64_t low, int64_t high);

/* A small random convolution or GEMM in one pass: any rank, groups, padding, types, strides,
 * alignment and epilogue. The string lasts for one call. */
const char *test_random_line(uint64_t *seed);

/* The same with a random fusion. */
const char *test_random_fused_line(uint64_t *seed);

/* A problem's tensors on a context's device, with random inputs and NaN in the results. */
typedef struct test_tensors test_tensors;
test_tensors *test_tensors_create(convtune_context *context, const convtune_problem *problem);

/* Arguments that point at them, with this much workspace. Change them freely. */
convtune_run_args *test_tensors_args(test_tensors *tensors, int64_t workspace_bytes);

/* Fills `out` with random values, for a run whose beta is not 0. */
void test_tensors_fill_out(test_tensors *tensors);

/* Asserts that the results are right for those arguments and that no input has changed. */
void test_tensors_assert_right(test_tensors *tensors);
void test_tensors_assert_inputs_intact(test_tensors *tensors);
void test_tensors_destroy(test_tensors *tensors);
