/* One worker sums all of a channel, in f64 and in a fixed order, so threads need no workspace and
 * change no bits. Lanes lie across channels or along one, whichever is nearer in memory. */
#include "kernels/cpu/safe/statistics.h"

#include "core/loops.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/safe/scalars.h"

enum { IN_OUT, IN_VECTORS };
enum { RUNS_BETWEEN_CARRIES = 64, FEWEST_LANES = 16 };

typedef struct statistics_job {
    const ct_problem *problem;
    const ct_call *call;
    ct_loops summed, kept; /* axes of the output, nearest first */
    bool is_across;        /* lanes lie along the first kept axis, not the first summed one */
    int64_t width, chunks; /* an item's share of the first kept axis, and how many there are */
} statistics_job;

/* Of place `number` among the loops from the second on. */
static int64_t outer_offset(const ct_loops *loops, int64_t number, int where)
{
    int64_t offset = 0;
    for (int i = 1; i < loops->count; number /= loops->at[i++].count)
        offset += number % loops->at[i].count * loops->at[i].stride[where];
    return offset;
}

static int64_t outer_count(const ct_loops *loops)
{
    int64_t count = 1;
    for (int i = 1; i < loops->count; i++)
        count *= loops->at[i].count;
    return count;
}

/* Sums each lane's distances from its center, and their squares. */
static void sum_distances(const statistics_job *job, int64_t start, int channels,
                          const double *centers, ct_safe_totals *totals)
{
    const convtune_dtype dtype = ct_problem_out(job->problem)->dtype;
    const ct_loop *inner = &job->summed.at[0];
    const int64_t lane_stride = (job->is_across ? &job->kept.at[0] : inner)->stride[IN_OUT];
    int64_t runs = 0;
    for (int64_t outer = 0, end = outer_count(&job->summed); outer < end; outer++) {
        const int64_t base = start + outer_offset(&job->summed, outer, IN_OUT);
        for (int64_t at = 0; at < inner->count; at += job->is_across ? 1 : CT_SAFE_RUN) {
            const int count =
                job->is_across ? channels : (int)ct_min(inner->count - at, CT_SAFE_RUN);
            double values[CT_SAFE_RUN];
            ct_safe_load_run(values, dtype, job->call->out, base + at * inner->stride[IN_OUT],
                             lane_stride, count);
            for (int i = 0; i < count; i++) {
                const double distance = values[i] - centers[i];
                totals->recent[0][i] += distance;
                totals->recent[1][i] += distance * distance;
            }
            if (++runs % RUNS_BETWEEN_CARRIES == 0)
                ct_safe_carry(totals, CT_SAFE_RUN);
        }
    }
}

/* Replaces guesses at the means with the means. */
static void measure(const statistics_job *job, int64_t start, int channels, double *means,
                    double *variances)
{
    const double count = (double)(job->summed.at[0].count * outer_count(&job->summed));
    const int lanes_each = job->is_across ? 1 : CT_SAFE_RUN;
    double centers[CT_SAFE_RUN] = {0};
    for (int lane = 0; lane < channels * lanes_each; lane++)
        centers[lane] = isfinite(means[lane / lanes_each]) ? means[lane / lanes_each] : 0;
    ct_safe_totals totals = {0};
    sum_distances(job, start, channels, centers, &totals);
    for (int channel = 0; channel < channels; channel++) {
        double distances = 0, squares = 0;
        for (int lane = channel; lane < channel + lanes_each; lane++) {
            distances += ct_safe_total(&totals, 0, lane);
            squares += ct_safe_total(&totals, 1, lane);
        }
        const double miss = distances / count, variance = squares / count - miss * miss;
        means[channel] = centers[channel] + miss;
        variances[channel] = variance < 0 ? 0 : variance;
    }
}

static void run_item(void *arg, int64_t item, int worker)
{
    (void)worker;
    const statistics_job *job = arg;
    const ct_loop *across = &job->kept.at[0];
    const int64_t first = item % job->chunks * job->width;
    const int channels = (int)ct_min(job->width, across->count - first);
    int64_t start[2];
    for (int where = IN_OUT; where <= IN_VECTORS; where++)
        start[where] =
            outer_offset(&job->kept, item / job->chunks, where) + first * across->stride[where];

    /* No element is more than sqrt(count) deviations from the mean. As a center it therefore costs
     * at most log2(count) bits, which only results in f64 cannot spare. */
    const convtune_dtype dtype = job->problem->fusion.sums.dtype;
    double means[CT_SAFE_RUN] = {0}, variances[CT_SAFE_RUN];
    ct_safe_load_run(means, ct_problem_out(job->problem)->dtype, job->call->out, start[IN_OUT],
                     across->stride[IN_OUT], channels);
    for (int pass = 0; pass < (dtype == CONVTUNE_F64 ? 2 : 1); pass++)
        measure(job, start[IN_OUT], channels, means, variances);
    const int64_t stride = across->stride[IN_VECTORS];
    ct_safe_store_run(dtype, job->call->mean, start[IN_VECTORS], stride, means, channels);
    ct_safe_store_run(dtype, job->call->variance, start[IN_VECTORS], stride, variances, channels);
}

convtune_status ct_safe_take_statistics(const ct_kernel *kernel, const ct_call *call, int workers,
                                        ct_error *error)
{
    const ct_tensor *out = ct_problem_out(kernel->problem), *sums = &kernel->problem->fusion.sums;
    statistics_job job = {.problem = kernel->problem, .call = call, .width = 1};
    for (int axis = 0; axis < CT_AXES; axis++)
        ct_loops_insert(
            sums->size[axis] > 1 ? &job.kept : &job.summed,
            (ct_loop){out->size[axis], .stride = {out->stride[axis], sums->stride[axis]}});
    ct_loops_merge(&job.kept);
    ct_loops_merge(&job.summed);
    job.is_across =
        job.kept.count && (!job.summed.count || ct_abs(job.kept.at[0].stride[IN_OUT]) <
                                                    ct_abs(job.summed.at[0].stride[IN_OUT]));
    ct_loops_fill(&job.kept, 1);
    ct_loops_fill(&job.summed, 1);
    const int64_t channels = job.kept.at[0].count, others = outer_count(&job.kept);
    if (job.is_across)
        job.width =
            ct_min(ct_round_up(ct_ceil_div(channels * others, workers), FEWEST_LANES), CT_SAFE_RUN);
    job.chunks = ct_ceil_div(channels, job.width);
    return ct_parallel_for_workers(kernel, call, workers, job.chunks * others, run_item, &job,
                                   error);
}
