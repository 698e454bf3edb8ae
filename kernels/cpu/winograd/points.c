/* The interpolation points, and the transforms' coefficients that follow from them. */
#include "kernels/cpu/winograd/points.h"

#include <math.h>

/* For each n, short binary fractions near those that minimize ct_winograd_error_growth(). For
 * F(4, 3) they halve the error of the usual 1 and 2, on each axis. */
static const double pair_points[CT_WINOGRAD_MAX_POINTS + 1][CT_WINOGRAD_MAX_PAIRS] = {
    [3] = {0.75},
    [4] = {1},
    [5] = {0.4375, 1.25},
    [6] = {0.6875, 1.4375},
    [7] = {0.25, 0.875, 1.75},
    [8] = {0.5, 1, 2},
    [9] = {0.25, 0.6875, 1.0625, 2.375},
};

/* The product of x^2 - a^2 over every pair but `skipped`, in powers of x^2. */
typedef struct polynomial {
    double term[CT_WINOGRAD_MAX_PAIRS + 1];
    int degree;
} polynomial;

static polynomial product_without(int count, int skipped)
{
    polynomial product = {.term = {1}};
    for (int pair = 0; pair < (count - 1) / 2; pair++) {
        if (pair == skipped)
            continue;
        const double square = pair_points[count][pair] * pair_points[count][pair];
        for (int i = ++product.degree; i >= 0; i--)
            product.term[i] = (i > 0 ? product.term[i - 1] : 0) - square * product.term[i];
    }
    return product;
}

static double squared_norm(const polynomial *p)
{
    double sum = 0;
    for (int i = 0; i <= p->degree; i++)
        sum += p->term[i] * p->term[i];
    return sum;
}

/* The product of a's distances from the other finite points. */
static double lagrange_divisor(int count, int pair)
{
    const double *points = pair_points[count], a = points[pair];
    double divisor = count % 2 == 0 ? 2 * a * a : 2 * a;
    for (int other = 0; other < (count - 1) / 2; other++)
        if (other != pair)
            divisor *= a * a - points[other] * points[other];
    return divisor;
}

void ct_winograd_points_init(ct_winograd_points *points, int count)
{
    const polynomial all = product_without(count, -1);
    *points = (ct_winograd_points){.count = count, .scale_at_zero = (float)(1 / all.term[0])};
    for (int pair = 0; pair < all.degree; pair++) {
        const polynomial others = product_without(count, pair);
        const double divisor = lagrange_divisor(count, pair);
        points->all[pair] = (float)all.term[pair];
        for (int i = 0; i < others.degree; i++)
            points->others[pair][i] = (float)others.term[i];
        double power = 1;
        for (int i = 0; i < count; i++) {
            points->power[pair][i] = (float)power;
            points->scaled_power[pair][i] = (float)(power / divisor);
            power *= pair_points[count][pair];
        }
    }
}

double ct_winograd_error_growth(int count, int results)
{
    const int inputs = count + 1 - results;
    const polynomial all = product_without(count, -1);
    /* The variance is convex in the result's index, so one of the two ends is the worst. */
    double first = count % 2 == 0 ? squared_norm(&all) / (all.term[0] * all.term[0]) : 0;
    double last = squared_norm(&all);
    for (int pair = 0; pair < all.degree; pair++) {
        const polynomial others = product_without(count, pair);
        const double square = pair_points[count][pair] * pair_points[count][pair];
        const double divisor = lagrange_divisor(count, pair);
        double evaluated = 0;
        for (int i = 0; i < inputs; i++)
            evaluated = evaluated * square + 1;
        double variance =
            2 * evaluated * (1 + square) * squared_norm(&others) / (divisor * divisor);
        first += variance;
        for (int i = 1; i < results; i++)
            variance *= square;
        last += variance;
    }
    return sqrt(fmax(first, last) / inputs);
}
