#include "cuda_api.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

enum { OLDEST_MAJOR = 12 };

typedef struct symbol {
    const char *name;
    size_t offset;
} symbol;

/* Fills a table of function pointers. Returns the first missing name, or NULL. */
static const char *bind_symbols(void *library, const symbol *symbols, void *table) {
    for (; symbols->name; symbols++) {
        void *function = dlsym(library, symbols->name);
        if (!function) return symbols->name;
        memcpy((char *)table + symbols->offset, &function, sizeof function);
    }
    return NULL;
}

zn_status zn_cuda_check(const zn_cuda_api *api, int status, const char *doing, zn_error *err) {
    if (status == ZN_CUDA_SUCCESS) return ZN_OK;
    if (status == ZN_CUDA_ERROR_OUT_OF_MEMORY)
        return zn_fail(err, ZN_NO_MEMORY,
                       "CUDA ran out of memory while %s; close other programs that use the GPU, "
                       "lower the context with -c, or use a smaller model",
                       doing);
    const char *text = NULL;
    api->cuGetErrorString(status, &text);
    return zn_fail(err, ZN_FAILED,
                   "CUDA failed while %s: %s (error %d); check the card with nvidia-smi, or choose "
                   "another backend with --backend",
                   doing, text ? text : "unknown error", status);
}

zn_status zn_cuda_api_open(zn_cuda_api *api, zn_error *err) {
#define SYMBOL(name, parameters) {#name, offsetof(zn_cuda_api, name)},
    static const symbol symbols[] = {ZN_CUDA_FUNCTIONS(SYMBOL){NULL, 0}};
    static const symbol optional[] = {ZN_CUDA_OPTIONAL_FUNCTIONS(SYMBOL){NULL, 0}};
#undef SYMBOL
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return zn_fail(
            err, ZN_NOT_FOUND,
            "no NVIDIA driver (libcuda.so.1); install one if this machine has an NVIDIA GPU");
    if (bind_symbols(library, symbols, api) || api->cuDriverGetVersion(&api->version) != 0 ||
        api->version < OLDEST_MAJOR * 1000)
        return zn_fail(err, ZN_NOT_FOUND,
                       "the NVIDIA driver is too old; install version 525 or later");
    if (bind_symbols(library, optional, api)) api->cuCtxCreate_v2 = NULL;
    int status = api->cuInit(0);
    if (status == ZN_CUDA_ERROR_NO_DEVICE)
        return zn_fail(err, ZN_NOT_FOUND,
                       "the NVIDIA driver finds no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES");
    return zn_cuda_check(api, status, "starting", err);
}

/* Looks on the library path, then in the toolkit's usual folders. */
static void *find_nvrtc(int major) {
    const char *roots[] = {"", getenv("CUDA_HOME"), getenv("CUDA_PATH"), "/usr/local/cuda",
                           "/opt/cuda"};
    for (size_t i = 0; i < sizeof roots / sizeof roots[0]; i++) {
        if (i > 0 && (!roots[i] || roots[i][0] != '/')) continue;
        char path[4096];
        snprintf(path, sizeof path, "%s%slibnvrtc.so.%d", roots[i], i ? "/lib64/" : "", major);
        void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
        if (library) return library;
    }
    return NULL;
}

/* NVRTC opens its builtins by name alone, which fails outside the library path unless they are
 * already loaded. If this fails too, the first compilation says so. */
static void open_builtins(void *nvrtc, const zn_nvrtc_api *api) {
    Dl_info where;
    if (!dladdr(dlsym(nvrtc, "nvrtcVersion"), &where)) return;
    const char *slash = strrchr(where.dli_fname, '/');
    if (!slash) return;
    char path[4096];
    snprintf(path, sizeof path, "%.*s/libnvrtc-builtins.so.%d.%d", (int)(slash - where.dli_fname),
             where.dli_fname, api->major, api->minor);
    dlopen(path, RTLD_NOW | RTLD_LOCAL);
}

zn_status zn_nvrtc_api_open(zn_nvrtc_api *api, const char *path, int driver_version,
                            zn_error *err) {
#define SYMBOL(name, parameters) {#name, offsetof(zn_nvrtc_api, name)},
    static const symbol symbols[] = {ZN_NVRTC_FUNCTIONS(SYMBOL){NULL, 0}};
#undef SYMBOL
    int newest = driver_version / 1000;
    void *library = path ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : NULL;
    if (path && !library)
        return zn_fail(err, ZN_NOT_FOUND, "cannot open NVRTC: %s; correct cuda.nvrtc", dlerror());
    for (int major = newest; !library && major >= OLDEST_MAJOR; major--)
        library = find_nvrtc(major);
    if (!library)
        return zn_fail(err, ZN_NOT_FOUND,
                       "NVIDIA's kernel compiler (libnvrtc.so.%d) is missing; install the CUDA %d "
                       "toolkit or its NVRTC package, or set cuda.nvrtc to the file",
                       newest, newest);
    const char *missing = bind_symbols(library, symbols, api);
    if (missing || api->nvrtcVersion(&api->major, &api->minor) != 0)
        return zn_fail(err, ZN_UNSUPPORTED, "NVRTC lacks %s; install the CUDA %d toolkit",
                       missing ? missing : "a version", newest);
    open_builtins(library, api);
    return ZN_OK;
}
