/* Winograd's guards keep each rule of the contract, and leave ordinary data to the transforms. */
#include "tests/kernels/cpu/winograd/watched.h"

#include "core/names.h"

#include <math.h>
#include <stdio.h>

#define LAYER "n=2 c=48 k=40 in=22x21 filter=3 pad=1"

/* One pass of a line with random inputs, planned with the variant that is offered first. */
static layer open_layer(convtune_context *context, const char *line, int pass)
{
    watch_winograd(context);
    layer at = layer_create(context, "conv %s pass=%s", line, ct_pass_names[pass]);
    at.holds_all = true;
    take_offer(&at, 0);
    return at;
}

static void paint(const layer *at, ct_role role, ct_box box, ct_brush brush)
{
    void *data = at->host[role];
    const ct_tensor view = ct_box_view(layer_tensor(at, role), &box, &data);
    ct_paint(&view, data, brush, 7 + (uint64_t)role);
}

static void paint_all(const layer *at, ct_role role, ct_brush brush)
{
    paint(at, role, ct_whole_box(layer_tensor(at, role)), brush);
}

static ct_brush constant(double value) { return (ct_brush){.is_constant = true, .scale = value}; }

/* All channels of a square in the first image. */
static ct_box square(const layer *at, ct_role role, int64_t first, int64_t side)
{
    ct_box box = ct_whole_box(layer_tensor(at, role));
    box.end[CT_OUTER] = 1;
    box.first[CT_HEIGHT] = box.first[CT_WIDTH] = first;
    box.end[CT_HEIGHT] = box.end[CT_WIDTH] = first + side;
    return box;
}

/* A stage that samples takes only the first turns, of an order that its seed starts. */
static int turns_of(int cases) { return (int)ct_min(tester_sweep_length(cases), cases); }

static int case_at(int turn, int cases)
{
    const uint64_t step = 7;
    assert_int_not_equal(cases % step, 0); /* or some would never have a turn */
    return (int)((test_seed() - 1 + step * (uint64_t)turn) % (uint64_t)cases);
}

static void run_unguarded(layer *at)
{
    watched.skips_guards = true;
    layer_launch(at);
    watched.skips_guards = false;
}

/* ---- Ordinary data --------------------------------------------------------------------------- */

/* As a network's activations do, the pixels differ in size: here by up to two times. */
static void vary_pixels(const layer *at, ct_role role)
{
    const ct_tensor *tensor = layer_tensor(at, role);
    uint64_t seed = 3;
    for (int64_t pixel = 0; pixel < tensor->size[CT_OUTER] * ct_tensor_pixels(tensor); pixel++) {
        int64_t index[CT_AXES] = {0}, rest = pixel;
        for (int axis = CT_WIDTH; axis >= CT_DEPTH; rest /= tensor->size[axis--])
            index[axis] = rest % tensor->size[axis];
        index[CT_OUTER] = rest;
        const double scale = (double)test_random(&seed, 1000, 2000) / 1000;
        for (; index[CT_CHANNEL] < tensor->size[CT_CHANNEL]; index[CT_CHANNEL]++) {
            const int64_t offset = ct_tensor_offset(tensor, index);
            ct_store(tensor->dtype, at->host[role], offset,
                     scale * ct_load(tensor->dtype, at->host[role], offset));
        }
    }
}

/* Activations after a ReLU, and small gradients after a max-pool. */
static void fill_as_in_training(const layer *at)
{
    for (ct_role role = CT_A; role <= CT_B; role++) {
        if (layer_tensor(at, role) == &at->problem->problem.w)
            continue;
        const ct_brush activations = {.kind = CT_DATA_POSITIVE, .scale = 3, .zeros = 0.5};
        const ct_brush gradients = {.kind = CT_DATA_RANDOM, .scale = 0x1p-8, .zeros = 0.75};
        paint_all(at, role,
                  layer_tensor(at, role) == &at->problem->problem.x ? activations : gradients);
        vary_pixels(at, role);
    }
}

