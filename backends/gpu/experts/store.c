/* store.c: the one host copy of the cached experts, which both the bus and the CPU read. It has the
 * CPU's layout, in pinned huge pages. Where that cannot be had, the mapped file serves. */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "bulk_copy.h"
#include "parts.h"
#include "pool.h"
#include "zinc_platform.h"

/* ---- The copy ---- */

void zn_gpu_copy_expert(const zn_gpu_cache *c, const zn_gpu_mixture *m, uint32_t expert,
                        uint64_t begin, uint64_t end, uint8_t *dst) {
    const uint64_t *bytes = c->pools[m->pool].matrix_bytes;
    for (uint64_t i = 0, start = 0; i < ZN_EXPERT_MATRICES; start += bytes[i++]) {
        const zn_value_desc *v = &m->matrices[i];
        uint64_t from = zn_max(begin, start), to = zn_min(end, start + bytes[i]);
        if (from >= to) continue;
        const uint8_t *src = zn_weight_row(v, (uint64_t)expert * (v->rows / m->up->experts));
        zn_bulk_copy(dst + from, src + (from - start), to - from);
    }
}

typedef struct filling {
    const zn_gpu_cache *cache;
    zn_gpu_mixture *mixture;
    uint8_t *copy;
    bool was_refused; /* the driver would not pin our own pages */
    double seconds;   /* that the threads have taken, for all the mixtures */
} filling;

static void fill_experts(const void *context, uint32_t begin, uint32_t end, uint32_t thread) {
    (void)thread;
    const filling *f = context;
    const zn_expert_cache_desc *desc = f->cache->desc;
    const zn_gpu_pool *pool = &f->cache->pools[f->mixture->pool];
    uint8_t *dst = f->copy + begin * pool->expert_bytes;
    for (uint32_t expert = begin; expert < end; expert++) {
        for (uint32_t i = 0; i < ZN_EXPERT_MATRICES; dst += pool->matrix_bytes[i++]) {
            const zn_value_desc *v = &f->mixture->matrices[i];
            uint32_t rows = v->rows / f->mixture->up->experts;
            if (rows == 0) continue;
            desc->interleave(desc->worker, v, zn_weight_row(v, (uint64_t)expert * rows), rows, dst);
        }
    }
}

static uint64_t copy_bytes(const zn_gpu_cache *c, const zn_gpu_mixture *m) {
    return zn_round_up(c->pools[m->pool].expert_bytes * m->up->experts,
                       (uint64_t)sysconf(_SC_PAGESIZE));
}

static void fill(filling *f, zn_pool *copiers, void *memory) {
    double start = zn_gpu_seconds();
    f->copy = memory;
    zn_pool_run(copiers, f->mixture->up->experts, 1, fill_experts, f);
    f->seconds += zn_gpu_seconds() - start;
}

/* A driver pins pages that the threads have already faulted in far sooner than it makes its own. */
static zn_status make_copy(const zn_device *device, zn_pool *copiers, filling *f, zn_error *err) {
    uint64_t bytes = copy_bytes(f->cache, f->mixture);
    void *memory = NULL;
    if (device->driver->host_room && bytes > device->driver->host_room(device->context))
        return zn_fail(err, ZN_NO_MEMORY, "the driver's heap of host memory is nearly full");
    if (device->driver->pin && !f->was_refused) {
        memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (memory == MAP_FAILED) return zn_module_out_of_memory(err);
        zn_prefer_huge_pages(memory, bytes);
        fill(f, copiers, memory);
        zn_status st = device->driver->pin(device->context, memory, bytes, err);
        f->mixture->is_own = st == ZN_OK;
        if (st != ZN_OK) munmap(memory, bytes);
        if (st != ZN_UNSUPPORTED) return st;
        f->was_refused = true;
        device->host->log(ZN_LOG_DEBUG, err->message);
    }
    zn_status st = device->driver->allocate_host(device->context, bytes, &memory, err);
    if (st == ZN_OK) fill(f, copiers, memory);
    return st;
}

static void move_to_copy(const zn_program *p, zn_gpu_mixture *m, uint8_t *copy) {
    const zn_gpu_pool *pool = &p->cache->pools[m->pool];
    m->copy = copy;
    for (uint32_t i = 0; i < ZN_EXPERT_MATRICES; copy += pool->matrix_bytes[i++]) {
        zn_value_desc *v = &m->matrices[i];
        if (v->rows == 0) continue;
        const uint8_t *first = v->data, *last = zn_weight_row(v, v->rows - 1);
        p->device->host->weights_copied(first, (uint64_t)(last - first) + v->row_bytes);
        v->data = copy;
        v->band_rows = v->rows / m->up->experts;
        v->band_bytes = pool->expert_bytes;
    }
}

