/* cases_experts.c: the cases of a mixture of experts (MoE). Its three ops run alone, and as models
 * chain them. */
#include <assert.h>
#include <math.h>
#include <stdlib.h>

#include "conform/trial.h"
#include "quant/quant.h"

enum { MAX_EXPERTS = 512 };

typedef struct routing {
    uint32_t ids, shares;
} routing;

static routing route(zn_trial *t, uint32_t logits, uint32_t used, bool scaled) {
    uint32_t inputs[2] = {logits};
    if (scaled) inputs[1] = zn_trial_vector(t, t->values[logits].desc.columns, 1, 0.25F);
    routing r;
    r.ids = zn_trial_activation(t, ZN_I32, ZN_TRIAL_T, used);
    r.shares = zn_trial_activation(t, ZN_F32, ZN_TRIAL_T, used);
    zn_trial_node_into(t, ZN_OP_MOE_ROUTE, inputs, scaled ? 2 : 1, ZN_OPERANDS(r.ids, r.shares));
    return r;
}

/* Rows cycle through ordinary logits, ones with many ties, and ones too large for e^x. */
static void fill_logits(zn_trial *t, uint32_t logits, size_t first_kind) {
    size_t experts = t->values[logits].desc.columns;
    for (size_t row = 0; row < t->dims[ZN_TRIAL_T]; row++) {
        float *values = (float *)t->values[logits].memory + row * experts;
        size_t kind = (first_kind + row) % 3;
        zn_random_fill(&t->random, values, experts, 2);
        for (size_t e = 0; e < experts && kind > 0; e++)
            values[e] = kind == 1 ? floorf(values[e]) : values[e] + 500;
    }
}

static void check_ids(zn_trial *t, uint32_t value, uint32_t experts) {
    const int32_t *ids = t->values[value].memory;
    size_t used = t->values[value].desc.columns;
    for (size_t i = 0; i < t->dims[ZN_TRIAL_T] * used; i++) {
        if ((uint32_t)ids[i] >= experts) zn_trial_fail(t, "NaN logits give expert %d", ids[i]);
        for (size_t j = i - i % used; j < i; j++)
            if (ids[j] == ids[i]) zn_trial_fail(t, "NaN logits give expert %d twice", ids[i]);
    }
}

/* Later kernels index weights by the ids, so a damaged model must not send them astray. */
static void route_damaged_logits(zn_trial *t, uint32_t logits, routing r) {
    if (!zn_trial_ok(t)) return;
    uint32_t experts = t->values[logits].desc.columns;
    float *values = t->values[logits].memory;
    t->dims[ZN_TRIAL_T] = 3;
    for (uint32_t i = 0; i < 3 * experts; i++)
        values[i] = i < experts ? NAN : i < 2 * experts || i % 2 ? -INFINITY : NAN;
    t->values[r.ids].judged_apart = t->values[r.shares].judged_apart = true;
    if (zn_trial_run(t, 0)) check_ids(t, r.ids, experts);
}

static void router(zn_trial *t, uint32_t used, uint32_t experts, bool scaled) {
    if (!zn_trial_begin(t, "moe_route/%u-of-%u", used, experts)) return;
    uint32_t logits = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, experts);
    routing r = route(t, logits, used, scaled);
    zn_trial_output(t, r.ids);
    zn_trial_output(t, r.shares);
    zn_trial_start(t);
    for (size_t i = 0; i < ZN_TRIAL_ROW_COUNTS && zn_trial_ok(t); i++) {
        t->dims[ZN_TRIAL_T] = zn_trial_row_counts[i];
        fill_logits(t, logits, i);
        zn_trial_run(t, 0);
    }
    route_damaged_logits(t, logits, r);
    zn_trial_end(t);
}

typedef struct router_case {
    const char *name;
    uint32_t used, experts, used_groups, groups;
    bool sigmoid, unnormalized, biased;
} router_case;

static int descending(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a < b) - (a > b);
}

