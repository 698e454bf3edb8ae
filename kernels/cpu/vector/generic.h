/* The vector layer in portable C. Included by vector.h alone. */
#pragma once

CT_INLINE ct_vec ct_vec_splat(float value)
{
    return (ct_vec)(ct_float_bits(value) | (ct_vec_bits){0});
}

CT_INLINE ct_vec ct_vec_fma(ct_vec a, ct_vec b, ct_vec c) { return a * b + c; }

CT_INLINE ct_vec ct_vec_dot_pairs(ct_vec a, ct_vec b, ct_vec sum)
{
    const ct_vec_bits a_bits = (ct_vec_bits)a, b_bits = (ct_vec_bits)b;
    sum += (ct_vec)(a_bits & 0xffff0000U) * (ct_vec)(b_bits & 0xffff0000U);
    return sum + (ct_vec)(a_bits << 16) * (ct_vec)(b_bits << 16);
}

CT_OUT_OF_LINE ct_vec ct_vec_gather(convtune_dtype dtype, const void *data, int64_t offset,
                                    int64_t stride, int count);
CT_OUT_OF_LINE void ct_vec_scatter(convtune_dtype dtype, void *data, int64_t offset, int64_t stride,
                                   ct_vec value, int count);

CT_OUT_OF_LINE ct_vec ct_load_few_words(const void *data, int count)
{
    ct_vec value = ct_vec_zero();
    memcpy(&value, data, (size_t)count * sizeof(float));
    return value;
}

CT_INLINE ct_vec ct_vec_load_first(const float *data, int count)
{
    return ct_load_few_words(data, count);
}

CT_INLINE void ct_vec_store_first(float *data, ct_vec value, int count)
{
    ct_vec_scatter(CONVTUNE_F32, data, 0, 1, value, count);
}

CT_INLINE ct_vec ct_vec_load_f16(const uint16_t *data, int count)
{
    return ct_vec_gather(CONVTUNE_F16, data, 0, 1, count);
}

CT_INLINE ct_vec ct_vec_load_bf16(const uint16_t *data, int count)
{
    return ct_vec_gather(CONVTUNE_BF16, data, 0, 1, count);
}

CT_INLINE void ct_vec_store_f16(uint16_t *data, ct_vec value, int count)
{
    ct_vec_scatter(CONVTUNE_F16, data, 0, 1, value, count);
}

CT_INLINE void ct_vec_store_bf16(uint16_t *data, ct_vec value, int count)
{
    ct_vec_scatter(CONVTUNE_BF16, data, 0, 1, value, count);
}

CT_INLINE void ct_vec_store_flushed_bf16(uint16_t *data, ct_vec value, int count)
{
    ct_vec_store_bf16(data, value, count);
}

CT_INLINE void ct_vec_transpose(ct_vec rows[CT_LANES])
{
    float lanes[CT_LANES][CT_LANES];
    memcpy(lanes, rows, sizeof lanes);
    for (int row = 0; row < CT_LANES; row++)
        for (int lane = 0; lane < CT_LANES; lane++)
            rows[row][lane] = lanes[lane][row];
}
