/* runtime.c: finds the CUDA or HIP libraries with dlopen, binds their symbols, and translates their
 * errors. */
#include <dlfcn.h>
#include <string.h>

#include "vendor.h"

enum { PATH_BYTES = 4096 };

const char *zn_bind_symbols(void *library, const zn_symbol *symbols, void *table) {
    for (; symbols->name; symbols++) {
        void *function = dlsym(library, symbols->name);
        if (!function) return symbols->name;
        memcpy((char *)table + symbols->offset, &function, sizeof function);
    }
    return NULL;
}

void *zn_find_library(const char *name, const char *const *roots, size_t n_roots,
                      const char *folder) {
    void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    for (size_t i = 0; !library && i < n_roots; i++) {
        if (!roots[i] || roots[i][0] != '/') continue;
        char path[PATH_BYTES];
        snprintf(path, sizeof path, "%s/%s/%s", roots[i], folder, name);
        library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    }
    return library;
}

void *zn_open_beside(void *library, const char *symbol, const char *name) {
    Dl_info where;
    const char *slash =
        dladdr(dlsym(library, symbol), &where) ? strrchr(where.dli_fname, '/') : NULL;
    if (!slash) return NULL;
    char path[PATH_BYTES];
    snprintf(path, sizeof path, "%.*s/%s", (int)(slash - where.dli_fname), where.dli_fname, name);
    return dlopen(path, RTLD_NOW | RTLD_LOCAL);
}

zn_status zn_runtime_check(const zn_runtime *runtime, int status, const char *doing,
                           zn_error *err) {
    if (status == 0) return ZN_OK;
    if (status == ZN_RUNTIME_NO_MEMORY)
        return zn_fail(err, ZN_NO_MEMORY,
                       "%s ran out of memory while %s; close other programs that use the GPU, "
                       "lower the context with -c, or use a smaller model",
                       zn_vendor.title, doing);
    const char *text = zn_vendor.explain(runtime, status);
    return zn_fail(err, ZN_FAILED,
                   "%s failed while %s: %s (error %d); check the card with %s, or choose "
                   "another backend with --backend",
                   zn_vendor.title, doing, text ? text : "unknown error", status,
                   zn_vendor.monitor);
}
