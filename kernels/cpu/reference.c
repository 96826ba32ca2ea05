/* reference.c: the scalar f32 reference of the ops that keep no state. It is the oracle for every
 * backend. */
#include "reference.h"

#include <stdlib.h>
#include <string.h>

#include "zinc_gumbel.h"

/* This many weight rows are decoded at a time, so that a row of x is used several times while it is
 * in cache. */
enum { MATMUL_ROWS = 8 };

size_t zn_reference_scratch(const zn_graph *graph, const zn_node *node) {
    size_t columns = graph->values[node->inputs[0]]->columns;
    switch (node->op) {
    case ZN_OP_MATMUL:
    case ZN_OP_MOE_MATMUL: return MATMUL_ROWS * columns * sizeof(float);
    case ZN_OP_CAUSAL_CONV: return graph->values[node->inputs[1]]->columns * sizeof(float);
    case ZN_OP_DELTA_RULE: {
        size_t d = graph->values[node->inputs[ZN_IN_STATE]]->columns;
        return (d + 3) * d * sizeof(float);
    }
    case ZN_OP_SELECTIVE_SCAN: {
        const zn_value_desc *state = graph->values[node->inputs[ZN_IN_STATE]];
        return sizeof(float) * state->rows / graph->values[node->inputs[1]]->columns *
               state->columns;
    }
    case ZN_OP_MOE_ROUTE: return 3 * columns * sizeof(float);
    case ZN_OP_KV_WRITE: return columns * sizeof(float);
    case ZN_OP_ATTENTION: return columns * (3 * sizeof(double) + 2 * sizeof(float));
    case ZN_OP_TOP_BLOCKS:
        return columns * sizeof(float) +
               32 * sizeof(zn_scored_block) * graph->values[node->outputs[0]]->columns;
    case ZN_OP_SPAN_ATTENTION:
    case ZN_OP_POOL: return columns * sizeof(double);
    case ZN_OP_SAMPLE: return 2 * columns * sizeof(float);
    default: return 0;
    }
}

/* Several accumulators round less than one, and need not wait for each other. */
float zn_reference_dot(const float *a, const float *b, size_t n) {
    enum { ACCUMULATORS = 16 };
    float acc[ACCUMULATORS] = {0}, total = 0;
    size_t i = 0;
    for (; i + ACCUMULATORS <= n; i += ACCUMULATORS) {
#pragma GCC unroll 16
        for (size_t j = 0; j < ACCUMULATORS; j++) acc[j] += a[i + j] * b[i + j];
    }
    for (; i < n; i++) total += a[i] * b[i];
#pragma GCC unroll 4
    for (size_t j = 0; j < 4; j++) total += (acc[j] + acc[j + 4]) + (acc[j + 8] + acc[j + 12]);
    return total;
}

void zn_reference_embed(const zn_cpu_op *op, uint32_t begin, uint32_t end, void *scratch) {
    (void)scratch;
    const zn_cpu_matrix *table = &op->in[0];
    float scale = (float)zn_node_attr(op->node, ZN_ATTR_SCALE, 1);
    for (uint32_t t = begin; t < end; t++) {
        float *y = zn_floats(&op->out[0], t);
        op->host->dequantize(table->type, zn_row(table, *zn_ints(&op->in[1], t)), y,
                             table->columns);
        for (uint32_t i = 0; i < table->columns; i++) y[i] *= scale;
    }
}

void zn_reference_gather_rows(const zn_cpu_op *op, uint32_t begin, uint32_t end, void *scratch) {
    (void)scratch;
    for (uint32_t o = begin; o < end; o++)
        memcpy(zn_row(&op->out[0], o), zn_row(&op->in[0], *zn_ints(&op->in[1], o)),
               op->out[0].columns * sizeof(float));
}

void zn_reference_place_rows(const zn_cpu_op *op, uint32_t begin, uint32_t end, void *scratch) {
    (void)scratch;
    for (uint32_t t = begin; t < end; t++) {
        int32_t source = *zn_ints(&op->in[2], t);
        const void *row = source < 0 ? zn_row(&op->in[0], t) : zn_row(&op->in[1], source);
        memcpy(zn_row(&op->out[0], t), row, op->out[0].columns * sizeof(float));
    }
}

void zn_reference_feed(const zn_cpu_op *op, uint32_t begin, uint32_t end, void *scratch) {
    (void)scratch;
    for (uint32_t t = begin; t < end; t++) {
        int32_t token = *zn_ints(&op->in[0], t);
        if (token < 0) token = *zn_ints(&op->in[op->in[2].rows > 0 ? 2 : 1], -1 - token);
        *zn_ints(&op->out[0], t) = token < 0 ? 0 : token;
    }
}

