/* recording.c: encodes kernel dispatches. A command buffer runs only once, so a recording is a list
 * that is encoded again for each replay. macOS ends a command buffer that keeps the display
 * waiting, so a replay is cut between launches into several of bounded work. */
#include <stdlib.h>

#include "context.h"

typedef struct step {
    id pipeline;
    MTLSize grid, threads;
    bool independent;
    uint32_t argument_bytes;
    uint64_t operations, arguments[ZN_GPU_MAX_ARGUMENTS];
    id timer; /* if the recording is timed, the command buffer that last ran this step alone */
} step;

struct zn_gpu_recording {
    bool timed;
    size_t n_steps;
    step steps[];
};

static step step_of(const zn_gpu_launch *launch) {
    step s = {.pipeline = launch->kernel->pipeline,
              .grid = {launch->grid[0], launch->grid[1], launch->grid[2]},
              .threads = {launch->spec.threads, 1, 1},
              .independent = launch->independent,
              .operations = launch->operations};
    s.argument_bytes =
        zn_gpu_pack_arguments(launch, ZN_GPU_MAIN_ARGUMENTS | ZN_GPU_EXTRA_ARGUMENTS, s.arguments);
    return s;
}

static zn_status encode(zn_gpu_context *c, const step *steps, size_t n, zn_error *err) {
    id encoder = NULL;
    zn_status st = zn_mtl_begin_launches(c, &encoder, err);
    for (const step *s = steps; st == ZN_OK && s < steps + n; s++) {
        if (s > steps && !s->independent) ZN_SEND(encoder, barrier, MTLBarrierScopeBuffers);
        if (s->grid.width * s->grid.height * s->grid.depth == 0) continue;
        ZN_SEND(encoder, set_pipeline, s->pipeline);
        ZN_SEND(encoder, set_bytes, s->arguments, s->argument_bytes, 0);
        ZN_SEND(encoder, dispatch, s->grid, s->threads);
    }
    ZN_SEND(encoder, end_encoding);
    return st;
}

static zn_status launch_once(zn_gpu_context *c, const zn_gpu_launch *launch, zn_error *err) {
    id pool = zn_mtl_pool_begin();
    step s = step_of(launch);
    return zn_mtl_pool_end(pool, encode(c, &s, 1, err));
}

static zn_status record(zn_gpu_context *c, const zn_gpu_launch *launches, size_t n, bool timed,
                        zn_gpu_recording **out, zn_error *err) {
    (void)c;
    zn_gpu_recording *r = *out = malloc(sizeof *r + n * sizeof *r->steps);
    if (!r) return zn_module_out_of_memory(err);
    r->timed = timed;
    r->n_steps = n;
    for (size_t i = 0; i < n; i++) r->steps[i] = step_of(&launches[i]);
    return ZN_OK;
}

/* Apple's GPUs read their clock only around whole passes. */
static zn_status replay_timed(zn_gpu_context *c, zn_gpu_recording *r, zn_error *err) {
    zn_status st = ZN_OK;
    zn_mtl_commit(c);
    for (step *s = r->steps; st == ZN_OK && s < r->steps + r->n_steps; s++) {
        st = encode(c, s, 1, err);
        ZN_SEND(s->timer, release);
        s->timer = ZN_SEND(c->open, retain);
        zn_mtl_finish(c);
    }
    return st;
}

static zn_status replay(zn_gpu_context *c, zn_gpu_recording *r, zn_error *err) {
    id pool = zn_mtl_pool_begin();
    if (r->timed) return zn_mtl_pool_end(pool, replay_timed(c, r, err));
    uint64_t budget = (uint64_t)c->target.tuning.submission_mflop * 1000000 * c->target.processors;
    zn_status st = ZN_OK;
    for (size_t first = 0, end = 0; st == ZN_OK && first < r->n_steps; first = end) {
        uint64_t load = r->steps[end++].operations;
        while (end < r->n_steps && load + r->steps[end].operations <= budget)
            load += r->steps[end++].operations;
        if (first > 0) zn_mtl_commit(c);
        st = encode(c, r->steps + first, end - first, err);
    }
    return zn_mtl_pool_end(pool, st);
}

static zn_status read_times(zn_gpu_context *c, zn_gpu_recording *r, uint64_t *times,
                            zn_error *err) {
    (void)c, (void)err;
    id pool = zn_mtl_pool_begin();
    for (size_t i = 0; i < r->n_steps; i++) {
        id timer = r->steps[i].timer;
        double seconds = ZN_SEND(timer, end_time) - ZN_SEND(timer, start_time);
        times[i] = seconds > 0 ? (uint64_t)(seconds * 1e9) : 0;
    }
    return zn_mtl_pool_end(pool, ZN_OK);
}

static void release_recording(zn_gpu_context *c, zn_gpu_recording *r) {
    (void)c;
    id pool = zn_mtl_pool_begin();
    for (size_t i = 0; i < r->n_steps; i++) ZN_SEND(r->steps[i].timer, release);
    ZN_SEND(pool, drain);
    free(r);
}

void zn_mtl_fill_recording_functions(zn_gpu_driver *driver) {
    driver->launch = launch_once;
    driver->record = record;
    driver->replay = replay;
    driver->read_times = read_times;
    driver->release_recording = release_recording;
}
