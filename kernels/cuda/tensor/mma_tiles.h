/* The instantiations of the mma kernel, for both the kernels and their host code. */
#pragma once

/* A form says of a, then b, whether its depth is contiguous (n) or it is transposed (t):
 *
 *     nn  forward, GEMM nt        tt  filter gradient, GEMM tn
 *     nt  data gradient, GEMM nn  tn  GEMM tt
 *
 * Form, rows, columns, warps, stages, and the blocks that an SM has registers for. A kernel takes
 * a second or two to compile, so each type and form has only the tiles that can win. */
/* clang-format off */
#define CT_MMA_TILES(X)                                                                            \
    X(nn, 128, 128, 4, 3, 2) X(nt, 128, 128, 4, 3, 2) X(tt, 128, 128, 4, 3, 2)                     \
    X(nn, 128, 64, 4, 3, 3) X(nt, 128, 64, 4, 3, 3) X(tt, 64, 128, 4, 3, 3)                        \
    X(tn, 128, 128, 4, 3, 2)

/* Further tiles for f16 and bf16. */
#define CT_MMA_HALF_TILES(X)                                                                       \
    X(nn, 256, 128, 8, 3, 1) X(nt, 256, 128, 8, 3, 1) X(tt, 128, 256, 8, 3, 1)                     \
    X(nn, 64, 64, 4, 4, 3) X(nt, 64, 64, 4, 4, 3) X(tt, 64, 64, 4, 4, 3)
/* clang-format on */