/* The guards' own count must agree with the bits, which a direct kernel would round otherwise. */
static void assert_transforms_serve(layer *at)
{
    const size_t bytes = at->tensors->at[CT_OUT].info->bytes;
    run_unguarded(at);
    char *unguarded = memcpy(test_malloc(bytes), at->result, bytes);
    layer_launch(at);
    size_t changed = 0;
    for (size_t i = 0; i < bytes; i++)
        changed += unguarded[i] != ((const char *)at->result)[i];
    test_free(unguarded);
    if (watched.direct_share >= 0.01 || changed >= bytes / 100)
        fail_msg("%s on %s recomputes %.1f%% and changes %zu bytes",
                 convtune_plan_describe(at->plan)->algorithm, layer_line(at),
                 100 * watched.direct_share, changed);
}

static void under_one_percent_of_ordinary_results_are_recomputed(void **state)
{
    static const char *const lines[] = {
        "n=2 c=64 k=64 in=28x28 filter=3 pad=1",
        "n=4 c=128 k=96 in=14x14 filter=3 pad=1 layout=nchw",
        "n=2 c=64 k=64 in=24x24 filter=4 stride=2 pad=1",
        "n=2 c=64 k=64 in=20x20 filter=3 pad=2 dilation=2 dtype=bf16",
        "n=1 c=64 k=64 in=6x12x12 filter=3 pad=1",
        "n=2 c=64 k=64 in=300 filter=7 pad=3 dtype=f16 layout=nchw",
    };
    tester_set_threads(*state, 2);
    for (int turn = 0; turn < turns_of(3 * CT_COUNT(lines)); turn++) {
        const int i = case_at(turn, 3 * CT_COUNT(lines));
        layer at = open_layer(*state, lines[i / 3], i % 3);
        for (int is_training = 0; is_training <= 1; is_training++) {
            if (is_training)
                fill_as_in_training(&at);
            for (int v = 0, offers = 1; v < offers; v++) {
                offers = take_offer(&at, v);
                assert_transforms_serve(&at);
            }
        }
        layer_destroy(&at);
    }
}

/* Otherwise the tuner would verify and time the direct kernel under Winograd's name. */
static void the_tuners_data_takes_the_transforms(void **state)
{
    for (int i = 0; i < 3 * CT_DATA_SPIKES; i++) {
        layer at = open_layer(*state, LAYER, i % 3);
        for (ct_role role = CT_A; role <= CT_B; role++)
            paint_all(&at, role, (ct_brush){.kind = i / 3, .scale = 1});
        assert_transforms_serve(&at);
        layer_destroy(&at);
    }
}

/* ---- The rules ------------------------------------------------------------------------------- */

static void add_no_data_fill(const layer *at)
{
    paint(at, CT_A, square(at, CT_A, 9, 1), constant(-9999));
}
static void add_hole(const layer *at) { paint(at, CT_A, square(at, CT_A, 9, 4), constant(0)); }
static void add_nan(const layer *at) { paint(at, CT_A, square(at, CT_A, 9, 1), constant(NAN)); }

/* The taps that never reach this corner still take its noise. */
static void add_corner_spike(const layer *at)
{
    ct_box corner = square(at, CT_A, 0, 1);
    corner.end[CT_CHANNEL] = 1;
    paint(at, CT_A, corner, constant(1e6));
}

/* The two inputs of a filter gradient share tiles, but meet only under the taps of one column. */
static void keep_apart(const layer *at)
{
    for (ct_role role = CT_A; role <= CT_B; role++)
        for (int64_t column = 0; column < layer_tensor(at, role)->size[CT_WIDTH]; column++) {
            ct_box box = ct_whole_box(layer_tensor(at, role));
            box.first[CT_WIDTH] = column;
            box.end[CT_WIDTH] = column + 1;
            if (column % 5 != 1 + role)
                paint(at, role, box, constant(0));
        }
}

static void fill_near_overflow(const layer *at)
{
    paint_all(at, CT_A, (ct_brush){.kind = CT_DATA_RANDOM, .scale = 3e38});
    paint_all(at, CT_B, (ct_brush){.kind = CT_DATA_RANDOM, .scale = 1e-4});
}

static void fill_whole(const layer *at)
{
    paint_all(at, CT_A, (ct_brush){.kind = CT_DATA_WHOLE, .scale = 50});
    paint_all(at, CT_B, (ct_brush){.kind = CT_DATA_WHOLE, .scale = 50});
}

static void assert_breaks(layer *at, const char *rule)
{
    ct_error why = {0};
    if (layer_judge(at, &why) <= 1)
        fail_msg("the data does not break the %s rule on %s", rule, layer_line(at));
    assert_contains(why.message, rule);
}

