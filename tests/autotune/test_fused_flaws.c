/* The checker and the tuner catch an algorithm that gets any part of a fusion wrong, and pass one
 * that is careful in f32. */
#include "tests/support/tester.h"

#include "autotune/verify/trial.h"
#include "core/probe.h"

#include <math.h>

/* The planted algorithm takes f32 in these 1-D layers, channels last. LARGE makes
 * the tuner sample the outputs and use a probe. */
enum { SAMPLES = 2, WIDTH = 3000, CHANNELS = 16, TAPS = 3, PIXELS = SAMPLES * WIDTH, ROW = 50 };
#define LARGE "conv n=2 c=16 in=3000 k=16 filter=3 pad=1 "
#define SMALL "conv n=2 c=16 in=100 k=16 filter=3 pad=1 "

static float spare[PIXELS * CHANNELS];
static const float zeros[PIXELS * CHANNELS];

static int64_t pixels_of(const ct_problem *problem) { return SAMPLES * problem->y.size[CT_WIDTH]; }

static float at(const void *tensor, int64_t pixel, int channel)
{
    return ((const float *)tensor)[pixel * CHANNELS + channel];
}

/* ---- Changes to the call -----------------------------------------------------------------------
 */

static void take_a_neighbours_center(ct_call *call)
{
    memcpy(spare, call->prologue[CT_A].norm.center, CHANNELS * sizeof(float));
    memmove(&spare[CHANNELS - 4], &spare[CHANNELS - 5], 4 * sizeof(float));
    call->prologue[CT_A].norm.center = spare;
}

static void take_the_first_samples_shift(ct_call *call)
{
    for (int64_t sample = 0; sample < SAMPLES; sample++)
        memcpy(&spare[sample * CHANNELS], call->prologue[CT_A].norm.shift,
               CHANNELS * sizeof(float));
    call->prologue[CT_A].norm.shift = spare;
}

static void omit_the_residual(ct_call *call) { call->residual = zeros; }
static void omit_the_addend_of_a(ct_call *call) { call->prologue[CT_A].addend = zeros; }
static void omit_the_addend_of_b(ct_call *call) { call->prologue[CT_B].addend = zeros; }
static void omit_the_gates_center(ct_call *call) { call->gate_norm.center = zeros; }
static void assume_the_default_slope(ct_call *call) { call->slope = CT_DEFAULT_SLOPE; }
static void limit_the_slope(ct_call *call) { call->slope = fmin(call->slope, 1); }
static void leave_the_variance(ct_call *call) { call->variance = spare; }
static void leave_the_shift_gradient(ct_call *call) { call->shift_gradient = spare; }
static void leave_the_bias_gradient(ct_call *call) { call->bias_gradient = spare; }

/* ---- Changes to the result ---------------------------------------------------------------------
 */

static void normalize_the_padding(const ct_problem *problem, const ct_call *call)
{
    (void)problem;
    const ct_norm_vectors *norm = &call->prologue[CT_A].norm;
    for (int k = 0; k < CHANNELS; k++)
        for (int c = 0; c < CHANNELS; c++) {
            const float padding =
                at(norm->shift, 0, c) - at(norm->scale, 0, c) * at(norm->center, 0, c);
            ((float *)call->out)[k] +=
                (float)call->alpha * fmaxf(padding, 0) * at(call->b, (int64_t)k * TAPS, c);
        }
}

/* In blocks and around a first guess, as a kernel would. */
static float sum_of_powers(const void *out, int channel, int64_t count, float pivot, int power)
{
    float total = 0;
    for (int64_t first = 0; first < count; first += ROW) {
        float block = 0;
        for (int64_t pixel = first; pixel < first + ROW; pixel++) {
            const float distance = at(out, pixel, channel) - pivot;
            block += power == 1 ? distance : distance * distance;
        }
        total += block;
    }
    return total / (float)count;
}

