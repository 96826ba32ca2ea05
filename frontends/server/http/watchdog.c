/* Gives each connection a deadline, against slow clients (slowloris). */
#include "http/watchdog.h"

#include <math.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "zinc_log.h"

struct srv_watch {
    srv_watchdog *dog;
    srv_watch *next;
    int socket;
    _Atomic double deadline;
};

srv_watch *srv_watch_add(srv_watchdog *dog, int socket) {
    srv_watch *watch = malloc(sizeof *watch);
    if (!watch) {
        shutdown(socket, SHUT_RDWR);
        return NULL;
    }
    pthread_mutex_lock(&dog->lock);
    *watch = (srv_watch){dog, dog->first, socket, zn_clock_seconds() + dog->patience};
    dog->first = watch;
    pthread_mutex_unlock(&dog->lock);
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

void srv_watch_start(srv_watch *watch) {
    if (watch) watch->deadline = zn_clock_seconds() + watch->dog->patience;
}

void srv_watch_pause(srv_watch *watch) {
    if (watch) watch->deadline = INFINITY;
}

void srv_watchdog_sweep(srv_watchdog *dog) {
    double now = zn_clock_seconds();
    pthread_mutex_lock(&dog->lock);
    for (srv_watch *watch = dog->first; watch; watch = watch->next)
        if (watch->deadline < now) shutdown(watch->socket, SHUT_RDWR);
    pthread_mutex_unlock(&dog->lock);
}
