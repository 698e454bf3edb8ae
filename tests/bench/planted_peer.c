/* Stands in for oneDNN: a plain f32 GEMM, with the fault that $PLANTED_FAULT names. */
#include "bench/peer.h"

#include <stdlib.h>
#include <string.h>

static struct {
    const convtune_gemm *gemm;
    convtune_run_args tensors;
} planted;

static bool has_fault(const char *name)
{
    const char *fault = getenv("PLANTED_FAULT");
    return fault && strcmp(fault, name) == 0;
}

static const char *start(int threads)
{
    (void)threads;
    return "Planted 1.0";
}

static void *prepare(const convtune_problem_info *problem, const convtune_run_args *tensors,
                     peer_note *note)
{
    if (!problem->gemm)
        return peer_decline(note, "only GEMMs");
    planted.gemm = problem->gemm;
    planted.tensors = *tensors;
    return &planted;
}

static bool run(void *prepared)
{
    (void)prepared;
    const int64_t m = planted.gemm->m, n = planted.gemm->n, k = planted.gemm->k;
    const float *a = planted.tensors.a, *b = planted.tensors.b;
    const int64_t written = has_fault("skips_an_element") ? m * n - 1 : m * n;
    const int64_t terms = has_fault("drops_a_term") ? k - 1 : k;
    for (int64_t at = 0; at < written; at++) {
        float sum = 0;
        for (int64_t term = 0; term < terms; term++)
            sum += a[at / n * k + term] * b[term * n + at % n];
        ((float *)planted.tensors.out)[at] = sum;
    }
    return !has_fault("fails");
}

static void release(void *prepared) { (void)prepared; }

static const peer planted_peer = {"onednn", start, prepare, run, release};
const peer *const peers[] = {&planted_peer, NULL};
