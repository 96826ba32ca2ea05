/* prefix_key.h: the key of the prefix cache. Two sequences have the same state up to a length only
 * if their tokens, their embedding spans and their salts all agree that far. Threads: any. */
#ifndef ZN_STATE_PREFIX_KEY_H
#define ZN_STATE_PREFIX_KEY_H

#include "zinc.h"

typedef struct zn_prefix_key {
    const int32_t *tokens;
    const zn_embedding_span *embeddings; /* only their places and hashes are read */
    uint32_t n_embeddings;
    zn_content_hash salt;
} zn_prefix_key;

/* Returns the length of the prefix that the keys share, up to `most`, which both must reach. */
uint32_t zn_prefix_key_shared(const zn_prefix_key *a, const zn_prefix_key *b, uint32_t most);
/* Copies a key's first `length` positions into *copy, which then points into the returned block.
 * The caller frees that block, which is NULL when out of memory. */
void *zn_prefix_key_copy(const zn_prefix_key *key, uint32_t length, zn_prefix_key *copy);

#endif
