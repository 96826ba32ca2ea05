#include "text/reply.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/utf8.h"

typedef enum {
    OPENING, /* nothing but white space so far */
    HEADER,  /* of a Harmony message, whose channel decides what follows */
    REASONING,
    TEXT,
} section;

typedef struct {
    section from;
    const char *marker;
    section to;
} rule;

enum { MAX_RULES = 4 };

struct zn_markup {
    const char *sign; /* in the template's source */
    const char *reasoning_key;
    const char *opening; /* of reasoning, as the model writes it */
    section first;
    bool padded; /* the newlines around reasoning are layout */
    rule rules[MAX_RULES];
};

static const zn_markup markups[] = {
    {"<|channel|>", "thinking", "<|channel|>analysis<|message|>", OPENING,
     .rules = {{OPENING, "<|channel|>", HEADER},
               {HEADER, "<|message|>", TEXT},
               {REASONING, "<|end|>", HEADER},
               {TEXT, "<|end|>", HEADER}}},
    {"<|channel>",
     "reasoning_content",
     "<|channel>thought\n",
     TEXT,
     true,
     {{TEXT, "<|channel>thought", REASONING},
      {REASONING, "<channel|>", TEXT},
      {TEXT, "<channel|>", TEXT}}},
    {"[THINK]",
     "reasoning_content",
     "[THINK]",
     OPENING,
     true,
     {{OPENING, "[THINK]", REASONING}, {REASONING, "[/THINK]", TEXT}}},
    /* Any other template: fine-tunes think without their template knowing. */
    {"",
     "reasoning_content",
     "<think>\n",
     OPENING,
     true,
     {{OPENING, "<think>", REASONING}, {REASONING, "</think>", TEXT}}},
};

static const zn_markup no_markup = {.first = TEXT};

static bool contains(zn_str text, const char *word) {
    return memmem(text.data, text.size, word, strlen(word)) != NULL;
}

const zn_markup *zn_markup_of(zn_str source) {
    size_t i = 0;
    while (i + 1 < ZN_COUNT(markups) && !contains(source, markups[i].sign)) i++;
    return &markups[i];
}

const char *zn_markup_reasoning_key(const zn_markup *markup) {
    return markup->reasoning_key;
}

const char *zn_markup_opening(const zn_markup *markup) {
    return markup->opening;
}

zn_reply_start zn_markup_start(const zn_markup *markup, zn_str prompt) {
    while (prompt.size > 0 && isspace((uint8_t)prompt.data[prompt.size - 1])) prompt.size--;
    for (const rule *r = markup->rules; r < markup->rules + MAX_RULES && r->marker; r++) {
        size_t length = strlen(r->marker);
        if (r->to == REASONING && length <= prompt.size &&
            memcmp(prompt.data + prompt.size - length, r->marker, length) == 0)
            return ZN_REPLY_IN_REASONING;
    }
    return ZN_REPLY_AT_START;
}

struct zn_reply {
    const zn_vocab *vocab;
    const zn_markup *markup;
    zn_reply_options options;
    zn_utf8_stream stream;
    zn_buffer held;
    section section;
    bool skip_newlines;
    const char *stop;
    uint32_t n_reasoning;
};

zn_status zn_reply_open(const zn_vocab *vocab, const zn_markup *markup,
                        const zn_reply_options *options, zn_reply **out, zn_error *err) {
    zn_reply *reply = *out = calloc(1, sizeof *reply);
    if (!reply) return zn_out_of_memory(err);
    if (options->start == ZN_REPLY_RAW) markup = &no_markup;
    *reply = (zn_reply){.vocab = vocab, .markup = markup, .options = *options};
    reply->skip_newlines = options->start == ZN_REPLY_IN_REASONING;
    reply->section = options->start == ZN_REPLY_IN_TEXT ? TEXT : markup->first;
    if (options->start == ZN_REPLY_IN_REASONING) reply->section = REASONING;
    return ZN_OK;
}

void zn_reply_destroy(zn_reply *reply) {
    if (!reply) return;
    zn_buffer_free(&reply->held);
    free(reply);
}

/* The first place in the held text where a marker or a stop is, or may yet turn out to be. */
typedef struct {
    size_t at;
    const rule *rule;
    const char *stop;
} match;

