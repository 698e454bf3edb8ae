/* Ctrl-C and SIGTERM. */
#pragma once

#include <stdbool.h>

/* From now on either signal ends the process at once, with 128 plus its number, and a closed pipe
 * is an error of the write rather than a signal. */
void ct_interrupt_install(void);

/* From now on they only make ct_interrupted() true; the process is ended a second later. */
void ct_interrupt_defer(void);
bool ct_interrupted(void);

/* The exit status after an interruption. */
int ct_interrupt_status(void);
