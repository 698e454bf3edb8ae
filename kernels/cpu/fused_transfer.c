/* Cuts a fused transfer into items, whose sizes follow from the problem alone, and runs them. */
#include "kernels/cpu/fused_transfer.h"

#include "kernels/cpu/cost.h"
#include "kernels/cpu/staging/fusion.h"

#include <math.h>

enum {
    /* Enough to hide the cost of starting an item, and few enough for cancelling to be prompt. */
    LEAST_ITEM_ELEMENTS = 1 << 15,
    MOST_ITEM_ELEMENTS = 1 << 22,
    USUAL_ITEMS = 256, /* keep many threads level, and leave few parts to merge */
    /* An item sums at least so many elements for each place of its part, where the tensor has them.
     */
    LEAST_SUMMED = 128,
    BUFFER_BYTES = 16 << 10, /* between a prologue and what follows it, in L1 */
    WHOLE_VECTORS = 32,      /* elements that also fill whole cache lines in any type */
};

typedef struct ct_fused_axis axis;

/* ---- Planning -------------------------------------------------------------------------------- */

static bool follows_on(const axis *inner, const axis *outer, int64_t channels)
{
    return outer->from == inner->size * inner->from && outer->to == inner->size * inner->to &&
           outer->input_places == inner->size * inner->input_places &&
           outer->output_places == inner->size * inner->output_places &&
           outer->output_places < channels; /* a part's window is samples by channels */
}

static void order_axes(const ct_problem *problem, ct_fused_transfer *transfer)
{
    int64_t places[CT_AXES];
    ct_output_places(problem, places);
    axis sorted[CT_AXES];
    int count = 0;
    for (int i = CT_AXES - 1; i >= 0; i--) {
        const axis next = {problem->y.size[i], problem->x.stride[i], problem->y.stride[i],
                           problem->fusion.prologue[CT_A].vector.stride[i],
                           .output_places = places[i]};
        if (next.size == 1)
            continue;
        int at = count++;
        for (; at > 0 && ct_abs(sorted[at - 1].to) > ct_abs(next.to); at--)
            sorted[at] = sorted[at - 1];
        sorted[at] = next;
    }
    for (int i = 0; i < count; i++) {
        axis *last = &transfer->axes[ct_max(transfer->rank - 1, 0)];
        if (i > 0 && follows_on(last, &sorted[i], ct_place_channels(problem)))
            last->size *= sorted[i].size;
        else
            transfer->axes[transfer->rank++] = sorted[i];
    }
}

static int64_t even_block(int64_t size, int64_t most)
{
    if (most >= size)
        return size;
    const int64_t unit = most >= WHOLE_VECTORS ? WHOLE_VECTORS : 1;
    return ct_round_up(ct_ceil_div(size, ct_ceil_div(size, ct_max(most / unit * unit, 1))), unit);
}

/* Cuts `sizes` to at most `elements` in all. Inner axes stay whole where they can, but leave room
 * for `summed` elements in each place, and for whole cache lines of x. */
static void cut(const ct_fused_transfer *transfer, int64_t sizes[CT_AXES], int64_t elements,
                int64_t summed)
{
    const axis *axes = transfer->axes;
    for (int i = 0; i < transfer->rank; i++) {
        int64_t later_summed = 1, reserved = 1;
        for (int later = i + 1; later < transfer->rank; later++) {
            later_summed *= axes[later].output_places == 0 ? sizes[later] : 1;
            reserved = axes[later].from == 1 ? ct_min(sizes[later], WHOLE_VECTORS) : reserved;
        }
        if (axes[i].output_places != 0)
            reserved = ct_max(reserved, ct_min(summed, later_summed));
        /* A box has one axis too few for a tensor with gaps in all of its own. */
        sizes[i] = i == CT_COPY_RANK ? 1 : even_block(sizes[i], elements / reserved);
        elements = ct_max(elements / sizes[i], 1);
        summed = axes[i].output_places == 0 ? ct_ceil_div(summed, sizes[i]) : summed;
    }
}

