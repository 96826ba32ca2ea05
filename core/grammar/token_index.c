/* Builds the token tries, and the precomputed masks, for constrained decoding. */
#include "grammar/token_index.h"

#include <pthread.h>
#include <stdlib.h>

#include "grammar/dfa.h"
#include "text/vocab.h"
#include "zinc_error.h"
#include "zinc_utf8.h"

enum { SHORT_LENGTH = 16 };

/* Most servers never build a mask, so they do not pay for the tables. */
struct zn_token_index {
    zn_mask_vocab tokens;
    pthread_mutex_t lock;
    bool built;
    zn_token_tables tables;
};

typedef struct {
    zn_str text;
    uint32_t prefix; /* its first bytes, which settle most comparisons */
    int32_t token;
} spelling;

typedef struct {
    int32_t token;
    uint32_t length;
} long_token;

typedef struct {
    int32_t token, original;
} twin;

zn_status zn_token_index_create(const zn_mask_vocab *tokens, zn_token_index **out, zn_error *err) {
    zn_token_index *index = *out = calloc(1, sizeof *index);
    if (!index) return zn_out_of_memory(err);
    index->tokens = *tokens;
    pthread_mutex_init(&index->lock, NULL);
    return ZN_OK;
}

static void free_tables(zn_token_tables *t) {
    zn_buffer *all[] = {&t->plain,       &t->other, &t->control, &t->short_masks,
                        &t->long_tokens, &t->twins, &t->ends};
    for (size_t i = 0; i < ZN_COUNT(all); i++) zn_buffer_free(all[i]);
}

void zn_token_index_destroy(zn_token_index *index) {
    if (!index) return;
    free_tables(&index->tables);
    pthread_mutex_destroy(&index->lock);
    free(index);
}

/* ---- Building ---- */

static int compare_spellings(const void *a, const void *b) {
    const spelling *x = a, *y = b;
    if (x->prefix != y->prefix) return x->prefix < y->prefix ? -1 : 1;
    return zn_str_compare(x->text, y->text);
}

/* Frees the list. */
static bool build_trie(zn_buffer *list, zn_buffer *trie, zn_buffer *twins) {
    spelling *all = ZN_ITEMS(spelling, *list);
    size_t n = ZN_LENGTH(spelling, *list), depth = 0;
    if (n > 0) qsort(all, n, sizeof *all, compare_spellings);
    uint32_t path[ZN_MAX_TOKEN_BYTES];
    for (size_t i = 0; i <= n && !trie->failed; i++) {
        zn_str text = i < n ? all[i].text : zn_str_of("");
        zn_trie_node *nodes = ZN_ITEMS(zn_trie_node, *trie);
        size_t shared = 0;
        while (shared < depth && shared < text.size &&
               nodes[path[shared]].byte == (uint8_t)text.data[shared])
            shared++;
        while (depth > shared) nodes[path[--depth]].skip = ZN_LENGTH(zn_trie_node, *trie);
        if (depth > 0 && depth == text.size)
            zn_buffer_append(twins, &(twin){all[i].token, nodes[path[depth - 1]].token},
                             sizeof(twin));
        for (; depth < text.size; depth++) {
            path[depth] = ZN_LENGTH(zn_trie_node, *trie);
            const zn_trie_node node = {.token = depth + 1 == text.size ? all[i].token : -1,
                                       .depth = depth,
                                       .byte = text.data[depth]};
            zn_buffer_append(trie, &node, sizeof node);
        }
    }
    bool made = !list->failed && !trie->failed && !twins->failed;
    zn_buffer_free(list);
    return made;
}

/* Returns the length in characters, or 0 if the text is not plain. */
static uint32_t plain_length(zn_str text) {
    uint32_t length = 0, code;
    for (size_t at = 0; at < text.size; length++) {
        at += zn_utf8_decode(text.data + at, text.size - at, &code);
        if (code == ZN_UTF8_INVALID || !zn_is_plain(code)) return 0;
    }
    return length;
}

static uint32_t *short_mask(const zn_token_tables *t, uint32_t length) {
    size_t row = length <= SHORT_LENGTH ? length - 1 : SHORT_LENGTH;
    return ZN_ITEMS(uint32_t, t->short_masks) + row * t->n_words;
}

static void add_plain(zn_token_tables *t, int32_t token, uint32_t length) {
    zn_mask_set(short_mask(t, length), token);
    if (length > SHORT_LENGTH)
        zn_buffer_append(&t->long_tokens, &(long_token){token, length}, sizeof(long_token));
}

