/* lm_io.h: binds a language model's named dimensions and ports (graph/lm.h) once, so that a step
 * looks nothing up. Threads: the scheduler's only. */
#ifndef ZN_SCHED_LM_IO_H
#define ZN_SCHED_LM_IO_H

#include "graph/mrope.h"
#include "runtime/runner.h"
#include "sample/sampler.h"

/* This holds a number for each of a language model's dimensions. */
typedef struct zn_lm_dims {
    uint32_t tokens, spans, pages, outputs, edits, masks, embeddings, replayed, short_outputs;
} zn_lm_dims;

typedef struct zn_lm_io {
    const zn_model_graph *graph;
    zn_runner *runner;
    zn_lm_dims index; /* of each in the graph, or ZN_NONE */
    uint32_t vocab_size, page_length;
    uint32_t logits, sampled, sample_stage; /* two ports and a stage */

    /* Every language model has these inputs. */
    int32_t *tokens;
    uint32_t (*spans)[ZN_SPAN_COLUMNS];
    uint32_t *output_rows;
    float (*controls)[ZN_SAMPLE_COLUMNS];
    uint32_t *edit_ends, *masks;
    int32_t *edit_ids, *mask_rows;
    zn_logit_edit *edits;

    /* Each of these is NULL if no layer reads it. */
    uint32_t *positions, *cells, *pages, *window_cells, *window_pages, *state_in, *state_out;
    uint32_t *next_positions, *previous_cells, *ends;
    uint32_t *block_starts, *heads, n_heads;
    float *ngrams;
    uint32_t *records_out, (*replays)[ZN_REPLAY_COLUMNS];

    /* These are NULL, and the width 0, unless the graph accepts embeddings. */
    float *embeddings;
    uint32_t *embedding_sources;
    uint32_t embedding_width;
    uint32_t *embedding_ends; /* NULL unless an image's rows can also see each other */
    float *turns;             /* NULL unless it also has M-RoPE */
    zn_mrope mrope;           /* the binder's caller sets this */
} zn_lm_io;

/* The result borrows the graph and its runner. */
zn_lm_io zn_lm_bind(const zn_model_graph *graph, zn_runner *runner);
uint32_t zn_lm_port_width(const zn_model_graph *graph, const char *port);
/* Queues a stage with those counts of rows, as zn_runner_submit does. */
zn_status zn_lm_submit(const zn_lm_io *io, uint32_t stage, const zn_lm_dims *counts,
                       zn_port_set wanted, zn_fence *fence, zn_error *err);

#endif
