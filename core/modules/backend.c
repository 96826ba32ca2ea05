/* Loads a backend plugin with dlopen, checks its ABI table, and opens its devices. */
#include "modules/backend.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/settings.h"
#include "modules/host.h"
#include "modules/tuning.h"
#include "zinc_cpu.h"
#include "zinc_error.h"

#define REMEDY "; reinstall or remove it"

static bool is_complete(const zn_module *m) {
    return m->size >= ZN_END_OF(zn_module, wait) && m->name && m->build_id && m->device_info &&
           m->device_open && m->device_close && m->graph_claim && m->program_measure &&
           m->program_create && m->program_destroy && m->submit && m->wait;
}

/* Calls the library's entry, and checks the table that it gives. */
static zn_status enter(void *library, const char *path, const zn_module **out, zn_error *err) {
    const zn_module *(*entry)(const zn_host *);
    *(void **)&entry = dlsym(library, "zinc_module_entry");
    if (!entry)
        return zn_fail(err, ZN_BAD_FILE, "%s has no zinc_module_entry, so is no module" REMEDY,
                       path);
    *out = entry(&zn_host_table);
    if (!*out)
        return zn_fail(err, ZN_UNSUPPORTED,
                       "%s was not built for module ABI %d; update zinc, or rebuild the module "
                       "with this zinc's header",
                       path, ZN_ABI_VERSION);
    if ((*out)->abi_version != ZN_ABI_VERSION)
        return zn_fail(
            err, ZN_UNSUPPORTED,
            "%s was built for module ABI %u, and this zinc has %d; update zinc, or rebuild "
            "the module with this zinc's header",
            path, (*out)->abi_version, ZN_ABI_VERSION);
    if (!is_complete(*out))
        return zn_fail(err, ZN_BAD_FILE, "%s lacks a required function" REMEDY, path);
    return ZN_OK;
}

enum { MAX_MODULES = 64 };

/* Like the module, its record stays for good. */
typedef struct {
    const void *library;
    const zn_module *table;
    zn_module padded; /* stands in for a short table, so that nothing else minds its size */
} loaded_module;

/* An entry may write the module's tables, which another thread's engine may be reading by the time
 * of a second load. So each library is entered once. */
static zn_status find_table(void *library, const char *path, const zn_module **out, zn_error *err) {
    static loaded_module all[MAX_MODULES];
    loaded_module *m = all;
    while (m < all + MAX_MODULES && m->library && m->library != library) m++;
    if (m == all + MAX_MODULES)
        return zn_fail(err, ZN_UNSUPPORTED,
                       "%d modules are loaded already; name one with --backend", MAX_MODULES);
    if (!m->library) {
        const zn_module *table;
        zn_status st = enter(library, path, &table, err);
        if (st != ZN_OK) return st;
        *m = (loaded_module){library, table, {.size = ZN_MODULE_SIZE}};
        zn_copy_sized(&m->padded, table);
        if (table->size < ZN_MODULE_SIZE) m->table = &m->padded;
    }
    *out = m->table;
    return ZN_OK;
}

zn_status zn_module_load(const char *path, const zn_module **out, zn_error *err) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    if (!*path) {
        *out = zn_cpu_module(&zn_host_table);
        return ZN_OK;
    }
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library) return zn_fail(err, ZN_BAD_FILE, "cannot load %s" REMEDY, dlerror());
    pthread_mutex_lock(&lock);
    zn_status st = find_table(library, path, out, err);
    pthread_mutex_unlock(&lock);
    return st;
}

/* Makes what a module reported safe to use. */
static zn_status vet(zn_device_info *info, zn_error *err) {
    info->name[sizeof info->name - 1] = info->id[sizeof info->id - 1] = '\0';
    info->driver[sizeof info->driver - 1] = info->caveat[sizeof info->caveat - 1] = '\0';
    info->safer_option[sizeof info->safer_option - 1] = '\0';
    if (info->device_class < ZN_DEVICE_SOFTWARE || info->device_class > ZN_DEVICE_DISCRETE)
        info->device_class = ZN_DEVICE_SOFTWARE;
    if ((info->page_multiple & (info->page_multiple - 1)) == 0) return ZN_OK;
    return zn_fail(
        err, ZN_FAILED,
        "the page_multiple of %s is %u, which is no power of two; tell the module's author",
        info->name, info->page_multiple);
}

