/* Sizes prefill chunks from the measured time of recent steps. */
#include "sched/pacer.h"

#include <math.h>

/* A step with a prompt in it may take this long, or so many plain steps if those are slow. It is a
 * little deeper than the step that it is sized by, and should still end within 0.1 s. */
#define STEP_SECONDS 0.07
#define STEP_MULTIPLE 3
#define LEARNING_RATE 0.25

void zn_pacer_record(zn_pacer *p, uint32_t prompt_rows, double seconds) {
    if (prompt_rows == 0)
        p->decode_seconds += LEARNING_RATE * (seconds - p->decode_seconds);
    else if (prompt_rows >= p->min_rows)
        p->row_seconds = seconds / prompt_rows;
}

/* A step's fixed cost is counted against its rows, so the size settles where it takes the goal. */
uint32_t zn_pacer_rows(const zn_pacer *p, uint32_t spare) {
    if (p->min_rows == 0) return spare;
    double goal = fmax(STEP_SECONDS, STEP_MULTIPLE * p->decode_seconds);
    double multiples = p->row_seconds > 0 ? floor(goal / p->row_seconds / p->min_rows) : 1;
    return (uint32_t)fmin(fmax(multiples, 1) * p->min_rows, spare);
}