typedef struct breach {
    void (*fill)(const layer *at);
    const char *rule; /* as the checker names it */
    convtune_pass first_pass, last_pass;
    bool gives_up;
} breach;

static void assert_mended(const breach *each, convtune_context *context, int pass)
{
    layer at = open_layer(context, tester_isa(context) % 2 ? LAYER : LAYER " layout=nchw", pass);
    each->fill(&at);
    run_unguarded(&at);
    assert_breaks(&at, each->rule);
    char name[CT_NAME_BYTES];
    snprintf(name, sizeof name, "%s", layer_run(&at)->algorithm);
    assert_int_equal(watched.direct_share == 1, each->gives_up);
    tester_vary_threads(&at, name, false);
    layer_destroy(&at);
}

static void guards_mend_what_the_transforms_break_with_the_same_bits_on_any_threads(void **state)
{
    static const breach breaches[] = {
        {add_no_data_fill, "Local", CONVTUNE_FWD, CONVTUNE_DGRAD, false},
        {add_corner_spike, "Local", CONVTUNE_WGRAD, CONVTUNE_WGRAD, false},
        {add_hole, "Zero", CONVTUNE_FWD, CONVTUNE_DGRAD, false},
        {keep_apart, "Zero", CONVTUNE_WGRAD, CONVTUNE_WGRAD, false},
        {add_nan, "Finite", CONVTUNE_FWD, CONVTUNE_DGRAD, false},
        {fill_near_overflow, "NaN", CONVTUNE_FWD, CONVTUNE_WGRAD, true},
        {fill_whole, "Whole", CONVTUNE_FWD, CONVTUNE_WGRAD, true},
    };
    for (int i = 0; i < CT_COUNT(breaches); i++)
        for (int pass = breaches[i].first_pass; pass <= (int)breaches[i].last_pass; pass++)
            assert_mended(&breaches[i], *state, pass);
}

/* The terms of each sum at a point are copies of one another, so that all round the same way.
 * Corners and edges stand out by up to `contrast`. */
static void fill_with_copies(const layer *at, ct_role role, double contrast, uint64_t *seed)
{
    const ct_tensor *tensor = layer_tensor(at, role);
    const bool is_wgrad = at->problem->problem.pass == CONVTUNE_WGRAD;
    const int kept = tensor == &at->problem->problem.w && at->problem->problem.pass == CONVTUNE_FWD
                         ? CT_OUTER
                         : CT_CHANNEL;
    const int64_t columns = is_wgrad || tensor == &at->problem->problem.w ? tensor->size[kept] : 1;
    for (int64_t column = 0; column < columns; column++) {
        ct_box box = ct_whole_box(tensor);
        box.first[kept] = column;
        box.end[kept] = columns > 1 ? column + 1 : box.end[kept];
        const double level = (double)test_random(seed, 500, 999) / 1000;
        paint(at, role, box, constant(level));
        const int64_t height = tensor->size[CT_HEIGHT], width = tensor->size[CT_WIDTH];
        for (int64_t spots = is_wgrad ? column < 3 : 4; spots > 0; spots--) {
            box.first[CT_HEIGHT] = test_random(seed, 0, is_wgrad ? 1 : height - 1);
            box.first[CT_WIDTH] = test_random(seed, 0, is_wgrad ? 1 : width - 1);
            box.end[CT_HEIGHT] = box.first[CT_HEIGHT] + 1;
            box.end[CT_WIDTH] = box.first[CT_WIDTH] + 1;
            const double size = pow(contrast, (double)test_random(seed, 500, 1000) / 1000);
            paint(at, role, box, constant(test_random(seed, 0, 1) ? size : -size));
        }
    }
}

/* The contrast rises through the guards' thresholds, just under which the errors are largest. */
static void the_noise_model_holds_on_the_hardest_data_known(void **state)
{
    enum { STEPS = 15 };
    uint64_t seed = 5;
    for (int turn = 0; turn < turns_of(3); turn++) {
        const int pass = case_at(turn, 3);
        layer at = open_layer(*state, "n=1 c=64 k=64 in=20x20 filter=3 pad=1", pass);
        int mended = 0;
        for (int step = 1; step <= STEPS; step++) {
            const double contrast = pow(300, (double)step / STEPS);
            fill_with_copies(&at, CT_A, contrast, &seed);
            fill_with_copies(&at, CT_B, pass == CONVTUNE_WGRAD ? contrast : 1.5, &seed);
            take_offer(&at, step);
            layer_run(&at);
            mended += watched.direct_share > 0 && watched.direct_share < 1;
        }
        assert_true(mended > 0);
        layer_destroy(&at);
    }
}

