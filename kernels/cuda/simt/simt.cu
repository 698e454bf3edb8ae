/* cuda.simt: an implicit GEMM on the ordinary f32 units, for every pass and any strides.
 *
 *                      B: 8 terms by `columns`
 *                    +---------+---------+        A thread owns up to four patches of 4x4 sums in
 *     A: `rows`      | x       | x       |        registers, half a tile apart, so that a warp
 *     by 8 terms     +---------+---------+        reads both operands from shared memory in
 *                    | x       | x       |        16-byte pieces without bank conflicts.
 *                    +---------+---------+
 *
 * Shared memory holds two stages: while one is multiplied, the next is on its way in registers, so
 * a step needs one barrier. Sums leave through shared memory, a quarter of the tile at a time, in
 * whichever direction is contiguous in the output. A split sum goes to the workspace instead. */
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/simt/loaders.cuh"

namespace ct::simt {
namespace {

template <int rows_, int columns_, int thread_rows_, int thread_columns_>
struct Tile {
    static constexpr int rows = rows_, columns = columns_;
    static constexpr int thread_rows = thread_rows_, thread_columns = thread_columns_;
    static constexpr int row_patches = thread_rows / 4, column_patches = thread_columns / 4;
    static constexpr int part_rows = rows / row_patches, part_columns = columns / column_patches;
    static constexpr int threads = part_rows / 4 * (part_columns / 4);

    struct Shared {
        float staging[CT_SIMT_STAGING_FLOATS(rows, columns)];
        Tables<rows> tables;
    };
    static_assert(sizeof(Shared) == CT_SIMT_SHARED_BYTES(rows, columns));
    static_assert(part_rows * part_columns +
                      4 * (part_rows > part_columns ? part_rows : part_columns) <=
                  CT_SIMT_STAGING_FLOATS(rows, columns));
    static_assert(threads >= rows && threads >= CT_SIMT_TERM_BATCH);

    struct Sums {
        float at[thread_rows][thread_columns];
    };

    /* This thread's first row and column. A warp is 4 threads high and 8 wide. */
    static CT_DEVICE int own_row()
    {
        return 4 * static_cast<int>(threadIdx.x % 32 / 8 + threadIdx.x / part_columns * 4);
    }

