/* convtune: autotuned convolution and GEMM. This is the one public header.
 *
 * Make a context, describe a problem, plan it, then run the plan as often as you like.
 *
 * Structs that you fill start with `size`, which you set to their sizeof. A field left at zero
 * means its default. Structs that the library hands out belong to it and may gain fields at the
 * end. A function that fails returns a status, and convtune_last_error() names the cause. */
#ifndef CONVTUNE_H
#define CONVTUNE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define CONVTUNE_VERSION_MAJOR 0
#define CONVTUNE_VERSION_MINOR 2
#define CONVTUNE_VERSION_PATCH 0

#define CONVTUNE_API __attribute__((visibility("default")))

/* Most spatial dimensions of a convolution. */
#define CONVTUNE_MAX_RANK 3

/* ---- Basics ---------------------------------------------------------------------------------- */

typedef enum convtune_status {
    CONVTUNE_OK = 0,
    CONVTUNE_INVALID,            /* an argument is wrong */
    CONVTUNE_UNSUPPORTED,        /* the request is valid, but this build or algorithm lacks it */
    CONVTUNE_OUT_OF_MEMORY,      /* on the host or on the device */
    CONVTUNE_DEVICE_UNAVAILABLE, /* the named device cannot be used */
    CONVTUNE_EXECUTION_FAILED,   /* an algorithm failed and nothing could take its place */
    CONVTUNE_DEVICE_LOST,        /* a sticky device error: only a new process recovers */
    CONVTUNE_CANCELLED,          /* the cancel callback asked to stop */
    CONVTUNE_IO_ERROR            /* a file that you named cannot be read or written */
} convtune_status;

/* For fields where zero is a value in its own right: `.workspace_limit = CONVTUNE_SET(0)`. */
typedef struct convtune_optional_int {
    int64_t set; /* 0 or 1 */
    int64_t value;
} convtune_optional_int;

typedef struct convtune_optional_real {
    int64_t set; /* 0 or 1 */
    double value;
} convtune_optional_real;

/* clang-format off */
#define CONVTUNE_SET(value) {1, (value)}
/* clang-format on */

/* The same outside an initializer: `options.workspace_limit = convtune_int(0)`. */
static inline convtune_optional_int convtune_int(int64_t value)
{
    const convtune_optional_int given = CONVTUNE_SET(value);
    return given;
}

static inline convtune_optional_real convtune_real(double value)
{
    const convtune_optional_real given = CONVTUNE_SET(value);
    return given;
}

CONVTUNE_API const char *convtune_version(void);
CONVTUNE_API const char *convtune_status_name(convtune_status status);

/* The message of this thread's latest failed call. */
CONVTUNE_API const char *convtune_last_error(void);

/* Reads a size such as 0, 64M or 1GiB. Units are powers of 1024. */
CONVTUNE_API convtune_status convtune_parse_size(const char *text, int64_t *bytes);

/* Reads a duration such as 30, 1.5s, 10m or 2h. */
CONVTUNE_API convtune_status convtune_parse_duration(const char *text, double *seconds);

/* ---- Problems -------------------------------------------------------------------------------- */

typedef enum convtune_dtype {
    CONVTUNE_DTYPE_DEFAULT = 0, /* a problem: f32; a tensor: the problem's type */
    CONVTUNE_F32,
    CONVTUNE_F16,
    CONVTUNE_BF16,
    CONVTUNE_F64
} convtune_dtype;

/* Each pass reads `a` and `b`, and writes `out`. */
typedef enum convtune_pass {
    CONVTUNE_FWD = 0, /* a = x,  b = w,  out = y; also every GEMM */
    CONVTUNE_DGRAD,   /* a = dy, b = w,  out = dx; also transposed convolution */
    CONVTUNE_WGRAD    /* a = x,  b = dy, out = dw */
} convtune_pass;

typedef enum convtune_layout {
    CONVTUNE_NHWC = 0, /* channels last, filter KRSC, for any rank */
    CONVTUNE_NCHW      /* channels first, filter KCRS */
} convtune_layout;

