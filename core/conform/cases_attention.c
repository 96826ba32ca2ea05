/* cases_attention.c: the cases of paged attention (KV_WRITE and ATTENTION), with GQA, sliding
 * windows, attention sinks and quantized KV caches: alone, after the ops that usually come first,
 * and in a whole layer. */
#include "conform/paged.h"
#include "quant/quant.h"

typedef struct attention_case {
    const char *name;
    uint32_t heads, kv_heads, head_dim, state_type;
    uint32_t rotated; /* 0 for no ROPE */
    uint32_t pairing;
    bool head_norm;
    bool exposed; /* values that a module would rather keep to itself are outputs too */
    bool deep;
} attention_case;

/* With one of these pairings, a ROTATE takes the ROPE's place. No ROPE has the last. */
enum { TURN_HALVES = 100, TURN_ADJACENT, TURN_QUARTERS };

static zn_paged begin_paged(zn_trial *t, const attention_case *c) {
    zn_paged paged = {.heads = c->heads,
                      .kv_heads = c->kv_heads,
                      .head_dim = c->head_dim,
                      .state_type = c->state_type};
    zn_paged_begin(t, &paged);
    return paged;
}

static uint32_t rotate(zn_trial *t, const attention_case *c, const zn_paged *paged, uint32_t x,
                       uint32_t omega) {
    if (c->head_norm) x = zn_trial_norm(t, x, c->head_dim);
    if (c->pairing >= TURN_HALVES) {
        const uint32_t distances[] = {c->rotated / 2, 1, c->rotated / 4};
        x = zn_trial_op(t, ZN_OP_ROTATE, ZN_OPERANDS(x, omega));
        zn_trial_attr(t, ZN_ATTR_HEAD_DIM, c->head_dim);
        zn_trial_attr(t, ZN_ATTR_DISTANCE, distances[c->pairing - TURN_HALVES]);
        return x;
    }
    x = zn_trial_op(t, ZN_OP_ROPE, ZN_OPERANDS(x, paged->positions, omega));
    zn_trial_attr(t, ZN_ATTR_HEAD_DIM, c->head_dim);
    if (c->pairing != ZN_PAIR_HALVES) zn_trial_attr(t, ZN_ATTR_PAIRING, c->pairing);
    if (c->rotated < c->head_dim) zn_trial_attr(t, ZN_ATTR_SCALE, 1.1);
    return c->exposed ? zn_trial_output(t, x) : x;
}

static uint32_t attend(zn_trial *t, const attention_case *c, const zn_paged *paged, uint32_t q,
                       uint32_t k, uint32_t v) {
    if (c->rotated) {
        uint32_t omega = c->pairing >= TURN_HALVES
                             ? zn_trial_input(t, ZN_F32, ZN_TRIAL_T, c->rotated)
                             : zn_trial_frequencies(t, c->rotated / 2);
        q = rotate(t, c, paged, q, omega);
        k = rotate(t, c, paged, k, omega);
    }
    return zn_paged_attend(t, paged, q, k, v);
}

static void attention(zn_trial *t, const attention_case *c) {
    if (!zn_trial_begin(t, "attention/%s", c->name)) return;
    zn_paged paged = begin_paged(t, c);
    uint32_t q = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, c->heads * c->head_dim);
    uint32_t k = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, c->kv_heads * c->head_dim);
    uint32_t v = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, c->kv_heads * c->head_dim);
    zn_trial_output(t, attend(t, c, &paged, q, k, v));
    /* A second node reads the same cache, with the default scale and so with peaked scores. */
    if (c->exposed) {
        uint32_t small_q = zn_trial_op(
            t, ZN_OP_NORM, ZN_OPERANDS(q, zn_trial_vector(t, c->heads * c->head_dim, 0.3F, 0)));
        zn_trial_output(t, zn_trial_op(t, ZN_OP_ATTENTION,
                                       ZN_OPERANDS(small_q, paged.keys, paged.values,
                                                   paged.positions, paged.spans, paged.pages)));
    }
    zn_paged_sweep(t, &paged, c->deep);
}

/* A feature case covers what later architectures add to attention, or a quantized KV cache. */
typedef struct feature_case {
    const char *name;
    zn_paged shape;
    enum { BARE, GATED, VALUES_FROM_KEYS } kind;
    bool deep;
} feature_case;

