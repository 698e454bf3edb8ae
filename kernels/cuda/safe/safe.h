/* cuda.safe's kernels, which a device loads as it opens. */
#pragma once

#include "kernels/cuda/device.h"

enum { CT_CUDA_SAFE_KERNELS = 4 };

ct_cuda_function ct_cuda_safe_function(int index);
