/* /metrics, in Prometheus's text format, and /stats, its plain numbers as JSON. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "request/fields.h"
#include "routes.h"

static void introduce(FILE *out, const char *name, const char *type, const char *help) {
    fprintf(out, "# HELP zinc_%s %s\n# TYPE zinc_%s %s\n", name, help, name, type);
}

typedef void number_visitor(void *user, const char *name, uint64_t value, const char *help);

static void visit_numbers(const srv_pool_report *report, number_visitor *visit, void *user) {
    const zn_engine_stats *e = &report->engine;
    const struct {
        const char *name;
        uint64_t value;
        const char *help;
    } numbers[] = {
        {"requests_running", e->n_running, "Requests in the batch."},
        {"requests_waiting", report->n_queued + e->n_waiting,
         "Requests that wait for a slot or for KV."},
        {"requests_paused", e->n_preempted, "Requests that gave up their KV to older ones."},
        {"kv_capacity_tokens", e->kv_tokens, "Tokens that the KV pool holds."},
        {"kv_used_tokens", e->kv_tokens_used, "Of those, held by running requests."},
        {"kv_cached_tokens", e->kv_tokens_cached, "Of those, held by the prefix cache alone."},
        {"kv_window_used_tokens", e->window_tokens_used,
         "Tokens of windowed layers' KV that running requests hold."},
        {"recurrent_used_states", e->recurrent_states_used,
         "Recurrent states that running requests hold."},
        {"cache_entries", e->n_cache_entries, "Prefixes in the cache."},
        {"cache_ram_bytes", e->cache_ram_bytes, "RAM that holds prefixes which left the pool."},
        {"requests_total", e->requests, "Requests that began to run."},
        {"cache_hits_total", e->cache_hits, "Requests that reused a prefix."},
        {"prompt_tokens_total", e->prompt_tokens, "Tokens of prompts, cached or not."},
        {"cached_tokens_total", e->reused_tokens, "Tokens of prompts that came from the cache."},
        {"generated_tokens_total", e->generated_tokens, "Tokens generated."},
        {"steps_total", e->steps, "Batches run."},
        {"pauses_total", e->preemptions, "Times that a request was preempted."},
        {"cache_spilled_bytes_total", e->spilled_bytes, "State moved from the pool to RAM."},
        {"cache_restored_bytes_total", e->restored_bytes, "State moved back."},
        {"disk_cache_pending_writes", e->n_disk_writes,
         "Prefixes that have yet to reach the disk."},
        {"disk_cache_written_bytes_total", e->disk_written_bytes, "State written to the disk."},
        {"disk_cache_read_bytes_total", e->disk_read_bytes, "State restored from the disk."},
        {"expert_uses_total", e->experts.uses,
         "Choices of an expert, in layers with an expert cache."},
        {"expert_hits_total", e->experts.hits, "Of those, the ones that were in the cache."},
        {"expert_cpu_uses_total", e->experts.cpu_uses,
         "Of the others, those that the CPU computed."},
        {"expert_uploads_total", e->experts.uploads, "Experts sent to the GPU since loading."},
        {"expert_upload_bytes_total", e->experts.upload_bytes, "Their bytes."},
    };
    for (size_t i = 0; i < SRV_COUNT(numbers); i++)
        visit(user, numbers[i].name, numbers[i].value, numbers[i].help);
}

static void add_number(void *user, const char *name, uint64_t value, const char *help) {
    (void)help;
    json_t **object = user;
    *object = zn_json_with(*object, name, json_integer((json_int_t)value));
}

bool srv_stats(srv_exchange *x, srv_fault *fault) {
    srv_pool_report report = srv_pool_look(x->server->pool);
    json_t *stats = json_object();
    visit_numbers(&report, add_number, &stats);
    return srv_respond_json(x, 200, stats, fault);
}

static void write_number(void *out, const char *name, uint64_t value, const char *help) {
    introduce(out, name, strstr(name, "_total") ? "counter" : "gauge", help);
    fprintf(out, "zinc_%s %" PRIu64 "\n", name, value);
}

static void write_drafts(FILE *out, const zn_draft_counts *counts) {
    static const char *const drafters[] = {
        [ZN_DRAFTER_NGRAM] = "lookup", [ZN_DRAFTER_MTP] = "mtp", [ZN_DRAFTER_MODEL] = "model"};
    introduce(out, "drafted_tokens_total", "counter", "Tokens guessed, by drafter.");
    for (size_t i = 0; i < SRV_COUNT(drafters); i++)
        fprintf(out, "zinc_drafted_tokens_total{drafter=\"%s\"} %" PRIu64 "\n", drafters[i],
                counts[i].drafted);
    introduce(out, "accepted_tokens_total", "counter", "Of those, the ones that were right.");
    for (size_t i = 0; i < SRV_COUNT(drafters); i++)
        fprintf(out, "zinc_accepted_tokens_total{drafter=\"%s\"} %" PRIu64 "\n", drafters[i],
                counts[i].accepted);
}

static void write_histogram(FILE *out, const char *name, const srv_histogram *h, const char *help) {
    introduce(out, name, "histogram", help);
    for (int i = 0; i < SRV_BUCKETS; i++)
        fprintf(out, "zinc_%s_bucket{le=\"%g\"} %" PRIu64 "\n", name, srv_bucket_bound(i),
                h->buckets[i]);
    fprintf(out, "zinc_%s_bucket{le=\"+Inf\"} %" PRIu64 "\n", name, h->count);
    fprintf(out, "zinc_%s_sum %.6f\nzinc_%s_count %" PRIu64 "\n", name, h->sum, name, h->count);
}

bool srv_metrics(srv_exchange *x, srv_fault *fault) {
    srv_pool_report report = srv_pool_look(x->server->pool);
    char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    if (!out) return srv_out_of_memory(fault);
    visit_numbers(&report, write_number, out);
    write_drafts(out, report.engine.drafts);
    write_histogram(out, "time_to_first_token_seconds", &report.first_token,
                    "From joining the queue to the first token.");
    write_histogram(out, "request_duration_seconds", &report.whole,
                    "From joining the queue to the last token.");
    introduce(out, "http_responses_total", "counter", "Responses, by status.");
    for (unsigned status = 0; status < SRV_STATUS_LIMIT; status++) {
        unsigned long long count = x->server->n_responses[status];
        if (count) fprintf(out, "zinc_http_responses_total{status=\"%u\"} %llu\n", status, count);
    }
    if (fclose(out) == 0)
        return srv_respond_text(x, "text/plain; version=0.0.4; charset=utf-8", text, fault);
    free(text);
    return srv_out_of_memory(fault);
}
