/* The fusion layer, through the CPU's transfer kernel, against a loop over the elements. */
#include "tests/support/tester.h"

#include "core/activation.h"
#include "core/transfer.h"
#include "kernels/cpu/device.h"

#include <math.h>
#include <stdlib.h>

typedef struct transfer {
    ct_problem problem;
    ct_call call;
    char *memory[CT_ROLES];
    char *old_out;
} transfer;

static int64_t pick(uint64_t *seed, int64_t choices) { return test_random(seed, 0, choices - 1); }

/* ---- Problems -------------------------------------------------------------------------------- */

static const int channels_last[] = {CT_CHANNEL, CT_GROUP, CT_WIDTH, CT_HEIGHT, CT_DEPTH, CT_OUTER};
static const int channels_first[] = {CT_WIDTH, CT_HEIGHT, CT_DEPTH, CT_CHANNEL, CT_GROUP, CT_OUTER};

/* With a seed, it has gaps and some axes run backwards. */
static void lay_out(ct_tensor *tensor, const int order[CT_AXES], uint64_t *seed)
{
    int64_t stride = seed && pick(seed, 3) == 0 ? 2 : 1;
    for (int i = 0; i < CT_AXES; i++) {
        const int64_t size = tensor->size[order[i]];
        tensor->stride[order[i]] = size == 1 ? 0 : seed && pick(seed, 6) == 0 ? -stride : stride;
        stride = stride * size + (seed && size > 1 ? pick(seed, 3) : 0);
    }
}

static void lay_out_randomly(ct_tensor *tensor, uint64_t *seed)
{
    int order[CT_AXES];
    memcpy(order, pick(seed, 2) ? channels_last : channels_first, sizeof order);
    for (int i = pick(seed, 5) ? 0 : CT_AXES - 1; i > 0; i--) {
        const int other = (int)pick(seed, i + 1), axis = order[other];
        order[other] = order[i], order[i] = axis;
    }
    lay_out(tensor, order, pick(seed, 4) ? NULL : seed);
}

static ct_tensor vector_of(const ct_problem *problem, convtune_scope scope)
{
    const int64_t *size = problem->y.size;
    ct_tensor vector = {ct_problem_needs_f64(problem) ? CONVTUNE_F64 : CONVTUNE_F32,
                        .size = {size[CT_OUTER], size[CT_GROUP], size[CT_CHANNEL], 1, 1, 1}};
    if (scope == CONVTUNE_PER_CHANNEL)
        vector.size[problem->is_gemm ? CT_GROUP : CT_OUTER] = 1;
    lay_out(&vector, channels_first, NULL);
    return scope ? vector : (ct_tensor){0};
}

static void add_bias(ct_problem *problem, uint64_t *seed)
{
    problem->has_bias = true;
    problem->bias = vector_of(problem, CONVTUNE_PER_CHANNEL);
    problem->bias.dtype = pick(seed, 2) ? problem->y.dtype : CONVTUNE_F32;
    const int64_t step = 1 + pick(seed, 2);
    for (int axis = 0; axis < CT_AXES; axis++)
        problem->bias.stride[axis] *= step;
}

static void add_fusion(ct_problem *problem, uint64_t *seed)
{
    ct_fusion *fusion = &problem->fusion;
    ct_prologue *prologue = &fusion->prologue[CT_A];
    if (pick(seed, 2)) {
        prologue->norm = (convtune_scope)pick(seed, 3);
        prologue->activation = (convtune_activation)pick(seed, CT_ACTIVATIONS);
        prologue->has_addend = prologue->norm && pick(seed, 2);
        prologue->vector = vector_of(problem, prologue->norm);
    }
    const convtune_scope scope = (convtune_scope)(1 + pick(seed, 2));
    const int64_t ending = pick(seed, 6);
    fusion->gate_norm = ending == 0 ? scope : CONVTUNE_NO_SCOPE;
    fusion->gate_activation = (convtune_activation)(ending < 2 ? pick(seed, CT_ACTIVATIONS) : 0);
    fusion->statistics = ending == 2 || ending == 3 ? scope : CONVTUNE_NO_SCOPE;
    fusion->has_bias_gradient = ending == 4;
    fusion->has_residual = pick(seed, 3) == 0 || !ct_fusion_features(fusion);
    fusion->sums = vector_of(problem, ending == 4 ? CONVTUNE_PER_CHANNEL
                                                  : fusion->gate_norm + fusion->statistics);
    if (!ct_has_gate(fusion) && pick(seed, 3) == 0)
        problem->activation = (convtune_activation)pick(seed, CT_ACTIVATIONS);
    if (pick(seed, 4) == 0)
        add_bias(problem, seed);
}

