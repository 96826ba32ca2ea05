/* linux.c: zinc_platform.h for Linux, through /proc, eventfd, madvise and sigtimedwait. */
#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "zinc_platform.h"

bool zn_own_executable(char *path, size_t capacity) {
    ssize_t length = readlink("/proc/self/exe", path, capacity - 1);
    if (length >= 0) path[length] = '\0';
    return length >= 0;
}

bool zn_boot_id(char *id, size_t capacity) {
    FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
    bool known = file && fgets(id, (int)capacity, file);
    if (file) fclose(file);
    return known;
}

size_t zn_allowed_cpus(void) {
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 0;
}

bool zn_has_arm_dot_product(void) {
#ifdef __aarch64__
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#else
    return false;
#endif
}

void zn_prefer_huge_pages(void *memory, size_t bytes) {
    madvise(memory, bytes, MADV_HUGEPAGE);
}

void zn_return_free_memory(void) {
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

/* Returns what a limit leaves, given the column of /proc/self/statm that counts against it. */
static uint64_t room_under(int resource, int column) {
    struct rlimit limit;
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return UINT64_MAX;
    char line[256] = "", *at = line;
    int fd = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
    if (fd >= 0 && read(fd, line, sizeof line - 1) < 0) line[0] = '\0';
    if (fd >= 0) close(fd);
    uint64_t used = 0;
    for (int i = 0; i <= column; i++) used = strtoull(at, &at, 10) * sysconf(_SC_PAGESIZE);
    return used < limit.rlim_cur ? limit.rlim_cur - used : 0;
}

uint64_t zn_room_under_ulimit(void) {
    uint64_t data = room_under(RLIMIT_DATA, 5), all = room_under(RLIMIT_AS, 0);
    return data < all ? data : all;
}

void zn_adapt_allocator_to_ulimit(void) {
#ifdef __GLIBC__
    if (zn_room_under_ulimit() == UINT64_MAX) return;
    mallopt(M_MMAP_THRESHOLD, 128 << 10);
    mallopt(M_ARENA_MAX, 2);
#endif
}

void zn_condition_init(pthread_cond_t *condition) {
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &monotonic);
    pthread_condattr_destroy(&monotonic);
}

int zn_condition_wait_until(pthread_cond_t *condition, pthread_mutex_t *lock,
                            const struct timespec *deadline) {
    return pthread_cond_timedwait(condition, lock, deadline);
}

bool zn_take_signal(const sigset_t *signals, long nanoseconds) {
    return sigtimedwait(signals, NULL, &(struct timespec){.tv_nsec = nanoseconds}) > 0;
}

bool zn_open_pipe(int ends[2]) {
    return pipe2(ends, O_CLOEXEC) == 0;
}

int zn_open_unnamed_file(const char *folder) {
    if (access("/proc/self/fd", X_OK) != 0) return -1;
    return open(folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
}

bool zn_name_file(int descriptor, const char *path) {
    char own[32];
    snprintf(own, sizeof own, "/proc/self/fd/%d", descriptor);
    return linkat(AT_FDCWD, own, AT_FDCWD, path, AT_SYMLINK_FOLLOW) == 0;
}

int zn_open_stream_socket(int family) {
    return socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

bool zn_wakeup_open(zn_wakeup *wakeup) {
    wakeup->read_end = wakeup->write_end = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return wakeup->read_end >= 0;
}

zn_wait_result zn_wakeup_wait(zn_wakeup wakeup, int socket, int timeout_ms) {
    struct pollfd watched[] = {{.fd = socket, .events = POLLRDHUP},
                               {.fd = wakeup.read_end, .events = POLLIN}};
    int n_ready = poll(watched, 2, timeout_ms);
    if (watched[0].revents || (n_ready < 0 && errno != EINTR)) return ZN_HUNG_UP;
    return n_ready > 0 ? ZN_WOKEN : ZN_SILENT;
}

bool zn_has_hung_up(int socket) {
    return poll(&(struct pollfd){.fd = socket, .events = POLLRDHUP}, 1, 0) > 0;
}