static void feature(zn_trial *t, const feature_case *c) {
    if (!zn_trial_begin(t, "attention/%s", c->name)) return;
    zn_paged paged = c->shape;
    zn_paged_begin(t, &paged);
    uint32_t d = paged.head_dim;
    const attention_case heads = {
        .head_dim = d, .rotated = c->kind == BARE ? 0 : d, .head_norm = true};
    uint32_t q = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, paged.heads * d);
    uint32_t k = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, paged.kv_heads * d), v = ZN_NONE;
    if (c->kind == VALUES_FROM_KEYS) {
        v = zn_trial_op(t, ZN_OP_NORM, ZN_OPERANDS(k));
        if (paged.kv_heads > 1) zn_trial_attr(t, ZN_ATTR_HEAD_DIM, d);
    } else {
        v = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, paged.kv_heads * d);
    }
    paged.key_input = k;
    paged.value_input = c->kind == VALUES_FROM_KEYS ? k : v;
    uint32_t y = attend(t, &heads, &paged, q, k, v);
    if (c->kind == GATED)
        y = zn_trial_glu(t, ZN_ACT_SIGMOID, zn_trial_input(t, ZN_F32, ZN_TRIAL_T, paged.heads * d),
                         y);
    zn_trial_output(t, y);
    zn_paged_sweep(t, &paged, c->deep);
}

typedef struct layer_case {
    attention_case attention;
    uint32_t width, hidden;
    uint32_t type, rich_type; /* the value and down matrices get rich_type */
    bool bias;
} layer_case;

static void layer(zn_trial *t, const layer_case *c) {
    const attention_case *a = &c->attention;
    if (!zn_trial_begin(t, "layer/%s/%s", zn_type_name(c->type), a->name)) return;
    zn_paged paged = begin_paged(t, a);
    uint32_t x = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, c->width);
    uint32_t h = zn_trial_norm(t, x, 0);
    uint32_t q = zn_trial_linear(t, h, c->type, a->heads * a->head_dim, c->bias);
    uint32_t k = zn_trial_linear(t, h, c->type, a->kv_heads * a->head_dim, c->bias);
    uint32_t v = zn_trial_linear(t, h, c->rich_type, a->kv_heads * a->head_dim, c->bias);
    h = attend(t, a, &paged, q, k, v);
    if (a->exposed) zn_trial_output(t, h);
    h = zn_trial_linear(t, h, c->type, c->width, false);
    x = zn_trial_op(t, ZN_OP_ADD, ZN_OPERANDS(x, h));
    h = zn_trial_norm(t, x, 0);
    uint32_t gate = zn_trial_linear(t, h, c->type, c->hidden, false);
    uint32_t up = zn_trial_linear(t, h, c->type, c->hidden, false);
    h = zn_trial_op(t, ZN_OP_GLU, ZN_OPERANDS(gate, up));
    h = zn_trial_linear(t, h, c->rich_type, c->width, false);
    zn_trial_output(t, zn_trial_op(t, ZN_OP_ADD, ZN_OPERANDS(x, h)));
    zn_paged_sweep(t, &paged, a->deep);
}

