/* machine.h: what the operating system says about this process's processors and memory.
 * `root` is put before each /proc and /sys path: "" but in tests. Threads: any. */
#ifndef ZN_CPU_MACHINE_H
#define ZN_CPU_MACHINE_H

#include <stddef.h>
#include <stdint.h>

/* Counts the physical cores that the process may run on, within its cgroups' quota. There is at
 * least 1. */
uint32_t zn_machine_cores(const char *root);

/* Gives the RAM, and how much of it can be had without swapping, within the cgroups' limits. */
void zn_machine_memory(const char *root, uint64_t *available, uint64_t *total);

void zn_machine_name(const char *root, char *name, size_t capacity);

/* Maps zeroed memory that costs nothing until touched, on huge pages where the system allows.
 * Returns NULL on failure. */
void *zn_machine_map(uint64_t bytes);
/* Accepts NULL. */
void zn_machine_unmap(void *memory, uint64_t bytes);

#endif
