/* The one list of algorithms, filled from CMake's convtune_add_algorithms() calls. */
#include "kernels/registry.h"

#define CT_DEVICE_KIND(name) extern const ct_device_kind name;
#define CT_ALGORITHM(name) extern const ct_algorithm name;
#include "algorithms.inc"
#include "device_kinds.inc"
#undef CT_DEVICE_KIND
#undef CT_ALGORITHM

#define CT_DEVICE_KIND(name) &(name),
const ct_device_kind *const ct_device_kinds[] = {
#include "device_kinds.inc"
    NULL};

#define CT_ALGORITHM(name) &(name),
const ct_algorithm *const ct_algorithms[] = {
#include "algorithms.inc"
    NULL};
