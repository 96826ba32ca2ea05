/* zinc_tuning.h: the optional module extension that chooses among kernels by timing them on the
 * user's own device. Growth and threads are as in zinc_module.h. */
#ifndef ZINC_TUNING_H
#define ZINC_TUNING_H

#include "zinc_module.h"

#ifdef __cplusplus
extern "C" {
#endif

/* What zn_module.extension is asked for. */
#define ZN_TUNING_EXTENSION "tuning"

/* Efforts. Each also uses what was last remembered. */
enum {
    ZN_TUNE_RECALL = 0, /* times nothing, and allocates no device memory */
    ZN_TUNE_SHORT = 1,  /* a few seconds, unless something is remembered */
    ZN_TUNE_LONG = 2,   /* a minute or so, afresh */
};

enum { ZN_TIMED_STEPS = 3 };

typedef struct zn_tuning_result {
    uint32_t size;
    char choices[252]; /* for people; comes empty, and stays so if the defaults stand */

    /* Later additions. */

    /* The time of a step of 4, 8 and 16 rows with those choices, in percent of one row's. They come
     * as 0, and stay so unless they were measured. They take the place of the device's row_percent.
     */
    uint32_t step_percents[ZN_TIMED_STEPS];
} zn_tuning_result;
#define ZN_TUNING_RESULT_SIZE ZN_END_OF(zn_tuning_result, step_percents)

typedef struct zn_tuning_extension {
    uint32_t size;
    uint32_t reserved;
    /* For a device that has no program. The module remembers its choices in the host's cache, under
     * a key that includes `identity`: the module, its build, the device and its driver. Choices
     * change speed and, rounding aside, never results. After a failure other than ZN_DEVICE_LOST
     * the device is still usable. */
    zn_status (*tune)(zn_device *device, const char *identity, uint32_t effort,
                      zn_tuning_result *result, zn_error *err);
} zn_tuning_extension;
#define ZN_TUNING_EXTENSION_SIZE ZN_END_OF(zn_tuning_extension, tune)

/* Not part of the binary interface. NULL if the module has none. */
static inline const zn_tuning_extension *zn_module_tuner(const zn_module *module) {
    if (!ZN_HAS(zn_module, module, extension) || !module->extension) return NULL;
    const zn_tuning_extension *found =
        (const zn_tuning_extension *)module->extension(ZN_TUNING_EXTENSION);
    return found && ZN_HAS(zn_tuning_extension, found, tune) ? found : NULL;
}

#ifdef __cplusplus
}
#endif

#endif
