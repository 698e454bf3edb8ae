/* Reverses the threads' numbers through shared memory, wrongly if asked to. */
#include "kernels/cuda/prelude.cuh"
#include "tests/kernels/cuda/planted.h"

namespace ct {

CT_DEVICE void reverse(const planted_params &p)
{
    auto *const shared = reinterpret_cast<float *>(shared_memory());
    const int id = static_cast<int>(threadIdx.x);
    const int slot = id + (p.fault == PLANTED_SHARED_OVERRUN);
    store_shared(shared + slot * p.shared_stride, static_cast<float>(id));
    if (p.fault != PLANTED_NO_BARRIER && (p.fault != PLANTED_DIVERGENT_BARRIER || id < 96))
        __syncthreads();
    const float value = load_shared(shared + (PLANTED_THREADS - 1 - id) * p.shared_stride);
    if (p.fault == PLANTED_MISALIGNED)
        store_global(as_vector<2>(p.out + 1), Vector<float, 2>{{value, value}});
    store_global(p.out + id + (p.fault == PLANTED_GLOBAL_OVERRUN), value);
}

} // namespace ct

CT_KERNEL(planted_reverse, planted_params, PLANTED_THREADS, 1, ct::reverse)
