/* The emulated driver's devices, primary contexts and sticky errors. */
#include "tests/emulator/internal.h"

#include <algorithm>
#include <cstdio>
#include <mutex>
#include <pthread.h>

namespace ct::emu {
namespace {

struct Primary {
    int references;
    CUcontext handle;
    CUresult sticky;
};

std::recursive_mutex *mutex = new std::recursive_mutex;
bool has_settings, is_initialized, is_forked;
std::map<int, Primary> primaries; /* by device */
uintptr_t last_handle = 0x1000;

constexpr int max_depth = 64;
thread_local CUcontext context_stack[max_depth];
thread_local int depth;

// clang-format off
#define ERROR(name, meaning, sticky) {CUDA_ERROR_##name, "CUDA_ERROR_" #name, meaning, sticky}
// clang-format on
const struct Error {
    CUresult code;
    const char *name, *meaning;
    bool is_sticky;
} errors[] = {
    {CUDA_SUCCESS, "CUDA_SUCCESS", "no error", false},
    ERROR(INVALID_VALUE, "invalid argument", false),
    ERROR(OUT_OF_MEMORY, "out of memory", false),
    ERROR(NOT_INITIALIZED, "initialization error", false),
    ERROR(STUB_LIBRARY, "the driver is a stub", false),
    ERROR(DEVICE_UNAVAILABLE, "the device is busy or unavailable", false),
    ERROR(NO_DEVICE, "no device was detected", false),
    ERROR(INVALID_DEVICE, "invalid device", false),
    ERROR(INVALID_IMAGE, "invalid kernel image", false),
    ERROR(INVALID_CONTEXT, "invalid context", false),
    ERROR(NO_BINARY_FOR_GPU, "no kernel image suits the device", false),
    ERROR(ECC_UNCORRECTABLE, "uncorrectable ECC error", true),
    ERROR(UNSUPPORTED_PTX_VERSION, "the PTX is from a newer toolchain", false),
    ERROR(INVALID_HANDLE, "invalid handle", false),
    ERROR(ILLEGAL_STATE, "not allowed in this state", false),
    ERROR(NOT_FOUND, "symbol not found", false),
    ERROR(NOT_READY, "device not ready", false),
    ERROR(ILLEGAL_ADDRESS, "an illegal memory access was encountered", true),
    ERROR(LAUNCH_OUT_OF_RESOURCES, "too many resources requested for launch", false),
    ERROR(LAUNCH_TIMEOUT, "the launch timed out", true),
    ERROR(ASSERT, "device-side assert triggered", true),
    ERROR(HARDWARE_STACK_ERROR, "hardware stack error", true),
    ERROR(ILLEGAL_INSTRUCTION, "an illegal instruction was encountered", true),
    ERROR(MISALIGNED_ADDRESS, "misaligned address", true),
    ERROR(INVALID_ADDRESS_SPACE, "wrong address space", true),
    ERROR(INVALID_PC, "invalid program counter", true),
    ERROR(LAUNCH_FAILED, "unspecified launch failure", true),
    ERROR(NOT_SUPPORTED, "operation not supported", false),
    ERROR(SYSTEM_NOT_READY, "system not yet initialized", false),
    ERROR(SYSTEM_DRIVER_MISMATCH, "the driver's parts do not match", false),
    ERROR(COMPAT_NOT_SUPPORTED_ON_DEVICE, "no forward compatibility on this device", false),
    ERROR(STREAM_CAPTURE_UNSUPPORTED, "not permitted while a stream is capturing", false),
    ERROR(STREAM_CAPTURE_INVALIDATED, "an earlier error voided the capture", false),
    ERROR(STREAM_CAPTURE_IMPLICIT, "the legacy stream would wait for a capturing one", false),
    ERROR(CAPTURED_EVENT, "the event was last recorded in a capturing stream", false),
    ERROR(UNKNOWN, "unknown error", false),
};
#undef ERROR

const Error *find_error(CUresult code)
{
    const Error *const found = std::find_if(std::begin(errors), std::end(errors),
                                            [&](const Error &error) { return error.code == code; });
    return found == std::end(errors) ? nullptr : found;
}

int device_of(CUcontext context)
{
    for (const auto &[device, primary] : primaries) {
        if (primary.references > 0 && primary.handle == context)
            return device;
    }
    return -1;
}

/* Opens a call that names a device. */
struct DeviceCall : DriverCall {
    DeviceCall(const char *name, CUdevice device) : DriverCall(name, initialized)
    {
        if (!result && (device < 0 || device >= settings.devices))
            result = CUDA_ERROR_INVALID_DEVICE;
    }
};

void after_fork()
{
    mutex = new std::recursive_mutex; /* a thread that the child lacks may hold the old one */
    is_forked = is_initialized;
}

} // namespace

Lock::Lock()
{
    mutex->lock();
    if (!has_settings) {
        has_settings = true;
        read_settings();
        pthread_atfork(nullptr, nullptr, after_fork);
    }
}

Lock::~Lock() { mutex->unlock(); }

uintptr_t new_handle() { return last_handle += 16; }
int current_device() { return depth ? device_of(context_stack[depth - 1]) : -1; }
CUresult sticky_error() { return primaries[current_device()].sticky; }

void poison_context(CUresult code)
{
    if (current_device() >= 0 && !sticky_error())
        primaries[current_device()].sticky = code;
}

CUresult planted_failure(const char *name)
{
    const auto result = static_cast<CUresult>(emulator_injected(name));
    const Error *const error = find_error(result);
    if (error && error->is_sticky)
        poison_context(result);
    return result;
}

DriverCall::DriverCall(const char *name, Needs needs)
{
    const Lock lock;
    mutex->lock();
    result = planted_failure(name);
    if (result || needs == nothing)
        return;
    if (!is_initialized || is_forked)
        result = CUDA_ERROR_NOT_INITIALIZED;
    else if (needs == context && current_device() < 0)
        result = refuse(CUDA_ERROR_INVALID_CONTEXT, "%s with no current context", name);
    else if (needs == context)
        result = sticky_error();
}

DriverCall::~DriverCall() { mutex->unlock(); }

} // namespace ct::emu

