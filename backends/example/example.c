/* example.c: the least that a backend module can be. It takes every MATMUL, of any weight type, and
 * leaves the other ops to zinc's CPU backend. Its "device" is one thread of the host: put your own
 * in `multiply`. docs/contributing/backends.md is the guide.
 *
 *   cc -O2 -shared -fPIC $(pkg-config --cflags zinc-module) example.c -o libzinc_example.so */
#include <stdlib.h>

#include <zinc_module.h>

struct zn_device {
    zn_ticket issued;
};

struct zn_program {
    zn_device *device;
    const zn_program_desc *desc;
    float **kept; /* by value: room for a matmul's result that another one reads; else NULL */
    float *row;   /* one row of weights, decoded */
};

static const zn_host *host;

static zn_status out_of_memory(zn_error *err) {
    return zn_fail(err, ZN_NO_MEMORY, "out of host memory; close other programs");
}

/* ---- The device ---- */

static zn_status device_info(uint32_t index, zn_device_info *info, zn_error *err) {
    if (index > 0) return zn_fail(err, ZN_NOT_FOUND, "the example has one device");
    const zn_device_info found = {
        .size = ZN_DEVICE_INFO_SIZE,
        .device_class = ZN_DEVICE_SOFTWARE,
        .memory_bytes = UINT64_C(4) << 30, /* a budget for scratch: weights stay in the file */
        .name = "Example device",
        .id = "example",
        .driver = "plain C",
    };
    zn_copy_sized(info, &found);
    return ZN_OK;
}

static zn_status device_open(uint32_t index, const zn_option *options, uint32_t n_options,
                             zn_device **out, zn_error *err) {
    (void)index;
    if (n_options > 0)
        return zn_fail(err, ZN_BAD_ARGUMENT, "unknown setting example.%s; the example has none",
                       options[0].key);
    *out = calloc(1, sizeof **out);
    return *out ? ZN_OK : out_of_memory(err);
}

static void device_close(zn_device *device) {
    free(device);
}

/* ---- Claims. Whatever is not known here must be declined, or a later zinc gets wrong text. ----
 */

static int is_a(const zn_graph *graph, uint32_t value, uint32_t kind, uint32_t type) {
    return graph->values[value]->kind == kind && graph->values[value]->type == type;
}

static const char *objection(const zn_graph *graph, const zn_node *node) {
    if (node->op != ZN_OP_MATMUL) return "the example only multiplies matrices";
    if (node->n_inputs > 3 || node->n_outputs > 1) return "an operand is unknown";
    for (uint32_t i = 0; i < node->n_attrs; i++) /* every sum here is precise */
        if (node->attrs[i].key != ZN_ATTR_PRECISE || node->attrs[i].value != 1)
            return "an attribute is unknown";
    const zn_value_desc *weight = graph->values[node->inputs[1]];
    if (weight->kind != ZN_VALUE_WEIGHT || !host->dequantize(weight->type, NULL, NULL, 0))
        return "the weights' type is unknown";
    uint32_t bias = zn_node_input(node, 2);
    if (!is_a(graph, node->inputs[0], ZN_VALUE_ACTIVATION, ZN_F32) ||
        !is_a(graph, node->outputs[0], ZN_VALUE_ACTIVATION, ZN_F32) ||
        (bias != ZN_NONE && !is_a(graph, bias, ZN_VALUE_WEIGHT, ZN_F32)))
        return "an operand is not F32";
    return NULL;
}

static zn_status graph_claim(zn_device *device, const zn_graph *graph, zn_verdict *verdicts,
                             zn_error *err) {
    (void)device, (void)err;
    for (uint32_t n = 0; n < graph->n_nodes; n++) {
        const char *reason = objection(graph, graph->nodes[n]);
        verdicts[n].claimed = !reason;
        if (reason) snprintf(verdicts[n].reason, sizeof verdicts[n].reason, "%s", reason);
    }
    return ZN_OK;
}

/* ---- Programs ---- */

/* Returns where the value is in the list, or ZN_NONE. */
static uint32_t find(const uint32_t *list, uint32_t n, uint32_t value) {
    for (uint32_t i = 0; i < n; i++)
        if (list[i] == value) return i;
    return ZN_NONE;
}

/* A value needs room here if some node reads it and the host does not supply it. */
static uint64_t kept_bytes(const zn_program_desc *desc, uint32_t value) {
    const zn_value_desc *shape = desc->graph->values[value];
    for (uint32_t s = 0; s < desc->n_segments; s++) {
        const zn_segment *segment = desc->segments[s];
        if (find(segment->inputs, segment->n_inputs, value) != ZN_NONE) continue;
        for (uint32_t n = 0; n < segment->n_nodes; n++)
            if (desc->graph->nodes[segment->nodes[n]]->inputs[0] == value)
                return (uint64_t)shape->rows * shape->columns * sizeof(float);
    }
    return 0;
}

