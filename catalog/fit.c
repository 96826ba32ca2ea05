/* fit.c: estimates which models fit this machine's VRAM or RAM, from the catalog's figures
 * alone. */
#include <string.h>
#include <unistd.h>

#include "names.h"
#include "zinc.h"

#define GIB (1ull << 30)
/* Ordinary RAM is read at some 50 GB/s, so this many bytes a token is about reading speed. */
#define MOST_ACTIVE_BYTES_IN_RAM 6000000000ull

static const char *amd_profile(const zn_device_info *info) {
    const char *name = info->name;
    bool large = info->memory_bytes >= 14 * GIB;
    if (strstr(name, "RX 9") || strstr(name, "R9700") || strcasestr(name, "gfx12")) {
        if (info->device_class == ZN_DEVICE_INTEGRATED) return "amd-rdna4-apu";
        if (info->memory_bytes >= 28 * GIB) return "amd-rdna4-32gb";
        return large ? "amd-rdna4-16gb" : "amd-rdna4-small";
    }
    if (strstr(name, "RX 7") || strcasestr(name, "navi3") || strcasestr(name, "gfx110"))
        return large ? "amd-rdna3-16gb" : "amd-rdna3-small";
    return "amd-other";
}

static const char *gpu_profile(const char *backend, const zn_device_info *info) {
    if (strcmp(backend, "cuda") == 0) return "nvidia-cuda";
    if (strstr(info->name, "NVIDIA")) return "nvidia";
    if (strstr(info->name, "AMD") || strstr(info->name, "Radeon")) return amd_profile(info);
    if (strstr(info->name, "Intel") && strstr(info->name, "Arc")) return "intel-arc";
    return strstr(info->name, "Apple") ? "apple-silicon" : "unknown";
}

zn_status zn_catalog_probe(const zn_settings *settings, zn_catalog_device *device, zn_error *err) {
    zn_backend_report backend;
    uint32_t index;
    zn_status st = zn_backend_best(settings, &backend, &index, err);
    if (st != ZN_OK) return st;
    const zn_device_info *info = &backend.devices[index];
    *device = (zn_catalog_device){.memory_bytes = zn_backend_capacity(settings, &backend),
                                  .is_gpu = info->device_class >= ZN_DEVICE_INTEGRATED,
                                  .is_discrete = info->device_class == ZN_DEVICE_DISCRETE};
    device->host_bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    ZN_COPY(device->name, info->name);
    device->profile = device->is_gpu ? gpu_profile(backend.name, info) : "cpu";
    return ZN_OK;
}

/* A token reads less than half of a model only if the rest is experts. */
uint64_t zn_catalog_offloaded_bytes(const zn_catalog_entry *entry) {
    uint64_t model_bytes = entry->size_bytes - entry->companion_bytes;
    bool has_experts = entry->active_bytes && entry->active_bytes < model_bytes / 2;
    uint64_t idle = has_experts ? model_bytes - entry->active_bytes : 0;
    return entry->required_vram_bytes - (idle < entry->required_vram_bytes ? idle : 0);
}

zn_catalog_fit zn_catalog_fits(const zn_catalog_entry *entry, const zn_catalog_device *device) {
    if (!device || !entry->required_vram_bytes) return ZN_FIT_UNKNOWN;
    if (entry->required_vram_bytes <= device->memory_bytes) return ZN_FIT_YES;
    bool offloads = device->is_discrete &&
                    zn_catalog_offloaded_bytes(entry) <= device->memory_bytes &&
                    entry->required_vram_bytes - device->memory_bytes <= device->host_bytes / 3 * 2;
    return offloads ? ZN_FIT_OFFLOAD : ZN_FIT_NO;
}

/* RAM is slow, and the user's other programs need some of it. */
static bool suits(const zn_catalog_entry *entry, const zn_catalog_device *device) {
    if (!entry->rank || !entry->recommended_for_chat || strcmp(entry->status, "supported") != 0 ||
        zn_catalog_fits(entry, device) != ZN_FIT_YES)
        return false;
    return device->is_discrete || (entry->active_bytes <= MOST_ACTIVE_BYTES_IN_RAM &&
                                   entry->required_vram_bytes <= device->memory_bytes / 3 * 2);
}

const zn_catalog_entry *zn_catalog_suggest(const zn_catalog_entry *entries, size_t count,
                                           const zn_catalog_device *device) {
    const zn_catalog_entry *best = NULL;
    for (size_t i = 0; device && i < count; i++)
        if (suits(&entries[i], device) && (!best || entries[i].rank > best->rank))
            best = &entries[i];
    return best;
}
