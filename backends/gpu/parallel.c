/* parallel.c: a parallel for over short-lived threads. */
#include "parallel.h"

#include <pthread.h>
#include <stdatomic.h>

#include "zinc_platform.h"

enum { MAX_THREADS = 16 };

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

size_t zn_gpu_cores(void) {
    size_t allowed = zn_allowed_cpus();
    return allowed ? allowed : MAX_THREADS;
}

void zn_gpu_parallel(size_t n, void (*work)(void *context, size_t i), void *context) {
    job j = {.n = n, .work = work, .context = context};
    size_t cores = n > 1 ? zn_gpu_cores() : 1;
    pthread_t others[MAX_THREADS - 1];
    size_t started = 0;
    while (started + 1 < MAX_THREADS && started + 1 < cores && started + 1 < n &&
           zn_thread_start(&others[started], take_work, &j) == 0)
        started++;
    take_work(&j);
    while (started > 0) pthread_join(others[--started], NULL);
}
