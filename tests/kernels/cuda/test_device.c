/* The CUDA device: what it says when it cannot be used, and how it behaves as a guest. */
#include "kernels/cuda/device.h"
#include "tests/kernels/cuda/gpu.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static const char small_line[] = "conv n=2 c=8 in=9x9 k=16 filter=3x3 pad=1";

typedef struct report {
    char text[4096];
} report;

static void add_finding(void *user, const convtune_finding *finding)
{
    report *const all = user;
    const size_t length = strlen(all->text);
    snprintf(all->text + length, sizeof all->text - length, "%s %d: %s -> %s\n", finding->topic,
             finding->health, finding->summary, finding->remedy ? finding->remedy : "nothing");
}

static report doctor(void)
{
    report all = {""};
    assert_ok(convtune_diagnose(NULL, add_finding, &all));
    return all;
}

static convtune_status open_context(const char *device, convtune_context **context)
{
    const convtune_context_options options = {.size = sizeof options,
                                              .device = device,
                                              .cache_dir = test_folder(),
                                              .log_level = CONVTUNE_LOG_OFF};
    return convtune_context_create(&options, context);
}

/* Doctor, a named device and "auto" must all give the same cause. */
static void assert_obstacle(const char *topic, convtune_health health, const char *cause,
                            const char *remedy)
{
    char finding[256];
    snprintf(finding, sizeof finding, "%s %d: %s", topic, health, cause);
    const report all = doctor();
    assert_contains(all.text, finding);
    assert_contains(all.text, remedy);

    convtune_context *context = NULL;
    assert_int_equal(open_context("cuda", &context), CONVTUNE_DEVICE_UNAVAILABLE);
    assert_contains(convtune_last_error(), cause);
    assert_contains(convtune_last_error(), remedy);

    assert_ok(open_context("auto", &context));
    assert_string_equal(convtune_context_describe(context)->device, "cpu");
    assert_contains(convtune_context_describe(context)->device_reason, cause);
    gpu_finish(context);
}

static void each_obstacle_has_its_own_cause_and_remedy(void **state)
{
    (void)state;
    static const struct {
        const char *settings, *topic;
        convtune_health health;
        const char *cause, *remedy;
    } cases[] = {
        {"DRIVER=11040", "driver", CONVTUNE_BROKEN,
         "the NVIDIA driver is too old: it supports CUDA 11.4", "update the NVIDIA driver"},
        {"FAIL=cuInit=803", "driver", CONVTUNE_BROKEN,
         "the NVIDIA driver's library and kernel module differ", "reboot"},
        {"DEVICES=0", "cuda", CONVTUNE_ABSENT, "no CUDA device is visible", "nvidia-smi"},
        {"FAIL=cuDevicePrimaryCtxRetain=46", "cuda:0", CONVTUNE_BROKEN,
         "the device is busy: another process has it in exclusive mode", "wait for that process"},
        {"FAIL=cuDevicePrimaryCtxRetain=2", "cuda:0", CONVTUNE_BROKEN,
         "the device is busy: it is out of memory", "end a process that holds its memory"},
        {"FAIL=cuModuleGetFunction=2", "cuda:0", CONVTUNE_BROKEN,
         "the device is busy: it is out of memory", "end a process that holds its memory"},
        {"FAIL=cuModuleLoadData=222", "cuda:0", CONVTUNE_BROKEN,
         "this build has no kernel for the GPU's architecture", "update the NVIDIA driver"},
    };
    for (int i = 0; i < CT_COUNT(cases); i++) {
        gpu_reset(cases[i].settings);
        assert_obstacle(cases[i].topic, cases[i].health, cases[i].cause, cases[i].remedy);
    }

    gpu_reset("");
    setenv("CUDA_VISIBLE_DEVICES", "-1", 1);
    emulator_reset();
    assert_obstacle("cuda", CONVTUNE_ABSENT,
                    "no CUDA device is visible, and CUDA_VISIBLE_DEVICES is \"-1\"",
                    "unset CUDA_VISIBLE_DEVICES");
}

