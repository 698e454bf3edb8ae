/* What this machine's CPU can do at best, measured. */
#pragma once

enum { MACHINE_MAX_ISAS = 3 };

typedef struct machine_peak {
    const char *isa;
    double flops; /* f32, each second, on all threads */
} machine_peak;

typedef struct machine {
    machine_peak peaks[MACHINE_MAX_ISAS]; /* narrowest first, up to $CONVTUNE_ISA */
    int peak_count;
    double flops;     /* the highest of those; NaN if not measured */
    double bandwidth; /* bytes read and written each second by a copy; NaN if not measured */
} machine;

machine machine_measure(int threads);

/* How many OpenMP runtimes are loaded, and the first one's file. Two fight over the cores. */
int machine_openmp_runtimes(const char **first);
