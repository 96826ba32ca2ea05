#include "models/hparams.h"

#include <math.h>

/* These keep every product of two sizes within 32 bits. */
#define MAX_WIDTH (1u << 24)
#define MAX_HEADS 4096
#define REMEDY "; download or convert the model again"

/* Keeps its first error, after which reads do nothing. */
typedef struct {
    const zn_gguf *file;
    const char *architecture;
    char key[128]; /* the latest one read */
    zn_status status;
    zn_error *err;
} reader;

static const char *key_for(reader *r, const char *name) {
    snprintf(r->key, sizeof r->key, "%s.%s", r->architecture, name);
    return r->key;
}

/* *out holds the default, where there is one, which is checked too. */
static void read_size(reader *r, const char *name, zn_gguf_need need, uint32_t max, uint32_t *out) {
    if (r->status == ZN_OK)
        r->status = zn_gguf_get_u32(r->file, key_for(r, name), need, out, r->err);
    if (r->status == ZN_OK && (*out == 0 || *out > max))
        r->status = zn_fail(r->err, ZN_BAD_FILE, "key '%s' is %u, but must be from 1 to %u" REMEDY,
                            r->key, *out, max);
}

static void read_real(reader *r, const char *name, zn_gguf_need need, float min, float *out) {
    if (r->status == ZN_OK)
        r->status = zn_gguf_get_f32(r->file, key_for(r, name), need, out, r->err);
    if (r->status == ZN_OK && !(isfinite(*out) && *out >= min))
        r->status =
            zn_fail(r->err, ZN_BAD_FILE,
                    "key '%s' is %g, but must be finite and at least %g" REMEDY, r->key, *out, min);
}

/* One value for all layers, or an array. An absent optional key leaves out alone. */
static void read_per_layer(reader *r, const char *name, zn_gguf_need need, uint32_t max,
                           uint32_t n_layers, uint32_t *out) {
    const zn_gguf_key *key = zn_gguf_find_key(r->file, key_for(r, name));
    if (!key && need == ZN_GGUF_OPTIONAL) return;
    if (!key || !key->is_array) {
        read_size(r, name, need, max, &out[0]);
        for (uint32_t i = 1; i < n_layers && r->status == ZN_OK; i++) out[i] = out[0];
        return;
    }
    for (uint32_t i = 0; i < n_layers && r->status == ZN_OK; i++) {
        int64_t value = 0;
        if (key->count != n_layers || !zn_gguf_int_at(key, i, &value) || value < 1 || value > max)
            r->status = zn_fail(r->err, ZN_BAD_FILE,
                                "key '%s' must hold %u whole numbers from 1 to %u" REMEDY, r->key,
                                n_layers, max);
        out[i] = value;
    }
}

static void read_scaling(reader *r, zn_rope_scaling *out) {
    zn_str name = zn_str_of("linear");
    if (r->status == ZN_OK)
        r->status = zn_gguf_get_string(r->file, key_for(r, "rope.scaling.type"), ZN_GGUF_OPTIONAL,
                                       &name, r->err);
    if (r->status != ZN_OK) return;
    if (zn_str_is(name, "none"))
        *out = ZN_ROPE_NONE;
    else if (zn_str_is(name, "linear"))
        *out = ZN_ROPE_LINEAR;
    else if (zn_str_is(name, "yarn"))
        *out = ZN_ROPE_YARN;
    else
        r->status = zn_fail(r->err, ZN_UNSUPPORTED,
                            "rope scaling '%.*s' is not supported; use a model with none, linear "
                            "or yarn",
                            ZN_STR_ARG(name));
}

