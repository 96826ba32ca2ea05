/* Assembles speculative decoding: n-gram, a trained drafter or a draft model, under one planner. */
#include "engine/speculation.h"

#include <math.h>
#include <string.h>

#include "graph/short_head.h"
#include "graph/traffic.h"
#include "placement/expert_cache.h"
#include "text/vocab.h"
#include "zinc_error.h"
#include "zinc_report.h"

/* Where a recurrent model cannot replay, each draft needs a state of its own, of tens of MiB. */
#define DRAFT_STATES 5
/* A small model's KV cache can be as large as a big one's, so this bounds it unless -c is given. */
#define DRAFT_CONTEXT 16384

/* A row costs this much on a module that does not say. */
#define USUAL_ROW_PERCENT 25
/* Only matmuls are timed. A row costs this much more, for its norms, its sampling and the like. */
#define UNTIMED_ROW_COST 0.005
/* A round of drafting costs this beyond its bytes, for launches and the wait for its token. */
#define ROUND_COST 0.04

/* ---- A draft model ---- */

/* Models of one family differ in their padding, and in a few special tokens. */
static bool same_tokens(const zn_vocab *a, const zn_vocab *b) {
    for (int32_t id = 0; id < (int32_t)zn_vocab_size(a); id++)
        if (zn_vocab_type(a, id) == ZN_TOKEN_NORMAL &&
            !zn_str_equal(zn_vocab_text(a, id), zn_vocab_text(b, id)))
            return false;
    return true;
}

/* A draft model must give its tokens the same ids. */
static zn_status check_draft_model(const zn_model *model, const zn_model *draft, zn_error *err) {
    zn_vocab *own = NULL, *other = NULL;
    zn_status st = zn_vocab_load(model->file, &own, err);
    if (st == ZN_OK) st = zn_vocab_load(draft->file, &other, err);
    bool same = st == ZN_OK ? same_tokens(own, other)
                            : zn_model_is_drafter(draft) ||
                                  zn_model_vocab_size(model) == zn_model_vocab_size(draft);
    zn_vocab_free(own);
    zn_vocab_free(other);
    if (st != ZN_OK && st != ZN_NOT_FOUND) return st;
    if (same) return ZN_OK;
    return zn_fail(err, ZN_BAD_ARGUMENT,
                   "the tokens of %.400s are not those of %.400s; use a drafter or a smaller model "
                   "of the same family",
                   draft->path, model->path);
}

/* Its pool holds one context in all, for which the slots take turns. */
static zn_status open_draft(zn_speculation *s, const zn_instance *target,
                            const zn_settings *settings, bool is_dry_run, zn_error *err) {
    uint32_t context = target->demand.context + ZN_MAX_DRAFTS;
    const zn_engine_options options = {.n_slots = target->demand.n_slots,
                                       .context = context < DRAFT_CONTEXT ? context : DRAFT_CONTEXT,
                                       .checkpoints = 2,
                                       .ledger = target->demand.ledger,
                                       .crowded = target->demand.crowded};
    const zn_model *const no_drafters[] = {NULL};
    zn_status st =
        zn_instance_prepare(&s->draft, s->draft_model, settings, &options, no_drafters, err);
    s->draft.demand.is_auxiliary = s->draft.demand.shares_pool = true;
    s->draft.demand.kv_tokens = s->draft.demand.context;
    zn_fit fit = {0};
    if (st == ZN_OK) st = zn_instance_deploy(&s->draft, settings, is_dry_run ? &fit : NULL, err);
    if (st == ZN_OK && !is_dry_run) st = zn_instance_schedule(&s->draft, settings, NULL, err);
    return st;
}

/* ---- Which file ---- */

