#include "backend_common.h"

#define ZN_BIT(n) (UINT32_C(1) << (n))

/* As much of an op as the CPU module and the GPU library implement. */
typedef struct op_support {
    uint32_t op;
    uint32_t max_inputs, max_outputs;
    uint32_t attrs;       /* ZN_BIT of each ZN_ATTR_* key */
    uint32_t pairings;    /* ZN_BIT of each ZN_PAIR_* value */
    uint32_t activations; /* ZN_BIT of each ZN_ACT_* value */
    bool bands;           /* its weights may come in bands */
    bool recurrent;       /* its state is ZN_STATE_RECURRENT, not ZN_STATE_PAGED */
} op_support;

static const op_support supported[] = {
    {.op = ZN_OP_EMBED, .max_inputs = 2, .max_outputs = 1, .attrs = ZN_BIT(ZN_ATTR_SCALE)},
    {.op = ZN_OP_GATHER_ROWS, .max_inputs = 2, .max_outputs = 1},
    {.op = ZN_OP_FEED, .max_inputs = 2, .max_outputs = 1},
    {.op = ZN_OP_ADD, .max_inputs = 2, .max_outputs = 1, .attrs = ZN_BIT(ZN_ATTR_SCALE)},
    {.op = ZN_OP_GLU,
     .max_inputs = 2,
     .max_outputs = 1,
     .attrs = ZN_BIT(ZN_ATTR_ACTIVATION),
     .activations = ZN_BIT(ZN_ACT_SILU) | ZN_BIT(ZN_ACT_GELU) | ZN_BIT(ZN_ACT_SIGMOID) |
                    ZN_BIT(ZN_ACT_CLAMPED)},
    {.op = ZN_OP_NORM,
     .max_inputs = 2,
     .max_outputs = 1,
     .attrs = ZN_BIT(ZN_ATTR_EPSILON) | ZN_BIT(ZN_ATTR_HEAD_DIM)},
    {.op = ZN_OP_ROPE,
     .max_inputs = 3,
     .max_outputs = 1,
     .attrs = ZN_BIT(ZN_ATTR_HEAD_DIM) | ZN_BIT(ZN_ATTR_PAIRING) | ZN_BIT(ZN_ATTR_SCALE),
     .pairings = ZN_BIT(ZN_PAIR_HALVES) | ZN_BIT(ZN_PAIR_ADJACENT)},
    {.op = ZN_OP_MATMUL,
     .max_inputs = 3,
     .max_outputs = 1,
     .attrs = ZN_BIT(ZN_ATTR_PRECISE),
     .bands = true},
    {.op = ZN_OP_KV_WRITE, .max_inputs = 3, .max_outputs = 2},
    {.op = ZN_OP_ATTENTION,
     .max_inputs = 7,
     .max_outputs = 1,
     .attrs = ZN_BIT(ZN_ATTR_SCALE) | ZN_BIT(ZN_ATTR_WINDOW)},
    {.op = ZN_OP_SAMPLE, .max_inputs = 7, .max_outputs = 1},
    {.op = ZN_OP_SLICE, .max_inputs = 1, .max_outputs = 1, .attrs = ZN_BIT(ZN_ATTR_FIRST_COLUMN)},
    {.op = ZN_OP_SOFTCAP, .max_inputs = 1, .max_outputs = 1, .attrs = ZN_BIT(ZN_ATTR_LIMIT)},
    {.op = ZN_OP_MOE_ROUTE, .max_inputs = 2, .max_outputs = 2},
    {.op = ZN_OP_MOE_MATMUL, .max_inputs = 4, .max_outputs = 1, .bands = true},
    {.op = ZN_OP_MOE_COMBINE, .max_inputs = 4, .max_outputs = 1},
    {.op = ZN_OP_CAUSAL_CONV,
     .max_inputs = 6,
     .max_outputs = 2,
     .attrs = ZN_BIT(ZN_ATTR_LINEAR),
     .recurrent = true},
    {.op = ZN_OP_DELTA_RULE,
     .max_inputs = 8,
     .max_outputs = 2,
     .attrs = ZN_BIT(ZN_ATTR_EPSILON),
     .recurrent = true},
};

bool zn_decline(zn_verdict *verdict, const char *format, ...) {
    verdict->claimed = 0;
    va_list args;
    va_start(args, format);
    vsnprintf(verdict->reason, sizeof verdict->reason, format, args);
    va_end(args);
    return false;
}

static bool in_set(uint32_t set, double value) {
    return value >= 0 && value < 32 && value == (uint32_t)value && (set & ZN_BIT((uint32_t)value));
}

static bool check_attr(const op_support *support, const zn_attr *attr, zn_verdict *verdict) {
    if (!in_set(support->attrs, attr->key))
        return zn_decline(verdict, "attribute %u of op %u is unknown", attr->key, support->op);
    if (attr->key == ZN_ATTR_PAIRING && !in_set(support->pairings, attr->value))
        return zn_decline(verdict, "pairing %g is unknown", attr->value);
    if (attr->key == ZN_ATTR_ACTIVATION && !in_set(support->activations, attr->value))
        return zn_decline(verdict, "activation %g is unknown", attr->value);
    return true;
}

static bool check_operands(const zn_graph *graph, const op_support *support,
                           const uint32_t *operands, uint32_t n, uint32_t known,
                           zn_verdict *verdict) {
    uint32_t state_kind = support->recurrent ? ZN_STATE_RECURRENT : ZN_STATE_PAGED;
    for (uint32_t i = 0; i < n; i++) {
        if (operands[i] == ZN_NONE) continue;
        if (i >= known) return zn_decline(verdict, "operand %u is unknown", i);
        const zn_value_desc *value = graph->values[operands[i]];
        if (value->kind < ZN_VALUE_WEIGHT || value->kind > ZN_VALUE_STATE)
            return zn_decline(verdict, "value kind %u is unknown", value->kind);
        if (value->kind == ZN_VALUE_ACTIVATION && value->type != ZN_F32 && value->type != ZN_I32)
            return zn_decline(verdict, "activation type %u is unknown", value->type);
        if (value->kind == ZN_VALUE_WEIGHT && value->band_rows && !support->bands)
            return zn_decline(verdict, "weights in bands are unknown");
        if (value->kind == ZN_VALUE_STATE && graph->groups[value->group]->kind != state_kind)
            return zn_decline(verdict, "state kind %u is unknown",
                              graph->groups[value->group]->kind);
    }
    return true;
}

bool zn_claim_node(const zn_graph *graph, const zn_node *node, zn_verdict *verdict) {
    const op_support *support = NULL;
    for (size_t i = 0; i < ZN_COUNT(supported); i++)
        if (supported[i].op == node->op) support = &supported[i];
    if (!support) return zn_decline(verdict, "op %u is unknown", node->op);
    if (!check_operands(graph, support, node->inputs, node->n_inputs, support->max_inputs,
                        verdict) ||
        !check_operands(graph, support, node->outputs, node->n_outputs, support->max_outputs,
                        verdict))
        return false;
    for (uint32_t i = 0; i < node->n_attrs; i++)
        if (!check_attr(support, &node->attrs[i], verdict)) return false;
    *verdict = (zn_verdict){.claimed = 1};
    return true;
}
