/* Every CPU algorithm on the list, against the reference: seeded random problems, and the problems
 * that broke other libraries. */
#include "tests/support/support.h"

#include "kernels/registry.h"

#include <stdlib.h>

enum { MOST_ALGORITHMS = 64 };

static int runs[MOST_ALGORITHMS];

static void count_run(void *user, const char *name)
{
    (void)user;
    for (int i = 0; name && ct_algorithms[i]; i++) {
        const size_t length = strlen(ct_algorithms[i]->name);
        runs[i] += strncmp(name, ct_algorithms[i]->name, length) == 0 &&
                   (name[length] == '.' || !name[length]);
    }
}

static convtune_context *counting_context(int threads)
{
    const convtune_callbacks callbacks = {.size = sizeof callbacks, .trying = count_run};
    return test_context((convtune_context_options){
        .threads = threads, .use_openblas = true, .callbacks = &callbacks});
}

/* CONVTUNE_TEST_SEED and CONVTUNE_TEST_PROBLEMS make a longer sweep of it. */
static uint64_t setting(const char *name, uint64_t otherwise)
{
    const char *value = getenv(name);
    return value ? strtoull(value, NULL, 10) : otherwise;
}

static bool has_applied_to_nothing(convtune_context *context, const char *name)
{
    /* An algorithm may need hardware or a library that is not here. It then declines these. */
    static const char *const plain[] = {"conv n=2 c=32 in=9x9 k=32 filter=3 pad=1",
                                        "conv n=2 c=32 in=9x9 k=32 filter=3 groups=32",
                                        "conv n=2 c=32 in=9x9 k=32 filter=3 groups=8",
                                        "conv n=2 c=3 in=9x9 k=32 filter=3", "gemm m=33 n=34 k=35"};
    int ran = 0;
    for (int i = 0; i < CT_COUNT(plain); i++)
        ran += test_check(context, name, "%s", plain[i]) +
               test_check(context, name, "%s layout=nchw dtype=bf16", plain[i % 4]);
    return ran == 0;
}

static void random_problems_are_right(void **state)
{
    (void)state;
    uint64_t seed = setting("CONVTUNE_TEST_SEED", 1);
    convtune_context *contexts[] = {counting_context(1), counting_context(3)};
    for (uint64_t i = 0; i < setting("CONVTUNE_TEST_PROBLEMS", 1500); i++)
        assert_true(test_check(contexts[i % 2], NULL, "%s", test_random_line(&seed)) >= 1);
    for (int i = 0; ct_algorithms[i]; i++) {
        assert_true(i + 1 < MOST_ALGORITHMS);
        if (strcmp(ct_algorithms[i]->device_kind, "cpu") != 0)
            continue;
        print_message("%s ran %d times\n", ct_algorithms[i]->name, runs[i]);
        assert_true(runs[i] > 0 || has_applied_to_nothing(contexts[0], ct_algorithms[i]->name));
    }
    convtune_context_destroy(contexts[0]);
    convtune_context_destroy(contexts[1]);
}

static void reported_problems_are_right(void **state)
{
    (void)state;
    convtune_context *context = counting_context(2);
    convtune_workload *workload = NULL;
    assert_ok(convtune_workload_create(NULL, &workload));
    assert_ok(convtune_workload_add(workload, CASES "/reports.txt"));
    assert_int_equal(convtune_workload_length(workload), 39);
    for (int64_t i = 0; i < convtune_workload_length(workload); i++) {
        const convtune_problem *problem = convtune_workload_at(workload, i)->problem;
        assert_true(test_check(context, NULL, "%s", convtune_problem_describe(problem)->line) >= 1);
    }
    convtune_workload_destroy(workload);
    convtune_context_destroy(context);
}

/* A running f32 sum misses the bound on this many positive terms. */
static void long_sums_are_right(void **state)
{
    (void)state;
    convtune_context *context = counting_context(2);
    assert_true(test_check(context, NULL, "conv n=4 c=2 in=512x512 k=2 filter=3 pad=1 pass=wgrad") >
                1);
    assert_true(test_check(context, NULL, "gemm m=2 n=3 k=1000000") > 1);
    convtune_context_destroy(context);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_problems_are_right),
        cmocka_unit_test(reported_problems_are_right),
        cmocka_unit_test(long_sums_are_right),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
