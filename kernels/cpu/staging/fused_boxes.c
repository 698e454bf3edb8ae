/* Cuts a fused box into sheets. An operand that does not hold neighbouring words along their lanes
 * passes through a small buffer, which the plain staging functions convert and transpose. */
#include "core/loops.h"
#include "kernels/cpu/staging/prefetch.h"
#include "kernels/cpu/staging/sheets.h"

/* The loops' arrays. The first is the one that is written, whose neighbours become the lanes. */
enum { IN_TARGET, IN_SOURCE, IN_VECTORS };
enum { TO, FROM, ADDED, GATE_INPUT, OPERANDS };
enum {
    BUFFER_UNIT = 1024, /* a square of the widest vectors */
    BUFFER_UNITS = 8,   /* for all operands, on a stack that also holds a family's scratch memory */
    SHEET_BYTES = 16 << 10, /* of each operand: a sheet stays in L1 until it is summed */
    LEAST_ROWS = 16,        /* fill a square, and make up for starting a run across them */
    LEAST_SUMMED_ROWS = 32, /* make up for adding that run to a part */
    FETCHED_LANES = 512,    /* a longer burst of fetches would stall */
    FETCHING_DISTANCE = 4 * FETCHED_LANES, /* along rows */
};

typedef struct operand {
    const void *data; /* NULL if it is not in use */
    convtune_dtype dtype;
    int array;
    bool is_fetched;
    bool is_buffered;
    int64_t buffer; /* where it starts */
} operand;

typedef struct box_walk {
    const ct_sheet_kernels *kernels;
    const ct_input_fusion *input; /* at most one of these two */
    const ct_output_fusion *output;
    ct_part *part;
    operand operands[OPERANDS];
    ct_loop lanes, rows;
    ct_loops outer;
    int64_t sheet_lanes, sheet_rows;
    char *buffers;
} box_walk;

/* ---- One sheet ------------------------------------------------------------------------------- */

static ct_copy copy_of(const box_walk *walk, int index, const int64_t at[CT_LOOP_ARRAYS],
                       const ct_sheet *sheet)
{
    const operand *of = &walk->operands[index];
    return (ct_copy){.tensor = (void *)of->data,
                     .dtype = of->dtype,
                     .scratch = walk->buffers + of->buffer,
                     .offset = at[of->array],
                     .lanes = {sheet->lanes, walk->lanes.stride[of->array], 1, 0},
                     .rank = 1,
                     .rows = {{sheet->rows, walk->rows.stride[of->array], walk->sheet_lanes, 0}}};
}

/* Staging does not mix f64 with narrower types, but a transfer may. */
static void move(const ct_staging *staging, ct_copy copy, bool stores)
{
    if ((copy.dtype == CONVTUNE_F64) == (staging->word == CONVTUNE_F64)) {
        stores ? staging->store(&copy, NULL) : staging->load(&copy);
        return;
    }
    const ct_copy_axis rows = copy.rows[0];
    for (int64_t i = 0; i < rows.count * copy.lanes.count; i++) {
        const int64_t row = i / copy.lanes.count, lane = i % copy.lanes.count;
        const int64_t element = copy.offset + row * rows.tensor + lane * copy.lanes.tensor;
        const int64_t word = row * rows.scratch + lane;
        if (stores)
            ct_store(copy.dtype, copy.tensor, element, ct_load(staging->word, copy.scratch, word));
        else
            ct_store(staging->word, copy.scratch, word, ct_load(copy.dtype, copy.tensor, element));
    }
}

static void fetch(ct_copy copy, int64_t ahead)
{
    ct_runs queue;
    ct_prefetcher prefetcher = ct_prefetcher_in(&queue, 1);
    copy.offset += ahead;
    ct_prefetch_box(&prefetcher, &copy, 0);
    ct_prefetch_lines(&prefetcher, prefetcher.lines);
}

static ct_rows rows_of(const box_walk *walk, int index, const int64_t at[CT_LOOP_ARRAYS],
                       const ct_sheet *sheet, bool is_read)
{
    const operand *of = &walk->operands[index];
    if (!of->data)
        return (ct_rows){0};
    const int64_t pitch = walk->rows.stride[of->array], step = walk->lanes.stride[of->array];
    const bool goes_down = sheet->lanes_are_channels || step != 1;
    const int64_t ahead = !of->is_fetched || !sheet->fetches ? 0
                          : goes_down                        ? walk->sheet_rows * pitch
                                                             : FETCHING_DISTANCE;
    if (!of->is_buffered)
        return (ct_rows){ct_words_after(walk->kernels->staging, of->data, at[of->array]), pitch,
                         ahead};
    const ct_copy copy = copy_of(walk, index, at, sheet);
    if (ahead != 0)
        fetch(copy, ahead);
    if (is_read)
        move(walk->kernels->staging, copy, false);
    return (ct_rows){walk->buffers + of->buffer, walk->sheet_lanes, 0};
}

