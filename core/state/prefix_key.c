/* Compares and copies prefix-cache keys: token ids, content hashes of embeddings, and a salt. */
#include "state/prefix_key.h"

#include <stdlib.h>
#include <string.h>

static bool same_hash(const zn_content_hash *a, const zn_content_hash *b) {
    return memcmp(a->bytes, b->bytes, sizeof a->bytes) == 0;
}

static uint32_t start_of(const zn_prefix_key *key, uint32_t index) {
    return index < key->n_embeddings ? key->embeddings[index].position : UINT32_MAX;
}

/* Returns where the first embedding span starts that the keys do not both have. */
static uint32_t end_of_shared_embeddings(const zn_prefix_key *a, const zn_prefix_key *b) {
    uint32_t i = 0;
    for (; i < a->n_embeddings && i < b->n_embeddings; i++) {
        const zn_embedding_span *x = &a->embeddings[i], *y = &b->embeddings[i];
        if (x->position != y->position || x->n_rows != y->n_rows || !same_hash(&x->hash, &y->hash))
            break;
    }
    return start_of(a, i) < start_of(b, i) ? start_of(a, i) : start_of(b, i);
}

uint32_t zn_prefix_key_shared(const zn_prefix_key *a, const zn_prefix_key *b, uint32_t most) {
    enum { RUN = 64 };
    if (!same_hash(&a->salt, &b->salt)) return 0;
    uint32_t n = 0, end = end_of_shared_embeddings(a, b);
    if (end > most) end = most;
    while (n + RUN <= end && memcmp(a->tokens + n, b->tokens + n, RUN * sizeof *a->tokens) == 0)
        n += RUN;
    while (n < end && a->tokens[n] == b->tokens[n]) n++;
    return n;
}

void *zn_prefix_key_copy(const zn_prefix_key *key, uint32_t length, zn_prefix_key *copy) {
    uint32_t n = 0;
    while (start_of(key, n) < length) n++;
    char *block = malloc(n * sizeof *key->embeddings + length * sizeof *key->tokens);
    if (!block) return NULL;
    zn_embedding_span *embeddings = (zn_embedding_span *)block;
    for (uint32_t i = 0; i < n; i++) {
        const zn_embedding_span *e = &key->embeddings[i];
        embeddings[i] =
            (zn_embedding_span){.position = e->position, .n_rows = e->n_rows, .hash = e->hash};
    }
    const int32_t *tokens = memcpy(embeddings + n, key->tokens, length * sizeof *key->tokens);
    *copy = (zn_prefix_key){tokens, embeddings, n, key->salt};
    return block;
}
