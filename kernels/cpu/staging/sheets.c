/* The kernels of sheets.h. Each has one short loop over a run for each activation. */
#include "kernels/cpu/staging/sheets.h"

#include "kernels/cpu/vector/streaming.h"

#include <math.h>

/* ---- Runs ------------------------------------------------------------------------------------ */

/* `length` vectors of `count` lanes. */
typedef struct run {
    int64_t row, lane, place;
    int64_t length;
    int count;
} run;

CT_INLINE run run_at(const ct_sheet *sheet, int64_t row, int64_t lane)
{
    const int64_t left = sheet->lanes - lane;
    if (sheet->lanes_are_channels)
        return (run){row, lane, sheet->place + lane, sheet->rows, ct_vec_count(left)};
    return (run){row, lane, sheet->place + row * sheet->row_places, ct_max(left / CT_LANES, 1),
                 ct_vec_count(left)};
}

/* Fetches as much of a later sheet as the run has of this one, but in the order of memory. */
CT_OUT_OF_LINE void fetch_ahead(const ct_sheet *sheet, run along)
{
    const ct_rows *operands[] = {&sheet->from, &sheet->to, &sheet->added, &sheet->gate_input};
    const int64_t width = (sheet->lanes + CT_LANES - 1) / CT_LANES * CT_VECTOR_BYTES;
    const bool is_across = sheet->lanes_are_channels;
    const int64_t start = along.lane * CT_REAL_BYTES * (is_across ? sheet->rows : 1);
    const int64_t passed = is_across ? (uint32_t)start / (uint32_t)width : 0;
    const int64_t first_row = along.row + passed;
    for (int i = 0; i < CT_COUNT(operands); i++) {
        const ct_rows *of = operands[i];
        uintptr_t row =
            (uintptr_t)of->data + (uintptr_t)((of->ahead + first_row * of->pitch) * CT_REAL_BYTES);
        int64_t byte = start - passed * width, end = byte + along.length * CT_VECTOR_BYTES;
        for (; of->ahead && end > 0; end -= width, byte = 0) {
            for (; byte < ct_min(end, width); byte += CT_CACHE_LINE)
                ct_prefetch_near(row + (uintptr_t)byte);
            row += (uintptr_t)(of->pitch * CT_REAL_BYTES);
        }
    }
}

/* After the last, its row is the sheet's `rows`. */
CT_INLINE run next_run(const ct_sheet *sheet, run last)
{
    if (sheet->fetches)
        fetch_ahead(sheet, last);
    const int64_t lane = last.lane + CT_LANES * (sheet->lanes_are_channels ? 1 : last.length);
    if (lane < sheet->lanes)
        return run_at(sheet, last.row, lane);
    return run_at(sheet, sheet->lanes_are_channels ? sheet->rows : last.row + 1, 0);
}

/* An operand's way along a run, in bytes. It ends beyond the operand, so it is a number. */
typedef struct cursor {
    uintptr_t at, step;
} cursor;

CT_INLINE cursor cursor_of(const ct_sheet *sheet, const ct_rows *rows, run along)
{
    const int64_t first = along.row * rows->pitch + along.lane;
    const int64_t step = sheet->lanes_are_channels ? rows->pitch : CT_LANES;
    return (cursor){(uintptr_t)rows->data + (uintptr_t)(first * CT_REAL_BYTES),
                    (uintptr_t)(step * CT_REAL_BYTES)};
}

CT_INLINE ct_real *words_at(cursor of)
{
    return (ct_real *)of.at; /* NOLINT(performance-no-int-to-ptr) */
}

CT_INLINE void move_on(cursor *of) { of->at += of->step; }

/* Where masks cost nothing, one loop serves whole and ragged runs. Elsewhere the ragged ones share
 * a loop that takes any activation, and so do all runs where speed matters less than code. */
#ifdef CT_TARGET_AVX512
enum { MASKS_ARE_FREE = true };
#else
enum { MASKS_ARE_FREE = false };
#endif
#if defined(CT_F64) || defined(CT_COMPACT)
enum { HAS_OWN_LOOPS = false };
#else
enum { HAS_OWN_LOOPS = true };
#endif

CT_INLINE ct_vec load_lanes(const ct_real *words, int count)
{
    return MASKS_ARE_FREE ? ct_vec_load_first(words, count)
                          : ct_vec_load_as(CT_REAL, words, 0, count);
}

