/* prefetch.h: asks for weights and cache rows well before they are needed. A core's own prefetcher
 * stops at every 4 KiB page, which leaves a single stream short of the memory's speed. */
#ifndef ZN_CPU_VECTOR_PREFETCH_H
#define ZN_CPU_VECTOR_PREFETCH_H

#ifndef PFD
#define PFD 4096
#endif
#ifndef PFL
#define PFL 2
#endif
enum { CACHE_LINE = 64, PREFETCH_DISTANCE = PFD };

/* Called for each stretch of a stream as it is read. A prefetch past the end is harmless. */
INLINE void prefetch_ahead(const uint8_t *stretch, size_t bytes) {
    UNROLL for (size_t at = 0; at < bytes; at += CACHE_LINE) {
        __builtin_prefetch(stretch + PREFETCH_DISTANCE + at, 0, PFL);
    }
}

#endif
