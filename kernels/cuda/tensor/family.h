/* What the mma and wgmma families share on the host: variants, workspace, and the launches around
 * a product. A variant is a tile, optionally with narrow copies and a split of the depth: 128x64,
 * 128x64-split8 or 128x128-narrow-split8. */
#pragma once

#include "kernels/cuda/fusion.h"
#include "kernels/cuda/tensor/product.h"

enum { CT_MAX_TILES = 12 };

typedef struct ct_product_tile {
    int rows, columns;
    int part_rows; /* that one TileWriter holds */
    int blocks_per_sm;
    int product_kind;  /* of work */
    bool hides_stores; /* one tile is stored while another is multiplied */
    ct_cuda_function function;
} ct_product_tile;

typedef struct ct_tensor_core_state ct_tensor_core_state;

/* One launch of a product, for up to CT_PIECES_PER_LAUNCH pieces. */
typedef struct ct_product_launch {
    const ct_cuda_device *device;
    const void *a, *b; /* after any repack */
    void *stream;
    int piece_count;
    ct_piece pieces[CT_PIECES_PER_LAUNCH];
    ct_tile_order order;
    ct_output output;
} ct_product_launch;

typedef struct ct_family {
    ct_reader reader;
    bool reads_narrowly; /* too, in variants of their own */
    bool (*fits)(const ct_product *product, ct_error *why);
    /* Gives up to CT_MAX_TILES. */
    int (*list_tiles)(const ct_cuda_device *device, const ct_product *product,
                      ct_product_tile *tiles);
    convtune_status (*launch)(const ct_tensor_core_state *state, const ct_product_launch *launch,
                              ct_error *error);
} ct_family;

/* A kernel's state. The workspace holds the repacked a, the repacked b, the partial sums,
 * and then any tallies. */
struct ct_tensor_core_state {
    const ct_family *family;
    ct_product product;
    ct_product_tile tile;
    int64_t splits;
    int64_t b_offset, partials_offset;
    ct_cuda_function repack_a, repack_b, reduce;
    ct_output_sums sums;
    ct_cuda_tallies tallies;
};

/* Tiles in one group of one piece. */
static inline int64_t ct_plane_tiles(const ct_product *product, const ct_product_tile *tile)
{
    return ct_ceil_div(product->rows, tile->rows) * ct_ceil_div(product->columns, tile->columns);
}

/* Units of partial sums in one split of one piece. */
static inline int64_t ct_piece_units(const ct_product *product)
{
    return product->groups * product->rows * ct_ceil_div(product->columns, CT_UNIT);
}

/* ---- The parts of a ct_algorithm: variants.c and run.c ------------------------------------- */

/* `module` is NULL if the family has none for the type of x. */
bool ct_tensor_core_applies(const ct_family *family, const ct_cuda_module *module,
                            ct_device *device, const ct_problem *problem, ct_error *why);
convtune_status ct_tensor_core_list_variants(const ct_family *family, ct_device *device,
                                             const ct_problem *problem, ct_variant_name *names,
                                             int *count, ct_error *error);
convtune_status ct_tensor_core_prepare(const ct_family *family, ct_kernel *kernel, ct_error *error);
convtune_status ct_tensor_core_load(ct_kernel *kernel, ct_error *error);
convtune_status ct_tensor_core_run(const ct_kernel *kernel, const ct_call *call, ct_error *error);
convtune_status ct_tensor_core_pack_b(const ct_kernel *kernel, const ct_call *call, void *packed_b,
                                      ct_error *error);

/* Defines ct_cuda_NAME from its file's `family` and applies(). */
#define CT_TENSOR_CORE_ALGORITHM(NAME, own_traits)                                                 \
    static convtune_status list_variants(ct_device *device, const ct_problem *problem,             \
                                         ct_variant_name *names, int *count, ct_error *error)      \
    {                                                                                              \
        return ct_tensor_core_list_variants(&family, device, problem, names, count, error);        \
    }                                                                                              \
    static convtune_status prepare(ct_kernel *kernel, ct_error *error)                             \
    {                                                                                              \
        return ct_tensor_core_prepare(&family, kernel, error);                                     \
    }                                                                                              \
    const ct_algorithm ct_cuda_##NAME = {                                                          \
        .name = "cuda." #NAME,                                                                     \
        .version = 4,                                                                              \
        .device_kind = "cuda",                                                                     \
        .features = CT_BASIC_EPILOGUE | CT_WITH_FUSION,                                            \
        .traits = CT_DETERMINISTIC | (own_traits),                                                 \
        .state_bytes = sizeof(ct_tensor_core_state),                                               \
        .applies = applies,                                                                        \
        .list_variants = list_variants,                                                            \
        .prepare = prepare,                                                                        \
        .load = ct_tensor_core_load,                                                               \
        .run = ct_tensor_core_run,                                                                 \
        .pack = ct_tensor_core_pack_b,                                                             \
    }

/* The main loop that cuda.mma runs for a product: see mma_tiles.h. */
unsigned ct_mma_loop(const ct_product *product);

/* ---- fusion.c -------------------------------------------------------------------------------- */

/* The features that the repack of this operand of the product can do. */
unsigned ct_repack_features(const ct_product *product, const ct_product_operand *operand);

/* How a repack's threads lie: neighbouring units, and then a run of neighbouring pixels. */
typedef struct ct_repack_shape {
    int64_t units, pixels, together, run, turns;
} ct_repack_shape;

ct_repack_shape ct_repack_shape_of(const ct_product *product, const ct_product_operand *operand);

/* Drops the features that this variant cannot do, and plans the rest. It ends prepare(). */
void ct_tensor_core_plan_fusion(ct_kernel *kernel);

/* For a launch of a forward pass or a data gradient, whose pieces start at `first_piece`. */
void ct_fuse_into_output(const ct_tensor_core_state *state, const ct_call *call,
                         int64_t first_piece, ct_output *output);

/* ---- output.c -------------------------------------------------------------------------------- */

/* See ct_output.vector_bytes. */
int ct_output_vector_bytes(const ct_product *product);

/* The caller's tensor, for the launch's pieces. */
ct_output ct_final_output(const ct_product *product, const ct_call *call,
                          const ct_product_launch *launch);

/* Partial sums, in the layout of ct_reduce_params. */
ct_output ct_partial_output(const ct_product *product, void *partials, int piece_count);
