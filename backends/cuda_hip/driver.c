#include "driver.h"

#include <inttypes.h>
#include <stdlib.h>
#include <time.h>

enum { POLL_NS = 50000 };

struct zn_gpu_context {
    zn_cuda_api api;
    zn_cuda_compiler compiler;
    int device;
    void *context, *stream;
};

struct zn_gpu_kernel {
    void *module, *function;
};

struct zn_gpu_recording {
    void *executable;
    size_t n_events; /* if it is timed: one before the launches, and one after each */
    void *events[];
};

/* Makes the context current, since any thread may call. */
static const zn_cuda_api *enter(const zn_gpu_context *c) {
    c->api.cuCtxSetCurrent(c->context);
    return &c->api;
}

static zn_status check(const zn_gpu_context *c, int status, const char *doing, zn_error *err) {
    return zn_cuda_check(&c->api, status, doing, err);
}

static void close_context(zn_gpu_context *c) {
    if (c->stream) enter(c)->cuStreamDestroy_v2(c->stream);
    if (c->context) c->api.cuDevicePrimaryCtxRelease_v2(c->device);
    free(c);
}

/* ---- Memory ---- */

static zn_status memory(zn_gpu_context *c, uint64_t *free_bytes, uint64_t *total, zn_error *err) {
    size_t available = 0, all = 0;
    int status = enter(c)->cuMemGetInfo_v2(&available, &all);
    *free_bytes = available;
    *total = all;
    return check(c, status, "measuring free memory", err);
}

/* Free memory cannot be read without a context, and what is missing from it includes other
 * programs'. So this sees what a second context takes. */
static uint64_t own_memory(zn_gpu_context *c) {
    uint64_t before = 0, after = 0, total = 0;
    void *second = NULL;
    if (!c->api.cuCtxCreate_v2 || memory(c, &before, &total, NULL) != ZN_OK ||
        c->api.cuCtxCreate_v2(&second, 0, c->device) != 0)
        return 0;
    size_t available = 0, all = 0;
    after = c->api.cuMemGetInfo_v2(&available, &all) == 0 ? available : before;
    c->api.cuCtxDestroy_v2(second);
    /* Another program may have allocated meanwhile. */
    return zn_min(before - zn_min(after, before), total - before);
}

static zn_status allocate(zn_gpu_context *c, uint64_t bytes, zn_gpu_address *out, zn_error *err) {
    int status = enter(c)->cuMemAlloc_v2(out, bytes);
    if (status != 0) *out = 0;
    char doing[64];
    snprintf(doing, sizeof doing, "allocating %" PRIu64 " MiB", (bytes >> 20) + 1);
    return check(c, status, doing, err);
}

static void release(zn_gpu_context *c, zn_gpu_address address) {
    enter(c)->cuMemFree_v2(address);
}

static zn_status allocate_host(zn_gpu_context *c, uint64_t bytes, void **out, zn_error *err) {
    return check(c, enter(c)->cuMemAllocHost_v2(out, bytes), "pinning host memory", err);
}

static void release_host(zn_gpu_context *c, void *pinned) {
    enter(c)->cuMemFreeHost(pinned);
}

static zn_status upload(zn_gpu_context *c, zn_gpu_address dst, const void *src, uint64_t bytes,
                        zn_error *err) {
    return check(c, enter(c)->cuMemcpyHtoDAsync_v2(dst, src, bytes, c->stream), "uploading", err);
}

static zn_status download(zn_gpu_context *c, void *dst, zn_gpu_address src, uint64_t bytes,
                          zn_error *err) {
    return check(c, enter(c)->cuMemcpyDtoHAsync_v2(dst, src, bytes, c->stream), "downloading", err);
}

static zn_status copy(zn_gpu_context *c, zn_gpu_address dst, zn_gpu_address src, uint64_t bytes,
                      zn_error *err) {
    return check(c, enter(c)->cuMemcpyDtoDAsync_v2(dst, src, bytes, c->stream), "copying", err);
}

static zn_status zero(zn_gpu_context *c, zn_gpu_address dst, uint64_t bytes, zn_error *err) {
    return check(c, enter(c)->cuMemsetD8Async(dst, 0, bytes, c->stream), "clearing memory", err);
}

/* ---- Kernels ---- */

