/* Turns a parallel loop into the work of its busiest thread. */
#include "kernels/cpu/cost.h"

#include <math.h>

_Static_assert((int)CT_CPU_KINDS <= (int)CT_WORK_KINDS, "raise CT_WORK_KINDS");

ct_rates ct_cpu_rates(double slowness)
{
#define ROW(kind, rate, unit) {#kind, rate, CT_CPU_##unit},
    static const ct_rate table[] = {CT_CPU_RATES(ROW)};
    /* Fixed, since a deterministic plan may not depend on the machine. A fit takes up whatever
     * ratio a real one has between its arithmetic and its caches. */
    const double units[CT_CPU_UNITS] = {[CT_CPU_STEPS] = slowness / 6e9,
                                        [CT_CPU_NANOSECONDS] = 1e-9,
                                        [CT_CPU_L3_BYTE_TIMES] = 1 / 40e9};
    return ct_rates_of(table, CT_CPU_KINDS, units);
}

void ct_cpu_count_slower(const ct_device *device, ct_cpu_loop *loop, int kind, double steps,
                         double multiply_adds)
{
    const double *seconds = device->rates.seconds;
    if (steps * seconds[kind] > multiply_adds * seconds[CT_CPU_MULTIPLY_ADD])
        loop->steps[kind] += steps;
    else
        loop->steps[CT_CPU_MULTIPLY_ADD] += multiply_adds;
}

double ct_cpu_loop_steps(const ct_device *device, const ct_cpu_loop *loop)
{
    return ct_work_seconds(&device->rates, &loop->computing) /
           device->rates.seconds[CT_CPU_MULTIPLY_ADD];
}

void ct_cpu_count_starts(ct_work *work, double loops, int threads)
{
    work->count[CT_CPU_LOOP] += loops;
    work->count[CT_CPU_WAKE] += threads > 1 ? loops * log2(threads) : 0;
}

double ct_busiest_share(int threads, int64_t items, double unevenness)
{
    const double largest = fmax(unevenness, 1) / (double)items;
    /* At worst it has only the largest items, or starts one just as the others run out. */
    return fmin((double)ct_ceil_div(items, threads) * largest, largest + (1 - largest) / threads);
}

/* Idle threads are certain, and what reading again costs on a large machine is a guess. So a cut
 * that leaves them idle for over a tenth of the time must win by up to a half. */
double ct_idling_handicap(int threads, double busiest_share)
{
    return threads > CT_FEW_THREADS ? fmin(fmax(threads * busiest_share / 1.1, 1), 1.5) : 1;
}

static int kind_of_bytes(const ct_cpu_device *cpu, int threads, double bytes)
{
    if (bytes <= (double)cpu->l2_bytes * threads)
        return CT_CPU_L2_BYTE;
    return bytes <= (double)cpu->l3_bytes ? CT_CPU_L3_BYTE : CT_CPU_MEMORY_BYTE;
}

ct_work ct_cpu_loop_work(const ct_device *device, int threads, const ct_cpu_loop *loop)
{
    /* Computing and moving never overlap in full, and this also breaks ties. */
    const double shown = 0.25;
    const int byte = kind_of_bytes(ct_cpu(device), threads, loop->bytes);
    ct_work moving = {0};
    moving.count[byte] = loop->bytes;
    ct_work work = ct_work_overlap(&device->rates, &loop->computing, &moving, shown);
    work.count[byte] += loop->copy_bytes;
    const bool is_shared = threads > 1 && loop->items != 1;
    if (is_shared)
        ct_work_scale(&work, loop->items > 0
                                 ? ct_busiest_share(threads, loop->items, loop->unevenness)
                                 : 1.0 / threads);
    ct_cpu_count_starts(&work, 1, is_shared ? threads : 1);
    return work;
}

void ct_cpu_charge(ct_kernel *kernel, int threads, const ct_cpu_loop *loop)
{
    const ct_work work = ct_cpu_loop_work(kernel->device, threads, loop);
    ct_charge(kernel, &work);
}

static double seconds_on(const ct_device *device, int threads, const ct_cpu_loop *loop)
{
    const ct_work work = ct_cpu_loop_work(device, threads, loop);
    return ct_work_seconds(&device->rates, &work);
}

int ct_cpu_useful_threads(const ct_kernel *kernel, const ct_cpu_loop *loop)
{
    const bool helps = kernel->threads > 1 && seconds_on(kernel->device, kernel->threads, loop) <
                                                  seconds_on(kernel->device, 1, loop);
    return helps ? kernel->threads : 1;
}

/* A group's part of each channels-last pixel falls in the same few sets of a cache, as if it took
 * up the largest power of two in the pixels' pitch. These are the parts that then do not fit. */
static double missed_group_runs(const ct_cpu_device *cpu, const ct_tensor *image)
{
    if (image->size[CT_GROUP] == 1 || image->stride[CT_CHANNEL] != 1 || image->size[CT_WIDTH] == 1)
        return 0;
    const int64_t element = ct_dtype_bytes(image->dtype);
    const int64_t pitch = ct_abs(image->stride[CT_WIDTH]) * element, taken = pitch & -pitch;
    if (taken <= ct_max(image->size[CT_CHANNEL] * element, CT_CACHE_LINE))
        return 0;
    const double pixels = (double)image->size[CT_OUTER] * (double)ct_tensor_pixels(image);
    /* Measured misses start to show at about twice the size of L2. */
    const double fitting = 2.0 * (double)cpu->l2_bytes / (double)taken;
    return (double)image->size[CT_GROUP] * fmax(pixels - fitting, 0);
}

void ct_cpu_charge_group_runs(ct_kernel *kernel, int workers)
{
    /* A tile waits for each line that it reads, and for about half of those that it writes. A
     * filter gradient copies such images first, with several misses in flight. */
    static const struct {
        double x, y;
    } waits[] = {
        [CONVTUNE_FWD] = {1, 0.5}, [CONVTUNE_DGRAD] = {0.5, 1}, [CONVTUNE_WGRAD] = {0.25, 0.25}};
    const ct_problem *problem = kernel->problem;
    if (problem->is_gemm)
        return;
    const ct_cpu_device *cpu = ct_cpu(kernel->device);
    const double runs = waits[problem->pass].x * missed_group_runs(cpu, &problem->x) +
                        waits[problem->pass].y * missed_group_runs(cpu, &problem->y);
    ct_charge(kernel, &(ct_work){.count[CT_CPU_GROUP_RUN] = runs / workers});
}
