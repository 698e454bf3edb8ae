/* Judges the vectors that a fused problem writes. Statistics and a gate's sums are held to `out` as
 * the run stored it, which is judged by itself: the reference could not afford a whole channel. */
#include "autotune/verify/sums.h"

#include "autotune/verify/ranges.h"

#include <inttypes.h>
#include <stdlib.h>

/* In roundings of the vectors' type: what a mean may be off by, what the means of its parts may be
 * in a variance, and what a sum may lose of its terms' magnitudes. */
enum { MEAN_ROUNDINGS = 16, PART_ROUNDINGS = 4, SUM_ROUNDINGS = 32 };

/* Elements that are summed by themselves, which keeps a long sum accurate even for f64. */
enum { BLOCK = 256 };

/* ---- Slots ----------------------------------------------------------------------------------- */

static const ct_tensor *summed_tensor(const ct_problem *problem)
{
    return problem->fusion.has_bias_gradient ? &problem->y : ct_problem_out(problem);
}

static ct_box box_of(const ct_problem *problem, int64_t offset)
{
    const int64_t *size = problem->fusion.sums.size;
    ct_box box = ct_whole_box(summed_tensor(problem));
    for (int axis = CT_CHANNEL; axis >= CT_OUTER; offset /= size[axis--])
        if (size[axis] > 1) {
            box.first[axis] = offset % size[axis];
            box.end[axis] = box.first[axis] + 1;
        }
    return box;
}

int64_t ct_slot_elements(const ct_problem *problem)
{
    return ct_tensor_elements(summed_tensor(problem)) / ct_tensor_elements(&problem->fusion.sums);
}

ct_walk ct_slot_walk(const ct_problem *problem, const ct_slot *slot)
{
    const ct_box box = box_of(problem, slot->offset);
    ct_tensor view = *summed_tensor(problem);
    for (int axis = 0; axis < CT_AXES; axis++)
        view.size[axis] = box.end[axis] - box.first[axis];
    ct_walk walk = ct_walk_start(&view);
    walk.offset += ct_tensor_offset(&view, box.first);
    return walk;
}

convtune_status ct_choose_slots(ct_oracle *oracle, const ct_oracle_inputs *inputs, ct_stop *stop,
                                ct_error *error)
{
    /* Those of `out` are read again for every candidate, and often from a cache line each. */
    const double element_cost = 4, most_elements = 0x1p22;
    const ct_problem *problem = oracle->problem;
    const int64_t all = ct_tensor_elements(&problem->fusion.sums);
    if (!all)
        return CONVTUNE_OK;
    const int64_t elements = (int64_t)fmin(inputs->effort / element_cost, most_elements);
    const int64_t count = ct_min(ct_max(elements / ct_max(ct_slot_elements(problem), 1), 2), all);
    oracle->slots = calloc(count, sizeof *oracle->slots);
    if (!oracle->slots)
        return ct_fail_host_memory(error);
    oracle->slot_count = count;
    uint64_t seed = inputs->seed;
    for (int64_t i = 0; i < count; i++) {
        ct_slot *slot = &oracle->slots[i];
        slot->offset = count == all || i == 0 ? i
                       : i == count - 1       ? all - 1
                                              : ct_random_between(&seed, 1, all - 2);
        if (!problem->fusion.has_bias_gradient)
            continue;
        CT_TRY(ct_stop_check(stop, error));
        const ct_box box = box_of(problem, slot->offset);
        slot->terms = ct_reference_bias_terms(problem, &oracle->operands, box.first[CT_GROUP],
                                              box.first[CT_CHANNEL]);
    }
    return CONVTUNE_OK;
}

/* Reads the elements of one slot of `out`, a block at a time. */
typedef struct reader {
    convtune_dtype dtype;
    const ct_result *result;
    ct_walk walk;
    int64_t in_run, gathered;
    int count;
    int64_t offsets[BLOCK];
    double values[BLOCK];
} reader;