typedef enum convtune_math {
    CONVTUNE_MATH_DEFAULT = 0, /* each output is right for its own terms */
    CONVTUNE_MATH_TF32,        /* f32 may also use TF32 */
    CONVTUNE_MATH_STRICT,      /* no Winograd or FFT, and nothing that flushes subnormals */
    CONVTUNE_MATH_FAST         /* TF32, and errors that scale with the tensor's biggest output */
} convtune_math;

typedef enum convtune_activation {
    CONVTUNE_IDENTITY = 0,
    CONVTUNE_RELU,
    CONVTUNE_GELU, /* the exact form, with erf */
    CONVTUNE_SILU,
    CONVTUNE_RELU6,
    CONVTUNE_LEAKY_RELU, /* its slope is an argument of the run */
    CONVTUNE_HARDSWISH
} convtune_activation;

/* Which elements of a tensor share one value of a vector. A GEMM's channels are its columns, and
 * its samples are the matrices of its batch. */
typedef enum convtune_scope {
    CONVTUNE_NO_SCOPE = 0,
    CONVTUNE_PER_CHANNEL, /* [channels], as in a batch norm */
    CONVTUNE_PER_SAMPLE   /* [samples][channels], as in an instance or group norm */
} convtune_scope;

/* The norms and activations around a product, done in the same call: see docs/fusion.md. Each part
 * takes further operands in convtune_run_args.
 *
 * A prologue reads an input as activation(scale * (input - center) + shift + addend_scale *
 * addend). Padding stays zero. The gate is the derivative of a prologue with no addend. */
typedef struct convtune_fusion {
    size_t size;
    convtune_scope a_norm; /* without one, the prologue is only its activation */
    convtune_activation a_activation;
    convtune_scope b_norm; /* only a filter gradient has a prologue on b */
    convtune_activation b_activation;
    /* Multiplies out by the derivative of this prologue at `gate_input`. With a norm, it also gives
     * the gradients of the scale and the shift. */
    convtune_scope gate_norm;
    convtune_activation gate_activation;
    convtune_scope statistics; /* gives the mean and the biased variance of out as it is stored */
    bool a_addend, b_addend;   /* each needs its norm */
    bool residual;             /* is added like the bias, before the activation or the gate */
    bool bias_gradient;        /* a filter gradient also sums each channel of b */
} convtune_fusion;

/* How one tensor differs from its problem's type and packed layout. */
typedef struct convtune_tensor {
    size_t size;
    convtune_dtype dtype;
    /* In elements, one for each logical dimension; NULL means packed. The order is n, c, spatial
     * for x and y; k, c / groups, spatial for w; batch, row, column for op(A), op(B) and C; and a
     * bias has one. An input's may be zero or negative; those of `out` may not overlap. */
    const int64_t *strides;
} convtune_tensor;

/* out = activation(alpha * product + beta * out + bias) */
typedef struct convtune_conv {
    size_t size;
    convtune_pass pass;
    int rank; /* spatial dimensions, 1 to 3; the arrays below are outermost first */
    int64_t n, c, k;
    int64_t groups; /* default 1 */
    int64_t in[CONVTUNE_MAX_RANK];
    int64_t filter[CONVTUNE_MAX_RANK];
    int64_t stride[CONVTUNE_MAX_RANK];   /* default 1 */
    int64_t dilation[CONVTUNE_MAX_RANK]; /* default 1 */
    int64_t pad[CONVTUNE_MAX_RANK];      /* negative crops */
    const int64_t *pad_high;             /* `rank` values; default: the same as `pad` */
    convtune_dtype dtype;
    convtune_layout layout;
    convtune_math math;
    convtune_activation activation;
    const convtune_tensor *x, *w, *y; /* these describe dx, dw and dy too */
    const convtune_tensor *bias;      /* k values, or c in dgrad; default: no bias */
    int64_t alignment; /* bytes to which you expect to align every tensor; default 16 */
    const convtune_fusion *fusion;
} convtune_conv;