/* Sorts the scores, and tells whether the first k are clearly apart from their successors. */
static bool are_apart(double *scores, size_t n, size_t k) {
    qsort(scores, n, sizeof *scores, descending);
    for (size_t i = 0; i < k && i + 1 < n; i++)
        if (scores[i] - scores[i + 1] < 2e-5) return false;
    return true;
}

/* Tells whether the row has no near tie, which a module may break either way. */
static bool has_one_answer(const router_case *c, const float *logits, const float *bias) {
    double scores[MAX_EXPERTS], sums[MAX_EXPERTS], ranked[MAX_EXPERTS], total = 0;
    size_t each = c->experts / c->groups, kept = 0;
    for (size_t e = 0; e < c->experts; e++) total += scores[e] = exp((double)logits[e]);
    for (size_t e = 0; e < c->experts; e++)
        scores[e] = scores[e] / (c->sigmoid ? 1 + scores[e] : total) + (bias ? bias[e] : 0);
    for (size_t g = 0; g < c->groups; g++) {
        qsort(scores + g * each, each, sizeof *scores, descending);
        ranked[g] = sums[g] = scores[g * each] + scores[g * each + 1];
    }
    if (!are_apart(ranked, c->groups, c->used_groups)) return false;
    for (size_t e = 0; e < c->experts; e++)
        if (sums[e / each] >= ranked[c->used_groups - 1]) scores[kept++] = scores[e];
    return are_apart(scores, kept, c->used);
}

static void general_router(zn_trial *t, const router_case *c) {
    if (!zn_trial_begin(t, "moe_gating/%s", c->name)) return;
    uint32_t logits = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, c->experts);
    uint32_t inputs[3] = {logits, ZN_NONE};
    if (!c->unnormalized) inputs[1] = zn_trial_vector(t, c->experts, 2.5F, 0);
    if (c->biased) inputs[2] = zn_trial_vector(t, c->experts, -0.25F, 0.2F);
    routing r;
    r.ids = zn_trial_output(t, zn_trial_activation(t, ZN_I32, ZN_TRIAL_T, c->used));
    r.shares = zn_trial_output(t, zn_trial_activation(t, ZN_F32, ZN_TRIAL_T, c->used));
    zn_trial_node_into(t, ZN_OP_MOE_ROUTE, inputs, c->biased ? 3 : 1 + !c->unnormalized,
                       ZN_OPERANDS(r.ids, r.shares));
    if (c->sigmoid) zn_trial_attr(t, ZN_ATTR_SIGMOID, 1);
    if (c->unnormalized) zn_trial_attr(t, ZN_ATTR_UNNORMALIZED, 1);
    if (c->groups > 1) zn_trial_attr(t, ZN_ATTR_GROUPS, c->groups);
    if (c->used_groups > 1) zn_trial_attr(t, ZN_ATTR_USED_GROUPS, c->used_groups);
    const float *bias = c->biased ? t->values[inputs[2]].desc.data : NULL;
    zn_trial_start(t);
    for (size_t i = 0; i < ZN_TRIAL_ROW_COUNTS && zn_trial_ok(t); i++) {
        t->dims[ZN_TRIAL_T] = zn_trial_row_counts[i];
        for (size_t row = 0; row < zn_trial_row_counts[i];) {
            float *values = (float *)t->values[logits].memory + row * c->experts;
            zn_random_fill(&t->random, values, c->experts, 1.5F);
            row += has_one_answer(c, values, bias);
        }
        zn_trial_run(t, 0);
    }
    route_damaged_logits(t, logits, r);
    zn_trial_end(t);
}

typedef struct shape {
    uint32_t experts, used, n, k;
    bool bias, banded;
} shape;

