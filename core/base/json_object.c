/* json_object.c: reads a JSON object that a client sent, within limits on its nesting and its
 * number of values. */
#include <ctype.h>

#include "zinc_error.h"
#include "zinc_json.h"

typedef enum { NO_SURROGATE, HIGH_SURROGATE, LOW_SURROGATE } surrogate;

enum { ESCAPE_LENGTH = 6 };

static surrogate surrogate_at(const char *at, const char *end) {
    if (end - at < ESCAPE_LENGTH || at[0] != '\\' || at[1] != 'u') return NO_SURROGATE;
    for (int i = 2; i < ESCAPE_LENGTH; i++)
        if (!isxdigit((unsigned char)at[i])) return NO_SURROGATE;
    if (tolower(at[2]) != 'd' || at[3] < '8') return NO_SURROGATE;
    return tolower(at[3]) < 'c' ? HIGH_SURROGATE : LOW_SURROGATE;
}

/* Returns the last byte before the next quote or backslash, or before some bound. An image is
 * megabytes with neither. */
static char *skip_plain_run(char *at, const char *end) {
    enum { BOUND = 256 };
    size_t size = end - at < BOUND ? (size_t)(end - at) : BOUND;
    const char *stop = memchr(at, '"', size);
    if (stop) size = stop - at;
    if ((stop = memchr(at, '\\', size))) size = stop - at;
    return at + size - 1;
}

typedef struct {
    size_t depth, values;
} extent;

/* While the text is measured, half a surrogate pair becomes U+FFFD: JavaScript leaves one where it
 * cuts a string, and the client would send it again with every turn. */
static extent measure_and_mend(char *text, const char *end) {
    extent found = {.values = 1};
    size_t depth = 0;
    bool in_string = false, just_opened = false;
    for (char *at = text; at < end; at++) {
        if (!in_string) {
            if (isspace((unsigned char)*at)) continue;
            bool closes = *at == ']' || *at == '}';
            found.values += *at == ',' || (just_opened && !closes);
            just_opened = *at == '[' || *at == '{';
            if (just_opened && ++depth > found.depth) found.depth = depth;
            if (closes && depth > 0) depth--;
            in_string = *at == '"';
        } else if (*at == '"') {
            in_string = false;
        } else if (*at != '\\') {
            at = skip_plain_run(at, end);
        } else if (at + 1 < end) {
            surrogate kind = surrogate_at(at, end);
            if (kind == HIGH_SURROGATE && surrogate_at(at + ESCAPE_LENGTH, end) == LOW_SURROGATE)
                at += ESCAPE_LENGTH;
            else if (kind != NO_SURROGATE)
                for (int i = 0; i < 4; i++) at[2 + i] = "FFFD"[i];
            at++;
        }
    }
    return found;
}

size_t zn_json_count_values(char *text, size_t size) {
    return size ? measure_and_mend(text, text + size).values : 0;
}

zn_status zn_json_read_object(char *text, size_t size, const char *name, size_t *values_left,
                              json_t **out, zn_error *err) {
    *out = NULL;
    if (size == 0) return zn_fail(err, ZN_BAD_ARGUMENT, "%s is empty; send a JSON object", name);
    size_t mark = size >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    extent found = measure_and_mend(text, text + size);
    if (found.depth > ZN_JSON_MAX_NESTING)
        return zn_fail(err, ZN_BAD_ARGUMENT, "%s is nested more than %d deep; flatten it", name,
                       ZN_JSON_MAX_NESTING);
    if (found.values > *values_left)
        return zn_fail(err, ZN_BAD_ARGUMENT, "%s has more than %d JSON values; send fewer", name,
                       ZN_JSON_MAX_VALUES);
    *values_left -= found.values;
    json_error_t error;
    zn_status st = zn_json_parse(text + mark, size - mark, JSON_ALLOW_NUL, out, &error, err);
    if (st != ZN_OK || json_is_object(*out)) return st;
    if (*out) {
        json_decref(*out);
        *out = NULL;
        return zn_fail(err, ZN_BAD_ARGUMENT, "%s must be a JSON object", name);
    }
    if (json_error_code(&error) == json_error_numeric_overflow)
        return zn_fail(err, ZN_BAD_ARGUMENT,
                       "the number that ends at byte %d is too large; keep whole numbers, such as "
                       "a seed, from -2^63 to 2^63 - 1, and others within a double",
                       error.position);
    return zn_fail(err, ZN_BAD_ARGUMENT, "%s is not valid JSON: %s, at byte %d", name, error.text,
                   error.position);
}