    static CT_DEVICE int own_column()
    {
        return 4 * static_cast<int>(threadIdx.x % 8 + threadIdx.x % part_columns / 32 * 8);
    }
};

template <class Shape>
CT_DEVICE Share find_share(const ct_simt_params &p)
{
    int number = static_cast<int>(blockIdx.x);
    const int first_column = split_off(number, p.n_tiles) * Shape::columns;
    const int first_row = split_off(number, p.m_tiles) * Shape::rows;
    const int first_term = static_cast<int>(blockIdx.y) * p.split_terms;
    return {number, first_row, first_column, first_term,
            min(p.split_terms, p.k.count - first_term)};
}

template <int count, int distance>
CT_DEVICE void load_fragment(const float *first, float (&fragment)[count])
{
    CT_UNROLL
    for (int patch = 0; patch < count / 4; patch++) {
        const Quad quad = load_shared(as_vector<4>(first + patch * distance));
        CT_UNROLL
        for (int i = 0; i < 4; i++)
            fragment[4 * patch + i] = quad[i];
    }
}

/* `a` and `b` point at this thread's first row and column in a stage. */
template <class Shape>
CT_DEVICE void multiply(const float *a, const float *b, typename Shape::Sums &sums)
{
    CT_UNROLL
    for (int term = 0; term < CT_SIMT_STEP; term++) {
        float left[Shape::thread_rows], right[Shape::thread_columns];
        load_fragment<Shape::thread_rows, Shape::part_rows>(a + term * (Shape::rows + 4), left);
        load_fragment<Shape::thread_columns, Shape::part_columns>(b + term * (Shape::columns + 4),
                                                                  right);
        CT_UNROLL
        for (int i = 0; i < Shape::thread_rows; i++) {
            CT_UNROLL
            for (int j = 0; j < Shape::thread_columns; j += 4)
                add_four_scaled(&sums.at[i][j], left[i], &right[j]);
        }
    }
}

template <class Shape>
CT_DEVICE void add_into(typename Shape::Sums &total, const typename Shape::Sums &part)
{
    CT_UNROLL
    for (int i = 0; i < Shape::thread_rows; i++) {
        CT_UNROLL
        for (int j = 0; j < Shape::thread_columns; j++)
            total.at[i][j] += part.at[i][j];
    }
}

/* Two-level sums set each run of terms aside, since one long f32 sum misses the accuracy bound. */
template <class T, class Shape, bool two_levels, bool fuses>
CT_DEVICE typename Shape::Sums accumulate(const ct_simt_params &p, const Share &share,
                                          typename Shape::Shared *shared)
{
    constexpr int stage_floats = CT_SIMT_STAGE_FLOATS(Shape::rows, Shape::columns);
    constexpr int b_start = CT_SIMT_STEP * (Shape::rows + 4);
    const int id = static_cast<int>(threadIdx.x);
    const SourceA<Shape::rows> a_source = {p, &shared->tables};
    const SourceB<Shape::rows> b_source = {p, &shared->tables, share};
    std::conditional_t<fuses, FusingLoader<Shape::rows, Shape::threads>,
                       Loader<T, Shape::rows, Shape::threads>>
        a(p.a_walk);
    std::conditional_t<fuses, FusingLoader<Shape::columns, Shape::threads>,
                       Loader<T, Shape::columns, Shape::threads>>
        b(p.b_walk);
    typename Shape::Sums sums = {}, finished_runs = {};
    const auto fetch = [&](int term) {
        if constexpr (fuses) {
            a.fetch(a_source, p.a, p.prologue[0], term);
            b.fetch(b_source, p.b, p.prologue[1], term);
        } else {
            a.fetch(a_source, p.a, term);
            b.fetch(b_source, p.b, term);
        }
    };

    fetch(0);
    CT_NO_UNROLL
    for (int term = 0; term < share.terms; term += CT_SIMT_STEP) {
        const int start = (term / CT_SIMT_STEP & 1) * stage_floats;
        const float *const stage = shared->staging + start;
        if constexpr (fuses) {
            a.revise(p.prologue[0], share.group, share.first_row, share.first_term + term);
            b.revise(p.prologue[1], share.group, share.first_column, share.first_term + term);
        }
        a.deposit(start);
        b.deposit(start + b_start);
        if ((term & (CT_SIMT_TERM_BATCH - 1)) == 0 && id < CT_SIMT_TERM_BATCH)
            shared->tables.set_term(p, share, term + CT_SIMT_TERM_BATCH + id);
        __syncthreads();
        /* Past the last term the tables say that nothing exists, so nothing is read. */
        fetch(term + CT_SIMT_STEP);
        if (two_levels && (term & (CT_SIMT_RUN_TERMS - 1)) == 0) {
            add_into<Shape>(finished_runs, sums);
            sums = {};
        }
        multiply<Shape>(stage + Shape::own_row(), stage + b_start + Shape::own_column(), sums);
    }
    if (two_levels)
        add_into<Shape>(sums, finished_runs);
    return sums;
}

CT_DEVICE int64_t partial_pitch(const ct_simt_params &p) { return (p.n.divisor + 3) & ~3U; }

template <class Shape>
CT_DEVICE void store_partials(const ct_simt_params &p, const Share &share,
                              const typename Shape::Sums &sums)
{
    const int64_t matrix = int64_t{blockIdx.y} * p.groups + share.group;
    CT_UNROLL
    for (int i = 0; i < Shape::thread_rows; i++) {
        const int m = share.first_row + Shape::own_row() + i / 4 * Shape::part_rows + i % 4;
        float *const row = p.split.partials + (matrix * p.m.count + m) * partial_pitch(p);
        CT_UNROLL
        for (int j = 0; j < Shape::thread_columns; j += 4) {
            const int n = share.first_column + Shape::own_column() + j / 4 * Shape::part_columns;
            const float *const at = &sums.at[i][j];
            if (m < p.m.count && n < static_cast<int>(p.n.divisor))
                store_global(as_vector<4>(row + n), Quad{{at[0], at[1], at[2], at[3]}});
        }
    }
}

/* Puts this thread's patch of one part of the tile in shared memory, transposed if `along_m`. */
template <class Shape>
CT_DEVICE void stage_part(const typename Shape::Sums &sums, int wanted, bool along_m,
                          float *staging)
{
    /* Single stores, since vectors would tie the sums to neighbouring registers and spill. */
    const int next_row = along_m ? 1 : Shape::part_columns + 4;
    const int next_column = along_m ? Shape::part_rows + 4 : 1;
    float *const patch = staging + Shape::own_row() * next_row + Shape::own_column() * next_column;
    /* Registers cannot be indexed, so the part is picked among unrolled copies. */
    CT_UNROLL
    for (int part = 0; part < Shape::row_patches * Shape::column_patches; part++) {
        if (part != wanted)
            continue;
        const int row = part / Shape::column_patches * 4, column = part % Shape::column_patches * 4;
        CT_UNROLL
        for (int i = 0; i < 16; i++)
            store_shared(patch + i / 4 * next_row + i % 4 * next_column,
                         sums.at[row + i / 4][column + i % 4]);
    }
}

/* Finishes four aligned neighbours, and stores them in one access. */
template <class T>
CT_DEVICE void finish_quad(const ct_cuda_epilogue &epilogue, Quad sums, int offset, int bias_offset,
                           int bias_stride)
{
    Vector<T, 4> *const out = as_vector<4>(static_cast<T *>(epilogue.out) + offset);
    if (epilogue.formula.features) {
        float bias[4];
        CT_UNROLL
        for (int i = 0; i < 4; i++)
            bias[i] = load_bias(epilogue, bias_offset + i * bias_stride);
        apply_epilogue(epilogue, sums.elements, bias, [&](float *old) {
            const Vector<T, 4> stored = load_global(out);
            CT_UNROLL
            for (int i = 0; i < 4; i++)
                old[i] = to_float(stored[i]);
        });
    }
    store_global(out, narrow<T, 4>(sums.elements));
}

/* Finishes a staged part, `count` neighbouring elements to a thread. */
template <class T, class Shape, int count>
CT_DEVICE void drain_part(const ct_simt_params &p, const Share &share, int part,
                          const typename Shape::Shared *shared)
{
    const bool along_m = p.out_walk.along_first;
    const int line_length = along_m ? Shape::part_rows : Shape::part_columns;
    CT_NO_UNROLL
    for (int at = static_cast<int>(threadIdx.x) * count;
         at < Shape::part_rows * Shape::part_columns; at += Shape::threads * count) {
        const int line = along_m ? at / Shape::part_rows : at / Shape::part_columns;
        const int along = at - line * line_length;
        const int row = part / Shape::column_patches * Shape::part_rows + (along_m ? along : line);
        const int n = share.first_column + part % Shape::column_patches * Shape::part_columns +
                      (along_m ? line : along);
        if (share.first_row + row >= p.m.count || n >= static_cast<int>(p.n.divisor))
            continue;
        const auto sums = load_shared(as_vector<count>(shared->staging + at + 4 * line));
        const int offset = load_shared(&shared->tables.out_offsets[row]) + n * p.out_column +
                           share.group * p.out_group;
        const int bias_offset = n * p.bias_column + share.group * p.bias_group;
        if constexpr (count == 1)
            finish(p.epilogue, sums[0], offset, bias_offset);
        else
            finish_quad<T>(p.epilogue, sums, offset, bias_offset, along_m ? 0 : p.bias_column);
    }
}

template <class T, class Shape, bool two_levels, bool fuses = false>
CT_DEVICE void multiply_tile(const ct_simt_params &p)
{
    auto *const shared = reinterpret_cast<typename Shape::Shared *>(shared_memory());
    const Share share = find_share<Shape>(p);
    const int id = static_cast<int>(threadIdx.x);
    if (id < Shape::rows)
        shared->tables.set_row(p, share, id);
    if (id < CT_SIMT_TERM_BATCH)
        shared->tables.set_term(p, share, id);
    __syncthreads();

    const typename Shape::Sums sums = accumulate<T, Shape, two_levels, fuses>(p, share, shared);
    if (p.split.partials) {
        store_partials<Shape>(p, share, sums);
        return;
    }
    CT_NO_UNROLL
    for (int part = 0; part < Shape::row_patches * Shape::column_patches; part++) {
        __syncthreads();
        stage_part<Shape>(sums, part, p.out_walk.along_first, shared->staging);
        __syncthreads();
        if (p.out_walk.is_vector)
            drain_part<T, Shape, 4>(p, share, part, shared);
        else
            drain_part<T, Shape, 1>(p, share, part, shared);
    }
}

/* In f64, since a split's own additions may have used up the accuracy bound. */
CT_DEVICE void reduce(const ct_simt_params &p)
{
    int rest = reduced_output(p.split);
    const int n = split_off(rest, p.n);
    float sum[1];
    if (!add_splits<double, 1>(p.split, rest * partial_pitch(p) + n, sum))
        return;
    const int group = rest / p.m.count;
    const auto row = static_cast<int>(decode(p.m, rest - group * p.m.count).other + p.out_origin);
    finish(p.epilogue, sum[0], row + n * p.out_column + group * p.out_group,
           n * p.bias_column + group * p.bias_group);
}

} // namespace
} // namespace ct::simt

