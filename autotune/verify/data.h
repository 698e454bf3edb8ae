/* Fills and scans whole tensors in host memory. Pointers are to element 0. */
#pragma once

#include "core/problem.h"

typedef enum ct_data {
    CT_DATA_RANDOM,   /* from -1 to 1 */
    CT_DATA_POSITIVE, /* from 0 to 1: rounding errors pile up in long sums */
    CT_DATA_SIGNS,    /* +1 and -1: sums are exact, so one dropped term shows */
} ct_data;

/* This byte, repeated, is a NaN in every type. */
enum { CT_POISON = 0xff };

/* SplitMix64. */
static inline uint64_t ct_next_random(uint64_t *state)
{
    uint64_t mixed = *state += 0x9e3779b97f4a7c15U;
    mixed = (mixed ^ (mixed >> 30)) * 0xbf58476d1ce4e5b9U;
    mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111ebU;
    return mixed ^ (mixed >> 31);
}

/* Writes the elements, and poisons any gaps between them. */
void ct_fill(const ct_tensor *tensor, void *data, ct_data kind, uint64_t seed);

double ct_root_mean_square(const ct_tensor *tensor, const void *data);
int64_t ct_count_nans(const ct_tensor *tensor, const void *data);

/* Whether all that lies between the elements is still poison, given that none of them is NaN. */
bool ct_gaps_are_poison(const ct_tensor *tensor, const void *data);

/* Changes with any one word of the memory. */
uint64_t ct_checksum(const void *memory, int64_t bytes);
