/* Opens the CUDA driver, and puts its errors into words. */
#include "kernels/cuda/internal.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

bool ct_cuda_obstruct(ct_cuda_obstacle *obstacle, convtune_health health, const char *remedy,
                      const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(obstacle->cause, sizeof obstacle->cause, format, args);
    va_end(args);
    snprintf(obstacle->remedy, sizeof obstacle->remedy, "%s", remedy);
    obstacle->health = health;
    return false;
}

/* Returns the first symbol that is missing, or NULL. */
static const char *find_functions(void *library, ct_cuda_driver *driver)
{
#define CT_CUDA_ENTRY(name, suffix) {#name suffix, offsetof(ct_cuda_driver, name)},
    static const struct {
        const char *symbol;
        size_t offset;
    } functions[] = {CT_CUDA_DRIVER_FUNCTIONS(CT_CUDA_ENTRY)};
#undef CT_CUDA_ENTRY
    const char *missing = NULL;
    for (int i = 0; i < CT_COUNT(functions); i++) {
        void *const address = dlsym(library, functions[i].symbol);
        memcpy((char *)driver + functions[i].offset, &address, sizeof address);
        /* Only Hopper's kernels use tensor maps, and they test for them. */
        if (!address && !missing && !strstr(functions[i].symbol, "TensorMap"))
            missing = functions[i].symbol;
    }
    return missing;
}

static bool explain_missing_library(const char *reason, ct_cuda_obstacle *obstacle)
{
    const char absent[] = "libcuda.so.1: cannot open shared object file";
    if (strncmp(reason, absent, sizeof absent - 1) != 0)
        return ct_cuda_obstruct(obstacle, CONVTUNE_BROKEN,
                                "reinstall the NVIDIA driver, and check LD_LIBRARY_PATH",
                                "the NVIDIA driver cannot be loaded: %s", reason);
    if (access("/proc/driver/nvidia/version", F_OK) == 0)
        return ct_cuda_obstruct(obstacle, CONVTUNE_BROKEN,
                                "install the driver's libraries; start a container with --gpus all",
                                "no NVIDIA driver: its kernel module is loaded, but libcuda.so.1 "
                                "was not found");
    return ct_cuda_obstruct(obstacle, CONVTUNE_ABSENT,
                            "if this machine has an NVIDIA GPU, install its driver",
                            "no NVIDIA driver: libcuda.so.1 was not found");
}

static const struct {
    CUresult result;
    const char *cause, *remedy;
} start_failures[] = {
    {CUDA_ERROR_STUB_LIBRARY, "no NVIDIA driver: libcuda.so.1 is the toolkit's stub",
     "take the stubs folder out of LD_LIBRARY_PATH, and install the driver"},
    {CUDA_ERROR_SYSTEM_DRIVER_MISMATCH, "the NVIDIA driver's library and kernel module differ",
     "reboot after a driver update; in a container, use the host's libcuda.so.1"},
    {CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE,
     "libcuda.so.1 is a forward-compatibility driver, which this GPU does not support",
     "take CUDA's compat folder out of LD_LIBRARY_PATH, or update the NVIDIA driver"},
    {CUDA_ERROR_SYSTEM_NOT_READY, "the NVIDIA driver is not ready",
     "on a machine with NVSwitch, start nvidia-fabricmanager"},
    {CUDA_ERROR_NOT_INITIALIZED,
     "the NVIDIA driver cannot start, as happens in a process forked after its parent used CUDA",
     "start workers with spawn or exec, not with fork alone"},
    {CUDA_ERROR_OUT_OF_MEMORY, "the NVIDIA driver ran out of host memory or address space",
     "lift any address-space limit (ulimit -v)"},
};

static bool explain_start(const ct_cuda_driver *driver, CUresult result, ct_cuda_obstacle *obstacle)
{
    const char *cause = "the NVIDIA driver failed to start";
    const char *remedy = "see whether nvidia-smi works, and reload the driver if it does not";
    for (int i = 0; i < CT_COUNT(start_failures); i++) {
        if (start_failures[i].result == result) {
            cause = start_failures[i].cause;
            remedy = start_failures[i].remedy;
        }
    }
    return ct_cuda_obstruct(obstacle, CONVTUNE_BROKEN, remedy, "%s (%s)", cause,
                            ct_cuda_error_name(driver, result));
}

