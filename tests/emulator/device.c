/* device.c: the stand-in GPU's memory, modules, launches and events. */
#include "device.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { INVALID_IMAGE = 200 };

/* That many bytes before an allocation hold its size. */
enum { ALIGNMENT = 256 };

typedef struct lazy_stream {
    bool is_lazy;
    work *waiting;
    size_t count;
} lazy_stream;

typedef struct event {
    lazy_stream *waits_in; /* or NULL */
    bool timing;
    uint64_t microseconds; /* 0 until it is recorded */
} event;

size_t emulated_allocated;
int emulated_sticky_error;
static uint64_t microseconds = 1;

long emulated_setting(const char *name, long fallback) {
    const char *text = getenv(name);
    return text ? strtol(text, NULL, 10) : fallback;
}

static void *at(uint64_t address) {
    return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr): what a driver does */
}

#pragma GCC diagnostic ignored "-Wunused-parameter"

/* ---- Devices ---- */

int emulated_init(unsigned flags) {
    return emulated_setting("EMULATED_DEVICES", 1) ? 0 : ZN_RUNTIME_NO_DEVICE;
}
int emulated_get_version(int *version) {
    *version = emulated_version;
    return 0;
}
int emulated_count_devices(int *count) {
    *count = (int)emulated_setting("EMULATED_DEVICES", 1);
    return 0;
}
int emulated_get_device(int *device, int index) {
    *device = index;
    return 0;
}
int emulated_get_name(char *name, int size, int device) {
    snprintf(name, size, "Emulated GPU %d", device);
    return 0;
}
int emulated_get_bus_id(char *id, int size, int device) {
    snprintf(id, size, "emulated:%d", device);
    return 0;
}

int emulated_total_memory(size_t *bytes, int device) {
    *bytes = (size_t)emulated_setting("EMULATED_MIB", 8192) << 20;
    return 0;
}

/* ---- Streams ---- */

int emulated_create_stream(void **out, unsigned flags, int priority) {
    lazy_stream *made = *out = calloc(1, sizeof *made);
    if (made) made->is_lazy = priority < 0;
    return made ? 0 : ZN_RUNTIME_NO_MEMORY;
}

int emulated_queue(work *w, void *stream) {
    lazy_stream *s = stream;
    if (w->event) ((event *)w->event)->waits_in = s->is_lazy ? s : NULL;
    if (!s->is_lazy) {
        emulated_run(w);
        return 0;
    }
    work *grown = realloc(s->waiting, (s->count + 1) * sizeof *grown);
    if (!grown) return ZN_RUNTIME_NO_MEMORY;
    s->waiting = grown;
    grown[s->count++] = *w;
    return 0;
}

static int reach(event *e) {
    lazy_stream *s = e->waits_in;
    size_t end = s ? s->count : 0;
    while (end > 0 && s->waiting[end - 1].event != e) end--;
    for (size_t i = 0; i < end; i++) emulated_run(&s->waiting[i]);
    if (end > 0) memmove(s->waiting, s->waiting + end, (s->count -= end) * sizeof *s->waiting);
    e->waits_in = NULL;
    return emulated_sticky_error;
}

int emulated_follow_event(void *stream, void *followed, unsigned flags) {
    return reach(followed);
}
int emulated_destroy_stream(void *stream) {
    free(((lazy_stream *)stream)->waiting);
    free(stream);
    return 0;
}

/* ---- Memory ---- */

int emulated_free_memory(size_t *free_bytes, size_t *total) {
    emulated_total_memory(total, 0);
    size_t used = emulated_allocated + ((size_t)emulated_setting("EMULATED_BUSY_MIB", 0) << 20);
    *free_bytes = *total > used ? *total - used : 0;
    return 0;
}

int emulated_allocate(uint64_t *address, size_t bytes) {
    size_t free_bytes, total;
    emulated_free_memory(&free_bytes, &total);
    void *memory = NULL;
    if (bytes > free_bytes || posix_memalign(&memory, ALIGNMENT, ALIGNMENT + bytes))
        return ZN_RUNTIME_NO_MEMORY;
    *(size_t *)memory = bytes;
    emulated_allocated += bytes;
    *address = (uintptr_t)memory + ALIGNMENT;
    memset(at(*address), 0xff, bytes);
    return 0;
}

int emulated_release(uint64_t address) {
    size_t *start = at(address - ALIGNMENT);
    emulated_allocated -= *start;
    free(start);
    return 0;
}

