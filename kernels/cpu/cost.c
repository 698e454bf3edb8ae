/* The cost model that CPU algorithms share, so that their estimates compare. */
#include "kernels/cpu/device.h"

#include <math.h>

static double bytes_per_second(const ct_cpu_device *cpu, int threads, double bytes)
{
    if (bytes <= (double)cpu->l2_bytes * threads)
        return cpu->l2_bytes_per_second;
    return bytes <= (double)cpu->l3_bytes ? cpu->l3_bytes_per_second : cpu->memory_bytes_per_second;
}

double ct_cpu_seconds(const ct_device *device, int threads, ct_cpu_work work)
{
    const double call_seconds = 5e-8, wake_seconds = 1.5e-6;
    const ct_cpu_device *cpu = ct_cpu(device);
    const double efficiency = work.efficiency > 0 ? work.efficiency : 1;
    const double bandwidth = bytes_per_second(cpu, threads, work.bytes);
    const double computing = work.flops / (cpu->flops_per_second * efficiency);
    const double moving = work.bytes / bandwidth;
    /* Computing and moving never overlap in full, and this also breaks ties. */
    const double alone =
        fmax(computing, moving) + 0.25 * fmin(computing, moving) + work.copy_bytes / bandwidth;
    if (threads <= 1 || work.items == 1)
        return call_seconds + alone;
    const double share = work.items > 0
                             ? (double)ct_ceil_div(work.items, threads) / (double)work.items
                             : 1.0 / threads;
    return call_seconds + wake_seconds * log2(threads) + alone * share;
}

int ct_cpu_useful_threads(const ct_kernel *kernel, ct_cpu_work work)
{
    const double together = ct_cpu_seconds(kernel->device, kernel->threads, work);
    return together < ct_cpu_seconds(kernel->device, 1, work) ? kernel->threads : 1;
}
