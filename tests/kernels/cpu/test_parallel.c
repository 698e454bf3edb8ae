/* The parallel loop: on OpenMP and the host's threads, nested, cancelled and after a fork. */
#include "tests/support/support.h"

#include "kernels/cpu/device.h"
#include "kernels/cpu/parallel.h"

#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_ITEMS = 1000, MOST_WORKERS = 64 };

typedef struct tally {
    atomic_int visits[MOST_ITEMS], busy[MOST_WORKERS], done, faults;
    int workers;
    useconds_t pause;
} tally;

static void count_item(void *arg, int64_t item, int worker)
{
    tally *counts = arg;
    if (worker >= counts->workers || counts->busy[worker]++ != 0) {
        counts->faults++;
        return;
    }
    if (counts->pause)
        usleep(counts->pause);
    counts->visits[item]++;
    counts->done++;
    counts->busy[worker]--;
}

static ct_device *open_device(const ct_host *host)
{
    ct_device *device = NULL;
    ct_error error;
    if (ct_cpu_kind.open(host, 0, &device, &error) != CONVTUNE_OK)
        abort();
    return device;
}

/* Without cmocka, so that other threads and processes can call it. */
static bool visits_each_once(ct_device *device, int workers, int items, ct_stop *stop, int pause)
{
    const ct_kernel kernel = {.device = device, .threads = device->threads};
    tally counts = {.workers = (int)ct_min(ct_min(workers, kernel.threads), items), .pause = pause};
    ct_error error;
    bool right = ct_parallel_for_workers(&kernel, &(ct_call){.stop = stop}, workers, items,
                                         count_item, &counts, &error) == CONVTUNE_OK;
    for (int item = 0; item < MOST_ITEMS; item++)
        right &= counts.visits[item] == (item < items);
    return right && counts.faults == 0;
}

typedef struct host_task {
    void (*task)(void *argument, int index);
    void *argument;
    int index;
} host_task;

static void *start_task(void *argument)
{
    const host_task *each = argument;
    each->task(each->argument, each->index);
    return NULL;
}

static void on_other_threads(void *user, int count, void (*task)(void *argument, int index),
                             void *argument)
{
    (void)user;
    pthread_t threads[MOST_WORKERS];
    host_task tasks[MOST_WORKERS];
    for (int i = 0; i < count; i++) {
        tasks[i] = (host_task){task, argument, i};
        assert_int_equal(pthread_create(&threads[i], NULL, start_task, &tasks[i]), 0);
    }
    for (int i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
}

static void one_after_another(void *user, int count, void (*task)(void *argument, int index),
                              void *argument)
{
    ++*(int *)user;
    for (int i = 0; i < count; i++)
        task(argument, i);
}

static void each_item_runs_once(void **state)
{
    (void)state;
    static const int threads[] = {1, 3, 64}, items[] = {0, 1, 2, 65, MOST_ITEMS};
    int host_loops = 0;
    const convtune_callbacks callbacks[] = {
        {0},
        {.parallel_for = on_other_threads},
        {.parallel_for = one_after_another, .user = &host_loops}};
    for (int way = 0; way < CT_COUNT(callbacks); way++) {
        for (int t = 0; t < CT_COUNT(threads); t++) {
            const ct_host host = {.threads = threads[t], .callbacks = callbacks[way]};
            ct_device *device = open_device(&host);
            for (int i = 0; i < CT_COUNT(items); i++)
                assert_true(visits_each_once(device, MOST_WORKERS, items[i], NULL, 0));
            assert_true(visits_each_once(device, 2, 100, NULL, 0));
            device->ops->close(device);
        }
    }
    assert_int_equal(host_loops, 2 * 4); /* one thread or one item needs no call */
}

/* OpenMP then grants the inner loop one thread. */
static void a_nested_loop_is_complete(void **state)
{
    (void)state;
    const ct_host host = {.threads = 4};
    ct_device *device = open_device(&host);
    atomic_int wrong = 0;
#pragma omp parallel num_threads(2)
    wrong += !visits_each_once(device, 4, 100, NULL, 0);
    assert_int_equal(wrong, 0);
    device->ops->close(device);
}

static pthread_t main_thread;
static atomic_int polls_elsewhere;

static bool cancel_now(void *user)
{
    (void)user;
    polls_elsewhere += !pthread_equal(pthread_self(), main_thread);
    return true;
}

static void cancelling_stops_the_loop(void **state)
{
    (void)state;
    const ct_host hosts[] = {
        {.threads = 1, .callbacks = {.cancel = cancel_now}},
        {.threads = 2, .callbacks = {.cancel = cancel_now}},
        {.threads = 2, .callbacks = {.cancel = cancel_now, .parallel_for = on_other_threads}},
    };
    for (int i = 0; i < CT_COUNT(hosts); i++) {
        const ct_kernel kernel = {.device = open_device(&hosts[i]), .threads = hosts[i].threads};
        ct_stop stop = {.host = &hosts[i], .deadline = INFINITY};
        tally counts = {.workers = kernel.threads, .pause = 10000};
        ct_error error;
        assert_int_equal(ct_parallel_for_workers(&kernel, &(ct_call){.stop = &stop}, kernel.threads,
                                                 MOST_ITEMS, count_item, &counts, &error),
                         CONVTUNE_CANCELLED);
        assert_true(counts.done < MOST_ITEMS);
        assert_int_equal(polls_elsewhere, 0);
        kernel.device->ops->close(kernel.device);
    }
}

static void polling_between_rounds_loses_no_item(void **state)
{
    (void)state;
    const ct_host host = {.threads = 2, .callbacks = {.parallel_for = on_other_threads}};
    ct_device *device = open_device(&host);
    assert_true(
        visits_each_once(device, 2, 50, &(ct_stop){.host = &host, .deadline = INFINITY}, 10000));
    device->ops->close(device);
}

/* The child uses `device`, or opens its own if that is NULL. The alarm ends a hang. */
static void assert_child_works(ct_device *device)
{
    const pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0) {
        alarm(120);
        const ct_host host = {.threads = 2};
        ct_device *own = open_device(&host);
        _exit(own->threads == 1 && visits_each_once(device ? device : own, 2, 100, NULL, 0) ? 0
                                                                                            : 1);
    }
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

/* Must run first: once a device has been opened, the fork handler would tell the child. */
static void a_child_knows_of_a_fork_before_the_first_device(void **state)
{
    (void)state;
    atomic_int members = 0;
#pragma omp parallel num_threads(2)
    members++;
    assert_true(members > 0);
    assert_child_works(NULL);
}

static void a_child_can_use_its_parents_device(void **state)
{
    (void)state;
    const ct_host host = {.threads = 2};
    ct_device *device = open_device(&host);
    assert_int_equal(device->threads, 2);
    assert_true(visits_each_once(device, 2, 100, NULL, 0));
    assert_child_works(device);
    assert_true(ct_openmp_is_safe());
    device->ops->close(device);
}

int main(void)
{
    main_thread = pthread_self();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_child_knows_of_a_fork_before_the_first_device),
        cmocka_unit_test(a_child_can_use_its_parents_device),
        cmocka_unit_test(each_item_runs_once),
        cmocka_unit_test(a_nested_loop_is_complete),
        cmocka_unit_test(cancelling_stops_the_loop),
        cmocka_unit_test(polling_between_rounds_loses_no_item),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
