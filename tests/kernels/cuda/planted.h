/* A kernel with faults that a test can switch on. */
#pragma once

enum { PLANTED_THREADS = 128 };

typedef enum planted_fault {
    PLANTED_NOTHING,
    PLANTED_NO_BARRIER,
    PLANTED_DIVERGENT_BARRIER,
    PLANTED_GLOBAL_OVERRUN,
    PLANTED_SHARED_OVERRUN,
    PLANTED_MISALIGNED,
} planted_fault;

typedef struct planted_params {
    float *out;
    planted_fault fault;
    int shared_stride; /* floats between neighbouring threads' slots */
} planted_params;
