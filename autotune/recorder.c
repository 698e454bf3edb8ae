/* Many processes share the file, and append under a lock. A line's count is eight aligned bytes:
 *
 *     gemm m=8 n=8 k=8 dtype=f32        count=1 #unrun      planned, and not yet run
 *     gemm m=9 n=8 k=8 dtype=f32        count=12______      (padded with spaces)
 *
 * Each plan maps its line's bytes, and a call raises them by one compare-and-swap. The file is thus
 * a true workload at every moment, and a job that is killed has nothing left to save. */
#include "autotune/recorder.h"

#include "core/text.h"
#include "io/file.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { DIGITS = sizeof(uint64_t), LOCK_ATTEMPTS = 200, LOCK_PAUSE_MICROSECONDS = 1000 };
enum { MOST_FILE_BYTES = 64 << 20 }; /* of any workload */

static const char key[] = "count=", unrun[DIGITS + 1] = "1 #unrun";

void ct_recorder_open(ct_recorder *recorder, const ct_host *host, const char *path)
{
    recorder->host = host;
    recorder->is_on = path != NULL;
    if (path)
        ct_path_set_absolute(&recorder->path, path);
}

static void warn_once(ct_recorder *recorder, const char *trouble, const char *cause)
{
    if (!atomic_exchange(&recorder->warned, true))
        ct_warn(recorder->host, CONVTUNE_RECORD_UNWRITABLE, NULL, "CONVTUNE_RECORD: %s %s: %s",
                trouble, recorder->path.text, cause);
}

/* NFS and SMB write a mapped page back whole, over what other hosts have appended to it. */
static bool is_mapping_coherent(int descriptor)
{
    static const uint32_t nfs = 0x6969, cifs = 0xff534d42, smb2 = 0xfe534d42;
    struct statfs system;
    const uint32_t type = fstatfs(descriptor, &system) == 0 ? (uint32_t)system.f_type : 0;
    return type != nfs && type != cifs && type != smb2;
}

/* Where the line's count lies, or without `counted` where the line ends; 0 if it is absent. A count
 * that an editor has moved is left as it is. */
static size_t find_line(const char *text, size_t length, const char *line, bool counted)
{
    const char *end = text + length;
    for (const char *at = text; (at = memmem(at, end - at, line, strlen(line)));) {
        const bool starts_line = at == text || at[-1] == '\n';
        at += strlen(line);
        at += strspn(at, " ");
        const bool has_count = strncmp(at, key, strlen(key)) == 0;
        const size_t offset = at - text + (has_count ? strlen(key) : 0);
        const bool can_count = has_count && offset % DIGITS == 0 && offset + DIGITS < length &&
                               strcspn(text + offset, "\n") == DIGITS;
        if (starts_line && (counted ? can_count : has_count || *at == '\n'))
            return offset;
    }
    return 0;
}

/* Gives 0 or an errno, and where the line's count lies. */
static int find_or_append(int descriptor, const char *line, bool counted, size_t *offset)
{
    char *text = NULL, added[CT_LINE_BYTES + 4 * DIGITS];
    size_t length = 0;
    const int failure = ct_read_all(descriptor, MOST_FILE_BYTES, &text, &length);
    if (failure)
        return failure;
    *offset = find_line(text, length, line, counted);
    const char *start = length > 0 && text[length - 1] != '\n' ? "\n" : "";
    free(text);
    if (*offset)
        return 0;
    const size_t unpadded = length + strlen(start) + strlen(line) + 1 + strlen(key);
    const int padding = (int)(-unpadded % DIGITS);
    *offset = unpadded + padding;
    if (counted)
        snprintf(added, sizeof added, "%s%s %*s%s%s\n", start, line, padding, "", key, unrun);
    else
        snprintf(added, sizeof added, "%s%s\n", start, line);
    return ct_write_all(descriptor, added, strlen(added));
}

