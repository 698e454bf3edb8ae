/* Vectors of ct_real, for sources given to convtune_add_isa_objects().
 *
 * A ct_real is the type of the sums: f32, or f64 where CT_F64 is defined. A kernel for f32 also
 * reads and writes f16 and bf16, and one for f64 has only tensors of f64.
 *
 * A ct_vec has CT_LANES lanes, and the target has CT_REGISTERS of them. It takes + - * / and [].
 * No pointer needs more than its element's alignment. A `count` runs from 0 to CT_LANES: memory
 * beyond it is never touched, and lanes beyond it load as zero. */
#pragma once

#include "core/dtype.h"
#include "kernels/cpu/vector/dispatch.h"

#ifdef CT_F64
typedef double ct_real;
typedef int64_t ct_real_int;
typedef uint64_t ct_real_bits;
#define CT_REAL CONVTUNE_F64
#define CT_REAL_BYTES 8
#else
typedef float ct_real;
typedef int32_t ct_real_int;
typedef uint32_t ct_real_bits;
#define CT_REAL CONVTUNE_F32
#define CT_REAL_BYTES 4
#endif

#if defined(CT_TARGET_AVX512) || defined(CT_TARGET_GENERIC_WIDE)
#define CT_VECTOR_BYTES 64
#define CT_REGISTERS 32
#elif defined(CT_TARGET_AVX2)
#define CT_VECTOR_BYTES 32
#define CT_REGISTERS 16
#elif defined(CT_TARGET_NEON)
#define CT_VECTOR_BYTES 16
#define CT_REGISTERS 32
#else
#define CT_VECTOR_BYTES 16
#define CT_REGISTERS 16
#endif

#define CT_LANES (CT_VECTOR_BYTES / CT_REAL_BYTES)

#if CT_VECTOR_BYTES == 64 && !defined(CT_F64)
#define CT_HAS_PAIRS /* ct_vec_dot_pairs(), which on AVX-512 needs ct_cpu_device.has_bf16 */
#endif

/* Where speed is of no interest, compact code compiles many times sooner. */
#if defined(CT_TARGET_GENERIC_WIDE) || defined(CT_SANITIZED)
#define CT_COMPACT
#endif

/* With constant arguments, these two keep an array of vectors in registers. */
#ifdef CT_SANITIZED
#define CT_INLINE static inline
#else
#define CT_INLINE static inline __attribute__((always_inline))
#endif

#if defined(CT_COMPACT)
#define CT_UNROLL
#elif defined(__clang__)
#define CT_UNROLL _Pragma("clang loop unroll(full)")
#else
#define CT_UNROLL _Pragma("GCC unroll 32")
#endif

/* For a header's function that is too big to copy into each caller. */
#define CT_OUT_OF_LINE static __attribute__((noinline, unused))

typedef ct_real ct_vec __attribute__((vector_size(CT_VECTOR_BYTES)));
typedef ct_real_int ct_vec_int
    __attribute__((vector_size(CT_VECTOR_BYTES))); /* what < and == give */
typedef ct_real_bits ct_vec_bits __attribute__((vector_size(CT_VECTOR_BYTES)));

/* Whether a tensor's elements need no conversion. For f64 that is a constant, so the code for the
 * other types drops out. */
CT_INLINE bool ct_is_real(convtune_dtype dtype)
{
    return CT_REAL == CONVTUNE_F64 || dtype == CT_REAL;
}

CT_INLINE ct_vec ct_vec_zero(void) { return (ct_vec){0}; }

CT_INLINE ct_vec ct_vec_load(const ct_real *data)
{
    typedef ct_vec unaligned __attribute__((aligned(1), may_alias));
    return *(const unaligned *)data;
}

CT_INLINE void ct_vec_store(ct_real *data, ct_vec value)
{
    typedef ct_vec unaligned __attribute__((aligned(CT_REAL_BYTES)));
    *(unaligned *)data = value;
}

CT_INLINE ct_vec ct_vec_select(ct_vec_int condition, ct_vec yes, ct_vec no)
{
    return (ct_vec)((condition & (ct_vec_int)yes) | (~condition & (ct_vec_int)no));
}

#ifndef CT_F64
/* The bf16 nearest to each lane, in the lane's low half. */
CT_INLINE ct_vec_bits ct_vec_round_to_bf16(ct_vec value)
{
    const ct_vec_bits bits = (ct_vec_bits)value;
    const ct_vec_bits rounded = bits + 0x7fffU + ((bits >> 16) & 1U);
    const ct_vec_int is_nan = (ct_vec_int)(bits & 0x7fffffffU) > 0x7f800000;
    return (ct_vec_bits)ct_vec_select(is_nan, (ct_vec)(bits | 0x400000U), (ct_vec)rounded) >> 16;
}
#endif

/* Each target defines these. */
CT_INLINE ct_vec ct_vec_splat(ct_real value);
CT_INLINE ct_vec ct_vec_fma(ct_vec a, ct_vec b, ct_vec c); /* a * b + c */
CT_INLINE ct_vec ct_vec_max(ct_vec a, ct_vec b);           /* b where either is NaN */
CT_INLINE ct_vec ct_vec_load_first(const ct_real *data, int count);
CT_INLINE void ct_vec_store_first(ct_real *data, ct_vec value, int count);
CT_INLINE void ct_vec_store_lanes(ct_real *data, ct_vec value, uint32_t lanes); /* a bit for each */
CT_INLINE uint32_t ct_vec_lanes(ct_vec_int condition); /* a bit for each in which it holds */
CT_INLINE void ct_vec_transpose(ct_vec rows[CT_LANES]);
#ifndef CT_F64
CT_INLINE ct_vec ct_vec_load_f16(const uint16_t *data, int count);
CT_INLINE ct_vec ct_vec_load_bf16(const uint16_t *data, int count);
CT_INLINE void ct_vec_store_f16(uint16_t *data, ct_vec value, int count);
CT_INLINE void ct_vec_store_bf16(uint16_t *data, ct_vec value, int count);
#endif

