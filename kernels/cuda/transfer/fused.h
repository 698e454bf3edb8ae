/* The transfer of a problem with a fusion. */
#pragma once

#include "kernels/cuda/fusion.h"
#include "kernels/cuda/transfer/fused_params.h"

typedef struct ct_cuda_fused_transfer {
    ct_cuda_function function;
    ct_cuda_tallies tallies;
    ct_fused_params params; /* without what a call decides */
    int64_t blocks;
} ct_cuda_fused_transfer;

convtune_status ct_cuda_prepare_fused_transfer(ct_kernel *kernel, ct_cuda_fused_transfer *transfer,
                                               ct_error *error);
convtune_status ct_cuda_run_fused_transfer(const ct_kernel *kernel,
                                           const ct_cuda_fused_transfer *transfer,
                                           const ct_call *call, ct_error *error);
