/* Keeps the list of what a request asked for and did not get, which its reply carries. */
#include <stdarg.h>

#include "zinc_chat.h"
#include "zinc_json.h"

enum { MAX_TYPE = 48 };

bool zn_warn(json_t *warnings, const char *format, ...) {
    size_t count = json_array_size(warnings);
    if (!warnings || count > ZN_MAX_WARNINGS) return true;
    va_list arguments;
    va_start(arguments, format);
    json_t *text = json_vsprintf(format, arguments);
    va_end(arguments);
    for (size_t i = 0; i < count; i++) {
        if (!json_equal(json_array_get(warnings, i), text)) continue;
        json_decref(text);
        return true;
    }
    if (count == ZN_MAX_WARNINGS) {
        json_decref(text);
        text = json_string("more was left out than is listed here");
    }
    return json_array_append_new(warnings, text) == 0;
}

const char *zn_quotable_type(const json_t *object) {
    const json_t *type = json_object_get(object, "type");
    size_t size = json_string_length(type);
    bool is_plain =
        size > 0 && size <= MAX_TYPE &&
        strspn(json_string_value(type), "abcdefghijklmnopqrstuvwxyz0123456789_") == size;
    return is_plain ? json_string_value(type) : "unknown";
}
