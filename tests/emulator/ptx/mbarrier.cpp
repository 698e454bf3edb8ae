/* mbarrier objects, whose state is kept beside shared memory. */
#include "tests/emulator/ptx/instructions.h"

#include <deque>

namespace ct::emu {
namespace {

constexpr int64_t count_limit = 1 << 20;

struct Barrier {
    uint32_t address, arrivals, pending;
    int initializer; /* a thread */
    int64_t bytes = 0;
    uint32_t phase = 0;
    int waiters = 0;
    bool is_fenced = false;
    bool was_seen = true; /* a wait has passed since the latest phase ended */
};

std::deque<Barrier> barriers; /* waiting threads hold references */

void forget_barriers()
{
    require_architecture(90, 999, "mbarrier with a count of bytes");
    barriers.clear();
}

constexpr Hooks hooks = {forget_barriers, nullptr, nullptr, nullptr};

Barrier &find(uint32_t address)
{
    use_hooks(hooks);
    for (Barrier &barrier : barriers) {
        if (barrier.address == address)
            return barrier;
    }
    fault(CUDA_ERROR_LAUNCH_FAILED, "no mbarrier was initialized at %#x", address);
}

void end_phase_if_complete(Barrier &barrier)
{
    if (barrier.bytes <= -count_limit || barrier.bytes >= count_limit)
        fault(CUDA_ERROR_LAUNCH_FAILED, "an mbarrier's count of bytes overflowed");
    if (barrier.pending || barrier.bytes)
        return;
    barrier.phase++;
    barrier.pending = barrier.arrivals;
    barrier.was_seen = false;
}

} // namespace

void mbarrier_init(uint32_t address, uint32_t arrivals)
{
    use_hooks(hooks);
    shared_range(address, 8, 8, Access::store);
    if (arrivals < 1 || arrivals >= count_limit)
        fault(CUDA_ERROR_LAUNCH_FAILED, "an mbarrier cannot count %u arrivals", arrivals);
    for (const Barrier &barrier : barriers) {
        if (barrier.address == address)
            fault(CUDA_ERROR_LAUNCH_FAILED, "the mbarrier at %#x was initialized twice", address);
    }
    barriers.push_back({address, arrivals, arrivals, thread->id});
}

void mbarrier_fence()
{
    use_hooks(hooks);
    for (Barrier &barrier : barriers)
        barrier.is_fenced = barrier.is_fenced || barrier.initializer == thread->id;
}

void mbarrier_arrive(uint32_t address, uint32_t expected_bytes)
{
    Barrier &barrier = find(address);
    if (!barrier.was_seen)
        fault(CUDA_ERROR_LAUNCH_FAILED, "arrived at an mbarrier whose last phase nobody has seen");
    if (!barrier.pending)
        fault(CUDA_ERROR_LAUNCH_FAILED, "too many arrivals at an mbarrier");
    barrier.bytes += expected_bytes;
    barrier.pending--;
    end_phase_if_complete(barrier);
}

void mbarrier_wait(uint32_t address, uint32_t parity)
{
    Barrier &barrier = find(address);
    if (parity > 1)
        fault(CUDA_ERROR_LAUNCH_FAILED, "an mbarrier has no parity %u", parity);
    barrier.waiters++;
    wait_until("an mbarrier", [&] { return barrier.phase % 2 != parity; });
    barrier.waiters--;
    barrier.was_seen = true;
}

void mbarrier_check_visible(uint32_t address)
{
    if (!find(address).is_fenced)
        fault(CUDA_ERROR_LAUNCH_FAILED, "TMA was given an mbarrier with no fence after its init");
}

bool mbarrier_is_awaited(uint32_t address) { return find(address).waiters > 0; }

void mbarrier_complete_bytes(uint32_t address, uint32_t bytes)
{
    Barrier &barrier = find(address);
    barrier.bytes -= bytes;
    end_phase_if_complete(barrier);
}

} // namespace ct::emu
