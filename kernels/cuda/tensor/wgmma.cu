/* The wgmma kernels: one for each tile. */
#include "kernels/cuda/tensor/wgmma.cuh"

#define DEFINE(rows, columns, sharing)                                                             \
    CT_KERNEL(ct_wgmma_##rows##x##columns, ct_wgmma_params, CT_WGMMA_THREADS, 1,                   \
              ct::run_wgmma<rows, columns, sharing>)

CT_WGMMA_TILES(DEFINE)
