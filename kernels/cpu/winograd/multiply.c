/* The matrix product at one interpolation point, on the shared register tile. */
#include "kernels/cpu/vector/tile.h"
#include "kernels/cpu/winograd/fetch.h"

static void fetch_queued(ct_winograd_queue *queue, int64_t lines)
{
    while (lines > 0 && queue->first < queue->end) {
        ct_winograd_fetch *fetch = &queue->fetches[queue->first];
        const int64_t end = ct_min(fetch->lines, queue->line + lines);
        for (int64_t line = queue->line; line < end; line++)
            ct_prefetch(fetch->address + line * CT_WINOGRAD_LINE_BYTES);
        lines -= end - queue->line;
        queue->line = end < fetch->lines ? end : 0;
        if (end == fetch->lines) {
            fetch->address += fetch->stride;
            queue->first += --fetch->count == 0;
        }
    }
}

/* Has this tile fetch the next lines of the first stream that has any left. */
static void fetch_ahead(ct_winograd_ahead *streams, int64_t steps, ct_tile *tile)
{
    tile->prefetch_step = 0;
    for (int i = 0; i < CT_WINOGRAD_STREAMS; i++) {
        if (streams[i].lines <= 0)
            continue;
        tile->prefetch = streams[i].address;
        tile->prefetch_step = CT_WINOGRAD_LINE_BYTES;
        streams[i].address += tile->prefetch_step * (uintptr_t)steps;
        streams[i].lines -= steps;
        return;
    }
}

void CT_ISA_NAME(ct_winograd_multiply)(const ct_winograd_product *product)
{
    ct_winograd_ahead streams[CT_WINOGRAD_STREAMS];
    memcpy(streams, product->ahead, sizeof streams);
    const char *a[CT_TILE_ROWS];
    float *sums[CT_TILE_ROWS];
    ct_segment segment = {0};
    ct_tile tile = {
        .a = a,
        .a_step = product->a_depth_stride * (int64_t)sizeof(float),
        .b_step = product->columns * (int64_t)sizeof(float),
        .segments = &segment,
        .segment_count = 1,
        .c = sums,
        .alpha = 1,
        .prefetch = (uintptr_t)product->b,
    };
    const int64_t tiles = ct_ceil_div(product->depth, CT_WINOGRAD_TERMS) *
                          ct_ceil_div(product->rows, CT_TILE_ROWS) *
                          ct_ceil_div(product->columns, CT_TILE_COLUMNS);
    const int64_t pace = ct_ceil_div(product->queue_lines, tiles);
    for (int64_t first = 0; first < product->depth; first += CT_WINOGRAD_TERMS) {
        segment.length = ct_min(CT_WINOGRAD_TERMS, product->depth - first);
        segment.a = first * tile.a_step;
        segment.b = first * tile.b_step;
        tile.beta = product->accumulate || first > 0 ? 1 : 0;
        for (int64_t row = 0; row < product->rows;) {
            /* One or two rows are too few sums to hide the latency, so the last tiles share. */
            const int64_t left = product->rows - row;
            const int rows = (int)(left <= CT_TILE_ROWS       ? left
                                   : left <= CT_TILE_ROWS + 2 ? left / 2
                                                              : CT_TILE_ROWS);
            for (int i = 0; i < rows; i++, row++) {
                a[i] = (const char *)(product->a + row * product->a_row_stride);
                sums[i] = product->sums + row * product->columns;
            }
            for (tile.c_offset = 0; tile.c_offset < product->columns;
                 tile.c_offset += CT_TILE_COLUMNS) {
                tile.b = (const char *)(product->b + tile.c_offset);
                tile.columns = (int)ct_min(CT_TILE_COLUMNS, product->columns - tile.c_offset);
                fetch_ahead(streams, segment.length, &tile);
                fetch_queued(product->queue, pace);
                ct_tile_run(&tile, rows);
            }
        }
    }
}

void CT_ISA_NAME(ct_winograd_add)(float *arrays, int64_t floats, int64_t count, int64_t stride)
{
    for (int64_t gap = 1; gap < count; gap *= 2)
        for (int64_t first = 0; first + gap < count; first += 2 * gap) {
            float *sum = arrays + first * stride;
            const float *other = sum + gap * stride;
            for (int64_t i = 0; i < floats; i += CT_LANES)
                ct_vec_store(sum + i, ct_vec_load(sum + i) + ct_vec_load(other + i));
        }
}
