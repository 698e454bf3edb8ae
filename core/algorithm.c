/* Asks an algorithm about a problem, having first kept from it the features that it lacks. */
#include "core/algorithm.h"

const char *ct_feature_name(unsigned features)
{
    static const struct {
        unsigned feature;
        const char *name;
    } names[] = {{CT_WITH_ALPHA, "an alpha other than 1"},
                 {CT_WITH_BETA, "a beta other than 0"},
                 {CT_WITH_BIAS, "a bias"},
                 {CT_WITH_RELU, "act=relu"},
                 {CT_WITH_GELU, "act=gelu"},
                 {CT_WITH_SILU, "act=silu"},
                 {CT_WITH_RELU6, "act=relu6"},
                 {CT_WITH_LEAKY_RELU, "act=leaky_relu"},
                 {CT_WITH_HARDSWISH, "act=hardswish"},
                 {CT_WITH_A_PROLOGUE, "a prologue on a"},
                 {CT_WITH_B_PROLOGUE, "a prologue on b"},
                 {CT_WITH_RESIDUAL, "a residual"},
                 {CT_WITH_GATE, "a gate"},
                 {CT_WITH_STATISTICS, "statistics"},
                 {CT_WITH_BIAS_GRADIENT, "a bias gradient"}};
    for (int i = 0; i < CT_COUNT(names); i++)
        if (features & names[i].feature)
            return names[i].name;
    return "this epilogue";
}

static bool has_features(unsigned features, const ct_problem *problem, ct_error *why)
{
    const unsigned lacking = ct_problem_features(problem) & ~features;
    return !lacking || ct_decline(why, "does not support %s", ct_feature_name(lacking));
}

bool ct_algorithm_applies(const ct_algorithm *algorithm, ct_device *device,
                          const ct_problem *problem, ct_error *why)
{
    return has_features(algorithm->features, problem, why) &&
           (!algorithm->applies || algorithm->applies(device, problem, why));
}

convtune_status ct_kernel_prepare(ct_kernel *kernel, ct_error *error)
{
    const ct_algorithm *algorithm = kernel->algorithm;
    if (!has_features(algorithm->features, kernel->problem, error))
        return CONVTUNE_UNSUPPORTED;
    kernel->workspace_bytes = kernel->packed_b_bytes = 0;
    kernel->estimated_seconds = 0;
    kernel->work = (ct_work){0};
    kernel->waste = 1;
    kernel->alignment = 1;
    kernel->traits = algorithm->traits;
    kernel->features = algorithm->features;
    CT_TRY(algorithm->prepare(kernel, error));
    kernel->features &= algorithm->features;
    if (has_features(kernel->features, kernel->problem, error))
        return CONVTUNE_OK;
    if (algorithm->release)
        algorithm->release(kernel);
    return CONVTUNE_UNSUPPORTED;
}
