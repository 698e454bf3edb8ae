/* A queue of tensor memory that is prefetched a little at a time, while products are computed.
 *
 * Transforms do too little arithmetic to hide a miss, and their rows are too short and too many for
 * the processor's own prefetcher. Products, on the other hand, leave the memory system idle. */
#pragma once

#include "kernels/cpu/winograd/routines.h"

enum { CT_WINOGRAD_FETCHES = 256 };

/* `count` runs of `lines` cache lines, `stride` bytes apart. */
typedef struct ct_winograd_fetch {
    uintptr_t address;
    int64_t lines, count, stride;
} ct_winograd_fetch;

struct ct_winograd_queue {
    ct_winograd_fetch fetches[CT_WINOGRAD_FETCHES];
    int first, end;
    int64_t line;  /* reached in the first fetch's first run */
    int64_t lines; /* in all that was added */
};

static inline void ct_winograd_queue_clear(ct_winograd_queue *queue)
{
    queue->first = queue->end = 0;
    queue->line = queue->lines = 0;
}

/* Adds what `copy` will touch of the tensor, as far as the queue has room. */
void ct_winograd_queue_add(ct_winograd_queue *queue, const ct_winograd_box *box,
                           const ct_winograd_copy *copy);