static void release_kernel(zn_gpu_context *c, zn_gpu_kernel *kernel) {
    if (kernel->module) enter(c)->cuModuleUnload(kernel->module);
    free(kernel);
}

static int load_kernel(zn_gpu_context *c, const zn_gpu_spec *spec, const void *image,
                       zn_gpu_kernel *k) {
    const zn_cuda_api *api = enter(c);
    int status = api->cuModuleLoadData(&k->module, image);
    if (status == 0)
        status = api->cuModuleGetFunction(&k->function, k->module, zn_gpu_kernel_name(spec->id));
    if (status == 0)
        status =
            api->cuFuncSetAttribute(k->function, ZN_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                    (int)spec->shared_bytes);
    /* Kernels overlap only if they agree on how much of the L1 cache is shared memory. */
    if (status == 0)
        status = api->cuFuncSetAttribute(
            k->function, ZN_CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, 100);
    return status;
}

static zn_status compile(zn_gpu_context *c, const zn_gpu_spec *spec, zn_gpu_kernel **out,
                         zn_error *err) {
    zn_gpu_kernel *kernel = calloc(1, sizeof *kernel);
    if (!kernel) return zn_module_out_of_memory(err);
    void *image = NULL;
    zn_status st = zn_cuda_compile(&c->compiler, spec, &image, err);
    if (st == ZN_OK) st = check(c, load_kernel(c, spec, image, kernel), "loading a kernel", err);
    free(image);
    if (st == ZN_OK)
        *out = kernel;
    else
        release_kernel(c, kernel);
    return st;
}

static zn_status launch(zn_gpu_context *c, const zn_gpu_launch *l, zn_error *err) {
    zn_cuda_launch_attribute overlap = {
        .id = ZN_CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, .value = {1}};
    zn_cuda_launch_config config = {.grid = {l->grid[0], l->grid[1], l->grid[2]},
                                    .block = {l->spec.threads, 1, 1},
                                    .shared_bytes = l->spec.shared_bytes,
                                    .stream = c->stream,
                                    .attributes = &overlap,
                                    .n_attributes = c->compiler.target.overlaps && l->may_overlap};
    void *arguments[ZN_GPU_MAX_ARGUMENTS];
    for (size_t i = 0; i < ZN_GPU_MAX_ARGUMENTS; i++) arguments[i] = (void *)&l->arguments[i];
    int status = enter(c)->cuLaunchKernelEx(&config, l->kernel->function, arguments, NULL);
    return check(c, status, "launching a kernel", err);
}

/* ---- Recordings are CUDA graphs, and fences are events ---- */

static void release_recording(zn_gpu_context *c, zn_gpu_recording *r) {
    const zn_cuda_api *api = enter(c);
    if (r->executable) api->cuGraphExecDestroy(r->executable);
    for (size_t i = 0; i < r->n_events; i++) api->cuEventDestroy_v2(r->events[i]);
    free(r);
}

/* An external event becomes a node of the graph, so the host's pace is in none of the times. */
static zn_status mark_time(zn_gpu_context *c, const zn_gpu_recording *r, size_t i, zn_error *err) {
    if (r->n_events == 0) return ZN_OK;
    int status =
        c->api.cuEventRecordWithFlags(r->events[i], c->stream, ZN_CU_EVENT_RECORD_EXTERNAL);
    return check(c, status, "recording a timed step", err);
}

