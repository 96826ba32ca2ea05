/* sequence.h: one slot's tokens and request. Threads: the scheduler's only. */
#ifndef ZN_SCHED_SEQUENCE_H
#define ZN_SCHED_SEQUENCE_H

#include "sample/sampler.h"
#include "state/prefix_key.h"

/* A step may be queued for one token that is still being sampled, and for drafts. Those lie in
 * `tokens` too, at their positions beyond n_tokens. */
typedef struct zn_sequence {
    uint32_t slot;
    int32_t *tokens;         /* the prompt, then the answer; room for one past the context */
    uint32_t n_tokens;       /* known to the host */
    uint32_t n_queued;       /* positions given to the device */
    uint32_t sample_row;     /* its row in the latest step that samples for it */
    uint32_t n_drafts;       /* that the step being planned is to have */
    uint32_t n_spare_drafts; /* more that it may get, once those are known */
    zn_drafter_kind drafter; /* of those, or of the ones that are queued */

    zn_request request;    /* without the arrays that are copied to the fields here */
    uint32_t first_sample; /* the place of its first token in the seed's stream */
    bool forgets_answer;   /* it leaves only its prompt in the prefix cache */
    uint32_t checkpoints[ZN_MAX_CHECKPOINTS + 1]; /* rising */
    uint32_t n_checkpoints;
    uint32_t next_checkpoint; /* the first that is not cached yet */
    zn_logit_bias *biases;    /* by rising token, each once; room for ZN_MAX_LOGIT_BIASES */
    uint32_t n_biases;
    zn_tally tally;         /* it has room for a whole context */
    zn_logit_bias *repeats; /* scratch for DRY, as large; NULL until a request needs it */
    uint32_t n_scored;      /* rows whose logits have gone to on_prompt_logprobs */

    uint64_t serial; /* of its request */
    bool has_run;
    zn_result result;
    double started_at;
} zn_sequence;

/* Returns the place of its next token in the seed's stream. */
static inline uint32_t zn_next_sample(const zn_sequence *sequence) {
    return sequence->first_sample + sequence->result.n_generated;
}

static inline zn_prefix_key zn_sequence_key(const zn_sequence *sequence) {
    const zn_request *request = &sequence->request;
    return (zn_prefix_key){sequence->tokens, request->embeddings, request->n_embeddings,
                           request->salt};
}

static inline bool zn_sequence_is_scoring(const zn_sequence *sequence) {
    return sequence->request.on_prompt_logprobs &&
           sequence->n_scored + 1 < sequence->result.n_prompt;
}

/* Returns the most of its tokens that may come from a cache. The last always runs again, since its
 * logits were not kept. */
static inline uint32_t zn_sequence_reusable(const zn_sequence *sequence) {
    if (zn_sequence_is_scoring(sequence)) return sequence->n_scored;
    return sequence->request.on_logits ? 0 : sequence->n_tokens - 1;
}

/* Returns the first of its embedding spans that is still to be read and has no rows yet, or NULL.
 */
const zn_embedding_span *zn_sequence_awaited(const zn_sequence *sequence);

/* Returns the bidirectional span that has rows on both sides of that length, or NULL. */
const zn_embedding_span *zn_sequence_cut_span(const zn_sequence *sequence, uint32_t length);

/* Refuses a request that no engine of this size could run. */
zn_status zn_request_check(const zn_request *request, uint32_t context, uint32_t vocab_size,
                           bool takes_embeddings, zn_error *err);
/* Refuses a bidirectional span that a step could not hold beside a row of every other slot. */
zn_status zn_request_check_step(const zn_request *request, uint32_t step_tokens, uint32_t n_slots,
                                zn_error *err);

/* Copies a checked request, with no checkpoints. */
void zn_sequence_begin(zn_sequence *sequence, const zn_request *request, uint64_t serial);
/* A model that can resume only at checkpoints gets the request's, and one near the prompt's end. */
void zn_sequence_plan_checkpoints(zn_sequence *sequence, const zn_request *request, bool serving);
/* Any other model gets one that lets others share the prompt's whole pages while this runs. */
void zn_sequence_plan_sharing(zn_sequence *sequence, uint32_t page_length);

#endif
