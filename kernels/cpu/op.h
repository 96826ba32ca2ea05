/* op.h: one node's operands in one run, as every CPU kernel sees them. */
#ifndef ZN_CPU_OP_H
#define ZN_CPU_OP_H

#include <assert.h>
#include <math.h>

#include "arithmetic.h"
#include "kernels.h"

enum { ZN_CPU_MAX_INPUTS = 12, ZN_CPU_MAX_OUTPUTS = 4 };

/* An absent operand is all zeros. */
typedef struct zn_cpu_matrix {
    uint8_t *data; /* state: this value's part of page 0 */
    uint32_t type;
    uint32_t rows; /* activation: in this run. State: at each position */
    uint32_t columns;
    uint32_t page_length;      /* state only */
    uint64_t stride;           /* bytes between rows; for state, between pages */
    const zn_value_desc *desc; /* through which a weight matrix's rows are found */
} zn_cpu_matrix;

typedef struct zn_cpu_op {
    const zn_node *node;
    const zn_host *host;
    const zn_cpu_kernels *kernels; /* NULL for the reference */
    zn_cpu_matrix in[ZN_CPU_MAX_INPUTS];
    zn_cpu_matrix out[ZN_CPU_MAX_OUTPUTS];
} zn_cpu_op;

/* Computes items [begin, end), which are rows unless the kernel says otherwise. Threads may run
 * disjoint ranges at once, each with its own scratch memory, aligned to 64 bytes. */
typedef void zn_cpu_kernel(const zn_cpu_op *op, uint32_t begin, uint32_t end, void *scratch);

static inline void *zn_row(const zn_cpu_matrix *matrix, size_t row) {
    return matrix->data + row * matrix->stride;
}

static inline float *zn_floats(const zn_cpu_matrix *matrix, size_t row) {
    return zn_row(matrix, row);
}

static inline int32_t *zn_ints(const zn_cpu_matrix *matrix, size_t row) {
    return zn_row(matrix, row);
}

/* Returns the width of a head in NORM, ROPE and SPAN_ATTENTION. */
static inline uint32_t zn_head_dim(const zn_cpu_op *op) {
    return (uint32_t)zn_node_attr(op->node, ZN_ATTR_HEAD_DIM, op->in[0].columns);
}

/* Returns the row of `spans` that holds the given row of the batch. */
static inline const int32_t *zn_span_of_row(const zn_cpu_matrix *spans, uint32_t row) {
    uint32_t low = 0, high = spans->rows;
    while (high - low > 1) {
        uint32_t middle = (low + high) / 2;
        if ((uint32_t)zn_ints(spans, middle)[ZN_SPAN_FIRST_ROW] <= row)
            low = middle;
        else
            high = middle;
    }
    return zn_ints(spans, low);
}

/* Returns the first position that a row of ATTENTION sees. */
static inline uint32_t zn_window_start(const zn_node *attention, uint32_t position) {
    double window = zn_node_attr(attention, ZN_ATTR_WINDOW, INFINITY);
    return position < window ? 0 : position + 1 - (uint32_t)window;
}

/* Returns the head that a KV_WRITE stores in its keys (0) or its values (1). */
static inline const float *zn_written_head(const zn_cpu_op *op, size_t side, size_t row,
                                           size_t head) {
    const zn_cpu_matrix *x = op->in[side].data ? &op->in[side] : &op->in[0];
    return zn_floats(x, row) + (head + 1) * (x->columns / op->out[side].rows) -
           op->out[side].columns;
}

/* Returns the token that a column of SAMPLE's logits stands for; -1 stays. */
static inline int32_t zn_token_of(const zn_cpu_op *op, int32_t column) {
    return op->in[7].data && column >= 0 ? (int32_t)zn_floats(&op->in[7], 0)[column] : column;
}

/* Returns the last position that a row of ATTENTION sees. */
static inline uint32_t zn_last_seen(const zn_cpu_op *op, size_t row) {
    return *zn_ints(&op->in[op->in[ZN_ATTENTION_ENDS].data ? ZN_ATTENTION_ENDS : 3], row);
}

