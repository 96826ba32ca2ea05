/* cuda.c: NVIDIA's side of vendor.h, over the CUDA driver API and NVRTC. It captures CUDA graphs,
 * and overlaps kernels by programmatic dependent launch (PDL). */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "find_nvrtc.h"

enum {
    OLDEST_ARCHITECTURE = 80,
    TESTED_ARCHITECTURE = 90,
    FIRST_OVERLAP_ARCHITECTURE = 90,
    WARPGROUP_ARCHITECTURE = 90,       /* later chips lack wgmma */
    FIRST_OVERLAP_DRIVER = 12030,      /* graphs keep programmatic edges from here on */
    RESERVED_SHARED_BYTES = 1024,      /* the driver's part of each block's shared memory */
    PORTABLE_SHARED_BYTES = 99 * 1024, /* an RTX 4090's limit */
};

/* ---- The driver and its devices ---- */

static zn_status open_runtime(zn_runtime *r, zn_error *err) {
#define COMMON(name, cuda, hip, parameters) {#cuda, offsetof(zn_runtime, name)},
#define OWN(name, parameters) {#name, offsetof(zn_runtime, name)},
    static const zn_symbol symbols[] = {ZN_RUNTIME_FUNCTIONS(COMMON)
                                            ZN_CUDA_FUNCTIONS(OWN){NULL, 0}};
    static const zn_symbol optional[] = {ZN_CUDA_OPTIONAL_FUNCTIONS(OWN){NULL, 0}};
    r->library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!r->library)
        return zn_fail(
            err, ZN_NOT_FOUND,
            "no NVIDIA driver (libcuda.so.1); install one if this machine has an NVIDIA GPU");
    if (zn_bind_symbols(r->library, symbols, r) || r->get_version(&r->version) != 0 ||
        r->version < ZN_OLDEST_CUDA * 1000)
        return zn_fail(err, ZN_NOT_FOUND,
                       "the NVIDIA driver is too old; install version 525 or later");
    if (zn_bind_symbols(r->library, optional, r)) r->cuCtxCreate_v2 = NULL;
    int status = r->init(0);
    if (status == ZN_RUNTIME_NO_DEVICE)
        return zn_fail(err, ZN_NOT_FOUND,
                       "the NVIDIA driver finds no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES");
    return zn_runtime_check(r, status, "starting", err);
}

static const char *explain(const zn_runtime *r, int status) {
    const char *text = NULL;
    r->cuGetErrorString(status, &text);
    return text;
}

static uint32_t attribute(const zn_runtime *r, const zn_chip *chip, int which) {
    int value = 0;
    r->cuDeviceGetAttribute(&value, which, chip->device);
    return (uint32_t)value;
}

/* The driver's own version, such as 580.65.06, ends the name of its file. */
static void name_driver(const zn_runtime *r, zn_chip *chip) {
    Dl_info where;
    char *file =
        dladdr(dlsym(r->library, "cuInit"), &where) ? realpath(where.dli_fname, NULL) : NULL;
    const char *tail = file ? strstr(file, "libcuda.so.") : NULL;
    tail = tail ? tail + strlen("libcuda.so.") : "";
    bool known = strchr(tail, '.');
    snprintf(chip->driver, sizeof chip->driver, "CUDA %d.%d%s%.24s", r->version / 1000,
             r->version % 1000 / 10, known ? ", driver " : "", known ? tail : "");
    free(file);
}

