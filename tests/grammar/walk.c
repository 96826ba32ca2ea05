/* walk MODEL: answers each line of JSON on its input with one on its output.
 *
 *   schema, syntax, lenient, object_only   as for zn_rule_schema
 *   suffix   a literal that follows the value
 *   texts    are pushed; each is "whole", "part" or "refused"
 *   masks    are pushed; each gives the ids of the tokens that may follow
 *   walks    so many seeded random answers under the mask; null for one that is too long
 *   checks   at one step in so many, the mask is compared with a push of every token
 *
 * It also says how long each of the walks' masks took, for bench/engine/masks.py. */
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

#include "chat/template.h"
#include "grammar/grammar.h"
#include "text/vocab.h"
#include "zinc_buffer.h"
#include "zinc_chat.h"

enum { MAX_STEPS = 600 };

typedef struct {
    zn_codec *codec;
    zn_chat_template *template;
    const zn_token_index *index;
    int32_t n_tokens, *allowed;
    uint32_t *mask;
    zn_grammar *grammar;
    zn_rule root;
    uint64_t n_draws;
    json_t *seconds;
    zn_error err;
} walker;

static void require(walker *w, bool holds, const char *text) {
    if (holds) return;
    fprintf(stderr, "%s, after: %s\n", w->err.message, text);
    abort();
}

static uint32_t draw(walker *w, uint32_t below) {
    require(w, below > 0, "an empty mask");
    return zn_random(1, w->n_draws++) % below;
}

static zn_str spell(const walker *w, int32_t token) {
    zn_str text;
    text.data = zn_codec_spell(w->codec, token, &text.size);
    return text;
}

/* NULL if the text does not fit. */
static zn_matcher *matcher_after(walker *w, zn_str text) {
    zn_matcher *m;
    require(w, zn_matcher_create(w->grammar, w->root, w->index, &m, &w->err) == ZN_OK, "");
    if (zn_matcher_push(m, text.data, text.size)) return m;
    zn_matcher_destroy(m);
    return NULL;
}

static bool allows(const walker *w, int32_t token) {
    return w->mask[token / 32] >> token % 32 & 1;
}

static uint32_t list_allowed(walker *w) {
    uint32_t n = 0;
    for (int32_t token = 0; token < w->n_tokens; token++)
        if (allows(w, token)) w->allowed[n++] = token;
    return n;
}

static void check_mask(walker *w, zn_str text) {
    zn_matcher *m = matcher_after(w, text);
    for (int32_t token = 0; token < w->n_tokens; token++) {
        zn_str bytes = spell(w, token);
        bool is_end = zn_chat_template_is_end(w->template, token);
        bool fits = is_end ? zn_matcher_can_end(m) : zn_matcher_push(m, bytes.data, bytes.size);
        bool is_control = zn_vocab_type(w->codec->vocab, token) == ZN_TOKEN_CONTROL;
        if (allows(w, token) != fits && (is_end || !is_control || !fits))
            require(w, zn_fail(&w->err, ZN_OK, "the mask is wrong about token %d", token),
                    text.data);
        if (!fits || is_end) continue;
        zn_matcher_destroy(m);
        m = matcher_after(w, text);
    }
    zn_matcher_destroy(m);
}

/* As random weights would, or now and then one that may close something. */
static int32_t choose(walker *w, uint32_t n_allowed) {
    int32_t token = w->allowed[draw(w, n_allowed)];
    for (uint32_t tries = draw(w, 4) ? 0 : n_allowed; tries > 0; tries--) {
        int32_t other = w->allowed[draw(w, n_allowed)];
        zn_str text = spell(w, other);
        if (text.size == 0 || strchr("\"]}>:\n", text.data[text.size - 1])) return other;
    }
    return token;
}

