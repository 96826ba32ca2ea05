/* A vocabulary's hash tables and its trie of special tokens. Both tables probe linearly, and mark
 * an empty bucket with ZN_NO_TOKEN. */
#include "text/tokenizer/tables.h"

#include <stdlib.h>

#include "base/hash.h"

/* The hash is kept so that a probe rarely has to touch the text. */
struct zn_id_bucket {
    uint32_t hash;
    int32_t id;
};

/* Sets all bytes to 0xFF, which makes every id ZN_NO_TOKEN. At least a third stays empty. */
static void *allocate_buckets(size_t capacity, size_t bucket_size, size_t *mask) {
    size_t count = 16;
    while (count < capacity + capacity / 2) count *= 2;
    *mask = count - 1;
    void *buckets = malloc(count * bucket_size);
    return buckets ? memset(buckets, 0xFF, count * bucket_size) : NULL;
}

bool zn_id_table_init(zn_id_table *table, const zn_str *texts, size_t capacity) {
    table->texts = texts;
    table->buckets = allocate_buckets(capacity, sizeof *table->buckets, &table->mask);
    return table->buckets != NULL;
}

static struct zn_id_bucket *id_bucket(const zn_id_table *table, zn_str text, uint32_t hash) {
    for (size_t at = hash;; at++) {
        struct zn_id_bucket *bucket = &table->buckets[at & table->mask];
        if (bucket->id == ZN_NO_TOKEN) return bucket;
        if (bucket->hash == hash && zn_str_equal(table->texts[bucket->id], text)) return bucket;
    }
}

static uint32_t hash_and_prefetch(const zn_id_table *table, zn_str text) {
    uint32_t hash = zn_hash(text);
    __builtin_prefetch(&table->buckets[hash & table->mask]);
    return hash;
}

void zn_id_table_add(zn_id_table *table, const int32_t *ids, size_t count) {
    uint32_t hashes[ZN_TABLE_BATCH];
    for (size_t i = 0; i < count; i++) hashes[i] = hash_and_prefetch(table, table->texts[ids[i]]);
    for (size_t i = 0; i < count; i++)
        *id_bucket(table, table->texts[ids[i]], hashes[i]) =
            (struct zn_id_bucket){hashes[i], ids[i]};
}

/* Returns the first id with this hash, whose text is still to be compared. */
static int32_t likely_id(const zn_id_table *table, uint32_t hash) {
    for (size_t at = hash;; at++) {
        const struct zn_id_bucket *bucket = &table->buckets[at & table->mask];
        if (bucket->id == ZN_NO_TOKEN || bucket->hash == hash) return bucket->id;
    }
}

void zn_id_table_find_batch(const zn_id_table *table, const zn_str *texts, size_t count,
                            int32_t *ids) {
    uint32_t hashes[ZN_TABLE_BATCH];
    for (size_t i = 0; i < count; i++) hashes[i] = hash_and_prefetch(table, texts[i]);
    for (size_t i = 0; i < count; i++) {
        ids[i] = likely_id(table, hashes[i]);
        if (ids[i] != ZN_NO_TOKEN) __builtin_prefetch(&table->texts[ids[i]]);
    }
    for (size_t i = 0; i < count; i++)
        if (ids[i] != ZN_NO_TOKEN) __builtin_prefetch(table->texts[ids[i]].data);
    for (size_t i = 0; i < count; i++) ids[i] = id_bucket(table, texts[i], hashes[i])->id;
}

int32_t zn_id_table_find(const zn_id_table *table, zn_str text) {
    return id_bucket(table, text, zn_hash(text))->id;
}

void zn_id_table_free(zn_id_table *table) {
    free(table->buckets);
}

bool zn_merge_table_init(zn_merge_table *table, size_t capacity) {
    table->buckets = allocate_buckets(capacity, sizeof *table->buckets, &table->mask);
    return table->buckets != NULL;
}

static size_t hash_pair(int32_t left, int32_t right) {
    return zn_hash_word((uint64_t)left << 32 | (uint32_t)right);
}

static zn_merge *merge_bucket(const zn_merge_table *table, int32_t left, int32_t right) {
    for (size_t at = hash_pair(left, right);; at++) {
        zn_merge *bucket = &table->buckets[at & table->mask];
        if (bucket->joined == ZN_NO_TOKEN || (bucket->left == left && bucket->right == right))
            return bucket;
    }
}

void zn_merge_table_add(zn_merge_table *table, const zn_merge *merges, size_t count) {
    for (size_t i = 0; i < count; i++)
        __builtin_prefetch(
            &table->buckets[hash_pair(merges[i].left, merges[i].right) & table->mask]);
    for (size_t i = 0; i < count; i++) {
        zn_merge *bucket = merge_bucket(table, merges[i].left, merges[i].right);
        if (bucket->joined == ZN_NO_TOKEN) *bucket = merges[i];
    }
}

const zn_merge *zn_merge_table_find(const zn_merge_table *table, int32_t left, int32_t right) {
    const zn_merge *bucket = merge_bucket(table, left, right);
    return bucket->joined == ZN_NO_TOKEN ? NULL : bucket;
}

void zn_merge_table_free(zn_merge_table *table) {
    free(table->buckets);
}

typedef struct trie_node {
    uint32_t first_child, next_sibling;
    int32_t token;
    uint8_t byte;
} trie_node;

static trie_node *node_at(const zn_trie *trie, uint32_t node) {
    return (trie_node *)trie->nodes.data + (node - 1);
}

uint32_t zn_trie_step(const zn_trie *trie, uint32_t node, uint8_t byte) {
    if (node == 0) return trie->roots[byte];
    uint32_t child = node_at(trie, node)->first_child;
    while (child && node_at(trie, child)->byte != byte) child = node_at(trie, child)->next_sibling;
    return child;
}

static uint32_t add_child(zn_trie *trie, uint32_t parent, uint8_t byte) {
    size_t child = trie->nodes.size / sizeof(trie_node) + 1;
    trie_node *node = child <= UINT32_MAX ? zn_buffer_extend(&trie->nodes, sizeof *node) : NULL;
    if (!node) return 0;
    uint32_t *link = parent ? &node_at(trie, parent)->first_child : &trie->roots[byte];
    *node = (trie_node){.next_sibling = *link, .token = ZN_NO_TOKEN, .byte = byte};
    *link = (uint32_t)child;
    return *link;
}

bool zn_trie_add(zn_trie *trie, zn_str text, int32_t id) {
    uint32_t node = 0;
    for (size_t i = 0; i < text.size; i++) {
        uint32_t child = zn_trie_step(trie, node, (uint8_t)text.data[i]);
        node = child ? child : add_child(trie, node, (uint8_t)text.data[i]);
        if (!node) return false;
    }
    node_at(trie, node)->token = id;
    return true;
}

int32_t zn_trie_token(const zn_trie *trie, uint32_t node) {
    return node_at(trie, node)->token;
}

void zn_trie_free(zn_trie *trie) {
    zn_buffer_free(&trie->nodes);
}
