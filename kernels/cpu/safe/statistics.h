/* cpu.safe's statistics, which it takes from the finished output. */
#pragma once

#include "core/algorithm.h"

/* The output has elements. */
convtune_status ct_safe_take_statistics(const ct_kernel *kernel, const ct_call *call, int workers,
                                        ct_error *error);
