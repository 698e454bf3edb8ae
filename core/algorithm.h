/* An algorithm, and the kernel that one of its variants becomes for one problem. */
#pragma once

#include "core/call.h"
#include "core/device.h"

enum {
    CT_VARIANT_BYTES = 96,
    CT_MAX_VARIANTS = 64,
    CT_WORKSPACE_ALIGNMENT = 256,
    CT_CACHE_LINE = 64,
};

enum {
    /* Runs every problem with no workspace and no allocation. Each kind of device has one. */
    CT_KNOWN_GOOD = 1 << 0,
    /* The same bits in every run and for any ct_kernel.threads. */
    CT_DETERMINISTIC = 1 << 1,
    /* Winograd or FFT, which math=strict rules out. */
    CT_TRANSFORM = 1 << 2,
    /* Multiplies f32 as TF32, so it needs math=tf32 or math=fast. */
    CT_TF32 = 1 << 3,
    /* Unproven on hardware: measured only where a crash or a hang is survived. */
    CT_EXPERIMENTAL = 1 << 4,
    /* Meets only the bound that scales with the tensor's biggest output, so it needs math=fast. */
    CT_LOOSE = 1 << 5,
    /* Of a whole algorithm: slow on tensors with gaps, so it is offered slices that are copied. */
    CT_WANTS_PACKED = 1 << 6,
    /* Block sizes that its model ranks second or third: for mode=measure to try. */
    CT_RUNNER_UP = 1 << 7,
};

/* Why a math mode rules out a kernel with these traits, or NULL. */
static inline const char *ct_math_exclusion(convtune_math math, unsigned traits)
{
    if ((traits & CT_TRANSFORM) && math == CONVTUNE_MATH_STRICT)
        return "math=strict rules out Winograd and FFT";
    if ((traits & CT_LOOSE) && math != CONVTUNE_MATH_FAST)
        return "needs math=fast, as one value can spoil outputs that do not depend on it";
    if ((traits & CT_TF32) && !ct_math_allows_tf32(math))
        return "needs math=tf32";
    return NULL;
}

typedef struct ct_algorithm ct_algorithm;

typedef struct ct_kernel {
    /* Given to prepare(). */
    const ct_algorithm *algorithm;
    ct_device *device;
    const ct_problem *problem; /* outlives the kernel */
    const char *variant;       /* "" if the algorithm has none */
    int variant_index;         /* in ct_algorithm.variants, where that is used */
    int threads;               /* the most host threads that a run may use */
    void *state;               /* state_bytes of zeros, for prepare() to fill and run() to read */

    /* Set by prepare(). */
    int64_t workspace_bytes;
    int64_t packed_b_bytes;   /* what pack() writes; 0 if it does not */
    double estimated_seconds; /* a pure function of the fields above, never of a timing */
    double waste;             /* multiplications done for each one needed; starts at 1 */
    int64_t alignment;        /* bytes needed of all but vectors; starts at 1 */
    unsigned traits;          /* starts as the algorithm's */
    unsigned features;        /* starts as the algorithm's, and may only lose some */
    ct_work work;             /* what the estimate is the price of: see ct_charge() */
} ct_kernel;

/* Adds work to a kernel's estimate. */
static inline void ct_charge(ct_kernel *kernel, const ct_work *work)
{
    ct_work_add(&kernel->work, 1, work);
    kernel->estimated_seconds = ct_work_seconds(&kernel->device->rates, &kernel->work);
}

/* Letters, digits and "._-+=" only. */
typedef struct ct_variant_name {
    char text[CT_VARIANT_BYTES];
} ct_variant_name;

/* The planner sees to the traits, features, alignment and budget, so an algorithm need not. */
struct ct_algorithm {
    const char *name; /* a candidate is called "name" or "name.variant" */
    int version;      /* raise it when speed or results change: cached timings then lapse */
    const char *device_kind;
    unsigned traits;
    unsigned features; /* of core/epilogue.h: it is given no problem or call that has another */
    size_t state_bytes;

    /* Optional. Says in `why` what stands in the way. */
    bool (*applies)(ct_device *device, const ct_problem *problem, ct_error *why);

    /* At most one of these: a fixed list that ends in NULL, or up to CT_MAX_VARIANTS names for
     * this problem. prepare() must be able to rebuild a variant from its name alone. */
    const char *const *variants;
    convtune_status (*list_variants)(ct_device *device, const ct_problem *problem,
                                     ct_variant_name *names, int *count, ct_error *error);

    /* Works out the workspace, the cost estimate and all that run() needs. It is called for every
     * variant that is not cached, so it is quick. CONVTUNE_UNSUPPORTED declines this variant. */
    convtune_status (*prepare)(ct_kernel *kernel, ct_error *error);

    /* Optional: the slow or memory-hungry rest of prepare(), such as loading a module. Called once
     * before the first run, and only for kernels that may run. */
    convtune_status (*load)(ct_kernel *kernel, ct_error *error);

    /* Never allocates or synchronizes, and may be called from many threads at once. */
    convtune_status (*run)(const ct_kernel *kernel, const ct_call *call, ct_error *error);

    /* Optional: packs call->b for later runs, into memory aligned like a workspace. */
    convtune_status (*pack)(const ct_kernel *kernel, const ct_call *call, void *packed_b,
                            ct_error *error);

    /* Optional: frees what a successful prepare() and any load() acquired. */
    void (*release)(ct_kernel *kernel);

    /* Optional, for a vendor's library: a new version lapses this algorithm's timings alone. */
    int64_t (*library_version)(ct_device *device);

    /* Optional: reports on that library. One algorithm does so for each library. */
    void (*diagnose)(const ct_host *host, const ct_findings *findings);
};

/* The two ways to an algorithm's applies() and prepare(). Both decline a problem with a feature
 * that it lacks. The second sets the kernel's starting values too. */
bool ct_algorithm_applies(const ct_algorithm *algorithm, ct_device *device,
                          const ct_problem *problem, ct_error *why);
convtune_status ct_kernel_prepare(ct_kernel *kernel, ct_error *error);

/* Words for the first of these features. */
const char *ct_feature_name(unsigned features);
