/* Reads hyperparameters from GGUF metadata, and checks their ranges. */
#include "models/keys.h"

#include <inttypes.h>
#include <math.h>

#define REMEDY "; download or convert the model again"

static const char *key_for(zn_keys *r, const char *name) {
    snprintf(r->key, sizeof r->key, "%s.%s", r->architecture, name);
    const zn_gguf_key *key = zn_gguf_find_key(r->file, r->key);
    if (key) r->was_read[key - zn_gguf_key_at(r->file, 0)] = true;
    return r->key;
}

bool zn_keys_has(const zn_keys *r, const char *name) {
    char key[sizeof r->key];
    snprintf(key, sizeof key, "%s.%s", r->architecture, name);
    return zn_gguf_find_key(r->file, key) != NULL;
}

void zn_keys_ignore(zn_keys *r, const char *name) {
    key_for(r, name);
}

void zn_keys_require(zn_keys *r, bool holds, const char *rule) {
    if (r->status == ZN_OK && !holds)
        r->status = zn_fail(r->err, ZN_BAD_FILE, "key '%s' %s" REMEDY, r->key, rule);
}

void zn_keys_refuse_per_layer(zn_keys *r, const char *name) {
    snprintf(r->key, sizeof r->key, "%s.%s", r->architecture, name);
    const zn_gguf_key *key = zn_gguf_find_key(r->file, r->key);
    if (r->status == ZN_OK && key && key->is_array)
        r->status = zn_fail(r->err, ZN_UNSUPPORTED,
                            "key '%s' varies by layer, which zinc does not support in any "
                            "quantization; use the model that this one was pruned from",
                            r->key);
}

static void read_integer(zn_keys *r, const char *name, zn_gguf_need need, uint32_t min,
                         uint32_t max, uint32_t *out) {
    if (*out < min) need = ZN_GGUF_REQUIRED; /* there is no default to fall back on */
    if (r->status == ZN_OK)
        r->status = zn_gguf_get_u32(r->file, key_for(r, name), need, out, r->err);
    if (r->status == ZN_OK && (*out < min || *out > max))
        r->status = zn_fail(r->err, ZN_BAD_FILE, "key '%s' is %u, but must be from %u to %u" REMEDY,
                            r->key, *out, min, max);
}

void zn_keys_size(zn_keys *r, const char *name, zn_gguf_need need, uint32_t max, uint32_t *out) {
    read_integer(r, name, need, 1, max, out);
}

void zn_keys_count(zn_keys *r, const char *name, uint32_t max, uint32_t *out) {
    read_integer(r, name, ZN_GGUF_OPTIONAL, 0, max, out);
}

void zn_keys_real(zn_keys *r, const char *name, zn_gguf_need need, float min, float *out) {
    if (r->status == ZN_OK)
        r->status = zn_gguf_get_f32(r->file, key_for(r, name), need, out, r->err);
    if (r->status == ZN_OK && !(isfinite(*out) && *out >= min))
        r->status =
            zn_fail(r->err, ZN_BAD_FILE,
                    "key '%s' is %g, but must be finite and at least %g" REMEDY, r->key, *out, min);
}

void zn_keys_flag(zn_keys *r, const char *name, bool *out) {
    if (r->status == ZN_OK)
        r->status = zn_gguf_get_bool(r->file, key_for(r, name), ZN_GGUF_OPTIONAL, out, r->err);
}

void zn_keys_text(zn_keys *r, const char *name, zn_str *out) {
    if (r->status == ZN_OK)
        r->status = zn_gguf_get_string(r->file, key_for(r, name), ZN_GGUF_OPTIONAL, out, r->err);
}

static uint64_t element(zn_keys *r, const zn_gguf_key *key, uint32_t count, uint32_t index,
                        uint64_t min, uint64_t max) {
    int64_t value = 0;
    if (!key || key->count != count || !zn_gguf_int_at(key, index, &value) ||
        (uint64_t)value < min || (uint64_t)value > max)
        r->status =
            zn_fail(r->err, ZN_BAD_FILE,
                    "key '%s' must hold %u whole numbers from %" PRIu64 " to %" PRIu64 REMEDY,
                    r->key, count, min, max);
    return value;
}

uint64_t zn_keys_length(zn_keys *r, const char *name) {
    const zn_gguf_key *key = zn_gguf_find_key(r->file, key_for(r, name));
    return key ? key->count : 0;
}

void zn_keys_numbers(zn_keys *r, const char *name, uint64_t min, uint64_t max, uint32_t n,
                     uint64_t *out) {
    const zn_gguf_key *key = zn_gguf_find_key(r->file, key_for(r, name));
    for (uint32_t i = 0; i < n && r->status == ZN_OK; i++) out[i] = element(r, key, n, i, min, max);
}

void zn_keys_per_layer(zn_keys *r, const char *name, zn_gguf_need need, uint32_t max,
                       uint32_t n_layers, uint32_t *out) {
    const zn_gguf_key *key = zn_gguf_find_key(r->file, key_for(r, name));
    if (!key && need == ZN_GGUF_OPTIONAL) return;
    bool listed = key && key->is_array;
    if (!listed) zn_keys_size(r, name, need, max, &out[0]);
    n_layers += r->n_mtp_layers;
    for (uint32_t i = 0; i < n_layers && r->status == ZN_OK; i++)
        out[i] = listed ? element(r, key, n_layers, i, !r->allows_zeros, max) : out[0];
}

void zn_keys_pattern(zn_keys *r, const char *name, uint32_t period, uint32_t n_layers, bool *out) {
    const zn_gguf_key *key = zn_gguf_find_key(r->file, key_for(r, name));
    bool listed = key && key->is_array;
    if (!listed)
        zn_keys_size(r, name, period ? ZN_GGUF_OPTIONAL : ZN_GGUF_REQUIRED, UINT32_MAX, &period);
    n_layers += r->n_mtp_layers;
    for (uint32_t i = 0; i < n_layers && r->status == ZN_OK; i++)
        out[i] = listed ? element(r, key, n_layers, i, 0, 1) : (i + 1) % period;
}
