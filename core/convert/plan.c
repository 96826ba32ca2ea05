/* plan.c: maps Hugging Face tensor names to GGUF's, with the permutations that RoPE and the gated
 * delta net need. */
#include "convert/plan.h"

#include <inttypes.h>
#include <stdlib.h>

#include "quant/quant.h"
#include "zinc_error.h"

#define DRAFT_MARK "mtp.fc.weight"

/* A planner keeps its first failure, and later calls do nothing. */
typedef struct planner {
    const zn_source_config *config;
    zn_safetensors *files;
    zn_buffer *plan;
    const char *root; /* the prefix of the language model's names */
    char source_prefix[64], prefix[24];
    zn_status status;
    zn_error *err;
} planner;

/* A module is a tensor, or a weight and its bias. A vector has no inputs. */
typedef struct module {
    const char *source_name, *name;
    uint64_t outputs, inputs;
    zn_reorder output_order, input_order;
    zn_value_change change;
} module;

static void add_tensor(planner *p, module m, const char *ending, bool required) {
    char name[128];
    snprintf(name, sizeof name, "%s%s%s", p->source_prefix, m.source_name, ending);
    if (p->status != ZN_OK || (!required && !zn_safetensors_has(p->files, name))) return;
    zn_planned_tensor tensor = {.change = m.change};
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
    snprintf(tensor.name, sizeof tensor.name, "%s%s%s", p->prefix, m.name, ending);
    if (m.inputs) tensor.rows = m.output_order;
    tensor.columns = m.inputs ? m.input_order : m.output_order;
    zn_buffer_append(p->plan, &tensor, sizeof tensor);
}

static module plain(const char *source_name, const char *name, uint64_t outputs, uint64_t inputs) {
    return (module){.source_name = source_name, .name = name, .outputs = outputs, .inputs = inputs};
}

static module ordered(module m, zn_reorder output_order) {
    m.output_order = output_order;
    return m;
}

static void add_weight(planner *p, module m) {
    add_tensor(p, m, ".weight", true);
}

static void add_linear(planner *p, module m) {
    add_weight(p, m);
    m.inputs = 0;
    add_tensor(p, m, ".bias", false);
}

static void add_norm(planner *p, const char *source_name, const char *name, uint64_t width) {
    module m = plain(source_name, name, width, 0);
    m.change = p->config->architecture->hybrid ? ZN_PLUS_ONE : ZN_AS_IT_IS;
    add_weight(p, m);
}

static void add_attention(planner *p) {
    const zn_source_config *c = p->config;
    uint64_t q_width = (uint64_t)c->heads * c->head_dim;
    uint64_t kv_width = (uint64_t)c->kv_heads * c->head_dim;
    uint64_t with_gates = c->architecture->hybrid ? 2 * q_width : q_width;
    /* The rows of each head's two halves are interleaved. */
    const zn_reorder pairs = {0, 1, c->head_dim, c->architecture->adjacent_pairs ? 2 : 0};
    add_linear(p, ordered(plain("self_attn.q_proj", "attn_q", with_gates, c->width), pairs));
    add_linear(p, ordered(plain("self_attn.k_proj", "attn_k", kv_width, c->width), pairs));
    add_linear(p, plain("self_attn.v_proj", "attn_v", kv_width, c->width));
    if (c->architecture->head_norms) {
        add_norm(p, "self_attn.q_norm", "attn_q_norm", c->head_dim);
        add_norm(p, "self_attn.k_norm", "attn_k_norm", c->head_dim);
    }
    add_linear(p, plain("self_attn.o_proj", "attn_output", c->width, q_width));
}

/* In the source, the value heads of one key head lie together. In GGUF they are interleaved. */
static void add_delta_net(planner *p) {
    const zn_source_config *c = p->config;
    uint32_t d = c->delta.head_dim, heads = c->delta.heads, key_heads = c->delta.key_heads;
    uint64_t inner = (uint64_t)heads * d, before = 2 * (uint64_t)key_heads * d;
    const zn_reorder scalars = {0, 1, heads, key_heads}, values = {0, d, heads, key_heads};
    const zn_reorder channels = {before, d, heads, key_heads};
    add_weight(p, ordered(plain("linear_attn.in_proj_qkv", "attn_qkv", before + inner, c->width),
                          channels));
    add_weight(p, ordered(plain("linear_attn.in_proj_z", "attn_gate", inner, c->width), values));
    add_weight(p, ordered(plain("linear_attn.in_proj_a", "ssm_alpha", heads, c->width), scalars));
    add_weight(p, ordered(plain("linear_attn.in_proj_b", "ssm_beta", heads, c->width), scalars));
    add_weight(p, ordered(plain("linear_attn.conv1d", "ssm_conv1d", before + inner, c->delta.taps),
                          channels));
    add_tensor(p, ordered(plain("linear_attn.dt_bias", "ssm_dt.bias", heads, 0), scalars), "",
               true);
    module rates = ordered(plain("linear_attn.A_log", "ssm_a", heads, 0), scalars);
    rates.change = ZN_MINUS_EXP;
    add_tensor(p, rates, "", true);
    add_weight(p, plain("linear_attn.norm", "ssm_norm", d, 0));
    module out = plain("linear_attn.out_proj", "ssm_out", c->width, inner);
    out.input_order = values;
    add_weight(p, out);
}

