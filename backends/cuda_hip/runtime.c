/* runtime.c: finds the CUDA or HIP libraries with dlopen, binds their symbols, and translates their
 * errors. */
#include <dlfcn.h>
#include <glob.h>
#include <stdlib.h>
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

static void *open_if(const char *path, bool (*suits)(void *, void *), void *context) {
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library || !suits || suits(library, context)) return library;
    dlclose(library);
    return NULL;
}

/* Returns false if the place does not exist. A variable's value is no pattern, so it is escaped. */
static bool write_pattern(const zn_library_place *place, const char *name, char *pattern) {
    const char *root = place->variable ? getenv(place->variable) : "";
    if (!root || (place->variable && root[0] != '/') || 2 * strlen(root) >= PATH_BYTES)
        return false;
    size_t at = 0;
    for (; *root; root++) {
        if (strchr("*?[\\", *root)) pattern[at++] = '\\';
        pattern[at++] = *root;
    }
    return snprintf(pattern + at, PATH_BYTES - at, "%s/%s", place->pattern, name) <
           (int)(PATH_BYTES - at);
}

static int newest_first(const void *a, const void *b) {
    return strverscmp(*(char *const *)b, *(char *const *)a);
}

void *zn_find_library(const char *name, const zn_library_place *places,
                      bool (*suits)(void *library, void *context), void *context) {
    void *library = open_if(name, suits, context);
    for (; !library && places->pattern; places++) {
        char pattern[PATH_BYTES];
        glob_t found = {0};
        if (write_pattern(places, name, pattern) && glob(pattern, GLOB_NOSORT, NULL, &found) == 0)
            qsort(found.gl_pathv, found.gl_pathc, sizeof *found.gl_pathv, newest_first);
        for (size_t i = 0; !library && i < found.gl_pathc; i++)
            library = open_if(found.gl_pathv[i], suits, context);
        globfree(&found);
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
