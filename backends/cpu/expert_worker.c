/* expert_worker.c: computes the experts that a GPU's expert cache misses. The cache's copy of them
 * is interleaved for these kernels. Weights in the file's layout are repacked a few KiB at a time
 * on their way through the first-level cache. Latency is what counts, so all threads share every
 * expert. */
#include <stdlib.h>
#include <string.h>

#include "machine.h"
#include "matmul.h"
#include "zinc_cpu.h"

enum {
    BATCH_CHOICES = 256,
    FEW_GROUPS = 8,
    STRETCH_COLUMNS = 512, /* every block size divides it */
    STRIP_ACC = ZN_TOKEN_BLOCK * ZN_STRIP_ROWS,
};
_Static_assert((int)ZN_STRIP_ROWS == (int)ZN_EXPERT_ROW_MULTIPLE &&
                   (int)ZN_STRIP_ROWS == (int)ZN_INT8_BLOCK,
               "a strip of gate and up makes one block of down's input");

/* A group is neighbouring choices of one expert. */
typedef struct group {
    uint32_t expert, first, count;
} group;

/* These are a matmul's inputs for each choice. A group's lie together, as in a zn_cpu_patch. */
typedef struct inputs {
    float *floats;
    zn_int8_block *rounded;
} inputs;

typedef struct scratch {
    float acc[2][STRIP_ACC];
    float tile[ZN_STRIP_ROWS * STRETCH_COLUMNS];
} scratch;

struct zn_cpu_expert_worker {
    zn_device *device;
    const zn_cpu_kernels *kernels;
    zn_cpu_region memory;
    scratch *threads;
    inputs first, hidden;

    /* These describe the batch in progress. */
    const zn_expert_job *job;
    const zn_expert_choice *choices;
    group groups[BATCH_CHOICES];
};

static bool has_blocks(const zn_expert_matrix *m) {
    return zn_format_of(m->weights->type)->weights > 1;
}

static size_t strips_of(const zn_cpu_expert_worker *w, const zn_expert_matrix *m) {
    return m->weights->rows / w->job->n_experts / ZN_STRIP_ROWS;
}

/* Strips are numbered through all the groups. Returns the first row of one among all experts'. */
static size_t row_of(const zn_cpu_expert_worker *w, const zn_expert_matrix *m, uint32_t strip) {
    size_t each = strips_of(w, m);
    return (w->groups[strip / each].expert * each + strip % each) * ZN_STRIP_ROWS;
}

static const uint8_t *start_of(const zn_cpu_expert_worker *w, const zn_expert_matrix *m,
                               uint32_t strip) {
    return zn_weight_row(m->weights, row_of(w, m, strip));
}

/* Adds a tile's products to acc, and meanwhile prefetches as many bytes from `upcoming`. */
static void multiply_tile(const zn_cpu_kernels *kernels, const zn_value_desc *v,
                          const uint8_t *rows, const uint8_t *upcoming, const inputs *x,
                          const group *g, float *acc, uint8_t *packed) {
    zn_block_kernel *kernel = kernels->block_kernel(v->type);
    for (size_t k = 0; k < v->columns; k += STRETCH_COLUMNS) {
        size_t depth = zn_min(STRETCH_COLUMNS, v->columns - k);
        const zn_layout layout = zn_layout_of(v->type, depth, kernels->lanes);
        size_t skipped = k / layout.format->weights * layout.format->bytes;
        if (kernel) {
            kernels->interleave(layout.format, rows + skipped, v->row_bytes, layout.row_blocks,
                                upcoming + skipped * layout.tile_rows, packed);
            size_t first = (g->first * (size_t)v->columns + k * g->count) / ZN_INT8_BLOCK;
            kernel(packed, layout.row_blocks, x->rounded + first, g->count, acc, ZN_STRIP_ROWS);
            continue;
        }
        for (uint32_t row = 0; row < layout.tile_rows; row++)
            zn_layout_pack_row(&layout, packed, row, rows + row * v->row_bytes + skipped);
        kernels->multiply_floats(&(zn_float_gemm){
            .a = x->floats + g->first * (size_t)v->columns + k,
            .b = packed,
            .upcoming = upcoming + skipped * layout.tile_rows,
            .c = acc,
            .b_type = v->type,
            .rows = g->count,
            .k = depth,
            .n = layout.tile_rows,
            .a_stride = v->columns,
            .c_stride = ZN_STRIP_ROWS,
        });
    }
}

/* Floats, and types whose bits the fast layout moves, stay as the file has them. */
static bool interleaves(const zn_cpu_kernels *kernels, uint32_t type) {
    return kernels->block_kernel(type) && zn_transposed_words(zn_format_of(type)) == 0;
}

/* The kernel prefetches what follows by itself. */
static void multiply_interleaved(const zn_cpu_kernels *kernels, const zn_value_desc *v,
                                 const uint8_t *tile, const inputs *x, const group *g, float *acc) {
    kernels->block_kernel(v->type)(tile, v->columns / zn_format_of(v->type)->weights,
                                   x->rounded + g->first * (size_t)v->columns / ZN_INT8_BLOCK,
                                   g->count, acc, ZN_STRIP_ROWS);
}

