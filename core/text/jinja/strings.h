/* strings.h: immutable strings that know which of their bytes came from the request (taint
 * tracking). Private. Every string operation is built from these, so none can lose that
 * knowledge. */
#ifndef ZN_JINJA_STRINGS_H
#define ZN_JINJA_STRINGS_H

#include "text/jinja/context.h"

#define JJ_NOT_FOUND SIZE_MAX

typedef struct jj_string {
    const char *data;
    size_t size;
    const uint8_t *untrusted; /* a mark for each byte, or NULL when all are 0 */
    struct jj_store *store;   /* where concatenation may continue in place, or NULL */
} jj_string;

static inline jj_string jj_trusted(zn_str text) {
    return (jj_string){.data = text.data, .size = text.size};
}

static inline zn_str jj_bytes(jj_string string) {
    return (zn_str){string.data, string.size};
}

static inline uint8_t jj_mark_at(jj_string string, size_t at) {
    return string.untrusted ? string.untrusted[at] : 0;
}

/* Borrows the text. */
jj_string jj_untrusted(jj_context *cx, zn_str text, uint8_t mark);

/* Offsets are in bytes. */
jj_string jj_substring(jj_string string, size_t start, size_t end);
jj_string jj_concat(jj_context *cx, jj_string left, jj_string right);
size_t jj_find(jj_context *cx, jj_string string, size_t from, zn_str needle);
/* Returns the character at an offset before the end. code may be NULL. */
jj_string jj_char_at(jj_string string, size_t at, uint32_t *code);
size_t jj_char_count(jj_context *cx, jj_string string);
/* This is Python's str.isspace. */
bool jj_is_space(uint32_t code);

enum { JJ_LEFT = 1, JJ_RIGHT = 2 };
/* Removes the characters of `set`, or with NULL whitespace, from the given sides. */
jj_string jj_strip(jj_context *cx, jj_string string, const jj_string *set, int sides);

/* A builder is a string being written. Start from {0}; end with jj_finish or
 * zn_jinja_output_free. */
typedef zn_jinja_output jj_builder;

void jj_append(jj_context *cx, jj_builder *out, jj_string string);
void jj_append_as(jj_context *cx, jj_builder *out, zn_str text, uint8_t mark);
/* Appends trusted text. */
void jj_append_text(jj_context *cx, jj_builder *out, const char *text);
jj_string jj_finish(jj_context *cx, jj_builder *builder);

#endif
