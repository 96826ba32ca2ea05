/* cache.c: an expert cache's life, and its steps of a few rows. Those use whatever the cache has.
 * Their choices are counted afterwards, and the experts that deserve it go up beside a later step.
 * When that happens depends only on which runs the caller has waited for, so results repeat. */
#include <stdlib.h>
#include <string.h>

#include "parts.h"
#include "pool.h"
#include "zinc_platform.h"

/* A step may upload one expert for every so many that a row chooses. */
enum { USES_AN_UPLOAD = 8 };
/* A shorter transfer says little about the bus. */
enum { LEAST_TIMED_BYTES = 256 << 20 };

/* ---- Counting ---- */

static void count_log(const zn_program *p, const zn_gpu_record *record) {
    zn_gpu_cache *c = p->cache;
    const zn_gpu_mixture *m = zn_gpu_mixtures_of(p, record->logged);
    for (const zn_gpu_mixture *end = m + record->logged->n_mixtures; m < end; m++) {
        uint32_t rows = record->dims[m->dim], n = 0;
        for (size_t row = 0; row < rows; row++) {
            const int32_t *ids =
                record->log + row * zn_gpu_log_stride(c) + (m - c->mixtures) * c->most_choices;
            for (uint32_t i = 0; i < m->choices; i++) {
                c->stats.hits += ids[i] >= 0;
                c->ids[n++] = (ids[i] < 0 ? ~ids[i] : ids[i]) % (int32_t)m->up->experts;
            }
        }
        c->stats.uses += n;
        if (rows > 0)
            zn_gpu_policy_count(&c->pools[m->pool].policy, m->layer, c->ids, rows, m->choices,
                                false);
    }
}

/* Reads the records of the runs that have been waited for, oldest first. */
static void read_records(const zn_program *p) {
    zn_gpu_cache *c = p->cache;
    for (uint64_t i = 0; i < ZN_GPU_MAX_IN_FLIGHT; i++) {
        zn_gpu_record *record = &c->records[(c->n_records + i) % ZN_GPU_MAX_IN_FLIGHT];
        if (record->ticket == 0 || record->ticket > p->device->queue.completed) continue;
        if (record->logged) count_log(p, record);
        c->ended_turn = zn_max(c->ended_turn, record->last_turn);
        record->ticket = 0;
    }
}

/* ---- Turns of a few rows ---- */

static zn_status promote(zn_program *p, uint64_t arrival, zn_error *err) {
    zn_gpu_cache *c = p->cache;
    const zn_gpu_turns turns = {c->ended_turn, c->turn, arrival};
    zn_status st = ZN_OK;
    for (zn_gpu_pool *pool = c->pools; st == ZN_OK && pool < c->pools + c->n_pools; pool++) {
        uint64_t uses = (uint64_t)pool->policy.n_layers * c->mixtures[pool->mixtures[0]].choices;
        uint32_t n = zn_gpu_policy_promote(
            &pool->policy, turns, (uint32_t)zn_ceil_div(uses, USES_AN_UPLOAD), c->admissions);
        st = zn_gpu_transfer(p, pool, c->admissions, n, err);
    }
    return st;
}

/* Uploads on a side queue should have a step to hide behind. That is the one in flight if there is
 * one, and otherwise this one, after which they arrive. */
zn_status zn_gpu_begin_turn(zn_program *p, zn_gpu_record *record, bool admits, zn_error *err) {
    zn_gpu_cache *c = p->cache;
    bool arrive_now = c->ended_turn < c->turn;
    zn_status st = admits && arrive_now ? promote(p, c->turn + 1, err) : ZN_OK;
    if (st == ZN_OK) st = zn_gpu_join_transfers(p, err);
    if (st == ZN_OK && admits && !arrive_now) st = promote(p, c->turn + 2, err);
    if (st != ZN_OK) return st;
    c->turn++;
    for (const zn_gpu_mixture *m = c->mixtures; m < c->mixtures + c->n_mixtures; m++)
        zn_gpu_policy_table(&c->pools[m->pool].policy, m->layer, c->turn,
                            record->table + zn_gpu_first_entry(c, m));
    return p->device->driver->upload(p->device->context, p->scratch + c->table_offset,
                                     record->table, c->n_entries * sizeof *record->table, err);
}