static void do_sheet(const box_walk *walk, const int64_t at[CT_LOOP_ARRAYS], ct_sheet *sheet)
{
    const ct_sheet_kernels *kernels = walk->kernels;
    const operand *to = &walk->operands[TO];
    const bool writes = walk->input || walk->output, is_in_place = !walk->operands[FROM].data;
    const bool has_beta = walk->output && walk->output->epilogue.beta != 0;
    sheet->place = at[IN_VECTORS];
    sheet->fetches = to->is_fetched || walk->operands[FROM].is_fetched;
    sheet->to = rows_of(walk, TO, at, sheet, is_in_place || has_beta);
    sheet->from = is_in_place ? sheet->to : rows_of(walk, FROM, at, sheet, true);
    sheet->from.ahead *= !is_in_place;
    sheet->added = rows_of(walk, ADDED, at, sheet, true);
    sheet->gate_input = rows_of(walk, GATE_INPUT, at, sheet, true);
    if (walk->input)
        kernels->load(walk->input, sheet);
    else if (walk->output)
        kernels->finish(walk->output, sheet);
    if (writes && to->is_buffered)
        move(kernels->staging, copy_of(walk, TO, at, sheet), true);
    if (!walk->part || walk->part->kind == CT_GATE_SUMS)
        return;
    if (writes) { /* the sums are of the values as they were stored */
        sheet->fetches = false;
        sheet->to = rows_of(walk, TO, at, sheet, to->dtype != kernels->staging->word);
    }
    kernels->sum(sheet);
}

/* ---- The box --------------------------------------------------------------------------------- */

static void do_plane(const box_walk *walk, const int64_t origin[CT_LOOP_ARRAYS])
{
    const ct_loop *lanes = &walk->lanes, *rows = &walk->rows;
    ct_sheet sheet = {.lanes_are_channels = lanes->stride[IN_VECTORS] != 0,
                      .row_places = rows->stride[IN_VECTORS],
                      .part = walk->part};
    for (int64_t row = 0; row < rows->count; row += walk->sheet_rows)
        for (int64_t lane = 0; lane < lanes->count; lane += walk->sheet_lanes) {
            int64_t at[CT_LOOP_ARRAYS];
            for (int array = 0; array < CT_LOOP_ARRAYS; array++)
                at[array] = origin[array] + row * rows->stride[array] + lane * lanes->stride[array];
            sheet.rows = ct_min(walk->sheet_rows, rows->count - row);
            sheet.lanes = ct_min(walk->sheet_lanes, lanes->count - lane);
            do_sheet(walk, at, &sheet);
        }
}

static void do_planes(const box_walk *walk, int level, const int64_t origin[CT_LOOP_ARRAYS])
{
    if (level < 0) {
        do_plane(walk, origin);
        return;
    }
    const ct_loop *loop = &walk->outer.at[level];
    for (int64_t i = 0; i < loop->count; i++) {
        int64_t at[CT_LOOP_ARRAYS];
        for (int array = 0; array < CT_LOOP_ARRAYS; array++)
            at[array] = origin[array] + i * loop->stride[array];
        do_planes(walk, level - 1, at);
    }
}

/* Removes the innermost loop that steps by at most `places` through the vectors. One that steps
 * through neighbours in the source goes first if it `transposes`. */
static ct_loop take_loop(ct_loops *loops, int64_t places, bool transposes)
{
    int found = -1;
    for (int i = 0; i < loops->count; i++)
        if (loops->at[i].stride[IN_VECTORS] <= places && (places > 1 || !loops->at[i].tag) &&
            (found < 0 || (transposes && loops->at[i].stride[IN_SOURCE] == 1)))
            found = i;
    if (found < 0)
        return (ct_loop){.count = 1};
    const ct_loop taken = loops->at[found];
    loops->count--;
    for (int i = found; i < loops->count; i++)
        loops->at[i] = loops->at[i + 1];
    return taken;
}

static void choose_sheets(box_walk *walk)
{
    const convtune_dtype word = walk->kernels->staging->word;
    walk->lanes = take_loop(&walk->outer, 1, false);
    const bool lanes_are_channels = walk->lanes.stride[IN_VECTORS] != 0;
    const bool transposes = walk->operands[FROM].data && walk->lanes.stride[IN_SOURCE] != 1;
    walk->rows = take_loop(&walk->outer, lanes_are_channels ? 0 : INT64_MAX, transposes);
    int buffers = 0;
    for (operand *of = walk->operands; of < walk->operands + OPERANDS; of++) {
        const bool has_gaps = walk->lanes.count > 1 && walk->lanes.stride[of->array] != 1;
        of->is_buffered = of->data && (of->dtype != word || has_gaps);
        buffers += of->is_buffered;
    }
    const int64_t bytes = buffers ? BUFFER_UNITS / buffers * BUFFER_UNIT : SHEET_BYTES;
    for (int64_t index = 0, used = 0; index < OPERANDS; used += walk->operands[index++].is_buffered)
        walk->operands[index].buffer = used * bytes;
    const int64_t words = bytes / ct_dtype_bytes(word);
    const bool goes_by_rows = !lanes_are_channels || (walk->input && !walk->part && !buffers);
    const int64_t least_rows = goes_by_rows && !transposes ? 1
                               : walk->part && !buffers    ? LEAST_SUMMED_ROWS
                                                           : LEAST_ROWS;
    const bool fetches = walk->operands[TO].is_fetched || walk->operands[FROM].is_fetched;
    const int64_t most_lanes = ct_min(words / least_rows, CT_LONGEST_RUN * walk->kernels->lanes);
    walk->sheet_lanes =
        ct_min(walk->lanes.count,
               fetches && !lanes_are_channels ? ct_min(most_lanes, FETCHED_LANES) : most_lanes);
    const bool cuts_rows = least_rows == 1 && walk->sheet_lanes < walk->lanes.count;
    walk->sheet_rows = cuts_rows ? 1 : ct_min(words / walk->sheet_lanes, CT_LONGEST_RUN);
}

