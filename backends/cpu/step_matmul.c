/* Matrix products: several matrices of one input in one parallel loop, with what follows them.
 *
 * Threads take strips of output columns. They work through a panel of strips for a block of tokens
 * at a time, in stretches of the input short enough to stay in cache while the panel uses them. */
#include <string.h>

#include "steps.h"

enum {
    TOKEN_BLOCK = 64,
    PANEL_STRIPS = 4,
    /* An odd number of cache lines, so that tokens' sums fall in different cache sets. */
    SUMS_STRIDE = PANEL_STRIPS * ZN_STRIP_ROWS + 16,
    STRETCH_BYTES = 96 << 10,
    STRETCH_MULTIPLE = 256, /* every block size divides it */
    FLOAT_PREFETCH_BYTES = 4096,
};

typedef struct matrix {
    zn_cpu_packed weights;
    zn_block_kernel *kernel; /* NULL for a float type */
    size_t stretch;          /* input columns at a time */
    const float *bias;
    zn_cpu_matrix product;
} matrix;

typedef struct job {
    const zn_program *program;
    const zn_cpu_kernels *kernels;
    zn_cpu_matrix x;
    zn_int8_block *rounded; /* x again, as [token block][32 columns][token] */
    uint32_t n_matrices;
    matrix matrices[ZN_CPU_STEP_NODES];
    uint32_t finish; /* ZN_OP_ADD, ZN_OP_GLU or 0 */
    zn_cpu_matrix addend, result;
} job;

/* A rectangle of one product. */
typedef struct patch {
    size_t token, n_tokens;
    size_t column, n_columns;
} patch;

uint64_t zn_cpu_matmul_temporary_bytes(const zn_value_desc *input) {
    return sizeof(zn_int8_block) * input->rows * (input->columns / ZN_INT8_BLOCK);
}

size_t zn_cpu_matmul_scratch(void) {
    return 2 * sizeof(float) * TOKEN_BLOCK * SUMS_STRIDE;
}

static zn_int8_block *rounded_block(const job *j, size_t first_token) {
    return j->rounded + first_token * (j->x.columns / ZN_INT8_BLOCK);
}

static void round_rows(const void *context, uint32_t begin, uint32_t end, uint32_t thread) {
    (void)thread;
    const job *j = context;
    for (size_t t = begin; t < end; t++) {
        size_t first = t - t % TOKEN_BLOCK;
        j->kernels->quantize(zn_floats(&j->x, t), j->x.columns / ZN_INT8_BLOCK,
                             rounded_block(j, first) + (t - first),
                             zn_min(TOKEN_BLOCK, j->x.rows - first));
    }
}

/* Adds the part of the patch's sums that comes from input columns [k, k + depth). */
static void multiply_stretch(const job *j, const matrix *m, const patch *p, size_t k, size_t depth,
                             float *sums) {
    const zn_layout *layout = &m->weights.layout;
    size_t first_block = k / layout->format->weights, n_blocks = depth / layout->format->weights;
    for (size_t at = 0; at < p->n_columns; at += layout->tile_rows) {
        const uint8_t *tile =
            m->weights.data + zn_layout_offset(layout, p->column + at, first_block);
        if (m->kernel) {
            m->kernel(tile, n_blocks, rounded_block(j, p->token) + k / ZN_INT8_BLOCK * p->n_tokens,
                      p->n_tokens, sums + at, SUMS_STRIDE);
            continue;
        }
        j->kernels->multiply_floats(&(zn_float_product){
            .a = zn_floats(&j->x, p->token) + k,
            .b = tile,
            .upcoming = tile + FLOAT_PREFETCH_BYTES,
            .c = sums + at,
            .b_type = layout->format->type,
            .rows = p->n_tokens,
            .k = depth,
            .n = layout->tile_rows,
            .a_stride = j->x.columns,
            .c_stride = SUMS_STRIDE,
        });
    }
}

static void multiply_patch(const job *j, const matrix *m, const patch *p, float *sums) {
    for (size_t t = 0; t < p->n_tokens; t++) {
        float *row = sums + t * SUMS_STRIDE;
        memset(row, 0, zn_round_up(p->n_columns, ZN_STRIP_ROWS) * sizeof *row);
        if (m->bias) memcpy(row, m->bias + p->column, p->n_columns * sizeof *row);
    }
    for (size_t k = 0; k < j->x.columns; k += m->stretch)
        multiply_stretch(j, m, p, k, zn_min(m->stretch, j->x.columns - k), sums);
}

