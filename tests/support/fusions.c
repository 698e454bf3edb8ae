/* The fusions that kernels are tested on. */
#include "tests/support/fusions.h"

#include "api/api.h"
#include "core/names.h"
#include "core/text.h"
#include "tests/support/support.h"

const test_fusion test_fusions[] = {
    {CONVTUNE_FWD, "stats=channel"},
    {CONVTUNE_FWD, "stats=sample bias=1 act=relu"},
    {CONVTUNE_FWD, "a_norm=channel a_act=relu"},
    {CONVTUNE_FWD, "a_act=hardswish"},
    {CONVTUNE_FWD, "a_norm=channel a_act=relu6 stats=channel"},
    {CONVTUNE_FWD, "a_norm=sample a_act=leaky_relu bias=1 stats=sample"},
    {CONVTUNE_FWD, "a_norm=sample a_act=silu bias=1 residual=1 stats=sample"},
    {CONVTUNE_FWD, "a_norm=channel a_addend=1 a_act=gelu"},
    {CONVTUNE_FWD, "residual=1 bias=1 act=relu"},
    {CONVTUNE_FWD, "gate_norm=channel gate_act=gelu"},

    {CONVTUNE_DGRAD, "residual=1"},
    {CONVTUNE_DGRAD, "gate_act=relu"},
    {CONVTUNE_DGRAD, "gate_norm=channel"},
    {CONVTUNE_DGRAD, "gate_norm=sample gate_act=silu residual=1"},
    {CONVTUNE_DGRAD, "gate_norm=channel gate_act=hardswish"},
    {CONVTUNE_DGRAD, "a_norm=channel a_addend=1"},
    {CONVTUNE_DGRAD, "a_norm=channel a_addend=1 gate_norm=channel gate_act=relu6"},
    {CONVTUNE_DGRAD, "a_norm=sample a_addend=1 gate_norm=sample gate_act=leaky_relu"},
    {CONVTUNE_DGRAD, "a_norm=sample a_act=relu bias=1 stats=channel"},

    {CONVTUNE_WGRAD, "bias_grad=1"},
    {CONVTUNE_WGRAD, "a_norm=channel a_act=relu"},
    {CONVTUNE_WGRAD, "a_norm=sample a_act=silu bias_grad=1"},
    {CONVTUNE_WGRAD, "b_norm=channel b_addend=1"},
    {CONVTUNE_WGRAD, "a_norm=channel a_act=relu6 b_norm=channel b_addend=1"},
    {CONVTUNE_WGRAD, "a_norm=sample a_act=leaky_relu b_norm=sample b_addend=1 bias_grad=1"},
    {CONVTUNE_WGRAD, "a_norm=channel a_addend=1 b_act=gelu bias_grad=1"},
    {0}};

unsigned test_fusion_features(const test_fusion *fusion)
{
    convtune_problem *problem = test_problem("conv n=1 c=1 in=1 k=1 filter=1 pass=%s %s",
                                             ct_pass_names[fusion->pass], fusion->keys);
    const unsigned features = ct_fusion_features(&problem->problem.fusion);
    convtune_problem_destroy(problem);
    return features;
}

static bool by_chance(uint64_t *seed) { return test_random(seed, 0, 1); }

static const char *random_scope(uint64_t *seed) { return by_chance(seed) ? "channel" : "sample"; }

/* A norm, an activation or both. */
static void add_norm(ct_text *text, uint64_t *seed, const char *name, bool takes_addend)
{
    const bool has_norm = test_random(seed, 0, 3);
    if (has_norm)
        ct_append(text, " %s_norm=%s", name, random_scope(seed));
    if (has_norm && takes_addend && by_chance(seed))
        ct_append(text, " %s_addend=1", name);
    if (!has_norm || test_random(seed, 0, 3))
        ct_append(text, " %s_act=%s", name,
                  ct_activation_names[test_random(seed, 1, CT_ACTIVATIONS - 1)]);
}

const char *test_random_fusion(uint64_t *seed, convtune_pass pass, bool has_activation)
{
    static char keys[CT_LINE_BYTES];
    keys[0] = '\0';
    ct_text text = ct_text_in(keys, sizeof keys);
    while (!keys[0]) {
        if (by_chance(seed))
            add_norm(&text, seed, "a", true);
        if (pass == CONVTUNE_WGRAD) {
            if (by_chance(seed))
                add_norm(&text, seed, "b", true);
            if (by_chance(seed))
                ct_append(&text, " bias_grad=1");
            continue;
        }
        if (test_random(seed, 0, 2) == 0)
            ct_append(&text, " residual=1");
        if (!has_activation && by_chance(seed))
            add_norm(&text, seed, "gate", false);
        else if (test_random(seed, 0, 2))
            ct_append(&text, " stats=%s", random_scope(seed));
    }
    return keys;
}
