/* The part of ct_host_free_memory() that reads files, apart so that tests can supply them. */
#pragma once

#include <stdint.h>

/* What /proc/meminfo and this process's cgroups allow, with `root` put before every path. */
int64_t ct_free_memory_under(const char *root);
