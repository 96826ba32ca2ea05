/* upload.c: uploads weights in chunks through pinned memory, and repacks them on the device. It
 * also streams offloaded matrices. */
#include "upload.h"

#include <string.h>

#include "bulk_copy.h"
#include "grids.h"
#include "in_place.h"
#include "pool.h"
#include "zinc_platform.h"

/* A chunk is filled while those before it cross the bus. One thread copies far slower than the bus
 * carries, the more so while it faults in the mapped file. */
enum { LOAD_CHUNK_BYTES = 32 << 20, LOAD_CHUNKS = 2, THREAD_BYTES = 128 << 10 };
enum { MAX_CHUNK_TILES = 65535, REPACK_WARPS = 4 };
/* A reader gives a thread so many rows of a source at once: whole tiles of the CPU's copy. */
enum { GROUP_ROWS = 32, CHUNK_MULTIPLE = 2 * GROUP_ROWS };

static uint64_t chunk_rows(const zn_program *p, const zn_gpu_slab *slab) {
    uint64_t bytes = slab->streamed ? (uint64_t)p->device->target->tuning.stream_chunk_kib << 10
                                    : LOAD_CHUNK_BYTES;
    uint64_t row_bytes = zn_gpu_row_bytes(p->graph->values[slab->copy.value], slab->copy.tiled);
    uint64_t tiles = zn_max(1, zn_min(bytes / (ZN_GPU_TILE_ROWS * row_bytes), MAX_CHUNK_TILES));
    uint64_t rows = ZN_GPU_TILE_ROWS * tiles;
    return zn_min(slab->rows, rows < CHUNK_MULTIPLE ? rows : rows - rows % CHUNK_MULTIPLE);
}

uint64_t zn_gpu_staging_bytes(const zn_program *p, bool streamed) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < p->weights.count; i++) {
        const zn_gpu_slab *slab = &p->weights.slabs[i];
        const zn_value_desc *v = p->graph->values[slab->copy.value];
        if (slab->streamed == streamed && !slab->in_place && !slab->is_pool)
            bytes = zn_max(bytes, chunk_rows(p, slab) * zn_gpu_row_bytes(v, slab->copy.tiled));
    }
    return zn_round_up(bytes, ZN_GPU_ALIGNMENT);
}

/* A chunk is some rows of a weight on their way to pinned memory. */
typedef struct chunk {
    const zn_host *host;
    const zn_row_reader *reader; /* or NULL */
    const zn_value_desc *sources[2];
    uint32_t values[2]; /* the sources' numbers */
    bool tiled;
    uint32_t n_sources, first_row, rows;
    uint32_t expert_rows, padded_rows;
    uint64_t row_bytes;
    uint8_t *dst;
} chunk;

/* Has the host's reader write n rows, from that one on among the sources' alternating rows. */
static bool read_rows(const chunk *c, uint64_t first, uint32_t n, uint8_t *dst) {
    for (uint32_t i = 0; i < zn_min(n, c->n_sources); i++)
        if (!c->reader->read(c->reader->reader, c->values[(first + i) % c->n_sources],
                             (first + i) / c->n_sources, (uint32_t)zn_ceil_div(n - i, c->n_sources),
                             dst + i * c->row_bytes, c->n_sources * c->row_bytes))
            return false;
    return true;
}

/* Fills the chunk's row i, and as many of the rows before `end` as follow it in the source too.
 * Returns how many it filled. */
static uint32_t fill_run(const chunk *c, uint32_t i, uint32_t end) {
    uint64_t expert = (c->first_row + i) / c->padded_rows;
    uint32_t row = (c->first_row + i) % c->padded_rows;
    uint8_t *dst = c->dst + i * c->row_bytes;
    if (row >= c->expert_rows) {
        memset(dst, 0, c->row_bytes);
        return 1;
    }
    uint32_t left = (uint32_t)zn_min(end - i, c->expert_rows - row);
    if (c->reader && read_rows(c, expert * c->expert_rows + row, left, dst)) return left;
    const zn_value_desc *v = c->sources[row % c->n_sources];
    const uint8_t *src = zn_weight_row(v, (expert * c->expert_rows + row) / c->n_sources);
    if (!c->tiled && v->type != ZN_F32) {
        c->host->dequantize(v->type, src, (float *)dst, v->columns);
        return 1;
    }
    bool adjacent = c->n_sources == 1 && v->band_rows == 0 && v->row_bytes == c->row_bytes;
    uint32_t rows = adjacent ? left : 1;
    zn_bulk_copy(dst, src, rows * c->row_bytes);
    return rows;
}

static uint32_t group_rows(const chunk *c) {
    return c->reader ? c->n_sources * GROUP_ROWS : 1;
}

static void fill_groups(const void *context, uint32_t begin, uint32_t end, uint32_t thread) {
    (void)thread;
    const chunk *c = context;
    uint32_t each = group_rows(c);
    uint32_t end_row = (uint32_t)zn_min((uint64_t)end * each, c->rows);
    for (uint32_t row = begin * each; row < end_row;) row += fill_run(c, row, end_row);
    zn_bulk_copy_end();
}