void zn_reference_add(const zn_cpu_op *op, uint32_t begin, uint32_t end, void *scratch) {
    (void)scratch;
    float scale = (float)zn_node_attr(op->node, ZN_ATTR_SCALE, 1);
    for (uint32_t t = begin; t < end; t++) {
        const float *a = zn_floats(&op->in[0], t), *b = zn_floats(&op->in[1], t);
        float *y = zn_floats(&op->out[0], t);
        for (uint32_t i = 0; i < op->out[0].columns; i++) y[i] = (a[i] + b[i]) * scale;
    }
}

void zn_reference_slice(const zn_cpu_op *op, uint32_t begin, uint32_t end, void *scratch) {
    (void)scratch;
    size_t first = (size_t)zn_node_attr(op->node, ZN_ATTR_FIRST_COLUMN, 0);
    for (uint32_t t = begin; t < end; t++)
        memcpy(zn_row(&op->out[0], t), zn_floats(&op->in[0], t) + first, op->out[0].stride);
}

void zn_reference_softcap(const zn_cpu_op *op, uint32_t begin, uint32_t end, void *scratch) {
    (void)scratch;
    float limit = (float)zn_node_attr(op->node, ZN_ATTR_LIMIT, 1);
    for (uint32_t t = begin; t < end; t++) {
        const float *x = zn_floats(&op->in[0], t);
        float *y = zn_floats(&op->out[0], t);
        for (uint32_t i = 0; i < op->out[0].columns; i++) y[i] = limit * tanhf(x[i] / limit);
    }
}

void zn_reference_log_scale(const zn_cpu_op *op, uint32_t begin, uint32_t end, void *scratch) {
    (void)scratch;
    for (uint32_t t = begin; t < end; t++) {
        double f = (*zn_ints(&op->in[1], t) + 1.0) / zn_node_attr(op->node, ZN_ATTR_DISTANCE, 1);
        if (zn_node_attr(op->node, ZN_ATTR_STEPPED, 0)) f = ceil(f);
        float factor = (float)(1 + zn_node_attr(op->node, ZN_ATTR_SCALE, 1) * log(fmax(1, f)));
        const float *x = zn_floats(&op->in[0], t);
        float *y = zn_floats(&op->out[0], t);
        for (uint32_t i = 0; i < op->out[0].columns; i++) y[i] = x[i] * factor;
    }
}

/* This uses comparisons, since fminf would turn a NaN into a number. */
static float clamp(float x, float low, float high) {
    return x < low ? low : x > high ? high : x;
}

static float gated(zn_activation f, float g, float u) {
    switch (f.kind) {
    case ZN_ACT_IDENTITY: return g * u;
    case ZN_ACT_RELU: return clamp(g, 0, INFINITY) * u;
    case ZN_ACT_TANH: return tanhf(g) * u;
    case ZN_ACT_SITU:
        return f.gate_limit * tanhf(g / f.gate_limit) * zn_sigmoid(g) * f.up_limit *
               tanhf(u / f.up_limit);
    case ZN_ACT_GELU: return g * zn_gelu_gate(g) * u;
    case ZN_ACT_SIGMOID: return zn_sigmoid(g) * u;
    case ZN_ACT_CLAMPED:
        g = clamp(g, -INFINITY, 7);
        return g * zn_sigmoid(1.702F * g) * (clamp(u, -7, 7) + 1);
    default: return g / (1 + expf(-g)) * u;
    }
}

void zn_reference_glu(const zn_cpu_op *op, uint32_t begin, uint32_t end, void *scratch) {
    (void)scratch;
    zn_activation activation = zn_cpu_activation(op->node);
    uint32_t d = op->out[0].columns / op->in[0].columns;
    for (uint32_t t = begin; t < end; t++) {
        const float *gate = zn_floats(&op->in[0], t), *up = zn_floats(&op->in[1], t);
        float *y = zn_floats(&op->out[0], t);
        for (uint32_t i = 0; i < op->out[0].columns; i++)
            y[i] = gated(activation, gate[i / d], up[i]);
    }
}

void zn_reference_norm(const zn_cpu_op *op, uint32_t begin, uint32_t end, void *scratch) {
    (void)scratch;
    uint32_t d = zn_head_dim(op);
    double epsilon = zn_node_attr(op->node, ZN_ATTR_EPSILON, 1e-6);
    const float *w = zn_floats(&op->in[1], 0);
    uint32_t n_weights = op->in[1].columns;
    for (uint32_t t = begin; t < end; t++) {
        for (uint32_t head = 0; head < op->in[0].columns; head += d) {
            const float *x = zn_floats(&op->in[0], t) + head;
            float *y = zn_floats(&op->out[0], t) + head;
            double squares = 0;
            for (uint32_t i = 0; i < d; i++) squares += (double)x[i] * x[i];
            float rms = (float)sqrt(squares / d + epsilon);
            for (uint32_t i = 0; i < d; i++) y[i] = x[i] / rms * (w ? w[head % n_weights + i] : 1);
        }
    }
}

