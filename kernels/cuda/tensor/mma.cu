/* The mma kernels of one type, CT_MMA_TYPE: f16, bf16 or tf32. */
#include "kernels/cuda/tensor/mma.cuh"
#include "kernels/cuda/tensor/mma_tiles.h"

namespace ct {
using tf32 = float;
}

#define DEFINE(type, form, rows, columns, warps, stages, blocks)                                   \
    CT_KERNEL(ct_mma_##type##_##form##_##rows##x##columns, ct_mma_params, 32 * (warps), blocks,    \
              ct::MmaBlock<ct::type, ct::Form::form, rows, columns, warps, stages>::run)
#define EXPAND_AND_DEFINE(...) DEFINE(__VA_ARGS__)
#define DEFINE_TILE(...) EXPAND_AND_DEFINE(CT_MMA_TYPE, __VA_ARGS__)

CT_MMA_TILES(DEFINE_TILE)
#ifdef CT_MMA_HALF
CT_MMA_HALF_TILES(DEFINE_TILE)
#endif
