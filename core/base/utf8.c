/* utf8.c: decodes and encodes UTF-8, and validates it incrementally for streamed text. */
#include "base/utf8.h"

static const char replacement[] = "\xEF\xBF\xBD";

/* Returns the length that a first byte announces, or 0 if it starts no character. */
static size_t announced_length(uint8_t first) {
    if (first < 0x80) return 1;
    if (first < 0xC2) return 0;
    if (first < 0xE0) return 2;
    if (first < 0xF0) return 3;
    return first < 0xF5 ? 4 : 0;
}

/* The second byte's range rules out overlong forms, surrogates and codes past U+10FFFF. */
static bool may_follow(uint8_t first, size_t position, uint8_t byte) {
    uint8_t low = 0x80, high = 0xBF;
    if (position == 1 && first == 0xE0) low = 0xA0;
    if (position == 1 && first == 0xF0) low = 0x90;
    if (position == 1 && first == 0xED) high = 0x9F;
    if (position == 1 && first == 0xF4) high = 0x8F;
    return byte >= low && byte <= high;
}

size_t zn_utf8_decode(const char *text, size_t size, uint32_t *code) {
    const uint8_t *bytes = (const uint8_t *)text;
    size_t length = announced_length(bytes[0]);
    *code = length == 1 ? bytes[0] : ZN_UTF8_INVALID;
    if (length < 2 || length > size) return 1;
    uint32_t value = bytes[0] & (0x7Fu >> length);
    for (size_t i = 1; i < length; i++) {
        if (!may_follow(bytes[0], i, bytes[i])) return 1;
        value = value << 6 | (bytes[i] & 0x3Fu);
    }
    *code = value;
    return length;
}

size_t zn_utf8_encode(uint32_t code, char out[4]) {
    static const uint8_t marks[] = {0, 0, 0xC0, 0xE0, 0xF0};
    size_t length = 1 + (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    for (size_t i = length - 1; i > 0; i--, code >>= 6) out[i] = (char)(0x80 | (code & 0x3F));
    out[0] = (char)(marks[length] | code);
    return length;
}

bool zn_unicode_is_space(uint32_t code) {
    if (code < 0x80) return code == ' ' || (code >= '\t' && code <= '\r');
    return code == 0x85 || code == 0xA0 || code == 0x1680 || (code >= 0x2000 && code <= 0x200A) ||
           code == 0x2028 || code == 0x2029 || code == 0x202F || code == 0x205F || code == 0x3000;
}

void zn_utf8_stream_push(zn_utf8_stream *stream, zn_str chunk, zn_buffer *out) {
    for (size_t i = 0; i < chunk.size; i++) {
        if (stream->n_held &&
            !may_follow((uint8_t)stream->held[0], stream->n_held, (uint8_t)chunk.data[i]))
            zn_utf8_stream_flush(stream, out);
        stream->held[stream->n_held++] = chunk.data[i];
        size_t length = announced_length((uint8_t)stream->held[0]);
        if (length == 0) {
            zn_utf8_stream_flush(stream, out);
        } else if (length == stream->n_held) {
            zn_buffer_append(out, stream->held, length);
            stream->n_held = 0;
        }
    }
}

void zn_utf8_stream_flush(zn_utf8_stream *stream, zn_buffer *out) {
    if (stream->n_held) zn_buffer_puts(out, replacement);
    stream->n_held = 0;
}
