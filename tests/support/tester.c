/* Expands lines into problems, and tries each candidate on each in the ways asked for. */
#include "tests/support/tester.h"

#include "core/names.h"
#include "core/text.h"
#include "kernels/cpu/device.h"
#include "tests/support/format_line.h"

#include <limits.h>
#include <stdlib.h>

enum { FEW_THREADS = 3, MANY_THREADS = 64 };

/* ---- Threads --------------------------------------------------------------------------------- */

static void run_tasks_backwards(void *user, int count, void (*task)(void *argument, int index),
                                void *argument)
{
    (void)user;
    for (int index = count - 1; index >= 0; index--)
        task(argument, index);
}

const convtune_callbacks test_serial_host = {.size = sizeof test_serial_host,
                                             .parallel_for = run_tasks_backwards};

void tester_set_threads(convtune_context *context, int threads)
{
    context->tuner.device->threads = threads;
}

static int64_t written_bytes(const test_tensor *tensor)
{
    return tensor->downloaded ? tensor->info->bytes : 0;
}

void tester_vary_threads(layer *subject, const char *candidate, bool with_crowd)
{
    static const struct {
        int threads;
        bool is_serial;
    } runs[] = {{FEW_THREADS, false}, {MANY_THREADS, true}, {MANY_THREADS, false}};
    ct_tuner *tuner = &subject->context->tuner;
    const int own_threads = tuner->device->threads;
    const bool keeps_bits = layer_force(subject, candidate)->traits & CT_DETERMINISTIC;
    const test_tensor *at = subject->tensors->at;
    char *first[CT_ROLES] = {NULL};
    for (ct_role role = 0; role < CT_ROLES; role++)
        if (written_bytes(&at[role]))
            first[role] = memcpy(test_malloc(at[role].info->bytes), at[role].downloaded,
                                 at[role].info->bytes);
    for (int i = 0; i < CT_COUNT(runs) - !with_crowd; i++) {
        tester_set_threads(subject->context, runs[i].threads);
        tuner->host.callbacks.parallel_for = runs[i].is_serial ? run_tasks_backwards : NULL;
        subject->packs = i > 0;
        if (keeps_bits) {
            layer_force(subject, candidate);
            layer_launch(subject);
            for (ct_role role = 0; role < CT_ROLES; role++)
                if (first[role] &&
                    memcmp(first[role], at[role].downloaded, at[role].info->bytes) != 0)
                    fail_msg("%s has other bits in %s with %d threads on %s", candidate,
                             ct_roles[role].name, runs[i].threads, layer_line(subject));
        } else if (layer_try(subject, candidate) == CONVTUNE_OK) {
            layer_run(subject);
        }
    }
    for (ct_role role = 0; role < CT_ROLES; role++)
        test_free(first[role]);
    subject->packs = false;
    tuner->host.callbacks.parallel_for = NULL;
    tester_set_threads(subject->context, own_threads);
}

/* ---- One problem ----------------------------------------------------------------------------- */

typedef struct job {
    convtune_context *context;
    const char *only;
    unsigned ways;
    bool is_required, selects_tuned;
    int turn, counted, fewest;
} job;

static void count_candidate(void *user, const char *candidate)
{
    job *self = user;
    const bool is_known_good = coverage_note(self->context, candidate);
    self->counted += !(is_known_good && self->selects_tuned);
}

static unsigned draw_ways(const layer *subject, uint64_t *seed)
{
    static const unsigned scalings[] = {0, 0, 0, TRY_ALPHA, TRY_BETA, TRY_ALPHA | TRY_BETA};
    const unsigned data = test_random(seed, 0, 1) ? TRY_SIGNS : 0;
    const unsigned threads = test_random(seed, 0, 2) ? 0 : TRY_THREADS;
    if (subject->problem->problem.fusion.statistics && !data && test_random(seed, 0, 1))
        return TRY_OFFSET | threads;
    return data | threads | scalings[test_random(seed, 0, CT_COUNT(scalings) - 1)];
}

