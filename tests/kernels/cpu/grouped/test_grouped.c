/* cpu.depthwise, cpu.grouped and cpu.planar, on each instruction set that runs here. */
#include "tests/support/tester.h"

#include "core/names.h"
#include "core/notation.h"
#include "core/text.h"
#include "kernels/cpu/grouped/state.h"

#include <math.h>
#include <stdio.h>

#define FAMILY "cpu.depthwise,cpu.grouped,cpu.planar"
enum { VARIANTS = 3, PLANAR_VARIANTS = 2 };

static bool has_planar(convtune_context *context)
{
    return coverage_expects(context, "cpu.planar.cached");
}

static int pick(uint64_t *seed, int low, int high) { return (int)test_random(seed, low, high); }

static void add_channels(ct_text *text, uint64_t *seed)
{
    static const int usual[] = {2, 4, 8, 16, 32};
    const int kind = pick(seed, 0, 5), equal = usual[pick(seed, 0, CT_COUNT(usual) - 1)];
    const int c = kind <= 3 ? 1 : kind == 4 ? equal : pick(seed, 1, 20);
    const int k = kind <= 2 ? 1 : kind == 4 ? equal : pick(seed, 1, kind == 3 ? 4 : 20);
    const int groups = pick(seed, 2, 2 + 36 / (int)ct_max(c, k));
    ct_append(text, " c=%d k=%d groups=%d", c * groups, k * groups, groups);
}

static void add_dimensions(ct_text *text, uint64_t *seed)
{
    static const char *const keys[] = {"in", "filter", "stride", "dilation", "pad"};
    static const int most_taps[] = {20, 8, 3}, most_pixels[] = {70, 18, 5};
    const int rank = pick(seed, 0, 1) ? 2 : pick(seed, 1, 3);
    int values[3][6];
    for (int d = 0; d < rank; d++) {
        int *each = values[d];
        each[1] = pick(seed, 1, pick(seed, 0, 1) ? 3 : most_taps[rank - 1]);
        each[2] = pick(seed, 0, 1) ? 1 : pick(seed, 1, 3);
        each[3] = pick(seed, 0, 3) ? 1 : pick(seed, 2, 4);
        const int reach = (each[1] - 1) * each[3];
        each[4] = pick(seed, -1, reach + 1);
        each[5] = pick(seed, -1, reach + 1);
        each[0] =
            (int)ct_max(reach + 1 - each[4] - each[5], 1) + pick(seed, 0, most_pixels[rank - 1]);
    }
    for (int key = 0; key < CT_COUNT(keys); key++) {
        ct_append(text, " %s=", keys[key]);
        for (int d = 0; d < rank; d++) {
            ct_append(text, "%s%d", d ? "x" : "", values[d][key]);
            if (key == 4)
                ct_append(text, ":%d", values[d][5]);
        }
    }
}

static const char *random_grouped_line(uint64_t *seed)
{
    static char line[CT_LINE_BYTES];
    ct_text text = ct_text_in(line, sizeof line);
    ct_append(&text, "conv n=%d", pick(seed, 1, 2));
    add_channels(&text, seed);
    add_dimensions(&text, seed);
    ct_append(&text, " layout=%s", ct_layout_names[pick(seed, 0, 1)]);
    ct_append(&text, " pass=%s", ct_pass_names[pick(seed, 0, 2)]);
    if (pick(seed, 0, 1))
        ct_append(&text, " dtype=%s", ct_dtype_names[pick(seed, CONVTUNE_F32, CONVTUNE_F64)]);
    ct_append(&text, " bias=%d align=2", pick(seed, 0, 2) == 0);
    if (pick(seed, 0, 4) == 0)
        ct_append(&text, " act=%s", ct_activation_names[pick(seed, 1, 3)]);
    return line;
}

/* Grouped, with any strides or mixed types. */
static const char *random_tensors_line(uint64_t *seed)
{
    for (;;) {
        const char *line = test_random_line(seed);
        if (strstr(line, "groups=") && !strstr(line, "groups=1 ") &&
            (strstr(line, "_strides") || strstr(line, "_dtype")))
            return line;
    }
}

static void random_problems_are_right(void **state)
{
    const unsigned ways = TRY_CHECK | TRY_ANY;
    const uint64_t seed = 1 + tester_isa(*state);
    assert_true(tester_sweep(*state, FAMILY, ways, 120, random_grouped_line, seed) > 0.9);
    assert_true(tester_sweep(*state, FAMILY, ways, 60, random_tensors_line, seed) > 0.5);
}

