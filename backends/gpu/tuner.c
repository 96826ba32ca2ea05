/* tuner.c: the autotuner. It times candidate kernel configurations against the defaults, and caches
 * the winners. */
#include "tuner.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "program.h"
#include "tunables.h"
#include "workload.h"

/* This starts each record's key. */
#define RECORD_VERSION "zinc-gpu-tuning-2"

#define LEAST_GAIN 1.04     /* a smaller one may be noise, or be lost on another model */
#define TOLERANCE 1e-2      /* of a candidate's results, relative to the holder's */
#define ROUND_SECONDS 0.016 /* for both, if their steps are no longer */
enum { ROUNDS = 4, KEY_BYTES = 2048 };

/* These are the rows of a step. Each count has kernels of its own. */
enum { DECODE = 1, FEW = 4, DRAFTS = 8, BATCH = 16, WIDE_BATCH = 32, TURN = 64, PROMPT = 512 };
static const uint32_t row_counts[] = {DECODE, FEW, DRAFTS, BATCH, WIDE_BATCH, TURN, PROMPT};

/* Each candidate is tried on top of what has won so far, unless it changes no launch. It must win
 * at its own rows, and lose at no other count whose launches it changes. */
static const struct {
    uint32_t rows, effort;
    const char *choices;
} candidates[] = {
    {DECODE, ZN_TUNE_SHORT, "matvec_threads=512,matvec_blocks=2,matvec_ring_kib=40"},
    {DECODE, ZN_TUNE_SHORT, "matvec_threads=256,matvec_blocks=4,matvec_ring_kib=20"},
    {DECODE, ZN_TUNE_LONG, "matvec_threads=512,matvec_blocks=1,matvec_ring_kib=96"},
    {DECODE, ZN_TUNE_LONG, "matvec_threads=1024,matvec_blocks=1,matvec_ring_kib=64"},
    {DECODE, ZN_TUNE_LONG, "matvec_threads=256,matvec_blocks=1,matvec_ring_kib=48"},
    {DECODE, ZN_TUNE_LONG, "matvec_threads=256,matvec_blocks=2,matvec_ring_kib=32"},
    {DECODE, ZN_TUNE_LONG, "matvec_threads=128,matvec_blocks=4,matvec_ring_kib=16"},
    {DECODE, ZN_TUNE_LONG, "matvec_threads=128,matvec_blocks=8,matvec_ring_kib=10"},
    {DECODE, ZN_TUNE_LONG, "matvec_ring_kib=16"},
    {DECODE, ZN_TUNE_LONG, "matvec_ring_kib=32"},
    {DECODE, ZN_TUNE_LONG, "matvec_ring_kib=64"},
    {PROMPT, ZN_TUNE_SHORT, "gemm_int8=0"},
    {PROMPT, ZN_TUNE_SHORT, "gemm_half_sums=0"},
    {PROMPT, ZN_TUNE_LONG, "gemm_half_sums=1"},
    {PROMPT, ZN_TUNE_LONG, "gemm_int8=1"},
    {PROMPT, ZN_TUNE_SHORT, "gemm_direct=0"},
    {PROMPT, ZN_TUNE_LONG, "gemm_direct=1"},
    {PROMPT, ZN_TUNE_SHORT, "gemm_registers=112"},
    {PROMPT, ZN_TUNE_LONG, "gemm_registers=80"},
    {PROMPT, ZN_TUNE_LONG, "gemm_registers=176"},
    {PROMPT, ZN_TUNE_LONG, "gemm_stages=1"},
    {PROMPT, ZN_TUNE_LONG, "gemm_stages=2"},
    {PROMPT, ZN_TUNE_LONG, "gemm_stages=3"},
    {WIDE_BATCH, ZN_TUNE_LONG, "skinny_tokens=16"},
    {WIDE_BATCH, ZN_TUNE_LONG, "skinny_tokens=32"},
    {BATCH, ZN_TUNE_LONG, "skinny_tokens=8"},
    {BATCH, ZN_TUNE_LONG, "skinny_threads=256"},
    {DRAFTS, ZN_TUNE_LONG, "matvec_tokens=4"},
    {DRAFTS, ZN_TUNE_LONG, "matvec_long_tokens=8"},
    {FEW, ZN_TUNE_LONG, "matvec_long_tokens=2"},
};