/* Row-major C[m,n] = activation(alpha * op(A)[m,k] op(B)[k,n] + beta * C + bias[n]) */
typedef struct convtune_gemm {
    size_t size;
    int64_t m, n, k;
    convtune_optional_int batch; /* default 1 */
    bool transpose_a, transpose_b;
    convtune_dtype dtype;
    convtune_math math;
    convtune_activation activation;
    const convtune_tensor *a, *b, *c;
    const convtune_tensor *bias;
    int64_t alignment;
    const convtune_fusion *fusion;
} convtune_gemm;

/* One validated operation in one pass. It is immutable and belongs to no context. */
typedef struct convtune_problem convtune_problem;

typedef struct convtune_tensor_info {
    convtune_dtype dtype;
    int rank; /* logical dimensions, in the order of convtune_tensor.strides */
    int64_t sizes[CONVTUNE_MAX_RANK + 2];
    int64_t strides[CONVTUNE_MAX_RANK + 2];
    int64_t element_bytes;
    int64_t bytes;  /* from its lowest address to its highest */
    int64_t origin; /* bytes from its lowest address to element 0, which is the pointer to pass */
} convtune_tensor_info;

/* One of the pointers that a run of a problem takes. */
typedef struct convtune_operand {
    const char *name; /* of its member in convtune_run_args */
    size_t offset;    /* of that member */
    bool is_written;
    const convtune_tensor_info *tensor;
} convtune_operand;

typedef struct convtune_problem_info {
    const char *line; /* the canonical line, which parses back to this problem */
    convtune_pass pass;
    const char *pass_name;
    double flops;              /* two for each multiplication, padding included */
    const convtune_conv *conv; /* one of these two is NULL; the other spells out its defaults */
    const convtune_gemm *gemm;
    const convtune_tensor_info *a, *b, *out;
    const convtune_tensor_info *bias; /* NULL without one */
    const convtune_operand *operands; /* all of them, up to one whose name is NULL */
} convtune_problem_info;

CONVTUNE_API convtune_status convtune_problem_from_conv(const convtune_conv *conv,
                                                        convtune_problem **problem);
CONVTUNE_API convtune_status convtune_problem_from_gemm(const convtune_gemm *gemm,
                                                        convtune_problem **problem);

/* The line may name one pass at most, and means `fwd` if it names none. */
CONVTUNE_API convtune_status convtune_problem_from_line(const char *line,
                                                        convtune_problem **problem);
CONVTUNE_API const convtune_problem_info *
convtune_problem_describe(const convtune_problem *problem);
CONVTUNE_API void convtune_problem_destroy(convtune_problem *problem);

/* ---- Workloads: lists of problems ------------------------------------------------------------ */

typedef struct convtune_workload convtune_workload;

typedef struct convtune_workload_options {
    size_t size;
    const char *dtype, *layout, *pass, *math; /* in line notation, for lines that do not say */
    const int64_t *batches; /* each convolution is listed once for each, in place of its n */
    int64_t batch_count;
} convtune_workload_options;

/* One line in one pass. */
typedef struct convtune_workload_row {
    const convtune_problem *problem;
    int64_t count;      /* how often a model runs it */
    const char *source; /* the file or built-in name */
    int64_t line_number;
} convtune_workload_row;

CONVTUNE_API convtune_status convtune_workload_create(const convtune_workload_options *options,
                                                      convtune_workload **workload);

/* Appends a file, "-" for standard input, a built-in name or a problem line. Bad input appends
 * nothing, and its message reads "FILE:LINE: cause". */
CONVTUNE_API convtune_status convtune_workload_add(convtune_workload *workload, const char *source);

/* Likewise for a file's contents; `name` stands for the file in rows and messages. */
CONVTUNE_API convtune_status convtune_workload_add_text(convtune_workload *workload,
                                                        const char *name, const char *text,
                                                        size_t length);
