/* api.c: loads Metal and the Objective-C runtime with dlopen, and registers the selectors. */
#include "api.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

extern const char zn_mtl_framework[];

zn_mtl_api zn_mtl;
static zn_status outcome;
static zn_error reason;

/* Finds a function of Metal's or of a library that it needs. Returns its name if there is none. */
static const char *find(void *library, const char *name, void *function, const char *missing) {
    void *symbol = dlsym(library, name);
    memcpy(function, &symbol, sizeof symbol);
    return symbol ? missing : name;
}

/* Returns what is missing, or NULL. */
static const char *resolve(void *library) {
    id (*find_class)(const char *) = NULL;
    SEL (*find_selector)(const char *) = NULL;
    const char *missing = find(library, "objc_msgSend", &zn_mtl.send, NULL);
    missing = find(library, "MTLCopyAllDevices", &zn_mtl.copy_all_devices, missing);
    missing = find(library, "objc_lookUpClass", &find_class, missing);
    missing = find(library, "sel_registerName", &find_selector, missing);
    if (missing) return missing;
#define CLASS(name)                  \
    zn_mtl.name = find_class(#name); \
    if (!zn_mtl.name) return #name;
#define VALUE(name, value)
#define METHOD(class, result, name, selector, ...) zn_mtl.name = find_selector(selector);
#include "api.def"

    /* This came with the language's version 3.2, as residency sets did, and nothing that is used is
     * newer. */
    id pool = zn_mtl_pool_begin(), options = zn_mtl_new(zn_mtl.MTLCompileOptions);
    if (!ZN_SEND(options, responds_to, zn_mtl.set_math_mode)) missing = "Metal 3.2";
    ZN_SEND(options, release);
    ZN_SEND(pool, drain);
    return missing;
}

static void load(void) {
    /* macOS ends a launch that keeps the display waiting, unless this is set when Metal starts. */
    setenv("AGX_RELAX_CDM_CTXSTORE_TIMEOUT", "1", 0);
    void *library = dlopen(zn_mtl_framework, RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        outcome = zn_fail(&reason, ZN_NOT_FOUND, "cannot load Metal (%s); choose another backend",
                          dlerror());
        return;
    }
    const char *missing = resolve(library);
    if (missing)
        outcome = zn_fail(&reason, ZN_NOT_FOUND,
                          "this system lacks %s; update to macOS 15 or later", missing);
}

zn_status zn_mtl_api_open(zn_error *err) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return outcome == ZN_OK ? ZN_OK : zn_fail(err, outcome, "%s", reason.message);
}

id zn_mtl_new(id class_object) {
    return ZN_SEND(ZN_SEND(class_object, alloc), init);
}

zn_status zn_mtl_pool_end(id pool, zn_status st) {
    ZN_SEND(pool, drain);
    return st;
}

id zn_mtl_string(const char *text) {
    return ZN_SEND(zn_mtl.NSString, string, text, NSUTF8StringEncoding);
}

const char *zn_mtl_error_text(id error) {
    const char *text = ZN_SEND(ZN_SEND(error, description), utf8);
    return text ? text : "Metal gave no reason";
}
