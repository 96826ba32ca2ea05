/* The shared part of the hosts of trained drafters: sampling parameters, runs and results. */
#include "speculative/trained.h"

#include <math.h>
#include <stdlib.h>

#include "graph/short_head.h"
#include "graph/traffic.h"

enum { RECENT_TOKENS = 128 };
#define MOST_RARE_SHARE 0.05

/* A token that the short head lacks ends a round's accepted drafts, so each percent of them costs
 * about two of the rate. That must not outweigh the saving. */
static void weigh_short_head(zn_trained_drafter *d) {
    const zn_traffic step = zn_graph_traffic(d->io->graph, ZN_MAIN_STAGE);
    double saving =
        (double)d->form->short_head.saved_bytes / (double)zn_traffic_of_weights(&step, 1);
    d->short_terms = d->base.terms;
    if (d->form->block)
        d->short_terms.start_cost -= saving;
    else
        d->short_terms.round_cost -= saving;
    d->most_rare = (uint32_t)(RECENT_TOKENS * fmin(saving / 2, MOST_RARE_SHARE));
}

void *zn_trained_create(size_t size, const zn_drafter_ops *ops, const zn_lm_io *io,
                        const zn_store_shape *shape, zn_drafter_terms terms,
                        const bool *is_spoiled) {
    const zn_model_graph *graph = io->graph;
    zn_trained_drafter *d = calloc(1, size);
    if (!d) return NULL;
    zn_drafter_kind kind = graph->drafter.is_mtp ? ZN_DRAFTER_MTP : ZN_DRAFTER_MODEL;
    *d = (zn_trained_drafter){.base = {ops, kind, terms, .needs_last_token = true},
                              .io = io,
                              .form = &graph->drafter,
                              .stage = zn_graph_stage(graph, ZN_STAGE_DRAFT),
                              .drafted = zn_graph_port(graph, ZN_PORT_DRAFTED),
                              .logits = zn_graph_port(graph, ZN_PORT_DRAFT_LOGITS),
                              .n_logits = zn_lm_port_width(graph, ZN_PORT_DRAFT_LOGITS),
                              .spans = calloc(shape->n_sequences, sizeof(zn_span)),
                              .is_spoiled = is_spoiled};
    weigh_short_head(d);
    if (d->spans) return d;
    free(d);
    return NULL;
}

void zn_trained_destroy(zn_drafter *self) {
    free(((zn_trained_drafter *)self)->spans);
    free(self);
}

bool zn_trained_follow(zn_drafter *self, const zn_sequence *q) {
    const zn_trained_drafter *d = (zn_trained_drafter *)self;
    return !*d->is_spoiled && q->n_queued >= d->form->lag &&
           !(d->form->is_mtp && q->request.without_mtp);
}

static bool suits_short_head(const zn_trained_drafter *d, const zn_sequence *q) {
    const zn_short_head *head = &d->form->short_head;
    if (head->n_first == 0) return false;
    uint32_t n_rare = 0;
    for (uint32_t at = q->n_tokens > RECENT_TOKENS ? q->n_tokens - RECENT_TOKENS : 0;
         at < q->n_tokens; at++)
        n_rare += !zn_short_head_has(head, d->n_logits, q->tokens[at]);
    return n_rare <= d->most_rare;
}

const zn_drafter_terms *zn_trained_terms(const zn_drafter *self, const zn_sequence *q) {
    const zn_trained_drafter *d = (const zn_trained_drafter *)self;
    return suits_short_head(d, q) ? &d->short_terms : &self->terms;
}

void zn_trained_choose_head(zn_trained_drafter *d, const zn_batch *batch) {
    d->uses_short_head = true;
    for (const zn_span *span = batch->spans; span < batch->spans + batch->n_spans; span++)
        if (zn_drafts_for(&d->base, span))
            d->uses_short_head &= suits_short_head(d, span->sequence);
}

uint32_t zn_trained_token(const zn_trained_drafter *d, uint32_t column) {
    return d->uses_short_head ? zn_short_head_token(&d->form->short_head, d->n_logits, column)
                              : column;
}

void zn_share_noise(const zn_lm_io *io, uint32_t row, const zn_sequence *q, uint32_t depth) {
    zn_sampler_controls(&q->request.sampling, zn_next_sample(q) + depth, io->controls[row]);
    io->edit_ends[row] = 0;
    io->mask_rows[row] = -1;
}

/* Each twin port borrows the memory of the port that it stands for. */
static zn_status submit_short(const zn_lm_io *io, uint32_t stage, zn_batch *run, zn_port_set wanted,
                              zn_error *err) {
    const zn_model_graph *graph = io->graph;
    void *own[ZN_MAX_PORTS] = {0};
    for (uint32_t port = 0; port < graph->n_ports; port++) {
        if (!graph->ports[port].is_twin) continue;
        uint32_t usual = zn_graph_port(graph, graph->ports[port].name);
        own[port] = zn_runner_redirect(io->runner, port, zn_runner_port(io->runner, usual));
        if (wanted & zn_port_bit(usual)) wanted |= zn_port_bit(port);
    }
    zn_lm_dims counts = run->counts;
    counts.short_outputs = counts.outputs;
    counts.outputs = 0;
    zn_status st = zn_lm_submit(io, stage, &counts, wanted, &run->fence, err);
    for (uint32_t port = 0; port < graph->n_ports; port++)
        if (own[port]) zn_runner_redirect(io->runner, port, own[port]);
    return st;
}

/* The step that follows meets the same failure, and reports it. */
bool zn_trained_submit(const zn_trained_drafter *d, uint32_t stage, zn_batch *run,
                       zn_port_set wanted) {
    zn_error ignored = {0};
    if (d->watcher) wanted |= zn_port_bit(d->logits);
    if (d->uses_short_head) return submit_short(d->io, stage, run, wanted, &ignored) == ZN_OK;
    return zn_lm_submit(d->io, stage, &run->counts, wanted, &run->fence, &ignored) == ZN_OK;
}

bool zn_trained_wait(const zn_trained_drafter *d, const zn_batch *run) {
    zn_error ignored = {0};
    return zn_runner_wait(d->io->runner, &run->fence, &ignored) == ZN_OK;
}

void zn_take_draft(const zn_trained_drafter *d, const zn_sequence *q, uint32_t depth, int32_t token,
                   uint32_t row) {
    int32_t *draft = &q->tokens[q->n_tokens + depth];
    if ((uint32_t)token < d->io->vocab_size) *draft = token;
    if (!d->watcher) return;
    const float *logits = zn_runner_port(d->io->runner, d->logits);
    const zn_short_head *head = &d->form->short_head;
    uint32_t width = d->uses_short_head ? head->n_first + head->n_last : d->n_logits;
    d->watcher(d->watcher_user, q->slot, q->n_tokens + depth - 1, *draft,
               logits + (size_t)row * width, width);
}

void zn_trained_drafter_watch(zn_drafter *self, zn_draft_watcher *watcher, void *user) {
    zn_trained_drafter *d = (zn_trained_drafter *)self;
    d->watcher = watcher;
    d->watcher_user = user;
}
