/* transfers.c: uploads experts to their slots. A chunk of them crosses the bus in the host's
 * layout, and is repacked on the same queue. Side queues take the chunks in turn, so that one
 * copies while another repacks. */
#include <stdlib.h>

#include "bulk_copy.h"
#include "parts.h"
#include "pool.h"
#include "upload.h"

/* A chunk from pinned memory needs only its list of addresses, so two whole layers can be queued.
 * One from the file is staged. */
enum { PINNED_CHUNKS = 256, STAGED_CHUNKS = 4, THREAD_BYTES = 128 << 10 };

typedef struct zn_gpu_transfers {
    zn_pool *copiers; /* NULL unless chunks are staged */
    uint32_t n_chunks;
    uint64_t host_bytes; /* of each chunk */
    uint8_t *host;
    zn_gpu_fence *fences[PINNED_CHUNKS];
    uint64_t n_queued, n_joined;
} transfers;

/* Returns the fence of a chunk that was queued so many before the next one, or NULL. */
static zn_gpu_fence *fence_before(const transfers *t, uint64_t distance) {
    return distance <= t->n_queued ? t->fences[(t->n_queued - distance) % t->n_chunks] : NULL;
}

zn_status zn_gpu_await_transfers(zn_program *p, zn_error *err) {
    const transfers *t = p->cache->transfers;
    zn_status st = ZN_OK;
    for (uint32_t i = 1; st == ZN_OK && i <= ZN_GPU_SIDE_QUEUES && fence_before(t, i); i++)
        st = zn_gpu_await_fence(p->device, fence_before(t, i), err);
    return st;
}

zn_status zn_gpu_join_transfers(zn_program *p, zn_error *err) {
    transfers *t = p->cache->transfers;
    uint64_t n = zn_min(ZN_GPU_SIDE_QUEUES, t->n_queued - t->n_joined);
    zn_status st = ZN_OK;
    for (uint64_t i = 1; st == ZN_OK && i <= n; i++)
        st = p->device->driver->follow(p->device->context, fence_before(t, i), err);
    t->n_joined = t->n_queued;
    return st;
}

/* ---- Chunks ---- */

typedef struct chunk {
    const zn_gpu_cache *cache;
    const zn_gpu_pool *pool;
    const zn_gpu_admission *admissions;
    uint32_t count;
    uint8_t *host;
    zn_gpu_address address;
} chunk;

static const zn_gpu_mixture *mixture_of(const chunk *c, uint32_t i) {
    uint32_t layer = c->admissions[i].entry / c->pool->policy.n_experts;
    return &c->cache->mixtures[c->pool->mixtures[layer]];
}

static uint32_t expert_of(const chunk *c, uint32_t i) {
    return c->admissions[i].entry % c->pool->policy.n_experts;
}

static uint8_t *source_of(const chunk *c, uint32_t i) {
    uint8_t *copy = mixture_of(c, i)->copy;
    return copy ? copy + expert_of(c, i) * c->pool->expert_bytes
                : c->host + ZN_GPU_CHUNK_LIST_BYTES + i * c->pool->expert_bytes;
}

/* An item is a part of an expert, so that the threads can share even one. */
static void stage_parts(const void *context, uint32_t begin, uint32_t end, uint32_t thread) {
    (void)thread;
    const chunk *c = context;
    uint64_t each = zn_ceil_div(c->pool->expert_bytes, THREAD_BYTES);
    for (uint32_t part = begin; part < end; part++) {
        uint32_t i = part / each;
        uint64_t from = part % each * THREAD_BYTES;
        zn_gpu_copy_expert(c->cache, mixture_of(c, i), expert_of(c, i), from, from + THREAD_BYTES,
                           source_of(c, i));
    }
    zn_bulk_copy_end();
}

static zn_gpu_address slot_address(const zn_program *p, const zn_gpu_projection *op,
                                   uint32_t slot) {
    const zn_gpu_slab *slab = zn_gpu_weights_find(&p->weights, zn_gpu_part_copy(op, 0));
    uint32_t row = slot * zn_gpu_copy_rows(p->graph, slab->copy);
    while (row >= slab->first_row + slab->rows) slab++;
    return zn_gpu_slab_address(&p->weights, slab) +
           zn_gpu_device_bytes(p->graph->values[slab->copy.value], true, row - slab->first_row);
}

