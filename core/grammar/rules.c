/* Builds a grammar's rules: literals, sequences, alternatives, repetitions and strings. */
#include "grammar/rules.h"

#include <assert.h>
#include <stdlib.h>

#include "zinc_utf8.h"

/* A declared rule's options are made after it, and are shallower than this. */
enum { DECLARED_RANK = 16 };

static zn_rule_node *node_at(zn_grammar *g, zn_rule rule) {
    assert(rule < ZN_LENGTH(zn_rule_node, g->nodes));
    return &ZN_ITEMS(zn_rule_node, g->nodes)[rule];
}

static bool members_are_live(zn_grammar *g, const zn_rule_node *node) {
    uint32_t n_live = 0, least = node->min ? node->min : 1;
    for (uint32_t i = 0; i < node->count; i++) {
        bool live = node_at(g, node->words[i].value)->live;
        if (!live && node->words[i].required) return false;
        n_live += live;
    }
    return node->members.n_required <= node->max && least <= node->max &&
           (n_live >= least || node_at(g, node->members.free_value)->live);
}

bool zn_rule_settle(zn_grammar *g, zn_rule rule) {
    zn_rule_node *node = node_at(g, rule);
    uint32_t n_live = 0, n_nullable = 0;
    for (uint32_t i = 0; node->parts && i < node->count; i++) {
        n_live += node_at(g, node->parts[i])->live;
        n_nullable += node_at(g, node->parts[i])->nullable;
    }
    bool live = node->live, nullable = node->nullable;
    if (node->kind == ZN_RULE_MEMBERS) {
        live = members_are_live(g, node);
    } else if (node->kind <= ZN_RULE_REPEAT) {
        uint32_t needed = node->kind == ZN_RULE_CHOICE     ? 1
                          : node->kind == ZN_RULE_SEQUENCE ? node->count
                                                           : node->min > 0;
        live = n_live >= needed;
        nullable = n_nullable >= needed;
    }
    bool changed = live != node->live || nullable != node->nullable;
    node->live = live;
    node->nullable = nullable;
    return changed;
}

static zn_rule add(zn_grammar *g, zn_rule_node node) {
    if (!zn_grammar_spend(g, sizeof node)) return ZN_NEVER;
    zn_rule rule = ZN_LENGTH(zn_rule_node, g->nodes);
    zn_buffer_append(&g->nodes, &node, sizeof node);
    if (g->nodes.failed) return zn_grammar_out_of_memory(g);
    zn_rule_settle(g, rule);
    return rule;
}

static zn_rule add_parent(zn_grammar *g, zn_rule_node node, const zn_rule *parts, size_t n) {
    node.parts = zn_grammar_copy(g, parts, n * sizeof *parts);
    node.count = n;
    for (size_t i = 0; i < n; i++) {
        const zn_rule_node *part = node_at(g, parts[i]);
        if (part->rank >= node.rank) node.rank = part->rank + 1;
        if (node.kind == ZN_RULE_SEQUENCE && !part->nullable) break;
    }
    return add(g, node);
}

zn_rule zn_rule_sequence(zn_grammar *g, const zn_rule *parts, size_t n) {
    if (n <= 1) return n ? parts[0] : ZN_EMPTY;
    return add_parent(g, (zn_rule_node){.kind = ZN_RULE_SEQUENCE}, parts, n);
}

zn_rule zn_rule_choice(zn_grammar *g, const zn_rule *options, size_t n) {
    if (n > ZN_MAX_OPTIONS)
        zn_grammar_refuse(g, "there are %zu tools or other options to choose from; use at most %d",
                          n, ZN_MAX_OPTIONS);
    if (n <= 1) return n ? options[0] : ZN_NEVER;
    return add_parent(g, (zn_rule_node){.kind = ZN_RULE_CHOICE}, options, n);
}

zn_rule zn_rule_repeat(zn_grammar *g, zn_rule rule, uint32_t min, uint32_t max) {
    if (min > max) return ZN_NEVER;
    if (max == 0) return ZN_EMPTY;
    return add_parent(g, (zn_rule_node){.kind = ZN_RULE_REPEAT, .min = min, .max = max}, &rule, 1);
}

zn_rule zn_rule_declare(zn_grammar *g) {
    return add(g, (zn_rule_node){.kind = ZN_RULE_CHOICE, .rank = DECLARED_RANK});
}

