/* Reads the public structs, which carry their size so that they can grow. */
#pragma once

#include "core/error.h"

#include <string.h>

/* Copies the caller's struct over ours. Fields that it lacks are zero, and NULL lacks them all. */
static inline convtune_status ct_read_sized(void *ours, size_t our_size, const void *theirs,
                                            const char *name, ct_error *error)
{
    enum { LARGEST_PLAUSIBLE = 4096 };
    memset(ours, 0, our_size);
    if (!theirs)
        return CONVTUNE_OK;
    size_t size = 0;
    memcpy(&size, theirs, sizeof size);
    if (size <= sizeof size || size > LARGEST_PLAUSIBLE || size % sizeof size != 0)
        return ct_fail(error, CONVTUNE_INVALID, "%s.size is %zu: set it to sizeof the struct", name,
                       size);
    for (size_t i = our_size; i < size; i++)
        if (((const char *)theirs)[i])
            return ct_fail(error, CONVTUNE_UNSUPPORTED,
                           "%s sets a field that this release of convtune lacks", name);
    memcpy(ours, theirs, size < our_size ? size : our_size);
    return CONVTUNE_OK;
}
