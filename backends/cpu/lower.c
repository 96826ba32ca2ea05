/* lower.c: lowers segments to launches: it chooses each node's kernel, and fuses matmuls with their
 * epilogues. */
#include "matmul.h"
#include "reference.h"

static zn_cpu_kernel *const reference_kernels[] = {
    [ZN_OP_EMBED] = zn_reference_embed,
    [ZN_OP_GATHER_ROWS] = zn_reference_gather_rows,
    [ZN_OP_PLACE_ROWS] = zn_reference_place_rows,
    [ZN_OP_FEED] = zn_reference_feed,
    [ZN_OP_ADD] = zn_reference_add,
    [ZN_OP_GLU] = zn_reference_glu,
    [ZN_OP_NORM] = zn_reference_norm,
    [ZN_OP_ROPE] = zn_reference_rope,
    [ZN_OP_MATMUL] = zn_reference_matmul,
    [ZN_OP_KV_WRITE] = zn_reference_kv_write,
    [ZN_OP_ATTENTION] = zn_reference_attention,
    [ZN_OP_SAMPLE] = zn_reference_sample,
    [ZN_OP_SLICE] = zn_reference_slice,
    [ZN_OP_SOFTCAP] = zn_reference_softcap,
    [ZN_OP_LOG_SCALE] = zn_reference_log_scale,
    [ZN_OP_MOE_ROUTE] = zn_reference_moe_route,
    [ZN_OP_MOE_MATMUL] = zn_reference_moe_matmul,
    [ZN_OP_MOE_COMBINE] = zn_reference_moe_combine,
    [ZN_OP_CAUSAL_CONV] = zn_reference_causal_conv,
    [ZN_OP_DELTA_RULE] = zn_reference_delta_rule,
    [ZN_OP_SELECTIVE_SCAN] = zn_reference_selective_scan,
    [ZN_OP_LAYER_NORM] = zn_reference_layer_norm,
    [ZN_OP_ACTIVATE] = zn_reference_activate,
    [ZN_OP_SPAN_ATTENTION] = zn_reference_span_attention,
    [ZN_OP_POOL] = zn_reference_pool,
    [ZN_OP_ROTATE] = zn_reference_rotate,
    [ZN_OP_CLAMP] = zn_reference_clamp,
    [ZN_OP_JOIN] = zn_reference_join,
    [ZN_OP_HADAMARD] = zn_reference_hadamard,
    [ZN_OP_CLIP] = zn_reference_clip,
    [ZN_OP_GATED_SUM] = zn_reference_gated_sum,
    [ZN_OP_MIX_STREAMS] = zn_reference_mix_streams,
    [ZN_OP_READ_STREAMS] = zn_reference_read_streams,
    [ZN_OP_WRITE_STREAMS] = zn_reference_write_streams,
    [ZN_OP_MATCH_STREAMS] = zn_reference_match_streams,
    [ZN_OP_TOP_K] = zn_reference_top_k,
    [ZN_OP_TOP_BLOCKS] = zn_reference_top_blocks,
};

/* A cursor holds the nodes of one segment that are still to be lowered. */
typedef struct cursor {
    zn_program *program;
    const zn_segment *segment;
    uint32_t next, first_launch;
} cursor;

/* Returns the next node, or NULL at the end. */
static const zn_node *peek(const cursor *c) {
    if (c->next == c->segment->n_nodes) return NULL;
    return c->program->graph->nodes[c->segment->nodes[c->next]];
}

static const zn_value_desc *input_of(const zn_program *program, const zn_node *node, uint32_t i) {
    return program->graph->values[node->inputs[i]];
}

static zn_cpu_launch *add_launch(zn_program *program, const zn_node *node,
                                 zn_cpu_launch_runner *run, zn_cpu_kernel *kernel,
                                 size_t scratch_bytes) {
    program->thread_scratch_bytes = zn_max(program->thread_scratch_bytes, scratch_bytes);
    zn_cpu_launch *launch = &program->launches[program->n_launches++];
    *launch = (zn_cpu_launch){run, kernel, 1, {node}, ZN_NONE};
    return launch;
}

static uint32_t add_temporary(zn_program *program, uint64_t bytes) {
    program->buffers[program->n_buffers].bytes = bytes;
    return program->n_buffers++;
}

static void lower_reference(zn_program *program, const zn_node *node) {
    add_launch(program, node, zn_cpu_run_reference, reference_kernels[node->op],
               zn_reference_scratch(program->graph, node));
}

/* Tells whether the node is a matmul of that op which the fast path can do. */
static bool is_fast(const zn_program *program, const zn_node *node, uint32_t op) {
    if (!node || node->op != op || !program->device->kernels) return false;
    const zn_block_format *format = zn_format_of(input_of(program, node, 1)->type);
    if (!format) return false;
    if (op == ZN_OP_MOE_MATMUL)
        return zn_cpu_expert_rows(program->graph, node) % ZN_STRIP_ROWS == 0;
    return format->weights == 1 || !zn_node_attr(node, ZN_ATTR_PRECISE, 0);
}

