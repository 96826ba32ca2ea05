/* pieces.c: runs a segment with an expert cache in pieces, between which the host reads the
 * routing. The CPU computes misses while the device computes hits. With many rows, the misses that
 * most rows chose cross the bus meanwhile, and each layer's likeliest misses are prefetched
 * during the one before. */
#include <stdlib.h>

#include "parts.h"

enum { SCATTER_THREADS = 128 };

/* These estimate how fast the CPU reads experts: each thread, and all together. */
#define THREAD_BYTES_A_SECOND 8e9
#define RAM_BYTES_A_SECOND 50e9
/* These estimate the GPU's time for a whole layer, from its experts' multiply-adds alone. */
#define LAYER_SECONDS 0.3e-3
#define PROCESSOR_MACS_A_SECOND 350e9
/* A later layer's expert counts for one more use if the step has this many rows for each expert. */
#define ROWS_A_BONUS 16

/* A demand is the rows that chose one expert. */
typedef struct zn_gpu_demand {
    uint32_t expert, rows;
} demand;

/* An exchange is one mixture's part of a run. */
typedef struct exchange {
    zn_program *program;
    const zn_gpu_segment *segment;
    const zn_gpu_mixture *mixture;
    const zn_gpu_piece *hits; /* the piece that reads its experts */
    uint32_t rows;
    int32_t *table; /* its part of the run's */
    uint32_t n_misses;
} exchange;

static zn_gpu_address address_of(const exchange *e, uint32_t value) {
    return e->program->scratch + e->segment->offsets[value];
}

static zn_gpu_pool *pool_of(const zn_program *p, const zn_gpu_mixture *m) {
    return &p->cache->pools[m->pool];
}

static zn_status fetch(const exchange *e, void *dst, uint32_t value, zn_error *err) {
    const zn_device *device = e->program->device;
    uint64_t bytes = sizeof(float) * e->rows * e->program->graph->values[value]->columns;
    return device->driver->download(device->context, dst, address_of(e, value), bytes, err);
}

/* A fence also starts the work before it, where a driver would keep that back. */
static zn_status signal(const exchange *e, zn_gpu_fence *fence, zn_error *err) {
    return e->program->device->driver->signal(e->program->device->context, fence, err);
}

static zn_status start_hits(const exchange *e, zn_error *err) {
    zn_status st = zn_gpu_replay(e->program->device, e->hits, err);
    return st == ZN_OK ? signal(e, e->program->cache->flushed, err) : st;
}

static zn_status await_routing(const exchange *e, bool is_prompt, zn_error *err) {
    zn_gpu_cache *c = e->program->cache;
    const zn_gpu_mixture *m = e->mixture;
    double start = zn_gpu_seconds();
    zn_status st = zn_gpu_await_fence(e->program->device, c->routed, err);
    c->waiting_seconds += zn_gpu_seconds() - start;
    for (uint32_t i = 0; st == ZN_OK && i < e->rows * m->choices; i++)
        if ((uint32_t)c->ids[i] >= m->up->experts)
            st = zn_fail(err, ZN_DEVICE_LOST,
                         "the GPU chose an expert that does not exist; check the card with `zinc "
                         "backend test`");
    if (st != ZN_OK) return st;
    zn_gpu_policy_count(&pool_of(e->program, m)->policy, m->layer, c->ids, e->rows, m->choices,
                        is_prompt);
    c->stats.uses += (uint64_t)e->rows * m->choices;
    return ZN_OK;
}

/* ---- The CPU's part ---- */

static void list_misses(exchange *e) {
    zn_gpu_cache *c = e->program->cache;
    for (uint32_t i = 0; i < e->rows * e->mixture->choices; i++)
        if (e->table[c->ids[i]] >= 0) c->ids[i] = -1;
    e->n_misses = zn_gpu_list_misses(e->mixture, c->ids, e->rows, c->misses);
}

/* The kernel reads the results where they are. An upload would wait behind the experts' own. */
static zn_status compute_round(const exchange *e, zn_expert_choice *misses, uint32_t n,
                               zn_error *err) {
    const zn_program *p = e->program;
    const zn_gpu_cache *c = p->cache;
    const zn_gpu_mixture *m = e->mixture;
    uint32_t *places = c->round.host;
    for (uint32_t i = 0; i < n; i++) {
        places[i] = misses[i].place;
        misses[i].place = i;
    }
    zn_gpu_compute_misses(p, m, misses, n, c->x,
                          (float *)((uint8_t *)places + zn_gpu_round_results(n)));

    zn_gpu_address round = c->round.address;
    zn_gpu_launch scatter = c->scatters[m->pool];
    scatter.grid[0] = n;
    zn_gpu_address_argument(&scatter, "places", round);
    zn_gpu_address_argument(&scatter, "rows", round + zn_gpu_round_results(n));
    zn_gpu_address_argument(&scatter, "result", address_of(e, m->down->parts[0].out));
    return p->device->driver->launch(p->device->context, &scatter, err);
}