void zn_rule_define(zn_grammar *g, zn_rule declared, const zn_rule *options, size_t n) {
    const zn_rule *parts = zn_grammar_copy(g, options, n * sizeof *parts);
    if (!parts || declared == ZN_NEVER) return;
    node_at(g, declared)->parts = parts;
    node_at(g, declared)->count = n;
}

/* ---- Fixed texts ---- */

static int compare_words(const void *a, const void *b) {
    return zn_str_compare(((const zn_word *)a)->text, ((const zn_word *)b)->text);
}

static zn_rule add_with_words(zn_grammar *g, zn_rule_node node, const zn_word *words, size_t n) {
    zn_word *sorted = zn_grammar_copy(g, words, n * sizeof *words);
    if (!sorted) return ZN_NEVER;
    qsort(sorted, n, sizeof *sorted, compare_words);
    for (size_t i = 0; i < n; i++)
        if (i == 0 || !zn_str_equal(sorted[i].text, sorted[node.count - 1].text))
            sorted[node.count++] = sorted[i];
    node.words = sorted;
    node.nullable = n > 0 && sorted[0].text.size == 0;
    return add(g, node);
}

zn_rule zn_rule_words(zn_grammar *g, const zn_word *words, size_t n) {
    if (n == 0) return ZN_NEVER;
    return add_with_words(g, (zn_rule_node){.kind = ZN_RULE_WORDS, .live = true}, words, n);
}

zn_rule zn_rule_members(zn_grammar *g, const zn_word *declared, size_t n, zn_members members,
                        uint32_t min, uint32_t max) {
    members.n_required = 0;
    for (size_t i = 0; i < n; i++) members.n_required += declared[i].required;
    const zn_rule_node node = {.kind = ZN_RULE_MEMBERS,
                               .rank = node_at(g, members.free_key)->rank + 1,
                               .min = min,
                               .max = max,
                               .members = members};
    return add_with_words(g, node, declared, n);
}

/* Equal leaves are one rule, so that a matcher follows them as one. */
static zn_rule remember(zn_grammar *g, zn_memo kind, const void *key, size_t size, zn_rule rule) {
    zn_grammar_remember(g, kind, key, size, zn_grammar_copy(g, &rule, sizeof rule));
    return rule;
}

zn_rule zn_rule_literal(zn_grammar *g, const char *text) {
    size_t size = strlen(text);
    if (size == 0) return ZN_EMPTY;
    const zn_rule *known = zn_grammar_recall(g, ZN_MEMO_LITERAL, text, size);
    if (known) return *known;
    uint32_t code = 0;
    for (size_t at = 0; at < size && code != ZN_UTF8_INVALID;)
        at += zn_utf8_decode(text + at, size - at, &code);
    if (code == ZN_UTF8_INVALID) zn_grammar_refuse(g, "a grammar's text must be valid UTF-8");
    const zn_word word = {.text = {zn_grammar_copy(g, text, size), size}};
    const zn_rule_node node = {.kind = ZN_RULE_WORDS, .live = true, .markup = true};
    return remember(g, ZN_MEMO_LITERAL, text, size, add_with_words(g, node, &word, 1));
}

zn_rule zn_rule_text(zn_grammar *g, const zn_dfa *dfa, uint32_t min, uint32_t max,
                     zn_escapes escapes) {
    const uint32_t *distances = dfa && min <= max ? zn_dfa_distances(g, dfa, min) : NULL;
    if (!distances) return ZN_NEVER;
    uint32_t shortest = distances[(size_t)min * dfa->n_states + dfa->start];
    if (shortest == UINT32_MAX || shortest > max) return ZN_NEVER;
    const uintptr_t key[] = {(uintptr_t)dfa, min, max, escapes};
    const zn_rule *known = zn_grammar_recall(g, ZN_MEMO_TEXT, key, sizeof key);
    if (known) return *known;
    const zn_rule_node node = {.kind = ZN_RULE_TEXT,
                               .live = true,
                               .nullable = shortest == 0,
                               .min = min,
                               .max = max,
                               .dfa = dfa,
                               .distances = distances,
                               .escapes = escapes};
    return remember(g, ZN_MEMO_TEXT, key, sizeof key, add(g, node));
}
