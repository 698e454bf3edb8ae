/* What CPU algorithms share of their cost models, so that their estimates compare. */
#pragma once

#include "kernels/cpu/device.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/rates.h"

/* With fewer independent sums than this, a loop waits for the latency of its multiply-adds. */
enum { CT_CPU_SUMS_IN_FLIGHT = 8 };

/* `slowness` is how many times longer a step takes than with vector multiply-add units. */
ct_rates ct_cpu_rates(double slowness);

/* One parallel loop, summed over all threads. */
typedef struct ct_cpu_loop {
    union { /* as executed: idle lanes count, and f64 counts double */
        ct_work computing;
        double steps[CT_WORK_KINDS];
    };
    double bytes;      /* of tensors and workspace, moved while computing */
    double copy_bytes; /* read plus written by packing or converting, which overlaps nothing */
    int64_t items;     /* pieces that threads share out; 0 means plenty */
    double unevenness; /* the largest item's work over the average one's; 0 means 1 */
} ct_cpu_loop;

/* The vectors' worth of multiply-adds in that many flops. */
static inline double ct_cpu_steps(const ct_device *device, double flops)
{
    return flops / (2 * ct_cpu(device)->lanes);
}

/* A loop is bound either by steps of one kind or by its multiply-adds' slots. Adds the slower. */
void ct_cpu_count_slower(const ct_device *device, ct_cpu_loop *loop, int kind, double steps,
                         double multiply_adds);

/* How many multiply-adds take as long as all of a loop's steps. */
double ct_cpu_loop_steps(const ct_device *device, const ct_cpu_loop *loop);

/* The most that one thread gets of a loop's work, if each takes its next item when it is free. */
double ct_busiest_share(int threads, int64_t items, double unevenness);

/* A search among cuts for many threads multiplies each estimate by this. */
double ct_idling_handicap(int threads, double busiest_share);

/* Adds the starts of some loops on that many threads. */
void ct_cpu_count_starts(ct_work *work, double loops, int threads);

/* The busiest thread's part of a loop, by a roofline, and the loop's start. */
ct_work ct_cpu_loop_work(const ct_device *device, int threads, const ct_cpu_loop *loop);

/* Adds that to the kernel's estimate. */
void ct_cpu_charge(ct_kernel *kernel, int threads, const ct_cpu_loop *loop);

/* kernel->threads, or 1 if the loop is too short to be worth waking them. */
int ct_cpu_useful_threads(const ct_kernel *kernel, const ct_cpu_loop *loop);

/* Adds what it costs to take the groups of channels-last images one after another. */
void ct_cpu_charge_group_runs(ct_kernel *kernel, int workers);
