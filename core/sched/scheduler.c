/* The continuous-batching scheduler: admission, preemption and chunked prefill. */
#include "sched/scheduler.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "graph/traffic.h"
#include "sample/xtc.h"
#include "sched/disk_tier.h"
#include "sched/drafts.h"
#include "sched/host_sampling.h"
#include "sched/pacer.h"
#include "zinc_error.h"

/* Answers wait this long at a time while a cached prefix comes back from RAM. */
#define RESTORE_SECONDS 0.02

struct zn_scheduler {
    const zn_lm_io *io;
    zn_store *store;
    zn_prefix_cache *cache;
    zn_disk_tier *disk; /* or NULL */
    zn_scheduler_options options;
    zn_speculator *speculator; /* or NULL */
    zn_store_shape shape;
    uint32_t budget, max_outputs;
    zn_pacer pacer;
    double step_started_at;
    zn_xtc_scratch xtc;

    zn_sequence *slots;
    uint32_t n_slots;
    zn_sequence **queue; /* those that have a request, oldest first */
    uint32_t n_requests;
    uint32_t n_running; /* the first so many, which hold pages; the rest wait or are preempted */
    zn_sequence **decoding; /* scratch: those that want one row of a step */
    bool pool_full;         /* so nothing more can begin until a request ends */

    zn_batch current; /* its main stage is queued, if it has spans */
    zn_batch next;    /* in use only inside a step */

    bool lost;
    zn_error lost_error;
    zn_traffic traffic;
    uint64_t bytes_read, n_started;
    zn_engine_stats totals;
};

/* ---- Set-up ---- */

static zn_status allocate(zn_scheduler *s, uint32_t n_slots, zn_error *err) {
    s->slots = calloc(n_slots, sizeof *s->slots);
    s->queue = calloc(n_slots, sizeof(zn_sequence *));
    s->decoding = calloc(n_slots, sizeof(zn_sequence *));
    s->current.spans = calloc(n_slots, sizeof(zn_span));
    s->next.spans = calloc(n_slots, sizeof(zn_span));
    if (!s->slots || !s->queue || !s->decoding || !s->current.spans || !s->next.spans)
        return zn_out_of_memory(err);
    s->n_slots = n_slots;
    for (zn_sequence *q = s->slots; q < s->slots + n_slots; q++) {
        q->slot = q - s->slots;
        q->tokens = calloc(s->shape.context + 1, sizeof *q->tokens);
        q->biases = calloc(ZN_MAX_LOGIT_BIASES, sizeof *q->biases);
        q->tally.items = calloc(s->shape.context + 1, sizeof *q->tally.items);
        if (!q->tokens || !q->biases || !q->tally.items) return zn_out_of_memory(err);
    }
    return ZN_OK;
}

zn_status zn_scheduler_create(const zn_lm_io *io, const zn_store_shape *shape,
                              const zn_scheduler_options *options, zn_scheduler **out,
                              zn_error *err) {
    *out = NULL;
    zn_scheduler *s = calloc(1, sizeof *s);
    if (!s) return zn_out_of_memory(err);
    const zn_model_graph *graph = io->graph;
    s->io = io;
    s->speculator = options->speculator;
    s->options = *options;
    s->shape = *shape;
    s->budget = graph->dim_max[io->index.tokens];
    s->max_outputs = graph->dim_max[io->index.outputs];
    s->pacer.min_rows = options->min_chunk_rows;
    s->traffic = zn_graph_traffic(graph, ZN_MAIN_STAGE);
    zn_status st = allocate(s, graph->dim_max[io->index.spans], err);
    const zn_state_device device = zn_runner_state_device(io->runner);
    if (st == ZN_OK) st = zn_store_create(shape, &device, &s->store, err);
    if (st == ZN_OK)
        st = zn_disk_tier_create(&s->options, &s->shape, s->store, io->runner, &s->disk, err);
    if (st != ZN_OK) {
        zn_scheduler_destroy(s);
        return st;
    }
    s->cache = zn_store_cache(s->store);
    *out = s;
    return ZN_OK;
}