static void start_reading(reader *from, const ct_oracle *oracle, const ct_result *result,
                          const ct_slot *slot)
{
    from->dtype = ct_problem_out(oracle->problem)->dtype;
    from->result = result;
    from->walk = ct_slot_walk(oracle->problem, slot);
    from->in_run = 0;
    from->gathered = (slot - oracle->slots) * ct_slot_elements(oracle->problem);
}

static bool read_block(reader *from)
{
    const ct_result *result = from->result;
    for (from->count = 0; from->count < BLOCK && from->walk.more; from->count++) {
        const int64_t offset = from->walk.offset + from->in_run * from->walk.stride;
        from->offsets[from->count] = offset;
        from->values[from->count] =
            result->is_gathered ? ct_load(from->dtype, result->slot_values, from->gathered++)
                                : ct_load(from->dtype, result->values, offset);
        if (++from->in_run == from->walk.length) {
            from->in_run = 0;
            ct_walk_step(&from->walk);
        }
    }
    return from->count > 0;
}

/* ---- What is expected ------------------------------------------------------------------------ */

typedef struct expectation {
    double exact, bound;
    bool may_overflow; /* on the way, so that Inf and NaN are right too */
    bool is_open;      /* nothing is known */
} expectation;

static double smallest_normal(const ct_limits *limits) { return ldexp(1, limits->lowest); }

/* A sum of `count` terms, whose squares are in `b_squares`. */
static expectation expect_sum(const ct_terms *terms, double count, const ct_limits *sums)
{
    const double norm = fmin(sqrt(terms->b_squares), terms->magnitude);
    const double bound = sums->tolerance * (fabs(terms->sum) + norm) +
                         SUM_ROUNDINGS * sums->rounding * terms->magnitude + terms->slack;
    return (expectation){terms->sum, bound + count * smallest_normal(sums),
                         .may_overflow = !(terms->magnitude + bound < sums->overflow)};
}

typedef struct moments {
    long double count, mean, squares; /* of the distances from the mean */
    double biggest;
    bool is_finite;
} moments;

/* Two passes over the block, and then the merge of Chan, Golub and LeVeque. */
static void add_moments(moments *all, const double *values, int count)
{
    double excess = 0, squares = 0;
    for (int i = 0; i < count; i++) {
        excess += values[i] - values[0];
        all->is_finite = all->is_finite && isfinite(values[i]);
        all->biggest = fabs(values[i]) > all->biggest ? fabs(values[i]) : all->biggest;
    }
    excess /= count;
    for (int i = 0; i < count; i++)
        squares += (values[i] - values[0] - excess) * (values[i] - values[0] - excess);
    const long double step = values[0] - all->mean + excess, share = count / (all->count + count);
    all->squares += squares + step * step * all->count * share;
    all->mean += step * share;
    all->count += count;
}

static void expect_statistics(reader *from, const ct_limits *sums, expectation expected[2])
{
    moments all = {.is_finite = true};
    while (read_block(from))
        add_moments(&all, from->values, from->count);
    if (!all.is_finite || all.count == 0) {
        expected[0] = expected[1] = (expectation){NAN, .may_overflow = all.count > 0};
        return;
    }
    const double mean = (double)all.mean, variance = (double)(all.squares / all.count);
    /* The squares of f64 values can leave its range at either end. */
    const bool has_squares = isfinite(variance) && all.biggest > sqrt(DBL_MIN) / DBL_EPSILON;
    const double deviation = has_squares ? sqrt(variance) : all.biggest;
    const double last_bit = sums->rounding * fabs(mean), mean_slack = MEAN_ROUNDINGS * last_bit;
    const long double range = 2.0L * all.biggest;
    const double floor = 2 * smallest_normal(sums);
    expected[0] = (expectation){mean, sums->tolerance * deviation + mean_slack + floor,
                                .may_overflow = all.count * range >= sums->overflow};
    expected[1] = (expectation){variance,
                                sums->tolerance * variance + mean_slack * mean_slack +
                                    2 * deviation * PART_ROUNDINGS * last_bit + floor,
                                .may_overflow = all.count * range * range >= sums->overflow};
    for (int i = 0; i < 2; i++)
        expected[i].is_open = !isfinite(expected[i].exact);
}