CONVTUNE_API int64_t convtune_workload_length(const convtune_workload *workload);

/* NULL past the end. A row lasts as long as its workload. */
CONVTUNE_API const convtune_workload_row *convtune_workload_at(const convtune_workload *workload,
                                                               int64_t index);
CONVTUNE_API void convtune_workload_destroy(convtune_workload *workload);

/* The built-in workloads' names; NULL past the end. */
CONVTUNE_API const char *convtune_builtin_workload(int64_t index);

/* ---- Contexts -------------------------------------------------------------------------------- */

/* One device and its cache. Safe to use from many threads. */
typedef struct convtune_context convtune_context;

typedef enum convtune_log_level {
    CONVTUNE_LOG_DEFAULT = 0, /* $CONVTUNE_LOG, else warnings */
    CONVTUNE_LOG_OFF,
    CONVTUNE_LOG_ERROR,
    CONVTUNE_LOG_WARNING,
    CONVTUNE_LOG_INFO,
    CONVTUNE_LOG_DEBUG
} convtune_log_level;

/* Why the library warns, for programs to act on: a message's wording may change, and a later
 * release may add reasons. */
typedef enum convtune_reason {
    CONVTUNE_NO_WARNING = 0,     /* the message only informs */
    CONVTUNE_FALLBACK_MEMORY,    /* a plan fell back to the known-good algorithm: memory is short */
    CONVTUNE_FALLBACK_CAPTURING, /* likewise: the stream is capturing */
    CONVTUNE_FALLBACK_NONE_LEFT, /* likewise: no other candidate can run */
    CONVTUNE_RUN_FAILED,         /* an algorithm failed in a run, and the plan failed over */
    CONVTUNE_WRONG_RESULT,       /* a candidate failed verification */
    CONVTUNE_CACHE_UNWRITABLE,
    CONVTUNE_CACHE_FULL,        /* an import took it past its limit */
    CONVTUNE_RECORD_UNWRITABLE, /* the file that $CONVTUNE_RECORD names */
    CONVTUNE_SETTING_IGNORED    /* an environment variable has no valid value */
} convtune_reason;

/* One line of the log. It lasts until the callback returns. */
typedef struct convtune_message {
    convtune_log_level level;
    convtune_reason reason;
    const char *algorithm; /* the one that failed or was wrong; else NULL */
    const char *text;
} convtune_message;

/* Every callback is optional and receives `user` first. */
typedef struct convtune_callbacks {
    size_t size;
    void *user;
    /* Device memory for profiling and checking. Give both or neither; NULL means none is left. */
    void *(*allocate)(void *user, int64_t bytes, void *stream);
    void (*release)(void *user, void *memory, void *stream);
    /* In place of OpenMP: call task(argument, i) once for each i below `count`, on any threads
     * and in any order, and return when all have. */
    void (*parallel_for)(void *user, int count, void (*task)(void *argument, int index),
                         void *argument);
    /* In place of standard error. */
    void (*log)(void *user, convtune_log_level level, const char *message);
    /* Polled on the thread that plans or checks; true ends that call with CONVTUNE_CANCELLED. */
    bool (*cancel)(void *user);
    /* Told before a candidate first runs in planning or checking, and with NULL after its last
     * run, so that a supervisor can blame a crash or a hang on it. */
    void (*trying)(void *user, const char *algorithm);
    /* In place of `log`, for programs that tell warnings apart. */
    void (*message)(void *user, const convtune_message *message);
} convtune_callbacks;

