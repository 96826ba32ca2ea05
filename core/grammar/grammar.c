/* Creates and destroys grammars for constrained decoding, and budgets what their rules are made
 * from. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "grammar/rules.h"
#include "zinc_error.h"

/* A unit is a few nanoseconds, or a byte. */
enum { MAX_WORK = 48 << 20, ALLOCATION_WORK = 32 };

zn_status zn_grammar_create(zn_grammar **out, zn_error *err) {
    zn_grammar *g = *out = calloc(1, sizeof *g);
    if (!g) return zn_out_of_memory(err);
    g->work_left = MAX_WORK;
    const zn_rule_node first[] = {
        [ZN_NEVER] = {.kind = ZN_RULE_CHOICE},
        [ZN_EMPTY] = {.kind = ZN_RULE_SEQUENCE, .live = true, .nullable = true},
    };
    zn_buffer_append(&g->nodes, first, sizeof first);
    if (!g->nodes.failed) return ZN_OK;
    zn_grammar_destroy(g);
    *out = NULL;
    return zn_out_of_memory(err);
}

void zn_grammar_destroy(zn_grammar *g) {
    if (!g) return;
    for (uint32_t i = 0; i < ZN_LENGTH(void *, g->blocks); i++)
        free(ZN_ITEMS(void *, g->blocks)[i]);
    zn_buffer_free(&g->nodes);
    zn_buffer_free(&g->blocks);
    zn_pool_free(&g->memo_keys);
    zn_buffer_free(&g->memo_values);
    zn_buffer_free(&g->loosened);
    free(g);
}

zn_status zn_grammar_check(const zn_grammar *g, zn_error *err) {
    if (g->status != ZN_OK) return zn_fail(err, g->status, "%s", g->error.message);
    if (g->work_left >= 0) return ZN_OK;
    return zn_fail(err, ZN_BAD_ARGUMENT,
                   "the grammar is too large; use fewer tools, or simpler schemas");
}

const char *zn_grammar_loosened(const zn_grammar *g) {
    return g->loosened.size ? g->loosened.data : NULL;
}

void zn_grammar_refuse(zn_grammar *g, const char *format, ...) {
    if (g->status != ZN_OK) return;
    g->status = ZN_BAD_ARGUMENT;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(g->error.message, sizeof g->error.message, format, arguments);
    va_end(arguments);
}

bool zn_grammar_out_of_memory(zn_grammar *g) {
    if (g->status == ZN_OK) g->status = zn_out_of_memory(&g->error);
    return false;
}

bool zn_grammar_spend(zn_grammar *g, size_t work) {
    g->work_left -= (int64_t)work;
    return g->status == ZN_OK && g->work_left >= 0;
}

void *zn_grammar_allocate(zn_grammar *g, size_t size) {
    if (!zn_grammar_spend(g, size + ALLOCATION_WORK)) return NULL;
    void *block = calloc(1, size + 1);
    if (block) zn_buffer_append(&g->blocks, &block, sizeof block);
    if (block && !g->blocks.failed) return block;
    free(block);
    zn_grammar_out_of_memory(g);
    return NULL;
}

void *zn_grammar_copy(zn_grammar *g, const void *data, size_t size) {
    void *copy = zn_grammar_allocate(g, size);
    if (copy && size) memcpy(copy, data, size);
    return copy;
}

static const void **memo_place(zn_grammar *g, zn_memo kind, const void *key, size_t size) {
    const uint32_t pair[] = {kind, zn_pool_add(&g->memo_keys, key, size)};
    uint32_t id = zn_pool_add(&g->memo_keys, pair, sizeof pair);
    while (ZN_LENGTH(void *, g->memo_values) <= id && !g->memo_values.failed)
        zn_buffer_append(&g->memo_values, &(void *){NULL}, sizeof(void *));
    if (id && !g->memo_values.failed) return &ZN_ITEMS(const void *, g->memo_values)[id];
    zn_grammar_out_of_memory(g);
    return NULL;
}

const void *zn_grammar_recall(zn_grammar *g, zn_memo kind, const void *key, size_t size) {
    const void **place = memo_place(g, kind, key, size);
    return place ? *place : NULL;
}

void zn_grammar_remember(zn_grammar *g, zn_memo kind, const void *key, size_t size,
                         const void *value) {
    const void **place = memo_place(g, kind, key, size);
    if (place) *place = value;
}