CT_INLINE ct_vec take(cursor *from, int count)
{
    const ct_vec value = load_lanes(words_at(*from), count);
    move_on(from);
    return value;
}

CT_INLINE void put(cursor *to, ct_vec value, int count)
{
    if (MASKS_ARE_FREE)
        ct_vec_store_first(words_at(*to), value, count);
    else
        ct_vec_store_as(CT_REAL, words_at(*to), 0, value, count);
    move_on(to);
}

/* A run's values of one of the fusion's vectors. */
CT_INLINE ct_vec values_of(const ct_sheet *sheet, run along, const ct_real *vector, ct_real absent)
{
    if (!vector)
        return ct_vec_splat(absent);
    return sheet->lanes_are_channels ? load_lanes(vector + along.place, along.count)
                                     : ct_vec_splat(vector[along.place]);
}

typedef struct norm {
    ct_vec center, scale, shift;
} norm;

CT_INLINE norm norm_of(const ct_sheet *sheet, run along, const ct_norm_vectors *vectors)
{
    return (norm){values_of(sheet, along, vectors->center, 0),
                  values_of(sheet, along, vectors->scale, 1),
                  values_of(sheet, along, vectors->shift, 0)};
}

/* What is constant in one of the loops. */
typedef struct loop_kind {
    convtune_activation activation;
    bool is_shared; /* by all activations, so that one is not constant after all */
} loop_kind;

/* Calls loop(..., kind) with the kind that suits the run, and tells it if the lanes are whole. */
#define OWN_LOOP(activation, loop, ...)                                                            \
    case activation:                                                                               \
        loop(__VA_ARGS__, (loop_kind){activation, false});                                         \
        break;
#define CHOOSE_LOOP(activation, along, loop, ...)                                                  \
    if (!HAS_OWN_LOOPS || (!MASKS_ARE_FREE && (along).count < CT_LANES))                           \
        loop(__VA_ARGS__, (loop_kind){activation, true});                                          \
    else                                                                                           \
        switch (activation) {                                                                      \
            OWN_LOOP(CONVTUNE_IDENTITY, loop, __VA_ARGS__)                                         \
            OWN_LOOP(CONVTUNE_RELU, loop, __VA_ARGS__)                                             \
            OWN_LOOP(CONVTUNE_GELU, loop, __VA_ARGS__)                                             \
            OWN_LOOP(CONVTUNE_SILU, loop, __VA_ARGS__)                                             \
            OWN_LOOP(CONVTUNE_RELU6, loop, __VA_ARGS__)                                            \
            OWN_LOOP(CONVTUNE_LEAKY_RELU, loop, __VA_ARGS__)                                       \
            OWN_LOOP(CONVTUNE_HARDSWISH, loop, __VA_ARGS__)                                        \
        }

CT_INLINE int lanes_in(run along, loop_kind kind)
{
    return MASKS_ARE_FREE || kind.is_shared ? along.count : CT_LANES;
}

CT_INLINE ct_vec activate(loop_kind kind, ct_real slope, ct_vec x)
{
    return kind.is_shared ? ct_vec_activate(kind.activation, slope, x)
                          : ct_vec_activate_inline(kind.activation, slope, x);
}

/* ---- Sums ------------------------------------------------------------------------------------ */

CT_INLINE double *sums_at(const ct_sheet *sheet, run along)
{
    return sheet->part->values + ct_part_step(sheet->part, along.place - sheet->part->first);
}

CT_INLINE ct_vec first_lanes(ct_vec value, int count)
{
    return ct_vec_load_first((const ct_real *)&value, count);
}

CT_OUT_OF_LINE void add_lanes(double *restrict sums, ct_vec terms, int count)
{
    ct_real lanes[CT_LANES];
    ct_vec_store(lanes, terms);
    if (count == CT_LANES)
        for (int lane = 0; lane < CT_LANES; lane++)
            sums[lane] += lanes[lane];
    else
        for (int lane = 0; lane < count; lane++)
            sums[lane] += lanes[lane];
}

CT_INLINE void add_to_sums(const ct_sheet *sheet, run along, double *sums, ct_vec terms)
{
    if (sheet->lanes_are_channels)
        add_lanes(sums, terms, along.count);
    else
        *sums += ct_vec_sum(along.count == CT_LANES ? terms : first_lanes(terms, along.count));
}