static uint32_t multiply(zn_trial *t, uint32_t x, uint32_t ids, uint32_t type, const shape *s) {
    uint32_t rows = s->experts * s->n;
    uint32_t inputs[4] = {x,
                          s->banded ? zn_trial_banded_weight(t, type, rows, s->k, s->n)
                                    : zn_trial_weight(t, type, rows, s->k),
                          ids};
    if (s->bias) inputs[3] = zn_trial_vector(t, rows, 0, 0.5F);
    uint32_t y = zn_trial_activation(t, ZN_F32, ZN_TRIAL_T, s->used * s->n);
    zn_trial_node_into(t, ZN_OP_MOE_MATMUL, inputs, s->bias ? 4 : 3, &y, 1);
    return y;
}

/* When skewed, every token chooses the last expert, and many experts are chosen by none. */
static void fill_ids(zn_trial *t, uint32_t ids, const shape *s, bool skewed) {
    assert(s->experts <= MAX_EXPERTS);
    int32_t order[MAX_EXPERTS] = {0}, *chosen = t->values[ids].memory;
    uint32_t among = skewed ? (s->experts + s->used) / 2 - 1 : s->experts;
    for (uint32_t e = 0; e < among; e++) order[e] = (int32_t)e;
    for (size_t row = 0; row < t->dims[ZN_TRIAL_T]; row++, chosen += s->used) {
        zn_random_shuffle(&t->random, order, among);
        for (uint32_t u = 0; u < s->used; u++) chosen[u] = order[u];
        if (skewed) chosen[row % s->used] = (int32_t)s->experts - 1;
    }
}

static uint32_t multiply_scaled(zn_trial *t, uint32_t x, uint32_t ids, const shape *s) {
    uint32_t weight = zn_trial_weight(t, ZN_NVFP4, s->experts * s->n, s->k);
    uint32_t bias = zn_trial_vector(t, s->experts * s->n, 0, 0.5F);
    uint32_t scales = zn_trial_vector(t, s->experts, 1, 0.4F);
    uint32_t y = zn_trial_activation(t, ZN_F32, ZN_TRIAL_T, s->used * s->n);
    zn_trial_node_into(t, ZN_OP_MOE_MATMUL, ZN_OPERANDS(x, weight, ids, bias, scales), &y, 1);
    return y;
}

/* Each expert's gate and up have scales of their own. */
static void scaled_glu(zn_trial *t) {
    if (!zn_trial_begin(t, "moe_matmul/nvfp4/scaled")) return;
    const shape s = {.experts = 5, .used = 2, .n = 96, .k = 192};
    uint32_t x = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, s.k);
    uint32_t ids = zn_trial_input(t, ZN_I32, ZN_TRIAL_T, s.used);
    uint32_t gate = multiply_scaled(t, x, ids, &s);
    zn_trial_output(t, zn_trial_glu(t, ZN_ACT_SILU, gate, multiply_scaled(t, x, ids, &s)));
    zn_trial_start(t);
    for (size_t i = 0; i < ZN_TRIAL_ROW_COUNTS && zn_trial_ok(t); i++) {
        t->dims[ZN_TRIAL_T] = zn_trial_row_counts[i];
        zn_trial_fill(t, x, 1);
        fill_ids(t, ids, &s, i % 4 < 2);
        zn_trial_run(t, 0);
    }
    zn_trial_end(t);
}

static void matmul(zn_trial *t, const char *name, uint32_t type, shape s, bool own_inputs) {
    if (!zn_trial_begin(t, "moe_matmul/%s/%s", zn_type_name(type), name)) return;
    uint32_t x = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, own_inputs ? s.used * s.k : s.k);
    uint32_t ids = zn_trial_input(t, ZN_I32, ZN_TRIAL_T, s.used);
    zn_trial_output(t, multiply(t, x, ids, type, &s));
    zn_trial_start(t);
    for (size_t i = 0; i < ZN_TRIAL_ROW_COUNTS && zn_trial_ok(t); i++) {
        t->dims[ZN_TRIAL_T] = zn_trial_row_counts[i];
        zn_trial_fill(t, x, i % 3 == 2 ? 1e6F : 1);
        fill_ids(t, ids, &s, i % 4 < 2);
        zn_trial_run(t, 0);
    }
    zn_trial_end(t);
}