/* A file that does not open is for no model, and is left to cost its warning. */
static bool is_for_another_model(const zn_model *model, const char *path) {
    zn_model *draft;
    zn_error ignored;
    if (zn_model_open_draft(path, &draft, &ignored) != ZN_OK) return false;
    bool suits = check_draft_model(model, draft, &ignored) == ZN_OK;
    if (suits && zn_model_is_drafter(draft)) {
        const zn_graph_options options = {
            .max_context = ZN_DEFAULT_CONTEXT, .kv_types = {ZN_F16, ZN_F16}, .drafter = draft};
        zn_model_graph *graph;
        suits = zn_model_build_graph(model, options, &graph, &ignored) == ZN_OK;
        zn_graph_destroy(graph);
    }
    zn_model_close(draft);
    return !suits;
}

/* A block's rows choose too many different experts to beat a few MTP drafts. */
static bool prefers_own_mtp(const zn_model *model, const zn_settings *settings,
                            const char *companion) {
    if (!zn_model_has_mtp(model) || !zn_settings_integer(settings, ZN_SET_MTP)) return false;
    return zn_model_describe(model).n_experts > 0 ||
           zn_draft_file_kind(companion) == ZN_DRAFT_FILE_MTP;
}

const char *zn_speculation_file(const zn_model *model, const zn_settings *settings,
                                const zn_engine_options *options) {
    const char *named = zn_settings_text(settings, ZN_SET_DRAFT_MODEL);
    if (strcmp(named, ZN_NO_DRAFT) == 0) return "";
    if (*named && !(options->shares_draft && is_for_another_model(model, named))) return named;
    if (*named) zn_log(ZN_LOG_DEBUG, "speculation", "%s is for another model", named);
    const char *companion = options->drafter;
    return companion && *companion && !prefers_own_mtp(model, settings, companion) ? companion : "";
}

/* ---- Before the target is loaded ---- */

static void drop_draft_model(zn_speculation *s, const zn_error *cause) {
    zn_log(ZN_LOG_WARNING, "speculation", "the drafter is not used: %s", cause->message);
    zn_instance_clear(&s->draft);
    zn_model_close(s->draft_model);
    s->draft_model = NULL;
}

void zn_speculation_choose(zn_speculation *s, const zn_model *model, const char *path,
                           const zn_settings *settings) {
    bool allows_mtp = zn_settings_integer(settings, ZN_SET_MTP);
    if (*path && !allows_mtp && zn_draft_file_kind(path) == ZN_DRAFT_FILE_MTP) return;
    zn_error cause;
    if (*path && (zn_model_open_draft(path, &s->draft_model, &cause) != ZN_OK ||
                  check_draft_model(model, s->draft_model, &cause) != ZN_OK))
        drop_draft_model(s, &cause);
    if (s->draft_model && !zn_model_is_drafter(s->draft_model)) return;
    s->drafters[0] = s->draft_model;
    if (allows_mtp && zn_model_has_mtp(model)) s->drafters[s->draft_model != NULL] = model;
}

/* Forced acceptance spoils every answer, so it must not linger in a file. */
static zn_status check_timing(const zn_settings *settings, zn_error *err) {
    double accept = zn_settings_real(settings, ZN_SET_TIMING_ACCEPT);
    if (accept == 0 ||
        (accept >= 1 && zn_settings_source(settings, ZN_SET_TIMING_ACCEPT) == ZN_FROM_FLAG))
        return ZN_OK;
    return zn_fail(err, ZN_BAD_ARGUMENT,
                   "speculation.timing_only_accept makes answers nonsense, so it takes 1 or more, "
                   "and only from -o on the command line; leave it out unless you are timing a "
                   "drafter");
}

