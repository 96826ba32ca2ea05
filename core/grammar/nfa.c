/* Parses a regular expression into an NFA (Thompson's construction). Each part of a pattern is
 * built onward from a fork that leads nowhere yet, and gives the fork in which it ends. */
#include "grammar/nfa.h"

#include <ctype.h>
#include <stdlib.h>

#include "grammar/dfa.h"
#include "zinc_error.h"
#include "zinc_utf8.h"

enum { MAX_STATES = 1 << 15, MAX_READ = 1 << 18, MAX_DEPTH = 32, NOT_ONE = UINT32_MAX >> 1 };

typedef struct {
    const char *at, *end;
    zn_nfa *nfa;
    const char *fault;
    uint32_t depth, n_read;
} parser;

static uint32_t refuse(parser *p, const char *fault) {
    if (!p->fault) p->fault = fault;
    return 0;
}

static int peek(const parser *p) {
    return p->at < p->end && !p->fault ? (uint8_t)*p->at : -1;
}

static bool take(parser *p, int byte) {
    if (peek(p) != byte) return false;
    p->at++;
    return true;
}

static uint32_t take_character(parser *p) {
    if (peek(p) < 0) return refuse(p, "it ends too soon");
    if (++p->n_read > MAX_READ) return refuse(p, "it is too large");
    uint32_t code;
    p->at += zn_utf8_decode(p->at, p->end - p->at, &code);
    return code == ZN_UTF8_INVALID ? refuse(p, "it is not UTF-8") : code;
}

static void join(parser *p, uint32_t from, uint32_t to) {
    if (p->fault) return;
    zn_nfa_state *state = &ZN_ITEMS(zn_nfa_state, p->nfa->states)[from];
    *(state->next ? &state->other : &state->next) = to;
}

static uint32_t add(parser *p, zn_nfa_state state) {
    uint32_t id = ZN_LENGTH(zn_nfa_state, p->nfa->states);
    zn_buffer_append(&p->nfa->states, &state, sizeof state);
    return id >= MAX_STATES || p->nfa->states.failed ? refuse(p, "it is too large") : id;
}

static uint32_t add_after(parser *p, uint32_t from, zn_nfa_state state) {
    uint32_t id = add(p, state);
    join(p, from, id);
    return id;
}

static uint32_t fork_after(parser *p, uint32_t from) {
    return add_after(p, from, (zn_nfa_state){.kind = ZN_NFA_FORK});
}

/* ---- Sets of characters ---- */

static void add_span(parser *p, uint32_t first, uint32_t end) {
    if (first < end) zn_buffer_append(&p->nfa->spans, &(zn_code_span){first, end}, 8);
}

static int compare_spans(const void *a, const void *b) {
    return (int)((const zn_code_span *)a)->first - (int)((const zn_code_span *)b)->first;
}

/* Replaces the spans from that one on with the gaps between them. */
static void invert_spans(parser *p, uint32_t first) {
    uint32_t n = ZN_LENGTH(zn_code_span, p->nfa->spans), covered = 0, n_kept = first;
    zn_code_span *spans = ZN_ITEMS(zn_code_span, p->nfa->spans);
    if (n > first) qsort(spans + first, n - first, sizeof *spans, compare_spans);
    for (uint32_t i = first; i < n; i++) {
        zn_code_span span = spans[i];
        if (span.first > covered) spans[n_kept++] = (zn_code_span){covered, span.first};
        if (span.end > covered) covered = span.end;
    }
    zn_buffer_truncate(&p->nfa->spans, n_kept * sizeof *spans);
    add_span(p, covered, ZN_LAST_CODE + 1);
}