/* The third input is a shared expert, and the fourth its gate. */
static void combination(zn_trial *t, uint32_t used, uint32_t n_inputs) {
    static const char *const endings[] = {[2] = "", "-ungated", "-shared"};
    if (!zn_trial_begin(t, "moe_combine/%u%s", used, endings[n_inputs])) return;
    enum { WIDTH = 203 };
    const uint32_t widths[] = {used * WIDTH, used, WIDTH, 1};
    uint32_t inputs[4];
    for (uint32_t i = 0; i < n_inputs; i++)
        inputs[i] = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, widths[i]);
    zn_trial_output(t, zn_trial_op(t, ZN_OP_MOE_COMBINE, inputs, n_inputs));
    if (n_inputs == 3) zn_trial_attr(t, ZN_ATTR_UNGATED, 1);
    zn_trial_sweep(t);
}

typedef struct block_case {
    const char *name;
    shape up; /* the gate has this shape too */
    uint32_t gate_type, up_type, down_type, activation;
    enum { PLAIN, SHARED_EXPERT, SCALED, UP_FIRST, EXPOSED } kind;
} block_case;

static void add_block(zn_trial *t, const block_case *c) {
    const shape *s = &c->up, down = {s->experts, s->used, s->k, s->n, s->bias, false};
    uint32_t x = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, s->k), h = zn_trial_norm(t, x, 0);
    routing r = route(t, zn_trial_precise_linear(t, h, ZN_F32, s->experts, s->bias), s->used,
                      c->kind == SCALED);
    uint32_t up = c->kind == UP_FIRST ? multiply(t, h, r.ids, c->up_type, s) : ZN_NONE;
    uint32_t gate = multiply(t, h, r.ids, c->gate_type, s);
    if (up == ZN_NONE) up = multiply(t, h, r.ids, c->up_type, s);
    uint32_t inputs[4] = {
        multiply(t, zn_trial_glu(t, c->activation, gate, up), r.ids, c->down_type, &down),
        r.shares};
    if (c->kind == SHARED_EXPERT) {
        uint32_t shared = zn_trial_linear(t, h, c->gate_type, s->n, false);
        shared =
            zn_trial_glu(t, c->activation, shared, zn_trial_linear(t, h, c->up_type, s->n, false));
        inputs[2] = zn_trial_linear(t, shared, c->down_type, s->k, false);
        inputs[3] = zn_trial_linear(t, h, ZN_F32, 1, false);
    }
    uint32_t y = zn_trial_op(t, ZN_OP_MOE_COMBINE, inputs, c->kind == SHARED_EXPERT ? 4 : 2);
    if (c->kind == SCALED) y = zn_trial_norm(t, y, 0);
    zn_trial_output(t, zn_trial_op(t, ZN_OP_ADD, ZN_OPERANDS(x, y)));
    if (c->kind == EXPOSED) {
        zn_trial_output(t, r.shares);
        zn_trial_output(t, gate);
        zn_trial_output(t, inputs[0]);
    }
}

static void block(zn_trial *t, const block_case *c) {
    if (!zn_trial_begin(t, "moe_block/%s", c->name)) return;
    add_block(t, c);
    zn_trial_sweep(t);
}

