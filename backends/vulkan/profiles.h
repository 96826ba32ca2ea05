/* profiles.h: what is known of each family of GPUs beyond what it reports. */
#ifndef ZN_VK_PROFILES_H
#define ZN_VK_PROFILES_H

#include <stdbool.h>
#include <stdint.h>

enum {
    ZN_VK_AMD = 0x1002,
    ZN_VK_NVIDIA = 0x10de,
    ZN_VK_INTEL = 0x8086,
    ZN_VK_MESA = 0x10005, /* lavapipe */
};

typedef struct zn_vk_profile {
    const char *name;
    /* It is for a vendor's chips whose subgroups can be this small and no smaller; 0 is any. */
    uint32_t vendor, least_subgroup;
    uint32_t subgroup;  /* the size to ask for */
    bool slow_matrices; /* cooperative matrices, where offered, are not worth using */
    const char *tune;   /* as the setting, which applies on top */
    const char *brand;  /* if not NULL, it is only for devices that have this in their name */
} zn_vk_profile;

/* Returns the first profile that matches. The last matches anything. */
const zn_vk_profile *zn_vk_profile_for(uint32_t vendor, uint32_t least_subgroup,
                                       const char *device_name);

/* Returns a card's compute units, Xe cores or SMs, for a driver that does not tell; 0 if
 * unknown. */
uint32_t zn_vk_known_processors(uint32_t vendor, uint32_t device);

/* Returns whether the kernels have run on this chip. */
bool zn_vk_has_run_on(uint32_t vendor, uint32_t device);

#endif
