/* Lays out the parts of a fusion's sums, and merges them. */
#include "kernels/cpu/staging/partial_sums.h"

#include "kernels/cpu/cost.h"
#include "kernels/cpu/staging/sheets.h"

#include <math.h>

/* One thread merges so many values in about the time that it takes to wake the others. */
enum { VALUES_FOR_A_THREAD = 8192, LINE_VALUES = CT_CACHE_LINE / sizeof(double) };

ct_sum_kind ct_sum_kind_of(const ct_problem *problem)
{
    const ct_fusion *fusion = &problem->fusion;
    return fusion->statistics          ? CT_MOMENTS
           : fusion->gate_norm         ? CT_GATE_SUMS
           : fusion->has_bias_gradient ? CT_TOTALS
                                       : CT_NO_SUMS;
}

int64_t ct_place_channels(const ct_problem *problem)
{
    const ct_tensor *image =
        ct_sum_kind_of(problem) ? &problem->fusion.sums : ct_problem_out(problem);
    return ct_max((problem->is_gemm ? 1 : image->size[CT_GROUP]) * image->size[CT_CHANNEL], 1);
}

static int64_t part_bytes(ct_sum_kind kind, int64_t samples, int64_t channels)
{
    return (int64_t)sizeof(ct_part) +
           ct_round_up(kind * samples * channels * (int64_t)sizeof(double), CT_CACHE_LINE);
}

ct_partial_sums ct_plan_sums(const ct_problem *problem, int64_t parts, int64_t samples,
                             int64_t channels)
{
    ct_partial_sums sums = {.kind = ct_sum_kind_of(problem), .parts = parts};
    if (!sums.kind)
        return sums;
    sums.channels = ct_place_channels(problem);
    sums.samples = ct_tensor_elements(&problem->fusion.sums) / sums.channels;
    sums.part_bytes =
        part_bytes(sums.kind, ct_min(samples, sums.samples), ct_min(channels, sums.channels));
    /* The whole follows the parts. */
    sums.bytes = ct_saturating_mul(parts, sums.part_bytes) +
                 part_bytes(sums.kind, sums.samples, sums.channels);
    return sums;
}

static ct_part *part_at(const ct_partial_sums *sums, void *memory, int64_t index)
{
    return (ct_part *)((char *)memory + index * sums->part_bytes);
}

ct_part *ct_open_part(const ct_partial_sums *sums, void *memory, int64_t index, int64_t first,
                      int64_t last)
{
    if (!sums->kind)
        return NULL;
    ct_part *part = part_at(sums, memory, index);
    part->kind = sums->kind;
    part->first = sums->samples > 1 ? first : first % sums->channels;
    part->samples = sums->samples > 1 ? (last - first) / sums->channels + 1 : 1;
    part->channels = (last - first) % sums->channels + 1;
    part->all_channels = sums->channels;
    memset(part->values, 0, (size_t)(sums->kind * ct_part_length(part)) * sizeof(double));
    return part;
}

typedef struct merging {
    const ct_partial_sums *sums;
    void *memory;
    const ct_call *call;
    const ct_sheet_kernels *kernels;
    int64_t stretch; /* an item's channels */
} merging;

static void write_results(const merging *job, const double *whole, int64_t first, int64_t end)
{
    const ct_partial_sums *sums = job->sums;
    const convtune_dtype dtype = job->kernels->staging->word;
    const double *second = whole + sums->samples * sums->channels;
    const ct_call *call = job->call;
    for (int64_t place = first; place < end; place++) {
        if (sums->kind == CT_TOTALS) {
            ct_store(dtype, call->bias_gradient, place, whole[place]);
        } else if (sums->kind == CT_GATE_SUMS) {
            ct_store(dtype, call->shift_gradient, place, whole[place]);
            ct_store(dtype, call->scale_gradient, place, second[place]);
        } else {
            const double count = second[sums->samples * sums->channels + place];
            const double squares = second[place] < 0 ? 0 : second[place]; /* after an underflow */
            ct_store(dtype, call->mean, place, count > 0 ? whole[place] : NAN);
            ct_store(dtype, call->variance, place, count > 0 ? squares / count : NAN);
        }
    }
}

static void merge_stretch(void *arg, int64_t item, int worker)
{
    (void)worker;
    const merging *job = arg;
    const ct_partial_sums *sums = job->sums;
    const int64_t channels = sums->channels, length = sums->samples * channels;
    const int64_t first = item * job->stretch, end = ct_min(first + job->stretch, sums->channels);
    double *whole = part_at(sums, job->memory, sums->parts)->values;
    for (int64_t row = 0; row < sums->kind * sums->samples; row++)
        memset(whole + row * channels + first, 0, (size_t)(end - first) * sizeof *whole);
    for (int64_t index = 0; index < sums->parts; index++) {
        const ct_part *part = part_at(sums, job->memory, index);
        const int64_t start = part->first % channels, skipped = ct_max(first - start, 0);
        const int64_t count = ct_min(end - start, part->channels) - skipped;
        for (int64_t sample = 0; sample < part->samples && count > 0; sample++)
            job->kernels->merge(sums->kind, whole + part->first + sample * channels + skipped,
                                length, part->values + sample * part->channels + skipped,
                                ct_part_length(part), count);
    }
    for (int64_t sample = 0; sample < sums->samples; sample++)
        write_results(job, whole, sample * channels + first, sample * channels + end);
}

/* Each takes some channels of every part, and at least a few cache lines of them. */
static int count_workers(const ct_partial_sums *sums, int threads)
{
    const int64_t by_work = sums->bytes / (int64_t)sizeof(double) / VALUES_FOR_A_THREAD;
    return (int)ct_max(ct_min(ct_min(by_work, sums->channels / (4 * LINE_VALUES)), threads), 1);
}

convtune_status ct_merge_sums(const ct_partial_sums *sums, void *memory, const ct_kernel *kernel,
                              const ct_call *call, ct_error *error)
{
    if (!sums->kind)
        return CONVTUNE_OK;
    const int workers = count_workers(sums, kernel->threads);
    merging job = {sums, memory, call,
                   CT_ISA_SELECT_FOR(ct_sheet_kernels, ct_cpu(kernel->device)->isa,
                                     kernel->problem->fusion.sums.dtype),
                   ct_round_up(ct_ceil_div(sums->channels, workers), LINE_VALUES)};
    return ct_parallel_for_workers(kernel, call, workers, ct_ceil_div(sums->channels, job.stretch),
                                   merge_stretch, &job, error);
}

void ct_charge_merging(ct_kernel *kernel, const ct_partial_sums *sums)
{
    if (!sums->kind)
        return;
    const int workers = count_workers(sums, kernel->threads);
    ct_work work = {0};
    work.count[CT_CPU_SHARED_BYTE] = 2 * (double)sums->bytes / workers;
    work.count[CT_CPU_GATHER] = 4 * (double)(sums->samples * sums->channels) / workers;
    ct_cpu_count_starts(&work, 1, workers);
    ct_charge(kernel, &work);
}
