/* A GPU's kinds of work, counted for its busiest SM, and their rates. None is fitted to
 * measurements: they come from counts of instructions, and from assumed shares of the peaks.
 *
 * F32, F64 and TENSOR are the time of one multiply-add at an SM's peak, the last in 16 bits. A
 * CYCLE is 128 of F32, and a BYTE is the time of one at an SM's share of the memory's bandwidth. */
#pragma once

/* clang-format off */
#define CT_CUDA_RATES(X) \
    X(CUDA_LAUNCH, 3, MICROSECOND) \
    X(CUDA_MEMORY_BYTE, 1, BYTE) \
    X(CUDA_L2_BYTE, 0.333333333333, BYTE) \
    X(CUDA_FUSED_ELEMENT, 12, F32)         /* through one part of a fusion */ \
    X(SAFE_PRODUCT, 40, F32)               /* with its two loads and their addresses */ \
    X(SAFE_F64_PRODUCT, 1, F64)            /* beside those */ \
    X(SAFE_WAIT, 0.1, MICROSECOND)         /* of one thread for a term's loads */ \
    X(SAFE_OUTPUT, 100, F32)               /* located by 64-bit divisions */ \
    X(SIMT_PRODUCT, 1, F32)                /* or a read of shared memory among them */ \
    X(SIMT_A_VECTOR, 8, F32)               /* an element, loaded in fours */ \
    X(SIMT_A_SINGLE, 18, F32)              /* or alone */ \
    X(SIMT_B_VECTOR, 6, F32)               /* B has no padding to test for */ \
    X(SIMT_B_SINGLE, 12, F32) \
    X(SIMT_OUTPUT, 20, F32)                /* staged, located and finished */ \
    X(SIMT_WAIT, 0.4, MICROSECOND)         /* for a step's loads */ \
    X(MMA_PRODUCT, 1.25, TENSOR)           /* 80% of the peak */ \
    X(MMA_LATE_PRODUCT, 2, TENSOR)         /* from sm_90 on, the peak needs newer instructions */ \
    X(MMA_NARROW_COPY, 2, CYCLE)           /* a warp's, through the L1 cache, with its address */ \
    X(TENSOR_STORE_INSTRUCTION, 0.25, CYCLE) /* of a warp; an SM issues four at once */ \
    X(WGMMA_PRODUCT, 1.25, TENSOR)         /* 80% of the peak */ \
    X(SLIDING_BYTE, 1.176470588, BYTE)     /* 85% of the peak */ \
    X(SLIDING_WAIT, 2000, CYCLE)           /* for a tile to be staged, with its barriers */ \
    X(DEPTHWISE_INSTRUCTION, 0.25, CYCLE)  /* of a warp; an SM issues four at once */ \
    X(DEPTHWISE_PIXEL, 2, CYCLE)           /* staged */ \
    X(DEPTHWISE_WARP, 62.5, CYCLE)         /* starting on a tile */ \
    X(BUNDLED_PASS, 1, CYCLE)              /* through shared memory or the L1 cache */ \
    X(BUNDLED_ELEMENT, 0.025, CYCLE)       /* staged */ \
    X(VENDOR_PRODUCT, 1.428571429, F32)    /* 70% of the peak, like the next three */ \
    X(VENDOR_F64_PRODUCT, 1.428571429, F64) \
    X(VENDOR_TENSOR_PRODUCT, 1.428571429, TENSOR) \
    X(VENDOR_BYTE, 1.428571429, BYTE)

#define CT_CUDA_KIND(kind, rate, unit) CT_##kind,
enum { CT_CUDA_RATES(CT_CUDA_KIND) };
/* clang-format on */
