/* backend.h: loads a module into this process and opens one of its devices.
 * Threads: one at a time for each backend. */
#ifndef ZN_MODULES_BACKEND_H
#define ZN_MODULES_BACKEND_H

#include "zinc.h"
#include "zinc_tuning.h"

/* {0} is closed. */
typedef struct zn_backend {
    const zn_module *module;
    zn_device *device;
    uint32_t index;
    zn_device_info info;
    uint32_t step_percents[ZN_TIMED_STEPS]; /* as in zn_tuning_result */
} zn_backend;

/* Runs the file's code here and never unloads it, so probe first. "" is the built-in CPU. The table
 * has every field, however short the module's own is. */
zn_status zn_module_load(const char *path, const zn_module **out, zn_error *err);

/* Fills from 1 to ZN_MAX_DEVICES. */
zn_status zn_list_devices(const zn_module *module, zn_device_info *devices, uint32_t *count,
                          zn_error *err);
/* Chooses device `wanted` of those listed, or for -1 the best one. */
zn_status zn_choose_device(const zn_device_info *devices, uint32_t count, int64_t wanted,
                           uint32_t *index, zn_error *err);
/* Fills the report's build id and devices. */
zn_status zn_module_list_devices(const zn_module *module, const zn_settings *settings,
                                 zn_backend_report *report, zn_error *err);

/* Opens device `index`, or for -1 the best one, with the module's section of the settings. */
zn_status zn_backend_open(const zn_module *module, int64_t index, const zn_settings *settings,
                          zn_backend *backend, zn_error *err);
/* Opens the CPU's scalar reference into a closed backend. */
zn_status zn_backend_open_reference(zn_backend *reference, zn_error *err);
/* Accepts a closed one. */
void zn_backend_close(zn_backend *backend);

/* Gives the bytes that the device can still allocate. */
zn_status zn_backend_free_memory(const zn_backend *backend, uint64_t *bytes, zn_error *err);
/* Returns what its driver took for opening it; 0 if that is unknown. It may take a second. */
uint64_t zn_backend_driver_memory(const zn_backend *backend);

#endif