/* These experts have no gate matrix, and neither has the shared one. */
static void squared_block(zn_trial *t, uint32_t type, shape s) {
    if (!zn_trial_begin(t, "moe_block/relu-squared/%s", zn_type_name(type))) return;
    const shape down = {s.experts, s.used, s.k, s.n, false, false};
    uint32_t x = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, s.k), h = zn_trial_norm(t, x, 0);
    routing r = route(t, zn_trial_precise_linear(t, h, ZN_F32, s.experts, false), s.used, false);
    uint32_t chosen = multiply(t, h, r.ids, type, &s);
    chosen = zn_trial_op(t, ZN_OP_ACTIVATE, &chosen, 1);
    zn_trial_attr(t, ZN_ATTR_ACTIVATION, ZN_ACT_RELU_SQUARED);
    zn_trial_output(t, multiply(t, chosen, r.ids, type, &down));
    uint32_t shared = zn_trial_linear(t, h, type, s.n + 6, s.bias);
    zn_trial_output(t, zn_trial_op(t, ZN_OP_ACTIVATE, &shared, 1));
    zn_trial_attr(t, ZN_ATTR_ACTIVATION, ZN_ACT_RELU_SQUARED);
    zn_trial_sweep(t);
}

typedef struct mixture_case {
    const char *name;
    shape up;
    uint32_t shared_width;
    uint32_t types[4]; /* the routed experts' up and down, and then the shared one's */
    uint32_t activation;
    bool scaled, gated, sigmoid;
} mixture_case;

/* `ids` is ZN_NONE for the shared expert. */
static uint32_t expert_linear(zn_trial *t, const mixture_case *c, uint32_t x, uint32_t ids,
                              uint32_t type, uint32_t n, uint32_t k) {
    uint32_t experts = ids == ZN_NONE ? 1 : c->up.experts;
    uint32_t weight = zn_trial_weight(t, type, experts * n, k);
    uint32_t bias =
        c->up.bias && ids != ZN_NONE ? zn_trial_vector(t, experts * n, 0, 0.5F) : ZN_NONE;
    uint32_t scales = c->scaled ? zn_trial_vector(t, experts, 1, 0.25F) : ZN_NONE;
    if (ids == ZN_NONE) return zn_trial_op(t, ZN_OP_MATMUL, ZN_OPERANDS(x, weight, bias, scales));
    return zn_trial_op_of(t, ZN_OP_MOE_MATMUL, ZN_F32, c->up.used * n,
                          ZN_OPERANDS(x, weight, ids, bias, scales));
}

static uint32_t feed_forward(zn_trial *t, const mixture_case *c, uint32_t x, uint32_t ids) {
    const uint32_t *types = c->types + (ids == ZN_NONE ? 2 : 0);
    uint32_t n = ids == ZN_NONE ? c->shared_width : c->up.n, k = c->up.k;
    uint32_t h = expert_linear(t, c, x, ids, types[0], n, k);
    if (c->activation == ZN_ACT_RELU_SQUARED) {
        h = zn_trial_op(t, ZN_OP_ACTIVATE, &h, 1);
        zn_trial_attr(t, ZN_ATTR_ACTIVATION, ZN_ACT_RELU_SQUARED);
    } else {
        h = zn_trial_glu(t, c->activation, h, expert_linear(t, c, x, ids, types[0], n, k));
    }
    return expert_linear(t, c, h, ids, types[1], k, n);
}

/* The shared expert has a width and types of its own. With no residual, its errors all show. */
static void mixture(zn_trial *t, const mixture_case *c) {
    if (!zn_trial_begin(t, "moe_block/with-shared-%s", c->name)) return;
    uint32_t h = zn_trial_norm(t, zn_trial_input(t, ZN_F32, ZN_TRIAL_T, c->up.k), 0);
    uint32_t logits = zn_trial_precise_linear(t, h, ZN_F32, c->up.experts, false);
    uint32_t gate = c->gated ? zn_trial_precise_linear(t, h, ZN_F32, 1, false) : ZN_NONE;
    routing r = route(t, logits, c->up.used, c->scaled);
    if (c->sigmoid) zn_trial_attr(t, ZN_ATTR_SIGMOID, 1);
    uint32_t inputs[4] = {feed_forward(t, c, h, r.ids), r.shares, ZN_NONE, gate};
    inputs[2] = feed_forward(t, c, h, ZN_NONE);
    zn_trial_output(t, zn_trial_op(t, ZN_OP_MOE_COMBINE, inputs, c->gated ? 4 : 3));
    if (!c->gated) zn_trial_attr(t, ZN_ATTR_UNGATED, 1);
    zn_trial_output(t, r.ids);
    zn_trial_sweep(t);
}

