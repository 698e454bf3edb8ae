/* Feeds any bytes to the importers. Whatever they find must be a valid problem line. */
#include "tests/cli/fuzz_import.h"

#include "cli/import/import.h"
#include "convtune.h"

#include <stdlib.h>
#include <string.h>

int64_t fuzz_found, fuzz_refused;

static void on_found(void *user, int64_t line_number, const char *problem, const char *name,
                     bool is_mention)
{
    (void)user, (void)is_mention;
    convtune_workload *workload = NULL;
    if (line_number < 1 || !name || convtune_workload_create(NULL, &workload) != CONVTUNE_OK ||
        convtune_workload_add_text(workload, "found", problem, strlen(problem)) != CONVTUNE_OK ||
        convtune_workload_length(workload) < 1)
        abort();
    convtune_workload_destroy(workload);
    fuzz_found++;
}

static void on_refused(void *user, int64_t line_number, const char *cause)
{
    (void)user;
    if (line_number < 1 || !strstr(cause, ": "))
        abort();
    fuzz_refused++;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    ct_import_text((const char *)data, size, &(ct_import_sink){NULL, on_found, on_refused});
    return 0;
}
