/* Gives each connection a deadline, against slow clients (slowloris), and evicts idle connections
 * by LRU. */
#include "http/watchdog.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "zinc_log.h"

struct srv_watch {
    srv_watchdog *dog;
    srv_watch *next;
    int socket;
    _Atomic double deadline;
    enum { IDLE, BUSY, EVICTED } state; /* the watchdog's lock guards it */
};

/* Its thread may only be late in reading a request that has come. */
static bool has_unread_bytes(const srv_watch *watch) {
    int n_bytes = 0;
    return ioctl(watch->socket, FIONREAD, &n_bytes) == 0 && n_bytes > 0;
}

/* It needs the lock, and returns whether it evicted a connection for one more. */
static bool make_room(srv_watchdog *dog) {
    unsigned count = 0;
    for (const srv_watch *watch = dog->first; watch; watch = watch->next)
        count += watch->state != EVICTED;
    if (count < dog->max_connections) return false;
    srv_watch *oldest = NULL;
    for (srv_watch *watch = dog->first; watch; watch = watch->next)
        if (watch->state == IDLE && (!oldest || watch->deadline <= oldest->deadline) &&
            !has_unread_bytes(watch))
            oldest = watch;
    if (!oldest) return false;
    oldest->state = EVICTED;
    shutdown(oldest->socket, SHUT_RDWR);
    return true;
}

srv_watch *srv_watch_add(srv_watchdog *dog, int socket) {
    srv_watch *watch = malloc(sizeof *watch);
    if (!watch) {
        shutdown(socket, SHUT_RDWR);
        return NULL;
    }
    pthread_mutex_lock(&dog->lock);
    bool evicted = make_room(dog);
    *watch = (srv_watch){dog, dog->first, socket, zn_clock_seconds() + dog->patience, IDLE};
    dog->first = watch;
    pthread_mutex_unlock(&dog->lock);
    if (evicted)
        zn_log(ZN_LOG_INFO, "server",
               "closed the oldest idle connection, since server.max_connections (%u) were open",
               dog->max_connections);
    return watch;
}

void srv_watch_remove(srv_watch *watch) {
    if (!watch) return;
    pthread_mutex_lock(&watch->dog->lock);
    srv_watch **link = &watch->dog->first;
    while (*link != watch) link = &(*link)->next;
    *link = watch->next;
    pthread_mutex_unlock(&watch->dog->lock);
    free(watch);
}

bool srv_watch_begin(srv_watch *watch) {
    if (!watch) return true;
    srv_watchdog *dog = watch->dog;
    srv_watch_start(watch);
    pthread_mutex_lock(&dog->lock);
    unsigned n_busy = 0;
    for (const srv_watch *other = dog->first; other; other = other->next)
        n_busy += other->state == BUSY;
    bool admitted = n_busy < dog->max_connections;
    if (admitted) watch->state = BUSY;
    pthread_mutex_unlock(&dog->lock);
    return admitted;
}

void srv_watch_end(srv_watch *watch) {
    if (!watch) return;
    srv_watch_start(watch);
    pthread_mutex_lock(&watch->dog->lock);
    if (watch->state == BUSY) watch->state = IDLE;
    pthread_mutex_unlock(&watch->dog->lock);
}

void srv_watch_start(srv_watch *watch) {
    if (watch) watch->deadline = zn_clock_seconds() + watch->dog->patience;
}

double srv_watch_pause(srv_watch *watch) {
    return watch ? atomic_exchange(&watch->deadline, INFINITY) - zn_clock_seconds() : 0;
}

void srv_watch_resume(srv_watch *watch, double seconds_left) {
    if (watch) watch->deadline = zn_clock_seconds() + seconds_left;
}

void srv_watchdog_sweep(srv_watchdog *dog) {
    double now = zn_clock_seconds();
    pthread_mutex_lock(&dog->lock);
    for (srv_watch *watch = dog->first; watch; watch = watch->next)
        if (watch->deadline < now) shutdown(watch->socket, SHUT_RDWR);
    pthread_mutex_unlock(&dog->lock);
}
