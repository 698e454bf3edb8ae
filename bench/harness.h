/* Google Benchmark for C: the little of it that the bench needs. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* One repetition of one benchmark. */
typedef struct harness_state harness_state;

typedef struct harness_case {
    void (*run)(harness_state *state, void *user);
    /* After the last repetition, and perhaps more than once. Only without Google's display. */
    void (*finished)(void *user);
    void *user;
} harness_case;

/* Takes the --benchmark_ flags out of the arguments. */
void harness_initialize(int *argc, char **argv);
void harness_print_help(void);

/* Adds to the header of Google Benchmark's own reports. */
void harness_describe(const char *key, const char *value);

/* With 0 iterations, Google Benchmark chooses how many. */
void harness_add(const char *name, int64_t iterations, harness_case added);

/* Returns how many benchmarks matched the filter. */
int64_t harness_run(bool googles_display);

/* For harness_case.run. */
bool harness_keep_running(harness_state *state);
void harness_set_seconds(harness_state *state, double seconds);
void harness_set_counter(harness_state *state, const char *name, double value);
void harness_skip(harness_state *state, const char *reason);

#ifdef __cplusplus
}
#endif
