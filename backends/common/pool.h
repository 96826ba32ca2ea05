/* pool.h: a thread pool (parallel for), whose threads share the items of one loop at a time.
 * Threads: one caller at a time, which works too. */
#ifndef ZN_POOL_H
#define ZN_POOL_H

#include <pthread.h>

#include "zinc_status.h"

typedef struct zn_pool zn_pool;

/* A task does items [begin, end). `thread` is below the pool's size, and 0 for the caller. */
typedef void zn_pool_task(const void *context, uint32_t begin, uint32_t end, uint32_t thread);

/* n_threads counts the caller. The caller owns *out, which is NULL on failure. */
zn_status zn_pool_create(uint32_t n_threads, zn_pool **out, zn_error *err);
/* Accepts NULL. */
void zn_pool_destroy(zn_pool *pool);

/* Returns when every item is done. No range but the last is shorter than `grain` (at least 1), so a
 * loop of that size or less runs on the caller with no synchronisation at all. */
void zn_pool_run(zn_pool *pool, uint32_t n_items, uint32_t grain, zn_pool_task *task,
                 const void *context);

/* These two suit any thread that spins for work. The first is pthread_create. The second passes a
 * moment of a wait, whose rounds count from 0: it spins, and later offers the core to others. */
int zn_worker_start(pthread_t *thread, void *(*run)(void *), void *argument);
void zn_idle(uint32_t round);

#endif