using namespace ct::emu;

void emulator_reset()
{
    const Lock lock;
    reset_streams();
    reset_modules();
    reset_memory();
    primaries.clear();
    depth = 0;
    is_initialized = tracing = false;
    counters = {};
    read_settings();
}

CUresult cuInit(unsigned Flags)
{
    const DriverCall call("cuInit", DriverCall::nothing);
    if (call.result || Flags)
        return call.result ? call.result : CUDA_ERROR_INVALID_VALUE;
    if (is_forked)
        return CUDA_ERROR_NOT_INITIALIZED;
    if (settings.devices == 0)
        return CUDA_ERROR_NO_DEVICE;
    is_initialized = reserve_address_space();
    return is_initialized ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuDriverGetVersion(int *driverVersion)
{
    const DriverCall call("cuDriverGetVersion", DriverCall::nothing);
    if (!call.result)
        *driverVersion = settings.driver_version;
    return call.result;
}

CUresult cuGetErrorName(CUresult error, const char **pStr)
{
    *pStr = find_error(error) ? find_error(error)->name : nullptr;
    return *pStr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult error, const char **pStr)
{
    *pStr = find_error(error) ? find_error(error)->meaning : nullptr;
    return *pStr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetCount(int *count)
{
    const DriverCall call("cuDeviceGetCount", DriverCall::initialized);
    if (!call.result)
        *count = settings.devices;
    return call.result;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    const DeviceCall call("cuDeviceGet", ordinal);
    if (!call.result)
        *device = ordinal;
    return call.result;
}

CUresult cuDeviceGetName(char *name, int len, CUdevice dev)
{
    const DeviceCall call("cuDeviceGetName", dev);
    if (!call.result)
        snprintf(name, len, "emulated GPU");
    return call.result;
}

/* CUDA 12's header does not rename this one. */
CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice dev)
{
    const DeviceCall call("cuDeviceGetUuid", dev);
    if (!call.result)
        *uuid = {{'e', 'm', 'u', static_cast<char>(dev)}};
    return call.result;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice dev)
{
    const DeviceCall call("cuDeviceTotalMem", dev);
    if (!call.result)
        *bytes = std::max(settings.memory, default_memory);
    return call.result;
}

CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev)
{
    const DeviceCall call("cuDeviceGetAttribute", dev);
    if (call.result)
        return call.result;
    const int sms = settings.sm_count;
    const std::pair<CUdevice_attribute, int> attributes[] = {
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, settings.architecture / 10},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, settings.architecture % 10},
        {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, sms},
        {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, settings.threads_per_sm},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, settings.shared_per_block},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, settings.shared_per_sm},
        {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, sms << 14},
        {CU_DEVICE_ATTRIBUTE_CLOCK_RATE, 1700000},
        {CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, 2500000},
        {CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, 32 * sms},
    };
    for (const auto &[attribute, value] : attributes) {
        if (attribute == attrib) {
            *pi = value;
            return CUDA_SUCCESS;
        }
    }
    return refuse(CUDA_ERROR_INVALID_VALUE, "device attribute %d is not emulated", attrib);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev)
{
    const DeviceCall call("cuDevicePrimaryCtxRetain", dev);
    if (call.result)
        return call.result;
    Primary &primary = primaries[dev];
    if (primary.references++ == 0) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr)
        primary.handle = reinterpret_cast<CUcontext>(new_handle());
        counters.live_handles++;
    }
    *pctx = primary.handle;
    return CUDA_SUCCESS;
}

/* The last release frees the context's memory. A sticky error outlasts it. */
CUresult cuDevicePrimaryCtxRelease(CUdevice dev)
{
    const DeviceCall call("cuDevicePrimaryCtxRelease", dev);
    if (call.result)
        return call.result;
    if (primaries[dev].references == 0)
        return refuse(CUDA_ERROR_INVALID_CONTEXT, "a primary context is released once too often");
    if (--primaries[dev].references == 0) {
        free_device_memory(dev);
        counters.live_handles--;
    }
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext ctx)
{
    const DriverCall call("cuCtxPushCurrent", DriverCall::initialized);
    if (call.result)
        return call.result;
    if (device_of(ctx) < 0 || depth == max_depth)
        return refuse(CUDA_ERROR_INVALID_CONTEXT, "pushed a dead context, or too many");
    context_stack[depth++] = ctx;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *pctx)
{
    const DriverCall call("cuCtxPopCurrent", DriverCall::initialized);
    if (call.result)
        return call.result;
    if (depth == 0)
        return refuse(CUDA_ERROR_INVALID_CONTEXT, "popped a context that was never pushed");
    depth--;
    if (pctx)
        *pctx = context_stack[depth];
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *pctx)
{
    const DriverCall call("cuCtxGetCurrent", DriverCall::initialized);
    if (!call.result)
        *pctx = depth ? context_stack[depth - 1] : nullptr;
    return call.result;
}
