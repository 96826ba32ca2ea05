/* race.h: times an integrated GPU against the CPU, since a small one is the slower of the two.
 * Threads: as for the backend. */
#ifndef ZN_MODULES_RACE_H
#define ZN_MODULES_RACE_H

#include "modules/backend.h"

/* Tells whether the settings leave the choice between such a device and the CPU to a race. */
bool zn_race_applies(const zn_settings *settings, const zn_device_info *device);
/* Returns how many times as fast the CPU was when it last raced that device, or 0 if it never has.
 */
double zn_race_recall(const zn_settings *settings, const char *module,
                      const zn_device_info *device);
/* Races a backend that has no program, and remembers the result. Only losing the device or being
 * cancelled is a failure; *cpu_speedup is 0 if anything else prevents the race. */
zn_status zn_race(const zn_backend *gpu, const zn_settings *settings, double *cpu_speedup,
                  zn_error *err);

/* A tie goes to the GPU, which leaves the cores free. */
static inline bool zn_cpu_wins(double cpu_speedup) {
    return cpu_speedup > 1.1;
}

#endif