typedef struct uploader {
    const zn_program *program;
    zn_gpu_address staging;
    uint64_t staging_bytes, done_bytes;
    uint32_t in_flight;
    double fill_seconds;
} uploader;

zn_gpu_launch zn_gpu_repack_launch(const zn_value_desc *v, bool cached, bool glu) {
    uint64_t units = zn_ceil_div(v->columns, ZN_GPU_UNIT_COLUMNS);
    zn_gpu_launch launch = {.spec = {.id = ZN_GPU_REPACK, .threads = 32 * REPACK_WARPS},
                            .grid = {zn_ceil_div(units, REPACK_WARPS), 1, 1}};
    zn_gpu_constant_add(&launch, "TYPE", v->type);
    zn_gpu_constant_add(&launch, "CACHED", cached);
    zn_gpu_constant_add(&launch, "GLU", glu);
    return launch;
}

zn_gpu_launch zn_gpu_deinterleave_launch(const zn_value_desc *v, zn_interleaving layout,
                                         uint32_t rows, uint32_t spacing) {
    enum { ROWS = 16, ROW_THREADS = 16, STRETCH = 8 };
    uint32_t block = zn_type_size_of(v->type)->block_bytes;
    uint32_t row_bytes = (uint32_t)zn_gpu_row_bytes(v, true);
    uint32_t fields = block % 2 ? row_bytes : row_bytes / 2;
    zn_gpu_launch launch = {
        .spec = {.id = ZN_GPU_DEINTERLEAVE, .threads = ROWS * ROW_THREADS},
        .grid = {zn_ceil_div(fields, (uint64_t)ROW_THREADS * STRETCH), zn_ceil_div(rows, ROWS), 1}};
    zn_gpu_constant_add(&launch, "SOURCE_BLOCK", block);
    zn_gpu_constant_add(&launch, "STRETCH", STRETCH);
    zn_gpu_int_argument(&launch, "rows", rows);
    zn_gpu_int_argument(&launch, "row_bytes", row_bytes);
    zn_gpu_int_argument(&launch, "row_stride", spacing * row_bytes);
    zn_gpu_int_argument(&launch, "tile_rows", layout.tile_rows);
    zn_gpu_int_argument(&launch, "scales_at", layout.scales_at);
    zn_gpu_int_argument(&launch, "scale_bytes", layout.scale_bytes);
    return launch;
}

/* `repack` is NULL for plain rows. */
static zn_status upload_chunk(uploader *u, chunk *c, const zn_gpu_launch *repack,
                              zn_gpu_address dst, zn_error *err) {
    zn_device *device = u->program->device;
    zn_gpu_submission *submission = NULL;
    zn_ticket ticket = device->queue.issued + 1;
    zn_status st = zn_gpu_wait(device, ticket - zn_min(ticket, u->in_flight), ZN_WAIT_FOREVER, err);
    if (st == ZN_OK) st = zn_gpu_submission_begin(device, u->staging_bytes, 0, &submission, err);
    if (st != ZN_OK) return st;

    c->dst = submission->staging;
    double start = zn_gpu_seconds();
    uint64_t group = group_rows(c);
    zn_pool_run(u->program->copiers, (uint32_t)zn_ceil_div(c->rows, group),
                (uint32_t)zn_ceil_div(THREAD_BYTES, group * c->row_bytes), fill_groups, c);
    u->fill_seconds += zn_gpu_seconds() - start;
    st = device->driver->upload(device->context, repack ? u->staging : dst, c->dst,
                                c->rows * c->row_bytes, err);
    if (st == ZN_OK && repack) {
        zn_gpu_launch launch = *repack;
        launch.grid[1] = zn_ceil_div(c->rows, ZN_GPU_TILE_ROWS);
        zn_gpu_address_argument(&launch, "source", u->staging);
        zn_gpu_address_argument(&launch, "destination", dst);
        zn_gpu_int_argument(&launch, "rows", c->rows);
        zn_gpu_int_argument(&launch, "columns", c->sources[0]->columns);
        st = device->driver->launch(device->context, &launch, err);
    }
    return zn_gpu_submission_end(device, submission, st, &ticket, err);
}