/* Returns a query's attention sink, or NULL. */
static inline const float *zn_sink(const zn_cpu_op *op, size_t row, size_t head) {
    const zn_cpu_matrix *by_row = &op->in[ZN_ATTENTION_ROW_SINKS];
    if (by_row->data) return zn_floats(by_row, row) + head;
    return op->in[ZN_ATTENTION_SINKS].data ? zn_floats(&op->in[ZN_ATTENTION_SINKS], 0) + head
                                           : NULL;
}

static inline bool zn_mask_has(const zn_cpu_matrix *mask, size_t row, size_t block) {
    return ((const uint32_t *)zn_row(mask, row))[block / 32] >> block % 32 & 1;
}

typedef struct zn_row_range {
    uint32_t first, end;
} zn_row_range;

/* Returns the rows that a row of SPAN_ATTENTION sees, within its span. */
static inline zn_row_range zn_rows_seen(const zn_node *attention, const int32_t *span,
                                        uint32_t row) {
    uint64_t radius = (uint64_t)zn_node_attr(attention, ZN_ATTR_RADIUS, UINT32_MAX);
    uint64_t ahead = zn_node_attr(attention, ZN_ATTR_CAUSAL, 0) ? 0 : radius;
    uint32_t first = span[ZN_SPAN_FIRST_ROW];
    return (zn_row_range){row - zn_min(row - first, radius),
                          zn_min(first + span[ZN_SPAN_ROWS], row + ahead + 1)};
}

/* The recurrent ops share these inputs, after their rows and a weight. */
enum { ZN_IN_STATE = 2, ZN_IN_SPANS, ZN_IN_PAGES_IN, ZN_IN_PAGES_OUT };
enum { ZN_IN_CONV_BIAS = ZN_IN_PAGES_OUT + 1, ZN_IN_ROW_TAPS };
enum { ZN_IN_SCAN_STEPS = ZN_IN_PAGES_OUT + 1, ZN_IN_SCAN_SKIPS };

/* Returns the page of recurrent state that a row of either list names, or NULL. */
static inline float *zn_state_page(const zn_cpu_op *op, uint32_t list, size_t row) {
    int32_t page = *zn_ints(&op->in[list], row);
    return page < 0 ? NULL : zn_floats(&op->in[ZN_IN_STATE], page);
}

/* Returns how many rows a span replays before its own. */
static inline size_t zn_replayed_rows(const zn_cpu_op *op, size_t span) {
    const zn_cpu_matrix *lists = &op->in[ZN_REPLAY_LISTS];
    return lists->data ? zn_ints(lists, span)[ZN_REPLAY_ROWS] : 0;
}

static inline const float *zn_replayed_record(const zn_cpu_op *op, size_t span, size_t i) {
    return zn_floats(&op->in[ZN_REPLAY_RECORDS],
                     zn_ints(&op->in[ZN_REPLAY_LISTS], span)[ZN_REPLAY_SLOTS + i]);
}

/* Returns the place of such a row in `replayed`. */
static inline size_t zn_replayed_row(const zn_cpu_op *op, size_t span, size_t i) {
    return zn_ints(&op->in[ZN_REPLAY_LISTS], span)[ZN_REPLAY_FIRST_ROW] + i;
}

/* Returns the record that a row is to be kept in, or NULL. */
static inline float *zn_record_out(const zn_cpu_op *op, size_t row) {
    const zn_cpu_matrix *slots = &op->in[ZN_REPLAY_RECORDS_OUT];
    int32_t slot = slots->data ? *zn_ints(slots, row) : -1;
    return slot < 0 ? NULL : zn_floats(&op->in[ZN_REPLAY_RECORDS], slot);
}

/* These are one head's inputs to DELTA_RULE in one row. `qkv` is the whole row. */
typedef struct zn_delta_row {
    const float *qkv;
    float alpha, beta;
} zn_delta_row;

static inline zn_delta_row zn_own_delta_row(const zn_cpu_op *op, size_t row, size_t head) {
    return (zn_delta_row){zn_floats(&op->in[0], row), zn_floats(&op->in[6], row)[head],
                          zn_floats(&op->in[7], row)[head]};
}