typedef struct moments {
    double mean, squares, count;
} moments;

/* By the formula of Chan, Golub and LeVeque, which subtracts no large sums. */
CT_INLINE void merge_moments(double *mean, double *squares, double *count, moments more)
{
    const double total = *count + more.count, distance = more.mean - *mean;
    const double move = distance * (more.count / (total + (total == 0)));
    *mean += move;
    *squares += more.squares + *count * move * distance;
    *count = total;
}

/* Of `count` values, from the sums of their distances to a pivot and of the squares of those. */
CT_INLINE moments moments_around(double pivot, double distances, double squares, double count)
{
    const double offset = distances * (1 / count);
    return (moments){pivot + offset, squares - offset * distances, count};
}

CT_OUT_OF_LINE void merge_lanes(double *restrict means, double *restrict squares,
                                double *restrict counts, const ct_real (*restrict sums)[CT_LANES],
                                run along)
{
    for (int lane = 0; lane < along.count; lane++)
        merge_moments(
            &means[lane], &squares[lane], &counts[lane],
            moments_around(sums[0][lane], sums[1][lane], sums[2][lane], (double)along.length));
}

/* For values whose squares overflow a word. */
CT_OUT_OF_LINE void merge_one_by_one(const ct_sheet *sheet, run along)
{
    const int64_t length = ct_part_length(sheet->part);
    cursor from = cursor_of(sheet, &sheet->to, along);
    for (int64_t i = 0; i < along.length; i++, move_on(&from))
        for (int lane = 0; lane < along.count; lane++) {
            double *sums = sums_at(sheet, along) + (sheet->lanes_are_channels ? lane : 0);
            merge_moments(sums, sums + length, sums + 2 * length,
                          (moments){words_at(from)[lane], 0, 1});
        }
}

/* The median of three of the run's values. Unlike the first value, it is no lone outlier, and
 * unlike the mean, it is known beforehand and leaves a constant channel no variance at all. */
CT_INLINE ct_vec pivot_of(const ct_sheet *sheet, run along, cursor from)
{
    ct_vec three[3];
    CT_UNROLL
    for (int i = 0; i < 3; i++) {
        const uintptr_t index = (uintptr_t)along.length * (uintptr_t)(3 * i + 1) / 8;
        const ct_real *words = words_at((cursor){.at = from.at + index * from.step});
        three[i] = sheet->lanes_are_channels ? load_lanes(words, along.count)
                                             : ct_vec_splat(words[along.count * i / 3]);
    }
    const ct_vec low = ct_vec_min(three[0], three[1]), high = ct_vec_max(three[0], three[1]);
    return ct_vec_max(low, ct_vec_min(high, three[2]));
}

static void sum(const ct_sheet *sheet)
{
    enum { CHAINS = 4 };        /* which hide the latency of adding */
    const int lanes = CT_LANES; /* whose squares may yet be added up */
    const bool has_moments = sheet->part->kind == CT_MOMENTS;
    const int64_t length = ct_part_length(sheet->part);
    for (run along = run_at(sheet, 0, 0); along.row < sheet->rows; along = next_run(sheet, along)) {
        cursor from = cursor_of(sheet, &sheet->to, along);
        const ct_vec pivot = has_moments ? pivot_of(sheet, along, from) : ct_vec_zero();
        ct_vec distances[CHAINS] = {{0}}, squares[CHAINS] = {{0}};
        int64_t left = along.length;
        for (; left >= CHAINS; left -= CHAINS) {
            CT_UNROLL
            for (int i = 0; i < CHAINS; i++) {
                const ct_vec distance = take(&from, along.count) - pivot;
                distances[i] += distance;
                squares[i] = ct_vec_fma(distance, distance, squares[i]);
            }
        }
        for (; left > 0; left--) {
            const ct_vec distance = take(&from, along.count) - pivot;
            distances[0] += distance;
            squares[0] = ct_vec_fma(distance, distance, squares[0]);
        }
        ct_vec distance = (distances[0] + distances[1]) + (distances[2] + distances[3]);
        ct_vec square = (squares[0] + squares[1]) + (squares[2] + squares[3]);
        double *sums = sums_at(sheet, along);
        if (!has_moments) {
            add_to_sums(sheet, along, sums, distance);
            continue;
        }
        if (along.count < CT_LANES)
            distance = first_lanes(distance, along.count),
            square = first_lanes(square, along.count);
        if (ct_vec_lanes(square * (ct_real)lanes == INFINITY)) {
            merge_one_by_one(sheet, along);
        } else if (sheet->lanes_are_channels) {
            ct_real spilled[3][CT_LANES];
            ct_vec_store(spilled[0], pivot);
            ct_vec_store(spilled[1], distance);
            ct_vec_store(spilled[2], square);
            merge_lanes(sums, sums + length, sums + 2 * length, spilled, along);
        } else {
            merge_moments(sums, sums + length, sums + 2 * length,
                          moments_around(pivot[0], ct_vec_sum(distance), ct_vec_sum(square),
                                         (double)(along.length * along.count)));
        }
    }
}

