/* The vector layer for NEON on AArch64. Included by vector.h alone. */
#pragma once

#include <arm_neon.h>

CT_INLINE ct_vec ct_vec_splat(float value) { return (ct_vec)vdupq_n_f32(value); }

CT_INLINE ct_vec ct_vec_fma(ct_vec a, ct_vec b, ct_vec c)
{
    return (ct_vec)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
}

CT_INLINE ct_vec ct_vec_load_first(const float *data, int count)
{
    return (ct_vec){count > 0 ? data[0] : 0, count > 1 ? data[1] : 0, count > 2 ? data[2] : 0,
                    count > 3 ? data[3] : 0};
}

CT_INLINE void ct_vec_store_first(float *data, ct_vec value, int count)
{
    for (int lane = 0; lane < count; lane++)
        data[lane] = value[lane];
}

CT_INLINE uint16x4_t ct_load_halves(const uint16_t *data, int count)
{
    if (count == CT_LANES)
        return vld1_u16(data);
    return (uint16x4_t){count > 0 ? data[0] : 0, count > 1 ? data[1] : 0, count > 2 ? data[2] : 0};
}

CT_INLINE void ct_store_halves(uint16_t *data, uint16x4_t halves, int count)
{
    if (count == CT_LANES)
        vst1_u16(data, halves);
    else
        for (int lane = 0; lane < count; lane++)
            data[lane] = halves[lane];
}

CT_INLINE ct_vec ct_vec_load_f16(const uint16_t *data, int count)
{
    return (ct_vec)vcvt_f32_f16(vreinterpret_f16_u16(ct_load_halves(data, count)));
}

CT_INLINE ct_vec ct_vec_load_bf16(const uint16_t *data, int count)
{
    return (ct_vec)vshll_n_u16(ct_load_halves(data, count), 16);
}

CT_INLINE void ct_vec_store_f16(uint16_t *data, ct_vec value, int count)
{
    ct_store_halves(data, vreinterpret_u16_f16(vcvt_f16_f32((float32x4_t)value)), count);
}

CT_INLINE void ct_vec_store_bf16(uint16_t *data, ct_vec value, int count)
{
    ct_store_halves(data, vmovn_u32((uint32x4_t)ct_vec_round_to_bf16(value)), count);
}

CT_INLINE void ct_vec_transpose(ct_vec rows[CT_LANES])
{
    const float32x4x2_t even = vzipq_f32((float32x4_t)rows[0], (float32x4_t)rows[2]);
    const float32x4x2_t odd = vzipq_f32((float32x4_t)rows[1], (float32x4_t)rows[3]);
    rows[0] = (ct_vec)vzip1q_f32(even.val[0], odd.val[0]);
    rows[1] = (ct_vec)vzip2q_f32(even.val[0], odd.val[0]);
    rows[2] = (ct_vec)vzip1q_f32(even.val[1], odd.val[1]);
    rows[3] = (ct_vec)vzip2q_f32(even.val[1], odd.val[1]);
}
