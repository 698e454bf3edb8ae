/* Tables of where consecutive rows or terms lie. They turn any strides into one gather. */
#pragma once

#include "kernels/cpu/safe/view.h"

enum { PLACES = 32 };

typedef struct place_list {
    uint64_t a_offset[PLACES];
    int64_t offset[PLACES];
    int64_t position[CT_SPATIAL][PLACES];
    int64_t lowest[CT_SPATIAL], highest[CT_SPATIAL]; /* bounds on the positions */
    int count;
    bool a_is_contiguous, is_contiguous; /* a_offset, and offset */
} place_list;

/* Appends `count` places along the innermost axis, from the one at `index`. */
static inline void append_run(place_list *list, const ct_safe_nest *nest, const int64_t *index,
                              int count)
{
    uint64_t a_offset = nest->a_offset;
    int64_t offset = nest->offset;
    for (int axis = 0; axis < nest->axis_count; axis++) {
        a_offset += (uint64_t)index[axis] * nest->axes[axis].a_stride;
        offset += index[axis] * nest->axes[axis].stride;
    }
    const ct_safe_axis inner = nest->axes[0];
    const int start = list->count;
    list->a_is_contiguous &= (count == 1 || inner.a_stride == 1) &&
                             (start == 0 || a_offset == list->a_offset[start - 1] + 1);
    list->is_contiguous &=
        (count == 1 || inner.stride == 1) && (start == 0 || offset == list->offset[start - 1] + 1);
    for (int i = 0; i < count; i++) {
        list->a_offset[start + i] = a_offset + (uint64_t)i * inner.a_stride;
        list->offset[start + i] = offset + i * inner.stride;
    }
    for (int d = 0; d < CT_SPATIAL; d++) {
        int64_t first = nest->position[d];
        for (int axis = 0; axis < nest->axis_count; axis++)
            first += index[axis] * nest->axes[axis].step[d];
        for (int i = 0; i < count; i++)
            list->position[d][start + i] = first + i * inner.step[d];
        const int64_t last = first + (count - 1) * inner.step[d];
        list->lowest[d] = ct_min(list->lowest[d], ct_min(first, last));
        list->highest[d] = ct_max(list->highest[d], ct_max(first, last));
    }
    list->count += count;
}

/* Lists the places from `first` on, up to PLACES of them and not beyond `end`. */
static __attribute__((noinline)) void list_places(place_list *list, const ct_safe_nest *nest,
                                                  int64_t first, int64_t end)
{
    const int count = (int)ct_min(end - first, PLACES);
    int64_t index[1 + CT_SPATIAL] = {0};
    for (int axis = 0; first > 0; axis++) {
        index[axis] = first % nest->axes[axis].size;
        first /= nest->axes[axis].size;
    }
    list->count = 0;
    list->a_is_contiguous = list->is_contiguous = true;
    for (int d = 0; d < CT_SPATIAL; d++) {
        list->lowest[d] = INT64_MAX;
        list->highest[d] = INT64_MIN;
    }
    while (list->count < count) {
        append_run(list, nest, index,
                   (int)ct_min(count - list->count, nest->axes[0].size - index[0]));
        index[0] = 0;
        for (int axis = 1; axis < nest->axis_count && ++index[axis] == nest->axes[axis].size;
             axis++)
            index[axis] = 0;
    }
}

/* Whether no pair of these rows and terms falls on padding. */
static inline bool all_inside(const ct_tensor *a, const place_list *rows, const place_list *terms)
{
    bool inside = true;
    for (int d = 0; d < CT_SPATIAL; d++)
        inside &= rows->lowest[d] + terms->lowest[d] >= 0 &&
                  rows->highest[d] + terms->highest[d] < a->size[CT_DEPTH + d];
    return inside;
}

static inline uint32_t all_terms(const place_list *terms)
{
    return UINT32_MAX >> (PLACES - terms->count);
}

/* One bit for each term that does not fall on padding in this row. */
static inline uint32_t terms_inside(const ct_tensor *a, const place_list *rows, int row,
                                    const place_list *terms)
{
    uint64_t inside = all_terms(terms);
    for (int d = 0; d < CT_SPATIAL; d++) {
        const int64_t position = rows->position[d][row], size = a->size[CT_DEPTH + d];
        if (position + terms->lowest[d] >= 0 && position + terms->highest[d] < size)
            continue;
        if (position + terms->highest[d] < 0 || position + terms->lowest[d] >= size)
            return 0;
        uint64_t along = 0;
        for (int64_t term = 0; term < ct_min(terms->count, PLACES); term++)
            along |= (uint64_t)((uint64_t)(position + terms->position[d][term]) < (uint64_t)size)
                     << term;
        inside &= along;
    }
    return (uint32_t)inside;
}