static void read_rope(reader *r, zn_hparams *hp) {
    zn_rope_params *rope = &hp->rope;
    *rope = (zn_rope_params){.width = hp->head_dim,
                             .base = 10000,
                             .attention_factor = 1,
                             .original_context = hp->context};
    read_size(r, "rope.dimension_count", ZN_GGUF_OPTIONAL, hp->head_dim, &rope->width);
    if (r->status == ZN_OK && rope->width % 2)
        r->status = zn_fail(r->err, ZN_BAD_FILE, "key '%s' is %u, but must be even" REMEDY, r->key,
                            rope->width);
    read_real(r, "rope.freq_base", ZN_GGUF_OPTIONAL, 2, &rope->base);
    read_scaling(r, &rope->scaling);
    read_real(r, "rope.scale_linear", ZN_GGUF_OPTIONAL, 0, &rope->factor); /* the older name */
    read_real(r, "rope.scaling.factor", ZN_GGUF_OPTIONAL, 0, &rope->factor);
    if (rope->factor == 0) rope->factor = 1;
    read_size(r, "rope.scaling.original_context_length", ZN_GGUF_OPTIONAL, UINT32_MAX,
              &rope->original_context);
    read_real(r, "rope.scaling.attn_factor", ZN_GGUF_OPTIONAL, 0, &rope->attention_factor);
}

static void read_attention(reader *r, zn_hparams *hp) {
    read_per_layer(r, "attention.head_count", ZN_GGUF_REQUIRED, MAX_HEADS, hp->n_layers,
                   hp->n_heads);
    memcpy(hp->n_kv_heads, hp->n_heads, sizeof hp->n_heads);
    read_per_layer(r, "attention.head_count_kv", ZN_GGUF_OPTIONAL, MAX_HEADS, hp->n_layers,
                   hp->n_kv_heads);
    if (r->status != ZN_OK) return;
    hp->head_dim = hp->width / hp->n_heads[0];
    read_size(r, "attention.key_length", ZN_GGUF_OPTIONAL, ZN_MAX_HEAD_DIM, &hp->head_dim);
    uint32_t value_dim = hp->head_dim;
    read_size(r, "attention.value_length", ZN_GGUF_OPTIONAL, ZN_MAX_HEAD_DIM, &value_dim);
    if (r->status == ZN_OK && value_dim != hp->head_dim)
        r->status = zn_fail(r->err, ZN_UNSUPPORTED,
                            "keys of %u and values of %u: heads of two widths are not supported; "
                            "use another model",
                            hp->head_dim, value_dim);
    read_real(r, "attention.layer_norm_rms_epsilon", ZN_GGUF_REQUIRED, 0, &hp->epsilon);
}

static zn_status read_vocab_size(const zn_gguf *file, uint32_t *out, zn_error *err) {
    const zn_gguf_tensor *table = zn_gguf_find_tensor(file, "token_embd.weight");
    if (!table)
        return zn_fail(err, ZN_BAD_FILE,
                       "tensor 'token_embd.weight' is missing; use a file that has the model's "
                       "weights, not its vocabulary alone");
    if (table->dims[1] > MAX_WIDTH)
        return zn_fail(err, ZN_BAD_FILE, "the vocabulary has over %u tokens" REMEDY, MAX_WIDTH);
    *out = table->dims[1];
    return ZN_OK;
}

static zn_status refuse_experts(reader *r) {
    uint32_t n_experts = 0;
    zn_status st =
        zn_gguf_get_u32(r->file, key_for(r, "expert_count"), ZN_GGUF_OPTIONAL, &n_experts, r->err);
    if (st != ZN_OK || n_experts == 0) return st;
    return zn_fail(r->err, ZN_UNSUPPORTED,
                   "mixtures of experts (this one has %u) are not supported; use a dense model",
                   n_experts);
}

zn_status zn_hparams_read(const zn_gguf *file, const char *architecture, zn_hparams *hp,
                          zn_error *err) {
    *hp = (zn_hparams){0};
    reader r = {.file = file, .architecture = architecture, .err = err};
    r.status = read_vocab_size(file, &hp->vocab_size, err);
    if (r.status == ZN_OK) r.status = refuse_experts(&r);
    read_size(&r, "block_count", ZN_GGUF_REQUIRED, ZN_MAX_LAYERS, &hp->n_layers);
    read_size(&r, "embedding_length", ZN_GGUF_REQUIRED, MAX_WIDTH, &hp->width);
    read_size(&r, "context_length", ZN_GGUF_REQUIRED, UINT32_MAX, &hp->context);
    read_per_layer(&r, "feed_forward_length", ZN_GGUF_REQUIRED, MAX_WIDTH, hp->n_layers,
                   hp->ffn_width);
    read_attention(&r, hp);
    read_rope(&r, hp);
    return r.status;
}