static void take_statistics(const ct_call *call, int64_t count)
{
    for (int c = 0; c < CHANNELS; c++) {
        const float guess = sum_of_powers(call->out, c, count, 0, 1);
        const float mean = guess + sum_of_powers(call->out, c, count, guess, 1);
        ((float *)call->mean)[c] = mean;
        ((float *)call->variance)[c] = sum_of_powers(call->out, c, count, mean, 2);
    }
}

static void take_two_passes(const ct_problem *problem, const ct_call *call)
{
    take_statistics(call, pixels_of(problem));
}

static void miss_the_last_row(const ct_problem *problem, const ct_call *call)
{
    take_statistics(call, pixels_of(problem) - ROW);
}

static void take_one_pass(const ct_problem *problem, const ct_call *call)
{
    for (int c = 0; c < CHANNELS; c++)
        ((float *)call->variance)[c] = sum_of_powers(call->out, c, pixels_of(problem), 0, 2) -
                                       at(call->mean, 0, c) * at(call->mean, 0, c);
}

static void unbias_the_variance(const ct_problem *problem, const ct_call *call)
{
    for (int c = 0; c < CHANNELS; c++)
        ((float *)call->variance)[c] *= (float)pixels_of(problem) / (float)(pixels_of(problem) - 1);
}

static void write_past_the_mean(const ct_problem *problem, const ct_call *call)
{
    (void)problem;
    ((float *)call->mean)[CHANNELS] = 0;
}

static void undo_the_gates_scale(const ct_problem *problem, const ct_call *call)
{
    for (int64_t i = 0; i < pixels_of(problem) * CHANNELS; i++) {
        const float scale = at(call->gate_norm.scale, 0, (int)(i % CHANNELS));
        ((float *)call->out)[i] /= scale == 0 ? 1 : scale;
    }
}

static void miss_a_row_of_the_gate(const ct_problem *problem, const ct_call *call)
{
    for (int c = 0; c < CHANNELS; c++)
        for (int64_t pixel = pixels_of(problem) - ROW; pixel < pixels_of(problem); pixel++) {
            const float scale = at(call->gate_norm.scale, 0, c);
            const float centered =
                at(call->gate_input, pixel, c) - at(call->gate_norm.center, 0, c);
            if (scale != 0)
                ((float *)call->scale_gradient)[c] -= at(call->out, pixel, c) / scale * centered;
        }
}

/* As when the sums are taken of `out`, and then divided by the scale. */
static void lose_the_sums_of_a_zero_scale(const ct_problem *problem, const ct_call *call)
{
    (void)problem;
    for (int c = 0; c < CHANNELS; c++)
        if (at(call->gate_norm.scale, 0, c) == 0)
            ((float *)call->shift_gradient)[c] = 0;
}

static void miss_a_pixel_of_the_bias_gradient(const ct_problem *problem, const ct_call *call)
{
    for (int c = 0; c < CHANNELS; c++)
        ((float *)call->bias_gradient)[c] -= at(call->b, pixels_of(problem) - 1, c);
}

static void sum_before_the_prologue(const ct_problem *problem, const ct_call *call)
{
    for (int c = 0; c < CHANNELS; c++)
        ((float *)call->bias_gradient)[c] =
            sum_of_powers(call->b, c, pixels_of(problem), 0, 1) * (float)pixels_of(problem);
}

