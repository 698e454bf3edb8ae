/* Appends each distinct problem to the file that CONVTUNE_RECORD names, for `convtune tune`. */
#pragma once

#include "autotune/cache/files.h"

#include <stdatomic.h>

typedef struct ct_recorder {
    const ct_host *host;
    ct_path path;
    atomic_ullong *seen;     /* hashes of the file's lines; NULL if nothing is recorded */
    atomic_llong bytes_read; /* of the file, so far */
    atomic_bool warned;
} ct_recorder;

/* With no `path`, it records nothing. */
convtune_status ct_recorder_open(ct_recorder *recorder, const ct_host *host, const char *path,
                                 ct_error *error);
void ct_recorder_add(ct_recorder *recorder, const char *line);
void ct_recorder_close(ct_recorder *recorder);
