/* A deterministic plan gives the same bits on machines that share only their instruction set.
 * The linker hands the device's questions about the machine to this file. */
#include "tests/support/tester.h"

#include "autotune/candidates.h"
#include "core/names.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct machine {
    const char *model;
    int64_t cache_bytes[3];
    int threads;
} machine;

static const machine machines[] = {
    {"server", {32 << 10, 512 << 10, 32 << 20}, 1},
    {"large server", {48 << 10, 2 << 20, 300 << 20}, 64},
    {"laptop", {32 << 10, 256 << 10, 6 << 20}, 6},
    /* Its caches are so small that they cut up the smallest problems. */
    {"toy", {8 << 10, 16 << 10, 64 << 10}, 3},
};
enum { MACHINES = CT_COUNT(machines) };
static const machine *pretended;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker prescribes these names */
int64_t __wrap_ct_machine_cache_bytes(int level);
void __wrap_ct_machine_model(char *text, size_t size);

int64_t __wrap_ct_machine_cache_bytes(int level) { return pretended->cache_bytes[level - 1]; }

void __wrap_ct_machine_model(char *text, size_t size)
{
    snprintf(text, size, "%s", pretended->model);
}
/* NOLINTEND(bugprone-reserved-identifier) */

static void open_machines(ct_isa isa, convtune_context *contexts[MACHINES])
{
    for (int i = 0; i < MACHINES; i++) {
        pretended = &machines[i];
        contexts[i] = test_context((convtune_context_options){.device = "cpu",
                                                              .isa = ct_isa_name(isa),
                                                              .threads = machines[i].threads,
                                                              .callbacks = &test_serial_host});
        assert_contains(convtune_context_describe(contexts[i])->description, machines[i].model);
    }
}

static void close_machines(convtune_context *contexts[MACHINES])
{
    for (int i = 0; i < MACHINES; i++)
        convtune_context_destroy(contexts[i]);
}

/* Whether every machine takes the first one's algorithm and gives its bits. */
static bool machines_agree(convtune_context *contexts[MACHINES], const char *line,
                           convtune_plan_options options)
{
    convtune_problem *problem = test_problem("%s", line);
    const size_t bytes = convtune_problem_describe(problem)->out->bytes;
    test_tensors *tensors = test_tensors_create(contexts[0], problem);
    char *first_out = malloc(bytes + 1), first_name[CT_NAME_BYTES];
    bool agree = true;
    options.size = sizeof options;
    for (int i = 0; i < MACHINES; i++) {
        convtune_plan *plan = NULL;
        assert_ok(convtune_plan_create(contexts[i], problem, &options, &plan));
        const convtune_plan_info *info = convtune_plan_describe(plan);
        const convtune_run_args *args = test_tensors_args(tensors, info->workspace_bytes);
        test_tensors_fill_out(tensors);
        assert_ok(convtune_run(plan, args));
        const char *out = (char *)args->out - convtune_problem_describe(problem)->out->origin;
        if (i == 0) {
            memcpy(first_out, out, bytes);
            snprintf(first_name, sizeof first_name, "%s", info->algorithm);
        }
        agree &= strcmp(first_name, info->algorithm) == 0 && memcmp(first_out, out, bytes) == 0;
        convtune_plan_destroy(plan);
    }
    free(first_out);
    test_tensors_destroy(tensors);
    convtune_problem_destroy(problem);
    return agree;
}

static void assert_agreement(convtune_context *contexts[MACHINES], const char *line,
                             convtune_plan_options options)
{
    options.deterministic = true;
    if (!machines_agree(contexts, line, options))
        fail_msg("the machines differ on %s, with %s", line,
                 convtune_context_describe(contexts[0])->description);
}

static void random_problems_keep_their_bits(void **state)
{
    (void)state;
    uint64_t seed = 11;
    for (ct_isa isa = 0; isa < CT_ISA_COUNT; isa++) {
        if (!test_covers_isa(isa))
            continue;
        convtune_context *contexts[MACHINES];
        open_machines(isa, contexts);
        for (int i = 0; i < tester_sweep_length(150); i++)
            assert_agreement(contexts, test_random_line(&seed), (convtune_plan_options){0});
        close_machines(contexts);
    }
}

/* Each family is also made to run by itself, and some limits force small blocks or slices. */
static void layers_keep_their_bits(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"n=2 c=700 in=12x12 k=200 filter=1", "cpu.igemm*,cpu.reduce*"},
        {"n=2 c=96 in=14x14 k=96 filter=3 pad=1 dtype=bf16 layout=nchw", "cpu.igemm*,cpu.reduce*"},
        {"n=4 c=96 in=20x20 k=64 filter=3 pad=1", "cpu.winograd*"},
        {"n=2 c=64 in=56x56 k=64 groups=64 filter=3 pad=1", "cpu.depthwise*"},
        {"n=2 c=64 in=40x40 k=64 groups=8 filter=3 pad=1 layout=nchw", "cpu.grouped*"},
        {"n=2 c=3 in=64x64 k=32 filter=7 stride=2 pad=3", "cpu.col2im*,cpu.reduce*"},
    };
    const convtune_plan_options estimate = {.mode = CONVTUNE_MODE_ESTIMATE};
    const convtune_plan_options tight = {.workspace_limit = convtune_int(200 << 10)};
    convtune_context *contexts[MACHINES];
    open_machines(CT_ISA_AVX512, contexts);
    int disagreements = 0;
    for (int i = 0; i < 3 * CT_COUNT(cases); i++) {
        char line[160];
        snprintf(line, sizeof line, "conv %s pass=%s", cases[i / 3][0], ct_pass_names[i % 3]);
        assert_agreement(contexts, line, (convtune_plan_options){0});
        assert_agreement(contexts, line, (convtune_plan_options){.only = cases[i / 3][1]});
        assert_agreement(contexts, line, tight);
        disagreements += !machines_agree(contexts, line, estimate);
    }
    /* Other modes do follow the machine, which shows that these machines differ enough. */
    assert_true(disagreements >= CT_COUNT(cases));
    close_machines(contexts);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_problems_keep_their_bits),
        cmocka_unit_test(layers_keep_their_bits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
