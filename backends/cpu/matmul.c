/* matmul.c: the cache blocking of a matmul. A patch is worked in stretches of the input short
 * enough to stay in cache while the panel uses them. */
#include "matmul.h"

#include <string.h>

enum {
    STRETCH_BYTES = 96 << 10,
    STRETCH_MULTIPLE = 256, /* every block size divides it */
    FLOAT_PREFETCH_BYTES = 4096,
    MAPPED_STRETCH = 512,
};

zn_cpu_factor zn_cpu_factor_of(const zn_program *program, const zn_cpu_op *op) {
    const zn_cpu_matrix *bias = &op->in[op->node->op == ZN_OP_MOE_MATMUL ? 3 : 2],
                        *scales = bias + 1;
    uint32_t value = op->node->inputs[1];
    zn_cpu_packed weights = zn_cpu_packed_weight(program, value);
    return (zn_cpu_factor){.kernels = op->kernels,
                           .weights = weights,
                           .mapped =
                               program->values[value].packed ? NULL : program->graph->values[value],
                           .kernel = op->kernels->block_kernel(weights.layout.format->type),
                           .bias = (const float *)bias->data,
                           .scales = (const float *)scales->data,
                           .expert_rows = scales->data ? op->in[1].rows / scales->columns : 0};
}

/* Packs some blocks of a tile of a mapped matrix, and returns `to`. */
static const uint8_t *pack_tile(const zn_cpu_factor *f, size_t row, size_t first_block,
                                size_t n_blocks, uint8_t *to) {
    const zn_value_desc *v = f->mapped;
    zn_layout layout = f->weights.layout;
    layout.row_blocks = n_blocks;
    size_t skipped = first_block * layout.format->bytes;
    size_t rows = zn_min(layout.tile_rows, v->rows - row);
    if (f->kernel && rows == layout.tile_rows && v->band_rows % rows == 0) {
        const uint8_t *from = (const uint8_t *)zn_weight_row(v, row) + skipped;
        f->kernels->interleave(layout.format, from, v->row_bytes, n_blocks, from, to);
        return to;
    }
    memset(to, 0, zn_layout_offset(&layout, layout.tile_rows, 0));
    for (size_t i = 0; i < rows; i++)
        zn_layout_pack_row(&layout, to, i, (const uint8_t *)zn_weight_row(v, row + i) + skipped);
    return to;
}

/* Adds to the patch's accumulators the part that comes from input columns [k, k + depth). */
static void multiply_stretch(const zn_cpu_factor *f, const zn_cpu_patch *p, size_t k, size_t depth,
                             float *acc, uint8_t *room) {
    const zn_layout *layout = &f->weights.layout;
    size_t first_block = k / layout->format->weights, n_blocks = depth / layout->format->weights;
    for (size_t at = 0; at < p->n_rows; at += layout->tile_rows) {
        const uint8_t *tile =
            f->mapped ? pack_tile(f, p->row + at, first_block, n_blocks, room)
                      : f->weights.data + zn_layout_offset(layout, p->row + at, first_block);
        if (f->kernel) {
            f->kernel(tile, n_blocks, p->rounded + k / ZN_INT8_BLOCK * p->n_tokens, p->n_tokens,
                      acc + at, ZN_ACC_STRIDE);
            continue;
        }
        f->kernels->multiply_floats(&(zn_float_gemm){
            .a = p->floats + k,
            .b = tile,
            .upcoming = tile + FLOAT_PREFETCH_BYTES,
            .c = acc + at,
            .b_type = layout->format->type,
            .rows = p->n_tokens,
            .k = depth,
            .n = layout->tile_rows,
            .a_stride = p->n_columns,
            .c_stride = ZN_ACC_STRIDE,
        });
    }
}

/* It is not inlined, so that other matrices need no such stack. */
__attribute__((noinline)) static void multiply_mapped(const zn_cpu_factor *f, const zn_cpu_patch *p,
                                                      float *acc) {
    float room[ZN_STRIP_ROWS * MAPPED_STRETCH];
    for (size_t k = 0; k < p->n_columns; k += MAPPED_STRETCH)
        multiply_stretch(f, p, k, zn_min(MAPPED_STRETCH, p->n_columns - k), acc, (uint8_t *)room);
}

static void multiply_packed(const zn_cpu_factor *f, const zn_cpu_patch *p, float *acc) {
    size_t block_bytes = f->kernel ? sizeof(zn_int8_block) : ZN_INT8_BLOCK * sizeof(float);
    size_t blocks = STRETCH_BYTES / block_bytes / p->n_tokens;
    size_t stretch = zn_round_up(blocks * ZN_INT8_BLOCK, STRETCH_MULTIPLE);
    for (size_t k = 0; k < p->n_columns; k += stretch)
        multiply_stretch(f, p, k, zn_min(stretch, p->n_columns - k), acc, NULL);
}

void zn_cpu_multiply_patch(const zn_cpu_factor *f, const zn_cpu_patch *p, float *acc) {
    assert(p->n_tokens > 0);
    for (size_t t = 0; t < p->n_tokens; t++) {
        float *row = acc + t * ZN_ACC_STRIDE;
        memset(row, 0, zn_round_up(p->n_rows, ZN_STRIP_ROWS) * sizeof *row);
        if (f->bias && !f->scales) memcpy(row, f->bias + p->row, p->n_rows * sizeof *row);
    }
    (f->mapped ? multiply_mapped : multiply_packed)(f, p, acc);
    for (size_t t = 0; f->scales && t < p->n_tokens; t++) {
        float *row = acc + t * ZN_ACC_STRIDE;
        f->kernels->scale(row, f->scales[p->row / f->expert_rows], row, p->n_rows);
        if (f->bias) f->kernels->add(row, f->bias + p->row, row, p->n_rows);
    }
}