/* The target is the copy's scratch memory if it `loads`, and else its tensor. False if the box is
 * empty. */
static bool walk_box(box_walk *walk, const ct_copy *copy, bool loads)
{
    /* The bias and the part start anew with each sample, so that axis is never merged. */
    const int64_t channels = walk->output ? walk->output->channels
                             : walk->part ? walk->part->all_channels
                                          : INT64_MAX;
    walk->outer.count = 0;
    for (int i = -1; i < copy->rank; i++) {
        const ct_copy_axis *axis = i < 0 ? &copy->lanes : &copy->rows[i];
        const int64_t scratch = !copy->scratch ? 0 : i < 0 ? 1 : axis->scratch;
        if (axis->count == 0)
            return false;
        ct_loops_insert(&walk->outer, (ct_loop){axis->count,
                                                {loads ? scratch : axis->tensor,
                                                 loads ? axis->tensor : scratch, axis->bias},
                                                .tag = axis->bias >= channels});
    }
    ct_loops_merge(&walk->outer);
    choose_sheets(walk);
    _Alignas(CT_CACHE_LINE) char buffers[BUFFER_UNITS * BUFFER_UNIT];
    walk->buffers = buffers;
    const int64_t origin[] = {loads ? 0 : copy->offset, loads ? copy->offset : 0, copy->bias};
    do_planes(walk, walk->outer.count - 1, origin);
    walk->buffers = NULL;
    return true;
}

static void write_zeros(const ct_copy *copy, int64_t word_bytes)
{
    int64_t index[CT_COPY_RANK] = {0}, word = copy->lanes.count;
    for (int carried = -1; carried < copy->rank;) {
        memset((char *)copy->scratch + word * word_bytes, 0, (size_t)(copy->zeros * word_bytes));
        for (carried = 0; carried < copy->rank; index[carried++] = 0) {
            const ct_copy_axis *rows = &copy->rows[carried];
            word += rows->scratch;
            if (++index[carried] < rows->count)
                break;
            word -= rows->count * rows->scratch;
        }
    }
}

void ct_load_fused(const ct_input_fusion *fusion, const ct_copy *copy, ct_part *part)
{
    const bool fetches = fusion->fetching != CT_FETCH_NOTHING;
    box_walk walk = {
        fusion->kernels, .input = fusion, .part = part,
        .operands = {
            [TO] = {copy->scratch, fusion->scratch_dtype, IN_TARGET,
                    .is_fetched = fusion->fetching == CT_FETCH_ALL},
            [FROM] = {copy->tensor, copy->dtype, IN_SOURCE, .is_fetched = fetches},
            [ADDED] = {fusion->operands.addend, copy->dtype, IN_SOURCE, .is_fetched = fetches}}};
    if (walk_box(&walk, copy, true) && copy->zeros > 0)
        write_zeros(copy, ct_dtype_bytes(fusion->scratch_dtype));
}

void ct_finish_fused(const ct_output_fusion *fusion, const ct_copy *copy, ct_part *part)
{
    const bool writes = copy->scratch || ct_changes_sums(fusion);
    const bool fetches = fusion->fetching != CT_FETCH_NOTHING;
    box_walk walk = {
        fusion->kernels, .output = writes ? fusion : NULL, .part = part,
        .operands = {
            [TO] = {copy->tensor, copy->dtype, IN_TARGET, .is_fetched = fetches},
            [FROM] = {copy->scratch, fusion->scratch_dtype, IN_SOURCE,
                      .is_fetched = fusion->fetching == CT_FETCH_ALL},
            [ADDED] = {fusion->residual, copy->dtype, IN_TARGET, .is_fetched = fetches},
            [GATE_INPUT] = {fusion->gate_input, copy->dtype, IN_TARGET, .is_fetched = fetches}}};
    if (writes || part)
        walk_box(&walk, copy, false);
}

void ct_sum_box(const ct_sheet_kernels *kernels, const ct_copy *copy, ct_part *part)
{
    ct_copy in_place = *copy;
    in_place.scratch = NULL;
    ct_finish_fused(&(ct_output_fusion){.kernels = kernels}, &in_place, part);
}
