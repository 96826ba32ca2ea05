/* lower_recurrent.c: launches the causal convolution, the gated delta rule (Gated DeltaNet) and the
 * selective scan (Mamba-2), which carry a sequence's state from row to row. */
#include "lower.h"

enum { THREADS = 128, DELTA_COLUMNS = THREADS / 4 };

static zn_gpu_launch *emit(zn_gpu_lowering *l, const zn_gpu_op *op, const zn_gpu_spec *spec,
                           uint32_t span_dim) {
    zn_gpu_launch *launch = zn_gpu_emit(l, op, spec);
    zn_gpu_address_argument(launch, "n_spans", zn_gpu_dim_address(l, span_dim));
    zn_gpu_value_argument(l, launch, "result", (op->tail ? op->tail : op->node)->outputs[0]);
    if (spec->id == ZN_GPU_DELTA_RULE) return launch;
    bool gates = op->tail && op->tail->op == ZN_OP_GLU;
    zn_gpu_constant_add(launch, "GLU", gates ? 1 + zn_gpu_describe_glu(launch, op->tail) : 0);
    if (spec->id == ZN_GPU_CAUSAL_CONV) zn_gpu_constant_add(launch, "RESIDUAL", op->tail && !gates);
    zn_gpu_value_argument(l, launch, "gate", op->tail ? zn_gpu_tail_operand(op) : ZN_NONE);
    return launch;
}

/* Tells whether the state, and the inputs that say where it is, are as the run found them. The
 * kernel may then load them while the one before it is still at work, unless it is a prompt's,
 * which has no registers to spare. */
static bool state_is_ready(const zn_gpu_lowering *l, const zn_gpu_op *op) {
    const zn_node *node = op->node;
    uint32_t records = zn_node_input(node, ZN_REPLAY_RECORDS);
    for (const zn_gpu_op *earlier = l->segment->ops; earlier < op; earlier++)
        if (zn_gpu_op_writes(earlier, node->inputs[2]) ||
            (records != ZN_NONE && zn_gpu_op_writes(earlier, records)))
            return false;
    for (uint32_t i = 0; i < node->n_inputs; i++) {
        uint32_t value = node->inputs[i];
        if (value != ZN_NONE && zn_gpu_value(l, value)->type == ZN_I32 &&
            l->segment->produces[value])
            return false;
    }
    return true;
}

/* `replayed` is the convolution's output, another op's input, or ZN_NONE. */
static void describe_replay(const zn_gpu_lowering *l, const zn_gpu_op *op, zn_gpu_launch *launch,
                            uint32_t replayed) {
    uint32_t records = zn_node_input(op->node, ZN_REPLAY_RECORDS);
    zn_gpu_constant_add(launch, "REPLAYS", (records != ZN_NONE) + (replayed != ZN_NONE));
    zn_gpu_value_argument(l, launch, "records", records);
    zn_gpu_value_argument(l, launch, "records_out", zn_node_input(op->node, ZN_REPLAY_RECORDS_OUT));
    zn_gpu_value_argument(l, launch, "replays", zn_node_input(op->node, ZN_REPLAY_LISTS));
    zn_gpu_value_argument(l, launch, "replayed", replayed);
}

typedef struct delta_shape {
    uint32_t d, value_dim, heads, key_heads;
} delta_shape;

static void describe_heads(zn_gpu_launch *launch, const zn_node *node, delta_shape s) {
    zn_gpu_constant_add(launch, "HEAD_DIM", s.d);
    zn_gpu_constant_add(launch, "KEY_HEADS", s.key_heads);
    zn_gpu_constant_add(launch, "HEADS", s.heads);
    bool is_scan = node->op == ZN_OP_SELECTIVE_SCAN;
    zn_gpu_constant_add(launch, "VALUE_DIM", s.value_dim);
    zn_gpu_constant_add(launch, "IS_SCAN", is_scan);
    zn_gpu_constant_add(launch, "GROUPED_HEADS",
                        is_scan || zn_node_attr(node, ZN_ATTR_GROUPED, 0) != 0);
    zn_gpu_float_constant(launch, "EPSILON_BITS",
                          is_scan ? 0 : (float)zn_node_attr(node, ZN_ATTR_EPSILON, 1e-6));
}

/* Takes the long spans on the matrix units, or returns false. Few rows do not repay two more
 * launches. */
