/* posix.c: the part of zinc_platform.h that is the same on Linux and macOS. */
#include <stdint.h>
#include <string.h>
#include <sys/resource.h>

#include "zinc_platform.h"

void zn_wipe(void *memory, size_t bytes) {
    void *(*volatile unseen)(void *, int, size_t) = memset;
    unseen(memory, 0, bytes);
}

void zn_allow_many_files(void) {
    enum { USUAL = 1024, WANTED = 4096 };
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= USUAL) return;
    limit.rlim_cur = limit.rlim_max < WANTED ? limit.rlim_max : WANTED;
    setrlimit(RLIMIT_NOFILE, &limit);
}

int zn_thread_start(pthread_t *thread, void *(*run)(void *), void *argument) {
    pthread_attr_t attributes;
    int failure = pthread_attr_init(&attributes);
    if (failure) return failure;
    failure = pthread_attr_setstacksize(&attributes, ZN_THREAD_STACK_BYTES);
    if (!failure) failure = pthread_create(thread, &attributes, run, argument);
    pthread_attr_destroy(&attributes);
    return failure;
}

/* A wakeup is an eventfd or a pipe, and does not block. One that is full is already raised. */

void zn_wakeup_raise(zn_wakeup wakeup) {
    const uint64_t one = 1;
    ssize_t written = write(wakeup.write_end, &one, sizeof one);
    (void)written;
}

void zn_wakeup_lower(zn_wakeup wakeup) {
    uint64_t taken[64];
    while (read(wakeup.read_end, taken, sizeof taken) == sizeof taken) continue;
}

void zn_wakeup_close(zn_wakeup wakeup) {
    close(wakeup.read_end);
    if (wakeup.write_end != wakeup.read_end) close(wakeup.write_end);
}
