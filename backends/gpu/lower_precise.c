/* lower_precise.c: launches precise matmuls, which are the routers of mixtures of experts. */
#include "lower.h"

enum { THREADS = 128, SIDE = 4, BLOCK_TOKENS = 32 };

/* A thread may hold this many of a row's weights. */
enum { MOST_HELD = 16, MOST_THREADS = 512 };

typedef struct shape {
    uint32_t threads, side, split;
    uint32_t block_rows, block_tokens;
    bool is_staged; /* the block shares its loads through shared memory */
} shape;

/* For a few tokens, a whole block takes `side` rows for as many tokens, so that it waits for memory
 * only once. For more, 32 threads do. For many, a block takes a large tile. */
static shape choose_shape(const zn_gpu_target *target, uint64_t tokens, const zn_value_desc *w) {
    uint32_t side = tokens > SIDE ? SIDE : tokens > 2 ? 2 : 1;
    uint32_t threads = (uint32_t)zn_max(zn_gpu_bucket(w->columns) / MOST_HELD, THREADS);
    if (tokens <= BLOCK_TOKENS && threads <= zn_min(MOST_THREADS, target->max_threads))
        return (shape){threads, side, threads / 32, side, side, false};
    if (w->rows > BLOCK_TOKENS && tokens > BLOCK_TOKENS / 2 &&
        tokens * w->rows >= 512 * (uint64_t)target->processors)
        return (shape){THREADS, 1, 1, 2 * BLOCK_TOKENS, BLOCK_TOKENS, true};
    side = tokens > BLOCK_TOKENS / 2 ? SIDE : 1;
    return (shape){THREADS, side, 1, side * THREADS / 32, side, false};
}

/* `with_row` has the launch take the second part too, as one more row. */
static void lower_part(zn_gpu_lowering *l, const zn_gpu_op *op, uint32_t part, shape s,
                       bool with_row) {
    const zn_gpu_projection *p = &op->projection;
    const zn_value_desc *w = zn_gpu_value(l, p->parts[part].weight);
    zn_gpu_launch *launch = zn_gpu_emit_kernel(l, op, ZN_GPU_PRECISE, s.threads);
    zn_gpu_constant_add(launch, "BLOCK_TOKENS", s.is_staged ? s.block_tokens : 0);
    zn_gpu_constant_add(launch, "COLUMNS", w->columns);
    zn_gpu_constant_add(launch, "NORM", p->norm.present);
    zn_gpu_constant_add(launch, "NORM_WEIGHT", p->norm.weight != ZN_NONE);
    zn_gpu_constant_add(launch, "ROWS_0", w->rows);
    zn_gpu_constant_add(launch, "ROWS_1", with_row);
    zn_gpu_constant_add(launch, "BIAS", p->parts[part].bias != ZN_NONE);
    zn_gpu_constant_add(launch, "SCALED", p->parts[part].scale != ZN_NONE);
    zn_gpu_constant_add(launch, "TOKENS", s.side);
    zn_gpu_constant_add(launch, "SPLIT", s.split);
    zn_gpu_value_argument(l, launch, "x", p->x);
    zn_gpu_value_argument(l, launch, "norm_weight", p->norm.weight);
    zn_gpu_float_argument(launch, "epsilon", p->norm.epsilon);
    zn_gpu_value_argument(l, launch, "weights", p->parts[part].weight);
    zn_gpu_value_argument(l, launch, "bias", p->parts[part].bias);
    zn_gpu_value_argument(l, launch, "scale", p->parts[part].scale);
    zn_gpu_value_argument(l, launch, "result", p->parts[part].out);
    zn_gpu_value_argument(l, launch, "weights_1", with_row ? p->parts[1].weight : ZN_NONE);
    zn_gpu_value_argument(l, launch, "result_1", with_row ? p->parts[1].out : ZN_NONE);
    uint32_t tokens = zn_gpu_rows(l, op->dim), rows = w->rows + with_row;
    launch->operations = 2 * (uint64_t)tokens * rows * w->columns;
    zn_gpu_grid(launch, zn_ceil_div(rows, s.block_rows), zn_ceil_div(tokens, s.block_tokens), 1);
}

void zn_gpu_lower_precise(zn_gpu_lowering *l, const zn_gpu_op *op) {
    const zn_gpu_projection *p = &op->projection;
    for (uint32_t part = 0; part < p->n_parts; part++) {
        shape s = choose_shape(l->program->device->target, zn_gpu_rows(l, op->dim),
                               zn_gpu_value(l, p->parts[part].weight));
        bool with_row = part + 1 < p->n_parts && !s.is_staged;
        lower_part(l, op, part, s, with_row);
        if (with_row) return;
    }
}
