/* escape.c: writes control characters as visible escape sequences. It allocates nothing. */
#include "zinc_escape.h"

#include "zinc_utf8.h"

enum { LONGEST = sizeof "\\u2028" };

static bool must_escape(uint32_t code, zn_escape_mode mode) {
    if (code == '\n' || code == '\t') return mode == ZN_ESCAPE_LINE;
    if (code < 0x20 || (code >= 0x7f && code <= 0x9f) || code == ZN_UTF8_INVALID) return true;
    return mode == ZN_ESCAPE_LINE &&
           ((code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069));
}

static size_t spell(uint32_t code, uint8_t first_byte, char out[LONGEST]) {
    if (code == '\n') return snprintf(out, LONGEST, "\\n");
    if (code == '\r') return snprintf(out, LONGEST, "\\r");
    if (code == '\t') return snprintf(out, LONGEST, "\\t");
    if (code < 0x80 || code == ZN_UTF8_INVALID)
        return snprintf(out, LONGEST, "\\x%02x", first_byte);
    return snprintf(out, LONGEST, "\\u%04x", (uint16_t)code);
}

size_t zn_escape(zn_str *text, zn_escape_mode mode, char *out, size_t capacity) {
    size_t size = 0;
    while (text->size > 0) {
        uint32_t code;
        char escaped[LONGEST];
        size_t length = zn_utf8_decode(text->data, text->size, &code);
        zn_str shown = {text->data, length};
        if (must_escape(code, mode)) shown = (zn_str){escaped, spell(code, *text->data, escaped)};
        if (shown.size > capacity - size) break;
        memcpy(out + size, shown.data, shown.size);
        size += shown.size;
        *text = (zn_str){text->data + length, text->size - length};
    }
    return size;
}

void zn_write_escaped(zn_str text, zn_escape_mode mode, FILE *out) {
    char block[1024];
    while (text.size > 0) fwrite(block, 1, zn_escape(&text, mode, block, sizeof block), out);
}