zn_status zn_speculation_prepare(zn_speculation *s, zn_instance *target,
                                 const zn_settings *settings, bool is_dry_run, zn_error *err) {
    if (check_timing(settings, err) != ZN_OK) return ZN_BAD_ARGUMENT;
    if (s->draft_model && !zn_model_is_drafter(s->draft_model)) {
        zn_status st = open_draft(s, target, settings, is_dry_run, err);
        const zn_memory_set *crowded = target->demand.crowded;
        if (st != ZN_OK && (zn_host_is_cancelled() || (crowded && *crowded))) return st;
        if (st != ZN_OK) drop_draft_model(s, err);
    }
    const zn_model_graph *graph = target->graph;
    bool has_large_state = target->drafter ? graph->drafter.target_is_recurrent : graph->recurrent;
    uint32_t rows = zn_settings_integer(settings, ZN_SET_DRAFT_ROWS);
    bool has_drafter = target->drafter || s->draft.graph;
    s->ngram = zn_settings_integer(settings, ZN_SET_LOOKUP) &&
               !(has_drafter && zn_settings_real(settings, ZN_SET_TIMING_ACCEPT) > 0);
    if (!s->ngram && !has_drafter) return ZN_OK;
    target->demand.n_draft_rows = rows ? rows : ZN_MAX_DRAFTS;
    if (!rows && has_large_state) target->demand.n_draft_states = DRAFT_STATES;
    return zn_graph_add_short_head(target->graph,
                                   zn_settings_integer(settings, ZN_SET_DRAFT_VOCABULARY), err);
}

/* ---- Once it is loaded ---- */

/* Kernels come for 2, 4, 8 and 16 rows, so a measured cost rises in steps. */
static double extra_cost(const zn_backend *backend, uint32_t n_rows) {
    const uint32_t *measured = backend->step_percents, said = backend->info.row_percent;
    if (!measured[0]) return (n_rows - 1) * (said ? said : USUAL_ROW_PERCENT) / 100.0;
    uint32_t percent = 100;
    for (uint32_t i = 0; i < ZN_TIMED_STEPS && n_rows > (i ? 2U << i : 1); i++)
        if (measured[i] > percent) percent = measured[i];
    return (percent - 100) / (n_rows == 2 ? 300.0 : 100.0) + (n_rows - 1) * UNTIMED_ROW_COST;
}

/* Rows cost what they do on the slowest device. One that only embeds rows does not count, nor one
 * that the fit opened and then did not need. */
static zn_row_costs row_costs(const zn_deployment *d, const zn_model_graph *graph) {
    bool computes[ZN_PLACE_COUNT] = {0};
    for (uint32_t n = 0; n < graph->abi.n_nodes; n++)
        computes[d->places[n]] |= graph->nodes[n]->op != ZN_OP_EMBED;
    zn_row_costs costs = {.expert_byte = zn_expert_slowdown(d, graph)};
    for (uint32_t place = 0; place < ZN_PLACE_COUNT; place++)
        for (uint32_t n = 2; computes[place] && n <= ZN_MAX_STORING_ROWS; n++)
            costs.extra[n] = fmax(costs.extra[n], extra_cost(&d->backends[place], n));
    costs.beyond = costs.extra[ZN_MAX_STORING_ROWS] / (ZN_MAX_STORING_ROWS - 1);
    zn_log(ZN_LOG_DEBUG, "speculation", "steps of 4, 8 and 16 rows cost %.2f, %.2f and %.2f of one",
           1 + costs.extra[4], 1 + costs.extra[8], 1 + costs.extra[16]);
    return costs;
}

static double bytes_of(const zn_model_graph *graph, uint32_t stage) {
    const zn_traffic traffic = zn_graph_traffic(graph, stage);
    return (double)zn_traffic_of_weights(&traffic, 1);
}

/* These are the terms of a drafter that runs that stage once for each draft. */
static zn_drafter_terms terms_of(const zn_model_graph *graph, uint32_t stage,
                                 const zn_instance *target, const zn_settings *settings) {
    double share = bytes_of(graph, stage) / bytes_of(target->graph, ZN_MAIN_STAGE);
    return (zn_drafter_terms){.max_drafts = zn_settings_integer(settings, ZN_SET_DRAFT_TOKENS),
                              .round_cost = share + ROUND_COST};
}

