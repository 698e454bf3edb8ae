/* Lists a family's variants for a problem, estimates their cost, and prepares one by name. */
#include "kernels/cuda/tensor/family.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

extern const ct_cuda_module ct_cuda_module_tensor_repack, ct_cuda_module_tensor_reduce;

enum {
    FEWEST_BYTES_PER_SPLIT = 256, /* of the depth */
    /* A warp's instructions for a patch of the output, which test_machine_code.py counts. */
    PATCH_ELEMENTS = 16 * 64,
    VECTOR_PATCH_INSTRUCTIONS = 120,
    ELEMENT_PATCH_INSTRUCTIONS = 500,
    MOST_SPLITS = 1 << 20,
    /* With fewer weights in each tap of a group, nearly all of a tile would be padding. */
    FEWEST_GROUP_WEIGHTS = 64,
};

static bool make_product(const ct_family *family, const ct_problem *problem, bool is_narrow,
                         ct_product *product, ct_error *why)
{
    return ct_make_product(problem, is_narrow ? CT_READ_NARROW : family->reader, product, why) &&
           family->fits(product, why);
}

bool ct_tensor_core_applies(const ct_family *family, const ct_cuda_module *module,
                            ct_device *device, const ct_problem *problem, ct_error *why)
{
    const ct_tensor *filter = &problem->w;
    const convtune_dtype dtype = ct_problem_final_dtype(problem);
    if (problem->x.dtype == CONVTUNE_F32 && !ct_math_allows_tf32(problem->math))
        return ct_decline(why, "multiplies f32 as TF32, which needs math=tf32");
    if (ct_problem_a(problem)->dtype != dtype || ct_problem_b(problem)->dtype != dtype ||
        ct_problem_needs_f64(problem) || !module)
        return ct_decline(why, "needs one type for both inputs and the output, and no f64");
    if (problem->pass == CONVTUNE_WGRAD && problem->has_bias)
        return ct_decline(why, "adds no bias to a filter gradient");
    if (!problem->is_gemm && filter->size[CT_GROUP] > 1 &&
        filter->size[CT_OUTER] * filter->size[CT_CHANNEL] < FEWEST_GROUP_WEIGHTS)
        return ct_decline(why, "the groups are too narrow for tensor cores");
    ct_product product;
    return ct_cuda_module_applies(ct_cuda(device), module, why) &&
           make_product(family, problem, false, &product, why);
}

static int64_t repacked_bytes(const ct_product_operand *operand)
{
    const int64_t bytes = ct_tensor_bytes(&operand->tensor);
    return operand->is_repacked ? ct_round_up(bytes, CT_WORKSPACE_ALIGNMENT) : 0;
}

static int64_t launch_pieces(const ct_product *product)
{
    return ct_min(product->pieces, CT_PIECES_PER_LAUNCH);
}

static double tile_count(const ct_product *product, const ct_product_tile *tile)
{
    return (double)ct_plane_tiles(product, tile) * (double)(product->groups * product->pieces);
}

static int64_t step_bytes(const ct_product *product)
{
    return product->step * ct_dtype_bytes(product->a.tensor.dtype);
}

/* A warp's copies for one step. An element of 16 bits takes both a load and a store. */
static double narrow_copies(const ct_product *product, const ct_product_operand *operand,
                            int extent)
{
    const int bytes = operand->copy_bytes;
    return bytes == 16
               ? 0
               : (double)(extent * step_bytes(product)) / (32 * bytes) * (bytes == 2 ? 2 : 1);
}

/* The busiest SM's tiles, each bound by tensor cores or by L2. Memory's time overlaps with that,
 * but not wholly, so that the least wasteful tile wins where memory is the limit. */
