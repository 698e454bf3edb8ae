/* cuda.safe's kernels, which a device loads as it opens. */
#pragma once

#include "kernels/cuda/device.h"

/* `index` is below CT_CUDA_SAFE_KERNELS. The function has no handle yet. */
ct_cuda_function ct_cuda_safe_function(int index);
