/* The devices and algorithms of this build. Both lists end in NULL. */
#pragma once

#include "core/algorithm.h"

/* The CPU comes last, so that "auto" takes the first that opens. */
extern const ct_device_kind *const ct_device_kinds[];
extern const ct_algorithm *const ct_algorithms[];
