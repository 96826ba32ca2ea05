/* budget.h: admission control for the memory of all the request bodies in flight. A request is
 * charged for its bytes as they arrive, and then for what reading them will take. One at a time may
 * overdraw, so requests that each hold a part of the budget cannot deadlock. Threads: any. */
#ifndef SRV_BUDGET_H
#define SRV_BUDGET_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

/* A charge is one request's part. {0} is none. It must not move while it has bytes. */
typedef struct srv_charge {
    uint64_t bytes;
} srv_charge;

typedef struct srv_budget {
    pthread_mutex_t lock;
    pthread_cond_t has_room;
    uint64_t limit, used;
    const srv_charge *overdraft; /* or NULL; `used` leaves it out */
} srv_budget;

void srv_budget_init(srv_budget *budget);
void srv_budget_clear(srv_budget *budget);
void srv_budget_set_limit(srv_budget *budget, uint64_t limit);
/* Returns the sum of all charges. */
uint64_t srv_budget_charged(srv_budget *budget);

/* Raises the charge of a body of that size to so many bytes, and waits under a second for the room.
 * Large bodies leave a part of the budget to small ones. */
bool srv_budget_raise(srv_budget *budget, srv_charge *charge, uint64_t bytes, uint64_t body_size,
                      double seconds);
/* Lowers a charge to at most so many bytes. */
void srv_budget_lower(srv_budget *budget, srv_charge *charge, uint64_t bytes);

#endif
