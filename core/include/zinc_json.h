/* zinc_json.h: jansson, such that a failed allocation never passes for bad text or for a result.
 * The builders take over the values given to them, and give NULL if one of those is NULL, so a
 * whole document needs one check. Threads: any. */
#ifndef ZINC_JSON_H
#define ZINC_JSON_H

#include <jansson.h>
#include <string.h>

#include "zinc_status.h"

/* As json_loadb, whose failure leaves *out NULL and fills *error, if that is given. This fails only
 * for want of memory. */
zn_status zn_json_parse(const char *text, size_t size, size_t flags, json_t **out,
                        json_error_t *error, zn_error *err);
/* As json_dumps. The caller frees *text, which is NULL on failure. Accepts a NULL value, from a
 * builder that failed. */
zn_status zn_json_dump(const json_t *value, size_t flags, char **text, zn_error *err);
/* The same two, for a caller to whom any failure is a NULL. */
json_t *zn_json_parsed(const char *text, size_t size, size_t flags);
char *zn_json_dumped(const json_t *value, size_t flags);

typedef struct zn_json_field {
    const char *key;
    json_t *value;
} zn_json_field;

json_t *zn_json_object_of(const zn_json_field *fields, size_t count);
json_t *zn_json_with(json_t *object, const char *key, json_t *value);
json_t *zn_json_appended(json_t *array, json_t *item);
/* For text that need not be UTF-8, such as a path or a driver's name: stray bytes become U+FFFD. */
json_t *zn_json_lossy(const char *text, size_t size);

static inline json_t *zn_json_lossy_text(const char *text) {
    return zn_json_lossy(text, strlen(text));
}

#endif