typedef struct entrant {
    zn_gpu_tuning tuning;
    uint64_t digest;
    zn_program *program;
    float *result;
} entrant;

/* A contest sets the best tuning so far against one candidate at a time. */
typedef struct contest {
    zn_device *device;
    uint32_t rows, effort;
    bool too_slow;
    zn_gpu_workload *workload; /* of that many rows */
    entrant holder, challenger;
} contest;

/* A candidate that was not timed has no seconds. */
typedef struct outcome {
    double holder_seconds, challenger_seconds;
    bool rejected;
} outcome;

static size_t result_count(const contest *c) {
    return (size_t)c->rows * zn_round_up(c->holder.tuning.timed_columns, 256);
}

static void retire(entrant *e) {
    zn_gpu_program_destroy(e->program);
    free(e->result);
    *e = (entrant){.tuning = e->tuning};
}

static zn_status identify(const contest *c, entrant *e, zn_error *err) {
    c->device->target->tuning = e->tuning;
    return zn_gpu_workload_digest(c->workload, c->device, &e->digest, err);
}

static zn_status start(const contest *c, entrant *e, zn_error *err) {
    c->device->target->tuning = e->tuning;
    e->result = malloc(result_count(c) * sizeof(float));
    if (!e->result) return zn_module_out_of_memory(err);
    return zn_gpu_workload_start(c->workload, c->device, &e->program, e->result, err);
}

/* Returns whether the two results agree, which they do not if either has a NaN. */
static bool agree(const contest *c) {
    double squares = 0, errors = 0;
    for (size_t i = 0; i < result_count(c); i++) {
        double want = c->holder.result[i], error = c->challenger.result[i] - want;
        squares += want * want, errors += error * error;
    }
    return errors <= TOLERANCE * TOLERANCE * squares;
}

/* The two take turns, since a GPU's clocks rise as it works. Each keeps its shortest step. */
static zn_status race(const contest *c, double seconds[2], zn_error *err) {
    zn_program *programs[] = {c->holder.program, c->challenger.program};
    zn_status st = ZN_OK;
    for (uint32_t i = 0, steps = 1; st == ZN_OK && i < 2 * ROUNDS; i++) {
        double started = zn_gpu_seconds();
        st = zn_gpu_workload_repeat(c->workload, programs[i % 2], steps, err);
        double step = (zn_gpu_seconds() - started) / steps;
        if (i < 2 || step < seconds[i % 2]) seconds[i % 2] = step;
        if (i == 1) steps = 1 + (uint32_t)(ROUND_SECONDS / (seconds[0] + seconds[1] + 1e-5));
    }
    return st;
}

/* A weak GPU would keep its first user waiting for minutes. */
static zn_status start_holder(contest *c, zn_error *err) {
    zn_status st = start(c, &c->holder, err);
    if (st != ZN_OK || c->effort == ZN_TUNE_LONG) return st;
    double started = zn_gpu_seconds();
    st = zn_gpu_workload_repeat(c->workload, c->holder.program, 1, err);
    c->too_slow = 1e3 * (zn_gpu_seconds() - started) > c->holder.tuning.timed_step_ms;
    if (c->too_slow)
        c->device->host->log(ZN_LOG_DEBUG,
                             "this device is slow, so the rest is left to `zinc tune`");
    return st;
}

static void end_workload(contest *c) {
    retire(&c->holder);
    zn_gpu_workload_destroy(c->workload);
    c->workload = NULL;
}

static zn_status use_workload(contest *c, uint32_t rows, zn_error *err) {
    if (c->workload && c->rows == rows) return ZN_OK;
    end_workload(c);
    c->rows = rows;
    return zn_gpu_workload_create(rows, (uint32_t)(result_count(c) / rows), &c->workload, err);
}

