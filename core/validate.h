/* The one place where a problem is validated. Code behind it trusts the ct_problem. */
#pragma once

#include "core/problem.h"

convtune_status ct_validate_conv(const convtune_conv *conv, ct_problem *problem, ct_error *error);
convtune_status ct_validate_gemm(const convtune_gemm *gemm, ct_problem *problem, ct_error *error);