/* The first half of an expert is its gate and up, and the second its down. */
static zn_status repack_half(const zn_program *p, const chunk *c, uint32_t half, zn_error *err) {
    const zn_device *device = p->device;
    zn_gpu_launch deinterleave = c->pool->deinterleaves[half], repack = c->pool->repacks[half];
    zn_gpu_address rows = c->address + ZN_GPU_CHUNK_LIST_BYTES +
                          half * (c->pool->expert_bytes - c->pool->matrix_bytes[ZN_DOWN]);
    deinterleave.grid[2] = repack.grid[2] = c->count;
    zn_status st = ZN_OK;
    if (mixture_of(c, 0)->copy) {
        zn_gpu_address_argument(&deinterleave, "source", rows);
        rows += c->cache->chunk_bytes;
        zn_gpu_address_argument(&deinterleave, "destination", rows);
        st = device->driver->launch(device->context, &deinterleave, err);
    }
    zn_gpu_address_argument(&repack, "source", rows);
    zn_gpu_address_argument(&repack, "destinations",
                            c->address + sizeof(zn_gpu_address) * half * c->count);
    return st == ZN_OK ? device->driver->launch(device->context, &repack, err) : st;
}

/* Experts that are neighbours in one mixture's memory share a copy. */
static zn_status send_chunk(const zn_program *p, const chunk *c, zn_error *err) {
    const zn_gpu_driver *driver = p->device->driver;
    const zn_gpu_mixture *first = &c->cache->mixtures[c->pool->mixtures[0]];
    zn_gpu_address *list = (zn_gpu_address *)c->host, data = c->address + ZN_GPU_CHUNK_LIST_BYTES;
    for (uint32_t i = 0; i < c->count; i++) {
        list[i] = slot_address(p, first->up, c->admissions[i].slot);
        list[c->count + i] = slot_address(p, first->down, c->admissions[i].slot);
    }
    uint64_t bytes = c->pool->expert_bytes;
    zn_status st =
        driver->upload(p->device->context, c->address, list, 2 * sizeof *list * c->count, err);
    for (uint32_t i = 0, end = 1; st == ZN_OK && i < c->count; i = end++) {
        while (end < c->count && mixture_of(c, end)->copy == mixture_of(c, i)->copy &&
               source_of(c, end) == source_of(c, i) + (end - i) * bytes)
            end++;
        st = driver->upload(p->device->context, data + i * bytes, source_of(c, i),
                            (end - i) * bytes, err);
    }
    for (uint32_t half = 0; st == ZN_OK && half < ZN_COUNT(c->pool->repacks); half++)
        st = repack_half(p, c, half, err);
    return st;
}

static zn_status queue_chunk(const zn_program *p, chunk *c, zn_error *err) {
    const zn_device *device = p->device;
    const zn_gpu_driver *driver = device->driver;
    transfers *t = c->cache->transfers;
    uint32_t turn = t->n_queued % t->n_chunks, queue = t->n_queued % ZN_GPU_SIDE_QUEUES;
    c->host = t->host + turn * t->host_bytes;
    c->address = p->scratch + c->cache->chunks_offset + 2 * c->cache->chunk_bytes * queue;
    zn_status st = t->fences[turn] ? zn_gpu_await_fence(device, t->fences[turn], err)
                                   : driver->create_fence(device->context, &t->fences[turn], err);
    if (st == ZN_OK && !mixture_of(c, 0)->copy)
        zn_pool_run(t->copiers, c->count * zn_ceil_div(c->pool->expert_bytes, THREAD_BYTES), 1,
                    stage_parts, c);
    if (st == ZN_OK) st = driver->select_queue(device->context, 1 + queue, err);
    if (st == ZN_OK) st = send_chunk(p, c, err);
    if (st == ZN_OK) st = driver->signal(device->context, t->fences[turn], err);
    driver->select_queue(device->context, 0, NULL);
    t->n_queued += st == ZN_OK;
    return st;
}