static match find_match(const zn_reply *reply, bool ended) {
    const zn_str held = zn_buffer_str(&reply->held);
    const rule *rules = reply->markup->rules;
    size_t n_stops = reply->section == TEXT ? reply->options.n_stops : 0;
    for (size_t at = 0; at < held.size; at++) {
        bool undecided = false;
        for (size_t i = 0; i < MAX_RULES + n_stops; i++) {
            const rule *r = i < MAX_RULES ? &rules[i] : NULL;
            const char *word = r ? r->marker : reply->options.stops[i - MAX_RULES];
            if (!word || *word != held.data[at] || (r && r->from != reply->section)) continue;
            size_t length = strlen(word), left = held.size - at;
            if (memcmp(held.data + at, word, length < left ? length : left) != 0) continue;
            if (length <= left) return (match){at, r, r ? NULL : word};
            undecided = !ended;
        }
        if (undecided) return (match){.at = at};
    }
    return (match){.at = held.size};
}

static void drop(zn_reply *reply, size_t size) {
    if (size == 0) return;
    memmove(reply->held.data, reply->held.data + size, reply->held.size - size);
    zn_buffer_truncate(&reply->held, reply->held.size - size);
}

static void give(const zn_reply *reply, size_t size) {
    zn_part part = reply->section == REASONING ? ZN_PART_REASONING : ZN_PART_TEXT;
    if (size > 0) reply->options.on_part(reply->options.user, part, reply->held.data, size);
}

static void follow(zn_reply *reply, match m) {
    bool thinks = reply->section == HEADER &&
                  contains((zn_str){zn_buffer_str(&reply->held).data, m.at}, "analysis");
    reply->section = thinks ? REASONING : m.rule->to;
    reply->skip_newlines = reply->markup->padded && m.rule->from != m.rule->to;
    drop(reply, m.at + strlen(m.rule->marker));
}

/* Returns whether the section changed, so that the rest of the held text needs another look. */
static bool advance(zn_reply *reply, bool ended) {
    if (reply->skip_newlines) drop(reply, strspn(zn_buffer_str(&reply->held).data, "\n"));
    if (reply->held.size == 0) return false;
    reply->skip_newlines = false;
    match m = find_match(reply, ended);
    const char *held = reply->held.data;
    if (reply->section == OPENING && (m.at > strspn(held, " \t\r\n") || (ended && !m.rule))) {
        reply->section = TEXT;
        return true;
    }
    size_t size = m.at;
    if (reply->section == REASONING && reply->markup->padded)
        while (size > 0 && held[size - 1] == '\n') size--;
    if (reply->section == OPENING || reply->section == HEADER) size = 0;
    give(reply, size);
    if (m.rule)
        follow(reply, m);
    else
        drop(reply, size);
    reply->stop = m.stop;
    return m.rule != NULL;
}

/* A control token has no text, unless it begins a marker that counts here. */
static zn_str piece_of(const zn_reply *reply, int32_t token) {
    const rule *rules = reply->markup->rules;
    zn_str name = zn_vocab_text(reply->vocab, token);
    if (zn_vocab_type(reply->vocab, token) == ZN_TOKEN_CONTROL)
        for (const rule *r = rules; r < rules + MAX_RULES && r->marker; r++)
            if (r->from == reply->section && name.size <= strlen(r->marker) &&
                memcmp(r->marker, name.data, name.size) == 0)
                return name;
    return zn_vocab_piece(reply->vocab, token);
}

void zn_reply_push(zn_reply *reply, int32_t token) {
    if (reply->stop) return;
    bool was_reasoning = reply->section == REASONING;
    zn_utf8_stream_push(&reply->stream, piece_of(reply, token), &reply->held);
    while (advance(reply, false)) continue;
    reply->n_reasoning += was_reasoning || reply->section == REASONING;
}

zn_status zn_reply_finish(zn_reply *reply, zn_error *err) {
    zn_utf8_stream_flush(&reply->stream, &reply->held);
    while (!reply->stop && advance(reply, true)) continue;
    return reply->held.failed ? zn_out_of_memory(err) : ZN_OK;
}

const char *zn_reply_stop(const zn_reply *reply) {
    return reply->stop;
}

uint32_t zn_reply_reasoning_tokens(const zn_reply *reply) {
    return reply->n_reasoning;
}
