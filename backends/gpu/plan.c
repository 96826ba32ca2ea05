/* plan.c: records a segment's launches once for each bucket of batch sizes, as CUDA graphs or
 * command buffers, and compiles kernels ahead of need. */
#include "plan.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "experts/cache.h"
#include "lower.h"

/* An op takes at most three launches, or three for each slab of its matrices, and one more for
 * an expert cache. */
static zn_gpu_launch *allocate_launches(const zn_program *p, size_t n_ops) {
    size_t each = p->weights.most_slabs > 1 ? 3 * ZN_GPU_MAX_PARTS * p->weights.most_slabs : 3;
    if (p->cache) each++;
    return malloc((n_ops * each + 1) * sizeof(zn_gpu_launch));
}

/* Gives the dimensions for a run of up to `rows` of everything, in one span or in as many as may
 * be. */
static void typical_dims(const zn_graph *graph, const zn_gpu_segment *s, uint32_t rows,
                         bool one_span, uint32_t *dims) {
    for (uint32_t d = 0; d < graph->n_dims; d++) {
        bool spans = s->keyed_with[d] != ZN_NONE && s->keyed_with[d] != d;
        dims[d] = spans && one_span ? 1 : (uint32_t)zn_min(rows, graph->dim_max[d]);
    }
}

static uint32_t largest_bucket(const zn_graph *graph, const zn_gpu_segment *s) {
    uint64_t rows = 1;
    for (uint32_t i = 0; i < s->n_ops; i++) rows = zn_max(rows, graph->dim_max[s->ops[i].dim]);
    return zn_gpu_row_bucket((uint32_t)rows);
}

/* Returns 0 below the first. */
static uint32_t bucket_below(uint32_t bucket) {
    uint32_t rows = bucket - 1;
    while (zn_gpu_row_bucket(rows) == bucket) rows--;
    return rows;
}

/* Returns whether the segment can run several sequences at once. */
static bool batches(const zn_graph *graph, const zn_gpu_segment *s) {
    for (uint32_t d = 0; d < graph->n_dims; d++)
        if (s->keyed_with[d] != ZN_NONE && s->keyed_with[d] != d && graph->dim_max[d] > 1)
            return true;
    return false;
}

/* A dry run has room to lower every segment for each size, in one span and in many. */
typedef struct dry_run {
    zn_gpu_launch *launches;
    uint32_t *dims;
} dry_run;

static zn_status dry_run_begin(const zn_program *p, dry_run *dry, zn_error *err) {
    size_t n_ops = 0;
    for (const zn_gpu_segment *s = p->segments; s < p->segments + p->n_segments; s++)
        for (uint32_t rows = largest_bucket(p->graph, s); rows > 0; rows = bucket_below(rows))
            n_ops += 2 * (size_t)s->n_ops;
    dry->launches = allocate_launches(p, n_ops);
    dry->dims = calloc(p->graph->n_dims + 1, sizeof *dry->dims);
    return dry->launches && dry->dims ? ZN_OK : zn_module_out_of_memory(err);
}

static zn_gpu_lowering dry_lower(const zn_program *p, const zn_gpu_segment *s, const dry_run *dry,
                                 size_t first_launch, uint32_t rows, bool one_span) {
    typical_dims(p->graph, s, rows, one_span, dry->dims);
    zn_gpu_lowering l = {
        .program = p, .segment = s, .dims = dry->dims, .launches = dry->launches + first_launch};
    zn_gpu_lower(&l);
    return l;
}

static void dry_run_end(dry_run *dry) {
    free(dry->launches);
    free(dry->dims);
}

zn_status zn_gpu_measure_workspace(const zn_program *p, uint64_t *bytes, zn_error *err) {
    dry_run dry;
    zn_status st = dry_run_begin(p, &dry, err);
    *bytes = 0;
    for (const zn_gpu_segment *s = p->segments; st == ZN_OK && s < p->segments + p->n_segments;
         s++) {
        for (uint32_t rows = largest_bucket(p->graph, s); rows > 0; rows = bucket_below(rows)) {
            *bytes = zn_max(*bytes, dry_lower(p, s, &dry, 0, rows, true).workspace_bytes);
            *bytes = zn_max(*bytes, dry_lower(p, s, &dry, 0, rows, false).workspace_bytes);
        }
    }
    dry_run_end(&dry);
    return st;
}

zn_status zn_gpu_compile_ahead(const zn_program *p, zn_error *err) {
    dry_run dry;
    zn_status st = dry_run_begin(p, &dry, err);
    size_t n = 0;
    for (const zn_gpu_segment *s = p->segments; st == ZN_OK && s < p->segments + p->n_segments;
         s++) {
        /* A kernel that is compiled when it is first needed would stall every other sequence. */
        bool every_size = batches(p->graph, s);
        uint32_t most = largest_bucket(p->graph, s);
        for (uint32_t rows = most; rows > 0; rows = bucket_below(rows)) {
            if (every_size || rows == most || rows == 1)
                n += dry_lower(p, s, &dry, n, rows, true).n_launches;
            if (every_size) n += dry_lower(p, s, &dry, n, rows, false).n_launches;
        }
    }
    if (st == ZN_OK) st = zn_gpu_kernels_resolve(p->device, dry.launches, n, err);
    dry_run_end(&dry);
    return st;
}

