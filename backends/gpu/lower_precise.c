/* lower_precise.c: launches precise matmuls, which are the routers of mixtures of experts. */
#include "lower.h"

enum { THREADS = 128, SIDE = 4, FEW_TOKENS = 32 };

/* These are for the kernel's largest tile, in which a thread has so many bytes of sums. */
enum { BLOCK_TOKENS = 64, STEP_COLUMNS = 32, MOST_SPLITS = 8, SUM_BYTES = 18 * 16 };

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
    if (tokens <= FEW_TOKENS && threads <= zn_min(MOST_THREADS, target->max_threads))
        return (shape){threads, side, threads / 32, side, side, false};
    if (w->rows > BLOCK_TOKENS / 2 && tokens > FEW_TOKENS &&
        tokens * w->rows >= 512 * (uint64_t)target->processors)
        return (shape){THREADS, 1, 1, 2 * BLOCK_TOKENS, BLOCK_TOKENS, true};
    side = tokens > FEW_TOKENS / 2 ? SIDE : 1;
    return (shape){THREADS, side, 1, side * THREADS / 32, side, false};
}

/* A second part is one more row. */
void zn_gpu_lower_precise(zn_gpu_lowering *l, const zn_gpu_op *op) {
    const zn_gpu_projection *p = &op->projection;
    const zn_gpu_target *target = l->program->device->target;
    const zn_value_desc *w = zn_gpu_value(l, p->parts[0].weight);
    uint64_t tokens = zn_gpu_rows(l, op->dim);
    shape s = choose_shape(target, tokens, w);
    bool with_row = p->n_parts > 1;
    zn_gpu_launch *launch = zn_gpu_emit_kernel(l, op, ZN_GPU_PRECISE, s.threads);
    zn_gpu_constant_add(launch, "BLOCK_TOKENS", s.is_staged ? s.block_tokens : 0);
    if (s.is_staged && target->has_fast_tf32 && target->tuning.router_tf32)
        zn_gpu_constant_add(launch, "TF32", 1);
    zn_gpu_constant_add(launch, "COLUMNS", w->columns);
    zn_gpu_constant_add(launch, "NORM", p->norm.present);
    zn_gpu_constant_add(launch, "NORM_WEIGHT", p->norm.weight != ZN_NONE);
    zn_gpu_constant_add(launch, "ROWS_0", w->rows);
    zn_gpu_constant_add(launch, "ROWS_1", with_row);
    zn_gpu_constant_add(launch, "BIAS", p->parts[0].bias != ZN_NONE);
    zn_gpu_constant_add(launch, "SCALED", p->parts[0].scale != ZN_NONE);
    zn_gpu_constant_add(launch, "TOKENS", s.side);
    zn_gpu_constant_add(launch, "SPLIT", s.split);
    zn_gpu_value_argument(l, launch, "x", p->x);
    zn_gpu_value_argument(l, launch, "norm_weight", p->norm.weight);
    zn_gpu_float_argument(launch, "epsilon", p->norm.epsilon);
    zn_gpu_value_argument(l, launch, "weights", p->parts[0].weight);
    zn_gpu_value_argument(l, launch, "bias", p->parts[0].bias);
    zn_gpu_value_argument(l, launch, "scale", p->parts[0].scale);
    zn_gpu_value_argument(l, launch, "result", p->parts[0].out);
    zn_gpu_value_argument(l, launch, "weights_1", with_row ? p->parts[1].weight : ZN_NONE);
    zn_gpu_value_argument(l, launch, "result_1", with_row ? p->parts[1].out : ZN_NONE);
    launch->operations = 2 * tokens * w->rows * w->columns;

    uint64_t down = zn_ceil_div(w->rows + (with_row && !s.is_staged), s.block_rows);
    uint64_t across = zn_ceil_div(tokens, s.block_tokens), splits = 1;
    if (s.is_staged) /* two blocks share a processor */
        splits = zn_min(UINT64_C(2) * target->processors / (down * across),
                        zn_min(zn_ceil_div(w->columns, STEP_COLUMNS), MOST_SPLITS));
    if (splits > 1) {
        zn_gpu_address_argument(launch, "partials",
                                zn_gpu_workspace(l, down * across * splits * THREADS * SUM_BYTES));
        zn_gpu_address_argument(launch, "counters", zn_gpu_counters(l));
    }
    zn_gpu_grid(launch, down, across, zn_max(splits, 1));
}