static bool lower_delta_scan(zn_gpu_lowering *l, const zn_gpu_op *op, uint32_t span_dim,
                             delta_shape s) {
    enum { LEAST_ROWS = 33, MOST_SCAN_KEYS = 128 };
    const zn_device *device = l->program->device;
    const zn_node *node = op->node;
    uint64_t rows = zn_gpu_rows(l, op->dim), spans = zn_gpu_rows(l, span_dim);
    bool is_scan = node->op == ZN_OP_SELECTIVE_SCAN;
    const zn_gpu_geometry *geometry = device->driver->geometry;
    if (!geometry->delta_scan || !device->target->tuning.delta_matrices || rows < LEAST_ROWS ||
        s.d % 32 != 0 || s.value_dim % 16 != 0 || (is_scan && s.d > MOST_SCAN_KEYS) ||
        s.heads % s.key_heads != 0)
        return false;
    zn_gpu_spec spec = {.id = ZN_GPU_DELTA_SCAN};
    uint32_t block_columns =
        geometry->delta_scan(device->target, s.d, s.heads * s.value_dim, &spec);
    if (block_columns == 0) return false;
    zn_gpu_address vectors =
        zn_gpu_workspace(l, rows * s.key_heads * zn_gpu_vector_line_bytes(s.d));
    zn_gpu_address pairs = zn_gpu_workspace(l, rows * s.heads * ZN_GPU_PAIR_LINE_BYTES);

    zn_gpu_launch *first = zn_gpu_emit_kernel(l, op, ZN_GPU_DELTA_PAIRS, THREADS);
    describe_heads(first, node, s);
    ZN_GPU_INPUT_ARGUMENTS(l, first, node, "qkv", "rates");
    zn_gpu_value_argument(l, first, "spans", node->inputs[3]);
    zn_gpu_value_argument(l, first, "alpha", node->inputs[6]);
    zn_gpu_value_argument(l, first, "beta", is_scan ? ZN_NONE : node->inputs[7]);
    zn_gpu_address_argument(first, "n_spans", zn_gpu_dim_address(l, span_dim));
    zn_gpu_address_argument(first, "vectors", vectors);
    zn_gpu_address_argument(first, "pairs", pairs);
    zn_gpu_grid(first, rows / ZN_GPU_CHUNK_ROWS + spans, s.key_heads, 1);

    zn_gpu_launch *scan = emit(l, op, &spec, span_dim);
    zn_gpu_value_argument(l, scan, "skips", is_scan ? node->inputs[7] : ZN_NONE);
    describe_heads(scan, node, s);
    static const char *const names[] = {"qkv", NULL, "state", "spans", "pages_in", "pages_out"};
    for (size_t i = 0; i < ZN_COUNT(names); i++)
        if (names[i]) zn_gpu_value_argument(l, scan, names[i], node->inputs[i]);
    zn_gpu_address_argument(scan, "vectors", vectors);
    zn_gpu_address_argument(scan, "pairs", pairs);
    scan->operations = 6 * rows * s.heads * s.d * s.value_dim;
    zn_gpu_grid(scan, zn_ceil_div(s.value_dim, block_columns), s.heads, spans);
    return true;
}

/* A block takes as many rows at a time as fit its shared memory, up to eight. Each needs a key, a
 * query, its values, and four partial sums for each thread. */
static void lower_scan(zn_gpu_lowering *l, const zn_gpu_op *op, uint32_t span_dim, bool single_rows,
                       bool is_prompt) {
    enum { BLOCK_VALUES = 32, KEY_MULTIPLE = 64, MOST_SHARED_BYTES = 32768 };
    const zn_node *node = op->node;
    const zn_value_desc *state = zn_gpu_value(l, node->inputs[2]);
    uint32_t heads = zn_gpu_value(l, node->inputs[1])->columns, d = state->columns;
    uint64_t row_bytes = sizeof(float) * (2 * zn_round_up(d, KEY_MULTIPLE) + BLOCK_VALUES +
                                          UINT64_C(4) * (THREADS + 1));
    uint64_t room = zn_min(MOST_SHARED_BYTES, l->program->device->target->block_shared_bytes);
    uint32_t tokens = single_rows ? 1 : 8;
    while (tokens > 1 && tokens * row_bytes > room) tokens /= 2;
    delta_shape s = {d, state->rows / heads, heads,
                     (zn_gpu_value(l, node->inputs[0])->columns - state->rows) / (2 * d)};
    bool is_chunked = is_prompt && lower_delta_scan(l, op, span_dim, s);
    zn_gpu_launch *launch =
        emit(l, op, &(zn_gpu_spec){.id = ZN_GPU_SELECTIVE_SCAN, .threads = THREADS}, span_dim);
    ZN_GPU_INPUT_ARGUMENTS(l, launch, node, "vkq", "rates", "state", "spans", "pages_in",
                           "pages_out", "steps", "skips");
    describe_replay(l, op, launch, zn_node_input(node, ZN_REPLAY_INPUTS));
    describe_heads(launch, node, s);
    zn_gpu_constant_add(launch, "CHUNKED", is_chunked);
    zn_gpu_constant_add(launch, "TOKENS", tokens);
    zn_gpu_grid(launch, zn_ceil_div(state->rows / heads, BLOCK_VALUES), heads,
                zn_gpu_rows(l, span_dim));
}