void zn_reference_rope(const zn_cpu_op *op, uint32_t begin, uint32_t end, void *scratch) {
    (void)scratch;
    uint32_t d = zn_head_dim(op), columns = op->in[0].columns, pairs = op->in[2].columns;
    int adjacent = zn_node_attr(op->node, ZN_ATTR_PAIRING, ZN_PAIR_HALVES) == ZN_PAIR_ADJACENT;
    float m = (float)zn_node_attr(op->node, ZN_ATTR_SCALE, 1);
    const float *omega = zn_floats(&op->in[2], 0);
    for (uint32_t t = begin; t < end; t++) {
        const float *x = zn_floats(&op->in[0], t);
        float *y = zn_floats(&op->out[0], t);
        memcpy(y, x, columns * sizeof *y);
        for (uint32_t i = 0; i < pairs; i++) {
            float angle = (float)*zn_ints(&op->in[1], t) * omega[i];
            float cosine = cosf(angle), sine = sinf(angle);
            for (uint32_t head = 0; head < columns; head += d) {
                uint32_t first = head + (adjacent ? 2 * i : i);
                uint32_t second = first + (adjacent ? 1 : pairs);
                y[first] = m * (x[first] * cosine - x[second] * sine);
                y[second] = m * (x[first] * sine + x[second] * cosine);
            }
        }
    }
}

void zn_reference_matmul(const zn_cpu_op *op, uint32_t begin, uint32_t end, void *scratch) {
    const zn_cpu_matrix *x = &op->in[0], *w = &op->in[1];
    const float *bias = zn_floats(&op->in[2], 0);
    float scale = op->in[3].data ? *zn_floats(&op->in[3], 0) : 1, *decoded = scratch;
    size_t k = w->columns;
    for (size_t first = begin; first < end; first += MATMUL_ROWS) {
        size_t count = zn_min(MATMUL_ROWS, end - first);
        for (size_t i = 0; i < count; i++)
            op->host->dequantize(w->type, zn_weight_row(w->desc, first + i), decoded + i * k, k);
        for (uint32_t t = 0; t < x->rows; t++) {
            float *y = zn_floats(&op->out[0], t) + first;
            for (size_t i = 0; i < count; i++)
                y[i] = scale * zn_reference_dot(zn_floats(x, t), decoded + i * k, k) +
                       (bias ? bias[first + i] : 0);
        }
    }
}

/* Computes outputs [first, first + count) of one expert, for every token that chose it. */
static void multiply_expert(const zn_cpu_op *op, uint32_t expert, size_t first, size_t count,
                            float *decoded) {
    const zn_cpu_matrix *x = &op->in[0], *w = &op->in[1], *ids = &op->in[2];
    const float *bias = zn_floats(&op->in[3], 0);
    float scale = op->in[4].data ? zn_floats(&op->in[4], 0)[expert] : 1;
    size_t k = w->columns, n = op->out[0].columns / ids->columns, row = expert * n + first;
    bool is_decoded = false;
    for (uint32_t t = 0; t < x->rows; t++) {
        for (uint32_t u = 0; u < ids->columns; u++) {
            if (zn_ints(ids, t)[u] != (int32_t)expert) continue;
            for (size_t i = 0; i < count && !is_decoded; i++)
                op->host->dequantize(w->type, zn_weight_row(w->desc, row + i), decoded + i * k, k);
            is_decoded = true;
            const float *input = zn_floats(x, t) + (x->columns == k ? 0 : u * k);
            float *y = zn_floats(&op->out[0], t) + u * n + first;
            for (size_t i = 0; i < count; i++)
                y[i] = scale * zn_reference_dot(input, decoded + i * k, k) +
                       (bias ? bias[row + i] : 0);
        }
    }
}

void zn_reference_moe_matmul(const zn_cpu_op *op, uint32_t begin, uint32_t end, void *scratch) {
    size_t n = op->out[0].columns / op->in[2].columns;
    for (uint32_t expert = begin; expert < end; expert++)
        for (size_t first = 0; first < n; first += MATMUL_ROWS)
            multiply_expert(op, expert, first, zn_min(MATMUL_ROWS, n - first), scratch);
}

void zn_reference_moe_combine(const zn_cpu_op *op, uint32_t begin, uint32_t end, void *scratch) {
    (void)scratch;
    size_t d = op->out[0].columns;
    for (uint32_t t = begin; t < end; t++) {
        const float *x = zn_floats(&op->in[0], t), *shares = zn_floats(&op->in[1], t);
        const float *shared = op->in[2].data ? zn_floats(&op->in[2], t) : NULL;
        float gate = zn_shared_gate(op, t);
        float *y = zn_floats(&op->out[0], t);
        for (size_t i = 0; i < d; i++) {
            y[i] = shared ? gate * shared[i] : 0;
            for (size_t u = 0; u < op->in[1].columns; u++) y[i] += shares[u] * x[u * d + i];
        }
    }
}