static inline zn_delta_row zn_replayed_delta_row(const zn_cpu_op *op, size_t span, size_t i,
                                                 size_t head) {
    const float *record = zn_replayed_record(op, span, i);
    return (zn_delta_row){zn_floats(&op->in[ZN_REPLAY_INPUTS], zn_replayed_row(op, span, i)),
                          record[head], record[op->in[1].columns + head]};
}

static inline void zn_keep_delta_row(const zn_cpu_op *op, size_t row, size_t head) {
    float *record = zn_record_out(op, row);
    if (!record) return;
    record[head] = zn_floats(&op->in[6], row)[head];
    record[op->in[1].columns + head] = zn_floats(&op->in[7], row)[head];
}

/* Returns the query and key head of a value head of DELTA_RULE. */
static inline size_t zn_key_head(const zn_cpu_op *op, size_t head, size_t key_heads) {
    if (!zn_node_attr(op->node, ZN_ATTR_GROUPED, 0)) return head % key_heads;
    return head / (op->in[1].columns / key_heads);
}

/* These are the widths of a SELECTIVE_SCAN's head, and where in a row its operands start. */
typedef struct zn_scan_head {
    size_t n_values, n_keys;
    size_t v, k, q;
} zn_scan_head;

static inline zn_scan_head zn_scan_head_of(const zn_cpu_op *op, size_t head) {
    size_t heads = op->in[1].columns, inner = op->out[0].columns, d = op->in[ZN_IN_STATE].columns;
    size_t groups = (op->in[0].columns - inner) / (2 * d), k = inner + head / (heads / groups) * d;
    return (zn_scan_head){inner / heads, d, head * (inner / heads), k, k + groups * d};
}

/* These are one head's inputs to SELECTIVE_SCAN in one row. `vkq` is the whole row. */
typedef struct zn_scan_row {
    const float *vkq;
    float step;
} zn_scan_row;

static inline zn_scan_row zn_own_scan_row(const zn_cpu_op *op, size_t row, size_t head) {
    return (zn_scan_row){zn_floats(&op->in[0], row),
                         zn_floats(&op->in[ZN_IN_SCAN_STEPS], row)[head]};
}

static inline zn_scan_row zn_replayed_scan_row(const zn_cpu_op *op, size_t span, size_t i,
                                               size_t head) {
    return (zn_scan_row){zn_floats(&op->in[ZN_REPLAY_INPUTS], zn_replayed_row(op, span, i)),
                         zn_replayed_record(op, span, i)[head]};
}

static inline void zn_keep_scan_row(const zn_cpu_op *op, size_t row, size_t head) {
    float *record = zn_record_out(op, row);
    if (record) record[head] = zn_floats(&op->in[ZN_IN_SCAN_STEPS], row)[head];
}

/* The node is a GLU or an ACTIVATE. */
static inline zn_activation zn_cpu_activation(const zn_node *node) {
    uint32_t usual = node->op == ZN_OP_ACTIVATE ? ZN_ACT_GELU_ERF : ZN_ACT_SILU;
    return (zn_activation){(uint32_t)zn_node_attr(node, ZN_ATTR_ACTIVATION, usual),
                           (float)zn_node_attr(node, ZN_ATTR_LIMIT, 1),
                           (float)zn_node_attr(node, ZN_ATTR_UP_LIMIT, 1)};
}

static inline float zn_sigmoid(float x) {
    return 1 / (1 + expf(-x));
}

/* Returns the factor on a row's shared expert in MOE_COMBINE. */
static inline float zn_shared_gate(const zn_cpu_op *op, size_t row) {
    return op->in[3].data ? zn_sigmoid(*zn_floats(&op->in[3], row)) : 1;
}

/* The tanh form of GELU is x times this. */
static inline float zn_gelu_gate(float x) {
    return zn_sigmoid(1.59576912F * (x + 0.044715F * x * x * x));
}

/* Past 20, softplus(x) and x differ by less than f32 holds. */
static inline float zn_softplus(float x) {
    return x > 20 ? x : log1pf(expf(x));
}

#endif