/* Fills acc[choice of the group][row of the strip]. `next` is what the thread reads afterwards, or
 * NULL. */
static void multiply_strip(const zn_cpu_expert_worker *w, const zn_expert_matrix *m,
                           const inputs *x, uint32_t strip, const uint8_t *next, float *acc,
                           scratch *own) {
    const zn_cpu_kernels *kernels = w->kernels;
    const zn_value_desc *v = m->weights;
    const group *g = &w->groups[strip / strips_of(w, m)];
    const uint8_t *rows = start_of(w, m, strip);
    size_t tile_rows = zn_layout_of(v->type, v->columns, kernels->lanes).tile_rows;
    memset(acc, 0, (size_t)g->count * ZN_STRIP_ROWS * sizeof *acc);
    for (size_t at = 0; at < ZN_STRIP_ROWS; at += tile_rows) {
        const uint8_t *tile = rows + at * v->row_bytes, *upcoming = next ? next : tile;
        if (at + tile_rows < ZN_STRIP_ROWS) upcoming = tile + tile_rows * v->row_bytes;
        if (w->job->is_interleaved && interleaves(kernels, v->type))
            multiply_interleaved(kernels, v, tile, x, g, acc + at);
        else
            multiply_tile(kernels, v, tile, upcoming, x, g, acc + at, (uint8_t *)own->tile);
    }
    for (float *y = acc; y < acc + (size_t)g->count * ZN_STRIP_ROWS; y += ZN_STRIP_ROWS) {
        if (m->scales) kernels->scale(y, m->scales[g->expert], y, ZN_STRIP_ROWS);
        if (m->bias) kernels->add(y, m->bias + row_of(w, m, strip), y, ZN_STRIP_ROWS);
    }
}

static void gather_inputs(const void *context, uint32_t begin, uint32_t end, uint32_t thread) {
    (void)thread;
    const zn_cpu_expert_worker *w = context;
    const zn_expert_job *job = w->job;
    size_t columns = job->up.weights->columns, blocks = columns / ZN_INT8_BLOCK;
    for (const group *g = w->groups + begin; g < w->groups + end; g++) {
        for (size_t i = 0; i < g->count; i++) {
            const float *x = job->x + w->choices[g->first + i].row * columns;
            float *own = w->first.floats + (g->first + i) * columns;
            if (job->normalizes)
                w->kernels->norm(x, job->norm_weight, job->epsilon, own, columns);
            else
                memcpy(own, x, columns * sizeof *x);
            if (has_blocks(&job->up))
                w->kernels->quantize(own, blocks, w->first.rounded + g->first * blocks + i,
                                     g->count);
        }
    }
}

static void finish_hidden(const zn_cpu_expert_worker *w, uint32_t strip, scratch *own) {
    const zn_expert_job *job = w->job;
    const zn_activation activation = zn_cpu_activation(job->activation);
    size_t each = strips_of(w, &job->up), column = strip % each;
    const group *g = &w->groups[strip / each];
    for (size_t i = 0; i < g->count; i++) {
        float *y = own->acc[1] + i * ZN_STRIP_ROWS;
        if (job->gate.weights)
            w->kernels->glu(activation, own->acc[0] + i * ZN_STRIP_ROWS, y, y, ZN_STRIP_ROWS);
        else
            w->kernels->activate(activation.kind, y, y, ZN_STRIP_ROWS);
        if (has_blocks(&job->down))
            w->kernels->quantize(y, 1, w->hidden.rounded + g->first * each + column * g->count + i,
                                 1);
        else
            memcpy(w->hidden.floats + ((g->first + i) * each + column) * ZN_STRIP_ROWS, y,
                   ZN_STRIP_ROWS * sizeof *y);
    }
}

static void compute_hidden(const void *context, uint32_t begin, uint32_t end, uint32_t thread) {
    const zn_cpu_expert_worker *w = context;
    const zn_expert_matrix *gate = &w->job->gate, *up = &w->job->up;
    const zn_expert_matrix *first = gate->weights ? gate : up;
    scratch *own = &w->threads[thread];
    for (uint32_t strip = begin; strip < end; strip++) {
        if (gate->weights)
            multiply_strip(w, gate, &w->first, strip, start_of(w, up, strip), own->acc[0], own);
        const uint8_t *next = strip + 1 < end ? start_of(w, first, strip + 1) : NULL;
        multiply_strip(w, up, &w->first, strip, next, own->acc[1], own);
        finish_hidden(w, strip, own);
    }
}

static void compute_results(const void *context, uint32_t begin, uint32_t end, uint32_t thread) {
    const zn_cpu_expert_worker *w = context;
    const zn_expert_matrix *down = &w->job->down;
    size_t each = strips_of(w, down);
    scratch *own = &w->threads[thread];
    for (uint32_t strip = begin; strip < end; strip++) {
        const uint8_t *next = strip + 1 < end ? start_of(w, down, strip + 1) : NULL;
        multiply_strip(w, down, &w->hidden, strip, next, own->acc[0], own);
        const group *g = &w->groups[strip / each];
        for (size_t i = 0; i < g->count; i++) {
            size_t place = w->choices[g->first + i].place;
            memcpy(w->job->y + (place * each + strip % each) * ZN_STRIP_ROWS,
                   own->acc[0] + i * ZN_STRIP_ROWS, ZN_STRIP_ROWS * sizeof(float));
        }
    }
}