static zn_status capture(zn_gpu_context *c, const zn_gpu_launch *launches, size_t n,
                         zn_gpu_recording *r, zn_error *err) {
    const zn_cuda_api *api = enter(c);
    int status = api->cuStreamBeginCapture_v2(c->stream, ZN_CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
    if (status != 0) return check(c, status, "recording a step", err);
    zn_status st = mark_time(c, r, 0, err);
    for (size_t i = 0; st == ZN_OK && i < n; i++) {
        st = launch(c, &launches[i], err);
        if (st == ZN_OK) st = mark_time(c, r, i + 1, err);
    }
    void *graph = NULL;
    status = api->cuStreamEndCapture(c->stream, &graph);
    if (st == ZN_OK && status == 0)
        status = api->cuGraphInstantiateWithFlags(&r->executable, graph, 0);
    if (graph) api->cuGraphDestroy(graph);
    return st == ZN_OK ? check(c, status, "recording a step", err) : st;
}

static zn_status record(zn_gpu_context *c, const zn_gpu_launch *launches, size_t n, bool timed,
                        zn_gpu_recording **out, zn_error *err) {
    size_t n_events = timed ? n + 1 : 0;
    zn_gpu_recording *r = calloc(1, sizeof *r + n_events * sizeof(void *));
    if (!r) return zn_module_out_of_memory(err);
    zn_status st = ZN_OK;
    while (st == ZN_OK && r->n_events < n_events) {
        int status = enter(c)->cuEventCreate(&r->events[r->n_events], ZN_CU_EVENT_DEFAULT);
        r->n_events += status == 0;
        st = check(c, status, "creating an event", err);
    }
    if (st == ZN_OK) st = capture(c, launches, n, r, err);
    if (st == ZN_OK)
        *out = r;
    else
        release_recording(c, r);
    return st;
}

static zn_status replay(zn_gpu_context *c, zn_gpu_recording *r, zn_error *err) {
    return check(c, enter(c)->cuGraphLaunch(r->executable, c->stream), "starting a step", err);
}

static zn_status read_times(zn_gpu_context *c, zn_gpu_recording *r, uint64_t *times,
                            zn_error *err) {
    const zn_cuda_api *api = enter(c);
    int status = 0;
    for (size_t i = 0; status == 0 && i + 1 < r->n_events; i++) {
        float milliseconds = 0;
        status = api->cuEventElapsedTime(&milliseconds, r->events[i], r->events[i + 1]);
        times[i] = milliseconds > 0 ? (uint64_t)(milliseconds * 1e6) : 0;
    }
    return check(c, status, "reading a step's times", err);
}

static zn_status create_fence(zn_gpu_context *c, zn_gpu_fence **out, zn_error *err) {
    void *event = NULL;
    int status = enter(c)->cuEventCreate(&event, ZN_CU_EVENT_DISABLE_TIMING);
    *out = event;
    return check(c, status, "creating an event", err);
}

static zn_status signal_fence(zn_gpu_context *c, zn_gpu_fence *fence, zn_error *err) {
    return check(c, enter(c)->cuEventRecord(fence, c->stream), "queueing an event", err);
}

static zn_status await(zn_gpu_context *c, zn_gpu_fence *fence, uint64_t timeout_ns, zn_error *err) {
    const zn_cuda_api *api = enter(c);
    int status =
        timeout_ns == ZN_WAIT_FOREVER ? api->cuEventSynchronize(fence) : api->cuEventQuery(fence);
    for (double start = zn_gpu_seconds(); status == ZN_CUDA_ERROR_NOT_READY;
         status = api->cuEventQuery(fence)) {
        if ((zn_gpu_seconds() - start) * 1e9 >= (double)timeout_ns) return ZN_TIMEOUT;
        nanosleep(&(struct timespec){.tv_nsec = POLL_NS}, NULL);
    }
    return check(c, status, "running a step", err) == ZN_OK ? ZN_OK : ZN_DEVICE_LOST;
}

static void release_fence(zn_gpu_context *c, zn_gpu_fence *fence) {
    enter(c)->cuEventDestroy_v2(fence);
}

static const zn_gpu_driver driver = {
    .geometry = &zn_cuda_geometry,
    .close = close_context,
    .memory = memory,
    .own_memory = own_memory,
    .allocate = allocate,
    .release = release,
    .allocate_host = allocate_host,
    .release_host = release_host,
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
};

zn_status zn_cuda_device_create(const zn_cuda_api *api, int device,
                                const zn_cuda_compiler *compiler, zn_device **out, zn_error *err) {
    *out = NULL;
    zn_gpu_context *c = calloc(1, sizeof *c);
    if (!c) return zn_module_out_of_memory(err);
    *c = (zn_gpu_context){.api = *api, .compiler = *compiler, .device = device};
    int status = api->cuDevicePrimaryCtxRetain(&c->context, device);
    if (status == 0) status = enter(c)->cuStreamCreate(&c->stream, ZN_CU_STREAM_NON_BLOCKING);
    if (status == 0)
        return zn_gpu_device_create(compiler->host, &driver, c, &c->compiler.target, out, err);
    close_context(c);
    return zn_cuda_check(api, status, "opening the device", err);
}
