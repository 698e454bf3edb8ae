/* Keeps the file that CONVTUNE_RECORD names: each distinct problem, and how often it has run. */
#pragma once

#include "autotune/cache/files.h"

#include <stdatomic.h>

enum { CT_RECORDER_MEMORY = 4096 };

typedef struct ct_recorder {
    const ct_host *host;
    bool is_on;
    ct_path path;
    atomic_ullong written[CT_RECORDER_MEMORY]; /* hashes, for a pipe, which cannot be read back */
    atomic_bool warned;
} ct_recorder;

/* One line's count, in a mapping of the file. With NULL digits it counts nothing. */
typedef struct ct_call_counter {
    _Atomic uint64_t *digits;
} ct_call_counter;

/* With no `path`, it records nothing. */
void ct_recorder_open(ct_recorder *recorder, const ct_host *host, const char *path);

/* Appends the line unless the file has it. */
ct_call_counter ct_recorder_add(ct_recorder *recorder, const char *line);

/* Any thread or process may call this. It takes no lock, and opens, reads and writes no file. */
void ct_call_counter_add(ct_call_counter counter);
void ct_call_counter_close(ct_call_counter counter);
