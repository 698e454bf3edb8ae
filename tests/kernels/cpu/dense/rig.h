/* Runs the dense algorithms' kernels directly, on memory that ends at an unreadable page. */
#pragma once

#include "autotune/verify/data.h"
#include "kernels/cpu/device.h"

typedef struct rig {
    ct_host host;
    ct_device *device;
} rig;

/* False if this machine cannot run `isa`. */
bool rig_open(rig *bench, ct_isa isa);
void rig_close(rig *bench);

/* Makes small problems behave as large ones do: cut into many blocks, and shared among threads. */
void rig_shrink(rig *bench, int64_t l2_bytes);

ct_problem rig_problem(const char *line);

typedef struct rig_kernel {
    ct_kernel kernel;
    char name[64];
} rig_kernel;

/* Prepares the next variant that accepts the problem. `*cursor` starts at 0. */
bool rig_next_kernel(const rig *bench, const ct_problem *problem, int *cursor, rig_kernel *made);
void rig_release_kernel(rig_kernel *made);

/* Gives the call a workspace of just the size asked for, and runs it. */
void rig_run(const ct_kernel *kernel, ct_call call);

typedef struct rig_trial {
    ct_data data;
    double alpha, beta;
    uint64_t seed;
    bool varies_threads; /* also on 3 and on 64, with the same bits if the kernel promises them */
} rig_trial;

/* Checks every variant against the reference, and returns how many accepted the problem. */
CT_PRINTF(3) int rig_check(const rig *bench, rig_trial trial, const char *format, ...);

/* Fails unless rig_check() has run every variant of every dense algorithm. */
void rig_assert_all_ran(void);
