/* parts.h: the inside of an expert cache. Only this folder includes it.
 * Threads: the device's caller, except where the mailbox's thread is named. */
#ifndef ZN_GPU_EXPERTS_PARTS_H
#define ZN_GPU_EXPERTS_PARTS_H

#include <stdatomic.h>

#include "cache.h"
#include "policy.h"

enum { ZN_GATE, ZN_UP, ZN_DOWN, ZN_EXPERT_MATRICES };

/* A mixture is one layer's routed experts: a projection of gate and up, and one of down. */
typedef struct zn_gpu_mixture {
    zn_gpu_projection *up, *down;
    uint32_t up_op, down_op;
    uint32_t resume_op; /* the first that must have the host's results */
    uint32_t dim, choices;
    uint32_t pool, layer; /* its pool, and its place among that pool's mixtures */
    /* The host reads these, in the file or in `copy`. An absent gate has no rows. */
    zn_value_desc matrices[ZN_EXPERT_MATRICES];
    uint8_t *copy; /* NULL, or pinned memory in which each expert's matrices lie together */
    bool is_own;   /* that memory is ours, and not the driver's */
} zn_gpu_mixture;

/* A pool has slots for the experts of all the mixtures that have one shape and the same types. */
typedef struct zn_gpu_pool {
    zn_gpu_policy policy;
    uint32_t *mixtures; /* by layer */
    uint32_t first_entry;
    uint64_t matrix_bytes[ZN_EXPERT_MATRICES], expert_bytes; /* in the file's layout */
    uint64_t slot_bytes;
    zn_gpu_launch deinterleaves[2], repacks[2]; /* of gate with up, and of down */
} zn_gpu_pool;

/* A record is a run that has been queued. Its memory is pinned. */
typedef struct zn_gpu_record {
    zn_ticket ticket; /* 0 once it has been read */
    uint64_t last_turn;
    const zn_gpu_segment *logged; /* NULL unless the run polled, and so wrote the log */
    int32_t *table, *log;
    uint32_t *dims;
} zn_gpu_record;

typedef struct zn_gpu_cache {
    const zn_expert_cache_desc *desc;
    zn_gpu_mixture *mixtures;
    zn_gpu_pool *pools;
    uint32_t n_mixtures, n_pools, n_entries;
    bool polls;
    /* These are the most that any mixture has. A round is the choices that the CPU takes at once.
     */
    uint32_t most_rows, most_choices, most_experts, most_inputs, most_results, round_choices;
    uint32_t few_rows;

    /* These are offsets in scratch. The log is [row][mixture][most_choices]. */
    uint64_t table_offset, log_offset, progress_offset, chunks_offset, chunk_bytes;

    struct zn_gpu_transfers *transfers;
    struct zn_gpu_mailbox *mailbox; /* NULL unless it polls */

    uint64_t turn, ended_turn; /* the last that has its table, and the last known to be over */
    zn_gpu_record records[ZN_GPU_MAX_IN_FLIGHT];
    uint64_t n_records;
    zn_gpu_admission *admissions; /* room for every entry */

    /* These serve a run in pieces. The routing and the input are in `pinned`. */
    zn_gpu_fence *routed, *flushed;
    uint8_t *pinned;
    int32_t *ids;
    float *x;
    zn_gpu_mapping round;
    zn_gpu_launch *scatters; /* by pool */
    zn_expert_choice *misses;
    struct zn_gpu_demand *demands;

    double waiting_seconds; /* that the host has spent on the routing's fence */

    zn_expert_stats stats;
    _Atomic uint64_t cpu_uses, cpu_bytes, cpu_nanoseconds; /* the mailbox's thread adds too */
} zn_gpu_cache;

static inline zn_gpu_mixture *zn_gpu_mixtures_of(const zn_program *p, const zn_gpu_segment *s) {
    return p->cache->mixtures + s->first_mixture;
}

/* Returns the place of a mixture's first expert in the table of slots. */
static inline size_t zn_gpu_first_entry(const zn_gpu_cache *c, const zn_gpu_mixture *m) {
    return c->pools[m->pool].first_entry + (size_t)m->layer * m->up->experts;
}

static inline uint32_t zn_gpu_result_columns(const zn_gpu_mixture *m) {
    return m->matrices[ZN_DOWN].rows / m->down->experts;
}

static inline uint32_t zn_gpu_log_stride(const zn_gpu_cache *c) {
    return c->n_mixtures * c->most_choices;
}

