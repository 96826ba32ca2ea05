/* fields.c: checks the members of a model's JSON files against tables of their types. */
#include "convert/fields.h"

#include <ctype.h>

#include "zinc_error.h"

enum { MAX_SIZE = 1 << 24 };

static unsigned type_of(const json_t *value) {
    switch (json_typeof(value)) {
    case JSON_NULL: return ZN_FIELD_NULL;
    case JSON_TRUE:
    case JSON_FALSE: return ZN_FIELD_SWITCH;
    case JSON_STRING: return ZN_FIELD_TEXT;
    case JSON_ARRAY: return ZN_FIELD_LIST;
    case JSON_OBJECT: return ZN_FIELD_OBJECT;
    default: return ZN_FIELD_NUMBER;
    }
}

static const char *form_of(unsigned types) {
    if (types & ZN_FIELD_NUMBER) return "a number, with no quotes";
    if (types & ZN_FIELD_SWITCH) return "true or false, with no quotes";
    if (types & ZN_FIELD_TEXT) return "text in double quotes";
    return types & ZN_FIELD_LIST ? "a list in [ ]" : "an object in { }";
}

const zn_field *zn_field_named(const zn_field *fields, const char *key) {
    for (const zn_field *f = fields; f->key; f++)
        if (strcmp(key, f->key) == 0) return f;
    return NULL;
}

static const char *next_letter(const char *at) {
    while (*at && !isalnum((unsigned char)*at)) at++;
    return at;
}

static bool has_same_letters(const char *a, const char *b) {
    for (;; a++, b++) {
        a = next_letter(a);
        b = next_letter(b);
        if (tolower((unsigned char)*a) != tolower((unsigned char)*b)) return false;
        if (!*a) return true;
    }
}

zn_status zn_fields_check(const json_t *object, const zn_field *fields, const char *file,
                          zn_error *err) {
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)object, key, value) {
        const zn_field *own = zn_field_named(fields, key);
        if (own && !(own->types & type_of(value)))
            return zn_fail(err, ZN_BAD_FILE, "'%s' in %s must be %s; correct it", key, file,
                           form_of(own->types));
        /* Transformers marks its private keys with an underscore. */
        for (const zn_field *f = fields; !own && *key != '_' && f->key; f++)
            if (has_same_letters(key, f->key))
                return zn_fail(err, ZN_BAD_FILE, "'%.80s' in %s is misspelt; write '%s'", key, file,
                               f->key);
    }
    return ZN_OK;
}

zn_status zn_config_unsupported(zn_error *err, const char *what, const char *value) {
    return zn_fail(err, ZN_UNSUPPORTED, "%s '%.80s' is not supported; use another model", what,
                   value);
}

zn_status zn_config_invalid(zn_error *err, const char *key) {
    return zn_fail(err, ZN_BAD_FILE, "'%s' in config.json is missing or wrong; download it again",
                   key);
}

zn_status zn_config_size(const json_t *object, const char *key, uint32_t fallback, uint32_t *out,
                         zn_error *err) {
    const json_t *value = zn_json_member(object, key);
    uint64_t size = fallback;
    if ((value && !zn_json_count(value, MAX_SIZE, &size)) || size == 0)
        return zn_config_invalid(err, key);
    *out = (uint32_t)size;
    return ZN_OK;
}
