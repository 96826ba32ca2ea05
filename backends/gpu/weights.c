#include "weights.h"

#include <stdlib.h>
#include <string.h>

#include "device.h"
#include "parallel.h"

/* A chunk is filled while the one before it crosses the bus. Filling it faults in the mapped file,
 * which takes several threads to keep up. */
enum { CHUNK_BYTES = 32 << 20, THREAD_BYTES = 4 << 20, MAX_CHUNK_TILES = 65535, REPACK_WARPS = 4 };

static const zn_gpu_format formats[] = {
    {ZN_F32, 8192, 0, false},  {ZN_F16, 4096, 0, false},   {ZN_BF16, 4096, 0, false},
    {ZN_Q4_0, 1152, 0, true},  {ZN_Q5_0, 1408, 0, true},   {ZN_Q8_0, 2176, 0, true},
    {ZN_Q4_K, 1120, 64, true}, {ZN_Q5_K, 1376, 64, true},  {ZN_Q6_K, 1664, 32, true},
    {ZN_Q4_1, 1280, 0, true},  {ZN_Q5_1, 1536, 0, true},   {ZN_Q2_K, 640, 64, true},
    {ZN_Q3_K, 864, 32, true},  {ZN_IQ4_NL, 1152, 0, true}, {ZN_IQ4_XS, 1024, 128, true},
    {ZN_MXFP4, 1088, 0, true},
};

const zn_gpu_format *zn_gpu_format_of(uint32_t type) {
    for (size_t i = 0; i < ZN_COUNT(formats); i++)
        if (formats[i].type == type) return &formats[i];
    return NULL;
}

static uint64_t units_of(const zn_value_desc *v) {
    return zn_ceil_div(v->columns, ZN_GPU_UNIT_COLUMNS);
}

static uint64_t tile_bytes(const zn_value_desc *v) {
    const zn_gpu_format *format = zn_gpu_format_of(v->type);
    return units_of(v) * (format->body_bytes + format->head_bytes / 2);
}

/* A row's bytes as it is sent. Tiles keep the file's bits a weight. */
static uint64_t row_bytes_of(const zn_value_desc *v, bool tiled) {
    const zn_gpu_format *format = zn_gpu_format_of(tiled ? v->type : ZN_F32);
    return (uint64_t)v->columns * (format->body_bytes + format->head_bytes / 2) /
           ((uint64_t)ZN_GPU_TILE_ROWS * ZN_GPU_UNIT_COLUMNS);
}

/* What that many rows take on the device. */
static uint64_t device_bytes(const zn_value_desc *v, bool tiled, uint64_t rows) {
    return tiled ? zn_ceil_div(rows, ZN_GPU_TILE_ROWS) * tile_bytes(v)
                 : rows * row_bytes_of(v, false);
}

static uint64_t chunk_rows(const zn_value_desc *v, bool tiled) {
    uint64_t tiles = CHUNK_BYTES / (ZN_GPU_TILE_ROWS * row_bytes_of(v, tiled));
    return ZN_GPU_TILE_ROWS * zn_max(1, zn_min(tiles, MAX_CHUNK_TILES));
}

uint32_t zn_gpu_copy_rows(const zn_graph *graph, zn_gpu_copy copy) {
    return graph->values[copy.value]->rows / (copy.experts ? copy.experts : 1) *
           (copy.partner == ZN_NONE ? 1 : 2);
}

const zn_gpu_piece *zn_gpu_weights_find(const zn_gpu_weights *weights, zn_gpu_copy copy) {
    for (size_t i = 0; i < weights->count; i++) {
        const zn_gpu_copy *c = &weights->pieces[i].copy;
        if (c->value == copy.value && c->partner == copy.partner && c->experts == copy.experts &&
            c->tiled == copy.tiled)
            return &weights->pieces[i];
    }
    return NULL;
}

const zn_gpu_piece *zn_gpu_next_piece(const zn_gpu_piece *piece) {
    return piece->first_row + piece->rows < piece->whole_rows ? piece + 1 : NULL;
}

zn_gpu_address zn_gpu_piece_address(const zn_gpu_weights *weights, const zn_gpu_piece *piece) {
    return zn_gpu_heap_address(&weights->heap, piece->place);
}