void zn_scheduler_destroy(zn_scheduler *s) {
    if (!s) return;
    zn_disk_tier_destroy(s->disk);
    for (uint32_t i = 0; i < s->n_slots; i++) {
        free(s->slots[i].tokens);
        free(s->slots[i].biases);
        free(s->slots[i].tally.items);
        free(s->slots[i].repeats);
    }
    zn_xtc_scratch_clear(&s->xtc);
    zn_store_destroy(s->store);
    free(s->slots);
    free(s->queue);
    free(s->decoding);
    free(s->current.spans);
    free(s->next.spans);
    free(s);
}

/* ---- The pool ---- */

static void cache_prefix(zn_scheduler *s, const zn_sequence *q, uint32_t length) {
    if (q->request.transient || (q->forgets_answer && length > q->result.n_prompt)) return;
    const zn_prefix_key key = zn_sequence_key(q);
    zn_prefix_cache_add(s->cache, zn_store_state(s->store, q->slot), &key, length, q->serial);
}

/* The steps that computed them have been accepted by now. */
static void cache_checkpoints(zn_scheduler *s, zn_sequence *q) {
    while (q->next_checkpoint < q->n_checkpoints &&
           q->checkpoints[q->next_checkpoint] <= q->n_queued)
        cache_prefix(s, q, q->checkpoints[q->next_checkpoint++]);
}

static void release(zn_scheduler *s, zn_sequence *q) {
    zn_store_release(s->store, q->slot);
    q->n_queued = 0;
}

/* Returns the pages that a sequence has yet to take, to reach its next token. */
static uint32_t pages_owed(const zn_scheduler *s, const zn_sequence *q) {
    uint32_t goal = q->n_tokens < s->shape.context ? q->n_tokens + 1 : s->shape.context;
    return zn_pages_for(goal, s->shape.page_length) -
           zn_pages_for(q->n_queued, s->shape.page_length);
}

static void count_first_run(zn_scheduler *s, zn_sequence *q, uint32_t n_matched) {
    q->has_run = true;
    q->result.n_reused = q->result.n_read = q->n_queued;
    q->result.n_matched = n_matched;
    s->totals.requests++;
    s->totals.cache_hits += q->n_queued > 0;
    s->totals.prompt_tokens += q->n_tokens;
    s->totals.reused_tokens += q->n_queued;
}

static bool is_answering(const zn_scheduler *s) {
    for (uint32_t i = 0; i < s->n_running; i++)
        if (s->queue[i]->result.n_generated > 0) return true;
    return false;
}

/* Lets the first in line run if all the running prompts would still fit. Answers are not counted,
 * since most are far shorter than their limit. What is restored by the deadline stays cached on the
 * device, so the next try goes on from there. */
static bool admit_one(zn_scheduler *s, double deadline) {
    zn_sequence *q = s->queue[s->n_running];
    const zn_prefix_key key = zn_sequence_key(q);
    zn_prefix_hit hit = zn_prefix_cache_find(s->cache, &key, zn_sequence_reusable(q));
    zn_store_attach(s->store, q->slot, hit);
    q->n_queued = hit.length;
    uint64_t needed = zn_store_usage(s->store)->n_used[ZN_GROUP_FULL];
    for (uint32_t i = 0; i <= s->n_running; i++) needed += pages_owed(s, s->queue[i]);
    s->pool_full = needed > s->shape.n_pages;
    if (s->pool_full || !zn_store_restore(s->store, q->slot, deadline)) {
        release(s, q);
        return false;
    }
    q->n_queued = zn_store_state(s->store, q->slot)->length;
    q->next_checkpoint = 0;
    while (q->next_checkpoint < q->n_checkpoints &&
           q->checkpoints[q->next_checkpoint] < q->n_queued)
        q->next_checkpoint++;
    if (!q->has_run) count_first_run(s, q, hit.matched);
    s->n_running++;
    return true;
}

