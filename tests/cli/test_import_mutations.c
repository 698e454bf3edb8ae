/* The importers survive damaged logs: each sample line cut at every byte, and seeded mutations. */
#include "tests/cli/fuzz_import.h"
#include "tests/support/support.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MUTANTS_PER_LINE = 200, LINE_BYTES = 2048 };

/* From a block of exactly its size, so that a sanitizer sees a read past the end. */
static void feed(const char *text, size_t length)
{
    uint8_t *copy = malloc(length ? length : 1);
    assert_non_null(copy);
    memcpy(copy, text, length);
    LLVMFuzzerTestOneInput(copy, length);
    free(copy);
}

static void feed_mutant(const char *line, uint64_t *seed)
{
    static const char *const pieces[] = {
        "", "0", "-1", "1000000000", "99999999999999999999", ",", " ", "}", "x", "\n", "_", "\\"};
    const int64_t length = (int64_t)strlen(line), start = test_random(seed, 0, length - 1);
    const int64_t end = start + test_random(seed, 0, 2);
    char mutant[LINE_BYTES + 32];
    snprintf(mutant, sizeof mutant, "%.*s%s%s", (int)start, line,
             pieces[test_random(seed, 0, sizeof pieces / sizeof *pieces - 1)],
             end < length ? line + end : "");
    feed(mutant, strlen(mutant));
}

static void survives_damage(void **state)
{
    char path[4096], line[LINE_BYTES];
    snprintf(path, sizeof path, "%s/%s", getenv("SAMPLES"), (const char *)*state);
    FILE *file = fopen(path, "r");
    assert_non_null(file);
    uint64_t seed = 1;
    fuzz_found = fuzz_refused = 0;
    while (fgets(line, sizeof line, file)) {
        for (size_t length = 0; length <= strlen(line); length++)
            feed(line, length);
        for (int i = 0; i < MUTANTS_PER_LINE; i++)
            feed_mutant(line, &seed);
    }
    fclose(file);
    assert_true(fuzz_found > 100);
    assert_true(fuzz_refused > 100);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(survives_damage, "xla.txt"),
        cmocka_unit_test_prestate(survives_damage, "benchdnn.txt"),
        cmocka_unit_test_prestate(survives_damage, "miopen.txt"),
        cmocka_unit_test_prestate(survives_damage, "onednn_verbose.txt"),
        cmocka_unit_test_prestate(survives_damage, "pytorch_dump.txt"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