static void set_up(layer *subject, unsigned ways, uint64_t seed)
{
    /* Most overruns are past the end. */
    layer_allocate(subject, test_random(&seed, 0, 3) ? TEST_FENCED_AFTER : TEST_FENCED_BEFORE);
    const ct_data data = ways & TRY_SIGNS      ? CT_DATA_SIGNS
                         : ways & TRY_OFFSET   ? CT_DATA_OFFSET
                         : ways & TRY_POSITIVE ? CT_DATA_POSITIVE
                                               : CT_DATA_RANDOM;
    const bool is_empty = ct_problem_is_empty(&subject->problem->problem);
    layer_fill(subject, is_empty && ct_data_is_uneven(data) ? CT_DATA_RANDOM : data, seed % 1000);
    /* Tables and sweeps of these ways are long, and one thread works out the reference. */
    if (ways & (TRY_SIGNS | TRY_POSITIVE | TRY_ANY))
        subject->effort = 0x1p20;
    subject->slope = 0.375;
    subject->alpha = ways & TRY_ALPHA ? -0.5 : 1;
    subject->beta = ways & TRY_BETA ? (double)test_random(&seed, 1, 2) : 0;
}

static bool has_name(const layer_names *names, const char *name)
{
    for (int i = 0; i < names->count; i++)
        if (strcmp(names->at[i], name) == 0)
            return true;
    return false;
}

static void run_listed(job *self, layer *subject, uint64_t seed, const layer_names *names,
                       const layer_names *done)
{
    const unsigned ways = self->ways | (self->ways & TRY_ANY ? draw_ways(subject, &seed) : 0);
    for (int i = 0; i < names->count; i++) {
        if (done && has_name(done, names->at[i]))
            continue;
        if (!subject->tensors)
            set_up(subject, ways, seed);
        const ct_kernel *kernel = layer_force(subject, names->at[i]);
        /* A deterministic plan chooses its variant whatever the threads. */
        assert_false(done && (kernel->traits & CT_DETERMINISTIC));
        if (strstr(names->at[i], ".stack") && kernel->algorithm) /* passes may need one */
            assert_int_equal(kernel->workspace_bytes, 0);
        layer_run(subject);
        if (ways & (TRY_THREADS | TRY_CROWD))
            tester_vary_threads(subject, names->at[i], ways & TRY_CROWD);
        count_candidate(self, names->at[i]);
    }
}

static uint64_t seed_of(const job *self, const char *line)
{
    const bool is_cpu = self->context->tuner.device->uses_host_memory;
    return ct_hash(line, strlen(line)) + (is_cpu ? tester_isa(self->context) : 0);
}

/* Some variants exist only to share work out. */
static bool tries_more_threads(const job *self)
{
    const ct_device *device = self->context->tuner.device;
    return self->ways >= TRY_RUN && device->uses_host_memory && device->threads == 1;
}

static void run_candidates(job *self, const char *line)
{
    const uint64_t seed = seed_of(self, line);
    layer subject = layer_outline(self->context, "%s", line);
    const layer_names names = layer_list(&subject, self->only);
    run_listed(self, &subject, seed, &names, NULL);
    if (tries_more_threads(self)) {
        tester_set_threads(self->context, FEW_THREADS);
        const layer_names shared = layer_list(&subject, self->only);
        run_listed(self, &subject, seed, &shared, &names);
        tester_set_threads(self->context, 1);
    }
    layer_destroy(&subject);
}

static void close_count(job *self, const char *line)
{
    if (self->is_required && !self->counted)
        fail_msg("all of %s decline %s", self->only ? self->only : "the tuned algorithms", line);
    self->fewest = (int)ct_min(self->fewest, self->counted);
    self->counted = 0;
}

static double sweep_factor(void)
{
    const char *factor = getenv("CONVTUNE_TEST_SWEEP");
    return factor ? strtod(factor, NULL) : 1;
}

/* The portable code is slow, and shares its source with the vector instructions' that is tested
 * beside it. Only AVX-512 has the tiles of generic-wide. */
static bool repeats_another_isa(const convtune_context *context)
{
    if (!context->tuner.device->uses_host_memory || test_is_full())
        return false;
    const bool covers_avx512 = test_covers_isa(CT_ISA_AVX512);
    if (tester_isa(context) == CT_ISA_GENERIC_WIDE)
        return covers_avx512;
    return tester_isa(context) == CT_ISA_GENERIC &&
           (covers_avx512 || test_covers_isa(CT_ISA_AVX2) || test_covers_isa(CT_ISA_NEON));
}