static void add_term(ct_terms *terms, double value, double slack)
{
    terms->sum += value;
    terms->magnitude += fabs(value);
    terms->b_squares += value * value;
    terms->slack += slack;
}

/* In the order of their roles. */
static void add_gated(ct_terms gradients[2], double gated, double slack, double centered)
{
    add_term(&gradients[0], gated * centered, slack * fabs(centered));
    add_term(&gradients[1], gated, slack);
}

/* The sums may be taken before `out` is rounded, or between two roundings. */
static void sum_stored(const ct_oracle *oracle, reader *from, double center, double scale,
                       ct_terms gradients[2])
{
    const ct_tensor *out = ct_problem_out(oracle->problem);
    const ct_limits stored = ct_limits_of(out->dtype);
    const double roundings = from->result->traits & CT_LOOSE ? 2 : 1;
    const double rounding = roundings * stored.rounding / (1 - roundings * stored.rounding);
    const double underflow =
        (out->dtype == CONVTUNE_F16 ? stored.smallest : smallest_normal(&stored)) / fabs(scale);
    while (read_block(from)) {
        ct_terms block[2] = {0};
        for (int i = 0; i < from->count; i++) {
            const double gated = from->values[i] / scale;
            const double input =
                ct_host_input_at(out, oracle->operands.at[CT_GATE_INPUT], from->offsets[i]);
            add_gated(block, gated, rounding * fabs(gated) + underflow, input - center);
        }
        for (int i = 0; i < 2; i++) {
            gradients[i].sum += block[i].sum;
            gradients[i].magnitude += block[i].magnitude;
            gradients[i].b_squares += block[i].b_squares;
            gradients[i].slack += block[i].slack;
        }
    }
}

/* A scale of zero leaves nothing of the terms in `out`. This needs every output as a sample. */
static void sum_samples(const ct_oracle *oracle, const ct_result *result, const ct_slot *slot,
                        ct_terms gradients[2])
{
    const int64_t *size = ct_problem_out(oracle->problem)->size;
    const ct_box box = box_of(oracle->problem, slot->offset);
    for (int64_t number = 0; number < ct_slot_elements(oracle->problem); number++) {
        int64_t sample = 0, rest = number, stride = 1;
        for (int axis = CT_AXES - 1; axis >= 0; stride *= size[axis--]) {
            const int64_t length = box.end[axis] - box.first[axis];
            sample += (box.first[axis] + rest % length) * stride;
            rest /= length;
        }
        double slack = 0;
        const double gated = ct_oracle_gated(oracle, result, &oracle->samples[sample], &slack);
        add_gated(gradients, gated, slack, oracle->samples[sample].gate.centered);
    }
}

static void expect_gradients(const ct_oracle *oracle, reader *from, const ct_slot *slot,
                             const ct_limits *sums, expectation expected[2])
{
    const ct_problem *problem = oracle->problem;
    const ct_host_input *at = oracle->operands.at;
    const double center = ct_host_input_at(&problem->fusion.sums, at[CT_GATE_CENTER], slot->offset);
    const double scale = ct_host_input_at(&problem->fusion.sums, at[CT_GATE_SCALE], slot->offset);
    const bool knows_all =
        oracle->count == ct_tensor_elements(ct_problem_out(problem)) && !oracle->expects_nans;
    ct_terms gradients[2] = {0};
    if (scale != 0)
        sum_stored(oracle, from, center, scale, gradients);
    else if (knows_all)
        sum_samples(oracle, from->result, slot, gradients);
    for (int i = 0; i < 2; i++) {
        expected[i] = expect_sum(&gradients[i], (double)ct_slot_elements(problem), sums);
        /* An Inf in `out` may stand for a term that is finite. A NaN stands for none. */
        expected[i].is_open = (scale == 0 && !knows_all) || !isfinite(scale) ||
                              (!isfinite(gradients[i].sum) && !isnan(gradients[1].magnitude));
    }
}

