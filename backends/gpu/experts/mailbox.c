/* mailbox.c: computes a step's missed experts with no round trip through the driver. A kernel posts
 * them to mapped host memory, a thread polls that and answers, and a later kernel polls for the
 * answer. The thread never calls the driver, which may be waiting for that very kernel. */
#include "mailbox.def"

#include <stdlib.h>
#include <string.h>

#include "parts.h"
#include "pool.h"
#include "zinc_platform.h"

enum { BLOCK_THREADS = 256 };

/* With nothing queued, the thread polls for this long before it sleeps, which bridges the gap
 * between two steps. With a run queued that posts nothing, it starts to nap after the second. */
#define LINGER_SECONDS 0.002
#define PATIENT_SECONDS 0.2
enum { NAP_NS = 200000 };

typedef struct zn_gpu_mailbox {
    const zn_program *program;
    zn_gpu_mapping mapping; /* the words, the input, and then the replies with their results */
    uint64_t x_offset, replies_offset, results_offset;
    uint64_t reply_bytes; /* from one mixture's to the next; 0 where they share plain results */
    uint32_t turns_a_ms;
    int32_t *ids;
    zn_expert_choice *misses;

    pthread_t thread;
    bool has_thread;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    _Atomic zn_ticket expected;
    atomic_bool stopping;
} mailbox;

/* ---- The device's side ---- */

/* A dry run has no mailbox. */
static const mailbox *mailbox_of(const zn_gpu_lowering *l) {
    static const mailbox none;
    return l->program->cache->mailbox ? l->program->cache->mailbox : &none;
}

static uint64_t reply_offset(const mailbox *box, const zn_gpu_cache *c, const zn_gpu_mixture *m) {
    return box->replies_offset + (uint64_t)(m - c->mixtures) * box->reply_bytes;
}

static zn_gpu_launch *emit(zn_gpu_lowering *l, const zn_gpu_mixture *m, uint32_t op,
                           zn_gpu_kernel_id id, uint32_t columns) {
    const zn_gpu_cache *c = l->program->cache;
    zn_gpu_address scratch = l->program->scratch;
    zn_gpu_launch *launch = zn_gpu_emit_kernel(l, &l->segment->ops[op], id, BLOCK_THREADS);
    zn_gpu_constant_add(launch, "COLUMNS", columns);
    zn_gpu_constant_add(launch, "CHOICES", m->choices);
    zn_gpu_address_argument(launch, "mailbox", mailbox_of(l)->mapping.address);
    zn_gpu_address_argument(launch, "progress", scratch + c->progress_offset);
    zn_gpu_address_argument(launch, "choice_log",
                            scratch + c->log_offset +
                                sizeof(int32_t) * (m - c->mixtures) * c->most_choices);
    zn_gpu_int_argument(launch, "log_stride", zn_gpu_log_stride(c));
    return launch;
}

static void lower_post(zn_gpu_lowering *l, const zn_gpu_mixture *m) {
    const zn_gpu_cache *c = l->program->cache;
    zn_gpu_launch *post = emit(l, m, m->up_op, ZN_GPU_POST_MISSES, m->matrices[ZN_UP].columns);
    zn_gpu_constant_add(post, "TOKENS", c->few_rows);
    zn_gpu_value_argument(l, post, "expert_ids", m->up->ids);
    zn_gpu_address_argument(post, "expert_slots", l->program->scratch + m->up->slots_offset);
    zn_gpu_value_argument(l, post, "x", m->up->x);
    zn_gpu_address_argument(post, "host_x",
                            mailbox_of(l)->mapping.address + mailbox_of(l)->x_offset);
    zn_gpu_int_argument(post, "mixture", (uint32_t)(m - c->mixtures));
    zn_gpu_grid(post, 1, 1, 1);
}

/* It needs no barrier. One has followed the post, since down waits for up, and down leaves the
 * missed choices' results alone. */
