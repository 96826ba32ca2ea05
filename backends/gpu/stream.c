/* stream.c: weight streaming by DMA from the CPU's own copy, which is pinned where it lies. Chunks
 * cross the bus on the side queues, which undo the CPU's interleaving and repack them. Meanwhile
 * the main queue runs the ops that come before the first to read them. */
#include "stream.h"

#include <stdlib.h>

#include "upload.h"

/* Two matrices may alternate in a chunk, and each must give it whole tiles of the CPU's. */
enum { CHUNK_MULTIPLE = 2 * ZN_MOST_TILE_ROWS, MOST_CHUNK_ROWS = 65535 / 4 * CHUNK_MULTIPLE };
/* Each side queue has a buffer for a chunk as it arrives, and one for its plain rows. */
enum { BUFFERS = 2 * ZN_GPU_SIDE_QUEUES };

typedef struct source {
    uint8_t *data; /* NULL unless it is pinned */
    zn_interleaving layout;
} source;

typedef struct zn_gpu_stream {
    zn_gpu_fence *region_free; /* follows the last run that read the region */
    zn_gpu_fence *flushed, *sent[ZN_GPU_SIDE_QUEUES];
    uint64_t buffer_bytes;
    uint32_t n_sent; /* the fences in `sent` that have been signalled */
    bool may_pin;
    bool last_was_pinned; /* otherwise the main queue may still be using the buffers */
    source sources[];     /* for each value */
} stream;

static uint32_t count_sources(const zn_gpu_slab *slab) {
    return slab->copy.partner == ZN_NONE ? 1 : 2;
}

static uint32_t source_value(const zn_gpu_slab *slab, uint32_t i) {
    return i == 0 ? slab->copy.value : slab->copy.partner;
}

static uint64_t row_bytes_of(const zn_program *p, const zn_gpu_slab *slab) {
    return zn_gpu_row_bytes(p->graph->values[slab->copy.value], true);
}

static uint64_t chunk_rows(const zn_program *p, const zn_gpu_slab *slab) {
    uint64_t bytes = ((uint64_t)p->device->target->tuning.stream_chunk_kib << 10) / BUFFERS;
    uint64_t rows = zn_max(1, bytes / row_bytes_of(p, slab) / CHUNK_MULTIPLE) * CHUNK_MULTIPLE;
    return zn_min(zn_min(rows, MOST_CHUNK_ROWS), zn_round_up(slab->rows, CHUNK_MULTIPLE));
}

static bool can_stream(const zn_program *p) {
    const zn_row_reader *reader = p->row_reader;
    return reader && ZN_HAS(zn_row_reader, reader, locate) && reader->locate &&
           p->device->driver->pin && p->device->driver->select_queue;
}

uint64_t zn_gpu_direct_staging_bytes(const zn_program *p) {
    uint64_t bytes = 0;
    for (size_t i = 0; can_stream(p) && i < p->weights.count; i++) {
        const zn_gpu_slab *slab = &p->weights.slabs[i];
        if (slab->streamed) bytes = zn_max(bytes, chunk_rows(p, slab) * row_bytes_of(p, slab));
    }
    return BUFFERS * zn_round_up(bytes, ZN_GPU_ALIGNMENT);
}

/* ---- Pinning ---- */

static bool pin_value(const zn_program *p, uint32_t value) {
    stream *t = p->stream;
    source *own = &t->sources[value];
    if (own->data) return true;
    uint64_t bytes = 0;
    void *data = p->row_reader->locate(p->row_reader->reader, value, &own->layout, &bytes);
    if (!data || !t->may_pin) return false;
    zn_error cause;
    t->may_pin = p->device->driver->pin(p->device->context, data, bytes, &cause) == ZN_OK;
    if (t->may_pin)
        own->data = data;
    else
        p->device->host->log(ZN_LOG_DEBUG, cause.message);
    return t->may_pin;
}

/* The CPU pads no expert, and a chunk must start where one of its tiles does. */
static bool pin_slab(const zn_program *p, const zn_gpu_slab *slab) {
    bool is_padded =
        slab->copy.experts && zn_gpu_copy_rows(p->graph, slab->copy) % ZN_GPU_TILE_ROWS != 0;
    bool is_pinned = !is_padded && slab->first_row % CHUNK_MULTIPLE == 0;
    for (uint32_t i = 0; is_pinned && i < count_sources(slab); i++)
        is_pinned = pin_value(p, source_value(slab, i));
    return is_pinned;
}

