/* Lets a test remove any one wait from the kernels, to show that it would be missed. */
#pragma once

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* Forgets the waits seen so far, and notes from now on each line that calls cp_async_wait(),
 * mbarrier_wait() or wgmma_wait(). */
void emulator_note_waits(void);

/* "FILE:LINE" of a wait that was noted; NULL past the last. */
const char *emulator_noted_wait(int index);

/* Makes that wait return at once. -1 restores it. */
void emulator_remove_wait(int index);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
