/* Unicode normalization to NFC, by utf8proc. Nearly all text is in that form already, so only the
 * characters that may change are handed over. */
#include <utf8proc.h>

#include "text/tokenizer/tokenizer.h"
#include "zinc_utf8.h"

enum {
    FIRST_MARK = 0x300, /* Nothing before it changes, or joins the character before it. */
    /* utf8proc sorts a run of marks in quadratic time. Unicode's stream-safe format has 30. */
    MAX_JOINED = 64,
    MAX_DECOMPOSED = 4, /* code points, for one character */
    MEMO_BITS = 8,
};

/* Tells whether it may combine with what precedes it: a mark, or a Hangul vowel or final. */
static bool joins(uint32_t code, const utf8proc_property_t *property) {
    return (property->category >= UTF8PROC_CATEGORY_MN &&
            property->category <= UTF8PROC_CATEGORY_ME) ||
           (code >= 0x1160 && code <= 0x11FF);
}

static bool decomposes(const utf8proc_property_t *property) {
    return property->decomp_seqindex != UINT16_MAX && property->decomp_type == 0;
}

/* Returns the end of the characters from `at` on that join the one before them. */
static size_t end_of_joined(zn_str text, size_t at) {
    for (int n = 0; n < MAX_JOINED && at < text.size; n++) {
        uint32_t code;
        size_t length = zn_utf8_decode(text.data + at, text.size - at, &code);
        if (!joins(code, utf8proc_get_property((utf8proc_int32_t)code))) break;
        at += length;
    }
    return at;
}

typedef struct {
    zn_str text;
    size_t n_copied; /* So much of the text has its normal form in `out`. */
    zn_buffer *out;
    /* Short segments that proved normal are remembered, since a language has few of them. */
    uint64_t memo[1 << MEMO_BITS];
} normalizer;

static void normalize_segment(normalizer *n, size_t start, size_t end) {
    const utf8proc_option_t options = UTF8PROC_STABLE | UTF8PROC_COMPOSE;
    const zn_str segment = {n->text.data + start, end - start};
    uint64_t bytes = 0;
    for (size_t i = 0; i < segment.size && segment.size <= sizeof bytes; i++)
        bytes = bytes << 8 | (uint8_t)segment.data[i];
    uint64_t *memo = &n->memo[bytes * UINT64_C(0x9E3779B97F4A7C15) >> (64 - MEMO_BITS)];
    if (bytes && *memo == bytes) return;

    utf8proc_int32_t codes[(MAX_JOINED + 2) * MAX_DECOMPOSED + 1];
    const utf8proc_ssize_t room = sizeof codes / sizeof *codes - 1;
    utf8proc_ssize_t count =
        utf8proc_decompose((const utf8proc_uint8_t *)segment.data, (utf8proc_ssize_t)segment.size,
                           codes, room, options);
    if (count < 0 || count > room) return;
    const zn_str normal = {(const char *)codes, (size_t)utf8proc_reencode(codes, count, options)};
    if (zn_str_equal(normal, segment)) {
        *memo = bytes;
        return;
    }
    zn_buffer_append(n->out, n->text.data + n->n_copied, start - n->n_copied);
    zn_buffer_append(n->out, normal.data, normal.size);
    n->n_copied = end;
}

zn_str zn_normalize_nfc(zn_str text, zn_buffer *scratch) {
    zn_buffer_truncate(scratch, 0);
    normalizer n = {.text = text, .out = scratch};
    /* `base` is where the character before starts, if a mark may join that one. */
    for (size_t at = 0, base = 0; at < text.size;) {
        uint32_t code = (uint8_t)text.data[at];
        size_t start = at;
        at += code < 0x80 ? 1 : zn_utf8_decode(text.data + at, text.size - at, &code);
        if (code >= FIRST_MARK && code != ZN_UTF8_INVALID) {
            const utf8proc_property_t *property = utf8proc_get_property((utf8proc_int32_t)code);
            bool is_joined = joins(code, property);
            if (is_joined || decomposes(property)) {
                at = end_of_joined(text, at);
                normalize_segment(&n, is_joined ? base : start, at);
                start = at;
            }
        }
        base = code == ZN_UTF8_INVALID ? at : start;
    }
    if (n.n_copied == 0) return text;
    zn_buffer_append(scratch, text.data + n.n_copied, text.size - n.n_copied);
    return zn_buffer_str(scratch);
}
