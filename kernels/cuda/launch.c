/* Launches a kernel, and builds the parts of its parameters that all algorithms share. */
#include "kernels/cuda/device.h"

#include <stdarg.h>
#include <stdio.h>

/* A kernel cannot decline a type, and cuda.safe must take them all. */
_Static_assert(CT_DTYPES == 5, "teach the new type to prelude.cuh");

ct_cuda_function ct_cuda_function_of(const ct_cuda_module *module, int threads, int shared_bytes,
                                     const char *name_format, ...)
{
    ct_cuda_function function = {module, .threads = threads, .shared_bytes = shared_bytes};
    va_list arguments;
    va_start(arguments, name_format);
    vsnprintf(function.name, sizeof function.name, name_format, arguments);
    va_end(arguments);
    return function;
}

convtune_status ct_cuda_launch(const ct_cuda_device *device, const ct_cuda_function *function,
                               ct_cuda_grid grid, const void *params, void *stream, ct_error *error)
{
    void *arguments[] = {(void *)params};
    CUresult result = CUDA_ERROR_INVALID_VALUE;
    /* The driver checks the limits, but cannot see what does not fit its arguments. */
    if (ct_max(grid.x, ct_max(grid.y, grid.z)) <= UINT32_MAX)
        result = device->driver->cuLaunchKernel(
            function->handle, (unsigned)ct_max(grid.x, 1), (unsigned)ct_max(grid.y, 1),
            (unsigned)ct_max(grid.z, 1), (unsigned)function->threads, 1, 1,
            (unsigned)function->shared_bytes, stream, arguments, NULL);
    const convtune_status status =
        ct_cuda_check(device->driver, result, error, "launching %s", function->name);
    if (status != CONVTUNE_OK)
        error->output_intact = status != CONVTUNE_DEVICE_LOST;
    return status;
}

ct_cuda_epilogue ct_cuda_make_epilogue(const ct_problem *problem, const ct_call *call)
{
    return (ct_cuda_epilogue){call->out, ct_epilogue_of(problem, call), (float)call->alpha,
                              (float)call->beta, (float)call->slope};
}

ct_split_sums ct_cuda_split_sums(int64_t splits, int64_t split_floats, int64_t outputs,
                                 int64_t splits_each)
{
    int shares = 1;
    while (shares < CT_REDUCE_MOST_SHARES && splits > shares * splits_each)
        shares *= 2;
    return (ct_split_sums){NULL, split_floats, (int)splits, (int)outputs,
                           ct_make_divisor(CT_REDUCE_THREADS / shares)};
}

bool ct_cuda_fits_32_bits(const ct_problem *problem, ct_error *why)
{
    int64_t largest = 0;
    for (ct_role role = 0; role < CT_ROLES; role++) {
        const ct_tensor *const tensor = ct_problem_operand(problem, role);
        if (tensor)
            largest = ct_max(largest, ct_max(ct_tensor_span(tensor), ct_tensor_elements(tensor)));
    }
    for (int d = 0; d < CT_SPATIAL; d++) {
        const int64_t padded = problem->x.size[CT_DEPTH + d] + ct_abs(problem->pad_low[d]) +
                               ct_abs(problem->pad_high[d]);
        largest = ct_max(largest, ct_max(padded, ct_max(problem->stride[d], problem->dilation[d])));
    }
    if (largest >= INT64_C(1) << 30)
        return ct_decline_too_large(why,
                                    "its indices are 32-bit, and this problem spans %lld elements",
                                    (long long)largest);
    return true;
}

bool ct_cuda_sums_in_f32(const ct_problem *problem, ct_error *why)
{
    if (ct_problem_needs_f64(problem))
        return ct_decline(why, "it sums in f32, and this problem has f64");
    if (ct_problem_a(problem)->dtype != ct_problem_b(problem)->dtype)
        return ct_decline(why, "its two inputs must have the same type");
    return true;
}
