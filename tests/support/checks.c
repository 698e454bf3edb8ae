/* Holds candidates and results to the reference. */
#include "tests/support/support.h"

#include "api/api.h"
#include "api/check.h"
#include "autotune/verify/oracle.h"
#include "tests/support/format_line.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct tally {
    const char *line;
    int seed;
    int ran, wrong;
    const test_checking *how;
} tally;

static void count_result(void *user, const convtune_check_result *result)
{
    tally *counts = user;
    counts->ran++;
    counts->wrong += !result->ok;
    if (counts->how->note)
        counts->how->note(counts->how->user, result->algorithm);
    if (!result->ok)
        print_error("%s is wrong on %s, with seed %d: %s\n", result->algorithm, counts->line,
                    counts->seed, result->detail);
}

int test_check_line(convtune_context *context, const char *line, test_checking how)
{
    const char *usual_data = getenv("CONVTUNE_TEST_DATA") ? getenv("CONVTUNE_TEST_DATA") : "rotate";
    convtune_check_options options = {.only = how.only, .data = how.data ? how.data : usual_data};
    convtune_workload *workload = NULL;
    assert_ok(convtune_workload_create(NULL, &workload));
    assert_ok(convtune_workload_add_text(workload, line, line, strlen(line)));
    char patterns[4 * CT_LINE_BYTES];
    if (!options.only || !strchr(options.only, '@')) {
        snprintf(patterns, sizeof patterns, "%s,!*@*", options.only ? options.only : "*");
        options.only = patterns;
    }
    options.size = sizeof options;
    options.all = true;
    tally counts = {.how = &how};
    for (int64_t i = 0; i < convtune_workload_length(workload); i++) {
        const convtune_problem *problem = convtune_workload_at(workload, i)->problem;
        const ct_check_job job = {.problem = &problem->problem,
                                  .holds_all = how.data != NULL,
                                  .report = count_result,
                                  .user = &counts};
        counts.line = problem->line;
        for (counts.seed = 0; counts.seed < ct_max(how.seeds, 1); counts.seed++) {
            ct_error error;
            options.seed = (uint64_t)counts.seed;
            if (ct_check_in_context(context, &options, job, &error) != CONVTUNE_OK)
                fail_msg("%s: %s", counts.line, error.message);
        }
    }
    convtune_workload_destroy(workload);
    assert_int_equal(counts.wrong, 0);
    return counts.ran;
}

int test_check(convtune_context *context, const char *only, const char *format, ...)
{
    char line[CT_LINE_BYTES];
    FORMAT_LINE(line, format);
    return test_check_line(context, line, (test_checking){.only = only});
}

int test_contract(convtune_context *context, const char *only, const char *data, int seeds,
                  const char *format, ...)
{
    char line[CT_LINE_BYTES];
    FORMAT_LINE(line, format);
    return test_check_line(context, line, (test_checking){only, data, .seeds = seeds});
}

void test_assert_contract(const convtune_problem *problem, const convtune_run_args *args,
                          const void *out_before)
{
    const ct_call call = ct_call_of(args);
    const ct_oracle_inputs inputs = {ct_host_inputs_of(&call, out_before), .holds_all = true,
                                     .effort = 0x1p28};
    ct_oracle oracle;
    ct_error why;
    assert_int_equal(ct_oracle_create(&problem->problem, &inputs, NULL, &oracle, &why),
                     CONVTUNE_OK);
    const unsigned traits = problem->problem.math == CONVTUNE_MATH_TF32 ? CT_TF32 : 0;
    const double error = ct_oracle_judge(&oracle, &call, traits, &why);
    ct_oracle_destroy(&oracle);
    if (!(error <= 1))
        fail_msg("%s: %s", problem->line, why.message);
}
