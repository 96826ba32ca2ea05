/* intel_shim.h: stands in for the parts of Mesa and libdrm that Mesa's no-op i915 device needs, so
 * that mesa.py builds it with one command. ANV has its own table of chips, so what is reported here
 * has no effect on the code that it compiles. */
#ifndef INTEL_SHIM_H
#define INTEL_SHIM_H

#define _LARGEFILE64_SOURCE 1
#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* ---- In place of xf86drm.h ---- */

enum { DRM_BUS_PCI, DRM_BUS_USB, DRM_BUS_PLATFORM, DRM_BUS_HOST1X };
typedef void *drmVersionPtr;
#define drmGetVersion(fd) NULL
#define drmFree(pointer)

/* ---- In place of intel_device_info.h ---- */

enum { INTEL_PLATFORM_CHV = 1 };
enum { INTEL_ENGINE_CLASS_RENDER, INTEL_ENGINE_CLASS_COPY };

struct intel_device_info {
    int ver, platform, pci_device_id;
    unsigned num_slices, num_subslices[1], max_eus_per_subslice;
    uint64_t timestamp_frequency;
    bool has_local_mem;
};

static inline bool intel_get_device_info_from_pci_id(int id, struct intel_device_info *info) {
    bool battlemage = id >> 8 == 0xe2;
    *info = (struct intel_device_info){.ver = battlemage ? 20 : 12,
                                       .pci_device_id = id,
                                       .num_slices = 1,
                                       .num_subslices = {4},
                                       .max_eus_per_subslice = battlemage ? 8 : 16,
                                       .timestamp_frequency = 19200000,
                                       .has_local_mem = true};
    return true;
}

#define intel_device_info_from_json(path, info) false
#define intel_device_name_to_pci_device_id(name) 0

/* ---- In place of intel_gem.h ---- */

struct drm_intel_stub_devinfo {
    uint64_t addr;
    uint32_t size;
};

/* ---- In place of os_misc.c, anon_file.c and u_debug.h ---- */

__attribute__((weak)) const char *os_get_option(const char *name) {
    return getenv(name);
}

__attribute__((weak)) int os_create_anonymous_file(int64_t size, const char *name) {
    int fd = memfd_create(name, MFD_CLOEXEC);
    return fd >= 0 && ftruncate(fd, size) == 0 ? fd : -1;
}

#define debug_get_bool_option(name, otherwise) (otherwise)

#endif