static void an_old_gpu_is_told_what_to_build_with(void **state)
{
    (void)state;
    if (gpu_is_built_for(60))
        skip();
    gpu_reset("ARCH=60");
    assert_obstacle("cuda:0", CONVTUNE_BROKEN, "this build has no kernel for sm_60",
                    CUDA_VERSION >= 13000 ? "build convtune with CUDA 12"
                                          : "-DCONVTUNE_CUDA_ARCHITECTURES=60");
}

static void doctor_shows_every_device_and_its_free_memory(void **state)
{
    (void)state;
    gpu_reset("DEVICES=2 MEMORY=2G");
    assert_contains(doctor().text, "cuda:1 0: emulated GPU, sm_90, 4 SMs, 12.0 GiB, 2048 MiB free");
    gpu_reset("MEMORY=3M");
    assert_contains(doctor().text, "nearly out of memory: 3 MiB free -> convolutions still run");
    gpu_finish(NULL);
}

/* Plans by measuring, runs, and checks the numbers. */
static void work(convtune_context *context)
{
    convtune_problem *const problem = test_problem(small_line);
    test_tensors *const tensors = test_tensors_create(context, problem);
    convtune_plan *plan = NULL;
    assert_ok(convtune_plan_create(context, problem, NULL, &plan));
    assert_int_equal(convtune_plan_describe(plan)->source, CONVTUNE_MEASURED);
    assert_ok(convtune_run(
        plan, test_tensors_args(tensors, convtune_plan_describe(plan)->workspace_bytes)));
    test_tensors_assert_right(tensors);
    convtune_plan_destroy(plan);
    test_tensors_destroy(tensors);
    convtune_problem_destroy(problem);
}

