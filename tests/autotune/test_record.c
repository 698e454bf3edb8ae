/* CONVTUNE_RECORD: a workload whose counts are the calls that were made. */
#include "tests/autotune/planted.h"

#include "autotune/cache/files.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static planted fast = {"cpu.fast", 10, .version = 1};
static ct_path record;

static convtune_context *recording_context(void)
{
    setenv("CONVTUNE_RECORD", record.text, 1);
    convtune_context *context = planted_context(&fast, 1, (convtune_context_options){0});
    unsetenv("CONVTUNE_RECORD");
    return context;
}

static int name_a_new_file(void **state)
{
    (void)state;
    ct_path_set(&record, "%s/job.txt", test_folder());
    return 0;
}

/* This and run() assert nothing, since a child must not return into cmocka. */
static convtune_plan *plan_rows(convtune_context *context, int rows, convtune_mode mode)
{
    const convtune_gemm gemm = {.size = sizeof gemm, .m = rows, .n = 1, .k = 1};
    const convtune_plan_options options = {.size = sizeof options, .mode = mode};
    convtune_problem *problem = NULL;
    convtune_plan *plan = NULL;
    convtune_problem_from_gemm(&gemm, &problem);
    convtune_plan_create(context, problem, &options, &plan);
    convtune_problem_destroy(problem);
    return plan;
}

static void run(convtune_plan *plan, int calls)
{
    _Alignas(16) float a[128] = {0}, b[4] = {0}, out[128];
    for (int i = 0; i < calls; i++)
        convtune_run(plan, &(convtune_run_args){sizeof(convtune_run_args), a, b, .out = out});
}

/* The file's rows, as in "m=1:3 m=2:1 ". */
static void assert_recorded(const char *expected)
{
    char found[256] = "";
    convtune_workload *workload = NULL;
    assert_ok(convtune_workload_create(NULL, &workload));
    assert_ok(convtune_workload_add(workload, record.text));
    const convtune_workload_row *row = NULL;
    for (int i = 0; (row = convtune_workload_at(workload, i)); i++)
        snprintf(found + strlen(found), sizeof found - strlen(found), "m=%d:%d ",
                 (int)convtune_problem_describe(row->problem)->gemm->m, (int)row->count);
    convtune_workload_destroy(workload);
    assert_string_equal(found, expected);
}

static void calls_count_and_plans_and_measurements_do_not(void **state)
{
    (void)state;
    convtune_context *context = recording_context();
    convtune_plan *plans[] = {plan_rows(context, 100, CONVTUNE_MODE_AUTO),
                              plan_rows(context, 100, CONVTUNE_MODE_MEASURE),
                              plan_rows(context, 10, CONVTUNE_MODE_MEASURE),
                              plan_rows(context, 1, CONVTUNE_MODE_ESTIMATE)};
    assert_true(convtune_plan_describe(plans[0])->provisional);
    run(plans[0], 9);
    run(plans[1], 2);
    run(plans[2], 1);
    convtune_plan_count_rival_call(plans[0]);
    convtune_plan_count_rival_call(plans[1]);
    assert_recorded("m=100:13 m=10:1 m=1:1 ");
    for (int i = 0; i < CT_COUNT(plans); i++)
        convtune_plan_destroy(plans[i]);
    convtune_context_destroy(context);
}

static void killed_ranks_lose_no_call(void **state)
{
    (void)state;
    enum { RANKS = 4, CALLS = 2500 };
    convtune_context *context = recording_context();
    convtune_plan *inherited = plan_rows(context, 1, CONVTUNE_MODE_ESTIMATE);
    for (int rank = 0; rank < RANKS; rank++) {
        if (fork() != 0)
            continue;
        run(plan_rows(recording_context(), 2, CONVTUNE_MODE_ESTIMATE), CALLS);
        run(inherited, 2 * CALLS);
        raise(SIGKILL);
    }
    for (int rank = 0, status = 0; rank < RANKS; rank++)
        assert_true(wait(&status) > 0 && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
    assert_recorded("m=1:20000 m=2:10000 ");
    convtune_plan_destroy(inherited);
    convtune_context_destroy(context);
}

static void a_file_that_is_emptied_or_rewritten_does_the_job_no_harm(void **state)
{
    (void)state;
    convtune_context *context = recording_context();
    convtune_plan *plan = plan_rows(context, 1, CONVTUNE_MODE_ESTIMATE);
    FILE *file = fopen(record.text, "w");
    assert_non_null(file);
    run(plan, 1);
    fputs("gemm m=7 n=1 k=1 count=5 # written by hand over the old line, with no line feed", file);
    fclose(file);
    run(plan, 1);
    convtune_plan_destroy(plan);
    plan = plan_rows(context, 1, CONVTUNE_MODE_ESTIMATE);
    run(plan, 2);
    assert_recorded("m=7:5 m=1:2 ");
    convtune_plan_destroy(plan);
    convtune_context_destroy(context);
}

static void a_pipe_gets_each_line_once(void **state)
{
    (void)state;
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    ct_path_set(&record, "/dev/fd/%d", ends[1]);
    convtune_context *context = recording_context();
    for (int i = 0; i < 4; i++)
        convtune_plan_destroy(plan_rows(context, 1 + i % 2, CONVTUNE_MODE_ESTIMATE));
    convtune_context_destroy(context);
    close(ends[1]);
    char text[256] = "";
    assert_true(read(ends[0], text, sizeof text - 1) > 0);
    close(ends[0]);
    assert_string_equal(text, "gemm m=1 n=1 k=1 dtype=f32\ngemm m=2 n=1 k=1 dtype=f32\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(calls_count_and_plans_and_measurements_do_not, name_a_new_file),
        cmocka_unit_test_setup(killed_ranks_lose_no_call, name_a_new_file),
        cmocka_unit_test_setup(a_file_that_is_emptied_or_rewritten_does_the_job_no_harm,
                               name_a_new_file),
        cmocka_unit_test(a_pipe_gets_each_line_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
