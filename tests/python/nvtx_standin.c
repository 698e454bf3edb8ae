/* An NVTX tool that prints the ranges of each library that attaches it. */
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

enum { CALLBACKS_TABLE = 1, CORE_MODULE = 1, RANGE_PUSH = 9, RANGE_POP = 11 };

typedef void (*function)(void);
typedef struct callbacks {
    size_t size;
    int (*get_places)(int module, function ***places, unsigned *count);
} callbacks;

static int push(const char *name) { return printf("%s\n", name) < 0; }
static int pop(void) { return printf("end\n") < 0; }

int InitializeInjectionNvtx2(const void *(*get_table)(uint32_t which));

int InitializeInjectionNvtx2(const void *(*get_table)(uint32_t which))
{
    const callbacks *table = get_table(CALLBACKS_TABLE);
    function **places = NULL;
    unsigned count = 0;
    if (table->size < sizeof *table || !table->get_places(CORE_MODULE, &places, &count) ||
        count <= RANGE_POP)
        return 0;
    *places[RANGE_PUSH] = (function)push;
    *places[RANGE_POP] = (function)pop;
    return 1;
}