/* It is called only between steps, when no preempted request has a token on its way. */
static void admit(zn_scheduler *s) {
    if (s->pool_full || s->n_running == s->n_requests) return;
    for (uint32_t i = 0; i < s->n_running; i++) cache_checkpoints(s, s->queue[i]);
    double deadline = is_answering(s) ? zn_clock_seconds() + RESTORE_SECONDS : INFINITY;
    while (s->n_running < s->n_requests && admit_one(s, deadline)) continue;
}

/* Preemption: the request's state goes to the cache, and it later recomputes whatever the cache has
 * lost. A token that is being sampled for it still arrives. */
static void preempt_youngest(zn_scheduler *s) {
    zn_sequence *q = s->queue[--s->n_running];
    cache_prefix(s, q, zn_store_drop_records(s->store, q->slot));
    release(s, q);
    s->pool_full = true;
    s->totals.preemptions++;
}

/* Returns false if the request at that place must sit this step out. The oldest never does. */
static bool make_room(zn_scheduler *s, uint32_t place, uint32_t n_rows) {
    for (;;) {
        uint32_t short_group = zn_store_make_room(s->store, s->queue[place]->slot, n_rows, 0);
        if (short_group == ZN_GROUP_COUNT) return true;
        /* Each request has a recurrent page to itself once the step is laid out. */
        if (short_group == ZN_GROUP_RECURRENT || place + 1 == s->n_running) return false;
        preempt_youngest(s);
    }
}

/* ---- Requests ---- */

static void disown_spans(zn_batch *batch, const zn_sequence *q) {
    for (uint32_t i = 0; i < batch->n_spans; i++)
        if (batch->spans[i].sequence == q) batch->spans[i].sequence = NULL;
}

static void leave_queue(zn_scheduler *s, const zn_sequence *q) {
    uint32_t at = 0;
    while (s->queue[at] != q) at++;
    s->n_running -= at < s->n_running;
    s->n_requests--;
    memmove(&s->queue[at], &s->queue[at + 1], (s->n_requests - at) * sizeof(zn_sequence *));
    s->pool_full = false;
}

/* Queued work cannot be withdrawn. Its results are dropped when they arrive, but its positions are
 * cached: their tokens are known by now, and a recurrent state could not go back over them. */
static void finish(zn_scheduler *s, zn_sequence *q, zn_finish reason) {
    q->result.finish = reason;
    q->result.total_seconds = zn_clock_seconds() - q->started_at;
    if (q->result.n_generated == 0) q->result.prompt_seconds = q->result.total_seconds;
    disown_spans(&s->current, q);
    disown_spans(&s->next, q);
    if (reason == ZN_FINISH_FAILED) {
        zn_prefix_cache_drop_author(s->cache, q->serial);
    } else if (!q->request.transient) {
        zn_settle_drafts(s->store, q);
        uint32_t length = zn_store_drop_records(s->store, q->slot);
        bool cuts = q->forgets_answer && zn_cuts_anywhere(&s->shape);
        if (cuts && length > q->result.n_prompt) length = q->result.n_prompt;
        cache_prefix(s, q, length);
        const zn_prefix_key key = zn_sequence_key(q);
        zn_prefix_cache_supersede(s->cache, &key, length, q->result.n_reused, q->checkpoints,
                                  q->n_checkpoints);
        zn_disk_tier_offer(s->disk, q, length);
        if (s->speculator && q->result.n_generated > 0) s->speculator->remember(s->speculator, q);
    }
    release(s, q);
    leave_queue(s, q);
}

/* A sequence must be in the queue to end. */
static void stop_restoring(zn_scheduler *s, zn_sequence *q) {
    if (zn_disk_tier_release(s->disk, q)) s->queue[s->n_requests++] = q;
}

static void fail(zn_scheduler *s, zn_sequence *q, const zn_error *cause) {
    q->result.error = *cause;
    finish(s, q, ZN_FINISH_FAILED);
}

/* Returns what the requests that meet a failure are told. */
static const zn_error *explain(zn_scheduler *s, zn_status st, const zn_error *cause) {
    if (st != ZN_DEVICE_LOST) return cause;
    if (!s->lost)
        zn_error_set(&s->lost_error,
                     "%.900s; the device is lost, so start zinc again, or use --backend cpu",
                     cause->message);
    return &s->lost_error;
}

