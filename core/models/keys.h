/* keys.h: reads and checks the keys under "ARCHITECTURE.". A reader keeps its first error, after
 * which reads do nothing. *out holds the default, where there is one, which is checked too.
 * Threads: one for each reader. */
#ifndef ZN_MODELS_KEYS_H
#define ZN_MODELS_KEYS_H

#include "gguf/gguf.h"

typedef struct zn_keys {
    const zn_gguf *file;
    const char *architecture;
    char key[128];         /* the latest one read */
    bool *was_read;        /* It has a flag for each of the file's keys. */
    bool allows_zeros;     /* in a size's array: those layers lack the part */
    bool has_no_rope;      /* so the width of its rope may be anything */
    bool is_drafter;       /* so it may have no embedding, and no layer but those that draft */
    uint32_t n_mtp_layers; /* An array has entries for these too, after the layers that it is read
                              for. */
    zn_status status;
    zn_error *err;
} zn_keys;

/* Unless `holds`, fails with "key 'LATEST' RULE". */
void zn_keys_require(zn_keys *r, bool holds, const char *rule);

/* Fails if the key is an array, which no other conversion of the model would mend. */
void zn_keys_refuse_per_layer(zn_keys *r, const char *name);

/* Tells whether the file has the key, which does not count as reading it. */
bool zn_keys_has(const zn_keys *r, const char *name);
/* Returns how many elements the key has. */
uint64_t zn_keys_length(zn_keys *r, const char *name);
/* Marks a key as read that the architecture has no use for, whatever its value. */
void zn_keys_ignore(zn_keys *r, const char *name);

/* A size is from 1 to max. */
void zn_keys_size(zn_keys *r, const char *name, zn_gguf_need need, uint32_t max, uint32_t *out);
/* A count is optional, and from 0 to max. */
void zn_keys_count(zn_keys *r, const char *name, uint32_t max, uint32_t *out);
void zn_keys_real(zn_keys *r, const char *name, zn_gguf_need need, float min, float *out);
/* A flag is optional. */
void zn_keys_flag(zn_keys *r, const char *name, bool *out);
/* A text is optional. */
void zn_keys_text(zn_keys *r, const char *name, zn_str *out);
/* The key holds one size for all layers, or an array. An absent optional key leaves `out` alone. */
void zn_keys_per_layer(zn_keys *r, const char *name, zn_gguf_need need, uint32_t max,
                       uint32_t n_layers, uint32_t *out);
/* Reads an array of exactly n whole numbers, from min to max. */
void zn_keys_numbers(zn_keys *r, const char *name, uint64_t min, uint64_t max, uint32_t n,
                     uint64_t *out);
/* Reads a flag for each layer: an array, or a period P, which sets all but every P-th. An absent
 * key means `period`, and is an error if that is 0. */
void zn_keys_pattern(zn_keys *r, const char *name, uint32_t period, uint32_t n_layers, bool *out);

#endif
