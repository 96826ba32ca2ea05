/* zinc_buffer.h: a growable byte buffer, and a string view.
 * Threads: no shared state; a buffer belongs to one thread at a time. */
#ifndef ZINC_BUFFER_H
#define ZINC_BUFFER_H

#include <stdbool.h>
#include <stddef.h>
#include <string.h>

#include "zinc_status.h"

/* A string view borrows its bytes. They may hold NUL and need not end in one. */
typedef struct zn_str {
    const char *data;
    size_t size;
} zn_str;

/* This gives the arguments of "%.*s", cut so that a name from a file cannot fill a message. */
#define ZN_STR_ARG(str) (int)((str).size < 80 ? (str).size : 80), (str).data

static inline zn_str zn_str_of(const char *text) {
    return (zn_str){text, strlen(text)};
}

static inline bool zn_str_equal(zn_str a, zn_str b) {
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

static inline bool zn_str_is(zn_str str, const char *text) {
    return zn_str_equal(str, zn_str_of(text));
}

static inline bool zn_str_starts_with(zn_str str, const char *text) {
    return strlen(text) <= str.size && memcmp(str.data, text, strlen(text)) == 0;
}

static inline bool zn_str_ends_with(zn_str str, const char *text) {
    size_t size = strlen(text);
    return size <= str.size && memcmp(str.data + str.size - size, text, size) == 0;
}

/* Returns where the text first occurs, or NULL. */
static inline const char *zn_str_find(zn_str str, const char *text) {
    return str.data ? memmem(str.data, str.size, text, strlen(text)) : NULL;
}

/* Compares by bytes. A prefix comes first. */
int zn_str_compare(zn_str a, zn_str b);

/* {0} is empty. Once data is not NULL, a NUL follows its last byte. A failed allocation sets
 * `failed` and makes later appends do nothing, so a run of them needs one check at its end. */
typedef struct zn_buffer {
    char *data;
    size_t size, capacity;
    bool failed;
} zn_buffer;

/* Adds `size` uninitialised bytes and returns the first, or NULL on failure. */
void *zn_buffer_extend(zn_buffer *buffer, size_t size);
void zn_buffer_append(zn_buffer *buffer, const void *data, size_t size);
void zn_buffer_puts(zn_buffer *buffer, const char *text);
void zn_buffer_putc(zn_buffer *buffer, char byte);
ZN_PRINTF(2, 3) void zn_buffer_printf(zn_buffer *buffer, const char *format, ...);
/* Shortens to `size` bytes and keeps the memory. */
void zn_buffer_truncate(zn_buffer *buffer, size_t size);
/* Frees the memory, and leaves the buffer empty and usable. */
void zn_buffer_free(zn_buffer *buffer);

/* The view ends in a NUL, and is valid until the buffer next changes. */
static inline zn_str zn_buffer_str(const zn_buffer *buffer) {
    return (zn_str){buffer->data ? buffer->data : "", buffer->size};
}

#endif
