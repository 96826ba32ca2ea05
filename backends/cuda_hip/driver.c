/* driver.c: the GPU library's driver table over CUDA or HIP: memory, streams, kernel launches,
 * CUDA graphs and events. */
#include "driver.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "compiler.h"

enum { POLL_NS = 50000 };

struct zn_gpu_kernel {
    void *module, *function;
    void *image; /* HIP does not promise to copy it */
};

struct zn_gpu_recording {
    void *executable; /* a graph, or else: */
    zn_gpu_launch *launches;
    size_t n_launches;
    size_t n_events; /* if it is timed: one before the launches, and one after each */
    void *events[];
};

/* Makes the context current on this thread, which may be any. */
static const zn_runtime *enter(const zn_gpu_context *c) {
    zn_vendor.enter(c);
    return &c->runtime;
}

static zn_status check(const zn_gpu_context *c, int status, const char *doing, zn_error *err) {
    return zn_runtime_check(&c->runtime, status, doing, err);
}

static void close_context(zn_gpu_context *c) {
    for (size_t i = 0; i < ZN_COUNT(c->streams); i++)
        if (c->streams[i]) enter(c)->destroy_stream(c->streams[i]);
    if (zn_vendor.close_context) zn_vendor.close_context(c);
    free(c);
}

/* ---- Memory ---- */

static zn_status memory(zn_gpu_context *c, uint64_t *free_bytes, uint64_t *total, zn_error *err) {
    size_t available = 0, all = 0;
    int status = enter(c)->free_memory(&available, &all);
    uint64_t reclaimed = zn_vendor.available_memory ? zn_vendor.available_memory(c) : 0;
    *free_bytes = zn_max(available, zn_min(reclaimed, all));
    *total = all;
    return check(c, status, "measuring free memory", err);
}

static uint64_t own_memory(zn_gpu_context *c) {
    return zn_vendor.own_memory ? zn_vendor.own_memory(c) : 0;
}

static zn_status allocate(zn_gpu_context *c, uint64_t bytes, zn_gpu_address *out, zn_error *err) {
    int status = enter(c)->allocate(out, bytes);
    if (status != 0) *out = 0;
    char doing[64];
    snprintf(doing, sizeof doing, "allocating %" PRIu64 " MiB", (bytes >> 20) + 1);
    return check(c, status, doing, err);
}

static void release(zn_gpu_context *c, zn_gpu_address address) {
    enter(c)->release(address);
}

static zn_status allocate_host(zn_gpu_context *c, uint64_t bytes, void **out, zn_error *err) {
    return check(c, enter(c)->allocate_host(out, bytes, 0), "pinning host memory", err);
}

/* Addresses are unified, so a kernel reaches the memory by the host's own pointer. */
static zn_status allocate_mapped(zn_gpu_context *c, uint64_t bytes, zn_gpu_mapping *out,
                                 zn_error *err) {
    int status = enter(c)->allocate_host(&out->host, bytes, zn_vendor.mapped_flags);
    out->address = (uintptr_t)out->host;
    return check(c, status, "mapping host memory", err);
}

static zn_status pin(zn_gpu_context *c, void *data, uint64_t bytes, zn_error *err) {
    return check(c, enter(c)->pin(data, bytes, 0), "pinning host memory", err);
}

static void unpin(zn_gpu_context *c, void *data) {
    enter(c)->unpin(data);
}

static void release_host(zn_gpu_context *c, void *pinned) {
    enter(c)->release_host(pinned);
}

static zn_status upload(zn_gpu_context *c, zn_gpu_address dst, const void *src, uint64_t bytes,
                        zn_error *err) {
    return check(c, enter(c)->upload(dst, src, bytes, c->stream), "uploading", err);
}

static zn_status download(zn_gpu_context *c, void *dst, zn_gpu_address src, uint64_t bytes,
                          zn_error *err) {
    return check(c, enter(c)->download(dst, src, bytes, c->stream), "downloading", err);
}

static zn_status copy(zn_gpu_context *c, zn_gpu_address dst, zn_gpu_address src, uint64_t bytes,
                      zn_error *err) {
    return check(c, enter(c)->copy(dst, src, bytes, c->stream), "copying", err);
}

static zn_status zero(zn_gpu_context *c, zn_gpu_address dst, uint64_t bytes, zn_error *err) {
    return check(c, enter(c)->fill(dst, 0, bytes, c->stream), "clearing memory", err);
}

/* ---- Kernels ---- */

static void release_kernel(zn_gpu_context *c, zn_gpu_kernel *kernel) {
    if (kernel->module) enter(c)->unload_module(kernel->module);
    free(kernel->image);
    free(kernel);
}

