/* Fails each of the library's allocations in turn: a right answer or a clean error, and no leak.
 * The linker routes the library's calls here. */
#include "tests/support/support.h"

#include "core/integer.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void *__real_malloc(size_t bytes);
void *__real_calloc(size_t count, size_t bytes);
void *__real_realloc(void *old, size_t bytes);
void *__real_aligned_alloc(size_t alignment, size_t bytes);
int __real_posix_memalign(void **memory, size_t alignment, size_t bytes);
char *__real_strdup(const char *text);
void __real_free(void *memory);

static long calls, first_failure = -1, last_failure = -1, live;

static bool may_allocate(void)
{
    calls++;
    return calls < first_failure || calls > last_failure;
}

static void *counted(void *memory)
{
    live += memory != NULL;
    return memory;
}

#pragma GCC diagnostic ignored "-Wmissing-prototypes"

void *__wrap_malloc(size_t bytes) { return may_allocate() ? counted(__real_malloc(bytes)) : NULL; }
char *__wrap_strdup(const char *text)
{
    return may_allocate() ? counted(__real_strdup(text)) : NULL;
}

void *__wrap_calloc(size_t count, size_t bytes)
{
    return may_allocate() ? counted(__real_calloc(count, bytes)) : NULL;
}

void *__wrap_aligned_alloc(size_t alignment, size_t bytes)
{
    return may_allocate() ? counted(__real_aligned_alloc(alignment, bytes)) : NULL;
}

void *__wrap_realloc(void *old, size_t bytes)
{
    if (!may_allocate())
        return NULL;
    return old ? __real_realloc(old, bytes) : counted(__real_malloc(bytes));
}

int __wrap_posix_memalign(void **memory, size_t alignment, size_t bytes)
{
    const int failure = may_allocate() ? __real_posix_memalign(memory, alignment, bytes) : ENOMEM;
    live += failure == 0;
    return failure;
}

void __wrap_free(void *memory)
{
    live -= memory != NULL;
    __real_free(memory);
}

static const char line[] = "conv n=2 c=16 in=6x6 k=16 filter=3x3 pad=1 pass=fwd";

typedef struct job {
    const char *cache;
    convtune_run_args *args;
    convtune_workload *workload;
    convtune_context *context;
    convtune_plan *plan;
} job;

static convtune_status plan_and_run(job *self)
{
    const convtune_context_options options = {.size = sizeof options,
                                              .threads = 2,
                                              .cache_dir = self->cache,
                                              .log_level = CONVTUNE_LOG_OFF};
    const convtune_plan_options plan_options = {
        .size = sizeof plan_options, .keep_candidates = true, .only = "cpu.safe,cpu.igemm.s*"};
    CT_TRY(convtune_workload_create(NULL, &self->workload));
    CT_TRY(convtune_workload_add(self->workload, line));
    CT_TRY(convtune_context_create(&options, &self->context));
    CT_TRY(convtune_plan_create(self->context, convtune_workload_at(self->workload, 0)->problem,
                                &plan_options, &self->plan));
    const long calls_before_run = calls;
    assert_ok(convtune_run(self->plan, self->args));
    assert_int_equal(calls, calls_before_run);
    return CONVTUNE_OK;
}

/* Returns how many runs gave the right answer though an allocation failed. */
static int fail_each_allocation(const char *warm_cache, bool from_then_on)
{
    convtune_context *context = test_context((convtune_context_options){0});
    convtune_problem *problem = test_problem("%s", line);
    test_tensors *tensors = test_tensors_create(context, problem);
    convtune_run_args *args = test_tensors_args(tensors, 1 << 22);
    int survived = 0;
    for (long turn = 1, made = 1; turn <= made; turn++) {
        job self = {.cache = warm_cache ? warm_cache : test_folder(), .args = args};
        test_tensors_fill_out(tensors);
        const long live_before = live;
        calls = 0;
        first_failure = turn;
        last_failure = from_then_on ? INT32_MAX : turn;
        const convtune_status status = plan_and_run(&self);
        convtune_plan_destroy(self.plan);
        convtune_context_destroy(self.context);
        convtune_workload_destroy(self.workload);
        made = calls >= turn ? turn + 1 : 0;
        first_failure = last_failure = -1;
        assert_int_equal(live, live_before);
        if (status == CONVTUNE_OK) {
            test_tensors_assert_right(tensors);
            survived += made > 0;
        } else {
            assert_int_equal(status, CONVTUNE_OUT_OF_MEMORY);
            assert_contains(convtune_last_error(), "memory");
        }
    }
    test_tensors_destroy(tensors);
    convtune_problem_destroy(problem);
    convtune_context_destroy(context);
    return survived;
}

static void with_a_cold_cache(void **state)
{
    (void)state;
    assert_true(fail_each_allocation(NULL, false) >= 10);
}

static void with_a_warm_cache(void **state)
{
    (void)state;
    const char *cache = test_folder();
    fail_each_allocation(cache, false);
    assert_true(fail_each_allocation(cache, false) >= 2);
}

static void when_memory_stays_gone(void **state)
{
    (void)state;
    fail_each_allocation(NULL, true);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(with_a_cold_cache),
        cmocka_unit_test(with_a_warm_cache),
        cmocka_unit_test(when_memory_stays_gone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
