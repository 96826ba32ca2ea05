/* zinc_escape.h: escapes control characters, so that untrusted text can neither command a terminal
 * nor forge a log line. Threads: no shared state. */
#ifndef ZINC_ESCAPE_H
#define ZINC_ESCAPE_H

#include <stdio.h>

#include "zinc_buffer.h"

/* Both modes write the C0 controls, DEL and bytes that are not UTF-8 as \x1b, \r and so on, and the
 * C1 controls as \u009b. A character must not be divided between two calls. */
typedef enum {
    ZN_ESCAPE_LINE, /* also Unicode's line separators and bidirectional overrides */
    ZN_ESCAPE_TEXT, /* but newlines and tabs stay */
} zn_escape_mode;

/* Escapes as much of the text as fits, and leaves the rest in *text. Returns how many bytes it
 * wrote, with no NUL after them. */
size_t zn_escape(zn_str *text, zn_escape_mode mode, char *out, size_t capacity);
void zn_write_escaped(zn_str text, zn_escape_mode mode, FILE *out);

#endif