CT_OUT_OF_LINE void merge_arrays(double *restrict means, double *restrict squares,
                                 double *restrict counts, const double *restrict from,
                                 int64_t length, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        merge_moments(&means[i], &squares[i], &counts[i],
                      (moments){from[i], from[length + i], from[2 * length + i]});
}

static void merge(ct_sum_kind kind, double *restrict to, int64_t to_length,
                  const double *restrict from, int64_t from_length, int64_t count)
{
    if (kind == CT_MOMENTS) {
        merge_arrays(to, to + to_length, to + 2 * to_length, from, from_length, count);
        return;
    }
    for (int64_t array = 0; array < (int64_t)kind; array++)
        for (int64_t i = 0; i < count; i++)
            to[array * to_length + i] += from[array * from_length + i];
}

/* ---- The prologue ---------------------------------------------------------------------------- */

/* Bytes ahead that a prologue always fetches. More is no faster, and crowds L1. */
enum { DISTANCE = 2048 };

typedef struct loading {
    cursor from, to, addend;
    norm by;
    ct_vec addend_scale;
    ct_real slope;
    bool has_addend;
} loading;

CT_INLINE void load_run(loading at, run along, loop_kind kind)
{
    const int count = lanes_in(along, kind);
    for (int64_t left = along.length; left > 0; left--) {
        ct_prefetch_near(at.from.at + DISTANCE);
        ct_vec x = ct_vec_fma(at.by.scale, take(&at.from, count) - at.by.center, at.by.shift);
        if (at.has_addend) {
            ct_prefetch_near(at.addend.at + DISTANCE);
            x = ct_vec_fma(at.addend_scale, take(&at.addend, count), x);
        }
        put(&at.to, activate(kind, at.slope, x), count);
    }
}

CT_OUT_OF_LINE void load_runs(const ct_input_fusion *fusion, const ct_sheet *sheet)
{
    for (run along = run_at(sheet, 0, 0); along.row < sheet->rows; along = next_run(sheet, along)) {
        const loading at = {cursor_of(sheet, &sheet->from, along),
                            cursor_of(sheet, &sheet->to, along),
                            cursor_of(sheet, &sheet->added, along),
                            norm_of(sheet, along, &fusion->operands.norm),
                            values_of(sheet, along, fusion->operands.addend_scale, 1),
                            (ct_real)fusion->slope,
                            sheet->added.data != NULL};
        CHOOSE_LOOP(fusion->activation, along, load_run, at, along)
    }
}

/* For channels, in the order of memory. Reading the vectors again for each row costs nothing beside
 * a read from L2, and what no prefetching has brought there comes half as fast again as in runs. */