/* A lost device fails every other request too, with the message that explain() has stored. */
static void check_for_loss(zn_scheduler *s, zn_status st) {
    if (st != ZN_DEVICE_LOST || s->lost) return;
    s->lost = true;
    for (zn_sequence *q = s->slots; q < s->slots + s->n_slots; q++) stop_restoring(s, q);
    while (s->n_requests > 0) fail(s, s->queue[0], &s->lost_error);
}

static bool allocate_samplers(zn_scheduler *s, zn_sequence *q, const zn_sampling *sampling) {
    bool uses_dry = sampling->dry.multiplier > 0;
    if (uses_dry && !q->repeats) q->repeats = calloc(s->shape.context + 1, sizeof *q->repeats);
    return (!uses_dry || q->repeats) &&
           (!zn_uses_xtc(sampling) || zn_xtc_scratch_prepare(&s->xtc, s->io));
}

/* Copies the request into its slot, but does not queue it. */
static zn_status begin(zn_scheduler *s, uint32_t slot, const zn_request *request, zn_error *err) {
    assert(slot < s->n_slots && s->slots[slot].result.finish != ZN_FINISH_NOT_YET);
    assert(!request->on_logits || (s->max_outputs == s->budget && !s->options.run_ahead));
    if (s->lost) return zn_fail(err, ZN_DEVICE_LOST, "%s", s->lost_error.message);
    zn_status st = zn_request_check(request, s->shape.context, s->io->vocab_size,
                                    s->io->embeddings != NULL, err);
    if (st == ZN_OK) st = zn_request_check_step(request, s->budget, s->n_slots, err);
    if (st == ZN_OK && !allocate_samplers(s, &s->slots[slot], &request->sampling))
        st = zn_out_of_memory(err);
    if (st == ZN_OK) zn_sequence_begin(&s->slots[slot], request, ++s->n_started);
    return st;
}

static void enqueue(zn_scheduler *s, zn_sequence *q, const zn_request *request) {
    if (zn_cuts_anywhere(&s->shape))
        zn_sequence_plan_sharing(q, s->shape.page_length);
    else if (s->shape.caches && s->shape.n_checkpoints > 0 && !request->transient)
        zn_sequence_plan_checkpoints(q, request, s->options.serving);
    if (s->speculator) s->speculator->begin(s->speculator, q);
    if (zn_disk_tier_hold(s->disk, q)) return;
    s->queue[s->n_requests++] = q;
    admit(s);
}

zn_status zn_scheduler_start(zn_scheduler *s, uint32_t slot, const zn_request *request,
                             zn_error *err) {
    zn_status st = begin(s, slot, request, err);
    if (st == ZN_OK) enqueue(s, &s->slots[slot], request);
    return st;
}

zn_status zn_scheduler_start_drafts(zn_scheduler *s, const zn_sequence *target, uint32_t n_drafts,
                                    zn_error *err) {
    zn_request request = {.tokens = target->tokens,
                          .n_tokens = target->n_tokens,
                          .salt = target->request.salt,
                          .max_tokens = n_drafts,
                          .checkpoints = &target->n_tokens,
                          .n_checkpoints = 1,
                          .sampling = target->request.sampling};
    request.sampling.dry = (zn_dry){0}; /* Its mask is as wide as the other model's logits. */
    zn_status st = begin(s, target->slot, &request, err);
    if (st != ZN_OK) return st;
    zn_sequence *q = &s->slots[target->slot];
    q->first_sample = zn_next_sample(target);
    q->forgets_answer = true;
    enqueue(s, q, &request);
    return ZN_OK;
}

void zn_scheduler_cancel(zn_scheduler *s, uint32_t slot) {
    zn_sequence *q = &s->slots[slot];
    stop_restoring(s, q);
    if (q->result.finish == ZN_FINISH_NOT_YET) finish(s, q, ZN_FINISH_CANCELLED);
}

void zn_scheduler_fail(zn_scheduler *s, uint32_t slot, const zn_error *cause) {
    fail(s, &s->slots[slot], cause);
}