void zn_reference_edit_logits(const zn_cpu_op *op, uint32_t row, float *edited) {
    memcpy(edited, zn_row(&op->in[0], row), op->in[0].columns * sizeof *edited);
    for (int32_t e = row ? *zn_ints(&op->in[2], row - 1) : 0; e < *zn_ints(&op->in[2], row); e++) {
        float *logit = &edited[*zn_ints(&op->in[3], e)];
        float scale = zn_floats(&op->in[4], e)[0], bias = zn_floats(&op->in[4], e)[1];
        *logit = (*logit > 0 ? *logit / scale : *logit * scale) + bias;
    }
    int32_t mask_row = *zn_ints(&op->in[5], row);
    if (mask_row < 0) return;
    const uint32_t *mask = (const uint32_t *)zn_ints(&op->in[6], mask_row);
    for (uint32_t i = 0; i < op->in[0].columns; i++)
        if (!(mask[i / 32] >> i % 32 & 1)) edited[i] = -INFINITY;
}

static int descending(const void *left, const void *right) {
    float a = *(const float *)left, b = *(const float *)right;
    return (a < b) - (a > b);
}

/* Returns the smallest logit that top-k, top-p and min-p all keep. */
static float filter_threshold(const float *sorted, uint32_t n, const float *controls) {
    float top_k = controls[ZN_SAMPLE_TOP_K], top_p = controls[ZN_SAMPLE_TOP_P];
    float min_p = controls[ZN_SAMPLE_MIN_P], threshold = -INFINITY;
    if (top_k >= 1 && top_k < (float)n) threshold = sorted[(uint32_t)top_k - 1];
    if (top_p < 1) {
        double total = 0, mass = 0;
        for (uint32_t i = 0; i < n && sorted[i] >= threshold; i++)
            total += exp((double)sorted[i] - sorted[0]);
        for (uint32_t i = 0; i < n && sorted[i] >= threshold; i++) {
            mass += exp((double)sorted[i] - sorted[0]);
            if (mass >= top_p * total) threshold = sorted[i];
        }
    }
    if (min_p > 0) threshold = fmaxf(threshold, sorted[0] + logf(min_p));
    return threshold;
}

/* Returns a column, or -1. */
static int32_t sample_row(const zn_cpu_op *op, const float *logits, const float *controls,
                          float *sorted) {
    uint32_t n = op->in[0].columns, best = 0;
    for (uint32_t i = 0; i < n; i++) {
        if (isnan(logits[i])) return -1;
        if (logits[i] > logits[best]) best = i;
    }
    if (isinf(logits[best])) return -1;
    double temperature = controls[ZN_SAMPLE_TEMPERATURE], largest = logits[best], top = -INFINITY;
    if (temperature <= 0) return (int32_t)best;

    memcpy(sorted, logits, n * sizeof *sorted);
    qsort(sorted, n, sizeof *sorted, descending);
    float threshold = filter_threshold(sorted, n, controls);
    for (uint32_t i = 0; i < n; i++) {
        if (logits[i] < threshold) continue;
        double score = (logits[i] - largest) / temperature +
                       zn_gumbel_noise(controls[ZN_SAMPLE_UNIFORM], zn_token_of(op, (int32_t)i));
        if (score > top) top = score, best = i;
    }
    return (int32_t)best;
}

void zn_reference_top_k(const zn_cpu_op *op, uint32_t begin, uint32_t end, void *scratch) {
    (void)scratch;
    uint32_t k = op->out[0].columns;
    for (uint32_t t = begin; t < end; t++) {
        const float *x = zn_floats(&op->in[0], t);
        int32_t *ids = zn_ints(&op->out[0], t);
        float *values = zn_floats(&op->out[1], t);
        for (uint32_t i = 0; i < op->in[0].columns; i++) {
            size_t at = zn_min(i, k);
            for (; at > 0 && x[i] > values[at - 1]; at--)
                if (at < k) ids[at] = ids[at - 1], values[at] = values[at - 1];
            if (at < k) ids[at] = (int32_t)i, values[at] = x[i];
        }
    }
}

void zn_reference_sample(const zn_cpu_op *op, uint32_t begin, uint32_t end, void *scratch) {
    uint32_t n = op->in[0].columns;
    float *logits = scratch;
    for (uint32_t o = begin; o < end; o++) {
        zn_reference_edit_logits(op, o, logits);
        *zn_ints(&op->out[0], o) =
            zn_token_of(op, sample_row(op, logits, zn_floats(&op->in[1], o), logits + n));
    }
}
