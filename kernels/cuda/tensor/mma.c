/* cuda.mma: tensor cores through mma.sync, for sm_80 and later. */
#include "kernels/cuda/tensor/family.h"
#include "kernels/cuda/tensor/mma_tiles.h"

extern const ct_cuda_module ct_cuda_module_mma_half, ct_cuda_module_mma_tf32;

typedef struct instance {
    int rows, columns, warps, stages, blocks_per_sm;
    unsigned loops;
} instance;

#define INSTANCE(...) {__VA_ARGS__},
static const instance tf32_instances[] = {CT_MMA_TF32_TILES(INSTANCE)};
static const instance half_instances[] = {CT_MMA_HALF_TILES(INSTANCE)};
#undef INSTANCE

/* NULL for a type that has none. */
static const ct_cuda_module *const modules[CT_DTYPES] = {[CONVTUNE_F32] = &ct_cuda_module_mma_tf32,
                                                         [CONVTUNE_F16] = &ct_cuda_module_mma_half,
                                                         [CONVTUNE_BF16] =
                                                             &ct_cuda_module_mma_half};

unsigned ct_mma_loop(const ct_product *product)
{
    const unsigned form = 1U << (2 * product->a.is_transposed + product->b.is_transposed);
    const int bytes = product->a.copy_bytes;
    return bytes == 16 ? form : bytes == 8 ? CT_BY_EIGHTS(form) : CT_BY_ELEMENTS(form);
}

static int list_tiles(const ct_cuda_device *device, const ct_product *product,
                      ct_product_tile *tiles)
{
    const convtune_dtype dtype = product->a.tensor.dtype;
    const instance *instances = dtype == CONVTUNE_F32 ? tf32_instances : half_instances;
    const int total = dtype == CONVTUNE_F32 ? CT_COUNT(tf32_instances) : CT_COUNT(half_instances);
    int count = 0;
    for (const instance *next = instances; next < instances + total; next++) {
        const int shared_bytes = next->stages * (next->rows + next->columns) * CT_MMA_STEP_BYTES;
        if (!(next->loops & ct_mma_loop(product)) || shared_bytes > device->shared_per_block)
            continue;
        const int blocks = (int)ct_min(
            next->blocks_per_sm, device->shared_per_sm / (shared_bytes + CT_CUDA_RESERVED_SHARED));
        tiles[count++] = (ct_product_tile){
            .rows = next->rows,
            .columns = next->columns,
            .part_rows = next->rows,
            .blocks_per_sm = blocks,
            .product_kind = device->architecture < 90 ? CT_MMA_PRODUCT : CT_MMA_LATE_PRODUCT,
            .hides_stores = blocks > 1,
            .function =
                ct_cuda_function_of(modules[dtype], 32 * next->warps, shared_bytes, "ct_%s_%dx%d",
                                    modules[dtype]->name, next->rows, next->columns),
        };
    }
    return count;
}

/* The fields of a position: see ct_place. */
typedef struct position_layout {
    uint32_t one[CT_SPATIAL]; /* the lowest bit of each field; 0 for an axis with no padding */
    uint32_t guards, sizes;
    int bits;
} position_layout;

static position_layout lay_out_position(const ct_product *product)
{
    position_layout layout = {0};
    for (int i = 0; i < CT_SPATIAL; i++) {
        const ct_phased_window *window = &product->window[i];
        const int64_t reach = ct_window_reach(window);
        if (window->lowest >= 0 && reach < window->size)
            continue;
        /* A coordinate, and a coordinate less the size, must both lie within +-2^width. */
        int width = 0;
        while ((INT64_C(1) << width) < ct_max(reach + 1, window->size - window->lowest))
            width++;
        if (layout.bits + width < 31) {
            layout.one[i] = 1U << layout.bits;
            layout.guards += layout.one[i] << width;
            layout.sizes += layout.one[i] * (uint32_t)window->size;
        }
        layout.bits += width + 1;
    }
    return layout;
}

static bool fits(const ct_product *product, ct_error *why)
{
    return lay_out_position(product).bits <= 31 ||
           ct_decline_too_large(why, "the padded image's coordinates do not fit in 31 bits");
}

/* The span's sizes and strides, in chunks. */
static void count_in_chunks(ct_span *span, bool is_contiguous, int64_t per_chunk, ct_place *steps)
{
    if (is_contiguous && per_chunk > 1) {
        span->size[0] = ct_ceil_div(span->size[0], per_chunk);
        span->stride[0] = per_chunk;
    }
    for (int i = 0; i < CT_DIGITS; i++)
        steps[i].offset = (uint32_t)(span->stride[i] / per_chunk);
}

