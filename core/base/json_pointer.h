/* json_pointer.h: resolves a JSON Pointer within one document. Threads: no state. */
#ifndef ZN_BASE_JSON_POINTER_H
#define ZN_BASE_JSON_POINTER_H

#include <jansson.h>

/* Follows a URI fragment such as "#/$defs/a~1b" (RFC 6901). Returns NULL if it leads nowhere. */
const json_t *zn_json_pointer(const json_t *root, const char *fragment);

#endif
