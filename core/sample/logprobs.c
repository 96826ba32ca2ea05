/* Computes log-softmax and the top logprobs of one row of logits. */
#include "sample/logprobs.h"

#include <math.h>

static void find_top(const float *logits, uint32_t n_logits, zn_logprob *top, uint32_t n_top) {
    for (uint32_t id = 0; id < n_logits && n_top > 0; id++) {
        if (id >= n_top && logits[id] <= top[n_top - 1].logprob) continue;
        uint32_t at = id < n_top ? id : n_top - 1;
        for (; at > 0 && top[at - 1].logprob < logits[id]; at--) top[at] = top[at - 1];
        top[at] = (zn_logprob){(int32_t)id, logits[id]};
    }
}

zn_logprob zn_logprobs(const float *logits, uint32_t n_logits, int32_t chosen, zn_logprob *top,
                       uint32_t n_top) {
    float max = -INFINITY;
    for (uint32_t id = 0; id < n_logits; id++) max = logits[id] > max ? logits[id] : max;
    double sum = 0;
    for (uint32_t id = 0; id < n_logits; id++) sum += expf(logits[id] - max);
    double log_total = max + log(sum);
    find_top(logits, n_logits, top, n_top);
    for (uint32_t i = 0; i < n_top; i++) top[i].logprob = (float)(top[i].logprob - log_total);
    return (zn_logprob){chosen, (float)(logits[chosen] - log_total)};
}