static uint64_t widest_row_bytes(const zn_graph *graph) {
    uint64_t columns = 1;
    for (uint32_t v = 0; v < graph->n_values; v++)
        if (columns < graph->values[v]->columns) columns = graph->values[v]->columns;
    return columns * sizeof(float);
}

static zn_status program_measure(zn_device *device, const zn_program_desc *desc,
                                 zn_program_sizes *sizes, zn_error *err) {
    (void)device, (void)err;
    sizes->scratch_bytes = widest_row_bytes(desc->graph);
    for (uint32_t v = 0; v < desc->graph->n_values; v++)
        sizes->scratch_bytes += kept_bytes(desc, v);
    return ZN_OK;
}

static void program_destroy(zn_program *program) {
    for (uint32_t v = 0; program->kept && v < program->desc->graph->n_values; v++)
        free(program->kept[v]);
    free(program->kept);
    free(program->row);
    free(program);
}

static zn_status program_create(zn_device *device, const zn_program_desc *desc, zn_program **out,
                                zn_error *err) {
    const zn_graph *graph = desc->graph;
    zn_program *program = malloc(sizeof *program);
    if (!program) return out_of_memory(err);
    *program = (zn_program){device, desc, calloc(graph->n_values, sizeof(float *)),
                            malloc(widest_row_bytes(graph))};
    int whole = program->kept && program->row;
    for (uint32_t v = 0; whole && v < graph->n_values; v++) {
        uint64_t bytes = kept_bytes(desc, v);
        if (bytes) program->kept[v] = malloc(bytes);
        whole = !bytes || program->kept[v];
    }
    if (!whole) {
        program_destroy(program);
        return out_of_memory(err);
    }
    *out = program;
    return ZN_OK;
}

/* ---- Runs ---- */

/* The loop has several accumulators, which a compiler can keep in one vector. */
static float dot(const float *a, const float *b, size_t n) {
    enum { LANES = 8 };
    float sums[LANES] = {0}, total = 0;
    size_t i = 0;
    for (; i + LANES <= n; i += LANES)
        for (size_t lane = 0; lane < LANES; lane++) sums[lane] += a[i + lane] * b[i + lane];
    for (; i < n; i++) total += a[i] * b[i];
    for (size_t lane = 0; lane < LANES; lane++) total += sums[lane];
    return total;
}

static void multiply(const zn_program *program, const zn_node *node, const float *x, size_t rows,
                     float *y) {
    const zn_value_desc *const *values = program->desc->graph->values;
    const zn_value_desc *weight = values[node->inputs[1]];
    const float *bias = zn_node_input(node, 2) == ZN_NONE ? NULL : values[node->inputs[2]]->data;
    for (size_t n = 0; n < weight->rows; n++) {
        host->dequantize(weight->type, zn_weight_row(weight, n), program->row, weight->columns);
        for (size_t t = 0; t < rows; t++)
            y[t * weight->rows + n] =
                dot(x + t * weight->columns, program->row, weight->columns) + (bias ? bias[n] : 0);
    }
}

/* The work is done before this returns, so inputs need no copy and there is nothing to wait for. */
static zn_status submit(zn_program *program, const zn_run *run, zn_ticket *ticket, zn_error *err) {
    (void)err;
    const zn_graph *graph = program->desc->graph;
    const zn_segment *segment = program->desc->segments[run->segment];
    for (uint32_t n = 0; n < segment->n_nodes; n++) {
        const zn_node *node = graph->nodes[segment->nodes[n]];
        const zn_value_desc *result = graph->values[node->outputs[0]];
        uint32_t input = find(segment->inputs, segment->n_inputs, node->inputs[0]);
        uint32_t output = find(segment->outputs, segment->n_outputs, node->outputs[0]);
        const float *x = input == ZN_NONE ? program->kept[node->inputs[0]] : run->inputs[input];
        float *wanted = output == ZN_NONE ? NULL : run->outputs[output];
        float *kept = program->kept[node->outputs[0]];
        size_t rows = run->dims[result->dim];
        if (rows > 0 && (kept || wanted)) multiply(program, node, x, rows, kept ? kept : wanted);
        if (kept && wanted) memcpy(wanted, kept, rows * result->columns * sizeof(float));
    }
    *ticket = ++program->device->issued;
    return ZN_OK;
}

static zn_status wait_for(zn_device *device, zn_ticket ticket, uint64_t timeout_ns, zn_error *err) {
    (void)device, (void)ticket, (void)timeout_ns, (void)err;
    return ZN_OK;
}

const zn_module *zinc_module_entry(const zn_host *offered) {
    static const zn_module module = {
        .size = ZN_MODULE_SIZE,
        .abi_version = ZN_ABI_VERSION,
        .name = "example",
        .build_id = "1",
        .device_info = device_info,
        .device_open = device_open,
        .device_close = device_close,
        .graph_claim = graph_claim,
        .program_measure = program_measure,
        .program_create = program_create,
        .program_destroy = program_destroy,
        .submit = submit,
        .wait = wait_for,
    };
    if (offered->abi_version != ZN_ABI_VERSION) return NULL;
    host = offered;
    return &module;
}