CT_INLINE void load_rows(const ct_input_fusion *fusion, const ct_sheet *sheet, int64_t lanes,
                         loop_kind kind)
{
    const ct_prologue_operands *vectors = &fusion->operands;
    const ct_real *center = (const ct_real *)vectors->norm.center + sheet->place;
    const ct_real *scale = (const ct_real *)vectors->norm.scale + sheet->place;
    const ct_real *shift = (const ct_real *)vectors->norm.shift + sheet->place;
    const bool has_addend = sheet->added.data != NULL;
    const ct_real *addend_scale =
        has_addend ? (const ct_real *)vectors->addend_scale + sheet->place : NULL;
    const ct_real slope = (ct_real)fusion->slope;
    const run first = {0};
    cursor from = cursor_of(sheet, &sheet->from, first), to = cursor_of(sheet, &sheet->to, first);
    cursor addend = cursor_of(sheet, &sheet->added, first);
    const uintptr_t rows_ahead = 1 + (DISTANCE / CT_REAL_BYTES - 1) / (uint32_t)lanes;
    for (int64_t row = sheet->rows; row > 0;
         row--, move_on(&from), move_on(&to), move_on(&addend)) {
        const uintptr_t from_ahead = from.at + rows_ahead * from.step;
        const uintptr_t addend_ahead = addend.at + rows_ahead * addend.step;
        for (int64_t i = 0; i < lanes; i += CT_LANES) {
            ct_prefetch_near(from_ahead + (uintptr_t)i * CT_REAL_BYTES);
            const ct_vec centered = ct_vec_load(words_at(from) + i) - ct_vec_load(center + i);
            ct_vec x = ct_vec_fma(ct_vec_load(scale + i), centered, ct_vec_load(shift + i));
            if (has_addend) {
                ct_prefetch_near(addend_ahead + (uintptr_t)i * CT_REAL_BYTES);
                x = ct_vec_fma(ct_vec_load(addend_scale + i), ct_vec_load(words_at(addend) + i), x);
            }
            ct_vec_store(words_at(to) + i, activate(kind, slope, x));
        }
    }
}

static void load(const ct_input_fusion *fusion, const ct_sheet *sheet)
{
    const int64_t lanes = sheet->lanes / CT_LANES * CT_LANES;
    /* Runs down a few cache lines are nearly in the order of memory, and have less to do. */
    const bool is_narrow = lanes * CT_REAL_BYTES <= 2 * CT_CACHE_LINE;
    if (!HAS_OWN_LOOPS || !sheet->lanes_are_channels || !fusion->operands.norm.scale || is_narrow) {
        load_runs(fusion, sheet);
        return;
    }
    const run whole = {.count = CT_LANES};
    CHOOSE_LOOP(fusion->activation, whole, load_rows, fusion, sheet, lanes)
    if (lanes == sheet->lanes)
        return;
    ct_sheet rest = *sheet;
    rest.lanes -= lanes, rest.place += lanes, rest.fetches = false;
    rest.from.data = (ct_real *)rest.from.data + lanes;
    rest.to.data = (ct_real *)rest.to.data + lanes;
    rest.added.data = rest.added.data ? (ct_real *)rest.added.data + lanes : NULL;
    load_runs(fusion, &rest);
}

/* ---- Finishing ------------------------------------------------------------------------------- */

typedef struct finishing {
    cursor from, to, residual;
    ct_vec alpha, bias;
    ct_real slope;
    bool has_residual;
} finishing;

CT_OUT_OF_LINE ct_vec bias_of(const ct_output_fusion *fusion, const ct_sheet *sheet, run along)
{
    const ct_epilogue *epilogue = &fusion->epilogue;
    const int64_t step = fusion->bias_step;
    const int64_t first =
        step * (along.place < fusion->channels ? along.place : along.place % fusion->channels);
    if (!sheet->lanes_are_channels)
        return ct_vec_splat((ct_real)ct_load(epilogue->bias_dtype, epilogue->bias, first));
    if (step == 1 && epilogue->bias_dtype == CT_REAL)
        return load_lanes((const ct_real *)epilogue->bias + first, along.count);
    return ct_vec_gather(epilogue->bias_dtype, epilogue->bias, first, step, along.count);
}

CT_INLINE finishing start_finishing(const ct_output_fusion *fusion, const ct_sheet *sheet,
                                    run along)
{
    const ct_epilogue *epilogue = &fusion->epilogue;
    return (finishing){cursor_of(sheet, &sheet->from, along),
                       cursor_of(sheet, &sheet->to, along),
                       cursor_of(sheet, &sheet->added, along),
                       ct_vec_splat((ct_real)epilogue->alpha),
                       epilogue->bias ? bias_of(fusion, sheet, along) : ct_vec_zero(),
                       (ct_real)epilogue->slope,
                       sheet->added.data != NULL};
}

/* What the activation or the gate is applied to. */
CT_INLINE ct_vec take_total(finishing *at, int count)
{
    const ct_vec total = ct_vec_fma(at->alpha, take(&at->from, count), at->bias);
    return at->has_residual ? total + take(&at->residual, count) : total;
}