static ct_work product_work(const ct_cuda_device *device, const ct_product *product,
                            const ct_product_tile *tile, int64_t splits)
{
    const ct_rates *rates = &device->base.rates;
    const double area = (double)tile->rows * tile->columns;
    const double steps = ceil((double)product->total_steps / (double)(product->pieces * splits));
    const double element_bytes = splits > 1 ? 4 : (double)ct_dtype_bytes(product->a.tensor.dtype);
    ct_work multiply = {0};
    /* A step of TF32 has half the depth, at half the rate. */
    multiply.count[tile->product_kind] = steps * area * (double)step_bytes(product) / 2;
    const ct_work load = {{
        [CT_CUDA_L2_BYTE] = steps * (tile->rows + tile->columns) * (double)step_bytes(product),
        [CT_MMA_NARROW_COPY] = steps * (narrow_copies(product, &product->a, tile->rows) +
                                        narrow_copies(product, &product->b, tile->columns)),
    }};
    const bool has_vectors = splits > 1 || ct_output_vector_bytes(product);
    const ct_work store = {{
        [CT_CUDA_L2_BYTE] = 2 * area * element_bytes,
        [CT_TENSOR_STORE_INSTRUCTION] =
            area / PATCH_ELEMENTS *
            (has_vectors ? VECTOR_PATCH_INSTRUCTIONS : ELEMENT_PATCH_INSTRUCTIONS),
    }};
    ct_work work = ct_work_overlap(rates, &multiply, &load, 0);
    const ct_work round = ct_work_overlap(rates, &work, &store, tile->hides_stores ? 0 : 1);
    ct_work_add(&work, 1, &store);
    ct_work_add(&work, ceil(tile_count(product, tile) * (double)splits / device->sm_count) - 1,
                &round);

    const double bytes =
        ((double)ct_tensor_bytes(&product->a.tensor) + (double)ct_tensor_bytes(&product->b.tensor) +
         (double)ct_tensor_bytes(ct_problem_out(product->problem))) /
        device->sm_count;
    /* These shares of the two times add up to their hypotenuse. */
    const double angle =
        atan2(bytes * rates->seconds[CT_CUDA_MEMORY_BYTE], ct_work_seconds(rates, &work));
    ct_work_scale(&work, cos(angle));
    work.count[CT_CUDA_MEMORY_BYTE] = bytes * sin(angle);
    return work;
}

static ct_work count_work(const ct_cuda_device *device, const ct_product *product,
                          const ct_product_tile *tile, int64_t splits)
{
    const double units = (double)ct_piece_units(product) * (double)(product->pieces * splits);
    const double bytes = 2 * (double)(repacked_bytes(&product->a) + repacked_bytes(&product->b)) +
                         (splits > 1 ? units * CT_UNIT * sizeof(float) : 0);
    ct_work work = product_work(device, product, tile, splits);
    work.count[CT_CUDA_MEMORY_BYTE] += bytes / device->sm_count;
    work.count[CT_CUDA_LAUNCH] =
        (double)(ct_ceil_div(product->pieces, CT_PIECES_PER_LAUNCH) * (splits > 1 ? 2 : 1) +
                 product->a.is_repacked + product->b.is_repacked);
    return work;
}

static double estimate(const ct_cuda_device *device, const ct_product *product,
                       const ct_product_tile *tile, int64_t splits)
{
    const ct_work work = count_work(device, product, tile, splits);
    return ct_work_seconds(&device->base.rates, &work);
}

static int64_t fewest_splits(const ct_cuda_device *device, const ct_product *product)
{
    const int64_t steps = ct_cuda_longest_tensor_sum(device, product->problem) / product->step;
    return ct_max(ct_ceil_div(product->most_steps, steps), 1);
}

/* The most splits whose tiles fit in this many blocks, and of which none is empty. */
static int64_t splits_to_fill(const ct_product *product, const ct_product_tile *tile,
                              int64_t blocks)
{
    const int64_t splits =
        ct_min((int64_t)((double)blocks / tile_count(product, tile)),
               product->most_steps * step_bytes(product) / FEWEST_BYTES_PER_SPLIT);
    if (splits < 2)
        return 1;
    return ct_ceil_div(product->most_steps, ct_ceil_div(product->most_steps, splits));
}