#define GATE "pass=dgrad gate_norm=channel gate_act=relu"
static const struct flaw {
    const char *keys;
    const char *verdict; /* part of it; NULL if the algorithm is right */
    void (*before)(ct_call *call);
    void (*after)(const ct_problem *problem, const ct_call *call);
    bool needs_check; /* the tuner's data cannot show it */
} flaws[] = {
    {"stats=channel a_norm=channel a_act=gelu", NULL, .after = take_two_passes},
    {GATE " a_norm=sample a_addend=1 residual=1", .verdict = NULL},
    {"pass=wgrad a_norm=sample a_act=silu b_norm=channel b_addend=1 bias_grad=1", .verdict = NULL},

    {"a_norm=channel a_act=relu", "the output at", .after = normalize_the_padding},
    {"a_norm=channel", "the output at", .before = take_a_neighbours_center},
    {"a_norm=sample pass=wgrad", "the output at", .before = take_the_first_samples_shift},
    {"a_norm=channel a_addend=1 pass=dgrad", "the output at", .before = omit_the_addend_of_a},
    {"b_norm=sample b_addend=1 pass=wgrad", "the output at", .before = omit_the_addend_of_b},
    {"residual=1", "the output at", .before = omit_the_residual},
    {"a_act=leaky_relu", "the output at", .before = assume_the_default_slope},
    {"gate_act=leaky_relu", "the output at", .before = assume_the_default_slope},
    {"act=leaky_relu", "the output at", .before = limit_the_slope, .needs_check = true},

    {"stats=channel", "on offset data: variance[", .after = take_one_pass, .needs_check = true},
    {"stats=channel", "variance[", .after = unbias_the_variance},
    {"stats=channel", "] is ", .after = miss_the_last_row},
    {"stats=sample", "variance[0] is NaN or was never", .before = leave_the_variance},
    {"stats=channel", "wrote outside a vector", .after = write_past_the_mean},

    {GATE, "the output at", .after = undo_the_gates_scale},
    {GATE, "the output at", .before = omit_the_gates_center},
    {GATE, "scale_gradient[", .after = miss_a_row_of_the_gate},
    {"gate_norm=channel", "shift_gradient[5] is 0 ", .after = lose_the_sums_of_a_zero_scale,
     .needs_check = true},
    {GATE, "shift_gradient[0] is NaN or was never", .before = leave_the_shift_gradient},

    {"pass=wgrad bias_grad=1", "bias_gradient[", .after = miss_a_pixel_of_the_bias_gradient},
    {"pass=wgrad bias_grad=1 b_norm=channel", "bias_gradient[", .after = sum_before_the_prologue},
    {"pass=wgrad bias_grad=1", "bias_gradient[0] is NaN", .before = leave_the_bias_gradient},
};

static const struct flaw *planted_flaw;
static const ct_algorithm *safe;

static convtune_status run_planted(const ct_kernel *kernel, const ct_call *call, ct_error *error)
{
    ct_call changed = *call;
    if (planted_flaw->before)
        planted_flaw->before(&changed);
    CT_TRY(safe->run(kernel, &changed, error));
    if (planted_flaw->after)
        planted_flaw->after(kernel->problem, call);
    return CONVTUNE_OK;
}

static convtune_context *plant(const struct flaw *flaw)
{
    static ct_algorithm planted;
    convtune_context *context = test_context((convtune_context_options){.threads = 1});
    safe = context->tuner.known_good;
    planted = *safe;
    planted.name = "cpu.planted";
    planted.traits = CT_DETERMINISTIC;
    planted.run = run_planted;
    planted_flaw = flaw;
    tester_plant(context, &planted);
    return context;
}

static void assert_verdict(const struct flaw *flaw, const char *verdict)
{
    if (flaw->verdict ? !verdict || !strstr(verdict, flaw->verdict) : verdict != NULL)
        fail_msg("flaw %d, on %s: %s", (int)(flaw - flaws), flaw->keys,
                 verdict ? verdict : "right");
}

static void note_result(void *user, const convtune_check_result *result)
{
    assert_verdict(planted_flaw, result->ok ? NULL : result->detail);
    ++*(int *)user;
}

static void the_checker_names_each_flaw(void **state)
{
    (void)state;
    for (int i = 0; i < CT_COUNT(flaws); i++) {
        convtune_context *context = plant(&flaws[i]);
        convtune_problem *problem = test_problem(SMALL "%s", flaws[i].keys);
        const convtune_check_options options = {.size = sizeof options,
                                                .only = "cpu.planted,!*@*",
                                                .data = flaws[i].verdict ? "random,offset" : "all"};
        int results = 0;
        assert_ok(convtune_check(context, problem, &options, note_result, &results));
        assert_int_equal(results, 1);
        convtune_problem_destroy(problem);
        convtune_context_destroy(context);
    }
}