void zn_gpu_pin_segment(zn_program *p, zn_gpu_segment *s) {
    if (!p->stream || !s->streams || s->n_mixtures || s->has_tried_pinning) return;
    s->has_tried_pinning = s->is_pinned = true;
    for (size_t i = s->first_slab; s->is_pinned && i < s->end_slab; i++)
        if (p->weights.slabs[i].streamed) s->is_pinned = pin_slab(p, &p->weights.slabs[i]);
}

/* ---- Chunks ---- */

typedef struct chunk {
    const zn_gpu_slab *slab;
    uint32_t row, rows; /* of the slab */
    uint32_t queue;     /* among the side queues */
} chunk;

static zn_gpu_address arrival_of(const zn_program *p, const chunk *c) {
    return p->scratch + p->staging_offset + 2 * p->stream->buffer_bytes * c->queue;
}

static zn_gpu_address plain_rows_of(const zn_program *p, const chunk *c) {
    return arrival_of(p, c) + p->stream->buffer_bytes;
}

static zn_status fetch(const zn_program *p, const chunk *c, zn_error *err) {
    zn_device *device = p->device;
    uint32_t n = count_sources(c->slab);
    uint64_t row_bytes = row_bytes_of(p, c->slab);
    uint64_t bytes = zn_round_up(c->rows / n, ZN_MOST_TILE_ROWS) * row_bytes;
    zn_gpu_launch launches[2];
    zn_status st = ZN_OK;
    for (uint32_t i = 0; st == ZN_OK && i < n; i++) {
        uint32_t value = source_value(c->slab, i);
        const source *from = &p->stream->sources[value];
        zn_gpu_address arrival = arrival_of(p, c) + i * bytes;
        launches[i] =
            zn_gpu_deinterleave_launch(p->graph->values[value], from->layout, c->rows / n, n);
        zn_gpu_address_argument(&launches[i], "source", arrival);
        zn_gpu_address_argument(&launches[i], "destination", plain_rows_of(p, c) + i * row_bytes);
        st = device->driver->upload(device->context, arrival,
                                    from->data + (c->slab->first_row + c->row) / n * row_bytes,
                                    bytes, err);
    }
    if (st == ZN_OK) st = zn_gpu_kernels_resolve(device, launches, n, err);
    for (uint32_t i = 0; st == ZN_OK && i < n; i++)
        st = device->driver->launch(device->context, &launches[i], err);
    return st;
}

static zn_status repack(const zn_program *p, const chunk *c, zn_error *err) {
    const zn_value_desc *v = p->graph->values[c->slab->copy.value];
    zn_gpu_launch launch = zn_gpu_repack_launch(v, false, false);
    launch.grid[1] = zn_ceil_div(c->rows, ZN_GPU_TILE_ROWS);
    zn_gpu_address_argument(&launch, "source", plain_rows_of(p, c));
    zn_gpu_address_argument(&launch, "destination",
                            zn_gpu_slab_address(&p->weights, c->slab) +
                                zn_gpu_device_bytes(v, true, c->row));
    zn_gpu_int_argument(&launch, "rows", c->rows);
    zn_gpu_int_argument(&launch, "columns", v->columns);
    zn_status st = zn_gpu_kernels_resolve(p->device, &launch, 1, err);
    return st == ZN_OK ? p->device->driver->launch(p->device->context, &launch, err) : st;
}

enum { FETCH = 1, REPACK = 2 };

static zn_status queue_chunk(const zn_program *p, const chunk *c, uint32_t work, zn_error *err) {
    const zn_device *device = p->device;
    zn_status st = device->driver->select_queue(device->context, 1 + c->queue, err);
    if (st == ZN_OK && work & FETCH) st = fetch(p, c, err);
    if (st == ZN_OK && work & REPACK) st = repack(p, c, err);
    if (st == ZN_OK) st = device->driver->signal(device->context, p->stream->sent[c->queue], err);
    if (st == ZN_OK) p->stream->n_sent = (uint32_t)zn_max(p->stream->n_sent, c->queue + 1);
    device->driver->select_queue(device->context, 0, NULL);
    return st;
}

/* Moves to the segment's next chunk, or to its first from one that is all zeros. Returns false
 * after the last. */
static bool next_chunk(const zn_program *p, const zn_gpu_segment *s, chunk *c) {
    const zn_gpu_slab *end = p->weights.slabs + s->end_slab;
    c->queue = c->slab ? (c->queue + 1) % ZN_GPU_SIDE_QUEUES : 0;
    if (!c->slab) c->slab = p->weights.slabs + s->first_slab;
    for (c->row += c->rows; c->slab < end; c->slab++, c->row = 0) {
        if (!c->slab->streamed || c->row == c->slab->rows) continue;
        c->rows = (uint32_t)zn_min(c->slab->rows - c->row, chunk_rows(p, c->slab));
        return true;
    }
    return false;
}

