/* isa.h: chooses the kernels that this processor can run. Threads: any. */
#ifndef ZN_CPU_ISA_H
#define ZN_CPU_ISA_H

#include "kernels.h"

typedef struct zn_cpu_isa {
    const char *name;
    const zn_cpu_kernels *kernels;
    bool (*available)(void);
    const char *caveat;
} zn_cpu_isa;

/* "auto" is the fastest there is. An unknown name is ZN_BAD_ARGUMENT, and one that the processor
 * lacks is ZN_UNSUPPORTED. */
zn_status zn_cpu_isa_find(const char *name, const zn_cpu_isa **out, zn_error *err);

#endif
