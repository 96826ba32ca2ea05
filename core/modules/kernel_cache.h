/* kernel_cache.h: a store on disk for things that can be made again, such as compiled kernels.
 * Every failure is a miss or a dropped write. Threads: any, and any number of processes. */
#ifndef ZN_MODULES_KERNEL_CACHE_H
#define ZN_MODULES_KERNEL_CACHE_H

#include <stdint.h>

/* These are cache_get and cache_put of zn_host. */
int32_t zn_cache_get(const char *key, void *dst, uint64_t capacity, uint64_t *size);
void zn_cache_put(const char *key, const void *src, uint64_t size);

#endif
