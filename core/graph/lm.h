/* lm.h: the names of the dimensions, ports and stages of a language model, causal or an encoder.
 * The builder declares each when an op first needs it, so a graph has only some. Threads: as
 * graph.h. */
#ifndef ZN_GRAPH_LM_H
#define ZN_GRAPH_LM_H

/* These are T, S, P, O, E, M, I and R of ops.md. */
#define ZN_DIM_TOKENS "tokens"
#define ZN_DIM_SPANS "spans"
#define ZN_DIM_PAGES "pages"
#define ZN_DIM_OUTPUTS "outputs"
#define ZN_DIM_EDITS "edits"
#define ZN_DIM_MASKS "masks"
#define ZN_DIM_EMBEDDINGS "embeddings"
#define ZN_DIM_REPLAYED "replayed"
/* This takes the place of the outputs in a run of a drafter's short head. */
#define ZN_DIM_SHORT_OUTPUTS "short_outputs"

#define ZN_PORT_TOKENS "tokens"
#define ZN_PORT_POSITIONS "positions" /* each row's index in its sequence */
#define ZN_PORT_SPANS "spans"
#define ZN_PORT_OUTPUT_ROWS "output_rows"
#define ZN_PORT_LOGITS "logits"

/* A graph that accepts embeddings has these. A row's source is its row in the embeddings, or -1 for
 * a token. */
#define ZN_PORT_EMBEDDINGS "embeddings"
#define ZN_PORT_EMBEDDING_SOURCES "embedding_sources"
/* This is the last position that each row sees: that of its bidirectional span, or its own. */
#define ZN_PORT_EMBEDDING_ENDS "embedding_ends"
/* Where a row has positions on several axes, this gives RoPE a cosine and a sine for each pair. */
#define ZN_PORT_TURNS "turns"

/* Each row has its hashed n-gram embeddings. See ngrams.h. */
#define ZN_PORT_NGRAMS "ngrams"
/* Each row has the numbers from 0 up, which choose every head's matrix. */
#define ZN_PORT_HEADS "heads"
/* Each row has the position at which its block of sparse attention starts. */
#define ZN_PORT_BLOCK_STARTS "block_starts"

/* An encoder reads some of these, and writes the last, which has a row for each span. */
#define ZN_PORT_TOKEN_TYPES "token_types"
#define ZN_PORT_FIRST_ROWS "first_rows"
#define ZN_PORT_LAST_ROWS "last_rows"
#define ZN_PORT_POOLED "pooled"

/* Paged attention reads these: where each row is stored, and each sequence's block table. */
#define ZN_PORT_CELLS "cells"
#define ZN_PORT_PAGES "pages"
#define ZN_PORT_WINDOW_CELLS "window_cells"
#define ZN_PORT_WINDOW_PAGES "window_pages"

/* These give the recurrent page that each span starts from, and the one that each row stores to. */
#define ZN_PORT_STATE_IN "state_in"
#define ZN_PORT_STATE_OUT "state_out"
#define ZN_PORT_NO_STATE "no_state" /* -1 in each row */
/* In a graph that replays, these give the record that each row is kept in, and each span's list. */
#define ZN_PORT_RECORDS_OUT "records_out"
#define ZN_PORT_REPLAYS "replays"

/* Sampling reads these, and writes the last. */
#define ZN_PORT_CONTROLS "controls"
#define ZN_PORT_EDIT_ENDS "edit_ends"
#define ZN_PORT_EDIT_IDS "edit_ids"
#define ZN_PORT_EDITS "edits"
#define ZN_PORT_MASK_ROWS "mask_rows"
#define ZN_PORT_MASKS "masks"
#define ZN_PORT_SAMPLED "sampled"

/* A step runs the main stage and then this one, and the host may work between them. */
#define ZN_STAGE_SAMPLE "sample"

/* A trained drafter runs before the step, as draft_form.h says. A Markov head then runs once for
 * each draft. */
#define ZN_STAGE_DRAFT "drafting"
#define ZN_STAGE_MARKOV "Markov head"
#define ZN_PORT_DRAFT_LOGITS "draft_logits"
#define ZN_PORT_DRAFT_MASKS "draft_masks" /* never has rows */
#define ZN_PORT_DRAFTED "drafted"
#define ZN_PORT_NEXT_POSITIONS "next_positions" /* each row's position, plus 1 */
#define ZN_PORT_PREVIOUS_CELLS "previous_cells" /* of the position before each row's */
#define ZN_PORT_ENDS "ends"                     /* the last position of each row's span */
#define ZN_PORT_PREDECESSORS "predecessors"     /* the token before each output's draft */
/* A selector has these for each output, in place of a draft. */
#define ZN_PORT_CANDIDATES "candidates"
#define ZN_PORT_CANDIDATE_LOGITS "candidate_logits"
#define ZN_PORT_SELECTOR_ROWS "selector_rows"

#endif
