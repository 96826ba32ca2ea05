/* Suffix matching with a weighted vote, for n-gram (prompt lookup) drafting. */
#include "speculative/ngram_matcher.h"

#include <math.h>
#include <string.h>

#include "zinc_error.h"

enum {
    PRIOR_TRIES = 6,
    MEMORY = 48, /* tries, after which the score is halved */
};

/* A match of at least that length goes on this often, before the text has shown otherwise. */
static const struct {
    uint32_t length;
    float chance;
} classes[ZN_MATCH_CLASSES] = {{3, 0.3f},  {4, 0.42f},  {6, 0.6f},
                               {8, 0.72f}, {12, 0.85f}, {20, 0.95f}};

static uint32_t class_of(uint32_t length) {
    uint32_t c = ZN_MATCH_CLASSES - 1;
    while (c > 0 && length < classes[c].length) c--;
    return c;
}

/* ---- Voting ---- */

typedef struct {
    int32_t token;   /* -1 if no match goes on */
    uint32_t length; /* of its longest match */
    float share;     /* of the votes */
} winner;

/* Where the text repeats closely, a match runs past its end, and later guesses copy earlier ones.
 */
static int32_t token_of(const zn_ngram_matcher *m, const zn_ngram_match *match, uint32_t ahead) {
    uint64_t distance = zn_ngram_match_distance(match);
    if (match->index == m->own && ahead >= distance) return m->guesses[ahead - distance];
    return zn_ngram_match_token(match, ahead);
}

/* A vote's weight is the cube of its match's length, so one long match beats many short ones. */
static winner vote(const zn_ngram_matcher *m, const zn_ngram_match *matches, uint32_t count,
                   uint32_t ahead) {
    winner tally[ZN_MAX_MATCHES], best = {.token = -1};
    uint32_t n_tokens = 0;
    float total = 0;
    for (const zn_ngram_match *match = matches; match < matches + count; match++) {
        int32_t token = token_of(m, match, ahead);
        if (token < 0) continue;
        uint32_t length = match->length + ahead, i = 0;
        while (i < n_tokens && tally[i].token != token) i++;
        if (i == n_tokens) tally[n_tokens++] = (winner){.token = token};
        float capped = length < ZN_LONG_MATCH ? (float)length : ZN_LONG_MATCH;
        total += capped * capped * capped;
        tally[i].share += capped * capped * capped;
        if (length > tally[i].length) tally[i].length = length;
        if (tally[i].share > best.share) best = tally[i];
    }
    if (total > 0) best.share /= total;
    return best;
}

/* Keeps the matches that have that token so far ahead, and returns their number. */
static uint32_t keep_agreeing(const zn_ngram_matcher *m, zn_ngram_match *matches, uint32_t count,
                              uint32_t ahead, int32_t token) {
    uint32_t kept = 0;
    for (uint32_t i = 0; i < count; i++)
        if (token_of(m, &matches[i], ahead) == token) matches[kept++] = matches[i];
    return kept;
}

static float chance_of(const zn_ngram_matcher *m, winner w) {
    uint32_t c = class_of(w.length);
    float record = (m->hits[c] + PRIOR_TRIES * classes[c].chance) / (m->tries[c] + PRIOR_TRIES);
    return fminf(w.share * record, 1);
}

uint32_t zn_ngram_matcher_merge(zn_ngram_matcher *m, const int32_t *drafts, uint32_t n_drafts,
                                float chance) {
    zn_ngram_match left[ZN_MAX_MATCHES];
    memcpy(left, m->matches, sizeof left);
    uint32_t n_left = m->n_matches, at = 0;
    for (; at < ZN_COUNT(m->guesses); at++) {
        const winner w = vote(m, left, n_left, at);
        float own = chance_of(m, w);
        if (at < n_drafts && w.token != drafts[at] && own > chance) n_drafts = at;
        if (at >= n_drafts && w.token < 0) break;
        m->guesses[at] = at < n_drafts ? drafts[at] : w.token;
        m->chances[at] = own;
        /* Where both make the same guess, it is wrong only if both are. */
        if (at < n_drafts)
            m->chances[at] = w.token == drafts[at] ? 1 - (1 - own) * (1 - chance) : chance;
        n_left = keep_agreeing(m, left, n_left, at, m->guesses[at]);
    }
    m->n_guesses = at;
    return n_drafts;
}

/* ---- Following the text ---- */

/* A try counts as its share of the votes, so a class's record is that of a unanimous vote. */
static void advance(zn_ngram_matcher *m, int32_t token) {
    const winner w = vote(m, m->matches, m->n_matches, 0);
    if (w.token >= 0) {
        uint32_t c = class_of(w.length);
        float kept = m->tries[c] < MEMORY ? 1 : 0.5f;
        m->tries[c] = kept * m->tries[c] + w.share;
        m->hits[c] = kept * m->hits[c] + (float)(w.token == token);
    }
    m->n_matches = keep_agreeing(m, m->matches, m->n_matches, 0, token);
    for (zn_ngram_match *match = m->matches; match < m->matches + m->n_matches; match++) {
        match->next++;
        match->length++;
    }
}

static void offer(zn_ngram_matcher *m, const zn_ngram_match *found) {
    zn_ngram_match *shortest = m->matches;
    for (zn_ngram_match *match = m->matches; match < m->matches + m->n_matches; match++) {
        if (match->index == found->index && match->next == found->next) return;
        if (match->length <= shortest->length) shortest = match;
    }
    if (m->n_matches < ZN_MAX_MATCHES)
        m->matches[m->n_matches++] = *found;
    else if (found->length > shortest->length)
        *shortest = *found;
}

static void search(zn_ngram_matcher *m, const zn_ngram_index *index, const int32_t *tokens) {
    zn_ngram_match found[ZN_MAX_MATCHES];
    uint32_t count = zn_ngram_index_find(index, &m->salt, tokens, m->n_seen, found);
    for (uint32_t i = 0; i < count; i++) offer(m, &found[i]);
}

void zn_ngram_matcher_begin(zn_ngram_matcher *m, const zn_content_hash *salt) {
    *m = (zn_ngram_matcher){.own = m->own, .history = m->history, .salt = *salt};
    zn_ngram_index_clear(m->own);
    zn_ngram_index_begin_text(m->own, salt);
}

void zn_ngram_matcher_follow(zn_ngram_matcher *m, const int32_t *tokens, uint32_t n_tokens,
                             uint32_t n_prompt) {
    while (m->n_seen < n_tokens) {
        int32_t token = tokens[m->n_seen++];
        advance(m, token);
        zn_ngram_index_append(m->own, token, true);
        if (m->n_seen < n_prompt) continue;
        search(m, m->own, tokens);
        if (m->history) search(m, m->history, tokens);
    }
    zn_ngram_matcher_merge(m, NULL, 0, 0);
}
