/* Ranges for Nsight and other NVTX tools. We speak NVTX 3's protocol ourselves, and link nothing.
 */
#pragma once

#include "core/problem.h"

/* Loads the tool that NVTX_INJECTION64_PATH names, if any. Only the first call does anything. */
void ct_nvtx_attach(void);

/* Opens a range such as "convtune::fwd cpu.safe" on this thread. With no tool it only says false,
 * and then the range must not be closed. */
bool ct_nvtx_open(const ct_problem *problem, const char *algorithm);
void ct_nvtx_close(void);
