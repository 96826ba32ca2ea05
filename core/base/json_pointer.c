/* json_pointer.c: resolves JSON Pointers (RFC 6901), as a JSON Schema's $ref needs. */
#include "base/json_pointer.h"

#include <ctype.h>
#include <stdlib.h>

#include "zinc_buffer.h"

/* Decodes one reference token, and returns where it ends. */
static const char *read_token(const char *at, zn_buffer *token) {
    zn_buffer_truncate(token, 0);
    for (; *at && *at != '/'; at++) {
        char byte = *at;
        if (byte == '%' && isxdigit((uint8_t)at[1]) && isxdigit((uint8_t)at[2])) {
            byte = (char)strtol((char[]){at[1], at[2], '\0'}, NULL, 16);
            at += 2;
        } else if (byte == '~' && (at[1] == '0' || at[1] == '1')) {
            byte = *++at == '0' ? '~' : '/';
        }
        zn_buffer_putc(token, byte);
    }
    return at;
}

const json_t *zn_json_pointer(const json_t *root, const char *fragment) {
    if (*fragment++ != '#') return NULL;
    zn_buffer token = {0};
    while (root && *fragment == '/') {
        fragment = read_token(fragment + 1, &token);
        const zn_str key = zn_buffer_str(&token);
        bool is_index = key.size > 0 && strspn(key.data, "0123456789") == key.size;
        root = json_is_array(root) && is_index ? json_array_get(root, strtoull(key.data, NULL, 10))
                                               : json_object_getn(root, key.data, key.size);
    }
    bool found = !*fragment && !token.failed;
    zn_buffer_free(&token);
    return found ? root : NULL;
}
