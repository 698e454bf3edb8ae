/* Measures the CPU's FMA peak for each instruction set, and its memory bandwidth. */
#include "machine.h"

#include <link.h>
#include <math.h>
#include <omp.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* Independent sums: enough to hide the latency of every FMA unit, and all in registers. */
#ifdef __aarch64__
enum { CHAINS = 24 };
#else
enum { CHAINS = 14 };
#endif
enum { STEPS = 1 << 18, PEAK_TRIALS = 256, COPY_TRIALS = 3 };

/* Volatile, so that the loops cannot be worked out in advance. */
static volatile float growth = 1e-9F;

/* A macro, because the vector type and the target differ. Returns a value that needs every sum. */
#define DEFINE_FMA_LOOP(name, lanes, attributes)                                                   \
    attributes static float name(void)                                                             \
    {                                                                                              \
        typedef float vector __attribute__((vector_size((lanes) * sizeof(float))));                \
        const vector factor = (vector){0} + growth;                                                \
        vector sums[CHAINS];                                                                       \
        _Pragma("GCC unroll 24") for (int i = 0; i < CHAINS; i++) sums[i] = factor + (float)i;     \
        for (int step = 0; step < STEPS; step++) {                                                 \
            _Pragma("GCC unroll 24") for (int i = 0; i < CHAINS; i++) sums[i] += sums[i] * factor; \
        }                                                                                          \
        _Pragma("GCC unroll 24") for (int i = 1; i < CHAINS; i++) sums[0] += sums[i];              \
        float total = 0;                                                                           \
        for (int lane = 0; lane < (lanes); lane++)                                                 \
            total += sums[0][lane];                                                                \
        return total;                                                                              \
    }

DEFINE_FMA_LOOP(fma_loop_128, 4, __attribute__((noinline)))
#ifdef __x86_64__
DEFINE_FMA_LOOP(fma_loop_256, 8, __attribute__((target("avx2,fma"))))
DEFINE_FMA_LOOP(fma_loop_512, 16, __attribute__((target("avx512f"))))
#endif

/* The best of many short trials, since any disturbance only slows one down. */
static void add_peak(machine *measured, const char *isa, float (*loop)(void), int lanes,
                     int threads)
{
    double best = 0;
    for (int trial = 0; trial < PEAK_TRIALS; trial++) {
        double loops = 0;
        const double start = omp_get_wtime();
#pragma omp parallel num_threads(threads) reduction(+ : loops)
        loops += loop() > 0;
        best = fmax(best, 2 * loops * STEPS * CHAINS * lanes / (omp_get_wtime() - start));
    }
    measured->peaks[measured->peak_count++] = (machine_peak){isa, best};
    measured->flops = fmax(measured->flops, best);
}

static bool capped_at(const char *isa)
{
    const char *cap = getenv("CONVTUNE_ISA");
    return cap && strcasecmp(cap, isa) == 0;
}

static void measure_peaks(machine *measured, int threads)
{
#ifdef __aarch64__
    add_peak(measured, capped_at("generic") ? "generic" : "neon", fma_loop_128, 4, threads);
#else
    add_peak(measured, "generic", fma_loop_128, 4, threads);
#endif
#ifdef __x86_64__
    if (capped_at("generic") || !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return;
    add_peak(measured, "avx2", fma_loop_256, 8, threads);
    if (!capped_at("avx2") && __builtin_cpu_supports("avx512f"))
        add_peak(measured, "avx512", fma_loop_512, 16, threads);
#endif
}

/* Copies one half of a buffer that outgrows most caches to the other. NaN if there is no room. */
static double measure_bandwidth(int threads)
{
    const size_t piece = (size_t)2 << 20;
    const int pieces = 64;
    const size_t half = piece * pieces;
    char *buffer = aligned_alloc(piece, 2 * half);
    if (!buffer)
        return NAN;
    (void)madvise(buffer, 2 * half, MADV_HUGEPAGE);
#pragma omp parallel for num_threads(threads)
    for (int i = 0; i < pieces; i++)
        memset(buffer + i * piece, 1, piece);

    double best = 0;
    for (int trial = 0; trial < COPY_TRIALS; trial++) {
        const double start = omp_get_wtime();
#pragma omp parallel for num_threads(threads)
        for (int i = 0; i < pieces; i++)
            memcpy(buffer + half + i * piece, buffer + i * piece, piece);
        best = fmax(best, 2.0 * half / (omp_get_wtime() - start));
    }
    free(buffer);
    return best;
}

machine machine_measure(int threads)
{
    machine measured = {.bandwidth = measure_bandwidth(threads)};
    measure_peaks(&measured, threads);
    return measured;
}

typedef struct runtimes {
    const char *first;
    int count;
} runtimes;

static int note_runtime(struct dl_phdr_info *library, size_t size, void *user)
{
    (void)size;
    runtimes *found = user;
    const char *file = library->dlpi_name;
    if (strstr(file, "/libgomp") || strstr(file, "/libomp") || strstr(file, "/libiomp")) {
        if (found->count++ == 0)
            found->first = file;
    }
    return 0;
}

int machine_openmp_runtimes(const char **first)
{
    runtimes found = {.first = "unknown"};
    dl_iterate_phdr(note_runtime, &found);
    *first = found.first;
    return found.count;
}
