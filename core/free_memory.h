/* How much host memory is left. */
#pragma once

#include <stdint.h>

/* What can still be allocated and touched, cgroup limits heeded. */
int64_t ct_host_free_memory(void);

/* What /proc/meminfo and this process's cgroups allow, with `root` put before every path. */
int64_t ct_free_memory_under(const char *root);