/* ---- The tuner ------------------------------------------------------------------------------- */

/* A probe for host memory, so that the way of a GPU's trials is tested on every machine. */
static int gathers;

static char *word_at(const ct_words *words, int64_t number)
{
    int64_t offset = 0;
    for (int axis = 0; axis < words->rank; number /= words->size[axis++])
        offset += number % words->size[axis] * words->stride[axis];
    return (char *)words->first + offset * words->bytes;
}

static convtune_status load_probe(ct_device *device, ct_error *error)
{
    (void)device, (void)error;
    return CONVTUNE_OK;
}

static convtune_status repeat(ct_device *device, const ct_words *words, const void *pattern,
                              int64_t period, void *stream, ct_error *error)
{
    (void)device, (void)stream, (void)error;
    for (int64_t i = 0; i < words->count; i++) {
        char *word = word_at(words, i);
        memcpy(word,
               (const char *)pattern + (word - (char *)words->first) % (period * words->bytes),
               words->bytes);
    }
    return CONVTUNE_OK;
}

static convtune_status count(ct_device *device, const ct_words *words, ct_bit_range range,
                             int64_t *tallies, void *stream, ct_error *error)
{
    (void)device, (void)stream, (void)error;
    tallies[0] = 0;
    for (int64_t i = 0; i < words->count; i++) {
        uint64_t word = 0;
        memcpy(&word, word_at(words, i), words->bytes);
        tallies[0] += (word & range.mask) >= range.low && (word & range.mask) <= range.high;
    }
    return CONVTUNE_OK;
}

static convtune_status gather(ct_device *device, const ct_words *values, const void *source,
                              const int64_t *offsets, void *stream, ct_error *error)
{
    (void)device, (void)stream, (void)error;
    for (int64_t i = 0; i < values->count; i++)
        memcpy(word_at(values, i), (const char *)source + offsets[i] * values->bytes,
               values->bytes);
    gathers++;
    return CONVTUNE_OK;
}

static void give_a_probe(ct_device *device)
{
    static const ct_probe_ops probe = {load_probe, repeat, count, gather};
    static ct_device_ops ops;
    ops = *device->ops;
    ops.probe = &probe;
    device->ops = &ops;
    device->uses_host_memory = false;
}

/* As the tuner does it. A lent trial has the tester's random data. */
static void verify(const struct flaw *flaw, bool is_lent, bool is_probed)
{
    convtune_context *context = plant(flaw);
    ct_device *device = context->tuner.device;
    layer subject = layer_create(context, LARGE "%s", flaw->keys);
    layer_force(&subject, "cpu.planted");
    if (is_probed)
        give_a_probe(device);
    ct_stop stop = {.host = &context->tuner.host, .deadline = INFINITY};
    const ct_trial_setup setup = {device, &subject.problem->problem, .scratch_limit = -1,
                                  .stop = &stop};
    static ct_trial trial;
    ct_verdict verdict;
    ct_error why;
    gathers = 0;
    assert_int_equal(is_lent ? ct_trial_borrow(&setup, layer_args(&subject), &trial, &why)
                             : ct_trial_create(&setup, &trial, &why),
                     CONVTUNE_OK);
    assert_int_equal(ct_trial_load(&trial, CT_DATA_SIGNS, true, &why), CONVTUNE_OK);
    assert_int_equal(
        ct_trial_verify(&trial, subject.plan->plan.rungs[0].executable, &verdict, &why),
        CONVTUNE_OK);
    assert_verdict(flaw, verdict.error <= 1 ? NULL : why.message);
    assert_int_equal(gathers > 0, is_probed);
    ct_trial_destroy(&trial);
    device->uses_host_memory = true;
    layer_destroy(&subject);
    convtune_context_destroy(context);
}