bool zn_scheduler_is_running(const zn_scheduler *s, uint32_t slot) {
    for (uint32_t i = 0; i < s->n_running; i++)
        if (s->queue[i]->slot == slot) return true;
    return false;
}

void zn_scheduler_forget(zn_scheduler *s) {
    zn_prefix_cache_clear(s->cache);
}

void zn_scheduler_limit_cache(zn_scheduler *s, uint64_t ram_bytes) {
    zn_store_limit_ram(s->store, ram_bytes);
}

/* ---- Steps ---- */

static uint32_t rows_wanted(const zn_scheduler *s, const zn_sequence *q) {
    bool stops = q->next_checkpoint < q->n_checkpoints && !zn_cuts_anywhere(&s->shape);
    uint32_t end = stops ? q->checkpoints[q->next_checkpoint] : q->n_tokens;
    const zn_embedding_span *awaited = zn_sequence_awaited(q);
    if (awaited && awaited->position <= q->n_queued) return 0;
    if (awaited && awaited->position < end) end = awaited->position;
    if (q->n_queued < end) return end - q->n_queued;
    /* Its next token is being sampled: go on from it unless it is sure to be the last, or the host
     * may change it. */
    if (zn_uses_xtc(&q->request.sampling)) return 0;
    return q->result.n_generated + 1 < q->request.max_tokens && q->n_queued < s->shape.context;
}

/* Returns false if the request failed, and so left the queue. */
static bool add_rows(zn_scheduler *s, zn_batch *batch, zn_sequence *q, uint32_t n_rows) {
    zn_make_room_for_drafts(s->store, q);
    uint32_t most_drafts = q->n_drafts + q->n_spare_drafts;
    zn_block_table table;
    zn_error err;
    err.message[0] = '\0';
    zn_status st =
        zn_store_extend(s->store, q->slot, n_rows + most_drafts, most_drafts, &table, &err);
    if (st != ZN_OK) {
        fail(s, q, explain(s, st, &err));
        check_for_loss(s, st);
        return false;
    }
    zn_batch_add(batch, q, n_rows + q->n_drafts, q->n_drafts, &table);
    s->bytes_read += zn_traffic_of_state(&s->traffic, q->n_queued);
    return true;
}

/* A prompt leaves younger ones what they want, up to half of the spare rows. */
static uint32_t share_of(uint32_t wanted, uint32_t spare, uint64_t wanted_by_younger) {
    uint32_t most = spare - (wanted_by_younger < spare / 2 ? wanted_by_younger : spare / 2);
    return wanted < most ? wanted : most;
}

/* Each row of a prompt that is scored needs an output, and each sequence has one of its own. */
static uint32_t take_outputs(uint32_t *spare, uint32_t n_rows) {
    if (n_rows > *spare + 1) n_rows = *spare + 1;
    *spare -= n_rows > 0 ? n_rows - 1 : 0;
    return n_rows;
}

/* A chunk never ends inside a bidirectional span. It stops before one, or if it starts there, takes
 * all of it in the first step that has the room, whatever its share. */
static uint32_t keep_images_whole(const zn_sequence *q, uint32_t n_rows, uint32_t room) {
    const zn_embedding_span *cut = zn_sequence_cut_span(q, q->n_queued + n_rows);
    if (!cut) return n_rows;
    if (cut->position > q->n_queued) return cut->position - q->n_queued;
    uint32_t rest = cut->position + cut->n_rows - q->n_queued;
    return rest <= room ? rest : 0;
}

/* Each sequence that wants one row is served, so a long prompt never stalls an answer. The others
 * share what is left. Older ones come first, so one that is preempted is not in the batch yet. */
