/* probe.c: finds out whether a running kernel and the host see each other's writes to mapped
 * memory, and soon enough, where the driver does not promise it. */
#include <math.h>
#include <string.h>

#include "mailbox.def"
#include "parts.h"

enum { THREADS = 64, TIMINGS = 3, TIMED_TURNS = 8192, ROUNDS = 8 };
enum { PATIENCE_MS = 100, LOOKS_A_CHECK = 100000, LONGEST_SECONDS = 10 };
/* The longest deadline's turns must stay under 2^31. */
enum { MOST_TURNS_A_MS = 200000 };
/* The host drives a layer in about this time. */
#define SLOWEST_ROUND_SECONDS 50e-6

/* The mapping has a reply for each round, and then the mailbox. */
enum { MAILBOX = ROUNDS * ZN_REPLY_CHECKSUMS, WORDS = MAILBOX + ZN_MAIL_MISSES };

typedef struct trial {
    const zn_program *program;
    zn_gpu_launch launch;
    zn_gpu_mapping mapping;
    double round_seconds; /* the least */
} trial;

static bool is_running(const trial *t) {
    const zn_device *device = t->program->device;
    return device->driver->await(device->context, t->program->cache->routed, 0, NULL) == ZN_TIMEOUT;
}

/* The host repeats each number that it sees, while the kernel runs. */
static void echo(trial *t) {
    _Atomic uint32_t *words = t->mapping.host;
    double end = zn_gpu_seconds() + LONGEST_SECONDS, last = 0;
    for (uint32_t answered = 0, looks = 1; answered < ROUNDS; looks++) {
        if (looks % LOOKS_A_CHECK == 0 && (zn_gpu_seconds() > end || !is_running(t))) return;
        if (words[MAILBOX + ZN_MAIL_POSTED] != answered + 1) continue;
        double now = zn_gpu_seconds();
        if (answered > 0 && now - last < t->round_seconds) t->round_seconds = now - last;
        last = now;
        looks = 0;
        zn_gpu_number_reply(words + (size_t)answered * ZN_REPLY_CHECKSUMS, answered + 1);
        answered++;
    }
}

/* Leaves the number of rounds that the kernel completed in the cache's `ids`. */
static zn_status run_kernel(trial *t, uint32_t turns, bool is_echoed, zn_error *err) {
    const zn_device *device = t->program->device;
    const zn_gpu_cache *c = t->program->cache;
    zn_gpu_address result = t->program->scratch + c->log_offset;
    memset(t->mapping.host, 0, WORDS * sizeof(uint32_t));
    zn_gpu_address_argument(&t->launch, "mailbox", t->mapping.address + MAILBOX * sizeof(uint32_t));
    zn_gpu_address_argument(&t->launch, "reply", t->mapping.address);
    zn_gpu_address_argument(&t->launch, "result", result);
    zn_gpu_int_argument(&t->launch, "rounds", ROUNDS);
    zn_gpu_int_argument(&t->launch, "turns", turns);
    zn_status st = device->driver->launch(device->context, &t->launch, err);
    if (st == ZN_OK)
        st = device->driver->download(device->context, c->ids, result, sizeof *c->ids, err);
    if (st == ZN_OK) st = device->driver->signal(device->context, c->routed, err);
    if (st == ZN_OK && is_echoed) echo(t);
    return st == ZN_OK ? zn_gpu_await_fence(device, c->routed, err) : st;
}

/* Not every device gives a kernel a clock, so it counts turns, which are timed here. */
static zn_status time_turns(trial *t, uint32_t *turns_a_ms, zn_error *err) {
    uint64_t most = 1;
    zn_status st = ZN_OK;
    for (int i = 0; st == ZN_OK && i < TIMINGS; i++) {
        double start = zn_gpu_seconds();
        st = run_kernel(t, TIMED_TURNS, false, err);
        most = zn_max(most, (uint64_t)(TIMED_TURNS * 1e-3 / (zn_gpu_seconds() - start)));
    }
    *turns_a_ms = (uint32_t)zn_min(most, MOST_TURNS_A_MS);
    return st;
}

zn_status zn_gpu_probe_polling(const zn_program *p, uint32_t *turns_a_ms, zn_error *err) {
    zn_device *device = p->device;
    trial t = {.program = p,
               .launch.spec = {.id = ZN_GPU_CHECK_MAPPING, .threads = THREADS},
               .round_seconds = INFINITY};
    zn_gpu_grid(&t.launch, 1, 1, 1);
    zn_status st = zn_gpu_kernels_resolve(device, &t.launch, 1, err);
    if (st == ZN_OK)
        st = device->driver->allocate_mapped(device->context, WORDS * sizeof(uint32_t), &t.mapping,
                                             err);
    if (st != ZN_OK) return st;
    st = time_turns(&t, turns_a_ms, err);
    if (st == ZN_OK) st = run_kernel(&t, *turns_a_ms * PATIENCE_MS, true, err);
    int32_t answers = p->cache->ids[0];
    /* A device that still sees those answers in its next submission would see old results too. */
    if (st == ZN_OK) st = run_kernel(&t, TIMED_TURNS, false, err);
    if (p->cache->ids[0] != 0) answers = 0;
    device->driver->release_host(device->context, t.mapping.host);
    if (st != ZN_OK) return st;

    bool polls = answers == ROUNDS && (t.round_seconds < SLOWEST_ROUND_SECONDS ||
                                       device->target->tuning.experts_polled > 1);
    char line[160];
    snprintf(line, sizeof line,
             "a running kernel got %d of %d answers, the quickest in %.1f us, and takes %u turns a "
             "millisecond; so %s",
             answers, ROUNDS, t.round_seconds * 1e6, *turns_a_ms,
             polls ? "kernels will wait for the CPU" : "the host will drive each layer");
    device->host->log(ZN_LOG_DEBUG, line);
    if (!polls) *turns_a_ms = 0;
    return ZN_OK;
}