static void compute_patch(const job *j, const matrix *m, const patch *p, float *sums) {
    float *up_sums = sums + (size_t)TOKEN_BLOCK * SUMS_STRIDE;
    multiply_patch(j, m, p, sums);
    if (j->finish == ZN_OP_GLU) multiply_patch(j, m + 1, p, up_sums);
    for (size_t t = 0; t < p->n_tokens; t++) {
        const float *row = sums + t * SUMS_STRIDE;
        float *y = zn_floats(j->finish ? &j->result : &m->product, p->token + t) + p->column;
        if (j->finish == ZN_OP_GLU)
            j->kernels->silu_glu(row, up_sums + t * SUMS_STRIDE, y, p->n_columns);
        else if (j->finish == ZN_OP_ADD)
            j->kernels->add(row, zn_floats(&j->addend, p->token + t) + p->column, y, p->n_columns);
        else
            memcpy(y, row, p->n_columns * sizeof *y);
    }
}

static size_t strips_of(const matrix *m) {
    return zn_divide_up(m->product.columns, ZN_STRIP_ROWS);
}

/* Strips are numbered through all the matrices. */
static void compute_strips(const void *context, uint32_t begin, uint32_t end, uint32_t thread) {
    const job *j = context;
    float *sums = zn_cpu_scratch(j->program, thread);
    const matrix *m = j->matrices;
    size_t first = 0; /* m's first strip */
    while (begin < end) {
        while (begin >= first + strips_of(m)) first += strips_of(m++);
        size_t strips = zn_min(zn_min(end, first + strips_of(m)) - begin, PANEL_STRIPS);
        patch p = {.column = (begin - first) * ZN_STRIP_ROWS};
        p.n_columns = zn_min(strips * ZN_STRIP_ROWS, m->product.columns - p.column);
        for (; p.token < j->x.rows; p.token += TOKEN_BLOCK) {
            p.n_tokens = zn_min(TOKEN_BLOCK, j->x.rows - p.token);
            compute_patch(j, m, &p, sums);
        }
        begin += strips;
    }
}

static void add_matrix(job *j, const zn_cpu_op *op) {
    j->x = op->in[0];
    zn_block_kernel *kernel = j->kernels->block_kernel(op->in[1].type);
    size_t block_bytes = kernel ? sizeof(zn_int8_block) : ZN_INT8_BLOCK * sizeof(float);
    size_t blocks = STRETCH_BYTES / block_bytes / zn_min(j->x.rows, TOKEN_BLOCK);
    j->matrices[j->n_matrices++] = (matrix){
        .weights = zn_cpu_packed_weight(j->program, op->node->inputs[1]),
        .kernel = kernel,
        .stretch = zn_round_up(blocks * ZN_INT8_BLOCK, STRETCH_MULTIPLE),
        .bias = (const float *)op->in[2].data,
        .product = op->out[0],
    };
}

static void add_finish(job *j, const zn_cpu_op *op, uint32_t first_product) {
    bool in_order = op->node->inputs[0] == first_product;
    j->finish = op->node->op;
    j->result = op->out[0];
    j->addend = op->in[in_order ? 1 : 0];
    if (j->finish != ZN_OP_GLU || in_order) return;
    matrix up = j->matrices[0];
    j->matrices[0] = j->matrices[1];
    j->matrices[1] = up;
}

void zn_cpu_run_matmul(const zn_program *program, const zn_cpu_step *step) {
    job j = {.program = program, .kernels = program->device->kernels};
    for (uint32_t n = 0; n < step->n_nodes; n++) {
        zn_cpu_op op = zn_cpu_bind(program, step->nodes[n]);
        if (op.node->op == ZN_OP_MATMUL)
            add_matrix(&j, &op);
        else
            add_finish(&j, &op, step->nodes[0]->outputs[0]);
    }
    zn_pool *pool = program->device->pool;
    if (step->temporary != ZN_NONE) {
        j.rounded = zn_cpu_buffer(program, step->temporary);
        zn_pool_run(pool, j.x.rows, zn_cpu_grain(j.x.columns), round_rows, &j);
    }
    size_t strips = 0;
    for (uint32_t m = 0; m < (j.finish ? 1 : j.n_matrices); m++)
        strips += strips_of(&j.matrices[m]);
    zn_pool_run(pool, strips, zn_cpu_grain((size_t)ZN_STRIP_ROWS * j.x.columns * j.x.rows),
                compute_strips, &j);
}
