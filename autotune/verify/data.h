/* The kinds of data that candidates run on, and filling tensors in host memory with them. Pointers
 * are to element 0. */
#pragma once

#include "core/problem.h"

typedef enum ct_data {
    CT_DATA_RANDOM,   /* from -1 to 1 */
    CT_DATA_POSITIVE, /* from 0 to 1: rounding errors pile up in long sums */
    /* 8 to 15 sixteenths, with either sign. Sums are exact, so one dropped term shows. No value is
     * whole and hardly a sum is zero, so a guarded transform computes all of it. */
    CT_DATA_SIGNS,

    /* The uneven kinds, which uneven.h makes. */
    CT_DATA_SPIKES,
    CT_DATA_MASKED,
    CT_DATA_SPARSE,
    CT_DATA_DECAY,
    CT_DATA_PRUNED,
    CT_DATA_WHOLE,
    CT_DATA_NONFINITE,
    CT_DATA_HUGE,
    CT_DATA_TINY,
    CT_DATA_CAUSAL,
    CT_DATA_OFFSET, /* only for a fusion: means far larger than the deviations */
    CT_DATA_KINDS
} ct_data;

/* Indexed by kind, and ending in NULL. */
extern const char *const ct_data_names[];

static inline bool ct_data_is_uneven(ct_data kind) { return kind >= CT_DATA_SPIKES; }

/* This byte, repeated, is a NaN in every type. */
enum { CT_POISON = 0xff };

/* SplitMix64: the state only counts, so any place in a sequence can be reached at once. */
#define CT_RANDOM_STEP UINT64_C(0x9e3779b97f4a7c15)
static inline uint64_t ct_next_random(uint64_t *state)
{
    uint64_t mixed = *state += CT_RANDOM_STEP;
    mixed = (mixed ^ (mixed >> 30)) * 0xbf58476d1ce4e5b9U;
    mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111ebU;
    return mixed ^ (mixed >> 31);
}

/* From `low` to `high`, both included. */
static inline int64_t ct_random_between(uint64_t *state, int64_t low, int64_t high)
{
    return low + (int64_t)(ct_next_random(state) % (uint64_t)(high - low + 1));
}

/* How to draw values. */
typedef struct ct_brush {
    ct_data kind; /* random, positive, signs, or whole: random values rounded after scaling */
    double scale;
    bool is_constant; /* every value is `scale` itself */
    double offset;    /* is added to random values */
    double zeros;     /* the share of values that are zero instead */
} ct_brush;

/* Writes the elements and nothing else. The value at an address depends only on the brush, the seed
 * and the distance from the tensor's lowest address, and repeats with ct_period(). */
void ct_paint(const ct_tensor *tensor, void *data, ct_brush brush, uint64_t seed);
int64_t ct_period(uint64_t seed);
enum { CT_LONGEST_PERIOD = 65521 };

/* The tensor's memory from its lowest address on, as one row of at most `period` elements. */
ct_tensor ct_first_period(const ct_tensor *tensor, int64_t period);

/* Comes before painting, as it poisons the elements too if there are gaps between them. */
void ct_poison_gaps(const ct_tensor *tensor, void *data);

/* Paints with an even kind of data, and poisons any gaps between the elements. */
void ct_fill(const ct_tensor *tensor, void *data, ct_data kind, uint64_t seed);

/* The elements from `first` up to `end` along every axis. */
typedef struct ct_box {
    int64_t first[CT_AXES], end[CT_AXES];
} ct_box;

ct_box ct_whole_box(const ct_tensor *tensor);

/* The box as a tensor of its own, whose element 0 is at `*data`. */
ct_tensor ct_box_view(const ct_tensor *tensor, const ct_box *box, void **data);