static void lower_collect(zn_gpu_lowering *l, const zn_gpu_mixture *m) {
    const mailbox *box = mailbox_of(l);
    zn_gpu_address reply = box->mapping.address + reply_offset(box, l->program->cache, m);
    zn_gpu_launch *collect =
        emit(l, m, m->down_op, ZN_GPU_COLLECT_MISSES, zn_gpu_result_columns(m));
    zn_gpu_address_argument(collect, "host_results", reply + box->results_offset);
    zn_gpu_address_argument(collect, "reply", reply);
    zn_gpu_int_argument(collect, "turns_a_ms", box->turns_a_ms);
    collect->independent = true;
    zn_gpu_value_argument(l, collect, "result", m->down->parts[0].out);
    zn_gpu_int_argument(collect, "deadline_ms",
                        l->program->device->target->tuning.experts_deadline_ms);
    zn_gpu_grid(collect, (uint64_t)zn_gpu_rows(l, m->dim) * m->choices, 1, 1);
}

bool zn_gpu_lower_post(zn_gpu_lowering *l, uint32_t op) {
    const zn_gpu_mixture *m = zn_gpu_mixtures_of(l->program, l->segment);
    for (const zn_gpu_mixture *end = m + l->segment->n_mixtures; m < end; m++) {
        if (m->up_op != op || l->dims[m->dim] == 0) continue;
        lower_post(l, m);
        return true;
    }
    return false;
}

bool zn_gpu_lower_collect(zn_gpu_lowering *l, uint32_t op) {
    const zn_gpu_mixture *m = zn_gpu_mixtures_of(l->program, l->segment);
    for (const zn_gpu_mixture *end = m + l->segment->n_mixtures; m < end; m++) {
        if (m->resume_op != op || l->dims[m->dim] == 0) continue;
        lower_collect(l, m);
        return true;
    }
    return false;
}

/* ---- The host's side ---- */

static void *host_at(const mailbox *box, uint64_t offset) {
    return (uint8_t *)box->mapping.host + offset;
}

static uint32_t read_word(const mailbox *box, uint32_t word) {
    _Atomic uint32_t *words = box->mapping.host;
    return atomic_load_explicit(&words[word], memory_order_acquire);
}

static void write_word(const mailbox *box, uint32_t word, uint32_t value) {
    _Atomic uint32_t *words = box->mapping.host;
    atomic_store_explicit(&words[word], value, memory_order_release);
}

static uint32_t hash_row(const float *rows, uint32_t row, uint32_t columns) {
    typedef uint32_t quad __attribute__((vector_size(4 * sizeof(uint32_t))));
    const float *x = rows + (size_t)row * columns;
    quad sums = {0}, words;
    for (uint32_t i = 0; i + 4 <= columns; i += 4) {
        memcpy(&words, x + i, sizeof words);
        sums += ZN_MAIL_MIX(words);
    }
    quad last = {0};
    memcpy(&last, x + columns - columns % 4, columns % 4 * sizeof *x);
    sums += ZN_MAIL_MIX(last);
    return sums[0] + sums[1] + sums[2] + sums[3];
}

/* Returns what the request's checksum must be, if all of it has arrived. */
static uint32_t hash_request(const mailbox *box, const zn_gpu_mixture *m, uint32_t rows,
                             uint32_t posted) {
    uint32_t mixture = (uint32_t)(m - box->program->cache->mixtures);
    uint32_t sum =
        posted + ZN_MAIL_HASH(mixture, ZN_MAIL_MIXTURE) + ZN_MAIL_HASH(rows, ZN_MAIL_ROWS);
    for (uint32_t row = 0; row < rows; row++) {
        bool has_miss = false;
        for (uint32_t i = row * m->choices; i < (row + 1) * m->choices; i++) {
            sum += ZN_MAIL_HASH((uint32_t)box->ids[i], ZN_MAIL_MISSES + i);
            has_miss |= box->ids[i] >= 0;
        }
        if (has_miss) sum += hash_row(host_at(box, box->x_offset), row, m->matrices[ZN_UP].columns);
    }
    return sum;
}