#define KERNEL(type, T, two_levels, rows, columns, thread_rows, thread_columns, blocks)            \
    CT_KERNEL(                                                                                     \
        ct_simt_##type##_##rows##x##columns, ct_simt_params,                                       \
        (rows) / (thread_rows) * ((columns) / (thread_columns)), blocks,                           \
        ct::simt::multiply_tile<T, ct::simt::Tile<rows, columns, thread_rows, thread_columns>,     \
                                two_levels>)

#define KERNELS(rows, columns, thread_rows, thread_columns, blocks, two_level_blocks)              \
    KERNEL(f16, ct::f16, false, rows, columns, thread_rows, thread_columns, blocks)                \
    KERNEL(bf16, ct::bf16, false, rows, columns, thread_rows, thread_columns, blocks)              \
    KERNEL(f32, float, false, rows, columns, thread_rows, thread_columns, blocks)                  \
    KERNEL(f32_long, float, true, rows, columns, thread_rows, thread_columns, two_level_blocks)

CT_SIMT_TILES(KERNELS)
CT_KERNEL(ct_simt_fused, ct_simt_params, CT_SIMT_FUSING_ROWS *CT_SIMT_FUSING_COLUMNS / 64, 2,
          ct::simt::multiply_tile<
              float, ct::simt::Tile<CT_SIMT_FUSING_ROWS, CT_SIMT_FUSING_COLUMNS, 8, 8>, true, true>)
CT_KERNEL(ct_simt_reduce, ct_simt_params, CT_REDUCE_THREADS, 4, ct::simt::reduce)
