/* pair_queue.h: BPE's priority queue, of the pairs of a word that may merge, best first. Private.
 * Pairs of one rank mostly arrive from left to right, so they wait in chains, and a heap orders
 * only the chains' fronts. A run of one character then costs n, and any word at most n log n. */
#ifndef ZN_TEXT_PAIR_QUEUE_H
#define ZN_TEXT_PAIR_QUEUE_H

#include "zinc_buffer.h"

typedef struct zn_pair {
    uint32_t rank, left; /* these order it; `left` is a symbol's index */
    uint32_t size;       /* of both symbols when queued; it differs once either has grown */
    int32_t joined;
} zn_pair;

#define ZN_PAIR_TAILS 256

/* {0} is empty. Links are numbered from 1. */
typedef struct zn_pair_queue {
    zn_buffer links, heap;
    uint32_t first_free;
    uint32_t tails[ZN_PAIR_TAILS]; /* by a rank's hash, the link that last had it */
} zn_pair_queue;

void zn_pair_queue_push(zn_pair_queue *queue, zn_pair pair);
/* Returns false if the queue is empty. */
bool zn_pair_queue_pop(zn_pair_queue *queue, zn_pair *best);
/* Tells whether memory ran out, so that a pair was lost. */
bool zn_pair_queue_failed(const zn_pair_queue *queue);
void zn_pair_queue_free(zn_pair_queue *queue);

#endif
