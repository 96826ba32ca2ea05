/* The host table of the plugin ABI: logging, progress, the kernel cache and dequantization. */
#include "modules/host.h"

#include <pthread.h>

#include "modules/kernel_cache.h"
#include "quant/quant.h"
#include "zinc_log.h"

static pthread_mutex_t watched_lock = PTHREAD_MUTEX_INITIALIZER;
static zn_watched_file *watched;

void zn_host_watch(zn_watched_file *entry) {
    pthread_mutex_lock(&watched_lock);
    entry->next = watched;
    watched = entry;
    pthread_mutex_unlock(&watched_lock);
}

void zn_host_unwatch(const zn_watched_file *entry) {
    pthread_mutex_lock(&watched_lock);
    zn_watched_file **link = &watched;
    while (*link && *link != entry) link = &(*link)->next;
    if (*link) *link = entry->next;
    pthread_mutex_unlock(&watched_lock);
}

static void weights_copied(const void *data, uint64_t size) {
    pthread_mutex_lock(&watched_lock);
    for (const zn_watched_file *entry = watched; entry; entry = entry->next)
        zn_gguf_evict(entry->file, data, size);
    pthread_mutex_unlock(&watched_lock);
}

/* A compiler's messages have many lines. */
static void log_line(uint32_t level, const char *text) {
    do {
        size_t length = strcspn(text, "\n");
        zn_log(level, "module", "%.*s", (int)length, text);
        text += length + (text[length] == '\n');
    } while (*text);
}

/* The ABI's progress call names no load, and each thread has at most one under way. */
static _Thread_local const atomic_bool *cancel_flag;

void zn_host_cancel_when(const atomic_bool *flag) {
    cancel_flag = flag;
}

bool zn_host_is_cancelled(void) {
    return cancel_flag && *cancel_flag;
}

static int32_t progress(const char *stage, uint64_t done, uint64_t total) {
    zn_progress(stage, done, total);
    return !zn_host_is_cancelled();
}

static int32_t dequantize(uint32_t type, const void *src, float *dst, uint64_t n) {
    return zn_dequantize(type, src, dst, n);
}

static const void *extension(const char *name) {
    (void)name;
    return NULL;
}

const zn_host zn_host_table = {
    .size = ZN_HOST_SIZE,
    .abi_version = ZN_ABI_VERSION,
    .log = log_line,
    .progress = progress,
    .cache_get = zn_cache_get,
    .cache_put = zn_cache_put,
    .dequantize = dequantize,
    .weights_copied = weights_copied,
    .extension = extension,
};
