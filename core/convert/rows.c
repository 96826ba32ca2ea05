/* rows.c: permutes and quantizes a tensor's rows, on several threads. */
#include "convert/rows.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "quant/quant.h"
#include "zinc_error.h"
#include "zinc_platform.h"

enum { MAX_THREADS = 64, MIN_SHARE = 16384 /* weights that are worth a thread */ };

typedef struct share {
    const zn_planned_tensor *tensor;
    uint64_t first, end;
    uint8_t *out;
    zn_status status;
    zn_error err;
} share;

static uint64_t source_index(const zn_reorder *order, uint64_t index) {
    if (!order->n || index < order->first) return index;
    uint64_t unit = (index - order->first) / order->unit % order->count;
    uint64_t from = unit % order->n * (order->count / order->n) + unit / order->n;
    return index - unit * order->unit + from * order->unit;
}

static void read_row(const zn_planned_tensor *tensor, uint64_t row, float *out) {
    const zn_source_tensor *source = &tensor->source;
    if (tensor->n_frames) row *= tensor->n_frames;
    uint64_t first = source_index(&tensor->rows, row) * source->columns;
    uint64_t run = tensor->columns.n ? tensor->columns.unit : source->columns;
    for (uint64_t i = 0; i < source->columns; i += run) {
        uint64_t offset = zn_type_bytes(source->type, first + source_index(&tensor->columns, i));
        zn_dequantize(source->type, source->data + offset, out + i, run);
    }
    for (uint64_t i = 0; i < source->columns && tensor->change != ZN_AS_IT_IS; i++)
        out[i] = tensor->change == ZN_PLUS_ONE ? out[i] + 1 : -expf(out[i]);
}

/* Returns the magnitude beyond which a weight, or its block's f16 scale, may overflow. */
static float largest_of(uint32_t type) {
    switch (type) {
    case ZN_F32: return FLT_MAX;
    case ZN_BF16: return 0x1.FEp127f;
    case ZN_F16: return 65504.0f;
    case ZN_Q8_0: return 127 * 65504.0f;
    default: return 8 * 65504.0f;
    }
}

static zn_status check_range(const zn_planned_tensor *tensor, const float *row, zn_error *err) {
    float largest = largest_of(tensor->type);
    for (uint64_t i = 0; i < tensor->source.columns; i++) {
        if (fabsf(row[i]) <= largest) continue;
        return zn_fail(err, ZN_BAD_FILE, "tensor '%s' holds %g, which %s", tensor->name, row[i],
                       isfinite(row[i]) ? "this type cannot; convert to bf16 or f32"
                                        : "no working model does; download the weights again");
    }
    return ZN_OK;
}

static void convert_share(void *shares, size_t i) {
    share *s = (share *)shares + i;
    uint64_t columns = s->tensor->source.columns,
             row_bytes = zn_type_bytes(s->tensor->type, columns);
    float *floats = calloc(columns, sizeof *floats);
    s->status = floats ? ZN_OK : zn_out_of_memory(&s->err);
    for (uint64_t row = s->first; row < s->end && s->status == ZN_OK; row++) {
        read_row(s->tensor, row, floats);
        s->status = check_range(s->tensor, floats, &s->err);
        if (s->status == ZN_OK)
            zn_quantize(s->tensor->type, floats, s->out + (row - s->first) * row_bytes, columns);
    }
    free(floats);
}

zn_status zn_convert_rows(const zn_planned_tensor *tensor, uint64_t first, uint64_t count,
                          uint32_t n_threads, uint8_t *out, zn_error *err) {
    uint64_t n = n_threads ? n_threads : zn_usable_cpus();
    uint64_t columns = tensor->source.columns, useful = count * columns / MIN_SHARE;
    if (n > useful) n = useful;
    n = n < 1 ? 1 : n > MAX_THREADS ? MAX_THREADS : n;
    share *shares = calloc(n, sizeof *shares);
    if (!shares) return zn_out_of_memory(err);
    for (uint64_t i = 0; i < n; i++) {
        share *s = &shares[i];
        *s = (share){
            .tensor = tensor, .first = first + count * i / n, .end = first + count * (i + 1) / n};
        s->out = out + (s->first - first) * zn_type_bytes(tensor->type, columns);
    }
    zn_parallel(n, n, convert_share, shares);
    zn_status st = ZN_OK;
    for (const share *s = shares; s < shares + n && st == ZN_OK; s++)
        if (s->status != ZN_OK) st = zn_fail(err, s->status, "%s", s->err.message);
    free(shares);
    return st;
}
