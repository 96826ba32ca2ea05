/* Builds DFAs over code points, and measures their distances to acceptance. */
#include "grammar/dfa.h"

#include <assert.h>
#include <stdlib.h>

#include "grammar/rules.h"
#include "zinc_error.h"
#include "zinc_utf8.h"

enum { MAX_WORK = 4 << 20, MAX_DISTANCES = 1 << 20 };

bool zn_is_plain(uint32_t code) {
    return code >= ' ' && code != '"' && code != '\\' && code != '<' && code != '>' &&
           code != 0x2028 && code != 0x2029;
}

uint32_t zn_dfa_class(const zn_dfa *dfa, uint32_t code) {
    uint32_t low = 0, high = dfa->n_classes;
    while (high - low > 1) {
        uint32_t middle = (low + high) / 2;
        if (dfa->cuts[middle] <= code)
            low = middle;
        else
            high = middle;
    }
    return low;
}

static uint32_t step(const zn_dfa *dfa, uint32_t state, uint32_t code) {
    return dfa->next[state * dfa->n_classes + zn_dfa_class(dfa, code)];
}

int64_t zn_dfa_match(const zn_dfa *dfa, zn_str text) {
    uint32_t state = dfa->start, code;
    int64_t length = 0;
    for (size_t at = 0; at < text.size; length++) {
        at += zn_utf8_decode(text.data + at, text.size - at, &code);
        state = code == ZN_UTF8_INVALID ? 0 : step(dfa, state, code);
    }
    return dfa->distance[state] == 0 ? length : -1;
}

/* ---- Building ---- */

static bool is_character(uint32_t code) {
    return code != 0 && (code < 0xD800 || code > 0xDFFF);
}

static int compare_codes(const void *a, const void *b) {
    uint32_t x = *(const uint32_t *)a, y = *(const uint32_t *)b;
    return (x > y) - (x < y);
}

/* No class mixes plain characters with others. */
static bool make_classes(zn_grammar *g, const zn_dfa_source *source, zn_dfa *dfa) {
    static const uint32_t always[] = {
        0,   1,    ' ', '"',    '#',    '<',    '=',    '>',
        '?', '\\', ']', 0x2028, 0x202A, 0xD800, 0xE000, ZN_LAST_CODE + 1};
    size_t n = source->n_cuts + ZN_COUNT(always);
    uint32_t *cuts = zn_grammar_allocate(g, n * sizeof *cuts);
    if (!cuts) return false;
    memcpy(cuts, always, sizeof always);
    if (source->n_cuts)
        memcpy(cuts + ZN_COUNT(always), source->cuts, source->n_cuts * sizeof *cuts);
    qsort(cuts, n, sizeof *cuts, compare_codes);
    for (size_t i = 1; i < n; i++)
        if (cuts[i] != cuts[dfa->n_classes]) cuts[++dfa->n_classes] = cuts[i];
    dfa->cuts = cuts;
    return true;
}

/* Appends each state's row of `next`. It returns false if there are too many. */
static bool visit_states(zn_grammar *g, const zn_dfa_source *source, const zn_dfa *dfa,
                         zn_pool *states, zn_buffer *table) {
    zn_buffer target = {0};
    size_t work = 0;
    bool fits = zn_pool_add(states, source->start.data, source->start.size) != 0;
    for (uint32_t state = 0; fits && state < states->count; state++) {
        for (uint32_t c = 0; fits && c < dfa->n_classes; c++) {
            zn_str from = {zn_pool_data(states, state), zn_pool_size(states, state)};
            zn_buffer_truncate(&target, 0);
            if (state && is_character(dfa->cuts[c]))
                work += 4 + source->next(source->user, from, dfa->cuts[c], &target);
            uint16_t to = zn_pool_add(states, target.data, target.size);
            zn_buffer_append(table, &to, sizeof to);
            fits = work < MAX_WORK && to < ZN_DFA_MAX_STATES;
        }
    }
    if (target.failed || table->failed || states->failed) zn_grammar_out_of_memory(g);
    zn_buffer_free(&target);
    return zn_grammar_spend(g, work) && fits;
}