static int map_count(int descriptor, size_t offset, ct_call_counter *counter)
{
    const size_t within = offset % sysconf(_SC_PAGESIZE);
    char *page = mmap(NULL, within + DIGITS, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor,
                      (off_t)(offset - within));
    if (page == MAP_FAILED)
        return errno;
    counter->digits = (void *)(page + within);
    return 0;
}

static int add_to_file(ct_recorder *recorder, int descriptor, const char *line,
                       ct_call_counter *counter)
{
    /* The wait is bounded, since the holder may be stopped. A line may then come twice. */
    for (int attempt = 0; attempt < LOCK_ATTEMPTS; attempt++) {
        if (flock(descriptor, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK)
            break;
        usleep(LOCK_PAUSE_MICROSECONDS);
    }
    const bool counted = is_mapping_coherent(descriptor);
    size_t offset = 0;
    const int failure = find_or_append(descriptor, line, counted, &offset);
    flock(descriptor, LOCK_UN); /* closing would not do, since a mapping or a fork keeps it open */
    if (failure)
        return failure;
    const int unmapped = counted ? map_count(descriptor, offset, counter) : 0;
    if (!counted || unmapped)
        warn_once(recorder, "the problems are listed, but their calls are not counted in",
                  unmapped ? strerror(unmapped) : "it is on NFS or SMB; name a local file");
    return 0;
}

static int add_to_pipe(ct_recorder *recorder, int descriptor, const char *line)
{
    const unsigned long long hash = ct_hash(line, strlen(line));
    if (atomic_exchange(&recorder->written[hash % CT_RECORDER_MEMORY], hash) == hash)
        return 0;
    char text[CT_LINE_BYTES + 1];
    return ct_write_all(descriptor, text, snprintf(text, sizeof text, "%s\n", line));
}

ct_call_counter ct_recorder_add(ct_recorder *recorder, const char *line)
{
    ct_call_counter counter = {0};
    if (!recorder->is_on)
        return counter;
    const int descriptor =
        open(recorder->path.text, O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0666);
    struct stat status;
    const int failure = descriptor < 0 || fstat(descriptor, &status) != 0 ? errno
                        : S_ISREG(status.st_mode)
                            ? add_to_file(recorder, descriptor, line, &counter)
                            : add_to_pipe(recorder, descriptor, line);
    if (descriptor >= 0)
        close(descriptor);
    if (failure)
        warn_once(recorder, "cannot write", strerror(failure));
    return counter;
}

/* The same bytes if they are no count, as after an edit, or the largest that fits. */
static uint64_t plus_one(uint64_t word)
{
    char text[DIGITS + 1] = "", raised[2 * DIGITS];
    memcpy(text, &word, DIGITS);
    const bool is_unrun = strcmp(text, unrun) == 0;
    const size_t digits = strspn(text, "0123456789");
    if (!is_unrun && (digits == 0 || digits + strspn(text + digits, " ") != DIGITS))
        return word;
    const int count = is_unrun ? 1 : (int)strtol(text, NULL, 10) + 1;
    if (snprintf(raised, sizeof raised, "%-*d", DIGITS, count) == DIGITS)
        memcpy(&word, raised, DIGITS);
    return word;
}

/* Touching a mapping whose file has been emptied raises SIGBUS, but the kernel's own look at it
 * only fails. This wait returns at once, since no text has the value that it expects. */
static bool is_still_there(void *word)
{
    static const struct timespec no_time = {0};
    return syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, UINT32_MAX, &no_time) == 0 ||
           errno != EFAULT;
}

void ct_call_counter_add(ct_call_counter counter)
{
    if (!counter.digits || !is_still_there((void *)counter.digits))
        return;
    uint64_t word = atomic_load(counter.digits);
    while (!atomic_compare_exchange_weak(counter.digits, &word, plus_one(word))) {
    }
}

void ct_call_counter_close(ct_call_counter counter)
{
    const size_t within = (uintptr_t)counter.digits % sysconf(_SC_PAGESIZE);
    if (counter.digits)
        munmap((char *)counter.digits - within, within + DIGITS);
}
