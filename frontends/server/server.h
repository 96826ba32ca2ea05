/* server.h: the server's shared state, which every request can reach. Threads: any. */
#ifndef SRV_SERVER_H
#define SRV_SERVER_H

#include <stdatomic.h>

#include "http/budget.h"
#include "http/watchdog.h"
#include "models/download.h"
#include "models/pool.h"

#define SRV_STATUS_LIMIT 600

typedef struct srv_server {
    const zn_server_options *options;
    srv_library *library;
    srv_pool *pool;
    srv_downloader downloader;
    bool serves_catalog; /* installed models, besides those of the options */
    bool manages;        /* clients may pull, activate, unload and remove */
    srv_watchdog watchdog;
    srv_budget budget;
    double balanced_at;   /* the main thread's */
    int64_t started;      /* Unix time */
    double started_clock; /* zn_clock_seconds */
    atomic_bool draining;
    atomic_bool has_worked;  /* since free memory was last returned */
    atomic_uint n_exchanges; /* that began before the draining, and are not over */
    atomic_ullong n_responses[SRV_STATUS_LIMIT];
} srv_server;

#endif