/* The routing's fence follows the last mixture's round, so that memory is free for the first. */
static zn_status compute_misses(const exchange *e, zn_error *err) {
    const zn_gpu_cache *c = e->program->cache;
    zn_status st = ZN_OK;
    for (uint32_t first = 0; st == ZN_OK && first < e->n_misses; first += c->round_choices) {
        if (first > 0) st = signal(e, c->routed, err);
        if (st == ZN_OK) st = zn_gpu_await_fence(e->program->device, c->routed, err);
        if (st == ZN_OK)
            st = compute_round(e, c->misses + first,
                               (uint32_t)zn_min(c->round_choices, e->n_misses - first), err);
    }
    return st;
}

static zn_status exchange_few(exchange *e, zn_error *err) {
    zn_gpu_cache *c = e->program->cache;
    zn_status st = fetch(e, c->ids, e->mixture->up->ids, err);
    if (st == ZN_OK) st = fetch(e, c->x, e->mixture->up->x, err);
    if (st == ZN_OK) st = signal(e, c->routed, err);
    if (st == ZN_OK) st = start_hits(e, err);
    if (st == ZN_OK) st = await_routing(e, false, err);
    if (st != ZN_OK) return st;
    list_misses(e);
    c->stats.hits += e->rows * e->mixture->choices - e->n_misses;
    return compute_misses(e, err);
}

/* ---- The bus's part ---- */

static int busiest_first(const void *a, const void *b) {
    const demand *x = a, *y = b;
    if (x->rows != y->rows) return x->rows > y->rows ? -1 : 1;
    return (x->expert > y->expert) - (x->expert < y->expert);
}

static int by_entry(const void *a, const void *b) {
    const zn_gpu_admission *x = a, *y = b;
    return (x->entry > y->entry) - (x->entry < y->entry);
}

/* Holds the residents that the rows chose, and lists the missing experts. Returns how many. */
static uint32_t find_demands(const exchange *e) {
    zn_gpu_cache *c = e->program->cache;
    const zn_gpu_mixture *m = e->mixture;
    zn_gpu_policy *policy = &pool_of(e->program, m)->policy;
    for (uint32_t i = 0; i < policy->n_experts; i++) c->demands[i] = (demand){i, 0};
    for (uint32_t i = 0; i < e->rows * m->choices; i++) c->demands[c->ids[i]].rows++;
    uint32_t n = 0;
    for (uint32_t i = 0, entry = m->layer * policy->n_experts; i < policy->n_experts;
         i++, entry++) {
        const demand own = c->demands[i];
        int32_t slot = policy->slot_of[entry];
        if (own.rows == 0) continue;
        zn_gpu_policy_hold(policy, entry, c->turn);
        if (slot < 0)
            c->demands[n++] = own;
        else if (policy->slots[slot].arrival < c->turn)
            c->stats.hits += own.rows;
    }
    qsort(c->demands, n, sizeof *c->demands, busiest_first);
    return n;
}

/* The measured rate is rounded to a PCIe link's, so that every run divides the work alike. */
static double bus_rate(const zn_program *p) {
    double asked = p->device->target->tuning.experts_bus_mb * 1e6, rate = 25e9;
    double measured = (double)p->cache->stats.bus_bytes_per_second;
    while (measured > 1.41 * rate) rate *= 2;
    while (measured > 0 && 1.41 * measured < rate) rate /= 2;
    return asked > 0 ? asked : rate;
}

static double weights_of(const zn_gpu_mixture *m) {
    double weights = 0;
    for (const zn_value_desc *v = m->matrices; v <= &m->matrices[ZN_DOWN]; v++)
        weights += (double)v->rows * v->columns / m->up->experts;
    return weights;
}