static ct_mma_operand describe_operand(const ct_product_operand *operand, const void *data)
{
    const int64_t bytes = ct_dtype_bytes(operand->tensor.dtype);
    ct_mma_operand result = {
        .data = data,
        .group_bytes = operand->tensor.stride[CT_GROUP] * bytes,
        .guards = 1U << 31,
        .sizes = 1U << 31,
    };
    ct_span across = operand->across, depth = operand->depth;
    count_in_chunks(&across, operand->is_transposed, operand->copy_bytes / bytes,
                    result.across_step);
    count_in_chunks(&depth, !operand->is_transposed, operand->copy_bytes / bytes,
                    result.depth_step);
    result.last = (int)ct_span_count(&across) - 1;
    result.across_radix = ct_make_radix(across.size);
    result.depth_base = ct_make_divisor(depth.size[0]);
    return result;
}

/* Adds what a pixel, a tap and each piece's first tap do to the image's positions. */
static void describe_image(const ct_product *product, const ct_product_launch *launch,
                           ct_mma_operand *image)
{
    const position_layout layout = lay_out_position(product);
    const ct_product_operand *operand = ct_product_image(product);
    const ct_tensor *tensor = &operand->tensor;
    const int64_t per_chunk = operand->copy_bytes / ct_dtype_bytes(tensor->dtype);
    ct_place *pixel_steps = product->sums_pixels ? image->depth_step : image->across_step;
    ct_place *tap_steps = product->sums_pixels ? image->across_step : image->depth_step;
    image->guards += layout.guards;
    image->sizes += layout.sizes;
    for (int piece = 0; piece < launch->piece_count; piece++)
        image->origin[piece].position = layout.guards;
    for (int i = 0; i < CT_SPATIAL; i++) {
        pixel_steps[i].position = (uint32_t)product->window[i].stride * layout.one[i];
        tap_steps[i + 1].position = (uint32_t)product->window[i].step * layout.one[i];
        for (int piece = 0; piece < launch->piece_count; piece++) {
            const uint32_t first = (uint32_t)launch->pieces[piece].phase[i].taps.source;
            image->origin[piece].offset +=
                first * (uint32_t)(tensor->stride[CT_WIDTH - i] / per_chunk);
            image->origin[piece].position += first * layout.one[i];
        }
    }
}

static void describe_piece(const ct_product *product, const ct_piece *piece, int index,
                           ct_mma_params *params)
{
    ct_mma_piece *result = &params->piece[index];
    result->depth = (int)piece->depth;
    for (int i = 0; i < 2; i++) {
        const int64_t base =
            product->sums_pixels ? product->b.depth.size[i + 1] : piece->phase[i].taps.count;
        result->depth_base[i] = ct_make_divisor(ct_max(base, 1));
    }
    if (product->sums_pixels)
        return;
    const ct_tensor *filter = &product->b.tensor;
    int64_t first_tap = 0;
    for (int i = 0; i < CT_SPATIAL; i++)
        first_tap += piece->phase[i].taps.first * filter->stride[CT_WIDTH - i];
    params->b.origin[index].offset = (uint32_t)(first_tap * ct_dtype_bytes(filter->dtype) / 16);
}

static convtune_status launch_product(const ct_tensor_core_state *state,
                                      const ct_product_launch *launch, ct_error *error)
{
    const ct_product *product = &state->product;
    ct_mma_params params = {
        .order = launch->order,
        .a = describe_operand(&product->a, launch->a),
        .b = describe_operand(&product->b, launch->b),
        .output = launch->output,
        .loop = ct_mma_loop(product),
        .is_bf16 = product->a.tensor.dtype == CONVTUNE_BF16,
    };
    describe_image(product, launch, product->sums_pixels ? &params.b : &params.a);
    for (int piece = 0; piece < launch->piece_count; piece++)
        describe_piece(product, &launch->pieces[piece], piece, &params);
    const ct_cuda_grid grid = {.x = launch->order.tiles};
    return ct_cuda_launch(launch->device, &state->tile.function, grid, &params, launch->stream,
                          error);
}

static const ct_family family = {CT_READ_CHUNKS, true, fits, list_tiles, launch_product};

static bool applies(ct_device *device, const ct_problem *problem, ct_error *why)
{
    if (ct_cuda(device)->architecture < 80)
        return ct_decline(why, "needs sm_80 or later");
    return ct_tensor_core_applies(&family, modules[problem->x.dtype], device, problem, why);
}

CT_TENSOR_CORE_ALGORITHM(mma, 0);
