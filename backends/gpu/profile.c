/* profile.c: the per-kernel profiler. It traces each launch back to the graph's nodes, and times
 * it. */
#include "profile.h"

#include <stdlib.h>
#include <string.h>

#include "plan.h"

/* Finds the nodes that were fused into an op, by going back from its results to its operands. */
typedef struct tracer {
    const zn_graph *graph;
    uint32_t *producers; /* for each value: a node of the segment, or ZN_NONE */
    uint32_t operands[ZN_GPU_MAX_OPERANDS], n_operands;
    uint32_t *nodes, n_nodes;
} tracer;

static bool lists(const uint32_t *list, uint32_t n, uint32_t item) {
    for (uint32_t i = 0; i < n; i++)
        if (list[i] == item) return true;
    return false;
}

static void add_producer(tracer *t, uint32_t value) {
    uint32_t node = t->producers[value];
    if (node != ZN_NONE && !lists(t->nodes, t->n_nodes, node)) t->nodes[t->n_nodes++] = node;
}

static int compare_nodes(const void *a, const void *b) {
    uint32_t x = *(const uint32_t *)a, y = *(const uint32_t *)b;
    return (x > y) - (x < y);
}

static void trace_op(tracer *t, const zn_gpu_op *op) {
    uint32_t first = t->n_nodes;
    t->n_operands = zn_gpu_op_operands(op, t->operands);
    for (uint32_t i = 0; i < t->n_operands; i++) {
        /* Several nodes may write one recurrent state, but each has a result too. */
        bool is_state = t->graph->values[t->operands[i]]->kind == ZN_VALUE_STATE;
        if (zn_gpu_op_writes(op, t->operands[i]) && (!is_state || op->kind == ZN_GPU_OP_ATTENTION))
            add_producer(t, t->operands[i]);
    }
    for (uint32_t n = first; n < t->n_nodes; n++) {
        const zn_node *node = t->graph->nodes[t->nodes[n]];
        for (uint32_t i = 0; i < node->n_inputs; i++)
            if (node->inputs[i] != ZN_NONE && !lists(t->operands, t->n_operands, node->inputs[i]))
                add_producer(t, node->inputs[i]);
    }
}

static void trace(tracer *t, const zn_gpu_op *op, uint32_t more_ops) {
    t->n_nodes = 0;
    for (uint32_t ops = more_ops | 1; ops; ops >>= 1, op++)
        if (ops & 1) trace_op(t, op);
    qsort(t->nodes, t->n_nodes, sizeof *t->nodes, compare_nodes);
}

static bool only_helps(const zn_gpu_launch *launch) {
    zn_gpu_kernel_id id = launch->spec.id;
    return id == ZN_GPU_PACK || id == ZN_GPU_RELATIVE_BIASES || id == ZN_GPU_GROUP_EXPERTS ||
           id == ZN_GPU_SAMPLE_DRAW || id == ZN_GPU_POST_MISSES || id == ZN_GPU_COLLECT_MISSES ||
           id == ZN_GPU_DELTA_PAIRS;
}

/* The pack kernel reads f32 rows, and writes them for the launch that follows, once for each
 * expert unless that gathers them. */
static uint64_t packing_bytes(const zn_graph *graph, const zn_gpu_op *op, const uint32_t *dims,
                              zn_gpu_input_form form, bool gathers) {
    uint64_t unit_bytes = zn_gpu_input_unit_bytes(form);
    const zn_gpu_projection *p = &op->projection;
    uint64_t choices = p->experts ? graph->values[p->ids]->columns : 1;
    if (gathers)
        choices = graph->values[p->x]->columns / graph->values[p->parts[0].weight]->columns;
    return dims[op->dim] * (graph->values[p->x]->columns * sizeof(float) +
                            choices * graph->values[p->parts[0].weight]->columns * unit_bytes /
                                ZN_GPU_UNIT_COLUMNS);
}

/* The launches of a matrix that is in slabs share its nodes by their arithmetic. */
static double share_of(const zn_gpu_launch *launch, const zn_gpu_launch *all, size_t n) {
    uint64_t total = 0;
    for (size_t i = 0; i < n; i++)
        if (all[i].op == launch->op && !only_helps(&all[i])) total += zn_max(all[i].operations, 1);
    return (double)zn_max(launch->operations, 1) / (double)total;
}

