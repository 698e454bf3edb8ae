/* OpenBLAS as a peer: GEMMs straight through its CBLAS interface, with its own threading. */
#include "peer.h"

#include <cblas.h>
#include <limits.h>
#include <omp.h>
#include <stdlib.h>

typedef struct matrix {
    char *data;
    enum CBLAS_TRANSPOSE transpose;
    blasint leading;
    int64_t batch_bytes;
} matrix;

typedef struct product {
    matrix a, b, c;
    blasint m, n, k;
    int64_t batch;
    bool is_f64;
} product;

static const char *start(int threads)
{
    static peer_note version;
    if (getenv("OPENBLAS_CORETYPE") || getenv("OPENBLAS_L2_SIZE"))
        fputs("warning: OPENBLAS_CORETYPE or OPENBLAS_L2_SIZE is set and may hold OpenBLAS back; "
              "scripts/bench unsets both\n",
              stderr);
    if (openblas_get_num_threads() < threads)
        fprintf(stderr,
                "warning: OpenBLAS was loaded with %d threads and may keep to that; set "
                "OMP_NUM_THREADS=%d\n",
                openblas_get_num_threads(), threads);
    /* After openblas_set_num_threads(), 0.3.34 deadlocks inside a parallel region. */
    if (openblas_get_parallel() == OPENBLAS_OPENMP)
        omp_set_num_threads(threads);
    else
        openblas_set_num_threads(threads);
    snprintf(version.text, sizeof version.text, "%s", openblas_get_config());
    return version.text;
}

static bool describe_matrix(const convtune_tensor_info *tensor, const void *data, matrix *result)
{
    const int64_t rows = tensor->sizes[1], columns = tensor->sizes[2];
    const bool row_major = columns == 1 || tensor->strides[2] == 1;
    const int outer = row_major ? 1 : 2;
    const int64_t length = row_major ? columns : rows;
    const int64_t leading = tensor->sizes[outer] == 1 ? length : tensor->strides[outer];
    *result = (matrix){(char *)data, row_major ? CblasNoTrans : CblasTrans, (blasint)leading,
                       tensor->strides[0] * tensor->element_bytes};
    return (row_major || rows == 1 || tensor->strides[1] == 1) && leading >= length &&
           leading <= INT_MAX && tensor->sizes[outer] <= INT_MAX;
}

static void *prepare(const convtune_problem_info *problem, const convtune_run_args *tensors,
                     peer_note *note)
{
    const convtune_dtype dtype = problem->out->dtype;
    if (problem->out->element_bytes < 4 || problem->a->dtype != dtype || problem->b->dtype != dtype)
        return peer_decline(note, "only all f32 or all f64");
    if (!problem->gemm || peer_has_epilogue(problem))
        return peer_decline(note, "only a GEMM with no bias or activation");
    product described = {.m = (blasint)problem->gemm->m,
                         .n = (blasint)problem->gemm->n,
                         .k = (blasint)problem->gemm->k,
                         .batch = problem->out->sizes[0],
                         .is_f64 = dtype == CONVTUNE_F64};
    if (!describe_matrix(problem->a, tensors->a, &described.a) ||
        !describe_matrix(problem->b, tensors->b, &described.b) ||
        !describe_matrix(problem->out, tensors->out, &described.c) ||
        described.c.transpose != CblasNoTrans)
        return peer_decline(note, "these strides or sizes do not suit CBLAS");
    product *prepared = malloc(sizeof *prepared);
    if (!prepared)
        return peer_decline(note, "out of memory");
    *prepared = described;
    snprintf(note->text, sizeof note->text, "cblas_%cgemm", described.is_f64 ? 'd' : 's');
    return prepared;
}

static void multiply(const product *p, int64_t index)
{
    const void *a = p->a.data + index * p->a.batch_bytes;
    const void *b = p->b.data + index * p->b.batch_bytes;
    void *c = p->c.data + index * p->c.batch_bytes;
    if (p->is_f64)
        cblas_dgemm(CblasRowMajor, p->a.transpose, p->b.transpose, p->m, p->n, p->k, 1, a,
                    p->a.leading, b, p->b.leading, 0, c, p->c.leading);
    else
        cblas_sgemm(CblasRowMajor, p->a.transpose, p->b.transpose, p->m, p->n, p->k, 1, a,
                    p->a.leading, b, p->b.leading, 0, c, p->c.leading);
}

/* Whole products on each thread beat threads within each product, so as many as divide evenly go
 * that way. Inside a parallel region OpenBLAS keeps to the calling thread. */
static bool run(void *prepared)
{
    const product *p = prepared;
    const int64_t even = p->batch - p->batch % omp_get_max_threads();
    if (even > 0) {
#pragma omp parallel for
        for (int64_t index = 0; index < even; index++)
            multiply(p, index);
    }
    for (int64_t index = even; index < p->batch; index++)
        multiply(p, index);
    return true;
}

const peer openblas_peer = {"openblas", start, prepare, run, free};
