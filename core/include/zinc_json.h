/* zinc_json.h: wraps jansson so that a failed allocation never passes for bad text or for a result.
 * The builders take over the values given to them, and give NULL if one of those is NULL, so a
 * whole document needs one check. Threads: any. */
#ifndef ZINC_JSON_H
#define ZINC_JSON_H

#include <jansson.h>
#include <stdbool.h>
#include <string.h>

#include "zinc_status.h"

/* This is json_loadb, but it fails only for want of memory. Bad text leaves *out NULL and fills
 * *error, if that is given. */
zn_status zn_json_parse(const char *text, size_t size, size_t flags, json_t **out,
                        json_error_t *error, zn_error *err);
/* This is json_dumps. The caller frees *text, which is NULL on failure. Accepts a NULL value, from
 * a builder that failed. */
zn_status zn_json_dump(const json_t *value, size_t flags, char **text, zn_error *err);
/* These two parse and print for a caller to whom any failure is a NULL. */
json_t *zn_json_parsed(const char *text, size_t size, size_t flags);
char *zn_json_dumped(const json_t *value, size_t flags);

#define ZN_JSON_MAX_NESTING 128
#define ZN_JSON_MAX_VALUES 500000 /* three bytes of JSON can take 240 once parsed */

/* Counts the values in a client's text, without parsing it. It may change the text as the next
 * does. */
size_t zn_json_count_values(char *text, size_t size);
/* Parses a client's text, which it may change and which an error calls `name`. Several texts may
 * share one allowance of values, which this reduces. The caller owns *out, which is NULL on
 * failure. */
zn_status zn_json_read_object(char *text, size_t size, const char *name, size_t *values_left,
                              json_t **out, zn_error *err);

/* This is json_object_get, except that a member which is null counts as absent. */
static inline json_t *zn_json_get(const json_t *object, const char *key) {
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

/* Tells whether the member is exactly this string. */
static inline bool zn_json_is(const json_t *object, const char *key, const char *text) {
    const json_t *value = json_object_get(object, key);
    return json_is_string(value) && json_string_length(value) == strlen(text) &&
           strcmp(json_string_value(value), text) == 0;
}

/* This is json_copy, a shallow copy, but it gives NULL where jansson would leave out a member. */
json_t *zn_json_copy(const json_t *value);

typedef struct zn_json_field {
    const char *key;
    json_t *value;
} zn_json_field;

json_t *zn_json_object_of(const zn_json_field *fields, size_t count);
json_t *zn_json_with(json_t *object, const char *key, json_t *value);
json_t *zn_json_appended(json_t *array, json_t *item);
/* These take text that need not be UTF-8, such as a path or a driver's name. Stray bytes become
 * U+FFFD. */
json_t *zn_json_lossy(const char *text, size_t size);

static inline json_t *zn_json_lossy_text(const char *text) {
    return zn_json_lossy(text, strlen(text));
}

#endif