zn_status zn_gpu_store_experts(zn_program *p, zn_pool *copiers, zn_error *err) {
    zn_gpu_cache *c = p->cache;
    const zn_host *host = p->device->host;
    filling f = {.cache = c};
    double start = zn_gpu_seconds();
    char line[200];
    for (uint32_t i = 0; c->desc->may_copy && i < c->n_mixtures; i++) {
        if (!host->progress("loading experts", i, c->n_mixtures))
            return zn_fail(err, ZN_CANCELLED, "loading was cancelled");
        f.mixture = &c->mixtures[i];
        zn_error cause;
        if (make_copy(p->device, copiers, &f, &cause) == ZN_OK) {
            move_to_copy(p, &c->mixtures[i], f.copy);
            continue;
        }
        snprintf(line, sizeof line,
                 "the experts of %u layers are read from the file, since the driver could pin no "
                 "more memory; long prompts will be slower",
                 c->n_mixtures - i);
        host->log(ZN_LOG_WARNING, line);
        host->log(ZN_LOG_DEBUG, cause.message);
        break;
    }
    host->progress("loading experts", c->n_mixtures, c->n_mixtures);
    snprintf(line, sizeof line, "copied the experts in %.2f s, and pinned them in %.2f s",
             f.seconds, zn_gpu_seconds() - start - f.seconds);
    host->log(ZN_LOG_DEBUG, line);
    return ZN_OK;
}

/* They are copied in order. */
bool zn_gpu_is_all_stored(const zn_gpu_cache *c) {
    return c->mixtures[c->n_mixtures - 1].copy != NULL;
}

void zn_gpu_release_store(zn_program *p) {
    const zn_gpu_cache *c = p->cache;
    const zn_device *device = p->device;
    for (const zn_gpu_mixture *m = c->mixtures; m < c->mixtures + c->n_mixtures; m++) {
        if (!m->copy) continue;
        if (m->is_own) {
            device->driver->unpin(device->context, m->copy);
            munmap(m->copy, copy_bytes(c, m));
        } else {
            device->driver->release_host(device->context, m->copy);
        }
    }
}

/* ---- Misses ---- */

static int by_expert(const void *a, const void *b) {
    const zn_expert_choice *x = a, *y = b;
    if (x->expert != y->expert) return x->expert < y->expert ? -1 : 1;
    return (x->place > y->place) - (x->place < y->place);
}

uint32_t zn_gpu_list_misses(const zn_gpu_mixture *m, const int32_t *ids, uint32_t rows,
                            zn_expert_choice *misses) {
    uint32_t n = 0;
    for (uint32_t i = 0; i < rows * m->choices; i++)
        if ((uint32_t)ids[i] < m->up->experts)
            misses[n++] = (zn_expert_choice){(uint32_t)ids[i], i / m->choices, i};
    if (rows > 1) qsort(misses, n, sizeof *misses, by_expert);
    return n;
}

static const float *floats_of(const zn_graph *graph, uint32_t value) {
    return value == ZN_NONE ? NULL : graph->values[value]->data;
}

static zn_expert_matrix matrix_of(const zn_graph *graph, const zn_value_desc *weights,
                                  uint32_t bias, uint32_t scales) {
    return (zn_expert_matrix){weights, floats_of(graph, bias), floats_of(graph, scales)};
}

void zn_gpu_compute_misses(const zn_program *p, const zn_gpu_mixture *m,
                           const zn_expert_choice *misses, uint32_t n, const float *x, float *y) {
    static const zn_attr squared = {.key = ZN_ATTR_ACTIVATION, .value = ZN_ACT_RELU_SQUARED};
    static const zn_node squared_relu = {
        .size = ZN_NODE_SIZE, .op = ZN_OP_ACTIVATE, .n_attrs = 1, .attrs = &squared};
    const zn_graph *graph = p->graph;
    const zn_gpu_projection *up = m->up, *down = m->down;
    zn_expert_job job = {
        .size = ZN_EXPERT_JOB_SIZE,
        .n_experts = up->experts,
        .up = matrix_of(graph, &m->matrices[ZN_UP], up->parts[0].bias, up->parts[0].scale),
        .down = matrix_of(graph, &m->matrices[ZN_DOWN], down->parts[0].bias, down->parts[0].scale),
        .activation = up->glu ? up->glu : &squared_relu,
        .normalizes = up->norm.present,
        .epsilon = up->norm.epsilon,
        .norm_weight = floats_of(graph, up->norm.weight),
        .choices = misses,
        .x = x,
        .n_choices = n,
        .is_interleaved = m->copy != NULL};
    job.y = y;
    if (up->glu) {
        job.gate = matrix_of(graph, &m->matrices[ZN_GATE], up->parts[0].bias, up->parts[0].scale);
        job.up = matrix_of(graph, &m->matrices[ZN_UP], up->up_bias, up->up_scale);
    }
    zn_gpu_cache *c = p->cache;
    double start = zn_gpu_seconds();
    c->desc->compute(c->desc->worker, &job);
    uint64_t n_experts = 0;
    for (uint32_t i = 0; i < n; i++)
        n_experts += i == 0 || misses[i].expert != misses[i - 1].expert;
    c->cpu_nanoseconds += (uint64_t)((zn_gpu_seconds() - start) * 1e9);
    c->cpu_bytes += n_experts * c->pools[m->pool].expert_bytes;
    c->cpu_uses += n;
}
