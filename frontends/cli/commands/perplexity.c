/* zinc perplexity: measures perplexity on a text, and the KL divergence from the reference. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "commands.h"
#include "common.h"

typedef struct {
    zn_model *model;
    zn_engine *engine, *reference; /* the reference only with --against */
    uint32_t vocab_size;
    zn_tokens text, opening; /* the opening is BOS, or nothing */

    int32_t *passage; /* the tokens being scored */
    uint32_t n_passage;
    float *kept; /* the reference's latest step, until the engine has caught up with it */
    uint32_t kept_from, kept_until; /* positions */

    uint64_t n_scored, n_compared, n_agreeing;
    double surprise, divergence; /* sums, in nats */
} meter;

/* ---- Arithmetic ---- */

static uint32_t arg_max(const float *row, uint32_t n) {
    uint32_t best = 0;
    for (uint32_t i = 1; i < n; i++)
        if (row[i] > row[best]) best = i;
    return best;
}

static double log_sum_exp(const float *row, uint32_t n) {
    double max = row[arg_max(row, n)], sum = 0;
    for (uint32_t i = 0; i < n; i++) sum += exp(row[i] - max);
    return max + log(sum);
}

/* Returns the KL divergence KL(p || q), from logits. */
static double divergence(const float *p, const float *q, uint32_t n) {
    double p_total = log_sum_exp(p, n), q_total = log_sum_exp(q, n), sum = 0;
    for (uint32_t i = 0; i < n; i++)
        sum += exp(p[i] - p_total) * ((p[i] - p_total) - (q[i] - q_total));
    return sum;
}

static void keep_rows(void *user, uint32_t position, uint32_t n_rows, const float *logits) {
    meter *m = user;
    memcpy(m->kept, logits, (size_t)n_rows * m->vocab_size * sizeof *logits);
    m->kept_from = position;
    m->kept_until = position + n_rows;
}

static void score_row(meter *m, uint32_t position, const float *row) {
    if (position + 1 < m->n_passage) {
        m->surprise += log_sum_exp(row, m->vocab_size) - row[m->passage[position + 1]];
        m->n_scored++;
    }
    if (!m->reference) return;
    const float *want = m->kept + (size_t)(position - m->kept_from) * m->vocab_size;
    m->divergence += divergence(want, row, m->vocab_size);
    m->n_agreeing += arg_max(want, m->vocab_size) == arg_max(row, m->vocab_size);
    m->n_compared++;
}

static void score_rows(void *user, uint32_t position, uint32_t n_rows, const float *logits) {
    meter *m = user;
    for (size_t i = 0; i < n_rows; i++) score_row(m, position + i, logits + i * m->vocab_size);
    zn_progress("Scoring", m->n_scored, m->text.count);
}

/* ---- Running ---- */

/* A step of the reference covers whole steps of the engine, so one is all that needs keeping. */
static zn_status score_passage(meter *m, zn_error *err) {
    zn_request request = {
        .tokens = m->passage, .n_tokens = m->n_passage, .on_logits = score_rows, .user = m};
    zn_status st = zn_engine_start(m->engine, 0, &request, err);
    request.on_logits = keep_rows;
    m->kept_until = 0;
    if (st == ZN_OK && m->reference) st = zn_engine_start(m->reference, 0, &request, err);
    while (st == ZN_OK && zn_engine_busy(m->engine)) {
        if (m->reference && zn_engine_result(m->engine, 0)->n_read == m->kept_until)
            st = cli_step(m->reference, 1, err);
        if (st == ZN_OK) st = cli_step(m->engine, 1, err);
    }
    return st;
}

/* A text longer than the context is cut into passages, each of which opens as the text does. */
static zn_status score_text(meter *m, zn_error *err) {
    uint32_t context = zn_engine_describe(m->engine).context;
    m->passage = malloc(context * sizeof *m->passage);
    if (!m->passage) return zn_out_of_memory(err);
    zn_status st = ZN_OK;
    for (uint32_t next = m->opening.count; next < m->text.count && st == ZN_OK;) {
        for (m->n_passage = 0; m->n_passage < m->opening.count; m->n_passage++)
            m->passage[m->n_passage] = m->opening.ids[m->n_passage];
        while (m->n_passage < context && next < m->text.count)
            m->passage[m->n_passage++] = m->text.ids[next++];
        st = score_passage(m, err);
    }
    zn_progress_clear();
    return st;
}

