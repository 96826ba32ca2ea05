/* pool.c: a thread pool for parallel-for loops, with guided scheduling and spin-then-sleep waits. A
 * loop ends when its items are done, not when every thread has reported, so a thread that the
 * system has put aside holds nobody up unless it holds items. */
#include "pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "backend_common.h"
#include "zinc_platform.h"

/* An idle thread spins, then offers its core to others, and after a millisecond or two sleeps:
 * long enough to bridge the serial work between two tokens. */
enum { SPINS = 2000, YIELDS = 3000, CACHE_LINE = 64 };

typedef struct worker {
    zn_pool *pool;
    uint32_t index;
    pthread_t thread;
} worker;

struct zn_pool {
    alignas(CACHE_LINE) atomic_uint unclaimed;
    atomic_uint grain;
    /* Read only by a thread that holds items, so they cannot change under it. */
    uint32_t n_items;
    zn_pool_task *task;
    const void *context;

    alignas(CACHE_LINE) atomic_uint unfinished;

    alignas(CACHE_LINE) atomic_uint sleepers;
    atomic_bool stopping;
    pthread_mutex_t mutex;
    pthread_cond_t wake;
    uint32_t n_threads, n_started;
    worker *workers;
};

void zn_idle(uint32_t round) {
    if (round >= SPINS) {
        sched_yield();
        return;
    }
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

/* Ranges start long, which keeps memory streams unbroken, and shrink so that threads finish
 * together. Returns whether there was anything to do. */
static bool work(zn_pool *pool, uint32_t thread) {
    bool worked = false;
    uint32_t left = atomic_load(&pool->unclaimed);
    while (left) {
        uint32_t count = left / (2 * pool->n_threads), grain = atomic_load(&pool->grain);
        if (count < grain) count = grain < left ? grain : left;
        if (!atomic_compare_exchange_weak(&pool->unclaimed, &left, left - count)) continue;
        uint32_t begin = pool->n_items - left;
        pool->task(pool->context, begin, begin + count, thread);
        atomic_fetch_sub(&pool->unfinished, count);
        worked = true;
        left = atomic_load(&pool->unclaimed);
    }
    return worked;
}

static void sleep_until_needed(zn_pool *pool) {
    pthread_mutex_lock(&pool->mutex);
    atomic_fetch_add(&pool->sleepers, 1);
    if (!atomic_load(&pool->unclaimed) && !atomic_load(&pool->stopping))
        pthread_cond_wait(&pool->wake, &pool->mutex);
    atomic_fetch_sub(&pool->sleepers, 1);
    pthread_mutex_unlock(&pool->mutex);
}

static void wake_all(zn_pool *pool) {
    pthread_mutex_lock(&pool->mutex);
    pthread_cond_broadcast(&pool->wake);
    pthread_mutex_unlock(&pool->mutex);
}

static void *worker_main(void *argument) {
    const worker *self = argument;
    uint32_t round = 0;
    while (!atomic_load(&self->pool->stopping)) {
        if (work(self->pool, self->index)) {
            round = 0;
        } else if (round < SPINS + YIELDS) {
            zn_idle(round++);
        } else {
            sleep_until_needed(self->pool);
            round = 0;
        }
    }
    return NULL;
}

/* Workers block signals, so that the program's handlers run on its own threads. A bus error
 * from a truncated file can only be handled by the thread that met it. */
int zn_worker_start(pthread_t *thread, void *(*run)(void *), void *argument) {
    sigset_t all, before;
    sigfillset(&all);
    sigdelset(&all, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = zn_thread_start(thread, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error;
}

static int start_workers(zn_pool *pool) {
    int error = 0;
    while (!error && pool->n_started + 1 < pool->n_threads) {
        worker *next = &pool->workers[pool->n_started];
        *next = (worker){.pool = pool, .index = pool->n_started + 1};
        error = zn_worker_start(&next->thread, worker_main, next);
        if (!error) pool->n_started++;
    }
    return error;
}

zn_status zn_pool_create(uint32_t n_threads, zn_pool **out, zn_error *err) {
    *out = NULL;
    zn_pool *pool = aligned_alloc(CACHE_LINE, sizeof *pool);
    if (!pool) return zn_module_out_of_memory(err);
    memset(pool, 0, sizeof *pool);
    pool->n_threads = n_threads;
    pthread_mutex_init(&pool->mutex, NULL);
    pthread_cond_init(&pool->wake, NULL);
    pool->workers = calloc(n_threads, sizeof *pool->workers);
    if (!pool->workers) {
        zn_pool_destroy(pool);
        return zn_module_out_of_memory(err);
    }
    int error = start_workers(pool);
    if (error) {
        zn_pool_destroy(pool);
        return zn_fail(err, ZN_NO_MEMORY, "cannot start %u threads (%s); ask for fewer with -t",
                       n_threads, strerror(error));
    }
    *out = pool;
    return ZN_OK;
}

void zn_pool_destroy(zn_pool *pool) {
    if (!pool) return;
    atomic_store(&pool->stopping, true);
    wake_all(pool);
    for (uint32_t i = 0; i < pool->n_started; i++) pthread_join(pool->workers[i].thread, NULL);
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->mutex);
    free(pool->workers);
    free(pool);
}

void zn_pool_run(zn_pool *pool, uint32_t n_items, uint32_t grain, zn_pool_task *task,
                 const void *context) {
    if (n_items <= grain || pool->n_threads == 1) {
        if (n_items) task(context, 0, n_items, 0);
        return;
    }
    pool->n_items = n_items;
    pool->task = task;
    pool->context = context;
    atomic_store_explicit(&pool->grain, grain, memory_order_relaxed);
    atomic_store_explicit(&pool->unfinished, n_items, memory_order_relaxed);
    atomic_store(&pool->unclaimed, n_items);
    if (atomic_load(&pool->sleepers)) wake_all(pool);
    work(pool, 0);
    for (uint32_t round = 0; atomic_load(&pool->unfinished); round++) zn_idle(round);
}
