/* log_sink.c: asynchronous logging. A thread empties a ring buffer into stderr, and lines that find
 * the buffer full are counted and dropped. */
#include "base/log_sink.h"

#include <errno.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "zinc_log.h"
#include "zinc_platform.h"

enum { CAPACITY = 256 << 10, BLOCK = 4096, FLUSH_SECONDS = 1 };

static atomic_bool is_queued;
static struct {
    pthread_mutex_t lock;
    pthread_cond_t has_text, has_room;
    uint64_t n_added, n_written; /* bytes, ever */
    uint64_t n_dropped;          /* lines, since that was last said */
} queue = {.lock = PTHREAD_MUTEX_INITIALIZER, .has_text = PTHREAD_COND_INITIALIZER};
static char ring[CAPACITY];

/* It needs the lock, and returns false if there is no room. */
static bool add(const char *text, size_t size) {
    if (size > CAPACITY - (queue.n_added - queue.n_written)) return false;
    for (size_t i = 0; i < size; i++) ring[queue.n_added++ % CAPACITY] = text[i];
    pthread_cond_signal(&queue.has_text);
    return true;
}

/* It needs the lock, and an empty queue. */
static void report_dropped(void) {
    char line[128];
    add(line, snprintf(line, sizeof line,
                       "warning(log): %llu lines were dropped, since nothing read stderr\n",
                       (unsigned long long)queue.n_dropped));
    queue.n_dropped = 0;
}

/* Returns how many bytes are done with. Those that stderr refuses are lost. */
static size_t write_some(const char *text, size_t size) {
    ssize_t written = write(STDERR_FILENO, text, size);
    if (written >= 0) return (size_t)written;
    if (errno != EAGAIN && errno != EINTR) return size;
    poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, -1);
    return 0;
}

static void *empty_queue(void *unused) {
    pthread_mutex_lock(&queue.lock);
    for (;;) {
        while (queue.n_written == queue.n_added) pthread_cond_wait(&queue.has_text, &queue.lock);
        size_t start = queue.n_written % CAPACITY, size = queue.n_added - queue.n_written;
        if (size > CAPACITY - start) size = CAPACITY - start;
        pthread_mutex_unlock(&queue.lock);
        size = write_some(ring + start, size < BLOCK ? size : BLOCK);
        pthread_mutex_lock(&queue.lock);
        queue.n_written += size;
        if (queue.n_dropped > 0 && queue.n_written == queue.n_added) report_dropped();
        pthread_cond_broadcast(&queue.has_room);
    }
    return unused;
}

void zn_log_sink_write(const char *text, size_t size) {
    if (!is_queued) {
        fwrite(text, 1, size, stderr);
        return;
    }
    pthread_mutex_lock(&queue.lock);
    if (queue.n_dropped > 0 || !add(text, size)) queue.n_dropped++;
    pthread_mutex_unlock(&queue.lock);
}

void zn_log_flush(void) {
    if (!is_queued) return;
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_sec += FLUSH_SECONDS;
    pthread_mutex_lock(&queue.lock);
    for (int late = 0; !late && queue.n_written < queue.n_added;)
        late = zn_condition_wait_until(&queue.has_room, &queue.lock, &deadline);
    pthread_mutex_unlock(&queue.lock);
}

zn_status zn_log_start_queue(zn_error *err) {
    struct stat info;
    /* A file has no reader to wait for, and so keeps its last lines even through a crash. */
    if (is_queued || (fstat(STDERR_FILENO, &info) == 0 && S_ISREG(info.st_mode))) return ZN_OK;
    zn_condition_init(&queue.has_room);
    pthread_t thread;
    int failure = atexit(zn_log_flush) ? ENOMEM : zn_thread_start(&thread, empty_queue, NULL);
    if (failure)
        return zn_fail(
            err, ZN_FAILED,
            "cannot start the log's thread (%s); close other programs or raise ulimit -u",
            strerror(failure));
    pthread_detach(thread);
    is_queued = true;
    return ZN_OK;
}
