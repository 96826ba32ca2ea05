#include "request/fields.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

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

typedef struct {
    size_t depth, values;
} extent;

/* On the way, half a surrogate pair becomes U+FFFD: JavaScript leaves one where it cuts a string,
 * and the client would send it again with every turn. */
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
        } else if (*at == '\\' && at + 1 < end) {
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

static bool parse(char *text, size_t size, size_t *values_left, json_t **body, srv_fault *fault) {
    if (size == 0) return srv_refuse(fault, NULL, "the body is empty; send a JSON object");
    size_t mark = size >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    extent found = measure_and_mend(text, text + size);
    if (found.depth > SRV_MAX_NESTING)
        return srv_refuse(fault, NULL, "the body is nested more than %d deep; flatten it",
                          SRV_MAX_NESTING);
    if (found.values > *values_left)
        return srv_refuse(fault, NULL, "the body has more than %d JSON values; send fewer",
                          SRV_MAX_VALUES);
    *values_left -= found.values;
    json_error_t error;
    if (zn_json_parse(text + mark, size - mark, JSON_ALLOW_NUL, body, &error, NULL) != ZN_OK)
        return srv_out_of_memory(fault);
    if (!*body && json_error_code(&error) == json_error_numeric_overflow)
        return srv_refuse(fault, NULL,
                          "the number that ends at byte %d is too large; keep whole numbers, such "
                          "as a seed, from -2^63 to 2^63 - 1, and others within a double",
                          error.position);
    if (!*body)
        return srv_refuse(fault, NULL, "the body is not valid JSON: %s, at byte %d", error.text,
                          error.position);
    return json_is_object(*body) || srv_refuse(fault, NULL, "the body must be a JSON object");
}

json_t *srv_parse_part(char *text, size_t size, size_t *values_left, srv_fault *fault) {
    json_t *body = NULL;
    if (parse(text, size, values_left, &body, fault)) return body;
    json_decref(body);
    return NULL;
}

json_t *srv_parse_body(char *text, size_t size, srv_fault *fault) {
    return srv_parse_part(text, size, &(size_t){SRV_MAX_VALUES}, fault);
}

json_t *srv_field(const json_t *object, const char *key) {
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

bool srv_field_is(const json_t *object, const char *key, const char *text) {
    const json_t *value = json_object_get(object, key);
    return json_is_string(value) && json_string_length(value) == strlen(text) &&
           strcmp(json_string_value(value), text) == 0;
}

bool srv_read_bool(const json_t *object, const char *key, bool *out, srv_fault *fault) {
    const json_t *value = srv_field(object, key);
    if (!value) return true;
    *out = json_is_true(value);
    return json_is_boolean(value) || srv_refuse(fault, key, "'%s' must be true or false", key);
}

bool srv_read_text(const json_t *object, const char *key, const char **out, srv_fault *fault) {
    const json_t *value = srv_field(object, key);
    if (!value) return true;
    *out = json_string_value(value);
    return *out || srv_refuse(fault, key, "'%s' must be a string", key);
}

static bool is_whole(const json_t *value, int64_t min, int64_t max, int64_t *out) {
    double real = json_number_value(value);
    if (json_is_integer(value))
        *out = json_integer_value(value);
    else if (json_is_real(value) && real == floor(real) && fabs(real) < 0x1p63)
        *out = (int64_t)real;
    else
        return false;
    return *out >= min && *out <= max;
}

bool srv_read_integer(const json_t *object, const char *key, int64_t min, int64_t max, int64_t *out,
                      srv_fault *fault) {
    const json_t *value = srv_field(object, key);
    if (!value || is_whole(value, min, max, out)) return true;
    if (max == INT64_MAX)
        return srv_refuse(fault, key, "'%s' must be a whole number, %" PRId64 " or more", key, min);
    return srv_refuse(fault, key, "'%s' must be a whole number from %" PRId64 " to %" PRId64, key,
                      min, max);
}

bool srv_read_real(const json_t *object, const char *key, double min, double max, float *out,
                   srv_fault *fault) {
    const json_t *value = srv_field(object, key);
    if (!value) return true;
    double real = json_number_value(value);
    if (!json_is_number(value) || real < min || real > max)
        return srv_refuse(fault, key, "'%s' must be a number from %g to %g", key, min, max);
    *out = (float)real;
    return true;
}

bool srv_read_tokens(const json_t *array, const char *key, const zn_model *model, zn_tokens *out,
                     srv_fault *fault) {
    if (!json_is_array(array))
        return srv_refuse(fault, key, "'%s' must be a list of token ids", key);
    uint32_t last = zn_model_vocab_size(model) - 1;
    *out = (zn_tokens){.ids = calloc(json_array_size(array) + 1, sizeof *out->ids)};
    if (!out->ids) return srv_out_of_memory(fault);
    for (int64_t id; out->count < json_array_size(array); out->ids[out->count++] = (int32_t)id)
        if (!is_whole(json_array_get(array, out->count), 0, last, &id))
            return srv_refuse(fault, key, "%s[%u] must be a token id from 0 to %u", key, out->count,
                              last);
    return true;
}

json_t *srv_merged(json_t *object, json_t *more) {
    if (json_object_update_new(object, more) == 0) return object;
    json_decref(object);
    return NULL;
}

json_t *srv_with_any(json_t *object, const char *key, const json_t *value) {
    return value ? zn_json_with(object, key, json_incref((json_t *)value)) : object;
}
