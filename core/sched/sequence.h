/* sequence.h: one slot's tokens and request. Threads: the scheduler's only. */
#ifndef ZN_SCHED_SEQUENCE_H
#define ZN_SCHED_SEQUENCE_H

#include "zinc.h"

/* n_queued <= n_tokens + 1: a step may be queued for a token still being sampled. */
typedef struct zn_sequence {
    int32_t *tokens;     /* the prompt, then the answer; room for one past the context */
    uint32_t n_tokens;   /* known to the host */
    uint32_t n_queued;   /* positions given to the device */
    uint32_t sample_row; /* its row in the latest step that samples for it */

    zn_request request; /* without its tokens */
    zn_result result;
    double started_at;
} zn_sequence;

#endif