static void every_strip_length_and_segment_is_right(void **state)
{
    for (int size = 1; size <= 17; size++) {
        const int taps = 1 + size % 9, pad = taps / 2;
        assert_int_equal(
            tester_require(
                *state, FAMILY, TRY_CHECK,
                "conv n=1 {c=%d k=%d groups=%d|c=%d k=%d groups=3} in=%d filter=%d pad=%d",
                size + 1, size + 1, size + 1, 3 * (size + 1), 3 * (18 - size), size, taps, pad),
            VARIANTS);
        assert_int_equal(tester_offer(*state, "cpu.planar", TRY_CHECK,
                                      "conv n=1 c=2 k=2 groups=2 in=%dx%d filter=%dx3 pad=%dx1 "
                                      "stride=1x%d layout=nchw",
                                      size, 2 * size, taps, pad, 1 + size % 2),
                         has_planar(*state) ? PLANAR_VARIANTS : 0);
    }
}

static void every_edge_of_a_band_is_right(void **state)
{
    assert_int_equal(
        tester_require(*state, "cpu.depthwise", TRY_SIGNS,
                       "conv n=[1|2] [c=16 k=16 groups=16|c=19 k=19 groups=19|c=77 k=77 groups=77] "
                       "in={3x3|4x4|5x5|6x6|7x10|17x9|31x3} filter=3 stride={1|2} "
                       "pad={1|0:1x1:0} dtype=[f32|bf16|f32|bf16|f32]"),
        VARIANTS);
    /* Images of one pixel, wide and negative padding, and bands that are cut along the width. */
    tester_require(*state, "cpu.depthwise", TRY_ANY,
                   "conv n=1 c=17 k=17 groups=17 filter=3 stride={1|2} "
                   "{in=1x1 pad=1|in=2x3 pad=4|in=9x8 pad=-1|in=2x1100 pad=1}");
    tester_require(*state, "cpu.depthwise", TRY_SIGNS | TRY_THREADS,
                   "conv n=2 c=35 k=35 groups=35 in=9x6 filter=3 pad=1 stride=[1|2] bias=1 "
                   "{dtype=f32|dtype=bf16|dtype=bf16 math=strict} {act=relu|} pass=fwd,dgrad");
}

static void fusions_are_right(void **state)
{
    static const char *const lines[] = {
        "conv n=2 c=19 k=19 groups=19 in=9x7 filter=3 pad=1 layout=nchw",
        "conv n=3 c=20 k=20 groups=20 in=8x9 filter=5 pad=2 stride=2",
        "conv n=2 c=33 k=33 groups=33 in=7x6 filter=3 pad=1 dtype=bf16",
        "conv n=2 c=24 k=36 groups=6 in=3x4x5 filter=2 pad=1 dtype=f16",
        "conv n=2 c=32 k=64 groups=2 in=21 filter=3 dilation=2 dtype=bf16",
        "conv n=2 c=6 k=12 groups=6 in=6x5 filter=3 pad=4 dtype=f64",
        "conv n=2 c=16 k=16 groups=4 in=9x9 filter=3 stride=2 pad=1"};
    tester_fused(*state, "cpu.depthwise.cached,cpu.grouped.streamed", TRY_ANY, lines,
                 CT_WITH_FUSION, 2);
}

/* Bands apply the common fusions in registers, and the others through a stage. */
static void fused_bands_are_right(void **state)
{
    static const char *const lines[] = {
        "conv n=3 c=16 k=16 groups=16 in=17x9 filter=3 pad=1",
        "conv n=2 c=35 k=35 groups=35 in=19x10 filter=3 stride=2 pad=1",
        "conv n=2 c=77 k=77 groups=77 in=5x6 filter=3 pad=2",
        "conv n=1 c=17 k=17 groups=17 in=30x7 filter=3 stride=2 pad=0:1x1:0",
        "conv n=1 c=19 k=19 groups=19 in=2x1100 filter=3 pad=1"};
    tester_fused(*state, "cpu.depthwise.cached,cpu.depthwise.streamed", TRY_CHECK, lines,
                 CT_WITH_FUSION, 1);
    tester_require(*state, "cpu.depthwise.streamed", TRY_RUN,
                   "conv n=[3|2] [c=16 k=16 groups=16|c=35 k=35 groups=35|c=77 k=77 groups=77] "
                   "in={4x4|17x9} filter=3 stride={1|2} pad=[1|0:1x1:0|2] "
                   "{pass=fwd a_norm=sample a_act=relu6 stats=channel|"
                   "pass=dgrad a_norm=channel a_addend=1 gate_norm=sample gate_act=relu|"
                   "pass=dgrad a_norm=sample gate_norm=channel gate_act=relu6 bias=1|"
                   "pass=wgrad a_norm=sample a_act=relu b_norm=channel b_addend=1}");
}

