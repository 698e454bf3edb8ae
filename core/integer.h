/* Small integer arithmetic. */
#pragma once

#include <stdint.h>

#define CT_COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))

static inline int64_t ct_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t ct_max(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t ct_abs(int64_t a) { return a < 0 ? -a : a; }
static inline int64_t ct_gcd(int64_t a, int64_t b) { return b ? ct_gcd(b, a % b) : a; }

/* The divisor is positive; the dividend may have either sign. */
static inline int64_t ct_floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0); }
static inline int64_t ct_ceil_div(int64_t a, int64_t b) { return a / b + (a % b > 0); }
static inline int64_t ct_round_up(int64_t a, int64_t b) { return ct_ceil_div(a, b) * b; }

/* For sizes, which are never negative: sticks at a value that no budget admits and that a few
 * more additions do not overflow. */
static inline int64_t ct_saturating_mul(int64_t a, int64_t b)
{
    const int64_t ceiling = INT64_C(1) << 59;
    int64_t product = 0;
    return __builtin_mul_overflow(a, b, &product) ? ceiling : ct_min(product, ceiling);
}
