/* Scratch folders, contexts and problems for the tests. */
#include "tests/support/support.h"

#include "kernels/cpu/machine.h"

#include "autotune/cache/files.h"
#include "autotune/verify/data.h"
#include "tests/support/format_line.h"

#include <ftw.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static char root[256];
static pid_t root_owner;

void test_assert_contains(const char *text, const char *part, const char *file, int line)
{
    if (text && strstr(text, part))
        return;
    print_error("\"%s\" lacks \"%s\"\n", text ? text : "(null)", part);
    _fail(file, line);
}

static int remove_one(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    remove(path);
    return 0;
}

static void remove_root(void)
{
    if (getpid() == root_owner)
        nftw(root, remove_one, 16, FTW_DEPTH | FTW_PHYS);
}

static void make_root(void)
{
    if (root[0])
        return;
    snprintf(root, sizeof root, "%s/convtune-test-XXXXXX",
             getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
    assert_non_null(mkdtemp(root));
    root_owner = getpid();
    atexit(remove_root);
}

/* A child ends by _exit() or a signal, so its folders must lie where its parent removes them. */
__attribute__((constructor)) static void make_root_before_any_fork(void)
{
    pthread_atfork(make_root, NULL, NULL);
}

const char *test_folder(void)
{
    static char folders[4096][sizeof root + 16];
    static int count;
    make_root();
    assert_true(count < CT_COUNT(folders));
    char *folder = folders[count++];
    snprintf(folder, sizeof folders[0], "%s/XXXXXX", root);
    assert_non_null(mkdtemp(folder));
    return folder;
}

const char *test_write_file(const char *folder, const char *name, const char *text)
{
    static ct_path path;
    ct_path_set(&path, "%s/%s", folder, name);
    char *last_slash = strrchr(path.text, '/');
    *last_slash = '\0';
    assert_int_equal(ct_make_folders(path.text), 0);
    *last_slash = '/';
    FILE *file = fopen(path.text, "w");
    assert_true(file && fputs(text, file) >= 0 && fclose(file) == 0);
    return path.text;
}

convtune_context *test_context(convtune_context_options options)
{
    options.size = sizeof options;
    options.cache_dir = options.cache_dir ? options.cache_dir : test_folder();
    options.log_level = options.log_level ? options.log_level : CONVTUNE_LOG_OFF;
    convtune_context *context = NULL;
    assert_ok(convtune_context_create(&options, &context));
    return context;
}

bool test_covers_isa(ct_isa isa)
{
    const char *cap = getenv("CONVTUNE_ISA");
    return ct_machine_runs(isa) &&
           (!cap || isa == CT_ISA_GENERIC || strcmp(cap, ct_isa_name(isa)) == 0);
}

bool test_is_full(void)
{
    const char *asked = getenv("CONVTUNE_TEST_FULL");
    return asked && strcmp(asked, "1") == 0;
}

uint64_t test_seed(void)
{
    const char *asked = getenv("CONVTUNE_TEST_SEED");
    return asked ? strtoull(asked, NULL, 10) : 1;
}

convtune_problem *test_problem(const char *format, ...)
{
    char line[CT_LINE_BYTES];
    FORMAT_LINE(line, format);
    convtune_problem *problem = NULL;
    if (convtune_problem_from_line(line, &problem) != CONVTUNE_OK)
        fail_msg("%s: %s", line, convtune_last_error());
    return problem;
}

int64_t test_random(uint64_t *seed, int64_t low, int64_t high)
{
    return ct_random_between(seed, low, high);
}