/* With few registers, enough channels take a stride's data gradient in cells. */
static void every_edge_of_a_cell_is_right(void **state)
{
    tester_require(
        *state, "cpu.depthwise", TRY_SIGNS | TRY_THREADS,
        "conv n=1 {c=64 k=64 groups=64|c=67 k=67 groups=67} filter=3 stride=2 pass=dgrad "
        "{in=1x1 pad=1|in=2x3 pad=4|in=9x8 pad=-1|in=18x11 pad=1|in=6x7 pad=0|"
        "in=4x5 pad=1 bias=1|in=4x5 pad=1 act=relu}");
}

static const ct_grouped_state *state_of(layer *conv, const char *candidate)
{
    return layer_force(conv, candidate)->state;
}

static void only_a_large_result_bypasses_the_cache(void **state)
{
    convtune_context *context = *state;
    ct_cpu_device *cpu = (ct_cpu_device *)context->tuner.device;
    for (int is_large = 0; is_large <= 1; is_large++) {
        cpu->l3_bytes = is_large ? 1 << 10 : 1 << 20;
        layer conv = layer_create(context, "conv n=2 c=32 k=32 groups=32 in=9x7 filter=3 pad=1 "
                                           "stride=2 act=relu pass=dgrad align=64");
        const ct_grouped_state *planned = state_of(&conv, "cpu.depthwise.streamed");
        assert_non_null(planned->shape.band);
        assert_int_equal(planned->bypasses_cache, is_large);
        layer_run(&conv);
        layer_destroy(&conv);
    }
}

/* Groups that share a vector or fill several, the last of which may have to be staged. */
static void bf16_channels_go_in_pairs(void **state)
{
    tester_require(*state, "cpu.grouped", TRY_SIGNS,
                   "conv n=1 {c=14 k=21 groups=7|c=40 k=40 groups=5|c=36 k=36 groups=2|c=64 k=64 "
                   "groups=2} in={3x5|2x12} filter=3 pad=1 stride=[1|1|2] layout={nhwc|nchw} "
                   "dtype=bf16 pass=fwd,dgrad");
    const bool has_pairs = coverage_expects(*state, "cpu.igemm.private-bf16");
    for (int is_strict = 0; is_strict <= 1; is_strict++) {
        layer conv = layer_outline(
            *state, "conv n=1 c=8 k=8 groups=2 in=9 filter=3 dtype=bf16 pass=fwd math=%s",
            is_strict ? "strict" : "default");
        assert_int_equal(state_of(&conv, "cpu.grouped.cached")->shape.word_sources,
                         has_pairs && !is_strict ? 2 : 1);
        layer_destroy(&conv);
    }
}

static void three_strided_taps_share_a_segment(void **state)
{
    tester_require(*state, "cpu.grouped", TRY_SIGNS,
                   "conv n=1 {c=12 k=12 groups=3|c=40 k=36 groups=2} in={12|3x14|3x23|2x2x28|2x79} "
                   "filter=3 stride=2 pad={1|3:0} dtype=[f32|bf16|f64] "
                   "layout=[nhwc|nchw|nhwc|nhwc|nhwc] pass=fwd,dgrad");
    for (convtune_pass pass = CONVTUNE_FWD; pass <= CONVTUNE_DGRAD; pass++) {
        layer conv =
            layer_outline(*state, "conv n=1 c=8 k=8 groups=2 in=27 filter=3 stride=2 pad=1 pass=%s",
                          ct_pass_names[pass]);
        const ct_strip_window *window =
            &state_of(&conv, "cpu.grouped.cached")->shape.windows[WIDTH];
        const int fused = pass == CONVTUNE_FWD ? CT_HALVING_TAPS : CT_DOUBLING_TAPS;
        assert_int_equal(window->fused_taps, window->strip_pixels % 2 == 0 ? fused : 0);
        layer_destroy(&conv);
    }
}