/* In expert streaming, the segments have different weights, and one buffer on the device for
 * them. */
static void streamed(zn_trial *t, const char *name, uint32_t type, shape s) {
    if (!zn_trial_begin(t, "moe_streamed/%s", name)) return;
    enum { SEGMENTS = 2 };
    const shape down = {s.experts, s.used, s.k, s.n, s.bias, false};
    uint32_t x[SEGMENTS], ids[SEGMENTS];
    for (uint32_t i = 0; i < SEGMENTS; i++) {
        if (i > 0) zn_trial_new_segment(t);
        x[i] = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, s.k);
        ids[i] = zn_trial_input(t, ZN_I32, ZN_TRIAL_T, s.used);
        uint32_t gate = multiply(t, x[i], ids[i], type, &s);
        uint32_t h = zn_trial_glu(t, ZN_ACT_SILU, gate, multiply(t, x[i], ids[i], type, &s));
        zn_trial_output(t, multiply(t, h, ids[i], ZN_Q8_0, &down));
    }
    for (uint32_t n = 0; n < t->graph.n_nodes; n++)
        if (t->nodes[n].node.op == ZN_OP_MOE_MATMUL)
            t->values[t->nodes[n].inputs[1]].desc.flags = ZN_VALUE_STREAMED;
    zn_trial_start(t);
    for (uint32_t run = 0; run < 2 * SEGMENTS && zn_trial_ok(t); run++) {
        t->dims[ZN_TRIAL_T] = run < SEGMENTS ? 33 : 1;
        zn_trial_fill(t, x[run % SEGMENTS], 1);
        fill_ids(t, ids[run % SEGMENTS], &s, false);
        zn_trial_run(t, run % SEGMENTS);
    }
    zn_trial_end(t);
}

