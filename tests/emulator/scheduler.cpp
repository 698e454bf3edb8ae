/* Runs a grid: its blocks one by one in a random order, and each block's threads as fibers.
 * A warp runs as far ahead of the others as it can, so a missing barrier gives a wrong answer. */
#include "tests/emulator/internal.h"

#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <sys/mman.h>

namespace ct::emu {

Thread *thread;
Block block;
uint64_t nanoseconds;

namespace {

constexpr int max_warps = max_threads / warp_threads, barrier_count = 16, max_hooks = 8;

struct Fiber : Thread {
    void *saved; /* null until it starts */
    char *stack;
    bool exited;
    const char *waiting_for;
    bool (*ready)(const void *);
    const void *ready_arg;
};

/* A bit for each thread, and one for each warp that has any. */
struct ThreadSet {
    uint32_t warps, lanes[max_warps];

    void add(int warp, uint32_t bits)
    {
        lanes[warp] |= bits;
        warps |= 1U << warp;
    }

    void remove(int warp, int lane)
    {
        lanes[warp] &= ~(1U << lane);
        if (!lanes[warp])
            warps &= ~(1U << warp);
    }
};

struct Meeting {
    int arrived, expected;
    const char *what;
    ThreadSet waiting;
};

/* Everything here starts as zeros in each block. */
struct BlockState {
    ThreadSet runnable, polling;
    Meeting barriers[barrier_count];
    int live_threads, hook_count;
    int warp;             /* the one that runs; -1 to draw another */
    bool high_lane_first; /* so that nothing can lean on the order of lanes */
    const Hooks *hooks[max_hooks];
} state;

Fiber fibers[max_threads];
Meeting warp_meetings[max_warps], warpgroup_meetings[max_threads / warpgroup_threads];
void *contributions[2][max_threads]; /* to a warp's and to a warpgroup's rendezvous */
const Kernel *running;
void *launcher; /* the fiber of the host thread */
bool faulted;

/* Threads that never block all reuse one stack, which stays in cache. */
char *spare_stacks[max_threads + 1];
int spare_count;

char *take_stack()
{
    if (spare_count)
        return spare_stacks[--spare_count];
    constexpr size_t guard = size_t{64} << 10, line = 64;
    static size_t made;
    const size_t stagger = made++ * 17 % 1024 * line; /* or all tops would share a cache set */
    const size_t bytes = guard + fiber_stack_bytes + stagger;
    void *const memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED || mprotect(memory, guard, PROT_NONE) != 0)
        fault(CUDA_ERROR_LAUNCH_FAILED, "the host has no memory for another thread's stack");
    return static_cast<char *>(memory) + bytes;
}

void return_stack(Fiber &fiber)
{
    spare_stacks[spare_count++] = fiber.stack;
    fiber.stack = nullptr;
}

Fiber &self() { return *static_cast<Fiber *>(thread); }

[[noreturn]] void leave_block()
{
    void *abandoned = nullptr;
    ct_emulator_switch(&abandoned, launcher);
    abort();
}

void wake_pollers()
{
    for (uint32_t warps = state.polling.warps; warps; warps &= warps - 1) {
        const int warp = __builtin_ctz(warps);
        for (uint32_t lanes = state.polling.lanes[warp]; lanes; lanes &= lanes - 1) {
            const int lane = __builtin_ctz(lanes);
            const Fiber &fiber = fibers[warp * warp_threads + lane];
            if (fiber.ready(fiber.ready_arg)) {
                state.polling.remove(warp, lane);
                state.runnable.add(warp, 1U << lane);
            }
        }
    }
}

[[noreturn]] void report_deadlock()
{
    char text[400] = "";
    size_t length = 0;
    const auto status = [](int id) {
        return fibers[id].exited ? "exited" : fibers[id].waiting_for;
    };
    for (int first = 0, last = 0; first < block.threads && length < sizeof text; first = ++last) {
        while (last + 1 < block.threads && !strcmp(status(last + 1), status(first)))
            last++;
        length += snprintf(text + length, sizeof text - length, "; threads %d to %d: %s", first,
                           last, status(first));
    }
    fault(CUDA_ERROR_LAUNCH_TIMEOUT, "deadlock%s", text);
}

bool complete_deferred_work()
{
    for (int i = 0; i < state.hook_count; i++) {
        if (state.hooks[i]->stalled && state.hooks[i]->stalled())
            return true;
    }
    return false;
}

void draw_warp()
{
    for (wake_pollers(); !state.runnable.warps; wake_pollers()) {
        if (!complete_deferred_work())
            report_deadlock();
    }
    uint32_t warps = state.runnable.warps;
    for (uint32_t skipped = random_below(__builtin_popcount(warps)); skipped; skipped--)
        warps &= warps - 1;
    state.warp = __builtin_ctz(warps);
    state.high_lane_first = random_below(2);
}

inline Fiber &pick()
{
    if (state.warp < 0 || !state.runnable.lanes[state.warp])
        draw_warp();
    const uint32_t lanes = state.runnable.lanes[state.warp];
    const int lane = state.high_lane_first ? 31 - __builtin_clz(lanes) : __builtin_ctz(lanes);
    state.runnable.remove(state.warp, lane);
    return fibers[state.warp * warp_threads + lane];
}

[[noreturn]] void fiber_main();

inline void resume(Fiber &next, void **save)
{
    if (!next.saved) {
        next.stack = take_stack();
        next.saved = make_fiber(next.stack, fiber_main);
    }
    thread = &next;
    ct_emulator_switch(save, next.saved);
}

inline void suspend(const char *what)
{
    Fiber &fiber = self();
    fiber.waiting_for = what;
    nanoseconds += 20;
    Fiber &next = pick();
    if (&next != &fiber)
        resume(next, &fiber.saved);
}

void fiber_main()
{
    for (;;) {
        running->run(block.params);
        for (int i = 0; i < state.hook_count; i++) {
            if (state.hooks[i]->thread_exit)
                state.hooks[i]->thread_exit();
        }
        nanoseconds += 20;
        Fiber &done = self();
        done.exited = true;
        if (--state.live_threads == 0)
            break;
        Fiber &next = pick();
        if (next.saved) {
            return_stack(done);
            resume(next, &done.saved);
        }
        std::swap(next.stack, done.stack);
        thread = &next;
    }
    for (int i = 0; i < state.hook_count; i++) {
        if (state.hooks[i]->block_end)
            state.hooks[i]->block_end();
    }
    leave_block();
}

void release(Meeting &meeting)
{
    for (uint32_t warps = meeting.waiting.warps; warps; warps &= warps - 1) {
        const int warp = __builtin_ctz(warps);
        state.runnable.add(warp, meeting.waiting.lanes[warp]);
        meeting.waiting.lanes[warp] = 0;
    }
    meeting.waiting.warps = 0;
    meeting.arrived = 0;
}

void run_block()
{
    state = {};
    state.warp = -1;
    state.live_threads = block.threads;
    for (int id = 0; id < block.threads; id++) {
        fibers[id].saved = nullptr;
        fibers[id].exited = false;
        state.runnable.add(id / warp_threads, 1U << id % warp_threads);
    }
    begin_block_memory();
    counters.blocks++;
    Fiber &first = pick();
    first.stack = take_stack();
    first.saved = make_fiber(first.stack, fiber_main);
    resume(first, &launcher);
    for (int id = 0; id < block.threads; id++) {
        if (fibers[id].stack)
            return_stack(fibers[id]);
    }
    end_block_memory();
}

} // namespace

