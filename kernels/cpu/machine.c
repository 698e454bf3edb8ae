/* What the processor and the operating system say about this machine. */
#include "kernels/cpu/machine.h"

#include "io/file.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef __x86_64__
#include <cpuid.h>
#endif

static bool is_portable_and_built(ct_isa isa)
{
#ifdef CT_HAS_GENERIC_WIDE
    if (isa == CT_ISA_GENERIC_WIDE)
        return true;
#endif
    return isa == CT_ISA_GENERIC;
}

#ifdef __x86_64__

static bool has_f16c(void)
{
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
}

static bool has_avx2(void)
{
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && has_f16c();
}

bool ct_machine_runs(ct_isa isa)
{
    __builtin_cpu_init();
    switch (isa) {
#ifndef CT_WITHOUT_AVX2
    case CT_ISA_AVX2: return has_avx2();
#endif
#ifndef CT_WITHOUT_AVX512
    case CT_ISA_AVX512:
        return has_avx2() && __builtin_cpu_supports("avx512f") &&
               __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
               __builtin_cpu_supports("avx512dq");
#endif
    default: return is_portable_and_built(isa);
    }
}

bool ct_machine_has_avx512_bf16(void)
{
    return ct_machine_runs(CT_ISA_AVX512) && __builtin_cpu_supports("avx512bf16");
}

/* Virtual machines give many generations one brand, so the family and model numbers follow it. */
static void read_model(char *text, size_t size)
{
    unsigned brand[13] = {0}, signature = 0, ebx = 0, ecx = 0, edx = 0;
    for (size_t leaf = 0; leaf < 3; leaf++) {
        unsigned *words = brand + 4 * leaf;
        __get_cpuid(0x80000002U + leaf, words, words + 1, words + 2, words + 3);
    }
    __get_cpuid(1, &signature, &ebx, &ecx, &edx);
    snprintf(text, size, "%s (family %u model %u)", (const char *)brand,
             ((signature >> 8) & 15U) + ((signature >> 20) & 255U),
             ((signature >> 4) & 15U) | ((signature >> 12) & 240U));
}

#else

bool ct_machine_runs(ct_isa isa)
{
#ifdef __aarch64__
    if (isa == CT_ISA_NEON)
        return true;
#endif
    return is_portable_and_built(isa);
}

bool ct_machine_has_avx512_bf16(void) { return false; }

static void read_model(char *text, size_t size)
{
    char id[32] = "";
    ct_read_start("/sys/devices/system/cpu/cpu0/regs/identification/midr_el1", id, sizeof id);
    if (id[0])
        snprintf(text, size, "Arm %llx", strtoull(id, NULL, 16));
    else
        snprintf(text, size, "unknown processor");
}

#endif

void ct_machine_model(char *text, size_t size)
{
    char raw[128], *rest = NULL;
    read_model(raw, sizeof raw);
    size_t length = 0;
    text[0] = '\0';
    for (const char *word = strtok_r(raw, " ;=", &rest); word && length < size;
         word = strtok_r(NULL, " ;=", &rest))
        length += (size_t)snprintf(text + length, size - length, "%s%s", length ? " " : "", word);
}

int64_t ct_machine_cache_bytes(int level)
{
    static const int64_t typical[] = {32 << 10, 512 << 10, 8 << 20};
    /* Index 1 is the instruction cache. */
    char name[32];
    snprintf(name, sizeof name, "index%d/size", level == 1 ? 0 : level);
    const int64_t kibibytes = ct_read_number("/sys/devices/system/cpu/cpu0/cache", name, "", 0);
    return kibibytes >= 8 ? kibibytes << 10 : typical[level - 1];
}

int ct_machine_allowed_cpus(void)
{
    cpu_set_t sets[8];
    return sched_getaffinity(0, sizeof sets, sets) == 0 ? CPU_COUNT_S(sizeof sets, sets) : INT_MAX;
}

uint64_t ct_machine_affinity_hash(void)
{
    cpu_set_t sets[8];
    uint64_t hash = 0;
    if (sched_getaffinity(getpid(), sizeof sets, sets) != 0)
        return hash;
    for (size_t cpu = 0; cpu < 8 * sizeof sets; cpu++)
        if (CPU_ISSET_S(cpu, sizeof sets, sets))
            hash = (hash ^ (cpu + 1)) * UINT64_C(0x100000001b3);
    return hash;
}

bool ct_machine_was_forked(void)
{
    enum { FORKED_WITHOUT_EXEC = 0x40, FIELDS_FROM_NAME_TO_FLAGS = 7 };
    char text[512] = "";
    ct_read_start("/proc/self/stat", text, sizeof text);
    const char *field = strrchr(text, ')'); /* the name may hold spaces and brackets */
    for (int i = 0; field && i < FIELDS_FROM_NAME_TO_FLAGS; i++)
        field = strchr(field + 1, ' ');
    return field && (strtoul(field, NULL, 10) & FORKED_WITHOUT_EXEC);
}