zn_status zn_gpu_weights_add(zn_gpu_weights *weights, const zn_device *device,
                             const zn_graph *graph, zn_gpu_copy copy, zn_error *err) {
    if (zn_gpu_weights_find(weights, copy)) return ZN_OK;
    const zn_value_desc *v = graph->values[copy.value];
    uint32_t rows = zn_gpu_copy_rows(graph, copy);
    uint32_t grain = !copy.tiled    ? rows
                     : copy.experts ? (uint32_t)zn_round_up(rows, ZN_GPU_TILE_ROWS)
                                    : ZN_GPU_TILE_ROWS;
    zn_gpu_piece p = {.copy = copy, .whole_rows = copy.experts ? copy.experts * grain : rows};
    uint64_t most_rows =
        grain *
        zn_max(1, zn_min(zn_gpu_largest_allocation(device) / device_bytes(v, copy.tiled, grain),
                         UINT32_MAX));
    uint64_t n = zn_ceil_div(p.whole_rows, most_rows);
    zn_gpu_piece *grown = realloc(weights->pieces, (weights->count + n) * sizeof *grown);
    if (!grown) return zn_module_out_of_memory(err);
    weights->pieces = grown;
    weights->most_pieces = (uint32_t)zn_max(weights->most_pieces, n);
    zn_status st = ZN_OK;
    for (; st == ZN_OK && p.first_row < p.whole_rows; p.first_row += p.rows) {
        p.rows = (uint32_t)zn_min(p.whole_rows - p.first_row, most_rows);
        st = zn_gpu_heap_reserve(&weights->heap, device, device_bytes(v, copy.tiled, p.rows),
                                 &p.place, err);
        grown[weights->count++] = p;
    }
    return st;
}

uint64_t zn_gpu_weights_staging_bytes(const zn_gpu_weights *weights, const zn_graph *graph) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < weights->count; i++) {
        const zn_gpu_piece *p = &weights->pieces[i];
        const zn_value_desc *v = graph->values[p->copy.value];
        bytes = zn_max(bytes, zn_min(p->rows, chunk_rows(v, p->copy.tiled)) *
                                  row_bytes_of(v, p->copy.tiled));
    }
    return zn_round_up(bytes, ZN_GPU_ALIGNMENT);
}

/* Rows of a weight on their way to pinned memory. */
typedef struct chunk {
    const zn_host *host;
    const zn_value_desc *sources[2];
    bool tiled;
    uint64_t n_sources, first_row, rows, threads;
    uint64_t expert_rows, padded_rows;
    uint8_t *dst;
} chunk;

static void fill_share(void *context, size_t share) {
    const chunk *c = context;
    uint64_t row_bytes = row_bytes_of(c->sources[0], c->tiled);
    for (uint64_t i = c->rows * share / c->threads; i < c->rows * (share + 1) / c->threads; i++) {
        uint64_t expert = (c->first_row + i) / c->padded_rows,
                 row = (c->first_row + i) % c->padded_rows;
        uint8_t *dst = c->dst + i * row_bytes;
        if (row >= c->expert_rows) {
            memset(dst, 0, row_bytes);
            continue;
        }
        const zn_value_desc *v = c->sources[row % c->n_sources];
        const uint8_t *src = zn_weight_row(v, (expert * c->expert_rows + row) / c->n_sources);
        if (c->tiled || v->type == ZN_F32)
            memcpy(dst, src, row_bytes);
        else
            c->host->dequantize(v->type, src, (float *)dst, v->columns);
    }
}

typedef struct uploader {
    zn_device *device;
    const zn_graph *graph;
    zn_gpu_address staging;
    uint64_t staging_bytes, done_bytes;
    zn_ticket tickets[2]; /* of the last two chunks, the older first */
} uploader;

static zn_gpu_launch repack_launch(const zn_value_desc *v) {
    const zn_gpu_format *format = zn_gpu_format_of(v->type);
    zn_gpu_launch launch = {.spec = {.id = ZN_GPU_REPACK, .threads = 32 * REPACK_WARPS},
                            .grid = {zn_ceil_div(units_of(v), REPACK_WARPS), 1, 1}};
    zn_gpu_constant_add(&launch, "TYPE", v->type);
    zn_gpu_constant_add(&launch, "BODY_BYTES", format->body_bytes);
    zn_gpu_constant_add(&launch, "HEAD_BYTES", format->head_bytes);
    return launch;
}