/* Tells whether `node` reads the output of `matmul`, and nothing else does. */
static bool alone_reads(const zn_program *program, const zn_node *node, const zn_node *matmul) {
    uint32_t output = matmul->outputs[0];
    return program->values[output].n_reads == 1 &&
           (node->inputs[0] == output || zn_node_input(node, 1) == output);
}

static bool can_finish(const zn_program *program, const zn_cpu_launch *launch,
                       const zn_node *node) {
    if (!node || (node->op != ZN_OP_ADD && node->op != ZN_OP_GLU && node->op != ZN_OP_ACTIVATE))
        return false;
    if (zn_node_attr(node, ZN_ATTR_SCALE, 1) != 1 || zn_node_attr(node, ZN_ATTR_HEAD_DIM, 1) != 1)
        return false;
    if (launch->n_nodes != (node->op == ZN_OP_GLU ? 2 : 1)) return false;
    for (uint32_t n = 0; n < launch->n_nodes; n++)
        if (!alone_reads(program, node, launch->nodes[n])) return false;
    return true;
}

/* Takes the next node into the launch as its epilogue. The matmuls' outputs then exist only inside
 * the launch. */
static void finish(cursor *c, zn_cpu_launch *launch) {
    for (uint32_t n = 0; n < launch->n_nodes; n++)
        c->program->values[launch->nodes[n]->outputs[0]].fused = true;
    launch->nodes[launch->n_nodes++] = peek(c);
    c->next++;
}

static void lower_matmuls(cursor *c, const zn_node *first) {
    zn_program *program = c->program;
    zn_cpu_launch *launch = add_launch(program, first, zn_cpu_run_matmul, NULL, ZN_MATMUL_SCRATCH);
    for (const zn_node *node = peek(c); launch->n_nodes < ZN_CPU_LAUNCH_NODES; node = peek(c)) {
        if (!is_fast(program, node, ZN_OP_MATMUL) || node->inputs[0] != first->inputs[0]) break;
        launch->nodes[launch->n_nodes++] = node;
        c->next++;
    }
    bool rounds = false;
    for (uint32_t n = 0; n < launch->n_nodes; n++)
        rounds = rounds || zn_format_of(input_of(program, launch->nodes[n], 1)->type)->weights > 1;
    if (rounds)
        launch->temporary =
            add_temporary(program, zn_cpu_matmul_temporary_bytes(input_of(program, first, 0)));
    if (can_finish(program, launch, peek(c))) finish(c, launch);
}

/* A second MOE_MATMUL joins the first only if a GLU then takes both. */
static void lower_experts(cursor *c, const zn_node *first) {
    zn_program *program = c->program;
    zn_cpu_launch *launch = add_launch(program, first, zn_cpu_run_experts, NULL, ZN_MATMUL_SCRATCH);
    const zn_node *second = peek(c);
    if (is_fast(program, second, ZN_OP_MOE_MATMUL) && second->inputs[0] == first->inputs[0] &&
        second->inputs[2] == first->inputs[2] &&
        input_of(program, second, 1)->columns == input_of(program, first, 1)->columns) {
        launch->nodes[launch->n_nodes++] = second;
        c->next++;
        if (can_finish(program, launch, peek(c))) {
            finish(c, launch);
        } else {
            launch->n_nodes--;
            c->next--;
        }
    }
    launch->temporary =
        add_temporary(program, zn_cpu_experts_temporary_bytes(program->graph, launch));
}

static bool same_angles(const zn_node *a, const zn_node *b) {
    return a->inputs[1] == b->inputs[1] && a->inputs[2] == b->inputs[2] &&
           zn_node_attr(a, ZN_ATTR_SCALE, 1) == zn_node_attr(b, ZN_ATTR_SCALE, 1) &&
           zn_node_attr(a, ZN_ATTR_PAIRING, ZN_PAIR_HALVES) ==
               zn_node_attr(b, ZN_ATTR_PAIRING, ZN_PAIR_HALVES);
}

/* All the layers share one table of angles, unless the positions are carried and so may change. */
static void lower_rope(const cursor *c, const zn_node *node) {
    zn_program *program = c->program;
    uint32_t angles = ZN_NONE;
    for (uint32_t s = c->first_launch; s < program->n_launches && angles == ZN_NONE; s++) {
        const zn_cpu_launch *launch = &program->launches[s];
        if (launch->run == zn_cpu_run_angles && same_angles(launch->nodes[0], node))
            angles = launch->temporary;
    }
    if (angles == ZN_NONE || program->carried[node->inputs[1]]) {
        angles = add_temporary(program, zn_cpu_angles_bytes(program->graph, node));
        add_launch(program, node, zn_cpu_run_angles, NULL, 0)->temporary = angles;
    }
    add_launch(program, node, zn_cpu_run_rope, NULL, 0)->temporary = angles;
}