/* Adds \d, \w, \s, one of their opposites, or a dot. */
static void add_named_set(parser *p, int name) {
    static const struct {
        char name;
        uint16_t first, last;
    } members[] = {
        {'d', '0', '9'},       {'w', '0', '9'},       {'w', 'A', 'Z'},       {'w', '_', '_'},
        {'w', 'a', 'z'},       {'s', '\t', '\r'},     {'s', ' ', ' '},       {'s', 0xA0, 0xA0},
        {'s', 0x1680, 0x1680}, {'s', 0x2000, 0x200A}, {'s', 0x2028, 0x2029}, {'s', 0x202F, 0x202F},
        {'s', 0x205F, 0x205F}, {'s', 0x3000, 0x3000}, {'s', 0xFEFF, 0xFEFF}, {'.', '\n', '\n'},
        {'.', '\r', '\r'},     {'.', 0x2028, 0x2029},
    };
    uint32_t first = ZN_LENGTH(zn_code_span, p->nfa->spans);
    for (size_t i = 0; i < ZN_COUNT(members); i++)
        if (members[i].name == tolower(name)) add_span(p, members[i].first, members[i].last + 1);
    if (!islower(name)) invert_spans(p, first);
}

static uint32_t take_hex(parser *p, int n_digits) {
    uint32_t code = 0;
    for (; n_digits > 0; n_digits--) {
        if (!isxdigit(peek(p))) return refuse(p, "an escape lacks its hexadecimal digits");
        uint32_t digit = take_character(p);
        code = 16 * code + (digit <= '9' ? digit - '0' : (digit | 0x20) - 'a' + 10);
    }
    return code >= 0xD800 && code <= 0xDFFF ? refuse(p, "it names a surrogate") : code;
}

/* Returns one character, or NOT_ONE after adding the spans of a named set. */
static uint32_t take_member(parser *p) {
    if (!take(p, '\\')) return take_character(p);
    uint32_t code = take_character(p);
    if (code >= 0x80 || !isalnum((int)code)) return code;
    static const char letters[] = "tnvfr";
    if (strchr(letters, (int)code)) return '\t' + (strchr(letters, (int)code) - letters);
    if (code == 'x' || code == 'u') return take_hex(p, code == 'x' ? 2 : 4);
    if (code == '0' && !isdigit(peek(p))) return 0;
    if (!strchr("dwsDWS", (int)code))
        return refuse(p, "it has an escape such as \\b, \\p or a back-reference");
    add_named_set(p, (int)code);
    return NOT_ONE;
}

static void take_class(parser *p) {
    uint32_t first_span = ZN_LENGTH(zn_code_span, p->nfa->spans);
    bool inverted = take(p, '^');
    while (!p->fault && !take(p, ']')) {
        uint32_t first = take_member(p), last = first;
        if (first == NOT_ONE) continue;
        if (p->end - p->at > 1 && p->at[1] != ']' && take(p, '-')) last = take_member(p);
        if (last == NOT_ONE) add_span(p, '-', '-' + 1);
        if (last == NOT_ONE) last = first;
        if (last < first) refuse(p, "a range runs backwards");
        add_span(p, first, last + 1);
    }
    if (inverted) invert_spans(p, first_span);
}

static uint32_t parse_set(parser *p, uint32_t from) {
    uint32_t first = ZN_LENGTH(zn_code_span, p->nfa->spans);
    if (take(p, '[')) {
        take_class(p);
    } else if (take(p, '.')) {
        add_named_set(p, '.');
    } else {
        uint32_t code = take_member(p);
        if (code != NOT_ONE) add_span(p, code, code + 1);
    }
    uint32_t n = ZN_LENGTH(zn_code_span, p->nfa->spans) - first;
    if (first + n > MAX_READ) refuse(p, "it is too large");
    return add_after(p, from,
                     (zn_nfa_state){.kind = ZN_NFA_SET, .first_span = first, .n_spans = n});
}

/* ---- Structure ---- */

static uint32_t parse_choice(parser *p, uint32_t from);

static uint32_t parse_group(parser *p, uint32_t from) {
    if (take(p, '?') && !take(p, ':')) {
        take(p, 'P');
        if (!take(p, '<') || !isalpha(peek(p)))
            return refuse(p, "it has flags, or a lookaround that is not just after a first ^");
        while (!p->fault && take_character(p) != '>') continue;
    }
    if (++p->depth > MAX_DEPTH) return refuse(p, "its groups nest too deeply");
    uint32_t end = parse_choice(p, from);
    p->depth--;
    return take(p, ')') ? end : refuse(p, "a group is not closed");
}

