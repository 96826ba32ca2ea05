/* watchdog.h: cuts off clients that take too long (slowloris), and idle ones that are in the way.
 * The HTTP library's own timeout counts silence, so it spares a client that trickles and kills one
 * that waits for a long prompt. Threads: any. */
#ifndef SRV_WATCHDOG_H
#define SRV_WATCHDOG_H

#include <pthread.h>
#include <stdbool.h>

typedef struct srv_watch srv_watch;

typedef struct srv_watchdog {
    pthread_mutex_t lock;
    double patience; /* seconds */
    unsigned max_connections;
    srv_watch *first;
} srv_watchdog;

/* A watch starts idle. If it is one too many, the connection that has been idle longest is cut off.
 * This returns NULL when out of memory, which cuts the client off; the calls below accept that.
 * Remove it before the socket is closed. */
srv_watch *srv_watch_add(srv_watchdog *dog, int socket);
void srv_watch_remove(srv_watch *watch);
/* A request begins. This returns false if too many connections have one already. */
bool srv_watch_begin(srv_watch *watch);
/* The connection is idle until the next request's headers are in, and its clock starts afresh. */
void srv_watch_end(srv_watch *watch);
/* It is the client's turn: the clock starts afresh. */
void srv_watch_start(srv_watch *watch);
/* It is the server's turn, which has no limit. This returns the seconds that the client had left.
 */
double srv_watch_pause(srv_watch *watch);
void srv_watch_resume(srv_watch *watch, double seconds_left);

/* Shuts down the sockets whose time is up. */
void srv_watchdog_sweep(srv_watchdog *dog);

#endif
