/* utf8.h: UTF-8 over text that may be invalid or cut anywhere. Threads: no shared state. */
#ifndef ZN_BASE_UTF8_H
#define ZN_BASE_UTF8_H

#include "zinc_buffer.h"

/* Stands for a byte that starts no valid character. */
#define ZN_UTF8_INVALID UINT32_MAX

/* Reads one character from size >= 1 bytes and returns its length; an invalid byte has length 1. */
size_t zn_utf8_decode(const char *text, size_t size, uint32_t *code);
/* Returns the length. code is at most 0x10FFFF. */
size_t zn_utf8_encode(uint32_t code, char out[4]);
/* Unicode's White_Space property. */
bool zn_unicode_is_space(uint32_t code);

/* Turns bytes that arrive in pieces into valid UTF-8: a character split between pieces is held back
 * until it is whole, and a byte that can be part of none becomes U+FFFD. Start from {0}. */
typedef struct zn_utf8_stream {
    char held[4];
    size_t n_held;
} zn_utf8_stream;

void zn_utf8_stream_push(zn_utf8_stream *stream, zn_str piece, zn_buffer *out);
/* At the end of the text: an unfinished character becomes U+FFFD. */
void zn_utf8_stream_flush(zn_utf8_stream *stream, zn_buffer *out);

#endif
