/* zinc_cancel.h: cooperative cancellation of a thread's long work on a text, such as rendering or
 * tokenizing it, which then fails with ZN_CANCELLED. Threads: each has its own test. */
#ifndef ZINC_CANCEL_H
#define ZINC_CANCEL_H

#include <stdbool.h>

/* Gives the calling thread a test, or with NULL takes it away. */
void zn_cancel_when(bool (*test)(const void *user), const void *user);
/* Runs the test, which may cost a system call. */
bool zn_is_cancelled(void);

#endif