/* Several tiles along each dimension, several chunks and slices, and lists that fill up. */
static void large_shapes_are_right(void **state)
{
    static const char *const lines[] = {
        "conv n=1 c=5 k=5 groups=5 in=3000 filter=5 dilation=3 pad=6",
        "conv n=1 c=130 k=130 groups=130 in=1300 filter=4 stride=2 pad=1",
        "conv n=2 c=3 k=3 groups=3 in=131x40 filter=3 stride=1x2 pad=1",
        "conv n=1 c=2 k=2 groups=2 in=20x30x9 filter=3 stride=2x1x1 pad=1",
        "conv n=1 c=200 k=200 groups=200 in=5x4 filter=7 pad=3",
        "conv n=1 c=96 k=96 groups=6 in=5x8 filter=3 stride=2 pad=1",
    };
    assert_true(tester_table(*state, FAMILY, TRY_CHECK, lines, "layout={nhwc|nchw}") >= 2);
}

static void threads_do_not_change_the_bits(void **state)
{
    static const char *const lines[] = {
        "conv n=3 c=40 k=40 groups=40 in=33x31 filter=3 pad=1",
        "conv n=3 c=48 k=48 groups=12 in=33x31 filter=3 stride=2 pad=1"};
    assert_int_equal(tester_table(*state, FAMILY, TRY_CROWD, lines, ""), VARIANTS);
    assert_int_equal(tester_offer(*state, "cpu.planar", TRY_CROWD, "%s layout=nchw", lines[0]),
                     has_planar(*state) ? PLANAR_VARIANTS : 0);
}

static void many_threads_get_further_slices(void **state)
{
    tester_set_threads(*state, 32);
    tester_require(*state, "cpu.depthwise.threads,cpu.grouped.threads", TRY_CHECK,
                   "conv n=1 c=8 k=8 groups={2|8} in=150x131 filter=[3|5|5|3] pad=1 "
                   "layout={nhwc|nchw} pass=wgrad");
}

/* Equal terms round the same way each time, which is the worst case for a running sum. */
static void long_filter_gradients_stay_accurate(void **state)
{
    static const char *const candidates[] = {
        "cpu.depthwise.cached", "cpu.depthwise.streamed", "cpu.depthwise.stack",
        "cpu.grouped.cached",   "cpu.grouped.streamed",   "cpu.grouped.stack",
        "cpu.planar.cached",    "cpu.planar.streamed",
    };
    enum { FIRST_PLANAR = 2 * VARIANTS };
    float a[32], b[32];
    for (int i = 0; i < CT_COUNT(a); i++) {
        a[i] = 0.1F;
        b[i] = 0.7F;
    }
    for (int c = 0; c < (has_planar(*state) ? CT_COUNT(candidates) : FIRST_PLANAR); c++) {
        const int channels = c / VARIANTS == 1 ? 4 : 2, is_planar = c >= FIRST_PLANAR;
        const int images = c % VARIANTS == 2 ? 500 : 4000;
        char line[CT_LINE_BYTES];
        snprintf(line, sizeof line,
                 "conv n=%d c=%d k=2 groups=2 in=56x14 filter=1 pass=wgrad x_strides=0x1x0x%d "
                 "y_strides=0x1x0x%d",
                 images, channels, is_planar, is_planar);
        float sums[4];
        test_run_on(*state, candidates[c], line, a, b, sums);
        for (int i = 0; i < channels; i++)
            assert_true(fabs(sums[i] / (images * 56.0 * 14 * a[0] * b[0]) - 1) < 2e-5);
    }
}

/* Lanes that are idle or belong to another group must not leak into a result. */
static void nan_stays_in_its_group(void **state)
{
    enum { GROUPS = 7, PIXELS = 5, MOST = 3 * 3 * 3 * GROUPS };
    for (int size = 1; size <= 3; size++) {
        const int channels = size * GROUPS;
        float x[MOST], w[MOST], y[MOST];
        for (int i = 0; i < MOST; i++) {
            x[i] = i % channels / size == 2 ? NAN : 1;
            w[i] = 1;
        }
        char line[CT_LINE_BYTES];
        snprintf(line, sizeof line, "conv n=1 c=%d k=%d groups=%d in=%d filter=3 pad=1", channels,
                 channels, GROUPS, PIXELS);
        test_run_on(*state, size > 1 ? "cpu.grouped.cached" : "cpu.depthwise.cached", line, x, w,
                    y);
        for (int i = 0; i < PIXELS * channels; i++)
            assert_int_equal(isnan(y[i]) != 0, isnan(x[i]) != 0);
    }
}

