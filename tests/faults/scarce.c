/* scarce.c: preloaded into zinc, it refuses one request for memory or a thread in each process: the
 * first from a site that no earlier process has had refused. So running a command until nothing is
 * refused tries every site that it reaches.
 *
 * SCARCE_SITES     the file that lists the refused sites, as return addresses for addr2line
 * SCARCE_DEPTH     a site is this many frames of zinc and its modules; libraries' are not counted
 * SCARCE_THROUGH   unless they have this in their name
 * SCARCE_EACH      a request's number is part of its site, so that the Nth is refused for every N
 * SCARCE_CALLER    only requests made directly by the library with this in its name are refused
 * SCARCE_FOR_GOOD  every later request is refused too
 *
 * At exit it names each block that zinc's own code, or that library, has not freed. */
#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MAX_FRAMES = 64, SITE_BYTES = 4096, SLOTS = 1 << 18 };

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): glibc's own names */
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *block, size_t size);
void *__libc_memalign(size_t alignment, size_t size);
void __libc_free(void *block);
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local bool inside __attribute__((tls_model("initial-exec")));
static int sites_fd = -1;
static long depth;
static const char *only_caller, *counted_library;
static bool each, for_good, has_refused;
static long n_requests;
static uint64_t tried[SLOTS];
static struct {
    void *block, *caller; /* a freed block keeps its slot, with no caller */
} held[SLOTS];

/* ---- Sites ---- */

static const struct link_map *object_at(void *address) {
    struct dl_find_object found;
    return _dl_find_object(address, &found) == 0 ? found.dlfo_link_map : NULL;
}

static bool is_zinc(const struct link_map *object) {
    return object && (!*object->l_name || strstr(object->l_name, "/libzinc_"));
}

static bool is_named(const struct link_map *object, const char *name) {
    return object && name && strstr(object->l_name, name);
}

static int name_frame(void *address, char *text, size_t size) {
    const struct link_map *object = object_at(address);
    const char *slash = object ? strrchr(object->l_name, '/') : NULL;
    return snprintf(text, size, "%.40s+%#zx ", slash ? slash + 1 : "zinc",
                    (size_t)address - (object ? object->l_addr : 0) - 1);
}

/* Returns its length, which is 0 if zinc is not behind the request. */
static size_t name_site(char site[SITE_BYTES]) {
    void *frames[MAX_FRAMES];
    int n_frames = backtrace(frames, MAX_FRAMES);
    size_t length = 0;
    for (int i = 0, taken = 0; i < n_frames && taken < depth; i++) {
        const struct link_map *object = object_at(frames[i]);
        /* What the loader does for dlopen includes other libraries' constructors. */
        if (object && !length && strstr(object->l_name, "/ld-")) return 0;
        if (!is_zinc(object) && !is_named(object, counted_library)) continue;
        /* The allocator that zinc gives jansson is no site of its own. */
        if (!length && is_zinc(object) && i + 1 < n_frames &&
            is_named(object_at(frames[i + 1]), "libjansson"))
            continue;
        length += name_frame(frames[i], site + length, SITE_BYTES - length);
        taken++;
    }
    return length;
}

/* False if it was there already. */
static bool add_site(const char *site, size_t length) {
    uint64_t hash = 1;
    for (size_t i = 0; i < length; i++) hash = (hash ^ (uint8_t)site[i]) * 0x100000001b3;
    size_t slot = (hash >> 20) % SLOTS;
    while (tried[slot] && tried[slot] != hash) slot = (slot + 1) % SLOTS;
    bool is_new = !tried[slot];
    tried[slot] = hash;
    return is_new;
}

static bool refuses(void *caller) {
    if (sites_fd < 0 || inside || (has_refused && !for_good)) return false;
    if (only_caller && !is_named(object_at(caller), only_caller)) return false;
    inside = true;
    char site[SITE_BYTES];
    size_t length = name_site(site);
    pthread_mutex_lock(&lock);
    if (each && length)
        length += snprintf(site + length, SITE_BYTES - length, "#%ld", ++n_requests);
    bool refused = length && (has_refused ? for_good : add_site(site, length));
    if (refused && !has_refused) {
        site[length] = '\n';
        has_refused = write(sites_fd, site, length + 1) > 0;
    }
    pthread_mutex_unlock(&lock);
    inside = false;
    if (refused) errno = ENOMEM;
    return refused;
}

__attribute__((constructor)) static void begin(void) {
    const char *path = getenv("SCARCE_SITES"), *frames = getenv("SCARCE_DEPTH");
    FILE *file = path ? fopen(path, "re") : NULL;
    if (!file) return;
    char site[SITE_BYTES];
    while (fgets(site, sizeof site, file)) add_site(site, strlen(site) - 1);
    fclose(file);
    depth = frames ? strtol(frames, NULL, 10) : 1;
    only_caller = getenv("SCARCE_CALLER");
    counted_library = getenv("SCARCE_THROUGH");
    each = getenv("SCARCE_EACH") != NULL;
    for_good = getenv("SCARCE_FOR_GOOD") != NULL;
    name_site(site); /* loads the unwinder */
    sites_fd = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
}

/* ---- Blocks ---- */

/* With no caller, it forgets the block. */
static void *note(void *block, void *caller) {
    const struct link_map *object = caller && sites_fd >= 0 ? object_at(caller) : NULL;
    if (!block || (caller && !is_zinc(object) && !is_named(object, only_caller))) return block;
    pthread_mutex_lock(&lock);
    size_t slot = (uintptr_t)block / 16 % 4093 * 16;
    while (held[slot].block && held[slot].block != block) slot = (slot + 1) % SLOTS;
    if (caller) held[slot].block = block;
    if (held[slot].block) held[slot].caller = caller;
    pthread_mutex_unlock(&lock);
    return block;
}

__attribute__((destructor)) static void end(void) {
    inside = true;
    for (size_t slot = 0; slot < SLOTS; slot++) {
        char frame[64];
        if (held[slot].caller && name_frame(held[slot].caller, frame, sizeof frame))
            dprintf(STDERR_FILENO, "scarce: leaked a block from %s\n", frame);
    }
}

/* ---- What is replaced ---- */

#define CALLER __builtin_return_address(0)

void *malloc(size_t size) {
    return refuses(CALLER) ? NULL : note(__libc_malloc(size), CALLER);
}

void *calloc(size_t count, size_t size) {
    return refuses(CALLER) ? NULL : note(__libc_calloc(count, size), CALLER);
}

void *realloc(void *block, size_t size) {
    return refuses(CALLER) ? NULL : note(__libc_realloc(note(block, NULL), size), CALLER);
}

void *aligned_alloc(size_t alignment, size_t size) {
    return refuses(CALLER) ? NULL : note(__libc_memalign(alignment, size), CALLER);
}

int posix_memalign(void **out, size_t alignment, size_t size) {
    void *block = refuses(CALLER) ? NULL : note(__libc_memalign(alignment, size), CALLER);
    if (block) *out = block;
    return block ? 0 : ENOMEM;
}

void free(void *block) {
    __libc_free(note(block, NULL));
}

void *mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset) {
    if (refuses(CALLER)) return MAP_FAILED;
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): what the system returns */
    return (void *)syscall(SYS_mmap, address, size, protection, flags, fd, offset);
}

/* A thread's stack is memory too. */
int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                   void *argument) {
    if (refuses(CALLER)) return EAGAIN;
    typedef int creator(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);
    return ((creator *)dlsym(RTLD_NEXT, "pthread_create"))(thread, attributes, run, argument);
}
