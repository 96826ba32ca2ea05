/* residency.c: stand-in residency sets. A change counts only once it is committed, and a set must
 * be empty, ended and off its queue before it goes. STAND_IN_RESIDENCY=0 refuses to make one. */
#include "objects.h"

enum { MOST_BUFFERS = 4096 };

typedef struct residency_set {
    object base;
    buffer *buffers[MOST_BUFFERS];
    size_t count;
    bool changed, requested;
} residency_set;

static size_t index_of(const residency_set *self, const buffer *b) {
    size_t i = 0;
    while (i < self->count && self->buffers[i] != b) i++;
    return i;
}

static void add(residency_set *self, void *selector, object *given) {
    (void)selector;
    REQUIRE(self->count < MOST_BUFFERS, "a residency set is full");
    self->buffers[self->count++] = retain(expect(given, &buffer_class));
    self->changed = true;
}

static void take_out(residency_set *self, void *selector, object *given) {
    (void)selector;
    size_t i = index_of(self, expect(given, &buffer_class));
    REQUIRE(i < self->count, "a buffer is not in the residency set");
    self->buffers[i] = self->buffers[--self->count];
    self->changed = true;
    release(given);
}

static void commit(residency_set *self) {
    self->changed = false;
}

static void request(residency_set *self) {
    self->requested = true;
}

static void end(residency_set *self) {
    self->requested = false;
}

static void destroy(object *given) {
    const residency_set *self = (residency_set *)given;
    REQUIRE(!self->count && !self->changed && !self->requested, "a residency set is still in use");
}

const object_class residency_class = {
    "MTLResidencySet",
    sizeof(residency_set),
    destroy,
    {METHOD("addAllocation:", add), METHOD("removeAllocation:", take_out), METHOD("commit", commit),
     METHOD("requestResidency", request), METHOD("endResidency", end)}};

const object_class residency_descriptor_class = {
    "MTLResidencySetDescriptor", sizeof(object), NULL, {{0}}};

object *new_residency_set(object *device, void *selector, object *descriptor, object **error) {
    (void)device, (void)selector;
    expect(descriptor, &residency_descriptor_class);
    if (setting("RESIDENCY", 1)) return create(&residency_class);
    *error = error_of("no residency set");
    return NULL;
}

bool is_resident(object *set, const buffer *b) {
    const residency_set *self = expect(set, &residency_class);
    return self->requested && !self->changed && index_of(self, b) < self->count;
}