void zn_conform_experts(zn_trial *t) {
    router(t, 1, 1, false);
    router(t, 3, 7, true);
    router(t, 4, 32, false);
    router(t, 8, 256, false);
    router(t, 10, 509, true);
    static const router_case routers[] = {
        {"softmax-unnormalized", 4, 60, 1, 1, false, true, false},
        {"softmax-biased", 3, 131, 1, 1, false, false, true},
        {"softmax-groups", 6, 160, 3, 8, false, true, false},
        {"sigmoid", 2, 7, 1, 1, true, false, false},
        {"sigmoid-biased", 4, 32, 1, 1, true, true, true},
        {"sigmoid-groups", 8, 256, 4, 8, true, false, true},
        {"sigmoid-whole-group", 3, 15, 1, 5, true, false, true},
    };
    for (size_t i = 0; i < ZN_COUNT(routers); i++) general_router(t, &routers[i]);
    for (size_t i = 0; i < zn_conform_n_types; i++) {
        uint32_t type = zn_conform_types[i],
                 k = zn_type_lookup(type)->block_weights > 32 ? 256 : 96;
        matmul(t, "few", type, (shape){5, 2, 96, k, i % 3 == 0, i % 4 == 0}, i % 2);
    }
    scaled_glu(t);
    matmul(t, "ragged", ZN_F16, (shape){7, 3, 45, 75, true, true}, true);
    matmul(t, "ragged", ZN_Q8_0, (shape){3, 1, 77, 160, true, false}, false);
    matmul(t, "large", ZN_Q4_K, (shape){256, 8, 64, 2048, false, false}, false);
    matmul(t, "large", ZN_MXFP4, (shape){8, 4, 320, 2880, true, false}, true);
    streamed(t, "banded", ZN_Q4_K, (shape){16, 4, 96, 256, true, true});
    combination(t, 1, 2);
    combination(t, 8, 2);
    combination(t, 3, 4);
    combination(t, 6, 3);
    static const block_case blocks[] = {
        {"plain", {16, 4, 64, 256, false, false}, ZN_Q4_K, ZN_Q4_K, ZN_Q8_0, ZN_ACT_SILU, PLAIN},
        {"shared",
         {7, 3, 256, 256, false, false},
         ZN_Q4_K,
         ZN_Q5_K,
         ZN_Q6_K,
         ZN_ACT_SILU,
         SHARED_EXPERT},
        {"banded", {16, 4, 96, 256, false, true}, ZN_Q4_K, ZN_Q4_K, ZN_Q5_0, ZN_ACT_GELU, SCALED},
        {"clamped",
         {8, 4, 96, 160, true, false},
         ZN_MXFP4,
         ZN_MXFP4,
         ZN_MXFP4,
         ZN_ACT_CLAMPED,
         PLAIN},
        {"situ", {4, 2, 64, 96, false, true}, ZN_F32, ZN_F32, ZN_F32, ZN_ACT_SITU, SHARED_EXPERT},
        {"up-first", {4, 2, 64, 96, true, false}, ZN_F16, ZN_Q8_0, ZN_BF16, ZN_ACT_SILU, UP_FIRST},
        {"exposed", {4, 2, 64, 96, false, false}, ZN_F32, ZN_F32, ZN_F32, ZN_ACT_SILU, EXPOSED},
    };
    for (size_t i = 0; i < ZN_COUNT(blocks); i++) block(t, &blocks[i]);
    static const mixture_case mixtures[] = {
        {"ragged",
         {24, 3, 45, 75, true, false},
         300,
         {ZN_F16, ZN_F16, ZN_F16, ZN_F32},
         ZN_ACT_SILU,
         .scaled = true,
         .gated = true},
        {"odd-units",
         {6, 3, 96, 64, false, false},
         256,
         {ZN_Q4_0, ZN_Q8_0, ZN_Q8_0, ZN_Q6_K},
         ZN_ACT_GELU,
         .sigmoid = true},
        {"biased",
         {8, 2, 32, 96, true, false},
         160,
         {ZN_Q8_0, ZN_IQ4_NL, ZN_Q4_0, ZN_Q5_0},
         ZN_ACT_RELU_SQUARED,
         .scaled = true,
         .gated = true},
        {"relu-squared",
         {8, 2, 37, 64, true, false},
         51,
         {ZN_F16, ZN_F16, ZN_F32, ZN_F16},
         ZN_ACT_RELU_SQUARED,
         .scaled = true},
        {"grids",
         {4, 2, 256, 256, false, false},
         256,
         {ZN_IQ2_XS, ZN_Q4_K, ZN_IQ3_S, ZN_IQ3_XXS},
         ZN_ACT_SILU,
         .gated = true},
        {"large",
         {256, 8, 256, 512, false, false},
         512,
         {ZN_Q4_K, ZN_Q6_K, ZN_Q8_0, ZN_Q8_0},
         ZN_ACT_SILU,
         .gated = true},
    };
    for (size_t i = 0; i < ZN_COUNT(mixtures); i++) mixture(t, &mixtures[i]);
    squared_block(t, ZN_F16, (shape){4, 2, 64, 96, true, false});
}

void zn_conform_brief_experts(zn_trial *t) {
    static const block_case plain = {
        "", {8, 2, 64, 256, false, false}, ZN_Q4_K, ZN_Q4_K, ZN_Q8_0, ZN_ACT_SILU, PLAIN};
    if (!zn_trial_begin(t, ZN_SELF_TEST_EXPERTS)) return;
    t->dim_max[ZN_TRIAL_T] = ZN_TRIAL_BRIEF_ROWS;
    add_block(t, &plain);
    zn_trial_start(t);
    zn_trial_run_rows(t, 0, t->dim_max[ZN_TRIAL_T], "a prompt");
    zn_trial_run_rows(t, 0, 1, "one token");
    zn_trial_end(t);
}
