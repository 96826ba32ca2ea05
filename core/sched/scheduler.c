#include "sched/scheduler.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "sched/batch.h"

struct zn_scheduler {
    zn_runner *runner;
    zn_store *store;
    const zn_banned *banned;
    uint32_t context, page_length, budget, max_outputs, vocab_size;
    bool run_ahead;

    zn_sequence *slots;
    uint32_t n_slots;
    uint32_t *running; /* slots, oldest request first */
    uint32_t n_running;

    zn_batch current; /* its forward stage is queued, if it has spans */
    zn_batch next;    /* in use only inside a step */

    bool lost;
    zn_error lost_error;
    zn_traffic traffic;
    uint64_t bytes_read;
};

/* ---- Set-up ---- */

static zn_status allocate(zn_scheduler *s, uint32_t n_slots, zn_error *err) {
    s->slots = calloc(n_slots, sizeof *s->slots);
    s->running = calloc(n_slots, sizeof *s->running);
    s->current.spans = calloc(n_slots, sizeof(zn_span));
    s->next.spans = calloc(n_slots, sizeof(zn_span));
    if (!s->slots || !s->running || !s->current.spans || !s->next.spans)
        return zn_out_of_memory(err);
    s->n_slots = n_slots;
    for (zn_sequence *q = s->slots; q < s->slots + n_slots; q++) {
        q->tokens = calloc(s->context + 1, sizeof *q->tokens);
        if (!q->tokens) return zn_out_of_memory(err);
    }
    return ZN_OK;
}

zn_status zn_scheduler_create(const zn_model_graph *graph, zn_runner *runner,
                              const zn_store_shape *shape, const zn_banned *banned, bool run_ahead,
                              zn_scheduler **out, zn_error *err) {
    *out = NULL;
    zn_scheduler *s = calloc(1, sizeof *s);
    if (!s) return zn_out_of_memory(err);
    s->runner = runner;
    s->banned = banned;
    s->context = shape->context;
    s->page_length = shape->page_length;
    s->budget = graph->dim_max[ZN_DIM_TOKENS];
    s->max_outputs = graph->dim_max[ZN_DIM_OUTPUTS];
    s->vocab_size = graph->values[graph->ports[ZN_PORT_LOGITS]]->columns;
    s->run_ahead = run_ahead;
    s->traffic = zn_graph_traffic(graph);
    zn_status st = allocate(s, graph->dim_max[ZN_DIM_SPANS], err);
    if (st == ZN_OK) st = zn_store_create(shape, &s->store, err);
    if (st != ZN_OK) {
        zn_scheduler_destroy(s);
        return st;
    }
    *out = s;
    return ZN_OK;
}

void zn_scheduler_destroy(zn_scheduler *s) {
    if (!s) return;
    for (uint32_t i = 0; i < s->n_slots; i++) free(s->slots[i].tokens);
    zn_store_destroy(s->store);
    free(s->slots);
    free(s->running);
    free(s->current.spans);
    free(s->next.spans);
    free(s);
}

/* ---- Requests ---- */

static uint32_t slot_of(const zn_scheduler *s, const zn_sequence *q) {
    return q - s->slots;
}

/* A windowed or recurrent model may keep fewer. */
static void keep_positions(zn_scheduler *s, zn_sequence *q, uint32_t n) {
    q->n_queued = zn_store_rewind(s->store, slot_of(s, q), n);
}

static void disown_spans(zn_batch *batch, const zn_sequence *q) {
    for (uint32_t i = 0; i < batch->dims[ZN_DIM_SPANS]; i++)
        if (batch->spans[i].sequence == q) batch->spans[i].sequence = NULL;
}

/* Queued work cannot be withdrawn. Its results are dropped when they arrive, but its positions are
 * kept: their tokens are known by now, and a recurrent state could not go back over them. */
static void finish(zn_scheduler *s, zn_sequence *q, zn_finish reason) {
    q->result.finish = reason;
    q->result.total_seconds = zn_clock_seconds() - q->started_at;
    if (q->result.n_generated == 0) q->result.prompt_seconds = q->result.total_seconds;
    disown_spans(&s->current, q);
    disown_spans(&s->next, q);
    keep_positions(s, q, reason == ZN_FINISH_FAILED ? q->result.n_reused : q->n_tokens);

    uint32_t at = 0;
    while (&s->slots[s->running[at]] != q) at++;
    s->n_running--;
    memmove(&s->running[at], &s->running[at + 1], (s->n_running - at) * sizeof *s->running);
}

static void fail(zn_scheduler *s, zn_sequence *q, const zn_error *cause) {
    q->result.error = *cause;
    finish(s, q, ZN_FINISH_FAILED);
}

