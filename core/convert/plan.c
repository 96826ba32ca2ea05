#include "convert/plan.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/error.h"
#include "quant/quant.h"

#define LAYER_PREFIX "model.layers."

/* Keeps its first failure; later calls do nothing. */
typedef struct planner {
    const zn_source_config *config;
    uint32_t matrix_type;
    zn_safetensors *files;
    zn_buffer *plan;
    char source_prefix[32], prefix[16];
    zn_status status;
    zn_error *err;
} planner;

/* A weight and, if the source has one, its bias. A vector has no inputs. */
typedef struct module {
    const char *source_name, *name;
    uint64_t outputs, inputs;
    bool rotated;
} module;

static uint32_t choose_type(const planner *p, const zn_source_tensor *source) {
    if (source->rank == 1) return ZN_F32;
    return source->columns % zn_type_lookup(p->matrix_type)->block_weights ? ZN_F16
                                                                           : p->matrix_type;
}

static void add_tensor(planner *p, module m, const char *suffix, bool required) {
    char name[128];
    snprintf(name, sizeof name, "%s%s.%s", p->source_prefix, m.source_name, suffix);
    if (p->status != ZN_OK || (!required && !zn_safetensors_has(p->files, name))) return;
    zn_planned_tensor tensor = {0};
    p->status = zn_safetensors_take(p->files, name, &tensor.source, p->err);
    if (p->status != ZN_OK) return;
    uint64_t rows = m.inputs ? m.outputs : 1, columns = m.inputs ? m.inputs : m.outputs;
    if (tensor.source.rank != (m.inputs ? 2 : 1) || tensor.source.rows != rows ||
        tensor.source.columns != columns) {
        p->status =
            zn_fail(p->err, ZN_BAD_FILE,
                    "tensor '%s' is %" PRIu64 " x %" PRIu64 ", but config.json implies %" PRIu64
                    " x %" PRIu64 "; take both from the same model",
                    name, tensor.source.rows, tensor.source.columns, rows, columns);
        return;
    }
    snprintf(tensor.name, sizeof tensor.name, "%s%s.%s", p->prefix, m.name, suffix);
    tensor.type = choose_type(p, &tensor.source);
    if (m.rotated && p->config->architecture->adjacent_pairs)
        tensor.paired_head = p->config->head_dim;
    zn_buffer_append(p->plan, &tensor, sizeof tensor);
}

static void add_weight(planner *p, const char *source_name, const char *name, uint64_t outputs,
                       uint64_t inputs) {
    add_tensor(p, (module){source_name, name, outputs, inputs, false}, "weight", true);
}

static void add_linear(planner *p, module m) {
    add_tensor(p, m, "weight", true);
    m.inputs = 0;
    add_tensor(p, m, "bias", false);
}

static void add_layer(planner *p, uint32_t layer) {
    const zn_source_config *c = p->config;
    uint64_t q_width = (uint64_t)c->heads * c->head_dim;
    uint64_t kv_width = (uint64_t)c->kv_heads * c->head_dim;
    snprintf(p->source_prefix, sizeof p->source_prefix, LAYER_PREFIX "%u.", layer);
    snprintf(p->prefix, sizeof p->prefix, "blk.%u.", layer);
    add_weight(p, "input_layernorm", "attn_norm", c->width, 0);
    add_linear(p, (module){"self_attn.q_proj", "attn_q", q_width, c->width, true});
    add_linear(p, (module){"self_attn.k_proj", "attn_k", kv_width, c->width, true});
    add_linear(p, (module){"self_attn.v_proj", "attn_v", kv_width, c->width, false});
    if (c->architecture->head_norms) {
        add_weight(p, "self_attn.q_norm", "attn_q_norm", c->head_dim, 0);
        add_weight(p, "self_attn.k_norm", "attn_k_norm", c->head_dim, 0);
    }
    add_linear(p, (module){"self_attn.o_proj", "attn_output", c->width, q_width, false});
    add_weight(p, "post_attention_layernorm", "ffn_norm", c->width, 0);
    add_linear(p, (module){"mlp.gate_proj", "ffn_gate", c->ffn_width, c->width, false});
    add_linear(p, (module){"mlp.up_proj", "ffn_up", c->ffn_width, c->width, false});
    add_linear(p, (module){"mlp.down_proj", "ffn_down", c->width, c->ffn_width, false});
    p->source_prefix[0] = p->prefix[0] = '\0';
}

static bool may_be_left(const char *name, const zn_source_config *config, uint32_t source_layers) {
    if (strstr(name, "rotary_emb.inv_freq")) return true;
    if (config->tied && strcmp(name, "lm_head.weight") == 0) return true;
    if (strncmp(name, LAYER_PREFIX, strlen(LAYER_PREFIX)) != 0) return false;
    unsigned long layer = strtoul(name + strlen(LAYER_PREFIX), NULL, 10);
    return layer >= config->layers && layer < source_layers;
}

zn_status zn_plan_tensors(const zn_source_config *config, uint32_t source_layers,
                          uint32_t matrix_type, zn_safetensors *files, zn_buffer *plan,
                          zn_error *err) {
    planner p = {
        .config = config, .matrix_type = matrix_type, .files = files, .plan = plan, .err = err};
    add_weight(&p, "model.embed_tokens", "token_embd", config->vocab_size, config->width);
    for (uint32_t i = 0; i < config->layers && p.status == ZN_OK; i++) add_layer(&p, i);
    add_weight(&p, "model.norm", "output_norm", config->width, 0);
    if (config->untied || (!config->tied && zn_safetensors_has(files, "lm_head.weight")))
        add_linear(&p, (module){"lm_head", "output", config->vocab_size, config->width, false});
    if (p.status != ZN_OK) return p.status;
    const char *name;
    json_t *entry;
    json_object_foreach(files->remaining, name, entry) {
        if (!may_be_left(name, config, source_layers))
            return zn_fail(err, ZN_UNSUPPORTED,
                           "tensor '%.80s' is no part of %s; use an unmodified model", name,
                           config->architecture->class_name);
    }
    return plan->failed ? zn_out_of_memory(err) : ZN_OK;
}
