/* queue.c: stand-in queues, command buffers and encoders. It is as awkward as Metal may be: nothing
 * runs until it is waited for or polled twice; commands of one encoder run backwards unless a
 * barrier parts them; and kernels fault on a buffer that their encoder does not use.
 * STAND_IN_FAILS=N fails the Nth command buffer that has launches. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#include "objects.h"

enum { NOT_ENQUEUED = 0, COMMITTED = 2, COMPLETED = 4, FAILED = 5 };
enum { MOST_UNFINISHED = 64 };

typedef struct command {
    enum { COPY, FILL, LAUNCH, BARRIER, USE, END } kind;
    buffer *to, *from; /* not retained, so a buffer that is released too soon is caught */
    size_t to_offset, from_offset, bytes;
    unsigned long value; /* the filler or the usage */
    object *pipeline;
    void *arguments;
    size3 grid, threads;
} command;

typedef struct command_buffer {
    object base;
    struct queue *queue;
    struct command_buffer *next; /* in the queue */
    command *commands;
    size_t count;
    unsigned long status;
    bool encoding, polled, launches;
    double start, end;
} command_buffer;

typedef struct queue {
    object base;
    command_buffer *first;
    unsigned unfinished;
    object *residency;
} queue;

typedef struct encoder {
    object base;
    command_buffer *owner; /* NULL once it has ended */
    object *pipeline;
    size_t argument_bytes;
    char arguments[256];
} encoder;

/* ---- Running ---- */

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return (double)t.tv_sec + (double)t.tv_nsec * 1e-9;
}

static void run_command(const command *c) {
    if (c->kind == LAUNCH) run_kernel(c->pipeline, c->arguments, c->grid, c->threads);
    if (c->kind != COPY && c->kind != FILL) return;
    char *to = ((buffer *)expect(c->to, &buffer_class))->contents + c->to_offset;
    if (c->kind == FILL)
        memset(to, (int)c->value, c->bytes);
    else
        memcpy(to, ((buffer *)expect(c->from, &buffer_class))->contents + c->from_offset, c->bytes);
}

static void make_resident(const command *first, bool resident) {
    for (const command *c = first; c->kind != END; c++) {
        if (c->kind != USE) continue;
        const buffer *b = expect(c->to, &buffer_class);
        int access = (c->value & 1 ? PROT_READ : 0) | (c->value & 2 ? PROT_WRITE : 0);
        mprotect(b->gpu_view, b->mapped_bytes, resident ? access : PROT_NONE);
    }
}

/* Returns the start of the next encoder's commands. */
static const command *run_encoder(const command *first) {
    make_resident(first, true);
    const command *c = first;
    for (const command *ran = first;; c++) {
        if (c->kind != BARRIER && c->kind != END) continue;
        for (const command *last = c; last > ran;) run_command(--last);
        ran = c;
        if (c->kind == END) break;
    }
    make_resident(first, false);
    return c + 1;
}

static void run_until(command_buffer *last) {
    static unsigned long with_launches;
    queue *q = last->queue;
    while (last->status == COMMITTED) {
        command_buffer *b = q->first;
        bool fails = b->launches && ++with_launches == setting("FAILS", 0);
        b->start = now();
        for (const command *c = b->commands; !fails && c < b->commands + b->count;)
            c = run_encoder(c);
        b->end = now();
        b->status = fails ? FAILED : COMPLETED;
        q->first = b->next;
        q->unfinished--;
        release(b);
    }
}

/* ---- Encoders ---- */

static void append(encoder *self, command c) {
    command_buffer *b = self->owner;
    REQUIRE(b, "an encoder was used after it ended");
    b->commands = realloc(b->commands, (b->count + 1) * sizeof c);
    REQUIRE(b->commands, "out of memory");
    b->commands[b->count++] = c;
}

static void end_encoding(encoder *self) {
    append(self, (command){.kind = END});
    self->owner->encoding = false;
    self->owner = NULL;
}

static void destroy_encoder(object *self) {
    REQUIRE(!((encoder *)self)->owner, "an encoder was released before it ended");
}

/* macOS wants multiples of four. */
static buffer *checked(object *given, size_t offset, size_t bytes) {
    buffer *b = expect(given, &buffer_class);
    REQUIRE(bytes > 0 && (offset | bytes) % 4 == 0 && offset + bytes <= b->bytes && !b->wrapped,
            "cannot blit %zu bytes at %zu of %zu", bytes, offset, b->bytes);
    return b;
}

static void copy(encoder *self, void *selector, object *from, unsigned long from_offset, object *to,
                 unsigned long to_offset, unsigned long bytes) {
    (void)selector;
    append(self, (command){COPY, checked(to, to_offset, bytes), checked(from, from_offset, bytes),
                           to_offset, from_offset, .bytes = bytes});
}

typedef struct range {
    unsigned long location, length;
} range;

static void fill(encoder *self, void *selector, object *to, range r, uint8_t value) {
    (void)selector;
    append(self, (command){FILL, checked(to, r.location, r.length), .to_offset = r.location,
                           .bytes = r.length, .value = value});
}

static const object_class blit_class = {
    "MTLBlitCommandEncoder",
    sizeof(encoder),
    destroy_encoder,
    {METHOD("endEncoding", end_encoding), METHOD("fillBuffer:range:value:", fill),
     METHOD("copyFromBuffer:sourceOffset:toBuffer:destinationOffset:size:", copy)}};