static void fill_batch(zn_scheduler *s, zn_batch *batch) {
    uint32_t spare = s->budget;
    uint32_t spare_outputs = s->max_outputs > s->n_running ? s->max_outputs - s->n_running : 0;
    uint64_t prompt_rows = 0;
    for (uint32_t i = 0; i < s->n_running; i++) {
        cache_checkpoints(s, s->queue[i]);
        uint32_t wanted = rows_wanted(s, s->queue[i]);
        spare -= wanted == 1;
        if (wanted > 1) prompt_rows += wanted;
        if (wanted == 1) s->decoding[s->budget - spare - 1] = s->queue[i];
        s->queue[i]->n_drafts = s->queue[i]->n_spare_drafts = 0;
    }
    /* Where a prompt fills the step, there is nothing to gain. */
    if (s->speculator && prompt_rows == 0 && spare < s->budget &&
        !s->speculator->plan(s->speculator, s->decoding, s->budget - spare, spare))
        return;
    const uint32_t room = spare;
    if (prompt_rows > 0 && spare < s->budget) spare = zn_pacer_rows(&s->pacer, spare);
    for (uint32_t i = 0; i < s->n_running;) {
        zn_sequence *q = s->queue[i];
        uint32_t n_rows = rows_wanted(s, q);
        if (n_rows > 1) {
            prompt_rows -= n_rows;
            n_rows = share_of(n_rows, spare, prompt_rows);
            if (zn_sequence_is_scoring(q)) n_rows = take_outputs(&spare_outputs, n_rows);
            n_rows = keep_images_whole(q, n_rows, room - batch->prompt_rows);
            spare -= n_rows < spare ? n_rows : spare;
            batch->prompt_rows += n_rows;
        }
        if (n_rows == 0 || !make_room(s, i, n_rows) || add_rows(s, batch, q, n_rows)) i++;
    }
    if (batch->has_drafts) zn_write_drafts(s->speculator, s->store, batch);
    zn_batch_write(batch, s->io);
    for (uint32_t i = 0; i < s->n_running; i++) zn_store_trim(s->store, s->queue[i]->slot);
}

static bool in_use(const zn_batch *batch) {
    return batch->n_spans > 0;
}

static void fail_batch(zn_scheduler *s, zn_batch *batch, zn_status st, const zn_error *cause) {
    cause = explain(s, st, cause);
    for (uint32_t i = 0; i < batch->n_spans; i++)
        if (batch->spans[i].sequence) fail(s, batch->spans[i].sequence, cause);
    batch->samples = false;
    check_for_loss(s, st);
}

static void submit(zn_scheduler *s, zn_batch *batch, uint32_t stage) {
    zn_error err;
    err.message[0] = '\0';
    zn_port_set wanted = zn_port_bit(s->io->sampled);
    if (batch->wants_logits) wanted |= zn_port_bit(s->io->logits);
    zn_status st = zn_lm_submit(s->io, stage, &batch->counts, wanted, &batch->fence, &err);
    if (st != ZN_OK) fail_batch(s, batch, st, &err);
}

static void queue_forward(zn_scheduler *s, zn_batch *batch) {
    fill_batch(s, batch);
    if (batch->counts.spans == 0) {
        zn_batch_clear(batch);
        return;
    }
    s->bytes_read += zn_traffic_of_weights(&s->traffic, batch->counts.tokens);
    s->totals.steps++;
    if (batch->wants_logits && s->options.run_ahead) zn_runner_swap(s->io->runner, s->io->logits);
    batch->logits = zn_runner_port(s->io->runner, s->io->logits);
    submit(s, batch, ZN_MAIN_STAGE);
}

static void accept_token(zn_scheduler *s, const zn_span *span, int32_t token, const float *logits) {
    static const zn_error not_finite = {
        "the logits are not finite, so nothing can be sampled; the model file may be damaged, or "
        "try --kv-type f32 or another backend"};
    static const zn_error none_left = {
        "no token that the answer's format allows has a finite logit; remove any logit bias that "
        "bans them, or try --kv-type f32 or another backend"};
    zn_sequence *q = span->sequence;
    if ((uint32_t)token >= s->io->vocab_size) {
        fail(s, q, span->mask ? &none_left : &not_finite);
        return;
    }
    q->tokens[q->n_tokens++] = token;
    if (q->result.n_generated++ == 0) q->result.prompt_seconds = zn_clock_seconds() - q->started_at;
    s->totals.generated_tokens++;
    zn_report_logprobs(&q->request, token, logits, s->io->vocab_size);
    if (q->request.on_token && !q->request.on_token(q->request.user, token))
        finish(s, q, ZN_FINISH_STOPPED);
    else if (q->result.n_generated == q->request.max_tokens)
        finish(s, q, ZN_FINISH_LENGTH);
    else if (q->n_tokens > s->shape.context)
        finish(s, q, ZN_FINISH_CONTEXT);
}