static void the_estimate_prefers_these_where_memory_is_the_limit(void **state)
{
    for (convtune_pass pass = CONVTUNE_FWD; pass <= CONVTUNE_WGRAD; pass++) {
        layer conv = layer_outline(
            *state, "conv n=64 c=96 k=96 groups=96 in=200x200 filter=3 stride=2 pad=1 pass=%s",
            ct_pass_names[pass]);
        const convtune_plan_options options = {.mode = CONVTUNE_MODE_ESTIMATE};
        assert_string_equal(layer_plan(&conv, options)->algorithm, "cpu.depthwise.streamed");
        layer_destroy(&conv);
    }
}

static void the_estimate_keeps_narrow_groups_from_winograd(void **state)
{
    for (convtune_pass pass = CONVTUNE_FWD; pass <= CONVTUNE_WGRAD; pass++) {
        layer conv =
            layer_outline(*state, "conv n=8 c=400 k=400 groups=25 in=12x12 filter=3 pad=1 pass=%s",
                          ct_pass_names[pass]);
        const convtune_plan_options options = {.mode = CONVTUNE_MODE_ESTIMATE};
        assert_null(strstr(layer_plan(&conv, options)->algorithm, "winograd"));
        layer_destroy(&conv);
    }
}

/* A dense kernel would take 32 bytes of each 1024 at a time. Deterministic plans have the same
 * caches on every machine. */
static void the_estimate_prefers_these_where_groups_crowd_the_cache(void **state)
{
    if (tester_isa(*state) == CT_ISA_GENERIC || tester_isa(*state) == CT_ISA_NEON)
        skip(); /* eight channels fill a dense tile of these vectors, which is then a fair choice */
    for (convtune_pass pass = CONVTUNE_FWD; pass <= CONVTUNE_WGRAD; pass++) {
        layer conv = layer_outline(
            *state, "conv n=6 c=256 k=256 groups=32 in=60x60 filter=3 stride=2 pad=1 pass=%s",
            ct_pass_names[pass]);
        const convtune_plan_options options = {.deterministic = true};
        assert_contains(layer_plan(&conv, options)->algorithm, "cpu.grouped");
        layer_destroy(&conv);
    }
}

static void declining_names_the_cause(void **state)
{
    static const char *const cases[][3] = {
        {"cpu.depthwise.cached", "conv n=1 c=4 k=4 in=9 filter=3", "more than one group"},
        {"cpu.depthwise.cached", "conv n=1 c=4 k=4 groups=4 in=9 filter=3 w_dtype=f64", "f64"},
        {"cpu.depthwise.cached", "conv n=1 c=4 k=4 groups=4 in=999 filter=900", "too large"},
        {"cpu.grouped.cached", "conv n=1 c=256 k=4 groups=2 in=9 filter=3", "64 channels"},
        {"cpu.grouped.stack", "conv n=1 c=128 k=128 groups=2 in=9x9 filter=3", "stack"},
        {"cpu.planar.cached", "conv n=1 c=4 k=4 groups=4 in=9x9 filter=3", "contiguous"},
    };
    for (int i = 0; i < CT_COUNT(cases); i++)
        assert_declined(*state, cases[i][0], cases[i][1], cases[i][2]);
}

int main(void)
{
    const struct CMUnitTest on_each_isa[] = {
        cmocka_unit_test(random_problems_are_right),
        cmocka_unit_test(every_strip_length_and_segment_is_right),
        cmocka_unit_test(every_edge_of_a_band_is_right),
        cmocka_unit_test(fusions_are_right),
        cmocka_unit_test(fused_bands_are_right),
        cmocka_unit_test(every_edge_of_a_cell_is_right),
        cmocka_unit_test(bf16_channels_go_in_pairs),
        cmocka_unit_test(three_strided_taps_share_a_segment),
        cmocka_unit_test(large_shapes_are_right),
        cmocka_unit_test(nan_stays_in_its_group),
        cmocka_unit_test(the_estimate_prefers_these_where_groups_crowd_the_cache),
    };
    const struct CMUnitTest once[] = {
        cmocka_unit_test(threads_do_not_change_the_bits),
        cmocka_unit_test(many_threads_get_further_slices),
        cmocka_unit_test(long_filter_gradients_stay_accurate),
        cmocka_unit_test(the_estimate_prefers_these_where_memory_is_the_limit),
        cmocka_unit_test(only_a_large_result_bypasses_the_cache),
        cmocka_unit_test(the_estimate_keeps_narrow_groups_from_winograd),
        cmocka_unit_test(declining_names_the_cause),
    };
    return tester_main(on_each_isa, once);
}
