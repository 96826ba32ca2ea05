/* launch_scan.c: Mamba-2's selective scan. A head's values are independent, so threads take runs of
 * them, each through all of a span's rows. A state is [head][value][padded key]. */
#include <string.h>

#include "launches.h"

enum { RUN_VALUES = 32 };

/* It holds a run's state, and then a padded key and query. */
size_t zn_cpu_scan_scratch(const zn_value_desc *state) {
    return sizeof(float) * zn_cpu_state_columns(state->columns) * (RUN_VALUES + 2);
}

static void scan_run(const zn_cpu_op *op, size_t s, size_t head, size_t first, float *scratch) {
    zn_scan_head h = zn_scan_head_of(op, head);
    size_t stride = zn_cpu_state_columns(h.n_keys), offset = (h.v + first) * stride;
    float *k = scratch + RUN_VALUES * stride, *q = k + stride,
          rate = zn_floats(&op->in[1], 0)[head];
    const float *start = zn_state_page(op, ZN_IN_PAGES_IN, s);
    if (!start) memset(scratch, 0, RUN_VALUES * stride * sizeof *scratch);
    memset(k, 0, 2 * stride * sizeof *k);
    zn_scan_step update = {.from = start ? start + offset : scratch,
                           .q = q,
                           .k = k,
                           .n_values = zn_min(RUN_VALUES, h.n_values - first),
                           .stride = stride,
                           .skip = zn_floats(&op->in[ZN_IN_SCAN_SKIPS], 0)[head]};
    const int32_t *span = zn_ints(&op->in[ZN_IN_SPANS], s);
    size_t n_replayed = zn_replayed_rows(op, s);
    float unread[RUN_VALUES];
    for (size_t i = 0; i < n_replayed + span[ZN_SPAN_ROWS]; i++) {
        zn_scan_row in;
        update.to = scratch;
        if (i < n_replayed) {
            in = zn_replayed_scan_row(op, s, i, head);
            update.y = unread;
        } else {
            size_t t = span[ZN_SPAN_FIRST_ROW] + i - n_replayed;
            in = zn_own_scan_row(op, t, head);
            update.y = zn_floats(&op->out[0], t) + h.v + first;
            float *page = zn_state_page(op, ZN_IN_PAGES_OUT, t);
            if (page) update.to = page + offset;
            if (first == 0) zn_keep_scan_row(op, t, head);
        }
        memcpy(k, in.vkq + h.k, h.n_keys * sizeof *k);
        memcpy(q, in.vkq + h.q, h.n_keys * sizeof *q);
        update.v = in.vkq + h.v + first;
        update.step = zn_softplus(in.step);
        /* Forgetting outright keeps slow subnormal numbers out of the state. */
        update.decay = rate * update.step < -40 ? 0 : expf(rate * update.step);
        op->kernels->scan_step(&update);
        update.from = update.to;
    }
}

static size_t runs_of(const zn_cpu_op *op) {
    return zn_ceil_div(op->out[0].columns / op->in[1].columns, RUN_VALUES);
}

static void scan_runs(const zn_cpu_op *op, uint32_t begin, uint32_t end, void *scratch) {
    size_t runs = runs_of(op), heads = op->in[1].columns;
    for (size_t item = begin; item < end; item++)
        scan_run(op, item / runs / heads, item / runs % heads, item % runs * RUN_VALUES, scratch);
}

void zn_cpu_run_selective_scan(const zn_program *program, const zn_cpu_launch *launch) {
    zn_cpu_op op = zn_cpu_bind(program, launch->nodes[0]);
    size_t spans = op.in[ZN_IN_SPANS].rows, d = op.in[ZN_IN_STATE].columns;
    zn_cpu_parallel(program, scan_runs, &op, spans * op.in[1].columns * runs_of(&op),
                    zn_ceil_div(op.in[0].rows, spans) * d * RUN_VALUES);
}
