#include "backend_common.h"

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

static bool check_attr(const zn_op_support *support, const zn_attr *attr, zn_verdict *verdict) {
    if (!in_set(support->attrs, attr->key))
        return zn_decline(verdict, "attribute %u of op %u is unknown", attr->key, support->op);
    if (attr->key == ZN_ATTR_PAIRING && !in_set(support->pairings, attr->value))
        return zn_decline(verdict, "pairing %g is unknown", attr->value);
    if (attr->key == ZN_ATTR_ACTIVATION && !in_set(support->activations, attr->value))
        return zn_decline(verdict, "activation %g is unknown", attr->value);
    return true;
}

static bool check_operands(const zn_graph *graph, const zn_op_support *support,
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

bool zn_claim_node(const zn_graph *graph, const zn_node *node, const zn_op_support *table,
                   size_t n_table, zn_verdict *verdict) {
    const zn_op_support *support = NULL;
    for (size_t i = 0; i < n_table; i++)
        if (table[i].op == node->op) support = &table[i];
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