/* Returns false if the token after an accepted draft turns out to have a mask, and must be sampled
 * again. */
static bool deliver_tokens(zn_scheduler *s, zn_batch *batch, zn_span *span) {
    const int32_t *sampled = zn_runner_port(s->io->runner, s->io->sampled);
    const zn_verifier verifier = {s->speculator, s->store, s->totals.drafts, s->io->vocab_size};
    for (;;) {
        size_t row = zn_span_next_output(span);
        const float *logits = batch->logits + row * s->io->vocab_size;
        int32_t token =
            zn_apply_xtc(&s->xtc, span, s->options.banned, logits, s->io->vocab_size, sampled[row]);
        bool goes_on = zn_verify_draft(&verifier, span, &token);
        accept_token(s, span, token, logits);
        if (!goes_on || !span->sequence) return true;
        if (zn_batch_add_mask(batch, span, s->io)) return false;
    }
}

/* Drafts may go with a prompt's last token. The tokens that they give take their share of that
 * step's time, or the answer's rate would count them as free. */
static void share_first_step(const zn_scheduler *s, zn_sequence *q) {
    zn_result *r = &q->result;
    double before = fmax(s->step_started_at - q->started_at, 0);
    r->prompt_seconds = before + (r->prompt_seconds - before) / r->n_generated;
}

static void deliver(zn_scheduler *s, zn_batch *batch, zn_span *span) {
    zn_sequence *q = span->sequence;
    uint32_t end = span->position + span->n_rows;
    bool is_first = q->result.n_generated == 0;
    if (is_first && q->result.n_read < end) q->result.n_read = end;
    if (q->request.on_logits)
        q->request.on_logits(q->request.user, span->position, span->n_rows,
                             batch->logits + (size_t)span->first_output * s->io->vocab_size);
    zn_report_prompt_logprobs(batch, span, s->io->vocab_size);
    bool is_done = !span->samples || deliver_tokens(s, batch, span);
    if (is_first && q->result.n_generated > 1) share_first_step(s, q);
    if (!is_done) return;
    if (!span->samples && end == q->n_tokens) finish(s, q, ZN_FINISH_LENGTH);
    span->sequence = NULL;
}

static void complete(zn_scheduler *s, zn_batch *batch) {
    for (;;) {
        zn_error err;
        err.message[0] = '\0';
        zn_status st = zn_runner_wait(s->io->runner, &batch->fence, &err);
        if (st == ZN_OK) st = s->options.check(s->options.user, &err);
        if (st != ZN_OK) {
            fail_batch(s, batch, st, &err);
            /* Requests that have ended may have left rows of this step. */
            zn_prefix_cache_clear(s->cache);
        }
        zn_batch_clear_masks(batch, s->io);
        for (uint32_t i = 0; i < batch->n_spans; i++)
            if (batch->spans[i].sequence) deliver(s, batch, &batch->spans[i]);
        if (batch->counts.masks == 0) break;
        submit(s, batch, s->io->sample_stage);
    }
    zn_batch_clear(batch);
}

static zn_status report_loss(const zn_scheduler *s, zn_error *err) {
    return s->lost ? zn_fail(err, ZN_DEVICE_LOST, "%s", s->lost_error.message) : ZN_OK;
}

static void queue_sampling(zn_scheduler *s, zn_batch *batch) {
    if (!batch->samples || s->lost) return;
    zn_batch_prepare_sampling(batch, s->options.banned, s->io);
    for (zn_span *span = batch->spans; span < batch->spans + batch->n_spans; span++)
        if (span->sequence && span->samples) zn_batch_add_mask(batch, span, s->io);
    submit(s, batch, s->io->sample_stage);
}