/* Some have enough elements for several items. */
static ct_problem random_problem(uint64_t *seed)
{
    static const int64_t shapes[][CT_AXES] = {
        {1, 1, 1, 1, 1, 1},  {2, 2, 3, 2, 3, 5},   {3, 1, 24, 1, 7, 7},   {2, 19, 1, 1, 5, 9},
        {5, 1, 1, 1, 1, 40}, {1, 3, 70, 1, 1, 37}, {4, 1, 300, 1, 1, 1},  {2, 1, 3, 1, 40, 61},
        {3, 2, 9, 1, 6, 33}, {3, 1, 290, 1, 9, 9}, {2, 1, 2, 1, 1, 40000}};
    static const convtune_dtype dtypes[] = {CONVTUNE_F32, CONVTUNE_F32,  CONVTUNE_F32,
                                            CONVTUNE_F16, CONVTUNE_BF16, CONVTUNE_F64};
    ct_tensor x = {.dtype = dtypes[pick(seed, CT_COUNT(dtypes))]};
    memcpy(x.size, shapes[pick(seed, CT_COUNT(shapes) - (pick(seed, 3) ? 2 : 0))], sizeof x.size);
    lay_out_randomly(&x, seed);
    ct_tensor y = x;
    if (pick(seed, 4) == 0)
        y.dtype = dtypes[pick(seed, CT_COUNT(dtypes))];
    if (pick(seed, 3) == 0)
        lay_out_randomly(&y, seed);
    ct_problem problem = ct_transfer_problem(&x, &y);
    problem.is_gemm = x.size[CT_OUTER] == 1;
    add_fusion(&problem, seed);
    return problem;
}

/* ---- Running --------------------------------------------------------------------------------- */

static int64_t span_bytes(const ct_tensor *tensor)
{
    return ct_tensor_span(tensor) * ct_dtype_bytes(tensor->dtype);
}

/* Eighths keep a norm exact in f32, so both sides agree on which side of a corner a value lies. */
static transfer allocate(const ct_problem *problem, uint64_t *seed)
{
    transfer of = {*problem, .call = {.alpha = 3, .slope = 0.25}};
    for (ct_role role = 0; role < CT_ROLES; role++) {
        const ct_tensor *tensor = role == CT_B ? NULL : ct_problem_operand(problem, role);
        if (!tensor)
            continue;
        of.memory[role] = malloc((size_t)span_bytes(tensor));
        for (int64_t i = 0; i < ct_tensor_span(tensor); i++)
            ct_store(tensor->dtype, of.memory[role], i, (double)test_random(seed, -24, 24) / 8);
        of.call.operands[role] =
            of.memory[role] + ct_tensor_origin(tensor) * ct_dtype_bytes(tensor->dtype);
    }
    return of;
}

static void release(transfer *of)
{
    for (ct_role role = 0; role < CT_ROLES; role++)
        free(of->memory[role]);
    free(of->old_out);
}

/* Starts each time from the output that it first found. */
static void run(transfer *of, ct_isa isa, int threads)
{
    const size_t bytes = (size_t)span_bytes(&of->problem.y);
    if (!of->old_out)
        of->old_out = memcpy(malloc(bytes), of->memory[CT_OUT], bytes);
    memcpy(of->memory[CT_OUT], of->old_out, bytes);
    ct_host host = {.threads = threads};
    memcpy(host.isa, ct_isa_name(isa), strlen(ct_isa_name(isa)));
    ct_error error;
    ct_kernel kernel = {&ct_cpu_transfer, .problem = &of->problem, .threads = threads,
                        .state = calloc(1, ct_cpu_transfer.state_bytes)};
    assert_int_equal(ct_cpu_kind.open(&host, 0, &kernel.device, &error), CONVTUNE_OK);
    assert_int_equal(ct_kernel_prepare(&kernel, &error), CONVTUNE_OK);
    const size_t room = (size_t)ct_round_up(kernel.workspace_bytes + 1, CT_WORKSPACE_ALIGNMENT);
    of->call.workspace = memset(aligned_alloc(CT_WORKSPACE_ALIGNMENT, room), 0xff, room);
    assert_int_equal(ct_cpu_transfer.run(&kernel, &of->call, &error), CONVTUNE_OK);
    free(of->call.workspace);
    free(kernel.state);
    kernel.device->ops->close(kernel.device);
}

