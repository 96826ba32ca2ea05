/* The grammar matcher. It follows an answer through a grammar, and finds each token mask by walking
 * the vocabulary's tries. */
#include <stdlib.h>

#include "base/budget.h"
#include "grammar/automaton.h"
#include "grammar/token_index.h"
#include "zinc_error.h"

/* A mask is kept if its walk was at least so long. */
enum { N_KEPT_MASKS = 16, LONG_WALK = 2048, CACHE_BYTES = ZN_BUDGET(4 << 20) };

struct zn_matcher {
    zn_automaton automaton;
    const zn_token_tables *tables;
    uint32_t state; /* dead only after a failure */
    zn_buffer text;
    size_t shrink_at; /* bytes of the automaton */

    uint32_t kept_states[N_KEPT_MASKS], n_ever_kept;
    uint32_t *kept_masks;
};

zn_status zn_matcher_create(const zn_grammar *grammar, zn_rule root, const zn_token_index *index,
                            zn_matcher **out, zn_error *err) {
    *out = NULL;
    zn_status st = zn_grammar_check(grammar, err);
    if (st != ZN_OK) return st;
    if (!zn_rule_at(grammar, root)->live)
        return zn_fail(err, ZN_BAD_ARGUMENT, "no text fits the grammar; allow at least one answer");
    zn_matcher *m = calloc(1, sizeof *m);
    if (!m) return zn_out_of_memory(err);
    m->state = zn_automaton_start(&m->automaton, grammar, root);
    m->shrink_at = CACHE_BYTES;
    m->tables = zn_token_index_tables(index);
    if (m->tables) m->kept_masks = calloc(N_KEPT_MASKS, m->tables->n_words * sizeof(uint32_t));
    if (!m->state || !m->kept_masks) {
        zn_matcher_destroy(m);
        return zn_out_of_memory(err);
    }
    *out = m;
    return ZN_OK;
}

void zn_matcher_destroy(zn_matcher *m) {
    if (!m) return;
    zn_automaton_free(&m->automaton);
    zn_buffer_free(&m->text);
    free(m->kept_masks);
    free(m);
}

static void bound_cache(zn_matcher *m) {
    if (!m->state || zn_automaton_memory(&m->automaton) < m->shrink_at) return;
    m->state = zn_automaton_shrink(&m->automaton, m->state);
    m->shrink_at = CACHE_BYTES + 2 * zn_automaton_memory(&m->automaton);
    memset(m->kept_states, 0, sizeof m->kept_states);
}

bool zn_matcher_push(zn_matcher *m, const char *bytes, size_t size) {
    size_t before = m->text.size;
    zn_buffer_append(&m->text, bytes, size);
    uint32_t state = m->text.failed ? 0 : m->state;
    for (size_t i = 0; i < size && state; i++) {
        state = zn_automaton_step(&m->automaton, state, bytes[i]);
        if (state & ZN_TO_JUDGE)
            state = zn_automaton_judge(&m->automaton, state, (zn_str){m->text.data, before + i + 1},
                                       true);
    }
    if (state)
        m->state = state;
    else
        zn_buffer_truncate(&m->text, before);
    bound_cache(m);
    return state != 0;
}

/* The frame that waits for the end sorts first. */
bool zn_matcher_can_end(const zn_matcher *m) {
    size_t n;
    const zn_frame *frames = zn_frames_of(&m->automaton.states, m->state, &n);
    return n > 0 && frames[0].rule == ZN_NEVER;
}

bool zn_matcher_is_done(const zn_matcher *m) {
    return zn_matcher_can_end(m) &&
           zn_pool_size(&m->automaton.states, m->state) == sizeof(zn_frame);
}

/* ---- Masks ---- */

typedef struct {
    uint32_t *mask;
    char *token; /* the bytes on the way to a node, which follow the matcher's text */
    uint32_t length;
    bool judged; /* so the mask depends on more than the state */
} walk;

