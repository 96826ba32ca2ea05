/* json.h: the JSON files of a model's folder. Private.
 * Every number is read as a real: publishers write 10^30 for "no limit", which no integer holds. */
#ifndef ZN_CONVERT_JSON_H
#define ZN_CONVERT_JSON_H

#include <jansson.h>

#include "zinc_buffer.h"
#include "zinc_convert.h"

/* Fills an empty buffer with a text file of the folder. A missing one is ZN_NOT_FOUND. */
zn_status zn_convert_read_text(const char *folder, const char *name, zn_buffer *out, zn_error *err);
/* The text must be an object, which the caller owns. `what` names the text in errors. */
zn_status zn_json_parse_object(zn_str text, const char *what, json_t **out, zn_error *err);

/* Returns NULL when the member is absent or null. It accepts a NULL object, as do zn_json_text and
 * zn_json_count. */
json_t *zn_json_member(const json_t *object, const char *key);
/* Returns "" when the member is no string. */
const char *zn_json_text(const json_t *object, const char *key);
double zn_json_number(const json_t *object, const char *key, double fallback);
/* Returns false unless value is a whole number from 0 to max, which is at most 2^53. */
bool zn_json_count(const json_t *value, uint64_t max, uint64_t *out);

/* Returns an empty view when value is no string. */
static inline zn_str zn_json_str(const json_t *value) {
    const char *data = json_string_value(value);
    return data ? (zn_str){data, json_string_length(value)} : zn_str_of("");
}

#endif