void zn_gpu_number_reply(_Atomic uint32_t *reply, uint32_t number) {
    for (size_t copy = 0; copy < ZN_REPLY_COPIES; copy++)
        atomic_store_explicit(&reply[copy * ZN_REPLY_STRIDE], number, memory_order_release);
}

static void seal_reply(const mailbox *box, const zn_gpu_mixture *m, uint32_t n, uint32_t posted) {
    uint64_t offset = reply_offset(box, box->program->cache, m);
    const float *results = host_at(box, offset + box->results_offset);
    _Atomic uint32_t *reply = host_at(box, offset);
    for (const zn_expert_choice *miss = box->misses; miss < box->misses + n; miss++)
        atomic_store_explicit(&reply[ZN_REPLY_CHECKSUMS + miss->place],
                              posted + hash_row(results, miss->place, zn_gpu_result_columns(m)),
                              memory_order_relaxed);
    zn_gpu_number_reply(reply, posted);
}

/* Returns false if part of the request has yet to arrive. A faulty device must not make the host
 * stray from its memory, so the request is bounded. */
static bool answer(mailbox *box, uint32_t posted) {
    const zn_gpu_cache *c = box->program->cache;
    const zn_gpu_mixture *m = &c->mixtures[read_word(box, ZN_MAIL_MIXTURE) % c->n_mixtures];
    uint32_t rows = (uint32_t)zn_min(read_word(box, ZN_MAIL_ROWS), c->few_rows);
    for (uint32_t i = 0; i < rows * m->choices; i++)
        box->ids[i] = (int32_t)read_word(box, ZN_MAIL_MISSES + i);
    if (box->reply_bytes && hash_request(box, m, rows, posted) != read_word(box, ZN_MAIL_CHECKSUM))
        return false;
    uint32_t n = zn_gpu_list_misses(m, box->ids, rows, box->misses);
    zn_gpu_compute_misses(box->program, m, box->misses, n, host_at(box, box->x_offset),
                          host_at(box, reply_offset(box, c, m) + box->results_offset));
    if (box->reply_bytes) seal_reply(box, m, n, posted);
    write_word(box, ZN_MAIL_ANSWERED, posted);
    return true;
}

static bool is_expecting(const mailbox *box) {
    return box->expected > box->program->device->queue.reached;
}

static void sleep_until_needed(mailbox *box) {
    pthread_mutex_lock(&box->lock);
    while (!box->stopping && !is_expecting(box)) pthread_cond_wait(&box->wake, &box->lock);
    pthread_mutex_unlock(&box->lock);
}

static void *serve(void *argument) {
    mailbox *box = argument;
    zn_ticket seen = 0;
    double active = zn_gpu_seconds();
    for (uint32_t round = 0; !box->stopping; round++) {
        uint32_t posted = read_word(box, ZN_MAIL_POSTED);
        bool has_news = (posted != read_word(box, ZN_MAIL_ANSWERED) && answer(box, posted)) ||
                        box->expected != seen;
        double now = zn_gpu_seconds();
        if (has_news) {
            seen = box->expected;
            active = now;
            round = 0;
        } else if (!is_expecting(box) && now - active > LINGER_SECONDS) {
            sleep_until_needed(box);
        } else if (now - active > PATIENT_SECONDS) {
            nanosleep(&(struct timespec){.tv_nsec = NAP_NS}, NULL);
        } else {
            zn_idle(round);
        }
    }
    return NULL;
}

void zn_gpu_mailbox_expect(mailbox *box, zn_ticket ticket) {
    pthread_mutex_lock(&box->lock);
    box->expected = ticket;
    pthread_cond_signal(&box->wake);
    pthread_mutex_unlock(&box->lock);
}

