/* The fuzzed parsers. */
#include "tests/fuzz/fuzz.h"

#include "autotune/cache/key.h"
#include "autotune/cache/record.h"
#include "core/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static void require(bool holds)
{
    if (!holds)
        abort();
}

bool fuzz_workload(const uint8_t *data, size_t size)
{
    convtune_workload *workload = NULL;
    require(convtune_workload_create(NULL, &workload) == CONVTUNE_OK);
    if (convtune_workload_add_text(workload, "f", (const char *)data, size) != CONVTUNE_OK)
        require(strncmp(convtune_last_error(), "f:", 2) == 0);
    const int64_t rows = convtune_workload_length(workload);
    for (int64_t i = 0; i < rows; i++) {
        ct_key key;
        const convtune_problem *problem = convtune_workload_at(workload, i)->problem;
        require(ct_key_of_line(convtune_problem_describe(problem)->line, "", &key));
    }
    convtune_workload_destroy(workload);
    return rows > 0;
}

static bool parses_and_prints_back(const char *text, size_t length)
{
    ct_record record, again;
    if (ct_record_parse(text, length, &record) != CT_RECORD_GOOD)
        return false;
    char *printed = ct_record_print(&record, &length);
    require(printed && ct_record_parse(printed, length, &again) == CT_RECORD_GOOD);
    require(again.count == record.count && strcmp(again.problem, record.problem) == 0);
    free(printed);
    ct_record_clear(&record);
    ct_record_clear(&again);
    return true;
}

bool fuzz_record(const uint8_t *data, size_t size)
{
    const char *text = (const char *)data;
    for (size_t at = 0, extent = 0; at < size; at += extent) {
        extent = ct_record_extent(text + at, size - at);
        require(extent > 0 && extent <= size - at);
        parses_and_prints_back(text + at, extent);
    }
    /* With a right checksum added, or the fuzzer would never get past it. */
    char checksum[32];
    const int length =
        snprintf(checksum, sizeof checksum, "checksum %016" PRIx64 "\n", ct_hash(text, size));
    char *sealed = malloc(size + length);
    require(sealed);
    memcpy(sealed, text, size);
    memcpy(sealed + size, checksum, length);
    const bool accepted = parses_and_prints_back(sealed, size + length);
    free(sealed);
    return accepted;
}
