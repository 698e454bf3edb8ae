/* cuda.wgmma: tensor cores through wgmma and TMA, for sm_90. */
#include "kernels/cuda/tensor/family.h"
#include "kernels/cuda/tensor/tensor_map.h"
#include "kernels/cuda/tensor/wgmma_params.h"

extern const ct_cuda_module ct_cuda_module_wgmma;

#define TILE(tile_rows, tile_columns, sharing)                                                     \
    {.rows = (tile_rows),                                                                          \
     .columns = (tile_columns),                                                                    \
     .part_rows = (tile_rows) / (sharing),                                                         \
     .blocks_per_sm = 1,                                                                           \
     .product_kind = CT_WGMMA_PRODUCT,                                                             \
     .hides_stores = (sharing) == 1,                                                               \
     .function = {.module = &ct_cuda_module_wgmma,                                                 \
                  .name = "ct_wgmma_" #tile_rows "x" #tile_columns,                                \
                  .threads = CT_WGMMA_THREADS,                                                     \
                  .shared_bytes = CT_WGMMA_SHARED_BYTES,                                           \
                  .registers = CT_WGMMA_REGISTERS}},
static const ct_product_tile all_tiles[] = {CT_WGMMA_TILES(TILE)};
#undef TILE
_Static_assert(CT_COUNT(all_tiles) <= CT_MAX_TILES, "too many tiles");

static int list_tiles(const ct_cuda_device *device, const ct_product *product,
                      ct_product_tile *tiles)
{
    (void)device;
    (void)product;
    memcpy(tiles, all_tiles, sizeof all_tiles);
    return CT_COUNT(all_tiles);
}

static bool fits(const ct_product *product, ct_error *why)
{
    if (ct_needs_rounded_b(product) && product->sums_pixels &&
        !(product->b.is_planar && ct_tma_may_round(product->problem)))
        return ct_decline(why,
                          "takes a TF32 filter gradient only in an NCHW 1x1 layer with math=fast");
    return product->is_pointwise || ct_im2col_fits(product, why);
}

static void describe_windows(const ct_product *product, const ct_product_launch *launch,
                             ct_wgmma_params *params)
{
    const int64_t slabs = ct_ceil_div(product->tap_width, product->step);
    int64_t pixels[CT_SPATIAL], tap_stride = 1;
    for (int i = 0; i < CT_SPATIAL; i++) {
        const ct_phased_window *window = &product->window[i];
        pixels[i] = window->pixels;
        params->lower[i] = (int)window->lowest;
        params->stride[i] = (int)window->stride;
        params->offset_step[i] = (int)window->step;
        params->tap_step[i] = window->most_taps > 1 ? (int)(window->tap_step * tap_stride) : 0;
        for (int piece = 0; piece < launch->piece_count; piece++) {
            const ct_phase *phase = &launch->pieces[piece].phase[i];
            params->piece[piece].first_offset[i] = (int)(phase->taps.source - window->lowest);
            params->piece[piece].first_tap += (int)(phase->taps.first * tap_stride);
        }
        tap_stride *= product->problem->w.size[CT_WIDTH - i];
    }
    params->pixels = ct_make_radix(pixels);
    for (int piece = 0; piece < launch->piece_count; piece++) {
        const ct_phase *phase = launch->pieces[piece].phase;
        /* A pointwise filter gradient has no taps, and its steps count pixels. */
        const int64_t sizes[] = {product->is_pointwise ? product->most_steps : slabs,
                                 phase[0].taps.count, phase[1].taps.count};
        params->piece[piece].taps = ct_make_radix(sizes);
    }
}

/* The depth of an NCHW filter gradient is the slabs of a plane, and then images. */
static void take_images_as_taps(const ct_product *product, ct_wgmma_params *params)
{
    const int64_t *size = product->b.depth.size;
    params->taps_are_images = true;
    params->tap_step[0] = 1;
    params->piece[0].taps =
        ct_make_radix((const int64_t[]){ct_ceil_div(size[0], product->step), size[3], 1});
}

static convtune_status launch_product(const ct_tensor_core_state *state,
                                      const ct_product_launch *launch, ct_error *error)
{
    const ct_product *product = &state->product;
    const ct_map_shape a = ct_operand_shape(product, &product->a, state->tile.rows);
    const ct_map_shape b = ct_operand_shape(product, &product->b, state->tile.columns);
    ct_wgmma_params params = {
        .order = launch->order,
        .dtype = product->a.tensor.dtype,
        .slab = (int)product->step,
        .padded_plane = ct_make_divisor(product->a.across.size[0]),
        .transpose_a = product->a.is_transposed,
        .transpose_b = product->b.is_transposed,
        .gather_a = a.is_im2col,
        .gather_b = b.is_im2col,
        .spatial = product->problem->rank,
        .group_channels = (int)ct_product_image(product)->tensor.size[CT_CHANNEL],
        .last_b_slab = (int)((product->columns - 1) / product->step),
        .output = launch->output,
    };
    if (product->b.is_planar)
        take_images_as_taps(product, &params);
    else
        describe_windows(product, launch, &params);
    CT_TRY(ct_encode_map(launch->device, &a, launch->a, &params.a_map, error));
    CT_TRY(ct_encode_map(launch->device, &b, launch->b, &params.b_map, error));
    const ct_cuda_grid grid = {.x = ct_min(launch->order.tiles, launch->device->sm_count)};
    return ct_cuda_launch(launch->device, &state->tile.function, grid, &params, launch->stream,
                          error);
}

static const ct_family family = {CT_READ_BOXES, false, fits, list_tiles, launch_product};

static bool applies(ct_device *device, const ct_problem *problem, ct_error *why)
{
    if (ct_cuda(device)->architecture != 90)
        return ct_decline(why, "needs sm_90");
    const ct_cuda_driver *driver = ct_cuda(device)->driver;
    if (!driver->cuTensorMapEncodeTiled || !driver->cuTensorMapEncodeIm2col)
        return ct_decline(why, "the driver cannot encode tensor maps");
    return ct_tensor_core_applies(&family, &ct_cuda_module_wgmma, device, problem, why);
}

CT_TENSOR_CORE_ALGORITHM(wgmma, CT_EXPERIMENTAL);