static void no_transform_runs_along_time(void **state)
{
    static const char *const lines[] = {"n=1 c=24 k=24 in=12x20 filter=3 pad=2:0x1",
                                        "n=1 c=16 k=16 in=5x8x8 filter=3 pad=2:0x1x1"};
    for (int i = 0; i < CT_COUNT(lines); i++) {
        layer at = open_layer(*state, lines[i], CONVTUNE_FWD);
        assert_int_equal(layer_try(&at, i == 0 ? "cpu.winograd.f2x2" : "cpu.winograd.f2x2x2"),
                         CONVTUNE_UNSUPPORTED);
        take_offer(&at, 0);
        assert_transforms_serve(&at);
        layer_destroy(&at);
        assert_true(test_contract(*state, "cpu.winograd.*", "causal", 2, "conv %s", lines[i]) > 0);
    }
}

static void offered_variants_keep_the_contract_on_all_data(void **state)
{
    static const char *const lines[] = {
        "conv n=2 c=16 k=16 in=150 filter=5 pad=2",
        "conv n=1 c=16 k=24 in=23x20 filter=3 pad=1 layout=nchw",
        "conv n=1 c=8 k=8 in=6x10x9 filter=3 pad=1",
    };
    tester_table(*state, "cpu.winograd", TRY_CONTRACT, lines, "dtype={f32|f16|bf16}");
}

/* ---- The cache ------------------------------------------------------------------------------- */

/* The choice from a cache in which Winograd, at this version, was faster than cpu.safe. */
static void assert_cached_choice(int version, const char *algorithm, double seconds)
{
    convtune_context *own = test_context((convtune_context_options){0});
    convtune_problem *problem = test_problem("conv " LAYER);
    const ct_entry entries[] = {
        {CT_LISTED, "cpu.winograd", .version = version},
        {CT_TIMED, "cpu.winograd.f2x2", .version = version, .seconds = 1e-6},
        {CT_TIMED, "cpu.safe", .version = 1, .seconds = 2e-6},
    };
    ct_record record = {0};
    ct_key key;
    for (int i = 0; i < CT_COUNT(entries); i++)
        assert_true(ct_record_add(&record, &entries[i]));
    ct_key_of(&problem->problem, own->tuner.device->fingerprint, &key);
    ct_cache_write(&own->tuner.cache, &key, &record);
    ct_record_clear(&record);

    const convtune_plan_options options = {.size = sizeof options, .mode = CONVTUNE_MODE_CACHED};
    convtune_plan *plan = NULL;
    assert_ok(convtune_plan_create(own, problem, &options, &plan));
    assert_string_equal(convtune_plan_describe(plan)->algorithm, algorithm);
    assert_true(fabs(convtune_plan_describe(plan)->seconds - seconds) < 1e-9);
    convtune_plan_destroy(plan);
    convtune_problem_destroy(problem);
    convtune_context_destroy(own);
}

static void timings_of_the_unguarded_kernels_lapse_alone(void **state)
{
    (void)state;
    enum { VERSION_IN_RELEASE_0_1 = 2 };
    assert_cached_choice(ct_cpu_winograd.version, "cpu.winograd.f2x2", 1e-6);
    assert_cached_choice(VERSION_IN_RELEASE_0_1, "cpu.safe", 2e-6);
}

int main(void)
{
    const struct CMUnitTest on_each_isa[] = {
        cmocka_unit_test(guards_mend_what_the_transforms_break_with_the_same_bits_on_any_threads),
    };
    const struct CMUnitTest once[] = {
        cmocka_unit_test(under_one_percent_of_ordinary_results_are_recomputed),
        cmocka_unit_test(the_tuners_data_takes_the_transforms),
        cmocka_unit_test(the_noise_model_holds_on_the_hardest_data_known),
        cmocka_unit_test(no_transform_runs_along_time),
        cmocka_unit_test(offered_variants_keep_the_contract_on_all_data),
        cmocka_unit_test(timings_of_the_unguarded_kernels_lapse_alone),
    };
    return tester_main(on_each_isa, once);
}