static void set_pipeline(encoder *self, void *selector, object *pipeline) {
    (void)selector;
    self->pipeline = expect(pipeline, &pipeline_class);
}

static void set_bytes(encoder *self, void *selector, const void *bytes, unsigned long length,
                      unsigned long index) {
    (void)selector;
    REQUIRE(index == 0 && length <= sizeof self->arguments, "no kernel takes those bytes");
    memcpy(self->arguments, bytes, self->argument_bytes = length);
}

static void use(encoder *self, void *selector, object *resource, unsigned long usage) {
    (void)selector;
    buffer *b = expect(resource, &buffer_class);
    REQUIRE(usage == 1 || !b->wrapped, "a mapped file cannot be written");
    object *set = self->owner->queue->residency;
    REQUIRE(set ? is_resident(set, b) : !setting("RESIDENCY", 1), "a buffer is not kept resident");
    append(self, (command){USE, b, .value = usage});
}

static void barrier(encoder *self, void *selector, unsigned long scope) {
    (void)selector;
    if (scope & 1) append(self, (command){.kind = BARRIER});
}

static void dispatch(encoder *self, void *selector, size3 grid, size3 threads) {
    (void)selector;
    check_launch(self->pipeline, self->argument_bytes, grid, threads);
    void *arguments = malloc(sizeof self->arguments);
    REQUIRE(arguments, "out of memory");
    memcpy(arguments, self->arguments, sizeof self->arguments);
    append(self, (command){LAUNCH, .pipeline = retain(self->pipeline), .arguments = arguments,
                           .grid = grid, .threads = threads});
    self->owner->launches = true;
}

static const object_class compute_class = {
    "MTLComputeCommandEncoder",
    sizeof(encoder),
    destroy_encoder,
    {METHOD("endEncoding", end_encoding), METHOD("setComputePipelineState:", set_pipeline),
     METHOD("setBytes:length:atIndex:", set_bytes), METHOD("useResource:usage:", use),
     METHOD("memoryBarrierWithScope:", barrier),
     METHOD("dispatchThreadgroups:threadsPerThreadgroup:", dispatch)}};

/* ---- Command buffers ---- */

static encoder *begin_encoding(command_buffer *self, const object_class *isa) {
    REQUIRE(self->status == NOT_ENQUEUED && !self->encoding,
            "a command buffer takes no encoder now");
    encoder *e = autorelease(create(isa));
    e->owner = self;
    self->encoding = true;
    return e;
}

static encoder *blit_encoder(command_buffer *self) {
    return begin_encoding(self, &blit_class);
}

static encoder *compute_encoder(command_buffer *self, void *selector, unsigned long type) {
    (void)selector;
    REQUIRE(type == 1, "only concurrent encoders take barriers");
    return begin_encoding(self, &compute_class);
}

static void commit(command_buffer *self) {
    REQUIRE(self->status == NOT_ENQUEUED && !self->encoding,
            "a command buffer cannot be committed now");
    command_buffer **link = &self->queue->first;
    while (*link) link = &(*link)->next;
    *link = retain(self);
    self->status = COMMITTED;
}

static void wait_for(command_buffer *self) {
    REQUIRE(self->status != NOT_ENQUEUED, "a wait would never end");
    run_until(self);
}

static unsigned long status(command_buffer *self) {
    if (self->polled) run_until(self);
    self->polled = true;
    return self->status;
}

static object *error(const command_buffer *self) {
    return self->status == FAILED ? error_of("Caused GPU Hang Error") : NULL;
}

static double start_time(const command_buffer *self) {
    return self->start;
}

static double end_time(const command_buffer *self) {
    return self->end;
}

static void destroy_commands(object *self) {
    command_buffer *b = (command_buffer *)self;
    for (size_t i = 0; i < b->count; i++) {
        release(b->commands[i].pipeline);
        free(b->commands[i].arguments);
    }
    free(b->commands);
    release(b->queue);
}

static const object_class command_buffer_class = {
    "MTLCommandBuffer",
    sizeof(command_buffer),
    destroy_commands,
    {METHOD("blitCommandEncoder", blit_encoder),
     METHOD("computeCommandEncoderWithDispatchType:", compute_encoder), METHOD("commit", commit),
     METHOD("waitUntilCompleted", wait_for), METHOD("status", status), METHOD("error", error),
     METHOD("GPUStartTime", start_time), METHOD("GPUEndTime", end_time)}};

static command_buffer *next_buffer(queue *self) {
    REQUIRE(self->unfinished++ < MOST_UNFINISHED, "the queue would block");
    command_buffer *b = autorelease(create(&command_buffer_class));
    b->queue = retain(self);
    return b;
}

static void add_set(queue *self, void *selector, object *set) {
    (void)selector;
    REQUIRE(!self->residency, "this queue takes one residency set");
    self->residency = retain(expect(set, &residency_class));
}

static void remove_set(queue *self, void *selector, object *set) {
    (void)selector;
    REQUIRE(set && set == self->residency, "that residency set is not the queue's");
    release(set);
    self->residency = NULL;
}

const object_class queue_class = {"MTLCommandQueue",
                                  sizeof(queue),
                                  NULL,
                                  {METHOD("commandBuffer", next_buffer),
                                   METHOD("addResidencySet:", add_set),
                                   METHOD("removeResidencySet:", remove_set)}};
