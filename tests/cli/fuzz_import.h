/* libFuzzer's entry point, which the seeded test calls too. */
#pragma once

#include <stddef.h>
#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* How many problems and refusals all inputs so far have given. */
extern int64_t fuzz_found, fuzz_refused;
