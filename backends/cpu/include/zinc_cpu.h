/* zinc_cpu.h: the CPU module, which is linked in and speaks the same ABI as every other. */
#ifndef ZINC_CPU_H
#define ZINC_CPU_H

#include "zinc_module.h"

/* Returns NULL for an ABI version that it cannot serve. A device uses the host given last before it
 * was opened. The options are `threads` (0, the default, is one for each core), `reference` (1 runs
 * the scalar f32 reference of every op) and `isa` (auto, or the name of an instruction set). */
const zn_module *zn_cpu_module(const zn_host *host);

/* Returns the RAM that can be had without swapping, within the cgroups' limits. */
uint64_t zn_cpu_free_memory(void);

#endif
