/* watch.c: watches a mapped file by its size and modification time, and handles the SIGBUS that
 * reading past a new end raises. */
#include "gguf/watch.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "zinc_error.h"
#include "zinc_platform.h"

enum { MAX_WATCHES = 4096 };

/* The handler can take no lock, so these are in a fixed table. A range of size 0 matches nothing.
 */
typedef struct zn_guarded_range {
    _Atomic(const uint8_t *) data;
    _Atomic uint64_t size;
    atomic_bool has_faulted;
} zn_guarded_range;

static zn_guarded_range ranges[MAX_WATCHES];
static struct sigaction earlier_action;

/* ---- Bus errors ---- */

/* Puts zeros in the place of the whole file, whose readers then finish with a result that nobody
 * uses. */
static bool blank_out(const void *address) {
    for (zn_guarded_range *r = ranges; r < ranges + MAX_WATCHES; r++) {
        if ((uintptr_t)address - (uintptr_t)r->data >= r->size) continue;
        r->has_faulted = true;
        return mmap((void *)r->data, r->size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
                    -1, 0) != MAP_FAILED;
    }
    return false;
}

static void on_bus_error(int number, siginfo_t *info, void *context) {
    (void)context;
    int cause = errno;
    if (!blank_out(info->si_addr)) {
        sigaction(number, &earlier_action, NULL);
        raise(number);
    }
    errno = cause;
}

static void install_handler(void) {
    const struct sigaction action = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO};
    sigaction(SIGBUS, &action, &earlier_action);
}

static zn_status guard(zn_file_watch *watch, const zn_mapping *mapping, zn_error *err) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install_handler);
    for (zn_guarded_range *r = ranges; r < ranges + MAX_WATCHES; r++) {
        const uint8_t *unused = NULL;
        if (!atomic_compare_exchange_strong(&r->data, &unused, mapping->data)) continue;
        r->has_faulted = false;
        r->size = mapping->size;
        watch->range = r;
        return ZN_OK;
    }
    return zn_fail(err, ZN_IO, "over %d model files would be open; merge the parts of %.700s",
                   MAX_WATCHES, watch->path);
}

/* ---- Watches ---- */

zn_status zn_file_watch_open(const char *path, zn_file_watch *watch, zn_mapping *mapping,
                             zn_error *err) {
    *watch = (zn_file_watch){.path = strdup(path)};
    if (!watch->path) return zn_out_of_memory(err);
    watch->fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (watch->fd < 0 || fstat(watch->fd, &watch->seen) != 0)
        return zn_file_fail(err, "open", path);
    zn_status st = zn_file_map(path, mapping, err);
    return st == ZN_OK && mapping->data ? guard(watch, mapping, err) : st;
}

void zn_file_watch_close(zn_file_watch *watch) {
    if (watch->range) {
        watch->range->size = 0;
        watch->range->data = NULL;
    }
    if (watch->path && watch->fd >= 0) close(watch->fd);
    free(watch->path);
    *watch = (zn_file_watch){0};
}

/* The change time would not do, since renaming or deleting the file moves it too. */
bool zn_file_watch_is_overwritten(const zn_file_watch *watch) {
    const struct stat *seen = &watch->seen;
    struct stat now;
    if (watch->range && watch->range->has_faulted) return true;
    return fstat(watch->fd, &now) == 0 &&
           (now.st_size != seen->st_size ||
            ZN_WRITE_TIME(&now).tv_sec != ZN_WRITE_TIME(seen).tv_sec ||
            ZN_WRITE_TIME(&now).tv_nsec != ZN_WRITE_TIME(seen).tv_nsec);
}

bool zn_file_watch_is_replaced(const zn_file_watch *watch) {
    struct stat now;
    return stat(watch->path, &now) == 0 &&
           (now.st_ino != watch->seen.st_ino || now.st_dev != watch->seen.st_dev);
}