#if defined(CT_F64)
#include "kernels/cpu/vector/f64.h"
#elif defined(CT_TARGET_AVX512)
#include "kernels/cpu/vector/avx512.h"
#elif defined(CT_TARGET_AVX2)
#include "kernels/cpu/vector/avx2.h"
#elif defined(CT_TARGET_NEON)
#include "kernels/cpu/vector/neon.h"
#else
#include "kernels/cpu/vector/generic.h"
#endif

#if !defined(CT_TARGET_AVX512) && !defined(CT_TARGET_AVX2)
CT_INLINE ct_vec ct_vec_max(ct_vec a, ct_vec b) { return ct_vec_select(a > b, a, b); }

CT_INLINE void ct_vec_store_lanes(ct_real *data, ct_vec value, uint32_t lanes)
{
    for (int lane = 0; lane < CT_LANES; lane++)
        if (lanes >> lane & 1U)
            data[lane] = value[lane];
}

CT_INLINE uint32_t ct_vec_lanes(ct_vec_int condition)
{
    uint32_t lanes = 0;
    for (int lane = 0; lane < CT_LANES; lane++)
        lanes |= (uint32_t)condition[lane] & 1U << lane;
    return lanes;
}
#endif

/* Like ct_vec_max(), b where either is NaN. Compilers make three instructions of the portable form.
 */
CT_INLINE ct_vec ct_vec_min(ct_vec a, ct_vec b)
{
#if defined(CT_TARGET_AVX512) && !defined(CT_F64)
    return _mm512_min_ps(a, b);
#elif defined(CT_TARGET_AVX2) && !defined(CT_F64)
    return _mm256_min_ps(a, b);
#else
    return ct_vec_select(a < b, a, b);
#endif
}

/* Into L2. The address is a number, since it may lie outside every object. */
CT_INLINE void ct_prefetch(uintptr_t address)
{
    __builtin_prefetch((const void *)address, 0, 2); /* NOLINT(performance-no-int-to-ptr) */
}

/* How many lanes `remaining` elements fill. */
CT_INLINE int ct_vec_count(int64_t remaining)
{
    return remaining >= CT_LANES ? CT_LANES : remaining > 0 ? (int)remaining : 0;
}

/* Inner loops test for two of f32, f16 and bf16, and assume the third. */
_Static_assert(CT_DTYPES == CONVTUNE_F64 + 1, "CPU kernels must take a new type or decline it");

/* `dtype` is one of the kernel's types, and `offset` counts elements. */
CT_INLINE ct_vec ct_vec_load_as(convtune_dtype dtype, const void *data, int64_t offset, int count)
{
    (void)dtype;
#ifndef CT_F64
    if (dtype == CONVTUNE_F16)
        return ct_vec_load_f16((const uint16_t *)data + offset, count);
    if (dtype == CONVTUNE_BF16)
        return ct_vec_load_bf16((const uint16_t *)data + offset, count);
#endif
    const ct_real *reals = (const ct_real *)data + offset;
    return count == CT_LANES ? ct_vec_load(reals) : ct_vec_load_first(reals, count);
}

CT_INLINE void ct_vec_store_as(convtune_dtype dtype, void *data, int64_t offset, ct_vec value,
                               int count)
{
    (void)dtype;
#ifndef CT_F64
    if (dtype == CONVTUNE_F16) {
        ct_vec_store_f16((uint16_t *)data + offset, value, count);
        return;
    }
    if (dtype == CONVTUNE_BF16) {
        ct_vec_store_bf16((uint16_t *)data + offset, value, count);
        return;
    }
#endif
    if (count == CT_LANES)
        ct_vec_store((ct_real *)data + offset, value);
    else
        ct_vec_store_first((ct_real *)data + offset, value, count);
}

/* Slow, but for any type and stride. */
CT_OUT_OF_LINE ct_vec ct_vec_gather(convtune_dtype dtype, const void *data, int64_t offset,
                                    int64_t stride, int count)
{
    ct_real lanes[CT_LANES] = {0};
    for (int lane = 0; lane < count; lane++)
        lanes[lane] = (ct_real)ct_load(dtype, data, offset + lane * stride);
    return ct_vec_load(lanes);
}

CT_OUT_OF_LINE void ct_vec_scatter(convtune_dtype dtype, void *data, int64_t offset, int64_t stride,
                                   ct_vec value, int count)
{
    for (int lane = 0; lane < count; lane++)
        ct_store(dtype, data, offset + lane * stride, value[lane]);
}

/* The sum of the lanes, always in the same order. */
CT_INLINE ct_real ct_vec_sum(ct_vec value)
{
    typedef ct_real part __attribute__((vector_size(16)));
    part parts[CT_VECTOR_BYTES / 16];
    memcpy(parts, &value, sizeof value);
    part sum = parts[0];
    for (int i = 1; i < CT_VECTOR_BYTES / 16; i++)
        sum += parts[i];
#ifdef CT_F64
    return sum[0] + sum[1];
#else
    return (sum[0] + sum[2]) + (sum[1] + sum[3]);
#endif
}
