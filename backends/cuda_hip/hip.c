/* hip.c: AMD's side of vendor.h, over the HIP runtime and hiprtc of ROCm 6 and later. It uses no
 * graphs: on these cards a step takes several times as long as queueing its kernels. */
#include <stdlib.h>
#include <string.h>

#include "vendor.h"

enum { OLDEST_SONAME = 6, NEWEST_SONAME = 8, MAJOR_UNIT = 10000000, MINOR_UNIT = 100000 };

/* ROCm 10 keeps its libraries, whose names end in 8, in a folder for each release. */
static void *find_in_rocm(const char *name) {
    static const zn_library_place places[] = {
        {"ROCM_PATH", "/lib"},   {"ROCM_PATH", "/core-*/lib"},   {"HIP_PATH", "/lib"},
        {NULL, "/opt/rocm/lib"}, {NULL, "/opt/rocm/core-*/lib"}, {0}};
    return zn_find_library(name, places, NULL, NULL);
}

static zn_status open_runtime(zn_runtime *r, zn_error *err) {
#define COMMON(name, cuda, hip, parameters) {#hip, offsetof(zn_runtime, name)},
#define OWN(name, parameters) {#name, offsetof(zn_runtime, name)},
    static const zn_symbol symbols[] = {ZN_RUNTIME_FUNCTIONS(COMMON) ZN_HIP_FUNCTIONS(OWN)
                                            OWN(hipGetErrorString, ()){NULL, 0}};
    r->library = NULL;
    for (int soname = NEWEST_SONAME; !r->library && soname >= OLDEST_SONAME; soname--) {
        char name[32];
        snprintf(name, sizeof name, "libamdhip64.so.%d", soname);
        r->soname = soname;
        r->library = find_in_rocm(name);
    }
    if (!r->library)
        return zn_fail(
            err, ZN_NOT_FOUND,
            "no ROCm 6 or later (libamdhip64.so); on an AMD GPU, use Vulkan, install ROCm, "
            "or set ROCM_PATH to its folder");
    const char *missing = zn_bind_symbols(r->library, symbols, r);
    if (missing)
        return zn_fail(err, ZN_NOT_FOUND, "the HIP runtime lacks %s; install ROCm again", missing);
    int status = r->init(0), count = 0;
    if (status == 0) status = r->count_devices(&count);
    /* Some releases start with no GPU, and some call its absence an invalid device. */
    if (count == 0)
        return zn_fail(err, ZN_NOT_FOUND,
                       "ROCm finds no GPU; check rocminfo, HIP_VISIBLE_DEVICES, and that you may "
                       "use /dev/kfd (the render group)");
    if (status == 0) status = r->get_version(&r->version);
    return zn_runtime_check(r, status, "starting", err);
}

static const char *explain(const zn_runtime *r, int status) {
    return r->hipGetErrorString(status);
}

/* The clock that HIP reports is not the bus's, so there is no figure for bandwidth. */
static int describe(const zn_runtime *r, zn_chip *chip) {
    zn_hip_properties p = {0};
    int status = r->hipGetDevicePropertiesR0600(&p, chip->device);
    snprintf(chip->name, sizeof chip->name, "%.*s", (int)sizeof chip->name - 1, p.gcnArchName);
    snprintf(chip->driver, sizeof chip->driver, "HIP %d.%d.%d", r->version / MAJOR_UNIT,
             r->version % MAJOR_UNIT / MINOR_UNIT, r->version % MINOR_UNIT);
    /* The gfx125x have other matrix instructions. */
    chip->amd_generation = strncmp(chip->name, "gfx11", 5) == 0    ? 11
                           : strncmp(chip->name, "gfx120", 6) == 0 ? 12
                                                                   : 0;
    chip->supported = chip->amd_generation && p.warpSize == 32;
    chip->integrated = p.integrated;
    zn_gpu_target *t = &chip->target;
    t->processors = (uint32_t)p.multiProcessorCount;
    t->block_shared_bytes = (uint32_t)p.sharedMemPerBlock;
    t->hardware = (zn_hardware){.processors = t->processors, .lanes = (uint32_t)p.warpSize};
    t->tuning.matvec_blocks = 2; /* HIP counts a pair of compute units as one processor */
    return status;
}

static void *find_compiler(const zn_runtime *r, const zn_chip *chip, zn_error *err) {
    (void)chip;
    char name[32];
    snprintf(name, sizeof name, "libhiprtc.so.%d", r->soname);
    void *library = zn_open_beside(r->library, "hipInit", name);
    if (!library) library = find_in_rocm(name);
    if (!library)
        zn_error_set(
            err,
            "AMD's kernel compiler (%s) is missing; install ROCm's hiprtc, or set hip.hiprtc "
            "to the file",
            name);
    return library;
}

static const char *bind_compiler(void *library, zn_rtc *rtc) {
#define COMPILER(name, cuda, hip, parameters) {#hip, offsetof(zn_rtc, name)},
    static const zn_symbol symbols[] = {ZN_RTC_FUNCTIONS(COMPILER){NULL, 0}};
    const char *missing = zn_bind_symbols(library, symbols, rtc);
    if (!missing) rtc->get_version(&rtc->major, &rtc->minor);
    return missing;
}

static int compiler_options(const zn_rtc *rtc, const char **options) {
    (void)rtc;
    int n = 0;
    options[n++] = "-std=c++17";
    options[n++] = "-O3";
    options[n++] = "-w";
    options[n++] = "-Rpass-analysis=kernel-resource-usage";
    return n;
}

static int open_context(zn_gpu_context *c) {
    return c->runtime.hipSetDevice(c->chip.device);
}

static void enter(const zn_gpu_context *c) {
    c->runtime.hipSetDevice(c->chip.device);
}

static int launch(const zn_gpu_context *c, void *function, const zn_gpu_launch *l,
                  void **arguments) {
    return c->runtime.hipModuleLaunchKernel(function, l->grid[0], l->grid[1], l->grid[2],
                                            l->spec.threads, 1, 1, l->spec.shared_bytes, c->stream,
                                            arguments, NULL);
}

static int mark_time(const zn_gpu_context *c, void *event) {
    return c->runtime.record_event(event, c->stream);
}

const zn_vendor_table zn_vendor = {
    .module = "hip",
    .title = "HIP",
    .compiler = "hiprtc",
    .compiler_key = "hiprtc",
    .toolkit = "ROCm",
    .monitor = "rocminfo",
    .needs = "gfx11 or gfx120x (RDNA 3 or 4)",
    .has_run = "only under emulation",
    .target_option = "--offload-arch=",
    .registers_label = " VGPRs:",
    .spills_label = "ScratchSize [bytes/lane]:",
    .mapped_flags = ZN_HOST_MAPPED | ZN_HIP_HOST_COHERENT,
    .open_runtime = open_runtime,
    .explain = explain,
    .describe = describe,
    .find_compiler = find_compiler,
    .bind_compiler = bind_compiler,
    .compiler_options = compiler_options,
    .open_context = open_context,
    .enter = enter,
    .launch = launch,
    .mark_time = mark_time,
};