/* An idle device gets its step before the host spends any time on admissions. */
static zn_status run_polling(zn_program *p, const zn_gpu_segment *s, const zn_gpu_plan *plan,
                             const uint32_t *dims, zn_gpu_record *record, zn_error *err) {
    zn_gpu_cache *c = p->cache;
    const zn_device *device = p->device;
    bool is_idle = c->ended_turn == c->turn;
    uint64_t rows = 0;
    for (uint32_t i = 0; i < s->n_mixtures; i++)
        rows = zn_max(rows, dims[zn_gpu_mixtures_of(p, s)[i].dim]);
    record->logged = s;
    memcpy(record->dims, dims, p->graph->n_dims * sizeof *dims);
    zn_gpu_mailbox_expect(c->mailbox, record->ticket);
    zn_status st = zn_gpu_begin_turn(p, record, !is_idle, err);
    if (st == ZN_OK) st = zn_gpu_replay(device, plan->pieces, err);
    if (st == ZN_OK && rows > 0)
        st = device->driver->download(device->context, record->log, p->scratch + c->log_offset,
                                      rows * zn_gpu_log_stride(c) * sizeof *record->log, err);
    return st == ZN_OK && is_idle ? promote(p, c->turn + 1, err) : st;
}

zn_status zn_gpu_run_mixtures(zn_program *p, const zn_gpu_segment *s, const zn_gpu_plan *plan,
                              const uint32_t *dims, zn_error *err) {
    zn_gpu_cache *c = p->cache;
    read_records(p);
    zn_gpu_record *record = &c->records[c->n_records++ % ZN_GPU_MAX_IN_FLIGHT];
    assert(record->ticket == 0);
    record->ticket = p->device->queue.issued + 1;
    record->logged = NULL;
    zn_status st = zn_gpu_run_polls(p, s, dims) ? run_polling(p, s, plan, dims, record, err)
                                                : zn_gpu_run_pieces(p, s, plan, dims, record, err);
    record->last_turn = c->turn;
    return st;
}

/* ---- Set-up ---- */

static zn_status allocate_pinned(const zn_program *p, zn_error *err) {
    zn_gpu_cache *c = p->cache;
    uint64_t record_bytes = 0, bytes = 0, word = sizeof(uint32_t);
    zn_gpu_reserve(&record_bytes, word * c->n_entries);
    uint64_t log = zn_gpu_reserve(&record_bytes, word * c->few_rows * zn_gpu_log_stride(c));
    uint64_t dims = zn_gpu_reserve(&record_bytes, word * p->graph->n_dims);
    zn_gpu_reserve(&bytes, ZN_GPU_MAX_IN_FLIGHT * record_bytes);
    uint64_t ids = zn_gpu_reserve(&bytes, word * c->most_rows * c->most_choices);
    uint64_t x = zn_gpu_reserve(&bytes, word * c->most_rows * c->most_inputs);
    void *memory = NULL;
    zn_status st = p->device->driver->allocate_host(p->device->context, bytes, &memory, err);
    if (st != ZN_OK) return st;
    c->pinned = memory;
    for (size_t i = 0; i < ZN_GPU_MAX_IN_FLIGHT; i++) {
        uint8_t *own = c->pinned + i * record_bytes;
        c->records[i] = (zn_gpu_record){.table = (int32_t *)own,
                                        .log = (int32_t *)(own + log),
                                        .dims = (uint32_t *)(own + dims)};
    }
    c->ids = (int32_t *)(c->pinned + ids);
    c->x = (float *)(c->pinned + x);
    return ZN_OK;
}

static zn_status fill_pool(zn_program *p, zn_gpu_pool *pool, zn_error *err) {
    zn_gpu_admission *admissions = p->cache->admissions;
    pool->policy.most_backoff = p->device->target->tuning.experts_backoff;
    if (!zn_gpu_policy_start(&pool->policy)) return zn_module_out_of_memory(err);
    uint32_t n = pool->policy.n_slots, batch = pool->policy.n_experts;
    for (uint32_t slot = 0; slot < n; slot++)
        admissions[slot] = (zn_gpu_admission){(uint32_t)pool->policy.slots[slot].entry, slot};
    zn_status st = ZN_OK;
    for (uint32_t first = 0; st == ZN_OK && first < n; first += batch) {
        if (!p->device->host->progress("filling the expert cache", first, n))
            return zn_fail(err, ZN_CANCELLED, "loading was cancelled");
        st = zn_gpu_transfer(p, pool, admissions + first, (uint32_t)zn_min(batch, n - first), err);
    }
    return st;
}

