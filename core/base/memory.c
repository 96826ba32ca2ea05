/* memory.c: puts large buffers in transparent huge pages. */
#include "zinc_memory.h"

#include <stdlib.h>

#include "zinc_platform.h"

void *zn_allocate_to_fill(size_t bytes) {
    enum { HUGE_PAGE = 2 << 20 };
    if (bytes < HUGE_PAGE) return malloc(bytes ? bytes : 1);
    void *memory = NULL;
    if (posix_memalign(&memory, HUGE_PAGE, bytes) != 0) return NULL;
    zn_prefer_huge_pages(memory, bytes / HUGE_PAGE * HUGE_PAGE);
    return memory;
}
