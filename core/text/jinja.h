/* jinja.h: an interpreter for the part of Jinja that chat templates use, set up as Hugging Face
 * Transformers does.
 * Threads: a parsed template never changes, so any number may render it at once. */
#ifndef ZN_TEXT_JINJA_H
#define ZN_TEXT_JINJA_H

#include <jansson.h>
#include <time.h>

#include "zinc_buffer.h"

#define ZN_JINJA_MAX_SOURCE (1 << 20)

typedef struct zn_jinja zn_jinja;

/* Copies source. The caller owns *out, which is NULL on failure. Errors give the line. */
zn_status zn_jinja_parse(zn_str source, zn_jinja **out, zn_error *err);
/* Accepts NULL. */
void zn_jinja_free(zn_jinja *jinja);

/* Variables come as two JSON objects, either of which may be NULL; `trusted` wins a tie. */
typedef struct zn_jinja_input {
    const json_t *trusted;   /* from the model or the program */
    const json_t *untrusted; /* from the request: its strings and keys are followed to the output */
    const struct tm *now;    /* for strftime_now; NULL is the local time */
    /* This is optional, and gives the mark of a string under a key at any depth of the request. A
     * mark of 0 vouches that the string is harmless. Any other text of the request is marked 1. */
    uint8_t (*mark)(const void *user, const char *key, zn_str value);
    const void *user;
} zn_jinja_input;

/* `untrusted` has a mark for each byte of text: that of the request's string from which it came, or
 * else 0. */
typedef struct zn_jinja_output {
    zn_buffer text, untrusted;
} zn_jinja_output;

/* The caller frees *out, which is empty on failure. ZN_BAD_ARGUMENT is the template's own
 * raise_exception, with its message alone; any other fault gives the line. */
zn_status zn_jinja_render(const zn_jinja *jinja, const zn_jinja_input *input, zn_jinja_output *out,
                          zn_error *err);
void zn_jinja_output_free(zn_jinja_output *output);

#endif