static zn_status check_request(const zn_scheduler *s, const zn_request *request, zn_error *err) {
    if (request->n_tokens == 0)
        return zn_fail(err, ZN_BAD_ARGUMENT, "the prompt has no tokens; give some text");
    if (request->n_tokens > s->context)
        return zn_fail(err, ZN_FAILED,
                       "the prompt has %u tokens but the context holds %u; shorten it or raise -c",
                       request->n_tokens, s->context);
    for (uint32_t i = 0; i < request->n_tokens; i++)
        if ((uint32_t)request->tokens[i] >= s->vocab_size)
            return zn_fail(err, ZN_FAILED, "token id %d is outside this model's 0 to %u",
                           request->tokens[i], s->vocab_size - 1);
    return ZN_OK;
}

/* The last token always runs again, since its logits were not kept. */
static uint32_t reusable_prefix(const zn_sequence *q, const zn_request *request) {
    if (request->on_logits) return 0;
    uint32_t n = 0;
    while (n < q->n_queued && n + 1 < request->n_tokens && q->tokens[n] == request->tokens[n]) n++;
    return n;
}

zn_status zn_scheduler_start(zn_scheduler *s, uint32_t slot, const zn_request *request,
                             zn_error *err) {
    assert(slot < s->n_slots && s->slots[slot].result.finish != ZN_FINISH_NOT_YET);
    assert(!request->on_logits || (s->max_outputs == s->budget && !s->run_ahead));
    if (s->lost) return zn_fail(err, ZN_DEVICE_LOST, "%s", s->lost_error.message);
    zn_status st = check_request(s, request, err);
    if (st != ZN_OK) return st;

    zn_sequence *q = &s->slots[slot];
    keep_positions(s, q, reusable_prefix(q, request));
    memcpy(q->tokens, request->tokens, request->n_tokens * sizeof *q->tokens);
    q->n_tokens = request->n_tokens;
    q->request = *request;
    q->request.tokens = NULL;
    if (request->checkpoint > request->n_tokens || !zn_store_takes_checkpoints(s->store))
        q->request.checkpoint = 0;
    q->result = (zn_result){.finish = ZN_FINISH_NOT_YET,
                            .n_prompt = request->n_tokens,
                            .n_reused = q->n_queued,
                            .n_read = q->n_queued};
    q->started_at = zn_clock_seconds();
    s->running[s->n_running++] = slot;
    return ZN_OK;
}

void zn_scheduler_cancel(zn_scheduler *s, uint32_t slot) {
    zn_sequence *q = &s->slots[slot];
    if (q->result.finish == ZN_FINISH_NOT_YET) finish(s, q, ZN_FINISH_CANCELLED);
}

void zn_scheduler_forget(zn_scheduler *s, uint32_t slot, uint32_t keep) {
    assert(s->slots[slot].result.finish != ZN_FINISH_NOT_YET);
    keep_positions(s, &s->slots[slot], keep);
}

/* ---- Steps ---- */

static uint32_t rows_wanted(const zn_scheduler *s, const zn_sequence *q) {
    uint32_t end = q->n_queued < q->request.checkpoint ? q->request.checkpoint : q->n_tokens;
    if (q->n_queued < end) return end - q->n_queued;
    /* Its next token is being sampled: go on from it unless it is sure to be the last. */
    return q->result.n_generated + 1 < q->request.max_tokens && q->n_queued < s->context;
}

static void add_rows(zn_scheduler *s, zn_batch *batch, zn_sequence *q, uint32_t n_rows) {
    if (q->n_queued > 0 && q->n_queued == q->request.checkpoint)
        zn_store_checkpoint(s->store, slot_of(s, q));
    zn_placement placement = zn_store_extend(s->store, slot_of(s, q), n_rows);
    zn_batch_add(batch, q, n_rows, &placement, s->page_length, s->runner);
    s->bytes_read += zn_traffic_of_state(&s->traffic, q->n_queued);
}

/* Each sequence that wants one row is served, so a long prompt never stalls an answer. The others
 * share what is left, oldest first. */
static void fill_batch(zn_scheduler *s, zn_batch *batch) {
    uint32_t spare = s->budget;
    for (uint32_t i = 0; i < s->n_running; i++)
        spare -= rows_wanted(s, &s->slots[s->running[i]]) == 1;
    for (uint32_t i = 0; i < s->n_running; i++) {
        zn_sequence *q = &s->slots[s->running[i]];
        uint32_t n_rows = rows_wanted(s, q);
        if (n_rows > 1) {
            if (n_rows > spare) n_rows = spare;
            spare -= n_rows;
        }
        if (n_rows > 0) add_rows(s, batch, q, n_rows);
    }
    for (uint32_t i = 0; i < batch->dims[ZN_DIM_SPANS]; i++)
        zn_store_trim(s->store, slot_of(s, batch->spans[i].sequence));
}