uint32_t random_below(uint32_t bound)
{
    settings.seed = settings.seed * 6364136223846793005U + 1442695040888963407U;
    return (settings.seed >> 32) * bound >> 32;
}

void fault(CUresult code, const char *format, ...)
{
    char words[512], text[768];
    va_list args;
    va_start(args, format);
    vsnprintf(words, sizeof words, format, args);
    va_end(args);
    if (!thread) {
        fprintf(stderr, "emulator: outside any kernel: %s\n", words);
        abort();
    }
    snprintf(text, sizeof text, "%s, block (%u, %u, %u), thread %d: %s", running->name,
             block.index.x, block.index.y, block.index.z, thread->id, words);
    record_fault(text);
    poison_context(code);
    faulted = true;
    leave_block();
}

void yield()
{
    state.runnable.add(thread->warp, 1U << thread->lane);
    state.warp = -1;
    suspend("yield");
}

void wait_until(const char *what, bool (*ready)(const void *arg), const void *arg)
{
    Fiber &fiber = self();
    fiber.ready = ready;
    fiber.ready_arg = arg;
    /* What was true at waking may be false by the time this thread runs, as on hardware. */
    while (!ready(arg)) {
        state.polling.add(fiber.warp, 1U << fiber.lane);
        suspend(what);
    }
}