/* ---- Judging --------------------------------------------------------------------------------- */

static double value_at(const transfer *of, ct_role role, const int64_t *index, double absent)
{
    const ct_tensor *tensor = ct_problem_operand(&of->problem, role);
    if (!tensor)
        return absent;
    return ct_load(tensor->dtype, of->call.operands[role], ct_tensor_offset(tensor, index));
}

static double old_value_at(const transfer *of, const int64_t *index)
{
    const ct_tensor *y = &of->problem.y;
    return ct_load(y->dtype, of->old_out, ct_tensor_origin(y) + ct_tensor_offset(y, index));
}

/* Also gives the terms of a gate's two sums. */
static double expected_at(const transfer *of, const int64_t *index, double terms[2])
{
    const ct_problem *problem = &of->problem;
    const double x =
        of->call.a == of->call.out ? old_value_at(of, index) : value_at(of, CT_A, index, 0);
    const double normed =
        value_at(of, CT_A_SCALE, index, 1) * (x - value_at(of, CT_A_CENTER, index, 0)) +
        value_at(of, CT_A_SHIFT, index, 0) +
        value_at(of, CT_A_ADDEND_SCALE, index, 0) * value_at(of, CT_A_ADDEND, index, 0);
    const double total =
        ct_activate(problem->fusion.prologue[CT_A].activation, of->call.slope, normed) +
        of->call.beta * old_value_at(of, index) + value_at(of, CT_BIAS, index, 0) +
        value_at(of, CT_RESIDUAL, index, 0);
    const double scale = value_at(of, CT_GATE_SCALE, index, 1);
    const double centered =
        value_at(of, CT_GATE_INPUT, index, 0) - value_at(of, CT_GATE_CENTER, index, 0);
    terms[0] = ct_gate(problem->fusion.gate_activation, of->call.slope,
                       scale * centered + value_at(of, CT_GATE_SHIFT, index, 0), total);
    terms[1] = terms[0] * centered;
    return ct_activate(problem->activation, of->call.slope, terms[0] * scale);
}

static bool next_index(const ct_tensor *tensor, int64_t index[CT_AXES])
{
    for (int axis = CT_AXES - 1; axis >= 0; index[axis--] = 0)
        if (++index[axis] < tensor->size[axis])
            return true;
    return false;
}

static void assert_near(double found, double expected, double bound, const char *what)
{
    if (!(fabs(found - expected) <= bound))
        fail_msg("%s is %.17g, not %.17g", what, found, expected);
}

static double rounding_of(convtune_dtype dtype) { return ldexp(1, -ct_dtypes[dtype].precision); }

typedef struct expected_sums {
    long double of[2], magnitudes[2];
} expected_sums;

static void assert_sums(const transfer *of, expected_sums *sums)
{
    const ct_fusion *fusion = &of->problem.fusion;
    const ct_tensor *y = &of->problem.y, *vector = &fusion->sums;
    const int64_t places = ct_tensor_elements(vector), count = ct_tensor_elements(y) / places;
    const double error = 16 * rounding_of(vector->dtype);
    for (int64_t index[CT_AXES] = {0}, more = fusion->statistics; more;) {
        expected_sums *at = &sums[ct_tensor_offset(vector, index)];
        const long double distance = value_at(of, CT_OUT, index, 0) - at->of[0] / count;
        at->of[1] += distance * distance;
        more = next_index(y, index);
    }
    for (int64_t place = 0; place < places; place++) {
        const expected_sums *at = &sums[place];
        if (fusion->statistics) {
            const double mean = (double)(at->of[0] / count), variance = (double)(at->of[1] / count);
            assert_near(ct_load(vector->dtype, of->call.mean, place), mean,
                        error * (fabs(mean) / 4 + sqrt(variance)), "a mean");
            assert_near(ct_load(vector->dtype, of->call.variance, place), variance,
                        4 * error * variance, "a variance");
            continue;
        }
        const void *found[] = {fusion->gate_norm ? of->call.shift_gradient : of->call.bias_gradient,
                               of->call.scale_gradient};
        for (int i = 0; i < (fusion->gate_norm ? 2 : 1); i++)
            assert_near(ct_load(vector->dtype, found[i], place), (double)at->of[i],
                        4 * error * (double)at->magnitudes[i], "a sum");
    }
}

