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

/* Lengthens the run by the axes that continue it, and returns the number of runs. */
static int64_t join_axes(ct_region *region)
{
    int64_t runs = 1;
    for (int i = 0; i < region->rank; i++) {
        if (runs == 1 && region->stride[i] < region->run_bytes + LINE_BYTES) {
            region->run_bytes += (region->count[i] - 1) * region->stride[i];
            region->count[i] = 1;
        }
        runs *= region->count[i];
    }
    return runs;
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
    const int64_t runs = join_axes(region);
    if (region->run_bytes < LINE_BYTES)
        return;
    fetcher->bytes += runs * (region->run_bytes + LINE_BYTES);
    fetcher->region_count++;
}

void ct_fetch_bytes(ct_fetcher *fetcher, const void *data, int64_t bytes)
{
    fetcher->regions[fetcher->region_count++] = (ct_region){(uintptr_t)data, .run_bytes = bytes};
    fetcher->bytes += bytes;
}

static void start_run(ct_fetcher *fetcher)
{
    const ct_region *region = &fetcher->regions[fetcher->region_count - 1];
    fetcher->next = region->run & ~(uintptr_t)(LINE_BYTES - 1);
    fetcher->end = region->turned_step
                       ? fetcher->next
                       : ((region->run + (uintptr_t)region->run_bytes - 1) | (LINE_BYTES - 1)) + 1;
}

/* A tile fetches from one run only. If those are short, and there is one for each of its steps, it
 * takes a line of each instead. */
static void turn_short_runs(ct_region *region, int64_t steps, int64_t tiles)
{
    int axis = 0;
    while (axis < region->rank && region->count[axis] == 1)
        axis++;
    if (axis == region->rank)
        return;
    const int64_t runs = region->count[axis],
                  lines = (region->run_bytes + 2 * LINE_BYTES - 2) / LINE_BYTES;
    if (runs > steps || 4 * runs < 3 * steps || runs < tiles / 2 || lines >= runs)
        return;
    region->turned_step = region->stride[axis];
    region->count[axis] = (region->run | (uintptr_t)region->turned_step) % LINE_BYTES
                              ? lines
                              : ct_ceil_div(region->run_bytes, LINE_BYTES);
    region->stride[axis] = LINE_BYTES;
}

void ct_fetch_during(ct_fetcher *fetcher, const ct_tiling *tiling, const ct_block *block)
{
    if (fetcher->region_count == 0)
        return;
    const float tiles = (float)ct_volume(block->count, tiling->row_axis) / CT_TILE_ROWS *
                        (float)ct_ceil_div(block->count[CT_VIEW_COLUMN], tiling->width);
    const int64_t terms = ct_volume(block->count, tiling->term_axis);
    for (int i = 0; i < fetcher->region_count && tiling->density == 1 && 1; i++)
        turn_short_runs(&fetcher->regions[i], terms, (int64_t)tiles);
    const float steps = tiles * (float)terms * tiling->density;
    const float rate = 1 + 1.1F * (float)fetcher->bytes / (steps + 1);
    fetcher->bytes_per_step = rate < LINE_BYTES ? (int64_t)rate : LINE_BYTES;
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

void ct_fetch_rest_of_run(ct_fetcher *fetcher, ct_tile *tile, int64_t steps)
{
    ct_region *region = &fetcher->regions[fetcher->region_count - 1];
    const uint32_t bytes = (uint32_t)(fetcher->end - fetcher->next);
    tile->prefetch = fetcher->next;
    tile->prefetch_step = region->turned_step ? (uintptr_t)region->turned_step
                                              : (bytes + (uint32_t)steps - 1) / (uint32_t)steps;
    if (next_run(region) || --fetcher->region_count > 0)
        start_run(fetcher);
}
