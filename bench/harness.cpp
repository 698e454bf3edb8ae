/* Wraps Google Benchmark for C. */
#include "harness.h"

#include <benchmark/benchmark.h>

struct harness_state {
    benchmark::State &state;
};

namespace {

/* Prints nothing, and tells the case that ran last when its results are in. */
class FinishReporter : public benchmark::BenchmarkReporter {
public:
    const harness_case *latest = nullptr;

    bool ReportContext(const Context &) override { return true; }
    void ReportRuns(const std::vector<Run> &) override
    {
        if (latest)
            latest->finished(latest->user);
    }
};

FinishReporter &finish_reporter()
{
    static FinishReporter reporter;
    return reporter;
}

} // namespace

void harness_initialize(int *argc, char **argv) { benchmark::Initialize(argc, argv); }

void harness_print_help(void) { benchmark::PrintDefaultHelp(); }

void harness_describe(const char *key, const char *value)
{
    benchmark::AddCustomContext(key, value);
}

void harness_add(const char *name, int64_t iterations, harness_case added)
{
    const auto run = [added](benchmark::State &state) {
        finish_reporter().latest = &added;
        harness_state wrapped{state};
        added.run(&wrapped, added.user);
    };
#ifndef __clang_analyzer__ /* it cannot see that the library takes ownership */
    auto *registered = benchmark::RegisterBenchmark(name, run);
    registered->UseManualTime()->Unit(benchmark::kMicrosecond);
    if (iterations > 0)
        registered->Iterations(iterations);
#else
    (void)name, (void)iterations, (void)run;
#endif
}

int64_t harness_run(bool googles_display)
{
    const size_t matched = googles_display ? benchmark::RunSpecifiedBenchmarks()
                                           : benchmark::RunSpecifiedBenchmarks(&finish_reporter());
    benchmark::Shutdown();
    return static_cast<int64_t>(matched);
}

bool harness_keep_running(harness_state *state) { return state->state.KeepRunning(); }

void harness_set_seconds(harness_state *state, double seconds)
{
    state->state.SetIterationTime(seconds);
}

void harness_set_counter(harness_state *state, const char *name, double value)
{
    state->state.counters[name] = value;
}

void harness_skip(harness_state *state, const char *reason) { state->state.SkipWithError(reason); }
