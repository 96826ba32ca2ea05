#include "base/json_pointer.h"

#include <ctype.h>
#include <stdlib.h>

#include "zinc_buffer.h"

/* Decodes one step, and returns where it ends. */
static const char *read_step(const char *at, zn_buffer *step) {
    zn_buffer_truncate(step, 0);
    for (; *at && *at != '/'; at++) {
        char byte = *at;
        if (byte == '%' && isxdigit((uint8_t)at[1]) && isxdigit((uint8_t)at[2])) {
            byte = (char)strtol((char[]){at[1], at[2], '\0'}, NULL, 16);
            at += 2;
        } else if (byte == '~' && (at[1] == '0' || at[1] == '1')) {
            byte = *++at == '0' ? '~' : '/';
        }
        zn_buffer_putc(step, byte);
    }
    return at;
}

const json_t *zn_json_pointer(const json_t *root, const char *fragment) {
    if (*fragment++ != '#') return NULL;
    zn_buffer step = {0};
    while (root && *fragment == '/') {
        fragment = read_step(fragment + 1, &step);
        const zn_str key = zn_buffer_str(&step);
        bool is_index = key.size > 0 && strspn(key.data, "0123456789") == key.size;
        root = json_is_array(root) && is_index ? json_array_get(root, strtoull(key.data, NULL, 10))
                                               : json_object_getn(root, key.data, key.size);
    }
    bool found = !*fragment && !step.failed;
    zn_buffer_free(&step);
    return found ? root : NULL;
}
