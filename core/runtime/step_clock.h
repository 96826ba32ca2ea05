/* step_clock.h: logs where the host's time goes in steps that run in several places.
 * Threads: one at a time. */
#ifndef ZN_RUNTIME_STEP_CLOCK_H
#define ZN_RUNTIME_STEP_CLOCK_H

#include <stdbool.h>
#include <stdint.h>

typedef enum {
    ZN_TIME_CPU,
    ZN_TIME_QUEUEING,
    ZN_TIME_WAITING,
    ZN_TIME_ELSEWHERE,
    ZN_TIME_COUNT,
} zn_time_use;

/* A clock starts zeroed, and does nothing until it is on. */
typedef struct {
    bool on, streams;
    uint32_t n_steps, tokens; /* since the last line, each of that many tokens */
    double last, seconds[ZN_TIME_COUNT];
} zn_step_clock;

/* Steps that are alike share a line. */
void zn_step_clock_begin(zn_step_clock *clock, uint32_t tokens, bool streams);
/* Puts the time since the last mark down to that use. */
void zn_step_clock_mark(zn_step_clock *clock, zn_time_use use);
void zn_step_clock_flush(zn_step_clock *clock);

#endif