static zn_launch_report describe(tracer *t, const zn_gpu_segment *s, const uint32_t *dims,
                                 const zn_gpu_launch *all, size_t n, size_t i) {
    const zn_gpu_launch *launch = &all[i];
    const zn_gpu_op *op = &s->ops[launch->op];
    trace(t, op, launch->more_ops);
    zn_launch_report report = {.size = ZN_LAUNCH_REPORT_SIZE,
                               .n_nodes = only_helps(launch) ? 0 : t->n_nodes,
                               .nodes = t->nodes,
                               .kernel = zn_gpu_kernel_name(launch->spec.id),
                               .share = 1,
                               .threads = launch->spec.threads};
    memcpy(report.grid, launch->grid, sizeof report.grid);
    if (launch->spec.id == ZN_GPU_PACK)
        report.own_bytes = packing_bytes(t->graph, op, dims, launch->packs_to,
                                         launch[1].spec.id == ZN_GPU_GROUPED_GEMM ||
                                             launch[1].spec.id == ZN_GPU_GROUPED_WGMMA);
    if (op->kind != ZN_GPU_OP_ATTENTION) {
        if (report.n_nodes > 0) report.share = share_of(launch, all, n);
    } else if (launch->spec.id == ZN_GPU_HEADS && i + 1 < n && all[i + 1].op == launch->op) {
        report.n_nodes--; /* the ATTENTION, which is last, has the next launch to itself */
    } else if (i > 0 && all[i - 1].op == launch->op && all[i - 1].spec.id == ZN_GPU_HEADS) {
        report.nodes += report.n_nodes - 1;
        report.n_nodes = 1;
    }
    return report;
}

/* `times` is NULL in a dry run. */
static zn_status report_launches(const zn_program *p, const zn_run *run,
                                 const zn_gpu_launch *launches, size_t n, const uint64_t *times,
                                 const zn_launch_sink *sink, zn_error *err) {
    const zn_gpu_segment *s = &p->segments[run->segment];
    size_t n_values = p->graph->n_values;
    uint32_t *room = malloc((n_values + s->desc->n_nodes) * sizeof *room);
    if (!room) return zn_module_out_of_memory(err);
    tracer t = {.graph = p->graph, .producers = room, .nodes = room + n_values};
    for (size_t v = 0; v < n_values; v++) t.producers[v] = ZN_NONE;
    for (uint32_t i = 0; i < s->desc->n_nodes; i++) {
        const zn_node *node = p->graph->nodes[s->desc->nodes[i]];
        for (uint32_t o = 0; o < node->n_outputs; o++)
            t.producers[node->outputs[o]] = s->desc->nodes[i];
    }
    for (size_t i = 0; i < n; i++) {
        char text[ZN_GPU_SPEC_TEXT];
        zn_launch_report report = describe(&t, s, run->dims, launches, n, i);
        report.variant = zn_gpu_spec_text(&launches[i].spec, text) + strlen(report.kernel) + 1;
        report.nanoseconds = times ? times[i] : 0;
        sink->take(sink->user, &report);
    }
    free(room);
    return ZN_OK;
}

static void hardware(zn_device *device, zn_hardware *out) {
    const zn_hardware *known = &device->target->hardware;
    out->processors = known->processors;
    out->lanes = known->lanes;
    out->bytes_per_second = known->bytes_per_second;
}

static zn_status list(zn_device *device, const zn_program_desc *desc, const zn_run *run,
                      const zn_launch_sink *sink, zn_error *err) {
    zn_program *p = NULL;
    zn_gpu_launch *launches = NULL;
    size_t n = 0;
    zn_status st = zn_gpu_plan_program(device, desc, &p, err);
    if (st == ZN_OK)
        st = zn_gpu_list_launches(p, &p->segments[run->segment], run->dims, &launches, &n, err);
    if (st == ZN_OK) st = report_launches(p, run, launches, n, NULL, sink, err);
    free(launches);
    zn_gpu_program_destroy(p);
    return st;
}

static zn_status submit_timed(zn_program *p, const zn_run *run, zn_ticket *ticket,
                              const zn_launch_sink *sink, zn_error *err) {
    zn_device *device = p->device;
    const zn_gpu_plan *plan = NULL;
    zn_status st = zn_gpu_queue_run(p, run, true, &plan, ticket, err);
    if (st == ZN_OK) st = zn_gpu_wait(device, *ticket, ZN_WAIT_FOREVER, err);
    if (st != ZN_OK || plan->n_launches == 0) return st;
    uint64_t *times = calloc(plan->n_launches, sizeof *times);
    if (!times) return zn_module_out_of_memory(err);
    for (uint32_t i = 0; st == ZN_OK && i < plan->n_pieces; i++) {
        const zn_gpu_piece *piece = &plan->pieces[i];
        if (piece->recording)
            st = device->driver->read_times(device->context, piece->recording,
                                            times + piece->first_launch, err);
    }
    if (st == ZN_OK)
        st = report_launches(p, run, plan->launches, plan->n_launches, times, sink, err);
    free(times);
    return st;
}

const zn_profile_extension zn_gpu_profiler = {.size = ZN_PROFILE_EXTENSION_SIZE,
                                              .hardware = hardware,
                                              .list = list,
                                              .submit_timed = submit_timed};