static int load_kernel(zn_gpu_context *c, const zn_gpu_spec *spec, zn_gpu_kernel *k) {
    const zn_runtime *runtime = enter(c);
    int status = runtime->load_module(&k->module, k->image);
    if (status == 0)
        status = runtime->get_function(&k->function, k->module, zn_gpu_kernel_name(spec->id));
    if (status == 0 && zn_vendor.prepare) status = zn_vendor.prepare(c, k->function, spec);
    return status;
}

static zn_status compile(zn_gpu_context *c, const zn_gpu_spec *spec, zn_gpu_kernel **out,
                         zn_error *err) {
    zn_gpu_kernel *kernel = calloc(1, sizeof *kernel);
    if (!kernel) return zn_module_out_of_memory(err);
    zn_status st = zn_compile(c, spec, &kernel->image, err);
    if (st == ZN_OK) st = check(c, load_kernel(c, spec, kernel), "loading a kernel", err);
    if (st == ZN_OK)
        *out = kernel;
    else
        release_kernel(c, kernel);
    return st;
}

static int queue_launch(const zn_gpu_context *c, const zn_gpu_launch *l) {
    void *arguments[ZN_GPU_MAX_ARGUMENTS];
    for (size_t i = 0; i < ZN_GPU_MAX_ARGUMENTS; i++) arguments[i] = (void *)&l->arguments[i];
    return zn_vendor.launch(c, l->kernel->function, l, arguments);
}

static zn_status launch(zn_gpu_context *c, const zn_gpu_launch *l, zn_error *err) {
    enter(c);
    return check(c, queue_launch(c, l), "launching a kernel", err);
}

/* ---- Recordings are graphs or lists, and fences are events ---- */

static void release_recording(zn_gpu_context *c, zn_gpu_recording *r) {
    const zn_runtime *runtime = enter(c);
    if (r->executable) zn_vendor.release_graph(c, r->executable);
    for (size_t i = 0; i < r->n_events; i++) runtime->destroy_event(r->events[i]);
    free(r->launches);
    free(r);
}

static int queue_step(const zn_gpu_context *c, const zn_gpu_recording *r,
                      const zn_gpu_launch *launches) {
    int status = r->n_events ? zn_vendor.mark_time(c, r->events[0]) : 0;
    for (size_t i = 0; status == 0 && i < r->n_launches; i++) {
        status = queue_launch(c, &launches[i]);
        if (status == 0 && r->n_events) status = zn_vendor.mark_time(c, r->events[i + 1]);
    }
    return status;
}

static zn_status capture(zn_gpu_context *c, const zn_gpu_launch *launches, zn_gpu_recording *r,
                         zn_error *err) {
    enter(c);
    int status = zn_vendor.begin_graph(c);
    if (status == 0) {
        int queued = queue_step(c, r, launches), ended = zn_vendor.end_graph(c, &r->executable);
        status = queued ? queued : ended;
    }
    return check(c, status, "recording a step", err);
}

static zn_status keep_list(const zn_gpu_launch *launches, zn_gpu_recording *r, zn_error *err) {
    if (r->n_launches == 0) return ZN_OK;
    r->launches = malloc(r->n_launches * sizeof *launches);
    if (!r->launches) return zn_module_out_of_memory(err);
    memcpy(r->launches, launches, r->n_launches * sizeof *launches);
    return ZN_OK;
}

static zn_status record(zn_gpu_context *c, const zn_gpu_launch *launches, size_t n, bool timed,
                        zn_gpu_recording **out, zn_error *err) {
    size_t n_events = timed ? n + 1 : 0;
    zn_gpu_recording *r = calloc(1, sizeof *r + n_events * sizeof(void *));
    if (!r) return zn_module_out_of_memory(err);
    r->n_launches = n;
    zn_status st = ZN_OK;
    while (st == ZN_OK && r->n_events < n_events) {
        int status = enter(c)->create_event(&r->events[r->n_events], ZN_EVENT_TIMED);
        r->n_events += status == 0;
        st = check(c, status, "creating an event", err);
    }
    if (st == ZN_OK)
        st = zn_vendor.begin_graph ? capture(c, launches, r, err) : keep_list(launches, r, err);
    if (st == ZN_OK)
        *out = r;
    else
        release_recording(c, r);
    return st;
}

static zn_status replay(zn_gpu_context *c, zn_gpu_recording *r, zn_error *err) {
    enter(c);
    int status =
        r->executable ? zn_vendor.launch_graph(c, r->executable) : queue_step(c, r, r->launches);
    return check(c, status, "starting a step", err);
}

static zn_status read_times(zn_gpu_context *c, zn_gpu_recording *r, uint64_t *times,
                            zn_error *err) {
    const zn_runtime *runtime = enter(c);
    int status = 0;
    for (size_t i = 0; status == 0 && i + 1 < r->n_events; i++) {
        float milliseconds = 0;
        status = runtime->time_between(&milliseconds, r->events[i], r->events[i + 1]);
        times[i] = milliseconds > 0 ? (uint64_t)(milliseconds * 1e6) : 0;
    }
    return check(c, status, "reading a step's times", err);
}