int emulated_allocate_host(void **memory, size_t bytes, unsigned flags) {
    *memory = malloc(bytes);
    return *memory ? 0 : ZN_RUNTIME_NO_MEMORY;
}
int emulated_release_host(void *memory) {
    free(memory);
    return 0;
}
int emulated_pin(void *memory, size_t bytes, unsigned flags) {
    static long count;
    return count++ >= emulated_setting("EMULATED_PINS", LONG_MAX) ? ZN_RUNTIME_NO_MEMORY : 0;
}
int emulated_unpin(void *memory) {
    return 0;
}
int emulated_upload(uint64_t dst, const void *src, size_t bytes, void *stream) {
    return emulated_queue(&(work){.dst = at(dst), .src = src, .bytes = bytes}, stream);
}
int emulated_download(void *dst, uint64_t src, size_t bytes, void *stream) {
    memcpy(dst, at(src), bytes);
    return 0;
}
int emulated_copy(uint64_t dst, uint64_t src, size_t bytes, void *stream) {
    memcpy(at(dst), at(src), bytes);
    return 0;
}
int emulated_fill(uint64_t dst, unsigned char value, size_t bytes, void *stream) {
    memset(at(dst), value, bytes);
    return 0;
}

/* ---- Kernels ---- */

static void *open_library(const void *bytes, size_t size) {
    char path[EMULATOR_PATH_BYTES];
    emulator_temporary(path);
    int fd = mkstemp(path);
    if (fd < 0) return NULL;
    void *library = write(fd, bytes, size) == (ssize_t)size ? dlopen(path, RTLD_NOW) : NULL;
    close(fd);
    unlink(path);
    return library;
}

int emulated_load_module(void **module, const void *image) {
    kernel *k = *module = calloc(1, sizeof *k);
    if (!k) return ZN_RUNTIME_NO_MEMORY;
    k->shared_limit = emulated_unasked_shared_bytes();
    if (memcmp(image, "\177ELF", 4) == 0) return 0;
    const emulated_image *header = image;
    if (memcmp(header->magic, EMULATOR_MAGIC, sizeof header->magic) != 0) return INVALID_IMAGE;
    k->library = open_library(header + 1, header->bytes);
    if (!k->library) return INVALID_IMAGE;
    k->entry = (emulated_function *)dlsym(k->library, "emulated_entry");
    k->n_arguments = *(const int *)dlsym(k->library, "emulated_argument_count");
    return 0;
}

int emulated_unload_module(void *module) {
    kernel *k = module;
    if (k->library) dlclose(k->library);
    free(k);
    return 0;
}

int emulated_get_function(void **function, void *module, const char *name) {
    *function = module;
    return 0;
}

int emulated_prepare(work *w, void **arguments) {
    const uint32_t *grid = w->grid;
    if (!grid[0] || !grid[1] || !grid[2] || grid[1] > 65535 || grid[2] > 65535 ||
        w->threads > 1024 || w->threads % 32 || w->shared_bytes > w->kernel->shared_limit)
        return INVALID_VALUE;
    for (int i = 0; i < w->kernel->n_arguments; i++)
        memcpy(&w->arguments[i], arguments[i], sizeof(uint64_t));
    return 0;
}

void emulated_run(work *w) {
    if (w->event) {
        ((event *)w->event)->microseconds = microseconds;
        return;
    }
    if (!w->kernel) {
        memcpy(w->dst, w->src, w->bytes);
        return;
    }
    microseconds += (uint64_t)w->grid[0] * w->grid[1] * w->grid[2];
    if (w->threads == emulated_setting("EMULATED_SLOW_THREADS", 0)) usleep(1000);
    void *arguments[MAX_ARGUMENTS];
    for (size_t i = 0; i < MAX_ARGUMENTS; i++) arguments[i] = &w->arguments[i];
    if (w->kernel->entry && !emulated_sticky_error &&
        emulate_grid(w->kernel->entry, arguments, w->grid, w->threads, w->shared_bytes))
        emulated_sticky_error = LAUNCH_FAILED;
}

/* ---- Events ---- */

int emulated_create_event(void **out, unsigned flags) {
    event *made = *out = calloc(1, sizeof *made);
    if (made) made->timing = !(flags & ZN_EVENT_UNTIMED);
    return made ? 0 : ZN_RUNTIME_NO_MEMORY;
}
int emulated_record_event(void *recorded, void *stream) {
    return emulated_queue(&(work){.event = recorded}, stream);
}
int emulated_time_between(float *milliseconds, void *start, void *end) {
    const event *a = start, *b = end;
    *milliseconds = (float)(b->microseconds - a->microseconds) / 1000;
    return a->timing && b->timing && a->microseconds && b->microseconds ? 0 : INVALID_VALUE;
}
int emulated_query_event(void *awaited) {
    return reach(awaited);
}
int emulated_await_event(void *awaited) {
    return reach(awaited);
}
int emulated_destroy_event(void *unwanted) {
    free(unwanted);
    return 0;
}

#define EXPORT(name, cuda, hip, parameters)                        \
    int cuda parameters __attribute__((alias("emulated_" #name))); \
    int hip parameters __attribute__((alias("emulated_" #name)));
ZN_RUNTIME_FUNCTIONS(EXPORT)