/* Returns false for a node that the reference serves as well. */
static bool lower_fast(cursor *c, const zn_node *node) {
    zn_program *program = c->program;
    const zn_value_desc *first = input_of(program, node, 0);
    switch (node->op) {
    case ZN_OP_EMBED:
        if (!program->values[node->inputs[0]].packed) return false;
        add_launch(program, node, zn_cpu_run_packed_embed, NULL, first->row_bytes);
        return true;
    case ZN_OP_MATMUL:
        if (!is_fast(program, node, ZN_OP_MATMUL)) return false;
        lower_matmuls(c, node);
        return true;
    case ZN_OP_MOE_MATMUL:
        if (!is_fast(program, node, ZN_OP_MOE_MATMUL)) return false;
        lower_experts(c, node);
        return true;
    case ZN_OP_MOE_COMBINE:
        add_launch(program, node, zn_cpu_run_rows, zn_cpu_moe_combine, 0);
        return true;
    case ZN_OP_SOFTCAP: add_launch(program, node, zn_cpu_run_rows, zn_cpu_softcap, 0); return true;
    case ZN_OP_CAUSAL_CONV: add_launch(program, node, zn_cpu_run_causal_conv, NULL, 0); return true;
    case ZN_OP_DELTA_RULE:
        add_launch(program, node, zn_cpu_run_delta_rule, NULL,
                   zn_cpu_delta_scratch(input_of(program, node, ZN_IN_STATE)));
        return true;
    case ZN_OP_SELECTIVE_SCAN:
        add_launch(program, node, zn_cpu_run_selective_scan, NULL,
                   zn_cpu_scan_scratch(input_of(program, node, ZN_IN_STATE)));
        return true;
    case ZN_OP_ADD: add_launch(program, node, zn_cpu_run_rows, zn_cpu_add, 0); return true;
    case ZN_OP_GLU: add_launch(program, node, zn_cpu_run_rows, zn_cpu_glu, 0); return true;
    case ZN_OP_NORM: add_launch(program, node, zn_cpu_run_rows, zn_cpu_norm, 0); return true;
    case ZN_OP_ROPE: lower_rope(c, node); return true;
    case ZN_OP_KV_WRITE:
        add_launch(program, node, zn_cpu_run_rows, zn_cpu_kv_write,
                   first->columns * (sizeof(float) + 1));
        return true;
    case ZN_OP_ATTENTION:
        add_launch(program, node, zn_cpu_run_attention, NULL,
                   zn_cpu_attention_scratch(input_of(program, node, 1)))
            ->temporary =
            add_temporary(program, zn_cpu_attention_temporary_bytes(program->graph, node));
        return true;
    case ZN_OP_TOP_BLOCKS:
        add_launch(program, node, zn_cpu_run_reference, zn_cpu_top_blocks,
                   zn_cpu_top_blocks_scratch(program->graph, node));
        return true;
    case ZN_OP_GATED_SUM:
        add_launch(program, node, zn_cpu_run_rows, zn_cpu_gated_sum,
                   first->columns * sizeof(float));
        return true;
    case ZN_OP_READ_STREAMS:
        add_launch(program, node, zn_cpu_run_rows, zn_cpu_read_streams,
                   first->columns * sizeof(float));
        return true;
    case ZN_OP_LAYER_NORM:
        add_launch(program, node, zn_cpu_run_rows, zn_cpu_layer_norm, 0);
        return true;
    case ZN_OP_ACTIVATE:
        add_launch(program, node, zn_cpu_run_rows, zn_cpu_activate, 0);
        return true;
    case ZN_OP_SPAN_ATTENTION:
        add_launch(program, node, zn_cpu_run_span_attention, NULL,
                   zn_cpu_span_attention_scratch(program->graph, node))
            ->temporary =
            add_temporary(program, zn_cpu_span_attention_temporary_bytes(program->graph, node));
        return true;
    case ZN_OP_SAMPLE:
        add_launch(program, node, zn_cpu_run_rows, zn_cpu_sample,
                   zn_cpu_sample_scratch(first->columns));
        return true;
    default: return false;
    }
}

/* Counts each value's readers, the host among them, and chooses the weights to pack. */
static void survey(zn_program *program, const zn_segment *segment) {
    for (uint32_t i = 0; i < segment->n_outputs; i++)
        program->values[segment->outputs[i]].n_reads++;
    for (uint32_t n = 0; n < segment->n_nodes; n++) {
        const zn_node *node = program->graph->nodes[segment->nodes[n]];
        for (uint32_t i = 0; i < node->n_inputs; i++)
            if (node->inputs[i] != ZN_NONE) program->values[node->inputs[i]].n_reads++;
        if (is_fast(program, node, ZN_OP_MATMUL) || is_fast(program, node, ZN_OP_MOE_MATMUL))
            program->values[node->inputs[1]].packed =
                !zn_value_has(input_of(program, node, 1), ZN_VALUE_MAPPED);
    }
}

void zn_cpu_lower(zn_program *program) {
    const zn_program_desc *desc = program->desc;
    for (uint32_t s = 0; s < desc->n_segments; s++) survey(program, desc->segments[s]);
    for (uint32_t s = 0; s < desc->n_segments; s++) {
        cursor c = {program, desc->segments[s], 0, program->n_launches};
        for (const zn_node *node = peek(&c); node; node = peek(&c)) {
            c.next++;
            if (!program->device->kernels || !lower_fast(&c, node)) lower_reference(program, node);
        }
        program->first_launch[s + 1] = program->n_launches;
    }
}
