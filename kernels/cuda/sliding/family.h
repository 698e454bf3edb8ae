/* What the sliding families share on the host: choosing a tile and a grid, and launching. */
#pragma once

#include "kernels/cuda/fusion.h"
#include "kernels/cuda/sliding/geometry.h"

/* A variant names how much of an SM's shared memory a tile takes: up to a sixth, a third, a half or
 * all. Larger tiles stage less halo, and smaller ones let more blocks overlap. */
#define CT_TILE_SIZES(prefix) prefix "small", prefix "medium", prefix "large", prefix "huge",
enum { CT_TILE_SIZE_COUNT = 4, CT_ANY_TILE_SIZE = -1 };

/* The f32 additions between a part of a filter gradient and the output: see add_splits(). */
enum { CT_PART_ADDITIONS = CT_PART_RUN + 1 + CT_REDUCE_MOST_SHARES };

/* What one block needs and does for one tile. */
typedef struct ct_tile_cost {
    int64_t shared_bytes;
    int warps;
    int portions;    /* blocks that share a set's filter gradient, each staging the same tile */
    int block_parts; /* partial filter gradients that a block adds to */
    int most_tiles;  /* for one block: beyond it a sum is too long, or nothing more is saved */
    ct_work work;    /* of the SM's busiest unit, but for the tensor cores */
    double bytes;    /* to and from global memory, once for all portions */
    double products;
} ct_tile_cost;

typedef struct ct_sliding_state {
    const ct_rates *rates;
    ct_axis axes[CT_SPATIAL];
    ct_sliding_params params;
    ct_cuda_function function, pack, reduce;
    ct_cuda_tallies tallies;
    ct_cuda_grid grid, pack_grid;
    bool is_wgrad;

    /* The family sets these for ct_sliding_choose_tile(). */
    bool is_planar, uses_tensor_cores;
    int row_unit, column_unit; /* a tile's sides are multiples of these */
    int longest_run;
    int set_images;
    int64_t longest_sum;      /* see ct_cuda_longest_sum() and ct_cuda_longest_tensor_sum() */
    int most_warps, sm_warps; /* in a block and on an SM, as the registers allow */
    const void *shape;
    /* Completes `params` for its tile_rows and tile_columns, with about this many warps. It may
     * change set_images. */
    ct_tile_cost (*fit)(struct ct_sliding_state *state, int warps);
} ct_sliding_state;

/* Starts kernel->state. `kinds` is NULL if no axis is folded or unfolded, and `longest_run` is
 * 0 for a family that lists no runs. */
convtune_status ct_sliding_begin(ct_kernel *kernel, const ct_axis_kind *kinds, int longest_run,
                                 ct_error *error);

/* The piece in which a tensor moves, or CT_CHUNKED. Asks for the alignment which that needs. */
int ct_sliding_piece(ct_kernel *kernel, const ct_tensor *tensor);

/* For applies(): whether tensor cores may multiply these types, and can reach the channels. */
bool ct_sliding_suits_tensor_cores(const ct_problem *problem, ct_error *why);

/* Completes the state with the best tile of one of the CT_TILE_SIZES, or of CT_ANY_TILE_SIZE. */
convtune_status ct_sliding_choose_tile(ct_kernel *kernel, int tile_size, ct_error *error);

/* The fewest warps, up to `warps`, that finish the jobs in as few rounds. */
int ct_balance_warps(int64_t jobs, int warps);

/* The staged pixels of all of a box's planes. */
double ct_staged_pixels(const ct_staged_box *box);

/* About how many of the source's staged pixels are no padding, in the average tile. */
double ct_fetched_pixels(const ct_sliding_params *params);

convtune_status ct_sliding_load(ct_kernel *kernel, ct_error *error);
convtune_status ct_sliding_run(const ct_kernel *kernel, const ct_call *call, ct_error *error);
convtune_status ct_sliding_pack(const ct_kernel *kernel, const ct_call *call, void *packed,
                                ct_error *error);

/* Defines ct_cuda_FAMILY from FAMILY_applies() and prepare_FAMILY(), with these features of a
 * fusion. */
#define CT_SLIDING_ALGORITHM(family, names, fusion)                                                \
    const ct_algorithm ct_cuda_##family = {                                                        \
        .name = "cuda." #family,                                                                   \
        .version = 3,                                                                              \
        .device_kind = "cuda",                                                                     \
        .features = CT_BASIC_EPILOGUE | (fusion),                                                  \
        .traits = CT_DETERMINISTIC,                                                                \
        .state_bytes = sizeof(ct_sliding_state),                                                   \
        .applies = family##_applies,                                                               \
        .variants = (names),                                                                       \
        .prepare = prepare_##family,                                                               \
        .load = ct_sliding_load,                                                                   \
        .run = ct_sliding_run,                                                                     \
        .pack = ct_sliding_pack,                                                                   \
    }
