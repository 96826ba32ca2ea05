/* api.h: Metal from plain C, through the Objective-C runtime.
 * Ownership: the caller owns what `alloc` and the new_ and wrap_ methods return. Anything else
 * lasts until the thread's innermost pool is drained, and every message needs such a pool.
 * Threads: any, once zn_mtl_api_open has succeeded. */
#ifndef ZN_MTL_API_H
#define ZN_MTL_API_H

#include "zinc_gpu.h"

typedef struct objc_object *id;
typedef struct objc_selector *SEL;
typedef bool BOOL;
typedef long NSInteger;
typedef unsigned long NSUInteger;

typedef struct NSRange {
    NSUInteger location, length;
} NSRange;

typedef struct MTLSize {
    NSUInteger width, height, depth;
} MTLSize;

#define CLASS(name)
#define VALUE(name, value) enum { name = (value) };
#define METHOD(class, result, name, selector, ...) \
    typedef result (*zn_mtl_method_##name)(id, SEL, ##__VA_ARGS__);
#include "api.def"
#undef CLASS
#undef VALUE
#undef METHOD

typedef struct zn_mtl_api {
    void (*send)(void);           /* objc_msgSend, which must be called as the method's own type */
    id (*copy_all_devices)(void); /* the caller owns the array */
#define CLASS(name) id name;
#define VALUE(name, value)
#define METHOD(class, result, name, ...) SEL name;
#include "api.def"
#undef CLASS
#undef VALUE
#undef METHOD
} zn_mtl_api;

extern zn_mtl_api zn_mtl;

#define ZN_SEND(receiver, name, ...) \
    ((zn_mtl_method_##name)zn_mtl.send)((receiver), zn_mtl.name, ##__VA_ARGS__)

/* Loads Metal for the life of the process. ZN_NOT_FOUND if it is missing or too old. */
zn_status zn_mtl_api_open(zn_error *err);

/* The caller owns the new object. */
id zn_mtl_new(id class_object);

static inline id zn_mtl_pool_begin(void) {
    return zn_mtl_new(zn_mtl.NSAutoreleasePool);
}

/* Returns `st`. */
zn_status zn_mtl_pool_end(id pool, zn_status st);

id zn_mtl_string(const char *text);
/* Accepts nil. */
const char *zn_mtl_error_text(id error);

#endif