static uint32_t parse_atom(parser *p, uint32_t from) {
    if (take(p, '(')) return parse_group(p, from);
    if (take(p, '^')) return add_after(p, from, (zn_nfa_state){.kind = ZN_NFA_AT_START});
    if (take(p, '$')) return add_after(p, from, (zn_nfa_state){.kind = ZN_NFA_AT_END});
    if (peek(p) > 0 && strchr("*+?", peek(p))) return refuse(p, "a quantifier follows nothing");
    return parse_set(p, from);
}

static uint32_t take_count(parser *p) {
    uint32_t count = 0;
    while (isdigit(peek(p)))
        if ((count = 10 * count + take_character(p) - '0') > MAX_STATES)
            return refuse(p, "it is too large");
    return count;
}

/* A brace that starts no quantifier is an ordinary character. */
static bool take_quantifier(parser *p, uint32_t *min, uint32_t *max) {
    *min = peek(p) == '+';
    *max = peek(p) == '?' ? 1 : UINT32_MAX;
    if (take(p, '*') || take(p, '+') || take(p, '?')) return true;
    const char *brace = p->at;
    if (take(p, '{') && peek(p) == ',') refuse(p, "a quantifier lacks its minimum");
    if (p->at > brace && isdigit(peek(p))) {
        *min = *max = take_count(p);
        if (take(p, ',')) *max = isdigit(peek(p)) ? take_count(p) : UINT32_MAX;
        if (*max < *min) refuse(p, "a quantifier runs backwards");
        if (take(p, '}')) return true;
    }
    p->at = brace;
    return false;
}

/* Each copy of a repeated atom is parsed anew. */
static uint32_t parse_term(parser *p, uint32_t from) {
    const char *atom = p->at;
    uint32_t first = add(p, (zn_nfa_state){.kind = ZN_NFA_FORK}), min, max;
    uint32_t last = fork_after(p, parse_atom(p, first));
    if (take_quantifier(p, &min, &max))
        take(p, '?'); /* a lazy one matches the same strings */
    else
        min = max = 1;
    const char *rest = p->at;
    uint32_t end = add(p, (zn_nfa_state){.kind = ZN_NFA_FORK});
    uint32_t n_copies = max != UINT32_MAX ? max : min ? min : 1;
    for (uint32_t i = 0; i < n_copies && !p->fault; i++) {
        if (i > 0) {
            p->at = atom;
            first = add(p, (zn_nfa_state){.kind = ZN_NFA_FORK});
            last = fork_after(p, parse_atom(p, first));
        }
        join(p, from, first);
        if (i >= min) join(p, from, end);
        from = last;
    }
    if (max == UINT32_MAX) join(p, last, first);
    join(p, from, end);
    p->at = rest;
    return end;
}

static uint32_t parse_choice(parser *p, uint32_t from) {
    uint32_t end = add(p, (zn_nfa_state){.kind = ZN_NFA_FORK});
    for (;;) {
        uint32_t at = fork_after(p, from);
        while (peek(p) >= 0 && peek(p) != '|' && peek(p) != ')') at = parse_term(p, at);
        join(p, at, end);
        if (!take(p, '|')) return end;
        p->nfa->has_choice |= p->depth == 0;
        from = fork_after(p, from);
    }
}

const char *zn_nfa_parse(zn_str *pattern, zn_nfa *nfa) {
    parser p = {.at = pattern->data, .end = pattern->data + pattern->size, .nfa = nfa};
    uint32_t end = parse_choice(&p, add(&p, (zn_nfa_state){.kind = ZN_NFA_FORK}));
    add_after(&p, end, (zn_nfa_state){.kind = ZN_NFA_MATCH});
    *pattern = (zn_str){p.at, p.end - p.at};
    return p.fault;
}