typedef struct convtune_context_options {
    size_t size;
    const char *device;         /* "cpu" (default), "cuda", "cuda:N" or "auto" */
    int threads;                /* default: $OMP_NUM_THREADS, else the CPUs this process may use */
    const char *isa;            /* cap on the instruction set; default $CONVTUNE_ISA */
    const char *cache_dir;      /* default $CONVTUNE_CACHE_DIR, else $XDG_CACHE_HOME/convtune */
    const char *base_cache_dir; /* read, never written; default $CONVTUNE_BASE_CACHE_DIR */
    /* Seconds that all planning together may spend measuring; after that it borrows or estimates.
     * Default $CONVTUNE_TUNING_BUDGET, else 600. INFINITY lifts it. */
    convtune_optional_real tuning_budget;
    bool use_openblas;       /* load OpenBLAS as a candidate; also $CONVTUNE_OPENBLAS=1 */
    bool allow_experimental; /* measure algorithms that might crash or hang this process */
    convtune_log_level log_level;
    const convtune_callbacks *callbacks;
    /* In line notation, for problems that leave theirs at the default; default $CONVTUNE_MATH. */
    const char *math;
    /* Bytes of disk that the cache may take, 1 MiB or more. Past that, the oldest timings are
     * evicted, and failures only after all timings. Default $CONVTUNE_CACHE_LIMIT, else 256 MiB. */
    convtune_optional_int cache_limit;
} convtune_context_options;

typedef struct convtune_context_info {
    const char *device;        /* "cpu" or "cuda:N" */
    const char *description;   /* the hardware, for people */
    const char *fingerprint;   /* what cached timings are filed under */
    const char *device_reason; /* why "auto" chose it; NULL for a named device */
    const char *known_good;    /* the algorithm that runs every problem there */
    const char *cache_dir;     /* NULL if there is nowhere to keep one */
    int threads;
    convtune_log_level log_level;
    double tuning_budget; /* seconds */
} convtune_context_info;

/* `options` may be NULL. A named device is never swapped for another. */
CONVTUNE_API convtune_status convtune_context_create(const convtune_context_options *options,
                                                     convtune_context **context);
CONVTUNE_API const convtune_context_info *
convtune_context_describe(const convtune_context *context);

/* How much of its tuning budget the context has spent, waiting for other processes included. */
CONVTUNE_API double convtune_tuning_seconds(const convtune_context *context);

/* Plans keep their context alive, so they may be destroyed after it. */
CONVTUNE_API void convtune_context_destroy(convtune_context *context);

/* Device memory, for programs that have no allocator of their own. Copies return when done. */
CONVTUNE_API convtune_status convtune_allocate(convtune_context *context, int64_t bytes,
                                               void **memory);
CONVTUNE_API void convtune_release(convtune_context *context, void *memory);
CONVTUNE_API convtune_status convtune_upload(convtune_context *context, void *memory,
                                             const void *host, int64_t bytes, void *stream);
CONVTUNE_API convtune_status convtune_download(convtune_context *context, void *host,
                                               const void *memory, int64_t bytes, void *stream);

/* Calls `work` once, waits for what it queued on `stream`, and times it as the tuner would. */
CONVTUNE_API convtune_status convtune_time(convtune_context *context, void *stream,
                                           convtune_status (*work)(void *user), void *user,
                                           double *seconds);

/* ---- Plans ----------------------------------------------------------------------------------- */

typedef struct convtune_plan convtune_plan;

/* A call is CONVTUNE_INVALID if a result, or the part of the workspace that it needs, shares a byte
 * with another operand. Inputs may share memory, and strided views of one buffer may interleave. */
typedef struct convtune_run_args {
    size_t size;
    const void *a, *b; /* see convtune_pass; each needs only its element's alignment */
    void *out;         /* never read when beta is 0 */
    const void *bias;
    convtune_optional_real alpha; /* default 1 */
    double beta;
    /* Any alignment. Plans may share one, as long as their runs do not overlap in time. With less
     * than the plan asks for, the best algorithm that fits runs. */
    void *workspace;
    int64_t workspace_bytes;
    void *stream;         /* a CUstream or cudaStream_t */
    const void *packed_b; /* as this plan's convtune_pack() left it; `b` is still required */

    convtune_optional_real slope; /* of every leaky ReLU in the problem; default 0.01 */
    /* For a convtune_fusion. The residual and the gate's input have the type and strides of `out`,
     * and an addend has those of its input. All others are packed vectors of f32, or of f64 if any
     * tensor is. */
    const void *residual;
    const void *a_center, *a_scale, *a_shift, *a_addend, *a_addend_scale;
    const void *b_center, *b_scale, *b_shift, *b_addend, *b_addend_scale;
    const void *gate_input, *gate_center, *gate_scale, *gate_shift;
    void *scale_gradient, *shift_gradient;
    void *mean, *variance;
    void *bias_gradient;
} convtune_run_args;

