// The header from C++: one small product.
#include <convtune.h>

#include <array>
#include <cstdio>

int main()
{
    convtune_gemm gemm{};
    gemm.size = sizeof gemm;
    gemm.m = gemm.n = gemm.k = 2;
    convtune_plan_options options{};
    options.size = sizeof options;
    options.workspace_limit = CONVTUNE_SET(0);
    const std::array<float, 4> a{1, 2, 3, 4}, b{5, 6, 7, 8}, expected{38, 44, 86, 100};
    std::array<float, 4> c{};
    convtune_run_args args{};
    args.size = sizeof args;
    args.a = a.data();
    args.b = b.data();
    args.out = c.data();
    args.alpha = CONVTUNE_SET(2);

    convtune_context *context = nullptr;
    convtune_problem *problem = nullptr;
    convtune_plan *plan = nullptr;
    const bool ran = convtune_context_create(nullptr, &context) == CONVTUNE_OK &&
                     convtune_problem_from_gemm(&gemm, &problem) == CONVTUNE_OK &&
                     convtune_plan_create(context, problem, &options, &plan) == CONVTUNE_OK &&
                     convtune_run(plan, &args) == CONVTUNE_OK;
    convtune_plan_destroy(plan);
    convtune_problem_destroy(problem);
    convtune_context_destroy(context);
    std::puts(ran && c == expected ? "right" : convtune_last_error());
    return ran && c == expected ? 0 : 1;
}