void rendezvous(int threads, const char *what, void *mine, void (*act)(void *const *all))
{
    const int id = thread->id;
    const bool is_warp = threads == warp_threads;
    Meeting &meeting =
        is_warp ? warp_meetings[thread->warp] : warpgroup_meetings[id / warpgroup_threads];
    if (meeting.arrived == 0)
        meeting.what = what;
    else if (meeting.what != what && strcmp(meeting.what, what) != 0)
        fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, "reached %s, while others of its %s are at %s", what,
              is_warp ? "warp" : "warpgroup", meeting.what);
    contributions[is_warp][id] = mine;
    if (++meeting.arrived < threads) {
        meeting.waiting.add(thread->warp, 1U << thread->lane);
        suspend(what);
        return;
    }
    if (act)
        act(&contributions[is_warp][id & -threads]);
    release(meeting);
}

void barrier(int id, int threads, bool wait)
{
    if (id < 0 || id >= barrier_count || (threads % warp_threads && threads != block.threads))
        fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, "there is no barrier %d for %d threads", id, threads);
    Meeting &meeting = state.barriers[id];
    if (meeting.arrived == 0)
        meeting.expected = threads;
    else if (meeting.expected != threads)
        fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, "barrier %d is for %d threads here, and %d elsewhere",
              id, threads, meeting.expected);
    if (wait)
        meeting.waiting.add(thread->warp, 1U << thread->lane);
    if (++meeting.arrived == threads) {
        release(meeting);
        state.warp = -1;
        if (tracing && threads == block.threads)
            flush_trace();
    }
    if (wait)
        suspend(id == 0 ? "__syncthreads" : "a named barrier");
}

uint64_t shuffle(unsigned mask, uint64_t value, int source_lane)
{
    if (mask != ~0U)
        fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, "only shuffles of a whole warp are emulated");
    struct Lane {
        uint64_t value, result;
        int source;
    } mine = {value, 0, source_lane};
    rendezvous(warp_threads, "a shuffle", &mine, [](void *const *all) {
        for (int i = 0; i < warp_threads; i++) {
            auto &lane = *static_cast<Lane *>(all[i]);
            lane.result = static_cast<const Lane *>(all[lane.source])->value;
        }
    });
    return mine.result;
}

void use_hooks(const Hooks &hooks)
{
    for (int i = 0; i < state.hook_count; i++) {
        if (state.hooks[i] == &hooks)
            return;
    }
    if (state.hook_count == max_hooks)
        fault(CUDA_ERROR_LAUNCH_FAILED, "the emulator has room for only %d hooks", max_hooks);
    state.hooks[state.hook_count++] = &hooks;
    if (hooks.block_begin)
        hooks.block_begin();
}

void run_grid(const Kernel &kernel)
{
    running = &kernel;
    faulted = false;
    memset(warp_meetings, 0, sizeof warp_meetings);
    memset(warpgroup_meetings, 0, sizeof warpgroup_meetings);
    const dim3 size = block.size, grid = block.grid;
    for (int id = 0; id < block.threads; id++) {
        const uint3 index = {id % size.x, id / size.x % size.y, id / (size.x * size.y)};
        static_cast<Thread &>(fibers[id]) = {index, id, id / warp_threads, id % warp_threads};
    }
    /* A step that shares no factor with the count visits every block once. */
    const uint64_t blocks = uint64_t{grid.x} * grid.y * grid.z;
    uint64_t step = 1 + random_below(64);
    while (std::gcd(step, blocks) != 1)
        step++;
    uint64_t number = random_below(UINT32_MAX) % blocks;
    for (uint64_t i = 0; i < blocks && !faulted; i++, number = (number + step) % blocks) {
        block.index = {static_cast<unsigned>(number % grid.x),
                       static_cast<unsigned>(number / grid.x % grid.y),
                       static_cast<unsigned>(number / grid.x / grid.y)};
        run_block();
    }
    thread = nullptr;
}

} // namespace ct::emu