/* A round has its places, and then its results. Returns the offset of those. */
static inline uint64_t zn_gpu_round_results(uint32_t n_choices) {
    return zn_round_up(n_choices * sizeof(int32_t), ZN_GPU_ALIGNMENT);
}

static inline uint64_t zn_gpu_round_bytes(uint32_t n_choices, uint32_t columns) {
    return zn_gpu_round_results(n_choices) + (uint64_t)n_choices * columns * sizeof(float);
}

/* ---- store.c: the host's side of the experts ---- */

/* Moves as many mixtures to pinned memory as the description and the driver allow. */
zn_status zn_gpu_store_experts(zn_program *program, struct zn_pool *copiers, zn_error *err);
bool zn_gpu_is_all_stored(const zn_gpu_cache *c);
void zn_gpu_release_store(zn_program *program);
/* Copies a range of an expert's bytes, counted through its matrices, to that range of `dst`. */
void zn_gpu_copy_expert(const zn_gpu_cache *cache, const zn_gpu_mixture *mixture, uint32_t expert,
                        uint64_t begin, uint64_t end, uint8_t *dst);
/* Lists the choices whose ids are not negative, by expert, and returns how many there are. Each
 * has its own index for a place. */
uint32_t zn_gpu_list_misses(const zn_gpu_mixture *mixture, const int32_t *ids, uint32_t rows,
                            zn_expert_choice *misses);
/* Has the CPU compute those. The mailbox's thread may call it. */
void zn_gpu_compute_misses(const zn_program *program, const zn_gpu_mixture *mixture,
                           const zn_expert_choice *misses, uint32_t n, const float *x, float *y);

/* ---- transfers.c: uploads, on the side queues ---- */

/* A chunk on the device has a list of addresses for this many experts, and then their bytes. */
enum { ZN_GPU_CHUNK_EXPERTS = 64, ZN_GPU_CHUNK_LIST_BYTES = 2 * ZN_GPU_CHUNK_EXPERTS * 8 };

/* It takes over the copiers, after a failure too. */
zn_status zn_gpu_transfers_start(zn_program *program, struct zn_pool *copiers, zn_error *err);
void zn_gpu_transfers_destroy(zn_program *program);
/* Queues the weights of a pool's admissions. */
zn_status zn_gpu_transfer(zn_program *program, const zn_gpu_pool *pool,
                          const zn_gpu_admission *admissions, uint32_t n, zn_error *err);
/* The first makes the main queue wait for all transfers so far, and the second the host. */
zn_status zn_gpu_join_transfers(zn_program *program, zn_error *err);
zn_status zn_gpu_await_transfers(zn_program *program, zn_error *err);

/* ---- probe.c ---- */

/* Gives the turns that a waiting kernel takes in a millisecond, or 0 if kernels cannot wait for the
 * host. It borrows what serves a run in pieces. */
zn_status zn_gpu_probe_polling(const zn_program *program, uint32_t *turns_a_ms, zn_error *err);

/* ---- mailbox.c: the thread that answers a run that polls ---- */

/* If the device turns out unable to poll, this clears the cache's `polls` instead. */
zn_status zn_gpu_mailbox_start(zn_program *program, zn_error *err);
void zn_gpu_mailbox_destroy(zn_program *program);
/* The thread watches the mailbox from now until somebody has waited for that ticket. */
void zn_gpu_mailbox_expect(struct zn_gpu_mailbox *mailbox, zn_ticket ticket);
/* Writes every copy of a reply's number. */
void zn_gpu_number_reply(_Atomic uint32_t *reply, uint32_t number);
/* This is the extension's `check`. */
zn_status zn_gpu_mailbox_check(zn_program *program, zn_error *err);

/* ---- cache.c ---- */

/* Begins a turn of a few rows, and uploads its table. With `admits`, it first brings the cache up
 * to date with the counts. */
zn_status zn_gpu_begin_turn(zn_program *program, zn_gpu_record *record, bool admits, zn_error *err);

/* ---- pieces.c: runs in which the host takes part ---- */

zn_status zn_gpu_pieces_start(zn_program *program, zn_error *err);
zn_status zn_gpu_run_pieces(zn_program *program, const zn_gpu_segment *segment,
                            const zn_gpu_plan *plan, const uint32_t *dims, zn_gpu_record *record,
                            zn_error *err);
/* Tells whether no mixture has more than a few rows in such a run, or in any of its bucket. */
bool zn_gpu_has_few_rows(const zn_program *program, const zn_gpu_segment *segment,
                         const uint32_t *dims);

#endif
