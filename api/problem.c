/* Problems: made from a struct or a line, and described. */
#include "api/api.h"

#include "core/fusion.h"
#include "core/names.h"
#include "core/validate.h"

#include <stdlib.h>

static const convtune_tensor_info *describe_operand(convtune_problem *made, ct_role role)
{
    const ct_problem *problem = &made->problem;
    if (ct_roles[role].is_vector) {
        convtune_tensor_info *info =
            &made->vectors[(role >= CT_B_CENTER) + (role >= CT_GATE_INPUT)];
        *info = ct_vector_info(problem, role);
        return info;
    }
    ct_role alike = CT_A;
    while (ct_problem_operand(problem, alike) != ct_problem_operand(problem, role))
        alike++;
    return &made->tensors[ct_tensor_in_role(problem, alike)];
}

static void list_operands(convtune_problem *made, convtune_operand *operand)
{
    for (ct_role role = 0; role < CT_ROLES; role++)
        if (ct_problem_operand(&made->problem, role))
            *operand++ =
                (convtune_operand){ct_roles[role].name, ct_roles[role].offset,
                                   ct_roles[role].is_written, describe_operand(made, role)};
}

convtune_status ct_problem_wrap(const ct_problem *problem, convtune_problem **handle,
                                ct_error *error)
{
    char line[CT_LINE_BYTES];
    ct_print_problem(problem, line);
    const size_t own_bytes = ct_round_up((int64_t)(sizeof(convtune_problem) + strlen(line) + 1),
                                         _Alignof(convtune_operand));
    convtune_problem *made =
        calloc(1, own_bytes + (ct_end_of_roles(problem) + 1) * sizeof(convtune_operand));
    if (!made)
        return ct_fail_host_memory(error);
    made->problem = *problem;
    memcpy(made->line, line, strlen(line) + 1);
    ct_describe(problem, &made->description);
    for (ct_tensor_id id = 0; id < (problem->has_bias ? CT_TENSORS : CT_TENSOR_BIAS); id++)
        made->tensors[id] = ct_tensor_info(problem, id);
    convtune_operand *operands = (void *)((char *)made + own_bytes);
    list_operands(made, operands);
    made->info =
        (convtune_problem_info){.line = made->line,
                                .operands = operands,
                                .pass = problem->pass,
                                .pass_name = ct_pass_names[problem->pass],
                                .flops = ct_problem_flops(problem),
                                .conv = problem->is_gemm ? NULL : &made->description.conv,
                                .gemm = problem->is_gemm ? &made->description.gemm : NULL,
                                .a = &made->tensors[ct_tensor_in_role(problem, CT_A)],
                                .b = &made->tensors[ct_tensor_in_role(problem, CT_B)],
                                .out = &made->tensors[ct_tensor_in_role(problem, CT_OUT)],
                                .bias = problem->has_bias ? &made->tensors[CT_TENSOR_BIAS] : NULL};
    *handle = made;
    return CONVTUNE_OK;
}

/* A program may copy a description into a struct that is shorter than ours, size and all. */
static void keep_callers_size(size_t *described, size_t given)
{
    *described = given < *described ? given : *described;
}

static convtune_status from_conv(const convtune_conv *given, convtune_problem **handle,
                                 ct_error *error)
{
    convtune_conv conv;
    ct_problem problem;
    CT_TRY(ct_read_sized(&conv, sizeof conv, given, "conv", error));
    CT_TRY(ct_validate_conv(&conv, &problem, error));
    CT_TRY(ct_problem_wrap(&problem, handle, error));
    keep_callers_size(&(*handle)->description.conv.size, given->size);
    return CONVTUNE_OK;
}

static convtune_status from_gemm(const convtune_gemm *given, convtune_problem **handle,
                                 ct_error *error)
{
    convtune_gemm gemm;
    ct_problem problem;
    CT_TRY(ct_read_sized(&gemm, sizeof gemm, given, "gemm", error));
    CT_TRY(ct_validate_gemm(&gemm, &problem, error));
    CT_TRY(ct_problem_wrap(&problem, handle, error));
    keep_callers_size(&(*handle)->description.gemm.size, given->size);
    return CONVTUNE_OK;
}

static convtune_status from_line(const char *text, convtune_problem **handle, ct_error *error)
{
    const ct_line_defaults defaults = {.passes = 1U << CONVTUNE_FWD};
    ct_line line;
    CT_TRY(ct_parse_line(text, strlen(text), &defaults, &line, error));
    if (line.problem_count != 1)
        return ct_fail(error, CONVTUNE_INVALID,
                       line.problem_count ? "the line names several passes, but a problem has one"
                                          : "the line is empty");
    return ct_problem_wrap(&line.problems[0], handle, error);
}

convtune_status convtune_problem_from_conv(const convtune_conv *conv, convtune_problem **problem)
{
    CT_REQUIRE(problem);
    *problem = NULL;
    CT_REQUIRE(conv);
    ct_error error;
    return ct_publish(from_conv(conv, problem, &error), &error);
}

convtune_status convtune_problem_from_gemm(const convtune_gemm *gemm, convtune_problem **problem)
{
    CT_REQUIRE(problem);
    *problem = NULL;
    CT_REQUIRE(gemm);
    ct_error error;
    return ct_publish(from_gemm(gemm, problem, &error), &error);
}

convtune_status convtune_problem_from_line(const char *line, convtune_problem **problem)
{
    CT_REQUIRE(problem);
    *problem = NULL;
    CT_REQUIRE(line);
    ct_error error;
    return ct_publish(from_line(line, problem, &error), &error);
}

const convtune_problem_info *convtune_problem_describe(const convtune_problem *problem)
{
    return problem ? &problem->info : NULL;
}

void convtune_problem_destroy(convtune_problem *problem) { free(problem); }