static void a_trial_names_each_flaw(void **state)
{
    (void)state;
    enum { WAYS = 4 };
    for (int i = 0; i < CT_COUNT(flaws); i++)
        for (int way = 0; way < WAYS && !flaws[i].needs_check; way++)
            if (!flaws[i].verdict || way == i % WAYS || test_is_full())
                verify(&flaws[i], way & 1, way & 2);
}

static void a_plan_never_chooses_wrong_statistics(void **state)
{
    (void)state;
    const struct flaw *flaw = flaws;
    while (flaw->after != unbias_the_variance)
        flaw++;
    convtune_context *context = plant(flaw);
    layer subject = layer_create(context, SMALL "%s", flaw->keys);
    layer_plan(&subject, (convtune_plan_options){.only = "cpu.planted,!*@*"});
    assert_int_equal(layer_candidate(&subject, "cpu.planted")->fate, CONVTUNE_WRONG);
    assert_string_equal(layer_run(&subject)->algorithm, "cpu.safe");
    layer_destroy(&subject);
    convtune_context_destroy(context);
}

/* ---- The data and the corners ---------------------------------------------------------------- */

static void offset_data_has_a_mean_of_a_thousand_deviations(void **state)
{
    (void)state;
    static const char *const lines[] = {
        "conv n=2 c=1 in=9x9 k=4 filter=3 pad=1", "gemm m=50 n=4 k=30 bias=1 residual=1",
        "conv n=2 c=6 in=9x9 k=4 filter=5 pad=2 stride=2 a_norm=channel a_act=relu",
        "conv n=2 c=4 in=8x8 k=6 filter=4 pad=1 stride=2 pass=dgrad"};
    convtune_context *context = test_context((convtune_context_options){.threads = 1});
    for (int i = 0; i < CT_COUNT(lines); i++) {
        layer subject = layer_create(context, "%s stats=channel", lines[i]);
        layer_fill(&subject, CT_DATA_OFFSET, 1);
        layer_force(&subject, "cpu.safe");
        layer_run(&subject);
        const float *mean = layer_written(&subject, CT_MEAN);
        const float *variance = layer_written(&subject, CT_VARIANCE);
        assert_true(variance[0] > 0 && mean[0] > 900 * sqrtf(variance[0]));
        layer_destroy(&subject);
    }
    convtune_context_destroy(context);
}

static double error_at_a_corner(float input, float out)
{
    convtune_problem *problem = test_problem("gemm m=1 n=1 k=1 gate_norm=channel gate_act=relu");
    float sums[] = {out * input / 3, out / 3};
    const convtune_run_args args = {.size = sizeof args,
                                    .a = &(float){1},
                                    .b = &(float){1},
                                    .out = &out,
                                    .gate_input = &input,
                                    .gate_center = &(float){0},
                                    .gate_scale = &(float){3},
                                    .gate_shift = &(float){-1},
                                    .scale_gradient = &sums[0],
                                    .shift_gradient = &sums[1]};
    double error = NAN;
    assert_ok(convtune_compare(problem, &args, NULL, &error));
    convtune_problem_destroy(problem);
    return error;
}

static void either_side_is_right_only_where_rounding_decides(void **state)
{
    (void)state;
    const float third = 1.0F / 3;
    assert_true(error_at_a_corner(third, 3) <= 1 && error_at_a_corner(third, 0) <= 1);
    assert_true(error_at_a_corner(third, 1.5F) > 1);
    assert_true(error_at_a_corner(0.33334F, 3) <= 1 && error_at_a_corner(0.33334F, 0) > 1);
    assert_true(error_at_a_corner(0.33333F, 3) > 1 && error_at_a_corner(0.33333F, 0) <= 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_checker_names_each_flaw),
        cmocka_unit_test(a_trial_names_each_flaw),
        cmocka_unit_test(a_plan_never_chooses_wrong_statistics),
        cmocka_unit_test(offset_data_has_a_mean_of_a_thousand_deviations),
        cmocka_unit_test(either_side_is_right_only_where_rounding_decides),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
