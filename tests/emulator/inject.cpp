/* Settings from the environment, planted failures and the count of calls. */
#include "tests/emulator/internal.h"

#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <fnmatch.h>
#include <vector>

namespace ct::emu {

Settings settings;

namespace {

struct Rule {
    std::string glob;
    int result, skip, count;
};

std::vector<Rule> rules;
std::map<std::string, int64_t, std::less<>> calls;
char last_fault[768];

const struct {
    int architecture, shared_per_block_kib, shared_per_sm_kib, threads_per_sm;
} models[] = {{60, 48, 64, 2048},    {61, 48, 96, 2048},  {70, 96, 96, 2048},  {75, 64, 64, 1024},
              {80, 163, 164, 2048},  {86, 99, 100, 1536}, {89, 99, 100, 1536}, {90, 227, 228, 2048},
              {100, 227, 228, 2048}, {120, 99, 100, 1536}};

/* A test that ran with other settings than it asked for would prove nothing. */
[[noreturn]] void reject(const char *name, const char *expected)
{
    fprintf(stderr, "emulator: %s is \"%s\", but should be %s\n", name, getenv(name), expected);
    _Exit(2);
}

int64_t read_number(const char *name, int64_t otherwise, int64_t least)
{
    const char *const text = getenv(name);
    if (!text || !*text)
        return otherwise;
    char *end = nullptr;
    const int64_t value = strtoll(text, &end, 10);
    if (*end || value < least)
        reject(name, least ? "a positive number" : "a number");
    return value;
}

int64_t read_size(const char *name, int64_t otherwise)
{
    const char *const text = getenv(name);
    if (!text || !*text)
        return otherwise;
    char *end = nullptr;
    double value = strtod(text, &end);
    const bool has_digits = end != text;
    const char *const units = "KMGT", *const unit = *end ? strchr(units, toupper(*end)) : nullptr;
    if (unit) {
        value = ldexp(value, 10 * static_cast<int>(unit - units + 1));
        end += end[1] == 'i' ? 2 : 1;
    }
    if (!has_digits || !(value >= 0 && value < 0x1p62) || (*end && strcasecmp(end, "B") != 0))
        reject(name, "a size such as 0, 64M or 1GiB");
    return static_cast<int64_t>(value);
}

void read_rules(const char *name)
{
    const char *text = getenv(name);
    while (text && *text) {
        const size_t length = strcspn(text, "=,");
        Rule rule = {std::string(text, length), 0, 0, -1};
        text += length;
        char separator = '=';
        for (int *field : {&rule.result, &rule.skip, &rule.count}) {
            if (*text != separator)
                break;
            char *end = nullptr;
            *field = static_cast<int>(strtol(text + 1, &end, 10));
            text = end;
            separator = ':';
        }
        if (!rule.result || (*text && *text++ != ','))
            reject(name, "NAME=RESULT[:SKIP[:COUNT]],...");
        rules.push_back(rule);
    }
}

bool matches(const char *glob, const char *name) { return fnmatch(glob, name, 0) == 0; }

} // namespace

void read_settings()
{
    settings = {};
    const int64_t wanted = read_number("CONVTUNE_EMULATOR_ARCH", 90, 1);
    for (const auto &model : models) {
        if (model.architecture == wanted) {
            settings.architecture = model.architecture;
            settings.shared_per_block = model.shared_per_block_kib << 10;
            settings.shared_per_sm = model.shared_per_sm_kib << 10;
            settings.threads_per_sm = model.threads_per_sm;
        }
    }
    if (!settings.architecture)
        reject("CONVTUNE_EMULATOR_ARCH", "60, 61, 70, 75, 80, 86, 89, 90, 100 or 120");
    settings.sm_count = read_number("CONVTUNE_EMULATOR_SMS", 4, 1);
    settings.devices = read_number("CONVTUNE_EMULATOR_DEVICES", 1, 0);
    settings.driver_version = read_number("CONVTUNE_EMULATOR_DRIVER", CUDA_VERSION, 1);
    settings.memory = read_size("CONVTUNE_EMULATOR_MEMORY", default_memory);
    settings.seed = read_number("CONVTUNE_EMULATOR_SEED", 1, 0);
    settings.quiet = read_number("CONVTUNE_EMULATOR_QUIET", 0, 0);
    const char *const visible = getenv("CUDA_VISIBLE_DEVICES");
    if (visible && (!*visible || *visible == '-'))
        settings.devices = 0;
    rules.clear();
    calls.clear();
    last_fault[0] = 0;
    read_rules("CONVTUNE_EMULATOR_FAIL");
}

int architecture() { return settings.architecture; }

void record_fault(const char *text)
{
    snprintf(last_fault, sizeof last_fault, "%s", text);
    if (!settings.quiet)
        fprintf(stderr, "emulator: %s\n", text);
}

CUresult refuse(CUresult code, const char *format, ...)
{
    char text[sizeof last_fault];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    record_fault(text);
    return code;
}

} // namespace ct::emu

using namespace ct::emu;

void emulator_fail(const char *name, int result, int skip, int count)
{
    const Lock lock;
    rules.push_back({name, result, skip, count});
}

void emulator_clear_failures()
{
    const Lock lock;
    rules.clear();
}

int emulator_injected(const char *name)
{
    const Lock lock;
    const auto known = calls.find(name);
    ++(known != calls.end() ? known->second : calls[name]);
    for (Rule &rule : rules) {
        if (rule.count == 0 || !matches(rule.glob.c_str(), name))
            continue;
        if (rule.skip > 0) {
            rule.skip--;
            continue;
        }
        rule.count -= rule.count > 0;
        return rule.result;
    }
    return 0;
}

int64_t emulator_calls(const char *name)
{
    const Lock lock;
    int64_t total = 0;
    for (const auto &[called, count] : calls)
        total += matches(name, called.c_str()) ? count : 0;
    return total;
}

const char *emulator_last_fault() { return last_fault; }

void emulator_set_seed(uint64_t seed)
{
    const Lock lock;
    settings.seed = seed;
}