CT_INLINE void activate_run(finishing at, run along, loop_kind kind)
{
    const int count = lanes_in(along, kind);
    for (int64_t left = along.length; left > 0; left--)
        put(&at.to, activate(kind, at.slope, take_total(&at, count)), count);
}

CT_OUT_OF_LINE void activate_sheet(const ct_output_fusion *fusion, const ct_sheet *sheet)
{
    for (run along = run_at(sheet, 0, 0); along.row < sheet->rows; along = next_run(sheet, along)) {
        const finishing at = start_finishing(fusion, sheet, along);
        CHOOSE_LOOP(fusion->epilogue.activation, along, activate_run, at, along)
    }
}

CT_OUT_OF_LINE ct_vec gate_any(convtune_activation activation, ct_real slope, ct_vec x,
                               ct_vec gradient)
{
    return ct_vec_gate_inline(activation, slope, x, gradient);
}

CT_INLINE void gate_run(finishing at, cursor input, norm by, ct_vec sums[2], run along,
                        loop_kind kind)
{
    const int count = lanes_in(along, kind);
    /* Two sums of products take turns, since a multiply-add takes as long as two vectors do. */
    ct_vec plain = ct_vec_zero(), weighted = ct_vec_zero(), waiting = ct_vec_zero();
    for (int64_t left = along.length; left > 0; left--) {
        const ct_vec total = take_total(&at, count), centered = take(&input, count) - by.center;
        const ct_vec x = ct_vec_fma(by.scale, centered, by.shift);
        const ct_vec gated = kind.is_shared
                                 ? gate_any(kind.activation, at.slope, x, total)
                                 : ct_vec_gate_inline(kind.activation, at.slope, x, total);
        put(&at.to, gated * by.scale, count);
        const ct_vec latest = ct_vec_fma(gated, centered, waiting);
        plain += gated, waiting = weighted, weighted = latest;
    }
    sums[0] = plain, sums[1] = weighted + waiting;
}

CT_OUT_OF_LINE void gate_sheet(const ct_output_fusion *fusion, const ct_sheet *sheet)
{
    for (run along = run_at(sheet, 0, 0); along.row < sheet->rows; along = next_run(sheet, along)) {
        const finishing at = start_finishing(fusion, sheet, along);
        const cursor input = cursor_of(sheet, &sheet->gate_input, along);
        const norm by = norm_of(sheet, along, &fusion->gate_norm);
        ct_vec terms[2] = {{0}};
        CHOOSE_LOOP(fusion->gate_activation, along, gate_run, at, input, by, terms, along)
        if (!fusion->gate_norm.scale)
            continue;
        double *sums = sums_at(sheet, along);
        add_to_sums(sheet, along, sums, terms[0]);
        add_to_sums(sheet, along, sums + ct_part_length(sheet->part), terms[1]);
    }
}

static void add_to_old(const ct_epilogue *epilogue, const ct_sheet *sheet)
{
    const ct_vec alpha = ct_vec_splat((ct_real)epilogue->alpha);
    for (run along = run_at(sheet, 0, 0); along.row < sheet->rows; along = next_run(sheet, along)) {
        cursor from = cursor_of(sheet, &sheet->from, along);
        cursor to = cursor_of(sheet, &sheet->to, along);
        for (int64_t left = along.length; left > 0; left--) {
            const ct_vec old = load_lanes(words_at(to), along.count) * (ct_real)epilogue->beta;
            put(&to, ct_vec_fma(alpha, take(&from, along.count), old), along.count);
        }
    }
}

static void finish(const ct_output_fusion *fusion, const ct_sheet *sheet)
{
    if (fusion->epilogue.beta != 0) { /* which is rare, so it has a pass of its own */
        ct_output_fusion rest = *fusion;
        ct_sheet in_place = *sheet;
        add_to_old(&fusion->epilogue, sheet);
        rest.epilogue.alpha = 1, rest.epilogue.beta = 0;
        in_place.from = sheet->to;
        finish(&rest, &in_place);
        return;
    }
    if (fusion->gate_input)
        gate_sheet(fusion, sheet);
    else
        activate_sheet(fusion, sheet);
}

const ct_sheet_kernels CT_ISA_NAME(ct_sheet_kernels) = {
    &CT_ISA_NAME(ct_staging), CT_LANES, load, finish, sum, merge};