static ct_variant_name name_of(const ct_product *product, const ct_product_tile *tile,
                               int64_t splits)
{
    ct_variant_name name;
    snprintf(name.text, sizeof name.text, splits > 1 ? "%dx%d%s-split%d" : "%dx%d%s", tile->rows,
             tile->columns, product->reader == CT_READ_NARROW ? "-narrow" : "", (int)splits);
    return name;
}

/* The fewest splits need the least workspace. Two more ways are offered where they may be faster:
 * the best by estimate, and one that fills the SMs with as many blocks as they hold. */
static int list_splits(const ct_cuda_device *device, const ct_product *product,
                       const ct_product_tile *tile, ct_variant_name *names)
{
    const int64_t fewest = fewest_splits(device, product);
    const double unsplit = estimate(device, product, tile, fewest);
    int64_t best = fewest;
    double best_seconds = unsplit;
    for (int64_t halves = 1; halves <= 8; halves++) {
        const int64_t splits = splits_to_fill(product, tile, halves * device->sm_count / 2);
        const double seconds = estimate(device, product, tile, splits);
        if (splits > fewest && seconds < best_seconds) {
            best = splits;
            best_seconds = seconds;
        }
    }
    const int64_t full = splits_to_fill(product, tile, tile->blocks_per_sm * device->sm_count);
    int count = 0;
    names[count++] = name_of(product, tile, fewest);
    if (best != fewest)
        names[count++] = name_of(product, tile, best);
    if (full > fewest && full != best && estimate(device, product, tile, full) < unsplit)
        names[count++] = name_of(product, tile, full);
    return count;
}

static int list_tiles(const ct_family *family, const ct_cuda_device *device,
                      const ct_product *product, ct_variant_name *names)
{
    ct_product_tile tiles[CT_MAX_TILES];
    const int tile_total = family->list_tiles(device, product, tiles);
    int count = 0;
    for (int i = 0; i < tile_total; i++)
        count += list_splits(device, product, &tiles[i], names + count);
    return count;
}

/* Narrow copies save a repack, but slow every step. Which is better is left to the tuner. */
convtune_status ct_tensor_core_list_variants(const ct_family *family, ct_device *device,
                                             const ct_problem *problem, ct_variant_name *names,
                                             int *count, ct_error *error)
{
    ct_product product;
    if (!make_product(family, problem, false, &product, error))
        return CONVTUNE_UNSUPPORTED;
    *count = list_tiles(family, ct_cuda(device), &product, names);
    ct_error why;
    if (family->reads_narrowly && make_product(family, problem, true, &product, &why))
        *count += list_tiles(family, ct_cuda(device), &product, names + *count);
    return CONVTUNE_OK;
}

/* Any split may be asked for, so the variants are no fixed list. Only this reads their names. */
static bool find_variant(const ct_kernel *kernel, ct_tensor_core_state *state, ct_error *why)
{
    const ct_family *family = state->family;
    const bool is_narrow = family->reads_narrowly && strstr(kernel->variant, "-narrow");
    if (!make_product(family, kernel->problem, is_narrow, &state->product, why))
        return false;
    const char *split = strstr(kernel->variant, "-split");
    const long splits = split ? strtol(split + strlen("-split"), NULL, 10) : 1;
    ct_product_tile tiles[CT_MAX_TILES];
    const int count = family->list_tiles(ct_cuda(kernel->device), &state->product, tiles);
    for (int i = 0; i < count && splits <= MOST_SPLITS; i++) {
        if (strcmp(name_of(&state->product, &tiles[i], splits).text, kernel->variant) == 0) {
            state->tile = tiles[i];
            state->splits = splits;
            return true;
        }
    }
    return ct_decline(why, "has no variant %s for this problem and device", kernel->variant);
}

