/* run.c: runs a segment's launches on the thread pool, and binds nodes to memory for them. */
#include <string.h>

#include "program.h"

/* Work below this many numbers costs less than handing it to another core. */
enum { MIN_SHARED_COST = 16384 };

static zn_cpu_matrix bind_value(const zn_program *program, uint32_t index) {
    if (index == ZN_NONE) return (zn_cpu_matrix){0};
    const zn_value_desc *desc = program->graph->values[index];
    const zn_cpu_value *value = &program->values[index];
    zn_cpu_matrix matrix = {
        .type = desc->type, .rows = desc->rows, .columns = desc->columns, .desc = desc};
    if (desc->kind == ZN_VALUE_WEIGHT) {
        matrix.data = (uint8_t *)desc->data;
        matrix.stride = desc->row_bytes;
    } else if (desc->kind == ZN_VALUE_STATE) {
        matrix.data = program->groups[desc->group].pages + value->offset;
        matrix.stride = program->groups[desc->group].page_bytes;
        matrix.page_length = program->graph->groups[desc->group]->page_length;
    } else {
        matrix.data = zn_cpu_buffer(program, index);
        matrix.rows = program->dims[desc->dim];
        matrix.stride = desc->columns * sizeof(float);
    }
    return matrix;
}

zn_cpu_op zn_cpu_bind(const zn_program *program, const zn_node *node) {
    zn_cpu_op op = {
        .node = node, .host = program->device->host, .kernels = program->device->kernels};
    for (uint32_t i = 0; i < node->n_inputs && i < ZN_CPU_MAX_INPUTS; i++)
        op.in[i] = bind_value(program, node->inputs[i]);
    for (uint32_t i = 0; i < node->n_outputs && i < ZN_CPU_MAX_OUTPUTS; i++)
        op.out[i] = bind_value(program, node->outputs[i]);
    return op;
}

uint32_t zn_cpu_grain(size_t item_cost) {
    return zn_ceil_div(MIN_SHARED_COST, item_cost);
}

typedef struct kernel_call {
    const zn_program *program;
    zn_cpu_kernel *kernel;
    const zn_cpu_op *op;
} kernel_call;

static void call_kernel(const void *context, uint32_t begin, uint32_t end, uint32_t thread) {
    const kernel_call *call = context;
    call->kernel(call->op, begin, end, zn_cpu_scratch(call->program, thread));
}

void zn_cpu_parallel(const zn_program *program, zn_cpu_kernel *kernel, const zn_cpu_op *op,
                     uint32_t n_items, size_t item_cost) {
    kernel_call call = {program, kernel, op};
    zn_pool_run(program->device->pool, n_items, zn_cpu_grain(item_cost), call_kernel, &call);
}

static uint32_t node_rows(const zn_program *program, const zn_node *node) {
    const zn_value_desc *value = program->graph->values[node->outputs[0]];
    if (value->kind != ZN_VALUE_ACTIVATION) value = program->graph->values[node->inputs[0]];
    return program->dims[value->dim];
}

void zn_cpu_run_rows(const zn_program *program, const zn_cpu_launch *launch) {
    zn_cpu_op op = zn_cpu_bind(program, launch->nodes[0]);
    zn_cpu_parallel(program, launch->kernel, &op, node_rows(program, op.node), op.in[0].columns);
}

void zn_cpu_run_reference(const zn_program *program, const zn_cpu_launch *launch) {
    zn_cpu_op op = zn_cpu_bind(program, launch->nodes[0]);
    size_t items = node_rows(program, op.node), cost = MIN_SHARED_COST;
    switch (op.node->op) {
    case ZN_OP_MATMUL:
        items = op.in[1].rows;
        cost = op.in[1].columns;
        break;
    case ZN_OP_MOE_MATMUL:
        items = op.in[1].rows / zn_cpu_expert_rows(program->graph, op.node);
        break;
    case ZN_OP_CAUSAL_CONV: items = op.in[ZN_IN_SPANS].rows; break;
    case ZN_OP_SELECTIVE_SCAN:
    case ZN_OP_DELTA_RULE: items = (size_t)op.in[ZN_IN_SPANS].rows * op.in[1].columns; break;
    case ZN_OP_ATTENTION:
    case ZN_OP_TOP_BLOCKS:
    case ZN_OP_SPAN_ATTENTION:
    case ZN_OP_POOL: break;
    default: cost = op.in[0].columns; break;
    }
    zn_cpu_parallel(program, launch->kernel, &op, items, cost);
}

void zn_cpu_visit_launches(zn_program *program, const zn_run *run, zn_cpu_visitor *visit,
                           void *user) {
    program->dims = run->dims;
    for (uint32_t s = program->first_launch[run->segment];
         s < program->first_launch[run->segment + 1]; s++) {
        const zn_cpu_launch *launch = &program->launches[s];
        if (node_rows(program, launch->nodes[0])) visit(program, launch, user);
    }
}

zn_ticket zn_cpu_run(zn_program *program, const zn_run *run, zn_cpu_visitor *visit, void *user) {
    const zn_segment *segment = program->desc->segments[run->segment];
    program->dims = run->dims;
    for (uint32_t i = 0; i < segment->n_inputs; i++) {
        zn_cpu_matrix input = bind_value(program, segment->inputs[i]);
        if (input.rows && input.data) memcpy(input.data, run->inputs[i], input.rows * input.stride);
    }
    pthread_mutex_lock(&program->device->pool_lock);
    zn_cpu_visit_launches(program, run, visit, user);
    pthread_mutex_unlock(&program->device->pool_lock);
    for (uint32_t i = 0; i < segment->n_outputs; i++) {
        zn_cpu_matrix output = bind_value(program, segment->outputs[i]);
        if (run->outputs[i] && output.data)
            memcpy(run->outputs[i], output.data, output.rows * output.stride);
    }
    program->dims = NULL;
    return ++program->device->last_ticket;
}

static void run_launch(const zn_program *program, const zn_cpu_launch *launch, void *user) {
    (void)user;
    launch->run(program, launch);
}

zn_status zn_cpu_submit(zn_program *program, const zn_run *run, zn_ticket *ticket, zn_error *err) {
    (void)err;
    *ticket = zn_cpu_run(program, run, run_launch, NULL);
    return ZN_OK;
}
