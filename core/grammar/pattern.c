/* Turns a regular expression into a DFA by subset construction: each state is a set of the
 * NFA's. */
#include <stdlib.h>

#include "grammar/dfa.h"
#include "grammar/nfa.h"
#include "grammar/rules.h"

/* A set is a word of these flags, then its states in rising order. */
enum { AT_START = 1, MATCHED = 2 };

typedef struct {
    const zn_nfa_state *states;
    const zn_code_span *spans;
    bool anchored;            /* a match starts at the first character, even with no ^ */
    uint32_t *visits, visit;  /* for each state, the number of the last search that reached it */
    uint32_t *found, n_found; /* by this search */
} subsets;

static void begin_search(subsets *s) {
    s->visit++;
    s->n_found = 0;
}

static void reach(subsets *s, uint32_t state) {
    if (s->visits[state] == s->visit) return;
    s->visits[state] = s->visit;
    s->found[s->n_found++] = state;
}

/* Goes as far as it can without a character. It returns true if that is to a match. */
static bool spread(subsets *s, bool at_start, bool at_end) {
    for (uint32_t i = 0; i < s->n_found; i++) {
        const zn_nfa_state *state = &s->states[s->found[i]];
        if (state->kind == ZN_NFA_MATCH) return true;
        if (state->kind == ZN_NFA_SET || (state->kind == ZN_NFA_AT_START && !at_start) ||
            (state->kind == ZN_NFA_AT_END && !at_end))
            continue;
        if (state->next) reach(s, state->next);
        if (state->other) reach(s, state->other);
    }
    return false;
}

static int compare_states(const void *a, const void *b) {
    return (int)*(const uint32_t *)a - (int)*(const uint32_t *)b;
}

/* After a match nothing else matters. */
static void write_set(subsets *s, bool matched, bool at_start, zn_buffer *out) {
    uint32_t flags = matched || spread(s, at_start, false) ? MATCHED : at_start, n = 0;
    for (uint32_t i = 0; i < s->n_found && flags != MATCHED; i++) {
        zn_nfa_kind kind = s->states[s->found[i]].kind;
        if (kind == ZN_NFA_SET || kind == ZN_NFA_AT_END) s->found[n++] = s->found[i];
    }
    if (flags == 0 && n == 0) return;
    qsort(s->found, n, sizeof *s->found, compare_states);
    zn_buffer_append(out, &flags, sizeof flags);
    zn_buffer_append(out, s->found, n * sizeof *s->found);
}

static size_t next_set(void *user, zn_str state, uint32_t code, zn_buffer *out) {
    subsets *s = user;
    const uint32_t *set = (const void *)state.data;
    size_t work = state.size / sizeof *set;
    begin_search(s);
    for (size_t i = 1; i < state.size / sizeof *set; i++) {
        const zn_nfa_state *from = &s->states[set[i]];
        for (uint32_t j = from->first_span; j < from->first_span + from->n_spans; j++)
            if (code >= s->spans[j].first && code < s->spans[j].end) reach(s, from->next);
        work += from->n_spans;
    }
    if (!s->anchored) reach(s, 0);
    write_set(s, set[0] == MATCHED, false, out);
    return work + s->n_found + out->size;
}

static bool set_accepts(void *user, zn_str state) {
    subsets *s = user;
    const uint32_t *set = (const void *)state.data;
    begin_search(s);
    for (size_t i = 1; i < state.size / sizeof *set; i++) reach(s, set[i]);
    return set[0] == MATCHED || spread(s, set[0] == AT_START, true);
}

static const zn_dfa *determinise(zn_grammar *g, const zn_nfa *nfa, bool anchored) {
    size_t n = ZN_LENGTH(zn_nfa_state, nfa->states);
    subsets s = {.states = ZN_ITEMS(zn_nfa_state, nfa->states),
                 .spans = ZN_ITEMS(zn_code_span, nfa->spans),
                 .anchored = anchored,
                 .visits = calloc(2 * n, sizeof(uint32_t))};
    if (!s.visits) {
        zn_grammar_out_of_memory(g);
        return NULL;
    }
    s.found = s.visits + n;
    zn_buffer start = {0};
    begin_search(&s);
    reach(&s, 0);
    write_set(&s, false, true, &start);
    const zn_dfa *dfa =
        zn_dfa_explore(g, &(zn_dfa_source){.start = zn_buffer_str(&start),
                                           .cuts = ZN_ITEMS(uint32_t, nfa->spans),
                                           .n_cuts = ZN_LENGTH(uint32_t, nfa->spans),
                                           .next = next_set,
                                           .accepts = set_accepts,
                                           .user = &s});
    zn_buffer_free(&start);
    free(s.visits);
    return dfa;
}

static bool take(zn_str *text, const char *prefix) {
    size_t n = strlen(prefix);
    if (text->size < n || memcmp(text->data, prefix, n) != 0) return false;
    *text = (zn_str){text->data + n, text->size - n};
    return true;
}

typedef enum { WHOLE, LOOKAHEAD, AFTER_LOOKAHEAD } part;

static const zn_dfa *take_part(zn_grammar *g, zn_str *pattern, part kind, const char **why) {
    zn_nfa nfa = {0};
    const char *fault = zn_nfa_parse(pattern, &nfa);
    if (!fault && (kind == LOOKAHEAD ? !take(pattern, ")") : pattern->size > 0))
        fault = "its parentheses do not pair up";
    if (!fault && kind == AFTER_LOOKAHEAD && nfa.has_choice)
        fault = "it has a lookahead in one of its alternatives";
    if (nfa.states.failed || nfa.spans.failed) zn_grammar_out_of_memory(g);
    bool affordable = zn_grammar_spend(g, nfa.states.size + nfa.spans.size);
    const zn_dfa *dfa = !fault && affordable ? determinise(g, &nfa, kind != WHOLE) : NULL;
    if (fault) *why = fault;
    zn_buffer_free(&nfa.states);
    zn_buffer_free(&nfa.spans);
    return dfa;
}

/* A lookahead at the very start is one more pattern for the whole string. */
static const zn_dfa *compile(zn_grammar *g, zn_str pattern, const char **why) {
    zn_str rest = pattern;
    if (!take(&rest, "^(?=") && !take(&rest, "^(?!")) return take_part(g, &pattern, WHOLE, why);
    take(&pattern, "^");
    const zn_dfa *dfa = zn_dfa_of(g, "^");
    while (dfa) {
        if (take(&pattern, "(?="))
            dfa = zn_dfa_both(g, dfa, take_part(g, &pattern, LOOKAHEAD, why));
        else if (take(&pattern, "(?!"))
            dfa = zn_dfa_without(g, dfa, take_part(g, &pattern, LOOKAHEAD, why));
        else
            return zn_dfa_both(g, dfa, take_part(g, &pattern, AFTER_LOOKAHEAD, why));
    }
    return NULL;
}

const zn_dfa *zn_dfa_of_pattern(zn_grammar *g, zn_str pattern, const char **why) {
    *why = "it is too large";
    if (!zn_grammar_spend(g, pattern.size)) return NULL;
    const zn_dfa *dfa = zn_grammar_recall(g, ZN_MEMO_PATTERN, pattern.data, pattern.size);
    if (!dfa) dfa = compile(g, pattern, why);
    zn_grammar_remember(g, ZN_MEMO_PATTERN, pattern.data, pattern.size, dfa);
    return dfa;
}

const zn_dfa *zn_dfa_of(zn_grammar *g, const char *pattern) {
    const char *why;
    return zn_dfa_of_pattern(g, zn_str_of(pattern), &why);
}
