/* utf8.h: UTF-8 over text that may be invalid or cut anywhere. Threads: no shared state. */
#ifndef ZN_BASE_UTF8_H
#define ZN_BASE_UTF8_H

#include "zinc_buffer.h"

/* This value stands for a byte that starts no valid character. */
#define ZN_UTF8_INVALID UINT32_MAX

/* Reads one character from size >= 1 bytes and returns its length; an invalid byte has length 1. */
size_t zn_utf8_decode(const char *text, size_t size, uint32_t *code);
/* Writes a code point of at most 0x10FFFF, and returns its length. */
size_t zn_utf8_encode(uint32_t code, char out[4]);
/* Tells whether the code point has Unicode's White_Space property. */
bool zn_unicode_is_space(uint32_t code);

/* A stream turns bytes that arrive in chunks into valid UTF-8: a character split between chunks is
 * held back until it is whole, and a byte that can be part of none becomes U+FFFD. Start from
 * {0}. */
typedef struct zn_utf8_stream {
    char held[4];
    size_t n_held;
} zn_utf8_stream;

void zn_utf8_stream_push(zn_utf8_stream *stream, zn_str chunk, zn_buffer *out);
/* Ends the text. An unfinished character becomes U+FFFD. */
void zn_utf8_stream_flush(zn_utf8_stream *stream, zn_buffer *out);

#endif
