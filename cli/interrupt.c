/* Ctrl-C and SIGTERM. */
#include "cli/interrupt.h"

#include "cli/output.h"

#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

static atomic_int received;
static atomic_bool deferred;

static void on_deadline(int number)
{
    (void)number;
    _exit(ct_interrupt_status());
}

static void on_interrupt(int number)
{
    int none = 0;
    if (!atomic_compare_exchange_strong(&received, &none, number))
        return;
    if (!deferred)
        _exit(ct_interrupt_status());
    /* For a kernel that never polls, or a reader that never reads. */
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_deadline}, NULL);
    alarm(1);
}

void ct_interrupt_install(void)
{
    const struct sigaction action = {.sa_handler = on_interrupt, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
}

void ct_interrupt_defer(void) { deferred = true; }

bool ct_interrupted(void) { return received != 0; }

int ct_interrupt_status(void) { return received ? 128 + received : CT_EXIT_INTERRUPTED; }
