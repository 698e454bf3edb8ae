/* On 64 threads, the plan of each large built-in row keeps all of them busy.
 *
 * Each plan really runs, but on the microkernels of counting.h, and this file takes the place of
 * the threads: it gives a loop's next item to the worker that has counted the least so far. So the
 * loops, their items and the dealing are the library's own. Memory and waking take no time here. */
#include "tests/support/layer.h"
#include "tests/support/support.h"

#include "kernels/cpu/device.h"
#include "kernels/cpu/machine.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/shares.h"
#include "tests/kernels/cpu/many_cores/counting.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { THREADS = 64 };
static const double least_flops = 100e6;
static const double most_over_even = 1.25, most_serial_share = 0.1, most_joining_share = 0.1;

/* ---- A machine with many cores --------------------------------------------------------------- */

/* One run, in steps. */
typedef struct timeline {
    double in_loops; /* the work of all items */
    double span;     /* each loop's busiest thread */
    double serial;   /* what threads wait in loops that multiply nothing */
} timeline;

static timeline elapsed;
static bool is_verbose;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker prescribes these names */
__typeof__(ct_machine_runs) __wrap_ct_machine_runs;
__typeof__(ct_machine_cache_bytes) __wrap_ct_machine_cache_bytes;
__typeof__(ct_parallel_for_workers) __wrap_ct_parallel_for_workers;

bool __wrap_ct_machine_runs(ct_isa isa) { return isa != CT_ISA_NEON; }

int64_t __wrap_ct_machine_cache_bytes(int level)
{
    return level == 1 ? 32 << 10 : level == 2 ? 1 << 20 : 32 << 20;
}

convtune_status __wrap_ct_parallel_for_workers(const ct_kernel *kernel, const ct_call *call,
                                               int workers, int64_t items, ct_item_work work,
                                               void *arg, ct_error *error)
{
    (void)call, (void)error;
    if (items == 0)
        return CONVTUNE_OK;
    workers = (int)ct_max(ct_min(ct_min(workers, kernel->threads), items), 1);
    ct_shares shares;
    ct_deal_items(&shares, workers, items);
    double clocks[THREADS] = {0}, longest = 0;
    int turns[THREADS] = {0};
    const counted_work before = counted;
    for (int64_t done = 0, item = 0; done < items; done++) {
        int idle = 0;
        for (int worker = 1; worker < workers; worker++)
            idle = clocks[worker] < clocks[idle] ? worker : idle;
        assert_true(ct_take_item(&shares, idle, &turns[idle], &item));
        const double start = counted_total(counted);
        work(arg, item, idle);
        clocks[idle] += counted_total(counted) - start;
        longest = fmax(longest, clocks[idle]);
    }
    const double all = counted_total(counted) - counted_total(before);
    elapsed.in_loops += all;
    elapsed.span += longest;
    if (counted.multiplying == before.multiplying)
        elapsed.serial += longest - all / THREADS;
    if (is_verbose)
        printf(" [%lld items: %.0f, even %.0f]", (long long)items, longest, all / THREADS);
    return CONVTUNE_OK;
}
/* NOLINTEND(bugprone-reserved-identifier) */

static convtune_context *open_machine(ct_isa isa)
{
    convtune_context *context = test_context(
        (convtune_context_options){.device = "cpu", .isa = ct_isa_name(isa), .threads = THREADS});
    assert_int_equal(context->tuner.device->threads, THREADS);
    counting_start(ct_cpu(context->tuner.device));
    return context;
}

/* ---- One plan -------------------------------------------------------------------------------- */

typedef struct balance {
    double over_even; /* the busiest threads' work, over a 64th of all */
    double serial_share, joining_share;
    double span;
    char algorithm[CT_NAME_BYTES];
} balance;

