/* The CUDA device, as its algorithms see it. They run with its primary context current. */
#pragma once

#include "core/algorithm.h"
#include "kernels/cuda/driver.h"
#include "kernels/cuda/module.h"
#include "kernels/cuda/params.h"
#include "kernels/cuda/rates.h"

enum { CT_CUDA_SAFE_KERNELS = 8 };

typedef struct ct_cuda_device {
    ct_device base;
    const ct_cuda_driver *driver;
    CUdevice handle;
    CUcontext context;
    int architecture; /* compute capability: 90 is 9.0 */
    int sm_count, threads_per_sm;
    int shared_per_block; /* the most bytes that one block can ask for */
    int shared_per_sm;
    int l2_bytes;
    CUfunction known_good[CT_CUDA_SAFE_KERNELS]; /* loaded as the device opens */
    struct ct_cuda_resources *resources;         /* loaded modules and attachments */
} ct_cuda_device;

extern const ct_device_kind ct_cuda_kind;
extern const ct_algorithm ct_cuda_transfer;

static inline ct_cuda_device *ct_cuda(ct_device *device) { return (ct_cuda_device *)device; }

/* CONVTUNE_DEVICE_LOST if the driver already knows of a sticky error. It does not wait. */
convtune_status ct_cuda_check_alive(const ct_cuda_device *device, ct_error *error);

/* ---- Kernels --------------------------------------------------------------------------------- */

/* For applies(): whether this build has code of the module that the device can run. */
bool ct_cuda_module_applies(const ct_cuda_device *device, const ct_cuda_module *module,
                            ct_error *why);

/* A CT_KERNEL. prepare() fills the first part, and load() calls ct_cuda_load(). */
typedef struct ct_cuda_function {
    const ct_cuda_module *module;
    char name[64];
    int threads; /* in a block, which is one-dimensional */
    int shared_bytes;
    int registers; /* that each thread must start with, if the kernel trades them by setmaxnreg */

    CUfunction handle;
} ct_cuda_function;

CT_PRINTF(4)
ct_cuda_function ct_cuda_function_of(const ct_cuda_module *module, int threads, int shared_bytes,
                                     const char *name_format, ...);

/* Loads the module once for each device, and the function so fully that a launch allocates
 * nothing. Modules last as long as the device. A function that was left as zeros is skipped. */
convtune_status ct_cuda_load(ct_cuda_device *device, ct_cuda_function *function, ct_error *error);

/* One of the CT_CUDA_SAFE_KERNELS, with no handle yet. */
ct_cuda_function ct_cuda_safe_function(int index);

/* Blocks; 0 means 1. */
typedef struct ct_cuda_grid {
    int64_t x, y, z;
} ct_cuda_grid;

#define CT_CUDA_MAX_GRID_YZ 65535
#define CT_CUDA_RESERVED_SHARED 1024 /* the driver's bytes of shared memory in each block */

/* `params` points at the kernel's one parameter. A refused launch sets error->output_intact, which
 * the caller clears if an earlier launch of the same run wrote the output. */
convtune_status ct_cuda_launch(const ct_cuda_device *device, const ct_cuda_function *function,
                               ct_cuda_grid grid, const void *params, void *stream,
                               ct_error *error);

ct_cuda_epilogue ct_cuda_make_epilogue(const ct_problem *problem, const ct_call *call);

/* All but the pointer. Threads share an output's splits until each has about `splits_each`. */
ct_split_sums ct_cuda_split_sums(int64_t splits, int64_t split_floats, int64_t outputs,
                                 int64_t splits_each);

static inline ct_cuda_grid ct_cuda_reducer_grid(const ct_split_sums *sums)
{
    return (ct_cuda_grid){.x = ct_ceil_div(sums->outputs, sums->block_outputs.divisor)};
}

/* Whether every tensor's sizes, element count and span, and the padded input, are below 2^30. */
bool ct_cuda_fits_32_bits(const ct_problem *problem, ct_error *why);

static inline bool ct_cuda_is_half(convtune_dtype dtype)
{
    return dtype == CONVTUNE_F16 || dtype == CONVTUNE_BF16;
}

/* Whether the two inputs have one type, and no tensor is f64. */
bool ct_cuda_sums_in_f32(const ct_problem *problem, ct_error *why);

/* ---- Accuracy -------------------------------------------------------------------------------- */

/* The most f32 additions that may lie between one term and its output, whatever the data. */
int64_t ct_cuda_longest_sum(const ct_problem *problem);

/* The most terms that one register of a tensor core may add. The output has 16 bits or is TF32's.
 */
int64_t ct_cuda_longest_tensor_sum(const ct_cuda_device *device, const ct_problem *problem);

/* ---- State that others keep with a device ---------------------------------------------------- */

typedef struct ct_cuda_attachment {
    size_t bytes;
    /* Optional. Given zeros; it may not ask for another attachment. */
    void (*create)(ct_cuda_device *device, void *state);
    /* Optional. Called as the device closes, with its context current. */
    void (*destroy)(ct_cuda_device *device, void *state);
} ct_cuda_attachment;

/* The device's one state of this kind, made on first use; NULL if host memory ran out. `kind` is
 * static. Safe from many threads, but the state needs its own lock. */
void *ct_cuda_attached(ct_cuda_device *device, const ct_cuda_attachment *kind);