static expectation expect_bias_gradient(const ct_oracle *oracle, const ct_slot *slot,
                                        const ct_limits *sums)
{
    expectation expected =
        expect_sum(&slot->terms, (double)ct_slot_elements(oracle->problem), sums);
    /* The reference's own sum of f64 values overflowed. */
    expected.is_open = !isfinite(expected.exact) && oracle->is_finite;
    return expected;
}

/* ---- Judging --------------------------------------------------------------------------------- */

static double fraction_of(const expectation *expected, double got)
{
    if (expected->is_open || got == expected->exact)
        return 0;
    if (!isfinite(got))
        return expected->may_overflow || (isnan(got) && isnan(expected->exact)) ? 0 : INFINITY;
    const double fraction = fabs(got - expected->exact) / expected->bound;
    return isnan(fraction) ? INFINITY : fraction;
}

/* The first element that is still poison, or a NaN that nothing explains; -1 if there is none. */
static int64_t find_unwritten(const ct_oracle *oracle, const void *data, bool may_be_nan)
{
    const ct_tensor *vector = &oracle->problem->fusion.sums;
    const int64_t bytes = ct_dtype_bytes(vector->dtype);
    unsigned char poison[sizeof(double)];
    memset(poison, CT_POISON, sizeof poison);
    for (int64_t i = 0; i < ct_tensor_elements(vector); i++)
        if (may_be_nan ? memcmp((const char *)data + i * bytes, poison, bytes) == 0
                       : isnan(ct_load(vector->dtype, data, i)))
            return i;
    return -1;
}

/* Whether a right kernel may leave a NaN in a slot that is not looked at. */
static bool may_hide_nans(const ct_oracle *oracle)
{
    const ct_problem *problem = oracle->problem;
    const double elements = (double)ct_slot_elements(problem);
    /* Outputs outside the sample may be larger than all in it. */
    const double biggest = 16 * (oracle->product_scale + oracle->biggest_bias +
                                 oracle->biggest_old_out + oracle->biggest_residual);
    return oracle->expects_nans || ct_data_is_uneven(oracle->data) || elements == 0 ||
           biggest >= ct_limits_of(ct_problem_out(problem)->dtype).overflow ||
           elements * biggest * biggest >= ct_limits_of_sums(problem).overflow;
}

double ct_judge_sums(const ct_oracle *oracle, const ct_result *result, ct_error *why)
{
    const ct_problem *problem = oracle->problem;
    const ct_sum_roles roles = ct_sum_roles_of(problem);
    const ct_limits sums = ct_limits_of_sums(problem);
    for (int i = 0; i < roles.count && oracle->slot_count; i++) {
        const int64_t at = find_unwritten(oracle, result->sums[i], may_hide_nans(oracle));
        if (at < 0)
            continue;
        ct_error_set(why, CONVTUNE_EXECUTION_FAILED, "%s[%" PRId64 "] is NaN or was never written",
                     ct_roles[roles.first + i].name, at);
        return INFINITY;
    }
    double worst = 0;
    for (int64_t number = 0; number < oracle->slot_count; number++) {
        const ct_slot *slot = &oracle->slots[number];
        expectation expected[2] = {0};
        reader from;
        start_reading(&from, oracle, result, slot);
        if (problem->fusion.statistics)
            expect_statistics(&from, &sums, expected);
        else if (problem->fusion.gate_norm)
            expect_gradients(oracle, &from, slot, &sums, expected);
        else
            expected[0] = expect_bias_gradient(oracle, slot, &sums);
        for (int i = 0; i < roles.count; i++) {
            const double got = ct_load(problem->fusion.sums.dtype, result->sums[i], slot->offset);
            const double fraction = fraction_of(&expected[i], got);
            if (fraction > worst && fraction > 1)
                ct_error_set(why, CONVTUNE_EXECUTION_FAILED,
                             "%s[%" PRId64 "] is %.9g and should be %.9g",
                             ct_roles[roles.first + i].name, slot->offset, got, expected[i].exact);
            worst = fmax(worst, fraction);
        }
    }
    return worst;
}