static bool is_sampled(const job *self, const char *line)
{
    uint64_t seed = seed_of(self, line) + test_seed() * CT_ISA_COUNT;
    const double share = sweep_factor() * (repeats_another_isa(self->context) ? 0.25 : 1);
    return (double)test_random(&seed, 0, 999) < 1000 * share;
}

static bool all_have_run(const job *self, const layer_names *names)
{
    for (int i = 0; i < names->count; i++)
        if (!coverage_has_noted(self->context, names->at[i]))
            return false;
    return true;
}

/* Counts the candidates as if they had run, unless one is of a variant that never has. */
static bool pass_over(job *self, const char *line)
{
    layer subject = layer_outline(self->context, "%s", line);
    const layer_names names = layer_list(&subject, self->only);
    layer_names shared = {.count = 0};
    if (tries_more_threads(self)) {
        tester_set_threads(self->context, FEW_THREADS);
        shared = layer_list(&subject, self->only);
        tester_set_threads(self->context, 1);
    }
    layer_destroy(&subject);
    if (!names.count || !all_have_run(self, &names) || !all_have_run(self, &shared))
        return false;

    for (int i = 0; i < names.count; i++)
        count_candidate(self, names.at[i]);
    /* A check keeps to the context's threads, and the lesser count is the one that is kept. */
    for (int i = 0; i < shared.count && !(self->ways & (TRY_CHECK | TRY_CONTRACT)); i++)
        if (!has_name(&names, shared.at[i]))
            count_candidate(self, shared.at[i]);
    close_count(self, line);
    return true;
}

static void try_problem(job *self, const char *line)
{
    if (!is_sampled(self, line) && pass_over(self, line))
        return;
    if (self->ways & (TRY_CHECK | TRY_CONTRACT)) {
        const test_checking how = {self->only, self->ways & TRY_CONTRACT ? "all" : NULL,
                                   .note = count_candidate, .user = self};
        test_check_line(self->context, line, how);
        close_count(self, line);
    }
    if (self->ways >= TRY_RUN) {
        run_candidates(self, line);
        close_count(self, line);
    }
}

/* ---- Lines ----------------------------------------------------------------------------------- */

static void try_passes(job *self, const char *line)
{
    convtune_workload *workload = NULL;
    assert_ok(convtune_workload_create(NULL, &workload));
    assert_ok(convtune_workload_add_text(workload, line, line, strlen(line)));
    for (int64_t i = 0; i < convtune_workload_length(workload); i++)
        try_problem(self, convtune_workload_at(workload, i)->problem->line);
    convtune_workload_destroy(workload);
    self->turn++;
}

/* The braces go first, so that each of their problems has a turn. */
static void expand(job *self, const char *line)
{
    const char *open = strchr(line, '{') ? strchr(line, '{') : strchr(line, '[');
    if (!open) {
        try_passes(self, line);
        return;
    }
    const char *close = open + strcspn(open, "}]");
    int choices = 1;
    for (const char *at = open; at < close; at++)
        choices += *at == '|';
    const char *choice = open + 1;
    for (int i = 0, chosen = self->turn % choices; i < choices; i++) {
        const int length = (int)strcspn(choice, "|}]");
        char narrower[CT_LINE_BYTES];
        snprintf(narrower, sizeof narrower, "%.*s%.*s%s", (int)(open - line), line, length, choice,
                 close + 1);
        if (*open == '{' || i == chosen)
            expand(self, narrower);
        choice += length + 1;
    }
}

static job start(convtune_context *context, const char *only, unsigned ways, bool is_required)
{
    assert_int_not_equal(ways, 0);
    return (job){context, only, ways, is_required, coverage_ask(context, only), .fewest = INT_MAX};
}

int tester_offer(convtune_context *context, const char *only, unsigned ways, const char *format,
                 ...)
{
    char line[CT_LINE_BYTES];
    FORMAT_LINE(line, format);
    job self = start(context, only, ways, false);
    expand(&self, line);
    return self.fewest;
}

int tester_require(convtune_context *context, const char *only, unsigned ways, const char *format,
                   ...)
{
    char line[CT_LINE_BYTES];
    FORMAT_LINE(line, format);
    return tester_require_each(context, only, ways, &(const char *){line}, 1, "");
}

