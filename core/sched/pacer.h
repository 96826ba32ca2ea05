/* pacer.h: sizes the chunks of a chunked prefill by time, so that answers which are being decoded
 * beside it keep flowing. Threads: the scheduler's only. */
#ifndef ZN_SCHED_PACER_H
#define ZN_SCHED_PACER_H

#include <stdint.h>

typedef struct zn_pacer {
    uint32_t min_rows;     /* below which a chunk would waste the device; 0 turns pacing off */
    double decode_seconds; /* of a step with no prompt in it, as a moving average */
    double row_seconds;    /* for each prompt row of the latest step that had enough; or 0 */
} zn_pacer;

/* Records a step that had so many rows of prompts. */
void zn_pacer_record(zn_pacer *pacer, uint32_t prompt_rows, double seconds);
/* Returns how many of the spare rows prompts may have, in a step that an answer waits for. */
uint32_t zn_pacer_rows(const zn_pacer *pacer, uint32_t spare);

#endif