static uint32_t find_groups(zn_cpu_expert_worker *w, uint32_t n_choices) {
    uint32_t n = 0;
    for (uint32_t c = 0; c < n_choices; c++) {
        const group *last = &w->groups[n - (n > 0)];
        if (n == 0 || last->expert != w->choices[c].expert || last->count == ZN_TOKEN_BLOCK)
            w->groups[n++] = (group){w->choices[c].expert, c, 0};
        w->groups[n - 1].count++;
    }
    return n;
}

/* A range starts on cold memory and prefetches past its end, so with few experts each thread takes
 * just one. With many, short ranges even out their unequal rows. */
static void run_strips(const zn_cpu_expert_worker *w, uint32_t n_groups, const zn_expert_matrix *m,
                       uint32_t least, zn_pool_task *task) {
    uint32_t n = n_groups * strips_of(w, m);
    uint32_t grain = n_groups <= FEW_GROUPS ? zn_ceil_div(n, w->device->n_threads) : least;
    zn_pool_run(w->device->pool, n, zn_max(grain, least), task, w);
}

void zn_cpu_compute_experts(void *worker, const zn_expert_job *job) {
    zn_cpu_expert_worker *w = worker;
    zn_pool *pool = w->device->pool;
    pthread_mutex_lock(&w->device->pool_lock);
    w->job = job;
    for (uint32_t first = 0; first < job->n_choices; first += BATCH_CHOICES) {
        uint32_t n_choices = zn_min(BATCH_CHOICES, job->n_choices - first);
        w->choices = job->choices + first;
        uint32_t n_groups = find_groups(w, n_choices);
        size_t cost = zn_ceil_div(n_choices, n_groups) * job->up.weights->columns;
        zn_pool_run(pool, n_groups, zn_cpu_grain(cost), gather_inputs, w);
        run_strips(w, n_groups, &job->up, 1, compute_hidden);
        run_strips(w, n_groups, &job->down, 2, compute_results);
    }
    pthread_mutex_unlock(&w->device->pool_lock);
}

zn_interleaving zn_cpu_expert_layout(void *worker, uint32_t type) {
    const zn_cpu_expert_worker *w = worker;
    const zn_layout layout = zn_layout_of(type, 0, w->kernels->lanes);
    zn_interleaving described = ZN_NO_INTERLEAVING;
    if (interleaves(w->kernels, type)) zn_layout_describe(&layout, &described);
    return described;
}

void zn_cpu_interleave_expert(void *worker, const zn_value_desc *matrix, const void *rows,
                              uint32_t count, uint8_t *dst) {
    const zn_cpu_kernels *kernels = ((const zn_cpu_expert_worker *)worker)->kernels;
    if (!interleaves(kernels, matrix->type)) {
        memcpy(dst, rows, count * matrix->row_bytes);
        return;
    }
    const zn_layout layout = zn_layout_of(matrix->type, matrix->columns, kernels->lanes);
    const size_t tile_bytes = layout.tile_rows * matrix->row_bytes;
    for (size_t at = 0; at < count * matrix->row_bytes; at += tile_bytes) {
        const uint8_t *tile = (const uint8_t *)rows + at;
        kernels->interleave(layout.format, tile, matrix->row_bytes, layout.row_blocks,
                            tile + tile_bytes, dst + at);
    }
}

zn_status zn_cpu_expert_worker_create(zn_device *device, uint32_t most_columns,
                                      zn_cpu_expert_worker **out, zn_error *err) {
    zn_cpu_expert_worker *w = *out = calloc(1, sizeof *w);
    if (!w) return zn_module_out_of_memory(err);
    size_t floats = BATCH_CHOICES * zn_round_up(most_columns, ZN_INT8_BLOCK);
    size_t blocks = floats / ZN_INT8_BLOCK;
    w->device = device;
    w->kernels = device->kernels ? device->kernels : &zn_kernels_scalar;
    w->memory.bytes = device->n_threads * sizeof(scratch) +
                      2 * (floats * sizeof(float) + blocks * sizeof(zn_int8_block));
    w->memory.data = zn_machine_map(w->memory.bytes);
    if (!w->memory.data) {
        free(w);
        *out = NULL;
        return zn_module_out_of_memory(err);
    }
    w->threads = (scratch *)w->memory.data;
    w->first.floats = (float *)(w->threads + device->n_threads);
    w->hidden.floats = w->first.floats + floats;
    w->first.rounded = (zn_int8_block *)(w->hidden.floats + floats);
    w->hidden.rounded = w->first.rounded + blocks;
    return ZN_OK;
}

void zn_cpu_expert_worker_destroy(zn_cpu_expert_worker *w) {
    if (!w) return;
    zn_machine_unmap(w->memory.data, w->memory.bytes);
    free(w);
}
