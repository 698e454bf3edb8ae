/* A claim is a file made with O_EXCL, which works on NFS, and which no holder can keep locked. */
#include "autotune/cache/claim.h"

#include "autotune/cache/key.h"
#include "core/io.h"
#include "core/text.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* Seconds after which a holder is superseded: with no sign of life, and in any case. */
static const double longest_silence = 10, longest_hold = 120;

enum { POLL_MICROSECONDS = 20000 };

/* Those who wait leave this file, so that a busy holder does not take the claim straight back. */
static void queue_path(const ct_claim *claim, ct_path *path)
{
    ct_path_set(path, "%s.waiting", claim->path.text);
}

static void wait_in_queue(const ct_claim *claim)
{
    ct_path queue;
    queue_path(claim, &queue);
    const int descriptor = open(queue.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (descriptor >= 0)
        close(descriptor);
    usleep(POLL_MICROSECONDS);
}

typedef struct watch {
    char token[sizeof((ct_claim *)0)->token];
    struct timespec renewed;
    double first_seen, last_alive;
} watch;

static void host_name(char *name, size_t capacity)
{
    name[0] = name[capacity - 1] = '\0';
    gethostname(name, capacity - 1);
}

uint64_t ct_claim_subject_of_device(const ct_device *device)
{
    char host[64], subject[256];
    host_name(host, sizeof host);
    snprintf(subject, sizeof subject, "%s %s %s", host, device->kind, device->identity);
    return ct_hash(subject, strlen(subject));
}

/* Only a process of this host can be asked. */
static bool is_dead_or_stopped(const char *token, const char *own_token)
{
    const char *host = strrchr(token, ' ');
    const long process = strtol(token, NULL, 10);
    if (!host || process <= 0 || strcmp(host, strrchr(own_token, ' ')) != 0)
        return false;
    if (kill((pid_t)process, 0) != 0 && errno == ESRCH)
        return true;
    char path[64], status[512];
    snprintf(path, sizeof path, "/proc/%ld/stat", process);
    const char *name_end = ct_read_start(path, status, sizeof status) ? strrchr(status, ')') : NULL;
    return name_end && name_end[1] && name_end[2] && strchr("TZX", name_end[2]);
}

/* Ages are measured on our own clock, since another host's may be wrong. */
static bool is_abandoned(const ct_claim *claim, watch *seen)
{
    char token[sizeof seen->token] = "";
    struct stat status = {0};
    ct_read_start(claim->path.text, token, sizeof token);
    if (lstat(claim->path.text, &status) != 0 && errno == ENOENT)
        return false;
    const double now = ct_now();
    if (strcmp(token, seen->token) != 0) {
        memcpy(seen->token, token, sizeof token);
        seen->first_seen = seen->last_alive = now;
    }
    if (status.st_mtim.tv_sec != seen->renewed.tv_sec ||
        status.st_mtim.tv_nsec != seen->renewed.tv_nsec) {
        seen->renewed = status.st_mtim;
        seen->last_alive = now;
    }
    return now - seen->last_alive > longest_silence || now - seen->first_seen > longest_hold ||
           is_dead_or_stopped(token, claim->token);
}

/* Removes the file unless it has passed to another holder. False if it cannot be removed. */
static bool remove_if_held_by(const ct_claim *claim, const char *holder)
{
    char token[sizeof claim->token] = "";
    ct_read_start(claim->path.text, token, sizeof token);
    return strcmp(token, holder) != 0 || unlink(claim->path.text) == 0 || errno == ENOENT;
}

void ct_claim_take(ct_claim *claim, const char *root, uint64_t subject, ct_stop *stop)
{
    char host[64];
    ct_path folder;
    claim->descriptor = -1;
    host_name(host, sizeof host);
    snprintf(claim->token, sizeof claim->token, "%d %" PRIu64 " %s\n", (int)getpid(),
             (uint64_t)(ct_now() * 1e9), host);
    ct_path_set(&folder, "%s/" CT_CACHE_SUBFOLDER "/" CT_CLAIMS_FOLDER, root);
    ct_path_set(&claim->path, "%s/%016" PRIx64, folder.text, subject);
    if (!root[0] || ct_make_folders(folder.text) != 0)
        return;

    watch seen = {.first_seen = ct_now(), .last_alive = ct_now()};
    ct_path queue;
    queue_path(claim, &queue);
    if (unlink(queue.text) == 0)
        usleep(2 * POLL_MICROSECONDS);
    while (!ct_stop_poll(stop)) {
        const int descriptor =
            open(claim->path.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (descriptor >= 0 && ct_write_all(descriptor, claim->token, strlen(claim->token)) == 0) {
            claim->descriptor = descriptor;
            return;
        }
        if (descriptor >= 0) {
            close(descriptor);
            unlink(claim->path.text);
            return;
        }
        if (errno != EEXIST)
            return;
        if (!is_abandoned(claim, &seen))
            wait_in_queue(claim);
        else if (!remove_if_held_by(claim, seen.token))
            return;
    }
}

void ct_claim_renew(const ct_claim *claim)
{
    if (claim->descriptor >= 0)
        futimens(claim->descriptor, NULL);
}

void ct_claim_release(ct_claim *claim)
{
    if (claim->descriptor < 0)
        return;
    close(claim->descriptor);
    claim->descriptor = -1;
    remove_if_held_by(claim, claim->token);
}
