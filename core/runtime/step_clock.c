/* Times the host's part of steps that use CPU offload or several GPUs, for the debug log. */
#include "runtime/step_clock.h"

#include "zinc_log.h"

#define STEPS_A_LINE 64

void zn_step_clock_mark(zn_step_clock *c, zn_time_use use) {
    if (!c->on) return;
    double now = zn_clock_seconds();
    if (c->n_steps) c->seconds[use] += now - c->last;
    c->last = now;
}

void zn_step_clock_flush(zn_step_clock *c) {
    if (c->n_steps == 0) return;
    zn_step_clock_mark(c, ZN_TIME_ELSEWHERE);
    double ms = 1e3 / c->n_steps;
    zn_log(ZN_LOG_DEBUG, "memory",
           "%u x %u tokens, ms a step: CPU %.2f, %s %.2f, waits between places %.2f, the last wait "
           "and the rest %.2f",
           c->n_steps, c->tokens, c->seconds[ZN_TIME_CPU] * ms,
           c->streams ? "streaming" : "queueing", c->seconds[ZN_TIME_QUEUEING] * ms,
           c->seconds[ZN_TIME_WAITING] * ms, c->seconds[ZN_TIME_ELSEWHERE] * ms);
    *c = (zn_step_clock){.on = true};
}

void zn_step_clock_begin(zn_step_clock *c, uint32_t tokens, bool streams) {
    if (!c->on) return;
    if (tokens != c->tokens || c->n_steps == STEPS_A_LINE) zn_step_clock_flush(c);
    zn_step_clock_mark(c, ZN_TIME_ELSEWHERE);
    c->tokens = tokens;
    c->streams = streams;
    c->n_steps++;
}
