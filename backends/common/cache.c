/* cache.c: reads an entry of the host's kernel cache. */
#include <stdlib.h>

#include "backend_common.h"

void *zn_cache_read(const zn_host *host, const char *key, uint64_t *bytes) {
    uint64_t capacity = 256 << 10;
    for (int attempt = 0; attempt < 2; attempt++, capacity = *bytes) {
        void *data = malloc(capacity);
        bool hit = data && host->cache_get(key, data, capacity, bytes);
        if (hit && *bytes <= capacity) return data;
        free(data);
        if (!hit) break;
    }
    return NULL;
}
