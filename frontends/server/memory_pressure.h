/* memory_pressure.h: shares the host's free memory between request bodies and the prefix cache's
 * part in RAM, which gives way to them and to other programs. Threads: any. */
#ifndef SRV_MEMORY_PRESSURE_H
#define SRV_MEMORY_PRESSURE_H

#include "server.h"

/* Measures what is free, and sets the limits of both. */
void srv_memory_balance(srv_server *server);
/* Sees to it that a request can have so many more bytes, which its charge already counts. */
bool srv_memory_make_room(srv_server *server, const srv_charge *charge, uint64_t bytes,
                          srv_fault *fault);

#endif
