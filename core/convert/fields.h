/* fields.h: checks the types of the members of a model's JSON files, so that a value of the wrong
 * type is never taken for an absent one. Private. */
#ifndef ZN_CONVERT_FIELDS_H
#define ZN_CONVERT_FIELDS_H

#include "convert/json.h"

enum {
    ZN_FIELD_NULL = 1,
    ZN_FIELD_NUMBER = 2,
    ZN_FIELD_SWITCH = 4,
    ZN_FIELD_TEXT = 8,
    ZN_FIELD_LIST = 16,
    ZN_FIELD_OBJECT = 32,
};

/* A table of fields ends with a NULL key. */
typedef struct zn_field {
    const char *key;
    unsigned types; /* any of the above */
} zn_field;

/* Returns the key's field, or NULL. */
const zn_field *zn_field_named(const zn_field *fields, const char *key);
/* Also refuses a key that differs from a field's only in case, blanks or dashes. Other keys pass.
 * It accepts a NULL object. */
zn_status zn_fields_check(const json_t *object, const zn_field *fields, const char *file,
                          zn_error *err);

/* These report a key of config.json that is missing or wrong, and a feature that zinc lacks. */
zn_status zn_config_invalid(zn_error *err, const char *key);
zn_status zn_config_unsupported(zn_error *err, const char *what, const char *value);
/* Reads a positive whole number from config.json. A fallback of 0 makes the key required. */
zn_status zn_config_size(const json_t *object, const char *key, uint32_t fallback, uint32_t *out,
                         zn_error *err);

#endif