zn_status zn_list_devices(const zn_module *module, zn_device_info *devices, uint32_t *count,
                          zn_error *err) {
    for (*count = 0; *count < ZN_MAX_DEVICES; ++*count) {
        devices[*count] = (zn_device_info){.size = ZN_DEVICE_INFO_SIZE};
        zn_status st = module->device_info(*count, &devices[*count], err);
        if (st == ZN_NOT_FOUND && *count > 0) break;
        if (st == ZN_OK) st = vet(&devices[*count], err);
        if (st != ZN_OK) return st;
    }
    return ZN_OK;
}

static bool is_better(const zn_device_info *a, const zn_device_info *b) {
    if (a->device_class != b->device_class) return a->device_class > b->device_class;
    return a->memory_bytes > b->memory_bytes;
}

zn_status zn_choose_device(const zn_device_info *devices, uint32_t count, int64_t wanted,
                           uint32_t *index, zn_error *err) {
    if (wanted >= count)
        return zn_fail(err, ZN_NOT_FOUND,
                       "there is no device %d (the last is %u); see zinc backend list", (int)wanted,
                       count - 1);
    *index = wanted < 0 ? 0 : wanted;
    for (uint32_t i = 1; i < count && wanted < 0; i++)
        if (is_better(&devices[i], &devices[*index])) *index = i;
    return ZN_OK;
}

zn_status zn_module_list_devices(const zn_module *module, const zn_settings *settings,
                                 zn_backend_report *report, zn_error *err) {
    snprintf(report->build_id, sizeof report->build_id, "%s", module->build_id);
    int64_t wanted[ZN_MAX_LIST];
    uint32_t index = 0;
    zn_status st = zn_list_devices(module, report->devices, &report->n_devices, err);
    /* The loop runs backwards, so that it ends on the first. */
    for (uint32_t i = zn_settings_list(settings, ZN_SET_DEVICE, wanted); i > 0 && st == ZN_OK; i--)
        st = zn_choose_device(report->devices, report->n_devices, wanted[i - 1], &index, err);
    if (st == ZN_OK) report->device_class = report->devices[index].device_class;
    return st;
}

zn_status zn_backend_open(const zn_module *module, int64_t index, const zn_settings *settings,
                          zn_backend *backend, zn_error *err) {
    *backend = (zn_backend){.module = module};
    zn_device_info devices[ZN_MAX_DEVICES];
    uint32_t count;
    zn_status st = zn_list_devices(module, devices, &count, err);
    if (st == ZN_OK) st = zn_choose_device(devices, count, index, &backend->index, err);
    if (st != ZN_OK) return st;
    backend->info = devices[backend->index];

    zn_option options[1 + ZN_MAX_MODULE_OPTIONS];
    uint32_t n = 0;
    if (module == zn_cpu_module(&zn_host_table))
        options[n++] = (zn_option){"threads", zn_settings_text(settings, ZN_SET_THREADS)};
    n += zn_settings_module_options(settings, module->name, options + n);
    zn_device *device = NULL;
    st = module->device_open(backend->index, options, n, &device, err);
    if (st != ZN_OK) return st;
    backend->device = device;
    zn_tuning_recall(backend, settings);
    return ZN_OK;
}

zn_status zn_backend_open_reference(zn_backend *reference, zn_error *err) {
    zn_status st = zn_module_load("", &reference->module, err);
    if (st != ZN_OK) return st;
    return reference->module->device_open(0, &(zn_option){"reference", "1"}, 1, &reference->device,
                                          err);
}

void zn_backend_close(zn_backend *backend) {
    if (backend->device) backend->module->device_close(backend->device);
    *backend = (zn_backend){0};
}

zn_status zn_backend_free_memory(const zn_backend *backend, uint64_t *bytes, zn_error *err) {
    uint64_t total;
    *bytes = backend->info.memory_bytes;
    if (!backend->module->device_memory) return ZN_OK;
    return backend->module->device_memory(backend->device, bytes, &total, err);
}

uint64_t zn_backend_driver_memory(const zn_backend *backend) {
    const zn_module *m = backend->module;
    return m->driver_memory ? m->driver_memory(backend->device) : 0;
}