int tester_require_each(convtune_context *context, const char *only, unsigned ways,
                        const char *const *lines, int count, const char *suffix)
{
    job self = start(context, only, ways, true);
    for (int i = 0; i < count; i++) {
        char line[CT_LINE_BYTES];
        snprintf(line, sizeof line, "%s %s", lines[i], suffix);
        expand(&self, line);
    }
    return self.fewest;
}

static bool suits(const char *line, convtune_pass pass)
{
    const char *named = strstr(line, "pass=");
    if (strncmp(line, "gemm", strlen("gemm")) == 0)
        return pass == CONVTUNE_FWD;
    return !named ||
           strncmp(named + strlen("pass="), ct_pass_names[pass], strlen(ct_pass_names[pass])) == 0;
}

int tester_require_fused(convtune_context *context, const char *only, unsigned ways,
                         const char *const *lines, int count, unsigned features, int rounds)
{
    job self = start(context, only, ways, true);
    int next = 0;
    for (const test_fusion *row = test_fusions; row->keys; row++) {
        const bool is_wanted = ct_only_with(test_fusion_features(row), features);
        for (int seen = 0, taken = 0; is_wanted && seen < count && taken < rounds; seen++) {
            const char *own = lines[next++ % count];
            if (!suits(own, row->pass))
                continue;
            const bool needs_pass = suits(own, CONVTUNE_FWD) && suits(own, CONVTUNE_WGRAD);
            char line[CT_LINE_BYTES];
            snprintf(line, sizeof line, "%s %s%s%s", own, row->keys, needs_pass ? " pass=" : "",
                     needs_pass ? ct_pass_names[row->pass] : "");
            expand(&self, line);
            taken++;
        }
    }
    assert_int_not_equal(self.fewest, INT_MAX);
    return self.fewest;
}

int tester_sweep_length(int usual) { return (int)ct_max((int64_t)(usual * sweep_factor()), 1); }

double tester_sweep(convtune_context *context, const char *only, unsigned ways, int usual,
                    const char *(*draw)(uint64_t *seed), uint64_t seed)
{
    const int length = (int)ct_max(tester_sweep_length(usual), usual);
    job self = start(context, only, ways, false);
    int taken = 0;
    for (int i = 0; i < length; i++) {
        self.fewest = INT_MAX;
        expand(&self, draw(&seed));
        taken += self.fewest > 0;
    }
    return (double)taken / length;
}

/* ---- CPU contexts ---------------------------------------------------------------------------- */

ct_isa tester_isa(const convtune_context *context) { return ct_cpu(context->tuner.device)->isa; }

void tester_plant(convtune_context *context, const ct_algorithm *algorithm)
{
    static const ct_algorithm *registry[3];
    registry[0] = context->tuner.known_good;
    registry[1] = algorithm;
    context->tuner.algorithms = registry;
}

static ct_isa current_isa;

static int open_context(void **state)
{
    *state =
        test_context((convtune_context_options){.isa = ct_isa_name(current_isa), .threads = 1});
    return 0;
}

static int close_context(void **state)
{
    convtune_context_destroy(*state);
    return 0;
}

static int run_group(const struct CMUnitTest *tests, int count)
{
    struct CMUnitTest wrapped[32] = {0}; /* cmocka passes over the empty ones */
    assert_true(count <= CT_COUNT(wrapped));
    for (int i = 0; i < count; i++)
        wrapped[i] = (struct CMUnitTest){tests[i].name, tests[i].test_func, open_context,
                                         close_context, NULL};
    print_message("With isa=%s:\n", ct_isa_name(current_isa));
    return cmocka_run_group_tests_name(ct_isa_name(current_isa), wrapped, NULL, NULL);
}

int tester_run_tests(const struct CMUnitTest *on_each_isa, int each_count,
                     const struct CMUnitTest *once, int once_count)
{
    int failed = 0;
    for (ct_isa isa = 0; isa < CT_ISA_COUNT; isa++) {
        if (!test_covers_isa(isa))
            continue;
        current_isa = isa;
        failed += run_group(on_each_isa, each_count);
    }
    failed += once_count ? run_group(once, once_count) : 0;
    const struct CMUnitTest last[] = {cmocka_unit_test(every_variant_ran)};
    return failed + cmocka_run_group_tests(last, NULL, NULL);
}