static bool same_size(const zn_graph *graph, const zn_gpu_segment *s, const uint32_t *a,
                      const uint32_t *b) {
    for (uint32_t d = 0; d < graph->n_dims; d++) {
        uint32_t other = s->keyed_with[d];
        if (other == ZN_NONE) continue;
        if (zn_gpu_row_bucket(a[d]) != zn_gpu_row_bucket(b[d]) ||
            (a[d] == a[other]) != (b[d] == b[other]))
            return false;
    }
    return true;
}

zn_status zn_gpu_list_launches(const zn_program *p, const zn_gpu_segment *s, const uint32_t *dims,
                               zn_gpu_launch **launches, size_t *n, zn_error *err) {
    *launches = allocate_launches(p, s->n_ops);
    if (!*launches) return zn_module_out_of_memory(err);
    zn_gpu_lowering l = {.program = p, .segment = s, .dims = dims, .launches = *launches};
    zn_gpu_lower(&l);
    assert(p->workspace_offset + l.workspace_bytes <= p->scratch_bytes);
    *n = l.n_launches;
    return ZN_OK;
}

static uint32_t count_pieces(const zn_program *p, const zn_gpu_segment *s, const uint32_t *dims) {
    if (s->is_pinned) return 2;
    return zn_gpu_run_polls(p, s, dims) ? 1 : 1 + 2 * s->n_mixtures;
}

/* Returns the op at which a piece ends. */
static uint32_t piece_end(const zn_program *p, const zn_gpu_segment *s, uint32_t piece,
                          uint32_t count) {
    if (piece + 1 == count) return s->n_ops;
    return s->is_pinned ? s->first_streaming_op : zn_gpu_piece_end(p, s, piece);
}

static zn_status record_pieces(const zn_program *p, const zn_gpu_segment *s, zn_gpu_plan *made,
                               zn_gpu_launch *launches, size_t n, zn_error *err) {
    const zn_device *device = p->device;
    uint32_t count = count_pieces(p, s, made->dims);
    made->pieces = calloc(count, sizeof *made->pieces);
    if (!made->pieces) return zn_module_out_of_memory(err);
    made->n_pieces = count;
    zn_status st = ZN_OK;
    size_t first = 0, end = 0;
    for (uint32_t i = 0; st == ZN_OK && i < count; i++, first = end) {
        while (end < n && launches[end].op < piece_end(p, s, i, count)) end++;
        made->pieces[i].first_launch = first;
        if (end == first) continue;
        launches[first].may_overlap = false;
        st = device->driver->record(device->context, launches + first, end - first, made->timed,
                                    &made->pieces[i].recording, err);
    }
    return st;
}

static zn_status record(zn_program *p, const zn_gpu_segment *s, zn_gpu_plan *made, zn_error *err) {
    zn_device *device = p->device;
    zn_gpu_launch *launches = NULL;
    size_t n = 0;
    zn_status st = zn_gpu_list_launches(p, s, made->dims, &launches, &n, err);
    for (size_t i = 0; made->timed && i < n; i++)
        launches[i].may_overlap = launches[i].independent = false;
    if (st == ZN_OK) st = zn_gpu_kernels_resolve(device, launches, n, err);
    if (st == ZN_OK) st = record_pieces(p, s, made, launches, n, err);
    made->n_launches = n;
    if (st == ZN_OK && made->timed)
        made->launches = launches;
    else
        free(launches);
    char line[80];
    snprintf(line, sizeof line, "recorded %u nodes as %zu launches", s->desc->n_nodes, n);
    if (st == ZN_OK) device->host->log(ZN_LOG_DEBUG, line);
    return st;
}

/* Frees that plan and those after it. */
static void drop_from(const zn_device *device, zn_gpu_plan **link) {
    while (*link) {
        zn_gpu_plan *first = *link;
        *link = first->next;
        for (const zn_gpu_piece *p = first->pieces; p < first->pieces + first->n_pieces; p++)
            if (p->recording) device->driver->release_recording(device->context, p->recording);
        free(first->pieces);
        free(first->launches);
        free(first);
    }
}

/* A recording takes device memory, so the least recently used gives way. It is not running, since
 * more are kept than can be in flight. */
static void make_room_for_a_plan(const zn_device *device, zn_gpu_segment *s) {
    zn_gpu_plan **link = &s->plans;
    for (uint32_t i = 1; *link && i < device->target->tuning.recordings; i++) link = &(*link)->next;
    drop_from(device, link);
}

zn_status zn_gpu_find_plan(zn_program *p, zn_gpu_segment *s, const uint32_t *dims, bool timed,
                           const zn_gpu_plan **out, zn_error *err) {
    zn_gpu_plan **link = &s->plans;
    while (*link && ((*link)->timed != timed || !same_size(p->graph, s, (*link)->dims, dims)))
        link = &(*link)->next;
    zn_gpu_plan *found = *link;
    if (found) {
        *link = found->next;
    } else {
        make_room_for_a_plan(p->device, s);
        found = calloc(1, sizeof *found + p->graph->n_dims * sizeof *dims);
        if (!found) return zn_module_out_of_memory(err);
        found->timed = timed;
        memcpy(found->dims, dims, p->graph->n_dims * sizeof *dims);
        zn_status st = record(p, s, found, err);
        if (st != ZN_OK) {
            drop_from(p->device, &found);
            return st;
        }
    }
    found->next = s->plans;
    *out = s->plans = found;
    return ZN_OK;
}

void zn_gpu_drop_plans(zn_program *p) {
    for (zn_gpu_segment *s = p->segments; s < p->segments + p->n_segments; s++)
        drop_from(p->device, &s->plans);
}