static void assert_right(transfer *of)
{
    const ct_problem *problem = &of->problem;
    const ct_tensor *y = &problem->y;
    const int64_t places = ct_tensor_elements(&problem->fusion.sums);
    const double error = 128 * rounding_of(vector_of(problem, CONVTUNE_PER_SAMPLE).dtype);
    expected_sums *sums = calloc((size_t)places + 1, sizeof *sums);
    int64_t index[CT_AXES] = {0};
    do {
        double terms[2];
        const double expected = expected_at(of, index, terms);
        const double found = value_at(of, CT_OUT, index, 0);
        assert_near(found, expected, (error + rounding_of(y->dtype)) * (fabs(expected) + 1), "y");
        if (!problem->fusion.gate_norm)
            terms[0] = found, terms[1] = 0;
        expected_sums *at = &sums[ct_tensor_offset(&problem->fusion.sums, index)];
        for (int i = 0; i < 2; i++)
            at->of[i] += terms[i], at->magnitudes[i] += fabs(terms[i]) + 1;
    } while (next_index(y, index));
    if (places > 0)
        assert_sums(of, sums);
    free(sums);
    do /* leaves only what was written between the elements */
        ct_store(y->dtype, of->call.out, ct_tensor_offset(y, index), old_value_at(of, index));
    while (next_index(y, index));
    assert_int_equal(memcmp(of->memory[CT_OUT], of->old_out, (size_t)span_bytes(y)), 0);
}

/* Of all that a run writes. */
static uint64_t hash_of_results(const transfer *of)
{
    uint64_t hash = 0;
    for (ct_role role = 0; role < CT_ROLES; role++) {
        const ct_tensor *tensor = ct_problem_operand(&of->problem, role);
        const int64_t bytes = tensor && ct_roles[role].is_written ? span_bytes(tensor) : 0;
        for (int64_t i = 0; i < bytes; i++)
            hash = hash * 31 + (unsigned char)of->memory[role][i];
    }
    return hash;
}

/* ---- Tests ----------------------------------------------------------------------------------- */

static void any_fusion_suits_any_layout_and_threads(void **state)
{
    (void)state;
    uint64_t seed = test_seed();
    for (ct_isa isa = 0; isa < CT_ISA_COUNT; isa++)
        for (int i = 0; i < tester_sweep_length(100) && test_covers_isa(isa); i++) {
            const ct_problem problem = random_problem(&seed);
            transfer of = allocate(&problem, &seed);
            of.call.beta = pick(&seed, 5) ? 0 : -0.5;
            if (problem.x.dtype == problem.y.dtype && pick(&seed, 2) &&
                memcmp(problem.x.stride, problem.y.stride, sizeof problem.y.stride) == 0)
                of.call.a = of.call.out;
            run(&of, isa, 3);
            const uint64_t hash = hash_of_results(&of);
            run(&of, isa, 1);
            assert_int_equal(hash_of_results(&of), hash);
            assert_right(&of);
            release(&of);
        }
}

static double hard_value(int64_t channel, int64_t pixel, double noise)
{
    switch (channel % 5) {
    case 0: return 1000 + noise;
    case 1: return 1e6 / 3;
    case 2: return pixel == channel / 5 ? 1e6 : noise; /* in turn at each place of a run */
    case 3: return pixel == 700 ? 1e20 : noise;        /* whose square no f32 holds */
    default: return pixel < 500 ? -5000 : 3 + noise;
    }
}

static void statistics_survive_offsets_outliers_and_constants(void **state)
{
    (void)state;
    uint64_t seed = test_seed();
    for (int i = 0; i < 2 * CT_ISA_COUNT; i++) {
        if (!test_covers_isa(i / 2))
            continue;
        ct_tensor y = {CONVTUNE_F32, .size = {1, 1, 85, 1, 1, 1100}};
        lay_out(&y, i % 2 ? channels_last : channels_first, NULL);
        ct_problem problem = ct_transfer_problem(&y, &y);
        problem.fusion.statistics = CONVTUNE_PER_CHANNEL;
        problem.fusion.sums = vector_of(&problem, CONVTUNE_PER_CHANNEL);
        transfer of = allocate(&problem, &seed);
        of.call.a = of.call.out;
        int64_t index[CT_AXES] = {0};
        do
            ct_store(y.dtype, of.call.out, ct_tensor_offset(&y, index),
                     hard_value(index[CT_CHANNEL], index[CT_WIDTH],
                                (double)test_random(&seed, -999, 999) / 577));
        while (next_index(&y, index));
        run(&of, i / 2, 2);
        assert_right(&of);
        release(&of);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_fusion_suits_any_layout_and_threads),
        cmocka_unit_test(statistics_survive_offsets_outliers_and_constants),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