zn_status zn_gpu_transfer(zn_program *p, const zn_gpu_pool *pool,
                          const zn_gpu_admission *admissions, uint32_t n, zn_error *err) {
    zn_gpu_cache *cache = p->cache;
    uint64_t most = zn_min((cache->chunk_bytes - ZN_GPU_CHUNK_LIST_BYTES) / pool->expert_bytes,
                           ZN_GPU_CHUNK_EXPERTS);
    zn_status st = ZN_OK;
    for (uint32_t first = 0; st == ZN_OK && first < n;) {
        chunk c = {cache, pool, admissions + first, .count = 1};
        /* A chunk has one layout, so it comes either from copies or from the file. */
        while (c.count < zn_min(most, n - first) &&
               !mixture_of(&c, c.count)->copy == !mixture_of(&c, 0)->copy)
            c.count++;
        st = queue_chunk(p, &c, err);
        first += c.count;
    }
    cache->stats.uploads += n;
    cache->stats.upload_bytes += n * pool->expert_bytes;
    return st;
}

/* ---- Set-up ---- */

static zn_gpu_launch repack_launch(const zn_program *p, const zn_gpu_pool *pool,
                                   const zn_gpu_projection *op) {
    const zn_value_desc *v = p->graph->values[op->parts[0].weight];
    uint32_t rows = zn_gpu_copy_rows(p->graph, zn_gpu_part_copy(op, 0));
    zn_gpu_launch launch = zn_gpu_repack_launch(v, true, op->glu);
    launch.grid[1] = rows / ZN_GPU_TILE_ROWS;
    zn_gpu_int_argument(&launch, "rows", rows);
    zn_gpu_int_argument(&launch, "columns", v->columns);
    zn_gpu_int_argument(&launch, "source_stride", (uint32_t)pool->expert_bytes);
    return launch;
}

/* Gate and up have one type and width, so they are one matrix here. */
static zn_gpu_launch deinterleave_launch(const zn_program *p, const zn_gpu_pool *pool,
                                         const zn_gpu_projection *op) {
    const zn_expert_cache_desc *desc = p->cache->desc;
    const zn_value_desc *v = p->graph->values[op->parts[0].weight];
    zn_gpu_launch launch =
        zn_gpu_deinterleave_launch(v, desc->layout(desc->worker, v->type),
                                   zn_gpu_copy_rows(p->graph, zn_gpu_part_copy(op, 0)), 1);
    zn_gpu_int_argument(&launch, "matrix_stride", (uint32_t)pool->expert_bytes);
    return launch;
}

zn_status zn_gpu_transfers_start(zn_program *p, zn_pool *copiers, zn_error *err) {
    zn_gpu_cache *c = p->cache;
    bool stages = !zn_gpu_is_all_stored(c);
    transfers *t = c->transfers = calloc(1, sizeof *t);
    if (!t || !stages) zn_pool_destroy(copiers);
    if (!t) return zn_module_out_of_memory(err);
    t->copiers = stages ? copiers : NULL;
    t->n_chunks = stages ? STAGED_CHUNKS : PINNED_CHUNKS;
    t->host_bytes = stages ? c->chunk_bytes : ZN_GPU_CHUNK_LIST_BYTES;
    void *memory = NULL;
    zn_status st = p->device->driver->allocate_host(p->device->context, t->n_chunks * t->host_bytes,
                                                    &memory, err);
    if (st == ZN_OK) t->host = memory;
    for (zn_gpu_pool *pool = c->pools; st == ZN_OK && pool < c->pools + c->n_pools; pool++) {
        const zn_gpu_mixture *first = &c->mixtures[pool->mixtures[0]];
        pool->repacks[0] = repack_launch(p, pool, first->up);
        pool->repacks[1] = repack_launch(p, pool, first->down);
        pool->deinterleaves[0] = deinterleave_launch(p, pool, first->up);
        pool->deinterleaves[1] = deinterleave_launch(p, pool, first->down);
        st = zn_gpu_kernels_resolve(p->device, pool->repacks, ZN_COUNT(pool->repacks), err);
        if (st == ZN_OK)
            st = zn_gpu_kernels_resolve(p->device, pool->deinterleaves,
                                        ZN_COUNT(pool->deinterleaves), err);
    }
    return st;
}

void zn_gpu_transfers_destroy(zn_program *p) {
    transfers *t = p->cache->transfers;
    if (!t) return;
    const zn_device *device = p->device;
    zn_gpu_await_transfers(p, NULL);
    for (uint32_t i = 0; i < t->n_chunks; i++)
        if (t->fences[i]) device->driver->release_fence(device->context, t->fences[i]);
    if (t->host) device->driver->release_host(device->context, t->host);
    zn_pool_destroy(t->copiers);
    free(t);
}