/* A block drafts as far as it was trained to, unless a setting says less. */
static zn_drafter *create_trained(const zn_instance *target, const zn_settings *settings) {
    const zn_model_graph *graph = target->graph;
    const zn_store_shape *shape = &target->deployment.shape;
    const bool *is_spoiled = &target->drafter_is_spoiled;
    zn_drafter_terms terms =
        terms_of(graph, zn_graph_stage(graph, ZN_STAGE_DRAFT), target, settings);
    if (!graph->drafter.block)
        return zn_chain_drafter_create(&target->io, shape, terms, is_spoiled);
    uint32_t most = graph->drafter.block - !graph->drafter.first_row_drafts;
    if (most < terms.max_drafts ||
        zn_settings_source(settings, ZN_SET_DRAFT_TOKENS) == ZN_FROM_DEFAULT)
        terms.max_drafts = most;
    terms.start_cost = terms.round_cost;
    uint32_t markov = zn_graph_stage(graph, ZN_STAGE_MARKOV);
    terms.round_cost =
        markov == ZN_NONE ? 0 : bytes_of(graph, markov) / bytes_of(graph, ZN_MAIN_STAGE);
    return zn_block_drafter_create(&target->io, shape, terms, is_spoiled);
}

/* With a mean of 1 the planner chooses the drafts, which shows what a useless drafter costs. */
static void force_acceptance(zn_planner *planner, const zn_store_shape *shape, double mean) {
    zn_log(ZN_LOG_WARNING, "speculation",
           "acceptance is forced to %g tokens a round for timing, so answers are nonsense", mean);
    zn_planner_speculator(planner)->forced_acceptance = mean;
    for (uint32_t slot = 0; mean > 1 && slot < shape->n_sequences; slot++)
        zn_planner_force(planner, slot, ZN_MAX_DRAFTS);
}

zn_status zn_speculation_start(zn_speculation *s, const zn_instance *target,
                               const zn_settings *settings, zn_error *err) {
    const zn_store_shape *shape = &target->deployment.shape;
    if (shape->n_draft_rows == 0) return ZN_OK;
    const zn_row_costs costs = row_costs(&target->deployment, target->graph);
    zn_status st = zn_planner_create(&target->io, shape, &costs, &s->planner, err);
    /* Whoever turns the prefix cache off wants no request to depend on an earlier one. */
    bool remembers = target->demand.is_serving && target->demand.caches;
    uint32_t history = remembers ? zn_settings_integer(settings, ZN_SET_LOOKUP_HISTORY) : 0;
    if (st == ZN_OK && s->ngram)
        st = zn_planner_add(s->planner, zn_ngram_drafter_create(shape, history), err);
    if (st == ZN_OK && target->drafter)
        st = zn_planner_add(s->planner, create_trained(target, settings), err);
    if (st == ZN_OK && s->draft.graph) {
        zn_drafter_terms terms = terms_of(s->draft.graph, ZN_MAIN_STAGE, target, settings);
        zn_drafter *drafter = zn_model_drafter_create(
            s->draft.scheduler, s->draft.deployment.context, target->io.vocab_size, terms);
        st = zn_planner_add(s->planner, drafter, err);
    }
    double accept = zn_settings_real(settings, ZN_SET_TIMING_ACCEPT);
    if (accept > 0 && s->ngram)
        zn_log(ZN_LOG_WARNING, "speculation",
               "speculation.timing_only_accept does nothing with no drafter; give one to --draft");
    else if (st == ZN_OK && accept > 0)
        force_acceptance(s->planner, shape, accept);
    return st;
}

void zn_speculation_clear(zn_speculation *s) {
    zn_planner_destroy(s->planner);
    if (s->draft.profile) fputs("\nThe draft model:\n", stderr);
    zn_instance_clear(&s->draft);
    zn_model_close(s->draft_model);
    *s = (zn_speculation){0};
}