static bool in_use(const zn_batch *batch) {
    return batch->dims[ZN_DIM_SPANS] > 0;
}

/* A refusal fails this batch's requests; a lost device fails them all. */
static void fail_batch(zn_scheduler *s, zn_batch *batch, zn_status st, const zn_error *cause) {
    for (uint32_t i = 0; i < batch->dims[ZN_DIM_SPANS]; i++)
        if (batch->spans[i].sequence) fail(s, batch->spans[i].sequence, cause);
    batch->samples = false;
    if (st != ZN_DEVICE_LOST || s->lost) return;
    s->lost = true;
    zn_error_set(&s->lost_error,
                 "%.900s; the device is lost, so start zinc again, or use --backend cpu",
                 cause->message);
    while (s->n_running > 0) fail(s, &s->slots[s->running[0]], &s->lost_error);
}

static void submit(zn_scheduler *s, zn_batch *batch, zn_stage stage) {
    zn_error err;
    err.message[0] = '\0';
    zn_status st =
        zn_runner_submit(s->runner, stage, batch->dims, batch->wants_logits, &batch->fence, &err);
    if (st != ZN_OK) fail_batch(s, batch, st, &err);
}

static void queue_forward(zn_scheduler *s, zn_batch *batch) {
    fill_batch(s, batch);
    if (!in_use(batch)) return;
    s->bytes_read += zn_traffic_of_weights(&s->traffic, batch->dims[ZN_DIM_TOKENS]);
    submit(s, batch, ZN_STAGE_FORWARD);
}

static void accept_token(zn_scheduler *s, zn_sequence *q, int32_t token) {
    if ((uint32_t)token >= s->vocab_size) {
        fail(s, q,
             &(zn_error){"the logits are not finite, so nothing can be sampled; the model file may "
                         "be damaged, or try --kv-type f32 or another backend"});
        return;
    }
    q->tokens[q->n_tokens++] = token;
    if (q->result.n_generated++ == 0) q->result.prompt_seconds = zn_clock_seconds() - q->started_at;
    if (q->request.on_token && !q->request.on_token(q->request.user, token))
        finish(s, q, ZN_FINISH_STOPPED);
    else if (q->result.n_generated == q->request.max_tokens)
        finish(s, q, ZN_FINISH_LENGTH);
    else if (q->n_tokens > s->context)
        finish(s, q, ZN_FINISH_CONTEXT);
}

static void deliver(zn_scheduler *s, const zn_span *span) {
    zn_sequence *q = span->sequence;
    uint32_t end = span->position + span->n_rows;
    if (q->result.n_generated == 0) q->result.n_read = end;
    if (q->request.on_logits) {
        const float *logits = zn_runner_port(s->runner, ZN_PORT_LOGITS);
        q->request.on_logits(q->request.user, span->position, span->n_rows,
                             logits + (size_t)span->first_output * s->vocab_size);
    }
    const int32_t *sampled = zn_runner_port(s->runner, ZN_PORT_SAMPLED);
    if (span->samples)
        accept_token(s, q, sampled[span->first_output + span->n_outputs - 1]);
    else if (end == q->n_tokens)
        finish(s, q, ZN_FINISH_LENGTH);
}

static void complete(zn_scheduler *s, zn_batch *batch) {
    zn_error err;
    err.message[0] = '\0';
    zn_status st = zn_runner_wait(s->runner, batch->fence, &err);
    if (st != ZN_OK) fail_batch(s, batch, st, &err);
    for (uint32_t i = 0; i < batch->dims[ZN_DIM_SPANS]; i++)
        if (batch->spans[i].sequence) deliver(s, &batch->spans[i]);
    zn_batch_clear(batch);
}

/* The device's queue reads: forward N, sample N, forward N + 1. It works on the last of those
 * while the host hands out token N and prepares sample N + 1. */
zn_status zn_scheduler_step(zn_scheduler *s, zn_error *err) {
    if (!in_use(&s->current)) queue_forward(s, &s->current);
    if (s->current.samples && !s->lost) {
        zn_batch_prepare_sampling(&s->current, s->banned, s->runner);
        submit(s, &s->current, ZN_STAGE_SAMPLE);
    }
    if (s->run_ahead) queue_forward(s, &s->next);
    complete(s, &s->current);

    zn_batch emptied = s->current;
    s->current = s->next;
    s->next = emptied;
    return s->lost ? zn_fail(err, ZN_DEVICE_LOST, "%s", s->lost_error.message) : ZN_OK;
}

bool zn_scheduler_busy(const zn_scheduler *s) {
    return s->n_running > 0;
}

const zn_result *zn_scheduler_result(const zn_scheduler *s, uint32_t slot) {
    return &s->slots[slot].result;
}

uint64_t zn_scheduler_bytes_read(const zn_scheduler *s) {
    return s->bytes_read;
}
