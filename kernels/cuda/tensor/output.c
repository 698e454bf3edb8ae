/* Describes where a product's rows and columns go. */
#include "kernels/cuda/tensor/family.h"

/* Lowers `base` to the axis's lowest address. The innermost digit is padded to `inner` values. */
static ct_output_axis make_axis(ct_span span, int64_t inner, int64_t size, int64_t *base)
{
    ct_output_axis axis = {.size = (int)size};
    int64_t origin = 0;
    for (int i = 0; i < CT_DIGITS; i++) {
        axis.stride[i] = (uint32_t)span.stride[i];
        origin -= (span.size[i] - 1) * ct_min(span.stride[i], 0);
    }
    span.size[0] = inner;
    axis.radix = ct_make_radix(span.size);
    axis.origin = (uint32_t)origin;
    *base -= origin;
    return axis;
}

static ct_output_axis linear_axis(int64_t size, int64_t stride, int64_t *base)
{
    return make_axis((ct_span){{size, 1, 1, 1}, {stride}}, size, size, base);
}

/* Every row exists, in each of these pieces, and lies `stride` after the last. */
static void use_linear_rows(ct_output *output, int64_t rows, int64_t stride, int piece_count)
{
    int64_t base = 0;
    output->rows = linear_axis(rows, stride, &base);
    output->padded_plane = ct_make_divisor(1);
    output->plane = 1;
    output->has_every_row = true;
    for (int piece = 0; piece < piece_count; piece++) {
        output->piece[piece].offset = base;
        for (int i = 0; i < CT_DIGITS - 1; i++)
            output->piece[piece].limit[i] = (int)rows;
    }
}

static void map_to_filter(const ct_product *product, ct_output *output)
{
    const ct_tensor *filter = &product->problem->w;
    use_linear_rows(output, product->rows, filter->stride[CT_OUTER], 1);
    output->columns = make_axis(ct_tap_span(filter), product->tap_width, product->columns,
                                &output->piece[0].offset);
}

/* Those of a piece that has the most. */
static ct_span output_pixels(const ct_product *product)
{
    ct_span pixels = ct_pixel_span(ct_problem_out(product->problem));
    for (int i = 0; i < CT_SPATIAL; i++) {
        pixels.size[i] = product->window[i].pixels;
        pixels.stride[i] *= product->window[i].out_step;
    }
    return pixels;
}

static void map_to_image(const ct_product *product, const ct_product_launch *launch,
                         ct_output *output)
{
    const ct_tensor *out = ct_problem_out(product->problem);
    const ct_span pixels = output_pixels(product);
    int64_t base = 0;
    output->rows = make_axis(pixels, pixels.size[0], product->rows, &base);
    output->columns = linear_axis(product->columns, out->stride[CT_CHANNEL], &base);
    output->padded_plane = ct_make_divisor(product->rows / pixels.size[3]);
    output->plane = (int)(ct_span_count(&pixels) / pixels.size[3]);
    output->has_every_row = product->rows == ct_span_count(&pixels);
    for (int piece = 0; piece < launch->piece_count; piece++) {
        output->piece[piece].offset = base;
        for (int i = 0; i < CT_SPATIAL; i++) {
            const ct_phase *phase = &launch->pieces[piece].phase[i];
            output->piece[piece].offset += phase->first * out->stride[CT_WIDTH - i];
            output->piece[piece].limit[i] = (int)phase->count;
            output->has_every_row &= phase->count == pixels.size[i];
        }
    }
}

static bool lies_along_rows(const ct_product *product)
{
    const ct_tensor *out = ct_problem_out(product->problem);
    return !product->sums_pixels && out->stride[CT_CHANNEL] != 1;
}

/* The pieces of a strided data gradient interleave, so none has neighbouring pixels. */
int ct_output_vector_bytes(const ct_product *product)
{
    const ct_problem *problem = product->problem;
    const ct_tensor *out = ct_problem_out(problem);
    if (!lies_along_rows(product))
        return ct_has_units(problem, out, CT_CHANNEL) ? 16 : 0;
    const int bytes =
        product->pieces > 1 ? 0 : ct_plane_run_bytes(problem, out, output_pixels(product));
    return bytes >= 4 * ct_dtype_bytes(out->dtype) ? bytes : 0;
}

ct_output ct_final_output(const ct_product *product, const ct_call *call,
                          const ct_product_launch *launch)
{
    const ct_problem *problem = product->problem;
    const ct_tensor *out = ct_problem_out(problem);
    ct_output output = {
        .epilogue = ct_cuda_make_epilogue(problem, call),
        .old = call->out,
        .group_stride = out->stride[CT_GROUP],
        .bias_stride = problem->bias.stride[CT_CHANNEL],
        .bias_group_stride = problem->bias.stride[CT_GROUP],
        .channels = (int)out->size[CT_CHANNEL],
        .element_bytes = (uint32_t)ct_dtype_bytes(out->dtype),
        .along_rows = lies_along_rows(product),
        .vector_bytes = ct_output_vector_bytes(product),
    };
    if (product->sums_pixels)
        map_to_filter(product, &output);
    else
        map_to_image(product, launch, &output);
    return output;
}

ct_output ct_partial_output(const ct_product *product, void *partials, int piece_count)
{
    const int64_t width = ct_round_up(product->columns, CT_UNIT);
    const int64_t piece_elements = ct_piece_units(product) * CT_UNIT;
    int64_t base = 0;
    ct_output output = {
        .epilogue = {.out = partials,
                     .formula = {.alpha = 1, .dtype = CONVTUNE_F32},
                     .alpha_f32 = 1},
        .columns = linear_axis(width, 1, &base),
        .group_stride = product->rows * width,
        .split_stride = piece_count * piece_elements,
        .channels = (int)width,
        .element_bytes = sizeof(float),
        .vector_bytes = 16,
    };
    use_linear_rows(&output, product->rows, width, piece_count);
    for (int piece = 0; piece < piece_count; piece++)
        output.piece[piece].offset = piece * piece_elements;
    return output;
}
