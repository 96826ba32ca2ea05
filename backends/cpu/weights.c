/* weights.c: repacks weight matrices at load into layout.h's interleaved order, and reads rows of
 * them back. */
#include <unistd.h>

#include "bulk_copy.h"
#include "launches.h"
#include "zinc_cpu.h"

/* The file's pages are given up after each slab, so that the two copies never add up. */
enum { SLAB_BYTES = 8 << 20 };

uint64_t zn_cpu_packed_alignment(const zn_value_desc *weight) {
    return zn_value_has(weight, ZN_VALUE_STREAMED) ? (uint64_t)sysconf(_SC_PAGESIZE) : 1;
}

uint64_t zn_cpu_packed_bytes(const zn_value_desc *weight) {
    const zn_block_format *format = zn_format_of(weight->type);
    return zn_round_up(zn_round_up(weight->rows, ZN_STRIP_ROWS) *
                           (weight->columns / format->weights) * format->bytes,
                       zn_cpu_packed_alignment(weight));
}

zn_cpu_packed zn_cpu_packed_weight(const zn_program *program, uint32_t value) {
    const zn_value_desc *desc = program->graph->values[value];
    return (zn_cpu_packed){zn_layout_of(desc->type, desc->columns, program->device->kernels->lanes),
                           program->weights.data + program->values[value].offset};
}

typedef struct slab {
    zn_cpu_packed to;
    const zn_value_desc *from;
    size_t first_row, end_row;
} slab;

static void pack_strips(const void *context, uint32_t begin, uint32_t end, uint32_t thread) {
    (void)thread;
    const slab *s = context;
    size_t end_row = zn_min(s->first_row + (size_t)end * ZN_STRIP_ROWS, s->end_row);
    for (size_t row = s->first_row + (size_t)begin * ZN_STRIP_ROWS; row < end_row; row++)
        zn_layout_pack_row(&s->to.layout, s->to.data, row, zn_weight_row(s->from, row));
}

static bool is_read_again(const zn_program *program, const zn_value_desc *weight) {
    const zn_program_desc *desc = program->desc;
    /* NOLINTNEXTLINE(bugprone-sizeof-expression) */
    bool has_reader = ZN_HAS(zn_program_desc, desc, row_reader) && desc->row_reader;
    return zn_value_has(weight, ZN_VALUE_STREAMED) && !has_reader;
}

static bool pack_weight(const zn_program *program, uint32_t value) {
    const zn_host *host = program->device->host;
    slab s = {zn_cpu_packed_weight(program, value), program->graph->values[value], 0, 0};
    size_t slab_rows = zn_round_up(zn_ceil_div(SLAB_BYTES, s.from->row_bytes), ZN_STRIP_ROWS);
    for (; s.first_row < s.from->rows; s.first_row = s.end_row) {
        s.end_row = zn_min(s.first_row + slab_rows, s.from->rows);
        size_t rows = s.end_row - s.first_row;
        zn_pool_run(program->device->pool, zn_ceil_div(rows, ZN_STRIP_ROWS), 1, pack_strips, &s);
        const uint8_t *first = zn_weight_row(s.from, s.first_row);
        const uint8_t *last = zn_weight_row(s.from, s.end_row - 1);
        if (!is_read_again(program, s.from))
            host->weights_copied(first, last - first + zn_layout_offset(&s.to.layout, 1, 0));
        uint64_t done =
            program->values[value].offset + zn_layout_offset(&s.to.layout, s.end_row, 0);
        if (!host->progress("loading weights", done, program->weights.bytes)) return false;
    }
    return true;
}

zn_status zn_cpu_pack_weights(const zn_program *program, zn_error *err) {
    for (uint32_t v = 0; v < program->graph->n_values; v++)
        if (program->values[v].packed && !pack_weight(program, v))
            return zn_fail(err, ZN_CANCELLED, "loading was cancelled");
    uint64_t total = program->weights.bytes;
    if (total) program->device->host->progress("loading weights", total, total);
    return ZN_OK;
}

/* A stretch of a tile is unpacked in the cache, and its rows then go out past the cache. */
int zn_cpu_read_rows(void *reader, uint32_t value, uint64_t first, uint32_t count, uint8_t *dst,
                     uint64_t stride) {
    enum { STRETCH_BYTES = 48 << 10 };
    const zn_program *program = reader;
    if (!program->values[value].packed) return 0;
    const zn_cpu_packed w = zn_cpu_packed_weight(program, value);
    const uint64_t height = w.layout.tile_rows, bytes = w.layout.format->bytes, end = first + count;
    uint8_t rows[STRETCH_BYTES];
    for (uint64_t tile = first - first % height; tile < end; tile += height) {
        zn_layout stretch = w.layout;
        for (uint64_t block = 0; block < w.layout.row_blocks; block += stretch.row_blocks) {
            stretch.row_blocks = zn_min(sizeof rows / height / bytes, w.layout.row_blocks - block);
            uint64_t length = stretch.row_blocks * bytes;
            zn_layout_unpack_tile(&stretch, w.data + zn_layout_offset(&w.layout, tile, block),
                                  rows);
            for (uint64_t row = zn_max(tile, first); row < zn_min(tile + height, end); row++)
                zn_bulk_copy(dst + (row - first) * stride + block * bytes,
                             rows + (row - tile) * length, length);
        }
    }
    zn_bulk_copy_end();
    return 1;
}

void *zn_cpu_locate_rows(void *reader, uint32_t value, zn_interleaving *layout, uint64_t *bytes) {
    _Static_assert((int)ZN_STRIP_ROWS == (int)ZN_MOST_TILE_ROWS, "the ABI promises that padding");
    const zn_program *program = reader;
    const zn_value_desc *weight = program->graph->values[value];
    if (!program->values[value].packed || !zn_value_has(weight, ZN_VALUE_STREAMED)) return NULL;
    const zn_cpu_packed w = zn_cpu_packed_weight(program, value);
    *bytes = zn_cpu_packed_bytes(weight);
    return zn_layout_describe(&w.layout, layout) ? w.data : NULL;
}

typedef struct embedding {
    const zn_program *program;
    zn_cpu_op op;
    zn_cpu_packed table;
} embedding;

static void embed_rows(const void *context, uint32_t begin, uint32_t end, uint32_t thread) {
    const embedding *e = context;
    uint8_t *row = zn_cpu_scratch(e->program, thread);
    float scale = (float)zn_node_attr(e->op.node, ZN_ATTR_SCALE, 1);
    for (uint32_t t = begin; t < end; t++) {
        float *y = zn_floats(&e->op.out[0], t);
        zn_layout_unpack_row(&e->table.layout, e->table.data, *zn_ints(&e->op.in[1], t), row);
        e->op.host->dequantize(e->op.in[0].type, row, y, e->op.in[0].columns);
        if (scale != 1) e->op.kernels->scale(y, scale, y, e->op.in[0].columns);
    }
}

void zn_cpu_run_packed_embed(const zn_program *program, const zn_cpu_launch *launch) {
    const zn_node *node = launch->nodes[0];
    embedding e = {program, zn_cpu_bind(program, node),
                   zn_cpu_packed_weight(program, node->inputs[0])};
    zn_pool_run(program->device->pool, e.op.out[0].rows, zn_cpu_grain(e.op.in[0].columns),
                embed_rows, &e);
}
