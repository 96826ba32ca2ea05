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
    _Atomic uint32_t *words;
    float *x, *results;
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

static zn_gpu_launch *emit(zn_gpu_lowering *l, const zn_gpu_mixture *m, uint32_t op,
                           zn_gpu_kernel_id id, uint32_t columns) {
    const zn_gpu_cache *c = l->program->cache;
    zn_gpu_address scratch = l->program->scratch;
    zn_gpu_launch *launch = zn_gpu_emit_kernel(l, &l->segment->ops[op], id, BLOCK_THREADS);
    zn_gpu_constant_add(launch, "COLUMNS", columns);
    zn_gpu_constant_add(launch, "CHOICES", m->choices);
    zn_gpu_address_argument(launch, "mailbox", c->mailbox ? (uintptr_t)c->mailbox->words : 0);
    zn_gpu_address_argument(launch, "progress", scratch + c->progress_offset);
    zn_gpu_address_argument(launch, "log",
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
    zn_gpu_address_argument(post, "host_x", c->mailbox ? (uintptr_t)c->mailbox->x : 0);
    zn_gpu_int_argument(post, "mixture", (uint32_t)(m - c->mixtures));
    zn_gpu_grid(post, 1, 1, 1);
}

static void lower_collect(zn_gpu_lowering *l, const zn_gpu_mixture *m) {
    const mailbox *box = l->program->cache->mailbox;
    zn_gpu_launch *collect =
        emit(l, m, m->down_op, ZN_GPU_COLLECT_MISSES, zn_gpu_result_columns(m));
    zn_gpu_address_argument(collect, "host_results", box ? (uintptr_t)box->results : 0);
    zn_gpu_value_argument(l, collect, "result", m->down->parts[0].out);
    zn_gpu_int_argument(collect, "deadline_ms",
                        l->program->device->target->tuning.experts_deadline_ms);
    zn_gpu_grid(collect, (uint64_t)zn_gpu_rows(l, m->dim) * m->choices, 1, 1);
}

void zn_gpu_lower_mailbox(zn_gpu_lowering *l, uint32_t op) {
    for (uint32_t i = 0; i < l->segment->n_mixtures; i++) {
        const zn_gpu_mixture *m = &zn_gpu_mixtures_of(l->program, l->segment)[i];
        if (l->dims[m->dim] == 0) continue;
        if (m->up_op == op) lower_post(l, m);
        if (m->resume_op == op) lower_collect(l, m);
    }
}

/* ---- The host's side ---- */

static uint32_t read_word(const mailbox *box, uint32_t word) {
    return atomic_load_explicit(&box->words[word], memory_order_acquire);
}

/* A faulty device must not make the host stray from its memory, so the request is bounded. */
static void answer(mailbox *box) {
    const zn_gpu_cache *c = box->program->cache;
    const zn_gpu_mixture *m = &c->mixtures[read_word(box, ZN_MAIL_MIXTURE) % c->n_mixtures];
    uint32_t rows = (uint32_t)zn_min(read_word(box, ZN_MAIL_ROWS), c->few_rows);
    for (uint32_t i = 0; i < rows * m->choices; i++)
        box->ids[i] = (int32_t)read_word(box, ZN_MAIL_MISSES + i);
    uint32_t n = zn_gpu_list_misses(m, box->ids, rows, box->misses);
    zn_gpu_compute_misses(box->program, m, box->misses, n, box->x, box->results);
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
    for (uint32_t answered = 0, round = 0; !box->stopping; round++) {
        uint32_t posted = read_word(box, ZN_MAIL_POSTED);
        bool has_news = posted != answered || box->expected != seen;
        if (posted != answered) {
            answer(box);
            answered = posted;
            atomic_store_explicit(&box->words[ZN_MAIL_ANSWERED], answered, memory_order_release);
        }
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
    box->words[ZN_MAIL_EXPIRED] = 0;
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

zn_status zn_gpu_mailbox_start(zn_program *p, zn_error *err) {
    zn_gpu_cache *c = p->cache;
    mailbox *box = c->mailbox = calloc(1, sizeof *box);
    if (!box) return zn_module_out_of_memory(err);
    box->program = p;
    pthread_mutex_init(&box->lock, NULL);
    pthread_cond_init(&box->wake, NULL);
    uint64_t choices = (uint64_t)c->few_rows * c->most_choices, bytes = 0;
    box->ids = calloc(choices, sizeof *box->ids);
    box->misses = calloc(choices, sizeof *box->misses);
    if (!box->ids || !box->misses) return zn_module_out_of_memory(err);

    zn_gpu_reserve(&bytes, (ZN_MAIL_MISSES + choices) * sizeof(uint32_t));
    uint64_t x = zn_gpu_reserve(&bytes, sizeof(float) * c->few_rows * c->most_inputs);
    uint64_t results = zn_gpu_reserve(&bytes, sizeof(float) * choices * c->most_results);
    void *memory = NULL;
    zn_status st = p->device->driver->allocate_mapped(p->device->context, bytes, &memory, err);
    if (st != ZN_OK) return st;
    box->words = memset(memory, 0, bytes);
    box->x = (float *)((uint8_t *)memory + x);
    box->results = (float *)((uint8_t *)memory + results);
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
    if (box->words) p->device->driver->release_host(p->device->context, (void *)box->words);
    pthread_cond_destroy(&box->wake);
    pthread_mutex_destroy(&box->lock);
    free(box->ids);
    free(box->misses);
    free(box);
}