/* Measures back from the accepting states, breadth first, and cuts the edges to those that it does
 * not reach. */
static bool measure(zn_grammar *g, const zn_dfa *dfa, uint16_t *next, uint32_t *distance) {
    size_t n_edges = (size_t)dfa->n_states * dfa->n_classes, n_queued = 0;
    assert(dfa->n_states > 0);
    uint32_t *earlier = calloc(n_edges + 2 * (size_t)dfa->n_states, sizeof *earlier);
    if (!earlier) return zn_grammar_out_of_memory(g);
    /* The edges into a state form a list. Edge 0 leaves the dead state, so it can end one. */
    uint32_t *latest = earlier + n_edges, *queue = latest + dfa->n_states;
    for (uint32_t edge = 0; edge < n_edges; edge++) {
        earlier[edge] = latest[next[edge]];
        latest[next[edge]] = edge;
    }
    for (uint32_t state = 0; state < dfa->n_states; state++)
        if (distance[state] == 0) queue[n_queued++] = state;
    for (size_t i = 0; i < n_queued; i++) {
        for (uint32_t edge = latest[queue[i]]; edge; edge = earlier[edge]) {
            uint32_t from = edge / dfa->n_classes;
            if (distance[from] != UINT32_MAX) continue;
            distance[from] = distance[queue[i]] + 1;
            queue[n_queued++] = from;
        }
    }
    for (size_t edge = 0; edge < n_edges; edge++)
        if (distance[next[edge]] == UINT32_MAX) next[edge] = 0;
    free(earlier);
    return true;
}

static bool find_open_states(zn_grammar *g, const zn_dfa *dfa, bool *open) {
    for (uint32_t state = 0; state < dfa->n_states; state++) open[state] = !dfa->distance[state];
    for (bool changed = true; changed;) {
        if (!zn_grammar_spend(g, (size_t)dfa->n_states * dfa->n_classes)) return false;
        changed = false;
        for (uint32_t state = dfa->n_states; state-- > 0;) {
            for (uint32_t c = 0; open[state] && c < dfa->n_classes; c++) {
                if (!is_character(dfa->cuts[c]) || !zn_is_plain(dfa->cuts[c])) continue;
                open[state] = open[dfa->next[state * dfa->n_classes + c]];
                changed |= !open[state];
            }
        }
    }
    return true;
}

static bool complete(zn_grammar *g, const zn_dfa_source *source, const zn_pool *states,
                     const zn_buffer *table, zn_dfa *dfa) {
    uint16_t *next = zn_grammar_copy(g, table->data, table->size);
    uint32_t *distance = zn_grammar_allocate(g, states->count * sizeof *distance);
    bool *open = zn_grammar_allocate(g, states->count * sizeof *open);
    if (!next || !distance || !open) return false;
    for (uint32_t state = 0; state < states->count; state++) {
        zn_str key = {zn_pool_data(states, state), zn_pool_size(states, state)};
        distance[state] = state && source->accepts(source->user, key) ? 0 : UINT32_MAX;
    }
    dfa->n_states = states->count;
    dfa->start = 1;
    dfa->next = next;
    dfa->distance = distance;
    dfa->open = open;
    return measure(g, dfa, next, distance) && find_open_states(g, dfa, open);
}

const zn_dfa *zn_dfa_explore(zn_grammar *g, const zn_dfa_source *source) {
    zn_dfa *dfa = zn_grammar_allocate(g, sizeof *dfa);
    zn_pool states = {0};
    zn_buffer table = {0};
    bool made = dfa && make_classes(g, source, dfa) &&
                visit_states(g, source, dfa, &states, &table) &&
                complete(g, source, &states, &table, dfa);
    zn_pool_free(&states);
    zn_buffer_free(&table);
    return made ? dfa : NULL;
}

