/* macos.c: zinc_platform.h for macOS, through sysctl, pipes and kqueue. It compiles and links for
 * macOS, and has never run there. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <mach-o/dyld.h>
#include <stdlib.h>
#include <sys/event.h>
#include <sys/socket.h>
#include <sys/sysctl.h>

#include "zinc_platform.h"

enum { BILLION = 1000000000 };

bool zn_own_executable(char *path, size_t capacity) {
    char launched[2 * PATH_MAX];
    uint32_t size = sizeof launched;
    errno = ENAMETOOLONG;
    return capacity >= PATH_MAX && _NSGetExecutablePath(launched, &size) == 0 &&
           realpath(launched, path);
}

bool zn_boot_id(char *id, size_t capacity) {
    return sysctlbyname("kern.bootsessionuuid", id, &capacity, NULL, 0) == 0;
}

static int system_number(const char *name) {
    int number = 0;
    size_t size = sizeof number;
    return sysctlbyname(name, &number, &size, NULL, 0) == 0 ? number : 0;
}

size_t zn_allowed_cpus(void) {
    return (size_t)system_number("hw.activecpu");
}

bool zn_has_arm_dot_product(void) {
    return system_number("hw.optional.arm.FEAT_DotProd") != 0;
}

/* Apple's chips have pages of 16 KiB, and no larger ones to ask for. */
void zn_prefer_huge_pages(void *memory, size_t bytes) {
    (void)memory, (void)bytes;
}

/* The allocator of macOS returns freed memory by itself when the system runs short. */
void zn_return_free_memory(void) {}

/* macOS enforces neither limit. */
uint64_t zn_room_under_ulimit(void) {
    return UINT64_MAX;
}

void zn_adapt_allocator_to_ulimit(void) {}

/* ---- Threads ---- */

/* Works out the time that is left, and returns false if the deadline has passed. */
static bool time_until(const struct timespec *deadline, struct timespec *left) {
    clock_gettime(CLOCK_MONOTONIC, left);
    *left = (struct timespec){deadline->tv_sec - left->tv_sec, deadline->tv_nsec - left->tv_nsec};
    if (left->tv_nsec < 0) *left = (struct timespec){left->tv_sec - 1, left->tv_nsec + BILLION};
    return left->tv_sec >= 0;
}

void zn_condition_init(pthread_cond_t *condition) {
    pthread_cond_init(condition, NULL);
}

int zn_condition_wait_until(pthread_cond_t *condition, pthread_mutex_t *lock,
                            const struct timespec *deadline) {
    struct timespec left;
    if (!time_until(deadline, &left)) return ETIMEDOUT;
    return pthread_cond_timedwait_relative_np(condition, lock, &left);
}

/* macOS has no sigtimedwait. A signal that every thread blocks is left pending on the first
 * thread. */
bool zn_take_signal(const sigset_t *signals, long nanoseconds) {
    sigset_t pending;
    int number = 0;
    nanosleep(&(struct timespec){.tv_nsec = nanoseconds}, NULL);
    return sigpending(&pending) == 0 && (pending & *signals) && sigwait(signals, &number) == 0;
}

/* ---- Descriptors ---- */

static void set_flags(int fd, int status) {
    fcntl(fd, F_SETFD, FD_CLOEXEC);
    fcntl(fd, F_SETFL, status);
}

static bool open_pipe(int ends[2], int status) {
    if (pipe(ends) != 0) return false;
    set_flags(ends[0], status);
    set_flags(ends[1], status);
    return true;
}

bool zn_open_pipe(int ends[2]) {
    return open_pipe(ends, 0);
}

/* macOS has nothing like O_TMPFILE. */
int zn_open_unnamed_file(const char *folder) {
    (void)folder;
    errno = ENOTSUP;
    return -1;
}

bool zn_name_file(int descriptor, const char *path) {
    (void)descriptor, (void)path;
    errno = ENOTSUP;
    return false;
}

int zn_open_stream_socket(int family) {
    int fd = socket(family, SOCK_STREAM, 0);
    if (fd >= 0) set_flags(fd, O_NONBLOCK);
    return fd;
}

bool zn_wakeup_open(zn_wakeup *wakeup) {
    int ends[2];
    if (!open_pipe(ends, O_NONBLOCK)) return false;
    *wakeup = (zn_wakeup){ends[0], ends[1]};
    return true;
}

static zn_wait_result wait_in(int queue, int socket, const struct timespec *deadline) {
    for (;;) {
        struct timespec left = {0};
        if (deadline && !time_until(deadline, &left)) left = (struct timespec){0};
        struct kevent events[2];
        int n = kevent(queue, NULL, 0, events, 2, deadline ? &left : NULL);
        if (n <= 0) return n == 0 || errno == EINTR ? ZN_SILENT : ZN_HUNG_UP;
        bool woken = false;
        for (int i = 0; i < n; i++) {
            if ((int)events[i].ident != socket)
                woken = true;
            else if (events[i].flags & (EV_EOF | EV_ERROR))
                return ZN_HUNG_UP;
        }
        if (woken) return ZN_WOKEN;
    }
}

/* macOS has no POLLRDHUP. EV_CLEAR reports the peer's unread bytes once, and its end when it
 * comes. */
zn_wait_result zn_wakeup_wait(zn_wakeup wakeup, int socket, int timeout_ms) {
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    long nanoseconds = deadline.tv_nsec + timeout_ms * 1000000L;
    deadline = (struct timespec){deadline.tv_sec + nanoseconds / BILLION, nanoseconds % BILLION};
    struct kevent watched[2];
    EV_SET(&watched[0], socket, EVFILT_READ, EV_ADD | EV_CLEAR, 0, 0, NULL);
    EV_SET(&watched[1], wakeup.read_end, EVFILT_READ, EV_ADD, 0, 0, NULL);
    int queue = kqueue();
    if (queue < 0) return ZN_HUNG_UP;
    zn_wait_result result = ZN_HUNG_UP;
    if (kevent(queue, watched, 2, NULL, 0, NULL) == 0)
        result = wait_in(queue, socket, timeout_ms < 0 ? NULL : &deadline);
    close(queue);
    return result;
}

bool zn_has_hung_up(int socket) {
    struct kevent watched, event;
    EV_SET(&watched, socket, EVFILT_READ, EV_ADD, 0, 0, NULL);
    int queue = kqueue();
    if (queue < 0) return false;
    int n = kevent(queue, &watched, 1, &event, 1, &(struct timespec){0});
    close(queue);
    return n > 0 && (event.flags & (EV_EOF | EV_ERROR));
}