static void lower_delta_rule(zn_gpu_lowering *l, const zn_gpu_op *op, uint32_t span_dim,
                             bool single_rows, bool is_prompt) {
    const zn_node *node = op->node;
    const zn_value_desc *state = zn_gpu_value(l, node->inputs[2]);
    delta_shape s = {
        .d = state->columns, .value_dim = state->columns, .heads = state->rows / state->columns};
    s.key_heads = (zn_gpu_value(l, node->inputs[0])->columns / s.d - s.heads) / 2;
    bool scans = is_prompt && lower_delta_scan(l, op, span_dim, s);
    zn_gpu_launch *launch =
        emit(l, op, &(zn_gpu_spec){.id = ZN_GPU_DELTA_RULE, .threads = THREADS}, span_dim);
    ZN_GPU_INPUT_ARGUMENTS(l, launch, node, "qkv", "rates", "state", "spans", "pages_in",
                           "pages_out", "alpha", "beta");
    describe_replay(l, op, launch, zn_node_input(node, ZN_REPLAY_INPUTS));
    zn_gpu_constant_add(launch, "EARLY_STATE", !is_prompt && state_is_ready(l, op));
    describe_heads(launch, node, s);
    zn_gpu_constant_add(launch, "TOKENS", single_rows || is_prompt ? 1 : ZN_MAX_STORING_ROWS);
    zn_gpu_constant_add(launch, "CHUNKED", is_prompt + scans);
    zn_gpu_grid(launch, zn_ceil_div(s.d, DELTA_COLUMNS), s.heads, zn_gpu_rows(l, span_dim));
}

void zn_gpu_lower_recurrent(zn_gpu_lowering *l, const zn_gpu_op *op) {
    const zn_node *node = op->node;
    const zn_value_desc *x = zn_gpu_value(l, node->inputs[0]),
                        *state = zn_gpu_value(l, node->inputs[2]);
    uint32_t span_dim = zn_gpu_value(l, node->inputs[3])->dim;
    uint64_t rows = zn_gpu_rows(l, op->dim), spans = zn_gpu_rows(l, span_dim);
    bool single_rows = l->dims[span_dim] == l->dims[op->dim];
    bool is_prompt = !single_rows && rows > ZN_MAX_STORING_ROWS;
    if (node->op == ZN_OP_SELECTIVE_SCAN) {
        lower_scan(l, op, span_dim, single_rows, is_prompt);
        return;
    }
    if (node->op == ZN_OP_CAUSAL_CONV) {
        uint32_t run = single_rows ? 1 : ZN_MAX_STORING_ROWS;
        zn_gpu_launch *launch =
            emit(l, op, &(zn_gpu_spec){.id = ZN_GPU_CAUSAL_CONV, .threads = THREADS}, span_dim);
        ZN_GPU_INPUT_ARGUMENTS(l, launch, node, "x", "taps", "state", "spans", "pages_in",
                               "pages_out", "bias", "row_taps");
        bool has_results = node->n_outputs > ZN_REPLAY_RESULTS;
        describe_replay(l, op, launch, has_results ? node->outputs[ZN_REPLAY_RESULTS] : ZN_NONE);
        zn_gpu_constant_add(launch, "EARLY_STATE", !is_prompt && state_is_ready(l, op));
        uint32_t row_taps = zn_node_input(node, 7);
        zn_gpu_constant_add(
            launch, "HEADS",
            row_taps == ZN_NONE ? 0 : zn_gpu_value(l, row_taps)->columns / (state->rows + 1));
        zn_gpu_float_constant(launch, "SCALE_BITS", (float)zn_node_attr(node, ZN_ATTR_SCALE, 1));
        zn_gpu_constant_add(launch, "BIAS", zn_node_input(node, 6) != ZN_NONE);
        zn_gpu_constant_add(launch, "COLUMNS", x->columns);
        zn_gpu_constant_add(launch, "TAPS", state->rows + 1);
        zn_gpu_constant_add(launch, "LINEAR", zn_node_attr(node, ZN_ATTR_LINEAR, 0) != 0);
        zn_gpu_constant_add(launch, "TOKENS", run);
        zn_gpu_grid(launch, (rows + spans * (run - 1)) / run, zn_ceil_div(x->columns, THREADS), 1);
        return;
    }
    lower_delta_rule(l, op, span_dim, single_rows, is_prompt);
}