static json_t *walk(walker *w, uint32_t checks) {
    zn_matcher *m = matcher_after(w, zn_str_of(""));
    zn_buffer text = {0};
    json_t *result = NULL;
    for (int step = 0; !result && step < MAX_STEPS; step++) {
        zn_str so_far = zn_buffer_str(&text);
        double start = zn_clock_seconds();
        require(w, zn_matcher_mask(m, w->mask, &w->err) == ZN_OK, so_far.data);
        json_array_append_new(w->seconds, json_real(zn_clock_seconds() - start));
        if (checks && draw(w, checks) == 0) check_mask(w, so_far);
        int32_t token = choose(w, list_allowed(w));
        zn_str bytes = spell(w, token);
        bool is_end = zn_chat_template_is_end(w->template, token);
        zn_error_set(&w->err, "token %d should not have been allowed", token);
        require(w, is_end || !zn_matcher_is_done(m), so_far.data);
        if (is_end) result = json_stringn(so_far.data, so_far.size); /* NULL unless it is UTF-8 */
        require(w, is_end ? result != NULL : zn_matcher_push(m, bytes.data, bytes.size),
                so_far.data);
        zn_buffer_append(&text, bytes.data, bytes.size);
    }
    zn_buffer_free(&text);
    zn_matcher_destroy(m);
    return result ? result : json_null();
}

static json_t *try_text(walker *w, const json_t *text, bool wants_mask) {
    zn_matcher *m = matcher_after(w, (zn_str){json_string_value(text), json_string_length(text)});
    json_t *result = m && wants_mask ? json_array()
                                     : json_string(!m                      ? "refused"
                                                   : zn_matcher_can_end(m) ? "whole"
                                                                           : "part");
    if (m && wants_mask) {
        require(w, zn_matcher_mask(m, w->mask, &w->err) == ZN_OK, json_string_value(text));
        for (uint32_t i = 0, n = list_allowed(w); i < n; i++)
            json_array_append_new(result, json_integer(w->allowed[i]));
    }
    zn_matcher_destroy(m);
    return result;
}

static json_t *try_texts(walker *w, const json_t *texts, bool wants_masks) {
    json_t *results = json_array();
    for (size_t i = 0; i < json_array_size(texts); i++)
        json_array_append_new(results, try_text(w, json_array_get(texts, i), wants_masks));
    return results;
}

static json_t *answer(walker *w, const json_t *request) {
    const zn_schema_options options = {json_integer_value(json_object_get(request, "syntax")),
                                       json_is_true(json_object_get(request, "lenient")),
                                       json_is_true(json_object_get(request, "object_only"))};
    const char *suffix = json_string_value(json_object_get(request, "suffix"));
    zn_rule parts[2];
    parts[0] = zn_rule_schema(w->grammar, json_object_get(request, "schema"), options);
    parts[1] = zn_rule_literal(w->grammar, suffix ? suffix : "");
    w->root = zn_rule_sequence(w->grammar, parts, 2);
    if (zn_grammar_check(w->grammar, &w->err) != ZN_OK)
        return json_pack("{ss}", "error", w->err.message);
    json_t *walks = json_array();
    w->seconds = json_array();
    w->n_draws = 0;
    for (json_int_t i = json_integer_value(json_object_get(request, "walks")); i > 0; i--)
        json_array_append_new(walks,
                              walk(w, json_integer_value(json_object_get(request, "checks"))));
    return json_pack("{ss?sosososo}", "loosened", zn_grammar_loosened(w->grammar), "walks", walks,
                     "seconds", w->seconds, "texts",
                     try_texts(w, json_object_get(request, "texts"), false), "masks",
                     try_texts(w, json_object_get(request, "masks"), true));
}

int main(int argc, char **argv) {
    walker w = {0};
    zn_model *model;
    if (argc != 2) return 2;
    require(&w, zn_model_open(argv[1], &model, &w.err) == ZN_OK, "");
    require(&w, zn_codec_open(model, &w.codec, &w.err) == ZN_OK, "");
    require(&w, zn_chat_template_open(w.codec, &w.template, &w.err) == ZN_OK, "");
    require(&w, zn_chat_template_index(w.template, &w.index, &w.err) == ZN_OK, "");
    w.n_tokens = (int32_t)zn_model_vocab_size(model);
    w.mask = calloc((w.n_tokens + 31) / 32, sizeof *w.mask);
    w.allowed = calloc(w.n_tokens, sizeof *w.allowed);
    for (json_t *request;
         (request = json_loadf(stdin, JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, NULL));) {
        require(&w, zn_grammar_create(&w.grammar, &w.err) == ZN_OK, "");
        json_t *reply = answer(&w, request);
        json_dumpf(reply, stdout, JSON_ENSURE_ASCII);
        puts("");
        fflush(stdout);
        json_decref(reply);
        json_decref(request);
        zn_grammar_destroy(w.grammar);
    }
    free(w.mask);
    free(w.allowed);
    zn_chat_template_close(w.template);
    zn_codec_close(w.codec);
    zn_model_close(model);
    return 0;
}
