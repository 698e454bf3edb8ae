/* An NVTX tool is a library. Each library that marks ranges loads it, and shows it tables of
 * places, into which the tool writes its functions. */
#include "core/nvtx.h"

#include "core/names.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

/* The protocol's numbers. */
enum { NVTX_VERSION = 3, CALLBACKS_TABLE = 1, VERSION_TABLE = 3 };
enum { CORE_MODULE = 1, LAST_MODULE = 6, RANGE_PUSH = 9, RANGE_POP = 11, PLACES = 16 };

typedef void (*tool_function)(void);

/* We call only the core module, but a tool may give up unless it can fill them all. None has more
 * places than the core. Each table ends in NULL. */
static tool_function functions[LAST_MODULE + 1][PLACES];
static tool_function *places[LAST_MODULE + 1][PLACES + 1];
static atomic_bool is_attached;

static int get_places(int module, tool_function ***table, unsigned *size)
{
    if (module < CORE_MODULE || module > LAST_MODULE)
        return 0;
    for (int i = 1; i < PLACES; i++)
        places[module][i] = &functions[module][i];
    if (table)
        *table = places[module];
    if (size)
        *size = PLACES;
    return 1;
}

static void ignore_version(uint32_t version) { (void)version; }

static const void *get_table(uint32_t which)
{
    static const struct {
        size_t size;
        int (*get_places)(int module, tool_function ***table, unsigned *size);
    } callbacks = {sizeof callbacks, get_places};
    static const struct {
        size_t size;
        uint32_t version, reserved;
        void (*note_tools_version)(uint32_t version);
    } version = {sizeof version, NVTX_VERSION, 0, ignore_version};
    if (which == CALLBACKS_TABLE)
        return &callbacks;
    return which == VERSION_TABLE ? &version : NULL;
}

/* The tool stays loaded even if it declines, since it may have started threads. */
static void load_tool(void)
{
    const char *path = secure_getenv("NVTX_INJECTION64_PATH");
    void *tool = path && path[0] ? dlopen(path, RTLD_LAZY) : NULL;
    int (*initialize)(const void *(*)(uint32_t)) = NULL;
    *(void **)&initialize = tool ? dlsym(tool, "InitializeInjectionNvtx2") : NULL;
    is_attached = initialize && initialize(get_table) && functions[CORE_MODULE][RANGE_PUSH] &&
                  functions[CORE_MODULE][RANGE_POP];
}

void ct_nvtx_attach(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_tool);
}

bool ct_nvtx_open(const ct_problem *problem, const char *algorithm)
{
    if (!is_attached)
        return false;
    char name[CT_MESSAGE_BYTES];
    snprintf(name, sizeof name, "convtune::%s %s",
             problem->is_gemm ? "gemm" : ct_pass_names[problem->pass], algorithm);
    ((int (*)(const char *))functions[CORE_MODULE][RANGE_PUSH])(name);
    return true;
}

void ct_nvtx_close(void) { ((int (*)(void))functions[CORE_MODULE][RANGE_POP])(); }
