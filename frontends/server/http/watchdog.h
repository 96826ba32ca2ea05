/* watchdog.h: cuts off clients that take too long (slowloris). The HTTP library's own timeout
 * counts silence, so it spares a client that trickles and kills one that waits for a long prompt.
 * Threads: any. */
#ifndef SRV_WATCHDOG_H
#define SRV_WATCHDOG_H

#include <pthread.h>

typedef struct srv_watch srv_watch;

typedef struct srv_watchdog {
    pthread_mutex_t lock;
    double patience; /* seconds */
    srv_watch *first;
} srv_watchdog;

/* A watch starts with its clock running. This returns NULL when out of memory, which cuts the
 * client off; the calls below accept that. Remove it before the socket is closed. */
srv_watch *srv_watch_add(srv_watchdog *dog, int socket);
void srv_watch_remove(srv_watch *watch);
/* It is the client's turn: the clock starts afresh. */
void srv_watch_start(srv_watch *watch);
/* It is the server's turn, which has no limit. */
void srv_watch_pause(srv_watch *watch);

/* Shuts down the sockets whose time is up. */
void srv_watchdog_sweep(srv_watchdog *dog);

#endif
