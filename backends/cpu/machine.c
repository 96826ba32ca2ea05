/* machine.c: the part of machine.h that is the same on every system. */
#include "machine.h"

#include <sys/mman.h>

#include "zinc_cpu.h"
#include "zinc_platform.h"

uint64_t zn_cpu_free_memory(void) {
    uint64_t available = 0, total = 0;
    zn_machine_memory("", &available, &total);
    return available;
}

void *zn_machine_map(uint64_t bytes) {
    void *memory =
        mmap(NULL, bytes ? bytes : 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) return NULL;
    zn_prefer_huge_pages(memory, bytes);
    return memory;
}

void zn_machine_unmap(void *memory, uint64_t bytes) {
    if (memory) munmap(memory, bytes ? bytes : 1);
}