static void any_device_works_and_the_thread_is_left_as_found(void **state)
{
    (void)state;
    gpu_reset("DEVICES=3");
    convtune_context *context = NULL;
    assert_int_equal(open_context("cuda:3", &context), CONVTUNE_DEVICE_UNAVAILABLE);
    assert_contains(convtune_last_error(), "the last visible one is cuda:2");

    CUstream stream = gpu_begin_host(0);
    CUcontext before = NULL, after = NULL;
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
    assert_cuda(cuCtxGetCurrent(&before));
    assert_cuda(cuThreadExchangeStreamCaptureMode(&mode));
    assert_ok(open_context("cuda:2", &context));
    assert_string_equal(convtune_context_describe(context)->device, "cuda:2");
    work(context);
    assert_cuda(cuCtxGetCurrent(&after));
    assert_ptr_equal(after, before);
    assert_cuda(cuThreadExchangeStreamCaptureMode(&mode));
    assert_int_equal(mode, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
    gpu_end_host(stream);
    gpu_finish(context);
}

static void a_forked_child_is_told_why_it_has_no_gpu(void **state)
{
    (void)state;
    convtune_context *const context = gpu_start("");
    const pid_t child = fork();
    if (child == 0) {
        void *memory = NULL;
        convtune_context *other = NULL;
        const bool old_told = convtune_allocate(context, 4, &memory) == CONVTUNE_DEVICE_LOST &&
                              strstr(convtune_last_error(), "forked");
        const bool new_told = open_context("cuda", &other) == CONVTUNE_DEVICE_UNAVAILABLE &&
                              strstr(convtune_last_error(), "forked");
        _exit(old_told && new_told ? 0 : 1);
    }
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    gpu_finish(context);
}

#define SYMBOL(name, suffix) #name suffix,
static const char *const symbols[] = {CT_CUDA_DRIVER_FUNCTIONS(SYMBOL)};
#define NAME(name, suffix) #name,
static const char *const names[] = {CT_CUDA_DRIVER_FUNCTIONS(NAME)};
#define QUOTE(name) #name
#define DECLARED(name, suffix) QUOTE(name), /* after cuda.h's macros have renamed it */
static const char *const declared[] = {CT_CUDA_DRIVER_FUNCTIONS(DECLARED)};

/* The plain symbol of a function that cuda.h renames has an older prototype. */
static void symbols_are_the_ones_that_the_header_means(void **state)
{
    (void)state;
    for (int i = 0; i < CT_COUNT(symbols); i++) {
        /* These two keep their prototypes, and the header's choice varies by its version. */
        if (strcmp(names[i], "cuEventElapsedTime") != 0 && strcmp(names[i], "cuDeviceGetUuid") != 0)
            assert_string_equal(symbols[i], declared[i]);
    }
#ifdef CUDA_STUB
    void *const stub = dlopen(CUDA_STUB, RTLD_NOW | RTLD_LOCAL);
    assert_non_null(stub);
    for (int i = 0; i < CT_COUNT(symbols); i++) {
        if (!dlsym(stub, symbols[i]))
            fail_msg("NVIDIA's library has no %s", symbols[i]);
    }
    dlclose(stub);
#endif
}

/* Returns whether a plan was made. Nothing else may be left behind either way. */
static bool open_and_plan(void)
{
    convtune_context *context = NULL;
    if (open_context("cuda", &context) != CONVTUNE_OK) {
        assert_contains(convtune_last_error(), "CUDA_ERROR_");
        return false;
    }
    convtune_problem *const problem = test_problem(small_line);
    const convtune_plan_options options = {.size = sizeof options, .only = "cuda.simt.32x32"};
    convtune_plan *plan = NULL;
    assert_ok(convtune_plan_create(context, problem, &options, &plan));
    convtune_plan_destroy(plan);
    convtune_problem_destroy(problem);
    convtune_context_destroy(context);
    return true;
}

static void lack_of_memory_in_any_call_leaks_nothing_and_fails_no_plan(void **state)
{
    (void)state;
    static const char *const hungry[] = {"cuDevicePrimaryCtxRetain",
                                         "cuModuleLoadData",
                                         "cuModuleGetFunction",
                                         "cuMemAlloc",
                                         "cuEventCreate",
                                         "cuLaunchKernel",
                                         "cuMemcpyHtoDAsync",
                                         "cuMemsetD8Async"};
    int planned = 0, refused = 0;
    for (int i = 0; i < CT_COUNT(hungry); i++) {
        for (int skip = 0; skip < 10; skip++) {
            gpu_reset("");
            emulator_fail(hungry[i], CUDA_ERROR_OUT_OF_MEMORY, skip, -1);
            ++*(open_and_plan() ? &planned : &refused);
            gpu_finish(NULL);
        }
    }
    /* Opening retains a context, loads one module and finds eight functions. */
    assert_int_equal(refused, 1 + 1 + 8);
    assert_int_equal(planned, 10 * CT_COUNT(hungry) - refused);
}

static void division_by_multiplication_is_exact(void **state)
{
    (void)state;
    uint64_t seed = 1;
    for (int i = 0; i < 100000; i++) {
        const int64_t divisor = test_random(&seed, 1, INT64_C(1) << (i % 32));
        const ct_divisor by = ct_make_divisor(divisor);
        const int64_t multiple = test_random(&seed, 0, INT32_MAX) / divisor * divisor;
        const int64_t dividends[] = {multiple, ct_max(multiple - 1, 0), INT32_MAX};
        for (int j = 0; j < 3; j++) {
            const uint32_t n = (uint32_t)dividends[j];
            const uint32_t high = (uint32_t)((uint64_t)n * by.multiplier >> 32);
            assert_int_equal((high + n) >> by.shift, n / divisor);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_obstacle_has_its_own_cause_and_remedy),
        cmocka_unit_test(an_old_gpu_is_told_what_to_build_with),
        cmocka_unit_test(doctor_shows_every_device_and_its_free_memory),
        cmocka_unit_test(any_device_works_and_the_thread_is_left_as_found),
        cmocka_unit_test(a_forked_child_is_told_why_it_has_no_gpu),
        cmocka_unit_test(symbols_are_the_ones_that_the_header_means),
        cmocka_unit_test(lack_of_memory_in_any_call_leaks_nothing_and_fails_no_plan),
        cmocka_unit_test(division_by_multiplication_is_exact),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