static void walk_trie(zn_matcher *m, const zn_buffer *trie, uint32_t from, walk *w) {
    const zn_trie_node *nodes = ZN_ITEMS(zn_trie_node, *trie);
    uint32_t states[ZN_MAX_TOKEN_BYTES + 1] = {from}, length = 0;
    for (uint32_t i = 0, n = from ? ZN_LENGTH(zn_trie_node, *trie) : 0; i < n; length++) {
        const zn_trie_node node = nodes[i];
        uint32_t state = zn_automaton_step(&m->automaton, states[node.depth], node.byte);
        w->token[node.depth] = (char)node.byte;
        if (state & ZN_TO_JUDGE) {
            zn_str text = {m->text.data, w->token + node.depth + 1 - m->text.data};
            state = zn_automaton_judge(&m->automaton, state, text, false);
            w->judged = true;
        }
        if (!state) {
            i = node.skip;
            continue;
        }
        states[node.depth + 1] = state;
        if (node.token >= 0) zn_mask_set(w->mask, node.token);
        i++;
    }
    w->length += length;
}

/* Starts the mask with the plain tokens that open strings take. Returns a state of the frames that
 * might take others. */
static uint32_t take_plain_by_length(zn_matcher *m, uint32_t *mask) {
    zn_automaton *a = &m->automaton;
    size_t n;
    const zn_frame *frames = zn_frames_of(&a->states, m->state, &n);
    uint32_t most = 0;
    for (size_t i = 0; i < n; i++) {
        uint32_t room = zn_text_plain_room(a->grammar, &frames[i]);
        if (room > most) most = room;
    }
    zn_mask_plain(m->tables, most, mask);
    if (most == 0) return m->state;
    for (size_t i = 0; i < n && most < ZN_MAX_TOKEN_BYTES; i++)
        if (!zn_text_plain_room(a->grammar, &frames[i])) zn_automaton_add(a, frames[i]);
    return zn_automaton_close(a);
}

static void add_controls(const zn_matcher *m, uint32_t *mask) {
    size_t n;
    const zn_frame *frames = zn_frames_of(&m->automaton.states, m->state, &n);
    for (const zn_frame *f = frames; f < frames + n; f++) {
        const zn_rule_node *node = zn_rule_at(m->automaton.grammar, f->rule);
        if (!node->markup) continue;
        zn_str text = node->words[0].text;
        zn_mask_controls(m->tables, (zn_str){text.data + f->at, text.size - f->at}, mask);
    }
}

/* Returns true if the mask is worth keeping. */
static bool build_mask(zn_matcher *m, uint32_t *mask) {
    size_t text_size = m->text.size;
    walk w = {.mask = mask, .token = zn_buffer_extend(&m->text, ZN_MAX_TOKEN_BYTES)};
    if (!w.token) return false;
    walk_trie(m, &m->tables->plain, take_plain_by_length(m, mask), &w);
    walk_trie(m, &m->tables->other, m->state, &w);
    zn_buffer_truncate(&m->text, text_size);
    add_controls(m, mask);
    zn_mask_complete(m->tables, zn_matcher_can_end(m), mask);
    return w.length >= LONG_WALK && !w.judged;
}

zn_status zn_matcher_mask(zn_matcher *m, uint32_t *mask, zn_error *err) {
    size_t n_words = m->tables->n_words;
    for (size_t i = 0; m->state && i < N_KEPT_MASKS; i++) {
        if (m->kept_states[i] != m->state) continue;
        memcpy(mask, m->kept_masks + i * n_words, n_words * sizeof *mask);
        return ZN_OK;
    }
    bool keep = build_mask(m, mask);
    if (!m->state || m->text.failed || zn_automaton_failed(&m->automaton))
        /* This is not ZN_NO_MEMORY, for which a server says to try again. */
        return zn_fail(err, ZN_FAILED,
                       "following the schema takes too much memory; use fewer alternatives or "
                       "simpler patterns");
    if (keep) {
        size_t place = m->n_ever_kept++ % N_KEPT_MASKS;
        m->kept_states[place] = m->state;
        memcpy(m->kept_masks + place * n_words, mask, n_words * sizeof *mask);
    }
    for (size_t i = 0; i < n_words; i++)
        if (mask[i]) return ZN_OK;
    return zn_fail(err, ZN_BAD_ARGUMENT,
                   "the model has no token for the next byte that the schema requires; leave rare "
                   "characters out of its keys and values");
}