/* `repack` is NULL for plain rows. */
static zn_status upload_chunk(uploader *u, chunk *c, const zn_gpu_launch *repack,
                              zn_gpu_address dst, zn_error *err) {
    zn_device *device = u->device;
    zn_gpu_submission *submission = NULL;
    zn_status st = zn_gpu_wait(device, u->tickets[0], ZN_WAIT_FOREVER, err);
    if (st == ZN_OK) st = zn_gpu_submission_begin(device, u->staging_bytes, 0, &submission, err);
    if (st != ZN_OK) return st;

    uint64_t bytes = c->rows * row_bytes_of(c->sources[0], c->tiled);
    c->dst = submission->staging;
    c->threads = zn_ceil_div(bytes, THREAD_BYTES);
    zn_gpu_parallel(c->threads, fill_share, c);
    st = device->driver->upload(device->context, repack ? u->staging : dst, c->dst, bytes, err);
    if (st == ZN_OK && repack) {
        zn_gpu_launch launch = *repack;
        launch.grid[1] = zn_ceil_div(c->rows, ZN_GPU_TILE_ROWS);
        zn_gpu_argument(&launch, u->staging);
        zn_gpu_argument(&launch, dst);
        zn_gpu_argument(&launch, c->rows);
        zn_gpu_argument(&launch, c->sources[0]->columns);
        st = device->driver->launch(device->context, &launch, err);
    }
    u->tickets[0] = u->tickets[1];
    return zn_gpu_submission_end(device, submission, st, &u->tickets[1], err);
}

static zn_status upload_piece(uploader *u, const zn_gpu_weights *weights, const zn_gpu_piece *p,
                              zn_error *err) {
    const zn_host *host = u->device->host;
    const zn_value_desc *v = u->graph->values[p->copy.value];
    chunk c = {.host = host,
               .sources = {v},
               .tiled = p->copy.tiled,
               .n_sources = 1,
               .expert_rows = zn_gpu_copy_rows(u->graph, p->copy)};
    c.padded_rows = zn_round_up(c.expert_rows, ZN_GPU_TILE_ROWS);
    if (p->copy.partner != ZN_NONE) c.sources[c.n_sources++] = u->graph->values[p->copy.partner];
    zn_gpu_launch repack = repack_launch(v);
    zn_status st = p->copy.tiled ? zn_gpu_kernels_resolve(u->device, &repack, 1, err) : ZN_OK;

    for (uint64_t row = 0; st == ZN_OK && row < p->rows; row += c.rows) {
        if (!host->progress("loading weights", u->done_bytes, weights->heap.bytes))
            return zn_fail(err, ZN_CANCELLED, "loading was cancelled");
        c.first_row = p->first_row + row;
        c.rows = zn_min(p->rows - row, chunk_rows(v, c.tiled));
        zn_gpu_address dst = zn_gpu_piece_address(weights, p) + device_bytes(v, p->copy.tiled, row);
        st = upload_chunk(u, &c, p->copy.tiled ? &repack : NULL, dst, err);
        u->done_bytes += device_bytes(v, p->copy.tiled, c.rows);
    }
    for (uint64_t i = 0; st == ZN_OK && !zn_gpu_next_piece(p) && i < c.n_sources; i++) {
        const uint8_t *first = c.sources[i]->data, *last = zn_weight_row(c.sources[i], v->rows - 1);
        host->weights_copied(first, (uint64_t)(last - first) + row_bytes_of(v, true));
    }
    return st;
}

zn_status zn_gpu_weights_upload(zn_gpu_weights *weights, zn_device *device, const zn_graph *graph,
                                zn_gpu_address staging, zn_error *err) {
    if (weights->count == 0) return ZN_OK;
    uploader u = {.device = device,
                  .graph = graph,
                  .staging = staging,
                  .staging_bytes = zn_gpu_weights_staging_bytes(weights, graph)};
    zn_status st = zn_gpu_heap_allocate(&weights->heap, device, err);
    for (size_t i = 0; st == ZN_OK && i < weights->count; i++)
        st = upload_piece(&u, weights, &weights->pieces[i], err);
    if (st == ZN_OK) st = zn_gpu_queue_drain(device, err);
    if (st == ZN_OK)
        device->host->progress("loading weights", weights->heap.bytes, weights->heap.bytes);
    return st;
}

void zn_gpu_weights_release(zn_gpu_weights *weights, zn_device *device) {
    zn_gpu_heap_release(&weights->heap, device);
    free(weights->pieces);
}
