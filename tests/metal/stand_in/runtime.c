/* runtime.c: a stand-in for the Objective-C runtime and Foundation, on x86-64. It checks that every
 * message has a live receiver that knows it and an autorelease pool, and that no object is left. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "objects.h"

static atomic_int alive;

void misuse(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("Metal stand-in: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    abort();
}

unsigned long setting(const char *name, unsigned long fallback) {
    char variable[64];
    snprintf(variable, sizeof variable, "STAND_IN_%s", name);
    const char *text = getenv(variable);
    return text ? strtoul(text, NULL, 10) : fallback;
}

__attribute__((destructor)) static void check_leaks(void) {
    REQUIRE(alive == 0, "%d objects were never released", alive);
}

/* ---- Ownership ---- */

void *create(const object_class *isa) {
    object *self = calloc(1, isa->bytes);
    REQUIRE(self, "out of memory");
    *self = (object){isa, 1};
    alive++;
    return self;
}

void *retain(void *self) {
    ((object *)self)->references++;
    return self;
}

void release(void *self) {
    object *o = self;
    if (!o || --o->references > 0) return;
    REQUIRE(o->references == 0, "a %s was released too often", o->isa->name);
    if (o->isa->destroy) o->isa->destroy(o);
    alive--;
}

void *expect(void *self, const object_class *isa) {
    const object *o = self;
    REQUIRE(o && o->isa == isa && o->references > 0, "an argument is not a live %s", isa->name);
    return self;
}

typedef struct pool {
    object base;
    struct pool *outer;
    size_t count;
    object **held;
} pool;

static _Thread_local pool *innermost;

void *autorelease(void *self) {
    innermost->held = realloc(innermost->held, (innermost->count + 1) * sizeof(object *));
    REQUIRE(innermost->held, "out of memory");
    return innermost->held[innermost->count++] = self;
}

static pool *begin_pool(pool *self) {
    self->outer = innermost;
    return innermost = self;
}

static void drain(pool *self) {
    REQUIRE(self == innermost, "a pool was drained out of turn, or by another thread");
    for (size_t i = 0; i < self->count; i++) release(self->held[i]);
    free(self->held);
    innermost = self->outer;
    release(self);
}

static const object_class pool_class = {
    "NSAutoreleasePool", sizeof(pool), NULL, {METHOD("init", begin_pool), METHOD("drain", drain)}};

/* ---- Foundation ---- */

typedef struct holder {
    object base;
    char *text;
    object *item;
} holder;

static void destroy_holder(object *self) {
    free(((holder *)self)->text);
    release(((holder *)self)->item);
}

static const char *utf8(const holder *self) {
    return self->text;
}

static unsigned long count(const holder *self) {
    return self->item != NULL;
}

static object *item_at(const holder *self, void *selector, unsigned long index) {
    (void)selector;
    REQUIRE(index < count(self), "an array has no item %lu", index);
    return self->item;
}

static object *describe(const holder *self) {
    return string_of(self->text);
}

static const object_class string_class = {"NSString",
                                          sizeof(holder),
                                          destroy_holder,
                                          {METHOD("UTF8String", utf8)}},
                          error_class = {"NSError",
                                         sizeof(holder),
                                         destroy_holder,
                                         {METHOD("localizedDescription", describe)}},
                          array_class = {
                              "NSArray",
                              sizeof(holder),
                              destroy_holder,
                              {METHOD("count", count), METHOD("objectAtIndex:", item_at)}};

static object *holding(const object_class *isa, const char *text) {
    holder *self = create(isa);
    self->text = strdup(text);
    return autorelease(self);
}

object *string_of(const char *text) {
    return holding(&string_class, text);
}

object *error_of(const char *text) {
    return holding(&error_class, text);
}

const char *text_of(object *string) {
    return utf8(expect(string, &string_class));
}

object *array_of(object *item) {
    holder *self = create(&array_class);
    self->item = item;
    return &self->base;
}

/* ---- Classes ---- */

typedef struct class_object {
    object base;
    const object_class *instances;
} class_object;

static object *allocate(const class_object *self) {
    return create(self->instances);
}

static object *make_string(const class_object *self, void *selector, const char *text,
                           unsigned long encoding) {
    (void)selector;
    REQUIRE(self->instances == &string_class && encoding == 4, "a string is not made from UTF-8");
    return string_of(text);
}

static const object_class metaclass = {
    "class",
    0,
    NULL,
    {METHOD("alloc", allocate), METHOD("stringWithCString:encoding:", make_string)}};

static class_object classes[] = {{{&metaclass, 1}, &pool_class},
                                 {{&metaclass, 1}, &string_class},
                                 {{&metaclass, 1}, &options_class},
                                 {{&metaclass, 1}, &residency_descriptor_class},
                                 {{&metaclass, 1}, &descriptor_class}};

void *objc_lookUpClass(const char *name) {
    for (size_t i = 0; i < sizeof classes / sizeof *classes; i++)
        if (strcmp(classes[i].instances->name, name) == 0) return &classes[i];
    return NULL;
}

const char *sel_registerName(const char *name) {
    return name;
}

/* ---- Messages ---- */

static const method *find_in(const method *m, const char *selector) {
    while (m->selector && strcmp(m->selector, selector) != 0) m++;
    bool too_new = setting("MACOS", 15) < 15 && strncmp(selector, "setMath", 7) == 0;
    return m->selector && !too_new ? m : NULL;
}

static bool responds(const object *self, void *selector, const char *asked) {
    (void)selector;
    return find_in(self->isa->methods, asked);
}

static void *itself(void *self) {
    return self;
}

/* Not static, since the assembly names it. */
__attribute__((visibility("hidden"))) void (*find_method(const object *self,
                                                         const char *selector))(void) {
    static const method common[] = {METHOD("init", itself),
                                    METHOD("retain", retain),
                                    METHOD("release", release),
                                    METHOD("respondsToSelector:", responds),
                                    {0}};
    const char *name = self->isa->name;
    REQUIRE(self->references > 0, "%s was sent to a %s that is gone", selector, name);
    REQUIRE(innermost || self == &classes[0].base || self->isa == &pool_class,
            "%s was sent to a %s with no autorelease pool", selector, name);
    const method *m = find_in(self->isa->methods, selector);
    if (!m) m = find_in(common, selector);
    REQUIRE(m, "a %s does not know %s", name, selector);
    return m->function;
}

/* As Apple's: it jumps to the method with the arguments as they are, and gives 0 for nil. No method
 * here takes a floating-point argument. */
__asm__(".text\n"
        ".globl objc_msgSend\n"
        ".type objc_msgSend, @function\n"
        "objc_msgSend:\n"
        "    test %rdi, %rdi\n"
        "    jz 1f\n"
        "    push %rdi; push %rsi; push %rdx; push %rcx; push %r8; push %r9; push %rax\n"
        "    call find_method\n"
        "    pop %r9; pop %r9; pop %r8; pop %rcx; pop %rdx; pop %rsi; pop %rdi\n"
        "    jmp *%rax\n"
        "1:  xor %eax, %eax\n"
        "    xorps %xmm0, %xmm0\n"
        "    ret\n");
