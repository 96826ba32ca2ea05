/* zinc_memory.h: allocation of buffers that may be large. Threads: any. */
#ifndef ZINC_MEMORY_H
#define ZINC_MEMORY_H

#include <stddef.h>

/* This is malloc for memory that will be filled while someone waits. A large block gets huge pages,
 * since faulting it in 4 KiB at a time would take longer than filling it. */
void *zn_allocate_to_fill(size_t bytes);

#endif