typedef enum convtune_mode {
    CONVTUNE_MODE_DEFAULT = 0, /* $CONVTUNE_MODE, else measure */
    CONVTUNE_MODE_MEASURE,     /* profile what the cache lacks */
    CONVTUNE_MODE_CACHED,      /* never profile */
    CONVTUNE_MODE_ESTIMATE,    /* neither profile nor read the cache */
    /* As cached, but a problem that recurs is profiled a little each time that it is planned again,
     * within a tenth of the time since the first plan. See convtune_plan_is_due(). */
    CONVTUNE_MODE_AUTO
} convtune_mode;

/* A kernel of your own, such as a framework's, as one more candidate. It is timed and cached like
 * the others, and trusted to be right. Where it wins you run it, and the plan is your fallback. */
typedef struct convtune_rival {
    size_t size;
    const char *name; /* up to 31 lower-case letters, digits and underscores */
    int64_t version;  /* a new one lapses its timings */
    /* Makes one call on tensors of your own and on the plan's stream, only to be timed. */
    convtune_status (*run)(void *user);
    void *user;
    bool is_incumbent;     /* it wins until another candidate is verified and timed faster */
    bool is_deterministic; /* it may win a deterministic plan, if it is the incumbent */
} convtune_rival;

typedef struct convtune_plan_options {
    size_t size;
    convtune_optional_int workspace_limit; /* default $CONVTUNE_WORKSPACE, else 1 GiB */
    /* Most memory to allocate for profiling. Default $CONVTUNE_SCRATCH_LIMIT, else what is free,
     * and in the auto mode a small share of `peak_memory`. */
    convtune_optional_int scratch_limit;
    convtune_optional_real time_limit; /* seconds to spend measuring this problem; default 60 */
    convtune_mode mode;
    bool deterministic;    /* the same bits in every process; also $CONVTUNE_DETERMINISTIC=1 */
    bool keep_candidates;  /* keep every candidate's fate for convtune_plan_candidate() */
    const char *only;      /* comma-separated globs, "!" to exclude; default $CONVTUNE_ONLY */
    const char *algorithm; /* plan exactly this candidate, unmeasured, or fail */
    void *stream;          /* to profile on; default: that of `lent` */
    /* Your tensors, to profile on if the tuner cannot allocate its own. Inputs are never written,
     * and `out` only if beta is 0. */
    const convtune_run_args *lent;
    const convtune_rival *rival;
    /* The most of the device's memory that the job has held. Default on the CPU: the process's. */
    int64_t peak_memory;
} convtune_plan_options;

typedef enum convtune_source {
    CONVTUNE_MEASURED = 0,
    CONVTUNE_CACHED,
    CONVTUNE_NEARBY, /* borrowed from a similar shape */
    CONVTUNE_ESTIMATED,
    CONVTUNE_FALLBACK
} convtune_source;

typedef struct convtune_plan_info {
    const char *algorithm;
    convtune_source source;
    const char *source_name;
    const char *reason;      /* why this was not a full measurement; else NULL */
    double seconds;          /* of one call; negative if never timed */
    int64_t workspace_bytes; /* to pass to convtune_run() */
    int64_t packed_b_bytes;  /* to pass to convtune_pack(); 0 if packing would gain nothing */
    /* Short of memory, capturing, failed over or not yet fully tuned: plan again later. */
    bool provisional;
    /* Run your rival. `algorithm` and `seconds` are its own, and the sizes are the plan's. */
    bool rival_wins;
} convtune_plan_info;

