/* tables.h: the three lookup structures of a vocabulary. Each starts from {0}.
 * Threads: one builds a table; any number may then read it. */
#ifndef ZN_TEXT_TABLES_H
#define ZN_TEXT_TABLES_H

#include "text/vocab.h"

/* Loading is bound by cache misses, so it works in batches whose misses overlap. */
#define ZN_TABLE_BATCH 64

/* This table leads from a token's text to its id. */
typedef struct zn_id_table {
    const zn_str *texts; /* borrowed; by id */
    struct zn_id_bucket *buckets;
    size_t mask;
} zn_id_table;

bool zn_id_table_init(zn_id_table *table, const zn_str *texts, size_t capacity);
/* Takes up to a batch. An id replaces an earlier one with the same text. */
void zn_id_table_add(zn_id_table *table, const int32_t *ids, size_t count);
int32_t zn_id_table_find(const zn_id_table *table, zn_str text);
void zn_id_table_find_batch(const zn_id_table *table, const zn_str *texts, size_t count,
                            int32_t *ids);
void zn_id_table_free(zn_id_table *table);

/* A merge names two neighbouring tokens that become one. A lower rank goes first. */
typedef struct zn_merge {
    int32_t left, right, joined;
    uint32_t rank;
} zn_merge;

typedef struct zn_merge_table {
    zn_merge *buckets;
    size_t mask;
} zn_merge_table;

bool zn_merge_table_init(zn_merge_table *table, size_t capacity);
/* Takes up to a batch, and keeps an earlier merge of the same pair. */
void zn_merge_table_add(zn_merge_table *table, const zn_merge *merges, size_t count);
/* Returns NULL when the pair does not merge. */
const zn_merge *zn_merge_table_find(const zn_merge_table *table, int32_t left, int32_t right);
void zn_merge_table_free(zn_merge_table *table);

/* The trie holds the special tokens, so that one pass over a text finds them all. Node 0 means
 * none. */
typedef struct zn_trie {
    uint32_t roots[256];
    zn_buffer nodes;
} zn_trie;

/* text is not empty. It returns false when out of memory. */
bool zn_trie_add(zn_trie *trie, zn_str text, int32_t id);
/* Returns the node after `byte`; start from node 0. */
uint32_t zn_trie_step(const zn_trie *trie, uint32_t node, uint8_t byte);
/* Returns the token that ends at a node, or ZN_NO_TOKEN. */
int32_t zn_trie_token(const zn_trie *trie, uint32_t node);
void zn_trie_free(zn_trie *trie);

#endif