/* Adds one layer's tensors, under the planner's present prefixes. */
static void add_layer(planner *p, bool recurrent) {
    const zn_source_config *c = p->config;
    add_norm(p, "input_layernorm", "attn_norm", c->width);
    (recurrent ? add_delta_net : add_attention)(p);
    add_norm(p, "post_attention_layernorm",
             c->architecture->hybrid ? "post_attention_norm" : "ffn_norm", c->width);
    add_linear(p, plain("mlp.gate_proj", "ffn_gate", c->ffn_width, c->width));
    add_linear(p, plain("mlp.up_proj", "ffn_up", c->ffn_width, c->width));
    add_linear(p, plain("mlp.down_proj", "ffn_down", c->width, c->ffn_width));
}

static void add_draft_layer(planner *p) {
    const zn_source_config *c = p->config;
    snprintf(p->source_prefix, sizeof p->source_prefix, "mtp.layers.0.");
    snprintf(p->prefix, sizeof p->prefix, "blk.%u.", c->layers);
    add_layer(p, false);
    snprintf(p->source_prefix, sizeof p->source_prefix, "mtp.");
    add_weight(p, plain("fc", "nextn.eh_proj", c->width, 2 * (uint64_t)c->width));
    add_norm(p, "pre_fc_norm_embedding", "nextn.enorm", c->width);
    add_norm(p, "pre_fc_norm_hidden", "nextn.hnorm", c->width);
    add_norm(p, "norm", "nextn.shared_head_norm", c->width);
}

static void leave_layers(planner *p, const char *source_prefix) {
    snprintf(p->source_prefix, sizeof p->source_prefix, "%s", source_prefix);
    p->prefix[0] = '\0';
}

/* A tied matrix is stored once. As in Transformers, one that differs from the embedding, which is
 * the plan's first tensor, is not tied, whatever config.json says. */
static void add_output(planner *p) {
    const zn_source_config *c = p->config;
    size_t before = p->plan->size;
    add_linear(p, plain("lm_head", "output", c->vocab_size, c->width));
    if (p->status != ZN_OK || !c->tied || p->plan->size != before + sizeof(zn_planned_tensor))
        return;
    const zn_source_tensor *embedding = &((const zn_planned_tensor *)p->plan->data)->source;
    const zn_source_tensor *output = &((const zn_planned_tensor *)(p->plan->data + before))->source;
    uint64_t bytes = zn_type_bytes(output->type, output->rows * output->columns);
    bool is_copy =
        output->type == embedding->type && memcmp(output->data, embedding->data, bytes) == 0;
    zn_mapping_evict(output->shard, output->data, bytes);
    if (is_copy) zn_buffer_truncate(p->plan, before);
}

/* Returns what follows the prefix, or NULL. */
static const char *after(const char *name, const char *prefix) {
    return name && strncmp(name, prefix, strlen(prefix)) == 0 ? name + strlen(prefix) : NULL;
}

static bool may_be_left(const planner *p, const char *name, uint32_t source_layers) {
    const zn_source_config *c = p->config;
    if (strstr(name, "rotary_emb.inv_freq")) return true;
    if (c->architecture->hybrid && (after(name, "model.visual.") || after(name, "visual.")))
        return true;
    if (c->architecture->hybrid && !c->draft_layers && after(name, "mtp.")) return true;
    const char *number = after(after(name, p->root), "layers.");
    unsigned long layer = number ? strtoul(number, NULL, 10) : 0;
    return layer >= c->layers && layer < source_layers;
}

bool zn_plan_has_draft_layer(const zn_safetensors *files) {
    return zn_safetensors_has(files, DRAFT_MARK);
}

zn_status zn_plan_tensors(const zn_source_config *c, uint32_t source_layers, zn_safetensors *files,
                          zn_buffer *plan, zn_error *err) {
    planner p = {.config = c, .files = files, .plan = plan, .root = "model.", .err = err};
    if (zn_safetensors_has(files, "model.language_model.embed_tokens.weight"))
        p.root = "model.language_model.";
    leave_layers(&p, p.root);
    add_weight(&p, plain("embed_tokens", "token_embd", c->vocab_size, c->width));
    for (uint32_t i = 0; i < c->layers && p.status == ZN_OK; i++) {
        snprintf(p.source_prefix, sizeof p.source_prefix, "%slayers.%u.", p.root, i);
        snprintf(p.prefix, sizeof p.prefix, "blk.%u.", i);
        add_layer(&p, c->architecture->hybrid && (i + 1) % c->delta.interval != 0);
    }
    if (c->draft_layers) add_draft_layer(&p);
    leave_layers(&p, p.root);
    add_norm(&p, "norm", "output_norm", c->width);
    leave_layers(&p, "");
    if (c->untied || zn_safetensors_has(files, "lm_head.weight")) add_output(&p);
    if (p.status != ZN_OK) return p.status;
    const char *name;
    json_t *entry;
    json_object_foreach(files->remaining, name, entry) {
        if (!may_be_left(&p, name, source_layers))
            return zn_fail(err, ZN_UNSUPPORTED,
                           "tensor '%.80s' is no part of %s; use an unmodified model", name,
                           c->architecture->class_name);
    }
    return plan->failed ? zn_out_of_memory(err) : ZN_OK;
}