/* The device's queue reads: forward N, sample N, forward N + 1. It works on the last of those
 * while the host hands out token N and prepares sample N + 1. After a step with drafts, the next
 * positions are not known until it is over. */
zn_status zn_scheduler_step(zn_scheduler *s, zn_error *err) {
    zn_disk_tier_tend(s->disk, s->n_requests == 0);
    for (zn_sequence *q; (q = zn_disk_tier_take_ready(s->disk)) != NULL;)
        s->queue[s->n_requests++] = q;
    admit(s);
    s->step_started_at = zn_clock_seconds();
    if (!in_use(&s->current)) queue_forward(s, &s->current);
    uint32_t prompt_rows = s->current.prompt_rows;
    queue_sampling(s, &s->current);
    if (s->options.run_ahead && !s->current.has_drafts) queue_forward(s, &s->next);
    complete(s, &s->current);
    zn_pacer_record(&s->pacer, prompt_rows, zn_clock_seconds() - s->step_started_at);

    zn_batch emptied = s->current;
    s->current = s->next;
    s->next = emptied;
    return report_loss(s, err);
}

/* ---- Between steps ---- */

/* Completes the step that ran ahead, if there is one, and queues no other. */
static void drain(zn_scheduler *s) {
    if (!in_use(&s->current)) return;
    queue_sampling(s, &s->current);
    complete(s, &s->current);
}

zn_status zn_scheduler_resize(zn_scheduler *s, uint32_t n_pages, zn_error *err) {
    drain(s);
    while (s->n_running > 0) preempt_youngest(s);
    s->pool_full = false;
    s->shape.n_pages = n_pages;
    return s->lost ? report_loss(s, err) : zn_store_resize(s->store, n_pages, err);
}

zn_store *zn_scheduler_store(const zn_scheduler *s) {
    return s->store;
}

zn_store *zn_scheduler_detach_store(zn_scheduler *s) {
    assert(s->n_requests == 0);
    drain(s);
    zn_disk_tier_destroy(s->disk);
    s->disk = NULL;
    zn_store_detach(s->store);
    /* A device that is lost meanwhile has saved nothing. */
    zn_error ignored;
    if (s->lost || zn_runner_drain(s->io->runner, &ignored) != ZN_OK) return NULL;
    zn_store *store = s->store;
    s->store = NULL;
    return store;
}

bool zn_scheduler_busy(const zn_scheduler *s) {
    return s->n_requests > 0 || zn_disk_tier_busy(s->disk);
}

const zn_sequence *zn_scheduler_sequence(const zn_scheduler *s, uint32_t slot) {
    return &s->slots[slot];
}

const zn_result *zn_scheduler_result(const zn_scheduler *s, uint32_t slot) {
    return &s->slots[slot].result;
}

uint64_t zn_scheduler_bytes_read(const zn_scheduler *s) {
    return s->bytes_read;
}

zn_engine_stats zn_scheduler_statistics(const zn_scheduler *s) {
    const zn_pool_usage *usage = zn_store_usage(s->store);
    uint64_t page_length = s->shape.page_length;
    zn_engine_stats stats = s->totals;
    stats.n_running = s->n_running;
    for (uint32_t i = s->n_running; i < s->n_requests; i++)
        stats.n_preempted += s->queue[i]->has_run;
    stats.n_waiting = s->n_requests - s->n_running - stats.n_preempted;
    stats.n_cache_entries = zn_prefix_cache_count(s->cache);
    stats.kv_tokens = s->shape.n_pages * page_length;
    stats.kv_tokens_used = usage->n_used[ZN_GROUP_FULL] * page_length;
    stats.kv_tokens_cached = usage->n_idle[ZN_GROUP_FULL] * page_length;
    stats.window_tokens_used = usage->n_used[ZN_GROUP_WINDOW] * page_length;
    stats.recurrent_states_used = usage->n_used[ZN_GROUP_RECURRENT];
    stats.cache_ram_bytes = usage->ram_bytes;
    stats.spilled_bytes = usage->spilled_bytes;
    stats.restored_bytes = usage->restored_bytes;
    zn_disk_tier_count(s->disk, &stats);
    return stats;
}
