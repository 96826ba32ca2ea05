/* bulk_copy.c: copies with non-temporal (streaming) stores and software prefetch. */
#include "bulk_copy.h"

#include <string.h>

#ifdef __x86_64__

#include <emmintrin.h>

#include "backend_common.h"

/* The processor's own prefetch stops at the end of a page. */
enum { CACHE_LINE = 64, AHEAD = 4096 };

/* An ordinary store first reads the line that it fills. memcpy avoids that only in huge copies. */
void zn_bulk_copy(void *dst, const void *src, size_t bytes) {
    char *to = dst;
    const char *from = src;
    size_t done = zn_min(bytes, -(uintptr_t)to % CACHE_LINE);
    memcpy(to, from, done);
    for (; done + CACHE_LINE <= bytes; done += CACHE_LINE) {
        _mm_prefetch(from + done + AHEAD, _MM_HINT_T1);
        for (size_t i = done; i < done + CACHE_LINE; i += sizeof(__m128i))
            _mm_stream_si128((__m128i *)(to + i), _mm_loadu_si128((const __m128i *)(from + i)));
    }
    memcpy(to + done, from + done, bytes - done);
}

void zn_bulk_copy_end(void) {
    _mm_sfence();
}

#else

void zn_bulk_copy(void *dst, const void *src, size_t bytes) {
    memcpy(dst, src, bytes);
}

void zn_bulk_copy_end(void) {}

#endif
