/* short_head.h: a reduced draft vocabulary. The LM head is most of what a drafter reads, and common
 * tokens have low ids. So a drafter gets a second head, for the first tokens and for the special
 * ones at the end.
 *
 * Every node of the drafting stage that works on outputs gets a twin in ZN_DIM_SHORT_OUTPUTS, with
 * twins of its ports. The host gives rows to only one of the two dimensions. Threads: as graph.h.
 */
#ifndef ZN_GRAPH_SHORT_HEAD_H
#define ZN_GRAPH_SHORT_HEAD_H

#include "graph/graph.h"

/* Gives a whole graph a short head of the first n_first tokens, and some of the last. It does
 * nothing unless the drafter's head is one plain matrix with at least twice as many rows. After a
 * failure the graph can only be destroyed. */
zn_status zn_graph_add_short_head(zn_model_graph *graph, uint32_t n_first, zn_error *err);

static inline bool zn_short_head_has(const zn_short_head *head, uint32_t vocab_size,
                                     uint32_t token) {
    return token < head->n_first || token >= vocab_size - head->n_last;
}

/* Returns the token of a column of its logits. */
static inline uint32_t zn_short_head_token(const zn_short_head *head, uint32_t vocab_size,
                                           uint32_t column) {
    return column < head->n_first ? column : vocab_size - head->n_last + (column - head->n_first);
}

#endif
