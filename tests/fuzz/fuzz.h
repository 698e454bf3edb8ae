/* Each feeds any bytes to one parser, and aborts if what it accepts does not survive a round trip.
 * They return whether the parser accepted anything. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

bool fuzz_workload(const uint8_t *data, size_t size);
bool fuzz_record(const uint8_t *data, size_t size);
