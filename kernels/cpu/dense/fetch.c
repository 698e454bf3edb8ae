/* Walks blocks of tensors in memory order, to prefetch them. */
#include "kernels/cpu/dense/fetch.h"

enum { LINE_BYTES = 64 };

static void insert_axis(ct_region *region, int64_t count, int64_t stride)
{
    if (stride < 0)
        region->run += (uintptr_t)((count - 1) * stride), stride = -stride;
    int place = region->rank++;
    for (; place > 0 && region->stride[place - 1] > stride; place--) {
        region->count[place] = region->count[place - 1];
        region->stride[place] = region->stride[place - 1];
    }
    region->count[place] = count, region->stride[place] = stride;
}

void ct_fetch_block(ct_fetcher *fetcher, const void *data, const ct_operand *operand,
                    const ct_block *block)
{
    ct_region *region = &fetcher->regions[fetcher->region_count];
    *region = (ct_region){.run = (uintptr_t)data + (uintptr_t)ct_block_offset(block, operand),
                          .run_bytes = ct_dtype_bytes(operand->dtype)};
    for (int axis = CT_VIEW_PIXEL; axis < CT_VIEW_AXES; axis++) {
        if (block->count[axis] == 0 && operand->stride[axis] != 0)
            return;
        if (block->count[axis] > 1 && operand->stride[axis] != 0)
            insert_axis(region, block->count[axis], operand->stride[axis]);
    }
    if (operand->partner != 0)
        insert_axis(region, 2, operand->partner);
    int64_t runs = 1;
    for (int i = 0; i < region->rank; i++) {
        if (runs == 1 && region->stride[i] < region->run_bytes + LINE_BYTES) {
            region->run_bytes += (region->count[i] - 1) * region->stride[i];
            region->count[i] = 1;
        }
        runs *= region->count[i];
    }
    if (region->run_bytes < LINE_BYTES)
        return;
    fetcher->lines += runs * (ct_ceil_div(region->run_bytes, LINE_BYTES) + 1);
    fetcher->region_count++;
}

void ct_fetch_bytes(ct_fetcher *fetcher, const void *data, int64_t bytes)
{
    fetcher->regions[fetcher->region_count++] = (ct_region){(uintptr_t)data, .run_bytes = bytes};
    fetcher->lines += ct_ceil_div(bytes, LINE_BYTES);
}

static void start_run(ct_fetcher *fetcher)
{
    const ct_region *region = &fetcher->regions[fetcher->region_count - 1];
    fetcher->next = region->run & ~(uintptr_t)(LINE_BYTES - 1);
    fetcher->end = region->run + (uintptr_t)region->run_bytes;
}

void ct_fetch_over(ct_fetcher *fetcher, int64_t tiles)
{
    if (fetcher->region_count == 0)
        return;
    fetcher->lines_per_tile = ct_ceil_div(fetcher->lines, ct_max(tiles, 1));
    start_run(fetcher);
}

static bool next_run(ct_region *region)
{
    for (int i = 0; i < region->rank; i++) {
        if (++region->index[i] < region->count[i]) {
            region->run += (uintptr_t)region->stride[i];
            return true;
        }
        region->index[i] = 0;
        region->run -= (uintptr_t)((region->count[i] - 1) * region->stride[i]);
    }
    return false;
}

void ct_fetch_lines(ct_fetcher *fetcher, ct_tile *tile)
{
    int64_t bytes = fetcher->lines_per_tile * LINE_BYTES;
    /* Within one run the tile does the fetching, which spreads it evenly over its steps. */
    const int64_t steps =
        tile->segment_count > 0 ? tile->segment_count * tile->segments->length : 0;
    tile->prefetch_step = 0;
    if (steps > 0 && (int64_t)(fetcher->end - fetcher->next) > bytes && 1) {
        tile->prefetch = fetcher->next;
        tile->prefetch_step = (uintptr_t)ct_min(LINE_BYTES, ct_ceil_div(bytes, steps));
        fetcher->next += (uintptr_t)ct_min(bytes, steps * LINE_BYTES);
        return;
    }
    for (; bytes > 0; bytes -= LINE_BYTES) {
        ct_prefetch(fetcher->next);
        fetcher->next += LINE_BYTES;
        if (fetcher->next < fetcher->end)
            continue;
        if (!next_run(&fetcher->regions[fetcher->region_count - 1]) && --fetcher->region_count == 0)
            return;
        start_run(fetcher);
    }
}