static void cut_items(const ct_problem *problem, ct_fused_transfer *transfer)
{
    const int64_t elements = ct_tensor_elements(&problem->y), channels = ct_place_channels(problem);
    int64_t blocks[CT_AXES], boxes[CT_AXES], last_place = 0;
    for (int i = 0; i < transfer->rank; i++)
        blocks[i] = ct_max(transfer->axes[i].size, 1);
    cut(transfer, blocks,
        ct_min(ct_max(elements / USUAL_ITEMS, LEAST_ITEM_ELEMENTS), MOST_ITEM_ELEMENTS),
        ct_sum_kind_of(problem) ? LEAST_SUMMED : 1);
    memcpy(boxes, blocks, sizeof boxes);
    cut(transfer, boxes, BUFFER_BYTES / ct_dtype_bytes(ct_fusion_word(problem)), CT_WIDEST_VECTOR);
    transfer->items = 1;
    for (int i = 0; i < transfer->rank; i++) {
        axis *along = &transfer->axes[i];
        along->block = blocks[i], along->box = boxes[i];
        transfer->items *= ct_ceil_div(along->size, along->block);
        last_place += (along->block - 1) * along->output_places;
    }
    transfer->sums = ct_plan_sums(problem, transfer->items, last_place / channels + 1,
                                  last_place % channels + 1);
}

/* Copies of a vector that bringing x into the order of y takes, and y into neighbouring words. */
static double reordering_copies(const ct_fused_transfer *transfer, double lanes)
{
    const axis *inner = &transfer->axes[0];
    const double gather = 1.5 * lanes, transpose = 3;
    double of_x = inner->from == 1 ? 0 : gather;
    for (int i = 1; i < transfer->rank; i++)
        of_x = transfer->axes[i].from == 1 ? fmin(of_x, transpose) : of_x;
    return transfer->rank == 0 ? 0 : of_x + (inner->to == 1 ? 0 : 2 * gather);
}

static ct_cpu_loop loop_of(const ct_kernel *kernel, const ct_fused_transfer *transfer)
{
    const ct_problem *problem = kernel->problem;
    const double lanes =
        ct_cpu(kernel->device)->lanes * 4.0 / (double)ct_dtype_bytes(ct_fusion_word(problem));
    const double row = transfer->rank > 0 ? fmax((double)transfer->axes[0].block, 1) : 1;
    const double vectors = (double)ct_tensor_elements(&problem->y) / row * ceil(row / lanes);
    const double copies = ct_prologue_copies(problem, CT_A) + ct_finishing_copies(problem) +
                          problem->fusion.has_bias_gradient + reordering_copies(transfer, lanes);
    /* One that only takes sums is most likely in place, and then writes nothing. */
    const bool only_reads =
        ct_only_with(ct_problem_features(problem), CT_WITH_STATISTICS | CT_WITH_BIAS_GRADIENT) &&
        memcmp(&problem->x.stride, &problem->y.stride, sizeof problem->y.stride) == 0 &&
        problem->x.dtype == problem->y.dtype;
    /* Each line is read before it is written, which shows once y no longer stays in a cache. */
    const double y_bytes = (double)ct_tensor_bytes(&problem->y);
    const double written = only_reads                                               ? 0
                           : y_bytes > (double)ct_cpu(kernel->device)->l3_bytes / 8 ? 2 * y_bytes
                                                                                    : y_bytes;
    return (ct_cpu_loop){
        .steps = {[CT_CPU_COPY] = vectors * copies, [CT_CPU_BLOCK] = (double)transfer->items},
        .bytes = (double)ct_tensor_bytes(&problem->x) + written + ct_fusion_bytes(problem),
        .items = ct_max(transfer->items, 1)};
}

void ct_prepare_fused_transfer(ct_kernel *kernel, ct_fused_transfer *transfer)
{
    order_axes(kernel->problem, transfer);
    cut_items(kernel->problem, transfer);
    const ct_cpu_loop loop = loop_of(kernel, transfer);
    transfer->workers = ct_cpu_useful_threads(kernel, &loop);
    /* Fetching doubles the speed from memory, but costs a third of it from L3. */
    transfer->fetches = loop.bytes > (double)ct_cpu(kernel->device)->l3_bytes / 2;
    ct_cpu_charge(kernel, transfer->workers, &loop);
    ct_charge_merging(kernel, &transfer->sums);
    kernel->workspace_bytes = transfer->sums.bytes;
}

/* ---- Running --------------------------------------------------------------------------------- */

typedef struct transfer_job {
    const ct_problem *problem;
    const ct_fused_transfer *transfer;
    const ct_call *call;
    ct_input_fusion input;
    ct_output_fusion output;
    bool loads, finishes; /* with both, a buffer lies between them */
} transfer_job;

typedef struct box {
    int64_t first[CT_AXES], count[CT_AXES];
} box;

static char *element_of(const void *data, convtune_dtype dtype, int64_t offset)
{
    return (char *)data + offset * ct_dtype_bytes(dtype);
}