__attribute__((format(printf, 2, 3))) static void report(const contest *c, const char *format,
                                                         ...) {
    char line[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    c->device->host->log(c->effort == ZN_TUNE_LONG ? ZN_LOG_INFO : ZN_LOG_DEBUG, line);
}

static zn_status compare(contest *c, uint32_t rows, const char *choices, outcome *out,
                         zn_error *err) {
    *out = (outcome){0};
    zn_status st = use_workload(c, rows, err);
    if (st == ZN_OK) st = identify(c, &c->holder, err);
    if (st == ZN_OK) st = identify(c, &c->challenger, err);
    if (st != ZN_OK || c->challenger.digest == c->holder.digest) return st;
    if (!c->holder.program) st = start_holder(c, err);
    if (st != ZN_OK || c->too_slow) return st;

    double seconds[2] = {0};
    st = start(c, &c->challenger, err);
    if (st == ZN_OK && !agree(c)) st = zn_fail(err, ZN_FAILED, "its results differ");
    if (st == ZN_OK) st = race(c, seconds, err);
    retire(&c->challenger);
    if (st == ZN_DEVICE_LOST || st == ZN_CANCELLED) return st;
    *out = (outcome){seconds[0], seconds[1], st != ZN_OK};
    if (out->rejected)
        report(c, "steps of %u with %s: rejected, as %.300s", rows, choices, err->message);
    else
        report(c, "steps of %u with %s: %.0f us against %.0f", rows, choices, 1e6 * seconds[1],
               1e6 * seconds[0]);
    return ZN_OK;
}

static zn_status challenge(contest *c, uint32_t rows, const char *choices, zn_error *err) {
    c->challenger.tuning = c->holder.tuning;
    outcome o = {0};
    zn_status st = zn_gpu_change_tuning(choices, &c->challenger.tuning, err);
    if (st == ZN_OK) st = compare(c, rows, choices, &o, err);
    if (st != ZN_OK || o.rejected || o.holder_seconds <= LEAST_GAIN * o.challenger_seconds)
        return st;
    for (size_t i = 0; i < ZN_COUNT(row_counts); i++) {
        if (row_counts[i] == rows) continue;
        st = compare(c, row_counts[i], choices, &o, err);
        if (st != ZN_OK || c->too_slow || o.rejected ||
            o.challenger_seconds > LEAST_GAIN * o.holder_seconds)
            return st;
    }
    report(c, "%s is taken", choices);
    retire(&c->holder);
    c->holder.tuning = c->challenger.tuning;
    return ZN_OK;
}

/* Gives the holder's shortest step of so many rows, or 0 if the device is too slow to time. */
static zn_status time_holder(contest *c, uint32_t rows, double *seconds, zn_error *err) {
    *seconds = 0;
    zn_status st = use_workload(c, rows, err);
    if (st == ZN_OK && !c->holder.program) st = start_holder(c, err);
    for (uint32_t i = 0, steps = 1; st == ZN_OK && !c->too_slow && i < ROUNDS; i++) {
        double started = zn_gpu_seconds();
        st = zn_gpu_workload_repeat(c->workload, c->holder.program, steps, err);
        double step = (zn_gpu_seconds() - started) / steps;
        if (i == 0 || step < *seconds) *seconds = step;
        steps = 1 + (uint32_t)(ROUND_SECONDS / (2 * *seconds + 1e-5));
    }
    return st;
}

/* These tell the planner of speculative decoding what drafts cost. One row comes last, when the
 * clocks are highest, so that drafts never seem cheaper than they are. */
static zn_status time_steps(contest *c, uint32_t percents[ZN_TIMED_STEPS], zn_error *err) {
    static const uint32_t counts[ZN_TIMED_STEPS + 1] = {FEW, DRAFTS, BATCH, DECODE};
    double seconds[ZN_COUNT(counts)] = {0};
    zn_status st = ZN_OK;
    for (size_t i = 0; st == ZN_OK && !c->too_slow && i < ZN_COUNT(counts); i++)
        st = time_holder(c, counts[i], &seconds[i], err);
    for (size_t i = 0; st == ZN_OK && seconds[ZN_TIMED_STEPS] > 0 && i < ZN_TIMED_STEPS; i++)
        percents[i] = (uint32_t)(100 * seconds[i] / seconds[ZN_TIMED_STEPS] + 0.5);
    return st;
}

/* Leaves the device with the best so far, after a failure too. */
static zn_status hold_contests(zn_device *device, uint32_t effort, uint32_t *step_percents,
                               zn_error *err) {
    contest c = {device, .effort = effort, .holder.tuning = device->target->tuning};
    zn_status st = ZN_OK;
    for (size_t i = 0; st == ZN_OK && !c.too_slow && i < ZN_COUNT(candidates); i++) {
        if (candidates[i].effort <= effort)
            st = challenge(&c, candidates[i].rows, candidates[i].choices, err);
    }
    if (st == ZN_OK) st = time_steps(&c, step_percents, err);
    end_workload(&c);
    device->target->tuning = c.holder.tuning;
    return st;
}

/* ---- Records ---- */

typedef struct record {
    uint32_t step_percents[ZN_TIMED_STEPS];
    char choices[KEY_BYTES]; /* the winners, as the `tune` setting would give them */
} record;

static void write_key(const zn_device *device, const char *identity, char key[KEY_BYTES]) {
    const zn_gpu_target *t = device->target;
    int at = snprintf(key, KEY_BYTES, RECORD_VERSION "\n%.400s\n%u %u %d %d\n", identity,
                      t->processors, t->block_shared_bytes, t->overlaps, device->untimed.given);
    zn_gpu_describe_tuning(&device->untimed, NULL, key + at, KEY_BYTES - at);
}

static bool recall(zn_device *device, const char *key, uint32_t *step_percents) {
    record r;
    uint64_t bytes = 0;
    zn_gpu_tuning tuning = device->untimed;
    if (!device->host->cache_get(key, &r, sizeof r, &bytes) || bytes != sizeof r ||
        r.choices[sizeof r.choices - 1] || zn_gpu_change_tuning(r.choices, &tuning, NULL) != ZN_OK)
        return false;
    device->target->tuning = tuning;
    memcpy(step_percents, r.step_percents, sizeof r.step_percents);
    return true;
}

static void remember(const zn_device *device, const char *key, const uint32_t *step_percents) {
    record r = {0};
    memcpy(r.step_percents, step_percents, sizeof r.step_percents);
    zn_gpu_describe_tuning(&device->target->tuning, &device->untimed, r.choices, sizeof r.choices);
    device->host->cache_put(key, &r, sizeof r);
}

/* Whoever sets `tune` gets just that, unless they also ask for a timing. */
static zn_status tune(zn_device *device, const char *identity, uint32_t effort,
                      zn_tuning_result *result, zn_error *err) {
    char key[KEY_BYTES];
    write_key(device, identity, key);
    uint32_t step_percents[ZN_TIMED_STEPS] = {0};
    bool known =
        effort < ZN_TUNE_LONG && (recall(device, key, step_percents) || device->untimed.given);
    zn_status st = ZN_OK;
    if (!known && effort != ZN_TUNE_RECALL) {
        /* The record is written first, so that a candidate that brings the driver down is not tried
         * at every start. */
        if (effort == ZN_TUNE_SHORT) remember(device, key, step_percents);
        device->target->tuning = device->untimed;
        st = hold_contests(device, effort, step_percents, err);
        if (st == ZN_OK) remember(device, key, step_percents);
        if (effort == ZN_TUNE_SHORT && (st == ZN_NO_MEMORY || st == ZN_CANCELLED))
            device->host->cache_put(key, "", 0);
    }
    zn_gpu_describe_tuning(&device->target->tuning, &device->untimed, result->choices,
                           sizeof result->choices);
    if (ZN_HAS(zn_tuning_result, result, step_percents))
        memcpy(result->step_percents, step_percents, sizeof step_percents);
    return st;
}

const zn_tuning_extension zn_gpu_tuner = {ZN_TUNING_EXTENSION_SIZE, .tune = tune};