/* Reading an expert's weights and repacking them costs about as much as one more row. */
static double cpu_seconds(const exchange *e, uint32_t rows) {
    const zn_program *p = e->program;
    double threads = p->cache->desc->threads, weights = weights_of(e->mixture);
    double rate = threads * THREAD_BYTES_A_SECOND;
    double reading = (double)pool_of(p, e->mixture)->expert_bytes /
                     (rate < RAM_BYTES_A_SECOND ? rate : RAM_BYTES_A_SECOND);
    double multiplying =
        (rows + 1) * weights / (threads * p->device->target->tuning.experts_thread_gmac * 1e9);
    return reading > multiplying ? reading : multiplying;
}

/* Returns how many of the busiest to upload, so that the bus and the CPU finish together. */
static uint32_t balance(const exchange *e, const demand *demands, uint32_t n) {
    double each = (double)pool_of(e->program, e->mixture)->expert_bytes / bus_rate(e->program);
    for (double cpu = 0; n > 0; n--) {
        cpu += cpu_seconds(e, demands[n - 1].rows);
        if (cpu >= n * each) break;
    }
    return n;
}

static uint32_t rows_an_expert(const zn_gpu_mixture *m, uint32_t rows) {
    return rows * m->choices / m->up->experts;
}

/* Finds slots for the first n admissions, or for as many as it can, and returns that number. */
static uint32_t make_room(const zn_program *p, const zn_gpu_mixture *m, uint32_t rows, uint32_t n,
                          uint64_t arrival) {
    const zn_gpu_cache *c = p->cache;
    const zn_gpu_turns turns = {c->ended_turn, c->turn, arrival};
    float bonus = (float)rows * (float)m->choices / (float)m->up->experts / ROWS_A_BONUS;
    n = zn_gpu_policy_demand(&pool_of(p, m)->policy, turns, bonus, c->admissions, n);
    qsort(c->admissions, n, sizeof *c->admissions, by_entry);
    return n;
}

static zn_status exchange_many(exchange *e, zn_error *err) {
    zn_program *p = e->program;
    zn_gpu_cache *c = p->cache;
    const zn_gpu_mixture *m = e->mixture;
    const zn_gpu_pool *pool = pool_of(p, m);
    zn_status st = fetch(e, c->ids, m->up->ids, err);
    if (st == ZN_OK) st = signal(e, c->routed, err);
    if (st == ZN_OK) st = await_routing(e, true, err);
    if (st != ZN_OK) return st;
    c->ended_turn = c->turn++;

    uint32_t n = balance(e, c->demands, find_demands(e));
    for (uint32_t i = 0; i < n; i++)
        c->admissions[i].entry = m->layer * m->up->experts + c->demands[i].expert;
    n = make_room(p, m, e->rows, n, c->turn);
    zn_gpu_policy_table(&pool->policy, m->layer, c->turn, e->table);
    list_misses(e);
    if (e->n_misses > 0) st = fetch(e, c->x, m->up->x, err);
    if (e->n_misses > 0 && st == ZN_OK) st = signal(e, c->routed, err);
    if (st == ZN_OK)
        st = p->device->driver->upload(p->device->context, p->scratch + m->up->slots_offset,
                                       e->table, m->up->experts * sizeof *e->table, err);
    if (st == ZN_OK) st = zn_gpu_transfer(p, pool, c->admissions, n, err);
    if (st == ZN_OK) st = zn_gpu_join_transfers(p, err);
    return st == ZN_OK ? start_hits(e, err) : st;
}

/* The bus would be idle until the next routing is known. So it takes as many of that layer's
 * likeliest misses as it can carry meanwhile. */
static zn_status prefetch(zn_program *p, const zn_gpu_mixture *m, uint32_t rows, zn_error *err) {
    const zn_gpu_target *target = p->device->target;
    zn_gpu_cache *c = p->cache;
    zn_gpu_pool *pool = pool_of(p, m);
    double idle = LAYER_SECONDS + rows * m->choices * weights_of(m) /
                                      (target->processors * PROCESSOR_MACS_A_SECOND);
    double n_experts =
        idle * bus_rate(p) / (double)pool->expert_bytes * target->tuning.experts_prefetch / 100;
    if (rows_an_expert(m, rows) < target->tuning.experts_prefetch_rows || n_experts < 1)
        return ZN_OK;
    for (uint32_t i = 0; i < m->up->experts; i++)
        zn_gpu_policy_hold(&pool->policy, m->layer * m->up->experts + i, c->turn + 1);
    uint32_t n =
        zn_gpu_policy_predict(&pool->policy, m->layer,
                              (uint32_t)zn_min((uint64_t)n_experts, m->up->experts), c->admissions);
    return zn_gpu_transfer(p, pool, c->admissions, make_room(p, m, rows, n, c->turn + 1), err);
}