typedef enum convtune_fate {
    CONVTUNE_CHOSEN = 0,
    CONVTUNE_SLOWER,         /* verified and timed, but another is faster */
    CONVTUNE_NOT_TIMED,      /* usable, but never measured */
    CONVTUNE_OVER_BUDGET,    /* needs more workspace than allowed */
    CONVTUNE_NOT_APPLICABLE, /* cannot run this problem here */
    CONVTUNE_EXCLUDED,       /* by `only`, `deterministic`, the math mode or as experimental */
    CONVTUNE_WRONG,          /* gave a wrong result or wrote out of bounds */
    CONVTUNE_FAILED          /* returned an error, crashed or hung */
} convtune_fate;

/* One term of an estimate. The kinds are the cost model's own, and change between releases. */
typedef struct convtune_work {
    const char *kind;
    double count;
    double rate;    /* as in the device's table of rates */
    double seconds; /* the count at that rate */
} convtune_work;

typedef struct convtune_candidate {
    const char *algorithm;
    convtune_fate fate;
    const char *fate_name;
    const char *reason;       /* NULL if the fate says it all */
    double seconds;           /* negative if never timed */
    double estimated_seconds; /* by the cost model; negative if unknown */
    int64_t workspace_bytes;  /* negative if unknown */
    /* The terms of the estimate, up to one whose kind is NULL. There are none if the cache gave it.
     */
    const convtune_work *work;
} convtune_candidate;

/* `options` may be NULL. Cache trouble never fails this call, nor does lack of device memory
 * unless the plan is deterministic or named. */
CONVTUNE_API convtune_status convtune_plan_create(convtune_context *context,
                                                  const convtune_problem *problem,
                                                  const convtune_plan_options *options,
                                                  convtune_plan **plan);

/* The plan's present choice. After a failover it is another struct; both last as the plan does. */
CONVTUNE_API const convtune_plan_info *convtune_plan_describe(const convtune_plan *plan);

/* The candidates, best first; NULL past the end. Needs `keep_candidates`. */
CONVTUNE_API const convtune_candidate *convtune_plan_candidate(const convtune_plan *plan,
                                                               int64_t index);
CONVTUNE_API void convtune_plan_destroy(convtune_plan *plan);

/* Whether now is the time to replace a provisional plan with a new one of the same options. It is
 * quick enough to ask before each run, and false while `stream` is capturing. */
CONVTUNE_API bool convtune_plan_is_due(const convtune_plan *plan, void *stream);

/* Tells the plan that its rival took a call, so that the call counts as convtune_run()'s do. */
CONVTUNE_API void convtune_plan_count_rival_call(convtune_plan *plan);

/* Allocates no device memory, never synchronizes and touches no file. Many threads may run one
 * plan at once, each with its own workspace. */
CONVTUNE_API convtune_status convtune_run(convtune_plan *plan, const convtune_run_args *args);

/* For inference: packs an unchanging `b` once, into `packed_b_bytes` of device memory. */
CONVTUNE_API convtune_status convtune_pack(convtune_plan *plan, const void *b, void *packed_b,
                                           void *stream);

/* ---- Checking against the f64 reference ------------------------------------------------------ */

typedef struct convtune_check_options {
    size_t size;
    const char *only;                      /* as in convtune_plan_options */
    convtune_optional_int workspace_limit; /* likewise */
    convtune_optional_int scratch_limit;   /* likewise */
    bool all;                              /* also slices, and tiles that waste over 16 times */
    uint64_t seed;
    void *stream;
    /* Kinds of data from docs/accuracy.md, joined by commas. "rotate" takes a few that differ from
     * problem to problem. Default: "all". */
    const char *data;
} convtune_check_options;

typedef struct convtune_check_result {
    const char *algorithm;
    bool ok;
    double error;       /* the largest, as a fraction of the accuracy bound; may be INFINITY */
    const char *detail; /* what was wrong; NULL if ok */
} convtune_check_result;