static bool build(const zn_token_index *index, zn_token_tables *t) {
    t->n_words = (index->tokens.n_logits + 31) / 32;
    size_t n_short_words = (size_t)(SHORT_LENGTH + 1) * t->n_words;
    uint32_t *masks = zn_buffer_extend(&t->short_masks, n_short_words * sizeof *masks);
    if (!masks) return false;
    memset(masks, 0, t->short_masks.size);
    zn_buffer plain = {0}, other = {0}, control = {0};
    for (int32_t token = 0; token < (int32_t)index->tokens.n_logits; token++) {
        if (index->tokens.ends_turn(index->tokens.user, token)) {
            zn_buffer_append(&t->ends, &token, sizeof token);
            continue;
        }
        spelling s = {.text = zn_vocab_spell(index->tokens.vocab, token), .token = token};
        zn_token_type type = zn_vocab_type(index->tokens.vocab, token);
        if (type == ZN_TOKEN_UNKNOWN || type == ZN_TOKEN_UNUSED || s.text.size == 0 ||
            s.text.size > ZN_MAX_TOKEN_BYTES)
            continue;
        for (size_t i = 0; i < sizeof s.prefix; i++)
            s.prefix = s.prefix << 8 | (i < s.text.size ? (uint8_t)s.text.data[i] : 0);
        uint32_t length = type == ZN_TOKEN_CONTROL ? 0 : plain_length(s.text);
        if (length) add_plain(t, token, length);
        zn_buffer_append(length                     ? &plain
                         : type == ZN_TOKEN_CONTROL ? &control
                                                    : &other,
                         &s, sizeof s);
    }
    for (size_t i = t->n_words; i < n_short_words; i++) masks[i] |= masks[i - t->n_words];
    bool made = build_trie(&plain, &t->plain, &t->twins);
    made &= build_trie(&other, &t->other, &t->twins);
    made &= build_trie(&control, &t->control, &t->twins);
    return made && !t->ends.failed && !t->long_tokens.failed;
}

const zn_token_tables *zn_token_index_tables(const zn_token_index *shared) {
    zn_token_index *index = (zn_token_index *)shared;
    pthread_mutex_lock(&index->lock);
    bool built = index->built || (index->built = build(index, &index->tables));
    if (!built) free_tables(&index->tables);
    pthread_mutex_unlock(&index->lock);
    return built ? &index->tables : NULL;
}

/* ---- Parts of masks ---- */

void zn_mask_plain(const zn_token_tables *t, uint32_t length, uint32_t *mask) {
    if (length == 0) {
        memset(mask, 0, t->n_words * sizeof *mask);
        return;
    }
    memcpy(mask, short_mask(t, length), t->n_words * sizeof *mask);
    if (length <= SHORT_LENGTH || length >= ZN_MAX_TOKEN_BYTES) return;
    for (uint32_t i = 0; i < ZN_LENGTH(long_token, t->long_tokens); i++) {
        long_token item = ZN_ITEMS(long_token, t->long_tokens)[i];
        if (item.length > length) mask[item.token / 32] &= ~(1U << item.token % 32);
    }
}

void zn_mask_controls(const zn_token_tables *t, zn_str text, uint32_t *mask) {
    const zn_trie_node *nodes = ZN_ITEMS(zn_trie_node, t->control);
    for (uint32_t i = 0; i < ZN_LENGTH(zn_trie_node, t->control);) {
        const zn_trie_node *node = &nodes[i];
        bool fits = node->depth < text.size && node->byte == (uint8_t)text.data[node->depth];
        if (fits && node->token >= 0) zn_mask_set(mask, node->token);
        i = fits ? i + 1 : node->skip;
    }
}

void zn_mask_complete(const zn_token_tables *t, bool can_end, uint32_t *mask) {
    for (uint32_t i = 0; i < ZN_LENGTH(twin, t->twins); i++) {
        twin pair = ZN_ITEMS(twin, t->twins)[i];
        if (mask[pair.original / 32] >> pair.original % 32 & 1) zn_mask_set(mask, pair.token);
    }
    for (uint32_t i = 0; can_end && i < ZN_LENGTH(int32_t, t->ends); i++)
        zn_mask_set(mask, ZN_ITEMS(int32_t, t->ends)[i]);
}