/* Only the repacking needs the region, so each queue fetches a chunk before the last run ends. */
static zn_status send_segment(const zn_program *p, const zn_gpu_segment *s, zn_error *err) {
    stream *t = p->stream;
    uint32_t n_early = 0;
    uint64_t bytes = 0;
    zn_status st = ZN_OK;
    for (chunk c = {0}; st == ZN_OK && n_early < ZN_GPU_SIDE_QUEUES && next_chunk(p, s, &c);
         n_early++)
        st = queue_chunk(p, &c, FETCH, err);
    if (st == ZN_OK) st = zn_gpu_await_fence(p->device, t->region_free, err);
    chunk c = {0};
    for (uint32_t i = 0; st == ZN_OK && next_chunk(p, s, &c); i++) {
        st = queue_chunk(p, &c, i < n_early ? REPACK : FETCH | REPACK, err);
        bytes += c.rows * row_bytes_of(p, c.slab);
    }
    for (uint32_t i = 0; st == ZN_OK && i < n_early; i++)
        st = p->device->driver->follow(p->device->context, t->sent[i], err);
    char line[80];
    snprintf(line, sizeof line, "streamed %.0f MB straight from the CPU's copy",
             (double)bytes / 1e6);
    if (st == ZN_OK) p->device->host->log(ZN_LOG_DEBUG, line);
    return st;
}

/* ---- Runs ---- */

zn_status zn_gpu_run_streaming(zn_program *p, const zn_gpu_segment *s, const zn_gpu_plan *plan,
                               zn_error *err) {
    const zn_device *device = p->device;
    stream *t = p->stream;
    zn_status st = zn_gpu_replay(device, plan->pieces, err);
    if (!t) return st;
    if (s->is_pinned) {
        /* A fence starts the work before it, where a driver would keep that back. */
        if (st == ZN_OK) st = device->driver->signal(device->context, t->flushed, err);
        if (st == ZN_OK && !t->last_was_pinned)
            st = zn_gpu_await_fence(device, t->region_free, err);
        if (st == ZN_OK) st = send_segment(p, s, err);
        if (st == ZN_OK) st = zn_gpu_replay(device, &plan->pieces[1], err);
    }
    t->last_was_pinned = s->is_pinned;
    return st == ZN_OK ? device->driver->signal(device->context, t->region_free, err) : st;
}

/* ---- Set-up ---- */

zn_status zn_gpu_stream_start(zn_program *p, zn_error *err) {
    if (zn_gpu_direct_staging_bytes(p) == 0) return ZN_OK;
    const zn_gpu_driver *driver = p->device->driver;
    zn_gpu_context *context = p->device->context;
    stream *t = p->stream = calloc(1, sizeof *t + p->graph->n_values * sizeof(source));
    if (!t) return zn_module_out_of_memory(err);
    t->may_pin = true;
    t->buffer_bytes = zn_gpu_direct_staging_bytes(p) / BUFFERS;
    zn_status st = driver->create_fence(context, &t->region_free, err);
    if (st == ZN_OK) st = driver->create_fence(context, &t->flushed, err);
    for (size_t i = 0; st == ZN_OK && i < ZN_COUNT(t->sent); i++)
        st = driver->create_fence(context, &t->sent[i], err);
    for (size_t i = 0; st == ZN_OK && i < p->weights.count; i++) {
        const zn_gpu_slab *slab = &p->weights.slabs[i];
        if (!slab->streamed) continue;
        zn_gpu_launch launch = zn_gpu_deinterleave_launch(p->graph->values[slab->copy.value],
                                                          ZN_NO_INTERLEAVING, 1, 1);
        st = zn_gpu_kernels_resolve(p->device, &launch, 1, err);
    }
    return st == ZN_OK ? driver->signal(context, t->region_free, err) : st;
}

void zn_gpu_stream_destroy(zn_program *p) {
    stream *t = p->stream;
    if (!t) return;
    const zn_device *device = p->device;
    for (size_t i = 0; i < ZN_COUNT(t->sent) && t->sent[i]; i++) {
        if (i < t->n_sent) zn_gpu_await_fence(device, t->sent[i], NULL);
        device->driver->release_fence(device->context, t->sent[i]);
    }
    if (t->flushed) device->driver->release_fence(device->context, t->flushed);
    if (t->region_free) device->driver->release_fence(device->context, t->region_free);
    for (const source *s = t->sources; s < t->sources + p->graph->n_values; s++)
        if (s->data) device->driver->unpin(device->context, s->data);
    free(t);
}
