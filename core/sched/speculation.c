#include "sched/speculation.h"

#include "text/vocab.h"
#include "zinc_error.h"

/* Each draft of a recurrent model needs a state of its own, which is tens of MiB. */
#define RECURRENT_DRAFT_ROWS 5

/* For a module that does not say. */
#define USUAL_ROW_PERCENT 25
/* A round of drafting, beyond its bytes: launches, and the wait for its token. */
#define ROUND_COST 0.04

uint32_t zn_speculation_rows(const zn_settings *settings, const zn_model_graph *graph) {
    if (!zn_settings_integer(settings, ZN_SET_LOOKUP) && !zn_graph_has_draft_layer(graph) &&
        !*zn_settings_text(settings, ZN_SET_DRAFT_MODEL))
        return 0;
    uint32_t rows = zn_settings_integer(settings, ZN_SET_DRAFT_ROWS);
    return rows ? rows : graph->recurrent ? RECURRENT_DRAFT_ROWS : ZN_MAX_DRAFTS;
}

static double bytes_of(const zn_model_graph *graph, zn_stage stage) {
    const zn_traffic traffic = zn_graph_traffic(graph, stage);
    return (double)zn_traffic_of_weights(&traffic, 1);
}

/* That of the device where rows cost most. One that only embeds them does not count, nor one that
 * the fit opened and then did not need. */
static uint32_t row_percent(const zn_deployment *d, const zn_model_graph *graph) {
    uint32_t most = 0;
    for (uint32_t n = 0; n < graph->abi.n_nodes; n++) {
        const zn_device_info *device = &d->backends[d->places[n]].info;
        uint32_t percent = device->row_percent ? device->row_percent : USUAL_ROW_PERCENT;
        if (graph->nodes[n]->op != ZN_OP_EMBED && percent > most) most = percent;
    }
    return most;
}

zn_drafting zn_speculation_costs(const zn_settings *settings, const zn_model_graph *graph,
                                 const zn_deployment *deployment, const zn_model_graph *draft) {
    double bytes = draft ? bytes_of(draft, ZN_STAGE_FORWARD) : bytes_of(graph, ZN_STAGE_DRAFT);
    return (zn_drafting){.lookup = zn_settings_integer(settings, ZN_SET_LOOKUP),
                         .max_model_tokens = zn_settings_integer(settings, ZN_SET_DRAFT_TOKENS),
                         .row_cost = row_percent(deployment, graph) / 100.0,
                         .token_cost = bytes / bytes_of(graph, ZN_STAGE_FORWARD) + ROUND_COST};
}

/* Models of one family differ in their padding, and in a few special tokens. */
static bool same_tokens(const zn_vocab *a, const zn_vocab *b) {
    for (int32_t id = 0; id < (int32_t)zn_vocab_size(a); id++)
        if (zn_vocab_type(a, id) == ZN_TOKEN_NORMAL &&
            !zn_str_equal(zn_vocab_text(a, id), zn_vocab_text(b, id)))
            return false;
    return true;
}

zn_status zn_check_draft_model(const zn_model *model, const zn_model *draft, zn_error *err) {
    zn_vocab *own = NULL, *other = NULL;
    zn_status st = zn_vocab_load(model->file, &own, err);
    if (st == ZN_OK) st = zn_vocab_load(draft->file, &other, err);
    bool same = st == ZN_OK ? same_tokens(own, other)
                            : zn_model_vocab_size(model) == zn_model_vocab_size(draft);
    zn_vocab_free(own);
    zn_vocab_free(other);
    if (st != ZN_OK && st != ZN_NOT_FOUND) return st;
    if (same) return ZN_OK;
    return zn_fail(err, ZN_BAD_ARGUMENT,
                   "its tokens are not those of %s; use a smaller model of the same family",
                   model->path);
}