zn_status zn_gpu_mailbox_check(zn_program *p, zn_error *err) {
    enum { MOST_NAPS = 10000 };
    mailbox *box = p->cache ? p->cache->mailbox : NULL;
    if (!box || !read_word(box, ZN_MAIL_EXPIRED)) return ZN_OK;
    write_word(box, ZN_MAIL_EXPIRED, 0);
    /* The next run would fail too, until the thread has caught up. */
    for (int i = 0;
         i < MOST_NAPS && read_word(box, ZN_MAIL_ANSWERED) != read_word(box, ZN_MAIL_POSTED); i++)
        nanosleep(&(struct timespec){.tv_nsec = NAP_NS}, NULL);
    return zn_fail(err, ZN_FAILED,
                   "the GPU waited %u ms for the CPU to compute an expert, and gave up; zinc was "
                   "suspended, or the machine is short of RAM or cores. Try again, or add "
                   "experts_polled=0 to the backend's tune setting",
                   p->device->target->tuning.experts_deadline_ms);
}

static zn_status map(mailbox *box, zn_error *err) {
    const zn_device *device = box->program->device;
    const zn_gpu_cache *c = box->program->cache;
    uint64_t choices = (uint64_t)c->few_rows * c->most_choices, bytes = 0, reply_bytes = 0;
    bool has_replies = !device->driver->maps_coherently;
    zn_gpu_reserve(&bytes, sizeof(uint32_t) * (ZN_MAIL_MISSES + choices));
    box->x_offset = zn_gpu_reserve(&bytes, sizeof(float) * c->few_rows * c->most_inputs);
    if (has_replies)
        zn_gpu_reserve(&reply_bytes, sizeof(uint32_t) * (ZN_REPLY_CHECKSUMS + choices));
    box->results_offset = zn_gpu_reserve(&reply_bytes, sizeof(float) * choices * c->most_results);
    box->reply_bytes = has_replies ? reply_bytes : 0;
    box->replies_offset = zn_gpu_reserve(&bytes, (has_replies ? c->n_mixtures : 1) * reply_bytes);
    zn_gpu_mapping made = {0};
    zn_status st = device->driver->allocate_mapped(device->context, bytes, &made, err);
    if (st != ZN_OK) return st;
    memset(made.host, 0, bytes);
    box->mapping = made;
    return ZN_OK;
}

zn_status zn_gpu_mailbox_start(zn_program *p, zn_error *err) {
    zn_gpu_cache *c = p->cache;
    bool is_coherent = p->device->driver->maps_coherently;
    uint32_t turns_a_ms = 0;
    zn_status st = is_coherent ? ZN_OK : zn_gpu_probe_polling(p, &turns_a_ms, err);
    c->polls = is_coherent || turns_a_ms > 0;
    if (st != ZN_OK || !c->polls) return st;

    mailbox *box = c->mailbox = calloc(1, sizeof *box);
    if (!box) return zn_module_out_of_memory(err);
    box->program = p;
    box->turns_a_ms = turns_a_ms;
    pthread_mutex_init(&box->lock, NULL);
    pthread_cond_init(&box->wake, NULL);
    box->ids = calloc((size_t)c->few_rows * c->most_choices, sizeof *box->ids);
    box->misses = calloc((size_t)c->few_rows * c->most_choices, sizeof *box->misses);
    st = box->ids && box->misses ? map(box, err) : zn_module_out_of_memory(err);
    if (st != ZN_OK) return st;
    int error = zn_worker_start(&box->thread, serve, box);
    if (error) return zn_fail(err, ZN_NO_MEMORY, "cannot start a thread (%s)", strerror(error));
    box->has_thread = true;
    p->device->queue.naps |= zn_usable_cpus() <= c->desc->threads;
    return ZN_OK;
}

void zn_gpu_mailbox_destroy(zn_program *p) {
    mailbox *box = p->cache->mailbox;
    if (!box) return;
    box->stopping = true;
    zn_gpu_mailbox_expect(box, 0);
    if (box->has_thread) pthread_join(box->thread, NULL);
    if (box->mapping.host) p->device->driver->release_host(p->device->context, box->mapping.host);
    pthread_cond_destroy(&box->wake);
    pthread_mutex_destroy(&box->lock);
    free(box->ids);
    free(box->misses);
    free(box);
}