static zn_status upload_slab(uploader *u, const zn_gpu_slab *slab, zn_error *err) {
    const zn_program *p = u->program;
    const zn_host *host = p->device->host;
    const zn_value_desc *v = p->graph->values[slab->copy.value];
    chunk c = {.host = host,
               .reader = slab->streamed ? p->row_reader : NULL,
               .sources = {v},
               .values = {slab->copy.value, slab->copy.partner},
               .tiled = slab->copy.tiled,
               .n_sources = 1,
               .expert_rows = zn_gpu_copy_rows(p->graph, slab->copy),
               .row_bytes = zn_gpu_row_bytes(v, slab->copy.tiled)};
    c.padded_rows = (uint32_t)zn_round_up(c.expert_rows, ZN_GPU_TILE_ROWS);
    if (slab->copy.partner != ZN_NONE)
        c.sources[c.n_sources++] = p->graph->values[slab->copy.partner];
    zn_gpu_launch repack = zn_gpu_repack_launch(v, false, false);
    zn_status st = c.tiled ? zn_gpu_kernels_resolve(p->device, &repack, 1, err) : ZN_OK;

    for (uint32_t row = 0; st == ZN_OK && row < slab->rows; row += c.rows) {
        if (!slab->streamed &&
            !host->progress("loading weights", u->done_bytes, p->weights.heap.bytes))
            return zn_fail(err, ZN_CANCELLED, "loading was cancelled");
        c.first_row = slab->first_row + row;
        c.rows = (uint32_t)zn_min(slab->rows - row, chunk_rows(p, slab));
        zn_gpu_address dst =
            zn_gpu_slab_address(&p->weights, slab) + zn_gpu_device_bytes(v, c.tiled, row);
        st = upload_chunk(u, &c, c.tiled ? &repack : NULL, dst, err);
        u->done_bytes += zn_gpu_device_bytes(v, c.tiled, c.rows);
    }
    if (st != ZN_OK || slab->streamed || zn_gpu_next_slab(slab)) return st;
    for (uint32_t i = 0; i < c.n_sources; i++) {
        const uint8_t *first = c.sources[i]->data, *last = zn_weight_row(c.sources[i], v->rows - 1);
        host->weights_copied(first, (uint64_t)(last - first) + zn_gpu_row_bytes(v, true));
    }
    return ZN_OK;
}

/* Compiles the repacking kernels now, so that no run waits for the compiler. */
static zn_status prepare_to_stream(const zn_program *p, const zn_gpu_slab *slab, zn_error *err) {
    zn_gpu_launch repack = zn_gpu_repack_launch(p->graph->values[slab->copy.value], false, false);
    return zn_gpu_kernels_resolve(p->device, &repack, 1, err);
}

static zn_status upload_grids(const zn_program *p, zn_error *err) {
    zn_device *device = p->device;
    zn_gpu_submission *submission = NULL;
    zn_status st = zn_gpu_submission_begin(device, ZN_GPU_GRIDS_BYTES, 0, &submission, err);
    if (st != ZN_OK) return st;
    zn_gpu_fill_grids((uint32_t *)submission->staging);
    st = device->driver->upload(device->context, zn_gpu_grids_address(&p->weights),
                                submission->staging, ZN_GPU_GRIDS_BYTES, err);
    zn_ticket ticket = 0;
    return zn_gpu_submission_end(device, submission, st, &ticket, err);
}

zn_status zn_gpu_upload_weights(zn_program *p, zn_error *err) {
    zn_gpu_weights *weights = &p->weights;
    if (weights->count == 0) return ZN_OK;
    uploader u = {p, p->scratch, zn_gpu_staging_bytes(p, false), .in_flight = LOAD_CHUNKS};
    uint64_t threads = zn_min(zn_usable_cpus(), p->device->target->tuning.stream_threads);
    zn_status st = zn_pool_create((uint32_t)threads, &p->copiers, err);
    if (st == ZN_OK) st = zn_gpu_heap_allocate(&weights->heap, p->device, err);
    if (st == ZN_OK) st = zn_gpu_heap_allocate(&weights->region, p->device, err);
    if (st == ZN_OK) st = zn_gpu_heap_allocate(&weights->pools, p->device, err);
    if (st == ZN_OK) st = zn_gpu_borrow_weights(p, err);
    if (st == ZN_OK && weights->has_grids) st = upload_grids(p, err);
    for (size_t i = 0; st == ZN_OK && i < weights->count; i++) {
        const zn_gpu_slab *slab = &weights->slabs[i];
        if (slab->in_place || slab->is_pool) continue;
        st = slab->streamed ? prepare_to_stream(p, slab, err) : upload_slab(&u, slab, err);
    }
    if (st == ZN_OK) st = zn_gpu_queue_drain(p->device, err);
    if (st == ZN_OK)
        p->device->host->progress("loading weights", weights->heap.bytes, weights->heap.bytes);
    if (weights->region.count == 0) {
        zn_pool_destroy(p->copiers);
        p->copiers = NULL;
    }
    return st;
}

zn_status zn_gpu_stream_weights(zn_program *p, const zn_gpu_segment *s, zn_error *err) {
    uploader u = {p, p->scratch + p->staging_offset, p->staging_bytes,
                  .in_flight = p->device->target->tuning.stream_chunks};
    double start = zn_gpu_seconds();
    zn_status st = ZN_OK;
    for (size_t i = s->first_slab; st == ZN_OK && i < s->end_slab; i++)
        if (p->weights.slabs[i].streamed) st = upload_slab(&u, &p->weights.slabs[i], err);
    char line[120];
    double seconds = zn_gpu_seconds() - start, gb = (double)u.done_bytes / 1e9;
    snprintf(line, sizeof line,
             "streamed %.0f MB in %.2f ms, %.1f GB/s; the threads copied %.1f GB/s", gb * 1e3,
             seconds * 1e3, gb / seconds, gb / u.fill_seconds);
    if (st == ZN_OK) p->device->host->log(ZN_LOG_DEBUG, line);
    return st;
}