/* ---- Runs ---- */

typedef struct tally {
    double seconds, waiting, computing;
    uint64_t cpu_bytes, upload_bytes;
} tally;

static tally take_tally(const zn_gpu_cache *c) {
    return (tally){zn_gpu_seconds(), c->waiting_seconds, (double)c->cpu_nanoseconds * 1e-9,
                   c->cpu_bytes, c->stats.upload_bytes};
}

static void log_run(const zn_program *p, const tally *before) {
    const tally now = take_tally(p->cache);
    char line[160];
    snprintf(line, sizeof line,
             "the cached layers took %.2f ms: %.2f waiting for the GPU, and %.2f computing %.0f MB "
             "of experts; %.0f MB were uploaded",
             1e3 * (now.seconds - before->seconds), 1e3 * (now.waiting - before->waiting),
             1e3 * (now.computing - before->computing),
             (double)(now.cpu_bytes - before->cpu_bytes) / 1e6,
             (double)(now.upload_bytes - before->upload_bytes) / 1e6);
    p->device->host->log(ZN_LOG_DEBUG, line);
}

zn_status zn_gpu_run_pieces(zn_program *p, const zn_gpu_segment *s, const zn_gpu_plan *plan,
                            const uint32_t *dims, zn_gpu_record *record, zn_error *err) {
    bool has_few_rows = zn_gpu_has_few_rows(p, s, dims);
    const tally before = take_tally(p->cache);
    zn_status st = has_few_rows ? zn_gpu_begin_turn(p, record, true, err) : ZN_OK;
    const zn_gpu_piece *piece = plan->pieces;
    const zn_gpu_mixture *m = zn_gpu_mixtures_of(p, s), *end = m + s->n_mixtures;
    for (; st == ZN_OK && m < end; m++, piece += 2) {
        exchange e = {p,
                      s,
                      m,
                      piece + 1,
                      dims[m->dim],
                      .table = record->table + zn_gpu_first_entry(p->cache, m)};
        st = zn_gpu_replay(p->device, piece, err);
        if (st != ZN_OK) break;
        if (e.rows == 0) {
            st = zn_gpu_replay(p->device, e.hits, err);
        } else if (has_few_rows) {
            st = exchange_few(&e, err);
        } else {
            st = exchange_many(&e, err);
            if (st == ZN_OK && m + 1 < end) st = prefetch(p, m + 1, dims[m[1].dim], err);
            if (st == ZN_OK) st = compute_misses(&e, err);
        }
    }
    if (st == ZN_OK && !has_few_rows) log_run(p, &before);
    return st == ZN_OK ? zn_gpu_replay(p->device, piece, err) : st;
}

zn_status zn_gpu_pieces_start(zn_program *p, zn_error *err) {
    zn_gpu_cache *c = p->cache;
    c->scatters = calloc(c->n_pools, sizeof *c->scatters);
    c->misses = calloc((size_t)c->most_rows * c->most_choices, sizeof *c->misses);
    c->demands = calloc(c->most_experts, sizeof *c->demands);
    if (!c->scatters || !c->misses || !c->demands) return zn_module_out_of_memory(err);
    for (uint32_t i = 0; i < c->n_pools; i++) {
        uint32_t columns = zn_gpu_result_columns(&c->mixtures[c->pools[i].mixtures[0]]);
        c->scatters[i].spec = (zn_gpu_spec){.id = ZN_GPU_SCATTER_ROWS, .threads = SCATTER_THREADS};
        zn_gpu_constant_add(&c->scatters[i], "COLUMNS", columns);
        zn_gpu_grid(&c->scatters[i], 1, zn_ceil_div(columns, (uint64_t)4 * SCATTER_THREADS), 1);
    }
    const zn_device *device = p->device;
    zn_gpu_mapping round = {0};
    zn_status st = device->driver->allocate_mapped(
        device->context, zn_gpu_round_bytes(c->round_choices, c->most_results), &round, err);
    if (st == ZN_OK) c->round = round;
    if (st == ZN_OK) st = device->driver->create_fence(device->context, &c->routed, err);
    if (st == ZN_OK) st = device->driver->create_fence(device->context, &c->flushed, err);
    return st == ZN_OK ? zn_gpu_kernels_resolve(p->device, c->scatters, c->n_pools, err) : st;
}