/* ---- Products ---- */

typedef struct {
    const zn_dfa *a, *b;
    uintptr_t in_b; /* whether b must accept, or must not; as wide as leaves no padding */
} product;

static size_t next_pair(void *user, zn_str state, uint32_t code, zn_buffer *out) {
    const product *p = user;
    const uint32_t *from = (const void *)state.data;
    const uint32_t to[] = {step(p->a, from[0], code), step(p->b, from[1], code)};
    if (to[0] && (to[1] || !p->in_b)) zn_buffer_append(out, to, sizeof to);
    return 4;
}

static bool pair_accepts(void *user, zn_str state) {
    const product *p = user;
    const uint32_t *pair = (const void *)state.data;
    return p->a->distance[pair[0]] == 0 && (p->b->distance[pair[1]] == 0) == p->in_b;
}

static const zn_dfa *multiply(zn_grammar *g, product p) {
    if (!p.a || !p.b) return NULL;
    const zn_dfa *dfa = zn_grammar_recall(g, ZN_MEMO_PRODUCT, &p, sizeof p);
    if (dfa) return dfa;
    zn_buffer cuts = {0};
    zn_buffer_append(&cuts, p.a->cuts, p.a->n_classes * sizeof(uint32_t));
    zn_buffer_append(&cuts, p.b->cuts, p.b->n_classes * sizeof(uint32_t));
    if (cuts.failed) zn_grammar_out_of_memory(g);
    const uint32_t start[] = {p.a->start, p.b->start};
    dfa = zn_dfa_explore(g, &(zn_dfa_source){.start = {(const char *)start, sizeof start},
                                             .cuts = ZN_ITEMS(uint32_t, cuts),
                                             .n_cuts = ZN_LENGTH(uint32_t, cuts),
                                             .next = next_pair,
                                             .accepts = pair_accepts,
                                             .user = &p});
    zn_buffer_free(&cuts);
    zn_grammar_remember(g, ZN_MEMO_PRODUCT, &p, sizeof p, dfa);
    return dfa;
}

const zn_dfa *zn_dfa_both(zn_grammar *g, const zn_dfa *a, const zn_dfa *b) {
    return multiply(g, (product){a, b, true});
}

const zn_dfa *zn_dfa_without(zn_grammar *g, const zn_dfa *a, const zn_dfa *b) {
    return multiply(g, (product){a, b, false});
}

const uint32_t *zn_dfa_distances(zn_grammar *g, const zn_dfa *dfa, uint32_t min) {
    if (min == 0) return dfa->distance;
    const uintptr_t key[] = {(uintptr_t)dfa, min};
    const uint32_t *known = zn_grammar_recall(g, ZN_MEMO_DISTANCES, key, sizeof key);
    if (known) return known;
    uint64_t n = dfa->n_states, cells = (min + (uint64_t)1) * n;
    if (cells > MAX_DISTANCES || cells * dfa->n_classes > 4 * (uint64_t)MAX_WORK) return NULL;
    uint32_t *rows = zn_grammar_allocate(g, cells * sizeof *rows);
    if (!rows || !zn_grammar_spend(g, cells * dfa->n_classes / 4)) return NULL;
    memcpy(rows, dfa->distance, n * sizeof *rows);
    for (uint32_t *row = rows + n; row < rows + cells; row += n) {
        for (uint32_t state = 0; state < n; state++) {
            uint32_t least = UINT32_MAX;
            for (uint32_t c = 0; c < dfa->n_classes; c++) {
                uint32_t onward = (row - n)[dfa->next[state * dfa->n_classes + c]];
                if (onward < least) least = onward;
            }
            row[state] = least == UINT32_MAX ? least : least + 1;
        }
    }
    zn_grammar_remember(g, ZN_MEMO_DISTANCES, key, sizeof key, rows);
    return rows;
}
