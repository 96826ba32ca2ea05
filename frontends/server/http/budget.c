/* Accounts for the memory of request bodies, with backpressure. */
#include "http/budget.h"

#include "zinc_platform.h"

/* A body up to the first size never waits, and one over the second is large. */
enum { TINY_BODY = 16 << 10, SMALL_BODY = 1 << 20, BILLION = 1000000000 };

void srv_budget_init(srv_budget *budget) {
    *budget = (srv_budget){.lock = PTHREAD_MUTEX_INITIALIZER};
    zn_condition_init(&budget->has_room);
}

void srv_budget_clear(srv_budget *budget) {
    pthread_cond_destroy(&budget->has_room);
}

void srv_budget_set_limit(srv_budget *budget, uint64_t limit) {
    pthread_mutex_lock(&budget->lock);
    budget->limit = limit;
    pthread_mutex_unlock(&budget->lock);
}

uint64_t srv_budget_charged(srv_budget *budget) {
    pthread_mutex_lock(&budget->lock);
    uint64_t bytes = budget->used + (budget->overdraft ? budget->overdraft->bytes : 0);
    pthread_mutex_unlock(&budget->lock);
    return bytes;
}

static uint64_t limit_for_large(const srv_budget *budget) {
    return budget->limit / 4 * 3;
}

/* It needs the lock. */
static bool take(srv_budget *budget, srv_charge *charge, uint64_t bytes, uint64_t body_size) {
    if (budget->overdraft != charge) {
        uint64_t others = budget->used - charge->bytes;
        uint64_t limit = body_size > SMALL_BODY ? limit_for_large(budget) : budget->limit;
        bool fits = body_size <= TINY_BODY || others + bytes <= limit;
        if (!fits && budget->overdraft) return false;
        if (!fits) budget->overdraft = charge;
        budget->used = others + (fits ? bytes : 0);
    }
    charge->bytes = bytes;
    return true;
}

bool srv_budget_raise(srv_budget *budget, srv_charge *charge, uint64_t bytes, uint64_t body_size,
                      double seconds) {
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    long nanoseconds = deadline.tv_nsec + (long)(seconds * BILLION);
    deadline = (struct timespec){deadline.tv_sec + nanoseconds / BILLION, nanoseconds % BILLION};
    pthread_mutex_lock(&budget->lock);
    bool taken = take(budget, charge, bytes, body_size);
    while (!taken && zn_condition_wait_until(&budget->has_room, &budget->lock, &deadline) == 0)
        taken = take(budget, charge, bytes, body_size);
    pthread_mutex_unlock(&budget->lock);
    return taken;
}

void srv_budget_lower(srv_budget *budget, srv_charge *charge, uint64_t bytes) {
    if (bytes >= charge->bytes) return;
    pthread_mutex_lock(&budget->lock);
    if (budget->overdraft != charge) {
        budget->used -= charge->bytes - bytes;
    } else if (bytes == 0 || budget->used + bytes <= limit_for_large(budget)) {
        budget->used += bytes;
        budget->overdraft = NULL;
    }
    charge->bytes = bytes;
    pthread_cond_broadcast(&budget->has_room);
    pthread_mutex_unlock(&budget->lock);
}