static zn_status open_reference(meter *m, const zn_settings *user, uint32_t chunk, zn_error *err) {
    uint32_t context = zn_engine_describe(m->engine).context;
    /* Its results are the same in steps of any size, and large ones are far faster. */
    if (chunk < CLI_DEFAULT_CHUNK) chunk *= CLI_DEFAULT_CHUNK / chunk;
    char context_text[16];
    snprintf(context_text, sizeof context_text, "%u", context);
    const char *const choices[][2] = {{"backend.name", "cpu"},
                                      {"cpu.reference", "1"},
                                      {"model.kv_type", "f32"},
                                      {"model.kv_quant", "0"},
                                      {"model.context", context_text},
                                      {"backend.threads", zn_settings_text(user, ZN_SET_THREADS)}};
    zn_settings *settings;
    zn_status st = zn_settings_create(&settings, err);
    for (size_t i = 0; i < sizeof choices / sizeof *choices && st == ZN_OK; i++)
        st = zn_settings_set(settings, choices[i][0], choices[i][1], ZN_FROM_FLAG, err);
    const zn_engine_options options = {.step_tokens = chunk, .all_logits = true};
    if (st == ZN_OK) st = zn_engine_open(m->model, settings, &options, &m->reference, err);
    zn_settings_destroy(settings);
    if (st != ZN_OK) return st;
    m->kept = malloc((size_t)(chunk < context ? chunk : context) * m->vocab_size * sizeof *m->kept);
    return m->kept ? ZN_OK : zn_out_of_memory(err);
}

static zn_status read_text(meter *m, const char *path, zn_error *err) {
    zn_codec *codec = NULL;
    zn_buffer text = {0};
    zn_status st = cli_read_text(path, &text, err);
    if (st == ZN_OK) st = zn_codec_open(m->model, &codec, err);
    if (st == ZN_OK) st = zn_codec_encode(codec, text.data, text.size, &m->text, err);
    if (st == ZN_OK) st = zn_codec_encode(codec, "", 0, &m->opening, err);
    zn_codec_close(codec);
    zn_buffer_free(&text);
    if (st != ZN_OK || m->text.count >= 2) return st;
    return zn_fail(err, ZN_BAD_FILE, "%s has fewer than two tokens; give a longer text", path);
}

static zn_status print_result(const meter *m, bool as_json, zn_error *err) {
    double perplexity = exp(m->surprise / (double)m->n_scored);
    double mean_kl = m->reference ? m->divergence / (double)m->n_compared : 0;
    double top1 = m->reference ? (double)m->n_agreeing / (double)m->n_compared : 0;
    if (!isfinite(perplexity + mean_kl))
        return zn_fail(err, ZN_FAILED,
                       "the logits are not finite; the model file may be damaged, or try "
                       "--kv-type f32 or another backend");
    if (!as_json) {
        printf("perplexity %.4f over %u tokens\n", perplexity, m->text.count);
        if (m->reference) printf("mean KL %.6f\ntop-1 agreement %.2f%%\n", mean_kl, 100 * top1);
        return ZN_OK;
    }
    zn_engine_info info = zn_engine_describe(m->engine);
    json_t *result = json_pack(
        "{s:f, s:I, s:o, s:o}", "perplexity", perplexity, "tokens", (json_int_t)m->text.count,
        "backend", zn_json_lossy_text(info.backend), "device", zn_json_lossy_text(info.device));
    if (m->reference) {
        result = zn_json_with(result, "mean_kl", json_real(mean_kl));
        result = zn_json_with(result, "top1_agreement", json_real(top1));
    }
    return cli_print_json(result, err);
}

static zn_status measure(meter *m, const cli_args *args, zn_error *err) {
    const char *path, *against = cli_value(args, "--against");
    if (against && strcmp(against, "reference") != 0)
        return zn_fail(err, ZN_BAD_ARGUMENT, "--against takes 'reference', not '%s'", against);
    zn_engine_options options = {
        .step_tokens = CLI_DEFAULT_CHUNK, .min_context = 2, .all_logits = true};
    zn_status st = cli_require(args, "--file", &path, err);
    if (st == ZN_OK) st = cli_number(args, "--chunk", 1, CLI_MAX_CHUNK, &options.step_tokens, err);
    if (st == ZN_OK) st = cli_open_model(args, &m->model, err);
    if (st == ZN_OK) st = read_text(m, path, err);
    if (st != ZN_OK) return st;

    m->vocab_size = zn_model_vocab_size(m->model);
    if (m->text.count < ZN_DEFAULT_CONTEXT) options.context = m->text.count;
    st = zn_engine_open(m->model, args->settings, &options, &m->engine, err);
    if (st == ZN_OK && against) st = open_reference(m, args->settings, options.step_tokens, err);
    if (st == ZN_OK) st = score_text(m, err);
    return st == ZN_OK ? print_result(m, cli_has(args, "--json"), err) : st;
}

static zn_status run_perplexity(const cli_args *args, zn_error *err) {
    meter m = {0};
    zn_status st = measure(&m, args, err);
    zn_engine_close(m.reference);
    zn_engine_close(m.engine);
    zn_model_close(m.model);
    free(m.text.ids);
    free(m.opening.ids);
    free(m.passage);
    free(m.kept);
    return st;
}

const cli_command cli_perplexity = {
    .name = "perplexity",
    .operands = "[MODEL]",
    .max_operands = 1,
    .summary = "Measure perplexity on a text, and error against the reference",
    .options = (const cli_option[]){{"--file", "FILE", "The text"},
                                    CLI_CHUNK_OPTION,
                                    {"--against", "reference",
                                     "Add mean KL and top-1 agreement with the scalar f32 path"},
                                    {"--json", NULL, "Print one JSON object"},
                                    {0}},
    .run = run_perplexity,
};