static void *reserve(size_t bytes, int protection)
{
    void *memory =
        mmap(NULL, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    assert_ptr_not_equal(memory, MAP_FAILED);
    return memory;
}

static balance balance_of(convtune_context *context, const convtune_problem *problem,
                          convtune_plan_options options)
{
    /* More than any row has, and mapped once, since new pages would take most of the time. */
    const size_t room = (size_t)4 << 30;
    static void *tensors, *workspace;
    if (!tensors)
        tensors = reserve(room, PROT_NONE), workspace = reserve(room, PROT_READ | PROT_WRITE);

    convtune_plan *plan = NULL;
    options.size = sizeof options, options.mode = CONVTUNE_MODE_ESTIMATE;
    assert_ok(convtune_plan_create(context, problem, &options, &plan));
    const ct_executable *chosen = plan->plan.rungs[0].executable;
    if (chosen->traits & CT_KNOWN_GOOD)
        fail_msg("the cost model leaves %s to the known-good algorithm", problem->line);
    assert_true(chosen->workspace_bytes <= (int64_t)room);
    static float sums[1 << 16]; /* merging writes these without a microkernel */
    ct_call call = {.alpha = 1, .workspace = workspace};
    for (ct_role role = 0; role < CT_ROLES; role++)
        call.operands[role] = ct_roles[role].is_vector ? sums : tensors;
    ct_error error;
    counted = (counted_work){0}, elapsed = (timeline){0};
    assert_int_equal(ct_executable_run(chosen, &call, &error), CONVTUNE_OK);

    const double all = counted_total(counted), outside = all - elapsed.in_loops;
    const double span = elapsed.span + outside;
    /* So that work which nobody counts shows. Winograd and padding save less than this. */
    assert_true(counted.multiplying * 2 * ct_cpu(context->tuner.device)->lanes >
                0.05 * ct_problem_flops(&problem->problem));
    balance found = {span / (all / THREADS), (elapsed.serial + outside) / span,
                     counted.joining / all, span, ""};
    snprintf(found.algorithm, sizeof found.algorithm, "%s", chosen->name);
    convtune_plan_destroy(plan);
    return found;
}

static bool is_balanced(balance found)
{
    return found.over_even <= most_over_even && found.serial_share <= most_serial_share &&
           found.joining_share <= most_joining_share;
}

/* ---- Tests ----------------------------------------------------------------------------------- */

/* The rows that fall short, by the start of their lines. Each has only 64 or 512 pixels, and a
 * filter of 3 to 11 MB that further bands would each read again. */
static const char *const short_rows[] = {
    "conv n=1 c=320 in=4x4x4 k=320 ",
    "conv n=1 c=320 in=8x8x8 k=320 ",
};

static bool is_known_to_be_short(const char *line)
{
    for (int i = 0; i < CT_COUNT(short_rows); i++)
        if (strncmp(line, short_rows[i], strlen(short_rows[i])) == 0)
            return true;
    return false;
}

typedef struct survey {
    int rows, short_rows, new_short_rows;
    double mean, worst; /* over even */
} survey;

static void print_row(const convtune_problem *problem, balance found)
{
    printf(" | %.2f of even, %.0f%% serial, %.0f%% joining, %.0f steps: %s: %s\n", found.over_even,
           100 * found.serial_share, 100 * found.joining_share, found.span, found.algorithm,
           problem->line);
}

static survey survey_rows(ct_isa isa, const char *layout, bool is_deterministic)
{
    /* The first test takes every row. Four shares no factor with the three passes. */
    const int64_t step = is_verbose || (isa == CT_ISA_AVX512 && !is_deterministic) ? 1 : 4;
    convtune_context *context = open_machine(isa);
    convtune_workload *workload = NULL;
    const convtune_workload_options options = {.size = sizeof options, .layout = layout};
    assert_ok(convtune_workload_create(&options, &workload));
    for (int i = 0; convtune_builtin_workload(i); i++)
        assert_ok(convtune_workload_add(workload, convtune_builtin_workload(i)));
    survey all = {0};
    for (int64_t i = 0; i < convtune_workload_length(workload); i += step) {
        const convtune_problem *problem = convtune_workload_at(workload, i)->problem;
        if (ct_problem_flops(&problem->problem) <= least_flops)
            continue;
        const balance found = balance_of(
            context, problem, (convtune_plan_options){.deterministic = is_deterministic});
        all.rows++, all.mean += found.over_even, all.worst = fmax(all.worst, found.over_even);
        all.short_rows += !is_balanced(found);
        all.new_short_rows += !is_balanced(found) && !is_known_to_be_short(problem->line);
        if (is_verbose || (!is_balanced(found) && !is_deterministic))
            print_row(problem, found);
    }
    all.mean /= all.rows;
    printf("%s, %s%s: %d of %d rows fall short; %.2f of even on average, and %.2f at worst\n",
           ct_isa_name(isa), layout, is_deterministic ? ", deterministic" : "", all.short_rows,
           all.rows, all.mean, all.worst);
    convtune_workload_destroy(workload);
    convtune_context_destroy(context);
    assert_true(all.rows * step > 700);
    return all;
}

static void each_row_keeps_all_threads_busy(void **state)
{
    (void)state;
    const survey all = survey_rows(CT_ISA_AVX512, "nhwc", false);
    assert_int_equal(all.new_short_rows, 0);
    assert_true(all.worst < 2);
}

static void nearly_all_do_with_avx2_and_channels_first(void **state)
{
    (void)state;
    const survey all = survey_rows(CT_ISA_AVX2, "nchw", false);
    assert_true(all.short_rows <= 0.03 * all.rows && all.worst < 2);
}

/* These plans are chosen for one thread, and cannot split their sums any further for more. */
static void most_do_in_the_deterministic_mode(void **state)
{
    (void)state;
    const survey all = survey_rows(CT_ISA_AVX512, "nhwc", true);
    assert_true(all.short_rows <= 0.15 * all.rows);
}

/* One vector of sums is one item for a variant that never splits a sum. */
static void fused_layers_do_too(void **state)
{
    (void)state;
    static const char *const layers[] = {"c=16 in=112x112 k=96", "c=144 in=56x56 k=24",
                                         "c=64 in=56x56 k=256", "c=1024 in=14x14 k=256"};
    static const char *const passes[] = {
        "fwd a_norm=channel a_act=relu stats=channel",
        "dgrad a_norm=sample a_addend=1 gate_norm=sample gate_act=relu",
        "wgrad a_norm=channel a_act=relu b_norm=channel b_addend=1 bias_grad=1"};
    convtune_context *context = open_machine(CT_ISA_AVX512);
    for (int i = 0; i < CT_COUNT(layers) * CT_COUNT(passes); i++) {
        convtune_problem *problem =
            test_problem("conv n=8 %s filter=1 pass=%s", layers[i / CT_COUNT(passes)],
                         passes[i % CT_COUNT(passes)]);
        const balance found = balance_of(context, problem, (convtune_plan_options){0});
        if (is_verbose || !is_balanced(found))
            print_row(problem, found);
        assert_true(is_balanced(found));
        convtune_problem_destroy(problem);
    }
    convtune_context_destroy(context);
}

static void a_plan_of_one_item_falls_short(void **state)
{
    (void)state;
    convtune_context *context = open_machine(CT_ISA_AVX512);
    convtune_problem *problem = test_problem("gemm m=1 n=16 k=4000000 trans=tn");
    const balance unsplit =
        balance_of(context, problem, (convtune_plan_options){.algorithm = "cpu.reduce.stack"});
    assert_true(fabs(unsplit.over_even - THREADS) < 0.01 && !is_balanced(unsplit));
    assert_true(is_balanced(
        balance_of(context, problem, (convtune_plan_options){.algorithm = "cpu.reduce.threads"})));
    convtune_problem_destroy(problem);
    convtune_context_destroy(context);
}

static void pack_item(void *arg, int64_t item, int worker)
{
    (void)arg, (void)worker;
    counted.moving += item == 0 ? 2 * THREADS : 1;
}

static void waiting_for_one_packer_is_serial(void **state)
{
    (void)state;
    counted = (counted_work){0}, elapsed = (timeline){0};
    ct_parallel_for_workers(&(ct_kernel){.threads = THREADS}, NULL, THREADS, 2 * THREADS + 1,
                            pack_item, NULL, NULL);
    assert_true(elapsed.span == 2 * THREADS && elapsed.serial == 2 * THREADS - 4);
}

int main(void)
{
    is_verbose = getenv("CONVTUNE_TEST_VERBOSE"); /* takes every row, and prints its loops */
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_row_keeps_all_threads_busy),
        cmocka_unit_test(nearly_all_do_with_avx2_and_channels_first),
        cmocka_unit_test(most_do_in_the_deterministic_mode),
        cmocka_unit_test(fused_layers_do_too),
        cmocka_unit_test(a_plan_of_one_item_falls_short),
        cmocka_unit_test(waiting_for_one_packer_is_serial),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