static bool can_split(const ct_cuda_device *device, const ct_tensor_core_state *state,
                      ct_error *why)
{
    const ct_product *product = &state->product;
    if (state->splits < fewest_splits(device, product))
        return ct_decline(why, "a sum this long needs %d splits to be accurate",
                          (int)fewest_splits(device, product));
    const int64_t planes = product->groups * launch_pieces(product) * state->splits;
    if (ct_saturating_mul(ct_plane_tiles(product, &state->tile), planes) > CT_MAX_INDEX)
        return ct_decline_too_large(why, "the product has 2^31 tiles or more");
    if (state->splits > 1 && (ct_piece_units(product) * launch_pieces(product) > CT_MAX_INDEX ||
                              ct_piece_units(product) / product->groups * CT_UNIT >= UINT32_MAX))
        return ct_decline_too_large(why, "the output is too large to split its sums");
    return true;
}

static ct_cuda_function repack_function(const ct_product *product,
                                        const ct_product_operand *operand, bool rounds)
{
    if (!operand->is_repacked)
        return (ct_cuda_function){0};
    const char *kind = rounds ? "tf32" : ct_dtype_bytes(operand->tensor.dtype) == 4 ? "4" : "2";
    if (ct_repack_features(product, operand) & ct_problem_features(product->problem))
        kind = "fused";
    return ct_cuda_function_of(&ct_cuda_module_tensor_repack, CT_REPACK_THREADS, 0,
                               "ct_tensor_repack_%s", kind);
}

static int64_t needed_alignment(const ct_product *product)
{
    const ct_product_operand *a = &product->a, *b = &product->b;
    return ct_max(ct_max(a->is_repacked ? 1 : a->copy_bytes, b->is_repacked ? 1 : b->copy_bytes),
                  ct_output_vector_bytes(product));
}

convtune_status ct_tensor_core_prepare(const ct_family *family, ct_kernel *kernel, ct_error *error)
{
    const ct_problem *problem = kernel->problem;
    ct_tensor_core_state *state = kernel->state;
    const ct_product *product = &state->product;
    state->family = family;
    kernel->traits |= problem->x.dtype == CONVTUNE_F32 ? CT_TF32 : 0;
    if (!find_variant(kernel, state, error) || !can_split(ct_cuda(kernel->device), state, error))
        return CONVTUNE_UNSUPPORTED;
    state->repack_a = repack_function(product, &product->a, false);
    state->repack_b = repack_function(product, &product->b, ct_needs_rounded_b(product));
    if (state->splits > 1)
        state->reduce = ct_cuda_function_of(&ct_cuda_module_tensor_reduce, CT_REDUCE_THREADS,
                                            CT_REDUCE_SHARED_BYTES, "ct_tensor_reduce");

    const int64_t partial_units =
        state->splits > 1 ? ct_piece_units(product) * launch_pieces(product) * state->splits : 0;
    state->b_offset = repacked_bytes(&product->a);
    state->partials_offset = state->b_offset + repacked_bytes(&product->b);
    kernel->workspace_bytes =
        state->partials_offset + partial_units * CT_UNIT * (int64_t)sizeof(float);
    kernel->packed_b_bytes = product->sums_pixels ? 0 : repacked_bytes(&product->b);

    const ct_product_tile *tile = &state->tile;
    const double multiplications = tile_count(product, tile) / (double)product->pieces *
                                   tile->rows * tile->columns *
                                   (double)(product->total_steps * product->step);
    kernel->waste = fmax(2 * multiplications / ct_problem_flops(problem), 1);
    const ct_work work = count_work(ct_cuda(kernel->device), product, tile, state->splits);
    ct_charge(kernel, &work);
    kernel->alignment = needed_alignment(product);
    ct_tensor_core_plan_fusion(kernel);
    return CONVTUNE_OK;
}
