/* objects.h: the objects of the stand-in for Metal. Nothing here includes the module's headers, so
 * a wrong selector or type there is not repeated here. Any misuse ends the process with a message.
 */
#ifndef STAND_IN_OBJECTS_H
#define STAND_IN_OBJECTS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct method {
    const char *selector;
    void (*function)(void);
} method;

#define METHOD(selector, function) \
    { selector, (void (*)(void))(function) }

typedef struct object object;

typedef struct object_class {
    const char *name;
    size_t bytes;
    void (*destroy)(object *); /* or NULL */
    method methods[16];
} object_class;

/* Every object starts with this. Its memory is never reused, so a late message is caught. */
struct object {
    const object_class *isa;
    atomic_int references;
};

/* ---- runtime.c ---- */

__attribute__((format(printf, 1, 2))) _Noreturn void misuse(const char *format, ...);
#define REQUIRE(condition, ...) ((condition) ? (void)0 : misuse(__VA_ARGS__))

/* A number from the environment variable STAND_IN_name. */
unsigned long setting(const char *name, unsigned long fallback);

void *create(const object_class *isa);
void *retain(void *self);
void release(void *self); /* accepts NULL */
void *autorelease(void *self);
/* Returns an argument, once it is known to be a live object of that class. */
void *expect(void *self, const object_class *isa);

/* These three are autoreleased. */
object *string_of(const char *text);
object *error_of(const char *text);
const char *text_of(object *string);
/* The caller owns the result, which owns the item. */
object *array_of(object *item);

/* ---- device.c ---- */

/* The GPU has a view of its own, which it can reach only while an encoder uses the buffer. */
typedef struct buffer {
    object base;
    char *contents, *gpu_view;
    size_t bytes, mapped_bytes;
    bool wrapped;
} buffer;

extern const object_class buffer_class;

/* ---- kernels.c ---- */

typedef struct size3 {
    unsigned long x, y, z;
} size3;

extern const object_class options_class, descriptor_class, pipeline_class;

object *new_library(object *device, void *selector, object *source, object *options,
                    object **error);
object *new_pipeline(object *device, void *selector, object *descriptor, unsigned long options,
                     object **reflection, object **error);
void check_launch(object *pipeline, size_t argument_bytes, size3 grid, size3 threads);
void run_kernel(object *pipeline, const void *arguments, size3 grid, size3 threads);

/* ---- residency.c ---- */

extern const object_class residency_class, residency_descriptor_class;

object *new_residency_set(object *device, void *selector, object *descriptor, object **error);
bool is_resident(object *set, const buffer *b);

/* ---- queue.c ---- */

extern const object_class queue_class;

#endif