/* Machine code runs on every driver of its toolkit's major version. */
static bool check_version(int version, ct_cuda_obstacle *obstacle)
{
    if (version / 1000 >= CUDA_VERSION / 1000)
        return true;
    return ct_cuda_obstruct(
        obstacle, CONVTUNE_BROKEN,
        version >= 12000 ? "update the NVIDIA driver, or build convtune with the driver's CUDA"
                         : "update the NVIDIA driver",
        "the NVIDIA driver is too old: it supports CUDA %d.%d, and this build "
        "needs CUDA %d",
        version / 1000, version % 1000 / 10, CUDA_VERSION / 1000);
}

bool ct_cuda_driver_open(ct_cuda_driver *driver, ct_cuda_obstacle *obstacle)
{
    void *const library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return explain_missing_library(dlerror(), obstacle);

    /* An old driver lacks functions too, but its version says more. */
    const char *const missing = find_functions(library, driver);
    if (driver->cuDriverGetVersion) {
        const CUresult result = driver->cuDriverGetVersion(&driver->version);
        if (result != CUDA_SUCCESS)
            return explain_start(driver, result, obstacle);
        if (!check_version(driver->version, obstacle))
            return false;
    }
    if (missing)
        return ct_cuda_obstruct(obstacle, CONVTUNE_BROKEN, "reinstall the NVIDIA driver",
                                "libcuda.so.1 lacks the function %s", missing);

    const CUresult result = driver->cuInit(0);
    return result == CUDA_SUCCESS || result == CUDA_ERROR_NO_DEVICE ||
           explain_start(driver, result, obstacle);
}

const char *ct_cuda_error_name(const ct_cuda_driver *driver, CUresult result)
{
    const char *name = NULL;
    if (driver->cuGetErrorName && driver->cuGetErrorName(result, &name) == CUDA_SUCCESS && name)
        return name;
    return result == CUDA_ERROR_STUB_LIBRARY ? "CUDA_ERROR_STUB_LIBRARY" : "an unknown CUDA error";
}

bool ct_cuda_is_sticky(CUresult result)
{
    switch ((int)result) {
    case CUDA_ERROR_ECC_UNCORRECTABLE:
    case CUDA_ERROR_NVLINK_UNCORRECTABLE:
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED:
    case CUDA_ERROR_MPS_CLIENT_TERMINATED:
    case CUDA_ERROR_EXTERNAL_DEVICE:
    case 226: /* CONTAINED and TENSOR_MEMORY_LEAK, which early CUDA 12 headers lack */
    case 721: return true;
    default: return false;
    }
}

convtune_status ct_cuda_check(const ct_cuda_driver *driver, CUresult result, ct_error *error,
                              const char *format, ...)
{
    if (result == CUDA_SUCCESS)
        return CONVTUNE_OK;
    char doing[160];
    va_list args;
    va_start(args, format);
    vsnprintf(doing, sizeof doing, format, args);
    va_end(args);

    const char *const name = ct_cuda_error_name(driver, result);
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        return ct_fail(error, CONVTUNE_OUT_OF_MEMORY, "%s: the GPU is out of memory (%s)", doing,
                       name);
    const char *meaning = NULL;
    if (driver->cuGetErrorString(result, &meaning) != CUDA_SUCCESS || !meaning)
        meaning = "the driver does not know this error";
    if (ct_cuda_is_sticky(result))
        return ct_fail(error, CONVTUNE_DEVICE_LOST,
                       "%s: %s (%s). This error is sticky: it may stem from any earlier work on "
                       "the GPU, and only a new process recovers",
                       doing, meaning, name);
    return ct_fail(error, CONVTUNE_EXECUTION_FAILED, "%s: %s (%s)", doing, meaning, name);
}