static zn_status create_fence(zn_gpu_context *c, zn_gpu_fence **out, zn_error *err) {
    void *event = NULL;
    int status = enter(c)->create_event(&event, ZN_EVENT_UNTIMED);
    *out = event;
    return check(c, status, "creating an event", err);
}

static zn_status signal_fence(zn_gpu_context *c, zn_gpu_fence *fence, zn_error *err) {
    return check(c, enter(c)->record_event(fence, c->stream), "queueing an event", err);
}

static zn_status await(zn_gpu_context *c, zn_gpu_fence *fence, uint64_t timeout_ns, zn_error *err) {
    const zn_runtime *runtime = enter(c);
    int status =
        timeout_ns == ZN_WAIT_FOREVER ? runtime->await_event(fence) : runtime->query_event(fence);
    for (double start = zn_gpu_seconds(); status == ZN_RUNTIME_NOT_READY;
         status = runtime->query_event(fence)) {
        if ((zn_gpu_seconds() - start) * 1e9 >= (double)timeout_ns) return ZN_TIMEOUT;
        nanosleep(&(struct timespec){.tv_nsec = POLL_NS}, NULL);
    }
    return check(c, status, "running a step", err) == ZN_OK ? ZN_OK : ZN_DEVICE_LOST;
}

static void release_fence(zn_gpu_context *c, zn_gpu_fence *fence) {
    enter(c)->destroy_event(fence);
}

/* ---- Side queues are streams ---- */

/* They have a higher priority, so that the bus is not left idle while a short kernel on one waits
 * behind a long GEMM. */
static zn_status select_queue(zn_gpu_context *c, uint32_t queue, zn_error *err) {
    int status = 0;
    if (!c->streams[queue])
        status =
            enter(c)->create_stream(&c->streams[queue], ZN_STREAM_NON_BLOCKING, queue ? -1 : 0);
    if (status == 0) c->stream = c->streams[queue];
    return check(c, status, "opening a stream", err);
}

static zn_status follow(zn_gpu_context *c, zn_gpu_fence *fence, zn_error *err) {
    return check(c, enter(c)->follow_event(c->stream, fence, 0), "joining streams", err);
}

/* Each weight type here has a Format in the kernels. */
static const zn_capabilities capabilities = {
    .base = &zn_gpu_capabilities,
    .matrix_types =
        ZN_SET(ZN_F32, ZN_F16, ZN_BF16, ZN_Q4_0, ZN_Q4_1, ZN_Q5_0, ZN_Q5_1, ZN_Q8_0, ZN_Q2_K,
               ZN_Q3_K, ZN_Q4_K, ZN_Q5_K, ZN_Q6_K, ZN_IQ4_NL, ZN_IQ4_XS, ZN_MXFP4, ZN_IQ1_S,
               ZN_IQ1_M, ZN_IQ2_XXS, ZN_IQ2_XS, ZN_IQ2_S, ZN_IQ3_XXS, ZN_IQ3_S, ZN_NVFP4,
               ZN_F8_E4M3, ZN_Q1_0, ZN_Q2_0, ZN_PQ2_0, ZN_TQ1_0, ZN_TQ2_0, ZN_PTQ1_0),
};

static const zn_gpu_driver driver = {
    .capabilities = &capabilities,
    .geometry = &zn_vendor_geometry,
    .close = close_context,
    .memory = memory,
    .own_memory = own_memory,
    .allocate = allocate,
    .release = release,
    .allocate_host = allocate_host,
    .release_host = release_host,
    .allocate_mapped = allocate_mapped,
    .maps_coherently = true,
    .pin = pin,
    .unpin = unpin,
    .compile = compile,
    .release_kernel = release_kernel,
    .upload = upload,
    .download = download,
    .copy = copy,
    .zero = zero,
    .launch = launch,
    .record = record,
    .replay = replay,
    .read_times = read_times,
    .release_recording = release_recording,
    .create_fence = create_fence,
    .signal = signal_fence,
    .await = await,
    .release_fence = release_fence,
    .select_queue = select_queue,
    .follow = follow,
};

zn_status zn_driver_device_create(const zn_gpu_context *found, zn_device **out, zn_error *err) {
    *out = NULL;
    zn_gpu_context *c = malloc(sizeof *c);
    if (!c) return zn_module_out_of_memory(err);
    *c = *found;
    zn_status st = check(c, zn_vendor.open_context(c), "opening the device", err);
    if (st == ZN_OK) st = select_queue(c, 0, err);
    if (st == ZN_OK) return zn_gpu_device_create(c->host, &driver, c, &c->chip.target, out, err);
    close_context(c);
    return st;
}
