/* buffer.c: a growable byte buffer that remembers a failed allocation, and string views. */
#include "zinc_buffer.h"

#include <assert.h>
#include <stdlib.h>

int zn_str_compare(zn_str a, zn_str b) {
    size_t common = a.size < b.size ? a.size : b.size;
    int order = common ? memcmp(a.data, b.data, common) : 0;
    return order ? order : (a.size > b.size) - (a.size < b.size);
}

static bool grow(zn_buffer *buffer, size_t extra) {
    if (extra > SIZE_MAX / 4 - buffer->size) return false;
    size_t needed = buffer->size + extra + 1;
    size_t capacity = buffer->capacity ? 2 * buffer->capacity : 64;
    if (capacity < needed) capacity = needed;
    char *data = realloc(buffer->data, capacity);
    if (!data) return false;
    buffer->data = data;
    buffer->capacity = capacity;
    return true;
}

void *zn_buffer_extend(zn_buffer *buffer, size_t size) {
    if (buffer->failed) return NULL;
    if (size >= buffer->capacity - buffer->size && !grow(buffer, size)) {
        buffer->failed = true;
        return NULL;
    }
    char *start = buffer->data + buffer->size;
    buffer->size += size;
    buffer->data[buffer->size] = '\0';
    return start;
}

void zn_buffer_append(zn_buffer *buffer, const void *data, size_t size) {
    void *start = zn_buffer_extend(buffer, size);
    if (start && size) memcpy(start, data, size);
}

void zn_buffer_puts(zn_buffer *buffer, const char *text) {
    zn_buffer_append(buffer, text, strlen(text));
}

void zn_buffer_putc(zn_buffer *buffer, char byte) {
    zn_buffer_append(buffer, &byte, 1);
}

void zn_buffer_printf(zn_buffer *buffer, const char *format, ...) {
    va_list args;
    va_start(args, format);
    int size = vsnprintf(NULL, 0, format, args);
    va_end(args);
    if (size < 0) buffer->failed = true;
    char *start = zn_buffer_extend(buffer, (size_t)size);
    if (!start) return;
    va_start(args, format);
    vsnprintf(start, (size_t)size + 1, format, args);
    va_end(args);
}

void zn_buffer_truncate(zn_buffer *buffer, size_t size) {
    assert(size <= buffer->size);
    buffer->size = size;
    if (buffer->data) buffer->data[size] = '\0';
}

void zn_buffer_free(zn_buffer *buffer) {
    free(buffer->data);
    *buffer = (zn_buffer){0};
}