/* The side queues' chunks lie in scratch, which the main queue may still be clearing. */
static zn_status fill(zn_program *p, zn_error *err) {
    zn_gpu_cache *c = p->cache;
    const zn_device *device = p->device;
    zn_status st = device->driver->signal(device->context, c->routed, err);
    if (st == ZN_OK) st = zn_gpu_await_fence(device, c->routed, err);
    double start = zn_gpu_seconds();
    for (uint32_t i = 0; st == ZN_OK && i < c->n_pools; i++) st = fill_pool(p, &c->pools[i], err);
    if (st == ZN_OK) st = zn_gpu_await_transfers(p, err);
    if (st != ZN_OK) return st;
    device->host->progress("filling the expert cache", 1, 1);
    double bytes = (double)c->stats.upload_bytes;
    if (bytes >= LEAST_TIMED_BYTES)
        c->stats.bus_bytes_per_second = (uint64_t)(bytes / (zn_gpu_seconds() - start));
    c->stats.uploads = c->stats.upload_bytes = 0;
    return ZN_OK;
}

zn_status zn_gpu_cache_start(zn_program *p, zn_error *err) {
    zn_gpu_cache *c = p->cache;
    if (!c) return ZN_OK;
    c->admissions = calloc(c->n_entries, sizeof *c->admissions);
    if (!c->admissions) return zn_module_out_of_memory(err);
    zn_pool *copiers = NULL;
    uint64_t threads = zn_min(zn_usable_cpus(), p->device->target->tuning.stream_threads);
    zn_status st = allocate_pinned(p, err);
    if (st == ZN_OK) st = zn_gpu_pieces_start(p, err);
    if (st == ZN_OK) st = zn_pool_create((uint32_t)threads, &copiers, err);
    if (st == ZN_OK) st = zn_gpu_store_experts(p, copiers, err);
    /* Those that the driver would not pin may have to come from the disk after all. */
    c->polls &= zn_gpu_is_all_stored(c);
    if (st == ZN_OK && c->polls) st = zn_gpu_mailbox_start(p, err);
    if (st != ZN_OK) zn_pool_destroy(copiers);
    if (st == ZN_OK) st = zn_gpu_transfers_start(p, copiers, err);
    if (st == ZN_OK) st = fill(p, err);
    for (const zn_gpu_pool *pool = c->pools; st == ZN_OK && pool < c->pools + c->n_pools; pool++) {
        char line[80];
        snprintf(line, sizeof line, "cached %u of %u x %u experts of %.2f MB", pool->policy.n_slots,
                 pool->policy.n_layers, pool->policy.n_experts, (double)pool->expert_bytes / 1e6);
        p->device->host->log(ZN_LOG_DEBUG, line);
    }
    return st;
}

void zn_gpu_cache_destroy(zn_program *p) {
    zn_gpu_cache *c = p->cache;
    if (!c) return;
    const zn_device *device = p->device;
    zn_gpu_mailbox_destroy(p);
    zn_gpu_transfers_destroy(p);
    zn_gpu_release_store(p);
    if (c->routed) device->driver->release_fence(device->context, c->routed);
    if (c->flushed) device->driver->release_fence(device->context, c->flushed);
    if (c->round.host) device->driver->release_host(device->context, c->round.host);
    if (c->pinned) device->driver->release_host(device->context, c->pinned);
    for (uint32_t i = 0; i < c->n_pools; i++) {
        zn_gpu_policy_release(&c->pools[i].policy);
        free(c->pools[i].mixtures);
    }
    free(c->admissions);
    free(c->scatters);
    free(c->misses);
    free(c->demands);
    free(c->pools);
    free(c->mixtures);
    free(c);
}

/* ---- The extension ---- */

/* It reads what the next run would read first, so asking changes nothing. */
static void read_stats(zn_program *p, zn_expert_stats *out) {
    zn_gpu_cache *c = p->cache;
    if (!c) return;
    read_records(p);
    zn_expert_stats stats = c->stats;
    stats.size = ZN_EXPERT_STATS_SIZE;
    stats.runs_ahead = c->polls;
    stats.cpu_uses = c->cpu_uses;
    stats.cpu_bytes = c->cpu_bytes;
    stats.cpu_nanoseconds = c->cpu_nanoseconds;
    zn_copy_sized(out, &stats);
}

const zn_experts_extension zn_gpu_experts = {
    .size = ZN_EXPERTS_EXTENSION_SIZE, .read_stats = read_stats, .check = zn_gpu_mailbox_check};