void zn_conform_attention(zn_trial *t) {
    enum { HALVES = ZN_PAIR_HALVES, ADJACENT = ZN_PAIR_ADJACENT };
    static const attention_case attentions[] = {
        {"plain/d64-1to1", 2, 2, 64, ZN_F16, 0, HALVES, false, false, false},
        {"plain/d80-3to1-f32", 3, 1, 80, ZN_F32, 0, HALVES, false, false, false},
        {"plain/d64-16to1-large", 16, 1, 64, ZN_F16, 0, HALVES, false, false, true},
        {"plain/d256-4to1-large", 4, 1, 256, ZN_F16, 0, HALVES, false, false, true},
        {"rope/d16-2to1", 4, 2, 16, ZN_F16, 16, HALVES, false, false, true},
        {"rope/d64-3to1-adjacent-large", 9, 3, 64, ZN_F16, 64, ADJACENT, false, false, true},
        {"rope/d80-7to1-partial", 7, 1, 80, ZN_F16, 32, ADJACENT, false, false, false},
        {"norm-rope/d128-4to1-large", 8, 2, 128, ZN_F16, 128, HALVES, true, false, true},
        {"norm-rope/d256-1to1-partial", 1, 1, 256, ZN_F16, 64, HALVES, true, false, false},
        {"norm-rope/d32-2to1-f32", 4, 2, 32, ZN_F32, 32, HALVES, true, false, true},
        {"norm-rope/d64-2to1-exposed", 2, 1, 64, ZN_F16, 64, HALVES, true, true, false},
        {"norm-turns/d128-2to1-partial", 2, 1, 128, ZN_F16, 96, TURN_HALVES, true, false, false},
        {"turns/d32-adjacent", 1, 1, 32, ZN_F16, 16, TURN_ADJACENT, false, false, false},
        {"turns/d32-quarters", 1, 1, 32, ZN_F16, 16, TURN_QUARTERS, false, false, false},
    };
#define SHAPE(h, g, d) .heads = (h), .kv_heads = (g), .head_dim = (d), .state_type = ZN_F16
    static const feature_case features[] = {
        {"window/1", {SHAPE(2, 1, 32), .window = 1}, BARE, false},
        {"window/24", {SHAPE(4, 2, 64), .window = 24}, BARE, false},
        {"window/1021-values-from-keys", {SHAPE(2, 2, 32), .window = 1021}, VALUES_FROM_KEYS, true},
        {"sinks/full", {SHAPE(3, 1, 32), .sinks = true}, BARE, true},
        {"sinks/window-128", {SHAPE(8, 1, 64), .window = 128, .sinks = true}, BARE, false},
        {"sinks/d128-window-1100", {SHAPE(1, 1, 128), .window = 1100, .sinks = true}, BARE, true},
        {"window/d256-100", {SHAPE(1, 1, 256), .window = 100}, BARE, false},
        {"gated/d96-3to1", {SHAPE(3, 1, 96)}, GATED, false},
        {"sinks/d192-2to1-large", {SHAPE(4, 2, 192), .sinks = true}, BARE, true},
        {"window/d320-2to1-large", {SHAPE(2, 1, 320), .window = 200}, BARE, false},
        {"gated/d256-2to1", {SHAPE(2, 1, 256)}, GATED, false},
        {"values-from-keys/d512-8to1-large", {SHAPE(8, 1, 512)}, VALUES_FROM_KEYS, true},
    };
#define QUANTIZED(h, g, d, v) \
    .heads = (h), .kv_heads = (g), .head_dim = (d), .state_type = ZN_KV8, .value_type = (v)
    static const feature_case quantized[] = {
        {"kv8/d64-3to1-small-values",
         {QUANTIZED(3, 1, 64, ZN_KV8), .value_size = 1e-3F},
         BARE,
         false},
        {"kv4/d96-2to1-window", {QUANTIZED(2, 1, 96, ZN_KV4), .window = 24}, GATED, false},
        {"kv3/d64-1to1-sinks-window",
         {QUANTIZED(2, 2, 64, ZN_KV3), .window = 40, .sinks = true},
         BARE,
         false},
        {"kv2/d70-2to1-window", {QUANTIZED(2, 1, 70, ZN_KV2), .window = 9}, BARE, false},
        {"kv4/f16-keys-window", {SHAPE(1, 1, 32), .value_type = ZN_KV4, .window = 9}, BARE, false},
        {"kv8/d128-4to1-large", {QUANTIZED(8, 2, 128, ZN_KV8)}, GATED, true},
        {"kv8/d64-16to1-sinks-large", {QUANTIZED(16, 1, 64, ZN_KV8), .sinks = true}, BARE, true},
        {"kv8/d80-7to1-huge-values-large",
         {QUANTIZED(7, 1, 80, ZN_KV8), .value_size = 3e3F},
         BARE,
         false},
        {"kv8/d256-2to1-window-large",
         {QUANTIZED(4, 2, 256, ZN_KV8), .window = 1021},
         VALUES_FROM_KEYS,
         true},
        {"kv8/d512-4to1-large", {QUANTIZED(4, 1, 512, ZN_KV8)}, VALUES_FROM_KEYS, false},
        {"kv4/d128-4to1-large", {QUANTIZED(4, 1, 128, ZN_KV4)}, GATED, true},
        {"kv4/d512-2to1-large", {QUANTIZED(2, 1, 512, ZN_KV4)}, VALUES_FROM_KEYS, false},
        {"kv3/d128-2to1-large", {QUANTIZED(2, 1, 128, ZN_KV3)}, GATED, false},
        {"kv3/d384-2to1-large", {QUANTIZED(2, 1, 384, ZN_KV3)}, BARE, false},
        {"kv2/d256-2to1-large", {QUANTIZED(2, 1, 256, ZN_KV2)}, GATED, false},
    };
#undef QUANTIZED
#undef SHAPE
    static const layer_case layers[] = {
        {{"plain", 4, 2, 32, ZN_F32, 32, ADJACENT, false, false, false},
         96,
         200,
         ZN_F32,
         ZN_F32,
         false},
        {{"bias", 3, 1, 64, ZN_F16, 64, HALVES, false, false, false},
         160,
         352,
         ZN_F16,
         ZN_F16,
         true},
        {{"exposed", 3, 1, 64, ZN_F16, 64, ADJACENT, false, true, false},
         192,
         416,
         ZN_Q5_0,
         ZN_Q8_0,
         false},
        {{"large", 8, 2, 128, ZN_F16, 128, HALVES, true, false, false},
         1024,
         3072,
         ZN_Q4_K,
         ZN_Q6_K,
         false},
    };
    for (size_t i = 0; i < ZN_COUNT(attentions); i++) attention(t, &attentions[i]);
    for (size_t i = 0; i < ZN_COUNT(features); i++) feature(t, &features[i]);
    for (size_t i = 0; i < ZN_COUNT(quantized); i++) feature(t, &quantized[i]);
    for (size_t i = 0; i < ZN_COUNT(layers); i++) layer(t, &layers[i]);
}
