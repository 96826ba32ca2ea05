/* parallel.h: spreads slow work, such as compiling, over short-lived threads. */
#ifndef ZN_GPU_PARALLEL_H
#define ZN_GPU_PARALLEL_H

#include <stddef.h>

/* Returns how many cores this process may run on. */
size_t zn_gpu_cores(void);

/* Calls work(context, i) for each i below n, and returns when all are done. The caller is one of
 * the threads, and does everything if no other can start. */
void zn_gpu_parallel(size_t n, void (*work)(void *context, size_t i), void *context);

#endif
