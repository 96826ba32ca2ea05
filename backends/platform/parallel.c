/* parallel.c: a parallel for over short-lived threads. */
#include <stdatomic.h>

#include "zinc_platform.h"

enum { MAX_THREADS = 64 };

typedef struct job {
    size_t n;
    atomic_size_t next;
    void (*work)(void *context, size_t i);
    void *context;
} job;

static void *take_work(void *argument) {
    job *j = argument;
    for (size_t i = j->next++; i < j->n; i = j->next++) j->work(j->context, i);
    return NULL;
}

size_t zn_usable_cpus(void) {
    size_t allowed = zn_allowed_cpus();
    return allowed ? allowed : ZN_FEW_THREADS;
}

void zn_parallel(size_t n, size_t most_threads, void (*work)(void *context, size_t i),
                 void *context) {
    job j = {.n = n, .work = work, .context = context};
    size_t threads = n > 1 ? zn_usable_cpus() : 1, started = 0;
    if (threads > most_threads) threads = most_threads;
    if (threads > MAX_THREADS) threads = MAX_THREADS;
    pthread_t others[MAX_THREADS - 1];
    while (started + 1 < threads && started + 1 < n &&
           zn_thread_start(&others[started], take_work, &j) == 0)
        started++;
    take_work(&j);
    while (started > 0) pthread_join(others[--started], NULL);
}
