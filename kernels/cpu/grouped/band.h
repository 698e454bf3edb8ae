/* The kernel of 3x3 depthwise layers, which walks a band of rows in the order of their memory. */
#pragma once

#include "kernels/cpu/grouped/window.h"
#include "kernels/cpu/staging/epilogue.h"

enum { CT_BAND_TAPS = 3 }; /* along each axis */
enum { CT_BAND_FEATURES = CT_WITH_BIAS | CT_WITH_RELU };

/* The target's size against the source's, along both axes. */
typedef enum ct_band_scale {
    CT_BAND_SAME,
    CT_BAND_HALVED,  /* a stride of 2 */
    CT_BAND_DOUBLED, /* its data gradient */
    CT_BAND_SCALES
} ct_band_scale;

typedef struct ct_band_axis {
    int64_t target_size, source_size, before; /* as in ct_strip_window */
    int64_t source_pitch, target_pitch;       /* in bytes */
} ct_band_axis;

/* What a fused kernel does to one image's elements in registers:
 *
 *                    source                target
 *     forward        a norm, then a ReLU   nothing
 *     data gradient  a norm and an addend  a gate
 *     filter's       a norm, then a ReLU   a norm and an addend
 *
 * A ReLU may also be ReLU6 or absent, and all zeros leaves the image as it is. */
typedef struct ct_band_fusion {
    const float *center, *scale, *shift, *addend_scale; /* at the band's first channel */
    int64_t partner; /* bytes from an element to its addend or the gate's input */
    bool has_partner;
    convtune_activation activation;
} ct_band_fusion;

/* Both images are channels-last and of one type, and have a vector of channels or more. */
typedef struct ct_band {
    const void *source; /* this and the target point to the first row and column */
    void *target;       /* the filter gradient reads it */
    void *filter;       /* packed; the filter gradient adds to it */
    convtune_dtype dtype;
    int64_t channels;
    ct_band_axis rows, columns; /* at most 15 rows of the target */

    ct_epilogue epilogue; /* with no more than CT_BAND_FEATURES */
    int64_t bias_offset, bias_stride;

    ct_band_fusion source_fusion, target_fusion;
    float *gate_scratch;  /* two vectors for each of the packed filter's units */
    double *gate_sums[2]; /* NULL, or the shift's gradient and the scale's, which it adds to */

    bool flips_filter;
    bool rounds_in_hardware;  /* bf16, with AVX-512 BF16 */
    bool bypasses_cache;      /* if the target's vectors are whole cache lines */
    int64_t prefetch_vectors; /* how far to fetch ahead, or 0 */
} ct_band;

typedef struct ct_band_kernel {
    int columns; /* of the target, in a block */
    void (*convolve)(const ct_band *band);
    void (*correlate)(const ct_band *band); /* the filter gradient, which is never doubled */
} ct_band_kernel;

typedef struct ct_band_kernels {
    bool reads_bf16;
    ct_band_kernel scales[CT_BAND_SCALES];
    ct_band_kernel fused[CT_BAND_SCALES]; /* for f32 */
} ct_band_kernels;

CT_ISA_DECLARE(const ct_band_kernels, ct_band_kernels);