static int describe(const zn_runtime *r, zn_chip *chip) {
#define GET(name) attribute(r, chip, ZN_CU_DEVICE_ATTRIBUTE_##name)
    uint32_t architecture = 10 * GET(COMPUTE_CAPABILITY_MAJOR) + GET(COMPUTE_CAPABILITY_MINOR);
    snprintf(chip->name, sizeof chip->name, "sm_%u", architecture);
    name_driver(r, chip);
    chip->integrated = GET(INTEGRATED);
    chip->supported = architecture >= OLDEST_ARCHITECTURE;
    chip->tested = architecture == TESTED_ARCHITECTURE;
    zn_gpu_target *t = &chip->target;
    t->processors = GET(MULTIPROCESSOR_COUNT);
    t->block_shared_bytes = GET(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
    t->half_shared_bytes = GET(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR) / 2 - RESERVED_SHARED_BYTES;
    t->overlaps = r->version >= FIRST_OVERLAP_DRIVER && architecture >= FIRST_OVERLAP_ARCHITECTURE;
    t->has_warpgroups = architecture == WARPGROUP_ARCHITECTURE;
    t->tuning.matvec_staged_units = 128;
    t->tuning.mixture_tokens = 4;
    t->tuning.experts_polled = 1;
    /* GeForce cards multiply f16 at half rate if the sums are f32, and int8 four times as fast as
     * that. The data-centre chips are 8.0, 9.0 and 10.x. */
    bool is_data_centre = architecture == 80 || architecture == 90 || architecture / 10 == 10;
    t->has_fast_tf32 = is_data_centre;
    if (!is_data_centre) {
        t->tuning.gemm_int8 = t->tuning.gemm_half_sums = 1;
        t->tuning.skinny_tokens = 16;
    }
    /* The clock is in kHz, and the bus moves its bits twice in each cycle. */
    uint64_t bits_per_second =
        2000 * (uint64_t)GET(MEMORY_CLOCK_RATE) * GET(GLOBAL_MEMORY_BUS_WIDTH);
    t->hardware = (zn_hardware){.processors = t->processors,
                                .lanes = GET(WARP_SIZE),
                                .bytes_per_second = bits_per_second / 8};
    return 0;
}

static void restrain(zn_gpu_target *t, bool portable, uint32_t shared_bytes) {
    if (!portable && !shared_bytes) return;
    t->overlaps &= !portable;
    t->has_warpgroups &= !portable;
    t->has_fast_tf32 &= !portable;
    t->block_shared_bytes = (uint32_t)zn_min(
        t->block_shared_bytes, zn_max(portable ? 0 : shared_bytes, PORTABLE_SHARED_BYTES));
    t->half_shared_bytes = (t->block_shared_bytes - RESERVED_SHARED_BYTES) / 2;
}

/* ---- The compiler ---- */

static const char *bind_compiler(void *library, zn_rtc *rtc) {
#define COMPILER(name, cuda, hip, parameters) {#cuda, offsetof(zn_rtc, name)},
    static const zn_symbol symbols[] = {ZN_RTC_FUNCTIONS(COMPILER){NULL, 0}};
    const char *missing = zn_bind_symbols(library, symbols, rtc);
    if (missing) return missing;
    rtc->get_version(&rtc->major, &rtc->minor);
    /* NVRTC opens its builtins by name alone, which fails outside the library path unless they are
     * already loaded. If this fails too, the first compilation says so. */
    char name[64];
    snprintf(name, sizeof name, "libnvrtc-builtins.so.%d.%d", rtc->major, rtc->minor);
    zn_open_beside(library, "nvrtcVersion", name);
    return NULL;
}

static int compiler_options(const zn_rtc *rtc, const char **options) {
    int n = 0;
    options[n++] = "--std=c++17";
    options[n++] = "--device-as-default-execution-space";
    options[n++] = "--disable-warnings";
    options[n++] = "--ptxas-options=-v";
    /* From 12.9 on, NVRTC would keep a second copy in the driver's cache. */
    if (100 * rtc->major + rtc->minor >= 1209) options[n++] = "--no-cache";
    return n;
}

/* ---- Contexts ---- */

static int open_context(zn_gpu_context *c) {
    return c->runtime.cuDevicePrimaryCtxRetain(&c->context, c->chip.device);
}

static void enter(const zn_gpu_context *c) {
    c->runtime.cuCtxSetCurrent(c->context);
}

static void close_context(zn_gpu_context *c) {
    if (c->context) c->runtime.cuDevicePrimaryCtxRelease_v2(c->chip.device);
}

/* Free memory cannot be read without a context, and what is missing from it includes other
 * programs'. So this sees what a second context takes. */
static uint64_t own_memory(zn_gpu_context *c) {
    const zn_runtime *r = &c->runtime;
    size_t before = 0, after = 0, total = 0;
    void *second = NULL;
    enter(c);
    if (!r->cuCtxCreate_v2 || r->free_memory(&before, &total) != 0 ||
        r->cuCtxCreate_v2(&second, 0, c->chip.device) != 0)
        return 0;
    if (r->free_memory(&after, &total) != 0) after = before;
    r->cuCtxDestroy_v2(second);
    /* Another program may have allocated meanwhile. */
    return zn_min(before - zn_min(after, before), total - before);
}

/* An integrated GPU, such as a DGX Spark's, shares the host's memory. CUDA counts the page cache as
 * used there, though Linux gives it up on demand. */
static uint64_t available_memory(const zn_gpu_context *c) {
    FILE *file = c->chip.integrated ? fopen("/proc/meminfo", "re") : NULL;
    if (!file) return 0;
    static const char label[] = "MemAvailable:";
    uint64_t kib = 0;
    for (char line[128]; kib == 0 && fgets(line, sizeof line, file);)
        if (strncmp(line, label, strlen(label)) == 0)
            kib = strtoull(line + strlen(label), NULL, 10);
    fclose(file);
    return kib << 10;
}

/* ---- Kernels and graphs ---- */

static int prepare(const zn_gpu_context *c, void *function, const zn_gpu_spec *spec) {
    int status = c->runtime.cuFuncSetAttribute(
        function, ZN_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, (int)spec->shared_bytes);
    if (status != 0) return status;
    /* Kernels overlap only if they agree on how much of the L1 cache is shared memory. */
    return c->runtime.cuFuncSetAttribute(
        function, ZN_CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, 100);
}

static int launch(const zn_gpu_context *c, void *function, const zn_gpu_launch *l,
                  void **arguments) {
    zn_cuda_launch_attribute overlap = {
        .id = ZN_CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, .value = {1}};
    zn_cuda_launch_config config = {.grid = {l->grid[0], l->grid[1], l->grid[2]},
                                    .block = {l->spec.threads, 1, 1},
                                    .shared_bytes = l->spec.shared_bytes,
                                    .stream = c->stream,
                                    .attributes = &overlap,
                                    .n_attributes = c->chip.target.overlaps && l->may_overlap};
    return c->runtime.cuLaunchKernelEx(&config, function, arguments, NULL);
}

static int begin_graph(const zn_gpu_context *c) {
    return c->runtime.cuStreamBeginCapture_v2(c->stream, ZN_CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
}

/* An external event becomes a node of the graph, so the host's pace is in none of the times. */
static int mark_time(const zn_gpu_context *c, void *event) {
    return c->runtime.cuEventRecordWithFlags(event, c->stream, ZN_CU_EVENT_RECORD_EXTERNAL);
}

static int end_graph(const zn_gpu_context *c, void **executable) {
    void *graph = NULL;
    int status = c->runtime.cuStreamEndCapture(c->stream, &graph);
    if (status == 0) status = c->runtime.cuGraphInstantiateWithFlags(executable, graph, 0);
    if (graph) c->runtime.cuGraphDestroy(graph);
    return status;
}

static int launch_graph(const zn_gpu_context *c, void *executable) {
    return c->runtime.cuGraphLaunch(executable, c->stream);
}

static void release_graph(const zn_gpu_context *c, void *executable) {
    c->runtime.cuGraphExecDestroy(executable);
}

const zn_vendor_table zn_vendor = {
    .module = "cuda",
    .title = "CUDA",
    .compiler = "NVRTC",
    .compiler_key = "nvrtc",
    .toolkit = "CUDA toolkit",
    .monitor = "nvidia-smi",
    .needs = "sm_80 (RTX 30) or later",
    .has_run = "only on sm_90",
    .target_option = "--gpu-architecture=",
    .registers_label = "Used ",
    .spills_label = "stack frame,",
    .mapped_flags = ZN_HOST_MAPPED,
    .open_runtime = open_runtime,
    .explain = explain,
    .describe = describe,
    .restrain = restrain,
    .find_compiler = zn_find_nvrtc,
    .check_compiler = zn_check_nvrtc,
    .bind_compiler = bind_compiler,
    .compiler_options = compiler_options,
    .open_context = open_context,
    .enter = enter,
    .close_context = close_context,
    .own_memory = own_memory,
    .available_memory = available_memory,
    .prepare = prepare,
    .launch = launch,
    .begin_graph = begin_graph,
    .mark_time = mark_time,
    .end_graph = end_graph,
    .launch_graph = launch_graph,
    .release_graph = release_graph,
};