/* Without a buffer, each of x and y stands in for the other's scratch memory. */
static void move_box(const transfer_job *job, const box *at, ct_part *part, void *buffer)
{
    const ct_fused_transfer *transfer = job->transfer;
    ct_copy x = {(void *)job->call->a, job->problem->x.dtype, .lanes.count = 1};
    ct_copy y = {job->call->out, job->problem->y.dtype, .lanes.count = 1};
    int64_t packed = 1;
    for (int i = 0; i < transfer->rank; packed *= at->count[i++]) {
        const axis *along = &transfer->axes[i];
        x.offset += at->first[i] * along->from, x.bias += at->first[i] * along->input_places;
        y.offset += at->first[i] * along->to, y.bias += at->first[i] * along->output_places;
        if (at->count[i] == 1)
            continue;
        x.rows[x.rank++] = (ct_copy_axis){at->count[i], along->from, buffer ? packed : along->to,
                                          along->input_places};
        y.rows[y.rank++] = (ct_copy_axis){at->count[i], along->to, buffer ? packed : along->from,
                                          along->output_places};
    }
    x.scratch = buffer ? buffer : element_of(y.tensor, y.dtype, y.offset);
    if (buffer || x.tensor != y.tensor || job->output.epilogue.beta != 0)
        y.scratch = buffer ? buffer : element_of(x.tensor, x.dtype, x.offset);
    if (job->loads)
        ct_load_fused(&job->input, &x, NULL);
    if (job->finishes)
        ct_finish_fused(&job->output, &y, part);
}

static void move_through_buffer(const transfer_job *job, const box *item, ct_part *part)
{
    _Alignas(CT_CACHE_LINE) char buffer[BUFFER_BYTES];
    const ct_fused_transfer *transfer = job->transfer;
    box at = *item;
    for (int carried = -1; carried < transfer->rank;) {
        for (int i = 0; i < transfer->rank; i++)
            at.count[i] =
                ct_min(transfer->axes[i].box, item->first[i] + item->count[i] - at.first[i]);
        move_box(job, &at, part, buffer);
        for (carried = 0; carried < transfer->rank; carried++) {
            at.first[carried] += at.count[carried];
            if (at.first[carried] < item->first[carried] + item->count[carried])
                break;
            at.first[carried] = item->first[carried];
        }
    }
}

static void move_item(void *arg, int64_t item, int worker)
{
    (void)worker;
    const transfer_job *job = arg;
    const ct_fused_transfer *transfer = job->transfer;
    box at = {{0}, {0}};
    int64_t first_place = 0, last_place = 0;
    for (int64_t i = 0, rest = item; i < transfer->rank; i++) {
        const axis *along = &transfer->axes[i];
        const int64_t blocks = ct_ceil_div(along->size, along->block);
        at.first[i] = rest % blocks * along->block;
        at.count[i] = ct_min(along->block, along->size - at.first[i]);
        first_place += at.first[i] * along->output_places;
        last_place += (at.first[i] + at.count[i] - 1) * along->output_places;
        rest /= blocks;
    }
    ct_part *part =
        ct_open_part(&transfer->sums, job->call->workspace, item, first_place, last_place);
    if (job->loads && job->finishes)
        move_through_buffer(job, &at, part);
    else
        move_box(job, &at, part, NULL);
}

convtune_status ct_run_fused_transfer(const ct_kernel *kernel, const ct_fused_transfer *transfer,
                                      const ct_call *call, ct_error *error)
{
    const ct_problem *problem = kernel->problem;
    transfer_job job = {problem,
                        transfer,
                        call,
                        ct_input_fusion_of(kernel, call, CT_A),
                        ct_output_fusion_of(kernel, call),
                        .loads = ct_has_prologue(&problem->fusion.prologue[CT_A])};
    job.output.epilogue.alpha = 1;
    job.output.epilogue.features &= ~(unsigned)CT_WITH_ALPHA;
    job.finishes = !ct_only_with(ct_problem_features(problem) | job.output.epilogue.features,
                                 CT_WITH_A_PROLOGUE);
    if (transfer->fetches)
        job.input.fetching = job.output.fetching =
            job.loads && job.finishes ? CT_FETCH_TENSORS : CT_FETCH_ALL;
    if (!job.finishes)
        job.input.scratch_dtype = problem->y.dtype;
    if (!job.loads)
        job.output.scratch_dtype = problem->x.dtype;
    if (transfer->items > 0)
        CT_TRY(ct_parallel_for_workers(kernel, call, transfer->workers, transfer->items, move_item,
                                       &job, error));
    return ct_merge_sums(&transfer->sums, call->workspace, kernel, call, error);
}
