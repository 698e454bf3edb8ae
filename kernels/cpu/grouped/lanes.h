/* What the grouped kernels add to the vector layer. */
#pragma once

#include "kernels/cpu/staging/epilogue.h"

/* Leaves registers for seven taps and a source position, and divides the usual image sizes. */
enum { STRIP_VECTORS = CT_REGISTERS == 32 ? 14 : 7 };

/* Portable code converts an element at a time, which is best done once, in a stage. */
#if defined(CT_TARGET_GENERIC) || defined(CT_TARGET_GENERIC_WIDE)
enum { READS_HALVES = false };
#else
enum { READS_HALVES = true };
#endif

CT_INLINE ct_vec permute(ct_vec value, ct_vec_int lanes)
{
#if defined(CT_TARGET_AVX512) && defined(CT_F64)
    return _mm512_permutexvar_pd((__m512i)lanes, value);
#elif defined(CT_TARGET_AVX2) && defined(CT_F64)
    /* As pairs of f32, since AVX2 permutes f64 only by a constant. */
    const ct_vec_bits low = (ct_vec_bits)lanes * 2;
    return (ct_vec)_mm256_permutevar8x32_ps((__m256)value, (__m256i)(low | (low + 1) << 32));
#elif defined(CT_TARGET_AVX512)
    return _mm512_permutexvar_ps((__m512i)lanes, value);
#elif defined(CT_TARGET_AVX2)
    return _mm256_permutevar8x32_ps(value, (__m256i)lanes);
#else
    ct_vec result = value;
    for (int lane = 0; lane < CT_LANES; lane++)
        result[lane] = value[lanes[lane]];
    return result;
#endif
}

#if defined(CT_TARGET_AVX512) && !defined(CT_F64)
enum { CAN_ROUND_IN_HARDWARE = true }; /* if the processor has AVX-512 BF16 */
#else
enum { CAN_ROUND_IN_HARDWARE = false };
#endif

/* Stores a whole vector. The hardware takes a subnormal sum for zero. */
CT_INLINE void store_sum(convtune_dtype dtype, void *data, ct_vec sum, bool rounds_in_hardware)
{
    (void)rounds_in_hardware;
#if defined(CT_TARGET_AVX512) && !defined(CT_F64)
    if (dtype == CONVTUNE_BF16 && rounds_in_hardware) {
        ct_vec_store_flushed_bf16(data, sum, CT_LANES);
        return;
    }
#endif
    ct_vec_store_as(dtype, data, 0, sum, CT_LANES);
}

/* A store that bypasses the cache spares reading the line, if it fills all of it. */
#if defined(CT_TARGET_AVX512)
enum { CAN_BYPASS_CACHE = true };
CT_INLINE void store_past_cache(void *line, ct_vec value) { _mm512_stream_ps(line, (__m512)value); }
CT_INLINE void finish_stores_past_cache(void) { _mm_sfence(); }
#else
enum { CAN_BYPASS_CACHE = false };
CT_INLINE void store_past_cache(void *line, ct_vec value) { ct_vec_store(line, value); }
CT_INLINE void finish_stores_past_cache(void) {}
#endif
