/* device.c: a stand-in Metal device and its buffers. Settings, each from STAND_IN_NAME:
 * FAMILY is the last GPU family that it supports; LARGEST_BUFFER and WORKING_SET are in bytes;
 * WRAPS=0 refuses to wrap the host's memory; REPORT=1 prints the size of each buffer, and the
 * watchdog's setting. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "objects.h"

enum { TRACKED_AND_SHARED = 512 };

static atomic_ulong allocated_bytes;

static size_t page_bytes(void) {
    return (size_t)sysconf(_SC_PAGESIZE);
}

static unsigned long largest_buffer(void) {
    return setting("LARGEST_BUFFER", 1UL << 32);
}

static void destroy_buffer(object *self) {
    buffer *b = (buffer *)self;
    munmap(b->gpu_view - page_bytes(), b->mapped_bytes + 2 * page_bytes());
    if (!b->wrapped) munmap(b->contents, b->mapped_bytes);
    allocated_bytes -= b->bytes;
}

static void *contents(const buffer *self) {
    return self->contents;
}

static uint64_t gpu_address(const buffer *self) {
    return (uintptr_t)self->gpu_view;
}

const object_class buffer_class = {
    "MTLBuffer",
    sizeof(buffer),
    destroy_buffer,
    {METHOD("contents", contents), METHOD("gpuAddress", gpu_address)}};

/* The GPU's view has a guard page at each end. */
static buffer *make_buffer(size_t bytes, unsigned long options, const char *kind) {
    REQUIRE(bytes > 0 && bytes <= largest_buffer(), "a buffer cannot have %zu bytes", bytes);
    REQUIRE(options == TRACKED_AND_SHARED, "nothing would order the uses of that buffer");
    if (setting("REPORT", 0)) fprintf(stderr, "Metal stand-in %s %zu bytes\n", kind, bytes);
    buffer *b = create(&buffer_class);
    b->bytes = bytes;
    b->mapped_bytes = (bytes + page_bytes() - 1) / page_bytes() * page_bytes();
    char *room = mmap(NULL, b->mapped_bytes + 2 * page_bytes(), PROT_NONE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    int file = memfd_create("buffer", MFD_CLOEXEC);
    REQUIRE(room != MAP_FAILED && ftruncate(file, (off_t)b->mapped_bytes) == 0, "out of memory");
    b->gpu_view =
        mmap(room + page_bytes(), b->mapped_bytes, PROT_NONE, MAP_SHARED | MAP_FIXED, file, 0);
    b->contents = mmap(NULL, b->mapped_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    REQUIRE(b->gpu_view != MAP_FAILED && b->contents != MAP_FAILED, "out of memory");
    close(file);
    allocated_bytes += bytes;
    return b;
}

static buffer *new_buffer(object *self, void *selector, unsigned long bytes,
                          unsigned long options) {
    (void)self, (void)selector;
    buffer *b = make_buffer(bytes, options, "allocated");
    memset(b->contents, 0xff, b->mapped_bytes); /* NaN, as a half and as a float */
    return b;
}

/* The GPU's view is a snapshot, since private memory cannot be mapped twice. */
static buffer *wrap_buffer(object *self, void *selector, char *memory, unsigned long bytes,
                           unsigned long options, void *deallocator) {
    (void)self, (void)selector;
    REQUIRE((uintptr_t)memory % page_bytes() == 0 && bytes % page_bytes() == 0 && !deallocator,
            "only whole pages can be wrapped");
    if (!setting("WRAPS", 1)) return NULL;
    buffer *b = make_buffer(bytes, options, "wrapped");
    memcpy(b->contents, memory, bytes);
    munmap(b->contents, bytes);
    b->contents = memory;
    b->wrapped = true;
    return b;
}

static object *name(void) {
    return string_of("Stand-in for an Apple GPU");
}

static bool supports_family(object *self, void *selector, long family) {
    (void)self, (void)selector;
    return family > 1000 && family <= (long)setting("FAMILY", 1007);
}

static uint64_t working_set(void) {
    return setting("WORKING_SET", 1UL << 33);
}

static unsigned long allocated(void) {
    return allocated_bytes;
}

static unsigned long most_shared(void) {
    return 32768;
}

static object *new_queue(void) {
    return create(&queue_class);
}

static const object_class device_class = {
    "MTLDevice",
    sizeof(object),
    NULL,
    {METHOD("name", name), METHOD("supportsFamily:", supports_family),
     METHOD("recommendedMaxWorkingSetSize", working_set), METHOD("currentAllocatedSize", allocated),
     METHOD("maxBufferLength", largest_buffer), METHOD("maxThreadgroupMemoryLength", most_shared),
     METHOD("newCommandQueue", new_queue), METHOD("newBufferWithLength:options:", new_buffer),
     METHOD("newBufferWithBytesNoCopy:length:options:deallocator:", wrap_buffer),
     METHOD("newResidencySetWithDescriptor:error:", new_residency_set),
     METHOD("newLibraryWithSource:options:error:", new_library),
     METHOD("newComputePipelineStateWithDescriptor:options:reflection:error:", new_pipeline)}};

object *MTLCopyAllDevices(void) {
    const char *relaxed = getenv("AGX_RELAX_CDM_CTXSTORE_TIMEOUT");
    if (setting("REPORT", 0))
        fprintf(stderr, "Metal stand-in's watchdog is relaxed: %s\n", relaxed ? relaxed : "unset");
    return array_of(create(&device_class));
}