/* Runs each applicable candidate on even and uneven data, judges each output by its own terms, and
 * reports each candidate in turn. A wrong one is a result, not a failed call. `options` may be
 * NULL. */
CONVTUNE_API convtune_status
convtune_check(convtune_context *context, const convtune_problem *problem,
               const convtune_check_options *options,
               void (*report)(void *user, const convtune_check_result *result), void *user);

/* The error of a result from any source, as a fraction of the overall bound: at most 1 is right.
 * All pointers are to host memory. `out_before` is needed only if beta is not 0. Large problems
 * are sampled. Inputs that are not finite are CONVTUNE_UNSUPPORTED. */
CONVTUNE_API convtune_status convtune_compare(const convtune_problem *problem,
                                              const convtune_run_args *args, const void *out_before,
                                              double *error);

/* ---- The cache ------------------------------------------------------------------------------- */

/* All that is known of one problem on one device. */
typedef struct convtune_cache_entry {
    const char *fingerprint;
    const char *problem;
    const char *algorithm; /* the fastest; NULL if none was timed */
    double seconds;
    int64_t workspace_bytes;
    int64_t timed, failed; /* numbers of candidates */
    int64_t written;       /* the newest record, in seconds since 1970 */
    bool read_only;        /* it lies in the base cache */
} convtune_cache_entry;

/* Numbers of records. */
typedef struct convtune_cache_counts {
    size_t size;
    int64_t done;    /* exported, imported or removed */
    int64_t skipped; /* already there, or kept */
    int64_t damaged;
    int64_t newer; /* in a later release's format, and left alone */
} convtune_cache_counts;

/* These cover every device's records in the context's cache. `counts` may be NULL. */
CONVTUNE_API convtune_status convtune_cache_list(convtune_context *context,
                                                 void (*visit)(void *user,
                                                               const convtune_cache_entry *entry),
                                                 void *user);
CONVTUNE_API convtune_status convtune_cache_export(convtune_context *context, const char *path,
                                                   convtune_cache_counts *counts);
CONVTUNE_API convtune_status convtune_cache_import(convtune_context *context, const char *path,
                                                   convtune_cache_counts *counts);

/* Removes damaged records, what dead writers left, and records older than `max_age` seconds,
 * which may be INFINITY. */
CONVTUNE_API convtune_status convtune_cache_prune(convtune_context *context, double max_age,
                                                  convtune_cache_counts *counts);
CONVTUNE_API convtune_status convtune_cache_clear(convtune_context *context,
                                                  convtune_cache_counts *counts);

/* Removes the records that hold a failure or a wrong result, so that they are measured again. */
CONVTUNE_API convtune_status convtune_cache_forget_failures(convtune_context *context,
                                                            convtune_cache_counts *counts);

/* Records that a candidate crashed or hung on this problem and device, so that no plan uses it. */
CONVTUNE_API convtune_status convtune_cache_add_failure(convtune_context *context,
                                                        const convtune_problem *problem,
                                                        const char *algorithm, const char *reason);

/* ---- Diagnosis ------------------------------------------------------------------------------- */

typedef enum convtune_health {
    CONVTUNE_HEALTHY = 0,
    CONVTUNE_ABSENT, /* not there, which may be as intended */
    CONVTUNE_BROKEN  /* there, but unusable */
} convtune_health;

typedef struct convtune_finding {
    const char *topic; /* "cpu", "driver", "cuda:0", "cudnn", "cache", ... */
    convtune_health health;
    const char *health_name;
    const char *summary;
    const char *remedy; /* NULL if there is nothing to do */
} convtune_finding;

/* Reports on every device, driver, library and the cache. `options` may be NULL. */
CONVTUNE_API convtune_status convtune_diagnose(const convtune_context_options *options,
                                               void (*report)(void *user,
                                                              const convtune_finding *finding),
                                               void *user);

#ifdef __cplusplus
}
#endif

#endif
