/* A worker process as its supervisor sees it: starting, listening with a timeout, and ending. */
#include "cli/worker/process.h"

#include "cli/interrupt.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "cli/worker/worker.h"

#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { TICK_MS = 100 };

/* A process stuck in a driver may not die even when killed, and must not hold us too. */
static const double dying_seconds = 5;

/* Under OMP_PROC_BIND, OpenMP binds this thread to one CPU as it loads. A worker that inherited
 * that would time all its threads on one CPU, so we note ours before any library starts. */
static cpu_set_t first_cpus[8];

static void note_first_cpus(void) { sched_getaffinity(0, sizeof first_cpus, first_cpus); }

__attribute__((section(".preinit_array"), used)) static void (*at_start)(void) = note_first_cpus;

static _Noreturn void become_worker(int socket, pid_t supervisor, char **argv)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    sched_setaffinity(0, sizeof first_cpus, first_cpus); /* an empty set changes nothing */
    /* What a vendor's library prints must not end up among the JSON rows. */
    if (getppid() == supervisor && dup2(socket, STDIN_FILENO) >= 0 &&
        dup2(STDERR_FILENO, STDOUT_FILENO) >= 0)
        execv("/proc/self/exe", argv);
    _exit(CT_EXIT_FAILED);
}

bool ct_process_start(ct_process *process, char **arguments)
{
    *process = (ct_process){0};
    int sockets[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets) != 0)
        return false;
    size_t count = 1;
    while (arguments[count])
        count++;
    char **argv = ct_resize(NULL, count + 2, sizeof(char *));
    argv[0] = arguments[0];
    argv[1] = CT_WORKER_FLAG;
    memcpy(argv + 2, arguments + 1, count * sizeof(char *));

    /* An inherited SIG_IGN would throw the worker's exit status away. */
    signal(SIGCHLD, SIG_DFL);
    const pid_t supervisor = getpid(), pid = fork();
    if (pid == 0)
        become_worker(sockets[1], supervisor, argv);
    const int cause = errno;
    free(argv);
    close(sockets[1]);
    if (pid < 0)
        close(sockets[0]);
    else
        *process = (ct_process){.pid = pid, .socket = sockets[0]};
    errno = cause;
    return pid > 0;
}

void ct_process_send(ct_process *process, const ct_worker_request *request)
{
    while (send(process->socket, request, sizeof *request, MSG_NOSIGNAL) < 0 && errno == EINTR)
        continue;
}

static void update_state(ct_process *process)
{
    int status = 0;
    while (!process->ended &&
           waitpid(process->pid, &status, WNOHANG | WUNTRACED | WCONTINUED) > 0) {
        process->stopped = WIFSTOPPED(status);
        process->ended = WIFEXITED(status) || WIFSIGNALED(status);
        process->wait_status = status;
    }
}

ct_heard ct_process_listen(ct_process *process, ct_reply *reply, double *running_seconds)
{
    struct pollfd wanted = {.fd = process->socket, .events = POLLIN};
    const bool had_ended = process->ended;
    const double before = ct_wall_seconds();
    const int ready = poll(&wanted, 1, TICK_MS);
    /* A wait much longer than was asked for means that we were stopped or frozen ourselves. */
    const double waited = ct_wall_seconds() - before, longest = 1.5e-3 * TICK_MS;
    update_state(process);
    if (!process->stopped)
        *running_seconds += waited < longest ? waited : longest;
    if (ready <= 0)
        return had_ended ? CT_HEARD_END : CT_HEARD_NOTHING;
    const ssize_t received = TEMP_FAILURE_RETRY(recv(process->socket, reply, sizeof *reply, 0));
    return received == sizeof *reply ? CT_HEARD_REPLY : CT_HEARD_END;
}

static void await_end(ct_process *process, double seconds)
{
    const double deadline = ct_wall_seconds() + seconds;
    for (update_state(process); !process->ended && ct_wall_seconds() < deadline;
         update_state(process))
        poll(NULL, 0, 1);
}

void ct_process_end(ct_process *process, double grace_seconds)
{
    if (!process->pid)
        return;
    close(process->socket);
    await_end(process, grace_seconds);
    if (!process->ended) {
        kill(process->pid, SIGKILL);
        await_end(process, ct_interrupted() ? 0.2 : dying_seconds);
        process->wait_status = W_EXITCODE(0, SIGKILL);
    }
    process->pid = 0;
}
