/* draft_form.h: what the host must know to drive a graph's trained drafter. Threads: as graph.h. */
#ifndef ZN_GRAPH_DRAFT_FORM_H
#define ZN_GRAPH_DRAFT_FORM_H

#include <stdbool.h>
#include <stdint.h>

/* The host reads this matrix in its file. It has a row for each token. */
typedef struct zn_token_table {
    const uint8_t *data;
    uint64_t row_bytes;
    uint32_t type;
} zn_token_table;

/* A short head has the first tokens of the vocabulary, and the last. See short_head.h. */
typedef struct zn_short_head {
    uint32_t n_first, n_last; /* 0 if there is none */
    uint64_t saved_bytes;     /* of weights, in a run */
} zn_short_head;

/* The token that was drawn last, and is yet to be consumed, has position n. */
typedef struct zn_draft_form {
    bool is_mtp;
    bool target_is_recurrent; /* without the drafter, whose own state is small */
    zn_short_head short_head;

    /* A chain drafter runs once for each draft, on one row. */
    uint32_t lag; /* its first row has position n - lag */
    bool stays;   /* and so have the others */

    /* A block drafter runs once, on that token and then mask tokens. */
    uint32_t block; /* its most rows; 0 for a chain */
    int32_t mask_token;
    bool first_row_drafts;
    zn_token_table predecessors, successors; /* of a selector; {0} if it has none */
} zn_draft_form;

#endif
