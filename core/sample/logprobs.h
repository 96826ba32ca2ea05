/* logprobs.h: log-probabilities from a row of logits, on the host. Threads: any. */
#ifndef ZN_SAMPLE_LOGPROBS_H
#define ZN_SAMPLE_LOGPROBS_H

#include "zinc.h"

/* Returns the chosen token's, and fills top[0..n_top) with the likeliest: best first, and the lower
 * id first in a tie. n_top is at most n_logits. */
zn_logprob zn_logprobs(const float *logits, uint32_t n_logits, int32_t chosen, zn_logprob *top,
                       uint32_t n_top);

#endif
